"""The marginal log-likelihood of a model with one grouping factor, summed over blocks."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse

from eirm.arrays import Floats
from eirm.families import Family
from eirm.likelihood.adaptive import derivatives
from eirm.likelihood.adaptive.blocks import lay_out
from eirm.likelihood.adaptive.derivatives import Scores
from eirm.likelihood.adaptive.posterior import Integrand, Rule, integrate_parts
from eirm.likelihood.adaptive.totals import Gradient, Information, Parameters
from eirm.model.covariance import NO_EFFECTS, Covariance
from eirm.model.sample import Columns, Sample, type_offsets
from eirm.numerics.newton import Evaluation

_DIFFERENCE = 1e-6
_ENTRIES_PER_BATCH = 32_768


class _Terms(NamedTuple):
    log_integral: Floats
    scores: Scores
    mode: Floats


class Quadrature:
    """The log-likelihood in x = [beta, theta] under any rule, without `Family.constant`.

    It keeps the last modes as the start for the next.
    """

    def __init__(self, sample: Sample, family: Family, covariance: Covariance = NO_EFFECTS) -> None:
        design = self.design = sample.design
        self.family, self.covariance, self.steps = family, covariance, len(sample.y)
        self.n_entries, self.n_responses = (
            sample.y.size,
            sample.trials @ sample.weights[design.person],
        )
        self.largest_count = max(sample.y.max(), sample.trials.max())
        no_effects = np.zeros((len(design.types.offset) // self.steps, 1))
        z = design.groupings[0].matrix if design.groupings else no_effects
        columns = Columns.of(design.types.matrix), Columns.of(design.persons.matrix)
        self.blocks = list(lay_out(sample, columns[0], z))
        self._parameters = Parameters(design, *columns, covariance)
        self._modes = [np.zeros((covariance.shape[1], len(block.cells))) for block in self.blocks]

    def integrands(self, x: Floats) -> Iterator[Integrand]:
        """Yield each block's integrand under the parameters `x`."""
        design, types, persons, covariance = self._parameters
        base = types.values @ x[types.at] + type_offsets(design)
        location = (persons.values @ x[persons.at] + design.persons.offset)[design.persons.index]
        factor = covariance.factor(x[self._parameters.n_fixed :])
        for block in self.blocks:
            own = base[block.type_rows][block.slots], location[block.cells], factor.T @ block.z
            yield Integrand(block, self.family, *own)

    def with_adaptive_nodes(self, x: Floats, rule: Rule) -> Evaluation:
        """Return the rule's value with its exact gradient, the nodes' movement included."""
        return self._evaluate(x, rule, True, None)

    def with_fixed_nodes(self, x: Floats, rule: Rule, information: bool = True) -> Evaluation:
        """Return the value and derivatives for nodes that are roughly placed and then held fixed.

        That takes half the work, and where the rule is accurate it makes no difference.
        """
        gathered = Information(self._parameters, self.steps) if information else None
        return self._evaluate(x, rule, False, gathered)

    def differenced_information(self, x: Floats, rule: Rule) -> Floats:
        """Return minus the Hessian of `with_adaptive_nodes`, by differences of its gradient.

        On a small sample, many points are evaluated side by side as if they were more cells.
        """
        points = x + _DIFFERENCE * np.eye(len(x) + 1, len(x))
        size = max(1, _ENTRIES_PER_BATCH // (self.n_entries * len(rule.log_weights)))
        vectors = []
        for batch in np.array_split(points, -(-len(points) // size)):
            totals = [Gradient(self._parameters) for _ in batch]
            for mode, *alike in zip(self._modes, *map(self.integrands, batch), strict=True):
                found = _terms(Integrand.side_by_side(alike), np.tile(mode, len(batch)), rule)
                if found is None:
                    return np.full((len(x), len(x)), np.nan)
                parts = (np.split(a, len(batch), -1) for a in (found.log_integral, *found.scores))
                for total, log_integral, *scores in zip(totals, *parts, strict=True):
                    total.add(alike[0].block, log_integral, Scores(*scores))
            vectors += [total.vector() for total in totals]
        rows = (vectors[-1] - np.array(vectors[:-1]).reshape(len(x), len(x))) / _DIFFERENCE
        return (rows + rows.T) / 2

    def cell_scores(self, x: Floats, rule: Rule) -> sparse.csr_array:
        """Return the gradient of each cell's own, unweighted, log integral (cells, parameters)."""
        parts, persons, covariance = [], self.design.persons, self.covariance
        for integrand, mode in zip(self.integrands(x), self._modes, strict=True):
            block, found = integrand.block, _terms(integrand, mode, rule)
            assert found is not None
            slots, factor = found.scores
            lifted = sparse.csr_array(block.lift(slots[:, :, None]))
            entries = lifted.data, block.fixed.at[lifted.indices], lifted.indptr
            own = persons.matrix[persons.index[block.cells]] * slots.sum(axis=(0, 1))[:, None]
            theta = sparse.csr_array(factor[covariance.rows, covariance.columns].T)
            parts.append(sparse.hstack([sparse.csr_array(entries, own.shape) + own, theta]))
        order = np.argsort(np.concatenate([block.cells for block in self.blocks]))
        return sparse.csr_array(sparse.vstack(parts))[order]

    @np.errstate(over="ignore", invalid="ignore")
    def moments(self, x: Floats, rule: Rule | None = None) -> tuple[Floats, Floats]:
        """Return each cell's posterior mean (cells, r) and covariance (cells, r, r) of u.

        Without a rule, they are the mode and the inverse of the curvature there.
        """
        cells, size = len(self.design.persons.index), self.covariance.shape[1]
        mean, spread = np.empty((cells, size)), np.empty((cells, size, size))
        for integrand, start in zip(self.integrands(x), self._modes, strict=True):
            at, found = integrand.block.cells, integrand.mode(start, 1e-6)
            assert found is not None
            mode, (_, scale) = found[0], integrand.at_mode(found[0])
            mean[at], spread[at] = mode.T, np.einsum("ikc,jkc->cij", scale, scale)
            for part, (_, u, mass, *_) in (
                integrate_parts(integrand, mode, scale, rule) if rule else ()
            ):
                at = part.block.cells
                mean[at] = np.einsum("jqc,qc->cj", u, mass)
                u -= mean[at].T[:, None]
                spread[at] = np.einsum("iqc,jqc->cij", u * mass, u)
        return mean, spread

    def _evaluate(
        self, x: Floats, rule: Rule, moving: bool, information: Information | None
    ) -> Evaluation:
        total = Gradient(self._parameters)
        for k, integrand in enumerate(self.integrands(x)):
            found = _terms(integrand, self._modes[k], rule, moving, information)
            if found is None:
                return Evaluation(-np.inf, np.zeros_like(x), np.eye(len(x)))
            self._modes[k] = found.mode
            total.add(integrand.block, found.log_integral, found.scores)
        return Evaluation(
            total.value, total.vector(), information.matrix() if information else None
        )


@np.errstate(all="ignore")
def _terms(
    integrand: Integrand,
    start: Floats,
    rule: Rule,
    moving: bool = True,
    information: Information | None = None,
) -> _Terms | None:
    """Integrate a block. None rejects parameters, such as a line search tries, that overflow."""
    found = integrand.mode(start, 1e-5 if moving else 0.5)
    if found is None:
        return None
    mode, scale = found
    if moving:
        at_mode, scale = integrand.at_mode(mode)
    parts = []
    for part, posterior in integrate_parts(integrand, mode, scale, rule):
        pooled = part.block.pool(posterior.score)
        scores = derivatives.node_scores(part, posterior, pooled)
        pull = derivatives.node_pull(part, posterior, pooled, rule) if moving else ()
        parts.append((posterior.log_integral, *scores, *pull))
        if information:
            information.add(part, posterior, pooled, scores.slots)
    log_integral, slots, factor, *pulls = (np.concatenate(a, -1) for a in zip(*parts, strict=True))
    if not np.isfinite(log_integral).all():
        return None
    if moving:
        moved = derivatives.movement_scores(integrand, mode, scale, at_mode, *pulls)
        slots, factor = slots + moved.slots, factor + moved.factor
    return _Terms(log_integral, Scores(slots, factor), mode)
