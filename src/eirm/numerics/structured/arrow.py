"""The information of many groups, which share no persons and only a few parameters.

With the shared parameters last, the matrix is block diagonal with a border, like an arrow. Its
inverse is that of each block, plus a term with the rank of the border.
"""

from itertools import chain

import numpy as np
from scipy import linalg, sparse
from scipy.sparse import csgraph

from eirm.arrays import Bools, Floats, Ints
from eirm.numerics.structured.blocks import Blocks
from eirm.numerics.structured.missing import MissingRows, RowStack

#: The border and each block hold at most this share of the parameters, or nothing is gained.
_LARGEST_SHARE = 1 / 4
#: The most entries of all the blocks' inverses.
_MOST_ENTRIES = 50_000_000
#: A set's rows are replaced if it has so many for each column, and at most so many columns.
_ROWS_A_COLUMN, _MOST_REPLACED = 1.5, 800
_ROUNDING = 1e-14


def suits_arrow(size: int, n_border: int, largest_block: int) -> bool:
    """Tell whether a matrix with these parts is inverted one block at a time."""
    is_small = max(n_border, largest_block) <= _LARGEST_SHARE * size
    return is_small and (size - n_border) * largest_block <= _MOST_ENTRIES


def find_arrow(complete: sparse.csr_array, missing: MissingRows) -> Blocks | None:
    """Move the parameters that most persons bear on to the border, until the others fall apart."""
    size = complete.shape[0]
    counts = np.zeros(size, dtype=int)
    for rows in missing.pieces():
        counts += np.bincount(rows.indices, minlength=size)
    most, tried = counts.max(initial=0) // 2, -1
    while most and (n_border := int((counts > most).sum())) <= _LARGEST_SHARE * size:
        if n_border != tried:
            tried, inner = n_border, np.flatnonzero(counts <= most)
            block = _linked(complete, missing, counts <= most)[inner]
            sizes = np.bincount(block)[block]
            if suits_arrow(size, n_border, sizes.max()):
                order = np.argsort(block, kind="stable")
                members = (inner[order][sizes[order] == n].reshape(-1, n) for n in np.unique(sizes))
                return Blocks(tuple(members), np.flatnonzero(counts > most))
        most //= 2
    return None


def invert_arrow(
    complete: sparse.csr_array, missing: MissingRows, arrow: Blocks
) -> tuple[sparse.csr_array, Floats] | None:
    """Return the inverse's entries within blocks and its loadings; None if it is not definite."""
    size, border = complete.shape[0], arrow.border
    inner = np.ones(size, dtype=bool)
    inner[border] = False
    owner = np.concatenate([_first_columns(rows, inner) for rows in missing.pieces()])
    loadings = np.zeros((size, len(border)))
    loadings[border] = np.eye(len(border))
    unowned = missing.among(border).take(np.flatnonzero(owner < 0))
    schur = (complete[border][:, border] - unowned.T @ unowned).toarray()
    stacks = []
    try:
        for blocks in arrow.members:
            stacks.append(np.empty((*blocks.shape, blocks.shape[1])))
            for block, inverse in zip(blocks, stacks[-1], strict=True):
                columns, n = np.append(block, border), len(block)
                rows = missing.among(columns).take(np.flatnonzero(np.isin(owner, block)))
                own = -squares(rows)
                own[:n] += complete[block][:, columns].toarray()
                inverse[:] = linalg.cho_solve(linalg.cho_factor(own[:n, :n]), np.eye(n))
                loadings[block] = -inverse @ own[:n, n:]
                schur += own[n:, n:] + own[:n, n:].T @ loadings[block]
        root = linalg.cholesky(schur, lower=True)
    except linalg.LinAlgError:
        return None
    return arrow.matrix(stacks), linalg.solve_triangular(root, loadings.T, lower=True).T


def fewer_rows(rows: sparse.csr_array, sets: Ints) -> sparse.csr_array:
    """Return rows with the same ``rows.T @ rows``, if each lies in one of the `sets` (columns,).

    A group needs no more rows than it has columns, however many its persons are.
    """
    filled, n_columns = np.flatnonzero(np.diff(rows.indptr)), np.bincount(sets)
    owner = sets[rows.indices[rows.indptr[filled]]]
    n_rows = np.bincount(owner, minlength=len(n_columns))
    replaced = (n_rows > _ROWS_A_COLUMN * n_columns) & (n_columns <= _MOST_REPLACED)
    if not replaced.any():
        return rows
    fewer = RowStack(len(sets))
    for number in np.unique(owner):
        if not replaced[number]:
            fewer.append(rows[filled[owner == number]])
            continue
        used, products = _used_squares(rows[filled[owner == number]])
        scale = np.sqrt(np.maximum(np.diag(products), 1e-300))
        values, vectors = np.linalg.eigh(products / scale / scale[:, None])
        kept = values > _ROUNDING * values[-1]
        root = (vectors[:, kept] * np.sqrt(values[kept])).T * scale
        starts = np.arange(len(root) + 1, dtype=np.int32) * len(used)
        entries = root.ravel(), np.tile(used.astype(np.int32), len(root)), starts
        fewer.append(sparse.csr_array(entries, (len(root), len(sets))))
    return fewer.matrix()


def squares(rows: sparse.csr_array) -> Floats:
    """Return ``rows.T @ rows``."""
    used, among_used = _used_squares(rows)
    whole = np.zeros((rows.shape[1],) * 2)
    whole[np.ix_(used, used)] = among_used
    return whole


def _used_squares(rows: sparse.csr_array) -> tuple[Ints, Floats]:
    """Return the columns that have entries, and ``rows.T @ rows`` among them, by dense products."""
    is_used = np.bincount(rows.indices, minlength=rows.shape[1]) > 0
    used, place = np.flatnonzero(is_used), np.cumsum(is_used, dtype=np.int32) - 1
    narrow = sparse.csr_array(
        (rows.data, place[rows.indices], rows.indptr), (rows.shape[0], len(used))
    )
    total = np.zeros((len(used),) * 2)
    for start in range(0, rows.shape[0], 2_000):
        some = narrow[start : start + 2_000].toarray()
        total += some.T @ some
    return used, total


def _first_columns(matrix: sparse.csr_array, among: Bools) -> Ints:
    """Return one column of each row that has an entry `among` some columns, and else -1."""
    columns = np.where(among[matrix.indices], matrix.indices, -1)
    filled = np.diff(matrix.indptr) > 0
    first = np.full(matrix.shape[0], -1)
    first[filled] = np.maximum.reduceat(columns, matrix.indptr[:-1][filled])
    return first


def _linked(complete: sparse.csr_array, missing: MissingRows, among: Bools) -> Ints:
    """Number the sets of columns that a row joins, when only those `among` some count.

    It stops as soon as a set is too large for an arrow.
    """
    size = len(among)
    sets: Ints = np.arange(size)
    for rows in chain([sparse.csr_array(complete * among[:, None])], missing.pieces()):
        joins = among[rows.indices] & (rows.data != 0)
        starts = np.append(np.zeros(size, dtype=int), rows.indptr)
        graph = sparse.csr_array((joins, sets[rows.indices], starts), (size + rows.shape[0],) * 2)
        graph.eliminate_zeros()
        joined = csgraph.connected_components(graph, directed=False)[1][sets]
        sets = np.unique(joined, return_inverse=True)[1]
        if np.bincount(sets).max() > _LARGEST_SHARE * size:
            break
    return sets
