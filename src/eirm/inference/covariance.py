"""The covariance of estimates under sampling weights or clusters."""

from collections.abc import Iterable

import numpy as np

from eirm.arrays import Floats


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
