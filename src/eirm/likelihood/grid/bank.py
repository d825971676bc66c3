"""The shared grid for a bank, of whose many items each person meets a few.

The responses are a sparse matrix of persons by *cells*, one for each category of each curve. A
curve is a row type in a population. The posterior covariance of the score is expanded in each
person's orthonormal polynomials of ability. What the first few leave is peculiar to one curve,
and goes into that curve's block, so the information on each item by itself is exact.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations_with_replacement, islice
from typing import NamedTuple, Self, TypeVar

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from eirm.arrays import Floats, Ints
from eirm.families import Family
from eirm.inference.integration import Integration
from eirm.likelihood.compressed import CompressedData
from eirm.likelihood.grid.assembly import PredictorValues, StackedPredictors
from eirm.likelihood.grid.cohorts import TypeBlock, by_family_and_steps
from eirm.likelihood.grid.curves import BlockCurves, are_possible, block_curves, span
from eirm.likelihood.grid.nodes import FIRST_RULE, GridRule
from eirm.likelihood.grid.posteriors import normalize, orthonormal_polynomials
from eirm.likelihood.protocol import Curvature, Moments, SearchSettings
from eirm.model.observed import Observed
from eirm.model.predictors import Predictors
from eirm.numerics.codes import Codes, distinct_rows
from eirm.numerics.newton import Evaluation
from eirm.numerics.structured import StructuredInformation
from eirm.numerics.structured.arrow import fewer_rows
from eirm.numerics.structured.missing import MissingRows, RowStack, rows_of_persons
from eirm.numerics.threads import map_blocks

_Result = TypeVar("_Result")

#: The highest degree of the polynomials, in a search and for standard errors.
_DEGREE = {Curvature.SEARCH: 2, Curvature.OBSERVED: 8}
#: A polynomial with a smaller share of a person's missing information is left out.
_LEAST_SHARE = 1e-4
_RESPONSES_AT_ONCE = 8_192
_NO_MASS = 1e-8


@dataclass(frozen=True, eq=False)
class _Curves:
    """The curves that have one family and one number of steps.

    Attributes
    ----------
    cells : (categories, curves)
    positions : (parameters, curves)
        Among all curve parameters.
    linear : (parameters, curves)
    factor : (curves,)
    others : (2, parameters, curves)
        Places among the stacked predictors, -1 for none. A curve parameter is the predictor
        `linear` plus the discrimination `factor` times the sum of the `others`.
    """

    block: TypeBlock
    cells: Ints
    positions: Ints
    linear: Ints
    factor: Ints
    others: Ints

    def parameters(self, at: PredictorValues) -> Floats:
        """Return the curve parameters (parameters, curves)."""
        value = np.append(at.value, 0.0)
        return value[self.linear] + value[self.factor] * value[self.others].sum(axis=0)

    def jacobian(self, at: PredictorValues) -> sparse.csr_array:
        """Return the derivatives of the flattened parameters in the stacked predictors."""
        value, own = np.append(at.value, 0.0), self.positions - self.positions[0, 0]
        slope = value[self.factor]
        places = np.array(np.broadcast_arrays(self.linear, self.factor, *self.others))
        values = np.array(np.broadcast_arrays(1.0, value[self.others].sum(axis=0), slope, slope))
        there = places >= 0
        entries = values[there], (np.broadcast_to(own, places.shape)[there], places[there])
        return sparse.csr_array(entries, (own.size, len(at.value)))

    def products(self, gradient: Floats, size: int) -> sparse.csr_array:
        """Return a matrix that with its transpose makes the Hessian that the products add."""
        there = self.others >= 0
        amount, factor = (
            np.broadcast_to(one, there.shape)[there]
            for one in (gradient[self.positions], self.factor)
        )
        return sparse.csr_array((amount, (factor, self.others[there])), (size, size))


class _Posterior(NamedTuple):
    """The curves at the nodes, the persons' `mass` (persons, nodes), and the log-likelihood."""

    curves: list[BlockCurves]
    mass: Floats
    value: float


class _Expansion(NamedTuple):
    """Some persons' scores against their polynomials, from degree zero.

    Attributes
    ----------
    cells : (persons, slots)
        An empty slot has the cell after the last.
    coefficients : (persons, slots, parameters, degrees)
    """

    persons: Ints
    cells: Ints
    coefficients: Floats


