"""Make a model with discrimination, guessing, spread or priors ready for an integrator."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse

from eirm.arrays import Bools, Floats, Ints
from eirm.errors import OptionError
from eirm.estimation.basis import Basis, rescale, working_effects
from eirm.estimation.checks import check_variances
from eirm.estimation.optimizer import Restrictions
from eirm.estimation.problem import Problem
from eirm.estimation.separation import Separation, drop_perfectly_predicted, remaining_rows
from eirm.estimation.slopes.flat import flat_in_information
from eirm.estimation.slopes.identification import check_identified
from eirm.estimation.slopes.start import location_sample, sloped_starts
from eirm.estimation.slopes.working import Centring, WorkingCoefficients, as_chances
from eirm.estimation.variances import VarianceMap
from eirm.families.base import ABSENT, CERTAIN
from eirm.formula import Design, Part
from eirm.model.covariance import Covariance
from eirm.model.data import ModelData
from eirm.model.observed import Long
from eirm.model.parameters import ParameterMap
from eirm.model.predictors import (
    HIGHEST_GUESSING,
    LEAST_GUESSING,
    LEAST_SLOPE,
    STEEPEST,
    Predictor,
    Predictors,
)
from eirm.model.sample import Sample, absent_steps, by_row_type, compact_gram
from eirm.numerics.hashing import distinct_vectors
from eirm.numerics.long_rows import sum_rows_by
from eirm.numerics.newton import Bounds
from eirm.numerics.rank import independent_columns, least_squares


@dataclass(frozen=True, eq=False)
class SlopedProblem(Problem):
    """A `Problem` whose `predictors` take the place of the design's matrices.

    Its samples pool the persons of each covariate pattern. They serve the checks and the starts;
    the integrators read each person's own responses.

    Attributes
    ----------
    live : (steps * row types)
        The steps that exist and are not perfectly predicted.
    """

    working: WorkingCoefficients
    live: Bools

    @property
    def coefficients(self) -> ParameterMap:
        """The formula's coefficients from the working ones, to first order."""
        return self.working.linear

    @cached_property
    def variances(self) -> VarianceMap:
        """The SD of a single ability is one of the spread's coefficients, and needs no map."""
        first = int(self.sd_in_spread)
        groupings, effects = self.data.design.groupings[first:], self.basis.effects[first:]
        return VarianceMap.of(groupings, self.covariances[first:], effects, self.data.held)

    @cached_property
    def restrictions(self) -> Restrictions:
        """The held variances, the priors and the bounds."""
        data, priors, log_prior = self.data, self.data.spec.priors, None
        variances = None if self.variances.is_free.all() else self.variances
        if priors:
            assert self.predictors is not None
            n_variances = int(self.variances.is_free.sum())
            wider = self.predictors.widened(n_variances)
            log_prior = priors.bind(wider, data.type_items(), self.type_steps).evaluate
        return Restrictions(log_prior=log_prior, bounds=self._bounds(), variances=variances)

    def starts(self) -> list[Floats]:
        """Return values of the free parameters to start from, the best first."""
        assert self.predictors is not None
        if (start := self.data.start) is not None:
            if self.data.held.coefficients is None:
                return [start]
            labelled = self.working.labelled
            return [least_squares(sparse.csr_array(labelled.matrix), start - labelled.offset)]
        starts = sloped_starts(self, self.predictors, self.live)
        starts = [self.variances.free(start) for start in starts]
        check_identified(self, self.predictors, self.live, self.variances, starts[0])
        return starts

    def reported(self, x: Floats) -> tuple[Floats, ParameterMap]:
        """Return the formula's coefficients and theta, and their derivatives in x."""
        return self.working.reported(x)

    def may_vanish(self, n_free: int) -> Bools:
        """Mark the free parameters that are SDs, or entries of Lambda."""
        marks = super().may_vanish(n_free)
        if self.sd_in_spread and self.working.held_sd is None:
            marks[self.n_coefficients - 1] = not self.working.logarithmic_sd
        return marks

    def threshold_gaps(self, x: Floats) -> Floats:
        """Return the falls in the predictor from each step to the next."""
        predictors, steps = self.predictors, len(self.sample.y)
        assert predictors is not None
        x = x[: predictors.n_coefficients]
        inside = predictors.shift.values(x).reshape(steps, -1) * predictors.discrimination.values(x)
        eta, live = predictors.easiness.values(x).reshape(steps, -1), self.live.reshape(steps, -1)
        return -np.diff(eta + inside, axis=0)[live[1:] & live[:-1]]

    def flat_directions(
        self, information: Floats, point: Floats, free: Bools, among: Ints
    ) -> tuple[Floats, Floats, Floats]:
        """Return directions without information, their cone, and information to put there."""
        flat, cone = flat_in_information(information, point[among], free[among])
        return flat, cone, flat @ flat.T

    def limits(self, point: Floats, at_bound: Bools) -> tuple[Floats, Floats]:
        """Return the directions and the cone of the coefficients that a bound kept finite.

        A chance of zero has an infinite logit. A step has an infinite discrimination, and the
        easiness that belongs to it alone is then undetermined.
        """
        predictors, size = self.predictors, self.working.transform.n_free
        assert predictors is not None
        steep = at_bound[:size] & predictors.discrimination.columns[:size]
        steep &= np.abs(point[:size]) >= STEEPEST
        signs = np.sign(point[:size]) * steep
        chances = self.working.chances
        signs[chances] = -1.0 * (point[chances] <= 0)
        unknown = np.zeros(size, dtype=bool)
        if steep.any():
            rows = abs(predictors.discrimination.matrix)[:, :size] @ steep > 0
            rows = np.tile(rows, len(self.sample.y))
            used = abs(predictors.easiness.matrix)[:, :size]
            unknown = (rows @ used > 0) & (~rows @ used == 0)
        chosen = np.flatnonzero((signs != 0) | unknown)
        cone = np.diag(signs[chosen])[signs[chosen] != 0]
        return (np.arange(size)[:, None] == chosen).astype(float), cone

    def _bounds(self) -> Bounds:
        predictors, priors = self.predictors, self.data.spec.priors
        assert predictors is not None
        size = predictors.n_coefficients + int(self.variances.is_free.sum())
        low, high = np.full(size, -np.inf), np.full(size, np.inf)
        if self.data.bounds is not None:
            entries = sparse.coo_array(self.working.labelled.matrix)
            alone = (np.bincount(entries.row)[entries.row] == 1) & (entries.data == 1)
            alone &= self.working.labelled.offset[entries.row] == 0
            for end, given in zip((low, high), self.data.bounds, strict=True):
                end[entries.col[alone]] = given[entries.row[alone]]
            return low, high
        slope = predictors.discrimination
        positive = priors.a and np.diff(slope.matrix.indptr).max() <= 1 and slope.matrix.min() >= 0
        at = np.flatnonzero(slope.columns)
        low[at], high[at] = LEAST_SLOPE if positive else -STEEPEST, STEEPEST
        if priors.exempt:
            exempt = np.isin(self.data.type_items(), priors.exempt)
            low[np.flatnonzero(exempt @ abs(slope.matrix))] = -STEEPEST
        chances = self.working.chances
        low[chances], high[chances] = LEAST_GUESSING if priors.c else 0.0, HIGHEST_GUESSING
        return low, high


