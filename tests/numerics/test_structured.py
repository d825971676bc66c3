import numpy as np
import pytest
from scipy import sparse

from eirm import TooLargeError
from eirm.numerics.newton import Evaluation, bounded_step, maximize
from eirm.numerics.rank import independent_columns, solve_gram
from eirm.numerics.structured import (
    FactoredCovariance,
    StructuredInformation,
    transformed,
    variances,
)
from eirm.numerics.structured.arrow import fewer_rows
from eirm.numerics.structured.information import few_directions
from eirm.numerics.structured.missing import MissingRows, RowStack


def bank_information(n_persons, n_items=140):
    """Items with two parameters each, two parameters that all share, and the dense equivalent."""
    rng = np.random.default_rng(n_persons)
    size, item = 2 * n_items + 2, np.repeat(np.arange(n_items), 6)
    design = np.zeros((len(item), size))
    for column in (item, n_items + item, -2, -1):
        design[np.arange(len(item)), column] = rng.normal(size=len(item))
    missing = rng.normal(size=(n_persons, size)) * (rng.random((n_persons, size)) < 0.03)
    complete = design.T @ design
    missing *= np.sqrt(0.9 / np.linalg.eigvalsh(missing @ np.linalg.solve(complete, missing.T))[-1])
    # The rows are on predictors in another order and on another scale.
    jacobian = np.diag(rng.uniform(1, 2, size))[rng.permutation(size)]
    rows = MissingRows(*map(sparse.csr_array, (missing @ np.linalg.inv(jacobian), jacobian)))
    information = StructuredInformation(sparse.csr_array(complete), rows)
    return information, complete - missing.T @ missing


@pytest.mark.parametrize("n_persons", [20, 300], ids=["Woodbury", "Cholesky"])
def test_products_solutions_and_the_inverse_are_those_of_the_dense_matrix(n_persons, monkeypatch):
    monkeypatch.setattr("eirm.numerics.structured.information._ENTRIES_AT_ONCE", 900)
    information, whole = bank_information(n_persons)
    vector, inverse = np.sin(np.arange(len(whole))), np.linalg.inv(whole)
    assert information.blocks.border.tolist() == [280, 281]
    np.testing.assert_allclose(np.asarray(information), whole, atol=1e-12)
    np.testing.assert_allclose(information.diagonal(), np.diag(whole))
    np.testing.assert_allclose(information.solve(vector), inverse @ vector, atol=2e-3)
    covariance = information.inverse()
    np.testing.assert_allclose(np.asarray(covariance), inverse, atol=1e-10)
    np.testing.assert_allclose(covariance @ vector, inverse @ vector, atol=1e-10)
    some, others = np.array([3, 143, 281]), np.array([3, 7, 0])
    for place in ((some, others), np.ix_(some, others), (slice(None), some)):
        np.testing.assert_allclose(covariance[place], inverse[place], atol=1e-10)
    rows = sparse.csr_array(np.diff(np.eye(len(whole))[:9], axis=0))
    np.testing.assert_allclose(variances(covariance, rows), variances(inverse, rows))
    np.testing.assert_allclose(
        transformed(covariance, rows), transformed(inverse, rows), atol=1e-10
    )
    assert StructuredInformation(information.complete / 4, information.missing).inverse() is None


def test_an_abridged_covariance_keeps_the_blocks_and_the_border():
    information, whole = bank_information(300)
    inverse, own = np.linalg.inv(whole), information.complete.toarray() != 0
    abridged = np.asarray(FactoredCovariance.of(*information.inverse().abridged()))
    np.testing.assert_allclose(abridged[own], inverse[own], atol=1e-9)
    assert np.linalg.eigvalsh(abridged)[0] > 0
    assert np.linalg.norm((abridged - inverse)[~own]) < np.linalg.norm(inverse[~own])


def test_draws_have_the_covariance():
    information, whole = bank_information(20)
    some = [0, 140, 1, 281]
    draws = information.inverse().draws(4_000, np.random.default_rng(0))[:, some]
    expected = np.linalg.inv(whole)[np.ix_(some, some)]
    errors = np.sqrt(np.diag(expected))
    assert np.abs((np.cov(draws.T) - expected) / np.outer(errors, errors)).max() < 0.07