@dataclass(frozen=True, eq=False)
class BankLikelihood:
    """The marginal log-likelihood of one ability, with a structured information.

    Attributes
    ----------
    responses : (persons, cells)
    weights : (persons,)
    linked : (curve parameters,)
        Numbers the sets of curves that no person joins, such as those of each group.
    """

    blocks: tuple[_Curves, ...]
    predictors: StackedPredictors
    responses: sparse.csr_array
    weights: Floats
    linked: Ints
    rule: GridRule = FIRST_RULE
    rough: bool = False

    @classmethod
    def of(cls, compressed: CompressedData) -> Self:
        """Return the likelihood of a model's data."""
        data, steps = compressed.data, compressed.type_steps
        assert compressed.predictors is not None
        assert steps is not None
        families, weights = data.type_families or [data.family] * len(steps), data.sampling.weights
        return cls.build(data.observed, compressed.predictors, families, weights, steps=steps)

    @classmethod
    def build(
        cls,
        observed: Observed,
        predictors: Predictors,
        families: Sequence[Family],
        weights: Floats | None,
        *,
        steps: Ints,
    ) -> Self:
        """Number the curves and cells, and enter the responses, as `GridLikelihood.build` does."""
        stacked, long = StackedPredictors(predictors), observed.long()
        design = long.design
        rows = np.flatnonzero(steps[design.types.index] > 0)
        person, row_type = design.person[rows], design.types.index[rows]
        population = design.persons.index[person]
        digits = [Codes(row_type, len(steps)), Codes(population, len(design.persons.offset))]
        curve, example = distinct_rows(digits, len(rows))
        blocks, first_cell = _blocks(
            row_type[example], population[example], families, steps, stacked.places
        )
        # A cell for each response, even if two are alike: the counts are then all ones.
        order = np.argsort(person, kind="stable")
        starts = np.searchsorted(person[order], np.arange(long.n_persons + 1))
        cell = (first_cell[curve] + long.response[rows])[order]
        shape = long.n_persons, sum(own.cells.size for own in blocks)
        responses = sparse.csr_array((np.ones(len(cell)), cell, starts), shape)
        weights = np.ones(shape[0]) if weights is None else weights
        return cls(blocks, stacked, responses, weights, _linked_parameters(blocks, responses))

    def with_predictors(self, predictors: Predictors) -> Self:
        """Return the likelihood of the same responses under other predictors, on the same rule."""
        return replace(self, predictors=StackedPredictors(predictors))

    @property
    def integration(self) -> Integration:
        """The rule, with its number of nodes."""
        return Integration("grid", len(self.rule.standard_nodes()), automatic=True)

    @property
    def search(self) -> SearchSettings:
        """Newton's method, with an information of fewer polynomials than the errors have."""
        return SearchSettings(tolerance=1e-6, most_steps=100)

    def evaluate(self, x: Floats, curvature: Curvature = Curvature.NONE) -> Evaluation:
        """Return the log-likelihood and its derivatives. An impossible x has the value -inf."""
        at = self.predictors.at(x)
        posterior = self._posterior(at)
        if posterior is None:
            return Evaluation.impossible(len(x))
        totals = self.responses.T @ (posterior.mass * self.weights[:, None])
        counts = [totals[own.cells] for own in self.blocks]
        pairs = zip(posterior.curves, counts, strict=True)
        in_curves = np.concatenate(
            [np.einsum("pktq,ktq->pt", curves.score, own).ravel() for curves, own in pairs]
        )
        jacobian = sparse.vstack([own.jacobian(at) for own in self.blocks], format="csr")
        in_predictors, chain = in_curves @ jacobian, self._chain(at)
        if curvature is Curvature.NONE:
            return Evaluation(posterior.value, in_predictors @ chain)
        degree = 1 if self.rough else _DEGREE[curvature]
        within, rows = self._information(posterior, counts, degree)
        half, *others = (own.products(in_curves, len(at.value)) for own in self.blocks)
        half = sum(others, half)
        matrix = sparse.csr_array(at.matrix)
        bends = matrix.T @ (matrix * (in_predictors * at.second)[:, None])
        # In two steps, since all the curves of a group share a spread that may have many terms.
        complete = chain.T @ (jacobian.T @ within @ jacobian - half - half.T) @ chain - bends
        missing = MissingRows(rows, jacobian).through(chain)
        information = StructuredInformation(sparse.csr_array(complete), missing)
        return Evaluation(posterior.value, in_predictors @ chain, information)

    def coarse(self) -> Self:
        """Return the first rule, before it is adapted."""
        return replace(self, rough=True)

    def adapted(self, x: Floats) -> Self:
        """Move the nodes closer where a posterior is narrow or a curve is steep."""
        posterior = self._posterior(self.predictors.at(x))
        if posterior is None:
            return self
        by_cell = np.zeros((self.responses.shape[1], posterior.mass.shape[1]))
        for own, curves in zip(self.blocks, posterior.curves, strict=True):
            by_cell[own.cells] = (np.exp(curves.log_probability) * curves.ability_score**2).sum(0)
        information = np.einsum("pq,pq->p", self.responses @ by_cell, posterior.mass).max()
        steepest = max(np.abs(curves.slope).max() for curves in posterior.curves)
        return replace(self, rule=self.rule.resolving((1 + information) ** -0.5, steepest))

    def refined(self, x: Floats) -> Self | None:
        """Return a finer and wider grid, or None after several."""
        rule = None if self.rough else self.rule.finer()
        if rule is None:
            return None
        # A slope may have grown since the nodes were placed.
        spacing = min(rule.spacing, self.adapted(x).rule.spacing)
        return replace(self, rule=replace(rule, spacing=spacing))

    def unit_scores(self, x: Floats, unit: Ints | None) -> Iterator[Floats]:
        """Yield the weighted gradient of each cluster, or person, some at a time."""
        at = self.predictors.at(x)
        posterior = self._posterior(at)
        assert posterior is not None
        jacobian = sparse.vstack([own.jacobian(at) for own in self.blocks], format="csr")
        parts = list(self._over_expansions(lambda part: part, posterior, 0))
        persons = np.concatenate([part.persons for part in parts])
        scores = sparse.vstack([self._rows(part, slice(1)) for part in parts], format="csr")
        places = persons if unit is None else unit[persons], np.arange(len(persons))
        members = sparse.csr_array((np.sqrt(self.weights[persons]), places))
        scores = members @ scores @ jacobian @ self._chain(at)
        for start in range(0, scores.shape[0], 2_048):
            yield scores[start : start + 2_048].toarray()

    def posterior(self, x: Floats) -> list[Moments]:
        """Return the posterior mean and variance of each person's standard normal effect u."""
        posterior, nodes = self._posterior(self.predictors.at(x)), self.rule.standard_nodes()
        assert posterior is not None
        mean = posterior.mass @ nodes
        return [Moments(mean[:, None], (posterior.mass @ nodes**2 - mean**2)[:, None, None])]

    def _chain(self, at: PredictorValues) -> sparse.csr_array:
        """Return the derivatives of the stacked predictors in the coefficients."""
        return sparse.csr_array(at.matrix * at.first[:, None])

    def _posterior(self, at: PredictorValues) -> _Posterior | None:
        nodes, curves = self.rule.standard_nodes(), []
        table = np.empty((self.responses.shape[1], len(nodes)))
        for own in self.blocks:
            parameters = own.parameters(at)
            if not are_possible(own.block, parameters):
                return None
            curves.append(block_curves(own.block, parameters, nodes))
            table[own.cells] = curves[-1].log_probability
        mass = self.responses @ table
        mass += self.rule.standard_weights.log_weights(slice(None)).T
        log_integrals = normalize(mass.T)
        return _Posterior(curves, mass, float(self.weights @ log_integrals))

    def _information(
        self, posterior: _Posterior, counts: Sequence[Floats], degree: int
    ) -> tuple[sparse.csr_array, sparse.csr_array]:
        """Return the information within each curve, and the rows of what is missing."""
        width, n_cells = self._places.shape[1], self.responses.shape[1]
        expanded, missing = np.zeros((width, width, n_cells + 1)), RowStack(len(self.linked))
        pairs = list(combinations_with_replacement(range(width), 2))

        def of_part(part: _Expansion) -> tuple[sparse.csr_array, Ints, list[Floats]]:
            own = part.coefficients
            products = [np.einsum("psd,psd->ps", own[:, :, i], own[:, :, j]) for i, j in pairs]
            return self._rows(part, slice(1, None)), part.cells.ravel(), products

        for rows, cells, products in self._over_expansions(of_part, posterior, degree):
            missing.append(rows)
            for (i, j), values in zip(pairs, products, strict=True):
                np.add.at(expanded[i, j], cells, values.ravel())
        for i, j in pairs:
            expanded[j, i] = expanded[i, j]
        within = []
        for own, curves, count in zip(self.blocks, posterior.curves, counts, strict=True):
            size, place = len(own.positions), own.positions - own.positions[0, 0]
            blocks = curves.complete_information(count)
            blocks -= np.einsum("iktq,jktq->ijt", curves.score * count, curves.score)
            blocks += expanded[:size, :size, own.cells].sum(axis=2)
            left, right = np.broadcast_arrays(place[:, None], place)
            within.append(sparse.csr_array((blocks.ravel(), (left.ravel(), right.ravel()))))
        rows = fewer_rows(missing.matrix(), self.linked)
        return sparse.block_diag(within, format="csr"), rows

    def _over_expansions(
        self, function: Callable[[_Expansion], _Result], posterior: _Posterior, degree: int
    ) -> Iterator[_Result]:
        """Apply a function to some persons' expanded scores, times the roots of their weights."""
        nodes, responses = self.rule.standard_nodes(), self.responses
        scores = np.zeros((*self._places.shape, len(nodes)))
        for own, curves in zip(self.blocks, posterior.curves, strict=True):
            scores[own.cells, : len(own.positions)] = curves.score.transpose(1, 2, 0, 3)
        lengths, listed = np.diff(responses.indptr), np.append(responses.indices, len(scores) - 1)

        def expand(persons: Ints) -> _Expansion:
            slots = np.arange(lengths[persons].max())
            filled = slots < lengths[persons, None]
            cells = listed[np.where(filled, responses.indptr[persons, None] + slots, -1)]
            window = span(posterior.mass[persons].max(axis=0) > _NO_MASS)
            mass, root = posterior.mass[persons, window].T, np.sqrt(self.weights[persons])
            polynomials = islice(orthonormal_polynomials(nodes[window], mass, root), degree)
            weights = np.array([mass * root, *polynomials]).T.copy()
            own = scores[:, :, window][cells].reshape(len(persons), -1, len(mass)) @ weights
            squares = np.einsum("psd,psd->pd", own, own)[:, None, 1:]
            own[:, :, 1:] *= squares > _LEAST_SHARE * squares.sum(axis=2, keepdims=True)
            return _Expansion(persons, cells, own.reshape(*cells.shape, -1, weights.shape[2]))

        # Neighbours have tests of a similar length, and their mass on the same nodes.
        order = np.lexsort((posterior.mass @ nodes, np.ceil(np.log2(lengths + 1))))
        order = order[lengths[order] > 0]
        parts = np.array_split(order, min(1 + responses.nnz // _RESPONSES_AT_ONCE, len(order)))
        return map_blocks(lambda persons: function(expand(persons)), parts)

    def _rows(self, part: _Expansion, degrees: slice) -> sparse.csr_array:
        """Return a row on the curve parameters for each person and each of some `degrees`.

        Above degree zero, rows of zeros are left out.
        """
        places = self._places[part.cells].reshape(len(part.persons), -1)
        values = part.coefficients[..., degrees].reshape(*places.shape, -1)
        size = sum(own.positions.size for own in self.blocks)
        rows = rows_of_persons(values, places, size, keep_empty=degrees.start is None)
        rows.eliminate_zeros()
        return rows

    @cached_property
    def _places(self) -> Ints:
        """(cells + 1, most parameters): each cell's curve parameters, and then the first of all."""
        width = max(len(own.positions) for own in self.blocks)
        places = np.zeros((self.responses.shape[1] + 1, width), dtype=np.int32)
        for own in self.blocks:
            places[own.cells, : len(own.positions)] = own.positions.T
        return places


def _linked_parameters(blocks: Sequence[_Curves], responses: sparse.csr_array) -> Ints:
    """Number the sets of curve parameters that persons join."""
    n_persons, n_cells = responses.shape
    curve = np.empty(n_cells, dtype=np.int32)
    for own in blocks:
        curve[own.cells] = own.cells[0]
    starts = np.append(np.zeros(n_cells, dtype=int), responses.indptr)
    entries = responses.data, curve[responses.indices], starts
    graph = sparse.csr_array(entries, (n_cells + n_persons,) * 2)
    sets = csgraph.connected_components(graph, directed=False)[1]
    return np.concatenate([np.tile(sets[own.cells[0]], len(own.positions)) for own in blocks])


def _blocks(
    types: Ints, populations: Ints, families: Sequence[Family], steps: Ints, places: dict[str, Ints]
) -> tuple[tuple[_Curves, ...], Ints]:
    """Divide the curves by family and steps. Also return each one's cell of category zero."""
    blocks, first_cell, n_cells, size = [], np.empty(len(types), dtype=int), 0, 0
    for (family, n_steps), own in by_family_and_steps(types, families, steps).items():
        own_types, guessed = types[own], n_steps == 1 and "guessing" in places
        cells = n_cells + np.arange(len(own) * (n_steps + 1)).reshape(len(own), -1).T
        positions = size + np.arange((n_steps + 1 + guessed) * len(own)).reshape(-1, len(own))
        linear, others = np.full(positions.shape, -1), np.full((2, *positions.shape), -1)
        linear[:n_steps] = places["easiness"][:n_steps, own_types]
        others[0, :n_steps] = places["shift"][:n_steps, own_types]
        others[1, :n_steps] = places["mean"][populations[own]]
        others[0, n_steps] = places["spread"][populations[own]]
        if guessed:
            linear[-1] = places["guessing"][own_types]
        block = TypeBlock(family, own_types, cells[1:], cells[0])
        slope = places["discrimination"][own_types]
        blocks.append(_Curves(block, cells, positions, linear, slope, others))
        first_cell[own], n_cells, size = cells[0], n_cells + cells.size, size + positions.size
    return tuple(blocks), first_cell
