"""The marginal log-likelihood of a model with one grouping factor, by adaptive quadrature.

A person's rows have the predictors eta = X beta + Z Lambda u, where u is standard normal in r
dimensions and theta holds the free entries of Lambda. The person's likelihood is the integral of
exp h(u) / (2 pi)^(r/2), with h(u) = log p(y | eta) - u'u / 2. Let m be the mode of h, and S S' the
inverse of -h''(m). A rule with points z_q and weights w_q for the standard normal gives

    likelihood = det S * sum_q w_q exp(h(m + S z_q) + z_q' z_q / 2)        (Liu and Pierce, 1994).

One node is Laplace's approximation. The terms of the sum, scaled to add up to one, are the
posterior *mass* of the nodes. With the nodes held fixed, the gradient is the posterior mean of
the complete-data score, and the observed information is the posterior mean of the complete-data
information minus the posterior covariance of that score (Louis, 1982). With few nodes, the
gradient must also follow m and S as they move with the parameters.
"""

from collections.abc import Callable, Iterator, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from math import ceil
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from eirm.arrays import Floats
from eirm.families import Family
from eirm.likelihood.adaptive import derivatives
from eirm.likelihood.adaptive.blocks import CellBlock, lay_out
from eirm.likelihood.adaptive.derivatives import CellScores
from eirm.likelihood.adaptive.laplace_information import laplace_information
from eirm.likelihood.adaptive.laplace_scoring import scoring_matrix
from eirm.likelihood.adaptive.posterior import (
    Integrand,
    Placed,
    Rule,
    hermite_rule,
    integrate_parts,
)
from eirm.likelihood.adaptive.row_covariates import split_off_covariates
from eirm.likelihood.adaptive.structured import CellRows, StructuredSum
from eirm.likelihood.adaptive.totals import Addition, DesignColumns, GradientSum, InformationSum
from eirm.model.covariance import NO_EFFECTS, Covariance
from eirm.model.sample import Columns, Sample, type_offsets
from eirm.numerics.newton import Evaluation
from eirm.numerics.rank import MANY_COLUMNS
from eirm.numerics.threads import map_blocks

_DIFFERENCE = 1e-6
#: How close to the modes, in posterior SDs, the last step starts: nodes that follow the
#: parameters need the modes exactly, and fixed nodes only roughly.
_EXACT_MODE, _ROUGH_MODE = 1e-5, 0.5
_ENTRIES_PER_BATCH = 32_768
#: The axes are compared on cells with about so many entries, and at most on one cell in so many.
_SAMPLED_ENTRIES, _LEAST_STRIDE = 5_000, 4


class Integrals(NamedTuple):
    """Some cells' log integrals and scores, and what they add to the information."""

    block: CellBlock
    log_integral: Floats
    scores: CellScores
    information: Sequence[Addition | CellRows]

    def add_to(self, total: GradientSum) -> None:
        """Add the cells to `total`, and to the information that they were integrated for."""
        total.add(self.block, self.log_integral, self.scores)
        for addition in self.information:
            addition.apply()


