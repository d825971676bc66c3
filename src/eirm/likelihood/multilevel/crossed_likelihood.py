"""Quadrature inside Laplace's approximation as a `Likelihood`."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from scipy import sparse

from eirm.arrays import Floats, Ints
from eirm.inference.integration import Integration
from eirm.likelihood.adaptive.posterior import Rule
from eirm.likelihood.adaptive.rules import (
    accuracy_in,
    check_variances_are_finite,
    first_rule,
    next_count,
    rule_of,
)
from eirm.likelihood.compressed import CompressedData
from eirm.likelihood.laplace.likelihood import MatrixSchedule
from eirm.likelihood.multilevel.cells import by_levels_of, merge_persons
from eirm.likelihood.multilevel.crossed import CrossedQuadrature
from eirm.likelihood.multilevel.outer_laplace import with_outer_variance
from eirm.likelihood.protocol import MULTILEVEL_ACCURACY, Curvature, Moments, SearchSettings
from eirm.numerics.newton import Evaluation

#: Over so many cells, the errors of the fewest nodes add up to a change in the determinant.
_MANY_CELLS = 50_000


@dataclass(frozen=True, eq=False)
class CrossedLikelihood:
    """The likelihood with one factor integrated by quadrature, and the others by Laplace.

    Attributes
    ----------
    inner
        That factor's place among the grouping factors, and `cell` (levels,) its levels' cells.
    order
        The entries of x in the order of `crossed`, which has the inner factor first.
    """

    compressed: CompressedData
    crossed: CrossedQuadrature
    integration: Integration
    inner: int
    cell: Ints
    order: Ints
    schedule: MatrixSchedule = field(default_factory=MatrixSchedule)

    @classmethod
    def of(cls, compressed: CompressedData, inner: int, merged: bool) -> Self:
        """Merge the levels of the `inner` factor, unless they are `merged` already."""
        sample, covariances = compressed.sample, compressed.covariances
        family, groupings = compressed.data.family, sample.design.groupings
        cell: Ints = np.arange(len(sample.weights))
        if not merged:
            sample, cell = merge_persons(by_levels_of(sample, inner), family)
        factors = [inner, *(k for k in range(len(covariances)) if k != inner)]
        integration = replace(
            first_rule(covariances[inner].shape[1], fewest=True),
            factor=groupings[inner].name,
            laplace_factors=", ".join(groupings[k].name for k in factors[1:]),
        )
        crossed = CrossedQuadrature(sample, family, [covariances[k] for k in factors])
        is_large = crossed.outer.probes is not None or len(sample.weights) >= _MANY_CELLS
        if is_large and covariances[inner].shape[1] == 1:
            # Beside so large a factorisation, more nodes cost less than a second search.
            integration = replace(integration, nodes=next_count(integration.nodes, 1) or 0)
        return cls(compressed, crossed, integration, inner, cell, compressed.reordered(factors))

    @property
    def search(self) -> SearchSettings:
        """BFGS. The gradient is off the value's by the rule's own error, hence the slack."""
        if self._dimensions > 3:
            accuracy = accuracy_in(self._dimensions)
            return SearchSettings(tolerance=1e-2, most_steps=40, slack=0.3, accuracy=accuracy)
        return SearchSettings(
            tolerance=1e-8, short_step=1e-3, most_steps=100, slack=0.1, accuracy=MULTILEVEL_ACCURACY
        )

    def evaluate(self, x: Floats, curvature: Curvature = Curvature.NONE) -> Evaluation:
        """Return the log-likelihood and its derivatives."""
        own, back = x[self.order], np.argsort(self.order)
        crossed, rule = self.crossed, self._rule
        if curvature is Curvature.OBSERVED:
            value, gradient, information = crossed.with_information(own, rule)
        elif curvature is Curvature.NONE:
            value, gradient, information = crossed.under_another_rule(
                own, rule
            ) or crossed.evaluate(own, rule)
        else:
            value, gradient, information = crossed.evaluate(own, rule, searching=True)
            if self.schedule.is_due(self.compressed, x, value):
                information = crossed.approximate_information(own, rule)
        if information is None:
            return Evaluation(value, gradient[back])
        return Evaluation(value, gradient[back], np.asarray(information)[np.ix_(back, back)])

    def coarse(self) -> None:
        """The first rule has few nodes already."""

    def adapted(self, x: Floats) -> Self:
        """Return this rule, whose nodes adapt by themselves."""
        return self

    def refined(self, x: Floats) -> Self | None:
        """Return the next count of nodes."""
        check_variances_are_finite(self.compressed, x)
        nodes = next_count(self.integration.nodes, self._dimensions)
        if nodes is None:
            return None
        return replace(self, integration=replace(self.integration, nodes=nodes))

    def unit_scores(self, x: Floats, unit: Ints | None) -> Iterator[Floats]:
        """Yield the weighted gradient of each cluster or person, and the outer effects' part."""
        scores, outer_variance = self.crossed.score_variance(x[self.order], self._rule)
        if unit is not None:
            scores = sparse.csr_array((np.ones(len(unit)), (unit, np.arange(len(unit))))) @ scores
        yield with_outer_variance(scores, outer_variance)[:, np.argsort(self.order)]

    def posterior(self, x: Floats) -> list[Moments]:
        """Return each factor's modes and their covariances."""
        inner, *moments = self.crossed.posterior(x[self.order], self._rule)
        moments.insert(self.inner, Moments(inner.mean[self.cell], inner.covariance[self.cell]))
        return moments

    @property
    def _dimensions(self) -> int:
        return self.crossed.inner_covariance.shape[1]

    @property
    def _rule(self) -> Rule:
        return rule_of(self.integration, self._dimensions)
