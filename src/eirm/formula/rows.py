"""The columns that a model uses, on the rows where none of them is missing."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api.extensions import ExtensionArray

from eirm.arrays import Bools
from eirm.errors import DataError, listing, unknown
from eirm.formula.evaluation import check_names
from eirm.formula.factors import as_factor
from eirm.formula.parser import Formula
from eirm.numerics.threads import map_blocks

STEP = "step"

_ColumnValues: TypeAlias = NDArray[np.generic] | ExtensionArray


@dataclass(frozen=True, eq=False)
class Dropped:
    """The rows that were left out for missing values.

    Attributes
    ----------
    total
        How many rows were dropped.
    by_column
        How many are missing in each column that has any. A row can count in several.
    kept : (original rows,) or None
        Which rows are left. None if all are.
    index
        The labels of the original rows.
    """

    total: int
    by_column: dict[Hashable, int]
    kept: Bools | None
    index: pd.Index


def complete_rows(
    formula: Formula, frame: pd.DataFrame, extra: Iterable[Hashable] = (), copy: bool = False
) -> tuple[pd.DataFrame, Dropped]:
    """Select the columns of a formula, and those in `extra`, and drop rows with missing values.

    The rows keep their labels. Text becomes categorical, so that it is hashed once, and nullable
    types become NumPy's. Other columns are not copied unless rows are dropped.

    Parameters
    ----------
    formula
        From `parse` or `parse_one_sided`.
    frame
        A long table.
    extra
        Further columns to keep, such as weights.
    copy
        Whether to copy them even then.

    Returns
    -------
    rows : DataFrame
    dropped : Dropped

    Examples
    --------
    >>> from eirm.formula import parse
    >>> frame = pd.DataFrame({"y": [0, 1, 1], "x": [0.5, None, 2.0], "other": None})
    >>> rows, dropped = complete_rows(parse("y ~ x"), frame)
    >>> rows.index.tolist(), dropped.by_column
    ([0, 2], {'x': 1})
    """
    check_frame(frame)
    known = frame.columns.tolist()
    check_columns(formula, known)
    used = formula.variables(known)
    names = [*used.response, *used.predictors, *used.groupings, *extra]
    return select_complete(frame, names, copy)


def check_columns(formula: Formula, known: Sequence[Hashable]) -> None:
    """Raise an error if the formula names a column that is not among `known`."""
    if formula.response_expression:
        check_names(formula.response_expression, known)
    for expression in formula.expressions.values():
        # Whether the family offers `step` is only known when the design is built.
        check_names(expression, [*known, STEP] if STEP in expression.names else known)


def check_frame(frame: object) -> None:
    """Raise an error unless `frame` is a DataFrame with rows."""
    if not isinstance(frame, pd.DataFrame):
        raise DataError(f"The data must be a pandas DataFrame, not a {type(frame).__name__}.")
    if not len(frame):
        raise DataError("The data have no rows.")


def select_columns(frame: pd.DataFrame, names: Iterable[Hashable]) -> dict[Hashable, pd.Series]:
    """The named columns, each of which must occur exactly once."""
    columns = {}
    for name in dict.fromkeys(names):
        if name not in frame.columns:
            raise DataError(unknown("column", name, frame.columns))
        columns[name] = frame[name]
        if columns[name].ndim > 1:
            raise DataError(f"The data have several columns called {name!r}. Keep one of them.")
    return columns


def select_complete(
    frame: pd.DataFrame, names: Iterable[Hashable], copy: bool = False
) -> tuple[pd.DataFrame, Dropped]:
    """The named columns on the rows where none is missing."""
    columns = {
        name: _with_text_as_categorical(column)
        for name, column in select_columns(frame, names).items()
    }
    masks = map_blocks(_missing, columns.values(), n_rows=len(frame))
    missing = {name: mask for name, mask in zip(columns, masks, strict=True) if mask is not None}
    counts = {name: int(np.count_nonzero(mask)) for name, mask in missing.items()}
    kept, index = None, frame.index
    if missing:
        kept = ~np.logical_or.reduce(list(missing.values()))
        if not kept.any():
            where = listing(sorted(counts, key=counts.__getitem__, reverse=True))
            raise DataError(f"No row is complete: every row has a missing value in {where}.")
        index = index[kept]

    def complete(name: Hashable) -> _ColumnValues:
        array = columns[name]
        if kept is not None or copy:
            array = array.copy() if kept is None else array[kept]
        return _as_finite_numpy(array, name, index)

    columns = dict(zip(columns, map_blocks(complete, columns, n_rows=len(frame)), strict=True))
    dropped = Dropped(len(frame) - len(index), counts, kept, frame.index)
    return pd.DataFrame(columns, index=index, copy=False), dropped


def _with_text_as_categorical(column: pd.Series) -> _ColumnValues:
    """A column's values, with text as a categorical. Numbers held as objects become numbers."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column.array
    if column.dtype.kind not in "OSUT":
        numpy = isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf"
        return column.to_numpy() if numpy else column.array
    factor = as_factor(column)
    if column.dtype == object and factor.levels.inferred_type == "decimal":
        return np.append(factor.levels.to_numpy(float), np.nan)[factor.codes]
    if column.dtype == object and factor.levels.dtype.kind in "biuf":
        return pd.array(factor.levels.to_numpy()).take(factor.codes, allow_fill=True)
    return factor.series().array


def _missing(array: _ColumnValues) -> Bools | None:
    if isinstance(array, pd.Categorical):
        missing = array.codes < 0
    elif isinstance(array, np.ndarray) and array.dtype.kind != "f":
        return None
    elif array.dtype.kind == "f":
        missing = np.isnan(
            array if isinstance(array, np.ndarray) else array.to_numpy(float, na_value=np.nan)
        )
    else:
        missing = np.asarray(array.isna())
    return missing if missing.any() else None


def _as_finite_numpy(array: _ColumnValues, name: Hashable, index: pd.Index) -> _ColumnValues:
    if array.dtype.kind in "biuf" and not isinstance(array, np.ndarray):
        array = array.to_numpy(getattr(array.dtype, "numpy_dtype", None))
    if array.dtype.kind == "f" and (infinite := np.isinf(array)).any():
        raise DataError(
            f"Column {name!r} is infinite in the rows labelled {listing(index[infinite])}. "
            "Correct the values, or make them missing."
        )
    return array
