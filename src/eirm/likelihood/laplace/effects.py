"""The matrix A = Z Lambda that takes latent variables u to each row's shift, never built.

Rows with the same level and the same covariates have the same row of A, and form a *unit*. A factor
that is constant within the units of another, as schools are within students, shares them. Rows are
visited only to sum within units and within *cells*, the pairs of units that meet.
"""

from collections.abc import Sequence
from itertools import combinations_with_replacement, product
from typing import NamedTuple

import numpy as np

from eirm.arrays import Floats, Ints
from eirm.formula.design import Design, Grouping
from eirm.likelihood.laplace.cholesky import Cholesky
from eirm.likelihood.laplace.ordering import BlockLayout, LatentFactor
from eirm.model.covariance import Covariance, split
from eirm.numerics.partition import Partition, Singletons, Whole

#: For each `_Dimension`, its entry of A in each unit, or one entry for all.
Loadings = list[Floats]


class _Dimension(NamedTuple):
    """One column of one factor's Lambda, over the units that carry the factor."""

    grouping: int
    column: int
    carrier: int
    variables: Ints  # (units,)
    covariates: Floats  # (units or 1, effects)


class _Side(NamedTuple):
    """A dimension seen from some cells, which `units` sorts by its loadings."""

    dimension: int
    units: Partition


class _Link(NamedTuple):
    """The entries of H between two dimensions, one for each cell."""

    left: _Side
    right: _Side
    positions: Ints

    def loadings(self, loadings: Loadings) -> tuple[Floats, Floats]:
        left, right = (side.units.spread(loadings[side.dimension]) for side in self[:2])
        return left, right


