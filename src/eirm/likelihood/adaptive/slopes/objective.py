"""The marginal log-likelihood under `Predictors`, on nodes that each cell has to itself.

With the nodes held fixed, the gradient is the posterior mean of the complete-data score, and the
observed information is the posterior mean of the complete-data information less the posterior
covariance of that score (Louis, 1982). Both are worked out in each cell's own predictors. One
sparse matrix, which never changes, leads from those to the coefficients.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import combinations_with_replacement
from typing import NamedTuple, TypeVar

import numpy as np
from scipy import sparse

from eirm.arrays import Floats, Ints
from eirm.families import Family
from eirm.likelihood.adaptive.blocks import CellBlock, last_axis, lay_out
from eirm.likelihood.adaptive.posterior import Placed, Posterior, Rule, place_nodes
from eirm.likelihood.adaptive.slopes.derivatives import Places, complete_information, node_scores
from eirm.likelihood.adaptive.slopes.integrand import BlockPredictors, SlopedIntegrand
from eirm.likelihood.adaptive.slopes.structured import SlopedStructuredSum
from eirm.likelihood.adaptive.totals import Addition
from eirm.model.covariance import Covariance
from eirm.model.predictors import Predictors
from eirm.model.sample import Columns, Sample, row_blocks
from eirm.numerics.newton import Evaluation
from eirm.numerics.threads import map_blocks

Result = TypeVar("Result")

#: Nodes are placed once the mode search moves by less than this many posterior SDs.
_ROUGH_MODE = 0.3
_EXACT_MODE = 1e-7
#: Where cells meet so few of their block's columns, dense products over all would be slower.
_COLUMNS_A_PREDICTOR = 6


@dataclass(eq=False)
class _Cells:
    """A block, with the way from its cells' predictors to the parameters.

    Attributes
    ----------
    types : (slots, 1 or cells)
    rows : (cells, predictors of a cell)
        Each predictor's row in the stacked matrix: those of the slots, then the shared ones.
    matrix : (stacked predictors, parameters)
    centre : (dimensions, cells)
        Where the nodes last were.
    """

    block: CellBlock
    types: Ints
    rows: Ints
    matrix: sparse.csr_array
    centre: Floats

    @cached_property
    def columns(self) -> Ints:
        """The parameters that these cells depend on."""
        return np.flatnonzero(np.bincount(self.matrix[self.rows.ravel()].indices))

    @cached_property
    def chain(self) -> sparse.csr_array:
        """(cells * columns, cells * predictors of a cell), with a diagonal block for each cell."""
        entries, (count, size) = self.matrix[self.rows.ravel()].tocoo(), self.rows.shape
        width, column = len(self.columns), np.searchsorted(self.columns, entries.col)
        places = entries.row // size * width + column, entries.row
        return sparse.csr_array((entries.data, places), (count * width, count * size))


class IntegratedCells(NamedTuple):
    """The posterior of `some` of the cells of a block."""

    cells: _Cells
    some: slice
    integrand: SlopedIntegrand
    posterior: Posterior

    def chain_rule(self, derivatives: Floats) -> Floats:
        """Turn (cells, predictors of a cell, n) into (cells, columns, n)."""
        count, size, n = derivatives.shape
        chain, width, some = self.cells.chain, len(self.cells.columns), self.some
        if count < len(self.cells.rows):  # a block on the diagonal, far sooner than by indexing
            starts = chain.indptr[some.start * width : some.stop * width + 1]
            own = slice(starts[0], starts[-1])
            entries = chain.data[own], chain.indices[own] - some.start * size, starts - starts[0]
            chain = sparse.csr_array(entries, (count * width, count * size))
        return (chain @ derivatives.reshape(-1, n)).reshape(count, width, n)


class ImpossibleError(Exception):
    """The responses have no probability under parameters that a line search has tried."""


class SlopedQuadrature:
    """The log-likelihood in x = [coefficients, theta], without `Family.constant`.

    The persons of `sample` must each stand for one response pattern. `z` (row types, effects)
    are the covariates of their effects. A `covariance` without parameters is a Lambda of 1.
    """

    def __init__(
        self,
        sample: Sample,
        family: Family,
        predictors: Predictors,
        z: Floats,
        covariance: Covariance,
    ) -> None:
        design, steps = sample.design, len(sample.y)
        self.family, self.predictors, self.covariance = family, predictors, covariance
        self.n_cells = len(sample.weights)
        #: Those of the rules that it takes.
        self.dimensions = covariance.shape[1]
        self.n_responses = float(sample.trials @ sample.weights[design.person])
        self._person_rows, self._n_types = design.persons.index, len(design.types.offset) // steps
        shifts = steps if predictors.shift.matrix.nnz else 0
        self._places = Places(steps, shifts, predictors.guessing is not None)
        own = [predictors.easiness, predictors.shift if shifts else None]
        own += [predictors.discrimination, predictors.guessing]
        self._stacked = [p for p in (*own, predictors.mean, predictors.spread) if p is not None]
        coefficients = sparse.vstack([p.matrix for p in self._stacked])
        self._matrix = sparse.csr_array(
            sparse.block_diag([coefficients, sparse.eye_array(covariance.size)], format="csr")
        )
        no_columns = Columns(np.zeros(0, dtype=int), np.zeros((len(design.types.offset), 0)))
        blocks = lay_out(sample, no_columns, np.ones((self._n_types, 1)))
        self._cells = [self._laid_out(block, z) for block in blocks]

    @np.errstate(all="ignore")
    def with_fixed_nodes(
        self, x: Floats, rule: Rule, information: bool = True, neglected: float | None = None
    ) -> Evaluation:
        """Return the value and derivatives for nodes that are placed and then held fixed.

        With `neglected`, the information is structured, and lacks that share of what is missing.
        """
        first, second = self._link_derivatives(x)
        value, in_predictors = 0.0, np.zeros(len(first))
        total: _DenseSum | SlopedStructuredSum | None = None
        if information and neglected is not None:
            total = SlopedStructuredSum(self._matrix, first, 2 + self.covariance.size, neglected)
        elif information:
            total = _DenseSum(self._matrix, first, 2 + self.covariance.size)
        within_slots = np.zeros((self._places.n_own, self._places.n_own, self._n_types))

        def of_part(part: IntegratedCells) -> tuple[float, list[Callable[[], None]]]:
            weights, rows = part.integrand.block.weights, part.cells.rows[part.some]
            scores, mean = self._scores(part)
            additions = [Addition(in_predictors, rows, mean * weights[:, None]).apply]
            if total is not None:
                scores -= mean[:, :, None]
                scores *= np.sqrt(part.posterior.mass * weights).T[:, None]
                with_shared, within = self._complete(part, within_slots)
                if isinstance(total, _DenseSum):
                    additions += [within.apply, total.addition(part, scores, with_shared).apply]
                else:
                    additions += [
                        within.apply,
                        partial(total.add, *total.terms(rows, scores, with_shared)),
                    ]
            return float(part.posterior.log_integral @ weights), additions

        try:
            for own_value, additions in self._map_parts(of_part, x, rule):
                value += own_value
                for apply in additions:
                    apply()
        except ImpossibleError:
            return Evaluation.impossible(len(x))
        gradient = (in_predictors * first) @ self._matrix
        if total is None:
            return Evaluation(value, gradient)
        within = self._slot_information(within_slots, first, in_predictors * second)
        return Evaluation(value, gradient, total.matrix(within))

    @np.errstate(all="ignore")
    def cell_scores(self, x: Floats, rule: Rule) -> sparse.csr_array:
        """Return the gradient of each cell's own, unweighted, log integral (cells, parameters)."""
        first = self._link_derivatives(x)[0]

        def of_part(part: IntegratedCells) -> tuple[Floats, Ints, Ints]:
            rows = part.cells.rows[part.some]
            cells = np.repeat(part.integrand.block.cells, rows.shape[1])
            return (self._scores(part)[1] * first[rows]).ravel(), cells, rows.ravel()

        entries = self._map_parts(of_part, x, rule)
        values, cells, rows = map(np.concatenate, zip(*entries, strict=True))
        return sparse.csr_array((values, (cells, rows)), (self.n_cells, len(first))) @ self._matrix

    @np.errstate(all="ignore")
    def moments(self, x: Floats, rule: Rule | None = None) -> tuple[Floats, Floats]:
        """Return each cell's posterior mean (cells, r) and covariance (cells, r, r) of u.

        Without a rule, they are the mode and the inverse of the curvature there.
        """
        size = self.covariance.shape[1]
        means, covariances = np.empty((self.n_cells, size)), np.empty((self.n_cells, size, size))
        for cells, integrand in self._integrands(x):
            search = integrand.placement if rule else replace(integrand, concave=True).mode
            placed = search(cells.centre, _EXACT_MODE)
            assert placed is not None
            if rule:
                mean, covariance = integrand.moments(*placed, rule)
            else:
                mean, covariance = placed[0], integrand.inverse_curvature(placed[0])
            at = cells.block.cells
            means[at], covariances[at] = mean.T, covariance.transpose(2, 0, 1)
        return means, covariances

    def _laid_out(self, block: CellBlock, z: Floats) -> _Cells:
        types, count = block.type_rows[block.slots[0]], len(block.cells)
        block = replace(block, z=z[types].transpose(0, 2, 1), runs=np.arange(len(types) + 1))
        n_own, person_rows = self._places.n_own, len(self.predictors.mean.offset)
        own = np.arange(n_own)[:, None, None] * self._n_types + types
        mean = n_own * self._n_types + self._person_rows[block.cells]
        theta = n_own * self._n_types + 2 * person_rows + np.arange(self.covariance.size)
        own = own.reshape(-1, own.shape[-1]).T
        parts = own, mean[:, None], mean[:, None] + person_rows, theta
        by_cell = [np.broadcast_to(part, (count, part.shape[-1])) for part in parts]
        rows = np.hstack(by_cell, dtype=np.int32)
        centre = np.zeros((self.covariance.shape[1], count))
        return _Cells(block, types, rows, self._matrix, centre)

    def _link_derivatives(self, x: Floats) -> tuple[Floats, Floats]:
        """Return the first two derivatives of each stacked predictor in its linear combination."""
        coefficients, size = x[: self.predictors.n_coefficients], self.covariance.size
        _, first, second = zip(*(p.derivatives(coefficients) for p in self._stacked), strict=True)
        return np.concatenate([*first, np.ones(size)]), np.concatenate([*second, np.zeros(size)])

    def _integrands(self, x: Floats) -> Iterator[tuple[_Cells, SlopedIntegrand]]:
        predictors, steps = self.predictors, self._places.steps
        coefficients, theta = np.split(x, [predictors.n_coefficients])
        easiness = predictors.easiness.values(coefficients).reshape(steps, -1)
        shifts = predictors.shift.values(coefficients).reshape(steps, -1)
        slopes = predictors.discrimination.values(coefficients)
        guessing = None if predictors.guessing is None else predictors.guessing.values(coefficients)
        means = predictors.mean.values(coefficients)[self._person_rows]
        spreads = predictors.spread.values(coefficients)[self._person_rows]
        factor = self.covariance.factor(theta) if len(theta) else np.ones((1, 1))
        for cells in self._cells:
            block, types = cells.block, cells.types
            shift, slope = shifts[:, types], slopes[types]
            mean, spread, directions = means[block.cells], spreads[block.cells], factor.T @ block.z
            integrand = SlopedIntegrand(
                block,
                self.family,
                base=easiness[:, types] + slope * (mean + shift),
                location=np.zeros(len(mean)),
                loadings=directions * (slope * spread)[:, None],
                predictors=BlockPredictors(shift, slope, mean, spread, directions),
                guessing=None if guessing is None else guessing[types],
            )
            yield cells, integrand

    def _map_parts(
        self, work: Callable[[IntegratedCells], Result], x: Floats, rule: Rule
    ) -> Iterator[Result]:
        """Place all nodes, and then integrate and do some `work` on each part, on threads."""
        starts = ((integrand, cells.centre) for cells, integrand in self._integrands(x))
        placed = place_nodes(lambda own, start: own.placement(start, _ROUGH_MODE), starts)
        if placed is None:
            raise ImpossibleError

        def integrate(task: tuple[_Cells, Placed]) -> Result:
            cells, part = task
            posterior = part.posterior(rule)
            if not np.isfinite(posterior.log_integral).all():
                raise ImpossibleError
            assert isinstance(part.integrand, SlopedIntegrand)
            some = slice(part.first, part.first + len(posterior.log_integral))
            return work(IntegratedCells(cells, some, part.integrand, posterior))

        blocks = list(zip(self._cells, placed, strict=True))
        yield from map_blocks(
            integrate, ((c, part) for c, own in blocks for part in own.parts(rule))
        )
        for cells, own in blocks:
            cells.centre = own.centre

    def _scores(self, part: IntegratedCells) -> tuple[Floats, Floats]:
        """Return the scores (cells, predictors of a cell, nodes), and their posterior means."""
        own, shared = node_scores(part.integrand, part.posterior, self._places, self.covariance)
        own = own.reshape(-1, *shared.shape[1:])
        scores = np.empty((shared.shape[2], len(own) + len(shared), shared.shape[1]))
        scores[:, : len(own)] = own.transpose(2, 0, 1)
        scores[:, len(own) :] = shared.transpose(2, 0, 1)
        mass = np.ascontiguousarray(part.posterior.mass.T)
        return scores, (scores @ mass[:, :, None])[:, :, 0]

    def _complete(self, part: IntegratedCells, within_slots: Floats) -> tuple[Floats, Addition]:
        """Return the complete-data information (cells, predictors of a cell, shared predictors).

        That between a slot's own predictors comes as an addition to `within_slots`, by row type.
        """
        n_own, rows = self._places.n_own, part.cells.rows[part.some]
        local = complete_information(part.integrand, part.posterior, self._places, self.covariance)
        local *= part.integrand.block.weights
        types = np.broadcast_to(last_axis(part.cells.types, part.some), local.shape[2:]).ravel()
        one, other = np.triu_indices(n_own)
        places = ((one * n_own + other) * self._n_types)[:, None] + types
        within = Addition(within_slots, places, local[one, other])
        # The result is a matrix plus its transpose, so the block of shared predictors is halved.
        n_shared = len(local) - n_own
        own = local[:n_own, n_own:].transpose(3, 0, 2, 1).reshape(len(rows), -1, n_shared)
        shared = local[n_own:, n_own:].sum(axis=2).transpose(2, 0, 1) / 2
        return np.concatenate([own, shared], axis=1), within

    def _slot_information(
        self, within_slots: Floats, first: Floats, bends: Floats
    ) -> sparse.csr_array:
        """Return the information within slots, less the `bends` that each predictor's link adds."""
        n_own, shape = self._places.n_own, (self._matrix.shape[1],) * 2
        rates = first[: n_own * self._n_types].reshape(n_own, -1)

        def of_types(block: tuple[slice, list[Columns]]) -> list[tuple[Floats, Ints, Ints]]:
            (some, own), entries = block, []
            for one, other in combinations_with_replacement(range(n_own), 2):
                weights = within_slots[one, other, some] * rates[one, some] * rates[other, some]
                weights /= 1 + (one == other)
                left, right = own[one], own[other]
                sums = sparse.coo_array(left.cross_products(right, weights))
                entries.append((sums.data, left.at[sums.row], right.at[sums.col]))
            return entries

        entries = [own for block in map_blocks(of_types, self._own_columns) for own in block]
        values, rows, columns = map(np.concatenate, zip(*entries, strict=True))
        half, bent = sparse.csr_array((values, (rows, columns)), shape), np.flatnonzero(bends)
        if len(bent):
            half -= self._matrix[bent].T @ (self._matrix[bent] * (bends[bent, None] / 2))
        return sparse.csr_array(half + half.T)

    @cached_property
    def _own_columns(self) -> list[tuple[slice, list[Columns]]]:
        """Some row types at a time, with their rows of each predictor that a slot has to itself."""
        starts = range(0, self._places.n_own * self._n_types, self._n_types)
        matrices = [self._matrix[start : start + self._n_types] for start in starts]
        return [
            (some, [Columns.of(matrix[some]) for matrix in matrices])
            for some in row_blocks(self._n_types)
        ]


