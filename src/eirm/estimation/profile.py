"""Refit under linear constraints, for likelihood-ratio tests and profile intervals."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from scipy import linalg

from eirm.arrays import Floats
from eirm.errors import NotIdentifiedError, OptionError
from eirm.estimation.fit import Fit, estimate
from eirm.estimation.optimizer import FINAL_TOLERANCE, Restrictions
from eirm.inference.estimates import normal_quantile
from eirm.inference.integration import Integration
from eirm.inference.record import FitRecord
from eirm.likelihood.choice import likelihood_under
from eirm.likelihood.protocol import Curvature
from eirm.model.extended.state import HeldValues
from eirm.model.parameters import ParameterMap
from eirm.numerics.newton import maximize, positive_definite

#: Perfectly predicted rows that come back into a fit start at this linear predictor.
_LARGE_PREDICTOR = 4.0
#: A variance of zero has no slope, so a refit starts it here.
_SMALL_SD = 0.1


def check_likelihood_ratio(fit: Fit) -> None:
    """Refuse a fit whose likelihood ratios have no known distribution."""
    if fit.data.sampling.is_complex:
        raise OptionError(
            "With person_weights, cluster or replicates, a likelihood ratio is not chi-square. "
            "Use the Wald test or interval, or bootstrap()."
        )


def profile(fit: Fit, matrix: Floats) -> Callable[[Floats | float], float]:
    """Return the likelihood-ratio statistic of ``matrix @ beta = constants``, by the constants."""
    check_likelihood_ratio(fit)
    if fit.data.predictors is None and not fit.data.held:
        return Profile(fit, matrix)
    return partial(_loss_in_refit, fit, matrix)


def refit_holding(fit: Fit, held: HeldValues) -> tuple[float, FitRecord]:
    """Fit anew with other values held. Return twice the log-likelihood lost, and the record.

    Under priors it is the posterior that both fits maximize, as in `anova`.
    """
    start = None if fit.data.start is None else fit.estimates.values
    again = estimate(replace(fit.data, held=held, start=start), fit.record.nagq)
    return 2 * (fit.llf + fit.log_prior - again.llf - again.log_prior), again.record


def search_slack(integration: Integration) -> float:
    """Return the loss that a step may show: an automatic rule is only so accurate."""
    return 1e-4 if integration.automatic else 0.0


def _loss_in_refit(fit: Fit, matrix: Floats, constants: Floats | float) -> float:
    """Fit anew, since the formula's coefficients need not be linear in the working ones."""
    data, estimates = fit.data, fit.estimates
    free = data.held.coefficients or ParameterMap.identity(len(estimates.labels))
    # An aliased column must not take over what the constraint denies to the others.
    rows = np.vstack([matrix, np.eye(len(estimates.labels))[estimates.aliased]])
    if np.linalg.matrix_rank(rows @ free.matrix) < len(rows):
        raise OptionError("The hypothesis is about values that fixed= holds. Test the free ones.")
    values = np.append(constants + np.zeros(len(matrix)), np.zeros(estimates.aliased.sum()))
    held = replace(data.held, coefficients=free.constrained_by(rows, values))
    loss, record = refit_holding(fit, held)
    if not record.converged:
        raise NotIdentifiedError(
            "The model does not converge under the constraint. Use Wald's test."
        )
    return max(loss, 0.0)


class Profile:
    """Twice the log-likelihood that a fit loses under ``matrix @ beta = constants``.

    The rows of `matrix` (constraints, columns) must be independent. Each call starts from where
    the last one ended.
    """

    def __init__(self, fit: Fit, matrix: Floats) -> None:
        problem, integration = fit.problem, fit.record.integration
        separation, rows = problem.separation, matrix @ problem.basis.transform
        beta, information = fit.point[: separation.kept.sum()], np.asarray(fit.information)
        # A constraint on an infinite coefficient brings the perfectly predicted rows back in.
        restored = bool((np.abs(rows @ separation.directions) > 1e-7).any())
        if restored:
            problem = replace(problem, sample=problem.whole)
            margins = np.full(len(separation.cone), _LARGE_PREDICTOR)
            beta = ParameterMap.selecting(separation.kept).full(beta)
            beta += separation.directions @ np.linalg.lstsq(separation.cone, margins)[0]
        else:
            rows = rows[:, separation.kept]
        self._best = fit.value
        self._point = np.concatenate([beta, np.where(fit.theta == 0, _SMALL_SD, fit.theta)])
        self._rows = np.hstack([rows, np.zeros((len(rows), len(fit.theta)))])
        self._likelihood = likelihood_under(problem, integration)
        if restored:
            cheapest = self._likelihood.coarse() or self._likelihood
            approximate = cheapest.evaluate(self._point, Curvature.SEARCH).information
            information = (
                np.eye(len(self._point)) if approximate is None else np.asarray(approximate)
            )
        # Other coefficients may then diverge, which Newton's method follows better than BFGS.
        self._curvature = Curvature.SEARCH if restored else Curvature.NONE
        self._slack = search_slack(integration)
        information = positive_definite(information)
        self._free = ParameterMap.through(self._point, self._rows)
        self._information = self._free.information(information)
        # The least loss, to second order, at which the constraints' values can be changed.
        influence = linalg.solve(information, self._rows.T, assume_a="sym")
        self._correction = influence @ np.linalg.inv(self._rows @ influence)

    def __call__(self, constants: Floats | float) -> float:
        origin = self._point + self._correction @ (constants - self._rows @ self._point)
        free = replace(self._free, offset=origin)
        optimum = maximize(
            partial(Restrictions(free).evaluate, self._likelihood, self._curvature),
            np.zeros(free.n_free),
            information=self._information,
            tolerance=FINAL_TOLERANCE,
            slack=self._slack,
        )
        if not np.isfinite(optimum.value):
            return np.inf
        if not optimum.converged:
            raise NotIdentifiedError(
                "The model does not converge under the constraint. Use Wald's test."
            )
        self._point = free.full(optimum.point)
        return max(2 * (self._best - optimum.value), 0.0)


def profile_interval(fit: Fit, row: Floats, alpha: float) -> tuple[float, float]:
    """Return the values of ``row @ beta`` that a likelihood-ratio test at `alpha` just rejects.

    An infinite estimate has one finite end, and an undetermined one has none.
    """
    from scipy.optimize import brentq

    z = normal_quantile(alpha)
    (centre,), ((variance,),) = fit.estimates.combine(row[None])
    if np.isnan(centre) or variance == 0:
        return np.nan, np.nan

    def end(side: int) -> float:
        if centre == side * np.inf:
            return centre
        loss, seen = profile(fit, row[None]), {centre: -z}

        def excess(value: float) -> float:
            if value not in seen:
                seen[value] = min(np.sqrt(loss(value)), 100.0) - z
            return seen[value]

        finite = np.isfinite(centre)
        near, step = (centre, 1.05 * z * np.sqrt(variance)) if finite else (0.0, 1.0)
        step *= side if excess(near) < 0 else -side
        for _ in range(12):
            if (excess(near + step) < 0) != (excess(near) < 0):
                return float(brentq(excess, near, near + step, xtol=1e-5 * abs(step)))
            near, step = near + step, 1.5 * step
        return side * np.inf

    return end(-1), end(1)
