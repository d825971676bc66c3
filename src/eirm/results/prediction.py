"""Fitted values, predictions, residuals and simulated responses, row by row."""

import numpy as np
from scipy.special import xlogy

from eirm.arrays import Floats
from eirm.errors import DataError, listing
from eirm.estimation.fit import Fit
from eirm.families import ABSENT, Family
from eirm.families.ordinal import category_counts
from eirm.formula import Design
from eirm.formula.factors import positions
from eirm.model.observed import Long
from eirm.model.sample import offsets, times
from eirm.numerics.codes import value_codes
from eirm.numerics.hashing import row_chunks
from eirm.results.new_rows import fitted_order, limits
from eirm.results.random_effects import Effects

#: Stands in for an infinite predictor where a family is evaluated.
_HIGH = 300.0


def fixed_predictor(fit: Fit, design: Design) -> Floats:
    """Return X beta and the offset (steps, rows): infinite, or NaN, where the fit says so."""
    steps, estimates = fit.data.observed.steps, fit.estimates
    eta = times(design, estimates.values, steps) + offsets(design, steps)
    return eta + limits(estimates, design, steps)


def level_places(fit: Fit, design: Design) -> list[Floats]:
    """Return, for each of `design`'s grouping factors, its levels' places in the fit, or -1."""
    return [
        positions(grouping.levels, fit.data.levels(k))
        for grouping, k in zip(design.groupings, fitted_order(fit, design), strict=True)
    ]


def random_shift(design: Design, effects: list[Floats]) -> Floats:
    """Return Z b (rows,), from the effects (levels, effects) of each of `design`'s factors."""
    shift = np.zeros(len(design.person))
    for grouping, values in zip(design.groupings, effects, strict=True):
        shift += np.einsum("rj,rj->r", grouping.matrix[design.types.index], values[grouping.index])
    return shift


def new_shift(fit: Fit, design: Design, modes: list[Effects], columns: list[str]) -> Floats:
    """Return Z b for new rows, whose levels must all have been fitted."""
    remedy = "For new levels use effects='marginal' or effects='zero'."
    if absent := [name for name in fit.data.recipe.grouping_columns if name not in columns]:
        raise DataError(f"Conditional predictions need the columns {listing(absent)}. {remedy}")
    effects = []
    parts = design.groupings, fitted_order(fit, design), level_places(fit, design)
    for grouping, k, places in zip(*parts, strict=True):
        if (places < 0).any():
            unseen = listing(grouping.levels[places < 0])
            raise DataError(f"The levels {unseen} of {grouping.name!r} were not fitted. {remedy}")
        effects.append(modes[k].values[places])
    return random_shift(design, effects)


def means(family: Family, eta: Floats) -> Floats:
    """Return `Family.mean` for predictors that may be infinite or missing."""
    mean = family.mean(_finite(eta))
    return np.where(np.isnan(eta).any(axis=0), np.nan, mean)


def marginal_means(fit: Fit, design: Design, eta: Floats) -> Floats:
    """Average `means` over the random effects, whose sum in one row is normal."""
    variance, factors = np.zeros(len(design.person)), fit.factors()
    for grouping, k in zip(design.groupings, fitted_order(fit, design), strict=True):
        variance += ((grouping.matrix @ factors[k]) ** 2).sum(axis=1)[design.types.index]
    family = fit.data.family
    if family.link == "log":
        return means(family, eta + variance / 2)
    keys = np.vstack([np.nan_to_num(eta, nan=np.inf), variance]).T
    _, example, which = np.unique(value_codes(keys).values, return_index=True, return_inverse=True)
    sd = np.sqrt(variance[example])
    # The trapezoid rule gains digits geometrically once its step is short beside the link's width.
    step = min(0.4, 0.25 / max(sd.max() * len(eta), 1e-8))
    z = np.arange(-8.0, 8.0 + step, step)
    weights = np.exp(-(z**2) / 2) / np.exp(-(z**2) / 2).sum()
    parts = [
        means(family, eta[:, example[rows], None] + sd[rows, None] * z) @ weights
        for rows in row_chunks(np.broadcast_to(z, (len(sd), len(z))))
    ]
    return np.concatenate(parts, axis=1)[:, which]


def on_scale(fit: Fit, design: Design, eta: Floats, scale: str, marginal: bool) -> Floats:
    """Return the predictors (steps, rows), expected responses (1, rows) or scores' chances."""
    if scale == "link":
        return np.where(np.isfinite(eta) & (eta < ABSENT / 2), np.nan, eta)
    mean = marginal_means(fit, design, eta) if marginal else means(fit.data.family, eta)
    return mean.sum(axis=0)[None] if scale == "response" else category_counts(mean, 1.0)


def residuals(family: Family, rows: Long, eta: Floats, kind: str) -> Floats:
    """Return residuals (rows,) as R defines them; for `cbind`, responses are proportions."""
    sample, mean = rows.sample(), means(family, eta)
    y, trials, expected = sample.y, sample.trials, mean.sum(axis=0)
    raw = y.sum(axis=0) - trials * expected
    if kind == "response":
        return raw / np.where(trials > 0, trials, np.nan)
    counts = family.name == "poisson"
    if kind == "pearson":
        squares = (2 * np.arange(len(y)) + 1) @ mean
        variance = trials * (expected if counts else squares - expected**2)
        return raw / np.sqrt(np.where(variance > 0, variance, np.inf))
    seen = y if counts else category_counts(y, trials)
    best = xlogy(seen, seen / np.maximum(trials, 1)).sum(axis=0) - counts * y[0]
    return np.sign(raw) * np.sqrt(2 * np.maximum(best - family.loglik(_finite(eta), y, trials), 0))


def draw(fit: Fit, rows: Long, eta: Floats, rng: np.random.Generator) -> Floats:
    """Draw new random effects for every level, and then responses (rows,) as modelled."""
    design = rows.design
    effects = [
        rng.standard_normal((len(grouping.levels), factor.shape[1])) @ factor.T
        for grouping, factor in zip(design.groupings, fit.factors(), strict=True)
    ]
    trials = np.ones(len(rows.response)) if rows.trials is None else rows.trials
    shifted = _finite(eta + random_shift(design, effects))
    return fit.data.family.draw(shifted, trials, rng).astype(np.int64)


def _finite(eta: Floats) -> Floats:
    return np.nan_to_num(eta, posinf=_HIGH, neginf=ABSENT)
