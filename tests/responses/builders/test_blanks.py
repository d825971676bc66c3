import numpy as np
import pytest

from eirm import DataError, Responses

DESIGNS = {
    "rotated blocks": lambda p, i, rng: p % 10 == i // 4,
    "short form": lambda p, i, rng: (p % 10 == 0) & (i >= 20),
    "pilot items": lambda p, i, rng: (i >= 36) & ((p % 2 == 0) == (i < 38)),
    "one pilot item each": lambda p, i, rng: (i % 10 == 0) & (p % 4 != i // 10),
    "scattered items": lambda p, i, rng: (p % 5 == 0) & (i % 13 == 1),
    "adaptive": lambda p, i, rng: rng.permuted(i, axis=1) >= 32,
}


def read(blank):
    return Responses.from_wide(np.where(blank, "", "A"), key="A" * blank.shape[1])


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize("omit_rate", [0, 0.02])
def test_items_never_shown_are_not_scored_wrong(design, omit_rate):
    rng = np.random.default_rng(0)
    unseen = DESIGNS[design](*np.mgrid[:1000, :40], rng)
    with pytest.raises(DataError, match="booklet"):
        read(unseen | (rng.random(unseen.shape) < omit_rate))


@pytest.mark.parametrize("n_persons", [25, 200, 5000])
@pytest.mark.parametrize("seed", range(4))
def test_omits_of_hard_items_by_cautious_and_slow_persons_are_wrong(n_persons, seed):
    rng = np.random.default_rng(seed)
    logit = rng.normal(-3, 1, 40) + rng.normal(0, 1.2, (n_persons, 1))
    blank = rng.logistic(size=logit.shape) < logit
    blank |= np.arange(40) >= rng.normal(44, 6, (n_persons, 1))
    assert np.array_equal(read(blank).scores, ~blank)
