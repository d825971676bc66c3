"""Adaptive nodes under `Predictors` as a `Likelihood`."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse

from eirm.arrays import Floats, Ints
from eirm.errors import OptionError
from eirm.inference.integration import Integration
from eirm.likelihood.adaptive.rules import (
    NEARLY_NORMAL_NODES,
    accuracy_in,
    first_rule,
    next_count,
    rough_slack,
    rule_of,
)
from eirm.likelihood.adaptive.slopes.bifactor import BifactorQuadrature, quadrature_of
from eirm.likelihood.adaptive.slopes.objective import SlopedQuadrature
from eirm.likelihood.compressed import CompressedData
from eirm.likelihood.protocol import (
    FULL_ACCURACY,
    MULTILEVEL_ACCURACY,
    Curvature,
    Moments,
    SearchSettings,
)
from eirm.model.covariance import NO_EFFECTS
from eirm.model.sample import Sample
from eirm.numerics.newton import Evaluation
from eirm.numerics.structured.information import NEGLECTED_IN_ERRORS, NEGLECTED_IN_STEPS

#: With fewer nodes, the gradient for fixed nodes is not that of the rule.
_LEAST_NODES = 5
#: After so many responses a posterior is all but normal, and few nodes are tried first.
_LONG_TEST = 400
_UNITS_AT_ONCE = 4096


@dataclass(frozen=True, eq=False)
class SlopedLikelihood:
    """The likelihood of a model whose persons share no curves, or have several abilities.

    Attributes
    ----------
    cell, weights : (persons,)
        Each person's response pattern and sampling weight.
    rough
        Marks the cheap rule of the first steps.
    structured
        Whether the information is a `StructuredInformation`.
    """

    quadrature: SlopedQuadrature
    cell: Ints
    weights: Floats
    integration: Integration
    rough: bool = False
    structured: bool = False

    @classmethod
    def of(cls, compressed: CompressedData, nodes: int | None) -> Self:
        """Lay the response patterns out, for so many `nodes` an axis or as many as it takes."""
        data, predictors = compressed.data, compressed.predictors
        assert predictors is not None
        covariance = NO_EFFECTS if compressed.sd_in_spread else compressed.covariances[0]
        _check_nodes(nodes)
        cell, weights = data.observed.cells(canonical=False), data.sampling.weights
        sample = data.observed.collapse(cell, weights)
        z = compressed.sample.design.groupings[0].matrix
        sample = _without_certain_types(sample, compressed.type_steps)
        quadrature = quadrature_of(sample, data.family, predictors, z, covariance)
        is_long = np.bincount(sample.design.person, sample.trials).min() > _LONG_TEST
        integration = first_rule(quadrature.dimensions, fewest=is_long or covariance.shape[1] > 2)
        if nodes is not None:
            integration = Integration("adaptive", nodes)
        if isinstance(quadrature, BifactorQuadrature):
            inner, outer = quadrature.names
            integration = replace(
                integration, factor=inner, grid_factor=outer, grid_nodes=integration.nodes
            )
        return cls(
            quadrature, cell, np.ones(len(cell)) if weights is None else weights, integration
        )

    @property
    def search(self) -> SearchSettings:
        """Newton's method. The gradient is off the value's by the rule's error, hence the slack."""
        if self.rough:
            slack = rough_slack(self.quadrature.n_responses)
            return SearchSettings(longest_step=1.0, most_steps=25, slack=slack)
        if self._is_high_dimensional:
            accuracy = accuracy_in(self._dimensions)
            return SearchSettings(tolerance=3e-3, longest_step=1.0, slack=0.1, accuracy=accuracy)
        return SearchSettings(
            observed=self.integration.nodes <= NEARLY_NORMAL_NODES,
            tolerance=1e-6,
            short_step=1e-4,
            longest_step=1.0,
            most_steps=60,
            slack=0.1,
            accuracy=MULTILEVEL_ACCURACY if self.integration.grid_factor else FULL_ACCURACY,
        )

    def evaluate(self, x: Floats, curvature: Curvature = Curvature.NONE) -> Evaluation:
        """Return the log-likelihood and its derivatives."""
        rule = rule_of(self.integration, self._dimensions)
        # On many nodes the information costs several gradients, so a search goes on by BFGS.
        by_newton = curvature is Curvature.SEARCH and (self.rough or not self._is_high_dimensional)
        wanted = by_newton or curvature is Curvature.OBSERVED
        neglected = NEGLECTED_IN_STEPS if self.rough else NEGLECTED_IN_ERRORS
        return self.quadrature.with_fixed_nodes(
            x, rule, wanted, neglected if self.structured else None
        )

    def coarse(self) -> Self:
        """Return a rule with few nodes."""
        if self.integration.method == "sobol":
            return replace(self, integration=replace(self.integration, automatic=False), rough=True)
        nodes = 4 if self._dimensions > 2 else 5
        if self.quadrature.predictors.guessing is not None:
            nodes += 2
        nodes = min(nodes, self.integration.nodes)
        return replace(self, integration=Integration("adaptive", nodes), rough=True)

    def adapted(self, x: Floats) -> Self:
        """Return this rule, whose nodes adapt by themselves."""
        return self

    def refined(self, x: Floats) -> Self | None:
        """Return the next count of nodes."""
        if not self.integration.automatic:
            return None
        nodes = next_count(self.integration.nodes, self._dimensions)
        if nodes is None:
            return None
        outer = nodes if self.integration.grid_factor else 0
        return replace(self, integration=replace(self.integration, nodes=nodes, grid_nodes=outer))

    def unit_scores(self, x: Floats, unit: Ints | None) -> Iterator[Floats]:
        """Yield the weighted gradient of each cluster, or person."""
        rule = rule_of(self.integration, self._dimensions)
        scores = self.quadrature.cell_scores(x, rule)
        unit = np.arange(len(self.cell)) if unit is None else unit
        members = sparse.csr_array((self.weights, (unit, self.cell)))
        for first in range(0, members.shape[0], _UNITS_AT_ONCE):
            yield (members[first : first + _UNITS_AT_ONCE] @ scores).toarray()

    def posterior(self, x: Floats) -> list[Moments]:
        """Return each person's mode, and the inverse curvature there."""
        mode, covariance = self.quadrature.moments(x)
        return [Moments(mode[self.cell], covariance[self.cell])]

    @property
    def _is_high_dimensional(self) -> bool:
        return self._dimensions > 3

    @property
    def _dimensions(self) -> int:
        return self.quadrature.dimensions


def _without_certain_types(sample: Sample, type_steps: Ints | None) -> Sample:
    if type_steps is None or type_steps.all():
        return sample
    left = (type_steps > 0)[sample.design.types.index]
    return replace(sample, y=sample.y * left, trials=sample.trials * left)


def _check_nodes(nodes: int | None) -> None:
    if nodes is not None and nodes < _LEAST_NODES:
        raise OptionError(
            f"nagq={nodes} is too coarse for discrimination, guessing or spread, which Laplace's "
            f"approximation biases. Leave nagq out, or take at least {_LEAST_NODES}."
        )
