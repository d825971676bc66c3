import pickle
import re

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from eirm import DataError, EirmWarning, OptionError, Responses, TooLargeError
from eirm.responses import State, as_pandas
from eirm.responses.store import check_size

SCORES = [[1, 0, 1], [0, 0, 1], [1, 1, 0], [0, 1, 1]]


def exam(**changes):
    frame = pd.DataFrame(SCORES, columns=["Q1", "Q2", "Q10"])
    frame.insert(0, "id", ["007", "008", "010", "011"])
    return frame.assign(**{"sex": list("FMFM"), "weight": [1.0, 2.0, 0.5, 1.0], **changes})


def read(**changes):
    return Responses.from_wide(exam(**changes), "Q*", person="id")


@pytest.mark.parametrize(
    "items",
    [
        "Q1:Q10",
        "Q1-Q10",
        "q*",
        "Q1, Q2:Q10",
        ["Q1", "q2 ", "Q10"],
        slice("Q1", "Q10"),
        re.compile(r"^Q\d"),
    ],
)
def test_ways_to_name_items(items):
    responses = Responses.from_wide(exam(), items, person="id")
    assert responses.items.tolist() == ["Q1", "Q2", "Q10"]
    assert responses.persons.tolist() == ["007", "008", "010", "011"]
    assert responses.scores.tolist() == SCORES
    assert responses.person_properties.columns.tolist() == ["sex", "weight"]


@pytest.mark.parametrize(
    "dtype", ["int8", "uint64", "float32", "bool", "Int8", "boolean", "str", "object", "category"]
)
@pytest.mark.parametrize("order", ["C", "F"])
def test_column_types_and_layouts(dtype, order):
    frame = pd.DataFrame(np.array(SCORES, order=order), copy=False).astype(dtype)
    scores = Responses.from_wide(frame).scores
    assert scores.tolist() == SCORES
    assert scores.dtype == np.int8
    assert scores.flags.c_contiguous


def test_many_persons_cross_the_blocks():
    scores = np.random.default_rng(0).integers(0, 3, (5000, 301), dtype=np.int8)
    frame = pd.DataFrame(np.asfortranarray(scores))
    assert np.array_equal(Responses.from_wide(frame).scores, scores)


@pytest.mark.parametrize("convert", [pl.from_pandas, lambda f: pl.from_pandas(f).lazy(), pa.table])
def test_other_frames(convert):
    frame = exam(Q2=[0, None, 1, 1])
    responses = Responses.from_wide(convert(frame), "Q*", person="id")
    pd.testing.assert_frame_equal(responses.to_wide(), read(Q2=[0, None, 1, 1]).to_wide())


def test_level_order_survives_conversion():
    enum = pl.DataFrame({"g": pl.Series(["lo", None, "hi"], dtype=pl.Enum(["lo", "hi"]))})
    arrow = pa.table({"g": pa.DictionaryArray.from_arrays([0, None, 1], ["lo", "hi"])})
    for frame in (enum, arrow):
        assert as_pandas(frame)["g"].cat.categories.tolist() == ["lo", "hi"]
        assert as_pandas(frame)["g"].cat.codes.tolist() == [0, -1, 1]


def test_nothing_is_shared_with_the_caller():
    array, frame = np.array(SCORES, dtype=np.int8), exam(id=[1, 2, 3, 4])
    from_array, from_frame = (
        Responses.from_wide(array),
        Responses.from_wide(frame, "Q*", person="id"),
    )
    array[:] = 0
    frame.loc[0, ["id", "Q1", "weight"]] = 0
    properties = from_frame.person_properties
    properties.iloc[0, 1] = 9.0
    assert from_array.scores.tolist() == from_frame.scores.tolist() == SCORES
    assert from_frame.persons[0] == "1"
    assert from_frame.weights("weight")[0] == 1
    copy = pickle.loads(pickle.dumps(from_frame))
    assert copy.scores.tolist() == SCORES
    assert not copy.scores.flags.writeable


def test_the_missing_value_of_r():
    missing = np.array([0x7FF00000000007A2], dtype=np.uint64).view(float)[0]
    assert Responses.from_wide(pd.DataFrame({"a": [missing, 1]})).scores.tolist() == [[-1], [1]]


