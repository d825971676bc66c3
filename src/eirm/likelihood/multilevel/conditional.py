"""The persons' integrals, given the outer effects, with derivatives in each row's predictor.

Write s and w for a row's score and information at a quadrature node, and E for a person's
posterior mean over the nodes. By Louis's identity the information on the person's rows is

    H = diag(E w) - Cov(s).

The rows' scores are smooth functions of the person's total score, so a few orthonormal
polynomials phi_k in that total span them: Cov(s) = G'G with G_k = E[phi_k s]. The first is the
total itself, which makes this exact for an effect that shifts a whole person, as a school's does.
"""

from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass, replace
from itertools import combinations_with_replacement
from math import comb
from typing import NamedTuple, Self

import numpy as np

from eirm.arrays import Floats, Ints, sum_by
from eirm.families import Family
from eirm.families.links import bounded_exp
from eirm.likelihood.adaptive import Quadrature
from eirm.likelihood.adaptive.derivatives import louis, node_scores
from eirm.likelihood.adaptive.posterior import Integrand, Rule, integrate_parts
from eirm.likelihood.protocol import Moments
from eirm.model.covariance import Covariance
from eirm.model.sample import Sample
from eirm.numerics.threads import map_blocks

#: The modes are sought until a step is below this many posterior SDs, and that step is taken.
_MODE_TOLERANCE, _EXACT_MODE_TOLERANCE = 0.1, 1e-7
#: Variances below these are rounding errors: of a total score, and of a standardized product.
_NO_VARIANCE = 1e-20, 1e-12


class _Nodes(NamedTuple):
    """Some cells' nodes u (r, nodes, cells), their mass, and phi (terms, nodes, cells)."""

    integrand: Integrand
    u: Floats
    mass: Floats
    polynomials: Floats


class _BlockSums(NamedTuple):
    value: float
    theta_information: Floats
    nodes: list[_Nodes]
    mode: Floats


@dataclass(frozen=True, eq=False)
class ConditionalLikelihood:
    """The weighted sum of the persons' log integrals, and its derivatives.

    Here theta is the entries of the persons' own Lambda.

    Attributes
    ----------
    score : (steps, rows)
    complete : (steps, steps, rows)
        E w, between the steps of a row. `weight` (steps, rows) is its sum over one axis.
    missing : (terms, steps, rows)
        G.
    theta_scores : (theta, cells)
    cross : (theta, steps, rows)
        The information between theta and the rows' predictors.
    theta_information : (theta, theta)
    """

    value: float
    score: Floats
    complete: Floats
    weight: Floats
    missing: Floats
    theta_scores: Floats
    cross: Floats
    theta_information: Floats
    nodes: list[_Nodes]

    def log_ratios(self, offset: Floats, multiples: Floats, first_row: Ints | None) -> Floats:
        """Return how a person's log integral changes if one row alone moves, (multiples, rows).

        The row moves by each of `multiples` times its `offset`. Rows of a person that have the same
        `first_row` (rows,) move together, and their change stands at that row.
        """

        def of_part(part: _Nodes) -> Floats:
            integrand, block = part.integrand, part.integrand.block
            eta = integrand.base[:, :, None] + block.spread(integrand.shift(part.u))
            responses, move = (
                (block.y[:, :, None], block.trials[:, None]),
                _at_slots(offset, integrand),
            )
            at_mode = integrand.family.loglik(eta, *responses)
            places = None if first_row is None else _places(first_row, integrand, at_mode.shape)
            ratios = np.empty((len(multiples), *move.shape))
            for ratio, multiple in zip(ratios, multiples, strict=True):
                change: Floats = (
                    integrand.family.loglik(eta + multiple * move[:, None], *responses) - at_mode
                )
                if places is not None:
                    change = sum_by(places, change.ravel(), change.size).reshape(change.shape)
                np.einsum("lqc,qc->lc", bounded_exp(change), part.mass, out=ratio)
            return np.log(np.maximum(ratios, np.finfo(float).tiny))

        values = np.empty((len(multiples), len(offset) + 1))
        for part, own in zip(self.nodes, map_blocks(of_part, self.nodes), strict=True):
            values[:, part.integrand.block.rows] = own
        return values[:, :-1]


class Leverages(NamedTuple):
    """What the trace of V H needs of a fixed covariance V of the rows' predictors.

    Attributes
    ----------
    rows : (rows,)
        The diagonal of V.
    between : (terms, rows)
        -G V.
    cells : (terms, terms, cells)
        G V G'.
    """

    rows: Floats
    between: Floats
    cells: Floats


