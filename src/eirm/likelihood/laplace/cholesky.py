"""Block Cholesky factorisation of H in the storage of a `BlockLayout`, with solves and H^-1 on it.

A panel's rows [D, B] become G = L^-1 B with D = L L', and the later entries lose G'G. Going back,
with S the inverse among the later variables and Q = G S, the panel's rows of H^-1 are
L^-T [(I + Q G') L^-1, -Q] (Takahashi, Fagan and Chin, 1973).
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator

import numpy as np
from scipy import sparse
from scipy.linalg import blas, lapack

from eirm.arrays import Floats, Ints
from eirm.likelihood.laplace.ordering import BlockLayout, Panel

_PAIRS_AT_ONCE = 30_000
_LARGEST_BY_ROWS = 6
_ENTRIES_WORTH_A_CALL = 4_000


class Cholesky:
    """The factorisation of the matrix whose upper triangle is `entries`, which it overwrites.

    Raises `numpy.linalg.LinAlgError` if the matrix is not positive definite.
    """

    def __init__(self, layout: BlockLayout, entries: Floats) -> None:
        self._layout, self._entries = layout, entries
        self._steps: list[_Step] = []
        for number, panel in enumerate(layout.panels):
            eliminate = _Dense if panel.columns is None else _Compressed
            self._steps.append(eliminate(layout, number, entries))
        self._crossed = slice(layout.size - layout.crossed, None)
        self._root = _remainder(layout, entries).T
        if layout.crossed:
            self._root, failed = lapack.dpotrf(self._root, lower=True, overwrite_a=True)
            if failed:
                raise np.linalg.LinAlgError("The matrix is not positive definite.")

    def log_determinant(self) -> float:
        """Return log det H."""
        pivots = sum(np.log(np.diagonal(step.scale, 0, 1, 2)).sum() for step in self._steps)
        return 2 * float(np.log(self._root.diagonal()).sum() - pivots)

    def solve(self, vector: Floats) -> Floats:
        """Return H^-1 vector."""
        x = vector.copy()
        for step in self._steps:
            step.forward(x)
        if self._layout.crossed:
            half = blas.dtrsv(self._root, x[self._crossed], lower=True)
            x[self._crossed] = blas.dtrsv(self._root, half, lower=True, trans=1)
        for step in reversed(self._steps):
            step.backward(x)
        return x

    def quadratic_form(self, columns: Floats | sparse.csc_array) -> Floats:
        """Return B' H^-1 B for a matrix B (variables, columns)."""
        transposed = columns.T
        form = np.empty((columns.shape[1], columns.shape[1]))
        for k in range(len(form)):
            form[k] = transposed @ self.solve(dense_column(columns, k))
        return form

    def inverse(self, probes: Floats | None = None) -> Floats:
        """Return the entries of H^-1 that the layout stores.

        With `probes` E (remainder, n), the remainder's inverse L^-T L^-1 becomes L^-T E E' L^-1.
        That is far quicker, and serves for traces if E E' is near the identity on average.
        """
        inverse = np.empty_like(self._entries)
        if probes is not None:
            solved = lapack.dtrtrs(self._root, probes, lower=True, trans=1)[0]
            # With a copy NumPy takes the general product, which has no triangle to mirror.
            np.matmul(solved, solved.T.copy(), out=_remainder(self._layout, inverse))
        elif self._layout.crossed:
            lower = lapack.dpotri(self._root, lower=True)[0]
            whole = np.add(lower, lower.T, out=_remainder(self._layout, inverse))
            np.fill_diagonal(whole, lower.diagonal())
        for step in reversed(self._steps):
            step.invert(inverse)
        return inverse


