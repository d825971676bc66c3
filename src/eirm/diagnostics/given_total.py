"""The joint probability of a person's total and an item's score, by characteristic functions.

Given ability, the total's characteristic function is the product of the items'. Fixing one item's
score multiplies it by a ratio that does not depend on which other items were answered. So two
matrix products serve all items, even if every person answered different ones.
"""

from functools import cached_property

import numpy as np

from eirm.arrays import Bools, Floats, Ints
from eirm.diagnostics.curves import TabulatedCurves
from eirm.errors import TooLargeError

MOST_TERMS = 150_000_000
_FEW_MISSING = 8


class ScoresGivenTotal:
    """One group's item curves in the frequency domain.

    Attributes
    ----------
    size
        Ability nodes times frequencies: the cost of one person.
    """

    def __init__(self, curves: TabulatedCurves, group: int) -> None:
        self._curves, self._nodes = curves, _nodes(curves, group)
        p = np.exp(curves.log[group, self._nodes]).transpose(1, 2, 0)
        top = int(curves.possible.max())
        length = top + 1 + top % 2  # odd, so that every frequency but zero has a conjugate
        self._frequencies = 2 * np.pi * np.arange(length // 2 + 1) / length
        self.size = p.shape[2] * len(self._frequencies)
        if p.size * len(self._frequencies) > MOST_TERMS:
            raise TooLargeError(
                f"S-X2 would need over 2 GB for {p.shape[1]:,} items with totals up to {top:,}. "
                'Use method="bilog", which suits so long a test.'
            )
        multiplicity = np.where(self._frequencies > 0, 2, 1) / length
        self._phases = multiplicity * np.exp(1j * np.outer(np.arange(top + 1), self._frequencies))
        phases = np.exp(1j * np.outer(np.arange(len(p)), self._frequencies))
        item_functions = (
            (p.reshape(len(p), -1).T @ phases.view(float)).view(complex).reshape(*p.shape[1:], -1)
        )
        item_functions[item_functions == 0] = 1e-100
        self._item_functions = item_functions.reshape(-1, self.size).conj()
        ratio = np.multiply(np.reciprocal(item_functions), phases[1:, None, None])
        ratio *= p[1:, :, :, None]
        self._ratio = ratio.reshape(-1, self.size).view(float)

    @cached_property
    def _log_item_functions(self) -> Floats:
        return np.log(self._item_functions).view(float)

    @cached_property
    def _reciprocals(self) -> Floats:
        return np.reciprocal(self._item_functions)

    def joint(self, persons: Ints) -> tuple[Floats, Floats]:
        """Return P(score, total) (persons, categories, items) and P(total) (persons,)."""
        curves, answered = self._curves, self._curves.answered[persons]
        totals = curves.totals[persons]
        by_node = self._total_function(answered).reshape(len(persons), -1, len(self._frequencies))
        by_node *= self._phases[totals, None]
        by_node.view(float)[...] *= self._prior(persons)[:, :, None]
        terms = by_node.reshape(-1, self.size)
        total_probability = terms.real.sum(axis=1)
        upper = (terms.view(float) @ self._ratio.T).reshape(len(persons), -1, answered.shape[1])
        joint = np.hstack(
            [total_probability[:, None, None] - upper.sum(axis=1, keepdims=True), upper]
        )
        rest = totals[:, None, None] - np.arange(joint.shape[1])[:, None]
        highest_rest = curves.possible[persons, None, None] - curves.measurement.max_scores
        return joint * (answered[:, None] & (rest >= 0) & (rest <= highest_rest)), total_probability

    def _total_function(self, answered: Bools) -> Floats:
        """Return the conjugate of the total's characteristic function (persons, size)."""
        seen = answered.any(axis=0)
        person, item = np.nonzero(seen & ~answered)
        if len(person) > _FEW_MISSING * len(answered):
            return np.exp((answered.astype(float) @ self._log_item_functions).view(complex))
        # Dividing by a few items' functions is several times as quick as a complex exponential.
        functions = np.tile(self._item_functions[seen].prod(axis=0), (len(answered), 1))
        turn = np.arange(len(person)) - np.searchsorted(person, person)
        for k in range(turn.max(initial=-1) + 1):
            functions[person[turn == k]] *= self._reciprocals[item[turn == k]]
        return functions

    def _prior(self, persons: Ints) -> Floats:
        grid, m = self._curves.grid, self._curves.measurement
        if self._curves.total_is_sufficient:
            return np.full((1, self.size // len(self._frequencies)), 1 / len(grid.nodes))
        return grid.weights(m.prior_mean[persons], m.prior_sd[persons], self._nodes)


def _nodes(curves: TabulatedCurves, group: int) -> slice:
    """Choose as few of the grid's nodes as the integral over ability needs."""
    if not curves.total_is_sufficient:
        return curves.posterior_nodes(group)
    # Any prior gives the same answer; it need only put some mass near every total.
    steps = np.gradient(curves.grid.nodes) * np.sqrt(curves.longest_test_information(group))
    stride = 4 / max(steps.max(), 0.4)  # at most 10, also where the group's curves are flat
    return slice(None, None, max(1, int(stride)))
