from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from eirm.errors import DataError, FormulaError
from eirm.formula import complete_rows, parse


def test_missing_rows_go_once_and_are_counted_by_column(data):
    data.index = [f"r{k}" for k in range(len(data))]
    data = data.assign(w=1.0, unused=np.nan)
    data.loc[["r1", "r2"], "x"] = np.nan
    data.loc[["r2", "r3"], "id"] = None
    data.loc["r5", "w"] = np.nan
    rows, dropped = complete_rows(parse("y ~ scale(x) + (1|id)"), data, ["w"])
    assert list(rows.columns) == ["y", "x", "id", "w"]
    assert (dropped.total, dropped.by_column) == (4, {"x": 2, "id": 2, "w": 1})
    assert dropped.index[~dropped.kept].tolist() == ["r1", "r2", "r3", "r5"]
    assert rows.index.equals(dropped.index[dropped.kept])
    assert rows["id"].tolist() == data["id"][dropped.kept].tolist()


def test_complete_columns_are_not_copied(data):
    data["item"] = data["item"].astype("category")
    rows, dropped = complete_rows(parse("y ~ item + x"), data)
    assert (dropped.total, dropped.kept) == (0, None)
    assert np.shares_memory(rows["x"].to_numpy(), data["x"].to_numpy())
    assert np.shares_memory(rows["item"].array.codes, data["item"].array.codes)


@pytest.mark.parametrize(
    ("column", "dtype"),
    [
        *[("b", t) for t in (object, "string", "string[pyarrow]", "category")],
        *[("k", t) for t in (object, "Int8", "UInt8", "Float32", "int64[pyarrow]", float)],
        *[("flag", t) for t in (object, "boolean", "bool[pyarrow]")],
        *[("x", t) for t in (object, "Float64", "double[pyarrow]")],
    ],
)
def test_the_storage_type_changes_nothing(column, dtype, data, build, expand):
    right = f"0 + {column} + k:I(k * k) + (1|id)"
    expected, _ = build(right, data.drop(index=3))
    data[column] = data[column].astype(dtype).mask(data.index == 3)
    design, _ = build(right, data)
    assert design.columns == expected.columns
    assert_allclose(expand(design), expand(expected))


def test_decimals_from_a_database_are_numbers(data, build, expand):
    design, _ = build("x", data.assign(x=[Decimal(str(x)) for x in data["x"]]))
    assert_allclose(expand(design)[:, 1], data["x"])


def test_ids_of_mixed_types_are_read_as_text(build):
    frame = pd.DataFrame({"y": 0, "id": [1, "1", "a", 2.0]})
    assert build("(1|id)", frame)[0].person.tolist() == [0, 0, 2, 1]


@pytest.mark.parametrize(
    ("text", "change", "error", "message"),
    [
        ("y ~ Item", None, FormulaError, "Unknown column 'Item'. Did you mean 'item'"),
        ("y ~ scale(zz)", None, FormulaError, "Unknown column 'zz'"),
        ("y ~ (1|pupil)", None, FormulaError, "Unknown column 'pupil'"),
        ("yy ~ 1", None, FormulaError, "Unknown column 'yy'"),
        ("y ~ scal(x)", None, FormulaError, "Unknown function 'scal'. Did you mean 'scale'"),
        ("y ~ x", lambda d: d.head(0), DataError, "no rows"),
        ("y ~ x", lambda d: d.to_numpy(), DataError, "DataFrame"),
        ("y ~ x", lambda d: d.rename(columns={"z": "x"}), DataError, "several columns called 'x'"),
        ("y ~ x", lambda d: d.assign(x=np.nan), DataError, "missing value in 'x'"),
        ("y ~ x", lambda d: d.assign(x=None), DataError, "missing value in 'x'"),
        ("y ~ x", lambda d: d.assign(x=[[1]] * len(d)), DataError, "'x' holds lists"),
        ("y ~ x", lambda d: d.assign(x=d.x.mask(d.index == 7, np.inf)), DataError, "labelled 7"),
    ],
)
def test_unusable_data_are_named(text, change, error, message, data):
    with pytest.raises(error, match=message):
        complete_rows(parse(text), change(data) if change else data)


def test_an_unknown_extra_column_is_named(data):
    with pytest.raises(DataError, match="Unknown column 'weight'"):
        complete_rows(parse("y ~ x"), data, ["weight"])
