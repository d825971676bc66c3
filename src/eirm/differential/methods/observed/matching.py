"""Matching persons of two groups on an observed score, within booklets."""

from collections.abc import Callable, Iterable, Iterator
from copy import copy
from dataclasses import dataclass
from functools import cached_property, partial
from math import ceil, floor, prod
from typing import NamedTuple

import numpy as np
from scipy import special

from eirm.arrays import Bools, Floats, Ints, Numbers
from eirm.differential.interface import Studied
from eirm.differential.methods.observed.booklets import find_booklets, one_booklet
from eirm.differential.methods.observed.equating import MatchingScores, ResponseBlock, ResponseList
from eirm.differential.methods.observed.strata import StratumTables, StudiedColumns, moments
from eirm.differential.methods.observed.tabulation import SingleResponses, WholeRows
from eirm.differential.study import Study
from eirm.numerics.cells import Cells, blocks
from eirm.responses import State

_MOST_BANDS = 200
_MOST_UNBANDED_EXTERNAL_SCORES = 2000
#: A test with more points than this, and than the smaller group has persons, is cut into bands.
_MOST_UNBANDED_POINTS = 500
_TABLE_CELLS = 1 << 20


@dataclass(frozen=True, eq=False)
class MatchingRule:
    """How a method matches.

    Attributes
    ----------
    includes_studied
        Whether the studied score is part of the matching score.
    needs_both_groups
        Whether a level counts only if it holds both groups, so that bands must be wide.
    penalties : (items,) or None
        What a wrong answer costs in a formula score, which is then the matching score. No answer
        is then a category of its own, the last one.
    """

    includes_studied: bool = True
    needs_both_groups: bool = True
    penalties: Floats | None = None


class _Levels(NamedTuple):
    """The matching score at each level, and the level of each person in a booklet.

    A score s is at level (s - lowest) // width. `listed` gives the scores of the other persons.
    """

    scores: Floats
    of_persons: Ints
    lowest: int = 0
    width: int = 1
    listed: MatchingScores | None = None


