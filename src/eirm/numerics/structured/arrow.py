"""The information of many groups, which share no persons and only a few parameters.

With the shared parameters last, the matrix is block diagonal with a border, like an arrow. Its
inverse is that of each block, plus a term with the rank of the border.
"""

import numpy as np
from scipy import linalg, sparse
from scipy.sparse import csgraph

from eirm.arrays import Bools, Floats, Ints
from eirm.numerics.structured.blocks import Blocks

#: The border and each block hold at most this share of the parameters, or nothing is gained.
_LARGEST_SHARE = 1 / 4


def find_arrow(complete: sparse.csr_array, missing: sparse.csr_array) -> Blocks | None:
    """Move the parameters that most persons bear on to the border, until the others fall apart."""
    size = complete.shape[0]
    counts = np.bincount(missing.indices, minlength=size)
    most, tried = counts.max(initial=0) // 2, -1
    while most and (n_border := int((counts > most).sum())) <= _LARGEST_SHARE * size:
        if n_border != tried:
            tried, inner = n_border, np.flatnonzero(counts <= most)
            block = _linked(complete, missing, counts <= most)[inner]
            sizes = np.bincount(block)[block]
            if sizes.max() <= _LARGEST_SHARE * size:
                order = np.argsort(block, kind="stable")
                members = (inner[order][sizes[order] == n].reshape(-1, n) for n in np.unique(sizes))
                return Blocks(tuple(members), np.flatnonzero(counts > most))
        most //= 2
    return None


def invert_arrow(
    complete: sparse.csr_array, missing: sparse.csr_array, arrow: Blocks
) -> tuple[sparse.csr_array, Floats] | None:
    """Return the inverse's entries within blocks and its loadings; None if it is not definite."""
    size, border = complete.shape[0], arrow.border
    inner = np.ones(size, dtype=bool)
    inner[border] = False
    owner, loadings = _first_columns(missing, inner), np.zeros((size, len(border)))
    loadings[border] = np.eye(len(border))
    unowned = missing[owner < 0][:, border]
    schur = (complete[border][:, border] - unowned.T @ unowned).toarray()
    stacks = []
    try:
        for blocks in arrow.members:
            stacks.append(np.empty((*blocks.shape, blocks.shape[1])))
            for block, inverse in zip(blocks, stacks[-1], strict=True):
                columns, n = np.append(block, border), len(block)
                rows = missing[np.isin(owner, block)][:, columns]
                own = -_squares(rows)
                own[:n] += complete[block][:, columns].toarray()
                inverse[:] = linalg.cho_solve(linalg.cho_factor(own[:n, :n]), np.eye(n))
                loadings[block] = -inverse @ own[:n, n:]
                schur += own[n:, n:] + own[:n, n:].T @ loadings[block]
        root = linalg.cholesky(schur, lower=True)
    except linalg.LinAlgError:
        return None
    return arrow.matrix(stacks), linalg.solve_triangular(root, loadings.T, lower=True).T


def _squares(rows: sparse.csr_array) -> Floats:
    """Return ``rows.T @ rows``, by dense products of the columns that are used."""
    used = np.flatnonzero(np.bincount(rows.indices, minlength=rows.shape[1]))
    total, squares = np.zeros((len(used),) * 2), np.zeros((rows.shape[1],) * 2)
    for start in range(0, rows.shape[0], 2_000):
        some = rows[start : start + 2_000][:, used].toarray()
        total += some.T @ some
    squares[np.ix_(used, used)] = total
    return squares


def _first_columns(matrix: sparse.csr_array, among: Bools) -> Ints:
    """Return one column of each row that has an entry `among` some columns, and else -1."""
    columns = np.where(among[matrix.indices], matrix.indices, -1)
    filled = np.diff(matrix.indptr) > 0
    first = np.full(matrix.shape[0], -1)
    first[filled] = np.maximum.reduceat(columns, matrix.indptr[:-1][filled])
    return first


def _linked(complete: sparse.csr_array, missing: sparse.csr_array, among: Bools) -> Ints:
    """Number the sets of columns that a row joins, when only those `among` some count."""
    n_rows, size = missing.shape
    by_row = sparse.vstack([complete * among[:, None], missing], format="csr")
    joins = among[by_row.indices] & (by_row.data != 0)
    graph = sparse.csr_array((joins, by_row.indices, by_row.indptr), (size + n_rows,) * 2)
    graph.eliminate_zeros()
    return np.asarray(csgraph.connected_components(graph, directed=False)[1][:size])
