"""One factor by diagonally weighted least squares, with robust errors and a scaled test."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg, sparse, special
from scipy.sparse.csgraph import connected_components

from eirm.arrays import Floats, Ints
from eirm.errors import NotIdentifiedError
from eirm.factor.influence import influence, standard_scores
from eirm.factor.polychoric import ItemPairs
from eirm.factor.traces import own_squares, traces
from eirm.numerics.newton import Evaluation, maximize

#: A Heywood case can imply a correlation past 1, at which no table could be tested.
_MOST_IMPLIED = 0.99


class OneFactorSolution(NamedTuple):
    """Loadings (items,) with errors, and the scaled statistics of the model and of no factor."""

    loadings: Floats
    se: Floats
    chi2: float
    baseline_chi2: float


def pair_matrix(pairs: ItemPairs, values: Floats, n_items: int) -> Floats:
    """Lay one value per pair out as a symmetric matrix, zero elsewhere."""
    matrix = np.zeros((n_items, n_items))
    matrix[pairs.first, pairs.second] = matrix[pairs.second, pairs.first] = values
    return matrix


def connected_sets(weights: Floats) -> Ints:
    """Number the sets of items that a chain of pairs with nonzero weight joins."""
    return connected_components(sparse.csr_array(weights), directed=False)[1]


def discrepancy(loadings: Floats, matrix: Floats, weights: Floats) -> Evaluation:
    """Return minus half the weighted sum of squared residuals over pairs, with derivatives."""
    implied = np.outer(loadings, loadings)
    residual = matrix - implied
    weighted = weights * residual
    information = np.diag(weights @ loadings**2) + weights * implied - weighted
    return Evaluation(-(weighted * residual).sum() / 4, weighted @ loadings, information)


def starting_loadings(matrix: Floats, weights: Floats) -> Floats:
    """Fit loadings within [-1, 1] by a fixed number of damped least-squares updates.

    Each connected set starts from the signs of its own leading eigenvector, so reversed items do
    not split a chain of booklets into halves of opposite sign.
    """
    weighted, sets = weights * matrix, connected_sets(weights)
    loadings = np.zeros(len(matrix))
    for members in (np.flatnonzero(sets == label) for label in np.unique(sets)):
        last = [len(members) - 1] * 2
        vector = linalg.eigh(weighted[np.ix_(members, members)], subset_by_index=last)[1][:, 0]
        loadings[members] = np.copysign(0.5, vector)
    for _ in range(30):
        update = weighted @ loadings / np.maximum(weights @ loadings**2, 1e-300)
        loadings = (loadings + np.clip(update, -1, 1)) / 2
    return loadings


def fit_one_factor(
    codes: Ints, pairs: ItemPairs, rho: Floats, counts: Floats, thresholds: Floats, corrected: bool
) -> OneFactorSolution:
    """Fit the loadings to the correlations `rho`, each weighted by its inverse variance.

    If `corrected`, the statistic is freed of the bias that missing responses add to it.
    """
    n_items, n_persons = codes.shape
    influences = influence(pairs, counts, thresholds, rho)
    matrix, weights = (
        pair_matrix(pairs, rho, n_items),
        pair_matrix(pairs, influences.se**-2, n_items),
    )
    optimum = maximize(
        lambda loadings: discrepancy(loadings, matrix, weights),
        starting_loadings(matrix, weights),
        tolerance=1e-12,
    )
    sets = connected_sets(weights)
    # Each set's sign is arbitrary; its loadings are given a positive sum.
    signs = np.where(np.bincount(sets, optimum.point) < 0, -1, 1)
    loadings = optimum.point * signs[sets]

    slopes = pair_matrix(pairs, 1 / influences.se, n_items) * loadings
    values, vectors = np.linalg.eigh(np.diag((slopes**2).sum(axis=1)) + slopes * slopes.T)
    if not optimum.converged or values[0] < 1e-10 * values[-1]:
        raise NotIdentifiedError(
            "The correlations do not determine one factor's loadings: the items share too little, "
            "or too few persons answered them together. See scree() and item_analysis()."
        )
    root = vectors / np.sqrt(values)
    sums = traces(codes, pairs, influences.tables, slopes, root)
    correction = (n_persons - 1) / n_persons
    se = np.sqrt(((root @ sums.inner) * root).sum(axis=1) / correction)
    n_pairs, df = len(rho), len(rho) - n_items
    statistic, residual = -2 * optimum.value * correction, sums.residual
    if corrected and (missing := 1 - pairs.sizes().mean() / n_persons) > 0:
        # The bias goes with one over a pair's persons, so this share of it is due to their absence.
        # One person in an unlikely cell can inflate a score test, which therefore only ever lowers.
        bias = statistic - _score_statistic(pairs, counts, thresholds, loadings)
        statistic -= missing * max(bias, 0)
        # Each pair is scaled by its own persons, so their own squares add nothing to the variance.
        residual -= missing * own_squares(codes, pairs, influences.tables, slopes, root)
    baseline = ((rho / influences.se) ** 2).sum() * correction
    return OneFactorSolution(
        loadings,
        se,
        chi2=_scale_and_shift(statistic, df, n_pairs - np.trace(sums.inner), residual),
        baseline_chi2=_scale_and_shift(baseline, n_pairs, n_pairs, sums.total),
    )


def _score_statistic(
    pairs: ItemPairs, counts: Floats, thresholds: Floats, loadings: Floats
) -> float:
    """Return the sum of the pairs' squared score tests, less what other loadings would remove."""
    implied = np.clip(loadings[pairs.first] * loadings[pairs.second], -_MOST_IMPLIED, _MOST_IMPLIED)
    z, se = standard_scores(pairs, counts, thresholds, implied)
    slopes = pair_matrix(pairs, 1 / se, len(loadings)) * loadings
    gradient = (slopes * pair_matrix(pairs, z, len(loadings))).sum(axis=1)
    information = np.diag((slopes**2).sum(axis=1)) + slopes * slopes.T
    return float(z @ z - gradient @ np.linalg.solve(information, gradient))


def _scale_and_shift(statistic: float, df: int, trace: float, trace_of_square: float) -> float:
    """Give a statistic the mean and variance of chi-square on `df`; NaN if it cannot vary."""
    if not df or trace_of_square < 1e-4:
        return np.nan
    return max(0.0, float(df + np.sqrt(df / trace_of_square) * (statistic - trace)))


def rmsea(chi2: ArrayLike, df: ArrayLike, n: ArrayLike) -> Floats:
    """Return sqrt(max(0, (chi2 / df - 1) / (n - 1))), the misfit per person and degree of freedom.

    >>> rmsea([471.083, 8.5], [275, 9], 2067).round(3)
    array([0.019, 0.   ])
    """
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.sqrt(np.maximum(0, (np.divide(chi2, df) - 1) / np.subtract(n, 1)))


def rmsea_interval(chi2: float, df: int, n: float) -> tuple[float, float]:
    """Return the RMSEA's 90% interval, from the noncentral chi-square distribution.

    >>> np.round(rmsea_interval(471.083, 275, 2067), 3)
    array([0.016, 0.021])
    """

    def limit(level: float) -> float:
        if not special.chdtr(df, chi2) > level:
            return 0.0
        noncentrality = special.chndtrinc(chi2, df, level)
        return float(np.sqrt(noncentrality / (df * (n - 1))))

    return limit(0.95), limit(0.05)
