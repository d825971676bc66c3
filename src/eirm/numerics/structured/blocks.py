"""A symmetric sparse matrix that falls into small blocks once a few columns are set apart."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from eirm.arrays import Floats, Ints, sum_by
from eirm.errors import TooLargeError

#: An item's parameters in all groups fit into a block.
_LARGEST_BLOCK = 256
#: The most columns of a matrix that is held and factored whole at every step of a fit.
MOST_DENSE = 6_000


@dataclass(frozen=True, eq=False)
class Blocks:
    """A division of the columns in which no entry joins two blocks.

    Attributes
    ----------
    members : each (blocks, size)
        The columns of the blocks of each size.
    border
        The columns that may be joined to any other.
    """

    members: tuple[Ints, ...]
    border: Ints

    @classmethod
    def of(cls, matrix: sparse.csr_array) -> Self:
        """Move the fullest columns to the border, until the others fall into small blocks."""
        lengths = np.diff(matrix.indptr)
        longest = min(int(lengths.max(initial=0)), 2 * _LARGEST_BLOCK)
        while True:
            inner = np.flatnonzero(lengths <= longest)
            block = csgraph.connected_components(matrix[inner][:, inner], directed=False)[1]
            size = np.bincount(block)[block]
            if size.max(initial=0) <= _LARGEST_BLOCK:
                break
            longest //= 2
        border = np.flatnonzero(lengths > longest)
        if len(border) > MOST_DENSE:
            raise TooLargeError(
                f"{len(border):,} coefficients are each tied to many others; the limit is "
                f"{MOST_DENSE:,}. Make a factor with many levels random, as in (1|rater)."
            )
        order = np.argsort(block, kind="stable")
        inner, size = inner[order], size[order]
        return cls(tuple(inner[size == n].reshape(-1, n) for n in np.unique(size)), border)

    @property
    def size(self) -> int:
        """The number of columns."""
        return len(self.border) + sum(own.size for own in self.members)

    def with_border_as_block(self) -> "Blocks":
        """Return the division that leaves out the entries between the border and the rest."""
        if not len(self.border):
            return self
        return Blocks((*self.members, self.border[None]), self.border[:0])

    def smallest(self, values: Floats) -> Floats:
        """Give each column the smallest of the `values` (columns,) in its block."""
        smallest = values.copy()
        for own in self.members:
            smallest[own] = values[own].min(axis=1, keepdims=True)
        return smallest

    def totals(self, values: Floats) -> Floats:
        """Give each column the sum of the `values` (columns,) in its block."""
        totals = values.copy()
        for own in self.members:
            totals[own] = values[own].sum(axis=1, keepdims=True)
        return totals

    def take(self, matrix: sparse.csr_array) -> list[Floats]:
        """Return the blocks of each size, as (blocks, size, size)."""
        stacks = []
        for own in self.members:
            size, entries = own.shape[1], matrix[own.ravel()][:, own.ravel()].tocoo()
            inside = entries.row // size == entries.col // size
            places = entries.row[inside].astype(np.intp) * size + entries.col[inside] % size
            stack = sum_by(places, entries.data[inside], own.size * size)
            stacks.append(stack.reshape(-1, size, size))
        return stacks

    def matrix(self, stacks: Sequence[Floats]) -> sparse.csr_array:
        """Undo `take`. The border is empty."""
        lengths = np.zeros(self.size + 1, dtype=int)
        for own in self.members:
            lengths[own + 1] = own.shape[1]
        starts: Ints = lengths.cumsum(dtype=np.int32)
        values, columns = np.empty(starts[-1]), np.empty(starts[-1], dtype=np.int32)
        for own, stack in zip(self.members, stacks, strict=True):
            places = np.add.outer(starts[own], np.arange(own.shape[1], dtype=np.int32))
            values[places], columns[places] = stack, own[:, None]
        matrix = sparse.csr_array((values, columns, starts), (self.size, self.size))
        matrix.eliminate_zeros()
        return matrix

    def times(self, stacks: Sequence[Floats], vector: Floats) -> Floats:
        """Return ``matrix(stacks) @ vector``."""
        product = np.zeros(len(vector))
        for own, stack in zip(self.members, stacks, strict=True):
            product[own] = np.einsum("bij,bj->bi", stack, vector[own])
        return product


class BlockInverse(NamedTuple):
    """A generalized inverse, ``within + loadings @ loadings.T``.

    Attributes
    ----------
    within
        The inverse of each block.
    loadings : (columns, at most the border's)
    null : (columns, m)
        The directions whose curvature is at most the tolerance, on the scale of correlations.
    """

    within: sparse.csr_array
    loadings: Floats
    null: sparse.csr_array

    @classmethod
    def of(cls, matrix: sparse.csr_array, tolerance: float) -> Self:
        """Invert the blocks, and then the border's Schur complement."""
        diagonal = matrix.diagonal()
        scale = sparse.diags_array(np.where(diagonal > 0, diagonal, 1) ** -0.5, format="csr")
        unit = sparse.csr_array(scale @ matrix @ scale)
        blocks = Blocks.of(unit)
        inverses, null_vectors, is_null = [], [], np.zeros(blocks.size, dtype=bool)
        for members, stack in zip(blocks.members, blocks.take(unit), strict=True):
            values, vectors = np.linalg.eigh(stack)
            is_null[members] = values <= tolerance
            inverses.append(
                from_eigenvalues(1 / np.where(is_null[members], np.inf, values), vectors)
            )
            null_vectors.append(vectors * is_null[members][:, None])
        within, with_border = blocks.matrix(inverses), unit[blocks.border]
        # What is left of each column of the border once the blocks have been taken out of it.
        residuals = -(within @ with_border.T).toarray()
        residuals[blocks.border] = np.eye(len(blocks.border))
        values, vectors = np.linalg.eigh(with_border @ residuals)
        curved = values > tolerance
        loadings = residuals @ (vectors[:, curved] / np.sqrt(values[curved]))
        null = [
            blocks.matrix(null_vectors)[:, is_null],
            sparse.csr_array(residuals @ vectors[:, ~curved]),
        ]
        return cls(scale @ within @ scale, scale @ loadings, scale @ sparse.hstack(null, "csr"))

    def times(self, vectors: Floats) -> Floats:
        """Return the inverse times a vector, or times (columns, n)."""
        product = self.within @ vectors
        if self.loadings.size:
            product += self.loadings @ (self.loadings.T @ vectors)
        return product


def from_eigenvalues(values: Floats, vectors: Floats) -> Floats:
    """Return the matrices (blocks, size, size) with these eigenvalues and eigenvectors."""
    return (vectors * values[:, None]) @ vectors.mT
