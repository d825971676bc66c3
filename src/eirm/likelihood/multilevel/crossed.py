"""Quadrature over the persons, inside Laplace's approximation over the other effects.

Given the standard outer effects v of items, raters or schools, the persons are independent. Let
l(x, v) be the sum of their log integrals, A = Z Lambda the outer loadings, and H the information
of l on the rows' predictors. At the mode of l - v'v / 2,

    loglik = l - v'v / 2 - log det(I + A' H A) / 2.

An item or a school has many responses, so this outer step is close to exact.

For the gradient, hold S = (I + A' H A)^-1 fixed. Let s be the rows' scores, c the derivative of
-tr(S A' H A) / 2 in their predictors, and a = S A' c the adjoint of the mode. The total derivative
in the predictors is r = s + c - H A a. So the gradient in beta is X' r, and that in A is
r v' + s a' - H A S.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from eirm.arrays import Floats
from eirm.errors import NotIdentifiedError
from eirm.families import Family
from eirm.likelihood.adaptive.posterior import Rule
from eirm.likelihood.laplace.cholesky import Cholesky, dense_column
from eirm.likelihood.laplace.curvature import between_steps, variance_curvature
from eirm.likelihood.multilevel.conditional import ConditionalLikelihood, PersonIntegrals
from eirm.likelihood.multilevel.outer import OuterEffects
from eirm.likelihood.protocol import Moments
from eirm.model.covariance import Covariance
from eirm.model.sample import Sample, by_person, gram, times, transposed_times
from eirm.numerics.newton import Evaluation

#: The search for the mode ends when a step would move no predictor further than this. The step
#: that is left is allowed for, so the error is about its square.
_MODE_TOLERANCE = 2e-4
_DIFFERENCE = 1e-4
_LONGEST_MOVE = 4.0
#: Within this change of a predictor the information varies so little that a full step gains.
_SAFE_MOVE = 0.2
_MOST_STEPS = 100
#: With this many responses to an outer effect, the determinant moves an error by about 0.1%.
_MANY_RESPONSES = 200
#: The most entries times coefficients for which the coefficients' differences are affordable.
_MOST_DIFFERENCED = 10_000_000


class _Parameters(NamedTuple):
    beta: Floats
    inner: Floats
    outer: Floats


@dataclass(frozen=True, eq=False)
class _OuterMode:
    """A point v so close to the mode that one more, linear, `step` is exact.

    `slope` is A's - v, `factor` that of the matrix M of `OuterEffects`, and `step` M^-1 `slope`.
    """

    x: Floats
    rule: Rule
    loadings: Floats
    v: Floats
    conditional: ConditionalLikelihood
    factor: Cholesky
    slope: Floats
    step: Floats


class CrossedQuadrature:
    """The log-likelihood in x = [beta, the persons' theta, the outer factors' theta].

    An instance remembers its last mode as the next start, so it serves one thread.

    Parameters
    ----------
    sample
        Its persons, or cells of them, are the levels of its first grouping factor.
    covariances
        One for each grouping factor.
    """

    def __init__(self, sample: Sample, family: Family, covariances: Sequence[Covariance]) -> None:
        self.sample, self.covariances = sample, tuple(covariances)
        degree = _polynomial_degree(covariances[0].shape[1])
        self.persons = PersonIntegrals(sample, family, covariances[0], degree)
        self.outer = OuterEffects(sample.design, covariances[1:], self.persons.n_terms)
        self._n_fixed = sample.design.types.matrix.shape[1]
        self._n_outer = sum(covariance.size for covariance in covariances[1:])
        self._last: _OuterMode | None = None
        self._evaluated: tuple[_OuterMode, Evaluation] | None = None

    def evaluate(self, x: Floats, rule: Rule) -> Evaluation:
        """Return the log-likelihood, without ``family.constant``, and its gradient."""
        mode = self._mode(x, rule)
        if mode is None:
            return Evaluation(-np.inf, np.zeros(len(x)))
        if self._evaluated is None or self._evaluated[0] is not mode:
            self._evaluated = mode, self._at_mode(mode)
        return self._evaluated[1]

    def approximate_information(self, x: Floats, rule: Rule) -> Floats:
        """Return a matrix near `information` that needs no further pass over the nodes.

        It leaves out the curvature of the determinant. For the outer theta it is the average of
        observed and expected information (Gilmour, Thompson and Cullis, 1995).
        """
        gradient, mode = self.evaluate(x, rule).gradient, self._required_mode(x, rule)
        first = self._n_fixed + self.covariances[0].size
        matrix = np.zeros((len(x), len(x)))
        matrix[:first, :first] = self._profiled_information(mode)
        matrix[first:, first:] = self._average_information(mode) + variance_curvature(
            self.covariances[1:], x[first:], gradient[first:]
        )
        return matrix

    def information(self, x: Floats, rule: Rule) -> Floats:
        """Return minus the Hessian.

        Its rows for theta are differences of the gradient. So are those for beta, if the outer
        effects have few responses each. Otherwise the determinant's curvature in beta is left out.
        """
        self._required_mode(x, rule)
        # Differences would magnify what the search left, so take one more step.
        centre = self._last = self._maximize(x, rule, self._predicted_mode(x))
        gradient, matrix = self.evaluate(x, rule).gradient, np.empty((len(x), len(x)))
        n_effects = sum(variables.size for variables in self.outer.layout.variables[1:])
        few_responses = self.persons.quadrature.n_responses < _MANY_RESPONSES * n_effects
        affordable = self._n_fixed * self.sample.y.size <= _MOST_DIFFERENCED
        first = 0 if few_responses and affordable else self._n_fixed
        if first:
            matrix[:first, :first] = self._profiled_information(centre)[:first, :first]
        for k in range(first, len(x)):
            moved = x.copy()
            moved[k] += _DIFFERENCE
            matrix[k] = gradient - self._at_mode(self._required_mode(moved, rule)).gradient
            matrix[k] /= _DIFFERENCE
            self._last = centre
        matrix[:first, first:] = matrix[first:, :first].T
        return (matrix + matrix.T) / 2

    def posterior(self, x: Floats, rule: Rule) -> list[Moments]:
        """Return each factor's modes and covariances. The persons' allow for the outer effects'."""
        mode, layout = self._required_mode(x, rule), self.outer.layout
        v, inverse = mode.v + mode.step * self.outer.is_effect, mode.factor.inverse()
        leverages, _ = self.outer.leverages(mode.loadings, mode.conditional, inverse)
        moments = [self.persons.posterior(mode.conditional, leverages)]
        for variables in layout.variables[1:]:
            pairs = layout.position(variables.T[:, None], variables.T[..., None])
            moments.append(Moments(v[variables.T], inverse[pairs]))
        return moments

    def score_variance(self, x: Floats, rule: Rule) -> tuple[Floats, Floats]:
        """Split the gradient's variance into the cells' scores (cells, len(x)) and the outer part.

        A cell's score is taken along the path on which the mode v follows x. The outer effects
        add the square of that movement. Their own theta is informed by them, not by persons.
        """
        mode, outer, first = self._required_mode(x, rule), self.outer, len(x) - self._n_outer
        conditional, design, border = mode.conditional, self.sample.design, self._border(mode)
        scores = np.zeros((len(self.sample.weights), len(x)))
        scores[:, : self._n_fixed] = by_person(design, conditional.score).toarray()
        scores[:, self._n_fixed : first] = conditional.theta_scores.T
        total_score, movements = conditional.score.sum(axis=0), np.empty((first, outer.layout.size))
        for k in range(first):
            movements[k] = -mode.factor.solve(dense_column(border, k)) * outer.is_effect
            change = outer.times(mode.loadings, movements[k])
            scores[:, k] += design.rows_by_person.sum(total_score * change)
        variance = self.approximate_information(x, rule)
        variance[:first, :first] = movements @ movements.T
        return scores, variance

    def _split(self, x: Floats) -> _Parameters:
        end = self._n_fixed + self.covariances[0].size
        return _Parameters(x[: self._n_fixed], x[self._n_fixed : end], x[end:])

    def _mode(self, x: Floats, rule: Rule) -> _OuterMode | None:
        """Return the mode, or None if the parameters are impossible or too extreme to have one."""
        last = self._last
        if last is not None and last.rule is rule and np.array_equal(last.x, x):
            return last
        with np.errstate(all="ignore"):
            if last is not None:
                with suppress(np.linalg.LinAlgError):
                    self._last = self._maximize(x, rule, self._predicted_mode(x))
                    return self._last
            with suppress(np.linalg.LinAlgError):
                self._last = self._maximize(x, rule, np.zeros(self.outer.layout.size))
                return self._last
        return None

    def _required_mode(self, x: Floats, rule: Rule) -> _OuterMode:
        mode = self._mode(x, rule)
        if mode is None:
            raise NotIdentifiedError(
                "The random effects have no conditional modes near these estimates. Look for "
                "extreme covariates or offsets, or cumulative thresholds that meet, as when an "
                "item or a group never has some middle score. Or simplify the random terms."
            )
        return mode

    def _predicted_mode(self, x: Floats) -> Floats:
        """Return the mode at x if the rows' scores were linear around the last one."""
        last, outer = self._last, self.outer
        assert last is not None
        conditional, moved = last.conditional, self._split(x - last.x)
        loadings = outer.loadings(self._split(x).outer)
        change = times(self.sample.design, moved.beta, len(self.sample.y))
        change += outer.times(loadings - last.loadings, last.v)
        score = conditional.score - np.tensordot(moved.inner, conditional.cross, 1)
        slope = outer.transposed_times(loadings, score) - last.v
        slope -= outer.border(loadings, conditional, change)
        near = np.abs(moved.outer).max(initial=0.0) <= 2 * _DIFFERENCE
        factor = last.factor if near else outer.factorize(loadings, conditional)
        return last.v + factor.solve(slope) * outer.is_effect

    def _maximize(self, x: Floats, rule: Rule, v: Floats) -> _OuterMode:
        """Find the mode by Newton's method, halving the long steps that lose."""
        outer, parameters = self.outer, self._split(x)
        loadings = outer.loadings(parameters.outer)
        inner = np.concatenate([parameters.beta, parameters.inner])
        move, longest, best = np.zeros_like(v), 0.0, -np.inf
        for _ in range(_MOST_STEPS):
            trial = v + move
            conditional = self.persons.evaluate(inner, outer.times(loadings, trial), rule)
            value = -np.inf if conditional is None else conditional.value - trial @ trial / 2
            if value <= best and longest > _SAFE_MOVE:
                move, longest = move / 2, longest / 2
                continue
            if conditional is None:
                break
            v, best = trial, value
            factor = outer.factorize(loadings, conditional)
            slope = outer.transposed_times(loadings, conditional.score) - v
            step = factor.solve(slope)
            longest = float(np.abs(outer.times(loadings, step)).max())
            if longest < _MODE_TOLERANCE:
                return _OuterMode(x.copy(), rule, loadings, v, conditional, factor, slope, step)
            move = step * outer.is_effect * min(1.0, _LONGEST_MOVE / longest)
        raise np.linalg.LinAlgError("The search for the mode did not end.")

    def _at_mode(self, mode: _OuterMode) -> Evaluation:
        outer, conditional, loadings = self.outer, mode.conditional, mode.loadings
        leverages, trace_by_loading = outer.leverages(loadings, conditional, mode.factor.inverse())
        trace_by_row, trace_by_theta = self.persons.trace_gradient(conditional, leverages)
        adjoint = mode.factor.solve(outer.transposed_times(loadings, -trace_by_row / 2))
        movement = adjoint + mode.step
        by_row = conditional.score - trace_by_row / 2
        by_row -= outer.transposed_border(loadings, conditional, movement)
        by_inner = conditional.theta_scores.sum(axis=1) - trace_by_theta / 2
        by_inner -= conditional.cross.sum(axis=1) @ outer.times(loadings, movement)
        by_loading = by_row.sum(axis=0) * outer.at_rows(mode.v + mode.step) - trace_by_loading
        by_loading += conditional.score.sum(axis=0) * outer.at_rows(adjoint)
        by_beta = transposed_times(self.sample.design, by_row)
        value = conditional.value - (mode.v @ mode.v + mode.factor.log_determinant()) / 2
        value += mode.slope @ (adjoint + mode.step / 2)
        gradient = np.concatenate([by_beta, by_inner, outer.theta_gradient(by_loading)])
        return Evaluation(float(value), gradient)

    def _profiled_information(self, mode: _OuterMode) -> Floats:
        """Return the information of l - v'v / 2 on beta and the persons' theta, with v profiled."""
        design, conditional = self.sample.design, mode.conditional
        fixed = gram(design, conditional.weight) + between_steps(design, conditional.complete)
        shape = len(conditional.cross), self._n_fixed
        cross = np.reshape([transposed_times(design, rows) for rows in conditional.cross], shape)
        information = np.block([[fixed, cross.T], [cross, conditional.theta_information]])
        return information - mode.factor.quadratic_form(self._border(mode))

    def _border(self, mode: _OuterMode) -> sparse.csc_array:
        """Return the information between M's variables, and beta and the persons' theta."""
        outer = self.outer
        borders = [outer.fixed_border(mode.loadings, mode.conditional)]
        for rows in mode.conditional.cross:
            borders.append(sparse.csc_array(outer.transposed_times(mode.loadings, rows)[:, None]))
        return sparse.hstack(borders, format="csc")

    def _average_information(self, mode: _OuterMode) -> Floats:
        """Return d' P d / 2, with P = H - H A S A' H and d = (dA A' + A dA') s."""
        outer, conditional, size = self.outer, mode.conditional, self._n_outer
        changes = np.empty((size, len(self.sample.trials)))
        borders = np.empty((size, outer.layout.size))
        for k, direction in enumerate(np.eye(size)):
            slope = outer.loadings(direction)
            changes[k] = outer.times(slope, mode.v)
            changes[k] += outer.times(
                mode.loadings, outer.transposed_times(slope, conditional.score)
            )
            borders[k] = outer.border(mode.loadings, conditional, changes[k])
        information = changes * conditional.weight.sum(axis=0) @ changes.T
        return (information - mode.factor.quadratic_form(borders.T)) / 2


def _polynomial_degree(dimensions: int) -> int:
    """Return the degree that spans the rows' scores well, at up to nine terms where it can."""
    if dimensions == 1:
        return 3
    return 2 if dimensions <= 3 else 1
