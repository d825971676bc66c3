"""Adaptive Gauss-Hermite quadrature as a `Likelihood`: its rules, and the gradient each needs.

Under an accurate rule the nodes can be held fixed while the parameters move, which halves the
work and gives the observed information by Louis's identity. A rule with few nodes is a function
of its own, whose gradient must follow the nodes and whose information is a finite difference.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from eirm.arrays import Floats, Ints
from eirm.inference.integration import Integration
from eirm.likelihood.adaptive.objective import Quadrature
from eirm.likelihood.adaptive.posterior import Rule, hermite_rule, product_rule, rough_rule
from eirm.likelihood.adaptive.rules import (
    NEARLY_NORMAL_NODES,
    NODE_COUNTS,
    POINT_COUNTS,
    accuracy_in,
    check_variances_are_finite,
    first_rule,
    rough_slack,
    rule_of,
)
from eirm.likelihood.adaptive.unit_scores import unit_scores
from eirm.likelihood.compressed import CompressedData
from eirm.likelihood.protocol import FULL_ACCURACY, Curvature, Moments, SearchSettings, rules_agree
from eirm.numerics.newton import Evaluation

#: Up to this many entries over nodes, an evaluation costs little more than its overhead.
_CHEAP = 50_000
#: From so many, it pays to find the axes that can do with fewer nodes.
_COSTLY, _FEWEST_ON_AN_AXIS = 1_000_000, 4
#: With larger counts, the two terms of Louis's information cancel to their last digits.
HUGE_COUNT = 1e5
#: The cost of Laplace's information grows with the sixth power of the dimensions.
_MOST_NEWTON_DIMENSIONS = 7
_MANY_RESPONSES, _MANY_ENTRIES = 1e5, 5e6


@dataclass(frozen=True, eq=False)
class AdaptiveLikelihood:
    """The likelihood of a model with at most one grouping factor, under one `rule`.

    `rough` marks the cheap rules of the first steps. With `structured`, the information is a
    `StructuredInformation`. `by_axis` are the rule's counts of nodes, if some axes have fewer than
    `integration` says.
    """

    compressed: CompressedData
    quadrature: Quadrature
    integration: Integration
    rule: Rule
    rough: bool = False
    structured: bool = False
    by_axis: tuple[int, ...] = ()

    @classmethod
    def of(cls, compressed: CompressedData, integration: Integration) -> Self:
        """Lay the cells out for the given rule."""
        quadrature = Quadrature(compressed.sample, compressed.data.family, *compressed.covariances)
        rule = rule_of(integration, quadrature.covariance.shape[1])
        return cls(compressed, quadrature, integration, rule)

    @classmethod
    def automatic(cls, compressed: CompressedData) -> Self:
        """Start from the fewest nodes worth trying, to be refined until more change nothing."""
        likelihood = cls.of(compressed, first_rule(compressed.covariances[0].shape[1]))
        counts = likelihood._node_counts
        return likelihood._with_nodes(counts[1] if likelihood._is_cheap else counts[0])

    @property
    def search(self) -> SearchSettings:
        """Newton's method with fixed nodes or one node, scoring in many dimensions, else BFGS."""
        if self.integration.method == "none":
            return SearchSettings(observed=True)
        if self._is_high_dimensional and not self.rough:
            return SearchSettings(tolerance=3e-3, accuracy=accuracy_in(self._dimensions))
        if self._is_laplace_by_newton:
            return SearchSettings(observed=True, short_step=1e-5)
        if self._has_laplace_information:
            return SearchSettings(tolerance=1e-8, longest_step=0.5, most_steps=200, final_steps=30)
        if not self._fixed_nodes:
            return SearchSettings()
        responses = self.quadrature.n_responses
        # A fixed-node gradient is off the value's by the rule's own error, hence the slack.
        if self.rough:
            return SearchSettings(most_steps=40, slack=rough_slack(responses))
        # The information is from before the last step, which at 0.001 moves an error by under
        # 0.05%. That saves a large sample an evaluation; a small one can afford to get closer.
        entries = self.quadrature.n_entries * len(self.rule.log_weights)
        is_large = responses > _MANY_RESPONSES or entries > _MANY_ENTRIES
        return SearchSettings(
            observed=self.integration.nodes <= NEARLY_NORMAL_NODES,
            tolerance=1e-6,
            short_step=1e-3 if is_large else 1e-4,
            most_steps=40,
            slack=0.1,
        )

    def evaluate(self, x: Floats, curvature: Curvature = Curvature.NONE) -> Evaluation:
        """Return the log-likelihood and its derivatives."""
        if self._fixed_nodes:
            wanted = curvature is not Curvature.NONE
            return self.quadrature.with_fixed_nodes(x, self.rule, wanted, self.structured)
        if self._has_laplace_information and curvature is not Curvature.NONE:
            if self._is_laplace_by_newton or curvature is Curvature.OBSERVED:
                return self.quadrature.laplace(x)
            return self.quadrature.laplace_for_scoring(x)
        evaluation = self.quadrature.with_adaptive_nodes(x, self.rule)
        if curvature is Curvature.OBSERVED:
            return evaluation._replace(information=self._information(x, evaluation))
        return evaluation

    def coarse(self) -> Self | None:
        """Return three fixed nodes an axis, unless the sample is too small for that to pay."""
        if self.integration.method == "none" or self._is_cheap or self._has_laplace_information:
            return None
        if self._is_high_dimensional:
            is_product = self.integration.method == "adaptive"
            rule = hermite_rule(3, self._dimensions) if is_product else self.rule
            return replace(self, rule=rule, rough=True)
        return replace(self, rule=rough_rule(self._dimensions), rough=True)

    def adapted(self, x: Floats) -> Self:
        """Take nodes from the axes that need far fewer, such as that of a slope that varies little.

        This only saves time: `refined` adds nodes on all axes, and so checks each.
        """
        is_costly = self.quadrature.n_entries * len(self.rule.log_weights) > _COSTLY
        nodes = self.integration.nodes
        is_first = self._fixed_nodes and not self.rough and nodes == self._node_counts[0]
        if not (is_costly and is_first and self._dimensions > 1):
            return self
        errors = self.quadrature.axis_errors(x, range(_FEWEST_ON_AN_AXIS, nodes + 1))
        # A response adds about a half to minus the log-likelihood.
        tolerance = (
            FULL_ACCURACY.absolute + FULL_ACCURACY.relative * self.quadrature.n_responses / 2
        )
        suffices = errors <= max(tolerance / 2, errors[:, -1].max() / 10)
        spare = np.logical_and.accumulate(suffices[:, ::-1], axis=1)[:, 1:].sum(axis=1)
        spare[(4 * spare < nodes) | (spare == spare.min())] = 0
        return self._with_nodes(nodes, nodes - spare)

    def refined(self, x: Floats) -> Self | None:
        """Return the next count of nodes."""
        if not self.integration.automatic:
            return None
        if self.rough:
            return (
                replace(self, rule=hermite_rule(7, self._dimensions))
                if self._dimensions <= 3
                else None
            )
        nodes = next((n for n in self._node_counts if n > self.integration.nodes), None)
        if nodes is None or nodes > 31 or self._dimensions > 3:
            check_variances_are_finite(self.compressed, x)
        if nodes is None or not self.by_axis:
            return None if nodes is None else self._with_nodes(nodes)
        in_proportion = np.multiply(self.by_axis, nodes) // self.integration.nodes
        return self._with_nodes(nodes, np.maximum(in_proportion, np.add(self.by_axis, 2)))

    def unit_scores(self, x: Floats, unit: Ints | None) -> Iterator[Floats]:
        """Yield the weighted gradient of each cluster, or person."""
        return unit_scores(self.compressed, self.quadrature.cell_scores(x, self.rule), unit)

    def posterior(self, x: Floats) -> list[Moments]:
        """Return the modes of the persons' effects, and the inverse curvature there."""
        if not self.compressed.covariances:
            return []
        return [Moments(*self.quadrature.moments(x))]

    @property
    def _dimensions(self) -> int:
        return self.quadrature.covariance.shape[1]

    @property
    def _is_high_dimensional(self) -> bool:
        """Whether the rules that are affordable are too coarse for a gradient with fixed nodes."""
        return self.integration.automatic and self._dimensions > 3

    @property
    def _louis_holds(self) -> bool:
        return bool(self.quadrature.largest_count <= HUGE_COUNT)

    @property
    def _has_laplace_information(self) -> bool:
        return len(self.rule.log_weights) == 1 and not self._fixed_nodes and self._louis_holds

    @property
    def _is_laplace_by_newton(self) -> bool:
        return self._has_laplace_information and self._dimensions <= _MOST_NEWTON_DIMENSIONS

    @property
    def _fixed_nodes(self) -> bool:
        if self.rough or self.integration.method == "none":
            return True
        return self.integration.automatic and self._louis_holds and not self._is_high_dimensional

    @property
    def _node_counts(self) -> tuple[int, ...]:
        counts = NODE_COUNTS.get(self._dimensions, POINT_COUNTS)
        return counts if self._louis_holds or self._dimensions > 3 else (1, 5, *counts)

    @property
    def _is_cheap(self) -> bool:
        if not self._fixed_nodes:
            return False
        return self.quadrature.n_entries * self._node_counts[1] ** self._dimensions <= _CHEAP

    def _with_nodes(self, nodes: int, by_axis: Iterable[int] = ()) -> Self:
        integration, counts = replace(self.integration, nodes=nodes), tuple(map(int, by_axis))
        rule = product_rule(*counts) if counts else rule_of(integration, self._dimensions)
        return replace(self, integration=integration, rule=rule, by_axis=counts)

    def _information(self, x: Floats, here: Evaluation) -> Floats:
        """Use Louis's identity if the user's rule happens to be accurate, else differences."""
        nodes = self.integration.nodes
        if self._is_high_dimensional and self._louis_holds:
            louis = self.quadrature.with_fixed_nodes(x, self.rule).whole_information()
            # Beside a variance near zero, the rule's error can outweigh a small curvature.
            if np.linalg.eigvalsh(louis)[0] > 0:
                return louis
        elif nodes > 5 and self._louis_holds:
            louis = self.quadrature.with_fixed_nodes(x, self.rule).whole_information()
            if rules_agree(here, self._with_nodes(nodes + 2).evaluate(x), louis):
                return louis
        return self.quadrature.differenced_information(x, self.rule)
