"""An item's observed mean score by level of ability, and the posteriors that place persons."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import special

from eirm.arrays import Bools, Floats, Ints
from eirm.diagnostics.posterior_sums import expected_scores, response_weights
from eirm.inference.measurement import Measurement, ResponsePosteriors, population_moments
from eirm.numerics.cells import person_sums
from eirm.responses import Responses

_NODES = 81

_PERSONS_PER_BLOCK = 4096
_FEWEST_MATCHING_ITEMS = 4


class GroupCurve(NamedTuple):
    """One group's `curve` (2, points), and its mean score `y` of `n` persons at each level `x`."""

    curve: Floats
    x: Floats
    y: Floats
    n: Floats


def percent_scores(responses: Responses, items: Bools | None = None) -> Floats:
    """Return each person's percentage of the points on those `items` that they answered."""
    scores, chosen = responses.stored_scores, np.ones(responses.n_items, int)
    chosen = chosen if items is None else chosen * items
    possible = person_sums(scores >= 0, chosen * responses.max_scores)
    return (
        100 * person_sums(np.maximum(scores, 0), chosen) / np.where(possible > 0, possible, np.nan)
    )


def matching_scores(responses: Responses, anchor: Bools, column: int) -> Floats:
    """Return each person's percentage score on the `anchor` and the item in `column`."""
    matched = anchor.copy()
    matched[column] = True
    # Under an external matching score or a very short anchor, the whole test has to stand in.
    return percent_scores(responses, matched if matched.sum() >= _FEWEST_MATCHING_ITEMS else None)


def smoothed_curves(
    scores: Ints,
    percent: Floats,
    weights: Floats | None,
    members: list[Bools],
    *,
    bins: int,
    min_persons: int,
) -> Iterator[GroupCurve]:
    """Smooth one item's `scores` over a `percent` score; each of `members` marks a group."""
    terms = _person_terms(scores, weights)
    x, level = np.unique(np.nan_to_num(percent).round(1), return_inverse=True)
    sums = np.array([[np.bincount(level, term * member) for term in terms] for member in members])
    for group_sums, observed in zip(sums, _binned_means(x, sums, bins), strict=True):
        curve = _local_linear(x, group_sums, min_persons)
        curve[1] = curve[1].clip(0, scores.max())
        yield GroupCurve(curve, *observed)


