"""SIBTEST's differences at each score level, and the error of any weighted sum of them."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from eirm.arrays import Bools, Floats, Ints
from eirm.differential.methods.observed.strata import StratumTables, ratio, total

# A cell's variance is pulled towards its level's, as if by this many further persons. On its own,
# a cell of two or three persons often shows none.
_BORROWED_PERSONS = 4


class RegressionCorrection(NamedTuple):
    """A linear map of the cells' means: each moves by `step` times a difference of two others.

    All are (2, booklets, levels, studied); `below` and `above` index the flattened means.
    """

    step: Floats
    below: Ints
    above: Ints

    def apply(self, means: Floats) -> Floats:
        """Return the corrected means."""
        return means + self.step * (means.take(self.above) - means.take(self.below))

    def coefficients(self, weights: Floats) -> Floats:
        """Return what each raw mean counts for in a weighted sum of the corrected ones."""
        moved = np.where(weights == 0, 0, weights * self.step)
        up = np.bincount(self.above.ravel(), moved.ravel(), moved.size)
        down = np.bincount(self.below.ravel(), moved.ravel(), moved.size)
        return weights + (up - down).reshape(moved.shape)


def along_slopes(distance: Floats, occupied: Bools, scores: Floats) -> RegressionCorrection:
    """Move each mean by `distance`, on the slope between the nearest occupied levels on each side.

    A level with none on one side stands in for it. Levels are on the second axis from the end.
    """
    n_levels, n_studied = occupied.shape[-2:]
    own = np.arange(n_levels)[:, None]
    below, above = np.full(occupied.shape, -1), np.full(occupied.shape, n_levels)
    below[..., 1:, :] = np.maximum.accumulate(np.where(occupied, own, -1), axis=-2)[..., :-1, :]
    downwards = np.minimum.accumulate(np.where(occupied, own, n_levels)[..., ::-1, :], axis=-2)
    above[..., :-1, :] = downwards[..., -2::-1, :]
    below, above = np.where(below < 0, own, below), np.where(above == n_levels, own, above)
    lowest = np.arange(occupied.size).reshape(occupied.shape)[..., :1, :]
    step = distance / (scores[above] - scores[below])
    return RegressionCorrection(step, lowest + below * n_studied, lowest + above * n_studied)


@dataclass(frozen=True, eq=False)
class LevelDifferences:
    """The groups' differences in each stratum.

    Attributes
    ----------
    weights : (booklets, levels, studied)
        They sum to one over the strata that are used, and are zero elsewhere.
    published
        Use Shealy and Stout's variance, which takes the correction as known.
    """

    tables: StratumTables
    weights: Floats
    correction: RegressionCorrection | None
    published: bool

    @cached_property
    def difference(self) -> Floats:
        """Reference minus focal corrected means, (booklets, levels, studied)."""
        means = self.tables.moments.mean
        means = means if self.correction is None else self.correction.apply(means)
        return np.where(self.weights > 0, means[0] - means[1], 0)

    def beta(self, weights: Floats) -> tuple[Floats, Floats]:
        """Return the sum of the differences with `weights`, and its variance, each (studied,)."""
        tables, coefficients = self.tables, weights
        if self.correction is not None and not self.published:
            coefficients = self.correction.coefficients(weights)
        if tables.surveyed:
            raw = total(self.weights * (tables.moments.mean[1] - tables.moments.mean[0]))
            variance = tables.contrast_variance(coefficients, tables.points, raw)
        else:
            variance = total(coefficients**2 * self._mean_variances).sum(axis=0)
        return total(weights * self.difference), variance

    @cached_property
    def _mean_variances(self) -> Floats:
        sizes, means, squares = self.tables.moments
        if self.published:
            return ratio(squares, sizes * (sizes - 1))
        size = sizes[0] + sizes[1]
        between = ratio(sizes[0] * sizes[1], size) * (means[0] - means[1]) ** 2
        borrowed = _BORROWED_PERSONS * ratio(squares[0] + squares[1] + between, size - 1)
        return ratio(squares + borrowed, sizes * (sizes - 1 + _BORROWED_PERSONS))
