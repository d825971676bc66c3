"""Predictions and simulated responses, row by row. All go through `RowPredictors`."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from eirm.arrays import Floats, Ints
from eirm.errors import DataError, OptionError, check_choice, listing
from eirm.families import ABSENT, Family
from eirm.families.guessing import with_guessing
from eirm.families.ordinal import category_counts
from eirm.model.observed import Long
from eirm.numerics.cells import row_chunks
from eirm.numerics.codes import value_codes
from eirm.results.fitted import FittedModel
from eirm.results.new_rows import NewRows, new_rows
from eirm.results.row_predictors import NEW_LEVELS, ModelRows, RowPredictors

#: Stands in for an infinite predictor where a family is evaluated.
_HIGH = 300.0
#: A table of averaged means has this step, which leaves a spline an error of 1e-9; so many steps
#: beyond the rows, in which the error at its ends dies away; and no larger predictors than this.
_TABLE_STEP, _TABLE_MARGIN, _TABLE_REACH = 1 / 32, 16, 30.0


def check_scale(model: FittedModel, scale: str) -> None:
    """Refuse a scale that the family does not have."""
    check_choice("scale", scale, ("response", "link", "categories"))
    if scale == "categories" and model.family.counts:
        raise OptionError("Counts have no categories. Use scale='response'.")


def output_labels(model: FittedModel, scale: str) -> pd.Index | None:
    """Label the steps or scores if a scale has a number for each, and else return None."""
    if scale == "categories":
        return pd.RangeIndex(model.steps + 1, name="score")
    if scale == "link" and model.family.ordinal:
        return pd.RangeIndex(1, model.steps + 1, name="step")
    return None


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


def on_scale(values: RowPredictors, scale: str) -> Floats:
    """Return the predictors (steps, rows), expected responses (1, rows) or scores' chances."""
    if scale == "link":
        return np.where(values.absent, np.nan, values.eta)
    mean = expectations(values)
    return mean.sum(axis=0)[None] if scale == "response" else category_counts(mean, 1.0)


def expectations(values: RowPredictors) -> Floats:
    """Return (steps, rows) the chance that one trial reaches each step, or the expected count."""
    mean = np.empty_like(values.eta)
    for family, rows in values.families:
        if values.sd is None:
            mean[:, rows] = means(family, values.eta[:, rows])
        else:
            mean[:, rows] = _averaged_means(family, values.eta[:, rows], values.sd[rows])
    if values.guessing is not None:
        mean[0] += _guessing(values) * (1 - mean[0])
    return mean


def _guessing(values: RowPredictors) -> Floats:
    """Only an item with one step can be guessed."""
    return np.where(
        values.absent[1:].all(axis=0), 0 if values.guessing is None else values.guessing, 0
    )


def means(family: Family, eta: Floats) -> Floats:
    """Return `Family.mean` for predictors that may be infinite or missing."""
    mean = family.mean(_finite(eta))
    return np.where(np.isnan(eta).any(axis=0), np.nan, mean)


def _averaged_means(family: Family, eta: Floats, row_sd: Floats) -> Floats:
    """Average `means` over a normal shift with the SD `row_sd` (rows,)."""
    variance = row_sd**2
    if family.counts:
        return means(family, eta + variance / 2)
    if len(eta) > 1 and not family.ordered_predictors:
        return _integrated_means(family, eta, variance)
    # Each step has a curve of its own, which many rows read more quickly from a table.
    flat, sd = eta.ravel(), np.tile(row_sd, len(eta))
    tabulated, mean = (np.abs(flat) < _TABLE_REACH) & np.isfinite(sd), np.empty(eta.size)
    interpolated = _interpolated_means(family, flat[tabulated], sd[tabulated])
    if interpolated is None:
        return _integrated_means(family, eta, variance)
    mean[tabulated] = interpolated
    if not tabulated.all():
        mean[~tabulated] = _integrated_means(family, flat[None, ~tabulated], sd[~tabulated] ** 2)[0]
    return np.where(np.isnan(eta).any(axis=0), np.nan, mean.reshape(eta.shape))


