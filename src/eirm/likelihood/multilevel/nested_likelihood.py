"""Quadrature at two levels as a `Likelihood`: the size of its two rules."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

from eirm.arrays import Floats, Ints
from eirm.inference.integration import Integration
from eirm.likelihood.adaptive import Quadrature
from eirm.likelihood.adaptive.posterior import Rule, hermite_rule
from eirm.likelihood.adaptive.rules import check_variances_are_finite, next_count, rough_slack
from eirm.likelihood.adaptive.unit_scores import unit_scores
from eirm.likelihood.compressed import CompressedData
from eirm.likelihood.multilevel.hierarchy import Hierarchy
from eirm.likelihood.multilevel.nested import NestedQuadrature
from eirm.likelihood.multilevel.outer_nodes import NodePlacement, OuterNodes, even_grid, grid_reach
from eirm.likelihood.protocol import MULTILEVEL_ACCURACY, Curvature, Moments, SearchSettings
from eirm.numerics.newton import Evaluation

#: The sizes of grid that are tried on each axis, by the number of outer dimensions.
_GRID_SIZES = {
    1: (15, 19, 25, 33, 45, 61, 83, 113, 153, 207, 281, 381),
    2: (15, 19, 25, 33, 45, 61),
}
#: The grid's spacing in posterior SDs. The trapezoid rule errs by 2 exp(-2 pi^2 / spacing^2).
_SPACING = 1.15
#: The counts of nodes that are tried where each outer unit has its own.
_OWN_NODES = (5, 7, 9, 12, 16, 22, 30)
#: Up to this many entries over a shared grid, an evaluation costs little more than its overhead.
CHEAP_GRID = 300_000
#: With more information in one inner unit, a posterior may be too narrow for any shared grid.
_MOST_INFORMATION = 30
_FIRST_NODES, _ROUGH_NODES = 6, 3


@dataclass(frozen=True, eq=False)
class NestedLikelihood:
    """The likelihood of a model with two levels.

    Attributes
    ----------
    placement
        None where the outer units share an even grid.
    rough
        Marks the rules of the first steps.
    """

    compressed: CompressedData
    nested: NestedQuadrature
    placement: NodePlacement | None
    integration: Integration
    rough: bool = False

    @classmethod
    def of(cls, compressed: CompressedData, hierarchy: Hierarchy) -> Self:
        """Merge the inner units, and start from the fewest nodes worth trying."""
        sample, family = compressed.sample, compressed.data.family
        nested, placement = NestedQuadrature(sample, family, hierarchy, merge=True), None
        dimensions = hierarchy.outer_dimensions
        size = _GRID_SIZES[dimensions][2]
        shared_entries = nested.quadrature.n_entries * even_grid(size, dimensions).n_nodes
        own_entries = max(CHEAP_GRID / 10, sample.y.size * _OWN_NODES[1] ** dimensions)
        cells = nested.cells
        information = cells.y[0] if family.counts else cells.trials * len(cells.y) / 4
        too_narrow = cells.design.rows_by_person.sum(information).max() > _MOST_INFORMATION
        if too_narrow or shared_entries > own_entries:
            nested, size = NestedQuadrature(sample, family, hierarchy, merge=False), _OWN_NODES[0]
            placement = NodePlacement(nested.cells, nested.outer_unit, family, hierarchy)
        integration = Integration(
            "adaptive",
            _FIRST_NODES,
            automatic=True,
            factor=hierarchy.inner.name,
            grid_factor=hierarchy.outer_name,
            grid_nodes=size,
        )
        return cls(compressed, nested, placement, integration)

    @property
    def n_entries(self) -> int:
        """The responses of all cells times the outer nodes: a measure of the work."""
        nodes = self.integration.grid_nodes**self.nested.hierarchy.outer_dimensions
        return int(self.nested.quadrature.n_entries * nodes)

    @property
    def search(self) -> SearchSettings:
        """Newton's method. The gradient is off the value's by the rules' own error."""
        if self.rough:
            slack = rough_slack(self.nested.quadrature.n_responses)
            return SearchSettings(most_steps=40, slack=slack)
        return SearchSettings(
            tolerance=1e-6,
            short_step=2e-4,
            most_steps=40,
            slack=0.1,
            accuracy=MULTILEVEL_ACCURACY,
        )

    def evaluate(self, x: Floats, curvature: Curvature = Curvature.NONE) -> Evaluation:
        """Return the log-likelihood and its derivatives."""
        nodes = self._outer_nodes(x)
        if nodes is None:
            return Evaluation.impossible(len(x))
        return self.nested.evaluate(x, nodes, self._rule, curvature is not Curvature.NONE)

    def coarse(self) -> Self:
        """Return three nodes an axis, wherever they are adaptive."""
        return replace(self, rough=True)

    def adapted(self, x: Floats) -> Self:
        """Return a grid that is fine enough for the narrowest posterior at x."""
        if self.placement is not None:
            return self
        spacing = _SPACING * self.nested.narrowest_posterior(x, self._rule)
        sizes = self._grid_sizes[:-1]
        size = next((n for n in sizes if 2 * grid_reach(n) <= spacing * (n - 1)), sizes[-1])
        return replace(self, integration=replace(self.integration, grid_nodes=size))

    def refined(self, x: Floats) -> Self | None:
        """Return more nodes at both levels."""
        if self.rough:
            return None
        check_variances_are_finite(self.compressed, x)
        nodes = next_count(self.integration.nodes, self.nested.hierarchy.inner_dimensions)
        size = next((n for n in self._grid_sizes if n > self.integration.grid_nodes), None)
        if nodes is None or size is None:
            return None
        return replace(self, integration=replace(self.integration, nodes=nodes, grid_nodes=size))

    def unit_scores(self, x: Floats, unit: Ints | None) -> Iterator[Floats]:
        """Yield the weighted gradient of each cluster, or person. The persons are outer units."""
        nodes = self._outer_nodes(x)
        assert nodes is not None
        gradients = self.nested.person_gradients(x, nodes, self._rule)
        return unit_scores(self.compressed, gradients, unit)

    def posterior(self, x: Floats) -> list[Moments]:
        """Return the moments of each factor's effects."""
        compressed, inner_factor = self.compressed, self.nested.hierarchy.inner_factor
        if inner_factor is None:
            whole = Quadrature(compressed.sample, compressed.data.family, compressed.covariances[0])
            return [Moments(*whole.moments(x))]
        nodes = self._outer_nodes(x)
        assert nodes is not None
        inner, outer = self.nested.posterior(x, nodes, self._rule)
        return [inner, outer] if inner_factor == 0 else [outer, inner]

    @property
    def _grid_sizes(self) -> tuple[int, ...]:
        if self.placement is not None:
            return _OWN_NODES
        return _GRID_SIZES[self.nested.hierarchy.outer_dimensions]

    def _outer_nodes(self, x: Floats) -> OuterNodes | None:
        if self.placement is None:
            return even_grid(self.integration.grid_nodes, self.nested.hierarchy.outer_dimensions)
        return self.placement.nodes(x, _ROUGH_NODES if self.rough else self.integration.grid_nodes)

    @property
    def _rule(self) -> Rule:
        nodes = _ROUGH_NODES if self.rough else self.integration.nodes
        return hermite_rule(nodes, self.nested.hierarchy.inner_dimensions)
