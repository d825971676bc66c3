"""Maximize a likelihood, increasing the number of nodes until more would change nothing.

Every integrator goes through the same stages:

1. A cheap rule brings the parameters within a few standard errors of the maximum.
2. Newton's method or BFGS converges under the working rule.
3. If the rule is automatic, the next finer one is evaluated at that point. Where the two
   disagree, the search goes on under the finer one.
4. The observed information is computed, unless the search has already done so.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from eirm.arrays import Floats
from eirm.estimation.variances import VarianceMap
from eirm.inference.record import FitRecord
from eirm.likelihood.protocol import Curvature, Likelihood, rules_agree
from eirm.model.parameters import ParameterMap
from eirm.numerics.newton import (
    Bounds,
    Evaluation,
    Optimum,
    bounded_step,
    maximize,
    minima_at_zero,
    positive_definite,
)
from eirm.numerics.progress import status_line
from eirm.numerics.structured.information import Information, identity, without_persons

#: Within this squared distance in standard errors, the log-likelihood is close to quadratic.
NEAR_MAXIMUM = 4.0
#: A Newton step near the maximum is taken without a check if no parameter moves further.
LONGEST_UNCHECKED_STEP = 0.15
#: A finer rule that changes the log-likelihood by a smaller share leaves the information as it is.
NEGLIGIBLE_CHANGE = 1e-6
#: Where Newton's method with the observed information ends a search, it stops at this distance,
#: or at ten times the search's own if that is looser.
FINAL_TOLERANCE = 1e-8


@dataclass(frozen=True, eq=False)
class Restrictions:
    """What stands between the optimizer's free parameters and the likelihood.

    Attributes
    ----------
    parameters
        Gives the likelihood's argument. None leaves all of it free.
    log_prior
        A function of the free parameters to add. It gives its own information matrix.
    bounds
        The lowest and highest value of each free parameter.
    variances
        Gives the likelihood's argument if SDs or correlations are held, in place of `parameters`.
    """

    parameters: ParameterMap | None = None
    log_prior: Callable[[Floats], Evaluation] | None = None
    bounds: Bounds | None = None
    variances: VarianceMap | None = None

    def full(self, free: Floats) -> Floats:
        """Return the likelihood's argument."""
        if self.variances is not None:
            return self.variances.full(free)
        return free if self.parameters is None else self.parameters.full(free)

    def evaluate(self, likelihood: Likelihood, curvature: Curvature, free: Floats) -> Evaluation:
        """Return the log-likelihood plus the log prior, with derivatives in the free parameters."""
        x = self.full(free)
        if np.isnan(x).any():  # held correlations that no covariance matrix has
            return Evaluation.impossible(len(free))
        evaluation = likelihood.evaluate(x, curvature)
        if self.variances is not None:
            evaluation = self.variances.chain_rule(evaluation, free)
        if self.parameters is not None:
            evaluation = self.parameters.chain_rule(evaluation)
        return evaluation if self.log_prior is None else evaluation.plus(self.log_prior(free))


@dataclass(frozen=True, eq=False)
class Solution:
    """The free parameters at the maximum, the objective and its observed information there.

    `likelihood` is under the last rule of integration.
    """

    point: Floats
    value: float
    information: Information
    likelihood: Likelihood
    record: FitRecord


def find_maximum(
    likelihood: Likelihood, starts: Sequence[Floats], restrictions: Restrictions | None = None
) -> Solution:
    """Maximize from the first of `starts` under which the responses are possible."""
    with status_line() as show:
        search = _Search(restrictions or Restrictions(), show)
        point, information = search.approach(likelihood, starts)
        likelihood = likelihood.adapted(search.restrictions.full(point))
        optimum = search.converge(likelihood, point, information)
        likelihood, optimum, enough_nodes = search.refine(likelihood, optimum)
        if not likelihood.search.observed and np.isfinite(optimum.value):
            optimum = replace(optimum, information=without_persons(optimum.information))
            optimum = search.with_observed_information(likelihood, optimum)
    record = FitRecord(
        likelihood.integration,
        optimum.stop_reason,
        search.evaluations,
        likelihood.search.tolerance,
        enough_nodes,
    )
    return Solution(optimum.point, optimum.value, optimum.information, likelihood, record)


