"""The nodes for the outer units of a model with two levels: shared, or placed on each unit."""

from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from eirm.arrays import Floats, Ints
from eirm.families import Family
from eirm.likelihood.adaptive.posterior import hermite_rule
from eirm.likelihood.laplace import Laplace
from eirm.likelihood.multilevel.hierarchy import Hierarchy
from eirm.model.sample import Sample


class OuterNodes(NamedTuple):
    """Points v (dimensions, units, nodes), and log weights (units, nodes) for a standard normal.

    Where all units share the nodes, the axis of units has length one.
    """

    points: Floats
    log_weights: Floats

    @property
    def n_nodes(self) -> int:
        """The number of nodes of each unit."""
        return self.points.shape[2]

    def at(self, unit: Ints, node: Ints) -> Floats:
        """Return v (dimensions, pairs) for some pairs of a unit and a node."""
        return self.points[:, 0, node] if len(self.log_weights) == 1 else self.points[:, unit, node]


def grid_reach(nodes: int) -> float:
    """Return how many SDs a grid extends each way. More nodes make it both finer and wider."""
    return float(5.0 * (nodes / 21) ** 0.28)


@cache
def even_grid(nodes: int, dimensions: int) -> OuterNodes:
    """Return `nodes` points on each axis, without the corners that lie beyond their reach."""
    axis = np.linspace(-1, 1, nodes) * grid_reach(nodes)
    points = axis[np.indices((nodes,) * dimensions).reshape(dimensions, -1)]
    points = points[:, None, np.linalg.norm(points, axis=0) < 1.05 * axis[-1]]
    log_density = -(points**2).sum(axis=0) / 2
    return OuterNodes(points, log_density - np.log(np.exp(log_density).sum()))


class NodePlacement:
    """Places Gauss-Hermite nodes by the joint mode and curvature of both levels' effects.

    Parameters
    ----------
    units
        A sample whose persons are the inner units, and `outer` (persons,) their outer units.
    """

    def __init__(self, units: Sample, outer: Ints, family: Family, hierarchy: Hierarchy) -> None:
        design, joint, size = units.design, hierarchy.covariance, hierarchy.inner_dimensions
        inner, is_outer = design.groupings[0], joint.columns >= size
        holder = replace(inner, index=outer[inner.index], levels=inner.levels[: outer.max() + 1])
        covariances = [
            replace(joint, shape=(joint.shape[0], n), rows=joint.rows[own], columns=columns[own])
            for n, own, columns in (
                (size, ~is_outer, joint.columns),
                (hierarchy.outer_dimensions, is_outer, joint.columns - size),
            )
        ]
        both = replace(design, groupings=(inner, holder))
        self._laplace = Laplace(both, units.y, units.trials, family, covariances)
        n_fixed = design.types.matrix.shape[1]
        self._order = np.concatenate([np.arange(n_fixed), n_fixed + is_outer.argsort(stable=True)])

    def nodes(self, x: Floats, count: int) -> OuterNodes | None:
        """Return `count` nodes an axis for each unit, or None if the responses are impossible."""
        if not self._laplace.has_mode(x[self._order]):
            return None
        mode, covariance = self._laplace.modes(x[self._order])[1]
        rule, scale = hermite_rule(count, mode.shape[1]), np.linalg.cholesky(covariance)
        points = (mode[:, :, None] + scale @ rule.points).transpose(1, 0, 2)
        log_determinant = np.log(np.diagonal(scale, axis1=1, axis2=2)).sum(axis=1, keepdims=True)
        return OuterNodes(points, rule.log_weights + log_determinant - (points**2).sum(axis=0) / 2)
