"""Cheap evaluations near a maximum, for refits in which mainly one row type's curve changes."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from eirm.arrays import Floats, Ints
from eirm.likelihood.grid.assembly import CurveMap, StackedPredictors, assemble
from eirm.likelihood.grid.curves import BlockCurves, are_possible, block_curves
from eirm.likelihood.grid.integrals import CohortIntegrand, CohortTerms
from eirm.likelihood.grid.likelihood import GridLikelihood
from eirm.model.predictors import Predictors
from eirm.numerics.newton import Evaluation, Objective


@dataclass(frozen=True, eq=False)
class KnownMaximum:
    """A likelihood's maximum, kept with each cohort's posteriors and information.

    Each cohort must be one population, whose persons answer a row type at most once.

    Attributes
    ----------
    posteriors : each (patterns, nodes)
    information : each (curve parameters, curve parameters)
    """

    likelihood: GridLikelihood
    integrands: tuple[CohortIntegrand, ...]
    posteriors: tuple[Floats, ...]
    information: tuple[Floats, ...]

    @classmethod
    def at(cls, likelihood: GridLikelihood, x: Floats) -> Self:
        """Evaluate a likelihood at its maximum x."""
        values = likelihood.predictors.at(x)
        integrands = tuple(likelihood.integrands(own, values)[0][1] for own in likelihood.maps)
        posteriors = (np.vstack([run.mass.T for run in one.posteriors()]) for one in integrands)
        information = (np.asarray(one.observed().information) for one in integrands)
        return cls(likelihood, integrands, tuple(posteriors), tuple(information))

    def types_alone(self, predictors: Predictors, types: Ints) -> Objective:
        """Return the gain in log-likelihood if only the curves of some types move.

        It reweights the posteriors that the old curves gave, and takes no pass over the other
        responses. Each cohort may have one of the `types`.
        """
        stacked, maps, answers = StackedPredictors(predictors), [], []
        for integrand, posterior in zip(self.integrands, self.posteriors, strict=True):
            cohort = integrand.cohort
            for old, column in _find(integrand, types):
                block, own = old.block, [column]
                alone = replace(
                    block,
                    types=block.types[own],
                    scored=block.scored[:, own],
                    answered=block.answered[own],
                )
                maps.append(CurveMap.of(replace(cohort, blocks=(alone,)), stacked))
                counts = cohort.counts[:, old.columns[:, column]].astype(int).T
                counts[0] -= counts[1:].sum(axis=0)
                chances = np.exp(old.log_probability[:, column])
                answers.append(
                    [
                        (posterior[rows] / chance, cohort.weights[rows])
                        for rows, chance in zip(counts > 0, chances, strict=True)
                    ]
                )
        nodes = self.likelihood.rule.standard_nodes()

        def objective(x: Floats) -> Evaluation:
            at, terms = stacked.at(x), []
            for own, by_category in zip(maps, answers, strict=True):
                (block,), (parameters,) = own.cohort.blocks, own.parameters(at)
                if not are_possible(block, parameters):
                    return Evaluation.impossible(len(x))
                terms.append(_reweighted(block_curves(block, parameters, nodes), by_category))
            return assemble(at, maps, terms)

        return objective

    def with_types_updated(self, likelihood: GridLikelihood, types: Ints) -> Objective:
        """Return a likelihood of the same responses, whose information is exact for some types.

        The rest of the information is the known one.
        """

        def objective(x: Floats) -> Evaluation:
            at, terms = likelihood.predictors.at(x), []
            for own, known in zip(likelihood.maps, self.information, strict=True):
                integrands = likelihood.integrands(own, at)
                if not integrands:
                    return Evaluation.impossible(len(x))
                terms.append(_updated(integrands[0][1], types, known))
            return assemble(at, likelihood.maps, terms)

        return objective


def _find(integrand: CohortIntegrand, types: Ints) -> list[tuple[BlockCurves, int]]:
    """List the block, and the position in it, of those `types` that a cohort has."""
    return [
        (curves, int(column))
        for curves in integrand.curves.blocks
        for column in np.flatnonzero((curves.block.types[:, None] == types).any(axis=1))
    ]


def _reweighted(curves: BlockCurves, answers: list[tuple[Floats, Floats]]) -> CohortTerms:
    """Evaluate one type's new curves.

    `answers` has, for each category, the posteriors (patterns, nodes) of those who gave it divided
    by its old probabilities, and their weights.
    """
    size = len(curves.parameters)
    value, counts, covariance = 0.0, [], np.zeros((size, size))
    for category, (without_type, weights) in enumerate(answers):
        chance, scores = np.exp(curves.log_probability[category, 0]), curves.score[:, category, 0]
        ratio = without_type @ chance
        value += float(weights @ np.log(ratio))
        counts.append((weights / ratio) @ without_type * chance)
        means = (scores * chance) @ without_type.T / ratio
        covariance += (scores * counts[-1]) @ scores.T - (means * weights) @ means.T
    at_nodes = np.array(counts)
    gradient = np.einsum("pkq,kq->p", curves.score[:, :, 0], at_nodes)
    information = curves.complete_information(at_nodes[:, None])[..., 0] - covariance
    return CohortTerms(value, gradient, np.zeros((2, 0)), information)


def _updated(integrand: CohortIntegrand, types: Ints, known: Floats) -> CohortTerms:
    """Evaluate a cohort, with the information's rows for one type exact and the rest `known`."""
    places, curves = _find(integrand, types), integrand.curves
    if not places:
        return integrand.first_order()._replace(information=known)
    ((block, column),) = places
    to_scores, columns = block.by_column[:, :, column], block.columns[:, column]
    value, totals = 0.0, np.zeros((1 + len(to_scores), len(curves.nodes), curves.n_columns))
    for run in integrand.posteriors():
        weights = integrand.cohort.weights[run.rows]
        value += float(weights @ run.log_likelihood)
        weighted, own_counts = run.mass * weights, run.counts.T[columns]
        totals[0] += weighted @ run.counts
        for parameter, coefficients in enumerate(to_scores, start=1):
            deviation = coefficients.T @ own_counts
            deviation -= (coefficients @ run.mass * own_counts).sum(axis=0)
            deviation *= weighted
            totals[parameter] += deviation @ run.counts
    gradient, *covariances = (curves.gradient(total.T) for total in totals)
    own = curves.positions[list(curves.blocks).index(block)][:, column]
    rows = -np.array(covariances)
    rows[:, own] += block.complete_information(block.category_counts(totals[0].T))[..., column]
    information = known.copy()
    information[own], information[:, own] = rows, rows.T
    return CohortTerms(value, gradient, np.zeros((2, 0)), information)
