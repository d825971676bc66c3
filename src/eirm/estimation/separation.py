"""Find coefficients whose estimate is infinite, because some rows can be fitted perfectly."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg, sparse

from eirm.arrays import Bools, Floats, Ints, sum_by
from eirm.errors import NotIdentifiedError
from eirm.estimation.basis import keep_columns
from eirm.families import Family
from eirm.formula import Grouping
from eirm.model.sample import Sample, absent_steps, compact_gram, person_rows
from eirm.numerics.codes import Codes, Distinct, distinct_rows, value_codes
from eirm.numerics.hashing import distinct_vectors, generic_values, mix
from eirm.numerics.long_rows import sum_rows, take_rows
from eirm.numerics.rank import independent_columns


@dataclass(frozen=True, eq=False)
class Separation:
    """The directions in which the likelihood rises for ever.

    Attributes
    ----------
    directions : (columns, m)
        They move the predictors of the perfectly fitted rows, and no others.
    cone : (constraints, m)
        The likelihood rises along ``directions @ t`` where ``cone @ t`` is positive.
    kept : (columns,)
        The columns that fit the other rows.
    """

    directions: Floats
    cone: Floats
    kept: Bools


def drop_perfectly_predicted(
    sample: Sample, family: Family, thorough: bool
) -> tuple[Sample, Separation]:
    """Take out, before the fit, the responses that infinite coefficients make certain.

    The quick search tries only the items, groups and their crossings that are all right or all
    wrong. The `thorough` one tries every row, and so finds a covariate's threshold too.
    """
    design, present = sample.design, sample.present
    columns = design.types.matrix.shape[1]
    nothing = sample, Separation(np.zeros((columns, 0)), np.zeros((0, 0)), np.ones(columns, bool))
    owner, example = Distinct(*[np.arange(sample.y.size)] * 2) if thorough else _patterns(sample)
    owner, size = owner.reshape(present.shape), len(example)

    def totals(some: slice) -> Floats:
        y = sample.y[:, some]
        amounts = y, (sample.trials[some] - y) * present[:, some]
        return np.array([sum_by(owner[:, some].ravel(), own.ravel(), size) for own in amounts])

    hits, misses = sum_rows(totals, len(sample.trials), size)
    one_sided = ((misses < 1e-10) & (not family.counts)).astype(np.int8) - (hits == 0)
    sign = one_sided[owner] * present if one_sided.any() else one_sided
    if not sign.any():
        return nothing
    _, null = independent_columns(compact_gram(design, present & (sign == 0)))
    if not null.size:
        return nothing
    margins, which = _margins(sample, null, sign)
    sign[sign != 0] *= _can_be_positive(margins)[which]
    if not sign.any() or not _step_signs(sample, sign)[1].all():
        return nothing
    rest = present & (sign == 0)
    if not rest.any():
        raise NotIdentifiedError(
            "The predictors tell every response with certainty, so no coefficient is finite. "
            "Check that the responses vary within items, and that no predictor holds the response."
        )
    kept, null = independent_columns(compact_gram(design, rest))
    reduced = _without_certain_rows(replace(sample, design=keep_columns(design, kept)), sign)
    return reduced, Separation(null, _margins(sample, null, sign)[0], kept)


def remaining_rows(sample: Sample, grouping: Grouping) -> tuple[Grouping, Ints]:
    """Return a grouping factor and the row types, both without the perfectly predicted rows.

    Those rows say nothing of a variance, so one that only they bear on is not identified.
    """
    row_type, remains = sample.design.types.index, sample.trials > 0
    if remains.all():
        return grouping, row_type
    used = np.bincount(row_type[remains], minlength=len(grouping.matrix) // grouping.steps) > 0
    matrix = grouping.matrix * np.tile(used, grouping.steps)[:, None]
    return replace(grouping, index=grouping.index[remains], matrix=matrix), row_type[remains]


def flat_directions(
    sample: Sample, columns: Ints, whole_gram: Floats, information: Floats, point: Floats
) -> tuple[Floats, Floats]:
    """Find, after the fit, the directions along which the optimizer left no information.

    That happens when a group skips a middle score: one step goes to -inf, the next to +inf.
    The other arguments are on the `columns` that may have a part in one, and so are the
    `directions` that are returned with the `cone` of a `Separation`.
    """
    values, vectors = linalg.eigh(information, whole_gram)
    # Little information for the rows that it moves, and an error above 100 in its largest entry.
    flat = (np.abs(values) < 1e-5) & (np.abs(values) < 1e-4 * (vectors**2).max(axis=0))
    if not flat.any():
        return vectors[:, flat], np.zeros((0, 0))
    # In echelon form the directions are round numbers, and their noise can be rounded away.
    pivots = linalg.qr(vectors[:, flat].T, pivoting=True)[2][: flat.sum()]
    null = (vectors[:, flat] @ np.linalg.inv(vectors[np.ix_(pivots, flat)])).round(3)
    in_all = np.zeros((sample.design.types.matrix.shape[1], null.shape[1]))
    in_all[columns] = null
    margins, _ = _margins(sample, in_all, sample.present.astype(int))
    margins = margins[np.abs(margins).max(axis=1) > 1e-3]
    coordinates = np.linalg.solve(null.T @ whole_gram @ null, null.T @ whole_gram @ point)
    return null, margins * np.sign(margins @ coordinates)[:, None]


def _patterns(sample: Sample) -> Distinct:
    """Number the entries of y by the signs in their design row, whatever a covariate's size."""
    design, (steps, n_rows) = sample.design, sample.y.shape
    of_types, of_persons = (_sign_codes(part.matrix) for part in (design.types, design.persons))
    digits = [Codes(take_rows(of_types.values, sample.step_rows.ravel()), of_types.size)]
    if of_persons.size > 1:
        by_row = take_rows(of_persons.values[design.persons.index], design.person)
        digits.append(Codes(np.tile(by_row, steps), of_persons.size))
    return distinct_rows(digits, steps * n_rows)