class _Step(ABC):
    """The elimination of one panel. Making one finds G, and subtracts G'G from later entries.

    Attributes
    ----------
    scale : (blocks, size, size)
        L^-1.
    border : (blocks, size, later columns)
        G.
    """

    def __init__(self, layout: BlockLayout, number: int, entries: Floats) -> None:
        self.layout, self.panel = layout, layout.panels[number]
        self.blocks, self.size, _ = self.panel.shape
        rows = _rows(self.panel, entries)
        self.border = rows[..., self.size :]
        if self.size == 1:
            self.scale: Floats = 1 / np.sqrt(rows[..., :1])
            rows *= self.scale
        else:
            self.scale = _inverse_root(rows[..., : self.size])
            self.border[...] = self.scale @ self.border

    def forward(self, x: Floats) -> None:
        """Take one step of forward substitution in place."""
        own = x[self.panel.variables].reshape(self.blocks, self.size, 1)
        own[...] = _product(self.scale, own)
        self.pass_on(own[..., 0], x)

    def backward(self, x: Floats) -> None:
        """Take one step of back substitution in place."""
        own = x[self.panel.variables].reshape(self.blocks, self.size, 1)
        own[...] = _product(self.scale.mT, own - self.collect(x)[..., None])

    def invert(self, inverse: Floats) -> None:
        """Fill in this panel's rows of the inverse, from the later ones."""
        rows = _rows(self.panel, inverse)
        product = rows[..., self.size :]
        self.times_inverse(inverse, product)
        if self.size == 1:
            middle = np.einsum("bik,bjk->bij", product, self.border)
        else:
            middle = product @ self.border.mT
        rows[..., : self.size] = -_product(middle + np.eye(self.size), self.scale)
        _product(-self.scale.mT, rows, out=rows)

    @abstractmethod
    def pass_on(self, own: Floats, x: Floats) -> None:
        """Subtract G' own from the later part of x."""

    @abstractmethod
    def collect(self, x: Floats) -> Floats:
        """Return G times the later part of x, (blocks, size)."""

    @abstractmethod
    def times_inverse(self, inverse: Floats, out: Floats) -> None:
        """Write Q = G S."""


class _Dense(_Step):
    """A panel with a column for every variable of its ancestors and of the remainder."""

    def __init__(self, layout: BlockLayout, number: int, entries: Floats) -> None:
        super().__init__(layout, number, entries)
        width = self.border.shape[2]
        self._flat = self.border.reshape(self.blocks * self.size, width)
        self._crossed = self._flat[:, width - layout.crossed :]
        # Each later panel, each row's block in it, each block's first row, and its first column.
        self._ancestors = [
            (panel, *runs, width - panel.shape[2])
            for panel, runs in zip(layout.panels[number + 1 :], self.panel.ancestors, strict=True)
        ]
        for panel, _, starts, first in self._ancestors:
            target, size, tail = _rows(panel, entries), panel.shape[1], self._flat[:, first:]
            if size * tail.size > _ENTRIES_WORTH_A_CALL * len(starts):
                for block, run in zip(target, _runs(starts), strict=True):
                    block -= tail[run, :size].T @ tail[run]
            else:
                for k in range(size):
                    target[:, k] -= np.add.reduceat(tail[:, k, None] * tail, starts)
        if layout.crossed:
            _remainder(layout, entries)[...] -= self._crossed.T @ self._crossed

    def pass_on(self, own: Floats, x: Floats) -> None:
        own = own.ravel()
        for panel, _, starts, first in self._ancestors:
            columns = self._flat[:, first : first + panel.shape[1]]
            x[panel.variables] -= np.add.reduceat(columns * own[:, None], starts).ravel()
        if self.layout.crossed:
            x[-self.layout.crossed :] -= own @ self._crossed

    def collect(self, x: Floats) -> Floats:
        crossed = self.layout.crossed
        total = self._crossed @ x[-crossed:] if crossed else np.zeros(len(self._flat))
        for panel, owner, _, first in self._ancestors:
            values = x[panel.variables].reshape(panel.shape[:2]).take(owner, axis=0)
            total += np.einsum("ij,ij->i", self._flat[:, first : first + panel.shape[1]], values)
        return total.reshape(self.blocks, self.size)

    def times_inverse(self, inverse: Floats, out: Floats) -> None:
        out = out.reshape(self._flat.shape)
        nested = out.shape[1] - self.layout.crossed
        out[:, :nested] = 0.0
        if self.layout.crossed:
            np.matmul(self._crossed, _remainder(self.layout, inverse), out=out[:, nested:])
        for panel, owner, starts, first in self._ancestors:
            source, size = _rows(panel, inverse), panel.shape[1]
            tail, target = self._flat[:, first:], out[:, first:]
            if size * tail.size > _ENTRIES_WORTH_A_CALL * len(starts):
                for block, run in zip(source, _runs(starts), strict=True):
                    part, result = tail[run], target[run]
                    result += _product(part[:, :size], block)
                    result[:, :size] += part[:, size:] @ block[:, size:].T
            else:
                for k in range(size):
                    row = source[:, k].take(owner, axis=0)
                    target[:, k] += np.einsum("ij,ij->i", tail[:, size:], row[:, size:])
                    target += np.multiply(row, tail[:, k, None], out=row)


