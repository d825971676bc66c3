"""Profile-likelihood intervals for the SDs and correlations of random effects."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from eirm.arrays import Floats
from eirm.errors import NotIdentifiedError
from eirm.estimation.fit import Fit
from eirm.estimation.optimizer import FINAL_TOLERANCE
from eirm.estimation.profile import check_likelihood_ratio, refit_holding, search_slack
from eirm.likelihood.choice import likelihood_under
from eirm.likelihood.protocol import Curvature
from eirm.numerics.newton import Evaluation, maximize, positive_definite

#: An interval that reaches this near to the end of the range is taken to reach the end.
_EDGE = 1e-3
#: No finite upper limit of an SD is sought beyond this multiple of the first step.
_FARTHEST = 50
#: At an end, the root of the deviance lost is this near to z, unless the profile jumps there.
_LARGEST_MISS = 0.01
#: The penalty's curvature, as a multiple of the log-likelihood's.
_STIFFNESS = 100.0
#: An entry of Lambda has no slope at zero, so a search starts it no nearer than this.
_SMALL_SD = 0.05


class _ProfilePoint(NamedTuple):
    """A value of the SD or correlation, and the deviance that the best fit with it loses."""

    value: float
    loss: float
    converged: bool


def variance_interval(
    fit: Fit, grouping: str, effects: tuple[int, int], value: float, se: float, z: float
) -> tuple[float, float]:
    """Return the values of an SD, or of two effects' correlation, that lose z squared in deviance.

    `value` is the estimate, and `se` a first guess at how far the ends are. An end is NaN if
    the model cannot be fitted on the way to it.
    """
    from scipy.optimize import brentq

    check_likelihood_ratio(fit)
    limits = (0.0, np.inf) if effects[0] == effects[1] else (-1.0, 1.0)
    refit: Callable[[float], _ProfilePoint] = partial(_held_at, fit, grouping, effects)
    is_dense = isinstance(fit.information, np.ndarray)
    if is_dense and fit.data.predictors is None and not fit.data.held:
        refit = _PenalizedFits(fit, grouping, effects, value, se)
    refit = cache(refit)

    def excess(at: float) -> float:
        return -z if at == value else float(np.sqrt(max(refit(at).loss, 0)) - z)

    def root(near: float, far: float, tolerance: float) -> float:
        """A fit that stopped short overstates the loss. It may bracket an end, not be one."""
        at = float(brentq(excess, near, far, xtol=tolerance))
        is_end = refit(at).converged and abs(excess(at)) <= _LARGEST_MISS
        return refit(at).value if is_end else np.nan

    def end(side: int, limit: float) -> float:
        first_step = 1.05 * z * se
        near, step, edge = value, first_step, limit - side * _EDGE * min(first_step, 1)
        while side * (edge - near) > 0 and step < _FARTHEST * first_step:
            far = near + side * step if step < abs(edge - near) else edge
            try:
                if excess(far) > 0:
                    return root(near, far, 1e-5 * first_step)
            except NotIdentifiedError:
                return np.nan
            near, step = far, 2 * step
        return limit

    return end(-1, limits[0]), end(1, limits[1])


def _held_at(fit: Fit, grouping: str, effects: tuple[int, int], at: float) -> _ProfilePoint:
    """Fit anew with one more value held, for a bank or a model with slopes or held values."""
    (first, second), held = sorted(effects), fit.data.held
    if first == second:
        held = replace(held, sds={**held.sds, (grouping, first): at})
    else:
        held = replace(held, correlations={**held.correlations, (grouping, second, first): at})
    loss, record = refit_holding(fit, held)
    return _ProfilePoint(at, loss, record.stop_reason.converged)


class _PenalizedFits:
    """Draw an SD or a correlation toward a target, by a quadratic penalty on its distance.

    The penalized maximum falls a little short of the target, but is exactly the best fit with the
    value that it reaches. It is sought in the fit's own centred effects. Holding the value would
    need the formula's effects, which are all but collinear for a covariate such as a year.
    """

    def __init__(
        self, fit: Fit, grouping: str, effects: tuple[int, int], value: float, se: float
    ) -> None:
        problem, integration = fit.problem, fit.record.integration
        factor = [own.name for own in fit.data.design.groupings].index(grouping)
        self._structure = problem.covariances[factor]
        first = len(fit.point) - sum(own.size for own in problem.covariances[factor:])
        self._entries = slice(first, first + self._structure.size)
        self._transform = problem.basis.effects[factor][list(effects)]
        self._is_sd, self._stiffness = effects[0] == effects[1], _STIFFNESS / se**2
        self._fit, self._likelihood = fit, likelihood_under(problem, integration)
        self._information = positive_definite(np.asarray(fit.information))
        self._slack = search_slack(integration)
        self._estimate, self._solutions = value, {value: fit.point}

    def __call__(self, target: float) -> _ProfilePoint:
        low, high = sorted((self._estimate, target))
        on_the_way = [at for at in self._solutions if low <= at <= high]
        start = self._solutions[min(on_the_way, key=lambda at: abs(at - target))].copy()
        start[self._fit.problem.may_vanish(len(start)) & (np.abs(start) < 1e-3)] = _SMALL_SD
        slope = self._quantity(start)[1]
        optimum = maximize(
            partial(self._penalized, target),
            start,
            information=self._information + self._stiffness * np.outer(slope, slope),
            tolerance=FINAL_TOLERANCE,
            slack=self._slack,
        )
        if not np.isfinite(optimum.value):
            raise NotIdentifiedError("The likelihood is zero on the way to this value.")
        reached, self._solutions[target] = self._quantity(optimum.point)[0], optimum.point
        loss = 2 * (self._fit.value - optimum.value) - self._stiffness * (reached - target) ** 2
        return _ProfilePoint(reached, loss, optimum.converged)

    def _penalized(self, target: float, x: Floats) -> Evaluation:
        value, gradient, _ = self._likelihood.evaluate(x, Curvature.NONE)
        reached, slope = self._quantity(x)
        force = self._stiffness * (reached - target)
        return Evaluation(value - force * (reached - target) / 2, gradient - force * slope)

    def _quantity(self, x: Floats) -> tuple[float, Floats]:
        """Return the SD or the correlation, and its gradient in x."""
        structure, slope = self._structure, np.zeros(len(x))
        rows = self._transform @ structure.factor(x[self._entries])
        sds = np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-100)
        unit = rows / sds
        if self._is_sd:
            value, in_rows = sds[0, 0], unit / 2
        else:
            value = unit[0] @ unit[1]
            in_rows = (unit[::-1] - value * unit) / sds
        slope[self._entries] = (self._transform.T @ in_rows)[structure.rows, structure.columns]
        return float(value), slope
