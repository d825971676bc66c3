import numpy as np
import pandas as pd
import pytest

from eirm.errors import DataError
from eirm.formula import complete_rows, parse, read_response


def read(values, kind="binary", left="y", **others):
    formula = parse(f"{left} ~ 1")
    rows, _ = complete_rows(formula, pd.DataFrame({"y": values, **others}))
    return read_response(formula, rows, kind)


@pytest.mark.parametrize(
    "values",
    [
        [1, 0, 1],
        [1.0, 0.0, np.nan, 1.0],
        [True, False, True],
        [True, False, None, True],
        ["1", " 0", "1.0"],
        ["Y", "n", "yes "],
        ["TRUE", "False", True],
        ["Correct", "wrong", "correct"],
        ["correct", "INCORRECT", "correct"],
        pd.Categorical(["Y", "N", "Y"], categories=["Y", "unused", "N"]),
        pd.Categorical([1, 0, 1], categories=[1, 0]),
    ],
)
def test_binary_spellings(values):
    response = read(values)
    assert response.values.tolist() == [1, 0, 1]
    assert (response.values.dtype, response.trials) == (np.int8, None)


def test_words_are_noted_and_keep_their_meaning_when_alone():
    response = read(["Y", "Y"])
    assert response.values.tolist() == [1, 1]
    assert response.notes == ("The response y was read with 'Y' as 1.",)


@pytest.mark.parametrize("left", ["I(y > 1)", "y == 2", "y - 1", "I(y %in% c(2, 3))"])
def test_expressions(left):
    assert read([2, 1, 2], left=left).values.tolist() == [1, 0, 1]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([1, 2], r"values 1, 2\..*I\(y == 2\)"),
        ([0, 1, 9], r"values 0, 1, 9\..*I\(y == 1\)"),
        ([0, 1, 257], "257"),
        ([-1, 1], "values -1, 1"),
        ([0, 0.5], r"0\.5.*cbind"),
        (["no", "perhaps", "yes"], r"'perhaps'.*I\(y == 'yes'\)"),
        (["N", "correct"], "'N', 'correct'"),
        (["", "0", "1"], "'', '0', '1'"),
    ],
)
def test_other_values_are_listed_with_a_remedy(values, message):
    with pytest.raises(DataError, match=message):
        read(values)


def test_successes_and_failures():
    response = read(np.int8([100, 0]), left="cbind(y, f)", f=np.int8([100, 3]))
    assert (response.values.tolist(), response.trials.tolist()) == ([100, 0], [200, 3])
    with pytest.raises(DataError, match="holds -2"):
        read([5, 0], left="cbind(y, 3 - y)")
    with pytest.raises(DataError, match="Only the binomial"):
        read([1, 0], "count", left="cbind(y, y)")


def test_counts():
    assert read([0.0, 70000.0], "count").values.tolist() == [0, 70000]
    for bad in ([1, -9], [1.5, 2], ["no", "yes"]):
        with pytest.raises(DataError, match="Counts are whole numbers"):
            read(bad, "count")


def test_ordinal_scores():
    assert read([1, 3, 2], "ordinal").values.tolist() == [1, 3, 2]
    order = ["no", "perhaps", "yes"]
    for response in (
        read(pd.Categorical(["yes", "no"], order, ordered=True), "ordinal"),
        read(["yes", "no"], "ordinal", left="ordered(y, c('no', 'perhaps', 'yes'))"),
    ):
        assert (response.values.tolist(), response.labels) == ([2, 0], tuple(order))
    with pytest.raises(DataError, match="ordered=True"):
        read(pd.Categorical(order), "ordinal")
