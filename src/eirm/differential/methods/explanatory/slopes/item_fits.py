"""Each item's own curve in one group, with the other items and the abilities held as fitted.

With L(z) a person's posterior over the nodes z, and P and P0 an item's trial and fitted
probabilities of the person's response, the item's log-likelihood is the sum over persons of
log sum_z L(z) P(z) / P0(z). One Newton step from the fit is a score test, and costs one pass over
the responses for all items together. The information is Louis's (1982), with the complete-data
part replaced by its expectation.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from scipy import sparse, special

from eirm.arrays import Bools, Floats, Ints
from eirm.differential.methods.explanatory.cells import CellModel
from eirm.differential.methods.explanatory.curves import GroupCurves
from eirm.inference.covariance import linearized_covariance
from eirm.model.observed import Wide
from eirm.numerics.cells import Cells, given_responses

_BLOCK_ENTRIES = 1 << 18
_TINY = 1e-200
#: Where persons met a smaller share of the items, the sums go over the responses alone.
_SPARSE_SHARE = 0.05
#: A graded category's probability is a difference, and below this it is rounding error.
_LEAST_CHANCE = 1e-12
#: Added to the information, so that a step that nobody took stays where it is.
_RIDGE = 1e-6
#: An item misfits grossly if two estimates of its slope's information differ by this factor.
_MISFIT_RATIO = 2.0
#: The nodes reach this many SDs, and are at most this many posterior SDs apart.
_REACH, _SPACING = 5.0, 1.3
_FEWEST_NODES, _MOST_NODES = 25, 150
_MOST_STEPS, _LONGEST_STEP, _SHORT_STEP = 12, 1.0, 5e-3


class _Block(NamedTuple):
    """Some persons, or cells of persons who have one posterior.

    `shares` (categories, items, cells) says how often each gave a response, out of one.
    `persons` are their rows in the data, unless they are cells.
    """

    shares: Floats
    weights: Floats
    means: Floats
    persons: Ints | None = None


class CurveDerivatives(NamedTuple):
    """In each step's easiness and then the slope: (items, steps + 1), and one axis more."""

    gradient: Floats
    information: Floats

    def inverse(self) -> Floats:
        return np.linalg.inv(self.information + _RIDGE * np.eye(self.gradient.shape[1]))

    def newton_step(self) -> Floats:
        return (self.inverse() @ self.gradient[..., None])[..., 0]


