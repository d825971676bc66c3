"""Write random effects as further coefficients, so that any likelihood can be taken given them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from eirm.arrays import Floats, Ints
from eirm.errors import TooLargeError, listing
from eirm.formula.design import Design, Grouping
from eirm.likelihood.compressed import CompressedData
from eirm.likelihood.multilevel.cells import split_person_rows, split_types
from eirm.model.predictors import Predictor
from eirm.model.sample import person_rows
from eirm.numerics.codes import Codes, Distinct, constant_within, value_codes

#: Their information is a dense matrix.
MOST_EFFECT_COLUMNS = 4_000


@dataclass(frozen=True, eq=False)
class _EffectColumns:
    """A design whose distinct rows also tell which of the effects they meet.

    The effects are numbered by factor, then level, then column of the random term.

    Attributes
    ----------
    design
        Without those factors.
    by_type : (steps * row types, effects)
    by_person : (person rows, effects)
        The effects that are the same on all of a person's rows.
    old_type, old_person_row
        What each distinct row was split from.
    """

    design: Design
    by_type: sparse.csr_array
    by_person: sparse.csr_array
    old_type: Ints
    old_person_row: Ints


def n_effects(groupings: Sequence[Grouping]) -> int:
    """Count the random effects of all levels of some factors."""
    return sum(len(grouping.levels) * grouping.matrix.shape[1] for grouping in groupings)


def given_effects(compressed: CompressedData, outer: Sequence[int]) -> CompressedData:
    """Return a GLMM in which the effects of the `outer` factors follow the coefficients."""
    sample = compressed.sample
    columns = _effect_columns(sample.design, len(sample.y), outer, [True] * len(outer))
    design = columns.design
    types = sparse.hstack([design.types.matrix, columns.by_type], format="csr")
    persons = sparse.hstack([design.persons.matrix, columns.by_person], format="csr")
    design = replace(
        design,
        types=replace(design.types, matrix=types),
        persons=replace(design.persons, matrix=persons),
    )
    sample = replace(sample, design=design)
    covariances = tuple(c for k, c in enumerate(compressed.covariances) if k not in outer)
    return CompressedData(compressed.data, sample, sample, compressed.cell, covariances)


def given_effects_in_predictors(compressed: CompressedData) -> CompressedData:
    """Return a model with predictors in which all effects but the persons' follow the coefficients.

    An effect whose role is ability stands inside the discrimination, and any other outside.
    """
    data, sample, predictors = compressed.data, compressed.sample, compressed.predictors
    assert predictors is not None
    others, steps = sample.design.groupings[1:], len(sample.y)
    roles = [np.array(data.roles.effects[grouping.name]) == "ability" for grouping in others]
    outer = range(1, len(others) + 1)
    columns = _effect_columns(sample.design, steps, outer, [bool(own.all()) for own in roles])
    inside = np.concatenate([np.tile(r, len(g.levels)) for g, r in zip(others, roles, strict=True)])
    types, persons = columns.old_type, columns.old_person_row
    step_rows = (types + len(predictors.discrimination.offset) * np.arange(steps)[:, None]).ravel()

    def widened(
        predictor: Predictor, rows: Ints, more: sparse.csr_array | None = None
    ) -> Predictor:
        more = sparse.csr_array((len(rows), len(inside))) if more is None else more.tocsr()
        more.eliminate_zeros()
        matrix = sparse.hstack([predictor.matrix[rows], more], format="csr")
        return replace(predictor, matrix=matrix, offset=predictor.offset[rows])

    predictors = replace(
        predictors,
        easiness=widened(predictors.easiness, step_rows, columns.by_type * ~inside),
        shift=widened(predictors.shift, step_rows, columns.by_type * inside),
        discrimination=widened(predictors.discrimination, types),
        guessing=predictors.guessing and widened(predictors.guessing, types),
        mean=widened(predictors.mean, persons, columns.by_person),
        spread=widened(predictors.spread, persons),
    )
    sample = replace(sample, design=columns.design)
    return CompressedData(
        replace(data, observed=replace(data.observed, design=columns.design)),
        sample,
        sample,
        compressed.cell,
        compressed.covariances[:1],
        predictors=predictors,
        type_steps=None if compressed.type_steps is None else compressed.type_steps[types],
        sd_in_spread=compressed.sd_in_spread,
    )


def _effect_columns(
    design: Design, steps: int, outer: Sequence[int], may_shift_persons: Sequence[bool]
) -> _EffectColumns:
    groupings = [design.groupings[k] for k in outer]
    if (count := n_effects(groupings)) > MOST_EFFECT_COLUMNS:
        raise TooLargeError(
            f"{listing(g.name for g in groupings)} have {count:,} random effects, and beside "
            "discrimination, guessing, spread or effects by step the limit is "
            f"{MOST_EFFECT_COLUMNS:,}. Drop a random term, or give schools as cluster=."
        )
    persons = Distinct(design.person, design.rows_by_person.examples())
    by_person: list[Codes] = []
    by_row: list[Codes] = []
    shifts_persons = []
    for grouping, allowed in zip(groupings, may_shift_persons, strict=True):
        covariates = value_codes(grouping.matrix)
        codes = [
            Codes(grouping.index, len(grouping.levels)),
            Codes(covariates.values[design.types.index], covariates.size),
        ]
        holds_persons = all(constant_within(own.values, persons) for own in codes)
        shifts_persons.append(allowed and holds_persons and grouping.steps == 1)
        if shifts_persons[-1]:
            by_person += [Codes(c.values[persons.example], c.size) for c in codes]
        else:
            by_row.append(codes[0])
    split = split_person_rows(split_types(design, steps, by_row)[0], by_person)[0]
    row_of_type = split.rows_by_type.examples()
    row_of_person = persons.example[
        Distinct.of(split.persons.index, len(split.persons.offset)).example
    ]

    def indicators(rows: Ints, step: int, chosen: bool) -> sparse.csr_array:
        parts = []
        for grouping, shifts in zip(groupings, shifts_persons, strict=True):
            own = min(step, grouping.steps - 1)
            z = grouping.covariates(design.types.index[rows])[own] * (shifts == chosen)
            parts.append(_level_columns(grouping.step_levels[own, rows], len(grouping.levels), z))
        return sparse.hstack(parts, format="csr")

    by_step = [indicators(row_of_type, step, False) for step in range(steps)]
    kept = tuple(g for k, g in enumerate(split.groupings) if k not in outer)
    return _EffectColumns(
        design=replace(split, groupings=kept),
        by_type=sparse.vstack(by_step, format="csr"),
        by_person=indicators(row_of_person, 0, True),
        old_type=design.types.index[row_of_type],
        old_person_row=person_rows(design)[row_of_person],
    )


def _level_columns(level: Ints, n_levels: int, covariates: Floats) -> sparse.csr_array:
    """Put each row's covariates (rows, effects) into the columns of its level."""
    row, effect = np.nonzero(covariates)
    width = covariates.shape[1]
    entries = covariates[row, effect], (row, level[row] * width + effect)
    return sparse.csr_array(entries, (len(level), n_levels * width))
