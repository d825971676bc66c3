"""The shared grid behind the `Likelihood` protocol."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Self

import numpy as np
from scipy import sparse

from eirm.arrays import Floats, Ints
from eirm.families import Family
from eirm.inference.integration import Integration
from eirm.likelihood.grid.assembly import CurveMap, PredictorValues, StackedPredictors, assemble
from eirm.likelihood.grid.cohorts import Cohort, build_cohorts
from eirm.likelihood.grid.curves import CohortCurves, are_possible, block_curves
from eirm.likelihood.grid.integrals import CohortIntegrand, CohortTerms
from eirm.likelihood.grid.nodes import (
    FIRST_RULE,
    GridRule,
    NodeWeights,
    RegressionWeights,
    regression_weights,
)
from eirm.likelihood.protocol import Curvature, Moments, SearchSettings
from eirm.model.observed import Observed
from eirm.model.predictors import Predictors
from eirm.model.sample import absent_steps
from eirm.numerics.newton import Evaluation

_COARSE_RULE = GridRule(spacing=0.4, reach=4.4)
#: Short of 1, since a spread that went from 1 to exactly 0 would have no gradient to lead it away.
_LONGEST_STEP = 0.9
_MANY_PATTERNS = 100_000
#: Unit scores are formed for so many persons at a time.
_SCORED_PERSONS = 2048

#: Integrands whose results, times the factors, add up to a cohort's. Most cohorts have one.
Integrands = list[tuple[float, CohortIntegrand]]


class Stage(Enum):
    """What a rule is for."""

    #: The first steps: few nodes, an approximate information, and a subsample of a large cohort.
    COARSE = auto()
    #: Fisher scoring in a large sample, with the expected information estimated from a subsample.
    SCORING = auto()
    WORKING = auto()


@dataclass(frozen=True, eq=False)
class GridLikelihood:
    """The marginal log-likelihood of one ability, as a function of the predictors' coefficients.

    Attributes
    ----------
    maps
        Each cohort, with its curve parameters in terms of the predictors.
    weights : (persons,)
    """

    maps: tuple[CurveMap, ...]
    predictors: StackedPredictors
    weights: Floats
    rule: GridRule = FIRST_RULE
    stage: Stage = Stage.WORKING

    @classmethod
    def build(
        cls,
        observed: Observed,
        predictors: Predictors,
        family: Family | Sequence[Family],
        weights: Floats | None = None,
        *,
        population: Ints | None = None,
        steps: Ints | None = None,
    ) -> Self:
        """Compress some responses.

        Parameters
        ----------
        observed
            Each person's own responses.
        predictors
            On the row types of the design. Guessing applies to the types with one step.
        family
            Binomial or ordinal: one for all row types, or one for each.
        weights : (persons,)
            Sampling weights.
        population : (persons of the design,)
            Their rows of the mean and the spread; by default, of the design's person part.
        steps : (row types,)
            By default, those that the design has. The responses to a type with none are left out.

        Returns
        -------
        GridLikelihood
        """
        design, n_types = observed.design, len(predictors.discrimination.offset)
        if steps is None:
            steps = (~absent_steps(design)).reshape(-1, n_types).sum(axis=0)
        families = [family] * n_types if isinstance(family, Family) else family
        weights = np.ones(observed.n_persons) if weights is None else weights
        population = design.persons.index if population is None else population
        cohorts = build_cohorts(observed, families, steps, population, weights)
        stacked = StackedPredictors(predictors)
        return cls(_maps(cohorts, stacked), stacked, weights)

    def with_predictors(self, predictors: Predictors) -> Self:
        """Return the likelihood of the same responses under other predictors, on the same rule."""
        stacked = StackedPredictors(predictors)
        return replace(self, maps=_maps(self.cohorts, stacked), predictors=stacked)

    @property
    def cohorts(self) -> list[Cohort]:
        """The compressed responses."""
        return [own.cohort for own in self.maps]

    @property
    def integration(self) -> Integration:
        """The rule, with the number of nodes that cover one person's ability distribution."""
        return Integration("grid", len(self.rule.standard_nodes()), automatic=True)

    @property
    def search(self) -> SearchSettings:
        """A few scoring steps on the coarse rule come close, and BFGS goes on from their matrix."""
        # A regression's nodes move now and then, which changes the value by the rule's error.
        moving = sum(cohort.weights.sum() for cohort in self.cohorts if cohort.is_regression)
        settings = SearchSettings(longest_step=_LONGEST_STEP, slack=1e-5 * moving, most_steps=8)
        if self.stage is Stage.COARSE:
            on_subsample = any(cohort.subsample for cohort in self.cohorts)
            return replace(settings, most_steps=25) if on_subsample else settings
        if self.stage is Stage.SCORING:
            return replace(settings, intermediate=True, tolerance=1.0)
        settings = replace(settings, final_steps=200, slack=1e-8 * moving)
        if sum(len(cohort.counts) for cohort in self.cohorts) > _MANY_PATTERNS:
            # A hundredth of a standard error is then far below the digits that are printed.
            return replace(settings, tolerance=1e-4, most_steps=60)
        return replace(settings, tolerance=1e-9, most_steps=30)

    def evaluate(self, x: Floats, curvature: Curvature = Curvature.NONE) -> Evaluation:
        """Return the log-likelihood and its derivatives. An impossible x has the value -inf."""
        at = self.predictors.at(x)
        terms = []
        for own in self.maps:
            integrands = self.integrands(own, at)
            if not integrands:
                return Evaluation.impossible(len(x))
            terms.append(self._terms(own, at, integrands, curvature))
        regression = any(cohort.is_regression for cohort in self.cohorts)
        return assemble(at, self.maps, terms, curvature is Curvature.OBSERVED or regression)

    def coarse(self) -> Self:
        """Return a rule with few nodes, on a subsample of a large cohort."""
        return replace(self, rule=_COARSE_RULE, stage=Stage.COARSE)

    def adapted(self, x: Floats) -> Self:
        """Move the nodes closer where a posterior is narrow or a curve is steep."""
        at, rule = self.predictors.at(x), self.rule
        for own in self.maps:
            for _, integrand in self.integrands(own, at)[:1]:
                weights = integrand.weights
                sd = (
                    np.sqrt(weights.variance.min()) if isinstance(weights, RegressionWeights) else 1
                )
                posterior_sd = (1 + integrand.most_information() * sd**2) ** -0.5
                steepest = sd * max(np.abs(block.slope).max() for block in integrand.curves.blocks)
                rule = rule.resolving(posterior_sd, steepest)
        return replace(self, rule=rule)

    def refined(self, x: Floats) -> Self | None:
        """Return a finer and wider grid, or None after several."""
        if self.stage is Stage.COARSE:
            if all(cohort.subsample is None for cohort in self.cohorts):
                return None
            return replace(self, rule=FIRST_RULE, stage=Stage.SCORING).adapted(x)
        rule = self.rule.finer()
        return None if rule is None else replace(self, rule=rule)

    def unrefined(self) -> Self:
        """Undo `refined`."""
        return replace(self, rule=self.rule.coarser())

    def unit_scores(self, x: Floats, unit: Ints | None) -> Iterator[Floats]:
        """Yield the weighted gradients (units, len(x)) of the clusters `unit`, or of the persons.

        Persons who are in no cohort have no gradient, and no row.
        """
        if unit is None:
            for _, scores in self.person_scores(x):
                yield scores
            return
        totals = np.zeros((int(unit.max()) + 1, len(x)))
        for persons, scores in self.person_scores(x):
            units, own = np.unique(unit[persons], return_inverse=True)
            members = sparse.csr_array((np.ones(len(own)), (own, np.arange(len(own)))))
            totals[units] += members @ scores
        yield totals

    def person_scores(self, x: Floats) -> Iterator[tuple[Ints, Floats]]:
        """Yield some persons at a time, with their weighted gradients (persons, len(x))."""
        at = self.predictors.at(x)
        for own in self.maps:
            cohort, integrands = own.cohort, self.integrands(own, at)
            curves, regression = own.jacobian(at), own.regression_jacobian(at)
            order = np.argsort(cohort.pattern, kind="stable")
            patterns = cohort.pattern[order]
            passes = [integrand.posteriors(_SCORED_PERSONS) for _, integrand in integrands]
            for runs in zip(*passes, strict=True):
                rows = runs[0].rows
                scores = np.zeros((len(runs[0].counts), len(x)))
                for (factor, integrand), run in zip(integrands, runs, strict=True):
                    means = integrand.curves.mean_scores(run.counts, run.mass)
                    scores[:, curves.at] += factor * (curves.values.T @ means).T
                    if regression and isinstance(integrand.weights, RegressionWeights):
                        by_mean, by_variance = integrand.weights.mean_scores(rows, run.mass)
                        moved = regression.mean[rows] * by_mean[:, None]
                        moved = moved + regression.variance[rows] * by_variance[:, None]
                        scores[:, regression.coefficients] += factor * moved
                first, last = np.searchsorted(patterns, [rows.start, rows.stop])
                for start in range(first, last, _SCORED_PERSONS):
                    some = slice(start, min(start + _SCORED_PERSONS, last))
                    persons = cohort.persons[order[some]]
                    yield persons, scores[patterns[some] - rows.start] * self.weights[persons, None]

    def posterior(self, x: Floats) -> list[Moments]:
        """Return the posterior mean and variance of each person's standard normal effect u."""
        at = self.predictors.at(x)
        moments = np.array([np.zeros(len(self.weights)), np.ones(len(self.weights))])
        for own in self.maps:
            spread = at.value[own.spread]
            parts = [
                factor * _standard_moments(integrand, spread)
                for factor, integrand in self.integrands(own, at)
            ]
            moments[:, own.cohort.persons] = np.sum(parts, axis=0)[:, own.cohort.pattern]
        return [Moments(moments[0, :, None], moments[1, :, None, None])]

    def integrands(self, own: CurveMap, at: PredictorValues) -> Integrands:
        """Evaluate a cohort's curves and weights at its nodes. Impossible values give none."""
        cohort, parameters = own.cohort, own.parameters(at)
        blocks = list(zip(cohort.blocks, parameters, strict=True))
        if not all(are_possible(block, values) for block, values in blocks):
            return []
        rules: Sequence[tuple[float, NodeWeights]]
        if cohort.is_regression:
            mean, variance = at.value[own.mean], at.value[own.spread] ** 2
            if not np.isfinite(mean + variance).all():
                return []
            # A logistic step tells at most a quarter of its squared slope.
            per_response = np.hstack([b.steps * values[b.steps] ** 2 / 4 for b, values in blocks])
            information = cohort.most_responses * float(per_response.mean())
            rules = regression_weights(self.rule, mean, variance, information)
        else:
            rules = [(1.0, self.rule.standard_weights)]
        integrands = []
        for factor, weights in rules:
            curves = [block_curves(block, values, weights.nodes) for block, values in blocks]
            all_curves = CohortCurves(curves, cohort.counts.shape[1])
            integrands.append((factor, CohortIntegrand(cohort, all_curves, weights)))
        return integrands

    def _terms(
        self, own: CurveMap, at: PredictorValues, integrands: Integrands, curvature: Curvature
    ) -> CohortTerms:
        stage = self.stage if curvature is Curvature.SEARCH else None
        subsample = own.cohort.subsample if stage else None
        parts = []
        for _, integrand in integrands:
            some = integrand if subsample is None else replace(integrand, cohort=subsample)
            if curvature is Curvature.NONE or stage is Stage.WORKING:
                parts.append(integrand.first_order())
            elif stage is Stage.COARSE and not own.cohort.is_regression:
                parts.append(some.approximate())
            elif subsample is not None:
                parts.append(integrand.first_order()._replace(information=some.outer_products()))
            else:
                parts.append(integrand.observed(own.regression_jacobian(at), stage is not None))
        return _combined([factor for factor, _ in integrands], parts)