class Quadrature:
    """The log-likelihood in x = [beta, theta] under any rule, without `Family.constant`.

    It keeps the last modes as the start for the next.
    """

    def __init__(
        self,
        sample: Sample,
        family: Family,
        covariance: Covariance = NO_EFFECTS,
        *,
        packed: bool = False,
    ) -> None:
        design = self.design = sample.design
        self.family, self.covariance, self.steps = family, covariance, len(sample.y)
        self.n_entries = sample.y.size
        self.n_responses = float(sample.trials @ sample.weights[design.person])
        self.largest_count = max(sample.y.max(), sample.trials.max())
        no_effects = np.zeros((len(design.types.offset) // self.steps, 1))
        z = design.groupings[0].matrix if design.groupings else no_effects
        own = None
        # The structured sums of a bank take no covariates by slot.
        if not packed and design.types.matrix.shape[1] <= MANY_COLUMNS:
            sample, z, own = split_off_covariates(sample, z)
        columns = Columns.of(sample.design.types.matrix), Columns.of(design.persons.matrix)
        blocks = lay_out(sample, columns[0], z, packed)
        self.blocks = list(blocks if own is None else map_blocks(own.added_to, list(blocks)))
        in_slots = np.zeros(0, dtype=int) if own is None else own.at
        self.columns = DesignColumns(sample.design, *columns, covariance, in_slots)
        self._modes: list[Floats] = [
            np.zeros((covariance.shape[1], len(block.cells))) for block in self.blocks
        ]

    def with_weights(self, weights: Floats) -> Self:
        """Return a copy in which the cells have other weights (cells,)."""
        other = copy(self)
        other.blocks = [replace(block, weights=weights[block.cells]) for block in self.blocks]
        other._modes = [mode.copy() for mode in self._modes]
        return other

    def integrands(self, x: Floats) -> Iterator[Integrand]:
        """Yield each block's integrand under the parameters `x`."""
        return map(self._integrand_under(x), self.blocks)

    def with_adaptive_nodes(self, x: Floats, rule: Rule) -> Evaluation:
        """Return the rule's value with its exact gradient, the nodes' movement included."""
        return self._evaluate(x, rule, True, None)

    def laplace(self, x: Floats) -> Evaluation:
        """Return Laplace's approximation with its exact gradient and information."""
        rule = hermite_rule(1, self.covariance.shape[1])
        return self._evaluate(x, rule, True, InformationSum(self.columns, self.steps))

    def laplace_for_scoring(self, x: Floats) -> Evaluation:
        """Return the same value and gradient, with the far cheaper `scoring_matrix`."""
        evaluation = self.with_adaptive_nodes(x, hermite_rule(1, self.covariance.shape[1]))
        if not np.isfinite(evaluation.value):
            return evaluation
        modes = zip(self.integrands(x), self._modes, strict=True)
        return evaluation._replace(information=scoring_matrix(self.columns, self.steps, modes))

    def with_fixed_nodes(
        self, x: Floats, rule: Rule, information: bool = True, structured: bool = False
    ) -> Evaluation:
        """Return the value and derivatives for nodes that are roughly placed and then held fixed.

        That takes half the work, and where the rule is accurate it makes no difference.
        """
        kind = StructuredSum if structured else InformationSum
        gathered = kind(self.columns, self.steps) if information else None
        return self._evaluate(x, rule, False, gathered)

    def differenced_information(self, x: Floats, rule: Rule) -> Floats:
        """Return minus the Hessian of `with_adaptive_nodes`, by differences of its gradient.

        On a small sample, many points are evaluated side by side as if they were more cells.
        """
        points = x + _DIFFERENCE * np.eye(len(x) + 1, len(x))
        size = max(1, _ENTRIES_PER_BATCH // (self.n_entries * len(rule.log_weights)))

        def gradients(batch: Floats) -> Floats:
            totals = [GradientSum(self.columns) for _ in batch]
            for mode, *integrands in zip(self._modes, *map(self.integrands, batch), strict=True):
                terms = _integrate_block(
                    Integrand.side_by_side(integrands), np.tile(mode, len(batch)), rule
                )
                if terms is None:
                    return np.full(batch.shape, np.nan)
                parts = (np.split(a, len(batch), -1) for a in (terms.log_integral, *terms.scores))
                for total, log_integral, *scores in zip(totals, *parts, strict=True):
                    total.add(integrands[0].block, log_integral, CellScores(*scores))
            return np.array([total.vector() for total in totals])

        batches = np.array_split(points, ceil(len(points) / size))
        vectors = np.vstack(list(map_blocks(gradients, batches)))
        rows = (vectors[-1] - vectors[:-1]) / _DIFFERENCE
        return (rows + rows.T) / 2

    @np.errstate(all="ignore")
    def axis_errors(self, x: Floats, counts: Sequence[int]) -> Floats:
        """Return `Placed.axis_errors` from a sample of the cells; NaN if x is impossible."""
        some = slice(None, None, max(_LEAST_STRIDE, self.n_entries // _SAMPLED_ENTRIES))
        errors = np.zeros((self.covariance.shape[1], len(counts)))
        for integrand, start in zip(self.integrands(x), self._modes, strict=True):
            part = integrand.part(some)
            placement = part.mode(start[:, some], _ROUGH_MODE)
            errors += np.nan if placement is None else Placed(part, *placement).axis_errors(counts)
        return errors * some.step

    def cell_scores(self, x: Floats, rule: Rule) -> sparse.csr_array:
        """Return the gradient of each cell's own, unweighted, log integral (cells, parameters)."""
        parts = []
        for integrand, mode in zip(self.integrands(x), self._modes, strict=True):
            terms = _integrate_block(integrand, mode, rule)
            assert terms is not None
            parts.append(self.columns.cell_gradients(integrand.block, terms.scores))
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
            at, placement = integrand.block.cells, integrand.mode(start, 1e-6)
            assert placement is not None
            mode = placement[0]
            _, scale = integrand.at_mode(mode)
            mean[at], spread[at] = mode.T, np.einsum("ikc,jkc->cij", scale, scale)
            if rule is None:
                continue
            for part, posterior in integrate_parts(integrand, mode, scale, rule):
                at, u, mass = part.block.cells, posterior.u, posterior.mass
                mean[at] = np.einsum("jqc,qc->cj", u, mass)
                u -= mean[at].T[:, None]
                spread[at] = np.einsum("iqc,jqc->cij", u * mass, u)
        return mean, spread

    def _integrand_under(self, x: Floats) -> Callable[[CellBlock], Integrand]:
        design, types, persons, covariance, in_slots = self.columns
        base = types.values @ x[types.at] + type_offsets(design)
        location = (persons.values @ x[persons.at] + design.persons.offset)[design.persons.index]
        factor = covariance.factor(x[self.columns.n_fixed :])

        def of_block(block: CellBlock) -> Integrand:
            by_slot = base[block.type_rows][block.slots]
            if block.covariates is not None:
                by_slot = by_slot + np.einsum("k,kslc->slc", x[in_slots], block.covariates)
            if block.offset is not None:
                by_slot = by_slot + block.offset
            return Integrand(block, self.family, by_slot, location[block.cells], factor.T @ block.z)

        return of_block

    @np.errstate(all="ignore")
    def _evaluate(
        self,
        x: Floats,
        rule: Rule,
        adaptive: bool,
        information: InformationSum | StructuredSum | None,
    ) -> Evaluation:
        """Find the modes, and integrate. What overflows in a line search is impossible."""
        tolerance, integrand_of = _EXACT_MODE if adaptive else _ROUGH_MODE, self._integrand_under(x)
        integrate = partial(_integrate, rule=rule, adaptive=adaptive, information=information)
        total, modes, large = GradientSum(self.columns), [], []

        def of_block(task: tuple[CellBlock, Floats]) -> tuple[Placed, Integrals | None] | None:
            """Integrate a block at once, unless it has parts for the threads to share."""
            integrand = integrand_of(task[0])
            if (placement := integrand.mode(task[1], tolerance)) is None:
                return None
            placed = Placed(integrand, *placement)
            return placed, integrate(placed) if next(placed.parts(rule)) is placed else None

        for outcome in map_blocks(of_block, zip(self.blocks, self._modes, strict=True)):
            if outcome is None:
                return Evaluation.impossible(len(x))
            placed, terms = outcome
            modes.append(placed.centre)
            if terms is None:
                large.append(placed)
            else:
                terms.add_to(total)
        for terms in map_blocks(integrate, (part for own in large for part in own.parts(rule))):
            terms.add_to(total)
        if not np.isfinite(total.value):
            return Evaluation.impossible(len(x))
        self._modes = modes
        return Evaluation(
            total.value, total.vector(), information.matrix() if information else None
        )


@np.errstate(all="ignore")
def _integrate_block(integrand: Integrand, start: Floats, rule: Rule) -> Integrals | None:
    """Integrate a block on adaptive nodes. None rejects parameters that overflow."""
    placement = integrand.mode(start, _EXACT_MODE)
    if placement is None:
        return None
    parts = [_integrate(part, rule) for part in Placed(integrand, *placement).parts(rule)]
    arrays = zip(*((part.log_integral, *part.scores) for part in parts), strict=True)
    log_integral, *scores = (np.concatenate(pieces, axis=-1) for pieces in arrays)
    if not np.isfinite(log_integral).all():
        return None
    return Integrals(integrand.block, log_integral, CellScores(*scores), [])


def _integrate(
    placed: Placed,
    rule: Rule,
    adaptive: bool = True,
    information: InformationSum | StructuredSum | None = None,
) -> Integrals:
    """Integrate some cells. With `adaptive` nodes, the information is that of one node."""
    integrand, mode, block = placed.integrand, placed.centre, placed.integrand.block
    if adaptive:
        at_mode, scale = integrand.at_mode(mode)
        placed = placed._replace(scale=scale)
    posterior = placed.posterior(rule)
    pooled = block.pool(posterior.score)
    scores = derivatives.node_scores(integrand, posterior, pooled)
    additions: Sequence[Addition | CellRows] = []
    if adaptive:
        in_placement = derivatives.placement_derivatives(integrand, posterior, pooled, rule)
        moved = derivatives.movement_scores(integrand, mode, scale, at_mode, *in_placement)
        scores = CellScores(scores.slots + moved.slots, scores.factor + moved.factor)
        if isinstance(information, InformationSum):
            terms = partial(laplace_information, integrand, mode, scale, at_mode)
            additions = information.additions_of(block, terms)
    elif information is not None and np.isfinite(posterior.log_integral).all():
        additions = information.additions(integrand, posterior, pooled, scores.slots)
    return Integrals(block, posterior.log_integral, scores, additions)
