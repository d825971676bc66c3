"""Laplace's approximation over outer effects, around a likelihood that is integrated given them.

Let l(x, v) be the log-likelihood given the standard outer effects v of items, raters or schools,
A = Z Lambda their loadings, and H the information of l on what they shift. At the mode of
l - v'v / 2,

    loglik = l - v'v / 2 - log det(I + A' H A) / 2.

An item or a school has many responses, so this outer step is close to exact.

For the gradient, hold S = (I + A' H A)^-1 fixed. Let s be the score of l, c the derivative of
-tr(S A' H A) / 2, and a = S A' c the adjoint of the mode. The total derivative in what the effects
shift is r = s + c - H A a, and the gradient in A is r v' + s a' - H A S.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

import numpy as np

from eirm.arrays import Floats
from eirm.errors import NotIdentifiedError
from eirm.likelihood.laplace.curvature import variance_curvature
from eirm.model.covariance import Covariance
from eirm.numerics.newton import Evaluation

#: The search for the mode ends when a step would move no predictor further than this. The step
#: that is left is allowed for, so the error is about its square.
_MODE_TOLERANCE = 2e-4
#: While the parameters still move far, this share of their last move may be left.
_SHARE_OF_MOVE = 0.1
_VALUE_TOLERANCE = 0.03
_LONGEST_MOVE = 2.0
#: Within this change of a predictor the information varies so little that a full step gains.
_SAFE_MOVE = 0.2
_MOST_STEPS = 100


class _HasValue(Protocol):
    @property
    def value(self) -> float: ...


Conditional = TypeVar("Conditional", bound=_HasValue)
InnerRule = TypeVar("InnerRule")
Factorization = TypeVar("Factorization")


@dataclass(frozen=True, eq=False)
class OuterMode(Generic[Conditional, InnerRule, Factorization]):
    """A point v so close to the mode that one more, linear, step is exact.

    Attributes
    ----------
    conditional
        l and its derivatives at v.
    factor
        What solves with I + A' H A.
    slope, step
        A' s - v, and Newton's step, which moves no predictor further than `distance`.
    """

    x: Floats
    rule: InnerRule
    v: Floats
    conditional: Conditional
    factor: Factorization
    slope: Floats
    step: Floats
    distance: float


class OuterLaplace(ABC, Generic[Conditional, InnerRule, Factorization]):
    """The search for the mode, and the information, in x = [beta, inner theta, outer theta].

    An instance remembers its last mode as the next start, so it serves one thread.

    Parameters
    ----------
    covariances
        Of the outer factors.
    size
        The length of v.
    n_analytic
        So many first parameters are not differenced one by one.
    difference
        The step for differences of the gradient.
    """

    def __init__(
        self, covariances: Sequence[Covariance], size: int, n_analytic: int, difference: float
    ) -> None:
        self._covariances, self._size = tuple(covariances), size
        self._n_analytic, self._difference = n_analytic, difference
        self._n_outer = sum(covariance.size for covariance in covariances)
        self._last: OuterMode[Conditional, InnerRule, Factorization] | None = None
        self._evaluated: tuple[object, Evaluation] | None = None

    def evaluate(self, x: Floats, rule: InnerRule, searching: bool = False) -> Evaluation:
        """Return the log-likelihood, without ``family.constant``, and its gradient.

        While `searching`, a point far from the last is evaluated less precisely.
        """
        mode = self._mode(x, rule, searching)
        if mode is None:
            return Evaluation(-np.inf, np.zeros(len(x)))
        if self._evaluated is None or self._evaluated[0] is not mode.v:
            self._evaluated = mode.v, self._at_mode(mode)
        return self._evaluated[1]

    def approximate_information(self, x: Floats, rule: InnerRule) -> Floats:
        """Return a matrix near `information` that needs no further pass over the responses.

        It leaves out the curvature of the determinant. For the outer theta it is the average of
        observed and expected information (Gilmour, Thompson and Cullis, 1995).
        """
        mode, first = self.mode(x, rule, searching=True), len(x) - self._n_outer
        gradient = self.evaluate(x, rule, searching=True).gradient
        matrix = np.zeros((len(x), len(x)))
        matrix[:first, :first] = self._profiled_information(mode)
        matrix[first:, first:] = self._average_information(mode)
        matrix[first:, first:] += variance_curvature(self._covariances, x[first:], gradient[first:])
        return matrix

    def information(self, x: Floats, rule: InnerRule) -> Floats:
        """Return minus the Hessian. Past `n_analytic`, its rows are differences of the gradient."""
        centre, first = self.mode(x, rule), self._n_analytic
        gradient, matrix = self._gradient_to_difference(centre), np.empty((len(x), len(x)))
        if first:
            matrix[:first, :first] = self._first_information(centre, gradient)
        for k in range(first, len(x)):
            move = self._difference * (np.arange(len(x)) == k)
            matrix[k] = (gradient - self._moved_gradient(centre, move)) / self._difference
        matrix[:first, first:] = matrix[first:, :first].T
        return (matrix + matrix.T) / 2

    def mode(
        self, x: Floats, rule: InnerRule, searching: bool = False
    ) -> OuterMode[Conditional, InnerRule, Factorization]:
        """Return the mode at parameters that must have one."""
        mode = self._mode(x, rule, searching)
        if mode is None:
            raise NotIdentifiedError(
                "The random effects have no conditional modes near these estimates. Look for "
                "extreme covariates or offsets, or cumulative thresholds that meet, as when an "
                "item or a group never has some middle score. Or simplify the random terms."
            )
        return mode

    def _mode(
        self, x: Floats, rule: InnerRule, searching: bool
    ) -> OuterMode[Conditional, InnerRule, Factorization] | None:
        """Return the mode, or None if the parameters are impossible or too extreme to have one."""
        last = self._last
        moved = 1.0 if last is None else min(float(np.abs(x - last.x).max(initial=0.0)), 1.0)
        is_last = last is not None and last.rule is rule and moved == 0
        if last is not None and is_last and (searching or last.distance < _MODE_TOLERANCE):
            return last
        tolerance = max(_MODE_TOLERANCE, _SHARE_OF_MOVE * moved) if searching else _MODE_TOLERANCE
        with np.errstate(all="ignore"):
            if last is not None:
                with suppress(np.linalg.LinAlgError):
                    self._last = self._maximize(x, rule, self._predicted_mode(last, x), tolerance)
                    return self._last
            with suppress(np.linalg.LinAlgError):
                self._last = self._maximize(x, rule, self._first_guess(x, rule), tolerance)
                return self._last
        return None

    def _maximize(
        self, x: Floats, rule: InnerRule, v: Floats, tolerance: float
    ) -> OuterMode[Conditional, InnerRule, Factorization]:
        """Find the mode by Newton's method, halving the long steps that lose."""
        move, longest, best = np.zeros_like(v), 0.0, -np.inf
        for _ in range(_MOST_STEPS):
            trial = v + move
            conditional = self._conditional(x, rule, trial)
            value = -np.inf if conditional is None else float(conditional.value - trial @ trial / 2)
            if value <= best and longest > _SAFE_MOVE:
                move, longest = move / 2, longest / 2
                continue
            if conditional is None:
                break
            v, best, mode = trial, value, self._newton_step(x, rule, trial, conditional)
            # A linear step's predicted gain errs by about a third of itself times its length.
            value_error = mode.slope @ mode.step * mode.distance / 6
            if mode.distance < tolerance and value_error < _VALUE_TOLERANCE:
                return mode
            longest = min(mode.distance, _LONGEST_MOVE)
            move = self._effects(mode.step) * longest / mode.distance
        raise np.linalg.LinAlgError("The search for the mode did not end.")

    def _first_guess(self, x: Floats, rule: InnerRule) -> Floats:
        """Return where to seek the mode from, if no earlier one helps."""
        return np.zeros(self._size)

    def _first_information(
        self, centre: OuterMode[Conditional, InnerRule, Factorization], gradient: Floats
    ) -> Floats:
        """Return the information on the first parameters, without the determinant's curvature."""
        return self._profiled_information(centre)[: self._n_analytic, : self._n_analytic]

    def _gradient_to_difference(
        self, centre: OuterMode[Conditional, InnerRule, Factorization]
    ) -> Floats:
        """Find the centre's gradient anew. The search's has other small errors than a moved one."""
        return self._moved_gradient(centre, np.zeros(len(centre.x)))

    def _moved_gradient(
        self, centre: OuterMode[Conditional, InnerRule, Factorization], move: Floats
    ) -> Floats:
        gradient = self._at_mode(self._moved_mode(centre, centre.x + move)).gradient
        self._last = centre
        return gradient

    def _moved_mode(
        self, centre: OuterMode[Conditional, InnerRule, Factorization], x: Floats
    ) -> OuterMode[Conditional, InnerRule, Factorization]:
        """Return the mode at an x that differs from the centre's by one small difference."""
        # As far from the mode as the centre is, so that the gradients err alike.
        v = self._predicted_mode(centre, x) - self._effects(centre.step)
        conditional = self._conditional_to_difference(x, centre.rule, v)
        if conditional is None:
            return self.mode(x, centre.rule)
        return self._newton_step(x, centre.rule, v, conditional)

    def _conditional_to_difference(
        self, x: Floats, rule: InnerRule, v: Floats
    ) -> Conditional | None:
        return self._conditional(x, rule, v)

    def _effects(self, vector: Floats) -> Floats:
        """Return the part of a step that moves v."""
        return vector

    @abstractmethod
    def _conditional(self, x: Floats, rule: InnerRule, v: Floats) -> Conditional | None:
        """Return l with its derivatives, or None if the responses are impossible."""

    @abstractmethod
    def _newton_step(
        self, x: Floats, rule: InnerRule, v: Floats, conditional: Conditional
    ) -> OuterMode[Conditional, InnerRule, Factorization]:
        """Factor the information at v, and solve for the step from there."""

    @abstractmethod
    def _predicted_mode(
        self, last: OuterMode[Conditional, InnerRule, Factorization], x: Floats
    ) -> Floats:
        """Return the mode at x if the scores were linear around the last one."""

    @abstractmethod
    def _at_mode(self, mode: OuterMode[Conditional, InnerRule, Factorization]) -> Evaluation:
        """Return the log-likelihood and its gradient, allowing for the step that is left."""

    @abstractmethod
    def _profiled_information(
        self, mode: OuterMode[Conditional, InnerRule, Factorization]
    ) -> Floats:
        """Return the information of l - v'v / 2 on beta and the inner theta, with v profiled."""

    @abstractmethod
    def _average_information(
        self, mode: OuterMode[Conditional, InnerRule, Factorization]
    ) -> Floats:
        """Return d' P d / 2, with P = H - H A S A' H and d = (dA A' + A dA') s."""


def with_outer_variance(scores: Floats, outer_variance: Floats) -> Floats:
    """Append to the sampling units' scores some rows that add `outer_variance` to a sandwich.

    Persons are independent only given the outer effects. What sampling those adds to the variance
    of the gradient comes from the model, as rows that sum to zero.
    """
    values, vectors = np.linalg.eigh(outer_variance)
    root = (vectors * np.sqrt(np.maximum(values, 0) / 2)).T
    units, rows = len(scores), len(scores) + 2 * len(root)
    centred = (scores - scores.mean(axis=0)) * np.sqrt(units / (units - 1))
    # The sandwich multiplies by G / (G - 1) for all G rows, but only the units call for that.
    return np.vstack([centred, root, -root]) * np.sqrt((rows - 1) / rows)
