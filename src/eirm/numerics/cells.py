"""Arrays of persons by items that hold only the filled cells, where those are few.

`Cells` is a NumPy array or a `SparseCells`, and most code need not know which. Comparisons,
arithmetic, products, `take`, and sums and extremes keep a sparse array sparse. Square brackets
give a NumPy array, so they are for a block or a column; `subset` is for the rest.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import DTypeLike, NDArray

from eirm.arrays import Ints, Numbers
from eirm.numerics.codes import runs_of

if TYPE_CHECKING:
    from scipy.sparse import csr_array

#: A full array is kept as long as it takes at most this many bytes for each filled cell.
MOST_BYTES_PER_CELL = 20


@dataclass(frozen=True, eq=False)
class FilledCells:
    """The `person` and `item` (filled,) of the cells that are held, in row order."""

    shape: tuple[int, int]
    person: Ints
    item: Ints

    @cached_property
    def lengths(self) -> Ints:
        """(persons,): how many cells each person has."""
        return np.bincount(self.person, minlength=self.shape[0])

    @cached_property
    def places(self) -> Ints:
        """(filled,): each cell's place in the flattened array."""
        return self.person * self.shape[1] + self.item

    def equals(self, other: "FilledCells") -> bool:
        """Tell whether both hold the same cells."""
        return self is other or (
            self.shape == other.shape and np.array_equal(self.places, other.places)
        )


@dataclass(frozen=True, eq=False)
class SparseCells(NDArrayOperatorsMixin):
    """A read-only array (persons, items) with `values` in its `filled` cells and `empty` elsewhere.

    >>> scores = from_cells(np.array([1, 0]), np.array([7, 30]), np.int8([1, 0]), -1, (2, 40))
    >>> (scores >= 0).sum(axis=1).tolist(), scores[:, 7].tolist()
    ([1, 1], [-1, 1])
    """

    filled: FilledCells
    values: NDArray[Any]
    empty: np.generic
    ndim = 2

    @property
    def shape(self) -> tuple[int, int]:
        """(persons, items)"""
        return self.filled.shape

    @property
    def size(self) -> int:
        """The number of cells, filled or not."""
        return self.shape[0] * self.shape[1]

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the values."""
        return self.values.dtype

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        full = np.full(self.shape, self.empty, dtype)
        full[self.filled.person, self.filled.item] = self.values
        return full

    def __getitem__(self, key: Any) -> NDArray[Any]:
        if isinstance(key, SparseCells):
            return self[key.nonzero()]
        rows, columns = key if isinstance(key, tuple) else (key, slice(None))
        persons, items = np.arange(self.shape[0])[rows], np.arange(self.shape[1])[columns]
        if not isinstance(rows, slice) and not isinstance(columns, slice):
            return self._at(persons * self.shape[1] + items)
        block = self if _is_whole(rows) else self.take(persons.ravel(), axis=0)
        block = block if _is_whole(columns) else block.take(items.ravel(), axis=1)
        return np.asarray(block).reshape(persons.shape + items.shape)

    def _at(self, places: Ints) -> NDArray[Any]:
        if not len(self.values):
            return np.full(np.shape(places), self.empty)
        nearest = self.filled.places[:-1].searchsorted(places)
        return np.where(self.filled.places[nearest] == places, self.values[nearest], self.empty)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if "out" in options and isinstance(options["out"][0], SparseCells):
            del options["out"]  # `a &= b` then names a new array
        if ufunc is np.matmul and not options:
            return self._product(*inputs)
        if method == "__call__" and ufunc.signature is None and "out" not in options:
            parts = [self._split(operand) for operand in inputs]
            if None not in parts:
                empty = np.ravel(ufunc(*(part[1] for part in parts if part), **options))
                if (empty == empty[0]).all():
                    values = ufunc(*(part[0] for part in parts if part), **options)
                    return SparseCells(self.filled, values, empty[0])
        full = (np.asarray(x) if isinstance(x, SparseCells) else x for x in inputs)
        return getattr(ufunc, method)(*full, **options)

    def _product(self, left: Any, right: Any) -> NDArray[Any]:
        """Multiply by a NumPy array on either side."""
        from scipy.sparse import csr_array  # slow to load, and only sparse designs need it

        dtype = np.result_type(left.dtype, right.dtype)
        starts = np.append(0, self.filled.lengths.cumsum())
        excess = self.values.astype(dtype) - self.empty
        matrix = csr_array((excess, self.filled.item, starts), self.shape)
        if left is self:
            return matrix @ right + self.empty * right.sum(axis=0, dtype=dtype)
        return left @ matrix + self.empty * left.sum(axis=-1, dtype=dtype, keepdims=True)

    def _split(self, operand: Any) -> tuple[Any, Any] | None:
        """Return an operand in this array's filled cells and in its empty ones, if they part so."""
        if isinstance(operand, SparseCells):
            return (operand.values, operand.empty) if operand.filled.equals(self.filled) else None
        if np.ndim(operand) == 0:
            return operand, operand
        if np.ndim(operand) > 2 or not self.size:
            return None
        return np.broadcast_to(operand, self.shape)[self.filled.person, self.filled.item], operand

    def astype(self, dtype: DTypeLike) -> "SparseCells":
        """Return the array with values of another type."""
        return SparseCells(self.filled, self.values.astype(dtype), self.empty.astype(dtype))

    def take(self, positions: Ints, axis: int) -> "SparseCells":
        """Return some persons (`axis` 0) or items (1)."""
        filled = self.filled
        if axis == 0:
            at, person = runs_of(filled.lengths, positions)
            chosen = FilledCells((len(positions), self.shape[1]), person, filled.item[at])
            return SparseCells(chosen, self.values[at], self.empty)
        # An item may be taken several times.
        times = np.bincount(positions, minlength=self.shape[1])
        at = np.flatnonzero((times > 0)[filled.item])
        rank, source = runs_of(times, filled.item[at])
        at, item = at[source], np.argsort(positions, kind="stable")[rank]
        shape = self.shape[0], len(positions)
        return _in_row_order(filled.person[at], item, self.values[at], self.empty, shape)

    def nonzero(self) -> tuple[Ints, ...]:
        """Return the persons and items of the cells that are not zero, in row order."""
        if self.empty:
            return np.asarray(self).nonzero()
        at = np.flatnonzero(self.values)
        return self.filled.person[at], self.filled.item[at]

    def sum(self, axis: int | None = None, dtype: DTypeLike | None = None) -> Any:
        """Add up all cells, each item's (`axis` 0) or each person's (1)."""
        dtype = self.values[:0].sum(dtype=dtype).dtype
        if axis is None:
            of_empty = dtype.type(self.size - len(self.values)) * self.empty
            return self.values.sum(dtype=dtype) + of_empty
        owner, n_empty = self._along(axis)
        return (np.bincount(owner, self.values, len(n_empty)) + n_empty * self.empty.item()).astype(
            dtype
        )

    def max(self, axis: int | None = None) -> Any:
        """Return the largest value: of all, of each item (`axis` 0) or of each person (1)."""
        return self._extreme(np.maximum, axis)

    def min(self, axis: int | None = None) -> Any:
        """Return the smallest value, as `max` does the largest."""
        return self._extreme(np.minimum, axis)

    def any(self, axis: int | None = None) -> Any:
        """Tell whether any cell is not zero."""
        return self.astype(bool).max(axis)

    def all(self, axis: int | None = None) -> Any:
        """Tell whether no cell is zero."""
        return self.astype(bool).min(axis)

    def _extreme(self, choose: np.ufunc, axis: int | None) -> Any:
        if axis is None:
            has_empty = len(self.values) < self.size
            return choose.reduce(self.values, initial=self.empty if has_empty else self.values[0])
        owner, n_empty = self._along(axis)
        extremes = np.full(len(n_empty), self.empty)
        extremes[owner] = self.values
        extremes[n_empty > 0] = self.empty
        choose.at(extremes, owner, self.values)
        return extremes

    def _along(self, axis: int) -> tuple[Ints, Ints]:
        """Return each filled cell's item (`axis` 0) or person (1), and how many each has empty."""
        owner = self.filled.person if axis else self.filled.item
        return owner, self.shape[axis] - np.bincount(owner, minlength=self.shape[1 - axis])


