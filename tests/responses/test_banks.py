"""An item bank holds only its filled cells, and gives the results of the full table."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import special

import eirm
from eirm.errors import DataError
from eirm.numerics.cells import SparseCells

pytestmark = pytest.mark.filterwarnings("ignore::eirm.errors.EirmWarning")


def bank(n_persons, n_items, length):
    rng = np.random.default_rng(4)
    person, position = np.divmod(np.arange(n_persons * length), length)
    item = rng.permutation(length)[position] + length * rng.integers(
        n_items // length, size=len(person)
    )
    ability, difficulty = rng.normal(size=n_persons), rng.normal(0, 0.5, n_items)
    right = rng.random(len(item)) < special.expit(ability[person] - difficulty[item])
    return pd.DataFrame(
        {
            "person": person,
            "item": pd.Categorical.from_codes(item, [f"q{k}" for k in range(n_items)]),
            "response": np.where(rng.random(len(item)) < 0.05, "", np.where(right, "A", "B")),
            "shown": position,
            "g": np.where(person % 2, "x", "y"),
        }
    )


def read(frame):
    key = dict.fromkeys(frame["item"].cat.categories, "A")
    return eirm.Responses.from_long(frame, key=key, position="shown", omitted="")


def dif_table(method):
    return lambda r: eirm.dif(r, "g", reference="x", method=method).table


USES = {
    "wide": lambda r: r.to_wide(),
    "states": lambda r: pd.DataFrame(r.states + 8 * r.choices),
    "account": lambda r: r.account.states,
    "derived": lambda r: r.with_running_score().with_response_to({"q1": "q0"}).to_long(),
    "subset": lambda r: r.select([5, 5, 2], r.items[::-2]).to_long(),
    "all scored": lambda r: r.with_policy(not_presented="wrong").to_wide(),
    "pickled": lambda r: pickle.loads(pickle.dumps(r)).to_long(),
    "item analysis": lambda r: eirm.item_analysis(r, "g").items,
    "abilities": lambda r: eirm.fit("response ~ 0 + item + g + (1|person)", r).abilities(),
    "item fit": lambda r: eirm.item_fit(eirm.fit_irt(r, "1pl"), method="score").table,
    "person fit": lambda r: eirm.person_fit(eirm.fit_irt(r, "1pl")).table,
    "simulated": lambda r: eirm.simulate(eirm.fit_irt(r, "1pl"), seed=1).to_long(),
    "explanatory": dif_table(eirm.methods.EIRM(model="rasch")),
    "mh": dif_table("mh"),
    "logistic": dif_table("logistic"),
}


@pytest.fixture(scope="module")
def frame():
    return bank(1200, 130, 5)


@pytest.mark.parametrize("use", USES)
def test_results_are_those_of_the_full_table(frame, use, monkeypatch):
    few = read(frame)
    assert isinstance(few.stored_scores, SparseCells)
    result = USES[use](few)
    monkeypatch.setattr("eirm.numerics.cells.MOST_BYTES_PER_CELL", 10**9)
    full = read(frame)
    assert isinstance(full.stored_scores, np.ndarray)
    pd.testing.assert_frame_equal(result, USES[use](full), rtol=1e-6)


def test_wide_and_shuffled_data_give_the_same_bank(frame):
    few = read(frame)
    wide = eirm.Responses.from_wide(few.scores, few.items)
    assert isinstance(wide.stored_scores, SparseCells)
    shuffled = read(frame.sample(frac=1, random_state=1)).select(few.persons)
    for other in (wide, shuffled):
        np.testing.assert_array_equal(other.scores, few.scores, strict=True)
    np.testing.assert_array_equal(shuffled.states, few.states)


def test_faults_in_a_bank_are_pointed_at(frame):
    with pytest.raises(DataError, match="pairs occur more than once"):
        read(pd.concat([frame, frame.iloc[[17]]], ignore_index=True))
    with pytest.raises(DataError, match=r"'\?' in row 17 \(person '3'\)"):
        read(frame.assign(response=frame["response"].mask(frame.index == 17, "?")))


def test_memory_follows_the_responses_and_not_the_cells():
    frame = bank(20_000, 2_000, 2)
    tracemalloc.start()
    try:
        responses = read(frame)
        str(responses), responses.select(responses.groups("g") == "x").to_long()
        eirm.item_analysis(responses)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < responses.n_persons * responses.n_items / 2
