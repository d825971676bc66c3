"""The sampling covariance of polychoric correlations, reduced to what WLSMV needs of it.

A person's influence on a correlation depends only on their two responses, so it is a small table
for each pair. With Z the (persons, pairs) matrix of these influences, the covariance is Z'Z.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from eirm.arrays import Floats
from eirm.factor.polychoric import ItemPairs, cell_probabilities, normal_density


class CorrelationInfluence(NamedTuple):
    """Each person's influence on each correlation.

    Attributes
    ----------
    tables : (pairs, categories + 1, categories + 1)
        By the two responses, in standard errors. Position 0 is no response.
    se : (pairs,)
    """

    tables: Floats
    se: Floats


def influence(
    pairs: ItemPairs, counts: Floats, thresholds: Floats, rho: Floats
) -> CorrelationInfluence:
    """Linearize the two-step estimator: thresholds from the margins, then the correlation.

    The influence is (s - a' t) / sum(s^2), with s the person's score for the correlation, t their
    influence on the two items' thresholds, and a the sum over persons of s times the pair's score
    for those thresholds.
    """
    parts = (_influence(pairs.select(s), counts, thresholds, rho[s]) for s in pairs.blocks())
    return CorrelationInfluence(*map(np.concatenate, zip(*parts, strict=True)))


def _influence(
    pairs: ItemPairs, counts: Floats, thresholds: Floats, rho: Floats
) -> CorrelationInfluence:
    rows, columns = thresholds[pairs.first], thresholds[pairs.second]
    probability, slope = cell_probabilities(rows, columns, rho)
    score = slope / probability
    weighted = pairs.tables * score / probability
    on_thresholds = _threshold_influence(counts, thresholds)
    by_row = _cross_information(weighted, rows, columns, rho)
    by_column = _cross_information(weighted.transpose(0, 2, 1), columns, rows, rho)
    tables = np.pad(score, ((0, 0), (1, 0), (1, 0)))
    tables[:, 1:] -= np.einsum("pt,pta->pa", by_row, on_thresholds[pairs.first])[:, :, None]
    tables[:, :, 1:] -= np.einsum("pt,pta->pa", by_column, on_thresholds[pairs.second])[:, None]

    persons = np.pad(pairs.tables, ((0, 0), (1, 0), (1, 0)))
    both_first, both_second = pairs.margins()
    persons[:, 1:, 0] = counts[pairs.first] - both_first
    persons[:, 0, 1:] = counts[pairs.second] - both_second
    norm = np.sqrt((persons * tables**2).sum(axis=(1, 2)))
    information = (pairs.tables * score**2).sum(axis=(1, 2))
    return CorrelationInfluence(tables / norm[:, None, None], norm / information)


def standard_scores(
    pairs: ItemPairs, counts: Floats, thresholds: Floats, rho: Floats
) -> tuple[Floats, Floats]:
    """Return each table's score test z of the correlations `rho`, and the SE that `rho` implies.

    To first order z is (r - rho) / se. But its variance is 1 however few persons a table has,
    where that of the ratio is larger, because an estimated r and its estimated se err together.
    """
    parts = (_standard_scores(pairs.select(s), counts, thresholds, rho[s]) for s in pairs.blocks())
    z, se = map(np.concatenate, zip(*parts, strict=True))
    return z, se


def _standard_scores(
    pairs: ItemPairs, counts: Floats, thresholds: Floats, rho: Floats
) -> tuple[Floats, Floats]:
    probability, slope = cell_probabilities(thresholds[pairs.first], thresholds[pairs.second], rho)
    expected = ItemPairs(pairs.first, pairs.second, pairs.sizes()[:, None, None] * probability)
    se, score = _influence(expected, counts, thresholds, rho).se, slope / probability
    information = (expected.tables * score**2).sum(axis=(1, 2))
    return (pairs.tables * score).sum(axis=(1, 2)) / (information * se), se


def _threshold_influence(counts: Floats, thresholds: Floats) -> Floats:
    """Return a response's influence (items, thresholds, categories) on its item's thresholds."""
    inner = thresholds[:, 1:-1, None]
    below = np.tri(inner.shape[1], counts.shape[1])
    total = counts.sum(axis=1)[:, None, None]
    in_use = counts[:, 1:, None] > 0
    return in_use * (below - special.ndtr(inner)) / (total * normal_density(inner))


def _cross_information(weighted: Floats, rows: Floats, columns: Floats, rho: Floats) -> Floats:
    """Sum `weighted` times the cell probabilities' derivative in each row threshold."""
    h, r = rows[:, 1:-1, None], rho[:, None, None]
    z = (columns[:, None] - r * h) / np.sqrt(1 - r * r)
    # Taking each difference in the nearer tail keeps it accurate where it is tiny.
    between = np.where(z[..., :-1] > 0, -np.diff(special.ndtr(-z)), np.diff(special.ndtr(z)))
    edge = normal_density(h) * between
    return -(edge * np.diff(weighted, axis=1)).sum(axis=2)
