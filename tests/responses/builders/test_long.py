import pickle

import numpy as np
import pandas as pd
import pytest

import eirm
from eirm import DataError, EirmWarning, Responses, TooLargeError
from eirm.responses import State


def trials(**changes):
    rows = {
        "id": np.repeat(["01", "02", "03"], 3),
        "task": ["b", "a", "c"] * 3,
        "y": [1, 0, 1, 0, 0, 1, 1, 1, 0],
        "sex": np.repeat(["F", "M", "F"], 3),
        "kind": ["x", "y", "x"] * 3,
        "time": np.arange(9) / 2,
    }
    return pd.DataFrame(rows | changes)


def read(frame, **options):
    return Responses.from_long(frame, **{"person": "id", "item": "task", "response": "y"} | options)


def test_columns_find_their_level_and_come_back():
    frame = trials(clicks=[1, 2, 3, 3, 2, 2, 1, 1, 5], screen=list("ABAABBBAA"))
    responses = read(frame)
    levels = ["person", "item", "response", "person", "item", "response", "response", "response"]
    assert [responses.level(name) for name in frame] == levels
    assert responses.items.tolist() == ["b", "a", "c"]
    assert responses.to_long(list(frame)).to_dict("list") == frame.to_dict("list")
    subset = responses.select([2], ["c", "b"]).to_long(["time", "clicks", "screen"])
    assert subset.to_numpy().tolist() == [[4.0, 5, "A"], [3.0, 1, "B"]]


@pytest.mark.parametrize("seed", range(5))
def test_shuffled_long_equals_wide(seed):
    rng = np.random.default_rng(seed)
    scores = rng.integers(-1, 3, (40, 12))
    wide = Responses.from_wide(scores, person_properties={"age": rng.normal(size=40)})
    long = wide.to_long().astype({"person": str, "item": str}).sample(frac=1, random_state=seed)
    again = Responses.from_long(long).select(wide.persons)
    assert np.array_equal(again.scores, scores)
    pd.testing.assert_frame_equal(again.to_wide(), wide.to_wide())


def test_labelled_responses():
    long = eirm.datasets.verbal_aggression()
    for response, highest in (("r2", 1), ("resp", 2)):
        responses = Responses.from_long(long, person="id", response=response)
        expected = long.assign(y=long[response].cat.codes).pivot(
            index="id", columns="item", values="y"
        )
        assert np.array_equal(responses.scores, expected)
        assert responses.max_scores.max() == highest


def test_duplicate_pairs_point_at_the_reused_id():
    frame = trials(id=np.repeat(["01", "01", "03"], 3))
    with pytest.raises(DataError, match=r"\('01', 'b'\).*rows 0, 3.*person=\['sex', 'id'\]"):
        read(frame)
    assert read(frame, person=["sex", "id"]).persons.tolist() == ["F:01", "F:03", "M:01"]


def test_person_property_that_varies():
    frame = trials(sex=list("FFMMMMFFF"))
    with pytest.raises(DataError, match="'sex' varies within persons '01'"):
        read(frame)
    assert read(frame, response_properties=["sex"]).level("sex") == "response"
    with pytest.warns(EirmWarning, match="'sex' varies within persons '01'"):
        coded = read(trials(sex=[1, 1, 2, 2, 2, 2, 1, 1, 1]))
    with pytest.raises(DataError, match="varies within persons '01'"):
        coded.groups("sex")


@pytest.mark.parametrize("usual", [None, "no"])
def test_a_remark_on_one_response_is_no_person_property(usual):
    assert read(trials(flag=[usual] * 8 + ["yes"])).level("flag") == "response"


def test_property_written_on_the_first_row_only():
    responses = read(trials(sex=["F", None, None, "M", None, None, "F", None, None]))
    assert list(responses.groups("sex")) == list("FMF")


def test_ids_that_differ_by_case_are_pointed_out():
    with pytest.warns(EirmWarning, match="'a', 'A' differ only by case"):
        assert read(trials(id=list("aaAbbbccc"))).n_persons == 4


def test_items_typed_differently_are_one_item():
    with pytest.warns(EirmWarning, match="'B' read as 'b'"):
        responses = read(trials(task=["b", "a", "c", "B", "a ", "c", "b", "a", "c"]))
    assert responses.scores.tolist() == read(trials()).scores.tolist()


def test_not_reached_follows_the_presented_order():
    frame = trials(y=["", "A", "B", "", "A", "B", "A", "", ""], time=[3, 2, 1, 1, 2, 3, 2, 1, 3])
    key = {"a": "A", "b": "A", "c": "void"}
    responses = read(frame, key=key, position="time")
    assert responses.states.tolist() == [
        [State.NOT_REACHED, State.ANSWERED],
        [State.OMITTED, State.ANSWERED],
        [State.ANSWERED, State.OMITTED],
    ]
    assert responses.to_long(["time"])["time"].tolist() == [3, 2, 1, 2, 2, 1]


def test_bad_rows_are_named():
    with pytest.raises(DataError, match=r"'9' in row 4 \(person '02'\), item 'a'"):
        read(trials(y=[1, 0, 1, 0, 9, 1, 1, 1, 0]))
    with pytest.raises(DataError, match="Rows 8 have no item"):
        read(trials(task=["b", "a", "c"] * 2 + ["b", "a", None]))


def test_wrong_columns_are_refused_before_memory_is_taken():
    rows = np.arange(50_000)
    with pytest.raises(TooLargeError):
        Responses.from_long({"person": rows, "item": rows, "response": rows % 2})


def test_key_without_names_needs_an_order():
    frame = trials(y=list("BAC") * 3)
    assert read(frame, key="BAC").scores.all()
    with pytest.raises(DataError, match="Name the items in the key"):
        read(frame.iloc[[0, 1, 2, 4, 3, 5, 6, 7, 8]], key="BAC")


def test_properties_of_an_adaptive_test_take_no_dense_array():
    rng = np.random.default_rng(0)
    person, item = np.repeat(np.arange(2000), 5), np.argsort(rng.random((2000, 500)))[:, :5]
    frame = pd.DataFrame({"person": person, "item": np.sort(item).ravel(), "response": person % 2})
    frame = frame.assign(time=rng.random(10_000), clicks=rng.integers(0, 9, 10_000))
    frame["screen"] = rng.choice(["a", "b", None], 10_000)
    responses = Responses.from_long(frame)
    assert len(pickle.dumps(responses)) < 2 * responses.scores.size
    names = ["time", "clicks", "screen"]
    again = responses.to_long(names).astype({"screen": frame["screen"].dtype})
    pd.testing.assert_frame_equal(again, frame[names])
    twice = responses.select([3, 3], responses.items[::-1]).to_long(["time"])["time"]
    assert twice.tolist() == frame["time"][15:20].tolist()[::-1] * 2
    assert np.isnan(responses.values("time")).sum() == 2000 * 495
