"""The sampling covariance of polychoric correlations, reduced to what WLSMV needs of it.

A person's influence on a correlation depends only on their two responses, so it is a small table
for each pair. With Z the (persons, pairs) matrix of these influences, the covariance is Z'Z.
"""

from typing import NamedTuple

import numpy as np
from scipy import special
from scipy.linalg import blas

from eirm.arrays import Floats, Ints
from eirm.factor.polychoric import Pairs, cells, normal_density

_BLOCK = 256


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


class Traces(NamedTuple):
    """Sums over G, the correlation matrix of the estimates, and an orthonormal basis B.

    Attributes
    ----------
    whole
        The sum of squares of G.
    projected
        The sum of squares of GB.
    inner : (items, items)
        B'GB.
    """

    whole: float
    projected: float
    inner: Floats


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


def traces(codes: Ints, pairs: Pairs, tables: Floats, basis: Floats) -> Traces:
    """Accumulate Z'Z or ZZ', whichever is smaller, without ever holding Z.

    Both have the same sum of squares. Single precision halves the time and the memory, and moves
    the test statistic in its seventh digit.
    """
    n_pairs, n_persons = len(tables), codes.shape[1]
    tables, basis = tables.astype(np.float32), basis.astype(np.float32)
    side = min(n_pairs, n_persons)
    gram = np.zeros((side, side), np.float32, order="F")
    if n_pairs <= n_persons:
        for start in range(0, n_persons, _BLOCK):
            z = _look_up(codes[:, start : start + _BLOCK], pairs.first, pairs.second, tables)
            gram = blas.ssyrk(1.0, z.T, beta=1.0, c=gram, trans=1, overwrite_c=1)
        product = blas.ssymm(1.0, gram, basis).astype(float)
        return Traces(_sum_of_squares(gram), (product**2).sum(), basis.T @ product)
    along = np.zeros((n_persons, basis.shape[1]))
    for start in range(0, n_pairs, _BLOCK):
        part = slice(start, start + _BLOCK)
        z = _look_up(codes, pairs.first[part], pairs.second[part], tables[part])
        gram = blas.ssyrk(1.0, z.T, beta=1.0, c=gram, overwrite_c=1)
        along += z.T @ basis[part]
    projected = (along * blas.ssymm(1.0, gram, along)).sum()
    return Traces(_sum_of_squares(gram), projected, along.T @ along)


def _look_up(codes: Ints, first: Ints, second: Ints, tables: Floats) -> Floats:
    """Return a block (pairs, persons) of Z'."""
    size = tables.shape[1]
    shifted = codes.astype(np.int16) + 1
    cell = (shifted * size)[first] + shifted[second]
    return tables.take(cell + size * size * np.arange(len(tables))[:, None], mode="wrap")


def _sum_of_squares(upper: Floats) -> float:
    """Sum the squares of a symmetric matrix of which the upper triangle is filled."""
    triangle = np.einsum("ij,ij->j", upper, upper).sum(dtype=float)
    return float(2 * triangle - (np.diag(upper) ** 2).sum(dtype=float))