class _Compressed(_Step):
    """A panel whose blocks each hold the few columns that they meet.

    A batch that shares columns is spread out over them for one matrix product. A pair of them that
    no block meets may not be stored. It then stands for another entry, and only meets zeros.
    """

    def __init__(self, layout: BlockLayout, number: int, entries: Floats) -> None:
        super().__init__(layout, number, entries)
        left, right = np.triu_indices(self.border.shape[2])
        for blocks, positions in self._pairs(left, right):
            border = self.border[blocks]
            products = np.einsum("bij,bij->bj", border.take(left, 2), border.take(right, 2))
            np.subtract.at(entries, positions.ravel(), products.ravel())
        for _, spread, _, positions in self._shared():
            upper = ~np.tri(len(positions), k=-1, dtype=bool)
            np.subtract.at(entries, positions[upper], (spread.T @ spread)[upper])

    def pass_on(self, own: Floats, x: Floats) -> None:
        np.subtract.at(x, self._columns.ravel(), np.einsum("bi,bij->bj", own, self.border).ravel())

    def collect(self, x: Floats) -> Floats:
        return np.einsum("bij,bj->bi", self.border, x[self._columns])

    def times_inverse(self, inverse: Floats, out: Floats) -> None:
        left, right = np.triu_indices(self.border.shape[2])
        pair = np.zeros((self.border.shape[2],) * 2, dtype=np.intp)
        pair[left, right] = pair[right, left] = np.arange(len(left))
        for blocks, positions in self._pairs(left, right):
            out[blocks] = self.border[blocks] @ inverse.take(positions).take(pair, axis=1)
        for blocks, spread, places, positions in self._shared():
            out[blocks] = (spread @ inverse.take(positions)).take(places)

    @property
    def _columns(self) -> Ints:
        assert self.panel.columns is not None
        return self.panel.columns

    def _pairs(self, left: Ints, right: Ints) -> Iterator[tuple[slice, Ints]]:
        """Yield some blocks at a time, with where the pairs of their columns are stored."""
        count = 1 + _PAIRS_AT_ONCE // max(len(left), 1)
        for run in (batch.blocks for batch in self.panel.batches if batch.columns is None):
            for start in range(run.start, run.stop, count):
                blocks = slice(start, min(start + count, run.stop))
                columns = self._columns[blocks]
                ends, offsets = self.layout.row_end[columns], self.layout.from_end[columns]
                yield blocks, ends.take(left, 1) - offsets.take(right, 1)

    def _shared(self) -> Iterator[tuple[slice, Floats, Ints, Ints]]:
        """Yield a batch's blocks, G spread out, G's places in that, and its pairs' positions."""
        for blocks, columns, own in self.panel.batches:
            if columns is None or own is None:
                continue
            spread = np.zeros((len(own) * self.size, len(columns)))
            starts = np.arange(len(spread)).reshape(-1, self.size, 1) * len(columns)
            places = starts + own[:, None]
            spread.ravel()[places] = self.border[blocks]
            upper = self.layout.row_end[columns][:, None] - self.layout.from_end[columns]
            yield blocks, spread, places, np.where(columns[:, None] <= columns, upper, upper.T)


def dense_column(matrix: Floats | sparse.csc_array, k: int) -> Floats:
    """Return one column as a vector, far sooner than indexing a sparse matrix does."""
    if isinstance(matrix, np.ndarray):
        return matrix[:, k]
    column, stored = np.zeros(matrix.shape[0]), slice(*matrix.indptr[k : k + 2])
    column[matrix.indices[stored]] = matrix.data[stored]
    return column


def _runs(starts: Ints) -> Iterator[slice]:
    return map(slice, starts.tolist(), [*starts[1:].tolist(), None])


def _rows(panel: Panel, entries: Floats) -> Floats:
    return entries[panel.entries].reshape(panel.shape)


def _remainder(layout: BlockLayout, entries: Floats) -> Floats:
    return entries[layout.entries - layout.crossed**2 :].reshape(layout.crossed, layout.crossed)


def _product(small: Floats, rows: Floats, out: Floats | None = None) -> Floats:
    return (np.multiply if small.shape[-1] == 1 else np.matmul)(small, rows, out=out)


def _inverse_root(upper: Floats) -> Floats:
    """Return L^-1 for each matrix L L' (blocks, size, size), given by its upper triangle."""
    lower = np.linalg.cholesky(upper.mT)
    if lower.shape[1] > _LARGEST_BY_ROWS:
        return np.array([lapack.dtrtri(block, lower=True)[0] for block in lower])
    inverse = np.zeros_like(lower)
    for k in range(lower.shape[1]):
        inverse[:, k, k] = 1.0
        for j in range(k):
            inverse[:, k] -= lower[:, k, j, None] * inverse[:, j]
        inverse[:, k] /= lower[:, k, k, None]
    return inverse
