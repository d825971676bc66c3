"""Quadrature at two levels: persons in schools, or testlets in persons.

Each *inner* unit c, with standard effects u, lies in one *outer* unit j, with standard effects v.
Given v the inner units are independent. With F_c(v) the log integral of unit c over u, and some
nodes v_q with weights w_q for the standard normal,

    loglik = sum_j log sum_q w_q exp(sum_{c in j} F_c(v_q)).

So a testlet model takes two dimensions, however many testlets it has (Gibbons and Hedeker, 1992).
Each F_c(v_q) is computed by adaptive quadrature. Where many inner units have equal sufficient
statistics, all outer units share one even grid, on which the trapezoid rule converges
geometrically, and those inner units merge. Otherwise each outer unit has a few nodes of its own.

With m_jq the posterior mass of v_q, and g_jq the gradient of the inner sum, the gradient is the
sum of m_jq g_jq. The information is the inner one, weighted by m, minus the posterior covariance of
g_jq (Louis, 1982).
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import chain
from math import ceil
from typing import NamedTuple, TypeAlias, TypeVar

import numpy as np
import pandas as pd
from scipy import sparse

from eirm.arrays import Floats, Ints, sum_by
from eirm.families import Family
from eirm.likelihood.adaptive import Quadrature
from eirm.likelihood.adaptive.derivatives import node_scores
from eirm.likelihood.adaptive.objective import Integrals
from eirm.likelihood.adaptive.posterior import Integrand, Placed, Posterior, Rule
from eirm.likelihood.adaptive.totals import Addition, GradientSum, InformationSum, to_square
from eirm.likelihood.multilevel.cells import by_levels_of, merge_persons
from eirm.likelihood.multilevel.hierarchy import Hierarchy
from eirm.likelihood.multilevel.outer_nodes import OuterNodes
from eirm.likelihood.protocol import Moments
from eirm.model.sample import Sample, by_person
from eirm.numerics.codes import Codes, distinct_rows
from eirm.numerics.hashing import mix
from eirm.numerics.newton import Evaluation
from eirm.numerics.squares import SPARSE_SHARE
from eirm.numerics.threads import cut, map_blocks

#: The modes are sought until a step is below this many posterior SDs, and that step is taken.
_MODE_TOLERANCE = 0.5
_ENTRIES_PER_BATCH = 65_536
#: Up to this many entries over all nodes, the first pass is kept in memory for the second.
_MOST_KEPT_ENTRIES = 5_000_000
#: The scores leave out the nodes at which a run of patterns has less mass.
_NO_MASS = 1e-8
_SCORES_AT_ONCE = 1_000_000
_LEAST_PATTERNS = 64

_Result = TypeVar("_Result")
#: Some pairs of a cell and an outer node, with the gradient of F at each.
_CellGradients: TypeAlias = tuple[Ints, Ints, sparse.csr_array]


class _NodePairs(NamedTuple):
    """Some pairs of an outer node and a cell, with the inner rule placed on each."""

    node: Ints
    integrand: Integrand
    posterior: Posterior
    mode: Floats
    scale: Floats


class _GradientTable(NamedTuple):
    """The gradients of F, for the pairs of a cell and a parameter that it meets.

    Attributes
    ----------
    pairs : (cells, pairs)
        Marks each cell's pairs.
    parameter : (pairs,)
        One of `size`.
    values : (pairs, nodes)
    """

    pairs: sparse.csr_array
    parameter: Ints
    values: Floats
    size: int


class _NodeScores(NamedTuple):
    """The `mass` (patterns, nodes) of some patterns, and their g (parameters, patterns, nodes)."""

    parameters: Ints
    mass: Floats
    scores: Floats

    def means(self) -> Floats:
        return np.einsum("pjq,jq->pj", self.scores, self.mass)


@dataclass(frozen=True, eq=False)
class _OuterPosterior:
    """The outer units' log integrals (patterns,) and mass (patterns, nodes)."""

    log_integral: Floats
    mass: Floats
    parts: list[_NodePairs] | None


