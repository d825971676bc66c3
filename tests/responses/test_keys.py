import numpy as np
import pandas as pd
import pytest

import eirm
from eirm import DataError, EirmWarning, OptionError, Responses
from eirm.responses import State

SHEETS = pd.DataFrame(
    [["a", " B", "C", "D"], ["B", "", "AC", ""], ["A", "B", "d", "A"]],
    columns=["Q1", "Q2", "Q3", "Q4"],
)
RIGHT = [[1, 1, 1, 1], [0, 0, 0, 0], [1, 1, 1, 0]]
FORMS = pd.DataFrame(
    {
        "form": list("XXXYYY"),
        "item": ["ant", "bee", "cat", "cat", "ant", "bee"],
        "key": list("ABCCAB"),
    }
)
BY_FORM = pd.DataFrame(
    [["x", "A", "C", ""], ["Y", "C", "B", ""], ["Y", "", "A", "B"]],
    columns=["version", "P1", "P2", "P3"],
)


@pytest.mark.parametrize(
    "key",
    [
        "ABC|DD",
        "a, b, c/d, d",
        ["A", "B", ("C", "D"), "D"],
        {"q4": "d", "Q3": "C or D", "Q2": "B ", "Q1": "A"},
        pd.Series(["A", "B", "CD", "D"], SHEETS.columns),
        pd.DataFrame({"Question": SHEETS.columns, "Answer": ["A", "B", "C, D", "D"]}),
        pd.DataFrame([["A", "B", "C;D", "D"]], columns=SHEETS.columns),
    ],
)
def test_ways_to_write_a_key(key):
    responses = Responses.from_wide(SHEETS, key=key)
    assert responses.scores.tolist() == RIGHT
    assert responses.key.tolist() == [("A",), ("B",), ("C", "D"), ("D",)]


def test_choices_states_and_formula_scores():
    responses = Responses.from_wide(SHEETS, key="ABC|DD", policy={"not_reached": "missing"})
    assert responses.options == tuple("ABCD")
    assert responses.choices.tolist() == [[0, 1, 2, 3], [1, -1, -1, -1], [0, 1, 3, 0]]
    second = [State.ANSWERED, State.OMITTED, State.MULTIPLE, State.NOT_REACHED]
    assert responses.states[1].tolist() == second
    expected = [[1, 1, 1, 1], [-1 / 3, 0, 0, np.nan], [1, 1, 1, -1 / 3]]
    np.testing.assert_allclose(responses.formula_scores(), expected)
    assert responses.select([2], ["Q3"]).key.tolist() == [("C", "D")]
    assert Responses.from_wide(SHEETS, key="ABCD", options=5).formula_scores()[1, 0] == -1 / 4


@pytest.mark.parametrize("seed", range(3))
def test_against_a_plain_comparison(seed):
    rng = np.random.default_rng(seed)
    raw, key = rng.integers(0, 6, (300, 20)), rng.integers(1, 6, 20)
    responses = Responses.from_wide(raw, key=key, omitted=0)
    assert np.array_equal(responses.scores, raw == key)
    assert np.array_equal(responses.choices, raw - 1)
    trailing = np.cumprod(raw[:, ::-1] == 0, axis=1)[:, ::-1]
    assert np.array_equal(responses.states == State.NOT_REACHED, trailing)


def test_option_that_occurs_only_in_a_double_mark():
    assert Responses.from_wide([["A"], ["BC"]], key="A").states[1, 0] == State.MULTIPLE


def test_true_false_beside_multiple_choice_and_words():
    mixed = Responses.from_wide([["T", "F", "C"], ["F", "F", "D"]], key="TFC")
    assert mixed.scores.tolist() == [[1, 1, 1], [0, 1, 0]]
    assert mixed.n_options.tolist() == [2, 2, 4]
    with pytest.raises(DataError, match=r"'C' in row 0 .* item 'item1'"):
        Responses.from_wide([["C", "C"]], key="TC")
    words = Responses.from_wide(
        [["new york"], ["Rome"]], key=["New York"], options="Rome, New York"
    )
    assert words.scores.tolist() == [[1], [0]]


