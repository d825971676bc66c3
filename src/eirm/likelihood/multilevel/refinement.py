"""A correction of Laplace's approximation for outer effects that have few responses.

Move one outer effect from its mode by d, with the others held. The log integrand changes by
-d^2 / (2 t) + r(d), where t is the effect's conditional variance and r what the approximation
leaves out. So it errs by about

    c = log E[exp r(sqrt(t) z)],    z standard normal,

which five Gauss-Hermite nodes give, and the errors of all effects add up. No person is integrated
anew: a person's log integral changes by the logarithm of the posterior mean of the likelihood
ratio of the rows that move. A level with several effects moves along the principal axes of their
information, so that the coding of its covariates does not matter.

Of the correction's gradient, only the part that matters is taken. The derivative of a
log-likelihood in the logarithm of an SD is the sum of E[v^2] - 1 over its effects, and r changes
each E[v^2] by t (E_r[z^2] - 1), where E_r weights by exp r.
"""

from collections.abc import Sequence
from copy import copy
from typing import Self

import numpy as np
from scipy import special

from eirm.arrays import Floats, Ints, sum_by
from eirm.formula.design import Grouping
from eirm.likelihood.multilevel.conditional import ConditionalLikelihood
from eirm.likelihood.multilevel.hierarchy import LARGE_OUTER_UNIT
from eirm.model.covariance import Covariance, split
from eirm.model.sample import Sample
from eirm.numerics.codes import Codes, Distinct, constant_within, distinct_rows
from eirm.numerics.newton import Evaluation

#: Laplace's approximation errs by up to about this, over the number of responses to an effect.
_ERROR_TIMES_RESPONSES = 0.3
#: A factor whose errors add up to less is left as it is.
_NEGLIGIBLE_ERROR = 0.03
_NODES, _WEIGHTS = special.roots_hermitenorm(5)
#: With so many responses to an effect, r is a cubic plus a quartic term, which two nodes find.
_NEARLY_NORMAL = 40
_FEWER_NODES = np.array([-np.sqrt(3), np.sqrt(3)])


class OuterRefinement:
    """The correction for those outer factors of a sample that need it.

    Parameters
    ----------
    sample
        Its persons are the levels of its first grouping factor.
    covariances
        Of the other factors.
    """

    def __init__(self, sample: Sample, covariances: Sequence[Covariance]) -> None:
        self._sample, self._covariances = sample, tuple(covariances)
        design, persons = sample.design, Codes(sample.design.person, len(sample.weights))
        #: For each factor that is refined, its pairs of a person and a level.
        self._pairs = {
            k: distinct_rows([persons, Codes(g.index, len(g.levels))], len(design.person))
            for k, g in enumerate(design.groupings[1:])
            if needs_refinement(sample, g, covariances[k].shape[1])
        }

    def on(self, reweighted: Sample) -> Self:
        """Return the correction of the same factors, for the same rows with other weights."""
        other = copy(self)
        other._sample = reweighted
        return other

    def evaluate(self, conditional: ConditionalLikelihood, theta: Floats) -> Evaluation:
        """Return the correction, and its gradient in the outer theta."""
        design, value = self._sample.design, 0.0
        thetas = split(theta, self._covariances)
        gradients = [np.zeros(len(own)) for own in thetas]
        for k in self._pairs:
            covariance, grouping = self._covariances[k], design.groupings[k + 1]
            factor = covariance.factor(thetas[k])
            loadings = (grouping.matrix @ factor).T[:, design.types.index]
            error, change = self._of_factor(conditional, k, loadings)
            value += error
            gradients[k] = (np.linalg.pinv(factor).T @ change)[covariance.rows, covariance.columns]
        return Evaluation(value, np.concatenate(gradients))

    def _of_factor(
        self, conditional: ConditionalLikelihood, factor: int, loadings: Floats
    ) -> tuple[float, Floats]:
        """Return one factor's correction, and the change in E[v v'] summed over its levels."""
        design, (pair, example) = self._sample.design, self._pairs[factor]
        index = design.groupings[factor + 1].index
        level = index[example]

        def gram_by(owner: Ints, vectors: Floats, weight: Floats | float) -> Floats:
            return np.array([[sum_by(owner, a * b * weight) for a in vectors] for b in vectors]).T

        information = gram_by(index, loadings, conditional.weight.sum(axis=0))
        for term in conditional.missing.sum(axis=1):
            information -= gram_by(level, np.array([sum_by(pair, term * a) for a in loadings]), 1.0)
        precisions, axes = np.linalg.eigh(information)
        first_row = example[pair] if len(example) < len(pair) else None
        weight = self._sample.weights[design.person]
        nodes = _NODES if weight.sum() < _NEARLY_NORMAL * len(precisions) else _FEWER_NODES
        nodes = nodes[nodes != 0]
        error, change = 0.0, np.zeros((len(loadings), len(loadings)))
        for precision, axis in zip(precisions.T, axes.transpose(2, 0, 1), strict=True):
            variance = 1 / (1 + precision)
            one_sd = np.einsum("dr,rd->r", loadings, (axis * np.sqrt(variance)[:, None])[index])
            score = sum_by(index, conditional.score.sum(axis=0) * one_sd)
            remainder = (precision * variance * nodes[:, None] / 2 - score) * nodes[:, None]
            for own, ratios in zip(
                remainder, conditional.log_ratios(one_sd, nodes, first_row), strict=True
            ):
                own += sum_by(index, weight * ratios)
            weights = _WEIGHTS[:, None] / _WEIGHTS.sum() * np.exp(_interpolated(nodes, remainder))
            total = weights.sum(axis=0)
            error += float(np.log(total).sum())
            change += (axis.T * variance * (_NODES**2 @ weights / total - 1)) @ axis
        return error, change


def _interpolated(nodes: Floats, remainder: Floats) -> Floats:
    """Take r (nodes, levels) to all of `_NODES`, as a polynomial that ends at the fourth power."""
    powers = np.arange(5 - len(nodes), 5)
    return _NODES[:, None] ** powers @ np.linalg.solve(nodes[:, None] ** powers, remainder)


def needs_refinement(sample: Sample, grouping: Grouping, dimensions: int) -> bool:
    """Tell whether Laplace's approximation over a factor errs by enough to be corrected."""
    return _expected_error(sample, grouping) * dimensions > _NEGLIGIBLE_ERROR


def _expected_error(sample: Sample, grouping: Grouping) -> float:
    """Return about the sum of a factor's errors. Those of large schools are too small to count."""
    design = sample.design
    persons = Distinct(design.person, design.rows_by_person.examples())
    large = sample.weights.sum() >= 2 * LARGE_OUTER_UNIT * len(grouping.levels)
    if large and constant_within(grouping.index, persons):
        return 0.0
    responses = sum_by(grouping.index, sample.trials * sample.weights[sample.design.person])
    return float(np.sum(_ERROR_TIMES_RESPONSES / (1 + responses[responses > 0])))