def _maps(cohorts: Sequence[Cohort], predictors: StackedPredictors) -> tuple[CurveMap, ...]:
    return tuple(CurveMap.of(cohort, predictors) for cohort in cohorts)


def _combined(factors: list[float], parts: list[CohortTerms]) -> CohortTerms:
    """Add up the terms of several integrands, times their factors."""
    if len(parts) == 1:
        return parts[0]
    values, gradients, by_pattern, informations = zip(*parts, strict=True)
    return CohortTerms(
        float(np.dot(factors, values)),
        np.tensordot(factors, gradients, axes=1),
        np.tensordot(factors, by_pattern, axes=1),
        None if informations[0] is None else np.tensordot(factors, informations, axes=1),
    )


def _standard_moments(integrand: CohortIntegrand, spread: Floats) -> Floats:
    """Return the posterior mean and variance (2, patterns) of u."""
    weights, nodes = integrand.weights, integrand.curves.nodes
    moments = np.empty((2, len(integrand.cohort.counts)))
    for run in integrand.posteriors():
        if isinstance(weights, RegressionWeights):
            # In terms of derivatives in the mean, which stay finite as the spread goes to zero.
            first, by_variance = weights.mean_scores(run.rows, run.mass)
            second, own = 2 * by_variance - first**2, spread[run.rows]
            moments[:, run.rows] = own * first, 1 + own**2 * second
        else:
            mean = nodes @ run.mass
            moments[:, run.rows] = mean, nodes**2 @ run.mass - mean**2
    return moments