Cells: TypeAlias = NDArray[Any] | SparseCells


def from_cells(
    person: Ints, item: Ints, values: NDArray[Any], empty: float, shape: tuple[int, int]
) -> Cells:
    """Lay out `values` (cells,) as (persons, items). Of a cell given twice, one value is kept."""
    if _are_few(len(values), shape, values.dtype):
        return _in_row_order(person, item, values, values.dtype.type(empty), shape)
    full = np.full(shape, empty, values.dtype)
    full[person, item] = values
    return full


def compact(cells: Cells, empty: int) -> Cells:
    """Return an array in the form that suits the number of its cells that are not `empty`."""
    if isinstance(cells, SparseCells):
        suits = cells.empty == empty and _are_few(len(cells.values), cells.shape, cells.dtype)
        return cells if suits else np.asarray(cells)
    n_filled = 0
    for _, block in blocks(cells):
        n_filled += count(block != empty)
        if not _are_few(n_filled, cells.shape, cells.dtype):
            return cells
    person, item = np.nonzero(cells != empty)
    return from_cells(person, item, cells[person, item], empty, cells.shape)


def subset(cells: Cells, persons: Ints | None, items: Ints | None) -> Cells:
    """Take some persons and items, by position; None takes all."""
    cells = cells if persons is None else cells.take(persons, axis=0)
    return cells if items is None else cells.take(items, axis=1)


