"""The one optimizer: Newton's method, or BFGS where an objective gives no second derivatives."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from eirm.arrays import Bools, Floats
from eirm.numerics.structured.information import (
    Information,
    StructuredInformation,
    identity,
    without_persons,
)

_MOST_HALVINGS = 30
#: So many times, only the blocks of a structured information that lost are shortened.
_ATTEMPTS_BY_BLOCKS = 3
_STEEPEST_FALL = 2.0
_NEAR_ZERO = 0.05
_ROUNDING = 1e-13
#: A step is accepted if it gains this share of what its slope promises (Armijo's condition).
_SUFFICIENT_GAIN = 1e-4


class Evaluation(NamedTuple):
    """A log-likelihood with its gradient and, if known, minus its Hessian."""

    value: float
    gradient: Floats
    information: "Information | None" = None

    @classmethod
    def impossible(cls, size: int) -> "Evaluation":
        """Return the evaluation of a point that a search must step back from."""
        return cls(-np.inf, np.zeros(size), identity(size))

    def whole_information(self) -> Floats:
        """Return the information, which must have been asked for, as an array."""
        assert self.information is not None
        return np.asarray(self.information)

    def plus(self, other: "Evaluation") -> "Evaluation":
        """Add another function of the same parameters, such as a log prior."""
        information = self.information
        if information is not None and other.information is not None:
            information = _sum(information, other.information)
        return Evaluation(self.value + other.value, self.gradient + other.gradient, information)


Objective = Callable[[Floats], Evaluation]
Bounds = tuple[Floats, Floats]


class StopReason(Enum):
    """Why a search ended."""

    TOLERANCE = "the gradient is within the tolerance"
    SHORT_STEP = "the next step is negligible"
    ROUNDING = "what is left to gain is below the rounding error"
    NO_GAIN = "no step gains"
    MOST_STEPS = "the limit on steps was reached"
    IMPOSSIBLE_START = "the responses are impossible at the start"

    @property
    def converged(self) -> bool:
        """Whether the search ended at a stationary point."""
        return self in (StopReason.TOLERANCE, StopReason.SHORT_STEP, StopReason.ROUNDING)


@dataclass(frozen=True, eq=False)
class Optimum:
    """Where a run ended.

    `information` is the objective's own at `point`, or BFGS's approximation if it gave none.
    """

    point: Floats
    value: float
    gradient: Floats
    information: Information
    stop_reason: StopReason
    evaluations: int

    @property
    def converged(self) -> bool:
        """Whether the search ended at a stationary point."""
        return self.stop_reason.converged


def maximize(
    objective: Objective,
    start: Floats,
    *,
    information: "Information | None" = None,
    bounds: Bounds | None = None,
    tolerance: float = 1e-10,
    short_step: float = 0.0,
    longest_step: float = 3.0,
    most_steps: int = 200,
    slack: float = 0.0,
) -> Optimum:
    """Search from `start` for a maximum, halving each step until it gains.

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
        No parameter moves further in one step. A structured information limits its own steps.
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
    here, evaluations = objective(point), 1
    curvature = here.information if here.information is not None else information
    assert curvature is not None
    if not np.isfinite(here.value):
        return Optimum(point, here.value, here.gradient, curvature, StopReason.IMPOSSIBLE_START, 1)
    reason = StopReason.MOST_STEPS
    for _ in range(most_steps):
        step = bounded_step(curvature, here.gradient, point, bounds)
        gain = float(step @ here.gradient)
        if gain < tolerance or (gain < 1 / 16 and np.abs(step).max() < short_step):
            if (minima := minima_at_zero(point, curvature, bounds)).any():
                trial = point.copy()
                trial[minima] = (1 - curvature.diagonal()[minima]) ** -0.5 / 2
                there, evaluations = objective(np.clip(trial, low, high)), evaluations + 1
                if there.value > here.value and there.information is not None:
                    point, here, curvature = np.clip(trial, low, high), there, there.information
                    continue
            reason = StopReason.TOLERANCE if gain < tolerance else StopReason.SHORT_STEP
            break
        if isinstance(curvature, np.ndarray):
            step *= min(1.0, longest_step / np.abs(step).max())
        noise = _ROUNDING * abs(here.value)
        curvature = without_persons(curvature)
        for attempt in range(_MOST_HALVINGS):
            trial = np.clip(point + step, low, high)
            here = there = here._replace(information=None)  # one information at a time is held
            there, evaluations = objective(trial), evaluations + 1
            promised = (trial - point) @ here.gradient
            if there.value >= here.value + _SUFFICIENT_GAIN * promised - noise - slack:
                break
            if isinstance(curvature, StructuredInformation) and attempt < _ATTEMPTS_BY_BLOCKS:
                step = _without_overshoot(curvature, trial - point, here.gradient, there.gradient)
            else:
                step /= 2
        else:
            reason = StopReason.ROUNDING if gain < 1e3 * noise else StopReason.NO_GAIN
            if isinstance(curvature, StructuredInformation):
                curvature, evaluations = objective(point).information, evaluations + 1
                assert curvature is not None
            break
        if there.information is None:
            curvature = bfgs_update(
                np.asarray(curvature), trial - point, here.gradient - there.gradient
            )
        else:
            curvature = there.information
        point, here = trial, there
    return Optimum(point, here.value, here.gradient, curvature, reason, evaluations)