def test_voided_item_is_counted_and_keeps_its_number():
    table = {"item": ["Q1", "Q3", "Q4"], "area": list("xyy")}
    responses = Responses.from_wide(SHEETS, key="A void C D", item_properties=table)
    assert responses.items.tolist() == ["Q1", "Q3", "Q4"]
    assert responses.account.left_out.to_numpy().tolist() == [["items", 1, "voided: Q2"]]
    assert responses.bundles({"first": "1-3"}) == {"first": ["Q1", "Q3"]}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"key": "ABC"}, "3 answers for 4 items"),
        ({"key": {"Q1": "A", "Q2": "B", "Q4": "D"}}, "'Q3' are named .* and are missing"),
        (
            {"key": {"Q1": "A", "Q2": "B", "Q4": "D"}, "items": "Q*"},
            "'Q3' are missing from the key",
        ),
        (
            {"key": {"Q1": "A", "Q2": "B", "Q3": "C", "Q4": "D", "Q5": "A"}},
            "'Q5', which are not among",
        ),
        ({"key": ["A", "B", None, "D"]}, "no answer for 'item3'"),
        ({"key": "ABCX"}, "The key of 'Q4' is 'X'"),
        ({"key": "1234"}, "Undeclared code"),
        ({"key": "ABCC", "options": "ABC"}, "Undeclared code 'D' in row 0"),
        ({"key": "A B AC D"}, "some persons marked just that"),
        ({"key": pd.DataFrame({"item": ["Q1", "Q1"], "key": ["A", "B"]})}, "more than once: 'Q1'"),
    ],
)
def test_bad_keys(options, message):
    with pytest.raises(DataError, match=message):
        Responses.from_wide(SHEETS, **options)


@pytest.mark.parametrize("code", ["0", "9", "X", "*"])
def test_undeclared_code_is_no_wrong_answer(code):
    with pytest.raises(DataError, match=r"in row 1 .* item 'item2'"):
        Responses.from_wide([["1", "2"], ["3", code]], key="12")


def test_blanks_of_booklets_are_not_taken_for_omits():
    booklets = [["A", "B", ""], ["A", "", "C"]] * 30
    with pytest.raises(DataError, match="'item3' look like those of a booklet"):
        Responses.from_wide(booklets, key="ABC")
    assert Responses.from_wide(booklets, key="ABC", not_presented="").scores[0, 2] == -1
    assert Responses.from_wide(booklets, key="ABC", omitted="").scores[0, 2] == 0


def test_forms_put_items_back_in_one_order():
    responses = Responses.from_wide(BY_FORM, "P*", key=FORMS, form="version")
    assert responses.items.tolist() == ["ant", "bee", "cat"]
    assert responses.scores.tolist() == [[1, 0, 0], [0, 0, 1], [1, 1, 0]]
    assert responses.states[0, 2] == responses.states[1, 1] == State.NOT_REACHED
    assert responses.states[2, 2] == State.OMITTED
    assert responses.choices[1].tolist() == [1, -1, 2]
    running = responses.with_running_score().to_long()["running"]
    assert running.tolist() == [0, 1, 1, 1, 1, 0, 0, 1, 0]
    strings = pd.DataFrame({"form": list("XYY"), "marks": ["AC ", "CB ", " AB"]})
    assert np.array_equal(
        Responses.from_wide(strings, answers="marks", key=FORMS).states, responses.states
    )


def test_forms_whose_columns_could_mean_two_things():
    frame = BY_FORM.set_axis(["form", "ant", "bee", "cat"], axis=1)
    with pytest.raises(OptionError, match="arranged="):
        Responses.from_wide(frame, key=FORMS)
    assert Responses.from_wide(frame, key=FORMS, arranged="by_position").scores[2].tolist() == [
        1,
        1,
        0,
    ]
    assert Responses.from_wide(frame, key=FORMS, arranged="by_item").scores[2].tolist() == [0, 0, 0]
    with pytest.raises(DataError, match="Unknown form 'Z'"):
        Responses.from_wide(frame.assign(form=list("XZY")), key=FORMS, arranged="by_item")


def test_forms_with_their_own_items_and_option_orders():
    key = FORMS.assign(item=["ant", "bee", "cat", "cat", "ant", "dog"], key=list("ABCCBB"))
    responses = Responses.from_wide(BY_FORM, "P*", key=key, form="version")
    assert responses.scores.tolist() == [[1, 0, 0, -1], [1, -1, 1, 0], [0, -1, 0, 1]]
    assert responses.choices is None
    assert responses.formula_scores()[2, 0] == -0.5


def sheets(shown, omit_rate, seed=0):
    rng = np.random.default_rng(seed)
    return np.where(
        shown & (rng.random(shown.shape) > omit_rate), rng.choice([*"ABCD"], shown.shape), ""
    )


@pytest.mark.parametrize("design", ["two blocks of three", "short and long", "drawn at random"])
def test_designs_are_recognized_among_omits(design):
    person, item = np.mgrid[:150, :30]
    shown = {
        "two blocks of three": person % 3 != item // 10,
        "short and long": (person % 3 > 0) | (item < 20),
        "drawn at random": np.random.default_rng(1).random(item.shape) < 0.6,
    }[design]
    with pytest.raises(DataError, match="booklet"):
        Responses.from_wide(sheets(shown, 0.03), key="A" * 30)


def test_speeded_test_with_a_hard_item_and_absentees_is_ordinary():
    person, item = np.mgrid[:200, :30]
    shown = (item < 18 + person % 20) & ((item != 4) | (person % 3 == 0)) & (person < 150)
    marks = sheets(shown, 0.03)
    assert np.array_equal(Responses.from_wide(marks, key="A" * 30).scores, marks == "A")


