"""Sum the outer products of many sparse rows in the upper triangle of a dense matrix."""

import numpy as np
from scipy import sparse
from scipy.linalg import blas

from eirm.arrays import Floats
from eirm.numerics.threads import cut, map_blocks

#: A matrix with a larger share of entries is quicker to multiply as a dense one.
SPARSE_SHARE = 0.04
_AT_ONCE = 500


def subtract_squares(upper: Floats, rows: sparse.csr_array) -> None:
    """Take ``rows.T @ rows`` off an upper triangle, in place. What lies below it is spoilt."""
    if rows.nnz > SPARSE_SHARE * rows.shape[0] * rows.shape[1]:
        add_squares = blas.get_blas_funcs("syrk", dtype=upper.dtype)
        for some in cut(rows.shape[0], _AT_ONCE):
            add_squares(-1.0, rows[some].toarray().T, 1.0, upper.T, lower=True, overwrite_c=True)
        return
    by_parameter = sparse.csr_array(rows.T)

    def subtract(some: slice) -> None:
        upper[some, some.start :] -= (by_parameter[some] @ rows[:, some.start :]).toarray()

    list(map_blocks(subtract, cut(len(upper), _AT_ONCE)))


def mirrored(upper: Floats) -> Floats:
    """Return the symmetric matrix with this upper triangle."""
    return np.triu(upper) + np.triu(upper, 1).T
