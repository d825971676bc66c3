"""The fitted item curves and ability distributions of each group, as plain arrays."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.polynomial.hermite_e import hermegauss
from scipy import special

from eirm.arrays import Floats, Ints

_NODES, _WEIGHTS = hermegauss(41)
_BANDS = 40


@dataclass(frozen=True, eq=False)
class GroupCurves:
    """Step s of an item has the logit ``easiness[s] + slope * ability``.

    Attributes
    ----------
    easiness : (steps, items)
        ``ABSENT`` where an item has no such step.
    slope, guessing : (items,)
        Only a right-or-wrong item has guessing above zero.
    graded
        Whether the logits are of reaching a step, and not between adjacent categories.
    """

    easiness: Floats
    slope: Floats
    guessing: Floats
    graded: bool = False

    def select(self, items: Ints) -> Self:
        """Keep some items."""
        easiness, slope, guessing = self.easiness[:, items], self.slope[items], self.guessing[items]
        return replace(self, easiness=easiness, slope=slope, guessing=guessing)

    def shifted(self, abilities: Floats | float) -> Self:
        """Return the curves at ability plus `abilities`, one number or one for each item."""
        return replace(self, easiness=self.easiness + self.slope * abilities)

    def without_guessing(self, abilities: Floats) -> Floats:
        """Return the probabilities (categories, items, abilities) if nobody guessed."""
        logits = self.easiness[..., None] + self.slope[:, None] * abilities
        if self.graded:
            reached = np.minimum.accumulate(special.expit(logits), axis=0)
            return -np.diff(reached, axis=0, prepend=1, append=0)
        terms = np.concatenate([np.zeros_like(logits[:1]), np.cumsum(logits, axis=0)])
        return special.softmax(terms, axis=0)

    def probabilities(self, abilities: Floats) -> Floats:
        """Return the probabilities (categories, items, abilities)."""
        guessing = self.guessing[:, None]
        probabilities = (1 - guessing) * self.without_guessing(abilities)
        probabilities[1] += guessing
        return probabilities

    def step_derivatives(self, abilities: Floats) -> Floats:
        """Differentiate `probabilities` in each easiness: (categories, steps, items, abilities)."""
        known = self.without_guessing(abilities)
        reached = np.cumsum(known[:0:-1], axis=0)[::-1]
        above = (np.arange(len(known))[:, None] - np.arange(len(reached)))[..., None, None]
        if self.graded:
            derivatives = (1.0 * (above == 1) - (above == 0)) * reached * (1 - reached)
        else:
            derivatives = known[:, None] * ((above > 0) - reached)
        return derivatives * (1 - self.guessing[:, None])

    def expected_derivatives(self, abilities: Floats) -> Floats:
        """Differentiate `expected` in each easiness: (steps, items, abilities)."""
        derivatives = self.step_derivatives(abilities)
        return np.tensordot(np.arange(len(derivatives)), derivatives, axes=1)

    def expected(self, abilities: Floats) -> Floats:
        """Return the expected number of steps (items, abilities)."""
        probabilities = self.probabilities(abilities)
        return np.tensordot(np.arange(len(probabilities)), probabilities, axes=1)


@dataclass(frozen=True, eq=False)
class Abilities:
    """A group's abilities: normal with one `sd` around some `means`, which have `shares`."""

    means: Floats
    shares: Floats
    sd: float

    @classmethod
    def banded(cls, means: Floats, weights: Floats, sd: float) -> Self:
        """Gather persons' means, which covariates make many, into narrow bands."""
        band = np.digitize(means, np.linspace(means.min(), means.max(), _BANDS))
        total, moment = np.bincount(band, weights), np.bincount(band, weights * means)
        return cls(moment[total > 0] / total[total > 0], total[total > 0] / total.sum(), sd)

    @property
    def mean(self) -> float:
        """The mean of the whole group."""
        return float(self.means @ self.shares)

    def quadrature(self) -> tuple[Floats, Floats]:
        """Return nodes and weights that average a smooth function over the group."""
        nodes = self.means[:, None] + self.sd * _NODES
        return nodes.ravel(), np.outer(self.shares, _WEIGHTS / _WEIGHTS.sum()).ravel()

    def grid(self, size: int = 121) -> tuple[Floats, Floats]:
        """Return evenly spaced nodes and their weights, for a plot or a function with corners."""
        sd = max(self.sd, float(np.ptp(self.means)) / size, 1e-3)
        nodes = np.linspace(self.means.min() - 5 * sd, self.means.max() + 5 * sd, size)
        density = self.shares @ np.exp(-0.5 * ((nodes - self.means[:, None]) / sd) ** 2)
        return nodes, density / density.sum()
