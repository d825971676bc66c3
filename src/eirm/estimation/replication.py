"""Refit a model under each set of replicate weights, starting from the whole sample's fit.

A replicate's maximum lies a fraction of a standard error from the whole sample's. The persons'
scores give the first Newton step of every replicate at once, and BFGS goes on from the whole
sample's information, so a step costs one gradient. Only where an estimate moves far is the
replicate's own information computed.

A replicate may have no finite maximum, as when it drops the only wrong answer to an item. Its
first step then stands for it. That is the linearized replicate, which has the same large-sample
variance and is always finite.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import linalg, sparse

from eirm.arrays import Bools, Floats
from eirm.errors import NotIdentifiedError, listing
from eirm.estimation.optimizer import FINAL_TOLERANCE, Restrictions, Solution
from eirm.estimation.problem import Problem
from eirm.likelihood.protocol import Curvature, Likelihood
from eirm.likelihood.reweighting import Reweighting, person_scores
from eirm.numerics.newton import Bounds, Evaluation, Optimum, bounded_step, maximize
from eirm.numerics.structured.arrow import squares
from eirm.simulation.replications import run_each

#: The last step is taken on trust once it is below this share of a replicate's typical move.
_TOLERANCE = 0.003
#: The same beside shared effects such as random items, where a gradient costs a sixth of a fit.
#: One gradient then mostly does, and the errors are within 0.05% of those under `_TOLERANCE`.
_SHARED_TOLERANCE = 0.2
#: An estimate that moves by more of the model's standard errors may be on its way to infinity.
_FAR = 4.0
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
    persons, scores, shared = person_scores(solution.likelihood, x, len(weights))
    jacobian, unit = _jacobian(restrictions, point), replicates.unit[persons]
    _check_determined(problem, scores, jacobian, (replicates.multipliers == 0)[unit])
    members = sparse.csr_array(
        (np.ones(len(unit)), (unit, np.arange(len(unit)))), (len(multipliers), len(unit))
    )
    first_steps = (multipliers - 1).T @ (members @ scores) @ jacobian @ bread
    # The whole sample's own gradient is not exactly zero, and must not count as a deviation.
    reweighting = Reweighting.of(problem, solution.likelihood)
    whole, slope = reweighting(weights, len(point))
    gradient = restrictions.evaluate(whole, Curvature.NONE, point).gradient + slope
    moving = np.diag(bread) > 0
    steps = first_steps[:, moving]
    rounding = len(bread) * np.finfo(float).eps
    information = np.linalg.pinv(bread[np.ix_(moving, moving)], rounding, hermitian=True)
    typical = float((steps @ information * steps).sum(axis=1).mean())
    tolerance = max(
        (_SHARED_TOLERANCE if len(shared) else _TOLERANCE) ** 2 * typical, FINAL_TOLERANCE
    )
    errors = np.sqrt(np.diag(bread)[moving])
    refit = _Refit(
        reweighting, restrictions, solution, gradient, moving, information, errors, tolerance
    )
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
    influence = shared @ jacobian @ bread @ jacobian.T
    covariance = replicates.factor * deviations.T @ deviations + influence.T @ influence
    return ReplicateFits(covariance, tuple(k + 1 for k in runs.failures))


@dataclass(frozen=True, eq=False)
class _Refit:
    """Finds one replicate's maximum in the free parameters, or raises `NotIdentifiedError`.

    Attributes
    ----------
    gradient
        The whole sample's, at its solution.
    moving
        Marks the free parameters that have a variance.
    information, errors
        The whole sample's, of those parameters. Its flat directions have been given information.
    tolerance
        The squared distance to the maximum, in those errors, from which the last step is taken.
    """

    reweighting: Reweighting
    restrictions: Restrictions
    solution: Solution
    gradient: Floats
    moving: Bools
    information: Floats
    errors: Floats
    tolerance: float

    def __call__(self, task: tuple[Floats, Floats]) -> Floats:
        weights, first_step = task
        whole, moving = self.solution.point, self.moving
        likelihood, slope = self.reweighting(weights, len(whole))
        evaluate = partial(self._evaluate, likelihood, slope - self.gradient)
        low, high = self.restrictions.bounds or (whole - np.inf, whole + np.inf)
        bounds, settings = (low[moving], high[moving]), likelihood.search
        search = partial(
            maximize,
            information=self.information,
            bounds=bounds,
            longest_step=settings.longest_step,
            slack=settings.slack,
        )
        for start in (whole + first_step, whole):
            near = search(
                partial(evaluate, Curvature.NONE), start[moving], tolerance=self.tolerance
            )
            if np.isfinite(near.value):
                break
        if not near.converged or (np.abs(near.point - whole[moving]) > _FAR * self.errors).any():
            observed = partial(evaluate, Curvature.OBSERVED)
            near = search(observed, near.point, tolerance=FINAL_TOLERANCE, most_steps=30)
            self._check_finite(near, bounds)
        point = whole.copy()
        point[moving] = near.point + bounded_step(
            near.information, near.gradient, near.point, bounds
        )
        return np.clip(point, low, high)

    def _evaluate(
        self, likelihood: Likelihood, slope: Floats, curvature: Curvature, own: Floats
    ) -> Evaluation:
        point = self.solution.point.copy()
        point[self.moving] = own
        value, gradient, information = self.restrictions.evaluate(likelihood, curvature, point)
        value += float(slope @ (point - self.solution.point))
        if curvature is Curvature.NONE or information is None:
            return Evaluation(value, (gradient + slope)[self.moving])
        part = np.ix_(self.moving, self.moving)
        added = self.information - np.asarray(self.solution.information)[part]
        return Evaluation(
            value, (gradient + slope)[self.moving], np.asarray(information)[part] + added
        )

    def _check_finite(self, optimum: Optimum, bounds: Bounds) -> None:
        if not optimum.converged:
            raise NotIdentifiedError(optimum.stop_reason.value)
        inside = (bounds[0] < optimum.point) & (optimum.point < bounds[1])
        excess = (optimum.information - _NO_INFORMATION * self.information)[np.ix_(inside, inside)]
        if inside.any() and linalg.lapack.dpotrf(excess)[1]:
            raise NotIdentifiedError("an estimate is infinite")


def _jacobian(restrictions: Restrictions, point: Floats) -> sparse.csr_array:
    """Return the derivative of the likelihood's argument in the free parameters."""
    if restrictions.full(point) is point:
        return sparse.eye_array(len(point), format="csr")
    steps = 1e-6 * np.eye(len(point))
    differences = [restrictions.full(point + h) - restrictions.full(point - h) for h in steps]
    return sparse.csr_array(np.reshape(differences, (len(point), -1)).T / 2e-6)


def _check_determined(
    problem: Problem, scores: sparse.csr_array, jacobian: sparse.csr_array, dropped: Bools
) -> None:
    """Refuse a parameter that only the persons whom one replicate drops say anything about.

    That replicate has no estimate of it, and no other shows how it varies between clusters.
    `dropped` is (persons, replicates).
    """
    if not dropped.any():
        return
    values, vectors = np.linalg.eigh(jacobian.T @ squares(scores) @ jacobian)
    informed = values > 1e-10 * values.max(initial=0)
    whiten = vectors[:, informed] / np.sqrt(values[informed])
    from_scores = jacobian @ whiten
    for number, persons in enumerate(dropped.T, start=1):
        own = scores[persons].toarray() @ from_scores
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