class NestedQuadrature:
    """The log-likelihood in x = [beta, theta] under any two rules, without `Family.constant`.

    Outer units that hold the same cells have one *pattern*, and are integrated once.

    Parameters
    ----------
    sample
        Only where the persons are the outer units may their weights differ from one.
    merge
        Whether inner units merge, so that the outer units must share their nodes.
    """

    def __init__(self, sample: Sample, family: Family, hierarchy: Hierarchy, merge: bool) -> None:
        self.hierarchy, self._sample = hierarchy, sample
        joint = replace(sample, design=replace(sample.design, groupings=(hierarchy.inner,)))
        units = by_levels_of(joint, 0)
        self.cells, self._cell = merge_persons(units, family, merge)
        self.quadrature = Quadrature(self.cells, family, hierarchy.covariance)
        #: (inner units,)
        self.outer_unit = hierarchy.outer[units.design.rows_by_person.examples()]
        key = np.zeros(int(self.outer_unit.max()) + 1, dtype=np.uint64)
        np.add.at(key, self.outer_unit, mix(self._cell))
        self._pattern = pd.factorize(key)[0]
        outer_weights = np.empty(len(key))
        outer_weights[self.outer_unit] = units.weights
        self._weights = sum_by(self._pattern, outer_weights)
        share = 1 / np.bincount(self._pattern)[self._pattern[self.outer_unit]]
        #: (patterns, cells): how many inner units of each cell an outer unit holds.
        self._counts = sparse.csr_array((share, (self._pattern[self.outer_unit], self._cell)))
        self._modes: dict[tuple[int, int, int], Floats] = {}

    @np.errstate(all="ignore")
    def evaluate(
        self, x: Floats, outer_nodes: OuterNodes, rule: Rule, information: bool
    ) -> Evaluation:
        """Return the log-likelihood, its gradient and, if asked, the observed information."""
        outer = self._outer_posterior(x, outer_nodes, rule)
        if outer is None:
            return Evaluation.impossible(len(x))
        columns = self.quadrature.columns
        weights = self._counts.T @ (outer.mass * self._weights[:, None])
        gradient, inner = GradientSum(columns), InformationSum(columns, self.quadrature.steps)

        def of_part(part: _NodePairs) -> tuple[Integrals, _CellGradients | None]:
            block = part.integrand.block
            block = replace(block, weights=weights[block.cells, part.node])
            integrand, posterior = replace(part.integrand, block=block), part.posterior
            pooled = block.pool(posterior.score)
            scores = node_scores(integrand, posterior, pooled)
            if not information:
                return Integrals(block, posterior.log_integral, scores, []), None
            own = block.cells, part.node, columns.cell_gradients(block, scores)
            additions = inner.additions(integrand, posterior, pooled, scores.slots)
            return Integrals(block, posterior.log_integral, scores, additions), own

        gradients = []
        for terms, own in self._map_parts(of_part, x, outer_nodes, rule, outer.parts):
            terms.add_to(gradient)
            gradients += [own] if own else []
        value = float(outer.log_integral @ self._weights)
        if not information:
            return Evaluation(value, gradient.vector())
        between = self._score_covariance(self._table(gradients, outer_nodes), outer.mass)
        return Evaluation(value, gradient.vector(), inner.matrix() - between)

    def narrowest_posterior(self, x: Floats, rule: Rule) -> float:
        """Return about the smallest posterior SD of an outer effect, from the curvature near 0."""
        axes = np.eye(self.hierarchy.outer_dimensions) / 2
        points = np.hstack([np.zeros((len(axes), 1)), axes, -axes])
        probe = OuterNodes(points[:, None], np.zeros_like(points[:1]))
        values = self._inner_integrals(x, probe, rule)
        if values is None:
            return 1.0
        centre, above, below = np.split(self._counts @ values, [1, 1 + len(axes)], axis=1)
        return float((1 + 4 * (2 * centre - above - below).max(initial=0.0)) ** -0.5)

    def person_gradients(self, x: Floats, outer_nodes: OuterNodes, rule: Rule) -> sparse.csr_array:
        """Return each person's unweighted gradient, where the persons are the outer units."""
        outer = self._outer_posterior(x, outer_nodes, rule)
        assert outer is not None

        def of_part(part: _NodePairs) -> _CellGradients:
            block = part.integrand.block
            own = node_scores(part.integrand, part.posterior, block.pool(part.posterior.score))
            return block.cells, part.node, self.quadrature.columns.cell_gradients(block, own)

        gradients = list(self._map_parts(of_part, x, outer_nodes, rule, outer.parts))
        means = np.zeros((len(outer.mass), len(x)))
        table = self._table(gradients, outer_nodes)
        for patterns in self._neighbours(table, outer.mass):
            part = self._node_scores(table, outer.mass, patterns)
            means[np.ix_(patterns, part.parameters)] = part.means().T
        # A cell holds its units' mean responses, and the gradient is linear in them.
        merged_part = (self._counts @ by_person(self.cells.design, self.cells.y))[self._pattern]
        difference = sparse.csr_array(by_person(self._sample.design, self._sample.y) - merged_part)
        difference.resize(len(self._pattern), len(x))
        return sparse.csr_array(means[self._pattern]) + difference

    def posterior(self, x: Floats, outer_nodes: OuterNodes, rule: Rule) -> tuple[Moments, Moments]:
        """Return the moments of the inner and of the outer units' effects.

        The outer ones are posterior means and covariances. The inner ones are the modes given v,
        averaged over the posterior of v, with a covariance that allows for it.
        """
        outer, size = self._outer_posterior(x, outer_nodes, rule), self.hierarchy.inner_dimensions
        assert outer is not None
        shape = len(self.cells.weights), outer_nodes.n_nodes, size
        modes, squares = np.empty(shape), np.empty((*shape, size))

        def fill_in(part: _NodePairs) -> None:
            node, integrand, _, mode, scale = part
            modes[integrand.block.cells, node] = mode.T
            square = np.einsum("ikc,jkc->cij", scale, scale) + np.einsum("ic,jc->cij", mode, mode)
            squares[integrand.block.cells, node] = square

        def averaged(some: slice) -> Moments:
            shares, cell = mass.take(self.outer_unit[some], axis=0), self._cell[some]
            mean = np.einsum("uq,uqi->ui", shares, modes.take(cell, axis=0))
            return _moments(mean, np.einsum("uq,uqij->uij", shares, squares.take(cell, axis=0)))

        list(self._map_parts(fill_in, x, outer_nodes, rule, outer.parts))
        mass, units = (
            outer.mass[self._pattern],
            cut(len(self._cell), ceil(_SCORES_AT_ONCE / squares[0].size)),
        )
        inner = Moments(*map(np.concatenate, zip(*map_blocks(averaged, units), strict=True)))
        points = outer_nodes.points.transpose(1, 0, 2)
        weighted = points * mass[:, None]
        return inner, _moments(weighted.sum(axis=2), weighted @ points.mT)

    def _outer_posterior(
        self, x: Floats, outer_nodes: OuterNodes, rule: Rule
    ) -> _OuterPosterior | None:
        nodes, parts = outer_nodes.n_nodes, None
        if self.quadrature.n_entries * nodes * len(rule.log_weights) <= _MOST_KEPT_ENTRIES:
            parts = list(self._map_parts(lambda part: part, x, outer_nodes, rule))
        inner = self._inner_integrals(x, outer_nodes, rule, parts)
        if inner is None:
            return None
        joint = self._counts @ inner + outer_nodes.log_weights
        peak = joint.max(axis=1)
        mass = np.exp(joint - peak[:, None])
        total = mass.sum(axis=1)
        return _OuterPosterior(peak + np.log(total), mass / total[:, None], parts)

    def _inner_integrals(
        self, x: Floats, outer_nodes: OuterNodes, rule: Rule, kept: list[_NodePairs] | None = None
    ) -> Floats | None:
        """Return F (cells, nodes), or None if some response is impossible."""
        values = np.full((len(self.cells.weights), outer_nodes.n_nodes), np.nan)

        def fill_in(part: _NodePairs) -> None:
            values[part.integrand.block.cells, part.node] = part.posterior.log_integral

        list(self._map_parts(fill_in, x, outer_nodes, rule, kept))
        return values if np.isfinite(values).all() else None

    def _map_parts(
        self,
        work: Callable[[_NodePairs], _Result],
        x: Floats,
        outer_nodes: OuterNodes,
        rule: Rule,
        kept: list[_NodePairs] | None = None,
    ) -> Iterator[_Result]:
        """Do some `work` on every cell at every outer node, on threads.

        The cells are integrated first, unless they were `kept`. Impossible ones are left out.
        """
        nodes = outer_nodes.n_nodes
        n_rows = nodes * self.quadrature.n_entries
        if kept:
            return map_blocks(work, kept, n_rows=n_rows)
        batches = (
            (integrand, number, batch)
            for number, integrand in enumerate(self.quadrature.integrands(x))
            for batch in cut(nodes, ceil(_ENTRIES_PER_BATCH / integrand.block.y.size))
        )

        def of_batch(task: tuple[Integrand, int, slice]) -> list[_Result]:
            return list(map(work, self._parts(*task, outer_nodes, rule)))

        return chain.from_iterable(map_blocks(of_batch, batches, n_rows=n_rows))

    def _parts(
        self, integrand: Integrand, number: int, batch: slice, outer_nodes: OuterNodes, rule: Rule
    ) -> Iterator[_NodePairs]:
        """Integrate the block of this `number` at a `batch` of the outer nodes."""
        cells, size = integrand.block.cells, self.hierarchy.inner_dimensions
        node = np.arange(batch.start, batch.stop).repeat(len(cells))
        v = outer_nodes.at(np.tile(self.outer_unit[cells], batch.stop - batch.start), node)
        given, key = _given(integrand, v, size), (outer_nodes.n_nodes, number, batch.start)
        placement = given.mode(self._modes.get(key, np.zeros((size, len(node)))), _MODE_TOLERANCE)
        if placement is None:
            return
        self._modes[key] = placement[0]
        for part in Placed(given, *placement).parts(rule):
            posterior = part.posterior(rule)
            some = slice(part.first, part.first + len(posterior.log_integral))
            # For the derivatives in Lambda, v is one more dimension that does not vary.
            fixed = np.repeat(v[:, None, some], len(posterior.mass), axis=1)
            posterior = posterior._replace(u=np.concatenate([posterior.u, fixed]))
            yield _NodePairs(node[some], part.integrand, posterior, part.centre, part.scale)

    def _table(self, gradients: list[_CellGradients], outer_nodes: OuterNodes) -> _GradientTable:
        """Gather the gradients of F, which come for some pairs of a cell and a node at a time."""
        cell, node, matrices = zip(*gradients, strict=True)
        entries = sparse.vstack(matrices, format="csr").tocoo()
        cells, nodes = (np.concatenate(parts)[entries.row] for parts in (cell, node))
        n_cells, size = len(self.cells.weights), entries.shape[1]
        pair, example = distinct_rows([Codes(cells, n_cells), Codes(entries.col, size)], len(cells))
        values = np.zeros((len(example), outer_nodes.n_nodes))
        values[pair, nodes] = entries.data
        places = cells[example], np.arange(len(example))
        pairs = sparse.csr_array((np.ones(len(example)), places), (n_cells, len(example)))
        return _GradientTable(pairs, entries.col[example], values, size)

    def _neighbours(self, table: _GradientTable, mass: Floats) -> list[Ints]:
        """Cut the patterns into runs that meet the same coefficients, with mass on the same nodes.

        That matters for person-level coefficients, as of schools, and for narrow posteriors.
        """
        first_cell = self._counts.indices[self._counts.indptr[:-1]]
        order = np.lexsort((mass.argmax(axis=1), self.cells.design.persons.index[first_cell]))
        count = max(_LEAST_PATTERNS, _SCORES_AT_ONCE // (mass.shape[1] * table.size))
        return np.array_split(order, ceil(len(order) / count))

    def _node_scores(self, table: _GradientTable, mass: Floats, patterns: Ints) -> _NodeScores:
        """Return g for some patterns, without the nodes at which none of them has mass."""
        nodes = np.flatnonzero(mass[patterns].max(axis=0) > _NO_MASS)
        counts = self._counts[patterns]
        cell, cells = pd.factorize(counts.indices)
        counts = sparse.csr_array((counts.data, cell, counts.indptr), (len(patterns), len(cells)))
        own = table.pairs[cells]
        pairs, owner = own.indices, np.repeat(np.arange(len(cells)), np.diff(own.indptr))
        parameter, used = pd.factorize(table.parameter[pairs], sort=True)
        # Each pair adds to its parameter's score in the patterns that hold its cell.
        held = counts.tocsc()[:, owner]
        rows = held.indices + np.repeat(parameter * len(patterns), np.diff(held.indptr))
        sums = sparse.csc_array(
            (held.data, rows, held.indptr), (len(used) * len(patterns), len(pairs))
        )
        scores = sums @ table.values.take(pairs, axis=0).take(nodes, axis=1)
        shape = len(used), len(patterns), len(nodes)
        return _NodeScores(used, mass[np.ix_(patterns, nodes)], scores.reshape(shape))

    def _score_covariance(self, table: _GradientTable, mass: Floats) -> Floats:
        def of_run(patterns: Ints) -> Addition:
            part = self._node_scores(table, mass, patterns)
            deviations = part.scores
            deviations -= part.means()[:, :, None]
            flat = deviations.reshape(len(deviations), part.mass.size)
            flat *= np.sqrt(part.mass * self._weights[patterns, None]).ravel()
            if np.count_nonzero(part.scores[:, :, 0]) < SPARSE_SHARE * part.scores[:, :, 0].size:
                rows = sparse.csr_array(flat)  # persons meet few of a bank's items
                return to_square(total, part.parameters, rows @ rows.T)
            return to_square(total, part.parameters, flat @ flat.T)

        total = np.zeros((table.size, table.size))
        for addition in map_blocks(of_run, self._neighbours(table, mass)):
            addition.apply()
        return total


def _given(integrand: Integrand, v: Floats, inner_dimensions: int) -> Integrand:
    """Repeat a block's cells for each outer node, at v (outer dimensions, nodes * cells)."""
    times = v.shape[1] // len(integrand.location)

    def repeated(values: Floats) -> Floats:
        return values if values.shape[-1] == 1 else np.tile(values, times)

    block, loadings = integrand.block.repeated(times), repeated(integrand.loadings)
    base, location = repeated(integrand.base), np.tile(integrand.location, times)
    shift = np.einsum("kjc,jc->kc", loadings[:, inner_dimensions:], v)
    if len(shift) == 1:
        location = location + shift[0]
    else:
        base = base + block.spread(shift)
    return Integrand(block, integrand.family, base, location, loadings[:, :inner_dimensions])


def _moments(mean: Floats, second: Floats) -> Moments:
    return Moments(mean, second - mean[:, :, None] * mean[:, None])
