"""Each cell's posterior over its latent u: the mode, the scale, and nodes placed by them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from math import comb
from typing import NamedTuple, Self, TypeVar

import numpy as np
from scipy.special import roots_hermitenorm

from eirm.arrays import Floats
from eirm.families import Derivatives, Family
from eirm.likelihood.adaptive.blocks import CellBlock, last_axis
from eirm.likelihood.adaptive.products import cellwise_map, place_points
from eirm.numerics.threads import cut, map_blocks

AnyIntegrand = TypeVar("AnyIntegrand", bound="Integrand")

_MOST_MODE_STEPS = 200
_LONGEST_MODE_STEP = 2.0
_NODE_ENTRIES = 700_000
_MOST_NODE_ENTRIES = 4_000_000


class Rule(NamedTuple):
    """Points z (dimensions, nodes), and log weights that integrate against dz / (2 pi)^(r/2)."""

    points: Floats
    log_weights: Floats


def hermite_rule(nodes: int, dimensions: int) -> Rule:
    """Return the product Gauss-Hermite rule with `nodes` points on each axis."""
    return product_rule(*(nodes,) * dimensions)


@cache
def product_rule(*counts: int) -> Rule:
    """Return the product of Gauss-Hermite rules with these numbers of points."""
    # Axis by axis, since a NumPy array cannot have as many dimensions as a model.
    grid, log_weights = np.zeros((0, 1)), np.zeros(1)
    for points, weights in map(roots_hermitenorm, counts):
        points, weights = points[weights > 0], weights[weights > 0]
        grid = np.vstack([grid.repeat(len(points), axis=1), np.tile(points, len(log_weights))])
        own = np.log(weights / weights.sum()) + points**2 / 2
        log_weights = np.add.outer(log_weights, own).ravel()
    return Rule(grid, log_weights)


def rough_rule(dimensions: int) -> Rule:
    """Return few nodes that still give Newton's method a fair information matrix.

    Past three dimensions they are two on each axis, the fewest with a normal's covariance.
    """
    if dimensions <= 3:
        return hermite_rule(3, dimensions)
    points = np.sqrt(dimensions) * np.hstack([np.eye(dimensions), -np.eye(dimensions)])
    return Rule(points, np.full(2 * dimensions, dimensions / 2 - np.log(2 * dimensions)))


@dataclass(frozen=True, eq=False)
class Integrand:
    """A block's log joint density h(u) = loglik(base + location + loadings u) - u'u / 2.

    Attributes
    ----------
    base : (steps, slots, 1 or cells)
        The row types' part of the linear predictor.
    location : (cells,)
        The persons' part.
    loadings : (runs, dimensions, 1 or cells)
        Z Lambda.
    """

    block: CellBlock
    family: Family
    base: Floats
    location: Floats
    loadings: Floats

    def part(self, cells: slice) -> Self:
        """Return a view of some of the cells."""
        arrays = (last_axis(a, cells) for a in (self.base, self.location, self.loadings))
        return type(self)(self.block.part(cells), self.family, *arrays)

    @classmethod
    def side_by_side(cls, integrands: list[Self]) -> Self:
        """Join one block's integrands under several parameters, as if they were more cells."""
        first = integrands[0]
        if len(integrands) == 1:
            return first

        def joined(arrays: list[Floats]) -> Floats:
            copies = len(first.location) // arrays[0].shape[-1]
            return np.repeat(np.concatenate(arrays, axis=-1), copies, axis=-1)

        return cls(
            first.block.repeated(len(integrands)),
            first.family,
            joined([one.base for one in integrands]),
            joined([one.location for one in integrands]),
            joined([one.loadings for one in integrands]),
        )

    def shift(self, u: Floats) -> Floats:
        """Map u (dimensions, nodes, cells) to the predictor's shift (runs, nodes, cells)."""
        shift = cellwise_map(self.loadings, u)
        if self.location.any():
            shift += self.location
        return shift

    def at(self, u: Floats) -> tuple[Floats, Floats, Floats]:
        """Return h (nodes, cells), and the slots' scores and information, at u."""
        loglik, score, information = self.block.evaluate(self.family, self.base, self.shift(u))
        return loglik - np.einsum("jqc,jqc->qc", u, u) / 2, score, information

    def back(self, pooled: Floats) -> Floats:
        """Map (runs, ..., cells) to (dimensions, ..., cells) by the loadings' transpose."""
        return np.einsum("kjc,k...c->j...c", self.loadings, pooled)

    def scale(self, weight: Floats) -> Floats:
        """Return upper triangles S (r, r, cells) with S S' the inverse of I + A' diag(weight) A."""
        return _inverse_root(self.back(weight[:, None] * self.loadings))

    def at_mode(self, mode: Floats) -> tuple[Derivatives, Floats]:
        """Return the slots' derivatives and the `scale` at u (dimensions, cells)."""
        block = self.block
        eta = self.base + block.spread(self.shift(mode[:, None])[:, 0])
        derivatives = self.family.derivatives(eta, block.y, block.trials)
        return derivatives, self.scale(block.pool(derivatives.weight))

    def mode(self, start: Floats, tolerance: float) -> tuple[Floats, Floats] | None:
        """Find the modes (dimensions, cells) by Newton's method, and the last step's `scale`.

        The last step is below `tolerance` posterior SDs, so what remains is about its square.
        None means that the responses are impossible under these parameters.
        """
        u, step, best = start, np.zeros_like(start), np.full(start.shape[1], -np.inf)
        for _ in range(_MOST_MODE_STEPS):
            value, score, information = self.at((u + step)[:, None])
            worse = ~(value[0] > best - 1e-9 * (1 + np.abs(best)))
            if worse.any():
                if not step[:, worse].any():
                    # The start itself is impossible. It may be an old mode, so try zero too.
                    return self.mode(np.zeros_like(start), tolerance) if start.any() else None
                step[:, worse] /= 4
                continue
            u, best = u + step, value[0]
            scale = self.scale(self.block.pool(information, 2)[:, 0])
            slope = self.back(self.block.pool(score)[:, 0]) - u
            standard = np.einsum("jic,jc->ic", scale, slope)
            step = np.einsum("ijc,jc->ic", scale, standard)
            if np.abs(standard).max() < tolerance:
                return u + step, scale
            step /= np.maximum(np.abs(step).max(axis=0) / _LONGEST_MODE_STEP, 1)
        return None


