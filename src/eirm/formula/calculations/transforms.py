"""Scaling, polynomials and splines, with the arguments and the columns that R gives them.

Each function fills its `state` from the fitted rows, and afterwards only reads it.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from eirm.arrays import Floats
from eirm.errors import FormulaError
from eirm.formula.calculations.values import CallState, numbers, vector, whole_number

if TYPE_CHECKING:
    from scipy.interpolate import BSpline

_MOST_COLUMNS = 100


def scale(
    state: CallState,
    x: pd.Series,
    center: bool | float = True,
    scale: bool | float = True,
    ddof: int = 1,
) -> Floats:
    """Subtract the mean and divide by the root mean square, or by the numbers given."""
    values = np.asarray(numbers(x))
    if not state:
        if np.ndim(center) or np.ndim(scale):
            raise FormulaError("center and scale are each TRUE, FALSE or one number.")
        location = values.mean(axis=0) if center is True else float(center)
        if scale is True:
            spread = np.sqrt(((values - location) ** 2).sum(axis=0) / (len(values) - ddof))
        else:
            spread = 1.0 if scale is False else float(scale)
        if np.any(spread == 0):
            raise FormulaError("A constant cannot be scaled.")
        state.update(center=np.asarray(location), scale=np.asarray(spread))
    return (values - state["center"]) / state["scale"]


def center(state: CallState, x: pd.Series, center: bool | float = True) -> Floats:
    """Subtract the mean."""
    return scale(state, x, center, scale=False)


def standardize(
    state: CallState, x: pd.Series, center: bool = True, rescale: bool = True, ddof: int = 0
) -> Floats:
    """patsy's spelling of `scale`, which divides by n and not by n - 1."""
    return scale(state, x, center, rescale, ddof)


def poly(state: CallState, x: pd.Series, degree: int = 1, raw: bool = False) -> Floats:
    """Orthonormal polynomials of `x`, or its powers if `raw`.

    The monic orthogonal polynomials follow p[k+1] = (x - a[k]) p[k] - n[k] / n[k-1] p[k-1], where
    n[k] is the sum of p[k]^2 over the fitted rows and a[k] the mean of x with those weights.
    """
    values, degree = vector(x), whole_number("degree", degree, 1, _MOST_COLUMNS)
    if raw:
        return np.column_stack([values**power for power in range(1, degree + 1)])
    fitting = not state
    if fitting and x.nunique() <= degree:
        raise FormulaError(f"The degree must be below the {x.nunique()} distinct values.")
    centers = np.zeros(degree) if fitting else state["centers"]
    norms = np.full(degree + 1, float(len(values))) if fitting else state["norms"]
    basis = np.ones((degree + 1, len(values)))
    for k in range(degree):
        if fitting:
            centers[k] = np.sum(values * basis[k] ** 2) / norms[k]
        basis[k + 1] = (values - centers[k]) * basis[k]
        if k:
            basis[k + 1] -= norms[k] / norms[k - 1] * basis[k - 1]
        if fitting:
            norms[k + 1] = np.sum(basis[k + 1] ** 2)
    state.update(centers=centers, norms=norms)
    return np.divide(basis[1:].T, np.sqrt(norms[1:]), order="C")


def bs(
    state: CallState,
    x: pd.Series,
    df: int | None = None,
    knots: Sequence[float] | None = None,
    degree: int = 3,
    intercept: bool = False,
    Boundary_knots: Sequence[float] | None = None,
    *,
    include_intercept: bool = False,
) -> Floats:
    """B-splines. Past the boundary knots the outer polynomials go on."""
    degree = whole_number("degree", degree, 1, _MOST_COLUMNS)
    dropped = 0 if intercept or include_intercept else 1
    if not state:
        fewest = degree + 1 - dropped
        inner = 0 if df is None else whole_number("df", df, fewest, _MOST_COLUMNS) - fewest
        state["knots"] = _knots(vector(x), inner, knots, Boundary_knots, degree)
    codes, values = pd.factorize(vector(x))
    return _splines(state["knots"], degree)(values)[codes, dropped:]


def ns(
    state: CallState,
    x: pd.Series,
    df: int | None = None,
    knots: Sequence[float] | None = None,
    intercept: bool = False,
    Boundary_knots: Sequence[float] | None = None,
) -> Floats:
    """Natural cubic splines: the B-splines' combinations that are straight past the boundary.

    The combinations are the last columns of Q in the QR decomposition of the second derivatives
    at the two boundary knots.
    """
    dropped = 0 if intercept else 1
    if not state:
        fewest = 2 - dropped
        inner = 0 if df is None else whole_number("df", df, fewest, _MOST_COLUMNS) - fewest
        state["knots"] = _knots(vector(x), inner, knots, Boundary_knots, 3)
    splines, ends = _splines(state["knots"], 3), state["knots"][[0, -1]]
    codes, values = pd.factorize(vector(x))
    inside = values.clip(*ends)
    basis = splines(inside) + (values - inside)[:, None] * splines(inside, nu=1)
    rotation = np.linalg.qr(splines(ends, nu=2)[:, dropped:].T, mode="complete").Q
    return (basis[:, dropped:] @ rotation[:, 2:])[codes]


def _knots(
    x: Floats, count: int, given: Sequence[float] | None, ends: Sequence[float] | None, degree: int
) -> Floats:
    """All knots, the boundary ones repeated. Unless given, inner knots are quantiles."""
    low, high = (x.min(), x.max()) if ends is None else sorted(ends)
    if given is None:
        inner = np.quantile(x[(x >= low) & (x <= high)], np.linspace(0, 1, count + 2)[1:-1])
    else:
        inner = np.sort(np.atleast_1d(np.asarray(given, float)))
    if not low < high or (inner <= low).any() or (inner >= high).any():
        raise FormulaError(
            f"The knots must lie strictly between {low:g} and {high:g}. "
            "With many tied values, lower df or give the knots."
        )
    return np.r_[[low] * (degree + 1), inner, [high] * (degree + 1)]


def _splines(knots: Floats, degree: int) -> "BSpline":
    from scipy.interpolate import BSpline  # slow to load, and few formulas need it

    whole_number("The number of knots", len(knots) - 2 * (degree + 1), 0, _MOST_COLUMNS)
    return BSpline(knots, np.eye(len(knots) - degree - 1), degree)
