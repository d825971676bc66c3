"""The marginal log-likelihood of a model with one grouping factor, summed over blocks."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse

from eirm.arrays import Floats
from eirm.families import Family
from eirm.glmm.covariance import NO_EFFECTS, Covariance
from eirm.glmm.quadrature import derivatives
from eirm.glmm.quadrature.blocks import Block, lay_out
from eirm.glmm.quadrature.derivatives import Curvature, Scores
from eirm.glmm.quadrature.posterior import Integrand, Rule, integrate
from eirm.glmm.sample import Columns, Sample, dense
from eirm.numerics.newton import Evaluation

_NODE_ENTRIES = 100_000
_MOST_NODE_ENTRIES = 4_000_000


class _Terms(NamedTuple):
    log_integral: Floats
    scores: Scores | None


class Quadrature:
    """The log-likelihood in x = [beta, theta] under any rule, without `Family.constant`.

    It keeps the last modes as the start for the next, which changes results only by rounding.
    """

    def __init__(self, sample: Sample, family: Family, covariance: Covariance = NO_EFFECTS) -> None:
        design = self.design = sample.design
        self.family, self.covariance, self.steps = family, covariance, len(sample.y)
        self.n_fixed = design.types.matrix.shape[1]
        self.n_entries = sample.y.size
        no_effects = np.zeros((len(design.types.offset) // self.steps, 1))
        z = design.groupings[0].matrix if design.groupings else no_effects
        self.blocks = list(lay_out(sample, z))
        self.types = Columns.of(design.types.matrix)
        self.persons = Columns.of(design.persons.matrix)
        self._modes = np.zeros((covariance.shape[1], len(sample.weights)))

    def integrands(self, x: Floats) -> Iterator[Integrand]:
        """Yield each block's integrand under the parameters `x`."""
        types, persons = self.design.types, self.design.persons
        base = self.types.values @ x[self.types.at] + types.offset
        location = (self.persons.values @ x[self.persons.at] + persons.offset)[persons.index]
        factor = self.covariance.factor(x[self.n_fixed :])
        for block in self.blocks:
            own = base[block.type_rows][block.slots], location[block.cells], factor.T @ block.z
            yield Integrand(block, self.family, *own)

    def evaluate(self, x: Floats, rule: Rule, order: int = 1) -> Evaluation:
        """Return the value and, up to `order`, its derivatives.

        The gradient is exact for any rule. The information holds the nodes still, so it is the
        exact one only where the rule is accurate.
        """
        value, in_factor = 0.0, np.zeros(self.covariance.shape)
        by_type = np.zeros(len(self.design.types.offset))
        by_cell = np.zeros(self._modes.shape[1])
        information = _Information(self) if order > 1 else None
        for integrand in self.integrands(x):
            block = integrand.block
            terms = self._terms(integrand, rule, order, information)
            if terms is None:
                return Evaluation(-np.inf, np.zeros_like(x))
            value += terms.log_integral @ block.weights
            if terms.scores:
                weighted = terms.scores.slots * block.weights
                by_type[block.type_rows] += block.total(weighted)
                by_cell[block.cells] = weighted.sum(axis=(0, 1))
                in_factor += terms.scores.factor @ block.weights
        gradient = np.zeros_like(x)
        gradient[self.types.at] = by_type @ self.types.values
        gradient[self.persons.at] += self.by_person_row(by_cell) @ self.persons.values
        gradient[self.n_fixed :] = in_factor[self.covariance.rows, self.covariance.columns]
        return Evaluation(value, gradient, information and information.matrix())

    def cell_scores(self, x: Floats, rule: Rule) -> sparse.csr_array:
        """Return the gradient of each cell's own, unweighted, log integral (cells, parameters)."""
        parts, persons, covariance = [], self.design.persons, self.covariance
        for integrand in self.integrands(x):
            block, terms = integrand.block, self._terms(integrand, rule, 1, None)
            assert terms is not None
            assert terms.scores is not None
            slots, factor = terms.scores
            lifted = sparse.csr_array(block.lift(slots[:, :, None]))
            entries = lifted.data, block.fixed.at[lifted.indices], lifted.indptr
            own = persons.matrix[persons.index[block.cells]] * slots.sum(axis=(0, 1))[:, None]
            theta = sparse.csr_array(factor[covariance.rows, covariance.columns].T)
            parts.append(sparse.hstack([sparse.csr_array(entries, own.shape) + own, theta]))
        order = np.argsort(np.concatenate([block.cells for block in self.blocks]))
        return sparse.csr_array(sparse.vstack(parts))[order]

    def moments(self, x: Floats, rule: Rule | None = None) -> tuple[Floats, Floats]:
        """Return each cell's posterior mean (cells, r) and covariance (cells, r, r) of u.

        Without a rule, they are the mode and the inverse of the curvature there.
        """
        size, cells = self._modes.shape
        mean, spread = np.empty((cells, size)), np.empty((cells, size, size))
        for integrand in self.integrands(x):
            at = integrand.block.cells
            # The first climb's scale belongs to the point before its last step.
            found = self._mode(integrand, 1e-6) and self._mode(integrand, 1e-6)
            assert found is not None
            mode, scale = found
            mean[at], spread[at] = mode.T, np.einsum("ikc,jkc->cij", scale, scale)
            for some in _chunks(integrand.block, rule) if rule else ():
                assert rule is not None
                _, u, mass, *_ = integrate(
                    integrand.part(some), mode[:, some], scale[..., some], rule
                )
                mean[at[some]] = np.einsum("jqc,qc->cj", u, mass)
                u -= mean[at[some]].T[:, None]
                spread[at[some]] = np.einsum("iqc,jqc->cij", u * mass, u)
        return mean, spread

    def by_person_row(self, values: Floats) -> Floats:
        """Sum a value for each cell by the rows of the person matrix."""
        return np.bincount(self.design.persons.index, values, len(self.design.persons.offset))

    def _mode(self, integrand: Integrand, tolerance: float) -> tuple[Floats, Floats] | None:
        found = integrand.mode(self._modes[:, integrand.block.cells], tolerance)
        if found:
            self._modes[:, integrand.block.cells] = found[0]
        return found

    @np.errstate(all="ignore")  # a line search may try parameters that overflow; they give None
    def _terms(
        self, integrand: Integrand, rule: Rule, order: int, information: "_Information | None"
    ) -> _Terms | None:
        block = integrand.block
        found = self._mode(integrand, 1e-5)
        if found is None:
            return None
        mode = found[0]
        eta = integrand.base + block.spread(integrand.shift(mode[:, None])[:, 0])
        at_mode = self.family.derivatives(eta, block.y, block.trials)
        scale = integrand.scale(block.pool(at_mode.weight))
        parts = []
        for some in _chunks(block, rule):
            part = integrand if some == slice(None) else integrand.part(some)
            posterior = integrate(part, mode[:, some], scale[..., some], rule)
            parts.append([posterior.log_integral])
            if order:
                pooled = block.pool(posterior.score)
                still = derivatives.node_scores(part, posterior, pooled)
                parts[-1] += [*still, *derivatives.node_pull(part, posterior, pooled, rule)]
            if information:
                active = block.z.any(axis=(0, 2))[self.covariance.rows]
                entries = self.covariance.rows[active], self.covariance.columns[active]
                found_curvature = derivatives.curvature(part, posterior, pooled, still[0], entries)
                information.add(part.block, found_curvature, np.flatnonzero(active))
        log_integral, *rest = (np.concatenate(a, axis=-1) for a in zip(*parts, strict=True))
        if not np.isfinite(log_integral).all():
            return None
        if not order:
            return _Terms(log_integral, None)
        moving = derivatives.movement_scores(integrand, mode, scale, at_mode, (rest[2], rest[3]))
        return _Terms(log_integral, Scores(rest[0] + moving.slots, rest[1] + moving.factor))