class Posterior(NamedTuple):
    """A rule placed on each cell.

    Attributes
    ----------
    log_integral : (cells,)
    u : (dimensions, nodes, cells)
    mass : (nodes, cells), summing to one over nodes
    score : (steps, slots, nodes, cells)
    information : (steps, steps, slots, nodes, cells)
    """

    log_integral: Floats
    u: Floats
    mass: Floats
    score: Floats
    information: Floats


class Placed(NamedTuple):
    """Some cells, with the `centre` (r, cells) and `scale` (r, r, cells) of their nodes.

    They start at place `first` of their block.
    """

    integrand: Integrand
    centre: Floats
    scale: Floats
    first: int = 0

    def parts(self, rule: Rule) -> Iterator["Placed"]:
        """Cut a block so that a part's arrays stay in cache, yet have rows worth a loop."""
        (steps, slots, cells), size = self.integrand.block.y.shape, len(self.centre)
        # With many dimensions, the scores of Lambda's entries outnumber those of the slots.
        entries = max(steps * slots, size**2) * len(rule.log_weights)
        if len(rule.log_weights) == 1:  # Laplace's information has a term for each pair of them
            entries *= comb(size + 1, 2)
        in_cache = _NODE_ENTRIES // entries
        worth_a_loop = min(32, _MOST_NODE_ENTRIES // (steps * entries))
        pieces = cut(cells, max(in_cache, worth_a_loop, 1))
        if len(pieces) == 1:
            yield self
            return
        for some in pieces:
            part = self.integrand.part(some)
            yield Placed(part, self.centre[:, some], self.scale[..., some], some.start)

    def posterior(self, rule: Rule) -> Posterior:
        """Integrate exp(h) over the nodes centre + scale z."""
        u = place_points(self.centre, self.scale, rule.points)
        value, score, information = self.integrand.at(u)
        value += rule.log_weights[:, None]
        peak = value.max(axis=0)
        mass = np.exp(value - peak)
        total = mass.sum(axis=0)
        determinant = np.einsum("jjc->jc", self.scale).prod(axis=0)
        return Posterior(peak + np.log(total * determinant), u, mass / total, score, information)

    def axis_errors(self, counts: Sequence[int]) -> Floats:
        """Return the error (r, counts) of so many nodes along each axis, summed over the cells.

        It is that of the log integral along a line through the centre, against twice the nodes.
        """
        rules = [product_rule(count) for count in (*counts, 2 * max(counts))]
        points, log_weights = (np.hstack(own) for own in zip(*rules, strict=True))
        starts = np.cumsum([0, *(len(rule.log_weights) for rule in rules[:-1])])
        errors = []
        for axis in range(len(self.centre)):
            value = self.integrand.at(place_points(self.centre, self.scale[:, [axis]], points))[0]
            sums = np.add.reduceat(np.exp(value - value.max(axis=0) + log_weights[:, None]), starts)
            errors.append(np.abs(np.log(sums[:-1] / sums[-1])) @ self.integrand.block.weights)
        return np.array(errors)


def place_nodes(
    search: Callable[[AnyIntegrand, Floats], tuple[Floats, Floats] | None],
    starts: Iterable[tuple[AnyIntegrand, Floats]],
) -> list[Placed] | None:
    """Search each block's centre and scale from its start, on threads. None if one fails."""
    placed = []
    for integrand, placement in map_blocks(lambda start: (start[0], search(*start)), starts):
        if placement is None:
            return None
        placed.append(Placed(integrand, *placement))
    return placed


def integrate_parts(
    integrand: Integrand, mode: Floats, scale: Floats, rule: Rule
) -> Iterator[tuple[Integrand, Posterior]]:
    """Integrate exp(h) over the nodes mode + scale z, some cells at a time."""
    for part in Placed(integrand, mode, scale).parts(rule):
        yield part.integrand, part.posterior(rule)


def _inverse_root(curvature: Floats) -> Floats:
    """Return the transposed inverse of the Cholesky factor of I + curvature, cell by cell.

    Looping over the few dimensions is far quicker than one LAPACK call a cell.
    """
    size = len(curvature)
    scale = np.zeros_like(curvature)
    for j in range(size):
        scale[j, j], rest = 1.0, 1 + curvature[j, j]
        if j:
            row = np.einsum("ikc,ic->kc", scale[:j, :j], curvature[:j, j])
            scale[:j, j] = -np.einsum("ikc,kc->ic", scale[:j, :j], row)
            rest = rest - np.einsum("kc,kc->c", row, row)
        scale[: j + 1, j] /= np.sqrt(rest)
    return scale
