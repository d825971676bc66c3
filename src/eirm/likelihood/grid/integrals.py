"""A cohort's sums over nodes and persons: the log-likelihood and its derivatives."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from eirm.arrays import Floats
from eirm.likelihood.grid.cohorts import Cohort
from eirm.likelihood.grid.curves import CohortCurves, span
from eirm.likelihood.grid.nodes import NodeWeights, RegressionJacobian, RegressionWeights
from eirm.likelihood.grid.posteriors import normalize, orthonormal_polynomials
from eirm.model.sample import dense
from eirm.numerics.threads import cut, map_blocks

#: The arrays of so many patterns stay in the cache, and are long enough to be worth a thread.
_CACHED_PATTERNS = 2048
#: Cross products are taken over so many patterns at a time.
_STORED_PATTERNS = 8192
#: Nodes are taken together until their matrices have about this many entries.
_STACKED_ENTRIES = 1_000_000
#: With up to this many columns of counts, one product gives their cross products at all nodes.
_FEW_COLUMNS = 16
#: The information leaves out the nodes at which a person's posterior has less mass.
_NO_MASS = 1e-8
#: The gradient leaves out the nodes at which a whole run of patterns has less.
_NEGLIGIBLE_SHARE = 1e-15
#: From so many patterns, the information is summed over orthonormal polynomials: in a regression,
#: or if the counts have so many columns and about one for each parameter, as in an item pool.
_MANY_PATTERNS, _MANY_COLUMNS = 4_000, 200
#: The last of them adds less than this share of the posterior covariance of the gradient.
_LAST_SHARE = 1e-4


class Posteriors(NamedTuple):
    """A run of patterns.

    Attributes
    ----------
    counts : (patterns, columns)
    mass : (nodes, patterns)
        The posterior probabilities of the nodes.
    log_likelihood : (patterns,)
    """

    rows: slice
    counts: Floats
    mass: Floats
    log_likelihood: Floats


class CohortTerms(NamedTuple):
    """A cohort's weighted log-likelihood and its derivatives.

    Attributes
    ----------
    gradient : (curve parameters,)
    by_pattern : (2, patterns)
        In a regression, the gradient in each pattern's mean and variance. Otherwise empty.
    information
        On the curve parameters and then, in a regression, on the coefficients that move it.
    """

    value: float
    gradient: Floats
    by_pattern: Floats
    information: Floats | None = None


class _Term(NamedTuple):
    """An orthonormal polynomial times the mass, and the gradients' coefficients on it.

    Attributes
    ----------
    weighted : (nodes, patterns)
    coefficients : (curve parameters, patterns)
    """

    weighted: Floats
    coefficients: Floats


class _RunSums(NamedTuple):
    """A run's share of `_Sums`, at the `nodes` where it has mass."""

    value: float
    nodes: slice
    totals: Floats
    at_node: Floats
    by_pattern: Floats


