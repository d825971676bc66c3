"""The sampling covariance of polychoric correlations, reduced to what WLSMV needs of it.

A person's influence on a correlation depends only on their two responses, so it is a small table
for each pair. With Z the (persons, pairs) matrix of these influences, the covariance is Z'Z.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from eirm.arrays import Floats
from eirm.factor.polychoric import Pairs, cells, normal_density


class Influence(NamedTuple):
    """Each person's pull on each correlation.

    Attributes
    ----------
    tables : (pairs, categories + 1, categories + 1)
        By the two responses, in standard errors. Position 0 is no response.
    se : (pairs,)
    """

    tables: Floats
    se: Floats


def influence(pairs: Pairs, counts: Floats, cuts: Floats, rho: Floats) -> Influence:
    """Linearize the two-step estimator: thresholds from the margins, then the correlation.

    The influence is (s - a' t) / sum(s^2), with s the person's score for the correlation, t their
    influence on the two items' thresholds, and a the sum over persons of s times the pair's score
    for those thresholds.
    """
    rows, columns = cuts[pairs.first], cuts[pairs.second]
    probability, slope = cells(rows, columns, rho)
    score = slope / probability
    weighted = pairs.tables * score / probability
    on_cuts = _threshold_influence(counts, cuts)
    by_row = _coupling(weighted, rows, columns, rho)
    by_column = _coupling(weighted.transpose(0, 2, 1), columns, rows, rho)
    tables = np.pad(score, ((0, 0), (1, 0), (1, 0)))
    tables[:, 1:] -= np.einsum("pt,pta->pa", by_row, on_cuts[pairs.first])[:, :, None]
    tables[:, :, 1:] -= np.einsum("pt,pta->pa", by_column, on_cuts[pairs.second])[:, None]

    persons = np.pad(pairs.tables, ((0, 0), (1, 0), (1, 0)))
    both_first, both_second = pairs.margins()
    persons[:, 1:, 0] = counts[pairs.first] - both_first
    persons[:, 0, 1:] = counts[pairs.second] - both_second
    length = np.sqrt((persons * tables**2).sum(axis=(1, 2)))
    information = (pairs.tables * score**2).sum(axis=(1, 2))
    return Influence(tables / length[:, None, None], length / information)


def _threshold_influence(counts: Floats, cuts: Floats) -> Floats:
    """Return the pull (items, thresholds, categories) of one response on its item's thresholds."""
    inner = cuts[:, 1:-1, None]
    below = np.tri(inner.shape[1], counts.shape[1])
    total = counts.sum(axis=1)[:, None, None]
    real = counts[:, 1:, None] > 0
    return real * (below - special.ndtr(inner)) / (total * normal_density(inner))


def _coupling(weighted: Floats, rows: Floats, columns: Floats, rho: Floats) -> Floats:
    """Sum `weighted` times the cell probabilities' derivative in each row threshold."""
    h, r = rows[:, 1:-1, None], rho[:, None, None]
    z = (columns[:, None] - r * h) / np.sqrt(1 - r * r)
    # Taking each difference in the nearer tail keeps it accurate where it is tiny.
    between = np.where(z[..., :-1] > 0, -np.diff(special.ndtr(-z)), np.diff(special.ndtr(z)))
    edge = normal_density(h) * between
    return -(edge * np.diff(weighted, axis=1)).sum(axis=2)
