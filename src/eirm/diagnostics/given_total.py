"""The joint probability of a person's total and an item's score, by characteristic functions.

Given ability, the total's characteristic function is the product of the items'. Fixing one item's
score multiplies it by a ratio that does not depend on which other items were answered. So two
matrix products serve all items, even if every person answered different ones.
"""

from functools import cached_property

import numpy as np

from eirm.arrays import Bools, Floats, Ints
from eirm.diagnostics.curves import Curves
from eirm.errors import TooLargeError

MOST_TERMS = 150_000_000


class GivenTotal:
    """One group's item curves in the frequency domain.

    Attributes
    ----------
    size
        Ability nodes times frequencies: the cost of one person.
    """

    def __init__(self, curves: Curves, group: int) -> None:
        self._curves, self._nodes = curves, _nodes(curves, group)
        p = np.exp(curves.log[group, self._nodes]).transpose(1, 2, 0)
        top = int(curves.possible.max())
        length = top + 1 + top % 2
        self._frequencies = 2 * np.pi * np.arange(length // 2 + 1) / length
        self._multiplicity = np.where(self._frequencies > 0, 2, 1) / length
        waves = np.exp(1j * np.outer(np.arange(len(p)), self._frequencies))
        self.size = p.shape[2] * waves.shape[1]
        if p.size * waves.shape[1] > MOST_TERMS:
            raise TooLargeError(
                f"S-X2 would need over 2 GB for {p.shape[1]:,} items with totals up to {top:,}. "
                'Use method="bilog", which suits so long a test.'
            )
        own = (p.reshape(len(p), -1).T @ waves.view(float)).view(complex).reshape(*p.shape[1:], -1)
        own[own == 0] = 1e-100
        self._own = own.reshape(-1, self.size)
        ratio = np.multiply(np.reciprocal(own), waves[1:, None, None])
        ratio *= p[1:, :, :, None]
        self._ratio = ratio.reshape(-1, self.size).view(float)

    @cached_property
    def _log(self) -> Floats:
        return np.log(self._own).view(float)

    def joint(self, persons: Ints) -> tuple[Floats, Floats]:
        """Return P(score, total) (persons, categories, items) and P(total) (persons,)."""
        curves, answered = self._curves, self._curves.answered[persons]
        totals = curves.totals[persons]
        waves = self._multiplicity * np.exp(1j * np.outer(totals, self._frequencies))
        terms = (self._prior(persons)[:, :, None] * waves[:, None]).reshape(-1, self.size)
        terms *= self._whole(answered).conj()
        chance = terms.real.sum(axis=1)
        upper = (terms.view(float) @ self._ratio.T).reshape(len(persons), -1, answered.shape[1])
        joint = np.hstack([chance[:, None, None] - upper.sum(axis=1, keepdims=True), upper])
        rest = totals[:, None, None] - np.arange(joint.shape[1])[:, None]
        room = curves.possible[persons, None, None] - curves.measurement.max_scores
        return joint * (answered[:, None] & (rest >= 0) & (rest <= room)), chance

    def _whole(self, answered: Bools) -> Floats:
        """Return the total's characteristic function, once if all answered the same items."""
        if (answered == answered[0]).all():
            return self._own[answered[0]].prod(axis=0)
        return np.exp((answered.astype(float) @ self._log).view(complex))

    def _prior(self, persons: Ints) -> Floats:
        grid, m = self._curves.grid, self._curves.measurement
        if self._curves.total_is_sufficient:
            return np.full((1, self.size // len(self._frequencies)), 1 / len(grid.nodes))
        return grid.weights(m.prior_mean[persons], m.prior_sd[persons], self._nodes)


def _nodes(curves: Curves, group: int) -> slice:
    """Choose as few of the grid's nodes as the integral over ability needs."""
    m, nodes = curves.measurement, curves.grid.nodes
    low, high = np.searchsorted(
        nodes, [(m.prior_mean - 6.5 * m.prior_sd).min(), (m.prior_mean + 6.5 * m.prior_sd).max()]
    )
    span = slice(max(low - 1, 0), high + 1)
    information = (np.exp(curves.log[group]) * curves.slope[group] ** 2).sum(axis=(1, 2))
    information *= curves.possible.max() / m.max_scores.sum()
    if curves.total_is_sufficient:
        # Any prior gives the same answer; it need only put some mass near every total.
        steps = np.gradient(nodes) * np.sqrt(information)
        return slice(None, None, int(np.clip(4 / steps.max(), 1, 10)))
    # A step of 1.2 posterior SDs leaves the trapezoid rule an error of about 1e-6.
    steps = np.gradient(nodes) * np.sqrt(information + 1 / max(m.prior_sd.min(), 1e-6) ** 2)
    central = np.abs(nodes - curves.grid.center) < curves.grid.scale
    return slice(span.start, span.stop, max(1, int(1.2 / steps[central].max())))
