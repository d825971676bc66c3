"""Counts of responses by group, booklet and matching score: all that observed methods read."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from eirm.arrays import Bools, Floats, Ints
from eirm.differential.study import Study, person_blocks


class CellMoments(NamedTuple):
    """Weighted size, mean and sum of squares about the mean; zeros for an empty cell."""

    size: Floats
    mean: Floats
    squares: Floats


def ratio(top: Floats, bottom: Floats) -> Floats:
    """Divide, giving zero where `bottom` is not positive, as an empty stratum adds nothing."""
    return top / np.where(bottom > 0, bottom, np.inf)


def total(values: Floats) -> Floats:
    """Sum over booklets and levels: (..., booklets, levels, studied) to (..., studied)."""
    return values.sum(axis=(-3, -2))


def moments(counts: Floats, values: Floats) -> CellMoments:
    """Summarize `counts` (categories, ...) of `values` (categories,) or (categories, studied)."""
    size = counts.sum(axis=0)
    pairs = list(zip(counts, values, strict=True))
    mean = ratio(np.asarray(sum(count * value for count, value in pairs)), size)
    squares = sum(count * (value - mean) ** 2 for count, value in pairs)
    return CellMoments(size, mean, np.asarray(squares))


def membership(labels: Ints, n_labels: int, weights: Floats | None = None) -> sparse.csc_array:
    """Return the sparse (labels, persons) matrix that sums persons' rows by label."""
    n = len(labels)
    values = np.ones(n, dtype=np.float32) if weights is None else weights
    return sparse.csc_array((values, labels, np.arange(n + 1)), shape=(n_labels, n))


@dataclass(frozen=True, eq=False)
class StratifiedResponses:
    """Persons' responses and strata, read a block at a time.

    Attributes
    ----------
    rows, stratum : (persons,)
        Each person's position in the study, and in a flattened array of `strata`.
    strata
        The shape (2, booklets, levels).
    read
        Maps positions in the study to (positions, `n_columns`) categories, -1 for no response.
    complete
        Whether it never gives -1.
    levels
        If a person's level differs by column: maps positions to levels that add to `stratum`, or
        -1 to leave a response out.
    """

    rows: Ints
    stratum: Ints
    strata: tuple[int, ...]
    read: Callable[[Ints], Ints]
    n_columns: int
    complete: bool
    levels: Callable[[Ints], Ints] | None = None

    def of(self, chosen: Bools) -> "StratifiedResponses":
        """Keep some of the persons."""
        return replace(self, rows=self.rows[chosen], stratum=self.stratum[chosen])

    def blocks(self, least: int) -> Iterator[tuple[Ints, Ints, Ints]]:
        """Yield rows, strata (rows, 1 or columns) and categories, for `least` persons or more."""
        for block in person_blocks(len(self.rows), self.n_columns, max(least, 256)):
            rows, stratum = self.rows[block], self.stratum[block, None]
            codes = self.read(rows)
            if self.levels is not None:
                level = self.levels(rows)
                stratum, codes = stratum + np.maximum(level, 0), np.where(level < 0, -1, codes)
            yield rows, stratum, codes

    def count(self, n_categories: int, weights: Floats | None) -> Floats:
        """Return the sum of weights in each cell, (categories, *strata, columns)."""
        counts = np.zeros((n_categories, int(np.prod(self.strata)), self.n_columns))
        add = self._add_persons if self.levels is None else self._add_responses
        add(counts, weights)
        return counts.reshape(n_categories, *self.strata, self.n_columns)

    def _add_responses(self, counts: Floats, weights: Floats | None) -> None:
        n_strata, columns = counts.shape[1], np.arange(self.n_columns)
        for rows, stratum, codes in self.blocks(0):
            cell = (codes.astype(np.intp) * n_strata + stratum) * self.n_columns + columns
            weight = (codes >= 0) * (1.0 if weights is None else weights[rows, None])
            np.add.at(counts.reshape(-1), cell.ravel(), weight.ravel())

    def _add_persons(self, counts: Floats, weights: Floats | None) -> None:
        n_categories, n_strata = counts.shape[:2]
        by_difference = self.complete and weights is None
        for rows, stratum, codes in self.blocks(n_strata):
            adder = membership(stratum[:, 0], n_strata, None if weights is None else weights[rows])
            for category in range(by_difference, n_categories):
                counts[category] += adder @ (codes == category).astype(adder.dtype)
        if by_difference:
            counts[0] = np.bincount(self.stratum, minlength=n_strata)[:, None] - counts.sum(axis=0)


