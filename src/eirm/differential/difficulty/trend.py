"""Straight lines of DIF on difficulty, and what they look like in exams without DIF."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from eirm.arrays import Floats

FEWEST_ITEMS = 4

NOT_SIGNIFICANT = "not significant"
FRAGILE = "rests on a few items; not significant by ranks"
UNCHECKED = "related; not checked against exams without DIF"
ARTEFACT = "as in exams without DIF"
REAL = "unlike exams without DIF"


class Line(NamedTuple):
    """Least-squares lines, NaN where there are too few items or no spread."""

    n: Floats
    r: Floats
    slope: Floats
    intercept: Floats
    slope_se: Floats

    @property
    def pvalue(self) -> Floats:
        """The two-sided t test of a zero slope, which is also that of a zero correlation."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return 2 * special.stdtr(self.n - 2, -np.abs(self.slope / self.slope_se))


def fit_lines(x: Floats, y: Floats) -> Line:
    """Regress y on x along the last axis, over the pairs that are finite.

    >>> line = fit_lines(np.arange(5.0), np.array([1, 3, np.inf, 7, 9]))
    >>> int(line.n), float(line.slope), float(line.r)
    (4, 2.0, 1.0)
    """
    both = np.isfinite(x) & np.isfinite(y)
    n = both.sum(axis=-1)
    with np.errstate(divide="ignore", invalid="ignore"):
        mean_x, mean_y = (
            np.where(both, v, 0).sum(axis=-1, keepdims=True) / n[..., None] for v in (x, y)
        )
        dx, dy = np.where(both, x - mean_x, 0), np.where(both, y - mean_y, 0)
        xx, yy, xy = ((u * v).sum(axis=-1) for u, v in ((dx, dx), (dy, dy), (dx, dy)))
        xx = np.where((n >= FEWEST_ITEMS) & (xx > 1e-20), xx, np.nan)
        slope, r = xy / xx, np.clip(xy / np.sqrt(xx * yy), -1, 1)
        se = np.sqrt(np.maximum(yy - slope * xy, 0) / (n - 2) / xx)
    return Line(n, r, slope, mean_y[..., 0] - slope * mean_x[..., 0], se)


def fit_ranks(x: Floats, y: Floats) -> Line:
    """Regress the ranks of y on those of x, (items,): `r` is Spearman's."""
    return fit_lines(*pd.DataFrame({"x": x, "y": y}).dropna().rank().to_numpy().T)


def observed_trend(line: Line, ranks: Line, alpha: float) -> dict[str, float]:
    """Give one line with Fisher's interval for r and Student's for the slope."""
    with np.errstate(divide="ignore", invalid="ignore"):
        z, z_margin = np.arctanh(line.r), special.ndtri(1 - alpha / 2) / np.sqrt(line.n - 3)
    margin = special.stdtrit(line.n - 2, 1 - alpha / 2) * line.slope_se
    values = {
        "r": line.r,
        "r_low": np.tanh(z - z_margin),
        "r_high": np.tanh(z + z_margin),
        "slope": line.slope,
        "slope_low": line.slope - margin,
        "slope_high": line.slope + margin,
        "intercept": line.intercept,
        "pvalue": line.pvalue,
        "rank_r": ranks.r,
        "rank_pvalue": ranks.pvalue,
    }
    return {"n_items": int(line.n)} | {name: float(value) for name, value in values.items()}


def null_trend(
    line: Line, null: Line, excess: Line, excess_ranks: Line, alpha: float
) -> dict[str, float]:
    """Set one line beside the lines of exams without DIF, (replications,).

    `excess` is the line through each item's DIF less its mean in those exams, and `excess_ranks`
    that through their ranks.
    """
    columns: dict[str, Floats | float] = {}
    for name, values in (("r", null.r), ("slope", null.slope)):
        mean, low, high = null_range(values, alpha)
        columns |= {f"null_{name}": mean, f"null_{name}_low": low, f"null_{name}_high": high}
    slopes = null.slope[np.isfinite(null.slope)]
    beyond = min(np.sum(slopes >= line.slope), np.sum(slopes <= line.slope))
    known = len(slopes) > 0 and np.isfinite(line.slope)
    columns["null_pvalue"] = min(1.0, 2 * (beyond + 1) / (len(slopes) + 1)) if known else np.nan
    columns |= {"excess_slope": excess.slope, "excess_pvalue": excess.pvalue}
    columns["excess_rank_pvalue"] = excess_ranks.pvalue
    return {name: float(value) for name, value in columns.items()}


def null_range(values: Floats, alpha: float) -> Floats:
    """Return the mean and the central 1 - alpha range of the finite values along the first axis."""
    columns = values.reshape(len(values), int(np.prod(values.shape[1:]))).T
    summary = np.full((3, len(columns)), np.nan)
    for k, column in enumerate(columns):
        if len(finite := column[np.isfinite(column)]):
            summary[:, k] = finite.mean(), *np.quantile(finite, [alpha / 2, 1 - alpha / 2])
    return summary.reshape(3, *values.shape[1:])


def verdict(row: dict[str, float], alpha: float) -> str:
    """Judge a line from its `observed_trend` and `null_trend`.

    DIF that has nothing to do with difficulty also tilts a line out of the no-DIF band now and
    then, so a relation counts as real only if the excess has a significant slope as well.
    One or two imprecise items can set a slope, so their ranks must bear it out.
    """
    if np.isnan(row["pvalue"]):
        return f"needs {FEWEST_ITEMS} items that differ in difficulty and DIF"
    beyond = row["null_pvalue"] < alpha and row["excess_pvalue"] < alpha
    if beyond and row["excess_rank_pvalue"] < alpha:
        return REAL
    if row["pvalue"] >= alpha:
        return NOT_SIGNIFICANT
    if beyond or (row["rank_pvalue"] >= alpha and not row["null_pvalue"] >= alpha):
        return FRAGILE
    return UNCHECKED if np.isnan(row["null_pvalue"]) else ARTEFACT
