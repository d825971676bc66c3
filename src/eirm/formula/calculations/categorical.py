"""The functions of a formula that make, reorder or convert factors."""

from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd

from eirm.arrays import Floats
from eirm.errors import DataError, FormulaError, listing, unknown
from eirm.formula.calculations.values import CallState, vector, whole_number
from eirm.formula.contrasts import Contrasts, custom, polynomial, r_treatment
from eirm.formula.factors import Factor, as_text, complete_factor, crossed, positions

_MOST_INTERVALS = 1_000


def factor(
    state: CallState,
    x: pd.Series,
    levels: Sequence[Hashable] | None = None,
    labels: Sequence[Hashable] | None = None,
    ordered: bool = False,
) -> Factor:
    """R's ``factor``. Equal labels merge their levels."""
    result, listed = complete_factor(x), levels is not None or labels is not None
    if levels is None and labels is not None:
        levels = state.setdefault("levels", result.levels[np.unique(result.codes)])
    if levels is not None:
        result = _with_levels(result, levels)
    if labels is not None:
        result = _with_labels(result, labels)
    return Factor(result.codes, result.levels, polynomial() if ordered else None, listed)


def ordered(
    state: CallState,
    x: pd.Series,
    levels: Sequence[Hashable] | None = None,
    labels: Sequence[Hashable] | None = None,
) -> Factor:
    """R's ``ordered``."""
    return factor(state, x, levels, labels, ordered=True)


def _with_levels(x: Factor, levels: Sequence[Hashable]) -> Factor:
    order = pd.Index(levels)
    return Factor(x.recoded(order, "The factor"), order)


def _with_labels(x: Factor, labels: Sequence[Hashable]) -> Factor:
    if len(labels) != len(x.levels):
        raise FormulaError(f"There are {len(labels)} labels for {len(x.levels)} levels.")
    merged, names = pd.factorize(pd.Index(labels))
    return Factor(merged[x.codes], names)


def relevel(state: CallState, x: pd.Series, ref: int | str) -> Factor:
    """R's ``relevel``. A number is a position from one, unless the levels are numbers too."""
    given = complete_factor(x)
    if not state:
        state["reference"] = _reference(given.levels[np.flatnonzero(np.bincount(given.codes))], ref)
    first = positions(state["reference"], given.levels)[0]
    if first < 0:
        return given
    order = np.r_[first, np.delete(np.arange(len(given.levels)), first)]
    return Factor(np.argsort(order)[given.codes], given.levels[order])


def _reference(levels: pd.Index, ref: int | str) -> pd.Index:
    at = positions(pd.Index([ref]), levels)[0]
    if isinstance(ref, int) and 1 <= ref <= len(levels):
        if at not in (-1, ref - 1):
            raise FormulaError(
                f"ref={ref} could be a level or, as in R, a position. Quote the level: ref='{ref}'."
            )
        at = ref - 1
    if at < 0:
        raise FormulaError(unknown("reference level", ref, levels))
    return levels[[at]]


def with_contrasts(
    x: pd.Series | Factor,
    contrasts: Contrasts | Floats | None = None,
    *,
    levels: Sequence[Hashable] | None = None,
    base: int | None = None,
) -> Factor:
    """patsy's and R's ``C``."""
    result = complete_factor(x)
    if levels is not None:
        result = _with_levels(result, levels)
    if base is not None:
        contrasts = r_treatment(base=base)
    elif contrasts is not None and not isinstance(contrasts, Contrasts):
        contrasts = custom(contrasts)
    return Factor(result.codes, result.levels, contrasts)


def interaction(*x: pd.Series, sep: str = ".") -> Factor:
    """R's ``interaction``: the combinations that occur, the first factor varying fastest."""
    return crossed([complete_factor(column) for column in x], sep, first_fastest=True)


def cut(
    state: CallState,
    x: pd.Series,
    breaks: int | Sequence[float],
    labels: Sequence[Hashable] | None = None,
    include_lowest: bool = False,
    right: bool = True,
) -> Factor:
    """R's ``cut``, with a number of equal intervals or their ends."""
    values = vector(x)
    if not state:
        state["breaks"] = _breaks(values, breaks)
    ends = state["breaks"]
    intervals = len(ends) - 1
    codes = np.searchsorted(ends, values, side="left" if right else "right") - 1
    if include_lowest and right:
        codes[values == ends[0]] = 0
    elif include_lowest:
        codes[values == ends[-1]] = intervals - 1
    outside = (codes < 0) | (codes >= intervals)
    if outside.any():
        raise DataError(f"The breaks leave out {listing(np.unique(values[outside]))}. Widen them.")
    result = Factor(codes, _interval_labels(ends, right, include_lowest))
    return result if labels is None else _with_labels(result, labels)


def _breaks(values: Floats, breaks: int | Sequence[float]) -> Floats:
    if not isinstance(breaks, int | float):
        return np.unique(np.asarray(breaks, float))
    intervals = whole_number("The number of intervals", breaks, 2, _MOST_INTERVALS)
    ends = np.linspace(values.min(), values.max(), intervals + 1)
    margin = np.ptp(values) / 1000  # as in R, so that the extremes fall inside
    ends[0] -= margin
    ends[-1] += margin
    return ends


def _interval_labels(ends: Floats, right: bool, include_lowest: bool) -> pd.Index:
    for digits in range(3, 18):
        shown = [f"{end:.{digits}g}" for end in ends]
        if len(set(shown)) == len(shown):
            break
    labels = []
    for k in range(len(ends) - 1):
        closed_left = not right or (include_lowest and k == 0)
        closed_right = right or (include_lowest and k == len(ends) - 2)
        opening, closing = "[" if closed_left else "(", "]" if closed_right else ")"
        labels.append(f"{opening}{shown[k]},{shown[k + 1]}{closing}")
    return pd.Index(labels)


def as_numeric(state: CallState, x: pd.Series) -> Floats:
    """Numbers as they are, text as the number it spells, a factor as 1, 2, ... by level."""
    if not state:
        categorical = isinstance(x.dtype, pd.CategoricalDtype)
        state["levels"] = x.dtype.categories if categorical else pd.Index([])
    levels = state["levels"]
    if not len(levels):
        return pd.to_numeric(x).to_numpy(float)
    spelled = pd.to_numeric(pd.Index(levels).map(as_text), errors="coerce").to_numpy(float)
    if not np.isnan(spelled).any() and (spelled != np.arange(1, len(levels) + 1)).any():
        raise FormulaError(
            "The levels are numbers, and R would use their positions instead. "
            "For the numbers, write as.numeric(as.character(...))."
        )
    return complete_factor(x).recoded(levels, "The factor") + 1.0


def as_integer(state: CallState, x: pd.Series) -> Floats:
    """`as_numeric` without the fraction."""
    return np.trunc(as_numeric(state, x))


def as_character(x: pd.Series) -> pd.Series:
    """Each value as R prints it."""
    given = complete_factor(x)
    return pd.Series(np.array([as_text(level) for level in given.levels], object)[given.codes])