class _DenseSum:
    """The terms of the information that are not within one slot. See `SlopedStructuredSum`."""

    def __init__(self, matrix: sparse.csr_array, first: Floats, n_shared: int) -> None:
        self._matrix, self._first, self._n_shared = matrix, first, n_shared
        self._total = np.zeros((matrix.shape[1],) * 2)

    def addition(self, part: IntegratedCells, deviations: Floats, with_shared: Floats) -> Addition:
        rows, columns = part.cells.rows[part.some], part.cells.columns
        first, shared = self._first[rows][:, :, None], rows[:, -self._n_shared :].ravel()
        if len(columns) > _COLUMNS_A_PREDICTOR * rows.shape[1]:
            return self._cell_by_cell(rows, deviations, with_shared)
        lifted = part.chain_rule(with_shared * first).transpose(0, 2, 1).reshape(len(shared), -1)
        half = ((self._matrix[shared] * self._first[shared, None]).T @ lifted)[columns]
        deviations *= first
        flat = part.chain_rule(deviations).transpose(1, 0, 2).reshape(len(columns), -1)
        return Addition(self._total, np.ix_(columns, columns), half + half.T - flat @ flat.T)

    def _cell_by_cell(self, rows: Ints, deviations: Floats, with_shared: Floats) -> Addition:
        """Form each cell's information on its own predictors, and spread it over the columns."""
        own = -deviations @ deviations.mT
        own[:, :, -self._n_shared :] += with_shared
        own[:, -self._n_shared :] += with_shared.mT
        blocks = sparse.bsr_array((own, np.arange(len(own)), np.arange(len(own) + 1))).tocsr()
        jacobian = sparse.csr_array(self._matrix[rows.ravel()] * self._first[rows.reshape(-1, 1)])
        entries = (sparse.csr_array(jacobian.T) @ (blocks @ jacobian)).tocoo()
        return Addition(self._total, entries.row * len(self._total) + entries.col, entries.data)

    def matrix(self, within_slots: sparse.csr_array) -> Floats:
        return self._total + within_slots.toarray()