def prepare_sloped(data: ModelData) -> SlopedProblem:
    """Choose the working coefficients, and pin the steps that are perfectly predicted."""
    assert data.predictors is not None
    sample, effects = working_effects(_pooled(data), data.held.groupings)
    labelled = data.held.coefficients or _without_shared_origin(data)
    live, size = ~absent_steps(data.design), len(labelled.offset)
    if data.start is None:
        labelled, aliased, null = _without_aliased_locations(data, sample, labelled)
        predictors = data.predictors.constrained(labelled)
        sd_is_free = not data.held.sds
        centring = Centring.of(predictors, sample.design.groupings[0].matrix, live, sd_is_free)
        predictors = centring.with_constants(predictors)
        transform, dropped = _independent(predictors, live, centring)
        null = np.hstack([null, labelled.matrix @ dropped])
        basis_map = labelled.after(ParameterMap.linear(transform.matrix[: centring.size]))
        aliased |= _unused(basis_map.matrix) & ~_unused(labelled.matrix)
        predictors = predictors.constrained(transform)
        signs = _certain_steps(data, sample, predictors)
    else:
        aliased, null = np.zeros(size, dtype=bool), np.zeros((size, 0))
        centring, transform = Centring(labelled.n_free), ParameterMap.identity(labelled.n_free)
        predictors, basis_map = data.predictors, labelled
        if data.held.coefficients is not None:
            predictors = predictors.constrained(labelled)
        signs = np.zeros(len(live), dtype=int)
    predictors, separation, live = _pinned(predictors, live, signs, len(sample.y))
    if not separation.kept.all():
        transform = transform.after(ParameterMap.selecting(separation.kept))
    type_steps = _type_steps(data, live, signs)
    if not type_steps.all():
        remains = (type_steps > 0)[sample.design.types.index]
        sample = replace(sample, y=sample.y * remains, trials=sample.trials * remains)
    if data.start is None:
        check_variances(sample, data)
    covariances = tuple(Covariance.of(*remaining_rows(sample, g)) for g in sample.design.groupings)
    absorbers = centring.absorbers(predictors, transform, live) if centring.ability_rows else []
    predictors, chances = as_chances(predictors)
    others = zip(sample.design.groupings[1:], covariances[1:], strict=True)
    inside = [np.array(data.roles.effects[g.name])[c.rows] == "ability" for g, c in others]
    other_thetas = np.concatenate([np.zeros(0, dtype=bool), *inside])
    working = WorkingCoefficients(labelled, transform, centring, absorbers, chances, other_thetas)
    z = sample.design.groupings[0].matrix
    sd_in_spread = z.shape[1] == 1 and bool((z == 1).all())
    if sd_in_spread:
        sd = data.held.sds.get((data.design.groupings[0].name, 0))
        predictors, working = _with_sd(predictors, working, sd and sd / effects[0][0, 0])
    basis = Basis(sparse.csr_array(basis_map.matrix), aliased, null, np.zeros((0, 0)), effects)
    return SlopedProblem(
        data=data,
        whole=sample,
        sample=sample,
        cell=data.observed.pattern,
        covariances=covariances,
        predictors=predictors,
        type_steps=type_steps,
        sd_in_spread=sd_in_spread,
        gram=basis.gram,
        basis=basis,
        separation=separation,
        working=working,
        live=live,
    )


