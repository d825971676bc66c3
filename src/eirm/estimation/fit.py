"""The stages of a fit: bound data -> problem -> likelihood -> maximum -> covariance."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import sparse

from eirm.arrays import Floats
from eirm.errors import NotIdentifiedError
from eirm.estimation.divergence import may_be_separated
from eirm.estimation.information import invert_information
from eirm.estimation.optimizer import Solution, find_maximum
from eirm.estimation.problem import Problem, prepare
from eirm.estimation.separation import flat_directions
from eirm.estimation.start import starting_points
from eirm.inference.covariance import sandwich
from eirm.inference.estimates import Estimates
from eirm.inference.record import FitRecord
from eirm.likelihood.choice import choose_likelihood
from eirm.likelihood.protocol import Moments
from eirm.model.covariance import check_bounded, split
from eirm.model.data import ModelData
from eirm.model.parameters import ParameterMap
from eirm.model.sample import offsets, times

#: An entry of Lambda below this, on covariates of unit size, is zero. It is lme4's tolerance.
_SINGULAR = 1e-4
#: A working coefficient with a larger variance may be infinite.
_SUSPECT_VARIANCE = 1e4
#: Beyond this linear predictor a step is as good as certain, whatever its neighbours are.
_EXTREME_PREDICTOR = 20.0
#: Cumulative thresholds that are closer than this have met.
_LEAST_THRESHOLD_GAP = 1e-5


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
    covariance
        Of those coefficients and `theta` together.
    llf
        The log-likelihood with every constant.
    posterior
        Of each factor's effects, if there are several: their integrator is slow to build again.
    """

    problem: Problem
    point: Floats
    value: float
    information: Floats
    estimates: Estimates
    covariance: Floats
    llf: float
    record: FitRecord
    posterior: list[Moments] | None

    @property
    def data(self) -> ModelData:
        """The rows that were fitted."""
        return self.problem.data

    @property
    def theta(self) -> Floats:
        """The free entries of each Lambda in turn, for the working effects."""
        return self.point[len(self.point) - self.problem.n_theta :]


def estimate(data: ModelData, nagq: int | None) -> Fit:
    """Fit a model. If the optimizer diverges, search harder for separation, and fit again."""
    problem = prepare(data, nagq)
    fit = _fit(problem, nagq)
    known = problem.separation.directions.shape[1]
    extreme = may_be_separated(problem.sample, data.family, fit.point[: len(problem.gram)])
    if extreme or not fit.record.converged or fit.estimates.directions.shape[1] > known:
        problem = prepare(data, nagq, thorough=True)
        if problem.separation.directions.shape[1] > known:
            fit = _fit(problem, nagq)
    covariances = fit.problem.covariances
    parts = zip(data.design.groupings, covariances, split(fit.theta, covariances), strict=False)
    for grouping, covariance, theta in parts:
        check_bounded(grouping, covariance.factor(theta))
    return fit


def _fit(problem: Problem, nagq: int | None) -> Fit:
    likelihood = choose_likelihood(problem, nagq)
    starts = starting_points(problem.sample, problem.data.family, problem.gram, problem.covariances)
    solution = find_maximum(likelihood, starts)
    if not np.isfinite(solution.value) or _thresholds_meet(problem, solution.point):
        raise NotIdentifiedError(
            "No parameters give every category a positive probability. With cumulative steps "
            "that differ by group, a category that one group never used does this: merge it "
            "with a neighbour, or use family='adjacent'."
        )
    return _with_covariance(problem, solution)


def _thresholds_meet(problem: Problem, point: Floats) -> bool:
    if not problem.data.family.ordered_predictors:
        return False
    sample = problem.sample
    design, steps = sample.design, len(sample.y)
    eta = times(design, point[: len(problem.gram)], steps) + offsets(design, steps)
    uncertain = sample.present & (np.abs(eta) < _EXTREME_PREDICTOR)
    gaps = -np.diff(eta, axis=0)[uncertain[1:] & uncertain[:-1]]
    return bool((gaps < _LEAST_THRESHOLD_GAP).any())


def _with_covariance(problem: Problem, solution: Solution) -> Fit:
    """Invert the information, and return from the working coefficients to the formula's."""
    size, sampling = len(problem.gram), problem.data.sampling
    point, information = solution.point.copy(), solution.information.copy()
    free = np.concatenate([np.ones(size, dtype=bool), np.abs(point[size:]) >= _SINGULAR])
    point[~free] = 0
    covariance, at_maximum = invert_information(information, free)
    flat: Floats = np.zeros((size, 0))
    cone: Floats = np.zeros((0, 0))
    if size and not (at_maximum and np.diag(covariance)[:size].max() < _SUSPECT_VARIANCE):
        flat, cone = flat_directions(
            problem.sample, problem.gram, information[:size, :size], point[:size]
        )
        # Any information along these directions will do: no finite contrast has a part in them.
        information[:size, :size] += problem.gram @ flat @ flat.T @ problem.gram
        covariance, at_maximum = invert_information(information, free)
    if sampling.is_complex:
        scores = solution.likelihood.unit_scores(solution.point, sampling.clusters)
        covariance = sandwich(covariance, scores)
    parameters = problem.coefficients.beside(ParameterMap.identity(problem.n_theta))
    covariance = parameters.covariance(covariance)
    return Fit(
        problem=problem,
        point=point,
        value=solution.value,
        information=solution.information,
        estimates=_estimates(problem, point[:size], covariance, flat, cone),
        covariance=covariance,
        llf=float(solution.value + _constant(problem.data)),
        record=replace(solution.record, positive_definite=at_maximum),
        posterior=solution.likelihood.posterior(point) if len(problem.covariances) > 1 else None,
    )


def _estimates(
    problem: Problem, working: Floats, covariance: Floats, flat: Floats, cone: Floats
) -> Estimates:
    basis, separation, coefficients = problem.basis, problem.separation, problem.coefficients
    directions = np.hstack([basis.transform @ separation.directions, coefficients.matrix @ flat])
    labels = pd.Index(problem.data.design.columns, dtype=object)
    return Estimates(
        labels=labels,
        values=coefficients.full(working),
        covariance=covariance[: len(labels), : len(labels)],
        aliased=basis.aliased,
        null=basis.null,
        directions=directions,
        cone=sparse.block_diag([separation.cone, cone]).toarray() if flat.size else separation.cone,
    )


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
