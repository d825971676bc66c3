"""The Laplace log-likelihood of a model with several grouping factors, and its derivatives."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from eirm.arrays import Floats
from eirm.errors import NotIdentifiedError
from eirm.families import Family
from eirm.formula.design import Design
from eirm.glmm.covariance import Covariance
from eirm.glmm.laplace import curvature
from eirm.glmm.laplace.effects import RandomEffects
from eirm.glmm.laplace.mode import Mode, ModeSearch
from eirm.glmm.laplace.rows import Rows, over_steps
from eirm.numerics.newton import Evaluation

_DIFFERENCE = 1e-6


class _Point(NamedTuple):
    x: Floats
    mode: Mode
    evaluation: Evaluation
    pull: Floats


class Laplace:
    """The Laplace approximation as a function of x = [beta, theta_1, theta_2, ...].

    With A = Z Lambda, row scores s, observed weights w and H = I + A' W A, all at the mode u,

        loglik = sum of the rows' log-likelihoods - u'u / 2 - log det H / 2.

    With h = diag(A H^-1 A'), c = -w' h / 2 and v = H^-1 A' c, its total derivative in the
    predictors is r = s + c - w (A v). So the gradient in beta is X' r, and that in A is
    r u' + s v' - W A H^-1.

    An instance remembers its last mode as the next start, so it serves one thread.

    Parameters
    ----------
    design
    y : (steps, rows)
    trials : (rows,)
    family
    covariances
        One for each of ``design.groupings``.

    Raises
    ------
    TooLargeError
        If more than 10,000 effects are left crossed after the nested factors are eliminated.
    """

    def __init__(
        self,
        design: Design,
        y: Floats,
        trials: Floats,
        family: Family,
        covariances: Sequence[Covariance],
    ) -> None:
        self._effects = RandomEffects(design, covariances)
        self._rows = Rows(design, y, trials, family)
        self._search = ModeSearch(self._rows, self._effects)
        self._fixed = design.types.matrix.shape[1]
        self._point: _Point | None = None

    def __call__(self, x: Floats) -> Evaluation:
        """Return the log-likelihood, without ``family.constant``, and its gradient."""
        point = self._at(x)
        return point.evaluation if point else Evaluation(-np.inf, np.zeros(len(x)))

    def approximate_information(self, x: Floats) -> Floats:
        """Return a positive definite matrix near `information`, at the cost of one evaluation."""
        point = self._at(x)
        if point is None:
            return np.eye(len(x))
        fixed = curvature.profiled_information(self._rows, self._effects, point.mode)
        matrix = block_diag(fixed, curvature.average_information(self._effects, point.mode))
        return matrix + np.diag(1e-8 * np.abs(matrix.diagonal()) + 1e-10)

    def information(self, x: Floats) -> Floats:
        """Return minus the Hessian in all parameters."""
        self._require(x)
        self._point = None  # a second search leaves the mode exact enough to take differences from
        point = self._require(x)
        gradient, matrix, first = point.evaluation.gradient, np.empty((len(x), len(x))), 0
        if curvature.beats_differences(self._rows, self._effects):
            first = self._fixed
            arguments = self._rows, self._effects, point.mode, point.pull
            matrix[:first, :first] = curvature.fixed_information(*arguments)
        del point
        for k in range(first, len(x)):
            moved = x + _DIFFERENCE * (np.arange(len(x)) == k)
            matrix[k] = (gradient - self(moved).gradient) / _DIFFERENCE
        matrix[:first, first:] = matrix[first:, :first].T
        return (matrix + matrix.T) / 2

    def modes(self, x: Floats) -> list[tuple[Floats, Floats]]:
        """Return each factor's modes of u (levels, r) and their covariances (levels, r, r).

        The covariances are the diagonal blocks of H^-1: beta and theta count as known.
        """
        mode, layout = self._require(x).mode, self._effects.layout
        u, inverse = mode.u + mode.step, mode.factor.inverse()
        return [
            (u[numbers.T], inverse[layout.position(numbers.T[:, None], numbers.T[..., None])])
            for numbers in layout.variables
        ]

    def _require(self, x: Floats) -> _Point:
        point = self._at(x)
        if point is None:
            raise NotIdentifiedError(
                "The random effects have no conditional modes at these estimates. "
                "Look for extreme covariates or offsets, or simplify the random terms."
            )
        return point

    def _at(self, x: Floats) -> _Point | None:
        if self._point is None or not np.array_equal(x, self._point.x):
            self._point, x = None, np.array(x, dtype=float)
            beta, theta = x[: self._fixed], x[self._fixed :]
            # A line search may try points that overflow. They end as -inf, and are rejected.
            with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
                mode = self._search(beta, theta) if self._rows.possible(beta) else None
            self._point = mode and _Point(x, mode, *self._evaluate(mode))
        return self._point

    def _evaluate(self, mode: Mode) -> tuple[Evaluation, Floats]:
        """Return the evaluation, to first order in the step that is left to the mode, and v."""
        rows, effects, loadings = self._rows, self._effects, mode.loadings
        score, weight, slope = mode.derivatives
        leverages, by_loading = effects.leverages(loadings, mode.weights, mode.factor)
        total = slope * effects.spread_cells(leverages)
        del leverages
        total *= -0.5
        pull = mode.factor.solve(effects.contract(loadings, effects.sum(over_steps(total))))
        total += score
        total -= weight * effects.spread(effects.expand(loadings, pull + mode.step))
        terms = (effects.sum(over_steps(total)), mode.u + mode.step), (mode.scores, pull)
        by_theta = effects.theta_gradient([-0.5 * part for part in by_loading], *terms)
        value = rows.loglik(mode.eta) - (mode.u @ mode.u + mode.factor.log_determinant()) / 2
        value += mode.gradient @ (pull + mode.step / 2)
        gradient = np.concatenate([rows.transposed_times(total), by_theta])
        return Evaluation(float(value), gradient), pull