def _interpolated_means(family: Family, eta: Floats, sd: Floats) -> Floats | None:
    """Return one step's averaged means by a cubic spline, unless its table would be no saving."""
    from scipy import ndimage

    if not len(eta):
        return None
    places = np.array([eta] if np.ptp(sd) == 0 else [eta, sd]) / _TABLE_STEP
    first = np.floor(places.min(axis=1)) - _TABLE_MARGIN
    shape = (places.max(axis=1) - first).astype(int) + _TABLE_MARGIN
    if 4 * shape.prod() > len(eta):
        return None
    at = (np.indices(shape).reshape(len(shape), -1) + first[:, None]) * _TABLE_STEP
    variance = at[1] ** 2 if len(at) > 1 else np.full(at.shape[1], sd[0] ** 2)
    table = _integrated_means(family, at[:1], variance).reshape(shape)
    return np.clip(ndimage.map_coordinates(table, places - first[:, None], order=3), 0, 1)


def _integrated_means(family: Family, eta: Floats, variance: Floats) -> Floats:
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


def shift_information(values: RowPredictors, rows: Long) -> Floats:
    """Return (predictors, rows) the information between a random shift and ``values.stacked()``."""
    sample, eta, guessing = rows.sample(), _finite(values.eta), _guessing(values)
    weights = np.zeros_like(values.stacked())
    for family, own in values.families:
        at = slice(len(eta) if family.ordinal else 1), own
        weights[at] = family.derivatives(eta[at], sample.y[at], sample.trials[own]).weight
    if (guessed := guessing > 0).any():
        # The observed information of a guess can be negative, so this is the expected one.
        trials, link = sample.trials[guessed], values.families[0][0].link
        right = trials * expectations(values)[0, guessed]
        information = with_guessing(link, eta[0, guessed], guessing[guessed], right, trials)[2]
        weights[0, guessed], weights[-1, guessed] = information[0]
    return weights


def step_information(values: RowPredictors, rows: Long) -> Floats:
    """Return (steps, steps, rows) the information between the predictors of ordered scores."""
    sample, eta = rows.sample(), _finite(values.eta)
    information = np.zeros((len(eta), *eta.shape))
    for family, own in values.families:
        steps = slice(len(eta) if family.ordinal else 1)
        responses = sample.y[steps, own], sample.trials[own]
        information[steps, steps, own] = family.information(eta[steps, own], *responses)
    return information


def draws(rows: ModelRows, rng: np.random.Generator) -> Iterator[Ints]:
    """Yield responses (rows,) as modelled, each time with new random effects."""
    fixed, observed = rows.predictors({}, marginal=False), rows.observed
    trials = np.ones(len(observed.response)) if observed.trials is None else observed.trials
    factors = [(grouping, rows.step_loadings(grouping)) for grouping in rows.design.groupings]
    while True:
        eta, drawn = fixed.eta, np.empty(len(trials), dtype=np.int64)
        for grouping, loadings in factors:
            standard = rng.standard_normal((len(grouping.levels), loadings.shape[2]))
            eta = eta + np.einsum("srj,srj->sr", loadings, standard[grouping.step_levels])
            if grouping.steps > 1 and rows.model.family.ordered_predictors:
                eta = -np.sort(-eta, axis=0)  # thresholds that the effects made cross
        for family, own in fixed.families:
            drawn[own] = family.draw(_finite(eta[:, own]), trials[own].astype(float), rng)
        if fixed.guessing is not None:
            drawn += rng.binomial(np.maximum(trials - drawn, 0).astype(np.int64), _guessing(fixed))
        yield drawn


def _finite(eta: Floats) -> Floats:
    return np.nan_to_num(eta, posinf=_HIGH, neginf=ABSENT)
