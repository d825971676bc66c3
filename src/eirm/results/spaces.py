"""The spaces that a fitted model's predictors span over its rows, for `anova`."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from eirm.arrays import Ints, sum_by
from eirm.formula import Part
from eirm.inference.nesting import CONSTANT, FIXED, SPREAD, Block, ModelSpaces, RandomBlock
from eirm.model.data import ModelData
from eirm.model.observed import Wide
from eirm.model.predictors import Predictor
from eirm.model.sample import absent_steps
from eirm.numerics.hashing import generic_values, mix

#: Of more responses than this, a random sample is sketched.
_MOST_ROWS = 50_000
#: Up to this many SDs are treated as the variances of separate random effects.
_MOST_CLASSES = 12


class _ChosenResponses(NamedTuple):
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
    predictors = _predictors(data, step_rows[step, place], row_type, person_row)
    classes: Ints = np.zeros(len(row), dtype=np.intp)
    if SPREAD in predictors:
        classes = _classes(predictors[SPREAD][0])
        if classes.max() >= _MOST_CLASSES:
            predictors["spread by a covariate"], classes = predictors[SPREAD], 0 * classes
    random = []
    for grouping in design.groupings:
        own_step = np.minimum(step, grouping.steps - 1)
        z = grouping.covariates(row_type)[own_step, np.arange(len(row))]
        is_wide = isinstance(data.observed, Wide)
        level = chosen.person[place] if is_wide else grouping.step_levels[own_step, row]
        block = np.repeat(np.arange(len(grouping.blocks)), grouping.blocks)
        modelled = 1.0 * (block == block[:, None])
        own = classes if grouping.name == data.roles.person else 0 * classes
        for k in range(own.max() + 1):
            random.append(RandomBlock(z * (own == k)[:, None], level, modelled))
    keys = [mix(key[place], salt=5) + step.astype(np.uint64) for key in keys]
    return ModelSpaces.of(keys, predictors, random)


def _predictors(
    data: ModelData, step_row: Ints, row_type: Ints, person_row: Ints
) -> dict[str, list[Block]]:
    """Return the blocks of each predictor, in the coefficients that are free."""
    own, held, design = data.predictors, data.held.coefficients, data.design

    def block(index: Ints, part: Predictor | Part) -> Block:
        if held is None:
            return Block(index, part.matrix, part.offset)
        offset = part.offset + part.matrix @ held.offset
        return Block(index, sparse.csr_array(part.matrix @ held.matrix), offset)

    constant = Block(0 * row_type, sparse.csr_array(np.ones((1, 1))), np.zeros(1))
    if own is None:
        fixed = [block(step_row, design.types), block(person_row, design.persons)]
        return {FIXED: fixed, CONSTANT: [constant]}
    fixed = [block(step_row, own.easiness), block(step_row, own.shift), block(person_row, own.mean)]
    predictors = {FIXED: fixed, CONSTANT: [constant]}
    if own.guessing is not None:
        predictors["guessing"] = [block(row_type, own.guessing)]
    scales = {
        "discrimination": block(row_type, own.discrimination),
        SPREAD: block(person_row, own.spread),
    }
    for name, scale in scales.items():
        if _classes(scale).any():  # a common factor is the ability's SD, which every model has
            ones = sparse.csr_array(np.ones((len(scale.offset), 1)))
            predictors[name] = [scale._replace(matrix=sparse.hstack([scale.matrix, ones], "csr"))]
    return predictors


def _classes(block: Block) -> Ints:
    """Number the rows so that those with the same value, whatever the coefficients, agree."""
    generic = generic_values(block.matrix.shape[1])
    return np.unique(block.offset + block.matrix @ generic, return_inverse=True)[1][block.rows]


def _chosen(data: ModelData) -> _ChosenResponses:
    observed, design = data.observed, data.design
    if data.nobs > _MOST_ROWS:
        position = np.sort(np.random.default_rng(0).integers(data.nobs, size=_MOST_ROWS))
    else:
        position = np.arange(data.nobs)
    if not isinstance(observed, Wide):
        return _ChosenResponses(
            position, position, design.person[position], observed.response[position]
        )
    # Responses are counted person by person, and each person has the rows of their pattern.
    lengths = np.bincount(design.person)
    ends = np.cumsum(lengths[observed.pattern])
    person = np.searchsorted(ends, position, side="right")
    row = np.cumsum(lengths)[observed.pattern[person]] - (ends[person] - position)
    return _ChosenResponses(position, row, person, observed.scores[person, observed.item[row]])


def _keys_by_totals(data: ModelData, every: _ChosenResponses) -> Ints:
    """Key each response by its value and the totals of its person and item."""
    owners = [every.person] if data.has_persons else []
    if data.item is not None:
        owners.append(data.item.codes[every.row])
    key = every.response.astype(np.uint64)
    for owner in owners:
        key = mix(key) + sum_by(owner, every.response).astype(np.uint64)[owner]
    return key
