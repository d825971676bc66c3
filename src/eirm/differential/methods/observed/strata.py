"""Counts of responses by group, booklet and matching score: all that observed methods read."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from eirm.arrays import Bools, Floats, Ints, Numbers
from eirm.differential.methods.observed.tabulation import SingleResponses, WholeRows
from eirm.differential.study import Study

FEWEST_MATCHING_ITEMS = 3


class CellMoments(NamedTuple):
    """Weighted size, mean and sum of squares about the mean; zeros for an empty cell."""

    size: Floats
    mean: Floats
    squares: Floats


def ratio(top: Numbers, bottom: Numbers) -> Floats:
    """Divide, giving zero where `bottom` is not positive, as an empty stratum adds nothing."""
    return top / np.where(bottom > 0, bottom, np.inf)


def total(values: Numbers) -> Floats:
    """Sum over booklets and levels: (..., booklets, levels, studied) to (..., studied)."""
    return values.sum(axis=(-3, -2))


def moments(counts: Floats, values: Numbers) -> CellMoments:
    """Summarize `counts` (categories, ...) of `values` (categories,) or (categories, studied)."""
    size = counts.sum(axis=0)
    pairs = list(zip(counts, values, strict=True))
    mean = ratio(np.asarray(sum(count * value for count, value in pairs)), size)
    squares = sum(count * (value - mean) ** 2 for count, value in pairs)
    return CellMoments(size, mean, np.asarray(squares))


@dataclass(frozen=True, eq=False)
class StudiedColumns:
    """The columns of one set of tables: a run of single items, or one bundle.

    Attributes
    ----------
    items
        A slice of the items, or the mask (items,) of a bundle.
    anchor : (items,)
    presented : (booklets, items)
        The share of persons who answered.
    step_points : (studied,)
        The user's points for one step of the studied score.
    """

    items: slice | Bools
    anchor: Bools
    presented: Floats
    step_points: Ints

    @property
    def is_bundle(self) -> bool:
        """Whether the one column is a sum over items."""
        return not isinstance(self.items, slice)

    def sum_studied(self, values: Numbers) -> Floats:
        """Sum `values` (..., items) over each column's own items, (..., studied)."""
        own = values[..., self.items].astype(float)
        return own.sum(axis=-1, keepdims=True) if self.is_bundle else own

    def sum_matching(self, values: Numbers | float = 1.0) -> Floats:
        """Sum `values` (..., items) over a booklet's anchor items outside each column.

        The result is (..., booklets, studied).
        """
        anchored = values * self.anchor * self.presented
        return anchored.sum(axis=-1, keepdims=True) - self.sum_studied(anchored)


