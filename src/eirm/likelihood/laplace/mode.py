"""The joint mode of the latent variables: Newton's method, started from the last mode found."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from eirm.arrays import Floats
from eirm.families import Derivatives
from eirm.likelihood.laplace.cholesky import Cholesky
from eirm.likelihood.laplace.effects import Loadings, RandomEffects
from eirm.likelihood.laplace.rows import Rows, over_steps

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

    def __init__(self, rows: Rows, effects: RandomEffects) -> None:
        self._rows, self._effects = rows, effects
        self._derivatives = Derivatives(*np.empty((3, *rows.y.shape)))
        self._last: Mode | None = None

    def __call__(self, beta: Floats, theta: Floats, again: bool = False) -> Mode | None:
        """Return the mode, or None if these parameters are impossible or too extreme to have one.

        With `again`, the last mode is refined and not just handed back, if it is the one asked for.
        """
        if not again and self._holds(beta, theta):
            return self._last
        if not self._rows.possible(beta):
            return None
        loadings = self._effects.loadings(theta)
        # A line search may try points that overflow. They end in an error here, and are rejected.
        with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
            for warm in (True, False) if self._last else (False,):
                with suppress(np.linalg.LinAlgError):
                    u = self._predict(beta, theta, loadings) if warm else None
                    self._last = self._climb(beta, theta, loadings, u)
                    break
        return self._last

    def _holds(self, beta: Floats, theta: Floats) -> bool:
        last = self._last
        return last is not None and (beta == last.beta).all() and (theta == last.theta).all()

    def _predict(self, beta: Floats, theta: Floats, loadings: Loadings) -> Floats:
        """Return the mode if the rows' scores were linear around the last one, and forget that."""
        last, effects, self._last = self._last, self._effects, None
        assert last is not None
        moved = effects.expand(loadings, last.u) - effects.expand(last.loadings, last.u)
        change = self._rows.times(beta - last.beta)
        change += effects.spread(moved)
        change *= last.derivatives.weight
        gradient = (
            effects.contract(loadings, last.scores - effects.sum(over_steps(change))) - last.u
        )
        near = np.abs(theta - last.theta).max(initial=0.0) < 1e-4
        factor = last.factor if near else effects.factorize(loadings, last.weights)
        return last.u + factor.solve(gradient)

    def _climb(self, beta: Floats, theta: Floats, loadings: Loadings, u: Floats | None) -> Mode:
        rows, effects, derivatives = self._rows, self._effects, self._derivatives
        u = np.zeros(effects.layout.size) if u is None else u
        eta = rows.times(beta, offset=True)
        eta += self._shift(loadings, u)
        for _ in range(_MOST_STEPS):
            rows.derivatives(eta, derivatives)
            scores, weight = (
                effects.sum(over_steps(derivatives.score)),
                over_steps(derivatives.weight),
            )
            weights = [cells.sum(weight) for cells in effects.cells]
            factor = effects.factorize(loadings, weights)
            gradient = effects.contract(loadings, scores) - u
            step = factor.solve(gradient)
            longest = effects.largest(effects.expand(loadings, step))
            if longest < _TOLERANCE:
                state = derivatives, scores, weights, factor, gradient, step
                return Mode(beta, theta, loadings, u, eta, *state)
            if longest * rows.steps < _SAFE_MOVE:
                step = step + self._bend(loadings, factor, step)
            else:
                step = step * self._length(loadings, eta, u, step, min(1, _LONGEST_MOVE / longest))
            del factor
            u = u + step
            eta += self._shift(loadings, step)
        raise np.linalg.LinAlgError("The search for the mode did not end.")

    def _shift(self, loadings: Loadings, u: Floats) -> Floats:
        return self._effects.spread(self._effects.expand(loadings, u))

    def _bend(self, loadings: Loadings, factor: Cholesky, step: Floats) -> Floats:
        """Return Chebyshev's correction of a Newton step, which makes convergence cubic."""
        change = self._shift(loadings, step)
        change *= change
        change *= over_steps(self._derivatives.slope)
        return -0.5 * factor.solve(self._effects.contract(loadings, self._effects.sum(change)))

    def _length(
        self, loadings: Loadings, eta: Floats, u: Floats, step: Floats, length: float
    ) -> float:
        """Halve the `length` of a step until it gains."""
        here, move = self._rows.loglik(eta) - u @ u / 2, self._shift(loadings, step)
        for _ in range(_MOST_HALVINGS if np.isfinite(here + step.sum()) else 0):
            there = u + length * step
            if self._rows.loglik(eta + length * move) - there @ there / 2 > here - 1e-12 * abs(
                here
            ):
                return length
            length /= 2
        raise np.linalg.LinAlgError("No step towards the mode gains.")
