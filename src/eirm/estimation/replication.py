"""Refit a model under each set of replicate weights, starting from the whole sample's fit.

A replicate's maximum lies a fraction of a standard error from the whole sample's. The persons'
scores give the first Newton step of every replicate at once, and BFGS goes on from the whole
sample's information, so a step costs one gradient. Only where a few such steps do not settle is the
replicate's own information computed.

A replicate may have no finite maximum, as when it drops the only wrong answer to an item. Its
first step then stands for it. That is the linearized replicate, which has the same large-sample
variance and is always finite.
"""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from scipy import linalg, sparse

from eirm.arrays import Bools, Floats
from eirm.errors import NotIdentifiedError, listing
from eirm.estimation.optimizer import FINAL_TOLERANCE, Restrictions, Solution
from eirm.estimation.problem import Problem
from eirm.likelihood.protocol import Curvature, Likelihood
from eirm.likelihood.reweighting import Reweighting, person_scores
from eirm.model.parameters import ParameterMap
from eirm.numerics.newton import Evaluation, maximize
from eirm.responses.replicates import ReplicateWeights
from eirm.simulation.replications import run_each

#: The last step is taken on trust once it is below this share of a replicate's typical move.
_TOLERANCE = 0.02
_MOST_CHEAP_STEPS = 12
#: A replicate with a smaller share of the information in some direction has no estimate there.
_NO_INFORMATION = 1e-4


@dataclass(frozen=True, eq=False)
class ReplicateFits:
    """What the replicates show.

    Attributes
    ----------
    covariance : (parameters, parameters)
        Of the likelihood's argument.
    linearized
        The replicates, counted from 1, that have no finite maximum.
    """

    covariance: Floats
    linearized: tuple[int, ...]


def refit_replicates(
    problem: Problem, solution: Solution, restrictions: Restrictions, bread: Floats
) -> ReplicateFits:
    """Refit under the replicate weights of the problem's data.

    Parameters
    ----------
    bread
        The inverse information in the free parameters. Those with no variance stay where they are.
    """
    sampling, point = problem.data.sampling, solution.point
    replicates, x = sampling.replicates, restrictions.full(point)
    assert replicates is not None
    if not np.isfinite(bread).all():
        return ReplicateFits(np.full((len(x), len(x)), np.nan), ())
    weights = np.ones(len(replicates.unit)) if sampling.weights is None else sampling.weights
    multipliers = replicates.rescaled(weights)
    scores, shared = person_scores(solution.likelihood, x, len(weights))
    jacobian = _jacobian(restrictions, point)
    if jacobian is not None:
        scores, shared = scores @ jacobian, shared @ jacobian
    _check_determined(problem, scores, replicates)
    members = sparse.csr_array(
        (np.ones(len(weights)), (replicates.unit, np.arange(len(weights)))),
        (len(multipliers), len(weights)),
    )
    first_steps = (multipliers - 1).T @ (members @ scores) @ bread
    # The whole sample's own gradient is not exactly zero, and must not count as a deviation.
    reweighting = Reweighting.of(problem, solution.likelihood)
    whole, slope = reweighting(weights, len(point))
    gradient = restrictions.evaluate(whole, Curvature.NONE, point).gradient + slope
    typical = np.sqrt((first_steps**2).mean(axis=0) + 1e-6 * np.diag(bread))
    refit = _Refit(reweighting, restrictions, solution, gradient, bread, _TOLERANCE * typical)
    tasks = (
        (weights * column[replicates.unit], step)
        for column, step in zip(multipliers.T, first_steps, strict=True)
    )
    runs = run_each(refit, tasks, len(replicates), n_jobs=replicates.scheme.n_jobs)
    points = point + first_steps
    fitted = [k for k in range(len(points)) if k not in runs.failures]
    points[fitted] = np.reshape(runs.values, (len(fitted), len(point)))
    deviations = np.array([restrictions.full(own) for own in points]) - x
    # Replicates vary the persons alone. What other random effects add comes from the model.
    influence = shared @ bread if jacobian is None else shared @ bread @ jacobian.T
    covariance = replicates.factor * deviations.T @ deviations + influence.T @ influence
    return ReplicateFits(covariance, tuple(k + 1 for k in runs.failures))


