"""Block Cholesky factorisation of H in the storage of a `BlockLayout`, with solves and H^-1 on it.

A panel's rows [D, B] become G = L^-1 B with D = L L', and the later entries lose G'G. Going back,
with S the inverse among the later variables and Q = G S, the panel's rows of H^-1 are
L^-T [(I + Q G') L^-1, -Q] (Takahashi, Fagan and Chin, 1973).
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import TypeVar

import numpy as np
from scipy import sparse
from scipy.linalg import blas, lapack

from eirm.arrays import Floats, Ints
from eirm.likelihood.laplace.ordering import Batch, BlockLayout, Panel
from eirm.numerics.squares import mirrored, subtract_squares
from eirm.numerics.threads import cut, map_blocks

_Result = TypeVar("_Result")

_PAIRS_AT_ONCE = 100_000
_ENTRIES_AT_ONCE, _SPARSE_AT_ONCE = 250_000, 4_000_000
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
        x = self._forward(vector)
        if self._layout.crossed:
            x[self._crossed] = blas.dtrsv(self._root, x[self._crossed], lower=True, trans=1)
        for step in reversed(self._steps):
            step.backward(x)
        return x

    def quadratic_form(self, columns: Floats | sparse.csc_array) -> Floats:
        """Return B' H^-1 B for a matrix B (variables, columns)."""
        if not isinstance(columns, np.ndarray):
            return self._sparse_quadratic_form(sparse.csr_array(columns))
        halves = np.empty(columns.T.shape)

        def fill_in(k: int) -> None:
            halves[k] = self._forward(columns[:, k])

        list(map_blocks(fill_in, range(len(halves)), n_rows=len(self._entries)))
        return halves @ halves.T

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

    def _sparse_quadratic_form(self, rows: sparse.csr_array) -> Floats:
        """Substitute forward in all columns at once. A row of L^-1 B has few of a bank's items."""
        negative = np.zeros((rows.shape[1],) * 2)
        for step in self._steps:
            own, passed_on = rows[step.panel.variables], sparse.csr_array(rows.shape)
            n_entries = own.nnz * step.size + step.border.size
            for blocks in cut(step.blocks, 1 + step.blocks * _SPARSE_AT_ONCE // max(n_entries, 1)):
                scale, border = step.as_sparse(blocks)
                half = scale @ own[blocks.start * step.size : blocks.stop * step.size]
                subtract_squares(negative, half)
                passed_on += sparse.csr_array(border.T) @ half
            rows = sparse.csr_array(rows - passed_on)
        if not self._layout.crossed:
            return -mirrored(negative)
        last = lapack.dtrtrs(self._root, rows[self._crossed].toarray("F"), lower=True)[0]
        return np.asarray(last.T @ last - mirrored(negative))

    def _forward(self, vector: Floats) -> Floats:
        """Return L^-1 vector, where H = L L'."""
        x = vector.copy()
        for step in self._steps:
            step.forward(x)
        if self._layout.crossed:
            x[self._crossed] = blas.dtrsv(self._root, x[self._crossed], lower=True)
        return x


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

    def as_sparse(self, blocks: slice) -> tuple[sparse.csr_array, sparse.csr_array]:
        """Return some blocks' L^-1, and their rows of G with a column for every variable."""
        scale, border = self.scale[blocks], self.border[blocks]
        own = np.arange(len(scale) * self.size).reshape(-1, self.size)
        return (
            _sparse_rows(scale, own, own.size),
            _sparse_rows(border, self.later_variables(blocks), self.layout.size),
        )

    @abstractmethod
    def later_variables(self, blocks: slice) -> Ints:
        """Return the variable of each column of G, (blocks, later columns)."""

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
            remainder = _remainder(layout, entries)
            for squares in map_blocks(lambda own: own.T @ own, self._in_runs(self._crossed)):
                remainder -= squares

    def later_variables(self, blocks: slice) -> Ints:
        parts = [
            panel.variables.start
            + owner[:: self.size][blocks, None] * panel.shape[1]
            + np.arange(panel.shape[1])
            for panel, owner, _, _ in self._ancestors
        ]
        crossed = np.arange(self.layout.size - self.layout.crossed, self.layout.size)
        return np.hstack([*parts, np.tile(crossed, (blocks.stop - blocks.start, 1))])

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
            remainder = _remainder(self.layout, inverse)
            runs = zip(self._in_runs(self._crossed), self._in_runs(out[:, nested:]), strict=True)
            list(map_blocks(lambda run: np.matmul(run[0], remainder, out=run[1]), runs))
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

    def _in_runs(self, rows: Floats) -> list[Floats]:
        """Cut the remainder's columns into runs of rows that outweigh their cross products."""
        width = rows.shape[1]
        return [rows[some] for some in cut(len(rows), max(_ENTRIES_AT_ONCE // width, 4 * width))]


class _Compressed(_Step):
    """A panel whose blocks each hold the few columns that they meet.

    A batch that shares columns is spread out over them for one matrix product. A pair of them that
    no block meets may not be stored. It then stands for another entry, and only meets zeros.
    """

    def __init__(self, layout: BlockLayout, number: int, entries: Floats) -> None:
        super().__init__(layout, number, entries)
        self._left, self._right = np.triu_indices(self.border.shape[2])

        def products(batch: Batch) -> tuple[Ints, Floats]:
            if batch.columns is None:
                border = self.border[batch.blocks]
                pairs = border.take(self._left, 2), border.take(self._right, 2)
                return self._pairs(batch).ravel(), np.einsum("bij,bij->bj", *pairs).ravel()
            spread, _, positions = self._shared(batch)
            upper = ~np.tri(len(positions), k=-1, dtype=bool)
            return positions[upper], (spread.T @ spread)[upper]

        for positions, values in self._map_batches(products):
            np.subtract.at(entries, positions, values)

    def later_variables(self, blocks: slice) -> Ints:
        return self._columns[blocks]

    def pass_on(self, own: Floats, x: Floats) -> None:
        np.subtract.at(x, self._columns.ravel(), np.einsum("bi,bij->bj", own, self.border).ravel())

    def collect(self, x: Floats) -> Floats:
        return np.einsum("bij,bj->bi", self.border, x[self._columns])

    def times_inverse(self, inverse: Floats, out: Floats) -> None:
        pair = np.zeros((self.border.shape[2],) * 2, dtype=np.intp)
        pair[self._left, self._right] = pair[self._right, self._left] = np.arange(len(self._left))

        def of_batch(batch: Batch) -> None:
            if batch.columns is None:
                own = inverse.take(self._pairs(batch)).take(pair, axis=1)
                out[batch.blocks] = self.border[batch.blocks] @ own
            else:
                spread, places, positions = self._shared(batch)
                out[batch.blocks] = (spread @ inverse.take(positions)).take(places)

        list(self._map_batches(of_batch))

    @property
    def _columns(self) -> Ints:
        assert self.panel.columns is not None
        return self.panel.columns

    def _map_batches(self, function: Callable[[Batch], _Result]) -> Iterator[_Result]:
        count, batches = 1 + _PAIRS_AT_ONCE // max(len(self._left), 1), []
        for batch in self.panel.batches:
            first, end = batch.blocks.start, batch.blocks.stop
            runs = cut(end - first, count) if batch.columns is None else [slice(0, end - first)]
            batches += [batch._replace(blocks=slice(first + r.start, first + r.stop)) for r in runs]
        return map_blocks(function, batches, n_rows=self.border.size)

    def _pairs(self, batch: Batch) -> Ints:
        """Return where the pairs of each block's columns are stored."""
        columns = self._columns[batch.blocks]
        ends, offsets = self.layout.row_end[columns], self.layout.from_end[columns]
        return ends.take(self._left, 1) - offsets.take(self._right, 1)

    def _shared(self, batch: Batch) -> tuple[Floats, Ints, Ints]:
        """Return G spread out, G's places in that, and the positions of the columns' pairs."""
        blocks, columns, own = batch
        assert columns is not None
        assert own is not None
        spread = np.zeros((len(own) * self.size, len(columns)))
        starts = np.arange(len(spread)).reshape(-1, self.size, 1) * len(columns)
        places = starts + own[:, None]
        spread.ravel()[places] = self.border[blocks]
        upper = self.layout.row_end[columns][:, None] - self.layout.from_end[columns]
        return spread, places, np.where(columns[:, None] <= columns, upper, upper.T)


def dense_column(matrix: Floats | sparse.csc_array, k: int) -> Floats:
    """Return one column as a vector, far sooner than indexing a sparse matrix does."""
    if isinstance(matrix, np.ndarray):
        return matrix[:, k]
    column, stored = np.zeros(matrix.shape[0]), slice(*matrix.indptr[k : k + 2])
    column[matrix.indices[stored]] = matrix.data[stored]
    return column


def _sparse_rows(values: Floats, columns: Ints, n_columns: int) -> sparse.csr_array:
    """Put values (blocks, size, n) in their `columns` (blocks, n), with `size` rows a block."""
    blocks, size, n = values.shape
    entries = values.ravel(), columns.repeat(size, axis=0).ravel(), np.arange(blocks * size + 1) * n
    return sparse.csr_array(entries, (blocks * size, n_columns))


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
