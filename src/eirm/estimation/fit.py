"""The stages of a fit: data -> `Problem` -> `Solution` -> `Fit`."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.linalg import lapack

from eirm.arrays import Bools, Floats, Ints
from eirm.errors import NotIdentifiedError, OptionError
from eirm.estimation import optimizer as optimize
from eirm.estimation.basis import Basis, rescale
from eirm.estimation.checks import check_variances
from eirm.estimation.divergence import check_bounded, may_be_separated
from eirm.estimation.optimizer import Solution
from eirm.estimation.sandwich import score_covariance
from eirm.estimation.separation import Separation, flat_directions, remaining_rows, set_aside
from eirm.estimation.start import starting_points
from eirm.inference.estimates import Estimates
from eirm.likelihood.adaptive import Quadrature
from eirm.likelihood.adaptive.posterior import hermite_rule
from eirm.model.covariance import Covariance, split
from eirm.model.data import ModelData
from eirm.model.observed import Long
from eirm.model.sample import Sample, gram, offsets, times

#: An entry of Lambda below this, on covariates of unit size, is zero. It is lme4's tolerance.
_SINGULAR = 1e-4


@dataclass(frozen=True, eq=False)
class Problem:
    """A sample made ready for an engine.

    Attributes
    ----------
    whole
        Every row, in the working columns of `basis`.
    sample
        `whole` without what `separation` makes certain, and `gram` the Gram matrix of its rows.
    cell : (persons,)
        Each person's place among the samples' persons.
    """

    whole: Sample
    sample: Sample
    gram: Floats
    cell: Ints
    basis: Basis
    separation: Separation
    covariances: tuple[Covariance, ...]


@dataclass(frozen=True, eq=False)
class Fit:
    """Everything that the result's members are worked out from.

    Attributes
    ----------
    point
        The working coefficients of ``problem.sample``, then `theta`.
    theta_covariance
        The covariance of `theta`.
    converged
        Whether the optimizer stopped at a maximum, with enough nodes.
    """

    data: ModelData
    problem: Problem
    solution: Solution
    estimates: Estimates
    point: Floats
    theta_covariance: Floats
    llf: float
    converged: bool

    @property
    def theta(self) -> Floats:
        """The free entries of each Lambda in turn, for the working effects."""
        return self.point[len(self.point) - len(self.theta_covariance) :]

    def factors(self) -> list[Floats]:
        """Return each grouping factor's Lambda (effects, dimensions), for the formula's effects."""
        covariances = self.problem.covariances
        parts = zip(
            self.problem.basis.effects, covariances, split(self.theta, covariances), strict=False
        )
        return [change @ covariance.factor(theta) for change, covariance, theta in parts]


def estimate(data: ModelData, nodes: int | None) -> Fit:
    """Fit a model. If the climb runs away, look harder for what is infinite, and fit again."""
    problem = prepare(data)
    optimize.check_nodes(nodes, problem.covariances)
    fit = _solve(data, problem, nodes)
    known = problem.separation.directions.shape[1]
    extreme = may_be_separated(problem.sample, data.family, fit.point[: len(problem.gram)])
    if extreme or not fit.converged or fit.estimates.directions.shape[1] > known:
        problem = prepare(data, thorough=True)
        if problem.separation.directions.shape[1] > known:
            fit = _solve(data, problem, nodes)
    covariances = fit.problem.covariances
    parts = zip(data.design.groupings, covariances, split(fit.theta, covariances), strict=False)
    for grouping, covariance, theta in parts:
        check_bounded(grouping, covariance.factor(theta))
    return fit


def _solve(data: ModelData, problem: Problem, nodes: int | None) -> Fit:
    sample, family = problem.sample, data.family
    starts = starting_points(sample, family, problem.gram, problem.covariances)
    meat = None
    if len(problem.covariances) > 1:
        solution = optimize.by_laplace(sample, family, problem.covariances, starts)
    else:
        engine = Quadrature(sample, family, *problem.covariances)
        solution = optimize.by_quadrature(engine, starts, nodes)
        if data.weights is not None or data.cluster is not None:
            meat = _meat(data, problem, engine, solution)
    if not np.isfinite(solution.optimum.value) or _thresholds_meet(data, sample, solution):
        raise NotIdentifiedError(
            "No parameters give every category a positive probability. With cumulative steps "
            "that differ by group, a category that one group never used does this: merge it "
            "with a neighbour, or use family='adjacent'."
        )
    return _conclude(data, problem, solution, meat)


def prepare(data: ModelData, thorough: bool = False) -> Problem:
    """Collapse the persons, choose the working columns and set aside what is certain."""
    observed = data.observed
    if len(data.design.groupings) > 1:
        if data.weights is not None or data.cluster is not None:
            raise OptionError(
                "person_weights and cluster need the persons as the one grouping factor. "
                "Keep (1|person) alone with cluster='school', or drop them and keep (1|school)."
            )
        assert isinstance(observed, Long)
        cell, sample = observed.template, observed.sample()
    else:
        cell = observed.cells(data.family)
        sample = observed.collapse(cell, data.weights)
    whole, basis = rescale(sample)
    sample, separation = set_aside(whole, data.family, thorough)
    check_variances(sample, data)
    design = sample.design
    covariances = tuple(Covariance.of(*remaining_rows(sample, g)) for g in design.groupings)
    own = basis.gram if sample is whole else gram(design, sample.present)
    return Problem(whole, sample, own, cell, basis, separation, covariances)


def _meat(data: ModelData, problem: Problem, engine: Quadrature, solution: Solution) -> Floats:
    rule = hermite_rule(solution.nodes, engine.covariance.shape[1])
    scores = engine.cell_scores(solution.optimum.point, rule)
    cells = problem.whole.with_columns_of(problem.sample)
    return score_covariance(data.observed, cells, problem.cell, scores, data.weights, data.cluster)


def _thresholds_meet(data: ModelData, sample: Sample, solution: Solution) -> bool:
    if data.family.name != "cumulative":
        return False
    design, steps = sample.design, len(sample.y)
    beta = solution.optimum.point[: design.types.matrix.shape[1]]
    eta = times(design, beta, steps) + offsets(design, steps)
    uncertain = sample.present & (np.abs(eta) < 20)
    return bool((np.diff(eta, axis=0)[uncertain[1:] & uncertain[:-1]] > -1e-5).any())


def _conclude(data: ModelData, problem: Problem, solution: Solution, meat: Floats | None) -> Fit:
    optimum, size = solution.optimum, len(problem.gram)
    point, information = optimum.point.copy(), optimum.information.copy()
    free = np.concatenate([np.ones(size, dtype=bool), np.abs(point[size:]) >= _SINGULAR])
    point[~free] = 0
    covariance, regular = _inverse(information, free)
    flat, cone = np.zeros((size, 0)), np.zeros((0, 0))
    if size and not (regular and np.diag(covariance)[:size].max() < 1e4):
        flat, cone = flat_directions(
            problem.sample, problem.gram, information[:size, :size], point[:size]
        )
        # Any information along these directions will do: no finite contrast has a part in them.
        information[:size, :size] += problem.gram @ flat @ flat.T @ problem.gram
        covariance, regular = _inverse(information, free)
    if meat is not None:
        covariance = covariance @ meat @ covariance
    beta = point[:size], covariance[:size, :size]
    return Fit(
        data=data,
        problem=problem,
        solution=solution,
        estimates=_estimates(data, problem, *beta, flat, cone),
        point=point,
        theta_covariance=covariance[size:, size:],
        llf=float(optimum.value + _constant(data)),
        converged=optimum.converged and solution.accurate and regular,
    )


def _inverse(information: Floats, free: Bools) -> tuple[Floats, bool]:
    """Invert the information of the free parameters; NaN unless they are at a maximum.

    A singular Lambda can be rotated without changing the model, so a flat direction is no fault.
    """
    covariance, part = np.zeros_like(information), np.ix_(free, free)
    if not free.any():
        return covariance, True
    root, failed = lapack.dpotrf(information[part], lower=True)
    if not failed:
        lower = np.tril(lapack.dpotri(root, lower=True)[0])
        covariance[part] = lower + np.tril(lower, -1).T
        return covariance, True
    if not free.all() and np.isfinite(information).all():
        values = np.linalg.eigvalsh(information[part])
        if values[0] > -1e-7 * values[-1]:
            covariance[part] = np.linalg.pinv(information[part], rcond=1e-7, hermitian=True)
            return covariance, True
    return covariance + np.nan, False


def _estimates(
    data: ModelData, problem: Problem, beta: Floats, covariance: Floats, flat: Floats, cone: Floats
) -> Estimates:
    basis, separation = problem.basis, problem.separation
    kept = separation.kept
    transform = basis.transform if kept.all() else basis.transform[:, kept]
    directions = np.hstack([basis.transform @ separation.directions, transform @ flat])
    if flat.size:
        cone = sparse.block_diag([separation.cone, cone]).toarray()
    return Estimates(
        labels=pd.Index(data.design.columns, dtype=object),
        values=transform @ beta,
        covariance=transform @ (transform @ covariance).T,
        aliased=basis.aliased,
        null=basis.null,
        directions=directions,
        cone=cone if flat.size else separation.cone,
    )


def _constant(data: ModelData) -> float:
    """Sum the terms of the log-likelihood that hold no parameter, from the rows as given."""
    observed = data.observed
    if data.family.name != "poisson" and getattr(observed, "trials", None) is None:
        return 0.0
    total = 0.0
    for persons, long in observed.pieces():
        rows = long.sample()
        weights = 1 if data.weights is None else data.weights[persons][long.design.person]
        total += np.sum(weights * data.family.constant(rows.y, rows.trials))
    return total