@dataclass(frozen=True, eq=False)
class _Refit:
    """Finds one replicate's maximum in the free parameters, or raises `NotIdentifiedError`."""

    reweighting: Reweighting
    restrictions: Restrictions
    solution: Solution
    gradient: Floats
    bread: Floats
    tolerance: Floats

    def __call__(self, task: tuple[Floats, Floats]) -> Floats:
        weights, step = task
        likelihood, slope = self.reweighting(weights, len(step))
        slope = slope - self.gradient
        low, high = self.restrictions.bounds or (-np.inf, np.inf)
        point, inverse, last = self.solution.point, self.bread, None
        for _ in range(_MOST_CHEAP_STEPS):
            trial = point + step
            if (trial < low).any() or (trial > high).any():
                break
            here = self._evaluate(likelihood, slope, Curvature.NONE, trial)
            if not np.isfinite(here.value):
                break
            if last is not None:
                # The step overshot so far that it lost more than its slope had promised.
                if step @ (last + here.gradient) < -(step @ last):
                    break
                inverse = _updated_inverse(inverse, step, last - here.gradient)
            point, step, last = trial, inverse @ here.gradient, here.gradient
            if (np.abs(step) <= self.tolerance).all():
                return np.clip(point + step, low, high)
        return self._by_newton(likelihood, slope, point)

    def _evaluate(
        self, likelihood: Likelihood, slope: Floats, curvature: Curvature, point: Floats
    ) -> Evaluation:
        value, gradient, information = self.restrictions.evaluate(likelihood, curvature, point)
        value += float(slope @ (point - self.solution.point))
        return Evaluation(value, gradient + slope, information)

    def _by_newton(self, likelihood: Likelihood, slope: Floats, start: Floats) -> Floats:
        whole, bounds = self.solution.point, self.restrictions.bounds
        free: Bools = np.diag(self.bread) > 0
        moving = replace(ParameterMap.selecting(free), offset=np.where(free, 0, whole))
        evaluate = partial(self._evaluate, likelihood, slope, Curvature.OBSERVED)
        optimum = maximize(
            lambda own: moving.chain_rule(evaluate(moving.full(own))),
            start[free],
            bounds=None if bounds is None else (bounds[0][free], bounds[1][free]),
            tolerance=FINAL_TOLERANCE,
            longest_step=likelihood.search.longest_step,
            most_steps=40,
            slack=likelihood.search.slack,
        )
        if not optimum.converged:
            raise NotIdentifiedError(optimum.stop_reason.value)
        low, high = bounds or (-np.inf, np.inf)
        point = moving.full(optimum.point)
        inside = ((low < point) & (point < high))[free]
        excess = (optimum.information - self._least_information)[np.ix_(inside, inside)]
        if inside.any() and linalg.lapack.dpotrf(excess)[1]:
            raise NotIdentifiedError("an estimate is infinite")
        return point

    @cached_property
    def _least_information(self) -> Floats:
        """What a replicate's information must exceed, except where the whole sample has none."""
        part = np.ix_(*[np.diag(self.bread) > 0] * 2)
        completed = linalg.pinvh(self.bread[part])
        return np.asarray(self.solution.information[part] - (1 - _NO_INFORMATION) * completed)


def _updated_inverse(inverse: Floats, step: Floats, change: Floats) -> Floats:
    """Return the BFGS update of an inverse information, after the gradient fell by `change`."""
    curvature = step @ change
    if curvature <= 0:
        return inverse
    predicted = inverse @ change
    partner = ((1 + change @ predicted / curvature) * step / 2 - predicted) / curvature
    return inverse + np.column_stack([step, partner]) @ np.array([partner, step])


def _jacobian(restrictions: Restrictions, point: Floats) -> Floats | None:
    """Return the derivative of the likelihood's argument in the free parameters, if they differ."""
    if restrictions.full(point) is point:
        return None
    steps = 1e-6 * np.eye(len(point))
    differences = [restrictions.full(point + h) - restrictions.full(point - h) for h in steps]
    return np.reshape(differences, (len(point), -1)).T / 2e-6


def _check_determined(problem: Problem, scores: Floats, replicates: ReplicateWeights) -> None:
    """Refuse a parameter that only the persons whom one replicate drops say anything about.

    That replicate has no estimate of it, and no other shows how it varies between clusters.
    """
    dropped = replicates.multipliers == 0
    if not dropped.any():
        return
    values, vectors = np.linalg.eigh(scores.T @ scores)
    informed = values > 1e-10 * values.max(initial=0)
    whiten = vectors[:, informed] / np.sqrt(values[informed])
    whitened = scores @ whiten
    for number, units in enumerate(dropped.T, start=1):
        own = whitened[units[replicates.unit]]
        # The squared singular values are the dropped persons' shares of the squared scores.
        products = own @ own.T if len(own) < own.shape[1] else own.T @ own
        if not own.size or np.linalg.eigvalsh(products)[-1] < 1 - 1e-6:
            continue
        direction = whiten @ np.linalg.svd(own, full_matrices=False)[2][0]
        coefficients = problem.coefficients
        moved = np.abs(coefficients.matrix @ direction[: coefficients.n_free])
        names = np.array(problem.data.design.columns)[moved > max(moved.max(initial=0) / 2, 1e-8)]
        raise NotIdentifiedError(
            f"Replicate {number} drops every person who informs "
            f"{listing(names) if len(names) else 'a variance'}, so the sampling error cannot be "
            "estimated. Merge or leave out a group or an item that occurs in only one cluster."
        )
