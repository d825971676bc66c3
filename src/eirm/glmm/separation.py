"""Find coefficients whose estimate is infinite, because some rows can be fitted perfectly."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg

from eirm.arrays import Bools, Floats, Ints
from eirm.errors import NotIdentifiedError
from eirm.families import ABSENT, Family
from eirm.glmm.basis import keep_columns
from eirm.glmm.sample import Sample, gram, person_rows
from eirm.numerics.rank import independent_columns

#: A linear predictor high enough that its step has probability one in double precision.
_CERTAIN = 50.0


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


def set_aside(sample: Sample, family: Family) -> tuple[Sample, Separation]:
    """Take out, before the fit, what an all-right or all-wrong item or group makes certain."""
    design, present = sample.design, sample.present
    columns = design.types.matrix.shape[1]
    nothing = sample, Separation(np.zeros((columns, 0)), np.zeros((0, 0)), np.ones(columns, bool))
    sign = _one_sided(sample.step_rows, sample, family)
    if 1 < len(design.persons.offset) <= sample.weights.sum() / 4:
        owners = np.broadcast_to(person_rows(design), sample.y.shape)
        sign = np.sign(sign + _one_sided(owners, sample, family))
    sign = sign * present
    if not sign.any():
        return nothing
    _, null = independent_columns(gram(design, present & (sign == 0)))
    if not null.size:
        return nothing
    margins, which = _margins(sample, null, sign)
    sign[sign != 0] *= _can_be_positive(margins)[which]
    if not sign.any():
        return nothing
    rest = present & (sign == 0)
    if not rest.any():
        raise NotIdentifiedError(
            "The predictors tell every response with certainty, so no coefficient is finite. "
            "Check that the responses vary within items, and that no predictor holds the response."
        )
    kept, null = independent_columns(gram(design, rest))
    reduced = without(replace(sample, design=keep_columns(design, kept)), sign)
    return reduced, Separation(null, _margins(sample, null, sign)[0], kept)


def flat_directions(
    sample: Sample, whole_gram: Floats, information: Floats, point: Floats
) -> tuple[Floats, Floats]:
    """Find, after the fit, the rest: directions whose information the climb has worn away.

    That happens when a continuous covariate separates some rows. Returns the `directions` and
    the `cone` of a `Separation`.
    """
    values, vectors = linalg.eigh(information, whole_gram)
    null = vectors[:, np.abs(values) < 1e-8]
    if not null.size:
        return null, np.zeros((0, 0))
    travelled = null.T @ whole_gram @ point
    null = null / np.abs(null).max(axis=0)
    null[np.abs(null) < 1e-4] = 0
    margins, _ = _margins(sample, null, sample.present.astype(int))
    margins = margins[np.abs(margins).max(axis=1) > 1e-4]
    along = margins @ (travelled * np.abs(vectors[:, np.abs(values) < 1e-8]).max(axis=0))
    return null, margins * np.sign(along)[:, None]


def _one_sided(owner: Ints, sample: Sample, family: Family) -> Ints:
    """Return (steps, rows): 1 or -1 where all entries with that owner succeed or fail, else 0."""
    hits = np.bincount(owner.ravel(), sample.y.ravel())
    misses = np.bincount(owner.ravel(), (sample.trials - sample.y).ravel())
    sign = ((misses < 1e-10) & (family.name != "poisson")).astype(np.int8) - (hits == 0)
    return sign[owner]


def _margins(sample: Sample, null: Floats, sign: Ints) -> tuple[Floats, Ints]:
    """Return the distinct rows of sign X null over the signed entries, and which each has."""
    design, (steps, rows) = sample.design, np.nonzero(sign)
    moves = (design.types.matrix @ null)[sample.step_rows[steps, rows]]
    moves += (design.persons.matrix @ null)[person_rows(design)[rows]]
    distinct, which = np.unique(
        (moves * sign[steps, rows, None]).round(9) + 0.0, axis=0, return_inverse=True
    )
    return distinct, which.ravel()


def _can_be_positive(margins: Floats) -> Bools:
    """Return the rows that some t makes positive while it makes none negative."""
    rows, size = margins.shape
    if rows <= size and np.linalg.matrix_rank(margins) == rows:
        return np.ones(rows, dtype=bool)
    from scipy import optimize, sparse

    best = optimize.linprog(
        np.concatenate([np.zeros(size), -np.ones(rows)]),
        A_ub=sparse.hstack([sparse.csr_array(-margins), sparse.eye_array(rows)]),
        b_ub=np.zeros(rows),
        bounds=[(None, None)] * size + [(0, 1)] * rows,
    )
    return best.x[size:] > 0.5


def without(sample: Sample, sign: Ints) -> Sample:
    """Empty the rows that are certain, as `sign` (steps, rows) says, and pin the certain steps."""
    design, left = sample.design, (sample.present & (sign == 0)).any(axis=0)
    offset, pinned = design.types.offset.copy(), (sign != 0) & left
    offset[sample.step_rows[pinned]] = np.where(sign[pinned] > 0, _CERTAIN, ABSENT)
    design = replace(design, types=replace(design.types, offset=offset))
    return Sample(design, sample.y * left, sample.trials * left, sample.weights)