def _sign_codes(x: sparse.csr_array) -> Codes:
    signs = sparse.csr_array((np.sign(x.data), x.indices, x.indptr), x.shape)
    codes, size = value_codes(signs @ (mix(np.arange(x.shape[1])) >> 24).astype(float))
    return Codes(codes.astype(np.min_scalar_type(-size)), size)


def _margins(sample: Sample, null: Floats, sign: Ints) -> tuple[Floats, Ints]:
    """Return the distinct rows of sign X null over the signed entries, and which each has."""
    design, (steps, rows) = sample.design, np.nonzero(sign)
    types, persons, signs = (
        sample.step_rows[steps, rows],
        person_rows(design)[rows],
        sign[steps, rows],
    )
    # Most entries repeat another's move, which one generic direction shows.
    generic = null @ generic_values(null.shape[1])
    along = (design.types.matrix @ generic)[types] + (design.persons.matrix @ generic)[persons]
    _, first, alike = np.unique(along * signs, return_index=True, return_inverse=True)
    moves = (design.types.matrix[types[first]] + design.persons.matrix[persons[first]]) @ null
    moves[np.abs(moves) < 1e-8] = 0  # rounding must not tie a row that does not move
    margins, which = distinct_vectors(moves * signs[first, None])
    return margins, which[alike]


def _can_be_positive(margins: Floats) -> Bools:
    """Return the rows that some t makes positive while it makes none negative."""
    rows, size = margins.shape
    if rows <= size and independent_columns(margins @ margins.T)[0].all():
        return np.ones(rows, dtype=bool)
    from scipy.optimize import nnls

    # Projecting the rows' sum on the cone gives such a t, which is zero only if there is none.
    # Once a row is positive, a multiple of that t keeps it so, and it binds no longer.
    unit = margins / np.maximum(np.linalg.norm(margins, axis=1, keepdims=True), 1e-6)
    positive = np.zeros(rows, dtype=bool)
    while not positive.all():
        rest = unit[~positive]
        t = rest.T @ (1 + nnls(rest.T, -rest.sum(axis=0))[0])
        newly = rest @ t > 1e-7 * max(float(np.linalg.norm(t)), 1)
        if not newly.any():
            break
        positive[~positive] = newly
    return positive


def _step_signs(sample: Sample, sign: Ints) -> tuple[Ints, Bools]:
    """Return each step row's sign among the rows with an uncertain step, and whether they agree."""
    counted = sample.present & (sample.present & (sign == 0)).any(axis=0)
    rows, size = sample.step_rows[counted], len(sample.design.types.offset)
    total = np.bincount(rows, sign[counted], size)
    agree = (np.abs(total) == np.bincount(rows, None, size)) | ~np.isin(
        np.arange(size), rows[sign[counted] != 0]
    )
    return np.sign(total) * agree, agree


def _without_certain_rows(sample: Sample, sign: Ints) -> Sample:
    """Empty the rows that are certain, as `sign` (steps, rows) says, and pin the certain steps."""
    if not sign.any():
        return sample
    design, left = sample.design, (sample.present & (sign == 0)).any(axis=0)
    signs = _step_signs(sample, sign)[0]
    types = replace(design.types, absent=absent_steps(design) | (signs < 0), certain=signs > 0)
    design = replace(design, types=types)
    return Sample(design, sample.y * left, sample.trials * left, sample.weights)