@dataclass(frozen=True, eq=False)
class CohortIntegrand:
    """A cohort's responses, with its curves and weights at the nodes."""

    cohort: Cohort
    curves: CohortCurves
    weights: NodeWeights

    def posteriors(self, size: int = _CACHED_PATTERNS) -> Iterator[Posteriors]:
        """Yield the posteriors of `size` patterns at a time."""
        return map(self.posterior, self._runs(size))

    def posterior(self, rows: slice) -> Posteriors:
        """Return the posteriors of a run of patterns."""
        counts = self.cohort.counts[rows].astype(float)
        density = self._log_table @ counts.T
        density += self.weights.log_weights(rows)
        return Posteriors(rows, counts, density, normalize(density))

    def first_order(self) -> CohortTerms:
        """Return the log-likelihood and its gradient."""
        return self._first_order()[0]

    def approximate(self) -> CohortTerms:
        """Add an approximate expected information, which costs no work for each person.

        It treats the persons at each node as if their abilities were estimated along with the
        curves. It is positive definite, and only for one population.
        """
        terms, totals, at_node = self._first_order()
        expected, with_ability, on_ability = [], [], at_node + 1e-300
        for curves in self.curves.blocks:
            counts = totals[curves.block.answered] * np.exp(curves.log_probability)
            weighted = counts * curves.ability_score
            expected.append(counts)
            with_ability.append(np.einsum("pktq,ktq->ptq", curves.score, weighted))
            on_ability = on_ability + np.einsum("ktq,ktq->q", weighted, curves.ability_score)
        lost = np.vstack([part.reshape(-1, len(at_node)) for part in with_ability])
        lost /= np.sqrt(on_ability)
        return terms._replace(
            information=self.curves.complete_information(expected) - lost @ lost.T
        )

    def outer_products(self) -> Floats:
        """Return the sum of the persons' gradients' outer products, for one population.

        It estimates the expected information, and is positive definite wherever it is taken.
        """

        def of_run(rows: slice) -> Floats:
            run = self.posterior(rows)
            mass = run.mass * (run.mass > _NO_MASS) * np.sqrt(self.cohort.weights[rows])
            means = self.curves.mean_scores(run.counts, mass)
            return means @ means.T

        information = np.zeros((self.curves.size, self.curves.size))
        for products in map_blocks(of_run, self._runs(_CACHED_PATTERNS)):
            information += products
        return information

    def observed(
        self, jacobian: RegressionJacobian | None = None, rough: bool = False
    ) -> CohortTerms:
        """Add the observed information, by Louis's identity. A regression needs its `jacobian`.

        A person's gradient at a node is linear in their counts, so its second moment needs only
        the counts' cross products at that node, among the few persons with mass there.

        In a cohort of hundreds of thousands, the posterior covariance of the gradient, which is
        the smaller term and nearly all of the work, is taken from a subsample. In a large
        regression or item pool, it is summed over polynomials, of which a `rough` one takes two.
        """
        part, curves = self.cohort.large_subsample, self.curves
        if part is None:
            terms, totals, information = self._without_complete_information(jacobian, rough)
        else:
            terms, totals, _ = self._first_order()
            information = replace(self, cohort=part)._without_complete_information(None)[2]
        counts = [block.category_counts(totals) for block in curves.blocks]
        information[: curves.size, : curves.size] += curves.complete_information(counts)
        return terms._replace(information=information)

    def _without_complete_information(
        self, jacobian: RegressionJacobian | None, rough: bool = False
    ) -> tuple[CohortTerms, Floats, Floats]:
        """Return the terms, the counts at the nodes, and the information less its complete part."""
        curves = self.curves
        size = curves.size + (0 if jacobian is None else len(jacobian.coefficients))
        last_share = (
            0.0 if len(self.cohort.counts) < _MANY_PATTERNS else 1.0 if rough else _LAST_SHARE
        )
        if jacobian is None and curves.n_columns < max(_MANY_COLUMNS, 0.9 * size):
            last_share = 0.0
        runs = self._runs(_CACHED_PATTERNS if last_share else _STORED_PATTERNS)

        def of_run(rows: slice) -> tuple[_RunSums, Floats]:
            run, information = self.posterior(rows), np.zeros((size, size))
            on_curves, terms = information[: curves.size, : curves.size], self._expansion(run)
            if jacobian is not None:
                first = list(islice(terms, 2))
                self._add_regression(information, run, jacobian, first)
                terms = chain(first, terms)
            if last_share:
                _subtract_terms(on_curves, terms, last_share)
            else:
                self._subtract_score_covariance(on_curves, run)
            return self._run_sums(run), information

        sums, information = _Sums(self), np.zeros((size, size))
        for run_sums, own in map_blocks(of_run, runs):
            sums.add(run_sums)
            information += own
        return sums.terms(), sums.totals.T, information

    def most_information(self) -> float:
        """Return about the most information on the node that a person has at any node."""
        by_type = [
            np.einsum("ktq,ktq->tq", np.exp(curves.log_probability), curves.ability_score**2)
            for curves in self.curves.blocks
        ]
        some = self.cohort.counts[:: len(self.cohort.counts) // 200 + 1]
        return float((some @ self.curves.by_booklet(by_type)).max())

    @cached_property
    def _log_table(self) -> Floats:
        return np.ascontiguousarray(self.curves.log_table.T)

    def _runs(self, size: int) -> list[slice]:
        return cut(len(self.cohort.counts), size)

    def _first_order(self) -> tuple[CohortTerms, Floats, Floats]:
        def of_run(rows: slice) -> _RunSums:
            return self._run_sums(self.posterior(rows))

        sums = _Sums(self)
        for run_sums in map_blocks(of_run, self._runs(_CACHED_PATTERNS)):
            sums.add(run_sums)
        return sums.terms(), sums.totals.T, sums.at_node

    def _run_sums(self, run: Posteriors) -> _RunSums:
        weights = self.cohort.weights[run.rows]
        at_node = np.dot(run.mass, weights)
        nodes = span(at_node > _NEGLIGIBLE_SHARE * weights.min())
        by_pattern = np.zeros((2, 0))
        if isinstance(self.weights, RegressionWeights):
            by_pattern = self.weights.mean_scores(run.rows, run.mass) * weights
        totals = (run.mass[nodes] * weights) @ run.counts
        value = float(weights @ run.log_likelihood)
        return _RunSums(value, nodes, totals, at_node[nodes], by_pattern)

    def _subtract_score_covariance(self, on_curves: Floats, run: Posteriors) -> None:
        curves, weights = self.curves, self.cohort.weights[run.rows]
        mass = run.mass * (run.mass > _NO_MASS)
        mass *= np.sqrt(weights) / mass.sum(axis=0)
        for start in range(0, len(weights), _CACHED_PATTERNS):
            some = slice(start, start + _CACHED_PATTERNS)
            means = curves.mean_scores(run.counts[some], mass[:, some])
            on_curves += means @ means.T
        mass *= np.sqrt(weights)
        nodes = np.flatnonzero(mass.any(axis=1))
        for some_nodes in np.array_split(
            nodes, 1 + len(nodes) * on_curves.size // _STACKED_ENTRIES
        ):
            if len(some_nodes):
                crosses = _cross_products(run.counts, mass[some_nodes])
                on_curves -= curves.second_moment(some_nodes, crosses)

    def _expansion(self, run: Posteriors) -> Iterator[_Term]:
        """Expand the persons' gradients in polynomials of ability, by rising degree."""
        roots, used = (
            np.sqrt(self.cohort.weights[run.rows]),
            span(run.mass.max(axis=1) > _NO_MASS**2),
        )
        for polynomial in orthonormal_polynomials(self.curves.nodes[used], run.mass[used], roots):
            weighted = np.zeros_like(run.mass)
            weighted[used] = polynomial
            yield _Term(weighted, self.curves.mean_scores(run.counts, weighted))

    def _add_regression(
        self, information: Floats, run: Posteriors, jacobian: RegressionJacobian, first: list[_Term]
    ) -> None:
        """Add a run's information on the regression, which meets only the `first` two terms."""
        assert isinstance(self.weights, RegressionWeights)
        size, weights = self.curves.size, self.cohort.weights[run.rows]
        moves = dense(jacobian.mean[run.rows]), dense(jacobian.variance[run.rows])
        own = self.weights.complete_information(run.rows, run.mass) * weights
        for term in first:
            scores = self.weights.covariances(run.rows, term.weighted)
            own -= scores * scores[:, None]
            moved = moves[0] * scores[0, :, None] + moves[1] * scores[1, :, None]
            covariance = np.dot(term.coefficients, moved)
            information[:size, size:] -= covariance
            information[size:, :size] -= covariance.T
        for one, other in np.ndindex(2, 2):
            information[size:, size:] += np.dot(moves[one].T * own[one, other], moves[other])


class _Sums:
    """The running sums of a pass over the patterns."""

    def __init__(self, integrand: CohortIntegrand) -> None:
        self.integrand, self.value = integrand, 0.0
        n_nodes = len(integrand.curves.nodes)
        self.totals = np.zeros((n_nodes, integrand.curves.n_columns))
        self.at_node = np.zeros(n_nodes)
        self.by_pattern: list[Floats] = [np.zeros((2, 0))]

    def add(self, run: _RunSums) -> None:
        self.value += run.value
        self.totals[run.nodes] += run.totals
        self.at_node[run.nodes] += run.at_node
        self.by_pattern.append(run.by_pattern)

    def terms(self) -> CohortTerms:
        gradient = self.integrand.curves.gradient(self.totals.T)
        return CohortTerms(self.value, gradient, np.hstack(self.by_pattern))


def _subtract_terms(information: Floats, terms: Iterator[_Term], last_share: float) -> None:
    """Take off the gradient's posterior covariance, until a term adds at most `last_share`."""
    for degree, term in enumerate(terms, 1):
        products = term.coefficients @ term.coefficients.T
        information -= products
        if degree >= 2 and products.trace() <= -last_share * information.trace():
            break


def _cross_products(counts: Floats, weights: Floats) -> Floats:
    """Weight the counts' cross products by (nodes, patterns), giving (nodes, columns, columns)."""
    (n_patterns, n_columns), n_nodes = counts.shape, len(weights)
    if n_columns <= _FEW_COLUMNS:
        pairs = np.einsum("pi,pj->pij", counts, counts).reshape(n_patterns, -1)
        return (weights @ pairs).reshape(n_nodes, n_columns, n_columns)
    products = np.empty((n_nodes, n_columns, n_columns))
    for own, product in zip(weights, products, strict=True):
        present = np.flatnonzero(own > 0)
        scaled = counts.take(present, axis=0)
        scaled *= np.sqrt(own[present])[:, None]
        np.matmul(scaled.T, scaled, out=product)
    return products
