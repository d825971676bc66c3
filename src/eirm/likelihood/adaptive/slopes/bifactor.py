"""Testlets under `Predictors`: one specific dimension beside the general ones, however many.

Given the general abilities v, a person's testlets are independent (Gibbons and Hedeker, 1992). So
each testlet is laid out as a cell of its own, over (u, v), and a person's testlets share their
nodes in v. Once a testlet's nodes have the mass that all the person's responses give them, the
gradient is the sum over those cells. So is the information, but for the posterior covariance
between the scores of different testlets, which comes through v alone.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from math import ceil

import numpy as np
from scipy import sparse, special

from eirm.arrays import Floats, Ints
from eirm.families import Family
from eirm.likelihood.adaptive.posterior import Placed, Rule, hermite_rule
from eirm.likelihood.adaptive.slopes.objective import (
    ImpossibleError,
    IntegratedCells,
    Result,
    SlopedQuadrature,
)
from eirm.likelihood.multilevel.hierarchy import Hierarchy, find_hierarchy
from eirm.model.covariance import Covariance
from eirm.model.observed import merged
from eirm.model.predictors import Predictors
from eirm.model.sample import Sample
from eirm.numerics.codes import example_rows
from eirm.numerics.newton import Evaluation

#: A run of persons, whose nodes are all held at once, has about so many at ten nodes an axis.
_ENTRIES_A_RUN = 2_000_000
_MODE_TOLERANCE = 0.1


def quadrature_of(
    sample: Sample, family: Family, predictors: Predictors, z: Floats, covariance: Covariance
) -> SlopedQuadrature:
    """Return a `BifactorQuadrature` where the effects have that pattern, and else a plain one."""
    # With two testlets the product rule is still cheap, and it is held to a finer tolerance.
    if covariance.shape[1] > 3:
        persons = replace(sample.design.groupings[0], matrix=z)
        if hierarchy := find_hierarchy(replace(sample.design, groupings=(persons,)), [covariance]):
            return BifactorQuadrature(sample, family, predictors, z, covariance, hierarchy)
    return SlopedQuadrature(sample, family, predictors, z, covariance)


class BifactorQuadrature(SlopedQuadrature):
    """A `SlopedQuadrature` whose rules are products in the dimensions of a `hierarchy`."""

    def __init__(
        self,
        sample: Sample,
        family: Family,
        predictors: Predictors,
        z: Floats,
        covariance: Covariance,
        hierarchy: Hierarchy,
    ) -> None:
        super().__init__(sample, family, predictors, z, covariance)
        joint, design = hierarchy.covariance, sample.design
        self.dimensions, self.names = joint.shape[1], (hierarchy.inner.name, hierarchy.outer_name)
        # (row types, a testlet's dimensions, the person's): which of these each of those is.
        chosen = np.zeros((len(z), self.dimensions, covariance.shape[1]))
        chosen[:, joint.columns, covariance.columns] = 1
        chosen[:, 0] *= (z != 0) @ (covariance.factor(np.ones(covariance.size)) != 0)
        self._runs, work = [], sample.y.size * len(sample.y) * 10**self.dimensions
        n_runs = min(ceil(work / _ENTRIES_A_RUN), self.n_cells)
        run = design.person * n_runs // self.n_cells
        for rows in np.split(np.argsort(run, kind="stable"), np.cumsum(np.bincount(run))[:-1]):
            _, unit = np.unique(hierarchy.inner.index[rows], return_inverse=True)
            example, types = rows[example_rows(unit, unit.max() + 1)], design.types.index
            owner, ones = design.person[example], np.ones(len(example))
            y, trials = sample.y[:, rows], sample.trials[rows]
            units = merged(design, owner, unit, types[rows], y, trials, ones)
            units = replace(units, weights=sample.weights[owner])
            self._runs.append(
                _Testlets(units, family, predictors, z, joint, owner, chosen[types[example]])
            )

    def with_fixed_nodes(
        self, x: Floats, rule: Rule, information: bool = True, neglected: float | None = None
    ) -> Evaluation:
        """Return the value and derivatives for nodes that are placed and then held fixed."""
        value, gradient, total = 0.0, np.zeros(len(x)), np.zeros((len(x), len(x)))
        try:
            for run in self._placed_runs(x):
                own = run.with_fixed_nodes(x, rule, information)
                value, gradient = value + own.value, gradient + own.gradient
                if information:
                    total += own.whole_information()
        except ImpossibleError:
            return Evaluation.impossible(len(x))
        return Evaluation(value, gradient, total if information else None)

    def cell_scores(self, x: Floats, rule: Rule) -> sparse.csr_array:
        """Return the gradient of each cell's own, unweighted, log integral (cells, parameters)."""
        parts = [run.members @ run.cell_scores(x, rule) for run in self._placed_runs(x)]
        return sparse.csr_array(sparse.vstack(parts))

    def moments(self, x: Floats, rule: Rule | None = None) -> tuple[Floats, Floats]:
        """Return each person's posterior mean and covariance in all dimensions, or the mode's."""
        if rule is None:
            return super().moments(x)
        means, covariances = zip(
            *(r.of_persons(x, rule) for r in self._placed_runs(x)), strict=True
        )
        return np.concatenate(means), np.concatenate(covariances)

    def _placed_runs(self, x: Floats) -> Iterator["_Testlets"]:
        """Place the testlets' nodes by each person's mode in all dimensions, and its curvature."""
        size = self.covariance.shape[1]
        modes, roots = np.empty((self.n_cells, size)), np.empty((self.n_cells, size, size))
        with np.errstate(all="ignore"):
            for cells, integrand in self._integrands(x):
                placed = replace(integrand, concave=True).mode(cells.centre, _MODE_TOLERANCE)
                if placed is None or not np.isfinite(placed[1]).all():
                    raise ImpossibleError
                cells.centre, at = placed[0], cells.block.cells
                modes[at], roots[at] = placed[0].T, placed[1].transpose(2, 0, 1)
        for run in self._runs:
            run.place(modes, roots)
            yield run