def minima_at_zero(point: Floats, information: Information, bounds: Bounds | None) -> Bools:
    """Mark the SDs that rest in a minimum. A likelihood is even in an SD, so zero is stationary."""
    low, high = bounds or (-np.inf, np.inf)
    at_zero = (np.abs(point) < _NEAR_ZERO) & (point > low) & (point < high)
    return at_zero & (information.diagonal() < 0)


def bounded_step(
    information: Information, gradient: Floats, point: Floats, bounds: Bounds | None
) -> Floats:
    """Return `ascent_step` in the parameters that the gradient does not push against a bound."""
    if isinstance(information, StructuredInformation):
        return _step_by_blocks(information, gradient, point, bounds or (-np.inf, np.inf))
    if bounds is None:
        return ascent_step(information, gradient)
    free = ~np.where(gradient > 0, point >= bounds[1], point <= bounds[0])
    step = np.zeros_like(point)
    inner = information if free.all() else information[np.ix_(free, free)]
    step[free] = ascent_step(inner, gradient[free])
    return step


def _step_by_blocks(
    information: StructuredInformation,
    gradient: Floats,
    point: Floats,
    bounds: Bounds | tuple[float, float],
) -> Floats:
    """Shorten each block's step by itself, so that one wayward item holds back no other.

    The reach grows with the parameter, so a slope that diverges soon comes to its bound. A positive
    parameter falls by a limited factor: from beside a prior's pole, each step would only double it.
    """
    (low, high), reach = bounds, np.maximum(1, np.abs(point) / 2)
    free = ~np.where(gradient > 0, point >= high, point <= low)
    step = information.solve(gradient, reach * free)
    low = np.where(np.greater(low, 0), np.maximum(low, point / _STEEPEST_FALL), low)
    room = np.where(step > 0, high - point, point - low)
    step[room <= 0] = 0
    # A little beyond the bound, so that rounding cannot leave the parameter just short of it.
    room = np.minimum(room * (1 + 1e-9) + 1e-12, 1.5 * reach)
    share = room / np.maximum(np.abs(step), room)
    shortened = step * information.blocks.smallest(share)
    return shortened if shortened @ gradient > 0 else step * share.min(initial=1)


def _without_overshoot(
    information: StructuredInformation, step: Floats, before: Floats, after: Floats
) -> Floats:
    """Shorten the blocks that lost, by the gradients `before` and `after` a step; or else all."""
    rise, fall = information.blocks.totals(step * before), -information.blocks.totals(step * after)
    lost = fall > np.abs(rise)
    secant = np.abs(rise) / np.where(lost, np.abs(rise) + fall, np.inf)
    shortened = np.where(lost, np.maximum(secant, 0.05), 1) * step
    return shortened if lost.any() and shortened @ before > 0 else step / 2


def positive_definite(information: Floats) -> Floats:
    """Return a first BFGS matrix: `information`, with curvature of the wrong sign turned over."""
    if not lapack.dpotrf(information)[1]:
        return information
    values, vectors = np.linalg.eigh(information)
    return (vectors * np.maximum(np.abs(values), 1e-8)) @ vectors.T


def ascent_step(information: Information, gradient: Floats) -> Floats:
    """Solve for Newton's step, with curvature of the wrong sign turned over so that it ascends."""
    if not gradient.size:
        return gradient
    if isinstance(information, StructuredInformation):
        return information.solve(gradient)
    _, step, failed = lapack.dposv(information, gradient)
    if not failed:
        return step
    scale = 1 / np.sqrt(np.maximum(np.abs(np.diag(information)), 1e-12))
    values, vectors = np.linalg.eigh(information * scale * scale[:, None])
    return scale * (vectors @ (vectors.T @ (scale * gradient) / np.maximum(np.abs(values), 1e-10)))


def _sum(first: Information, second: Information) -> Information:
    if isinstance(first, StructuredInformation):
        return first + second
    return first + np.asarray(second)


def bfgs_update(curvature: Floats, move: Floats, change: Floats) -> Floats:
    """Make a positive definite matrix predict the `change` in minus the gradient over a `move`."""
    predicted = curvature @ move
    if min(move @ change, move @ predicted) <= 0:
        return curvature
    return (
        curvature
        + np.outer(change, change / (move @ change))
        - np.outer(predicted, predicted / (move @ predicted))
    )
