"""Which columns of a matrix depend on earlier ones, judged from its Gram matrix."""

import numpy as np
from scipy import sparse
from scipy.linalg import lapack, solve_triangular

from eirm.arrays import Bools, Floats, Matrix
from eirm.errors import TooLargeError
from eirm.numerics.structured.blocks import BlockInverse

#: A column depends on the earlier ones if they leave less than this share of its sum of squares.
_TOLERANCE = 1e-11
#: With more columns, a Gram matrix that is mostly zeros is kept sparse.
MANY_COLUMNS = 500
_MOST_NULL_ENTRIES = 100_000_000


def independent_columns(gram: Matrix) -> tuple[Bools, Floats]:
    """Keep columns from left to right, dropping each that the kept ones already span.

    Returns
    -------
    kept : (columns,)
    null : (columns, dropped)
        For each dropped column, the combination of it and earlier ones that is zero.

    Examples
    --------
    >>> x = np.array([[1.0, 1, 0], [1, 0, 1]])
    >>> kept, null = independent_columns(x.T @ x)
    >>> kept, null.round(8).ravel()
    (array([ True,  True, False]), array([-1.,  1.,  1.]))
    """
    if not isinstance(gram, np.ndarray):
        return _independent_by_blocks(sparse.csr_array(gram))
    size = len(gram)
    norm = np.sqrt(np.maximum(np.diag(gram), 0))
    kept = norm > 0
    norm[~kept] = 1
    correlation = gram / norm / norm[:, None]
    cholesky = np.zeros((size, size))
    nonzero = np.ix_(kept, kept)
    failed = False
    if kept.any():
        cholesky[nonzero], failed = lapack.dpotrf(correlation[nonzero], lower=True)
    if failed or (np.diag(cholesky)[kept] ** 2 < _TOLERANCE).any():
        # Cholesky again, a column at a time, skipping each whose pivot vanishes.
        cholesky[:] = 0
        for j in np.flatnonzero(kept):
            remainder = correlation[j:, j] - cholesky[j:, :j] @ cholesky[j, :j]
            kept[j] = remainder[0] > _TOLERANCE
            cholesky[j:, j] = remainder / np.sqrt(remainder[0]) if kept[j] else 0
    null = np.zeros((size, size - kept.sum()))
    null[~kept] = np.eye(null.shape[1])
    if null.size and kept.any():
        lower = cholesky[np.ix_(kept, kept)]
        null[kept] = -solve_triangular(
            lower, cholesky[np.ix_(~kept, kept)].T, lower=True, trans="T"
        )
        null[np.abs(null) < 1e-8] = 0
    return kept, null / norm[:, None] * norm[~kept]


def _independent_by_blocks(gram: sparse.csr_array) -> tuple[Bools, Floats]:
    """Find any basis of the null space, and bring it into echelon form from the right."""
    basis, norm = BlockInverse.of(gram, _TOLERANCE).null, np.sqrt(gram.diagonal())
    if basis.shape[0] * basis.shape[1] > _MOST_NULL_ENTRIES:
        raise TooLargeError(
            f"{basis.shape[1]:,} of {basis.shape[0]:,} coefficients have no finite estimate; the "
            f"limit on their product is {_MOST_NULL_ENTRIES:,}. Leave out the items that everyone "
            "answered alike, or make the items random, as in (1|item)."
        )
    norm[norm == 0] = 1
    null = sparse.csr_array(basis.T * norm).toarray()
    last = np.zeros(len(null), dtype=int)
    for k, vector in enumerate(null):
        vector[np.abs(vector) < 1e-8 * np.abs(vector).max()] = 0
        entries = np.flatnonzero(vector)
        last[k] = entries[-1]
        vector[entries] /= vector[last[k]]
        others = np.setdiff1d(np.flatnonzero(null[:, last[k]]), k)
        part = null[np.ix_(others, entries)] - np.outer(null[others, last[k]], vector[entries])
        null[np.ix_(others, entries)] = np.where(np.abs(part) < 1e-10, 0, part)
    null *= norm[last, None]
    null /= norm
    return ~np.isin(np.arange(len(norm)), last), null[np.argsort(last)].T


def solve_gram(gram: Matrix, products: Floats) -> Floats:
    """Return a solution of the normal equations, with zeros for dependent columns."""
    kept, solution = independent_columns(gram)[0], np.zeros(products.shape)
    if kept.any():
        regular = gram[np.ix_(kept, kept)]
        if isinstance(regular, np.ndarray):
            solution[kept] = lapack.dposv(regular, products[kept])[1]
        else:
            solution[kept] = BlockInverse.of(regular, 0).times(products[kept])
    return solution


def as_gram(products: sparse.csr_array) -> Matrix:
    """Return sparse cross products as an array, unless they are many and mostly zero."""
    size = products.shape[0]
    if size > MANY_COLUMNS and 10 * products.nnz < size**2:
        return sparse.csr_array(products)
    return products.toarray()


def leverages(matrix: sparse.csr_array) -> Floats:
    """Return the diagonal of the projection on the columns, which may be dependent.

    >>> leverages(sparse.csr_array([[1.0, 1, 0], [1, 1, 0], [0, 0, 2]])).round(8)
    array([0.5, 0.5, 1. ])
    """
    gram = as_gram(matrix.T @ matrix)
    if isinstance(gram, np.ndarray):
        kept = independent_columns(gram)[0]
        rows = matrix[:, kept]
        return np.asarray((rows * (rows @ np.linalg.inv(gram[np.ix_(kept, kept)]))).sum(axis=1))
    inverse = BlockInverse.of(gram, _TOLERANCE)
    within = (matrix * (matrix @ inverse.within)).sum(axis=1)
    return np.asarray(within + ((matrix @ inverse.loadings) ** 2).sum(axis=1))


def least_squares(matrix: sparse.csr_array, targets: Floats | sparse.csr_array) -> Floats:
    """Return coefficients that fit `targets` (rows, ...), with zeros for dependent columns.

    >>> least_squares(sparse.csr_array([[1.0, 0], [1, 0]]), np.array([1.0, 3.0])).round(8)
    array([2., 0.])
    """
    used = np.flatnonzero(np.bincount(matrix.indices, minlength=matrix.shape[1]))
    narrow, solution = matrix[:, used], np.zeros((matrix.shape[1], *targets.shape[1:]))
    gram, products = as_gram(narrow.T @ narrow), narrow.T @ targets
    products = products if isinstance(products, np.ndarray) else products.toarray()
    solution[used] = solve_gram(gram, products)
    return solution


def sparse_least_squares(matrix: sparse.csr_array, targets: sparse.csr_array) -> sparse.csr_array:
    """Return `least_squares` for many targets, whose coefficients are mostly zero."""
    parts = []
    for start in range(0, targets.shape[1], MANY_COLUMNS):
        some = targets[:, start : start + MANY_COLUMNS]
        if not some.nnz:
            parts.append(sparse.csr_array((matrix.shape[1], some.shape[1])))
            continue
        solution = least_squares(matrix, some)
        solution[np.abs(solution) < 1e-10 * np.abs(solution).max(axis=0)] = 0
        parts.append(sparse.csr_array(solution))
    return sparse.hstack(parts, format="csr")


def spans(matrix: sparse.csr_array, vector: Floats) -> bool:
    """Tell whether a vector (rows,) is a combination of the columns.

    >>> spans(sparse.csr_array([[1.0], [1.0]]), np.array([1.0, 3.0]))
    False
    """
    residual = vector - matrix @ least_squares(matrix, vector)
    return bool(residual @ residual <= _TOLERANCE * (vector @ vector))