def test_one_wayward_parameter_does_not_shorten_the_others_steps():
    information = StructuredInformation.of(sparse.diags_array([1e-9, 2.0, -4.0, 1.0, 1.0]))
    gradient, high = np.array([1e-3, 1.0, 1.0, 0.5, 1.0]), np.array([9, 9, 9, 0.2, 0])
    step = bounded_step(information, gradient, np.zeros(5), (-high - 9, high))
    np.testing.assert_allclose(step, [1, 0.5, 0.25, 0.2, 0], atol=1e-6)


def test_few_directions_keep_each_persons_outer_products():
    nodes, slopes = np.linspace(-1, 1, 15), np.array([0.3, 6.0])[:, None, None]
    deviations = np.tanh(slopes * (nodes - np.linspace(-1, 1, 8)[:, None]))
    few = few_directions(deviations, 1e-5)
    whole = deviations @ deviations.mT
    gaps = np.abs(few @ few.mT - whole).max(axis=(1, 2))
    assert (gaps < 1e-5 * np.einsum("pkk->p", whole)).all()
    assert few[0].any(axis=0).sum() <= 4 < few[1].any(axis=0).sum()


def test_sparse_and_dense_gram_matrices_drop_the_same_columns():
    rng = np.random.default_rng(0)
    item, group = np.eye(300)[np.arange(1500) % 300], rng.integers(2, size=(1500, 1))
    x = np.hstack([np.ones((1500, 1)), 3 * group, item, item * group, item @ rng.random((300, 1))])
    gram = x.T @ x
    (kept, null), expected = independent_columns(sparse.csr_array(gram)), independent_columns(gram)
    assert kept.tolist() == expected[0].tolist()
    assert null.shape[1] > 10
    np.testing.assert_allclose(null, expected[1], atol=1e-7)
    products = x.T @ rng.normal(size=1500)
    solution = solve_gram(sparse.csr_array(gram), products)
    np.testing.assert_allclose(solution, solve_gram(gram, products), atol=1e-7)


def test_a_huge_matrix_is_not_formed_whole():
    information = StructuredInformation.of(sparse.eye_array(20_000))
    covariance = information.inverse()
    assert (covariance.diagonal() == 1).all()
    for matrix in (information, covariance):
        with pytest.raises(TooLargeError, match="20,000"):
            np.asarray(matrix)


def test_the_rows_of_a_large_group_are_replaced_by_few_with_the_same_products():
    rng = np.random.default_rng(0)
    large = rng.normal(size=(50, 4)) * [1, 1e-4, 0, 1e3]
    rows = sparse.block_diag([large, rng.normal(size=(2, 3)), np.zeros((5, 1))], format="csr")
    rows = sparse.csr_array(rows.toarray())
    fewer = fewer_rows(rows, np.repeat([0, 1, 2], [4, 3, 1]))
    assert fewer.shape == (3 + 2, 8)
    assert (fewer.T @ fewer).toarray() == pytest.approx((rows.T @ rows).toarray(), rel=1e-9)


def test_a_step_stays_away_from_the_pole_of_a_prior():
    information = StructuredInformation.of(sparse.eye_array(2, format="csr"))
    point, bounds = np.full(2, 0.2), (np.array([1e-6, 0]), np.ones(2))
    step = bounded_step(information, np.full(2, -0.5), point, bounds)
    assert point + step == pytest.approx([0.1, 0], abs=1e-6)


@pytest.mark.parametrize("entries", [1, 7, 1_000])
def test_stacked_rows_come_back_whole_from_their_pieces(entries):
    rng = np.random.default_rng(0)
    whole, stack = rng.normal(size=(12, 5)) * (rng.random((12, 5)) < 0.5), RowStack(5)
    whole[[0, 6, 11]] = 0
    for part in np.split(whole, [4, 4, 9]):
        stack.append(sparse.csr_array(part))
    pieces = MissingRows.of(stack.matrix()).pieces(entries)
    assert (sparse.vstack(list(pieces)).toarray() == whole).all()


def test_a_search_that_gains_nothing_still_ends_with_the_whole_information():
    information, whole = bank_information(20)

    def objective(x):
        return Evaluation(-float(x.any()), np.ones(len(x)), information)

    optimum = maximize(objective, np.zeros(len(whole)))
    assert not optimum.converged
    np.testing.assert_allclose(np.asarray(optimum.information), whole, atol=1e-12)
