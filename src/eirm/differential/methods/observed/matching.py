"""Matching persons of two groups on an observed score, within booklets."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from scipy import special

from eirm.arrays import Bools, Floats, Ints
from eirm.differential.interface import Studied
from eirm.differential.methods.observed.booklets import (
    FEWEST_MATCHING_ITEMS,
    Equating,
    find_booklets,
    one_booklet,
)
from eirm.differential.methods.observed.strata import StratifiedResponses, StratumTables, moments
from eirm.differential.study import Study, person_blocks
from eirm.responses import State

_MOST_WHOLE_SCORES = 200
_MOST_UNBANDED_SCORES = 2000
_TABLE_CELLS = 1 << 20


@dataclass(frozen=True)
class MatchingRule:
    """How a method matches.

    Attributes
    ----------
    includes_studied
        Whether the studied score is part of the matching score.
    bands
        Whether an external score needs levels wide enough to hold both groups.
    splits_omits
        Whether a zero for no answer is a category of its own, the last one.
    """

    includes_studied: bool = True
    bands: bool = True
    splits_omits: bool = False


class GroupPair:
    """The reference and one focal group, on the items that both met."""

    def __init__(
        self, study: Study, focal: int, rule: MatchingRule, by_booklet: bool = True
    ) -> None:
        self.study, self.rule, self.groups = study, rule, [0, focal]
        self.rows = np.flatnonzero((study.group == 0) | (study.group == focal))
        self.side = (study.group[self.rows] > 0).astype(np.intp)
        self.items = study.administered[focal - 1]
        self.booklet, self.presented, self.pooled = (
            find_booklets(study, self.rows, self.items)
            if by_booklet and not study.complete
            else one_booklet(len(self.rows), self.items)
        )
        self._internal = study.matching_score is None
        self._adds_studied = rule.includes_studied and self._internal

    def tables(self, studied: Studied, anchor: Bools) -> Iterator[StratumTables]:
        """Yield the tables of all the studied, in order and in pieces of bounded size."""
        if studied.kind == "item":
            yield from self._item_tables(studied.members, anchor)
        else:
            yield from (self._bundle_tables(row, anchor) for row in studied.members & self.items)

    @cached_property
    def item_counts(self) -> Floats:
        """Persons with each score on each item, (categories, 2, booklets, items)."""
        return self._count_items(None)

    @cached_property
    def item_weights(self) -> Floats:
        """The same in sums of sampling weights, if there are any."""
        weights = self.study.weights
        return self.item_counts if weights is None else self._count_items(weights)

    def _count_items(self, weights: Floats | None) -> Floats:
        scores = self.study.responses.scores
        cells = self._cells(0, 1, scores.__getitem__, scores.shape[1])
        return cells.count(int(self.study.responses.max_scores.max()) + 1, weights)[..., 0, :]

    def _item_tables(self, members: Bools, anchor: Bools) -> Iterator[StratumTables]:
        highest = int(self.study.responses.max_scores.max())
        points = np.array([*range(highest + 1)] + [0] * self.rule.splits_omits)
        level, scores = self._levels(anchor, highest)
        shift = self._adds_studied - anchor.astype(int)
        step = max(1, _TABLE_CELLS // (len(points) * 2 * len(self.presented) * len(scores)))
        for start in range(0, len(anchor), step):
            columns = slice(start, start + step)
            read = partial(self._read_items, columns, highest + 1)
            cells = self._cells(level, len(scores), read, len(shift[columns]))
            answered = self.study.answered[self.groups, columns]
            yield self._tables(
                "item", cells, points, shift[columns], scores, members[columns], anchor, answered
            )

    def _bundle_tables(self, members: Bools, anchor: Bools) -> StratumTables:
        answered = self._sum(members, lambda block: block >= 0)
        # Outside a booklet, only a sum over the whole bundle is comparable with others.
        scored = (answered > 0) & (~self.pooled | (answered == members.sum()))
        codes = np.full((len(self.study.group), 1), -1, dtype=np.int32)
        codes[self.rows, 0] = np.where(scored, self._sum(members, self._earned), -1)
        points = np.arange(codes.max(initial=1) + 1)
        room = self.study.responses.max_scores[members].sum(dtype=int)
        level, scores = self._levels(anchor & ~members, max(room, 1))
        cells = self._cells(level, len(scores), codes.__getitem__, 1)
        respondents = np.bincount(self.side[answered > 0], minlength=2)[:, None]
        shift = np.array([int(self._adds_studied)])
        return self._tables(
            "bundle", cells, points, shift, scores, members[None], anchor, respondents
        )

    def _tables(
        self,
        kind: str,
        cells: StratifiedResponses,
        points: Ints,
        shift: Ints,
        scores: Floats,
        members: Bools,
        anchor: Bools,
        respondents: Ints,
    ) -> StratumTables:
        matching, equated = anchor & ~members, None
        long_enough = (self.presented @ matching.T >= FEWEST_MATCHING_ITEMS) | (not self._internal)
        if self._internal and self.pooled.any():
            summed = matching | (members & self._adds_studied)
            levels = Equating(self.study, summed, self.presented[-1], self._easiness)
            pool = cells.of(self.pooled)
            equated = replace(
                pool, stratum=pool.stratum // len(scores) * len(scores), levels=levels
            )
            cells = cells.of(~self.pooled)
        return StratumTables(
            self.study, kind, cells, equated, points, shift, scores, members, matching,
            self.presented, long_enough, respondents,
        )  # fmt: skip

    @cached_property
    def _easiness(self) -> Floats:
        counts = self.item_counts.sum(axis=(1, 2))
        size, mean, _ = moments(counts, np.arange(len(counts)))
        return special.logit((size * mean + 0.5) / (size * self.study.responses.max_scores + 1))

    def _cells(
        self, level: Ints | int, n_levels: int, read: Callable[[Ints], Ints], n_columns: int
    ) -> StratifiedResponses:
        strata = (2, len(self.presented), n_levels)
        stratum = (self.side * strata[1] + self.booklet) * n_levels + level
        return StratifiedResponses(self.rows, stratum, strata, read, n_columns, self.study.complete)

    def _levels(self, items: Bools, room: int) -> tuple[Ints, Floats]:
        """Return each person's level and each level's score, with `room` empty levels on top."""
        if not self._internal:
            return self._external_levels
        level = self._sum(items, self._earned)
        longest = (self.presented * items @ self.study.responses.max_scores).max()
        return level, np.arange(max(level.max(), np.ceil(longest)) + room + 1.0)

    @cached_property
    def _external_levels(self) -> tuple[Ints, Floats]:
        assert self.study.matching_score is not None
        score = np.asarray(self.study.responses.values(self.study.matching_score), dtype=float)
        distinct, level, sizes = np.unique(
            score[self.rows], return_inverse=True, return_counts=True
        )
        most = _MOST_UNBANDED_SCORES
        if self.rule.bands:
            whole = len(distinct) <= _MOST_WHOLE_SCORES and not (distinct % 1).any()
            smaller = self.study.sizes[self.groups].min()
            most = len(distinct) if whole else int(np.clip(smaller // 5, 10, _MOST_WHOLE_SCORES))
        if len(distinct) <= most:
            return level, distinct
        middle_rank = np.cumsum(sizes) - sizes / 2
        band = np.unique(middle_rank * most // len(level), return_inverse=True)[1]
        return band[level], np.bincount(band, distinct * sizes) / np.bincount(band, sizes)

    def _earned(self, block: Ints) -> Ints:
        return block if self.study.complete else block * (block > 0)

    def _sum(self, items: Bools, value: Callable[[Ints], Ints]) -> Ints:
        scores, chosen = self.study.responses.scores, items.astype(np.float32)
        sums = np.empty(len(self.rows), dtype=np.intp)
        for block in person_blocks(len(sums), len(items)):
            sums[block] = value(scores.take(self.rows[block], axis=0)).astype(np.float32) @ chosen
        return sums

    def _read_items(self, columns: slice, omitted: int, rows: Ints) -> Ints:
        responses = self.study.responses
        codes = responses.scores[rows, columns]
        if self.rule.splits_omits:
            codes[(codes == 0) & (responses.states[rows, columns] != State.ANSWERED)] = omitted
        return codes