class _Testlets(SlopedQuadrature):
    """The testlets of some consecutive persons, as cells. Their first dimension is the specific.

    `owner` (testlets,) are their persons, and `chosen` picks their dimensions from the person's.
    """

    def __init__(
        self,
        units: Sample,
        family: Family,
        predictors: Predictors,
        z: Floats,
        covariance: Covariance,
        owner: Ints,
        chosen: Floats,
    ) -> None:
        super().__init__(units, family, predictors, z, covariance)
        self._owner, self._chosen, self._person = owner, chosen, owner - owner.min()
        #: (persons, testlets)
        self.members = sparse.csr_array((np.ones(len(owner)), (self._person, range(len(owner)))))
        self._centre: Floats = np.empty(0)
        self._scale: Floats = np.empty(0)
        self._parts: list[IntegratedCells] = []

    def place(self, modes: Floats, roots: Floats) -> None:
        """Take the persons' modes, and the roots of their covariances."""
        self._centre = np.einsum("cij,cj->ic", self._chosen, modes[self._owner])
        own = self._chosen @ roots[self._owner]
        covariance = own @ own.mT
        covariance[:, 0, 0] += ~self._chosen[:, 0].any(axis=1)  # items that are in no testlet
        # In an upper triangle, v does not depend on the rule's first axis.
        upper = np.linalg.cholesky(covariance[:, ::-1, ::-1])[:, ::-1, ::-1]
        self._scale = upper.transpose(1, 2, 0)

    def with_fixed_nodes(
        self, x: Floats, rule: Rule, information: bool = True, neglected: float | None = None
    ) -> Evaluation:
        """Return the value and derivatives of these persons."""
        own = super().with_fixed_nodes(x, rule, information)
        parts, self._parts = self._parts, []
        if not parts:
            raise ImpossibleError
        if not information:
            return own
        between = self._between_testlets(x, parts, self._axis(rule))
        return Evaluation(own.value, own.gradient, own.whole_information() - between)

    def cell_scores(self, x: Floats, rule: Rule) -> sparse.csr_array:
        """Return each testlet's share in its person's gradient."""
        scores, self._parts = super().cell_scores(x, rule), []
        return scores

    @np.errstate(all="ignore")
    def of_persons(self, x: Floats, rule: Rule) -> tuple[Floats, Floats]:
        """Return the posterior means and covariances in all of the persons' dimensions."""
        nodes, (n_persons, size) = self._axis(rule), (self.members.shape[0], self._chosen.shape[2])
        n_outer = nodes ** (self.dimensions - 1)
        # Given v. A specific dimension that a person never meets keeps its prior.
        means, variances = np.zeros((n_persons, n_outer, size)), np.ones((n_persons, size))
        mass = np.empty((n_persons, n_outer))
        for at, posterior in self._map_parts(
            lambda part: (part.integrand.block.cells, part.posterior), x, rule
        ):
            joint, person = posterior.mass.reshape(nodes, n_outer, -1), self._person[at]
            u, outer = posterior.u.reshape(-1, *joint.shape), joint.sum(axis=0)
            given = (u * joint).sum(axis=1) / np.maximum(outer, np.finfo(float).tiny)
            left = ((u - given[:, None]) ** 2 * joint).sum(axis=(1, 2))
            testlet, own, dimension = np.nonzero(self._chosen[at])
            means[person[testlet], :, dimension] = given[own, :, testlet]
            variances[person[testlet], dimension], mass[person] = left[own, testlet], outer.T
        self._parts = []
        mean = (mass[:, None] @ means)[:, 0]
        gaps = means - mean[:, None]
        return mean, gaps.mT * mass[:, None] @ gaps + variances[:, None] * np.eye(size)

    def _axis(self, rule: Rule) -> int:
        return round(len(rule.log_weights) ** (1 / self.dimensions))

    def _map_parts(
        self, work: Callable[[IntegratedCells], Result], x: Floats, rule: Rule
    ) -> Iterator[Result]:
        """Integrate each testlet, give its nodes the person's mass, and do some `work` on it."""
        self._parts, parts, nodes = [], [], self._axis(rule)
        for cells, integrand in self._integrands(x):
            at = cells.block.cells
            for placed in Placed(integrand, self._centre[:, at], self._scale[..., at]).parts(rule):
                some = slice(placed.first, placed.first + placed.centre.shape[1])
                parts.append(
                    IntegratedCells(cells, some, integrand.part(some), placed.posterior(rule))
                )

        # (outer nodes, testlets): the log weight of v, and each testlet's log integral with it.
        outer, scale = hermite_rule(nodes, self.dimensions - 1), self._scale[1:, 1:]
        v = self._centre[1:, None] + outer.points.T @ scale
        prior = outer.log_weights[:, None] - (v**2).sum(axis=0) / 2
        prior += np.log(np.einsum("jjc->jc", scale)).sum(axis=0)
        own_mass, own_integral = np.empty_like(prior), np.empty(self.n_cells)
        for part in parts:
            at = part.integrand.block.cells
            own_mass[:, at] = part.posterior.mass.reshape(nodes, -1, len(at)).sum(axis=0)
            own_integral[at] = part.posterior.log_integral
        if not np.isfinite(own_integral).all():
            raise ImpossibleError
        own_mass = np.maximum(own_mass, np.finfo(float).tiny)
        share = 1 / np.bincount(self._person)[self._person]
        joint = (np.log(own_mass) + own_integral - prior * (1 - share)) @ self.members.T
        log_integral = special.logsumexp(joint, axis=0)
        ratio = np.exp(joint - log_integral)[:, self._person] / own_mass

        for part in parts:
            at = part.integrand.block.cells
            posterior = part.posterior._replace(
                mass=part.posterior.mass * np.tile(ratio[:, at], (nodes, 1)),
                log_integral=log_integral[self._person[at]] * share[at],
            )
            self._parts.append(part._replace(posterior=posterior))
            yield work(self._parts[-1])

    def _between_testlets(self, x: Floats, parts: list[IntegratedCells], nodes: int) -> Floats:
        """Return the posterior covariance of the scores of different testlets, summed."""
        first, n_outer = self._link_derivatives(x)[0], nodes ** (self.dimensions - 1)
        of_persons = np.zeros((self.members.shape[0], len(x), n_outer))
        within = np.zeros((len(x), len(x)))
        for part in parts:
            block, columns = part.integrand.block, part.cells.columns
            scores, mean = self._scores(part)
            mass = part.posterior.mass.T.reshape(-1, nodes, n_outer)
            outer_mass = np.maximum(mass.sum(axis=1), np.finfo(float).tiny)[:, None]
            scores = scores.reshape(*mean.shape, nodes, n_outer)
            deviations = np.einsum("cpmq,cmq->cpq", scores, mass) / outer_mass - mean[:, :, None]
            deviations *= np.sqrt(outer_mass * block.weights[:, None, None])
            own = part.chain_rule(deviations * first[part.cells.rows[part.some]][:, :, None])
            within[np.ix_(columns, columns)] += np.tensordot(own, own, ([0, 2], [0, 2]))
            persons, place = np.unique(self._person[block.cells], return_inverse=True)
            sums = sparse.csr_array((np.ones(len(place)), (place, range(len(place)))))
            summed = sums @ own.reshape(len(own), -1)
            of_persons[np.ix_(persons, columns)] += summed.reshape(len(persons), -1, n_outer)
        return np.tensordot(of_persons, of_persons, ([0, 2], [0, 2])) - within
