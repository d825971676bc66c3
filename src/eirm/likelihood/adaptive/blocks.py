"""Lay cells out as small rectangles, persons last, so that their arithmetic stays in cache."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from math import ceil
from typing import Self, TypeVar

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from eirm.arrays import Floats, Ints, Matrix, sum_by
from eirm.families import Family
from eirm.model.sample import Columns, Sample
from eirm.numerics.threads import cut, map_blocks

_ENTRIES_PER_BLOCK = 131_072
_MOST_RUNS = 8
#: On a shorter test, a block for each booklet costs more in overhead than it saves in empty slots.
_LONG_TEST = 32
#: So it does for a booklet with fewer rows.
_LARGE_BOOKLET = 2_048

_Number = TypeVar("_Number", bound=np.generic)


@dataclass(frozen=True, eq=False)
class CellBlock:
    """Some cells with their rows in slots. An empty slot has no trials.

    Attributes
    ----------
    cells, weights : (cells,)
    type_rows
        The rows of the type matrix that these cells meet, and `fixed` those rows themselves.
    slots : (steps, slots, 1 or cells)
        Each slot's position in `type_rows`.
    rows : (slots, cells)
        Each slot's row of the sample. An empty slot has the row after the last.
    y : (steps, slots, cells)
    trials : (slots, cells)
    z : (runs, effects, 1 or cells)
        The random-effect covariates of each run of slots.
    runs : (runs + 1,)
        Where the runs start. A random intercept has one; a continuous slope, one a slot.
    shared
        Whether slot k is row type k for every cell, which makes sums over slots matrix products.
        It is where the cells meet much the same row types.
    covariates : (covariates, steps, slots, cells) or None
        Those that each response has to itself, and that `fixed` therefore leaves out.
    offset : (steps, slots, cells) or None
        Likewise.
    """

    cells: Ints
    weights: Floats
    type_rows: Ints
    fixed: Columns
    slots: Ints
    rows: Ints
    y: Floats
    trials: Floats
    z: Floats
    runs: Ints
    shared: bool
    covariates: Floats | None = None
    offset: Floats | None = None

    def part(self, cells: slice) -> Self:
        """Return a view of some of the cells."""
        return replace(
            self,
            cells=self.cells[cells],
            weights=self.weights[cells],
            slots=last_axis(self.slots, cells),
            rows=self.rows[:, cells],
            y=self.y[..., cells],
            trials=self.trials[:, cells],
            z=last_axis(self.z, cells),
            covariates=None if self.covariates is None else self.covariates[..., cells],
            offset=None if self.offset is None else self.offset[..., cells],
        )

    def repeated(self, times: int) -> Self:
        """Return the cells several times over."""
        return replace(
            self,
            cells=np.tile(self.cells, times),
            weights=np.tile(self.weights, times),
            slots=self.slots if self.shared else np.tile(self.slots, times),
            rows=np.tile(self.rows, times),
            y=np.tile(self.y, times),
            trials=np.tile(self.trials, times),
            z=self.z if self.z.shape[-1] == 1 else np.tile(self.z, times),
            covariates=None if self.covariates is None else np.tile(self.covariates, times),
            offset=None if self.offset is None else np.tile(self.offset, times),
        )

    def evaluate(self, family: Family, base: Floats, shift: Floats) -> tuple[Floats, ...]:
        """Return `Family.at_nodes` for base (steps, slots, cells), shift (runs, nodes, cells)."""
        base, y, trials = base[:, :, None], self.y[:, :, None], self.trials[:, None]
        if len(shift) in (1, len(trials)):
            return family.at_nodes(base, shift, y, trials)
        loglik, score, information = zip(
            *(
                family.at_nodes(base[:, a:b], shift[k : k + 1], y[:, a:b], trials[a:b])
                for k, (a, b) in enumerate(pairwise(self.runs))
            ),
            strict=True,
        )
        return (
            sum(loglik[1:], loglik[0]),
            np.concatenate(score, axis=1),
            np.concatenate(information, axis=2),
        )

    def pool(self, values: Floats, step_axes: int = 1) -> Floats:
        """Sum (steps, slots, ...) over steps and within runs, giving (runs, ...)."""
        values = values.reshape(-1, *values.shape[step_axes:])
        values = values[0] if len(values) == 1 else values.sum(axis=0)
        if len(self.z) == len(values):
            return values
        if len(self.z) == 1:
            return values.sum(axis=0, keepdims=True)
        return np.stack([values[a:b].sum(axis=0) for a, b in pairwise(self.runs)])

    def spread(self, values: Floats) -> Floats:
        """Make (runs, ...) broadcast against (slots, ...)."""
        if len(values) in (1, len(self.trials)):
            return values
        return np.repeat(values, np.diff(self.runs), axis=0)

    def total(self, values: Floats) -> Floats:
        """Sum (steps, slots, cells) by row type, in the order of `type_rows`."""
        if self.shared:
            return values.sum(axis=-1).ravel()
        return sum_by(self.slots.ravel(), values.ravel(), len(self.type_rows))

    def lift(self, values: Floats) -> Matrix:
        """Turn (steps, slots, n, cells) into X' values for each n and cell, (n cells, columns)."""
        steps, slots, n, cells = values.shape
        if self.shared:
            return values.reshape(steps * slots, -1).T @ self.fixed.values
        places = np.tile(self.slots.transpose(2, 0, 1).ravel(), n)
        starts = np.arange(n * cells + 1) * (steps * slots)
        entries = (values.transpose(2, 3, 0, 1).ravel(), places, starts)
        return sparse.csr_array(entries, (n * cells, len(self.type_rows))) @ self.fixed.values


