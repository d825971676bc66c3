"""Fitted values, predictions, residuals and simulated responses, row by row."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np
from scipy.special import xlogy

from eirm.arrays import Floats, Ints
from eirm.errors import DataError, check_choice, listing
from eirm.families import ABSENT, Family
from eirm.families.ordinal import category_counts
from eirm.formula import Design, Grouping
from eirm.formula.factors import positions
from eirm.model.observed import Long
from eirm.model.sample import absent_steps, offsets, step_rows, times
from eirm.numerics.codes import value_codes
from eirm.numerics.hashing import row_chunks
from eirm.results.fitted import FittedModel, LevelEffects
from eirm.results.new_rows import NewRows, limits, new_rows

#: Stands in for an infinite predictor where a family is evaluated.
_HIGH = 300.0
NEW_LEVELS = (
    "For new levels use effects='marginal' or effects='zero', or list in effects= the factors "
    "whose levels are known."
)


def chosen_factors(model: FittedModel, effects: str | Sequence[str]) -> list[str]:
    """Read the `effects` of ``predict``: which grouping factors are taken at their modes."""
    if isinstance(effects, str) or not isinstance(effects, Iterable):
        check_choice("effects", effects, ("conditional", "marginal", "zero"))
        return list(model.variances) if effects == "conditional" else []
    for name in effects:
        check_choice("grouping factor", name, model.variances)
    return list(effects)


def rows_to_predict(
    model: FittedModel, given: object, factors: list[str], marginal: bool
) -> NewRows:
    """Code new rows from only the columns that a prediction uses."""
    if marginal:
        # Averaging needs the random effects' covariates, but no level of any factor.
        recipe = replace(model.recipe, grouping_columns=(), person=None)
        return new_rows(model, given, with_response=False, recipe=recipe)
    recipe = model.recipe.with_groupings(factors)
    new = new_rows(model, given, with_response=False, recipe=recipe)
    if absent := [name for name in recipe.grouping_columns if name not in new.data.frame]:
        raise DataError(f"Conditional predictions need the columns {listing(absent)}. {NEW_LEVELS}")
    return new


def predictions(
    model: FittedModel,
    design: Design,
    effects: Mapping[str, LevelEffects],
    scale: str,
    marginal: bool,
) -> Floats:
    """Return the predictors (steps, rows), expected responses (1, rows) or scores' chances.

    The grouping factors in `effects` are at those values. The others are averaged over if
    `marginal`, and otherwise zero.
    """
    eta = fixed_predictor(model, design) + random_shift(design, effects)
    if scale == "link":
        return np.where(absent_steps(design)[step_rows(design, model.steps)], np.nan, eta)
    mean = marginal_means(model, design, eta) if marginal else means(model.family, eta)
    return mean.sum(axis=0)[None] if scale == "response" else category_counts(mean, 1.0)


def fixed_predictor(model: FittedModel, design: Design) -> Floats:
    """Return X beta and the offset (steps, rows): infinite, or NaN, where the fit says so."""
    eta = times(design, model.estimates.values, model.steps) + offsets(design, model.steps)
    return eta + limits(model.estimates, design, model.steps)


def random_shift(design: Design, effects: Mapping[str, LevelEffects]) -> Floats:
    """Return Z b (rows,) over the factors in `effects`, whose levels must all be among theirs."""
    shift = np.zeros(len(design.person))
    for grouping in design.groupings:
        if grouping.name in effects:
            places = level_places(grouping, effects[grouping.name])
            if (places < 0).any():
                raise DataError(
                    f"The levels {listing(grouping.levels[places < 0])} of {grouping.name!r} were "
                    f"not fitted. {NEW_LEVELS}"
                )
            shift += row_effects(design, grouping, effects[grouping.name].values[places])
    return shift


def level_places(grouping: Grouping, effects: LevelEffects) -> Ints:
    """Return the position of each of a grouping's levels among the fitted ones, or -1."""
    if grouping.levels is effects.levels:
        return np.arange(len(grouping.levels))
    return positions(grouping.levels, effects.levels)


def row_effects(design: Design, grouping: Grouping, values: Floats) -> Floats:
    """Return Z b (rows,) for one grouping factor's effects (levels, effects)."""
    return np.einsum("rj,rj->r", grouping.matrix[design.types.index], values[grouping.index])


def means(family: Family, eta: Floats) -> Floats:
    """Return `Family.mean` for predictors that may be infinite or missing."""
    mean = family.mean(_finite(eta))
    return np.where(np.isnan(eta).any(axis=0), np.nan, mean)


def marginal_means(model: FittedModel, design: Design, eta: Floats) -> Floats:
    """Average `means` over the random effects, whose sum in one row is normal."""
    variance, family = np.zeros(len(design.person)), model.family
    for grouping in design.groupings:
        loadings = grouping.matrix @ model.variances[grouping.name].factor
        variance += (loadings**2).sum(axis=1)[design.types.index]
    if family.counts:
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


def residuals(family: Family, rows: Long, eta: Floats, kind: str) -> Floats:
    """Return residuals (rows,) as R defines them; for `cbind`, responses are proportions."""
    sample, mean = rows.sample(), means(family, eta)
    y, trials, expected = sample.y, sample.trials, mean.sum(axis=0)
    raw = y.sum(axis=0) - trials * expected
    if kind == "response":
        return raw / np.where(trials > 0, trials, np.nan)
    counts = family.counts
    if kind == "pearson":
        squares = (2 * np.arange(len(y)) + 1) @ mean
        variance = trials * (expected if counts else squares - expected**2)
        return raw / np.sqrt(np.where(variance > 0, variance, np.inf))
    seen = y if counts else category_counts(y, trials)
    best = xlogy(seen, seen / np.maximum(trials, 1)).sum(axis=0) - counts * y[0]
    return np.sign(raw) * np.sqrt(2 * np.maximum(best - family.loglik(_finite(eta), y, trials), 0))


def draw(model: FittedModel, rows: Long, eta: Floats, rng: np.random.Generator) -> Ints:
    """Draw new random effects for every level, and then responses (rows,) as modelled."""
    design = rows.design
    for grouping in design.groupings:
        factor = model.variances[grouping.name].factor
        effects = rng.standard_normal((len(grouping.levels), factor.shape[1])) @ factor.T
        eta = eta + row_effects(design, grouping, effects)
    trials = np.ones(len(rows.response)) if rows.trials is None else rows.trials.astype(float)
    return model.family.draw(_finite(eta), trials, rng).astype(np.int64)


def _finite(eta: Floats) -> Floats:
    return np.nan_to_num(eta, posinf=_HIGH, neginf=ABSENT)
