"""The joint mode of the latent variables: Newton's method, started from the last one."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from eirm.arrays import Floats
from eirm.families import Derivatives
from eirm.likelihood.laplace.cholesky import Cholesky
from eirm.likelihood.laplace.effects import Loadings, RandomDesign
from eirm.likelihood.laplace.rows import Rows, over_steps
from eirm.model.sample import times

#: The search ends when a step would move no predictor further than this.
_TOLERANCE = 1e-6
#: Within this change of a binary predictor the weights vary so little that a full step gains.
_SAFE_MOVE = 0.7
_LONGEST_MOVE = 8.0
_MOST_STEPS = 100
_MOST_HALVINGS = 30


@dataclass(frozen=True, eq=False)
class Mode:
    """A point close enough to the mode that one more, linear, step is exact.

    Attributes
    ----------
    eta : (steps, rows)
    derivatives
        The rows', which the next search overwrites.
    scores, weights
        The rows' scores summed within units, and their weights within cells.
    factor
        Of H = I + A' W A.
    gradient, step
        A' s - u, and H^-1 times that.
    """

    beta: Floats
    theta: Floats
    loadings: Loadings
    u: Floats
    eta: Floats
    derivatives: Derivatives
    scores: Floats
    weights: list[Floats]
    factor: Cholesky
    gradient: Floats
    step: Floats


class ModeSearch:
    """Maximizes the rows' log-likelihood minus u'u / 2, again and again."""

    def __init__(self, rows: Rows, effects: RandomDesign) -> None:
        self._rows, self._effects = rows, effects
        self._derivatives = Derivatives(*np.empty((3, *rows.y.shape)))
        self._last: Mode | None = None

    def __call__(self, beta: Floats, theta: Floats, again: bool = False) -> Mode | None:
        """Return the mode, or None if these parameters are impossible or too extreme to have one.

        With `again`, the last mode is refined and not just handed back, if it is the one asked for.
        """
        if not again and self._is_last(beta, theta):
            return self._last
        if not self._rows.possible(beta):
            return None
        loadings = self._effects.loadings(theta)
        # A line search may try points that overflow. They end in an error here, and are rejected.
        with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
            if self._last is not None:
                with suppress(np.linalg.LinAlgError):
                    predicted = self._predict(beta, theta, loadings)
                    self._last = self._maximize(beta, theta, loadings, predicted)
            if self._last is None:
                with suppress(np.linalg.LinAlgError):
                    zero = np.zeros(self._effects.layout.size)
                    self._last = self._maximize(beta, theta, loadings, zero)
        return self._last

    def _is_last(self, beta: Floats, theta: Floats) -> bool:
        last = self._last
        return last is not None and (beta == last.beta).all() and (theta == last.theta).all()

    def _predict(self, beta: Floats, theta: Floats, loadings: Loadings) -> Floats:
        """Return the mode if the rows' scores were linear around the last one, and forget that."""
        last, effects = self._last, self._effects
        self._last = None
        assert last is not None
        moved = effects.expand(loadings, last.u) - effects.expand(last.loadings, last.u)
        change = times(self._rows.design, beta - last.beta, self._rows.steps)
        change += effects.spread(moved)
        change *= last.derivatives.weight
        gradient = (
            effects.contract(loadings, last.scores - effects.sum(over_steps(change))) - last.u
        )
        near = np.abs(theta - last.theta).max(initial=0.0) < 1e-4
        factor = last.factor if near else effects.factorize(loadings, last.weights)
        return last.u + factor.solve(gradient)

    def _maximize(self, beta: Floats, theta: Floats, loadings: Loadings, u: Floats) -> Mode:
        rows, effects, derivatives = self._rows, self._effects, self._derivatives
        eta = times(rows.design, beta, rows.steps, with_offsets=True)
        eta += self._shift(loadings, u)
        for _ in range(_MOST_STEPS):
            rows.derivatives(eta, derivatives)
            scores = effects.sum(over_steps(derivatives.score))
            weight = over_steps(derivatives.weight)
            weights = [cells.sum(weight) for cells in effects.cells]
            factor = effects.factorize(loadings, weights)
            gradient = effects.contract(loadings, scores) - u
            step = factor.solve(gradient)
            longest = effects.largest(effects.expand(loadings, step))
            if longest < _TOLERANCE:
                state = derivatives, scores, weights, factor, gradient, step
                return Mode(beta, theta, loadings, u, eta, *state)
            if longest * rows.steps < _SAFE_MOVE:
                step = step + self._chebyshev_correction(loadings, factor, step)
            else:
                step = step * self._step_length(
                    loadings, eta, u, step, min(1, _LONGEST_MOVE / longest)
                )
            del factor
            u = u + step
            eta += self._shift(loadings, step)
        raise np.linalg.LinAlgError("The search for the mode did not end.")

    def _shift(self, loadings: Loadings, u: Floats) -> Floats:
        return self._effects.spread(self._effects.expand(loadings, u))

    def _chebyshev_correction(self, loadings: Loadings, factor: Cholesky, step: Floats) -> Floats:
        """Return Chebyshev's correction of a Newton step, which makes convergence cubic."""
        change = self._shift(loadings, step)
        change *= change
        change *= over_steps(self._derivatives.slope)
        return -0.5 * factor.solve(self._effects.contract(loadings, self._effects.sum(change)))

    def _step_length(
        self, loadings: Loadings, eta: Floats, u: Floats, step: Floats, length: float
    ) -> float:
        """Halve the `length` of a step until it gains."""
        here, move = self._rows.loglik(eta) - u @ u / 2, self._shift(loadings, step)
        if not np.isfinite(here + step.sum()):
            raise np.linalg.LinAlgError("The step towards the mode overflows.")
        for _ in range(_MOST_HALVINGS):
            trial = u + length * step
            there = self._rows.loglik(eta + length * move) - trial @ trial / 2
            if there > here - 1e-12 * abs(here):
                return length
            length /= 2
        raise np.linalg.LinAlgError("No step towards the mode gains.")
