"""The stages of a fit: bound data -> problem -> likelihood -> maximum -> covariance."""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from eirm.arrays import Bools, Floats
from eirm.errors import NotIdentifiedError, OptionError
from eirm.estimation.divergence import may_be_separated
from eirm.estimation.information import invert_information, invert_structured
from eirm.estimation.optimizer import Solution, find_maximum
from eirm.estimation.problem import Problem, prepare
from eirm.estimation.replication import refit_replicates
from eirm.estimation.slopes.problem import prepare_sloped
from eirm.estimation.slopes.start import start_near
from eirm.inference.covariance import sandwich
from eirm.inference.estimates import Estimates
from eirm.inference.record import FitRecord
from eirm.likelihood.choice import choose_likelihood
from eirm.likelihood.protocol import Moments
from eirm.model.covariance import check_bounded, split
from eirm.model.data import ModelData
from eirm.numerics.structured import (
    CovarianceMatrix,
    Information,
    StructuredInformation,
    transformed,
)
from eirm.numerics.structured.blocks import MOST_DENSE
from eirm.numerics.structured.covariance import leading
from eirm.numerics.threads import side_by_side

#: An entry of Lambda below this, on covariates of unit size, is zero. It is lme4's tolerance.
_SINGULAR = 1e-4
#: A working coefficient with a larger variance may be infinite.
_SUSPECT_VARIANCE = 1e4
#: Cumulative thresholds that are closer than this have met.
_LEAST_THRESHOLD_GAP = 1e-5
#: With more parameters, a structured information's inverse is kept as factors.
_MOST_WHOLE_COVARIANCE = 2_000
#: An item with less information in some direction may have none.
_LITTLE_INFORMATION = 1e-3


@dataclass(frozen=True, eq=False)
class Fit:
    """A maximum of the likelihood, with the data that it belongs to.

    Attributes
    ----------
    point
        The likelihood's argument: the working coefficients of ``problem.sample``, then `theta`.
    value, information
        The likelihood at `point`, without its constant, and the observed information.
    estimates
        The formula's coefficients.
    theta
        The entries of each Lambda in turn, for the working effects.
    covariance
        Of those coefficients and `theta` together.
    llf, log_prior
        The log-likelihood with every constant, and the log density of any priors.
    posterior
        Of each factor's effects, if there are several: their integrator is slow to build again.
    """

    problem: Problem
    point: Floats
    value: float
    information: Information
    estimates: Estimates
    theta: Floats
    covariance: CovarianceMatrix
    llf: float
    log_prior: float
    record: FitRecord
    posterior: list[Moments] | None

    @property
    def data(self) -> ModelData:
        """The rows that were fitted."""
        return self.problem.data


def estimate(data: ModelData, nagq: int | None, near: Fit | None = None) -> Fit:
    """Fit a model. If the optimizer diverges, search harder for separation, and fit again.

    A model with slopes and one ability can start from the curves of a `near` fit of the same rows.
    """
    if data.predictors is not None:
        return _fit(prepare_sloped(data), nagq, near)
    problem = prepare(data, nagq)
    fit = _fit(problem, nagq)
    known = problem.separation.directions.shape[1]
    extreme = may_be_separated(problem.sample, data.family, fit.point[: problem.n_coefficients])
    if extreme or not fit.record.converged or fit.estimates.directions.shape[1] > known:
        problem = prepare(data, nagq, thorough=True)
        if problem.separation.directions.shape[1] > known:
            fit = _fit(problem, nagq)
    covariances = fit.problem.covariances
    parts = zip(data.design.groupings, covariances, split(fit.theta, covariances), strict=False)
    for grouping, covariance, theta in parts:
        check_bounded(grouping, covariance.factor(theta))
    return fit


def _fit(problem: Problem, nagq: int | None, near: Fit | None = None) -> Fit:
    likelihood, starts = side_by_side(
        partial(choose_likelihood, problem, nagq), problem.starts, n_rows=len(problem.sample.trials)
    )
    restrictions = problem.restrictions
    if near and problem.predictors and near.problem.predictors:
        starts = [start_near(problem.predictors, near.problem.predictors, near.point), *starts]
    solution = find_maximum(likelihood, starts, restrictions)
    x = restrictions.full(solution.point)
    if np.isnan(x).any():
        raise OptionError("No covariance matrix has the correlations in fixed=. Check their signs.")
    ordered = problem.data.family.ordered_predictors and problem.data.start is None
    if not np.isfinite(solution.value) or (
        ordered and (problem.threshold_gaps(x) < _LEAST_THRESHOLD_GAP).any()
    ):
        raise NotIdentifiedError(
            "No parameters give every category a positive probability. With cumulative steps "
            "that differ by group, a category that one group never used does this: merge it "
            "with a neighbour, or use family='adjacent'."
        )
    return _with_covariance(problem, solution)


