"""The persons' integrals, given the outer effects, with derivatives in each row's predictor.

Write s and w for a row's score and information at a quadrature node, and E for a person's
posterior mean over the nodes. By Louis's identity the information on the person's rows is

    H = diag(E w) - Cov(s).

The rows' scores are smooth functions of the person's total score, so a few orthonormal
polynomials phi_k in that total span them: Cov(s) = G'G with G_k = E[phi_k s]. The first is the
total itself, which makes this exact for an effect that shifts a whole person, as a school's does.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import combinations_with_replacement
from math import comb
from typing import NamedTuple

import numpy as np

from eirm.arrays import Floats
from eirm.families import Family
from eirm.likelihood.adaptive import Quadrature
from eirm.likelihood.adaptive.derivatives import louis, node_scores
from eirm.likelihood.adaptive.posterior import Integrand, Rule, integrate_parts
from eirm.likelihood.protocol import Moments
from eirm.model.covariance import Covariance
from eirm.model.sample import Sample

#: The modes are sought until a step is below this many posterior SDs, and that step is taken.
_MODE_TOLERANCE = 0.1
#: Variances below these are rounding errors: of a total score, and of a standardized product.
_NO_VARIANCE = 1e-20, 1e-12


class _Nodes(NamedTuple):
    """Some cells' nodes u (r, nodes, cells), their mass, and phi (terms, nodes, cells)."""

    integrand: Integrand
    u: Floats
    mass: Floats
    polynomials: Floats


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

    def node_mass(self) -> Floats:
        """Return the posterior mass (nodes, cells)."""
        mass = np.empty((len(self.nodes[0].mass), self.theta_scores.shape[1]))
        for part in self.nodes:
            mass[:, part.integrand.block.cells] = part.mass
        return mass

    def row_logliks(self, offset: Floats) -> Floats:
        """Return each row's log-likelihood (nodes, rows), with `offset` (rows,) added."""
        values = np.empty((len(offset) + 1, len(self.nodes[0].mass)))
        for integrand, u, _, _ in self.nodes:
            block, base = integrand.block, integrand.base + _at_slots(offset, integrand)
            eta = base[:, :, None] + block.spread(integrand.shift(u))
            logliks = integrand.family.loglik(eta, block.y[:, :, None], block.trials[:, None])
            values[block.rows] = logliks.transpose(0, 2, 1)
        return np.ascontiguousarray(values[:-1].T)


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

    def integrands(self, x: Floats, offset: Floats) -> Iterator[Integrand]:
        """Yield each block's integrand at x = [beta, theta], with `offset` (rows,) added."""
        for integrand in self.quadrature.integrands(x):
            yield replace(integrand, base=integrand.base + _at_slots(offset, integrand))

    @np.errstate(all="ignore")
    def evaluate(self, x: Floats, offset: Floats, rule: Rule) -> ConditionalLikelihood | None:
        """Integrate every person. None rejects parameters under which a response is impossible."""
        (steps, rows), covariance = self._shape, self._covariance
        entries = covariance.rows, covariance.columns
        # One more row takes what the empty slots hold.
        score, complete = np.empty((steps, rows + 1)), np.empty((steps, steps, rows + 1))
        missing = np.empty((self.n_terms, steps, rows + 1))
        cross = np.empty((covariance.size, steps, rows + 1))
        value, theta_scores = 0.0, np.empty((covariance.size, self._n_cells))
        theta_information, nodes = np.zeros((covariance.size, covariance.size)), []
        for k, integrand in enumerate(self.integrands(x, offset)):
            placement = integrand.mode(self._modes[k], _MODE_TOLERANCE)
            if placement is None:
                return None
            self._modes[k] = placement[0]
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
        if not np.isfinite(value):
            return None
        complete = complete[..., :-1]
        return ConditionalLikelihood(
            value=float(value),
            score=score[:, :-1],
            complete=complete,
            weight=complete.sum(axis=0),
            missing=missing[..., :-1],
            theta_scores=theta_scores,
            cross=cross[..., :-1],
            theta_information=theta_information,
            nodes=nodes,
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
        by_row, by_factor = np.empty((steps, rows + 1)), np.zeros(covariance.shape)
        for integrand, u, mass, polynomials in conditional.nodes:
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
            by_row[:, block.rows] = np.einsum("slqc,qc->slc", change, weighted)
            by_loading = np.einsum("kqc,jqc->kjc", block.pool(change), u * weighted)
            by_factor += np.einsum("kec,kjc->ejc", block.z, by_loading).sum(axis=-1)
        return by_row[:, :-1], by_factor[covariance.rows, covariance.columns]

    def posterior(self, conditional: ConditionalLikelihood, leverages: Leverages) -> Moments:
        """Return the cells' modes, and covariances that allow for the uncertain offsets.

        A change t in the offsets moves the posterior mean of u by E[u phi'] G t.
        """
        cells, size = leverages.cells.shape[-1], self._covariance.shape[1]
        modes, covariances = np.empty((cells, size)), np.empty((cells, size, size))
        for integrand, u, mass, polynomials in conditional.nodes:
            block = integrand.block
            placement = integrand.mode(np.einsum("jqc,qc->jc", u, mass), 1e-6)
            assert placement is not None
            mode, scale = placement
            response = np.einsum("jqc,kqc->jkc", u * mass, polynomials)
            uncertainty = leverages.cells[..., block.cells] / block.weights
            modes[block.cells] = mode.T
            covariances[block.cells] = np.einsum("ikc,jkc->cij", scale, scale) + np.einsum(
                "ikc,klc,jlc->cij", response, uncertainty, response
            )
        return Moments(modes, covariances)


def _at_slots(values: Floats, integrand: Integrand) -> Floats:
    """Turn (..., rows) into (..., slots, cells). An empty slot has no trials, so any value does."""
    return values.take(integrand.block.rows, axis=-1, mode="clip")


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
