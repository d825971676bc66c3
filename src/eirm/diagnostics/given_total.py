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
_FEW_MISSING = 16
_IN_CACHE = 2**16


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
        """Each item's, and last a row of ones."""
        return np.vstack([np.reciprocal(self._item_functions), np.ones(self.size)])

    def joint(self, persons: Ints) -> tuple[Floats, Floats]:
        """Return P(score, total) (persons, categories, items) and P(total) (persons,).

        It is quickest for persons who have one total, and have left out equally many items.
        """
        curves, answered = self._curves, self._curves.answered[persons]
        totals, m = curves.totals[persons], curves.measurement
        seen, step = np.asarray(answered.any(axis=0)), max(64, _IN_CACHE // self.size)
        of_seen = self._item_functions[seen].prod(axis=0)
        upper = np.empty((len(persons), len(self._ratio)))
        total_probability = np.empty(len(persons))
        for some in (slice(start, start + step) for start in range(0, len(persons), step)):
            terms = self._terms(answered[some], self._inversion(persons[some]), seen, of_seen)
            total_probability[some] = terms.real.sum(axis=1)
            upper[some] = terms.view(float) @ self._ratio.T
        by_score = upper.reshape(len(persons), -1, len(seen))
        lowest = total_probability[:, None, None] - by_score.sum(axis=1, keepdims=True)
        joint = np.hstack([lowest, by_score])
        rest = totals[:, None, None] - np.arange(joint.shape[1])[:, None]
        highest_rest = curves.possible[persons, None, None] - m.max_scores
        return joint * (answered[:, None] & (rest >= 0) & (rest <= highest_rest)), total_probability

    def _terms(self, answered: Bools, inversion: Floats, seen: Bools, of_seen: Floats) -> Floats:
        """Return `inversion` times the conjugate of the total's characteristic function.

        `of_seen` is that of the items `seen`, which hold all that these persons answered.
        """
        person, item = np.divmod(np.flatnonzero(seen & ~answered), len(seen))
        if not len(person):
            return np.broadcast_to(of_seen, (len(answered), self.size)) * inversion
        turn = np.arange(len(person)) - np.searchsorted(person, person)
        if turn.max() >= _FEW_MISSING:
            logarithms = (answered.astype(float) @ self._log_item_functions).view(complex)
            return np.exp(logarithms) * inversion
        # Dividing by a few items' functions is several times as quick as a complex exponential.
        missing = np.full((turn.max() + 1, len(answered)), -1)
        missing[turn, person] = item
        terms = self._reciprocals[missing[0]]
        terms *= of_seen * inversion
        for items in missing[1:]:
            terms *= self._reciprocals[items]
        return terms

    def _inversion(self, persons: Ints) -> Floats:
        """Return (persons or 1, size) the weights that sum a total's function to P(total)."""
        curves, m = self._curves, self._curves.measurement
        keys = curves.totals[persons], m.prior_mean[persons], m.prior_sd[persons]
        if all((key == key[0]).all() for key in keys):
            persons = persons[:1]
        phases = self._phases.view(float)[curves.totals[persons], None]
        return (self._prior(persons)[:, :, None] * phases).view(complex).reshape(-1, self.size)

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
