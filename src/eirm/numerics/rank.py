"""Which columns of a matrix depend on earlier ones, judged from its Gram matrix."""

import numpy as np
from scipy import sparse
from scipy.linalg import lapack, solve_triangular

from eirm.arrays import Bools, Floats

#: A column depends on the earlier ones if they leave less than this share of its sum of squares.
_TOLERANCE = 1e-11


def independent_columns(gram: Floats) -> tuple[Bools, Floats]:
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


def least_squares(matrix: sparse.csr_array, targets: Floats | sparse.csr_array) -> Floats:
    """Return coefficients that fit `targets` (rows, ...), with zeros for dependent columns.

    >>> least_squares(sparse.csr_array([[1.0, 0], [1, 0]]), np.array([1.0, 3.0])).round(8)
    array([2., 0.])
    """
    used = np.flatnonzero(np.bincount(matrix.indices, minlength=matrix.shape[1]))
    narrow, solution = matrix[:, used], np.zeros((matrix.shape[1], *targets.shape[1:]))
    gram, products = (narrow.T @ narrow).toarray(), narrow.T @ targets
    products = products if isinstance(products, np.ndarray) else products.toarray()
    kept = independent_columns(gram)[0]
    if kept.any():
        solution[used[kept]] = lapack.dposv(gram[np.ix_(kept, kept)], products[kept])[1]
    return solution


def spans(matrix: sparse.csr_array, vector: Floats) -> bool:
    """Tell whether a vector (rows,) is a combination of the columns.

    >>> spans(sparse.csr_array([[1.0], [1.0]]), np.array([1.0, 3.0]))
    False
    """
    residual = vector - matrix @ least_squares(matrix, vector)
    return bool(residual @ residual <= _TOLERANCE * (vector @ vector))
