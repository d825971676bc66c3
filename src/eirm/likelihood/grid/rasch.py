"""A random intercept under a canonical link on shared nodes: the Rasch latent regression.

Let a cell have n[t] responses of row type t and the raw score r, and let its ability theta be
normal with mean mu and SD sigma. With the easiness b and the family's cumulant function A,

    log p(y | theta) = y'b + r theta - sum over t of n[t] A(b[t] + theta).

The cells meet the nodes only through n, r and mu, so a pass is a few matrix products whatever
responses are missing, and the responses themselves enter as totals.

The observed information is by Louis's identity. Over a posterior, the curves A' are close to
polynomials of low degree. The posterior covariance of the score is therefore summed over the
polynomials that are orthonormal under each posterior, until one adds next to nothing.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from operator import add
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from eirm.arrays import Floats, Ints, Matrix
from eirm.inference.integration import Integration
from eirm.likelihood.adaptive.likelihood import HUGE_COUNT, AdaptiveLikelihood
from eirm.likelihood.adaptive.unit_scores import unit_scores
from eirm.likelihood.compressed import CompressedData
from eirm.likelihood.grid.curves import span
from eirm.likelihood.grid.nodes import GridRule
from eirm.likelihood.grid.posteriors import normalize, orthonormal_polynomials
from eirm.likelihood.protocol import Curvature, Likelihood, Moments, SearchSettings
from eirm.model.sample import Columns, by_person, dense, type_offsets
from eirm.numerics.long_rows import map_rows
from eirm.numerics.newton import Evaluation
from eirm.numerics.threads import cut, map_blocks

#: With fewer cells, adaptive nodes are as quick.
_FEWEST_CELLS = 2_000
#: The table of cells by row types may have this many entries for each that is filled.
_MOST_ENTRIES_A_ROW = 6
_MOST_TYPE_ROWS = 400
#: A tiny SD or a very narrow posterior needs more nodes, and adaptive ones are then better.
_MOST_NODES = 250
_CELLS_AT_ONCE = 4_096
#: The spacing is in SDs of the narrowest posterior, and the reach in SDs of ability.
_COARSE_RULE = GridRule(spacing=1.6, reach=4.0)
_FIRST_RULE = GridRule(spacing=1.1, reach=6.5)
_LAST_RULE = GridRule(spacing=0.85, reach=7.5)
#: The logistic curves themselves need nodes this close, in logits, for a spacing of 1.
_WIDEST_POSTERIOR = 0.7
#: A run of cells leaves out the nodes at which it has less mass.
_NO_MASS = 1e-12
#: The last polynomial adds less than this share of the complete-data information.
_LAST_SHARE = 3e-5


class _Run(NamedTuple):
    """Some cells with similar scores.

    Attributes
    ----------
    cells, weights, score : (cells,)
    trials : (row types, cells)
    persons : (cells, columns of the person matrix)
    """

    cells: Ints
    weights: Floats
    score: Floats
    trials: Floats
    persons: Matrix


class _NodeCurves(NamedTuple):
    """The row types at the nodes, and the cells' distributions of ability.

    Attributes
    ----------
    cumulant : (nodes, row types)
    expected : (steps * row types, nodes)
    information : (steps, steps, row types, nodes)
    mean : (cells,)
    """

    nodes: Floats
    cumulant: Floats
    expected: Floats
    information: Floats
    mean: Floats
    sd: float


class _RaschSums(NamedTuple):
    """What a run adds. Derivatives are in [each row of the type matrix, person columns, SD].

    Attributes
    ----------
    at_nodes : (row types, nodes)
        The expected numbers of responses.
    gradient
        Without the row types' part, which follows from `at_nodes`.
    information
        Without the row types' complete-data part, likewise.
    """

    value: float
    at_nodes: Floats
    gradient: Floats
    information: Floats | float

    def plus(self, other: "_RaschSums") -> "_RaschSums":
        return _RaschSums(*map(add, self, other))


class RaschCells:
    """The sufficient statistics of the cells, in runs."""

    def __init__(self, compressed: CompressedData) -> None:
        sample, design = compressed.sample, compressed.sample.design
        self.compressed, self.steps = compressed, len(sample.y)
        self.types, self.persons = (
            Columns.of(design.types.matrix),
            Columns.of(design.persons.matrix),
        )
        by_cell, n_types = design.rows_by_person, len(design.types.offset) // self.steps
        self.totals = sample.totals_by_type()[:-1].ravel()
        score = np.sum([by_cell.sum(y) for y in sample.y], axis=0)
        length = by_cell.sum(sample.trials)
        trials = np.zeros((len(score), n_types), np.float32)

        def fill_in(some: slice) -> None:
            places = design.person[some] * n_types + design.types.index[some]
            trials.ravel()[places] = sample.trials[some]

        def run_of(cells: Ints) -> _Run:
            own = np.ascontiguousarray(trials.take(cells, axis=0).T, dtype=float)
            persons = self.persons.values[design.persons.index[cells]]
            return _Run(cells, sample.weights[cells], score[cells], own, persons)

        list(map_rows(fill_in, len(sample.trials)))
        # Neighbours in score have their mass on the same few nodes.
        order = np.argsort(score / np.maximum(length, 1), kind="stable")
        members = [order[some] for some in cut(len(order), _CELLS_AT_ONCE)]
        self.runs = list(map_blocks(run_of, members))
        self.longest = trials[np.append(length.argmax(), order[:: len(order) // 100 + 1])]

    @cached_property
    def adaptive(self) -> AdaptiveLikelihood:
        """The same likelihood on adaptive nodes."""
        return AdaptiveLikelihood.automatic(self.compressed)

    def easiness(self, x: Floats) -> Floats:
        """Return the row types' predictors, (steps, row types, 1)."""
        offsets = type_offsets(self.compressed.sample.design)
        return (self.types.values @ x[self.types.at] + offsets).reshape(self.steps, -1, 1)

    def curves(self, x: Floats, rule: GridRule) -> _NodeCurves | None:
        """Place the nodes and evaluate the curves there. None if the nodes would be too many."""
        family, persons = self.compressed.data.family, self.compressed.sample.design.persons
        easiness, sd = self.easiness(x), float(x[-1])
        mean = self.persons.values @ x[self.persons.at] + persons.offset
        low, high = mean.min() - rule.reach * abs(sd), mean.max() + rule.reach * abs(sd)
        if not high - low < _MOST_NODES * min(abs(sd), _WIDEST_POSTERIOR):
            return None
        no_score, one = np.zeros((self.steps, 1, 1)), np.ones((1, 1))
        weight = family.derivatives(easiness + np.linspace(low, high, 25), no_score, one).weight
        posterior_sd = (sd**-2 + (self.longest @ weight.sum(axis=0)).max()) ** -0.5
        # Rounding leaves the nodes in place between most steps of a search.
        spacing = rule.spacing * 2 ** (
            np.floor(8 * np.log2(min(posterior_sd, _WIDEST_POSTERIOR))) / 8
        )
        if high - low > _MOST_NODES * spacing:
            return None
        nodes = spacing * np.arange(np.floor(low / spacing), np.ceil(high / spacing) + 1)
        at_nodes = easiness + nodes, no_score, one
        expected = -family.derivatives(*at_nodes).score.reshape(-1, len(nodes))
        cumulant, information = -family.loglik(*at_nodes).T, family.information(*at_nodes)
        return _NodeCurves(nodes, cumulant, expected, information, mean[persons.index], sd)


