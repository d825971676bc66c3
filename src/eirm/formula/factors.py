"""Categorical variables as codes and levels."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from eirm.arrays import Bools, Floats, Ints
from eirm.errors import DataError, FormulaError, listing
from eirm.formula.contrasts import Contrasts
from eirm.numerics.codes import Codes, distinct_rows


@dataclass(frozen=True, eq=False)
class Factor:
    """Each row's level, -1 where missing. Some levels may be unused."""

    codes: Ints
    levels: pd.Index
    contrasts: Contrasts | None = None
    #: Whether the formula itself lists the levels.
    listed: bool = False

    @property
    def digit(self) -> Codes:
        """The codes with their number, as `distinct_rows` takes each of its columns."""
        return Codes(self.codes, len(self.levels))

    def series(self) -> pd.Series:
        """The same as a categorical column."""
        dtype = pd.CategoricalDtype(self.levels)
        return pd.Series(pd.Categorical.from_codes(self.codes, dtype=dtype, validate=False))

    def recoded(self, levels: pd.Index, name: str) -> Ints:
        """Each row's place among other levels. A value that is not among them is an error."""
        codes = positions(self.levels, levels)[self.codes]
        if codes.min() < 0:
            unseen = self.levels[np.unique(self.codes[codes < 0])]
            raise DataError(
                f"{name} has the unknown level {listing(unseen)}. "
                f"Its levels are {listing(levels, most=20)}."
            )
        return codes


def as_factor(column: pd.Series | Factor) -> Factor:
    """Read a column of any type as a factor: a categorical in its own order, others sorted."""
    if isinstance(column, Factor):
        return column
    if isinstance(column.dtype, pd.CategoricalDtype):
        return Factor(column.array.codes, column.dtype.categories)
    if isinstance(column.dtype, np.dtype) and len(column):
        values = column.to_numpy()
        if values.dtype.kind == "b":
            return Factor(values.view(np.int8), pd.Index([False, True]))
        if values.dtype.kind == "i" and int(values.max()) - int(low := values.min()) < 2**31:
            shifted = np.subtract(values, low, dtype=np.intp)
            distinct = distinct_rows([Codes(shifted, int(shifted.max()) + 1)], len(values))
            return Factor(distinct.number, pd.Index(values[distinct.example]))
    try:
        codes, uniques = pd.factorize(column)
    except (TypeError, NotImplementedError):
        raise DataError(
            f"Column {column.name!r} holds lists or the like. Give each cell one value."
        ) from None
    rank, levels = _sorted(uniques)
    # The code -1 of a missing value picks the -1 at the end.
    new_codes = np.append(rank, -1).astype(np.min_scalar_type(-len(rank) - 1))
    return Factor(new_codes[codes], levels)


def complete_factor(value: pd.Series | Factor | Floats, label: str = "A factor") -> Factor:
    """Any vector as a factor with no missing value."""
    if isinstance(value, np.ndarray | pd.DataFrame):
        raise FormulaError(f"{label} has several columns, so it cannot be used as a factor.")
    factor = as_factor(value)
    if factor.codes.min() < 0:
        raise DataError(f"{label} is missing in {(factor.codes < 0).sum():,} rows. Remove them.")
    return factor


def _sorted(uniques: pd.Index) -> tuple[Ints, pd.Index]:
    """The rank of each value, and the values in order. Whole floats become integers."""
    uniques = uniques.infer_objects()
    if uniques.dtype == object and uniques.inferred_type not in ("string", "date", "decimal"):
        return pd.factorize(uniques.map(as_text), sort=True)
    if uniques.dtype.kind == "f":
        values = uniques.to_numpy(float)
        if (np.abs(values) < 2**53).all() and (values == values.round()).all():
            uniques = pd.Index(values.astype(np.int64))
    order = uniques.argsort()
    rank = np.empty_like(order)
    rank[order] = np.arange(len(order))
    return rank, uniques[order]


def as_text(value: object) -> str:
    """A level as R prints it: 2.0 is '2'."""
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def positions(values: pd.Index, levels: pd.Index) -> Ints:
    """Where each value is among `levels`, or -1. As in R, 1 and '1' are the same level."""
    at = levels.get_indexer(values)
    if (at < 0).any():
        by_text = {as_text(level): k for k, level in enumerate(levels)}
        at[at < 0] = [by_text.get(as_text(value), -1) for value in values[at < 0]]
    return at


def is_in(column: pd.Series | Factor, values: object) -> Bools:
    """R's ``%in%``."""
    factor = complete_factor(column)
    wanted = pd.Index(np.atleast_1d(np.asarray(values, dtype=object))).unique()
    return (positions(factor.levels, wanted) >= 0)[factor.codes]


def crossed(factors: Sequence[Factor], sep: str, first_fastest: bool = False) -> Factor:
    """The combinations of levels that occur, with their labels joined by `sep`."""
    digits = [factor.digit for factor in factors]
    distinct = distinct_rows(digits[::-1] if first_fastest else digits, len(factors[0].codes))
    if len(factors) == 1:
        levels = factors[0].levels
        if len(distinct.example) < len(levels):
            levels = levels[factors[0].codes[distinct.example]]
        return Factor(distinct.number, levels)
    texts = [np.array(list(map(as_text, f.levels.tolist())), object) for f in factors]
    parts = [text[f.codes[distinct.example]] for text, f in zip(texts, factors, strict=True)]
    labels = pd.Index(list(map(sep.join, zip(*(part.tolist() for part in parts), strict=True))))
    # Hashing many labels is slow, and they can only clash through the texts that they join.
    are_plain = all(len(set(text)) == len(text) and sep not in "".join(text) for text in texts)
    if not (are_plain and len(sep) == 1) and not labels.is_unique:
        labels = pd.Index([sep.join(map(repr, row)) for row in zip(*parts, strict=True)])
    return Factor(distinct.number, labels)
