"""A covariance matrix that is kept as factors, since few of its entries are ever wanted."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self, TypeAlias

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse

from eirm.arrays import Bools, Floats, Ints, Matrix
from eirm.errors import TooLargeError
from eirm.numerics.structured.blocks import BlockInverse, Blocks

#: The most rows of a covariance matrix that is formed whole: 0.9 GB.
MOST_WHOLE = 10_500
_ENTRIES_AT_ONCE = 2_000_000
#: An abridged covariance keeps so many directions in which many estimates err together.
_LEADING_DIRECTIONS = 40
_POWER_STEPS = 3


@dataclass(frozen=True, eq=False)
class FactoredCovariance:
    """The covariance of ``rows @ x``, where x has ``entries + loadings @ loadings.T``.

    It can be indexed and multiplied like an array, and ``np.asarray`` forms it whole.

    Attributes
    ----------
    entries : (parameters, parameters)
    loadings : (parameters, k)
        Very many are in single precision.
    rows : (size, parameters)
    complete : (parameters, parameters) or None
        The complete information, if the loadings are too many to save.
    """

    entries: sparse.csr_array
    loadings: Floats
    rows: sparse.csr_array
    complete: sparse.csr_array | None = None

    @classmethod
    def of(
        cls, entries: sparse.csr_array, loadings: Floats, complete: sparse.csr_array | None = None
    ) -> Self:
        """Return the covariance of x itself."""
        return cls(entries, loadings, sparse.eye_array(len(loadings), format="csr"), complete)

    @classmethod
    def unknown(cls, size: int) -> Self:
        """Return a covariance that is NaN throughout."""
        return cls.of(sparse.csr_array((size, size)), np.full((size, 1), np.nan))

    def __len__(self) -> int:
        return int(self.rows.shape[0])

    @property
    def shape(self) -> tuple[int, int]:
        """The shape of the matrix."""
        return len(self), len(self)

    def __matmul__(self, vectors: Floats) -> Floats:
        inner = self.rows.T @ vectors
        shared = self.loadings @ (self.loadings.T @ inner.astype(self.loadings.dtype, copy=False))
        return self.rows @ (self.entries @ inner + shared)

    def _loadings_of(self, rows: sparse.csr_array) -> Floats:
        """Return ``rows @ loadings``, without a copy of the loadings in another precision."""
        return np.asarray(rows.astype(self.loadings.dtype, copy=False) @ self.loadings, dtype=float)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Floats:
        _check_whole(len(self), len(self))
        loadings = self._loadings_of(self.rows)
        whole = loadings @ loadings.T
        entries = sparse.coo_array(self.rows @ self.entries @ self.rows.T)
        whole[entries.row, entries.col] += entries.data
        return whole

    def __getitem__(self, place: tuple[Ints | Bools | slice, ...]) -> Floats:
        """Return the entries at two arrays of positions, which broadcast as in NumPy."""
        first, second = (np.arange(len(self))[index] for index in place)
        if any(isinstance(index, slice) for index in place):
            first, second = np.ix_(first, second)
        if first.ndim == second.ndim == 2 and first.shape[1] == len(second) == 1:
            _check_whole(first.size, second.size)
            left, right = self.rows[first.ravel()], self.rows[second.ravel()]
            shared = self._loadings_of(left) @ self._loadings_of(right).T
            return shared + (left @ self.entries @ right.T).toarray()
        first, second = np.broadcast_arrays(first, second)
        values, apart = self.diagonal()[first], first != second
        values[apart] = self._between(self.rows[first[apart]], self.rows[second[apart]])
        return values

    def of_rows(self, rows: Matrix) -> Self:
        """Return the covariance of some combinations (n, size)."""
        return replace(self, rows=sparse.csr_array(rows) @ self.rows)

    def diagonal(self) -> Floats:
        """Return the variances."""
        return self._variances.copy()

    @cached_property
    def _variances(self) -> Floats:
        return self._between(self.rows, self.rows)

    def _between(self, left: sparse.csr_array, right: sparse.csr_array) -> Floats:
        """Return the covariance of each row of `left` with the same row of `right`."""
        total = np.asarray(((left @ self.entries) * right).sum(axis=1), dtype=float)
        count = max(1, _ENTRIES_AT_ONCE // max(self.loadings.shape[1], 1))
        for start in range(0, len(total), count):
            some = slice(start, start + count)
            one = self._loadings_of(left[some])
            other = one if right is left else self._loadings_of(right[some])
            total[some] += np.einsum("ik,ik->i", one, other)
        return total

    def draws(self, n: int, rng: np.random.Generator) -> Floats:
        """Draw (n, size) from the centred normal distribution."""
        blocks, roots = Blocks.of(self.entries).with_border_as_block(), []
        for stack in blocks.take(self.entries):
            values, vectors = np.linalg.eigh(stack)
            roots.append(vectors * np.sqrt(np.maximum(values, 0))[:, None])
        own, shared = (rng.standard_normal((size, n)) for size in self.loadings.shape)
        shared = shared.astype(self.loadings.dtype, copy=False)
        return (self.rows @ (blocks.matrix(roots) @ own + self.loadings @ shared)).T

    def abridged(self) -> tuple[sparse.csr_array, Floats]:
        """Return `entries` and few `loadings`, from which no person can be told.

        They keep every covariance within a block or with the border. Between blocks they keep
        the leading directions, by Nystrom's approximation, whose remainder is a covariance too.
        """
        entries, loadings = self.entries, self.loadings
        if self.complete is not None:
            whole, blocks = FactoredCovariance.of(entries, loadings), Blocks.of(self.complete)
            # What an item's error would be if abilities were known is shared with no other item.
            own_errors = BlockInverse.of(self.complete, 0).within
            shared = replace(whole, entries=entries - own_errors)
            loadings = shared._leading_loadings(blocks.border, np.sqrt(whole.diagonal()))
            stacks = []
            for members in blocks.members:
                own = loadings[members]
                stacks.append(whole[members[:, :, None], members[:, None]] - own @ own.mT)
            entries = blocks.matrix(stacks)
        return sparse.csr_array(self.rows @ entries @ self.rows.T), self.rows @ loadings

    def _leading_loadings(self, border: Ints, errors: Floats) -> Floats:
        """Return the loadings on the border's estimates and on the leading components."""
        scale = 1 / np.where(errors > 0, errors, np.inf)[:, None]
        directions = np.random.default_rng(0).normal(size=(len(self), _LEADING_DIRECTIONS))
        for _ in range(_POWER_STEPS):
            directions = np.linalg.qr(scale * (self @ (scale * directions)))[0]
        own = np.zeros((len(self), len(border)))
        own[border, np.arange(len(border))] = 1
        directions = scale * np.hstack([own, directions])
        products = self @ directions
        values, vectors = np.linalg.eigh(directions.T @ products)
        kept = values > 1e-10 * values.max()
        return products @ (vectors[:, kept] / np.sqrt(values[kept]))


