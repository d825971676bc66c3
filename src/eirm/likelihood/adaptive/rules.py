"""The rules of integration that are tried in turn, by the number of latent dimensions.

Up to six dimensions they are products of Gauss-Hermite rules. In more, such a product has too
many nodes, and a fixed set of quasi-random points takes its place.
"""

from functools import cache

import numpy as np
from scipy.special import ndtri

from eirm.arrays import Floats
from eirm.inference.integration import Integration
from eirm.likelihood.adaptive.posterior import Rule, hermite_rule
from eirm.likelihood.compressed import CompressedData
from eirm.likelihood.protocol import FULL_ACCURACY, Accuracy
from eirm.model.covariance import check_bounded, split

#: The node counts tried on each axis, by the number of dimensions.
NODE_COUNTS = {
    1: (11, 15, 21, 31, 45, 65, 95, 141, 211, 315, 471),
    2: (11, 15, 21, 29, 41, 59, 85),
    3: (9, 12, 15, 19, 24, 31),
    4: (4, 6, 8, 10, 13),
    5: (4, 5, 6, 7, 9),
    6: (3, 4, 5, 6, 7),
}
#: The numbers of quasi-random points tried in more dimensions.
POINT_COUNTS = (512, 2048, 8192, 32768)
#: Where less accuracy will do, the first counts are lower.
_FEWEST_NODES = {1: (6, 8), 2: (6, 8), 3: (4, 6)}
#: Posteriors that need more nodes are far from normal, and their information settles late.
NEARLY_NORMAL_NODES = 21
#: From four dimensions, each further digit of the log-likelihood costs ten times the work.
_HIGH_DIMENSION_ACCURACY = Accuracy(0.2, 5e-5, squared_move=0.1)
#: A posterior has heavier tails than the normal density at its mode, so the points are spread out,
#: by this over the number of dimensions.
_INFLATION = 1.25


def first_rule(dimensions: int, fewest: bool = False) -> Integration:
    """Return the first automatic rule, or with `fewest` one with still fewer nodes."""
    if dimensions not in NODE_COUNTS:
        return Integration("sobol", POINT_COUNTS[0], automatic=True)
    counts = _counts(dimensions) if fewest else NODE_COUNTS[dimensions]
    return Integration("adaptive", counts[0], automatic=True)


def next_count(nodes: int, dimensions: int) -> int | None:
    """Return the count of nodes or points to try after this one, or None after the last."""
    return next((count for count in _counts(dimensions) if count > nodes), None)


def accuracy_in(dimensions: int) -> Accuracy:
    """Return how closely two rules must agree."""
    return FULL_ACCURACY if dimensions <= 3 else _HIGH_DIMENSION_ACCURACY


def rough_slack(n_responses: float) -> float:
    """Return how much a step may seem to lose under a rule with few nodes.

    Such a rule errs a little on every person, so in a large sample a good step can seem to lose.
    """
    return max(0.1, 3e-5 * n_responses)


def rule_of(integration: Integration, dimensions: int) -> Rule:
    """Return the nodes and weights that a record stands for."""
    if integration.method == "sobol":
        return sobol_rule(integration.nodes, dimensions)
    return hermite_rule(integration.nodes, dimensions)


def scoring_rule(integration: Integration, dimensions: int) -> Rule:
    """Return a rule for posterior means: the fit's own if that aimed at the whole integral."""
    one_level = not integration.grid_factor
    if integration.automatic and one_level:
        return rule_of(integration, dimensions)
    if dimensions not in NODE_COUNTS:
        return sobol_rule(POINT_COUNTS[1], dimensions)
    nodes = int(min(31, 30_000 ** (1 / dimensions)))
    return hermite_rule(max(nodes, integration.nodes) if one_level else nodes, dimensions)


@cache
def sobol_rule(count: int, dimensions: int) -> Rule:
    """Return scrambled Sobol points, always the same, as a rule for the standard normal.

    They come in antithetic pairs and are transformed to have exactly its covariance, so that the
    rule errs only by the posterior's departure from a normal one.
    """
    from scipy.stats import qmc

    spread = 1 + _INFLATION / dimensions
    half = spread * ndtri(qmc.Sobol(dimensions, seed=1).random(count // 2)).T
    points = np.hstack([half, -half])
    log_weights = (points**2).sum(axis=0) * (spread**-2 - 1) / 2
    weights = np.exp(log_weights) / np.exp(log_weights).sum()
    points = np.linalg.solve(np.linalg.cholesky((points * weights) @ points.T), points)
    return Rule(points, np.log(weights) + (points**2).sum(axis=0) / 2)


def check_variances_are_finite(compressed: CompressedData, x: Floats) -> None:
    """Raise an error if a variance at x is so large that it can only be diverging."""
    covariances, groupings = compressed.covariances, compressed.sample.design.groupings
    theta = x[len(x) - sum(covariance.size for covariance in covariances) :]
    for grouping, covariance, own in zip(
        groupings, covariances, split(theta, covariances), strict=True
    ):
        check_bounded(grouping, covariance.factor(own))


def _counts(dimensions: int) -> tuple[int, ...]:
    if dimensions not in NODE_COUNTS:
        return POINT_COUNTS
    return *_FEWEST_NODES.get(dimensions, ()), *NODE_COUNTS[dimensions]
