"""Matching persons of two groups on an observed score, within booklets."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import pandas as pd

from eirm.arrays import Bools, Floats, Ints
from eirm.differential.method import Studied
from eirm.differential.strata import Cells, Tables
from eirm.differential.study import Study, person_blocks
from eirm.responses import State

FEWEST_MATCHING_ITEMS = 3
SMALLEST_BOOKLET = 10
_MOST_BOOKLETS = 1000
_MOST_WHOLE_SCORES = 200
_MOST_UNBANDED_SCORES = 2000
_TABLE_CELLS = 1 << 20


@dataclass(frozen=True)
class Rule:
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


def _patterns(scores: Ints, rows: Ints, items: Bools) -> Ints:
    """Number the patterns of `items` with a scored response, (rows,)."""
    n_bytes = -(-len(items) // 8)
    packed = np.zeros((len(rows), -(-n_bytes // 4) * 4), dtype=np.uint8)
    for block in person_blocks(len(rows), len(items)):
        packed[block, :n_bytes] = np.packbits((scores[rows[block]] >= 0) & items, axis=1)
    pattern = np.zeros(len(rows), dtype=np.int64)
    for word in packed.view(np.uint32).T:
        pattern = pd.factorize((pattern << 32) | word)[0]
    return pattern


class Pair:
    """The reference and one focal group, on the items that both met.

    Sums are comparable only over the same items, so each pattern of answered items is a booklet
    of its own, unless `by_booklet` is false. `rows` are the persons of `everybody` whose booklet is
    common enough and holds both groups.
    """

    def __init__(self, study: Study, focal: int, rule: Rule, by_booklet: bool = True) -> None:
        self.study, self.rule, self.groups = study, rule, [0, focal]
        self.everybody = rows = np.flatnonzero((study.group == 0) | (study.group == focal))
        self.items = study.administered[focal - 1]
        self.presented, self.booklet = self.items[None], np.zeros(len(rows), dtype=np.intp)
        if by_booklet and not study.complete:
            pattern = _patterns(study.responses.scores, rows, self.items)
            sizes, in_focal = np.bincount(pattern), np.bincount(pattern, study.group[rows] > 0)
            common = sizes >= max(SMALLEST_BOOKLET, len(rows) / _MOST_BOOKLETS)
            kept = (common & (in_focal > 0) & (in_focal < sizes))[pattern]
            rows = rows[kept]
            _, first, self.booklet = np.unique(
                pattern[kept], return_index=True, return_inverse=True
            )
            if len(rows):
                self.presented = (study.responses.scores[rows[first]] >= 0) & self.items
        self.rows, self.side = rows, (study.group[rows] > 0).astype(np.intp)

    def tables(self, studied: Studied, anchor: Bools) -> Iterator[Tables]:
        """Yield the tables of all the studied, in order and in pieces of bounded size."""
        if studied.kind == "item":
            yield from self._item_tables(studied.members, anchor)
        else:
            yield from (
                self._bundle_tables(members, anchor) for members in studied.members & self.items
            )

    @cached_property
    def item_counts(self) -> Floats:
        """Persons with each score on each item, (categories, 2, booklets, items)."""
        scores = self.study.responses.scores
        cells = self._cells(0, 1, scores.__getitem__, scores.shape[1])
        return cells.count(int(self.study.responses.max_scores.max()) + 1, None)[..., 0, :]

    def _item_tables(self, members: Bools, anchor: Bools) -> Iterator[Tables]:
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

    def _bundle_tables(self, members: Bools, anchor: Bools) -> Tables:
        responses, rows = self.study.responses, self.everybody
        codes = np.full((len(responses.scores), 1), -1, dtype=np.int32)
        met = self._sum(rows, members, lambda block: block >= 0) > 0
        codes[rows, 0] = np.where(met, self._sum(rows, members, self._earned), -1)
        highest = int(codes.max(initial=1))
        level, scores = self._levels(anchor & ~members, highest)
        cells = self._cells(level, len(scores), codes.__getitem__, 1)
        answered = np.bincount(self.study.group[rows[met]] > 0, minlength=2)[:, None]
        shift = np.array([self._adds_studied])
        points = np.arange(highest + 1)
        return self._tables("bundle", cells, points, shift, scores, members[None], anchor, answered)

    def _tables(
        self,
        kind: str,
        cells: Cells,
        points: Ints,
        shift: Ints,
        scores: Floats,
        members: Bools,
        anchor: Bools,
        respondents: Ints,
    ) -> Tables:
        matching = anchor & ~members
        length = self.presented.astype(float) @ matching.T
        long_enough = (length >= FEWEST_MATCHING_ITEMS) | (self.study.matching_score is not None)
        return Tables(
            self.study, kind, cells, points, shift, scores, members, matching, self.presented,
            long_enough, respondents,
        )  # fmt: skip

    @property
    def _adds_studied(self) -> int:
        return int(self.rule.includes_studied and self.study.matching_score is None)

    def _cells(
        self, level: Ints | int, n_levels: int, read: Callable[[Ints], Ints], n_columns: int
    ) -> Cells:
        strata = (2, len(self.presented), n_levels)
        stratum = (self.side * strata[1] + self.booklet) * n_levels + level
        return Cells(self.rows, stratum, strata, read, n_columns, self.study.complete)

    def _levels(self, items: Bools, room: int) -> tuple[Ints, Floats]:
        """Return each person's level and each level's score, with `room` empty levels on top."""
        if self.study.matching_score is not None:
            return self._external_levels
        level = self._sum(self.rows, items, self._earned)
        return level, np.arange(level.max(initial=0) + room + 1.0)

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
            return level, distinct if len(distinct) else np.zeros(1)
        middle_rank = np.cumsum(sizes) - sizes / 2
        band = np.unique(middle_rank * most // len(level), return_inverse=True)[1]
        return band[level], np.bincount(band, distinct * sizes) / np.bincount(band, sizes)

    def _earned(self, block: Ints) -> Ints:
        return block if self.study.complete else block * (block > 0)

    def _sum(self, rows: Ints, items: Bools, value: Callable[[Ints], Ints]) -> Ints:
        scores, chosen = self.study.responses.scores, items.astype(np.float32)
        sums = np.empty(len(rows), dtype=np.intp)
        for block in person_blocks(len(rows), len(items)):
            sums[block] = value(scores.take(rows[block], axis=0)).astype(np.float32) @ chosen
        return sums

    def _read_items(self, columns: slice, omitted: int, rows: Ints) -> Ints:
        responses = self.study.responses
        codes = responses.scores[rows, columns]
        if self.rule.splits_omits:
            codes[(codes == 0) & (responses.states[rows, columns] != State.ANSWERED)] = omitted
        return codes