def _pooled(data: ModelData) -> Sample:
    observed = data.observed
    if data.start is not None:  # nothing will read the responses, so a row for each type will do
        design, n_types = data.design, len(data.design.groupings[0].matrix)
        person = np.zeros(n_types, dtype=int)
        one_person = replace(
            design,
            types=replace(design.types, index=np.arange(n_types)),
            persons=replace(design.persons, index=person[:1]),
            person=person,
            groupings=(replace(design.groupings[0], index=person, levels=pd.RangeIndex(1)),),
        )
        return Sample(one_person, np.zeros((observed.steps, n_types)), np.ones(n_types), np.ones(1))
    if isinstance(observed, Long):
        weights = data.sampling.weights
        return observed.sample() if weights is None else replace(observed.sample(), weights=weights)
    return observed.collapse(pd.factorize(observed.pattern)[0], data.sampling.weights)


def _without_shared_origin(data: ModelData) -> ParameterMap:
    """Count a term that holds the origin from its first column, which is then easiness alone."""
    size, origin = len(data.design.columns), data.roles.origin
    if origin is None:
        return ParameterMap.identity(size)
    others = next(places for places in data.design.terms.values() if origin in places)[1:]
    entries = np.ones(len(others)), (others, np.full(len(others), origin))
    return ParameterMap.linear(sparse.eye_array(size) + sparse.csr_array(entries, (size, size)))


def _without_aliased_locations(
    data: ModelData, sample: Sample, labelled: ParameterMap
) -> tuple[ParameterMap, Bools, Floats]:
    """Drop the formula's columns that are aliased when every discrimination is 1, as in a GLMM."""
    assert data.predictors is not None
    free = data.predictors.constrained(labelled)
    # A constraint can make a discrimination move an easiness too; it is no location for that.
    moves = abs(labelled.matrix[: len(data.roles.columns)]).sum(axis=0) > 0
    own = np.flatnonzero(moves & ~free.discrimination.columns)
    location = location_sample(sample, free, np.ones(len(free.discrimination.offset)), own)
    basis, kept = rescale(location)[1], np.ones(labelled.n_free, dtype=bool)
    kept[own] = ~basis.aliased
    reduced = labelled.after(ParameterMap.selecting(kept))
    aliased = _unused(reduced.matrix) & ~_unused(labelled.matrix)
    return reduced, aliased, labelled.matrix[:, own] @ basis.null


def _unused(matrix: sparse.csr_array | Floats) -> Bools:
    return np.asarray(abs(matrix).sum(axis=1) < 1e-12)


def _rows_as_sample(matrix: sparse.csr_array, y: Floats, trials: Floats) -> Sample:
    """Return a sample of one person, with a row for each row type of `matrix`."""
    persons = Part(np.zeros(1, dtype=int), sparse.csr_array((1, matrix.shape[1])), np.zeros(1))
    types = Part(np.arange(len(trials)), matrix, np.zeros(matrix.shape[0]))
    design = Design((), {}, types, persons, np.zeros(len(trials), int), pd.RangeIndex(1), ())
    return Sample(design, y, trials, np.ones(1))


