"""Categorical variables: their levels, and the functions of a formula that make or reorder them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from formulaic.transforms.contrasts import (
    Contrasts,
    CustomContrasts,
    PolyContrasts,
    TreatmentContrasts,
)

from eirm.arrays import Bools, Ints
from eirm.errors import DataError, FormulaError, listing, unknown
from eirm.numerics.codes import Codes, distinct_rows

State: TypeAlias = dict[Any, Any]
"""What a transform learned from the fitted data. It is empty on the first call."""


@dataclass(frozen=True, eq=False)
class Factor:
    """Each row's level, -1 where missing. Some levels may be unused."""

    codes: Ints
    levels: pd.Index
    contrasts: Any = None

    def series(self) -> pd.Series:
        """The same as a categorical column."""
        dtype = pd.CategoricalDtype(self.levels)
        return pd.Series(pd.Categorical.from_codes(self.codes, dtype=dtype, validate=False))

    def recoded(self, levels: pd.Index, name: str) -> Ints:
        """Each row's place among other levels. A value that is not among them is an error."""
        codes = positions(self.levels, levels)[self.codes]
        if codes.min() < 0:
            strangers = self.levels[np.unique(self.codes[codes < 0])]
            raise DataError(
                f"{name} has the unknown level {listing(strangers)}. "
                f"Its levels are {listing(levels, most=20)}."
            )
        return codes


@dataclass(frozen=True)
class Treatment:
    """Contrasts with one level, given as itself or else by its position from zero."""

    reference: Any = None
    position: int | None = None

    def resolved(self, levels: pd.Index) -> Contrasts:
        """formulaic's contrasts for these levels."""
        at = self.position or 0
        if self.reference is not None:
            at = positions(pd.Index([self.reference]), levels)[0]
            if at < 0:
                at = self.reference if isinstance(self.reference, int) else len(levels)
        if not -len(levels) <= at < len(levels):
            wanted = at + 1 if self.reference is None else self.reference
            raise FormulaError(unknown("reference level", wanted, levels))
        return TreatmentContrasts(base=levels.tolist()[at])


def as_factor(column: Any) -> Factor:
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
            found = distinct_rows([Codes(shifted, int(shifted.max()) + 1)], len(values))
            return Factor(found.number, pd.Index(values[found.example]))
    try:
        codes, uniques = pd.factorize(column)
    except (TypeError, NotImplementedError):
        raise DataError(
            f"Column {column.name!r} holds lists or the like. Give each cell one value."
        ) from None
    rank, levels = _sorted(uniques)
    return Factor(np.append(rank, -1).astype(np.min_scalar_type(-len(rank) - 1))[codes], levels)


def complete_factor(value: Any, label: str = "A factor") -> Factor:
    """Any vector as a factor with no missing value."""
    if isinstance(value, np.ndarray):
        raise FormulaError(f"{label} has several columns, so it cannot be used as a factor.")
    found = as_factor(value)
    if found.codes.min() < 0:
        raise DataError(f"{label} is missing in {(found.codes < 0).sum():,} rows. Remove them.")
    return found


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
    found = levels.get_indexer(values)
    if (found < 0).any():
        by_text = {as_text(level): at for at, level in enumerate(levels)}
        found[found < 0] = [by_text.get(as_text(value), -1) for value in values[found < 0]]
    return found


def is_in(column: pd.Series, values: Any) -> Bools:
    """R's ``%in%``."""
    found = complete_factor(column)
    wanted = pd.Index(np.atleast_1d(np.asarray(values, dtype=object))).unique()
    return (positions(found.levels, wanted) >= 0)[found.codes]


def factor(
    x: Any,
    levels: Sequence[Any] | None = None,
    labels: Sequence[Any] | None = None,
    ordered: bool = False,
    *,
    _state: State,
) -> Factor:
    """R's ``factor``. Equal labels merge their levels."""
    found = complete_factor(x)
    if levels is None and labels is not None:
        levels = _state.setdefault("levels", found.levels[np.unique(found.codes)])
    if levels is not None:
        order = pd.Index(levels)
        found = Factor(found.recoded(order, "The factor"), order)
    if labels is not None:
        if len(labels) != len(found.levels):
            raise FormulaError(f"There are {len(labels)} labels for {len(found.levels)} levels.")
        merged, names = pd.factorize(pd.Index(labels))
        found = Factor(merged[found.codes], names)
    return Factor(found.codes, found.levels, PolyContrasts() if ordered else None)


