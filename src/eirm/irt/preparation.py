"""Turn a sample and a specification into an identified problem, and find where to start."""

from dataclasses import replace

import numpy as np
from scipy import special

from eirm.arrays import Bools, Floats
from eirm.errors import DataError, NotIdentifiedError, TooLargeError, listing
from eirm.irt.layout import GUESSING, LOCATION, SLOPE, Layout
from eirm.irt.marginal import Patterns
from eirm.irt.options import Specification
from eirm.irt.problem import Problem
from eirm.irt.sample import Sample
from eirm.numerics.codes import Codes, distinct_rows

MOST_ITEMS = 1_500
MOST_PARAMETERS = 6_000
MOST_GROUPS = 200
#: In a test this short, many persons give the same answers and count as one weighted row.
_REPEATING_ITEMS = 25
_FARTHEST_B = 6.0


def usable(sample: Sample, spec: Specification) -> Bools:
    """Mark the responses that enter the likelihood, (groups, items).

    Where all who share a difficulty give the same answer, it is infinite and explains them fully.
    """
    counts = sample.counts
    sharing = np.where(spec.split[LOCATION], counts, counts.sum(axis=1, keepdims=True))
    finite = sharing.all(axis=0) | ~np.isnan(spec.fixed[LOCATION]) | bool(spec.priors.b)
    return finite & counts.any(axis=0)


def build_study(sample: Sample, spec: Specification, used: Bools) -> Problem:
    """Lay out the parameters and the responses that are `used`, (groups, items)."""
    _check_size("items", sample.responses.n_items, MOST_ITEMS)
    _check_size("groups", len(sample.groups), MOST_GROUPS)
    if (empty := ~used.any(axis=1)).any():
        where = f" in group {listing(sample.groups[empty])}" if len(used) > 1 else ""
        raise DataError(
            f"No item has both right and wrong answers{where}, so nothing can be fitted."
        )
    layout, centring = arrange(sample, spec, used)
    _check_size("parameters", layout.size, MOST_PARAMETERS)
    patterns = []
    for rows, items in zip(sample.members, used, strict=True):
        scores = sample.responses.scores[rows]
        scores[:, ~items] = -1
        weights = np.ones(len(rows)) if sample.weights is None else sample.weights[rows]
        if layout.n_items <= _REPEATING_ITEMS and not sample.robust:
            alike = distinct_rows([Codes(column + 1, 3) for column in scores.T], len(scores))
            scores, weights = scores[alike.example], np.bincount(alike.number).astype(float)
        patterns.append(Patterns.from_scores(scores, weights))
    return Problem(tuple(patterns), layout, spec.priors, centring)


def arrange(sample: Sample, spec: Specification, used: Bools) -> tuple[Layout, Floats]:
    """Return the layout and the contrasts that set the scale where no anchor does.

    The reference group is standard normal, unless fixed values give the origin or the unit.
    """
    given = ~np.isnan(spec.fixed) & used.any(axis=0)
    has_origin = given[LOCATION].any()
    has_unit = given[SLOPE].any() or len(set(spec.fixed[LOCATION, given[LOCATION]])) > 1
    item_values = spec.fixed[: spec.kinds].ravel()
    fixed = np.tile(np.append(item_values, [np.nan, np.nan]), (len(used), 1))
    fixed[0, -2:] = np.nan if has_origin else 0, np.nan if has_unit else 1
    met_twice = used.sum(axis=0) > 1
    unanchored = len(used) > 1 and not (~spec.split[LOCATION] & (met_twice | given[LOCATION])).any()
    if unanchored and not (~spec.split[SLOPE] & used.all(axis=0)).any():
        raise NotIdentifiedError(
            "No item that the groups share ties their scales together. Name some items that all "
            'groups answered in anchor=, or free only b with free="b".'
        )
    by_difficulty = given[LOCATION] | (spec.split[SLOPE] & ~spec.split[LOCATION])
    by_difficulty |= unanchored or bool(spec.priors.b)
    split = np.append(spec.split[: spec.kinds], [True, True])
    layout = Layout.build(fixed, split, used, by_difficulty)
    return layout, _centring(sample, layout, used) if unanchored else np.zeros((0, layout.size))


def starting_point(sample: Sample, problem: Problem) -> Floats:
    """Start from the proportions right, with each slope's sign from the item's correlation."""
    layout = problem.layout
    slots = np.where(layout.index >= 0, np.nan, layout.constants)
    items = layout.by_item(slots)
    slope = np.where((rest_covariances(problem) < 0) & (problem.priors.a is None), -0.5, 1.0)
    right, wrong = sample.counts.sum(axis=1) + 0.5
    proportion = right / (right + wrong)
    guessing = np.minimum(0.18, proportion / 2) * (layout.kinds > GUESSING)
    intercept = 1.2 * special.logit((proportion - guessing) / (1 - guessing))
    location = np.where(layout.by_difficulty, -intercept / slope, intercept)
    items = np.where(np.isnan(items), np.array([slope, location, guessing][: layout.kinds]), items)
    abilities = np.tile([0.0, 1.0], (len(slots), 1))
    return layout.gather(np.hstack([items.reshape(len(slots), -1), abilities]))


def rest_covariances(problem: Problem) -> Floats:
    """Sum the products of each item's residuals with those of all other items, (items,)."""
    total = np.zeros(problem.layout.n_items)
    for patterns in problem.patterns:
        some = slice(None, None, len(patterns.marks) // 20_000 + 1)
        marks, weights = patterns.marks[some], patterns.weights[some].astype(np.float32)
        right, seen = marks[:, : len(total)], marks[:, patterns.seen_column]
        residuals = right - seen * (weights @ right / np.maximum(weights @ seen, 1e-30))
        total += weights @ (residuals * (residuals.sum(axis=1, keepdims=True) - residuals))
    return total


def recentred(sample: Sample, problem: Problem, used: Bools, point: Floats) -> Problem | None:
    """Centre without the items whose b has run away and would drag the scale with it, if any."""
    layout = problem.layout
    steady = used & (np.abs(layout.by_item(layout.slots(point))[:, LOCATION]) < _FARTHEST_B)
    if not len(problem.centring) or (steady == used).all() or not steady.all(axis=0).any():
        return None
    return replace(problem, centring=_centring(sample, layout, steady))


def _centring(sample: Sample, layout: Layout, used: Bools) -> Floats:
    """Give each focal group the reference group's mean b, over the items that both answered."""
    locations = layout.by_item(layout.index)[:, LOCATION]
    contrasts = np.zeros((len(used) - 1, layout.size))
    for focal, contrast in enumerate(contrasts, start=1):
        both = used[0] & used[focal]
        weight = np.sqrt(len(sample.members[focal])) / both.sum()
        contrast[locations[0, both]], contrast[locations[focal, both]] = weight, -weight
    return contrasts


def _check_size(what: str, size: int, limit: int) -> None:
    if size > limit:
        raise TooLargeError(
            f"The model has {size:,} {what}; the limit is {limit:,}. Fit it in parts, with "
            "responses.select(...)."
        )
