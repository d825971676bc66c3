"""Choose the anchor as the largest cluster of items that agree on the gap between the groups."""

from math import ceil
from typing import NamedTuple

import numpy as np

from eirm.arrays import Bools, Floats
from eirm.differential.anchoring import bisquare
from eirm.differential.grades import ETS_CUTS
from eirm.numerics.structured import CovarianceMatrix

CUTOFF = 2.5

#: With huge samples every item differs from every other. The window then stops shrinking, at up
#: to half the size of moderate DIF, or the anchor would be two or three arbitrary items.
_NEGLIGIBLE = ETS_CUTS[0] / 2
#: A second cluster with this share of the best one's support puts the anchor in doubt.
_RIVAL = 0.75
#: An item whose error is this many times the median would dominate the anchor's mean.
_IMPRECISE = 5.0
#: The width of the central half of a standard normal distribution.
_HALF_WIDTH = 1.349
_MOST_STARTS = 200


class RobustAnchor(NamedTuple):
    """Masks of the anchor and of a rival, which may be empty, and the rival's gap minus ours."""

    anchor: Bools
    rival: Bools
    shift: float


def robust_anchor(differences: Floats, covariance: CovarianceMatrix) -> RobustAnchor:
    """Find Tukey's bisquare location of the differences (items,), and the items near it.

    The location maximizes the support sum (1 - u^2)^3 over |u| < 1, where u is an item's distance
    over 2.5 of its standard errors. Every item's own difference is tried as a start, or 200 that
    are evenly spaced in rank.

    >>> differences = np.array([0.0, 0.1, -0.1, 0.05, 1.0])
    >>> robust_anchor(differences, 0.01 * np.eye(5)).anchor
    array([ True,  True,  True,  True, False])
    """
    if len(differences) < 3:
        every = np.ones(len(differences), dtype=bool)
        return RobustAnchor(every, ~every, 0.0)
    se = np.sqrt(own_variances(covariance))
    window = np.maximum(CUTOFF * se, min(CUTOFF * _robust_sd(differences), _NEGLIGIBLE))
    locations, support = _local_maxima(differences, window)
    distance = np.abs(differences - locations[:, None]) / window
    distance[:, se > _IMPRECISE * np.median(se)] += 1
    best, near = support.round(6).argmax(), distance < 1
    anchor = near[best].copy()
    anchor[np.argsort(distance[best].round(9), kind="stable")[:2]] = True
    apart = np.abs(locations - locations[best]) > max(np.median(window), _NEGLIGIBLE)
    rivals = np.where(apart & (support >= _RIVAL * support[best]), support, 0)
    second = rivals.round(6).argmax()
    return RobustAnchor(anchor, near[second] & rivals.any(), locations[second] - locations[best])


def own_variances(covariance: CovarianceMatrix) -> Floats:
    """Return the differences' variances without the error of the gap, which they all share."""
    diagonal = covariance.diagonal()
    weights = 1 / diagonal
    weights /= weights.sum()
    shared = covariance @ weights
    return np.maximum(diagonal - 2 * shared + weights @ shared, 1e-12) / (1 - weights)


def _robust_sd(values: Floats) -> float:
    """Estimate an SD from the shortest interval that holds a majority of the values."""
    ordered, half = np.sort(values), len(values) // 2
    return float((ordered[half:] - ordered[:-half]).min() / _HALF_WIDTH)


def _local_maxima(values: Floats, window: Floats) -> tuple[Floats, Floats]:
    """Reweight from every start to a local maximum; return the locations and their support."""
    starts = np.argsort(values)[:: ceil(len(values) / _MOST_STARTS)]
    locations, moving = values[np.sort(starts)], np.arange(len(starts))
    for _ in range(200):
        step = bisquare.reweighted(values, window, locations[moving]) - locations[moving]
        locations[moving] += step
        if not len(moving := moving[np.abs(step) > 1e-5]):
            break
    return locations, bisquare.support(values, window, locations)