def _stacked(predictors: Predictors, live: Bools) -> Sample:
    """Return the rows of all predictors, one below the other."""
    by_type = live.reshape(-1, len(predictors.discrimination.offset)).any(axis=0)
    parts = [predictors.easiness.matrix[live], predictors.mean.matrix, predictors.spread.matrix]
    parts += [predictors.shift.matrix[live]] if predictors.shift.matrix.nnz else []
    parts += [p.matrix[by_type] for p in (predictors.discrimination, predictors.guessing) if p]
    matrix = sparse.csr_array(sparse.vstack(parts, format="csr"))
    return _rows_as_sample(matrix, np.zeros((1, matrix.shape[0])), np.ones(matrix.shape[0]))


def _independent(
    predictors: Predictors, live: Bools, centring: Centring
) -> tuple[ParameterMap, Floats]:
    """Return scaled, centred and independent coefficients, and the changes that do nothing."""
    basis, size = rescale(_stacked(predictors, live))[1], centring.size
    n_kept, n_dropped = int((~basis.aliased[:size]).sum()), int(basis.aliased[:size].sum())
    return ParameterMap.linear(basis.transform[:, :n_kept]), basis.null[:size, :n_dropped]


def _certain_steps(data: ModelData, sample: Sample, predictors: Predictors) -> Ints:
    """Return 1 or -1 for each step (steps * row types) whose easiness is infinite, and else 0."""
    design, n_types = sample.design, len(predictors.discrimination.offset)
    own = predictors.easiness.columns & ~predictors.mean.columns & ~predictors.shift.columns
    if data.spec.priors.b or not own.any():
        return np.zeros(len(design.types.offset), dtype=int)
    y, trials = (
        by_row_type(design, sample.y),
        sum_rows_by(design.types.index, sample.trials, n_types),
    )
    pooled = _rows_as_sample(predictors.easiness.matrix[:, own], y, trials)
    types = replace(pooled.design.types, absent=design.types.absent)
    pooled = replace(pooled, design=replace(pooled.design, types=types))
    rest = drop_perfectly_predicted(pooled, data.family, thorough=False)[0]
    certain = (pooled.present & ~rest.present).ravel()
    if rest.design.types.certain is not None:
        certain |= rest.design.types.certain
    return np.where(y.ravel() > 0, 1, -1) * certain


def _pinned(
    predictors: Predictors, present: Bools, signs: Ints, steps: int
) -> tuple[Predictors, Separation, Bools]:
    """Put absent and certain steps at their limits, and drop what only they determined."""
    live, size = present & (signs == 0), predictors.n_coefficients
    separation = Separation(np.zeros((size, 0)), np.zeros((0, 0)), np.ones(size, dtype=bool))
    if live.all():
        return predictors, separation, live
    if signs.any():
        stacked = _stacked(predictors, live)
        kept, null = independent_columns(compact_gram(stacked.design, stacked.present))
        margins = (predictors.easiness.matrix[signs != 0] @ null) * signs[signs != 0, None]
        separation = Separation(null, distinct_vectors(margins.round(8))[0], kept)
        predictors = predictors.constrained(ParameterMap.selecting(kept))
    by_type = live.reshape(steps, -1).any(axis=0)
    guessing = predictors.guessing
    never = ABSENT if guessing is not None and guessing.link == "logit" else 0.0
    pinned = replace(
        predictors,
        easiness=predictors.easiness.held(~live, np.where(signs > 0, CERTAIN, ABSENT)),
        shift=predictors.shift.held(~live, 0.0),
        discrimination=predictors.discrimination.held(~by_type, 0.0),
        guessing=guessing and guessing.held(~by_type, never),
    )
    return pinned, separation, live


def _type_steps(data: ModelData, live: Bools, signs: Ints) -> Ints:
    """Return each row type's steps up to the last that can be reached; 0 if none is uncertain."""
    if data.type_steps is not None:
        return data.type_steps
    steps = data.observed.steps
    reached = (live | (signs > 0)).reshape(steps, -1).sum(axis=0)
    return reached * live.reshape(steps, -1).any(axis=0)


def _with_sd(
    predictors: Predictors, working: WorkingCoefficients, held: float | None
) -> tuple[Predictors, WorkingCoefficients]:
    """Make the SD of a single ability a factor of the spread: a constant, or one more column."""
    spread, rows = predictors.spread, len(predictors.spread.offset)
    if held is None and spread.link == "log":
        return predictors.with_column("spread", np.ones(rows)), replace(
            working, logarithmic_sd=True
        )
    if held is None:
        alone = replace(predictors, spread=replace(spread, offset=np.zeros(rows)))
        return alone.with_column("spread", np.ones(rows)), working
    if spread.link != "log":
        spread = Predictor(spread.matrix * held, spread.offset * held)
    elif held > 0:
        spread = replace(spread, offset=spread.offset + np.log(held))
    else:
        raise OptionError("With an SD held at 0 there is no spread to explain. Leave spread= out.")
    return replace(predictors, spread=spread), replace(working, held_sd=held)