@dataclass(frozen=True, eq=False)
class ItemFits:
    """The items' own curves in one `group` of a fitted model."""

    cells: CellModel
    group: int

    @cached_property
    def slope_changes(self) -> Floats:
        """The change in each slope after one Newton step, (items,)."""
        return self._first_step[:, -1]

    @cached_property
    def slope_variances(self) -> Floats:
        """Their sampling variances, (items,); infinite where the group says nothing of a slope."""
        return self._model_variances * self.design_effect

    @cached_property
    def design_effect(self) -> float:
        """The mean ratio of the slopes' variances under the sampling design to the model's.

        One item's own ratio would rest on too few clusters for a test far out in the tail.
        """
        return design_effect([self], [self.at_fit.inverse()[:, -1]], self._model_variances)

    def influences(self, rows: Floats, items: Bools) -> Iterator[tuple[Ints | None, Floats]]:
        """Yield persons, and their weighted scores (chosen items, persons) times `rows`."""
        scores = _scores(self._fitted, self._nodes, self._centre)
        by_node = np.einsum("im,kimq->kiq", rows, scores)[:, items]
        for block in self._blocks():
            by_response = block.shares[:, items] * (by_node @ self._posterior(block))
            yield block.persons, by_response.sum(axis=0) * block.weights

    def extreme_deviances(self, item: int, easiness: Floats, top: bool) -> Floats:
        """Return -2 log of the chance that all got an item's `top` score, or else its lowest.

        `easiness` (trials,) is the mean over its steps. The fit must make that response certain,
        so that the posteriors hold only the other items.
        """
        cells, trials = self.cells, np.full(len(easiness), item)
        steps = cells.steps[:, self.group, item]
        fitted = cells.type_matrix[steps[steps >= 0]] @ cells.fit.estimates.values
        moved = (fitted - fitted.mean())[:, None] + easiness
        curves = replace(self._fitted.select(trials), easiness=moved)
        chances = curves.probabilities(self._nodes)[-1 if top else 0]
        takers = self._responses[self._members, item] >= 0
        return -2 * np.log(np.maximum(self._posteriors[takers] @ chances.T, _TINY)).sum(axis=0)

    def one_step(self, items: Ints) -> GroupCurves:
        """Return some items' curves after one Newton step, which is enough for a small change."""
        return self._changed(items, shortened(self._first_step[items]))

    def converged(self, items: Ints) -> GroupCurves:
        """Return some items' curves at their maximum."""
        change = maximized(partial(self.derivatives_at, items), self._first_step[items])
        return self._changed(items, change)

    def derivatives_at(self, items: Ints, change: Floats) -> CurveDerivatives:
        """Differentiate some items' log-likelihoods after a `change` in their steps and slope."""
        return self._derivatives(items, self._changed(items, change))

    def _changed(self, items: Ints, change: Floats) -> GroupCurves:
        return turned(self._fitted.select(items), change, self._centre)

    @property
    def _fitted(self) -> GroupCurves:
        return self.cells.curves[self.group]

    @property
    def _centre(self) -> float:
        return self.cells.abilities[self.group].mean

    @cached_property
    def at_fit(self) -> CurveDerivatives:
        """The derivatives of every item's log-likelihood at the fit."""
        return self._derivatives(slice(None), None)

    @cached_property
    def _first_step(self) -> Floats:
        return self.at_fit.newton_step() * np.isfinite(self._model_variances)[:, None]

    @cached_property
    def _model_variances(self) -> Floats:
        return known_variances(self.at_fit.inverse()[:, -1, -1])

    @cached_property
    def _sd(self) -> float:
        abilities = self.cells.abilities[self.group]
        return max(abilities.sd, float(np.ptp(abilities.means)) / _MOST_NODES, 1e-3)

    @cached_property
    def _nodes(self) -> Floats:
        fitted, study = self._fitted, self.cells.study
        middle = fitted.without_guessing(np.array([self._centre]))[..., 0]
        score = np.arange(len(middle))
        answered = study.answered[self.group] / study.sizes[self.group]
        information = (fitted.slope**2 * (score**2 @ middle - (score @ middle) ** 2)) @ answered
        spacing = _SPACING / np.sqrt(information + self._sd**-2)
        means = self.cells.abilities[self.group].means
        low, high = means.min() - _REACH * self._sd, means.max() + _REACH * self._sd
        size = np.clip((high - low) / spacing + 1, _FEWEST_NODES, _MOST_NODES)
        return np.linspace(low, high, int(size))

    @cached_property
    def _probabilities(self) -> Floats:
        return np.maximum(self._fitted.probabilities(self._nodes), _TINY)

    @cached_property
    def _log_probabilities(self) -> Floats:
        return np.log(self._probabilities).reshape(-1, len(self._nodes)).T

    def _posterior(self, block: _Block) -> Floats:
        """Return (nodes, cells)."""
        logs = self._log_probabilities @ block.shares.reshape(-1, len(block.weights))
        logs -= 0.5 * ((self._nodes[:, None] - block.means) / self._sd) ** 2
        return special.softmax(logs, axis=0)

    def _derivatives(self, items: Ints | slice, trial: GroupCurves | None) -> CurveDerivatives:
        """Differentiate each of some items' log-likelihood, at `trial` curves or at the fit."""
        curves, nodes = trial or self._fitted, self._nodes
        probabilities, scores = curves.probabilities(nodes), _scores(curves, nodes, self._centre)
        ratios = probabilities / self._probabilities[:, items] if trial else np.ones(1)
        if self._is_sparse:
            counts, between = self._sums_over_responses(items, scores, ratios if trial else None)
        else:
            counts, between = self._sums_over_blocks(items, scores, ratios if trial else None)
        counts *= ratios
        surplus = probabilities * counts.sum(axis=0) - counts
        within = ((scores * surplus[:, :, None]) @ scores.mT).sum(axis=0)
        observed = CurveDerivatives(np.einsum("kiq,kimq->im", counts, scores), within + between)
        return _allowing_for_misfit(observed, between)

    def _sums_over_blocks(
        self, items: Ints | slice, scores: Floats, ratios: Floats | None
    ) -> tuple[Floats, Floats]:
        """Return the expected counts before `ratios`, and the squares of the persons' scores."""
        terms = scores if ratios is None else scores * ratios[..., None, :]
        counts = np.zeros(scores[:, :, 0].shape)
        between = np.zeros((*scores.shape[1:3], scores.shape[2]))
        for block in self._blocks():
            posterior, given = self._posterior(block), block.shares[:, items] * block.weights
            means = (terms.reshape(-1, len(posterior)) @ posterior).reshape(*scores.shape[:-1], -1)
            if ratios is not None:
                totals = np.maximum(ratios @ posterior, _TINY)
                means /= totals[:, :, None]
            between += ((means * given[:, :, None]) @ means.mT).sum(axis=0)
            given = given if ratios is None else given / totals
            counts += (given.reshape(-1, given.shape[-1]) @ posterior.T).reshape(counts.shape)
        return counts, between

    def _sums_over_responses(
        self, items: Ints | slice, scores: Floats, ratios: Floats | None
    ) -> tuple[Floats, Floats]:
        """Return the same where each person met few of the items, one item and score at a time."""
        counts = np.zeros(scores[:, :, 0].shape)
        between = np.zeros((*scores.shape[1:3], scores.shape[2]))
        given, weights = self._given, self.cells.fit.data.sampling.weights
        weights = np.ones(len(self._members)) if weights is None else weights[self._members]
        rows = np.arange(given.shape[0]).reshape(len(scores), -1)[:, items]
        for (score, k), row in np.ndenumerate(rows):
            persons = given.indices[given.indptr[row] : given.indptr[row + 1]]
            posteriors, own = self._posteriors[persons], weights[persons]
            terms = scores[score, k]
            if ratios is not None:
                posteriors /= np.maximum(posteriors @ ratios[score, k], _TINY)[:, None]
                terms = terms * ratios[score, k]
            means = terms @ posteriors.T
            counts[score, k] = own @ posteriors
            between[k] += (means * own) @ means.T
        return counts, between

    @cached_property
    def _is_sparse(self) -> bool:
        study = self.cells.study
        answered = study.answered[self.group]
        return bool(answered.mean() < _SPARSE_SHARE * study.sizes[self.group])

    @property
    def _responses(self) -> Cells:
        observed = self.cells.fit.data.observed
        assert isinstance(observed, Wide)
        return observed.scores

    @cached_property
    def _members(self) -> Ints:
        return np.flatnonzero(self.cells.person_groups == self.group)

    @cached_property
    def _given(self) -> sparse.csr_array:
        """Who gave each response, (categories x items, members)."""
        n_categories, n_items = self._probabilities.shape[:2]
        given = given_responses(self._responses, self._members).tocoo()
        entries = given.data.astype(np.intp) * n_items + given.col, given.row
        shape = n_categories * n_items, len(self._members)
        return sparse.csr_array((np.ones(len(entries[0])), entries), shape)

    @cached_property
    def _posteriors(self) -> Floats:
        """Of all members, (members, nodes)."""
        if not self._is_sparse:
            return np.hstack([self._posterior(block) for block in self._person_blocks()]).T
        logs = self._given.T @ self._log_probabilities.T
        logs -= 0.5 * ((self._nodes - self.cells.person_means[self._members, None]) / self._sd) ** 2
        return special.softmax(logs, axis=1)

    def _blocks(self) -> Iterator[_Block]:
        fit = self.cells.fit
        merged = 2 * len(fit.problem.whole.weights) < fit.data.observed.n_persons
        if merged and fit.data.predictors is None and not fit.data.sampling.is_complex:
            yield self._cells_block
        else:
            yield from self._person_blocks()

    @cached_property
    def _cells_block(self) -> _Block:
        """Under the Rasch model, take the cells of equal raw score that the fit has made."""
        problem = self.cells.fit.problem
        sample, design = problem.whole, problem.whole.design
        example = np.empty(len(sample.weights), dtype=np.intp)
        example[problem.cell] = np.arange(len(problem.cell))
        own = self.cells.person_groups[example] == self.group
        types, rows = self.cells.steps[0, self.group], own[design.person]
        item = np.empty(types.max() + 1, dtype=np.intp)
        item[types[types >= 0]] = np.flatnonzero(types >= 0)
        reached = np.vstack([sample.trials, sample.y, np.zeros(len(rows))])[:, rows]
        shares = np.zeros((len(reached) - 1, len(types), own.sum()))
        cell = (np.cumsum(own) - 1)[design.person[rows]]
        shares[:, item[design.types.index[rows]], cell] = -np.diff(reached, axis=0)
        return _Block(shares, sample.weights[own], self.cells.person_means[example[own]])

    def _person_blocks(self) -> Iterator[_Block]:
        data, members = self.cells.fit.data, self._members
        n_categories, n_items = self._probabilities.shape[:2]
        size = max(_BLOCK_ENTRIES // (n_categories**2 * n_items), 32)
        categories = np.arange(n_categories, dtype=np.int8)[:, None, None]
        for start in range(0, len(members), size):
            persons, weights = members[start : start + size], data.sampling.weights
            scores = np.ascontiguousarray(self._responses[persons].T)
            weights = np.ones(len(persons)) if weights is None else weights[persons]
            means = self.cells.person_means[persons]
            yield _Block((scores == categories).astype(float), weights, means, persons)


def known_variances(variances: Floats) -> Floats:
    """Make the variances infinite that come from the ridge and not from the data."""
    return np.where((variances > 0) & (variances < 0.01 / _RIDGE), variances, np.inf)


def design_effect(fits: Sequence[ItemFits], rows: Sequence[Floats], variances: Floats) -> float:
    """Return the mean ratio of some estimates' variances under the design to the model's.

    An item's estimate is the sum over `fits` of its scores times `rows`, each (items, steps + 1).
    """
    sampling, known = fits[0].cells.fit.data.sampling, np.isfinite(variances)
    if not (sampling.is_complex and known.any()):
        return 1.0
    units, size = sampling.units, int(known.sum())
    totals, squares = np.zeros((0 if units is None else units.max() + 1, size)), 0.0
    for fit, own in zip(fits, rows, strict=True):
        for persons, influence in fit.influences(own / np.sqrt(variances[:, None]), known):
            if units is None:
                squares += float((influence**2).sum())
            else:
                np.add.at(totals, units[persons], influence.T)
    if units is not None:
        squares = float(linearized_covariance(np.eye(size), [totals], sampling).trace())
    return squares / size


def maximized(derivatives_at: Callable[[Floats], CurveDerivatives], first_step: Floats) -> Floats:
    """Go on by Newton's method until the last parameter of each item has stopped moving."""
    change = shortened(first_step)
    for _ in range(_MOST_STEPS):
        step = shortened(derivatives_at(change).newton_step())
        change = change + step
        if np.abs(step[:, -1]).max() < _SHORT_STEP:
            break
    return change


def turned(curves: GroupCurves, change: Floats, centre: float) -> GroupCurves:
    """Move the steps, and turn the curves about the ability `centre`."""
    turn = change[:, -1]
    easiness = curves.easiness + change[:, :-1].T - turn * centre
    return replace(curves, easiness=easiness, slope=curves.slope + turn)


def _allowing_for_misfit(observed: CurveDerivatives, squares: Floats) -> CurveDerivatives:
    """Take the `squares` of the persons' scores where the observed information is far below them.

    The two agree if an item fits. One that runs against the rest is so far from a slope of one
    that its observed information is negative, and it would seem to say nothing of its slope. In a
    small group the observed information can be near zero by chance, and the test divides by it.
    """
    variance = observed.inverse()[:, -1, -1]
    by_squares = observed._replace(information=squares).inverse()[:, -1, -1]
    misfit = (variance <= 0) | (variance > _MISFIT_RATIO * by_squares)
    information = np.where(misfit[:, None, None], squares, observed.information)
    return observed._replace(information=information)


def _scores(curves: GroupCurves, nodes: Floats, centre: float) -> Floats:
    """Differentiate log P in the steps and the slope: (categories, items, steps + 1, nodes)."""
    probabilities = np.maximum(curves.probabilities(nodes), _LEAST_CHANCE)
    by_step = curves.step_derivatives(nodes).swapaxes(1, 2) / probabilities[:, :, None]
    by_slope = by_step.sum(axis=2, keepdims=True) * (nodes - centre)
    return np.concatenate([by_step, by_slope], axis=2)


def shortened(steps: Floats) -> Floats:
    """Cut each item's Newton step to a safe length."""
    longest = np.abs(steps).max(axis=1, keepdims=True)
    return steps * (_LONGEST_STEP / np.maximum(longest, _LONGEST_STEP))