class _Search:
    """The stages of `find_maximum`, with a count of their evaluations."""

    def __init__(self, restrictions: Restrictions, show: Callable[[str], None]) -> None:
        self.restrictions, self.evaluations, self._show = restrictions, 0, show

    def approach(
        self, likelihood: Likelihood, starts: Sequence[Floats]
    ) -> tuple[Floats, "Information | None"]:
        """Return a point near the maximum, and a first matrix for BFGS if there is one."""
        coarse = likelihood.coarse()
        start = starts[-1]
        for candidate in starts[:-1]:
            if np.isfinite(self._evaluate(coarse or likelihood, Curvature.NONE, candidate).value):
                start = candidate
                break
        if coarse is None:
            return start, None
        near = self.converge(coarse, start, None, NEAR_MAXIMUM)
        near = replace(near, point=near.point + self._unchecked_step(near, near.gradient))
        better = coarse.refined(self.restrictions.full(near.point))
        if better and better.search.intermediate:
            near = self.converge(better, near.point, near.information)
        elif better:
            gradient = self._evaluate(better, Curvature.NONE, near.point).gradient
            near = replace(near, point=near.point + self._unchecked_step(near, gradient))
        return near.point, without_persons(near.information)

    def converge(
        self,
        likelihood: Likelihood,
        start: Floats,
        information: "Information | None",
        tolerance: float | None = None,
    ) -> Optimum:
        """Maximize under one rule, from the identity if no `information` is known."""
        settings = likelihood.search
        if information is None:
            information = identity(len(start))
        elif isinstance(information, np.ndarray) and not settings.observed:
            information = positive_definite(information)
        return maximize(
            partial(self._evaluate, likelihood, Curvature.SEARCH),
            start,
            information=information,
            bounds=self.restrictions.bounds,
            tolerance=tolerance or settings.tolerance,
            short_step=settings.short_step,
            longest_step=settings.longest_step,
            most_steps=settings.most_steps,
            slack=settings.slack,
        )

    def refine(self, likelihood: Likelihood, optimum: Optimum) -> tuple[Likelihood, Optimum, bool]:
        """Move to finer rules until two agree at the maximum, and say whether two did."""
        while likelihood.integration.automatic and np.isfinite(optimum.value):
            finer = likelihood.refined(self.restrictions.full(optimum.point))
            if finer is None:
                return likelihood, optimum, False
            likelihood = finer
            here = Evaluation(optimum.value, optimum.gradient)
            there = self._evaluate(finer, Curvature.NONE, optimum.point)
            step = self._unchecked_step(optimum, there.gradient)
            if rules_agree(here, there, optimum.information, finer.search.accuracy):
                value = there.value + float(step @ there.gradient) / 2
                return finer, replace(optimum, point=optimum.point + step, value=value), True
            change = abs(there.value - here.value)
            if optimum.converged and change < NEGLIGIBLE_CHANGE * abs(there.value):
                optimum = replace(optimum, value=there.value, gradient=there.gradient)
            else:
                optimum = replace(optimum, information=without_persons(optimum.information))
                optimum = self.converge(finer, optimum.point + step, optimum.information)
        return likelihood, optimum, True

    def with_observed_information(self, likelihood: Likelihood, optimum: Optimum) -> Optimum:
        """Replace the search's matrix by the observed information."""
        settings = likelihood.search
        objective = partial(self._evaluate, likelihood, Curvature.OBSERVED)
        bounds, most_steps, slack = self.restrictions.bounds, settings.final_steps, 0.0
        if not most_steps:
            information = objective(optimum.point).information
            assert information is not None
            if not minima_at_zero(optimum.point, information, bounds).any():
                return replace(optimum, information=information)
            # The search's own matrix took this point for a maximum.
            most_steps, slack = settings.most_steps, settings.slack
        return maximize(
            objective,
            optimum.point,
            bounds=bounds,
            tolerance=max(FINAL_TOLERANCE, 10 * settings.tolerance),
            longest_step=settings.longest_step,
            most_steps=most_steps,
            slack=slack,
        )

    def _evaluate(self, likelihood: Likelihood, curvature: Curvature, free: Floats) -> Evaluation:
        self.evaluations += 1
        evaluation = self.restrictions.evaluate(likelihood, curvature, free)
        self._show(f"Fitting: evaluation {self.evaluations}, objective {evaluation.value:,.2f}")
        return evaluation

    def _unchecked_step(self, optimum: Optimum, gradient: Floats) -> Floats:
        """Return Newton's step if it is short enough to take on trust, else no step."""
        point, bounds = optimum.point, self.restrictions.bounds
        step = bounded_step(optimum.information, gradient, point, bounds)
        if step @ gradient < NEAR_MAXIMUM and np.abs(step).max(initial=0) < LONGEST_UNCHECKED_STEP:
            return step if bounds is None else np.clip(point + step, *bounds) - point
        return np.zeros_like(step)
