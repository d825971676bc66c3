"""The spaces that a fitted model's predictors span over its rows, for `anova`."""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from eirm.arrays import Ints, sum_by
from eirm.inference.nesting import FIXED, Block, ModelSpaces, RandomBlock
from eirm.model.data import ModelData
from eirm.model.observed import Wide
from eirm.model.sample import absent_steps
from eirm.numerics.hashing import mix

#: Of more responses than this, a random sample is sketched.
_MOST_ROWS = 50_000


class _Responses(NamedTuple):
    """Some responses: each one's place among all, its row of the design, person and value."""

    position: Ints
    row: Ints
    person: Ints
    response: Ints


def model_spaces(data: ModelData) -> ModelSpaces:
    """Sketch the fixed and the random effects over every step of the responses."""
    design, steps, chosen = data.design, data.observed.steps, _chosen(data)
    keys = [mix(chosen.position) + chosen.response.astype(np.uint64)]
    if data.nobs <= _MOST_ROWS:
        keys.append(_keys_by_totals(data, chosen))
    n_types = len(design.types.offset) // steps
    step_rows = design.types.index[chosen.row] + n_types * np.arange(steps)[:, None]
    present = ~absent_steps(design)[step_rows]
    if data.observed.trials is not None:
        present &= data.observed.trials[chosen.row] > 0
    step, place = np.nonzero(present)
    row = chosen.row[place]
    row_type, person_row = design.types.index[row], design.persons.index[design.person[row]]
    fixed = [
        Block(step_rows[step, place], design.types.matrix, design.types.offset),
        Block(person_row, design.persons.matrix, design.persons.offset),
    ]
    random = [
        RandomBlock(
            row_type,
            grouping.matrix,
            chosen.person[place] if isinstance(data.observed, Wide) else grouping.index[row],
            linalg.block_diag(*(np.ones((size, size)) for size in grouping.blocks)),
        )
        for grouping in design.groupings
    ]
    keys = [mix(key[place], salt=5) + step.astype(np.uint64) for key in keys]
    return ModelSpaces.of(keys, {FIXED: fixed}, random)


def _chosen(data: ModelData) -> _Responses:
    observed, design = data.observed, data.design
    if data.nobs > _MOST_ROWS:
        position = np.sort(np.random.default_rng(0).integers(data.nobs, size=_MOST_ROWS))
    else:
        position = np.arange(data.nobs)
    if not isinstance(observed, Wide):
        return _Responses(position, position, design.person[position], observed.response[position])
    # Responses are counted person by person, and each person has the rows of their pattern.
    lengths = np.bincount(design.person)
    ends = np.cumsum(lengths[observed.pattern])
    person = np.searchsorted(ends, position, side="right")
    row = np.cumsum(lengths)[observed.pattern[person]] - (ends[person] - position)
    return _Responses(position, row, person, observed.scores[person, observed.item[row]])


def _keys_by_totals(data: ModelData, every: _Responses) -> Ints:
    """Key each response by its value and the totals of its person and item."""
    owners = [every.person] if data.has_persons else []
    if data.item is not None:
        owners.append(data.item.codes[every.row])
    key = every.response.astype(np.uint64)
    for owner in owners:
        key = mix(key) + sum_by(owner, every.response).astype(np.uint64)[owner]
    return key
