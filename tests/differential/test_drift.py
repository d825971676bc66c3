"""Drift from a bank, against the closed form, a joint calibration and planted truth."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from reference.saved.kinds import exam, fitted

import eirm

EASINESS = np.linspace(-1.2, 1.2, 10)
SLOPES = np.tile([0.8, 1.4], 5)


def cohort(n_persons, seed, mean=0.0, drift=0.0, slope=1.0):
    rng = np.random.default_rng(seed)
    eta = slope * rng.normal(mean, 1, (n_persons, 1)) + EASINESS + drift
    return pd.DataFrame((eta + rng.logistic(size=eta.shape) > 0) * 1).add_prefix("q")


def wide(frame, **options):
    return eirm.Responses.from_wide(frame, "q*", **options)


def later(response="y"):
    return eirm.Responses.from_long(exam(300, 2), person="id", item="item", response=response)


@pytest.fixture(scope="module")
def bank():
    return eirm.fit("response ~ 0 + item + (1|person)", wide(cohort(400, 1)))


def test_rasch_drift_is_the_difference_of_two_separate_calibrations(bank):
    responses = wide(cohort(900, 2, mean=0.5))
    again = eirm.fit("response ~ 0 + item + (1|person)", responses)
    table = eirm.drift(bank, responses, anchor="q0").table[1:]
    contrasts = (np.eye(10) - np.eye(10)[0])[1:]
    covariance = contrasts @ (bank.cov_params() + again.cov_params()).to_numpy() @ contrasts.T
    assert_allclose(table["estimate"], contrasts @ (again.params - bank.params), atol=1e-4)
    assert_allclose(table["se"], np.sqrt(np.diag(covariance)), rtol=1e-3)


def test_moved_items_are_found_although_the_cohort_is_abler(tmp_path):
    eirm.fit_irt(wide(cohort(3000, 3, slope=SLOPES)), "2pl").save(tmp_path / "bank.json")
    moves = np.array([0, 0.9, 0, 0, 0.9, 0, 0.9, 0, 0, 0])
    result = eirm.drift(tmp_path / "bank.json", wide(cohort(3000, 4, 0.5, moves, SLOPES)))
    table, ability = result.table, result.ability
    assert result.flagged == ["q1", "q4", "q6"]
    assert set(table["moved"][moves > 0]) == {"easier"}
    assert not set(result.flagged) & set(result.anchor)
    assert (abs(table["estimate"] - moves) < 3 * table["se"]).all()
    assert abs(ability["mean"] - 0.5) < 3 * ability["mean_se"] < 0.15
    assert "Flagged: 'q1', 'q4', 'q6'" in str(result)


def test_the_order_of_persons_and_items_does_not_matter(bank):
    frame = cohort(500, 5)
    first, second = (eirm.drift(bank, wide(own)).table for own in (frame, frame.iloc[::-1, ::-1]))
    pd.testing.assert_frame_equal(first, second[::-1].reset_index(drop=True), atol=1e-5)


def test_items_without_an_estimate_say_why(bank):
    frame = cohort(500, 6).assign(q2=1, q3=np.nan, qnew=np.arange(500) % 2)
    result = eirm.drift(bank, wide(frame, not_presented=[""]))
    table = result.table.set_index("item")
    assert table.loc["qnew", "status"] == "not in the bank"
    assert table.loc["q3", "status"] == "not administered"
    assert table.loc["q2", "estimate"] == np.inf
    assert result.flagged == ["q2"]


def test_weights_count_as_repeated_persons(bank):
    frame = cohort(300, 7).assign(w=1 + np.arange(300) % 3)
    weighted = eirm.drift(bank, wide(frame), anchor="q0", person_weights="w").table
    repeated = frame.loc[frame.index.repeat(frame["w"])].reset_index(drop=True)
    expected = eirm.drift(bank, wide(repeated), anchor="q0").table
    assert_allclose(weighted["estimate"], expected["estimate"], atol=1e-4)


def test_a_bank_of_random_items_is_as_certain_of_the_mean_as_one_of_fixed_items():
    fixed, random = (eirm.drift(fitted(kind), later()).ability for kind in ("rasch", "crossed"))
    assert 0.8 < random["mean_se"] / fixed["mean_se"] < 1.25


@pytest.mark.parametrize(
    ("kind", "response", "words"),
    [
        ("rasch", "score", "no step for"),
        ("irt_groups", "y", "differ between"),
        ("dimensions", "y", "one ability"),
    ],
)
def test_what_cannot_be_compared_is_refused(kind, response, words):
    with pytest.raises(eirm.EirmError, match=words):
        eirm.drift(fitted(kind), later(response))


def test_a_large_bank_has_the_drift_of_the_dense_grid(monkeypatch):
    bank = eirm.fit_irt(wide(cohort(800, 3, slope=SLOPES)), "2pl")
    frame = cohort(500, 4, 0.5, slope=SLOPES).assign(q2=1)
    frame = frame.mask(np.random.default_rng(0).random(frame.shape) < 0.3)
    dense = eirm.drift(bank, wide(frame)).table
    monkeypatch.setattr("eirm.differential.bank.shifts._MOST_ON_DENSE_GRID", 0)
    assert np.isinf(dense["estimate"][2])
    pd.testing.assert_frame_equal(eirm.drift(bank, wide(frame)).table, dense, atol=1e-4, rtol=1e-3)
    monkeypatch.setattr("eirm.differential.bank.drifting.MOST_DENSE", 9)
    with pytest.raises(eirm.errors.TooLargeError, match="10 items is past the limit of 9"):
        eirm.drift(bank, wide(frame))