CovarianceMatrix: TypeAlias = "Floats | FactoredCovariance"


def transformed(covariance: CovarianceMatrix, rows: Matrix) -> CovarianceMatrix:
    """Return the covariance of ``rows @ x``, given that of x.

    >>> transformed(np.eye(2), np.array([[1.0, -1.0]]))
    array([[2.]])
    """
    if isinstance(covariance, FactoredCovariance):
        return covariance.of_rows(rows)
    return rows @ (rows @ covariance).T


def variances(covariance: CovarianceMatrix, rows: Matrix) -> Floats:
    """Return the variance of each entry of ``rows @ x``, given the covariance of x.

    >>> variances(np.eye(2), np.array([[1.0, -1.0], [1.0, 0.0]]))
    array([2., 1.])
    """
    if isinstance(covariance, FactoredCovariance):
        return transformed(covariance, rows).diagonal()
    return np.asarray((rows * (rows @ covariance)).sum(axis=1))


def leading(covariance: CovarianceMatrix, size: int) -> CovarianceMatrix:
    """Return the covariance of the first `size` estimates."""
    if isinstance(covariance, FactoredCovariance):
        return replace(covariance, rows=covariance.rows[:size])
    return covariance[:size, :size]


def _check_whole(rows: int, columns: int) -> None:
    if rows * columns > MOST_WHOLE**2:
        raise TooLargeError(
            f"This needs the covariance matrix of {max(rows, columns):,} estimates; the limit "
            f"is {MOST_WHOLE:,}. Standard errors, and contrasts among fewer, have no limit."
        )
