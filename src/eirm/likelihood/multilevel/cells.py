"""Merge the levels of one grouping factor into cells, in a model that has several.

Given the other factors' effects, those effects are offsets. So levels merge as persons do in a
model with one factor, once the row types also tell which of those effects a row meets.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from eirm.arrays import Floats, Ints, sum_by
from eirm.families import Family
from eirm.formula.design import Design, Part
from eirm.model.observed import merged
from eirm.model.sample import Sample, person_rows
from eirm.numerics.codes import Codes, Distinct, constant_within, distinct_rows, value_codes
from eirm.numerics.hashing import mix


def by_levels_of(sample: Sample, factor: int) -> Sample:
    """Return the same rows with the levels of one grouping factor as persons, and it first.

    Each level keeps the weight of a person who has it.
    """
    design, steps = sample.design, len(sample.y)
    grouping = design.groupings[factor]
    others = design.groupings[:factor] + design.groupings[factor + 1 :]
    design = replace(design, groupings=(grouping, *others))
    if np.array_equal(grouping.index, design.person):
        return replace(sample, design=design)
    levels = Distinct.of(grouping.index, len(grouping.levels))
    owner = design.person[levels.example]
    if not constant_within(person_rows(design), levels):
        design = _without_person_part(design, steps)
    persons = replace(design.persons, index=design.persons.index[owner])
    design = replace(design, persons=persons, person=grouping.index, person_labels=grouping.levels)
    return replace(sample, design=design, weights=sample.weights[owner])


def merge_persons(sample: Sample, family: Family, merge: bool = True) -> tuple[Sample, Ints]:
    """Return a sample of cells, with its rows sorted and summed by type, and each person's cell.

    The persons must be the first grouping factor. Without `merge`, each is a cell of their own.
    """
    design, outer = sample.design, sample.design.groupings[1:]
    persons = Distinct(design.person, design.rows_by_person.examples())
    holds_persons = [constant_within(grouping.index, persons) for grouping in outer]
    by_person, by_row = [Codes(design.persons.index, len(design.persons.offset))], []
    for grouping, holds in zip(outer, holds_persons, strict=True):
        if holds:
            by_person.append(Codes(grouping.index[persons.example], len(grouping.levels)))
        else:
            by_row.append(Codes(grouping.index, len(grouping.levels)))
    design, row_of_type = split_types(design, len(sample.y), by_row)
    design, person_of_row = split_person_rows(design, by_person[1:])
    cell: Ints = np.arange(len(sample.weights))
    if merge:
        cell = _equal_statistics(replace(sample, design=design), family)
    cells = _summed(replace(sample, design=design), cell)
    groupings, row_of_person_row = [cells.design.groupings[0]], persons.example[person_of_row]
    for grouping, holds in zip(design.groupings[1:], holds_persons, strict=True):
        if holds:
            index = grouping.index[row_of_person_row][person_rows(cells.design)]
        else:
            index = grouping.index[row_of_type][cells.design.types.index]
        groupings.append(replace(grouping, index=index))
    return replace(cells, design=replace(cells.design, groupings=tuple(groupings))), cell


def split_types(design: Design, steps: int, columns: list[Codes]) -> tuple[Design, Ints]:
    """Split the row types by some columns (rows,). Also return a row of each new type."""
    if not columns:
        return design, np.zeros(0, dtype=np.intp)
    n_types = len(design.types.offset) // steps
    old_types = [Codes(design.types.index, n_types)] if n_types > 1 else []
    number, example = distinct_rows([*old_types, *columns], len(design.person))
    old = design.types.index[example]
    types = _copied_rows(design.types, (old + n_types * np.arange(steps)[:, None]).ravel(), number)
    groupings = tuple(g.for_types(old) for g in design.groupings)
    return replace(design, types=types, groupings=groupings), example


def split_person_rows(design: Design, columns: list[Codes]) -> tuple[Design, Ints]:
    """Split the rows of the person matrix by some columns (persons,), likewise."""
    if not columns:
        return design, np.zeros(0, dtype=np.intp)
    persons = design.persons
    old = Codes(persons.index, len(persons.offset))
    number, example = distinct_rows([old, *columns], len(persons.index))
    return replace(design, persons=_copied_rows(persons, persons.index[example], number)), example


def _copied_rows(part: Part, rows: Ints, index: Ints) -> Part:
    absent = None if part.absent is None else part.absent[rows]
    certain = None if part.certain is None else part.certain[rows]
    return Part(index, part.matrix[rows], part.offset[rows], absent, certain)


def _without_person_part(design: Design, steps: int) -> Design:
    """Move the persons' covariates and offsets into the row types."""
    persons, rows = design.persons, person_rows(design)
    design, example = split_types(design, steps, [Codes(rows, len(persons.offset))])
    own = np.tile(rows[example], steps)
    types = replace(
        design.types,
        matrix=design.types.matrix + persons.matrix[own],
        offset=design.types.offset + persons.offset[own],
    )
    nothing = Part(np.zeros_like(persons.index), 0 * persons.matrix[:1], np.zeros(1))
    nothing.matrix.eliminate_zeros()
    return replace(design, types=types, persons=nothing)


def _equal_statistics(sample: Sample, family: Family) -> Ints:
    """Number the persons by a hash of the predictors they meet and their sufficient statistics.

    With a canonical link those are the totals of the rows that share their random-effect
    covariates, and otherwise the responses of each row type. They are whole numbers even in a
    sample whose persons were merged before.
    """
    design, n_persons = sample.design, len(sample.weights)
    if len(design.persons.offset) > 0.9 * n_persons:
        return np.arange(n_persons)
    z, types = design.groupings[0].matrix, design.types.index
    met = mix(np.arange(len(z)), salt=1)[types]
    if sample.trials.min() != 1 or sample.trials.max() != 1:
        met *= sample.trials.astype(np.uint64)
    key = mix(design.persons.index, salt=2)
    np.add.at(key, design.person, met)
    classes = value_codes(z) if family.canonical else Codes(np.arange(len(z)), len(z))
    if classes.size == 1:
        owner: Ints = np.arange(n_persons)
        labels = np.zeros(n_persons, dtype=np.intp)
        totals = np.array([design.rows_by_person.sum(step) for step in sample.y])
    else:
        of_row = Codes(classes.values[types], classes.size)
        pair, example = distinct_rows([Codes(design.person, n_persons), of_row], len(types))
        owner, labels = design.person[example], of_row.values[example].astype(np.intp)
        totals = np.array([sum_by(pair, step) for step in sample.y])
    for step, total in enumerate([totals.sum(axis=0)] if family.canonical else totals):
        hashes = mix(labels * len(totals) + step, salt=4) | np.uint64(1)
        np.add.at(key, owner, hashes * np.rint(total).astype(np.uint64))
    return pd.factorize(key)[0]


def _summed(sample: Sample, cell: Ints) -> Sample:
    design, total = sample.design, sum_by(cell, sample.weights)
    owner = np.empty(len(total), dtype=np.intp)
    owner[cell] = np.arange(len(cell))
    y: Floats = sample.y
    trials: Floats = sample.trials
    if (sample.weights != 1).any():
        share = design.rows_by_person.spread(sample.weights)
        y, trials = y * share, trials * share
    row_cell = design.rows_by_person.spread(cell)
    return merged(design, owner, row_cell, design.types.index, y, trials, total)
