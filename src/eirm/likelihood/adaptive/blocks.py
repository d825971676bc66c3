"""Lay cells out as small rectangles, persons last, so that their arithmetic stays in cache."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Self

import numpy as np
from scipy import sparse

from eirm.arrays import Floats, Ints, Matrix
from eirm.families import Family
from eirm.model.sample import Columns, Sample

_ENTRIES_PER_BLOCK = 32_768
_MOST_RUNS = 8


@dataclass(frozen=True, eq=False)
class Block:
    """Some cells with their rows in slots. An empty slot has no trials.

    Attributes
    ----------
    cells, weights : (cells,)
    type_rows
        The rows of the type matrix that these cells meet, and `fixed` those rows themselves.
    slots : (steps, slots, 1 or cells)
        Each slot's position in `type_rows`.
    y : (steps, slots, cells)
    trials : (slots, cells)
    z : (runs, effects, 1 or cells)
        The random-effect covariates of each run of slots.
    runs : (runs + 1,)
        Where the runs start. A random intercept has one; a continuous slope, one a slot.
    shared
        Whether slot k is row type k for every cell, which makes sums over slots matrix products.
        It is where the cells meet much the same row types.
    """

    cells: Ints
    weights: Floats
    type_rows: Ints
    fixed: Columns
    slots: Ints
    y: Floats
    trials: Floats
    z: Floats
    runs: Ints
    shared: bool

    def part(self, cells: slice) -> Self:
        """Return a view of some of the cells."""
        names = ("cells", "weights", "slots", "y", "trials", "z")
        views: dict[str, Any] = {name: last_axis(getattr(self, name), cells) for name in names}
        return replace(self, **views)

    def repeated(self, times: int) -> Self:
        """Return the cells several times over."""
        names = ["cells", "weights", "y", "trials"] + ["slots"] * (not self.shared)
        names += ["z"] * (self.z.shape[-1] > 1)
        tiled: dict[str, Any] = {name: np.tile(getattr(self, name), times) for name in names}
        return replace(self, **tiled)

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
            np.sum(loglik, axis=0),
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
        return np.array([values[a:b].sum(axis=0) for a, b in pairwise(self.runs)])

    def spread(self, values: Floats) -> Floats:
        """Make (runs, ...) broadcast against (slots, ...)."""
        return values if len(values) == 1 else np.repeat(values, np.diff(self.runs), axis=0)

    def total(self, values: Floats) -> Floats:
        """Sum (steps, slots, cells) by row type, in the order of `type_rows`."""
        if self.shared:
            return values.sum(axis=-1).ravel()
        return np.bincount(self.slots.ravel(), values.ravel(), len(self.type_rows))

    def lift(self, values: Floats) -> Matrix:
        """Turn (steps, slots, n, cells) into X' values for each n and cell, (n cells, columns)."""
        steps, slots, n, cells = values.shape
        if self.shared:
            return values.reshape(steps * slots, -1).T @ self.fixed.values
        places = np.tile(self.slots.transpose(2, 0, 1).ravel(), n)
        starts = np.arange(n * cells + 1) * (steps * slots)
        entries = (values.transpose(2, 3, 0, 1).ravel(), places, starts)
        return sparse.csr_array(entries, (n * cells, len(self.type_rows))) @ self.fixed.values


def last_axis(values: Floats, cells: slice) -> Floats:
    """Take some cells of an array whose last axis is the cells, or 1 for all of them."""
    return values if values.shape[-1] == 1 else values[..., cells]


def lay_out(sample: Sample, fixed: Columns, z: Floats) -> Iterator[Block]:
    """Cut a sample, whose rows are sorted by cell and differ in type within one, into blocks.

    `fixed` is the type matrix, and `z` (row types, effects) holds the random-effect covariates.
    """
    design, row_type = sample.design, sample.design.types.index
    lengths = np.bincount(design.person, minlength=len(sample.weights))
    starts = np.cumsum(lengths) - lengths
    size = np.log2(lengths).astype(int) // 2
    # Neighbours with the same first row type tend to share a booklet and a group. Where many
    # do on a long test, blocks of their own save more in empty slots than they cost in overhead.
    order = np.lexsort((row_type[starts], size))
    cuts = np.flatnonzero(np.diff(size[order]) | np.diff(row_type[starts[order]])) + 1
    rows = np.diff(np.cumsum(lengths[order])[cuts - 1], prepend=0, append=len(row_type))
    worth = (np.minimum(rows[:-1], rows[1:]) > _ENTRIES_PER_BLOCK // 16) & (
        lengths[order[cuts]] > 32
    )
    for alike in np.split(order, cuts[worth | (size[order[cuts]] != size[order[cuts - 1]])]):
        entries = len(sample.y) * int(lengths[alike].max()) * len(alike)
        for cells in np.array_split(alike, min(len(alike), -(-entries // _ENTRIES_PER_BLOCK))):
            yield _block(sample, fixed, z, cells, starts[cells], lengths[cells])


def _block(
    sample: Sample, fixed: Columns, z: Floats, cells: Ints, starts: Ints, lengths: Ints
) -> Block:
    steps, types = len(sample.y), sample.design.types
    cell = np.repeat(np.arange(len(cells)), lengths)
    firsts = np.cumsum(lengths) - lengths
    slot = np.arange(len(cell)) - firsts[cell]
    rows = starts[cell] + slot
    met, local = _distinct(types.index[rows], len(z))
    kind = np.zeros(len(met), dtype=int)
    if (z[met] != z[met[0]]).any():
        kind = np.unique(z[met], axis=0, return_inverse=True)[1].ravel()
        order = np.argsort(kind, kind="stable")
        met, kind, local = met[order], kind[order], np.argsort(order)[local]
    shared = bool(len(met) <= 4 * lengths.max())
    if shared:
        slot, slots = local, np.arange(len(met))[:, None]
    else:
        slots = np.tile(local[firsts], (lengths.max(), 1))
        slots[slot, cell] = local
    y, trials = np.zeros((steps, len(slots) * len(cells))), np.zeros(len(slots) * len(cells))
    place = slot * len(cells) + cell
    y[:, place], trials[place] = sample.y[:, rows], sample.trials[rows]
    if not kind[-1] or (kind[local] == kind[local[firsts]][cell]).all():
        runs, leading = np.array([0, len(slots)]), local[firsts][None]
    else:
        runs = np.arange(len(slots) + 1)
        if shared and kind[-1] < _MOST_RUNS:
            runs = np.searchsorted(kind, np.arange(kind[-1] + 2))
        leading = slots[runs[:-1]]
    type_rows = (met + len(z) * np.arange(steps)[:, None]).ravel()
    return Block(
        cells=cells,
        weights=sample.weights[cells],
        type_rows=type_rows,
        fixed=fixed.rows(type_rows),
        slots=slots + len(met) * np.arange(steps)[:, None, None],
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
