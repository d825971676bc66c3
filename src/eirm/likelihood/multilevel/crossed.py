"""Adaptive quadrature over the persons, inside Laplace's approximation over the other effects.

Given the effects of items, raters and schools, the persons are independent. `PersonIntegrals`
differentiates their likelihood in the rows' predictors, and `OuterEffects` turns that into the
sparse information on the outer effects. The symbols are those of `outer_laplace`.
"""

from collections import deque
from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple, Self, TypeAlias

import numpy as np
from scipy import sparse

from eirm.arrays import Floats
from eirm.families import Family
from eirm.likelihood.adaptive.posterior import Rule
from eirm.likelihood.laplace.cholesky import Cholesky, dense_column
from eirm.likelihood.laplace.curvature import between_steps
from eirm.likelihood.multilevel.conditional import ConditionalLikelihood, Leverages, PersonIntegrals
from eirm.likelihood.multilevel.hierarchy import lies_within
from eirm.likelihood.multilevel.outer import OuterEffects
from eirm.likelihood.multilevel.outer_laplace import OuterLaplace, OuterMode
from eirm.likelihood.multilevel.refinement import OuterRefinement
from eirm.likelihood.protocol import Moments
from eirm.model.covariance import Covariance
from eirm.model.sample import Sample, by_person, gram, times, transposed_times
from eirm.numerics.newton import Evaluation

#: A forward difference in an SD errs by about 1.5 times this step over the SD.
_DIFFERENCE = 1e-4
#: With this many responses to an outer effect, the determinant moves an error by about 0.1%.
_MANY_RESPONSES = 200
#: The most entries times coefficients for which the coefficients' differences are affordable.
_MOST_DIFFERENCED = 1_000_000
#: Up to this many coefficients, a pass over the rows for each is quicker than sparse tables.
_FEW_COLUMNS = 10
#: A smaller relative change in the outer theta leaves the last factorisation good for a start.
_SMALL_CHANGE = 0.03
#: If another rule moves no predictor further, and log det M by less than this times the root of
#: the number of effects, the old determinant's gradient errs by under a hundredth of an error.
_NEGLIGIBLE_CHANGE = 0.005
#: A move of x up to this, as a share of the outer theta, changes an error by about as much.
_NEAR = 1e-3
#: With so many responses a person's posterior is narrow, and two polynomials span the scores.
_LONG_TEST = 15
_DIAGONAL_STEPS = 3

_Mode: TypeAlias = OuterMode[ConditionalLikelihood, Rule, Cholesky]


class _Parameters(NamedTuple):
    beta: Floats
    inner: Floats
    outer: Floats


class _Determinant(NamedTuple):
    """The costly terms at a mode: log det M, its derivatives, and the correction."""

    mode: _Mode
    logarithm: float
    leverages: Leverages
    by_loading: Floats
    by_row: Floats
    by_theta: Floats
    adjoint: Floats
    correction: Evaluation


class _CheckedRule(NamedTuple):
    """An evaluation and its mode, which share the factorisation at the mode of another rule."""

    evaluation: Evaluation
    mode: _Mode
    factored: _Mode


