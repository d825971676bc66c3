"""Take the covariates that each response has to itself out of the row types.

A response time makes every row a type of its own. Without it few types remain, which the cells
share, so that sums over slots are matrix products again. The covariate is kept slot by slot.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from eirm.arrays import Bools, Floats, Ints
from eirm.formula.design import Part
from eirm.likelihood.adaptive.blocks import CellBlock
from eirm.model.sample import Sample, dense, type_offsets
from eirm.numerics.codes import Codes, distinct_rows, example_rows, value_codes
from eirm.numerics.hashing import generic_values, mix

#: Fewer row types cost little as they are.
_FEWEST_TYPES = 1_000
#: Columns are judged on so many row types.
_JUDGED_TYPES = 256
#: A continuous column has more values among them, so it also has few zeros.
_MOST_LEVELS = 24
#: The row types must become this many times fewer.
_LEAST_GAIN = 4


@dataclass(frozen=True, eq=False)
class RowCovariates:
    """What was taken out of the row types of a sample.

    Attributes
    ----------
    at : (covariates,)
        Their columns in the design.
    values : (covariates, steps, old types)
    offset : (steps, old types), or None if it is zero
    z : (effects, old types), or None if the remaining types tell it
    old_type : (rows,)
    example : (remaining types,)
        An old type of each.
    """

    at: Ints
    values: Floats
    offset: Floats | None
    z: Floats | None
    old_type: Ints
    example: Ints

    def added_to(self, block: CellBlock) -> CellBlock:
        """Return a block of the remaining types with each slot's own values."""
        # An empty slot gets the values of a real row, under which its steps are in order.
        old = np.where(
            block.rows < len(self.old_type),
            self.old_type.take(block.rows, mode="clip"),
            self.example[block.type_rows[block.slots[0]]],
        )
        offset = None if self.offset is None else self.offset.take(old, axis=-1)
        block = replace(block, covariates=self.values.take(old, axis=-1), offset=offset)
        if self.z is None:
            return block
        z = self.z.take(old, axis=-1).transpose(1, 0, 2)
        first = z[block.trials.argmax(axis=0), :, np.arange(len(block.cells))].T
        if ((z == first) | (block.trials[:, None] == 0)).all():
            return replace(block, z=np.ascontiguousarray(first[None]), runs=block.runs[[0, -1]])
        return replace(block, z=np.ascontiguousarray(z), runs=np.arange(len(z) + 1))


def split_off_covariates(sample: Sample, z: Floats) -> tuple[Sample, Floats, RowCovariates | None]:
    """Return the sample and its random-effect covariates `z` by fewer types, and what was taken.

    Where that would gain little, they come back as they are, with None.
    """
    design, steps, n_types = sample.design, len(sample.y), len(z)
    if n_types < _FEWEST_TYPES:
        return sample, z, None
    matrix = design.types.matrix
    judged = (mix(np.arange(_JUDGED_TYPES)) % np.uint64(n_types)).astype(np.intp)
    own = _is_continuous(
        dense(matrix[(judged + n_types * np.arange(steps)[:, None]).ravel()]), steps
    )
    has_own_z = _is_continuous(z[judged], 1).any()
    generic = generic_values(matrix.shape[1]) * ~own
    digits = [value_codes(step) for step in (matrix @ generic).reshape(steps, -1)]
    remaining = distinct_rows(digits if has_own_z else [*digits, value_codes(z)], n_types)
    if _LEAST_GAIN * len(remaining.example) > n_types:
        return sample, z, None
    old_type = design.types.index
    index = _told_apart(design.person, Codes(remaining.number[old_type], len(remaining.example)))
    example = old_type[example_rows(index.values, index.size)]
    kept = sparse.csr_array(matrix[(example + n_types * np.arange(steps)[:, None]).ravel()] * ~own)
    kept.eliminate_zeros()
    types = Part(index.values, kept, np.zeros(kept.shape[0]))
    at, offset = np.flatnonzero(own), type_offsets(design).reshape(steps, -1)
    values = matrix @ (np.arange(len(own))[:, None] == at).astype(float)
    covariates = RowCovariates(
        at=at,
        values=np.ascontiguousarray(values.T).reshape(len(at), steps, n_types),
        offset=offset if offset.any() else None,
        z=np.ascontiguousarray(z.T) if has_own_z else None,
        old_type=old_type,
        example=example,
    )
    sample = replace(sample, design=replace(design, types=types))
    return sample, np.ones_like(z[example]) if has_own_z else z[example], covariates


def _is_continuous(rows: Floats, steps: int) -> Bools:
    """Mark the columns that take many values at some step, for (steps * types, columns)."""
    ordered = np.sort(rows.reshape(steps, len(rows) // steps, -1), axis=1)
    return np.count_nonzero(np.diff(ordered, axis=1), axis=1).max(axis=0) >= _MOST_LEVELS


def _told_apart(cell: Ints, row_type: Codes) -> Codes:
    """Give a cell's second row of a type, its third and so on, types of their own."""
    key = cell * row_type.size + row_type.values
    repeat = np.zeros(len(key), np.intp)
    if not (key[1:] > key[:-1]).all():
        order, place = np.argsort(key, kind="stable"), np.arange(len(key))
        is_first = np.diff(key[order], prepend=-1) > 0
        repeat[order] = place - np.maximum.accumulate(place * is_first)
    distinct = distinct_rows([row_type, Codes(repeat, int(repeat.max()) + 1)], len(key))
    return Codes(distinct.number, len(distinct.example))