@dataclass(frozen=True, eq=False)
class RaschRegression:
    """The `Likelihood` of many cells that share their row types, under one `rule`.

    `nodes` is the number of them that cover one person's ability distribution, once that is known.
    """

    cells: RaschCells
    rule: GridRule = _FIRST_RULE
    nodes: int = 0

    @staticmethod
    def suits(compressed: CompressedData) -> bool:
        """Tell whether the model is of this kind, and whether shared nodes are the quicker."""
        sample, family = compressed.sample, compressed.data.family
        z, n_cells = sample.design.groupings[0].matrix, len(sample.weights)
        return (
            n_cells >= _FEWEST_CELLS
            and family.canonical
            and not family.counts
            and len(sample.design.types.offset) <= _MOST_TYPE_ROWS
            and n_cells * len(z) <= _MOST_ENTRIES_A_ROW * len(sample.trials)
            and z.shape[1] == compressed.covariances[0].size == 1
            and bool((z == 1).all() and sample.trials.max() <= HUGE_COUNT)
        )

    @classmethod
    def of(cls, compressed: CompressedData) -> Self:
        """Sum the responses up."""
        return cls(RaschCells(compressed))

    @classmethod
    def under(cls, compressed: CompressedData, integration: Integration) -> Self:
        """Return the likelihood under the rule that a fit ended on."""
        return cls(RaschCells(compressed), _LAST_RULE, integration.nodes)

    @property
    def integration(self) -> Integration:
        """The rule."""
        return Integration("grid", self.nodes, automatic=True)

    @property
    def search(self) -> SearchSettings:
        """Newton's method. The nodes move now and then, which changes the value by its error."""
        persons = self.cells.compressed.sample.weights.sum()
        if self.rule == _COARSE_RULE:
            return SearchSettings(longest_step=0.9, most_steps=40, slack=1e-3 * persons)
        return SearchSettings(
            observed=True, tolerance=1e-6, short_step=1e-3, most_steps=40, slack=0.1
        )

    def evaluate(self, x: Floats, curvature: Curvature = Curvature.NONE) -> Evaluation:
        """Return the log-likelihood and its derivatives."""
        cells, curves = self.cells, self.cells.curves(x, self.rule)
        if curves is None:
            return cells.adaptive.evaluate(x, curvature)
        degree = 2 if self.rule == _COARSE_RULE else len(curves.nodes)
        of_run = partial(_sums, curves, 0 if curvature is Curvature.NONE else degree)
        sums = reduce(_RaschSums.plus, map_blocks(of_run, cells.runs))
        n_rows, types = len(cells.totals), cells.types
        chain = np.zeros((n_rows + len(sums.gradient), len(x)))
        chain[:n_rows, types.at] = dense(types.values)
        chain[np.arange(n_rows, len(chain)), np.append(cells.persons.at, -1)] = 1
        expected = (curves.expected * np.tile(sums.at_nodes, (cells.steps, 1))).sum(axis=1)
        value = sums.value + float(cells.totals @ cells.easiness(x).ravel())
        gradient = np.concatenate([cells.totals - expected, sums.gradient]) @ chain
        if not isinstance(information := sums.information, np.ndarray):
            return Evaluation(value, gradient)
        rows = np.arange(n_rows).reshape(cells.steps, -1)
        information[rows[:, None], rows] += (curves.information * sums.at_nodes).sum(axis=-1)
        return Evaluation(value, gradient, chain.T @ information @ chain)

    def coarse(self) -> Self:
        """Return a rule with few nodes."""
        return replace(self, rule=_COARSE_RULE)

    def adapted(self, x: Floats) -> Likelihood:
        """Return this rule, or adaptive nodes if they are the better at x."""
        curves = self.cells.curves(x, self.rule)
        if curves is None:
            return self.cells.adaptive
        reach = self.rule.reach * abs(curves.sd) / (curves.nodes[1] - curves.nodes[0])
        return replace(self, nodes=2 * int(np.ceil(reach)) + 1)

    def refined(self, x: Floats) -> Likelihood | None:
        """Return a finer and wider grid, and after that adaptive nodes."""
        if self.rule == _FIRST_RULE:
            return replace(self, rule=_LAST_RULE).adapted(x)
        return None if self.rule == _COARSE_RULE else self.cells.adaptive

    def unit_scores(self, x: Floats, unit: Ints | None) -> Iterator[Floats]:
        """Yield the weighted gradient of each cluster, or person."""
        cells, curves = self.cells, self.cells.curves(x, self.rule)
        if curves is None:
            return cells.adaptive.unit_scores(x, unit)
        sample = cells.compressed.sample
        expected = np.empty((len(curves.expected), len(curves.mean)))
        in_sd = np.empty((len(curves.mean), 1))
        for run in cells.runs:
            mass = _posterior(curves, run)[0]
            expected[:, run.cells] = curves.expected @ mass
            squares = (curves.nodes[:, None] - curves.mean[run.cells]) ** 2
            in_sd[run.cells, 0] = ((squares * mass).sum(axis=0) / curves.sd**2 - 1) / curves.sd
        residuals = sample.y - sample.trials * expected[sample.step_rows, sample.design.person]
        scores = [by_person(sample.design, residuals), sparse.csr_array(in_sd)]
        return unit_scores(cells.compressed, sparse.hstack(scores, format="csr"), unit)

    def posterior(self, x: Floats) -> list[Moments]:
        """Return the modes of the persons' effects, and the inverse curvature there."""
        return self.cells.adaptive.posterior(x)


