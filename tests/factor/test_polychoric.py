import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, optimize, special

import eirm
from eirm.factor import polychoric, wlsmv
from eirm.factor.polychoric import ItemPairs


@pytest.mark.parametrize(("h", "k"), [(0, 0), (0, -1), (1.5, 0), (-2, 0.4), (-3, -3)])
@pytest.mark.parametrize("rho", [-0.95, 0.0, 0.3, 0.99])
def test_bivariate_cdf_matches_integration(h, k, rho):
    def slice_(x):
        return polychoric.normal_density(x) * special.ndtr((k - rho * x) / np.sqrt(1 - rho**2))

    ours = polychoric.bivariate_cdf(*np.array([[h], [k], [rho]], float))
    assert_allclose(ours, integrate.quad(slice_, -9, h, epsabs=1e-13)[0], atol=1e-11)


@pytest.mark.parametrize("rho", [0.8, 0.95, 0.985])
def test_far_cells_keep_their_relative_accuracy(rho):
    cuts, spread = np.array([[-12, -2.5, 2.5, 12]]), np.sqrt(1 - rho**2)

    def slice_(x):
        return polychoric.normal_density(x) * special.ndtr((-2.5 - rho * x) / spread)

    exact = integrate.quad(slice_, 2.5, 4, epsabs=0, epsrel=1e-10)[0]
    assert_allclose(
        polychoric.cell_probabilities(cuts, cuts, np.array([rho]))[0][0, 2, 0], exact, rtol=1e-5
    )
    assert_allclose(
        polychoric.cell_probabilities(cuts, cuts, np.array([-rho]))[0][0, 2, 2], exact, rtol=1e-5
    )


def test_cell_slopes_match_finite_differences():
    rows, columns = polychoric.estimate_thresholds(np.array([[3.0, 5, 2], [4, 6, 0]]))[:, None]
    low, here, high = (
        polychoric.cell_probabilities(rows, columns, np.array([r])) for r in (0.3999, 0.4, 0.4001)
    )
    assert_allclose(here.slope, (high.probability - low.probability) / 2e-4, atol=1e-8)


@pytest.mark.parametrize("lowest", [-1, 0])
def test_cross_tabulation_counts_each_pair(lowest):
    codes = np.random.default_rng(0).integers(lowest, 3, (4, 300)).astype(np.int8)
    pairs = polychoric.cross_tabulate(codes, 3)
    for i, j, table in zip(pairs.first, pairs.second, pairs.tables, strict=True):
        counted = [[np.sum((codes[i] == a) & (codes[j] == b)) for b in range(3)] for a in range(3)]
        assert table.tolist() == counted


@pytest.mark.parametrize(
    "table",
    [
        [[50, 3, 0], [4, 60, 2], [0, 5, 40]],
        [[1, 2, 900], [3, 10, 4], [30, 1, 1]],
        [[500, 1, 0], [2, 400, 1], [1, 1, 300]],
        [[12, 6, 1], [5, 1950, 6], [0, 6, 13]],
        [[990, 4, 0], [3, 3, 0], [0, 0, 0]],
    ],
)
def test_correlation_maximizes_the_likelihood_of_awkward_tables(table):
    table = np.array(table, float)
    cuts = polychoric.estimate_thresholds(np.array([table.sum(axis=1), table.sum(axis=0)]))

    def loss(rho):
        cells = polychoric.cell_probabilities(cuts[:1], cuts[1:], np.array([rho]))
        return -(table * np.log(cells.probability[0])).sum()

    best = optimize.minimize_scalar(loss, bounds=(-0.998, 0.998), options={"xatol": 1e-9})
    pairs = ItemPairs(np.array([0]), np.array([1]), table[None])
    assert_allclose(polychoric.correlations(pairs, cuts), best.x, atol=1e-5)


@pytest.mark.parametrize("order", [1, -1])
def test_a_staircase_has_no_correlation_short_of_one(order):
    table = np.array([[9.0, 4, 0], [0, 7, 0], [0, 2, 5]])[::order]
    cuts = polychoric.estimate_thresholds(np.array([table.sum(axis=1), table.sum(axis=0)]))
    assert np.isnan(
        polychoric.correlations(ItemPairs(np.array([0]), np.array([1]), table[None]), cuts)
    )


def test_discrepancy_derivatives_match_finite_differences():
    rng = np.random.default_rng(1)
    pairs = ItemPairs(*np.triu_indices(5, 1), None)
    matrix, weights = (wlsmv.pair_matrix(pairs, rng.random(10), 5) for _ in range(2))
    point = rng.random(5)
    here = wlsmv.discrepancy(point, matrix, weights)
    for k, move in enumerate(1e-6 * np.eye(5)):
        up, down = (wlsmv.discrepancy(point + sign * move, matrix, weights) for sign in (1, -1))
        assert_allclose(here.gradient[k], (up.value - down.value) / 2e-6, atol=1e-7)
        assert_allclose(here.information[k], (down.gradient - up.gradient) / 2e-6, atol=1e-7)


def test_a_model_is_the_same_when_its_pairs_come_in_blocks(monkeypatch):
    responses = eirm.simulate(400, 7, model="pcm", missing=0.1, seed=1)
    whole = eirm.cfa(responses)
    monkeypatch.setattr(polychoric, "_BLOCK", 40)
    assert str(eirm.cfa(responses).summary()) == str(whole.summary())
