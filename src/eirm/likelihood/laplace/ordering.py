"""The order in which random effects are eliminated, and where each entry of H is stored.

Grouping factors are taken largest first. One becomes a *stage* if, once the earlier stages are
gone, its levels fall into many blocks that do not touch each other: students one by one, then
schools one by one, or the students of a school together after ``school:item``. The factors that
do not split, being really crossed, form one dense *remainder*.

Every block lies inside one block of each later stage, its *ancestors*. So the row of H for a latent
variable is stored as its own block, then each ancestor, then the remainder, all in one flat array.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from eirm.arrays import Ints
from eirm.errors import TooLargeError, listing
from eirm.numerics.partition import Partition

#: The most latent variables in the dense remainder.
MOST_CROSSED = 10_000
#: The most stored entries of H; a fit holds about four such arrays.
MOST_ENTRIES = 200_000_000
#: Passes over a larger panel wait for memory, so it is not stored whole if most of it is zero.
_LARGE_PANEL = 4_000_000
_BLOCKS_IN_A_BATCH = 128


class LatentFactor(NamedTuple):
    """A grouping factor: its name, the level of each row, and its latent dimensions."""

    name: str
    levels: Partition
    dimensions: int


class Batch(NamedTuple):
    """Some blocks of a compressed panel.

    If they meet few later variables between them, these are the `columns`, and `places`
    (blocks, variables met) is where each block's own stand among them. Otherwise both are None.
    """

    blocks: slice
    columns: Ints | None
    places: Ints | None


class Panel(NamedTuple):
    """Consecutive blocks whose rows have one length.

    Attributes
    ----------
    shape
        Blocks, variables in a block, and entries in a row.
    variables, entries
        Their place among all latent variables and in the flat array.
    ancestors
        For each later stage, the block that each variable lies in, and each block's first variable.
    columns : (blocks, later variables met), or None
        If given, rows hold these columns alone, in place of the ancestors and the remainder.
    batches
        Of a panel with `columns`.
    """

    shape: tuple[int, int, int]
    variables: slice
    entries: slice
    ancestors: tuple[tuple[Ints, Ints], ...]
    columns: Ints | None
    batches: list[Batch]


class _Stage(NamedTuple):
    factor: int
    block: Ints  # of each level
    blocks: int
    size: int  # latent variables in the largest block; smaller ones are padded


class BlockLayout:
    """A numbering of the latent variables, and the storage of the upper triangle of H.

    Attributes
    ----------
    variables
        For each factor, the number of each latent variable (dimensions, levels).
    size, entries
        How many variables, padding included, and how many stored entries there are.
    panels
        All but the remainder, in order of elimination.
    crossed
        The size of the remainder, whose variables and entries come last.
    row_end, from_end : (size,)
        Outside compressed panels, entry (i, j) with i <= j is at ``row_end[i] - from_end[j]``.
    diagonal : (size,)
        Where the diagonal of H is.
    """

    def __init__(self, factors: Sequence[LatentFactor]) -> None:
        stages, crossed = _split_up(factors)
        stages, ancestors = _sort_blocks(factors, stages)
        self.crossed = sum(factors[k].levels.size * factors[k].dimensions for k in crossed)
        _check_size(self.crossed, MOST_CROSSED, "crossed effects", [factors[k] for k in crossed])
        widths = np.cumsum([self.crossed, *(stage.size for stage in stages[::-1])])[:0:-1].tolist()
        self.variables, self.size = _number(factors, stages, crossed)
        shapes = [(s.blocks, s.size, width) for s, width in zip(stages, widths, strict=True)]
        plans: list[tuple] = list(zip(shapes, ancestors, [None] * len(stages), strict=True))
        self._met: tuple[Ints, Ints, int] | None = None
        if stages and _meets_few(factors, stages[0], widths[0]):
            plans[:1] = self._compress(factors, stages[0])
        self.panels = _place(plans)
        stored = self.panels[-1].entries.stop if stages else 0
        self.entries = stored + self.crossed**2
        _check_size(self.entries, MOST_ENTRIES, "entries in its matrix", factors)
        self._index_rows([panel.shape for panel in self.panels] + [(1, *[self.crossed] * 2)])

    def position(self, first: Ints, second: Ints) -> Ints:
        """Return where the entry of each pair of variables is stored."""
        low, high = np.minimum(first, second), np.maximum(first, second)
        positions = self.row_end[low]
        positions -= self.from_end[high]
        if self._met is not None:
            keys, ends, size = self._met
            few = (low < len(ends) * size) & (high >= len(ends) * size)
            low, high = low[few], high[few]
            place = np.searchsorted(keys, low // size * self.size + high)
            positions[few] = self.row_end[low] - ends[low // size] + place
        return positions

    def _index_rows(self, shapes: list[tuple]) -> None:
        self.row_end = np.concatenate([np.full(b * m, width) for b, m, width in shapes]).cumsum()
        self.from_end = np.concatenate([np.tile(w - np.arange(m), b) for b, m, w in shapes])
        self.diagonal = self.row_end - self.from_end

    def _compress(self, factors: Sequence[LatentFactor], stage: _Stage) -> list[tuple]:
        """Keep only the columns that each first block meets; equal counts make one panel."""
        own = factors[stage.factor].levels
        met = sparse.csr_array((own.size, self.size), dtype=bool)
        for k, factor in enumerate(factors):
            for numbers in self.variables[k] if k != stage.factor else ():
                where = own.index, numbers[factor.levels.index]
                met += sparse.csr_array((np.ones(len(own.index), dtype=bool), where), met.shape)
        # Blocks with one last column tend to share a booklet, and with one first column a school.
        met.sort_indices()
        padded = np.append(met.indices, 0)  # a block may meet nothing
        first, last = padded[met.indptr[:-1]], padded[met.indptr[1:] - 1]
        order = np.lexsort((first, last, np.diff(met.indptr)))
        met = met[order].sorted_indices()
        self.variables[stage.factor] = (
            np.argsort(order) * stage.size + np.arange(stage.size)[:, None]
        )
        counts, columns = np.diff(met.indptr), met.indices.astype(np.intp)
        keys = np.repeat(np.arange(own.size) * self.size, counts) + columns
        self._met = keys, met.indptr[1:], stage.size
        lengths, blocks = np.unique(counts, return_counts=True)
        pieces = np.split(columns, np.cumsum(lengths * blocks)[:-1])
        return [
            ((count, stage.size, stage.size + length), (), piece.reshape(count, length))
            for length, count, piece in zip(lengths.tolist(), blocks.tolist(), pieces, strict=True)
        ]


def _split_up(factors: Sequence[LatentFactor]) -> tuple[list[_Stage], list[int]]:
    """Choose the stages, and the factors that are left for the remainder."""
    stages: list[_Stage] = []
    crossed = []
    for k in np.argsort([-f.levels.size * f.dimensions for f in factors], kind="stable").tolist():
        levels = factors[k].levels
        block = np.arange(levels.size)
        if stages and not _nested(factors[stages[-1].factor].levels, stages[-1].block, levels):
            block = _components(factors[stages[-1].factor].levels, stages[-1].block, levels)
        sizes = np.bincount(block)
        if 4 * len(sizes) * int(sizes.max()) ** 2 < levels.size**2:
            stages.append(_Stage(k, block, len(sizes), int(sizes.max()) * factors[k].dimensions))
        else:
            crossed.append(k)
    return stages, crossed


def _nested(earlier: Partition, block: Ints, levels: Partition) -> bool:
    return Partition(earlier.spread(block), int(block.max()) + 1).within(levels)


def _components(earlier: Partition, block: Ints, levels: Partition) -> Ints:
    """Number the sets of levels that blocks of the stage before tie together."""
    one_level = np.zeros(earlier.size, dtype=np.intp)
    one_level[block] = levels.index[earlier.examples()]
    anchors = Partition(earlier.spread(one_level[block]), levels.size)
    edges = anchors.meet(levels).examples()
    where = anchors.index[edges], levels.index[edges]
    ties = sparse.csr_array((np.ones(len(edges)), where), (levels.size, levels.size))
    return connected_components(ties, directed=False)[1]


def _sort_blocks(
    factors: Sequence[LatentFactor], stages: list[_Stage]
) -> tuple[list[_Stage], list[tuple[Ints, ...]]]:
    """Renumber blocks so that those with a common ancestor are neighbours; find the ancestors."""
    stages = stages.copy()
    ancestors: list[tuple[Ints, ...]] = [()] * len(stages)
    for k in range(len(stages) - 2, -1, -1):
        stage, above = stages[k], stages[k + 1]
        parent = np.zeros(stage.blocks, dtype=np.intp)
        rows = factors[stage.factor].levels.examples()
        parent[stage.block] = above.block[factors[above.factor].levels.index[rows]]
        order = np.argsort(parent, kind="stable")
        stages[k] = stage._replace(block=np.argsort(order)[stage.block])
        ancestors[k] = (parent[order], *(higher[parent[order]] for higher in ancestors[k + 1]))
    return stages, ancestors


def _number(
    factors: Sequence[LatentFactor], stages: list[_Stage], crossed: list[int]
) -> tuple[list[Ints], int]:
    variables: list[Ints] = [np.zeros(0, dtype=np.intp)] * len(factors)
    start = 0
    sizes = [(k, factors[k].levels.size, factors[k].dimensions) for k in crossed]
    for stage in stages + [_Stage(k, np.zeros(n, dtype=np.intp), 1, n * r) for k, n, r in sizes]:
        order = np.argsort(stage.block, kind="stable")
        place, blocks = np.empty_like(order), stage.block[order]
        place[order] = np.arange(len(order)) - np.searchsorted(blocks, blocks)
        dimensions = factors[stage.factor].dimensions
        first = start + stage.block.astype(np.intp) * stage.size + place * dimensions
        variables[stage.factor] = first + np.arange(dimensions)[:, None]
        start += stage.blocks * stage.size
    return variables, start


def _meets_few(factors: Sequence[LatentFactor], stage: _Stage, width: int) -> bool:
    """Tell whether first blocks meet so few later variables that single entries beat BLAS."""
    own = factors[stage.factor].levels
    if width < 40:
        return False
    others = [factor for k, factor in enumerate(factors) if k != stage.factor]
    rows = np.bincount(own.index).astype(float)
    met = sum(f.dimensions * (1 if own.within(f.levels) else rows) for f in others)
    entries = stage.blocks * stage.size * width
    mostly_zero = np.mean(met) < width / (2 if entries > MOST_ENTRIES / 4 else 3)
    is_quicker = _cost_by_pairs(float(np.mean(np.square(met)))) < _dense_cost(stage.size, width)
    return bool(is_quicker or (entries > _LARGE_PANEL and mostly_zero))


def _cost_by_pairs(pairs: float) -> float:
    """Return about the nanoseconds that it takes to reach so many stored entries one by one."""
    return 12 * pairs


def _dense_cost(size: int, width: int) -> float:
    """Return the same for the matrix products of a block with so many columns."""
    return size * (width**2 / 15 + 10 * width)


def _batches(columns: Ints, size: int) -> list[Batch]:
    """Cut a compressed panel up, and find the batches that matrix products serve best."""
    batches: list[Batch] = []
    for start in range(0, len(columns), _BLOCKS_IN_A_BATCH):
        own = columns[start : start + _BLOCKS_IN_A_BATCH]
        met, end = np.unique(own), start + len(own)
        together = len(own) * _dense_cost(size, len(met)) + _cost_by_pairs(len(met) ** 2)
        if together < len(own) * _cost_by_pairs(own.shape[1] ** 2):
            batches.append(
                Batch(slice(start, end), met, np.searchsorted(met, own).astype(np.int32))
            )
            continue
        first = batches.pop().blocks.start if batches and batches[-1].columns is None else start
        batches.append(Batch(slice(first, end), None, None))
    return batches


def _place(plans: list[tuple]) -> list[Panel]:
    panels, variable, entry = [], 0, 0
    for shape, ancestors, columns in plans:
        count = shape[0] * shape[1]
        places = slice(variable, variable + count), slice(entry, entry + count * shape[2])
        owners = [np.repeat(blocks, shape[1]) for blocks in ancestors]
        runs = tuple((owner, np.flatnonzero(np.diff(owner, prepend=-1))) for owner in owners)
        batches = [] if columns is None else _batches(columns, shape[1])
        panels.append(Panel(shape, *places, runs, columns, batches))
        variable, entry = places[0].stop, places[1].stop
    return panels


def _check_size(size: int, limit: int, what: str, factors: Sequence[LatentFactor]) -> None:
    if size > limit:
        raise TooLargeError(
            f"With {listing(factor.name for factor in factors)} the model has {size:,} {what}, "
            f"and the limit is {limit:,}. Drop a random term or slope, or fit part of the data. "
            "If a factor is nested in another, give its levels their own labels, as (1|a/b) does."
        )