def with_items(cells: Cells, items: Ints, new: Cells) -> Cells:
    """Return a copy of `cells` with ``new`` (persons, len(items)) in place of those `items`."""
    if not (isinstance(cells, SparseCells) and isinstance(new, SparseCells)):
        full = np.array(cells)
        full[:, items] = new
        return full
    kept = ~np.isin(cells.filled.item, items)
    return _in_row_order(
        np.append(cells.filled.person[kept], new.filled.person),
        np.append(cells.filled.item[kept], items[new.filled.item]),
        np.append(cells.values[kept], new.values),
        cells.empty,
        cells.shape,
    )


def changed(cells: Cells, function: Callable[[NDArray[Any], Ints, Ints], NDArray[Any]]) -> Cells:
    """Return ``function(value, person, item)`` of each cell. All empty cells must fare alike."""
    if isinstance(cells, SparseCells):
        values = function(cells.values, cells.filled.person, cells.filled.item)
        corner = np.zeros(1, dtype=np.intp)
        empty = function(np.array([cells.empty]), corner, corner)[0]
        return SparseCells(cells.filled, values, empty)
    return function(cells, np.arange(len(cells))[:, None], np.arange(cells.shape[1]))


def blockwise(
    cells: Cells, function: Callable[[slice], NDArray[Any]], entries: int = 1_000_000
) -> Cells:
    """Join ``function(persons)`` (persons, items) over runs of persons.

    Where `cells` is sparse, so is the result, with -1 in the same empty cells.
    """
    runs = row_chunks(cells, entries)
    if not isinstance(cells, SparseCells):
        return np.concatenate([function(persons) for persons in runs])
    filled, parts = cells.filled, []
    for persons in runs:
        own = slice(*filled.person.searchsorted([persons.start, persons.stop]))
        parts.append(function(persons)[filled.person[own] - persons.start, filled.item[own]])
    return SparseCells(filled, np.concatenate(parts), parts[0].dtype.type(-1))


def row_chunks(matrix: Cells, entries: int = 131_072) -> Iterator[slice]:
    """Cut the rows of a matrix into runs of about `entries` entries."""
    size = max(1, entries // matrix.shape[1])
    return (slice(k, min(k + size, len(matrix))) for k in range(0, len(matrix), size))


def blocks(
    cells: Cells, entries: int = 131_072, persons: Ints | None = None
) -> Iterator[tuple[slice, Cells]]:
    """Yield runs of all persons, or of `persons`, each with its cells.

    A run has about `entries` cells, so that a copy stays in cache. A sparse array is one run.
    """
    n_persons = len(cells if persons is None else persons)
    if isinstance(cells, SparseCells):
        yield slice(0, n_persons), subset(cells, persons, None)
        return
    size = max(1, entries // cells.shape[1])
    for run in (slice(start, start + size) for start in range(0, n_persons, size)):
        yield run, cells[run] if persons is None else cells.take(persons[run], axis=0)


def given_responses(scores: Cells, persons: Ints) -> "csr_array":
    """Return the scores of some `persons` (persons, items), with an entry for each, even a 0."""
    from scipy import sparse

    parts = []
    for _, block in blocks(scores, persons=persons):
        given = block >= 0
        starts, item = np.append(0, given.sum(axis=1).cumsum()), given.nonzero()[1]
        entries = block[given], item.astype(np.int32), starts.astype(np.int32)
        parts.append(sparse.csr_array(entries, shape=block.shape))
    return parts[0] if len(parts) == 1 else sparse.vstack(parts, format="csr")


def person_sums(cells: Cells, weights: Numbers) -> NDArray[Any]:
    """Return ``cells @ weights`` (persons,), without a copy of the cells in the weights' type."""
    return (
        cells @ weights if isinstance(cells, SparseCells) else np.einsum("pi,i->p", cells, weights)
    )


def item_sums(weights: Numbers, cells: Cells) -> NDArray[Any]:
    """Return ``weights @ cells`` (items,), as sparingly as `person_sums`."""
    if isinstance(cells, SparseCells):
        return weights @ cells
    return np.einsum("p,pi->i", weights, cells)


def count(marked: Cells) -> int:
    """Count the cells that are true."""
    return int(marked.sum() if isinstance(marked, SparseCells) else np.count_nonzero(marked))


def _are_few(n_filled: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> bool:
    return shape[0] * shape[1] * dtype.itemsize > MOST_BYTES_PER_CELL * n_filled


def _in_row_order(
    person: Ints, item: Ints, values: NDArray[Any], empty: np.generic, shape: tuple[int, int]
) -> SparseCells:
    person, item = person.astype(np.intp, copy=False), item.astype(np.intp, copy=False)
    places = person * shape[1] + item
    if (places[1:] <= places[:-1]).any():
        order = np.argsort(places, kind="stable")
        order = order[np.diff(places[order], append=-1) != 0]
        person, item, values = person[order], item[order], values[order]
    return SparseCells(FilledCells(shape, person, item), values, empty)


def _is_whole(index: object) -> bool:
    return isinstance(index, slice) and index == slice(None)
