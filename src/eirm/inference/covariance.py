"""The covariance of estimates under sampling weights, clusters or replicate weights."""

from collections.abc import Iterable

import numpy as np

from eirm.arrays import Floats
from eirm.responses.sampling import SamplingDesign


def linearized_covariance(
    bread: Floats, unit_scores: Iterable[Floats], sampling: SamplingDesign
) -> Floats:
    """Return the covariance of ``bread @ gradient`` under a design, without refitting.

    `unit_scores` are the gradients of ``sampling.units``, as for `sandwich`. With replicate
    weights, each replicate's change in the gradient takes the place of a unit's score.
    """
    if sampling.replicates is None:
        return sandwich(bread, unit_scores)
    changes = sampling.replicate_changes(np.vstack([scores @ bread.T for scores in unit_scores]))
    return changes.T @ changes


def sandwich(bread: Floats, unit_scores: Iterable[Floats]) -> Floats:
    """Return the design-based covariance of ``bread @ gradient``.

    It is G / (G - 1) times the sum of squares of the G sampling units' scores about their mean,
    between two `bread`. Without priors that mean is zero at the maximum.

    Parameters
    ----------
    bread : (estimates, parameters)
        The inverse information, or some of its rows.
    unit_scores
        The weighted gradient of each cluster or person, some at a time: (units, parameters).
    """
    few_rows = len(bread) < bread.shape[1]
    squares, total, units = np.zeros((len(bread), len(bread))), np.zeros(len(bread)), 0
    for scores in unit_scores:
        scores = scores @ bread.T if few_rows else scores
        squares += scores.T @ scores
        total += scores.sum(axis=0)
        units += len(scores)
    meat = (squares - np.outer(total, total) / units) * units / max(units - 1, 1)
    return meat if few_rows else bread @ meat @ bread.T