def test_minus_one_is_blank_only_in_an_array():
    for dtype in (int, float):
        assert Responses.from_wide(np.array([[1, -1], [0, 1]], dtype)).scores[0, 1] == -1
    with pytest.raises(DataError, match="'-1' in row 1"):
        read(Q2=[0, -1, 1, 1])


@pytest.mark.parametrize("code", [9, 99, 999, 0.5, "x", "N", np.inf])
def test_undeclared_code_names_row_and_item(code):
    with pytest.raises(DataError, match=r"in row 2 \(person '010'\), item 'Q2'"):
        read(Q2=[0, 1, code, 1])


def test_declared_codes_and_policy():
    rows = [[1, 9, 0, 6], [7, 2, np.nan, 9]]
    responses = Responses.from_wide(rows, omitted=9, not_reached="6", multiple=[7])
    assert responses.states.tolist() == [
        [State.ANSWERED, State.OMITTED, State.ANSWERED, State.NOT_REACHED],
        [State.MULTIPLE, State.ANSWERED, State.NOT_PRESENTED, State.OMITTED],
    ]
    assert responses.scores.tolist() == [[1, 0, 0, 0], [0, 2, -1, 0]]
    assert responses.max_scores.tolist() == [1, 2, 1, 1]
    lenient = responses.with_policy(omitted="missing", not_presented="wrong")
    assert lenient.scores.tolist() == [[1, -1, 0, 0], [0, 2, 0, -1]]
    assert lenient.account.states["responses"].tolist() == [3, 1, 2, 1, 1]
    assert lenient.account.n_scored == len(lenient.to_long()) == 6


def test_highest_scores():
    assert Responses.from_wide([[0, 9]], max_score={"item2": 10}).max_scores.tolist() == [1, 10]
    with pytest.raises(DataError, match="Undeclared code '2'"):
        Responses.from_wide([[0, 2]], max_score=1)
    with pytest.warns(EirmWarning, match="Pass key="):
        Responses.from_wide([[1, 2], [3, 4]])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"id": ["1", "2", "1 ", "3"]}, "more than once: '1'.*rows 0, 2"),
        ({"id": [1, 1, 2, 2]}, r"pass person=\['sex', 'id'\]"),
        ({"id": ["1", None, "3", " "]}, "Rows 1, 3 have no person id"),
        ({"item": 1}, "'item' are taken twice"),
    ],
)
def test_bad_persons(changes, message):
    with pytest.raises(DataError, match=message):
        read(**changes)


def test_ids_reused_across_groups():
    responses = Responses.from_wide(exam(id=[1, 1, 2, 2]), "Q*", person=["sex", "id"])
    assert responses.persons.tolist() == ["F:1", "M:1", "F:2", "M:2"]
    assert list(responses.groups("sex")) == list("FMFM")


@pytest.mark.parametrize("dtype", ["object", "category"])
def test_labels_typed_differently_are_one_group(dtype):
    with pytest.warns(EirmWarning, match="'f' read as 'F'"):
        responses = read(sex=pd.Series(["F", "f ", "F", " "], dtype=dtype))
    assert responses.groups("sex").categories.tolist() == ["F"]
    assert responses.groups("sex").codes.tolist() == [0, 0, 0, -1]
    assert "'f'" in responses.account.notes[0]


def test_crossed_groups_and_weights():
    responses = read(area=["town", "town", None, "farm"], bad=[1, -1, np.nan, 1])
    groups = responses.groups(["sex", "area"])
    assert groups.categories.tolist() == ["F:town", "M:farm", "M:town"]
    assert groups.codes.tolist() == [0, 2, -1, 1]
    with pytest.raises(DataError, match="persons '008', '010'"):
        responses.weights("bad")
    with pytest.raises(DataError, match="Did you mean 'sex'"):
        responses.groups("sexe")


@pytest.mark.parametrize(
    "table",
    [
        pd.DataFrame({"Item": ["q10", "Q1", "Q2"], "area": list("cab")}),
        pd.DataFrame({"label": ["Q10", "Q1", "Q2"], "area": list("cab")}),
        pd.Series({"Q10": "c", "Q1": "a", "Q2": "b"}, name="area"),
        {"area": {"Q10": "c", "Q1": "a", "Q2": "b"}},
        {"area": list("abc")},
    ],
)
def test_item_tables(table):
    responses = Responses.from_wide(exam(), "Q*", item_properties=table)
    assert responses.item_properties["area"].to_dict() == {"Q1": "a", "Q2": "b", "Q10": "c"}