@dataclass(frozen=True, eq=False)
class StratumTables:
    """The reference (0) and one focal group (1), matched for each of some studied items or bundles.

    Attributes
    ----------
    kind
        ``"item"`` or ``"bundle"``.
    cells
        The persons, at the level of their score before any `shift`.
    equated
        The persons who fit no booklet, at their final levels.
    points : (categories,)
        The studied score of each category of response.
    shift : (studied,)
        1 if the studied score must be added to that level, -1 if taken off, else 0.
    scores : (levels,)
        The matching score at each level.
    members, matching : (studied, items)
        The studied items, and the anchor items outside them.
    presented : (booklets, items)
        The share of persons who answered.
    long_enough : (booklets, studied)
        Whether the matching test is; other booklets count as empty.
    respondents : (2, studied)
        Persons who have a studied score, matched or not.
    """

    study: Study
    kind: str
    cells: StratifiedResponses
    equated: StratifiedResponses | None
    points: Ints
    shift: Ints
    scores: Floats
    members: Bools
    matching: Bools
    presented: Floats
    long_enough: Bools
    respondents: Ints

    @cached_property
    def counts(self) -> Floats:
        """Sums of weights, (categories, 2, booklets, levels, studied)."""
        return self._count(self.study.weights)

    @cached_property
    def moments(self) -> CellMoments:
        """Of the studied score, each (2, booklets, levels, studied)."""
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
    def surveyed(self) -> bool:
        """Whether errors must allow for sampling weights or clusters."""
        return self.study.weights is not None or self.study.clusters is not None

    @cached_property
    def max_score(self) -> Floats:
        """The highest studied score over all booklets' items, (studied,)."""
        return self.members @ self.study.responses.max_scores.astype(float)

    def by_booklet(self, values: Floats, items: Bools) -> Floats:
        """Sum `values` (..., items) over those of `items` (studied, items) in each booklet."""
        return (values * self.presented) @ items.T.astype(float)

    def per(self, values: Floats, weights: Floats) -> Floats:
        """Average the studied items' sum of `values` (items,) over strata with `weights`."""
        sums = (values * (self.presented > 0)) @ self.members.T.astype(float)
        return total(weights * sums[:, None])

    def residual_scale(self) -> Floats:
        """Return sqrt(n / (n - 1)): what fitting a stratum's mean takes off its residuals."""
        n = self.persons.sum(axis=0)
        return np.sqrt(ratio(n, n - 1))

    def contrast_variance(self, weights: Floats, values: Floats, difference: Floats) -> Floats:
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
        """
        weights, clusters = self.study.weights, self.study.clusters
        n_columns = self.cells.n_columns
        n_clusters = 0 if clusters is None else clusters.max() + 1
        sums, variance = np.zeros((n_clusters, n_columns)), np.zeros(n_columns)
        for rows, terms in self._look_up(influence * self.long_enough[:, None], n_clusters):
            terms *= 1 if weights is None else weights[rows, None]
            if clusters is None:
                variance += (terms**2).sum(axis=0)
            else:
                sums += membership(clusters[rows], n_clusters) @ terms
        if clusters is None:
            return variance
        drawn = np.count_nonzero(sums, axis=0)
        return (sums**2).sum(axis=0) * ratio(drawn, drawn - 1)

    def _look_up(self, values: Floats, least: int) -> Iterator[tuple[Ints, Floats]]:
        """Yield persons' rows and their responses' `values`, which are shaped like `counts`."""
        parts = [(self.cells, self._moved(values.copy(), -1))]
        parts += [] if self.equated is None else [(self.equated, values)]
        for cells, table in parts:
            lookup = table.reshape(len(self.points), -1, cells.n_columns)
            for rows, stratum, codes in cells.blocks(least):
                yield rows, lookup[codes, stratum, np.arange(cells.n_columns)] * (codes >= 0)

    def _count(self, weights: Floats | None) -> Floats:
        counts = self._moved(self.cells.count(len(self.points), weights), 1)
        if self.equated is not None:
            counts += self.equated.count(len(self.points), weights)
        return counts if self.long_enough.all() else counts * self.long_enough[:, None]

    def _moved(self, counts: Floats, direction: int) -> Floats:
        """Shift levels in place. One count by anchor score thus serves every studied item."""
        for sign in set(self.shift.tolist()) - {0}:
            for count, points in zip(counts, self.points, strict=True):
                if points:
                    moved = np.roll(count, direction * sign * points, axis=-2)
                    np.copyto(count, moved, where=self.shift == sign)
        return counts
