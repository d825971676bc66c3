"""Starting values for an item response model."""

from typing import NamedTuple

import numpy as np
from scipy import special

from eirm.arrays import Floats, Ints, sum_by
from eirm.model.presets import ParameterLayout
from eirm.model.presets.definition import GUESSING, LOCATIONS, SLOPE
from eirm.numerics.cells import Cells, SparseCells

#: Correlations are taken from about this many persons.
_SAMPLED_PERSONS = 20_000
#: With more items, a list of the responses is taken in place of the table, which has gaps.
_MANY_ITEMS = 500
_FIRST_GUESSING = 0.18
#: The logistic distribution function is close to the normal one of 1.7 times less.
_NORMAL_SCALING = 1.7


class ItemStatistics(NamedTuple):
    """How often each category was given (groups, categories, items), and `rest_correlations`."""

    counts: Ints
    correlations: Floats


def rest_correlations(scores: Cells, weights: Floats | None, group: Ints) -> Floats:
    """Correlate each item (items,) with the sum of the others, within the groups."""
    if scores.shape[1] > _MANY_ITEMS or isinstance(scores, SparseCells):
        return _from_responses(scores, weights, group)
    some = np.arange(len(scores))
    if len(scores) > 2 * _SAMPLED_PERSONS:
        some = np.sort(np.random.default_rng(0).choice(some, _SAMPLED_PERSONS, replace=False))
    products, own_squares, rest_squares = np.zeros((3, scores.shape[1]))
    for number in np.unique(group[some]):
        persons = some[group[some] == number]
        weight = (np.ones(len(persons)) if weights is None else weights[persons]).astype(np.float32)
        residuals = scores[persons].astype(np.float32)
        seen = (residuals >= 0).astype(np.float32)
        residuals -= weight @ (residuals * seen) / np.maximum(weight @ seen, 1e-30)
        residuals *= seen
        total = residuals.sum(axis=1)
        squares, with_total = weight @ residuals**2, (weight * total) @ residuals
        products += with_total - squares
        own_squares += squares
        rest_squares += (weight * total**2) @ seen - 2 * with_total + squares
    return products / np.sqrt(np.maximum(own_squares * rest_squares, 1e-30))


def _from_responses(scores: Cells, weights: Floats | None, group: Ints) -> Floats:
    n_items, given = scores.shape[1], scores >= 0
    (person, item), score = given.nonzero(), scores[given]
    weight = np.ones(len(score)) if weights is None else weights[person]
    cell = group[person].astype(np.intp) * n_items + item
    means = sum_by(cell, weight * score) / np.maximum(sum_by(cell, weight), 1e-30)
    residual = score - means[cell]
    rest = sum_by(person, residual)[person] - residual
    products, own_squares, rest_squares = (
        sum_by(item, weight * values, n_items) for values in (residual * rest, residual**2, rest**2)
    )
    return products / np.sqrt(np.maximum(own_squares * rest_squares, 1e-30))


def starting_point(layout: ParameterLayout, statistics: ItemStatistics) -> Floats:
    """Return parameters that about reproduce the items' proportions and correlations."""
    model, total, correlations = (
        layout.model,
        statistics.counts.sum(axis=0),
        statistics.correlations,
    )
    # A one-factor normal ogive with loading r has the slope r / sqrt(1 - r^2).
    size = np.clip(np.abs(correlations) * np.where(model.steps > 1, 1.1, 1.3), 0.3, 0.9)
    slope = _NORMAL_SCALING * size / np.sqrt(1 - size**2)
    falling = (correlations < 0) & ~(model.has_priors & bool(model.priors.a))
    slope = np.where(falling, -0.5, slope)
    adjacent = np.array([not family.ordered_predictors for family in model.families])
    slope = np.where(adjacent, slope / np.sqrt(model.steps), slope)
    values = model.fixed.copy()
    values[SLOPE] = slope = np.where(np.isnan(values[SLOPE]), slope, values[SLOPE])
    smoothed = total + 0.5 * np.vstack([np.ones(len(slope)), model.has_step])
    reached = np.cumsum(smoothed[::-1], axis=0)[::-1] / smoothed.sum(axis=0)
    guessing = np.minimum(np.nan_to_num(values[GUESSING], nan=_FIRST_GUESSING), reached[1] / 2)
    values[GUESSING] = np.where(np.isnan(values[GUESSING]), guessing, values[GUESSING])
    known = np.where(model.has_step, (reached[1:] - guessing) / (1 - guessing), 0.5)
    intercepts = special.logit(known) * np.sqrt(1 + (slope / _NORMAL_SCALING) ** 2)
    by_step = np.diff(np.log(np.maximum(smoothed, 0.5)), axis=0)
    intercepts = np.where(adjacent & (model.steps > 1), by_step, intercepts)
    locations = intercepts / np.where(layout.by_difficulty & (slope != 0), -slope, 1)
    values[LOCATIONS] = np.where(np.isnan(values[LOCATIONS]), locations, values[LOCATIONS])
    return np.clip(layout.gather(values, np.array([0.0, 1.0])), *layout.bounds)
