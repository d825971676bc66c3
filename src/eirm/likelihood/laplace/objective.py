"""The Laplace log-likelihood of a model with several grouping factors, and its derivatives."""

from collections.abc import Sequence

import numpy as np

from eirm.arrays import Floats
from eirm.errors import NotIdentifiedError
from eirm.families import Family
from eirm.formula.design import Design
from eirm.likelihood.laplace import curvature
from eirm.likelihood.laplace.effects import RandomDesign
from eirm.likelihood.laplace.mode import Mode, ModeSearch
from eirm.likelihood.laplace.rows import Rows, over_steps
from eirm.model.covariance import Covariance
from eirm.model.sample import transposed_times
from eirm.numerics.newton import Evaluation

_DIFFERENCE = 1e-6


class Laplace:
    """The Laplace approximation as a function of x = [beta, theta_1, theta_2, ...].

    The rows' predictors are eta = X beta + A u, where u is standard normal, A = Z Lambda, and
    theta holds the free entries of each factor's Lambda. Let s, w and w' be the first derivative
    of a row's log-likelihood in eta, and minus its second and third. With W = diag(w) and
    H = I + A' W A, all at the joint mode u,

        loglik = sum of the rows' log-likelihoods - u'u / 2 - log det H / 2.

    The determinant's derivative in eta is c = -w' h / 2, with the leverages h = diag(A H^-1 A').
    The mode moves too, which the adjoint v = H^-1 A' c allows for: the total derivative in eta is
    r = s + c - w (A v). So the gradient in beta is X' r, and that in A is r u' + s v' - W A H^-1.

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
        self._effects = RandomDesign(design, covariances)
        self._rows = Rows(design, y, trials, family)
        self._search = ModeSearch(self._rows, self._effects)
        self._fixed = design.types.matrix.shape[1]
        self._evaluated: tuple[Floats, Evaluation] | None = None

    def __call__(self, x: Floats) -> Evaluation:
        """Return the log-likelihood, without ``family.constant``, and its gradient."""
        if self._evaluated is None or not np.array_equal(x, self._evaluated[0]):
            self._evaluated = x.copy(), self._evaluate(self._mode(x), len(x))
        return self._evaluated[1]

    def approximate_information(self, x: Floats) -> Floats:
        """Return a positive definite matrix near `information`, at about one evaluation's cost."""
        gradient, mode = self(x).gradient[self._fixed :], self._mode(x)
        if mode is None:
            return np.eye(len(x))
        matrix, fixed = np.zeros((len(x), len(x))), self._fixed
        matrix[:fixed, :fixed] = curvature.profiled_information(self._rows, self._effects, mode)
        matrix[fixed:, fixed:] = curvature.average_information(self._effects, mode, gradient)
        return matrix + np.diag(1e-8 * np.abs(matrix.diagonal()) + 1e-10)

    def information(self, x: Floats) -> Floats:
        """Return minus the Hessian in all parameters.

        Its rows for theta, and for beta if that is short, are differences of the exact gradient.
        """
        self._require(x)
        mode = self._require(x, again=True)  # differences would magnify what a search leaves
        gradient, adjoint = self._gradient(mode)
        matrix, first = np.empty((len(x), len(x))), 0
        if curvature.beats_differences(self._rows, self._effects):
            first = self._fixed
            matrix[:first, :first] = curvature.fixed_information(
                self._rows, self._effects, mode, adjoint
            )
        del mode
        for k in range(first, len(x)):
            moved = x.copy()
            moved[k] += _DIFFERENCE
            matrix[k] = (gradient - self._gradient(self._require(moved))[0]) / _DIFFERENCE
        matrix[:first, first:] = matrix[first:, :first].T
        return (matrix + matrix.T) / 2

    def has_mode(self, x: Floats) -> bool:
        """Tell whether the responses are possible under x, and the effects have a mode."""
        return self._mode(x) is not None

    def modes(self, x: Floats) -> list[tuple[Floats, Floats]]:
        """Return each factor's modes of u (levels, r) and their covariances (levels, r, r).

        The covariances are the diagonal blocks of H^-1: beta and theta count as known.
        """
        mode, layout = self._require(x), self._effects.layout
        u, inverse = mode.u + mode.step, mode.factor.inverse()
        return [
            (u[numbers.T], inverse[layout.position(numbers.T[:, None], numbers.T[..., None])])
            for numbers in layout.variables
        ]

    def _mode(self, x: Floats, again: bool = False) -> Mode | None:
        return self._search(x[: self._fixed].copy(), x[self._fixed :].copy(), again)

    def _require(self, x: Floats, again: bool = False) -> Mode:
        mode = self._mode(x, again)
        if mode is None and not self._rows.possible(x[: self._fixed]):
            raise NotIdentifiedError(
                "Two cumulative thresholds meet or cross, as when an item or a group never has "
                "some middle score. Merge that score with its neighbor, or let fewer terms "
                "interact with step."
            )
        if mode is None:
            raise NotIdentifiedError(
                "The random effects have no conditional modes at these estimates. "
                "Look for extreme covariates or offsets, or simplify the random terms."
            )
        return mode

    def _evaluate(self, mode: Mode | None, size: int) -> Evaluation:
        if mode is None:
            return Evaluation(-np.inf, np.zeros(size))
        gradient, adjoint = self._gradient(mode)
        value = self._rows.loglik(mode.eta) - (mode.u @ mode.u + mode.factor.log_determinant()) / 2
        return Evaluation(float(value + mode.gradient @ (adjoint + mode.step / 2)), gradient)

    def _gradient(self, mode: Mode) -> tuple[Floats, Floats]:
        """Return the gradient, allowing for the step that is left to the mode, and v."""
        effects, loadings = self._effects, mode.loadings
        score, weight, slope = mode.derivatives
        leverages, by_loading = effects.leverages(loadings, mode.weights, mode.factor)
        total = slope * effects.spread_cells(leverages)
        del leverages
        total *= -0.5
        adjoint = mode.factor.solve(effects.contract(loadings, effects.sum(over_steps(total))))
        total += score
        total -= weight * effects.spread(effects.expand(loadings, adjoint + mode.step))
        terms = (effects.sum(over_steps(total)), mode.u + mode.step), (mode.scores, adjoint)
        by_theta = effects.theta_gradient([-0.5 * part for part in by_loading], *terms)
        return np.concatenate([transposed_times(self._rows.design, total), by_theta]), adjoint