def test_item_that_nobody_marked_is_not_wrong_for_all():
    with pytest.warns(EirmWarning, match="Nobody marked 'item2'"):
        responses = Responses.from_wide([["A", "", "B"]] * 30, key="ABA")
    assert responses.scores[0].tolist() == [1, -1, 0]


@pytest.mark.parametrize(
    "content",
    [
        "Question,Answer\n2,B\n1,A\n3,C|D\n4,D\n",
        "Item No.,Correct Option\nQ1,A\nQ2,B\nQ3,C/D\nQ4,D\nQ5,dropped\n",
        "Q1,A\nQ2,B\nQ3,C|D\nQ4,D\n",
        "1. A\n2. B\n3. C|D\n4. D\n",
        "A\nB\nC/D\nD\n",
        "A\nB\nC|D\nD\n",
        "A,B,C|D,D\n",
        "ABC|DD\n",
        "Q1,Q2,Q3,Q4\nA,B,C|D,D\n",
        "item,Q1,Q2,Q3,Q4\nkey,A,B,C|D,D\n",
    ],
)
def test_key_files(tmp_path, content):
    (tmp_path / "key.txt").write_text(content)
    responses = Responses.from_wide(SHEETS.assign(sex=list("FMF")), key=tmp_path / "key.txt")
    assert responses.scores.tolist() == RIGHT
    assert responses.items.tolist() == list(SHEETS)


def test_key_in_blocks_or_with_numbers():
    assert Responses.from_wide([list("ABCDABD")], key="ABCDA BC").scores.tolist() == [[1] * 6 + [0]]
    for key in ("1. A 2. B 4. D 3. C|D", "Q4=D, Q1=A, Q2=B, Q3=C/D"):
        assert Responses.from_wide(SHEETS, key=key).scores.tolist() == RIGHT


@pytest.mark.parametrize("answer", ["A+C", "A, C", "CA"])
def test_key_that_may_require_both_options(answer):
    with pytest.raises(DataError, match="some persons marked just that"):
        Responses.from_wide(SHEETS, key=["A", "B", answer, "D"])


def test_item_with_a_name_of_its_own_is_missed_from_the_key():
    frame = {"ant": ["A", "B"], "bee": ["B", "C"], "cat": ["C", "A"], "room": ["A", "B"]}
    with pytest.raises(DataError, match="Columns 'bee' are"):
        Responses.from_wide(frame, key={"ant": "A", "cat": "C"})


MIXED = pd.DataFrame({"Q1": [1, 0, 3], "essay": [0, 4, None], "Q2": [2, 3, 0], "Q3": [9, 1, 0]})
MIXED_KEY = {"Q1": 1, "essay": "Scored", "Q2": 3, "Q3": "scored"}


def test_options_and_scores_in_one_file():
    options = {"key": MIXED_KEY, "omitted": [0, 9, ""], "policy": {"omitted": "missing"}}
    responses = Responses.from_wide(MIXED, max_score={"essay": 5}, **options)
    assert responses.scores.tolist() == [[1, 0, 0, 0], [-1, 4, 1, 1], [0, -1, -1, 0]]
    assert responses.states[0].tolist() == [0, 0, 0, State.NOT_REACHED]
    assert responses.max_scores.tolist() == [1, 5, 1, 1]
    assert responses.key.tolist() == [("1",), (), ("3",), ()]
    assert responses.choices[0].tolist() == [0, -1, 1, -1]
    assert responses.n_options.tolist() == [3, np.inf, 3, np.inf]
    assert responses.formula_scores()[0].tolist() == [1, 0, -0.5, 0]
    long = MIXED.reset_index(names="person").melt("person", var_name="item", value_name="response")
    assert np.array_equal(
        Responses.from_long(long, max_score={"essay": 5}, **options).scores, responses.scores
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"key": {"Q1": 1, "Q2": 3, "Q3": "scored"}, "items": "*"}, "'essay' are missing"),
        ({"key": MIXED_KEY, "omitted": 0}, "'9' in row 0 .* item 'Q3'"),
        ({"key": MIXED_KEY, "max_score": {"Q1": 2}}, "A key scores 'Q1' 0 or 1"),
    ],
)
def test_scored_items_hide_nothing(options, message):
    with pytest.raises(eirm.EirmError, match=message):
        Responses.from_wide(MIXED, **options)


def test_forms_with_scored_and_voided_items():
    key = FORMS.assign(key=["void", "scored", "C", "C", "void", "scored"])
    frame = pd.DataFrame([["X", "A", "2", "C"], ["Y", "B", "A", "1"]], columns=BY_FORM.columns)
    responses = Responses.from_wide(frame, "P*", key=key, form="version", max_score=2)
    assert responses.scores.tolist() == [[2, 1], [1, 0]]
