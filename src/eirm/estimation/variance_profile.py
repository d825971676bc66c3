"""Profile-likelihood intervals for the SDs and correlations of random effects."""

from dataclasses import replace
from functools import cache

import numpy as np

from eirm.errors import NotIdentifiedError
from eirm.estimation.fit import Fit, estimate
from eirm.estimation.profile import check_likelihood_ratio

#: An interval that reaches this near to the end of the range is taken to reach the end.
_EDGE = 1e-3
#: No finite upper limit of an SD is sought beyond this multiple of the first step.
_FARTHEST = 50
#: At an end, the root of the deviance lost is this near to z, unless the profile jumps there.
_LARGEST_MISS = 0.01


def variance_interval(
    fit: Fit, grouping: str, effects: tuple[int, int], value: float, se: float, z: float
) -> tuple[float, float]:
    """Return the values of an SD, or of two effects' correlation, that lose z squared in deviance.

    `value` is the estimate, and `se` a first guess at how far the ends are. An end is NaN if
    the model cannot be fitted on the way to it.
    """
    from scipy.optimize import brentq

    check_likelihood_ratio(fit)
    first, second = sorted(effects)
    limits = (0.0, np.inf) if first == second else (-1.0, 1.0)
    unconverged: set[float] = set()

    @cache
    def excess(at: float) -> float:
        if at == value:
            return -z
        held = fit.data.held
        if first == second:
            held = replace(held, sds={**held.sds, (grouping, first): at})
        else:
            held = replace(held, correlations={**held.correlations, (grouping, second, first): at})
        start = None if fit.data.start is None else fit.estimates.values
        again = estimate(replace(fit.data, held=held, start=start), fit.record.nagq)
        if not again.record.stop_reason.converged:
            unconverged.add(at)
        return float(np.sqrt(max(2 * (fit.llf - again.llf), 0)) - z)

    def root(near: float, far: float, tolerance: float) -> float:
        """A fit that stopped short overstates the loss. It may bracket an end, not be one."""
        at = float(brentq(excess, near, far, xtol=tolerance))
        return np.nan if at in unconverged or abs(excess(at)) > _LARGEST_MISS else at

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