def _posterior(curves: _NodeCurves, run: _Run) -> tuple[Floats, Floats]:
    """Return the nodes' posterior mass (nodes, cells), and the log integrals without y'b."""
    nodes, mean, variance = curves.nodes, curves.mean[run.cells], curves.sd**2
    powers = np.column_stack([nodes, nodes**2 / (-2 * variance)])
    density = powers @ np.array([run.score + mean / variance, np.ones(len(mean))])
    density -= curves.cumulant @ run.trials
    constant = np.log((nodes[1] - nodes[0]) / np.sqrt(2 * np.pi * variance))
    return density, normalize(density) + constant - mean**2 / (2 * variance)


def _sums(curves: _NodeCurves, degree: int, run: _Run) -> _RaschSums:
    """Integrate a run, with polynomials up to `degree` for the information; 0 asks for none."""
    mass, log_integral = _posterior(curves, run)
    used = span(np.dot(mass, np.ones(len(run.cells))) > _NO_MASS)
    nodes, mass, sd = curves.nodes[used], mass[used], curves.sd
    at_nodes = np.zeros(curves.cumulant.T.shape)
    at_nodes[:, used] = run.trials @ (mass * run.weights).T
    mean, (first, second) = curves.mean[run.cells], np.array([nodes, nodes**2]) @ mass
    # The posterior means of u and of its square, where theta = mu + sigma u.
    u, square = (first - mean) / sd, (second - 2 * mean * first + mean**2) / sd**2
    gradient = np.append((run.weights * u) @ run.persons, run.weights @ (square - 1)) / sd
    value = float(run.weights @ log_integral)
    if not degree:
        return _RaschSums(value, at_nodes, gradient, 0.0)

    # Between the row types and the SD, and between these and each cell's own mean.
    n_rows, roots = len(curves.expected), np.sqrt(run.weights)
    missing, with_mean = np.zeros((n_rows + 1, n_rows + 1)), np.zeros((n_rows + 1, len(mean)))
    complete = np.einsum("sstq,tq->", curves.information, at_nodes)
    standard, deviations = (nodes[:, None] - mean) / sd, np.empty_like(with_mean)
    by_step = deviations[:-1].reshape(-1, *run.trials.shape)
    for power, weighted in enumerate(orthonormal_polynomials(nodes, mass, roots), 1):
        np.matmul(-curves.expected[:, used], weighted, out=deviations[:-1])
        by_step *= run.trials
        deviations[-1] = (
            np.einsum("qc,qc,qc->c", standard, standard, weighted) / sd if power <= 2 else 0
        )
        if power == 1:  # the mean's score is linear in theta, so it meets no other polynomial
            in_mean = nodes @ weighted / sd**2
            np.multiply(deviations, -in_mean, out=with_mean)
        products = deviations @ deviations.T
        missing += products
        if power == degree or (power > 1 and products[:-1, :-1].trace() <= _LAST_SHARE * complete):
            break
    missing[-1, -1] -= run.weights @ (3 * square - 1) / sd**2
    with_mean[-1] += 2 * run.weights * u / sd**2
    on_mean = run.weights / sd**2 - in_mean**2
    size = n_rows + len(gradient)
    information, persons = np.empty((size, size)), np.arange(n_rows, size - 1)
    others, cross = np.append(np.arange(n_rows), size - 1), with_mean @ run.persons
    information[others[:, None], others] = -missing
    information[others[:, None], persons], information[persons[:, None], others] = cross, cross.T
    information[n_rows:-1, n_rows:-1] = dense(run.persons.T @ (run.persons * on_mean[:, None]))
    return _RaschSums(value, at_nodes, gradient, information)