def fitted_curves(
    model: Measurement, column: int, members: list[Bools], *, bins: int
) -> Iterator[GroupCurve]:
    """Give a model's curve for one item, with persons spread over levels by their posteriors."""
    nodes = ability_nodes(model)
    probabilities = model.probabilities(nodes)
    points = np.arange(probabilities.shape[2])
    expected = np.einsum("gcx,c->gx", probabilities[:, column], points)
    terms = _person_terms(model.stored_scores[:, column], model.weights)
    sums = np.zeros((len(members), 3, len(nodes)))
    for persons, posterior in posterior_blocks(model, nodes, probabilities):
        for group_sums, member in zip(sums, members, strict=True):
            group_sums += (terms[:, persons] * member[persons]) @ posterior
    shown = slice(_NODES // 8, -(_NODES // 8))
    for member, observed in zip(members, _binned_means(nodes, sums, bins), strict=True):
        # A group of the user's may mix persons with different curves.
        shares = np.bincount(model.group, terms[1] * member, len(model.groups))
        curve = shares[shares > 0] @ expected[shares > 0] / (shares.sum() or np.nan)
        yield GroupCurve(np.array([nodes, curve])[:, shown], *observed)


def averaged_curves(
    posteriors: ResponsePosteriors, of_item: Bools, members: list[Bools], *, bins: int
) -> Iterator[GroupCurve]:
    """Give the mean expected score, over the raters and other facets met, by level of ability.

    `of_item` marks the rows of ``posteriors.items`` to draw.
    """
    parts = []
    for nodes in posteriors.nodes():
        own = of_item[posteriors.cell_item[posteriors.cell[nodes.rows]]]
        weights, expected = response_weights(posteriors, nodes), expected_scores(nodes)
        columns = nodes.ability, nodes.mass, weights, nodes.score, expected, nodes.person
        parts.append(np.array(np.broadcast_arrays(*(c[..., own] for c in columns))).reshape(6, -1))
    ability, mass, weights, score, expected, person = np.hstack(parts)
    mean = np.average(ability, weights=mass)
    sd = max(np.sqrt(np.average((ability - mean) ** 2, weights=mass)), 0.5)
    level = np.rint(((ability - mean) / sd + 4) * (_NODES - 1) / 8).clip(0, _NODES - 1).astype(int)
    terms = mass * np.array([weights > 0, weights, weights * score, weights * expected])
    sums = np.array(
        [
            [np.bincount(level, term * member[person.astype(int)], _NODES) for term in terms]
            for member in members
        ]
    )
    x = mean + sd * np.linspace(-4, 4, _NODES)
    for own, observed in zip(sums, _binned_means(x, sums[:, :3], bins), strict=True):
        # A little smoothing evens out which raters happen to fall on which level.
        curve = _local_linear(x, own[[0, 1, 3]], 1, bandwidth=sd / 5)
        curve[1] = curve[1].clip(0, posteriors.n_categories - 1)
        yield GroupCurve(curve, *observed)


def ability_nodes(model: Measurement) -> Floats:
    """Return an even grid over four standard deviations on each side of the mean ability."""
    mean, sd = population_moments(model.prior_mean, model.prior_sd)
    return mean + max(sd, 0.5) * np.linspace(-4, 4, _NODES)


def posterior_blocks(
    model: Measurement, nodes: Floats, probabilities: Floats
) -> Iterator[tuple[Ints, Floats]]:
    """Yield some persons of one group at a time, with their posteriors (persons, nodes)."""
    for group, log_probabilities in enumerate(np.log(np.fmax(probabilities, 1e-300))):
        members = np.flatnonzero(model.group == group)
        for start in range(0, len(members), _PERSONS_PER_BLOCK):
            persons = members[start : start + _PERSONS_PER_BLOCK]
            mean = model.prior_mean[persons, None]
            sd = np.fmax(model.prior_sd[persons, None], 1e-3)
            log_posterior = -0.5 * ((nodes - mean) / sd) ** 2
            scores = model.stored_scores.take(persons, axis=0)
            for score in range(log_probabilities.shape[1]):
                log_posterior += (scores == score) @ log_probabilities[:, score]
            yield persons, special.softmax(log_posterior, axis=1)


def _person_terms(scores: Ints, weights: Floats | None) -> Floats:
    """Return (3, persons): a count, a weight and a weighted score; zeros without a response."""
    weights = np.ones(len(scores)) if weights is None else weights
    return np.array([weights > 0, weights, weights * scores]) * (scores >= 0)


def _binned_means(x: Floats, sums: Floats, bins: int) -> Iterator[tuple[Floats, Floats, Floats]]:
    """Pool sums (groups, 3, points) of `_person_terms` into bins of about equally many persons."""
    persons = sums[:, 0].sum(axis=0)
    middle_rank = (np.cumsum(persons) - persons / 2) / max(persons.sum(), 1)
    level = (bins * middle_rank).astype(int).clip(0, bins - 1)
    for n, weight, score in sums:
        total = np.bincount(level, weight)
        used = total > 0
        mean_x = np.bincount(level, weight * x)[used] / total[used]
        mean_score = np.bincount(level, score)[used] / total[used]
        yield mean_x, mean_score, np.bincount(level, n)[used].astype(float)


def _local_linear(x: Floats, sums: Floats, min_persons: int, bandwidth: float = 0) -> Floats:
    """Fit a local linear regression, stopping short of the last few persons at either end."""
    n, weight, score = sums
    tail = max(min_persons, 0.02 * n.sum())
    inner = x[(np.cumsum(n) >= tail) & (np.cumsum(n[::-1])[::-1] >= tail)]
    if len(inner) < 2:
        return np.zeros((2, 0))
    points = np.linspace(inner[0], inner[-1], 60)
    sd = np.sqrt(np.cov(x, aweights=weight, ddof=0))
    bandwidth = max(bandwidth or 1.8 * sd * n.sum() ** -0.2, 0.6 * np.diff(x[n > 0]).max(initial=1))
    offset = x - points[:, None]
    kernel = np.exp(-0.5 * (offset / bandwidth) ** 2)
    s0, s1, s2 = ((kernel * offset**power) @ weight for power in range(3))
    t0, t1 = kernel @ score, (kernel * offset) @ score
    return np.array([points, (s2 * t0 - s1 * t1) / (s0 * s2 - s1**2)])