class PersonIntegrals:
    """Adaptive quadrature over each person, with an offset for each row.

    Parameters
    ----------
    sample
        Its persons, or cells of them, are the levels of its first grouping factor.
    covariance
        Of that factor.
    degree
        Of the polynomials phi.
    """

    def __init__(self, sample: Sample, family: Family, covariance: Covariance, degree: int) -> None:
        self.quadrature = Quadrature(sample, family, covariance, packed=True)
        self.n_terms = comb(covariance.shape[1] + degree, degree) - 1
        self._covariance, self._degree, self._shape = covariance, degree, sample.y.shape
        self._n_cells = len(sample.weights)
        self._modes: list[Floats] = [
            np.zeros((covariance.shape[1], len(b.cells))) for b in self.quadrature.blocks
        ]

    def with_weights(self, weights: Floats) -> Self:
        """Return a copy in which the cells have other weights (cells,)."""
        other = copy(self)
        other.quadrature = self.quadrature.with_weights(weights)
        return other

    def integrands(self, x: Floats, offset: Floats) -> Iterator[Integrand]:
        """Yield each block's integrand at x = [beta, theta], with `offset` (rows,) added."""
        for integrand in self.quadrature.integrands(x):
            yield replace(integrand, base=integrand.base + _at_slots(offset, integrand))

    @np.errstate(all="ignore")
    def evaluate(
        self, x: Floats, offset: Floats, rule: Rule, exact_modes: bool = False
    ) -> ConditionalLikelihood | None:
        """Integrate every person. None rejects parameters under which a response is impossible.

        Without `exact_modes` the nodes depend a little on the last evaluation. That is within the
        rule's own error, but a difference of gradients would magnify it.
        """
        tolerance = _EXACT_MODE_TOLERANCE if exact_modes else _MODE_TOLERANCE
        (steps, rows), covariance = self._shape, self._covariance
        entries = covariance.rows, covariance.columns
        # One more row takes what the empty slots hold.
        score, complete = np.empty((steps, rows + 1)), np.empty((steps, steps, rows + 1))
        missing = np.empty((self.n_terms, steps, rows + 1))
        cross = np.empty((covariance.size, steps, rows + 1))
        theta_scores = np.empty((covariance.size, self._n_cells))

        def of_block(task: tuple[Integrand, Floats]) -> _BlockSums | None:
            """Fill in the block's own rows and cells, and return what is summed over blocks."""
            integrand, start = task
            placement = integrand.mode(start, tolerance)
            if placement is None:
                return None
            value, theta_information, nodes = 0.0, np.zeros((covariance.size,) * 2), []
            for part, posterior in integrate_parts(integrand, *placement, rule):
                block, mass = part.block, posterior.mass
                pooled = block.pool(posterior.score)
                scores = node_scores(part, posterior, pooled)
                polynomials = _polynomials(part.back(pooled), mass, self._degree)
                curvature = louis(part, posterior, pooled, scores.slots, entries)
                value += float(posterior.log_integral @ block.weights)
                theta_scores[:, block.cells] = scores.factor[entries] * block.weights
                theta_information += curvature.theta
                score[:, block.rows] = scores.slots * block.weights
                complete[:, :, block.rows] = curvature.complete
                cross[:, :, block.rows] = curvature.cross[:, :, 1:].transpose(2, 0, 1, 3)
                missing[:, :, block.rows] = np.einsum(
                    "slqc,kqc->kslc", curvature.deviations, polynomials * np.sqrt(mass)
                )
                nodes.append(_Nodes(part, posterior.u, mass, polynomials))
            return _BlockSums(value, theta_information, nodes, placement[0])

        blocks = []
        for sums in map_blocks(of_block, zip(self.integrands(x, offset), self._modes, strict=True)):
            if sums is None:
                return None
            blocks.append(sums)
        self._modes, value = [sums.mode for sums in blocks], sum(sums.value for sums in blocks)
        if not np.isfinite(value):
            return None
        return ConditionalLikelihood(
            value=float(value),
            score=score[:, :-1],
            complete=complete[..., :-1],
            weight=complete[0, :, :-1] if steps == 1 else complete[..., :-1].sum(axis=0),
            missing=missing[..., :-1],
            theta_scores=theta_scores,
            cross=cross[..., :-1],
            theta_information=np.sum([sums.theta_information for sums in blocks], axis=0),
            nodes=[part for sums in blocks for part in sums.nodes],
        )

    def trace_gradient(
        self, conditional: ConditionalLikelihood, leverages: Leverages
    ) -> tuple[Floats, Floats]:
        """Differentiate tr(V H), with V fixed, in the rows' predictors (steps, rows) and theta.

        The trace is the posterior mean of t = sum(V_rr w_r) - c'Vc, where c = s - E s. A row's
        predictor changes w and c at each node, and the nodes' mass, so its derivative is the
        posterior mean of V_rr w'_r + 2 w_r (Vc)_r + s_r (t - E t).
        """
        (steps, rows), covariance = self._shape, self._covariance

        def of_part(part: _Nodes) -> tuple[Floats, Floats]:
            integrand, u, mass, polynomials = part
            block = integrand.block
            eta = integrand.base[:, :, None] + block.spread(integrand.shift(u))
            score, weight, slope = integrand.family.derivatives(
                eta, block.y[:, :, None], block.trials[:, None]
            )
            diagonal = _at_slots(leverages.rows, integrand)
            # G holds the root of a cell's weight, and these terms are for one person.
            unweighted = polynomials / np.sqrt(block.weights)
            between = 2 * _at_slots(leverages.between, integrand)
            minus_twice_vc = np.einsum("klc,kqc->lqc", between, unweighted)
            mean_score = np.einsum("slqc,qc->lc", score, mass)
            within = np.einsum("kjc,jqc->kqc", leverages.cells[..., block.cells], unweighted)
            trace = np.einsum("slqc,lc->qc", weight, diagonal)
            trace += np.einsum("slqc,lqc->qc", score, minus_twice_vc)
            trace -= np.einsum("lc,lqc->qc", mean_score, minus_twice_vc)
            trace += np.einsum("kqc,kqc->qc", within, unweighted)
            trace -= np.einsum("qc,qc->c", trace, mass)
            change = score * trace + slope * diagonal[:, None] - weight * minus_twice_vc
            weighted = mass * block.weights
            by_slot = np.einsum("slqc,qc->slc", change, weighted)
            by_loading = np.einsum("kqc,jqc->kjc", block.pool(change), u * weighted)
            return by_slot, np.einsum("kec,kjc->ejc", block.z, by_loading).sum(axis=-1)

        by_row, by_factor = np.empty((steps, rows + 1)), np.zeros(covariance.shape)
        results = map_blocks(of_part, conditional.nodes)
        for part, (by_slot, own) in zip(conditional.nodes, results, strict=True):
            by_row[:, part.integrand.block.rows] = by_slot
            by_factor += own
        return by_row[:, :-1], by_factor[covariance.rows, covariance.columns]

    def posterior(
        self,
        integrands: Iterator[Integrand],
        conditional: ConditionalLikelihood,
        leverages: Leverages,
    ) -> Moments:
        """Return the cells' modes, and covariances that allow for the uncertain offsets.

        A change t in the offsets moves the posterior mean of u by E[u phi'] G t.
        """
        cells, size = leverages.cells.shape[-1], self._covariance.shape[1]
        modes, covariances = np.empty((cells, size)), np.empty((cells, size, size))
        for integrand, start in zip(integrands, self._modes, strict=True):
            placement = integrand.mode(start, 1e-6)
            assert placement is not None
            mode, scale = placement
            modes[integrand.block.cells] = mode.T
            covariances[integrand.block.cells] = np.einsum("ikc,jkc->cij", scale, scale)
        for integrand, u, mass, polynomials in conditional.nodes:
            block = integrand.block
            response = np.einsum("jqc,kqc->jkc", u * mass, polynomials)
            uncertainty = leverages.cells[..., block.cells] / block.weights
            covariances[block.cells] += np.einsum(
                "ikc,klc,jlc->cij", response, uncertainty, response
            )
        return Moments(modes, covariances)


