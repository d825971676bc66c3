import decimal

import numpy as np
import pandas as pd
import pytest

import eirm
from eirm import DataError, EirmWarning, Responses

AGE = np.arange(40) % 7 + 10
FRAME = pd.DataFrame(
    {"person": range(40), "item": "a", "response": np.arange(40) % 3 % 2, "age": AGE}
).assign(sex=["F", "M"] * 20)
SOME = np.arange(40) % 10 == 0


def fit(column, values, shape):
    return eirm.fit(f"response ~ {column}", shape(FRAME.assign(**{column: values})))


@pytest.fixture(params=[pd.DataFrame, Responses.from_long])
def shape(request):
    return request.param


@pytest.mark.parametrize("column", ["age", "sex"])
@pytest.mark.parametrize("mark", ["", " ", ".", "NA", "n/a"])
def test_marks_for_missing_are_missing(column, mark, shape):
    expected = eirm.fit(f"response ~ {column}", FRAME[~SOME]).params
    for dtype in (str, object):
        model = fit(column, FRAME[column].astype(dtype).mask(SOME, mark), shape)
        pd.testing.assert_series_equal(model.params, expected)


def test_labels_typed_differently(shape):
    with pytest.warns(EirmWarning, match="'f' read as 'F'"):
        model = fit("sex", FRAME["sex"].mask(SOME, "f "), shape)
    pd.testing.assert_series_equal(model.params, eirm.fit("response ~ sex", FRAME).params)


def test_stray_text_among_numbers(shape):
    data = shape(FRAME.assign(age=FRAME["age"].astype(str).mask(SOME, "1l")))
    with pytest.raises(DataError, match=r"has '1l'.*factor\(age\)"):
        eirm.fit("response ~ age", data)
    assert len(eirm.fit("response ~ factor(age)", data).params) == 8


def test_decimals_are_numbers(shape):
    model = fit("age", [decimal.Decimal(int(age)) for age in AGE], shape)
    pd.testing.assert_series_equal(model.params, eirm.fit("response ~ age", FRAME).params)
