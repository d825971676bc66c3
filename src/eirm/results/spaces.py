"""The spaces that a fitted model's predictors span over its rows, for `anova`."""

import numpy as np
from scipy import linalg

from eirm.arrays import Ints
from eirm.inference.nesting import FIXED, Block, ModelSpaces, RandomBlock
from eirm.model.data import ModelData
from eirm.model.observed import Long, Wide
from eirm.model.sample import person_rows
from eirm.numerics.hashing import mix

#: Of more rows than this, a random sample is sketched.
_MOST_ROWS = 200_000


def model_spaces(data: ModelData) -> ModelSpaces:
    """Sketch the fixed and the random effects over every step of every response."""
    long = data.observed.long()
    design, sample, n_rows = long.design, long.sample(), len(long.response)
    if n_rows > _MOST_ROWS:
        chosen = np.random.default_rng(0).integers(n_rows, size=_MOST_ROWS)
    else:
        chosen = np.arange(n_rows)
    step, place = np.nonzero(sample.present[:, chosen])
    row = chosen[place]
    keys = [mix(row) + long.response[row].astype(np.uint64)]
    if n_rows <= _MOST_ROWS:
        keys.append(_keys_by_totals(data, long)[row])
    fixed = [
        Block(sample.step_rows[step, row], design.types.matrix, design.types.offset),
        Block(person_rows(design)[row], design.persons.matrix, design.persons.offset),
    ]
    random = [
        RandomBlock(
            design.types.index[row],
            grouping.matrix,
            grouping.index[row],
            linalg.block_diag(*(np.ones((size, size)) for size in grouping.blocks)),
        )
        for grouping in design.groupings
    ]
    keys = [mix(key, salt=5) + step.astype(np.uint64) for key in keys]
    return ModelSpaces.of(keys, {FIXED: fixed}, random)


def _keys_by_totals(data: ModelData, long: Long) -> Ints:
    """Key each row by its response and the totals of its person and item."""
    response = long.response.astype(np.uint64)
    owners = [long.design.person] if data.has_persons else []
    if isinstance(data.observed, Wide):
        owners.append(data.scale_rows())
    elif data.item is not None:
        owners.append(data.item.codes)
    by_totals = response
    for owner in owners:
        by_totals = mix(by_totals) + np.bincount(owner, response).astype(np.uint64)[owner]
    return by_totals
