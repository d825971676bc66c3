"""What the two families of ordered scores share."""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np

from eirm.arrays import Floats
from eirm.families.base import Family


@dataclass(frozen=True)
class Ordinal(Family):
    """Scores 0, 1, ..., steps, whose `mean` is P(score >= step)."""

    link: str = "logit"

    ordinal = True

    @abstractmethod
    def information(self, eta: Floats, y: Floats, trials: Floats) -> Floats:
        """Return minus the second derivatives between steps, (steps, steps, ...)."""

    def draw(self, eta: Floats, trials: Floats, rng: np.random.Generator) -> Floats:
        """Return random scores (...), each the sum over its row's trials."""
        reached = self.mean(eta)
        left, score = np.asarray(trials, dtype=np.int64), np.zeros(())
        for step, chance in enumerate(reached):
            before = np.maximum(reached[step - 1], np.finfo(float).tiny) if step else 1.0
            left = rng.binomial(left, np.minimum(chance, before) / before)
            score = score + left
        return score


def category_counts(y: Floats, trials: Floats | float) -> Floats:
    """Return how many had each score (steps + 1, ...), from how many reached each step."""
    counts = np.empty((len(y) + 1, *np.broadcast(y[0], trials).shape))
    counts[0], counts[-1] = trials - y[0], y[-1]
    counts[1:-1] = y[:-1] - y[1:]
    return counts