def _chunks(block: Block, rule: Rule) -> list[slice]:
    """Cut a block so that its arrays over nodes stay in cache, yet keep rows worth looping on."""
    steps, slots, cells = block.y.shape
    entries = steps * slots * len(rule.log_weights)
    size = max(_NODE_ENTRIES // entries, min(24, _MOST_NODE_ENTRIES // (steps * entries)), 1)
    count = -(-cells // size)
    if count == 1:
        return [slice(None)]
    return [slice(cells * k // count, cells * (k + 1) // count) for k in range(count)]


class _Information:
    """Gathers the blocks' curvatures into the information matrix of the parameters."""

    def __init__(self, engine: Quadrature) -> None:
        self.engine = engine
        size = engine.n_fixed + engine.covariance.size
        self.symmetric, self.one_sided = np.zeros((2, size, size))
        self.complete = np.zeros((engine.steps, len(engine.design.types.offset)))
        self.location = np.zeros(len(engine.design.persons.index))

    def add(self, block: Block, curvature: Curvature, active: Floats) -> None:
        engine, columns = self.engine, block.fixed.at
        theta, persons = engine.n_fixed + active, engine.persons
        for step, complete in enumerate(curvature.complete):
            self.complete[step, block.type_rows] += block.total(complete)
        self.symmetric[columns[:, None], columns] -= curvature.missing
        self.symmetric[theta[:, None], theta] += curvature.shifters[1:, 1:].sum(axis=-1)
        for place, cross in zip(theta, curvature.cross.transpose(2, 0, 1, 3)[1:], strict=True):
            self.one_sided[columns, place] += block.total(cross) @ block.fixed.values
        if len(persons.at):
            own = persons.values[engine.design.persons.index[block.cells]]
            self.location[block.cells] = curvature.shifters[0, 0]
            lifted = block.lift(curvature.cross[:, :, :1])
            self.one_sided[columns[:, None], persons.at] += dense(lifted.T @ own)
            self.one_sided[theta[:, None], persons.at] += curvature.shifters[1:, 0] @ own

    def matrix(self) -> Floats:
        engine, (steps, size) = self.engine, self.complete.shape
        types, persons = engine.types, engine.persons
        partners = np.arange(size)[:, None] % (size // steps) + size // steps * np.arange(steps)
        entries = self.complete.T.ravel(), partners.ravel(), np.arange(size + 1) * steps
        within = types.values.T @ (sparse.csr_array(entries, (size, size)) @ types.values)
        total = self.symmetric + self.one_sided + self.one_sided.T
        total[types.at[:, None], types.at] += dense(within)
        own = persons.weighted_gram(engine.by_person_row(self.location))
        total[persons.at[:, None], persons.at] += own
        return total
