"""Residuals, row by row."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from scipy import special

from eirm.arrays import Floats, Ints
from eirm.errors import check_choice
from eirm.families import Family
from eirm.families.ordinal import category_counts
from eirm.model.observed import Long
from eirm.results import prediction
from eirm.results.fitted import LevelEffects
from eirm.results.margins.mode_errors import ModeErrors
from eirm.results.row_predictors import ModelRows
from eirm.simulation.checks import Seed, generator


def residuals(rows: ModelRows, modes: Mapping[str, LevelEffects], kind: str, seed: Seed) -> Floats:
    """Return residuals (rows,) of one `kind`."""
    check_choice("kind of residual", kind, ("deviance", "pearson", "response", "quantile"))
    rng, family = generator(seed), rows.model.family
    values = rows.predictors(modes, marginal=False)
    if kind == "quantile" and modes:
        # Modes are shrunk and have seen the responses, so residuals from them are not normal even
        # under the model. Those from one draw of the effects, given the responses, are.
        values = replace(values, eta=values.eta + ModeErrors(rows, modes).drawn_shift(rng))
    mean = prediction.expectations(values)
    if kind == "quantile":
        return _quantile_residuals(family, rows.observed, mean, rng)
    return _plain_residuals(family, rows.observed, mean, kind)


def _plain_residuals(family: Family, rows: Long, mean: Floats, kind: str) -> Floats:
    """Follow R's definitions, in which the responses of `cbind` are proportions."""
    sample = rows.sample()
    y, trials, expected = sample.y, sample.trials, mean.sum(axis=0)
    raw = y.sum(axis=0) - trials * expected
    if kind == "response":
        return raw / np.where(trials > 0, trials, np.nan)
    if kind == "pearson":
        squares = (2 * np.arange(len(y)) + 1) @ mean
        variance = trials * (expected if family.counts else squares - expected**2)
        return raw / np.sqrt(np.where(variance > 0, variance, np.inf))
    if family.counts:
        half_deviance = special.kl_div(y[0], expected)
    else:
        fitted = np.maximum(trials * category_counts(mean, 1.0), np.finfo(float).tiny)
        half_deviance = special.rel_entr(category_counts(y, trials), fitted).sum(axis=0)
    return np.sign(raw) * np.sqrt(2 * np.maximum(half_deviance, 0))


def _quantile_residuals(
    family: Family, rows: Long, mean: Floats, rng: np.random.Generator
) -> Floats:
    """Return Dunn and Smyth's (1996) residuals: a uniform draw within each response's share."""
    uniform = rng.random(len(rows.response))
    score = rows.response.astype(np.int64)
    below, above = _tails(family, rows, mean, score)
    next_below, next_above = _tails(family, rows, mean, score + 1)
    # Each tail keeps its digits only where it is small.
    lower = np.maximum(below + uniform * (next_below - below), np.finfo(float).tiny)
    upper = np.maximum(above + uniform * (next_above - above), np.finfo(float).tiny)
    return np.where(lower < upper, special.ndtri(lower), -special.ndtri(upper))


def _tails(family: Family, rows: Long, mean: Floats, score: Ints) -> tuple[Floats, Floats]:
    """Return the probabilities of less than `score`, and of `score` or more."""
    last = np.maximum(score - 1, 0)
    if family.counts:
        below, above = special.pdtr(last, mean[0]), special.pdtrc(last, mean[0])
    elif rows.trials is not None:
        trials = rows.trials.astype(np.int64)
        below, above = special.bdtr(last, trials, mean[0]), special.bdtrc(last, trials, mean[0])
    else:
        above = np.pad(mean, ((0, 1), (0, 0)))[last, np.arange(len(score))]
        below = 1 - above
    return np.where(score > 0, below, 0), np.where(score > 0, above, 1)