def test_item_table_names_the_items():
    table = pd.DataFrame({"item": ["Q10", "Q1", "Q2"], "area": list("cab")})
    assert Responses.from_wide(exam(), item_properties=table).scores.tolist() == SCORES
    for items in (None, "Q*"):
        with pytest.raises(DataError, match=r"'Q2' are .*missing from the item table"):
            Responses.from_wide(exam(), items, item_properties=table[:2])


def test_person_tables_are_matched():
    by_id = pd.DataFrame({"id": ["011", "010", "008", "007"], "age": [4, 3, 2, 1]})
    assert read().with_properties(by_id).values("age").tolist() == [1, 2, 3, 4]
    for by_row in (
        pd.DataFrame({"age": [3, 1, 2, 4]}, [2, 0, 1, 3]),
        pd.DataFrame({"age": [1, 2, 3, 4]})[::-1],
    ):
        responses = Responses.from_wide(exam(), "Q*", person_properties=by_row)
        assert responses.values("age").tolist() == [1, 2, 3, 4]


def test_select():
    responses = read()
    women = responses.person_properties["sex"] == "F"
    for persons in ([0, 2], [0, -2], ["007", "010"], women, women[::-1], slice(0, None, 2)):
        subset = responses.select(persons, ["Q10", "Q1"])
        assert subset.scores.tolist() == [[1, 1], [0, 1]]
        assert subset.groups("sex").categories.tolist() == ["F"]
        assert subset.account.left_out["count"].tolist() == [2, 1]
    assert responses.select([1, 1, 0]).persons.tolist() == ["008", "008#2", "007"]
    for persons in ([], [4], ["7"], [True]):
        with pytest.raises(DataError):
            responses.select(persons)


def test_options_and_sizes_are_checked():
    with pytest.raises(OptionError, match="Did you mean 'omitted'"):
        Responses.from_wide(SCORES, omited=9)
    with pytest.raises(OptionError, match="two states"):
        Responses.from_wide(SCORES, omitted=9, multiple="9")
    with pytest.raises(TooLargeError):
        check_size(3_000_000, 1000)


def test_overview_is_escaped():
    responses = read(sex=["<b>", "M", "M", None])
    assert "sex: <b> (1), M (2), 1 missing" in repr(responses)
    assert "<b>" not in responses._repr_html_()


@pytest.mark.parametrize("max_score", [None, {"item2": 10}])
def test_an_essay_does_not_hide_a_missing_code(max_score):
    rows = [[9 if score == 4 else score % 2, score] for score in range(11)]
    with pytest.raises(DataError, match=r"'9' in row 4 .* item 'item1'"):
        Responses.from_wide(rows, max_score=max_score)


def test_code_that_is_also_a_score():
    rows = [[0, 10], [1, 9], [9, 8]]
    with pytest.raises(DataError, match=r"may be a score: '9' in row 1"):
        Responses.from_wide(rows, omitted=9, max_score=10)
    responses = Responses.from_wide(rows, omitted=9, max_score={"item2": 10})
    assert responses.scores.tolist() == [[0, 10], [1, 9], [0, 8]]


def test_ids_and_totals_are_not_taken_for_items():
    frame = exam(id=[1, 2, 3, 4], Total=np.sum(SCORES, axis=1)).drop(columns=["sex", "weight"])
    with pytest.raises(DataError, match="'id', 'Total' do not look like items"):
        Responses.from_wide(frame)
    assert Responses.from_wide(frame, "*").n_items == 5


def test_tables_are_matched_by_ids_under_any_name():
    students = pd.DataFrame({"rank": [1, 2, 3, 4], "Student no": [4, 3, 2, 1]})
    assert read(id=[1, 2, 3, 4]).with_properties(students).values("rank").tolist() == [4, 3, 2, 1]
    with pytest.raises(DataError, match=r"'007', .* missing from the person table"):
        read().with_properties(students.assign(**{"Student no": [11, 10, 8, 7]}))
    for names in ({"name": ["q10", "q2", "q1"]}, {"item": [10, 2, 1]}):
        areas = read().with_properties(items={"area": list("cba"), **names}).values("area")
        assert list(areas) == list("abc")


