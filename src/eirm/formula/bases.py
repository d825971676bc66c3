"""Polynomial and spline bases with the arguments and the columns that R gives them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from formulaic import transforms

from eirm.arrays import Floats
from eirm.errors import FormulaError
from eirm.formula.factors import State

_MOST_COLUMNS = 100


def _count(name: str, value: Any, least: int) -> int:
    if np.ndim(value) or value != int(value) or not least <= value <= _MOST_COLUMNS:
        raise FormulaError(f"{name} must be a whole number from {least} to {_MOST_COLUMNS}.")
    return int(value)


def poly(x: pd.Series, degree: int = 1, raw: bool = False, *, _state: State) -> Floats:
    """Orthonormal polynomials of `x`, or its powers if `raw`."""
    degree = _count("degree", degree, 1)
    if not (raw or _state) and x.nunique() <= degree:
        raise FormulaError(f"The degree must be below the {x.nunique()} distinct values.")
    return np.asarray(transforms.poly(x.to_numpy(float), degree, raw, _state=_state))


def bs(
    x: pd.Series,
    df: int | None = None,
    knots: Any = None,
    degree: int = 3,
    intercept: bool = False,
    Boundary_knots: Sequence[float] | None = None,
    *,
    include_intercept: bool = False,
    _state: State,
) -> Floats:
    """B-splines. Past the boundary knots the outer polynomials go on."""
    degree, dropped = _count("degree", degree, 1), int(not (intercept or include_intercept))
    if not _state:
        fewest = degree + 1 - dropped
        inner = 0 if df is None else _count("df", df, fewest) - fewest
        _state["knots"] = _knots(x.to_numpy(float), inner, knots, Boundary_knots, degree)
    codes, values = pd.factorize(x.to_numpy(float))
    return _splines(_state["knots"], degree)(values)[codes, dropped:]


def ns(
    x: pd.Series,
    df: int | None = None,
    knots: Any = None,
    intercept: bool = False,
    Boundary_knots: Sequence[float] | None = None,
    *,
    _state: State,
) -> Floats:
    """Natural cubic splines: the B-splines' combinations that are straight past the boundary.

    The combinations are the last columns of Q in the QR decomposition of the second derivatives
    at the two boundary knots.
    """
    dropped = int(not intercept)
    if not _state:
        inner = 0 if df is None else _count("df", df, 2 - dropped) - 2 + dropped
        _state["knots"] = _knots(x.to_numpy(float), inner, knots, Boundary_knots, 3)
    splines, ends = _splines(_state["knots"], 3), _state["knots"][[0, -1]]
    codes, values = pd.factorize(x.to_numpy(float))
    inside = values.clip(*ends)
    basis = splines(inside) + (values - inside)[:, None] * splines(inside, nu=1)
    rotation = np.linalg.qr(splines(ends, nu=2)[:, dropped:].T, mode="complete").Q
    return (basis[:, dropped:] @ rotation[:, 2:])[codes]


def _knots(x: Floats, count: int, inner: Any, ends: Any, degree: int) -> Floats:
    """All knots, the boundary ones repeated. Unless given, inner knots are quantiles."""
    low, high = (x.min(), x.max()) if ends is None else sorted(ends)
    if inner is None:
        inner = np.quantile(x[(x >= low) & (x <= high)], np.linspace(0, 1, count + 2)[1:-1])
    inner = np.sort(np.atleast_1d(np.asarray(inner, float)))
    _count("The number of knots", len(inner), 0)
    if not low < high or (inner <= low).any() or (inner >= high).any():
        raise FormulaError(
            f"The knots must lie strictly between {low:g} and {high:g}. "
            "With many tied values, lower df or give the knots."
        )
    return np.r_[[low] * (degree + 1), inner, [high] * (degree + 1)]


def _splines(knots: Floats, degree: int) -> Any:
    from scipy.interpolate import BSpline

    return BSpline(knots, np.eye(len(knots) - degree - 1), degree)
