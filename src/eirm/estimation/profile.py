"""Refit under linear constraints, for likelihood-ratio tests and profile intervals."""

from functools import partial

import numpy as np
from scipy import linalg

from eirm.arrays import Floats
from eirm.errors import NotIdentifiedError, OptionError
from eirm.estimation.fit import Fit
from eirm.estimation.optimizer import positive_definite
from eirm.inference.comparison import CONVERGED, EXACT
from eirm.inference.estimates import normal_quantile
from eirm.likelihood.adaptive import Quadrature
from eirm.likelihood.adaptive.posterior import hermite_rule, rough_rule
from eirm.likelihood.laplace import Laplace
from eirm.numerics.newton import Evaluation, Objective, maximize


class Profile:
    """Twice the log-likelihood that a fit loses under ``matrix @ beta = constants``.

    The rows of `matrix` (constraints, columns) must be independent.
    """

    def __init__(self, fit: Fit, matrix: Floats) -> None:
        data, problem = fit.data, fit.problem
        if data.weights is not None or data.cluster is not None:
            raise OptionError(
                "With person_weights or cluster, a likelihood ratio is not chi-square. "
                "Use the Wald test or interval, or bootstrap()."
            )
        self.best, self.point = fit.solution.optimum.value, fit.point.copy()
        self.point[len(self.point) - len(fit.theta) :][fit.theta == 0] = 0.1  # zero has no slope
        sample, rows, separation = (
            problem.sample,
            matrix @ problem.basis.transform,
            problem.separation,
        )
        # A constraint on an infinite coefficient brings the rows that were set aside back in.
        reopened = bool((np.abs(rows @ separation.directions) > 1e-7).any())
        if reopened:
            sample, beta = problem.whole, np.zeros(len(separation.kept))
            beta[separation.kept] = fit.point[: separation.kept.sum()]
            along = np.linalg.lstsq(separation.cone, np.full(len(separation.cone), 4.0))[0]
            theta = self.point[separation.kept.sum() :]
            self.point = np.concatenate([beta + separation.directions @ along, theta])
        else:
            rows = rows[:, separation.kept]
        self.rows = np.hstack([rows, np.zeros((len(rows), len(fit.theta)))])
        self.free = linalg.null_space(self.rows)
        information: Floats | None = fit.solution.optimum.information
        if len(problem.covariances) > 1:
            laplace = Laplace(
                sample.design, sample.y, sample.trials, data.family, problem.covariances
            )
            information = laplace.approximate_information(self.point) if reopened else information
            self.objective: Objective = laplace
            self.slack = 0.0
        else:
            engine = Quadrature(sample, data.family, *problem.covariances)
            dimensions, nodes = engine.covariance.shape[1], fit.solution.nodes
            if reopened:
                information = engine.still(self.point, rough_rule(dimensions)).information
            # Other coefficients may run off to infinity here, which BFGS follows badly.
            newton = reopened and fit.solution.approximation in (CONVERGED, EXACT)
            self.slack = 1e-4 * newton
            self.objective = partial(
                engine.still if newton else engine.exact, rule=hermite_rule(nodes, dimensions)
            )
        assert information is not None
        self.information = positive_definite(information)
        pull = linalg.solve(self.information, self.rows.T, assume_a="sym")
        self.correction = pull @ np.linalg.inv(self.rows @ pull)

    def __call__(self, constants: Floats | float) -> float:
        origin, free = (
            self.point + self.correction @ (constants - self.rows @ self.point),
            self.free,
        )

        def restricted(move: Floats) -> Evaluation:
            value, gradient, information = self.objective(origin + free @ move)
            inner = None if information is None else free.T @ information @ free
            return Evaluation(value, gradient @ free, inner)

        guess = free.T @ self.information @ free
        found = maximize(
            restricted, np.zeros(free.shape[1]), information=guess, tolerance=1e-8, slack=self.slack
        )
        if not np.isfinite(found.value):
            return np.inf
        if not found.converged:
            raise NotIdentifiedError(
                "The model does not converge under the constraint. Use Wald's test."
            )
        self.point = origin + free @ found.point
        return max(2 * (self.best - found.value), 0.0)


def profile_interval(fit: Fit, row: Floats, alpha: float) -> tuple[float, float]:
    """Return the values of ``row @ beta`` that a likelihood-ratio test at `alpha` just rejects.

    An infinite estimate has one finite end, and an undetermined one has none.
    """
    from scipy.optimize import brentq

    z = normal_quantile(alpha)
    (estimate,), ((variance,),) = fit.estimates.combine(row[None])
    if np.isnan(estimate):
        return np.nan, np.nan

    def end(side: int) -> float:
        if estimate == side * np.inf:
            return estimate
        profile, seen = Profile(fit, row[None]), {estimate: -z}

        def excess(value: float) -> float:
            if value not in seen:
                seen[value] = min(np.sqrt(profile(value)), 100.0) - z
            return seen[value]

        finite = np.isfinite(estimate)
        near, step = (estimate, 1.05 * z * np.sqrt(variance)) if finite else (0.0, 1.0)
        step *= side if excess(near) < 0 else -side
        for _ in range(12):
            if (excess(near + step) < 0) != (excess(near) < 0):
                return float(brentq(excess, near, near + step, xtol=1e-5 * abs(step)))
            near, step = near + step, 1.5 * step
        return side * np.inf

    return end(-1), end(1)