def _with_covariance(problem: Problem, solution: Solution) -> Fit:
    """Invert the information, and return from the working coefficients to the formula's."""
    restrictions, sampling = problem.restrictions, problem.data.sampling
    point, coefficients = solution.point.copy(), problem.coefficients
    vanished = problem.may_vanish(len(point)) & (np.abs(point) < _SINGULAR)
    point[vanished] = 0
    low, high = restrictions.bounds or (-np.inf, np.inf)
    at_bound = (point <= low) | (point >= high)
    free, size = ~vanished & ~at_bound, coefficients.n_free
    directions, cone = problem.limits(point, at_bound)
    covariance, at_maximum, flat, flat_cone = _inverse(problem, solution.information, point, free)
    directions, cone = np.hstack([directions, flat[:size]]), _side_by_side(cone, flat_cone)
    x = restrictions.full(point)
    record, replicated = replace(solution.record, positive_definite=at_maximum), None
    if sampling.replicates is not None:
        replicated = refit_replicates(problem, solution, restrictions, np.asarray(covariance))
        covariance = replicated.covariance
        record = replace(record, linearized_replicates=replicated.linearized)
    elif restrictions.variances is not None:
        covariance = restrictions.variances.covariance(np.asarray(covariance), point)
    if sampling.is_complex and replicated is None:
        scores = solution.likelihood.unit_scores(
            restrictions.full(solution.point), sampling.clusters
        )
        covariance = sandwich(np.asarray(covariance), scores)
    values, derivatives = problem.reported(x)
    covariance = transformed(covariance, derivatives.matrix)
    estimates = _estimates(problem, values, covariance, coefficients.matrix @ directions, cone)
    if at_bound[:size].any():
        estimates = replace(estimates, at_bound=abs(coefficients.matrix) @ at_bound[:size] > 0)
    log_prior = restrictions.log_prior(solution.point).value if restrictions.log_prior else 0.0
    return Fit(
        problem=problem,
        point=x,
        value=solution.value,
        information=solution.information,
        estimates=estimates,
        theta=values[len(coefficients.offset) :],
        covariance=covariance,
        llf=float(solution.value - log_prior + _constant(problem.data)),
        log_prior=float(log_prior),
        record=record,
        posterior=solution.likelihood.posterior(x) if len(problem.covariances) > 1 else None,
    )


class _Inverse(NamedTuple):
    """A covariance, with the directions (parameters, m) that it leaves out and their cone."""

    covariance: CovarianceMatrix
    at_maximum: bool
    flat: Floats
    cone: Floats


def _inverse(problem: Problem, information: Information, point: Floats, free: Bools) -> _Inverse:
    """Invert the information, after giving some to the directions that have none."""
    if isinstance(information, StructuredInformation):
        if len(point) > _MOST_WHOLE_COVARIANCE and not problem.data.sampling.is_complex:
            inverse = _inverse_by_blocks(problem, information, point, free)
            if len(point) > MOST_DENSE or _is_sound(problem, information, *inverse[:2]):
                return inverse
        information = np.asarray(information)
    covariance, at_maximum = invert_information(information, free)
    if _is_sound(problem, information, covariance, at_maximum):
        return _Inverse(covariance, at_maximum, *_no_directions(len(point)))
    flat, cone, added = problem.flat_directions(information, point, free, np.arange(len(point)))
    return _Inverse(*invert_information(information + added, free), flat, cone)


def _inverse_by_blocks(
    problem: Problem, information: StructuredInformation, point: Floats, free: Bools
) -> _Inverse:
    """Look for flat directions only among the items that have little information."""
    weak = np.flatnonzero(information.weak(_LITTLE_INFORMATION, free))
    if not len(weak):
        return _Inverse(*invert_structured(information, free), *_no_directions(len(point)))
    among = np.asarray(information.among(weak))
    flat, cone, added = problem.flat_directions(among, point, free, weak)
    place = sparse.eye_array(len(point), format="csr")[:, weak]
    information += place @ sparse.csr_array(added) @ place.T
    return _Inverse(*invert_structured(information, free), place @ flat, cone)


def _no_directions(size: int) -> tuple[Floats, Floats]:
    return np.zeros((size, 0)), np.zeros((0, 0))


def _is_sound(
    problem: Problem, information: Information, covariance: CovarianceMatrix, at_maximum: bool
) -> bool:
    """Tell whether no coefficient can be suspected of being infinite or undetermined."""
    size = problem.coefficients.n_free
    variances = covariance.diagonal()[:size]
    if problem.predictors is not None:
        # A curved ridge keeps some information, which is little only beside each parameter's own.
        variances = variances * np.maximum(information.diagonal()[:size], 1)
    return not size or bool(at_maximum and variances.max() < _SUSPECT_VARIANCE)


def _estimates(
    problem: Problem, values: Floats, covariance: CovarianceMatrix, directions: Floats, cone: Floats
) -> Estimates:
    basis, separation = problem.basis, problem.separation
    replicates = problem.data.sampling.replicates
    labels = pd.Index(problem.data.design.columns, dtype=object)
    return Estimates(
        labels=labels,
        values=values[: len(labels)],
        covariance=leading(covariance, len(labels)),
        aliased=basis.aliased,
        null=basis.null,
        directions=np.hstack([basis.transform @ separation.directions, directions]),
        cone=_side_by_side(separation.cone, cone),
        most_constraints=None if replicates is None else replicates.df,
    )


def _side_by_side(first: Floats, second: Floats) -> Floats:
    """Join the cones of two sets of directions."""
    cone = np.zeros(np.add(first.shape, second.shape))
    cone[: len(first), : first.shape[1]], cone[len(first) :, first.shape[1] :] = first, second
    return cone


def _constant(data: ModelData) -> float:
    """Sum the terms of the log-likelihood that hold no parameter, from the rows as given."""
    observed, weights = data.observed, data.sampling.weights
    if not data.family.counts and observed.trials is None:
        return 0.0
    total = 0.0
    for persons, long in observed.pieces():
        rows = long.sample()
        row_weights = 1 if weights is None else weights[persons][long.design.person]
        total += np.sum(row_weights * data.family.constant(rows.y, rows.trials))
    return total
