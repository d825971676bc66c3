"""A small matrix product for each cell, on arrays whose last two axes are (nodes, cells).

Under a rule with few nodes, neighbouring cells are neighbours in memory, and the products are
loops over the cells. Under one with many, a cell's nodes are neighbours, and they go to BLAS.
NumPy's element-wise functions keep either order, so only this module needs to know.
"""

import numpy as np

from eirm.arrays import Floats

_MANY_NODES = 25


def place_points(centre: Floats, scale: Floats, points: Floats) -> Floats:
    """Return centre (r, cells) + scale (r, r, cells) times points (r, nodes): (r, nodes, cells)."""
    if points.shape[1] < _MANY_NODES:
        return centre[:, None] + points.T @ scale
    return (centre[..., None] + scale.mT @ points).mT


def cellwise_map(matrix: Floats, values: Floats) -> Floats:
    """Multiply values (n, nodes, cells) by a matrix (m, n, 1 or cells): (m, nodes, cells)."""
    if values.shape[1] < _MANY_NODES or len(values) == 1:
        return np.einsum("mnc,nqc->mqc", matrix, values)
    product = np.empty((len(matrix), *values.shape[:0:-1]))
    by_cell = np.ascontiguousarray(matrix.transpose(2, 0, 1))
    np.matmul(by_cell, _by_cell(values), out=product.transpose(1, 0, 2))
    return product.mT


def cellwise_products(values: Floats, weights: Floats) -> Floats:
    """Sum values (..., nodes, cells) against weights (n, nodes, cells): (..., n, cells)."""
    if weights.shape[1] < _MANY_NODES and len(weights) * weights.shape[1] < 64:
        return np.einsum("...qc,fqc->...fc", values, weights)
    product = _by_cell(values.reshape(-1, *weights.shape[1:])) @ _by_cell(weights).mT
    return np.ascontiguousarray(product.transpose(1, 2, 0)).reshape(
        *values.shape[:-2], len(weights), -1
    )


def summed_products(one: Floats, other: Floats) -> Floats:
    """Sum (m, nodes, cells) against (n, nodes, cells) over both, giving (m, n)."""
    if one.shape[1] >= _MANY_NODES:
        one, other = one.mT, other.mT
    size = one.shape[1] * one.shape[2]
    return np.dot(one.reshape(len(one), size), other.reshape(len(other), size).T)


def _by_cell(values: Floats) -> Floats:
    """Return (cells, n, nodes) as BLAS takes it, which needs no copy under many nodes."""
    return np.ascontiguousarray(values.mT).transpose(1, 0, 2)
