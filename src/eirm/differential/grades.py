"""The rules that grade DIF as negligible (A), moderate (B) or large (C), and the delta scale."""

import numpy as np
from numpy.typing import NDArray
from scipy import special

from eirm.arrays import Bools, Floats, Ints

UNGRADED, A, B, C = -1, 0, 1, 2
LETTERS = np.array(["A", "B", "C", None], dtype=object)

DELTA_PER_LOGIT = 2.35
ETS_CUTS = (1 / DELTA_PER_LOGIT, 1.5 / DELTA_PER_LOGIT)
DORANS_CUTS = (0.05, 0.10)
#: Curves cross if the signed gap between them is less than this share of the unsigned one.
_CROSSING_SHARE = 0.8


def delta_index(proportion: Floats) -> Floats:
    """Return the ETS index of difficulty, 13 - 4 probit(p); NaN where p is 0 or 1.

    >>> delta_index(np.array([0.5, 0.16])).round(1).tolist()
    [13.0, 17.0]
    """
    return np.where((proportion > 0) & (proportion < 1), 13 - 4 * special.ndtri(proportion), np.nan)


def size_grades(size: Floats, pvalue: Floats, cuts: tuple[float, float], alpha: float) -> Ints:
    """Grade B from ``cuts[0]`` and C from ``cuts[1]``, in either direction, if significant.

    >>> sizes, pvalues = np.array([0.04, -0.07, 0.2, 0.2, np.nan]), np.array([0, 0, 0, 0.3, 0])
    >>> LETTERS[size_grades(sizes, pvalues, DORANS_CUTS, 0.05)].tolist()
    ['A', 'B', 'C', 'A', None]
    """
    grade = np.where(pvalue < alpha, np.digitize(np.abs(size), cuts), A)
    return np.where(np.isnan(size) | np.isnan(pvalue), UNGRADED, grade)


def ets_grades(
    logits: Floats, se: Floats, pvalue: Floats, alpha: float, least: Floats | None = None
) -> Ints:
    """Apply the ETS rule to log odds ratios, with D = 2.35 logits.

    A: |D| < 1 or not significant. C: |D| >= 1.5 and significantly above 1, one-sided. Otherwise B.

    Parameters
    ----------
    least
        A one-sided lower confidence limit of the absolute value, used where `se` is not finite.

    Examples
    --------
    >>> logits, se = np.array([0.7, 0.7]), np.array([0.1, 0.3])
    >>> LETTERS[ets_grades(logits, se, np.array([0.0, 0.02]), 0.05)].tolist()
    ['C', 'B']
    """
    limit = np.abs(logits) + special.ndtri(alpha) * np.where(np.isfinite(se), se, np.nan)
    if least is not None:
        limit = np.where(np.isfinite(se), limit, least)
    grade = size_grades(logits, pvalue, ETS_CUTS, alpha)
    return np.where((grade == C) & ~(limit > ETS_CUTS[0]), B, grade)


def curve_grades(
    grade: Ints, reshaped: Bools, signed: Floats, unsigned: Floats, pvalue: Floats, alpha: float
) -> tuple[Ints, NDArray[np.object_]]:
    """Raise the `grade` of a shift where two curves differ in shape too, and name the kind of DIF.

    `signed` and `unsigned` are the mean gap between the curves with and without its sign, as shares
    of the score range. Where the curves are `reshaped`, the unsigned gap is graded by Dorans's
    cuts. The kind is None unless the test is significant.

    >>> signed, unsigned = np.array([0.07, 0.01, 0.06]), np.array([0.07, 0.12, 0.07])
    >>> reshaped = np.array([False, True, True])
    >>> grade, kind = curve_grades(np.zeros(3, int), reshaped, signed, unsigned, np.zeros(3), 0.05)
    >>> LETTERS[grade].tolist(), kind.tolist()
    (['A', 'C', 'B'], ['uniform', 'crossing', 'nonuniform'])
    """
    by_gap = size_grades(unsigned, pvalue, DORANS_CUTS, alpha)
    crossing = np.abs(signed) < _CROSSING_SHARE * unsigned
    kind = np.where(reshaped, np.where(crossing, "crossing", "nonuniform"), "uniform")
    return (
        np.where(reshaped, np.maximum(grade, by_gap), grade),
        np.where(pvalue < alpha, kind, np.array(None)),
    )
