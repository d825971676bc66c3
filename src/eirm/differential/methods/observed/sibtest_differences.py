"""SIBTEST's differences at each score level, and the error of any weighted sum of them."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from eirm.arrays import Bools, Floats, Ints, sum_by
from eirm.differential.methods.observed.strata import StratumTables, ratio, total

# A cell's variance is shrunk towards its level's, as if by this many further persons. On its own,
# a cell of two or three persons often shows none.
_BORROWED_PERSONS = 4


class RegressionCorrection(NamedTuple):
    """A linear map of the cells' means: each moves by `step` times a difference of two others.

    All are (2, booklets, levels, studied). `below` and `above` index the flattened means, and so
    does `start` if a corrected mean starts from another cell's.
    """

    step: Floats
    below: Ints
    above: Ints
    start: Ints | None = None

    def apply(self, means: Floats) -> Floats:
        """Return the corrected means."""
        start = means if self.start is None else means.take(self.start)
        return start + self.step * (means.take(self.above) - means.take(self.below))

    def coefficients(self, weights: Floats) -> Floats:
        """Return what each raw mean counts for in a weighted sum of the corrected ones."""
        moved = np.where(weights == 0, 0, weights * self.step)

        def gathered(index: Ints, values: Floats) -> Floats:
            values = np.broadcast_to(values, moved.shape)
            return sum_by(index.ravel(), values.ravel(), moved.size).reshape(moved.shape)

        own = weights if self.start is None else gathered(self.start, weights)
        return own + gathered(self.above, moved) - gathered(self.below, moved)


def along_slopes(true: Floats, occupied: Bools) -> RegressionCorrection:
    """Move each cell's mean to the average of the two groups' `true` scores at its level.

    It moves on the slope between the nearest occupied levels on each side, and a level with none
    on one side stands in for it. Both arguments are (2, booklets, levels, studied).
    """
    n_levels, n_studied = occupied.shape[-2:]
    own = np.arange(n_levels)[:, None]
    below, above = np.full(occupied.shape, -1), np.full(occupied.shape, n_levels)
    below[..., 1:, :] = np.maximum.accumulate(np.where(occupied, own, -1), axis=-2)[..., :-1, :]
    downwards = np.minimum.accumulate(np.where(occupied, own, n_levels)[..., ::-1, :], axis=-2)
    above[..., :-1, :] = downwards[..., -2::-1, :]
    below, above = np.where(below < 0, own, below), np.where(above == n_levels, own, above)
    lowest = np.arange(occupied.size).reshape(occupied.shape)[..., :1, :]
    below, above = lowest + below * n_studied, lowest + above * n_studied
    step = (true.mean(axis=0) - true) / (true.take(above) - true.take(below))
    return RegressionCorrection(step, below, above)


def within_used_levels(true: Floats, used: Bools) -> RegressionCorrection:
    """Correct as `along_slopes` does, but from the `used` strata (booklets, levels, studied) alone.

    At the first and the last of them, one group would have to be extrapolated. Both groups are
    there read off at the true score that is further in, between the two levels around it.
    """
    step, below, above, _ = along_slopes(true, np.broadcast_to(used, true.shape))
    cell = np.arange(true.size).reshape(true.shape)
    start, rank = cell, np.cumsum(used, axis=-2)
    ends = [(rank == 1, true.max(axis=0)), (rank == rank[:, -1:], true.min(axis=0))]
    for at_end, inner_true in ends:
        at_end = at_end & used
        target = np.where(at_end, inner_true, 0).sum(axis=-2, keepdims=True)
        lower = np.where(used & (true <= target), cell, -1).max(axis=-2, keepdims=True)
        upper = np.where(used & (true >= target), cell, true.size).min(axis=-2, keepdims=True)
        # Where the groups' true scores do not overlap, there is nothing to compare.
        overlap = (lower >= 0) & (upper < true.size)
        lower, upper = np.where(overlap, lower, 0), np.where(overlap, upper, 0)
        share = ratio(target - true.take(lower), true.take(upper) - true.take(lower))
        step = np.where(at_end, np.where(overlap, share, np.nan), step)
        start, below = np.where(at_end, lower, start), np.where(at_end, lower, below)
        above = np.where(at_end, upper, above)
    return RegressionCorrection(step, below, above, start)


@dataclass(frozen=True, eq=False)
class LevelDifferences:
    """The groups' differences in each stratum.

    Attributes
    ----------
    weights : (booklets, levels, studied)
        They sum to one over the strata that are used, and are zero elsewhere.
    published
        Use Shealy and Stout's variance, which takes the correction as known.
    replicated : (replicates, booklets, levels, studied) or None
        How each set of replicate weights changes `difference`.
    """

    tables: StratumTables
    weights: Floats
    correction: RegressionCorrection | None
    published: bool
    replicated: Floats | None = None

    @cached_property
    def difference(self) -> Floats:
        """Reference minus focal corrected means in points, (booklets, levels, studied)."""
        means = self.tables.moments.mean
        means = means if self.correction is None else self.correction.apply(means)
        return np.where(self.weights > 0, means[0] - means[1], 0) * self.tables.columns.step_points

    def beta(self, weights: Floats) -> tuple[Floats, Floats]:
        """Return the sum of the differences with `weights`, and its variance, each (studied,)."""
        tables, coefficients = self.tables, weights
        if self.replicated is not None and (replicates := tables.study.design.replicates):
            squares = (total(weights * self.replicated) ** 2).sum(axis=0)
            return total(weights * self.difference), replicates.factor * squares
        if self.correction is not None and not self.published:
            coefficients = self.correction.coefficients(weights)
        if tables.needs_sandwich:
            raw = total(self.weights * (tables.moments.mean[1] - tables.moments.mean[0]))
            variance = tables.contrast_variance(coefficients, tables.points, raw)
        else:
            variance = total(coefficients**2 * self._mean_variances).sum(axis=0)
        return total(weights * self.difference), variance * tables.columns.step_points**2

    @cached_property
    def _mean_variances(self) -> Floats:
        sizes, means, squares = self.tables.moments
        if self.published:
            return ratio(squares, sizes * (sizes - 1))
        size = sizes[0] + sizes[1]
        between = ratio(sizes[0] * sizes[1], size) * (means[0] - means[1]) ** 2
        borrowed = _BORROWED_PERSONS * ratio(squares[0] + squares[1] + between, size - 1)
        return ratio(squares + borrowed, sizes * (sizes - 1 + _BORROWED_PERSONS))
