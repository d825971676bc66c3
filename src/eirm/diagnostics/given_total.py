"""The joint probability of a person's total and an item's score, by characteristic functions.

Given ability, the total's characteristic function is the product of the items'. Fixing one item's
score multiplies it by a ratio that does not depend on which other items were answered. So two
matrix products serve all items, even if every person answered different ones.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from eirm.arrays import Bools, Floats, Ints
from eirm.diagnostics.curves import TabulatedCurves
from eirm.errors import TooLargeError

#: Up to four complex arrays are held, each with half as many entries.
MOST_TERMS = 90_000_000
_FEW_MISSING = 16
#: Below this share of the items, a product for each response beats one for all items.
_FEW_ANSWERED = 0.04
_IN_CACHE = 2**16


class JointChances(NamedTuple):
    """P(total) (persons,), and P(score, total) (categories, responses) by `person` and `item`."""

    of_total: Floats
    person: Ints
    item: Ints
    joint: Floats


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
        ratio = np.multiply(np.reciprocal(item_functions), phases[1:, None, None])
        self._item_functions = np.conj(item_functions, out=item_functions).reshape(-1, self.size)
        ratio *= p[1:, :, :, None]
        self._ratio = ratio.reshape(*ratio.shape[:2], self.size).view(float)

    @cached_property
    def _log_item_functions(self) -> Floats:
        return np.log(self._item_functions).view(float)

    @cached_property
    def _reciprocals(self) -> Floats:
        """Each item's, and last a row of ones."""
        functions = np.vstack([self._item_functions, np.ones(self.size)])
        return np.reciprocal(functions, out=functions)

    def joint(self, persons: Ints) -> JointChances:
        """Return the chances of these persons' totals, and of each score that they could have had.

        It is quickest for persons who have one total, and have left out equally many items.
        """
        curves, answered = self._curves, self._curves.answered.take(persons, axis=0)
        person, item = answered.nonzero()
        starts = np.searchsorted(person, np.arange(len(persons) + 1))
        seen, step = np.asarray(answered.any(axis=0)), max(64, _IN_CACHE // self.size)
        of_seen = None
        if seen.sum() - np.diff(starts).min() <= _FEW_MISSING:
            of_seen = self._item_functions.prod(axis=0, where=seen[:, None])
        joint, of_total = np.empty((len(self._ratio) + 1, len(item))), np.empty(len(persons))
        for first in range(0, len(persons), step):
            some = np.arange(first, min(first + step, len(persons)))
            own, marks = slice(starts[first], starts[some[-1] + 1]), answered.take(some, axis=0)
            inversion = self._inversion(persons[some])
            if of_seen is None:
                terms = np.exp((marks @ self._log_item_functions).view(complex)) * inversion
            else:
                terms = self._without(seen & ~np.asarray(marks), of_seen * inversion)
            of_total[some] = terms.real.sum(axis=1)
            joint[1:, own] = self._upper(terms.view(float), person[own] - first, item[own])
        joint[0] = of_total[person] - joint[1:].sum(axis=0)
        rest = curves.totals[persons][person] - np.arange(len(joint))[:, None]
        highest_rest = curves.possible[persons][person] - curves.measurement.max_scores[item]
        joint *= (rest >= 0) & (rest <= highest_rest)
        return JointChances(of_total, person, item, joint)

    def _upper(self, terms: Floats, person: Ints, item: Ints) -> Floats:
        """Return (steps, responses) the joint chances of the scores above 0."""
        steps, n_items, _ = self._ratio.shape
        if len(item) < _FEW_ANSWERED * len(terms) * n_items:
            return np.einsum("rf,srf->sr", terms[person], self._ratio[:, item])
        every = terms @ self._ratio.reshape(steps * n_items, -1).T
        return every.take(person * every.shape[1] + item + n_items * np.arange(steps)[:, None])

    def _without(self, missing: Bools, terms: Floats) -> Floats:
        """Divide `terms` (persons or 1, size) by the functions of each person's `missing` items.

        For a few items that is several times as quick as a complex exponential.
        """
        person, item = np.divmod(np.flatnonzero(missing), missing.shape[1])
        if not len(person):
            return np.repeat(terms, len(missing) // len(terms), axis=0)
        turn = np.arange(len(person)) - np.searchsorted(person, person)
        in_turn = np.full((turn.max() + 1, len(missing)), -1)
        in_turn[turn, person] = item
        for items in in_turn:
            factors = self._reciprocals[items]
            terms = np.multiply(factors, terms, out=factors)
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