def relevel(x: Any, ref: Any, *, _state: State) -> Factor:
    """R's ``relevel``. A number is a position from one, unless the levels are numbers too."""
    found = complete_factor(x)
    if _state:
        return found
    used = np.flatnonzero(np.bincount(found.codes))
    at = positions(pd.Index([ref]), found.levels[used])[0]
    if isinstance(ref, int) and 1 <= ref <= len(used):
        if at not in (-1, ref - 1):
            raise FormulaError(
                f"ref={ref} could be a level or, as in R, a position. Quote the level: ref='{ref}'."
            )
        at = ref - 1
    if at < 0:
        raise FormulaError(unknown("reference level", ref, found.levels[used]))
    _state["checked"] = True
    order = np.r_[used[at], np.delete(np.arange(len(found.levels)), used[at])]
    return Factor(np.argsort(order)[found.codes], found.levels[order])


def with_contrasts(
    x: Any, contrasts: Any = None, *, levels: Sequence[Any] | None = None, base: int | None = None
) -> Factor:
    """patsy's and R's ``C``."""
    found = complete_factor(x) if levels is None else factor(x, levels, _state={})
    if base is not None:
        contrasts = r_treatment(base=base)
    elif callable(contrasts):
        contrasts = contrasts()
    if contrasts is not None and not isinstance(contrasts, Contrasts | Treatment):
        contrasts = CustomContrasts(contrasts)
    return Factor(found.codes, found.levels, contrasts)


def r_treatment(n: Any = None, base: Any = None) -> Treatment:
    """``contr.treatment``: a number as `base` counts from one, and text names the level."""
    if isinstance(base, int):
        if base < 1:
            raise FormulaError("base counts the levels from 1.")
        return Treatment(position=base - 1)
    return Treatment(n if isinstance(n, str) else base)


def interaction(*columns: Any, sep: str = ".") -> Factor:
    """R's ``interaction``: the combinations that occur, the first factor varying fastest."""
    return crossed([complete_factor(column) for column in columns], sep, first_fastest=True)


def crossed(factors: Sequence[Factor], sep: str, first_fastest: bool = False) -> Factor:
    """The combinations of levels that occur, with their labels joined by `sep`."""
    digits = [Codes(f.codes, len(f.levels)) for f in factors]
    found = distinct_rows(digits[::-1] if first_fastest else digits, len(factors[0].codes))
    if len(factors) == 1:
        levels = factors[0].levels
        if len(found.example) < len(levels):
            levels = levels[factors[0].codes[found.example]]
        return Factor(found.number, levels)
    texts = [np.array(list(map(as_text, f.levels.tolist())), object) for f in factors]
    parts = [text[f.codes[found.example]] for text, f in zip(texts, factors, strict=True)]
    labels = pd.Index(list(map(sep.join, zip(*parts, strict=True))))
    if not labels.is_unique:
        labels = pd.Index([sep.join(map(repr, row)) for row in zip(*parts, strict=True)])
    return Factor(found.number, labels)


def cut(
    x: pd.Series,
    breaks: Any,
    labels: Sequence[Any] | None = None,
    include_lowest: bool = False,
    right: bool = True,
    *,
    _state: State,
) -> Factor:
    """R's ``cut``, with a number of equal intervals or their ends."""
    if np.ndim(breaks):
        _state["ends"] = np.unique(np.asarray(breaks, float))
    elif not _state:
        if not 2 <= breaks <= 1000:
            raise FormulaError("cut() makes from 2 to 1,000 intervals.")
        _state["ends"] = np.linspace(x.min(), x.max(), int(breaks) + 1)
        _state["ends"][[0, -1]] += np.array([-1, 1]) * (x.max() - x.min()) / 1000
    ends, values = _state["ends"], x.to_numpy(float)
    codes = np.searchsorted(ends, values, side="left" if right else "right") - 1
    if include_lowest:
        codes[values == ends[0 if right else -1]] = 0 if right else len(ends) - 2
    outside = (codes < 0) | (codes > len(ends) - 2)
    if outside.any():
        raise DataError(f"The breaks leave out {listing(np.unique(values[outside]))}. Widen them.")
    names = _interval_labels(ends, right, include_lowest)
    return factor(Factor(codes, names), names, labels, _state={})


def _interval_labels(ends: Any, right: bool, include_lowest: bool) -> pd.Index:
    for digits in range(3, 18):
        shown = [f"{end:.{digits}g}" for end in ends]
        if len(set(shown)) == len(shown):
            break
    opens, closes = (["(" if right else "["] * len(ends), ["]" if right else ")"] * len(ends))
    if include_lowest:
        opens[0], closes[-2] = "[", "]"
    return pd.Index(
        [f"{opens[i]}{shown[i]},{shown[i + 1]}{closes[i]}" for i in range(len(ends) - 1)]
    )