def last_axis(values: NDArray[_Number], cells: slice) -> NDArray[_Number]:
    """Take some cells of an array whose last axis is the cells, or 1 for all of them."""
    return values if values.shape[-1] == 1 else values[..., cells]


def lay_out(sample: Sample, fixed: Columns, z: Floats, packed: bool = False) -> Iterator[CellBlock]:
    """Cut a sample, whose rows are sorted by cell and differ in type within one, into blocks.

    `fixed` is the type matrix, and `z` (row types, effects) holds the random-effect covariates.
    `packed` blocks have the fewest empty slots, for a caller that needs no sums by row type.
    """
    design, row_type = sample.design, sample.design.types.index
    lengths = design.rows_by_person.sizes()
    starts = np.cumsum(lengths) - lengths
    # Cells whose lengths differ by more than a factor of four never share a block.
    size = np.log2(lengths).astype(int) // 2
    # Neighbours with the same first row type tend to share a booklet and a group. Where many
    # do on a long test, blocks of their own save more in empty slots than they cost in overhead.
    order = np.lexsort((row_type[starts], size))
    if packed:
        order = np.argsort(lengths, kind="stable")
    new_type = np.diff(row_type[starts[order]]) * (not packed)
    cuts = np.flatnonzero(np.diff(size[order]) | new_type) + 1
    rows = np.diff(np.cumsum(lengths[order])[cuts - 1], prepend=0, append=len(row_type))
    both_large = np.minimum(rows[:-1], rows[1:]) > _LARGE_BOOKLET
    # In an adaptive test, those who start alike do not end alike.
    ends_alike = np.diff(row_type[(starts + lengths - 1)[order]], append=-1) == 0
    firsts = np.append(0, cuts)
    is_booklet = 4 * np.add.reduceat(ends_alike, firsts) > np.diff(firsts, append=len(order))
    new_booklet = both_large & is_booklet[1:] & (lengths[order[cuts]] > _LONG_TEST)
    new_size = size[order[cuts]] != size[order[cuts - 1]]
    members, most_entries = [], _ENTRIES_PER_BLOCK
    if packed:  # that caller gives each thread whole blocks
        most_entries = min(most_entries, max(sample.y.size // 3, most_entries // 4))
    for similar in np.split(order, cuts[new_booklet | new_size]):
        at_once = ceil(most_entries / (len(sample.y) * int(lengths[similar].max())))
        members += [similar[some] for some in cut(len(similar), at_once)]
    return map_blocks(
        lambda cells: _block(sample, fixed, z, cells, starts[cells], lengths[cells], packed),
        members,
    )


def _block(
    sample: Sample,
    fixed: Columns,
    z: Floats,
    cells: Ints,
    starts: Ints,
    lengths: Ints,
    packed: bool,
) -> CellBlock:
    steps, types = len(sample.y), sample.design.types
    cell = np.repeat(np.arange(len(cells)), lengths)
    firsts = np.cumsum(lengths) - lengths
    slot = np.arange(len(cell)) - firsts[cell]
    rows = starts[cell] + slot
    met, local = _distinct(types.index[rows], len(z))
    # Row types with the same random-effect covariates are put side by side, to form runs.
    z_row = np.zeros(len(met), dtype=int)
    if (z[met] != z[met[0]]).any():
        z_row = np.unique(z[met], axis=0, return_inverse=True)[1].ravel()
        order = np.argsort(z_row, kind="stable")
        met, z_row, local = met[order], z_row[order], np.argsort(order)[local]
    # Shared slots are also what puts the rows with equal random-effect covariates into runs.
    shared = bool(len(met) <= (1 if packed and not z_row[-1] else 4) * lengths.max())
    if shared:
        slot, slots = local, np.arange(len(met))[:, None]
    else:
        slots = np.tile(local[firsts], (lengths.max(), 1))
        slots[slot, cell] = local
    y, trials = np.zeros((steps, len(slots) * len(cells))), np.zeros(len(slots) * len(cells))
    place = slot * len(cells) + cell
    y[:, place], trials[place] = sample.y[:, rows], sample.trials[rows]
    source = np.full(len(trials), len(sample.trials))
    source[place] = rows
    constant_in_cells = not z_row[-1] or (z_row[local] == z_row[local[firsts]][cell]).all()
    if constant_in_cells:
        runs, leading = np.array([0, len(slots)]), local[firsts][None]
    else:
        runs = np.arange(len(slots) + 1)
        if shared and z_row[-1] < _MOST_RUNS:
            runs = np.searchsorted(z_row, np.arange(z_row[-1] + 2))
        leading = slots[runs[:-1]]
    type_rows = (met + len(z) * np.arange(steps)[:, None]).ravel()
    return CellBlock(
        cells=cells,
        weights=sample.weights[cells],
        type_rows=type_rows,
        fixed=fixed.rows(type_rows),
        slots=slots + len(met) * np.arange(steps)[:, None, None],
        rows=source.reshape(-1, len(cells)),
        y=y.reshape(steps, -1, len(cells)),
        trials=trials.reshape(-1, len(cells)),
        z=np.ascontiguousarray(z[met[leading]].transpose(0, 2, 1)),
        runs=runs,
        shared=shared,
    )


def _distinct(values: Ints, bound: int) -> tuple[Ints, Ints]:
    """Return the sorted distinct values, all below `bound`, and each value's place in them."""
    if bound > len(values):
        return np.unique(values, return_inverse=True)
    seen = np.bincount(values, minlength=bound) > 0
    return np.flatnonzero(seen), (np.cumsum(seen) - 1)[values]