class CrossedQuadrature(OuterLaplace[ConditionalLikelihood, Rule, Cholesky]):
    """The log-likelihood in x = [beta, the persons' theta, the outer factors' theta].

    Parameters
    ----------
    sample
        Its persons, or cells of them, are the levels of its first grouping factor.
    covariances
        One for each grouping factor.
    """

    def __init__(self, sample: Sample, family: Family, covariances: Sequence[Covariance]) -> None:
        self.sample, self.inner_covariance = sample, covariances[0]
        degree = _polynomial_degree(sample, covariances[0].shape[1])
        self.persons = PersonIntegrals(sample, family, covariances[0], degree)
        self.outer = OuterEffects(sample.design, covariances[1:], self.persons.n_terms)
        self._refinement = OuterRefinement(sample, covariances[1:])
        self._n_fixed, layout = sample.design.types.matrix.shape[1], self.outer.layout
        n_effects = sum(variables.size for variables in layout.variables[1:])
        few_responses = self.persons.quadrature.n_responses < _MANY_RESPONSES * n_effects
        affordable = self._n_fixed * (sample.y.size + layout.entries) <= _MOST_DIFFERENCED
        n_analytic = 0 if few_responses and affordable else self._n_fixed
        # A school's information depends on the person SD, but an item's hardly does.
        persons, *others = sample.design.groupings
        if not few_responses and not any(lies_within(persons, other) for other in others):
            n_analytic += covariances[0].size
        self._last_loadings: deque[tuple[Floats, Floats]] = deque(maxlen=2)
        self._determinant: _Determinant | None = None
        self._checked: _CheckedRule | None = None
        super().__init__(covariances[1:], layout.size, n_analytic, _DIFFERENCE)

    def under_another_rule(self, x: Floats, rule: Rule) -> Evaluation | None:
        """Evaluate again at the last x, without factoring M again. None if M changes too much."""
        known, self._checked = self._determinant, None
        if known is None or known.mode.rule is rule or not np.array_equal(x, known.mode.x):
            return None
        conditional = self._conditional(x, rule, known.mode.v)
        if conditional is None:
            return None
        mode = self._step_with(known.mode.factor, known.mode.x, rule, known.mode.v, conditional)
        now, before, leverages = mode.conditional, known.mode.conditional, known.leverages
        change = np.einsum("sr,r->", now.weight - before.weight, leverages.rows)
        change += 2 * np.einsum("ksr,kr->", now.missing - before.missing, leverages.between)
        relative_change = abs(change) / np.sqrt(self.outer.is_effect.sum())
        if not max(relative_change, mode.distance) < _NEGLIGIBLE_CHANGE:
            return None
        evaluation = self._assembled(mode, known._replace(logarithm=known.logarithm + change))
        self._checked = _CheckedRule(evaluation, mode, known.mode)
        return evaluation

    def with_information(self, x: Floats, rule: Rule) -> Evaluation:
        """Add the observed information. That of a point just evaluated serves close to it."""
        checked = self._checked_near(x, rule)
        if checked is None:
            self._checked = None  # it holds a whole factorisation
            return self.evaluate(x, rule)._replace(information=self.information(x, rule))
        self._last, move = checked.factored, x - checked.mode.x
        information = self.information(checked.mode.x, checked.factored.rule)
        value, gradient, _ = checked.evaluation
        value += float(move @ (gradient - information @ move / 2))
        return Evaluation(value, gradient - information @ move, information)

    def posterior(self, x: Floats, rule: Rule) -> list[Moments]:
        """Return each factor's modes and covariances. The persons' allow for the outer effects'."""
        checked, layout = self._checked_near(x, rule), self.outer.layout
        self._determinant = None
        mode = self.mode(x, rule) if checked is None else checked.mode
        v, inverse = self._predicted_mode(mode, x), mode.factor.inverse()
        leverages, _ = self.outer.leverages(self._loadings(mode.x), mode.conditional, inverse)
        integrands = self.persons.integrands(
            x[: -self._n_outer], self.outer.times(self._loadings(x), v)
        )
        moments = [self.persons.posterior(integrands, mode.conditional, leverages)]
        for variables in layout.variables[1:]:
            pairs = layout.position(variables.T[:, None], variables.T[..., None])
            moments.append(Moments(v[variables.T], inverse[pairs]))
        return moments

    def score_variance(self, x: Floats, rule: Rule) -> tuple[Floats, Floats]:
        """Split the gradient's variance into the cells' scores (cells, len(x)) and the outer part.

        A cell's score is taken along the path on which the mode v follows x. The outer effects
        add the square of that movement. Their own theta is informed by them, not by persons.
        """
        mode, outer, first = self.mode(x, rule), self.outer, len(x) - self._n_outer
        conditional, design, border = mode.conditional, self.sample.design, self._border(mode)
        scores, loadings = np.zeros((len(self.sample.weights), len(x))), self._loadings(x)
        scores[:, : self._n_fixed] = by_person(design, conditional.score).toarray()
        scores[:, self._n_fixed : first] = conditional.theta_scores.T
        total_score, movements = conditional.score.sum(axis=0), np.empty((first, outer.layout.size))
        for k in range(first):
            movements[k] = -self._effects(mode.factor.solve(dense_column(border, k)))
            change = outer.times(loadings, movements[k])
            scores[:, k] += design.rows_by_person.sum(total_score * change)
        variance = self.approximate_information(x, rule)
        variance[:first, :first] = movements @ movements.T
        return scores, variance

    def with_weights(self, weights: Floats) -> Self:
        """Return a copy in which the cells have other weights, to start from the last mode."""
        other = copy(self)
        other.sample = replace(self.sample, weights=weights)
        other.persons = self.persons.with_weights(weights)
        other._refinement = self._refinement.on(other.sample)
        other._last_loadings = self._last_loadings.copy()
        other._determinant = other._checked = other._evaluated = None
        if (last := self._last) is not None:
            # With the new weights' scores, the predicted mode is a Newton step from the old one.
            ratio = self.sample.design.rows_by_person.spread(weights / self.sample.weights)
            conditional = replace(last.conditional, score=last.conditional.score * ratio)
            other._last = replace(last, conditional=conditional, distance=np.inf)
        return other

    def _checked_near(self, x: Floats, rule: Rule) -> _CheckedRule | None:
        checked = self._checked
        if checked is None or checked.mode.rule is not rule:
            return None
        scale = np.ones(len(x))
        scale[-self._n_outer :] = np.abs(self._split(x).outer)
        return checked if (np.abs(x - checked.mode.x) <= _NEAR * scale).all() else None

    def _first_guess(self, x: Floats, rule: Rule) -> Floats:
        """Move each item of a large bank by itself, which saves factoring M far from the mode."""
        outer, loadings, v = self.outer, self._loadings(x), super()._first_guess(x, rule)
        if outer.probes is None or len(loadings) > 1:
            return v
        reach = 1 / np.abs(loadings).max()
        for _ in range(_DIAGONAL_STEPS):
            conditional = self._conditional(x, rule, v)
            if conditional is None:
                return super()._first_guess(x, rule)
            slope = outer.transposed_times(loadings, conditional.score) - v
            diagonal = 1 + outer.transposed_times(loadings**2, conditional.weight)
            v = v + np.clip(slope / diagonal, -2 * reach, 2 * reach)
        return v

    def _gradient_to_difference(self, centre: _Mode) -> Floats:
        if self._ratio_in_place(centre, centre.x) is None:
            return super()._gradient_to_difference(centre)
        return self.evaluate(centre.x, centre.rule).gradient

    def _moved_mode(self, centre: _Mode, x: Floats) -> _Mode:
        self._determinant = None
        if (ratio := self._ratio_in_place(centre, x)) is None:
            return super()._moved_mode(centre, x)
        return self._newton_step(x, centre.rule, ratio * centre.v, centre.conditional)

    def _conditional_to_difference(
        self, x: Floats, rule: Rule, v: Floats
    ) -> ConditionalLikelihood | None:
        return self._conditional(x, rule, v, exact_modes=True)

    def _ratio_in_place(self, centre: _Mode, x: Floats) -> Floats | None:
        """Outer effects with many responses stay in place when only their SD changes."""
        if self._n_analytic < len(x) - self._n_outer:
            return None
        return self.outer.sd_ratios(self._split(centre.x).outer, self._split(x).outer)

    def _split(self, x: Floats) -> _Parameters:
        end = self._n_fixed + self.inner_covariance.size
        return _Parameters(x[: self._n_fixed], x[self._n_fixed : end], x[end:])

    def _loadings(self, x: Floats) -> Floats:
        theta = self._split(x).outer
        for known, loadings in self._last_loadings:
            if np.array_equal(theta, known):
                return loadings
        self._last_loadings.append((theta.copy(), self.outer.loadings(theta)))
        return self._last_loadings[-1][1]

    def _effects(self, vector: Floats) -> Floats:
        return vector * self.outer.is_effect

    def _conditional(
        self, x: Floats, rule: Rule, v: Floats, exact_modes: bool = False
    ) -> ConditionalLikelihood | None:
        offset = self.outer.times(self._loadings(x), v)
        return self.persons.evaluate(x[: len(x) - self._n_outer], offset, rule, exact_modes)

    def _newton_step(
        self, x: Floats, rule: Rule, v: Floats, conditional: ConditionalLikelihood
    ) -> _Mode:
        self._determinant = None  # it holds a whole factorisation
        factor = self.outer.factorize(self._loadings(x), conditional)
        return self._step_with(factor, x, rule, v, conditional)

    def _step_with(
        self, factor: Cholesky, x: Floats, rule: Rule, v: Floats, conditional: ConditionalLikelihood
    ) -> _Mode:
        outer, loadings = self.outer, self._loadings(x)
        slope = outer.transposed_times(loadings, conditional.score) - v
        step = factor.solve(slope)
        distance = float(np.abs(outer.times(loadings, step)).max())
        return OuterMode(x.copy(), rule, v, conditional, factor, slope, step, distance)

    def _predicted_mode(self, last: _Mode, x: Floats) -> Floats:
        outer, conditional, moved = self.outer, last.conditional, self._split(x - last.x)
        change = times(self.sample.design, moved.beta, len(self.sample.y))
        score = conditional.score - np.tensordot(moved.inner, conditional.cross, 1)
        ratio = outer.sd_ratios(self._split(last.x).outer, self._split(x).outer)
        if ratio is not None:
            # In the old units of v only the prior changes, so the old factorisation is close.
            loadings = self._loadings(last.x)
            slope = outer.transposed_times(loadings, score) - ratio**2 * last.v
            slope -= outer.border(loadings, conditional, change)
            return ratio * (last.v + self._effects(last.factor.solve(slope)))
        loadings = self._loadings(x)
        change += outer.times(outer.loadings(moved.outer), last.v)
        slope = outer.transposed_times(loadings, score) - last.v
        slope -= outer.border(loadings, conditional, change)
        near = (np.abs(moved.outer) <= _SMALL_CHANGE * (np.abs(self._split(x).outer) + 0.01)).all()
        factor = last.factor if near else outer.factorize(loadings, conditional)
        return last.v + self._effects(factor.solve(slope))

    def _at_mode(self, mode: _Mode) -> Evaluation:
        outer, conditional, loadings = self.outer, mode.conditional, self._loadings(mode.x)
        leverages, by_loading = outer.leverages(
            loadings, conditional, mode.factor.inverse(outer.probes)
        )
        by_row, by_theta = self.persons.trace_gradient(conditional, leverages)
        self._determinant = _Determinant(
            mode=mode,
            logarithm=mode.factor.log_determinant(),
            leverages=leverages,
            by_loading=by_loading,
            by_row=by_row,
            by_theta=by_theta,
            adjoint=mode.factor.solve(outer.transposed_times(loadings, -by_row / 2)),
            correction=self._refinement.evaluate(conditional, self._split(mode.x).outer),
        )
        return self._assembled(mode, self._determinant)

    def _assembled(self, mode: _Mode, determinant: _Determinant) -> Evaluation:
        outer, conditional, loadings = self.outer, mode.conditional, self._loadings(mode.x)
        adjoint, correction = determinant.adjoint, determinant.correction
        movement = adjoint + mode.step
        by_row = outer.transposed_border(loadings, conditional, -movement)
        by_row += conditional.score
        by_row -= determinant.by_row / 2
        by_inner = conditional.theta_scores.sum(axis=1) - determinant.by_theta / 2
        by_inner -= (conditional.cross @ outer.times(loadings, movement)).sum(axis=1)
        products = (by_row, mode.v + mode.step), (conditional.score, adjoint)
        by_beta = transposed_times(self.sample.design, by_row)
        value = conditional.value - (mode.v @ mode.v + determinant.logarithm) / 2
        value += mode.slope @ (adjoint + mode.step / 2)
        by_outer = outer.theta_gradient(determinant.by_loading, *products) + correction.gradient
        return Evaluation(
            float(value) + correction.value, np.concatenate([by_beta, by_inner, by_outer])
        )

    def _profiled_information(self, mode: _Mode) -> Floats:
        design, conditional = self.sample.design, mode.conditional
        if (columns := self._dense_columns) is None:
            fixed = gram(design, conditional.weight)
            cross = np.reshape(
                [transposed_times(design, rows) for rows in conditional.cross],
                (len(conditional.cross), self._n_fixed),
            )
        else:
            flat = columns.reshape(self._n_fixed, conditional.weight.size)
            fixed = (flat * conditional.weight.ravel()) @ flat.T
            cross = conditional.cross.reshape(-1, flat.shape[1]) @ flat.T
        fixed += between_steps(design, conditional.complete)
        information = np.block([[fixed, cross.T], [cross, conditional.theta_information]])
        return information - mode.factor.quadratic_form(self._border(mode))

    def _border(self, mode: _Mode) -> Floats | sparse.csc_array:
        """Return the information between M's variables, and beta and the persons' theta."""
        outer, conditional, loadings = self.outer, mode.conditional, self._loadings(mode.x)
        columns = [outer.transposed_times(loadings, rows) for rows in conditional.cross]
        inner = np.reshape(columns, (len(columns), outer.layout.size)).T
        if self._dense_columns is None:
            fixed = outer.fixed_border(loadings, conditional)
            if isinstance(fixed, np.ndarray):
                return np.hstack([fixed, inner])
            return sparse.hstack([fixed, sparse.csc_array(inner)], format="csc")
        borders = (outer.border(loadings, conditional, column) for column in self._dense_columns)
        return np.column_stack([*borders, inner])

    @cached_property
    def _dense_columns(self) -> Floats | None:
        """X as (columns, steps, rows), if it has few columns."""
        if self._n_fixed > _FEW_COLUMNS:
            return None
        columns = times(self.sample.design, np.eye(self._n_fixed), len(self.sample.y))
        return np.ascontiguousarray(np.moveaxis(columns, -1, 0))

    def _average_information(self, mode: _Mode) -> Floats:
        outer, conditional, loadings = self.outer, mode.conditional, self._loadings(mode.x)
        changes = np.empty((self._n_outer, len(self.sample.trials)))
        borders = np.empty((self._n_outer, outer.layout.size))
        score = conditional.score - outer.transposed_border(loadings, conditional, mode.step)
        for k, direction in enumerate(np.eye(self._n_outer)):
            slope = outer.loadings(direction)
            changes[k] = outer.times(slope, mode.v + mode.step)
            changes[k] += outer.times(loadings, outer.transposed_times(slope, score))
            borders[k] = outer.border(loadings, conditional, changes[k])
        information = changes * conditional.weight.sum(axis=0) @ changes.T
        return (information - mode.factor.quadratic_form(borders.T)) / 2


def _polynomial_degree(sample: Sample, dimensions: int) -> int:
    """Return the degree that spans the rows' scores well, at up to nine terms where it can."""
    if dimensions > 3:
        return 1
    short_test = sample.trials.sum() < _LONG_TEST * np.count_nonzero(
        sample.design.rows_by_person.sum(sample.trials)
    )
    return 3 if dimensions == 1 and short_test else 2