@dataclass(frozen=True, eq=False)
class StratumTables:
    """The reference (0) and one focal group (1), matched for each of some studied items or bundles.

    Attributes
    ----------
    person_rows
        The persons in booklets, at the level of their score before any `shift`.
    single_responses
        The responses of the others, at their final levels.
    points : (categories,)
        The studied score of each category of response, in steps.
    shift : (studied,)
        1 if the studied score must be added to a person's level, -1 if taken off, else 0.
    scores : (levels,)
        The matching score at each level.
    respondents : (2, studied)
        Persons who have a studied score, matched or not.
    """

    study: Study
    columns: StudiedColumns
    person_rows: WholeRows
    single_responses: SingleResponses | None
    points: Ints
    shift: Ints
    scores: Floats
    respondents: Ints

    @cached_property
    def long_enough(self) -> Bools:
        """Whether the matching test is, (booklets, studied). Other booklets count as empty."""
        enough = self.columns.sum_matching() >= FEWEST_MATCHING_ITEMS - 1e-9
        return enough | (self.study.matching_score is not None)

    @cached_property
    def counts(self) -> Floats:
        """Sums of weights, (categories, 2, booklets, levels, studied)."""
        return self._count(self.study.weights)

    @cached_property
    def moments(self) -> CellMoments:
        """Of the studied score in steps, each (2, booklets, levels, studied)."""
        return moments(self.counts, self.points)

    @cached_property
    def persons(self) -> Floats:
        """Numbers of persons, whatever their weights, (2, booklets, levels, studied)."""
        return self.moments.size if self.study.weights is None else self._count(None).sum(axis=0)

    @cached_property
    def shared(self) -> Bools:
        """Whether a stratum holds both groups, (booklets, levels, studied)."""
        return (self.persons[0] > 0) & (self.persons[1] > 0)

    @property
    def needs_sandwich(self) -> bool:
        """Whether errors must allow for sampling weights or clusters."""
        return self.study.design.is_complex

    @cached_property
    def binary(self) -> Bools:
        """Whether the studied score has two values, (studied,)."""
        return self.columns.sum_studied(self.study.responses.max_scores) == 1

    def mean_over_strata(self, values: Numbers | float, weights: Floats) -> Floats:
        """Average, with `weights`, the sum of `values` (items,) over a stratum's studied items."""
        sums = self.columns.sum_studied(np.where(self.columns.presented > 0, values, 0))
        return total(weights * sums[:, None])

    def residual_scale(self) -> Floats:
        """Return sqrt(n / (n - 1)): what fitting a stratum's mean takes off its residuals."""
        n = self.persons.sum(axis=0)
        return np.sqrt(ratio(n, n - 1))

    def contrast_variance(self, weights: Floats, values: Numbers, difference: Floats) -> Floats:
        """Return the sandwich variance of a weighted sum of focal minus reference means.

        Residuals are taken from each stratum's mean and one common `difference` (studied,),
        since a small cell's own mean would leave none.

        Parameters
        ----------
        weights : (booklets, levels, studied), or that for each group
        values : (categories,) or (categories, studied)
        """
        sizes, sign = self.moments.size, np.array([-1, 1])[:, None, None, None]
        size, mean, _ = moments(self.counts.sum(axis=1), values)
        fitted = mean + sign * difference * ratio(sizes[::-1], size)
        residuals = np.array([value - fitted for value in values]) * self.residual_scale()
        return self.linearized_variance(sign * ratio(weights, sizes) * residuals)

    def linearized_variance(self, influence: Floats) -> Floats:
        """Return the sandwich variance of an estimate, (studied,).

        Parameters
        ----------
        influence : (categories, 2, booklets, levels, studied)
            The estimate's derivative in `counts`. Clusters are taken as drawn with replacement.
            With replicate weights, each replicate changes the estimate along this derivative.
        """
        design, singles = self.study.design, self.single_responses
        weights, clusters = design.weights, design.units
        influence = influence * self.long_enough[:, None]
        unshifted = self._shifted(influence.copy(), -1)
        if clusters is None:
            variance = self.person_rows.sum_of_squares(unshifted, weights)
            return variance + singles.sum_of_squares(influence, weights) if singles else variance
        sums = self.person_rows.cluster_sums(unshifted, weights, clusters)
        if singles:
            sums += singles.cluster_sums(influence, weights, clusters)
        if design.replicates is not None:
            return (design.replicate_changes(sums) ** 2).sum(axis=0)
        n_clusters = np.count_nonzero(sums, axis=0)
        return (sums**2).sum(axis=0) * ratio(n_clusters, n_clusters - 1)

    def _count(self, weights: Floats | None) -> Floats:
        counts = self._shifted(self.person_rows.count(len(self.points), weights), 1)
        if self.single_responses:
            counts += self.single_responses.count(weights)
        return counts if self.long_enough.all() else counts * self.long_enough[:, None]

    def _shifted(self, counts: Floats, direction: int) -> Floats:
        """Shift levels in place. One count by anchor score thus serves every studied item."""
        for sign in set(self.shift.tolist()) - {0}:
            for count, points in zip(counts, self.points, strict=True):
                if points:
                    moved = np.roll(count, direction * sign * points, axis=-2)
                    np.copyto(count, moved, where=self.shift == sign)
        return counts