def _at_slots(values: Floats, integrand: Integrand) -> Floats:
    """Turn (..., rows) into (..., slots, cells). An empty slot has no trials, so any value does."""
    return values.take(integrand.block.rows, axis=-1, mode="clip")


def _places(first_row: Ints, integrand: Integrand, shape: tuple[int, ...]) -> Ints:
    """Send each entry of a flat (slots, nodes, cells) to the slot that holds its `first_row`."""
    (slots, nodes, cells), rows = shape, integrand.block.rows
    slot_of_row = np.empty(len(first_row) + 1, dtype=np.intp)
    slot_of_row[rows] = np.arange(slots)[:, None]
    first = np.where(rows < len(first_row), first_row.take(rows, mode="clip"), rows)
    within = np.arange(nodes * cells).reshape(nodes, cells)
    return np.ravel(slot_of_row[first][:, None] * within.size + within)


def _polynomials(totals: Floats, mass: Floats, degree: int) -> Floats:
    """Return the polynomials in `totals` (r, nodes, cells) that are orthonormal under `mass`."""
    basis: list[Floats] = []
    for power in range(1, degree + 1):
        for factors in combinations_with_replacement(range(len(totals)), power):
            term = totals[factors[0]] if power == 1 else np.prod([basis[j] for j in factors], 0)
            term = term - np.einsum("qc,qc->c", term, mass)
            for earlier in basis:
                term -= earlier * np.einsum("qc,qc,qc->c", term, earlier, mass)
            variance = np.einsum("qc,qc,qc->c", term, term, mass)
            basis.append(term / np.sqrt(variance + _NO_VARIANCE[power > 1]))
    return np.array(basis)
