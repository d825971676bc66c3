"""Profile-likelihood intervals for the SDs and correlations of random effects.

A variance is not linear in Lambda, so it is not fixed by a constraint but drawn toward a target
by a quadratic penalty. Wherever it then ends, no other parameters fit better at that value, so
the point lies exactly on the profile. The target is moved until the point is an interval's end.
"""

from collections.abc import Callable
from functools import cache, partial

import numpy as np

from eirm.arrays import Floats
from eirm.errors import NotIdentifiedError
from eirm.estimation.fit import Fit
from eirm.estimation.optimizer import FINAL_TOLERANCE, Restrictions
from eirm.estimation.profile import check_likelihood_ratio, refit_slack, starting_theta
from eirm.likelihood.choice import likelihood_under
from eirm.likelihood.protocol import Curvature
from eirm.numerics.newton import Evaluation, maximize, positive_definite

#: The penalty's curvature, as a multiple of the profile's own.
_STIFFNESS = 10.0
_MOST_STEPS = 14

#: Gives a variance or a correlation, and its gradient, from all of theta.
Quantity = Callable[[Floats], tuple[float, Floats]]


def variance_interval(
    fit: Fit, quantity: Quantity, limits: tuple[float, float], z: float
) -> tuple[float, float]:
    """Return the values of `quantity` that lose z squared in deviance, or else its `limits`."""
    check_likelihood_ratio(fit)
    low, high = (_end(fit, quantity, side, z) for side in (-1, 1))
    return limits[0] if low is None else low, limits[1] if high is None else high


def _end(fit: Fit, quantity: Quantity, side: int, z: float) -> float | None:
    from scipy.optimize import brentq

    size = len(fit.point) - len(fit.theta)
    likelihood = likelihood_under(fit.problem, fit.record.integration)
    start = np.concatenate([fit.point[:size], starting_theta(fit)])
    estimate, slope = quantity(start[size:])
    slope = np.concatenate([np.zeros(size), slope])
    information = positive_definite(fit.information)
    se = np.clip(np.sqrt(slope @ np.linalg.solve(information, slope)), 1e-4, max(abs(estimate), 1))
    stiffness = _STIFFNESS / se**2

    def penalty(target: float, point: Floats) -> Evaluation:
        value, gradient = quantity(point[size:])
        gradient = np.concatenate([np.zeros(size), gradient])
        gap = value - target
        return Evaluation(-stiffness * gap**2 / 2, -stiffness * gap * gradient, None)

    @cache
    def on_profile(distance: float) -> tuple[float, float]:
        """Return the quantity, and the root of the deviance lost less z, for one target."""
        toward = partial(penalty, estimate + side * distance)
        optimum = maximize(
            partial(Restrictions(log_prior=toward).evaluate, likelihood, Curvature.NONE),
            start,
            information=information + stiffness * np.outer(slope, slope),
            tolerance=FINAL_TOLERANCE,
            slack=refit_slack(fit),
        )
        if not optimum.converged:
            raise NotIdentifiedError(
                "The model does not converge along the profile of a variance. Use Wald's interval "
                "or bootstrap()."
            )
        lost = 2 * (fit.value - optimum.value + toward(optimum.point).value)
        return quantity(optimum.point[size:])[0], np.sqrt(max(lost, 0)) - z

    near, far = 0.0, z * se
    for _ in range(_MOST_STEPS):
        value, excess = on_profile(far)
        if excess > 0:
            if on_profile(near)[1] > 0:  # only the start of a variance of zero is that far off
                near = -far
            distance = brentq(lambda d: on_profile(d)[1], near, far, xtol=1e-5 * se)
            return on_profile(distance)[0]
        if near and abs(value - on_profile(near)[0]) < 1e-6 * se:
            return None  # the target has gone where the quantity cannot follow
        near, far = far, 2 * far
    return None
