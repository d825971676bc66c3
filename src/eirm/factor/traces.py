"""The sums over the correlations' sampling covariance that scale the WLSMV statistic.

Z is the (persons, pairs) matrix of influences, G = Z'Z, and B an orthonormal basis of the model's
directions. ZB and the lengths of Z's rows cost persons x pairs, and are always exact. The sum of
squares of G costs persons x pairs^2, so a large exam estimates it from a sample of persons.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import blas

from eirm.arrays import Floats, Ints
from eirm.factor.polychoric import ItemPairs

EXACT_PRODUCTS = 3 * 10**10
_BLOCK = 256
_CELLS = 2**17


class ScalingTraces(NamedTuple):
    """What the scaling needs of G.

    Attributes
    ----------
    total
        The sum of squares of G.
    residual
        The same, after B's directions are projected out on both sides.
    inner : (items, items)
        B'GB.
    """

    total: float
    residual: float
    inner: Floats


def most_persons(n_pairs: int) -> int:
    """Return the number of persons past which the sum of squares of G comes from a sample."""
    affordable = min(max(50_000_000 // n_pairs, 3_000), 10_000)  # shrinks past 100 items
    return max(affordable, EXACT_PRODUCTS // n_pairs**2)


def traces(
    codes: Ints, pairs: ItemPairs, tables: Floats, slopes: Floats, root: Floats
) -> ScalingTraces:
    """Sum over the influences `tables`, for responses `codes` (items, persons).

    ``slopes[i, j]`` is the derivative J of pair (i, j) in loading i, and B = J `root`.
    """
    size, first, second = most_persons(len(tables)), pairs.first, pairs.second
    values = np.column_stack([slopes[first, second], slopes[second, first]]).ravel()
    items, starts = np.column_stack([first, second]).ravel(), np.arange(0, values.size + 1, 2)
    jacobian = sparse.csr_array((values, items, starts), (len(tables), len(codes)))
    if codes.shape[1] <= size:
        total, projected, inner = _squares(codes, None, pairs, tables, jacobian, root)
        return ScalingTraces(total, total - 2 * projected + (inner**2).sum(), inner)

    exact, lengths, inside = _by_person(codes, pairs, tables, slopes, root)
    persons, weights = _sample(codes, lengths, size)
    sampled = codes.take(persons, axis=1)
    total, projected, inner = _squares(sampled, weights, pairs, tables, jacobian, root)
    # A person paired with themselves has counted weight^2 times, but stands for weight persons.
    excess, inside = weights**2 - weights, inside[persons]
    outside = lengths[persons] - inside
    residual = total - 2 * projected + (inner**2).sum() - excess @ outside**2
    between = projected - (inner**2).sum() - excess @ (inside * outside)
    return ScalingTraces(residual + 2 * between + (exact**2).sum(), residual, exact)


def own_squares(
    codes: Ints, pairs: ItemPairs, tables: Floats, slopes: Floats, root: Floats
) -> float:
    """Return the part of `ScalingTraces.residual` in which a person is paired with themselves."""
    _, lengths, inside = _by_person(codes, pairs, tables, slopes, root)
    return float(((lengths - inside) ** 2).sum())


def _by_person(
    codes: Ints, pairs: ItemPairs, tables: Floats, slopes: Floats, root: Floats
) -> tuple[Floats, Floats, Floats]:
    """Return B'GB, and the squared lengths (persons,) of the rows of Z and of ZB.

    An item's sum over its pairs is linear in the indicators of the other items' responses, so one
    matrix product gives it for each response that the person could have made.
    """
    n_items, n_persons = codes.shape
    levels = np.arange(codes.min(), tables.shape[1] - 1, dtype=codes.dtype)
    both = np.zeros((len(levels), n_items, len(levels), n_items), np.float32)
    both[:, pairs.first, :, pairs.second] = tables[:, -len(levels) :, -len(levels) :]
    both += both.transpose(2, 3, 0, 1).copy()
    width = len(levels) * n_items
    forms = np.array([both * slopes[:, None], both**2 / 2], np.float32).reshape(-1, width)
    inner, (lengths, inside) = np.zeros((n_items, n_items)), np.empty((2, n_persons))
    basis, step = root.T.astype(np.float32), max(_BLOCK, _CELLS // width)
    for start in range(0, n_persons, step):
        part = slice(start, start + step)
        indicators = (codes[:, part] == levels[:, None, None]).astype(np.float32)
        sums = (forms @ indicators.reshape(width, -1)).reshape(2, *indicators.shape)
        along = basis @ np.einsum("kip,kip->ip", sums[0], indicators)
        inner += along @ along.T
        lengths[part] = np.einsum("kip,kip->p", sums[1], indicators)
        inside[part] = np.einsum("ip,ip->p", along, along)
    return inner, lengths, inside


def _sample(codes: Ints, lengths: Floats, size: int) -> tuple[Ints, Floats]:
    """Draw `size` persons in proportion to `lengths`; return them and their weights.

    Those with a rare and influential response are thus all kept. The draw takes even steps through
    an order that depends on the responses alone, so the order of the rows does not matter.
    """
    keys = np.zeros(codes.shape[1], np.int64)
    for row in codes:
        keys *= 6364136223846793005  # wraps around, as a hash should
        keys += row
    order = np.argsort(keys)
    chance = np.minimum(lengths[order] * (size / lengths.sum()), 1)
    drawn = np.flatnonzero(np.diff(np.floor(chance.cumsum() + 0.5), prepend=0))
    return order[drawn], 1 / chance[drawn]


def _squares(
    codes: Ints,
    weights: Floats | None,
    pairs: ItemPairs,
    tables: Floats,
    jacobian: sparse.csr_array,
    root: Floats,
) -> tuple[float, float, Floats]:
    """Return the sums of squares of G and GB, and B'GB, without ever holding Z.

    Z'Z and ZZ' have the same sum of squares, so the smaller is accumulated. Single precision halves
    the time and the memory, and moves the test statistic in its seventh digit.
    """
    n_pairs, n_persons = len(tables), codes.shape[1]
    tables = tables.astype(np.float32)
    scale = np.sqrt(np.ones(n_persons) if weights is None else weights).astype(np.float32)
    side = min(n_pairs, n_persons)
    gram = np.zeros((side, side), np.float32, order="F")
    if n_pairs <= n_persons:
        for start in range(0, n_persons, _BLOCK):
            part = slice(start, start + _BLOCK)
            z = _influence_block(codes[:, part], pairs.first, pairs.second, tables)
            z *= scale[part]
            gram = blas.ssyrk(1.0, z.T, beta=1.0, c=gram, trans=1, overwrite_c=1)
        basis = (jacobian @ root).astype(np.float32)
        product = blas.ssymm(1.0, gram, basis).astype(float)
        return _sum_of_squares(gram), (product**2).sum(), basis.T @ product
    along = np.zeros((len(root), n_persons))
    for start in range(0, n_pairs, _BLOCK):
        part = slice(start, start + _BLOCK)
        z = _influence_block(codes, pairs.first[part], pairs.second[part], tables[part])
        z *= scale
        gram = blas.ssyrk(1.0, z.T, beta=1.0, c=gram, overwrite_c=1)
        items = np.unique(jacobian[part].indices)
        along[items] += jacobian[part][:, items].T @ z
    along = along.T @ root
    return _sum_of_squares(gram), (along * blas.ssymm(1.0, gram, along)).sum(), along.T @ along


def _influence_block(codes: Ints, first: Ints, second: Ints, tables: Floats) -> Floats:
    """Return a block (pairs, persons) of Z'."""
    size = tables.shape[1]
    shifted = codes.astype(np.int16) + 1
    cell = (shifted * size)[first] + shifted[second]
    return tables.take(cell + size * size * np.arange(len(tables))[:, None], mode="wrap")


def _sum_of_squares(upper: Floats) -> float:
    """Sum the squares of a symmetric matrix of which the upper triangle is filled."""
    triangle = np.einsum("ij,ij->j", upper, upper).sum(dtype=float)
    return float(2 * triangle - (np.diag(upper) ** 2).sum(dtype=float))