class RandomDesign:
    """Products with A, and with the matrix H = I + A' W A of its weights.

    Attributes
    ----------
    layout
        How latent variables are numbered.
    carriers
        The partitions of rows into units. Values on units stand end to end, in this order.
    cells
        The partition of rows for each pair of carriers.
    """

    def __init__(self, design: Design, covariances: Sequence[Covariance]) -> None:
        self.covariances, groupings = tuple(covariances), design.groupings
        levels = [Partition(grouping.index, len(grouping.levels)) for grouping in groupings]
        described = zip(groupings, levels, covariances, strict=True)
        self.layout = BlockLayout(
            [LatentFactor(g.name, index, c.shape[1]) for g, index, c in described]
        )
        units = [_units(*pair, design.types.index) for pair in zip(groupings, levels, strict=True)]
        self.carriers: list[Partition] = []
        self._dimensions: list[_Dimension] = []
        for k in np.argsort([-partition.size for partition in units], kind="stable").tolist():
            self._carry(k, units[k], design)
        ends = np.cumsum([carrier.size for carrier in self.carriers]).tolist()
        self._places = [slice(e - c.size, e) for e, c in zip(ends, self.carriers, strict=True)]
        pairs = list(combinations_with_replacement(range(len(self.carriers)), 2))
        self.cells = [_cells(self.carriers[one], self.carriers[two]) for one, two in pairs]
        self._links = [self._link(*both) for both in zip(pairs, self.cells, strict=True)]

    def loadings(self, theta: Floats) -> Loadings:
        """Return A at these covariance parameters."""
        parts = zip(self.covariances, split(theta, self.covariances), strict=True)
        factors = [covariance.factor(part) for covariance, part in parts]
        return [d.covariates @ factors[d.grouping][:, d.column] for d in self._dimensions]

    def expand(self, loadings: Loadings, u: Floats) -> Floats:
        """Return A u for each unit."""
        effects = np.zeros(self._places[-1].stop)
        for dimension, loading in zip(self._dimensions, loadings, strict=True):
            effects[self._places[dimension.carrier]] += loading * u[dimension.variables]
        return effects

    def contract(self, loadings: Loadings, sums: Floats) -> Floats:
        """Return A' s from the sums of s within units."""
        total = np.zeros(self.layout.size)
        for dimension, loading in zip(self._dimensions, loadings, strict=True):
            np.add.at(total, dimension.variables, loading * sums[self._places[dimension.carrier]])
        return total

    def spread(self, effects: Floats) -> Floats:
        """Give each row the sum of its units' effects."""
        shift = self.carriers[0].spread(effects[self._places[0]])
        for carrier, place in zip(self.carriers[1:], self._places[1:], strict=True):
            shift += carrier.spread(effects[place])
        return shift

    def spread_cells(self, values: Sequence[Floats]) -> Floats:
        """Give each row the sum of its cells' values."""
        total = self.cells[0].spread(values[0])
        for cells, part in zip(self.cells[1:], values[1:], strict=True):
            total += cells.spread(part)
        return total

    def largest(self, effects: Floats) -> float:
        """Return a bound on the size of any row's sum of `effects`."""
        return float(sum(np.abs(effects[place]).max() for place in self._places))

    def sum(self, values: Floats) -> Floats:
        """Add up values (rows,) within each unit."""
        return np.concatenate([carrier.sum(values) for carrier in self.carriers])

    def factorize(self, loadings: Loadings, weights: Sequence[Floats]) -> Cholesky:
        """Factor H, from the sums of the rows' weights within each of `cells`."""
        entries = np.zeros(self.layout.entries)
        entries[self.layout.diagonal] = 1.0
        for links, weight in zip(self._links, weights, strict=True):
            for link in links:
                left, right = link.loadings(loadings)
                np.add.at(entries, link.positions, left * right * weight)
        return Cholesky(self.layout, entries)

    def leverages(
        self, loadings: Loadings, weights: Sequence[Floats], factor: Cholesky
    ) -> tuple[list[Floats], Loadings]:
        """Differentiate log det H.

        Returns
        -------
        in `weights`
            Spread over rows and added up, these are the diagonal of A H^-1 A'.
        in `loadings`
        """
        inverse, by_weight = factor.inverse(), []
        by_loading = [np.zeros_like(loading) for loading in loadings]
        for links, weight in zip(self._links, weights, strict=True):
            total = np.zeros_like(weight)
            for link in links:
                left, right = link.loadings(loadings)
                copies = 1 if link.left.dimension == link.right.dimension else 2
                entries = inverse.take(link.positions, mode="clip")
                for side, other in ((link.left, right), (link.right, left)):
                    by_loading[side.dimension] += copies * _sums(side.units, weight, entries, other)
                entries *= copies * left * right
                total += entries
            by_weight.append(total)
        return by_weight, by_loading

    def theta_gradient(self, by_loading: Loadings, *terms: tuple[Floats, Floats]) -> Floats:
        """Turn a gradient in the loadings into one in theta, adding that of s' A u for each term.

        A term is the sums of s within units, and u.
        """
        gradients = [np.zeros(covariance.shape) for covariance in self.covariances]
        for dimension, slope in zip(self._dimensions, by_loading, strict=True):
            place = self._places[dimension.carrier]
            direct = sum(sums[place] * u[dimension.variables] for sums, u in terms)
            slope = slope + (np.sum(direct) if len(slope) == 1 else direct)
            gradients[dimension.grouping][:, dimension.column] = slope @ dimension.covariates
        pairs = zip(gradients, self.covariances, strict=True)
        return np.concatenate([gradient[c.rows, c.columns] for gradient, c in pairs])

    def _carry(self, number: int, units: Partition, design: Design) -> None:
        finer = (k for k, carrier in enumerate(self.carriers) if carrier.within(units))
        carrier = next(finer, len(self.carriers))
        if carrier == len(self.carriers):
            self.carriers.append(units)
        grouping, rows = design.groupings[number], self.carriers[carrier].examples()
        types = [0] if _is_constant(grouping) else design.types.index[rows]
        for column, variables in enumerate(self.layout.variables[number]):
            own = variables[grouping.index[rows]]
            self._dimensions.append(
                _Dimension(number, column, carrier, own, grouping.matrix[types])
            )

    def _link(self, pair: tuple[int, int], cells: Partition) -> list[_Link]:
        rows = slice(None) if isinstance(cells, Singletons) else cells.examples()
        left, right = (self._sides(carrier, self.carriers[carrier].index[rows]) for carrier in pair)
        links = []
        for (one, first), (two, second) in product(left, right):
            if pair[0] != pair[1] or one.dimension <= two.dimension:
                ends = self._dimensions[one.dimension], self._dimensions[two.dimension]
                positions = self.layout.position(
                    ends[0].variables[first], ends[1].variables[second]
                )
                links.append(_Link(one, two, positions))
        return links

    def _sides(self, carrier: int, units: Ints) -> list[tuple[_Side, Ints]]:
        varying = Partition(units, self.carriers[carrier].size)
        return [
            (_Side(k, Whole() if len(dimension.covariates) == 1 else varying), units)
            for k, dimension in enumerate(self._dimensions)
            if dimension.carrier == carrier
        ]


def _is_constant(grouping: Grouping) -> bool:
    return bool((grouping.matrix == grouping.matrix[0]).all())


def _units(grouping: Grouping, levels: Partition, row_type: Ints) -> Partition:
    if _is_constant(grouping):
        return levels
    patterns, pattern = np.unique(grouping.matrix, axis=0, return_inverse=True)
    return levels.meet(Partition(pattern.ravel()[row_type], len(patterns)))


def _cells(one: Partition, two: Partition) -> Partition:
    if one is two:
        return one
    cells = one.meet(two)
    return Singletons(len(one.index)) if 2 * cells.size > len(one.index) else cells


def _sums(units: Partition, weight: Floats, entries: Floats, loading: Floats) -> Floats:
    if units.size == len(loading) == 1:
        return (weight @ entries) * loading
    return units.sum(weight * entries * loading)