class GroupPair:
    """One focal group, by its position in `Study.groups`, and its reference."""

    def __init__(
        self, study: Study, focal: int, rule: MatchingRule, by_booklet: bool = True
    ) -> None:
        self.study, self.rule = study, rule
        if study.pooled or study.n_focal == 1:
            self.rows, group = np.arange(len(study.group)), study.group
        else:
            self.rows = np.flatnonzero((study.group == 0) | (study.group == focal))
            group = study.group[self.rows]
        #: 0 for a person of the reference, 1 for one of the focal group.
        self.side = (group == focal).astype(np.intp)
        self.items = study.administered[focal - 1]
        self.answered = study.compared(study.answered)[focal - 1]
        if by_booklet and not study.complete:
            booklets = find_booklets(
                study.responses.stored_scores, self.rows, self.side, self.items
            )
        else:
            booklets = one_booklet(len(self.rows), self.items)
        self.booklet, self.presented, self.irregular = booklets
        self._internal = study.matching_score is None
        self._adds_studied = rule.includes_studied and self._internal
        self._highest = int(study.responses.max_scores.max())
        self._smaller_group = int(study.compared(study.sizes)[focal - 1].min())
        # A person whose level may differ from item to item is tabulated one response at a time.
        self._listed = (self.irregular | (rule.penalties is not None)) & self._internal
        self._whole = ~self._listed if self._listed.any() else slice(None)
        self._side_and_booklet = self.side * len(self.presented) + self.booklet

    def tables(self, studied: Studied, anchor: Bools) -> Iterator[StratumTables]:
        """Yield the tables of all the studied, in order and in pieces of bounded size."""
        if studied.kind == "item":
            yield from self._item_tables(anchor)
        else:
            yield from (self._bundle_tables(row, anchor) for row in studied.members & self.items)

    def reweighted(self, study: Study) -> "GroupPair":
        """Return the same persons and booklets under the sampling weights of `study`."""
        pair = copy(self)
        pair.study = study
        vars(pair).pop("item_weights", None)
        return pair

    @cached_property
    def category_values(self) -> Floats:
        """What each category of response to each item adds to a score, (categories, items)."""
        values = np.outer(self._points, np.ones(len(self.items)))
        if self.rule.penalties is not None:
            values[0] = -self.rule.penalties
        return values

    @cached_property
    def item_counts(self) -> Floats:
        """Persons in each category of each item, (categories, 2, booklets, items)."""
        return self._count_items(None)

    @cached_property
    def item_weights(self) -> Floats:
        """The same in sums of sampling weights, if there are any."""
        weights = self.study.weights
        return self.item_counts if weights is None else self._count_items(weights)

    @property
    def _points(self) -> Ints:
        points = np.arange(self._highest + 1)
        return points if self.rule.penalties is None else np.append(points, 0)

    def _count_items(self, weights: Floats | None) -> Floats:
        n_items, n_categories = len(self.items), len(self._points)
        read = partial(self._read_items, slice(None))
        counts = self._person_rows(0, 1, read, n_items).count(n_categories, weights)[..., 0, :]
        if self._listed.any():
            rows, stratum = self._list.rows, self._side_and_booklet[self._listed]
            for person, item, category in self._list.blocks():
                cell = (category * 2 * len(self.presented) + stratum[person]) * n_items + item
                np.add.at(
                    counts.reshape(-1), cell, 1.0 if weights is None else weights[rows[person]]
                )
        return counts

    def _item_tables(self, anchor: Bools) -> Iterator[StratumTables]:
        study, points, n_items = self.study, self._points, len(anchor)
        levels = self._levels(anchor, self._highest)
        shift = int(self._adds_studied) - anchor.astype(int)
        step = max(1, _TABLE_CELLS // (len(points) * 2 * len(self.presented) * len(levels.scores)))
        for start in range(0, n_items, step):
            items, n_columns = slice(start, start + step), min(step, n_items - start)
            read = partial(self._read_items, items)
            rows = self._person_rows(levels.of_persons, len(levels.scores), read, n_columns)
            singles = None
            if levels.listed:
                shape = (len(points), *rows.strata, n_columns)
                singles = self._single_responses(
                    self._list.blocks(items), levels, shift, shape, start
                )
            # One item's score is too little to move a person out of a band.
            row_shift = shift[items] if levels.width == 1 else np.zeros(n_columns, dtype=int)
            columns = StudiedColumns(items, anchor, self.presented, study.step_points[items])
            yield StratumTables(
                study, columns, rows, singles, points, row_shift, levels.scores,
                self.answered[:, items],
            )  # fmt: skip

    def _bundle_tables(self, members: Bools, anchor: Bools) -> StratumTables:
        study = self.study
        answered = self._sum(self.rows, members, lambda block: block >= 0)
        # Outside a booklet, only a sum over the whole bundle is comparable with others.
        scored = (answered > 0) & (~self.irregular | (answered == members.sum()))
        step_points = max(np.gcd.reduce(study.step_points[members]), 1)
        earned = self._sum(self.rows, members * study.step_points // step_points, self._earned)
        codes = np.full((len(study.group), 1), -1, dtype=np.int32)
        codes[self.rows, 0] = np.where(scored, earned, -1)
        points = np.arange(codes.max(initial=1) + 1)
        levels = self._levels(anchor | members if self._adds_studied else anchor & ~members, 0)
        rows = self._person_rows(levels.of_persons, len(levels.scores), codes.__getitem__, 1)
        singles, no_shift = None, np.zeros(len(members), dtype=int)
        if levels.listed:
            person = np.flatnonzero(scored[self._listed])
            block = ResponseBlock(person, np.zeros_like(person), earned[self._listed][person])
            shape = (len(points), *rows.strata, 1)
            singles = self._single_responses([block], levels, no_shift, shape, 0)
        columns = StudiedColumns(members, anchor, self.presented, np.array([step_points]))
        respondents = np.bincount(self.side[answered > 0], minlength=2)[:, None]
        return StratumTables(
            study, columns, rows, singles, points, no_shift[:1], levels.scores, respondents
        )

    def _person_rows(
        self, level: Ints | int, n_levels: int, read: Callable[[Ints], Ints], n_columns: int
    ) -> WholeRows:
        stratum = self._side_and_booklet[self._whole] * n_levels + level
        strata = (2, len(self.presented), n_levels)
        rows = self.rows[self._whole]
        return WholeRows(rows, stratum, strata, read, n_columns, self.study.complete)

    def _single_responses(
        self,
        blocks: Iterable[ResponseBlock],
        levels: _Levels,
        shift: Ints,
        shape: tuple[int, ...],
        first_item: int,
    ) -> SingleResponses:
        assert levels.listed is not None
        first_stratum = self._side_and_booklet[self._listed] * len(levels.scores)
        n_strata, n_columns = prod(shape[1:-1]), shape[-1]
        rows, cells = [np.zeros(0, np.int32)], [np.zeros(0, np.int32)]
        for block in blocks:
            score = levels.listed.of(block, shift)
            matched = ~np.isnan(score)
            level = np.where(matched, (score - levels.lowest) / levels.width, 0).astype(np.intp)
            stratum = first_stratum[block.person] + level
            cell = (block.category * n_strata + stratum) * n_columns + block.item - first_item
            rows.append(self._list.rows[block.person[matched]].astype(np.int32))
            cells.append(cell[matched].astype(np.int32))
        return SingleResponses(np.concatenate(rows), np.concatenate(cells), shape)

    @cached_property
    def _list(self) -> ResponseList:
        return ResponseList(self.rows[self._listed], self._categories)

    @cached_property
    def _easiness(self) -> Floats:
        if not self.irregular.any():
            return np.zeros(len(self.items))
        size, mean, _ = moments(self.item_counts.sum(axis=(1, 2)), self._points)
        return special.logit((size * mean + 0.5) / (size * self.study.responses.max_scores + 1))

    def _levels(self, summed: Bools, room: int) -> _Levels:
        """Match on the sum of some items, leaving `room` to add a studied item's score."""
        if not self._internal:
            return self._external_levels
        max_scores = self.study.responses.max_scores
        sums = self._sum(self.rows[self._whole], summed, self._earned)
        longest = ceil((self.presented * summed @ max_scores).max())
        listed, lowest, width = None, 0, 1
        if self._listed.any():
            listed = MatchingScores(
                self._list, self.category_values, self.irregular[self._listed], summed,
                max_scores, self.presented[-1], self._easiness,
            )  # fmt: skip
            if self.rule.penalties is not None:
                lowest = floor(min(listed.earned.min(), 0)) - 1
        if longest > max(_MOST_UNBANDED_POINTS, self._smaller_group):
            n_bands = self._smaller_group // (2 if self.rule.needs_both_groups else 1)
            width = ceil(longest / np.clip(n_bands, 20, _MOST_BANDS))
            sums //= width
        scores = np.arange(lowest, longest + room + 1, width) + (width - 1) / 2
        return _Levels(scores, sums, lowest, width, listed)

    @cached_property
    def _external_levels(self) -> _Levels:
        assert self.study.matching_score is not None
        score = np.asarray(self.study.responses.values(self.study.matching_score), dtype=float)
        distinct, level, sizes = np.unique(
            score[self.rows], return_inverse=True, return_counts=True
        )
        if not self.rule.needs_both_groups:
            most = _MOST_UNBANDED_EXTERNAL_SCORES
        elif len(distinct) <= _MOST_BANDS and not (distinct % 1).any():
            most = len(distinct)
        else:
            most = int(np.clip(self._smaller_group // 5, 10, _MOST_BANDS))
        if len(distinct) <= most:
            return _Levels(distinct, level)
        middle_rank = np.cumsum(sizes) - sizes / 2
        band = np.unique(middle_rank * most // len(level), return_inverse=True)[1]
        return _Levels(np.bincount(band, distinct * sizes) / np.bincount(band, sizes), band[level])

    def _earned(self, block: Cells) -> Cells:
        return block if self.study.complete else block * (block > 0)

    def _sum(self, rows: Ints, weights: Numbers, value: Callable[[Cells], Cells]) -> Ints:
        """Sum the `value` of each response in `rows`, with whole `weights` (items,)."""
        scores, weights = self.study.responses.stored_scores, weights.astype(np.float32)
        sums = np.empty(len(rows), dtype=np.intp)
        for run, block in blocks(scores, persons=rows):
            sums[run] = value(block).astype(np.float32) @ weights
        return sums

    @cached_property
    def _categories(self) -> Cells:
        """The scores (persons, items); under penalties, no answer is the last category."""
        responses = self.study.responses
        scores = responses.stored_scores
        if self.rule.penalties is None:
            return scores
        no_answer = (scores == 0) & (responses.stored_states != np.int8(State.ANSWERED))
        return scores + no_answer * np.int8(self._highest + 1)

    def _read_items(self, items: slice, rows: Ints) -> Ints:
        return self._categories[rows, items]