def test_person_table_with_ids_reused_across_groups():
    ages = {"sex": list("MMFF"), "id": [2, 1, 2, 1], "age": [4, 2, 3, 1]}
    frame = exam(id=[1, 1, 2, 2])
    responses = Responses.from_wide(frame, "Q*", person=["sex", "id"], person_properties=ages)
    assert responses.values("age").tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize(
    "pattern", ["{}", "é{}", "candidate {}", "candidate {} of the spring exam"]
)
def test_one_repeat_among_many_ids(pattern):
    ids = [pattern.format(n) for n in np.random.default_rng(0).permutation(12_000)]
    frame = pd.DataFrame({"person": ["x", *ids, ids[5]], "a": 1})
    assert Responses.from_wide(frame[1:-1]).persons.tolist() == ids
    with pytest.raises(DataError, match=f"more than once: '{ids[5]}'"):
        Responses.from_wide(frame[1:])


def test_total_caught_by_a_pattern():
    frame = pd.DataFrame(SCORES * 5, columns=["Q1", "Q2", "Q3"])
    with pytest.raises(DataError, match="'Qsum' is the sum"):
        Responses.from_wide(frame.assign(Qsum=frame.sum(axis=1)), "Q*")


@pytest.mark.parametrize("scores", [[0, 1, 3], [0, 1, 5], [0, 1, 2, 4], [1, 2, 3, 7]])
def test_a_gap_among_the_scores_is_asked_about(scores):
    cells = np.resize(scores, (60, 1))
    for table in (cells, np.column_stack([cells, np.arange(60) % 8])):
        with pytest.raises(DataError, match=f"'{scores[-1]}' in row .* 'item1'.*max_score="):
            Responses.from_wide(table)
    assert np.array_equal(Responses.from_wide(cells, max_score=scores[-1]).scores, cells)


def test_equal_steps_are_a_gap_only_in_the_test_as_a_whole():
    doubled = np.resize([0, 2], (60, 1))
    with pytest.raises(DataError, match="max_score="):
        Responses.from_wide(doubled)
    assert Responses.from_wide(np.hstack([doubled, doubled // 2])).max_scores.tolist() == [2, 1]


def test_a_rare_score_may_be_absent_on_one_item():
    assert Responses.from_wide([[0, 0], [1, 1], [2, 1], [3, 3]]).max_scores.tolist() == [3, 3]
    assert Responses.from_wide([[0], [127]], max_score=127).scores.max() == 127


@pytest.mark.parametrize("name", ["student", "Candidate no", "pupil_id", "SubjectID"])
@pytest.mark.parametrize("ids", [[4, 3, 2, 1], list("dcba")])
def test_a_roster_whose_ids_match_nobody(name, ids):
    roster = pd.DataFrame({name: ids, "age": [4, 3, 2, 1]})
    with pytest.raises(DataError, match="missing from the person table"):
        read().with_properties(roster)


def test_a_roster_that_has_only_some_of_the_ids():
    roster = pd.DataFrame({"who": ["011", "x", "y", "z"], "age": [4, 3, 2, 1]})
    with pytest.raises(DataError, match="missing from the person table"):
        read().with_properties(roster)


def test_a_roster_with_ids_in_an_unnamed_index():
    roster = pd.DataFrame({"age": [4, 3, 2, 1]}, [14, 13, 12, 11])
    assert read(id=[11, 12, 13, 14]).with_properties(roster).values("age").tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize(
    "by_position",
    [{"key": "1" * 12}, {"max_score": [1] * 12}, {"item_properties": {"area": list("xy" * 6)}}],
)
def test_nothing_goes_by_position_when_the_numbers_disagree(by_position):
    frame = pd.DataFrame(1, range(2), [f"Q{n}" for n in range(1, 13)])
    assert Responses.from_wide(frame, **by_position).scores.all()
    with pytest.raises(DataError, match="numbers and their positions disagree"):
        Responses.from_wide(frame.sort_index(axis=1), **by_position)


@pytest.mark.parametrize("dtype", [bool, int, float, str])
def test_masked_cells_are_blank(dtype):
    cells = np.ma.array(np.array([[1, 0], [0, 1]]).astype(dtype), mask=[[0, 1], [0, 0]])
    assert Responses.from_wide(cells).scores.tolist() == [[1, -1], [0, 1]]
