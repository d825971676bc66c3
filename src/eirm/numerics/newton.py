"""The one optimizer: Newton's method, or BFGS where an objective gives no second derivatives."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from eirm.arrays import Floats

_MOST_HALVINGS = 30
_ROUNDING = 1e-13


class Evaluation(NamedTuple):
    """A log-likelihood with its gradient and, if known, minus its Hessian."""

    value: float
    gradient: Floats
    information: Floats | None = None


Objective = Callable[[Floats], Evaluation]


@dataclass(frozen=True, eq=False)
class Optimum:
    """Where a run ended.

    `information` is the objective's own at `point`, or BFGS's approximation if it gave none.
    """

    point: Floats
    value: float
    gradient: Floats
    information: Floats
    converged: bool
    evaluations: int


def maximize(
    objective: Objective,
    start: Floats,
    *,
    information: Floats | None = None,
    bounds: tuple[Floats, Floats] | None = None,
    tolerance: float = 1e-10,
    short_step: float = 0.0,
    longest_step: float = 3.0,
    most_steps: int = 200,
    slack: float = 0.0,
) -> Optimum:
    """Climb from `start` to a maximum, halving each step until it gains.

    Parameters
    ----------
    objective
        May return a value of -inf to reject a point.
    information
        The first BFGS matrix, needed if the objective gives none at `start`.
    bounds
        Lowest and highest value of each parameter.
    tolerance
        Stop when g' I^-1 g, the squared distance to the maximum in standard errors, is below it.
    short_step
        Also stop within a quarter of a standard error, if no parameter would move this far.
    longest_step
        No parameter moves further in one step.
    slack
        How much a step may lose, where the gradient is not quite that of the value.

    Examples
    --------
    >>> def bowl(x):
    ...     return Evaluation(-((x - 2) ** 2).sum(), -2 * (x - 2), 2 * np.eye(1))
    >>> maximize(bowl, np.zeros(1)).point.round(8)
    array([2.])
    """
    low, high = bounds or (-np.inf, np.inf)
    point = np.clip(start, low, high)
    here, evaluations, converged = objective(point), 1, False
    curvature = here.information if here.information is not None else information
    assert curvature is not None
    for _ in range(most_steps if np.isfinite(here.value) else 0):
        free = ~np.where(here.gradient > 0, point >= high, point <= low)
        step = np.zeros_like(point)
        inner = curvature if free.all() else curvature[np.ix_(free, free)]
        step[free] = ascent_step(inner, here.gradient[free])
        gain = float(step @ here.gradient)
        if gain < tolerance or (gain < 1 / 16 and np.abs(step).max() < short_step):
            converged = True
            break
        step *= min(1.0, longest_step / np.abs(step).max())
        noise = _ROUNDING * abs(here.value)
        for _ in range(_MOST_HALVINGS):
            trial = np.clip(point + step, low, high)
            there, evaluations = objective(trial), evaluations + 1
            if there.value >= here.value + 1e-4 * ((trial - point) @ here.gradient) - noise - slack:
                break
            step /= 2
        else:
            converged = gain < 1e3 * noise
            break
        if there.information is None:
            curvature = _bfgs(curvature, trial - point, here.gradient - there.gradient)
        else:
            curvature = there.information
        point, here = trial, there
    return Optimum(point, here.value, here.gradient, curvature, converged, evaluations)


def ascent_step(information: Floats, gradient: Floats) -> Floats:
    """Solve for Newton's step, with curvature of the wrong sign turned over so that it climbs."""
    if not gradient.size:
        return gradient
    _, step, failed = lapack.dposv(information, gradient)
    if not failed:
        return step
    scale = 1 / np.sqrt(np.maximum(np.abs(np.diag(information)), 1e-12))
    values, vectors = np.linalg.eigh(information * scale * scale[:, None])
    return scale * (vectors @ (vectors.T @ (scale * gradient) / np.maximum(np.abs(values), 1e-10)))


def _bfgs(curvature: Floats, move: Floats, change: Floats) -> Floats:
    predicted = curvature @ move
    if min(move @ change, move @ predicted) <= 0:
        return curvature
    return (
        curvature
        + np.outer(change, change / (move @ change))
        - np.outer(predicted, predicted / (move @ predicted))
    )
