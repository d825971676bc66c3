"""Booklets, found from who answered what, and a matching score for persons who fit none."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from eirm.arrays import Bools, Floats, Ints
from eirm.differential.methods.observed.strata import ratio
from eirm.differential.study import Study, person_blocks

FEWEST_MATCHING_ITEMS = 3
SMALLEST_BOOKLET = 50
_MOST_BOOKLETS = 500


class Booklets(NamedTuple):
    """Sums are comparable only over the same items, so each common pattern is a booklet.

    Attributes
    ----------
    booklet : (persons,)
    presented : (booklets, items)
        The share of a booklet's persons who answered each item: 0 or 1, except in the pool.
    pooled : (persons,)
        Whose pattern is rare or found in one group only. They make up the last booklet.
    """

    booklet: Ints
    presented: Floats
    pooled: Bools


def one_booklet(n_persons: int, items: Bools) -> Booklets:
    """Put everybody together."""
    return Booklets(np.zeros(n_persons, np.intp), 1.0 * items[None], np.zeros(n_persons, bool))


def find_booklets(study: Study, rows: Ints, items: Bools) -> Booklets:
    """Group the persons `rows`, of the reference and one focal group, by their `items` answered."""
    scores = study.responses.scores
    pattern = _patterns(scores, rows, items)
    sizes, in_focal = np.bincount(pattern), np.bincount(pattern, study.group[rows] > 0)
    common = sizes >= min(max(SMALLEST_BOOKLET, len(rows) / _MOST_BOOKLETS), len(rows))
    common &= (in_focal > 0) & (in_focal < sizes)
    example = np.empty(len(sizes), dtype=np.intp)
    example[pattern] = rows
    presented, pooled = 1.0 * (scores[example[common]] >= 0), ~common[pattern]
    if len(rare := rows[pooled]):
        blocks = person_blocks(len(rare), len(items))
        answered = sum((scores[rare[block]] >= 0).sum(axis=0) for block in blocks)
        presented = np.vstack([presented, answered / len(rare)])
    booklet = np.where(common, np.cumsum(common) - 1, common.sum())[pattern]
    return Booklets(booklet, presented * items, pooled)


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


class Equating:
    """Matching scores for persons who each answered their own set of items.

    A person's share of points on the matching items they answered is moved, in logits, by how much
    harder than usual those items are, and put on the scale of the pool's average test length.

    Parameters
    ----------
    matching : (studied, items)
    presented, easiness : (items,)
        The share of the pool who answered each item, and the logit of its mean share of points.
    """

    def __init__(self, study: Study, matching: Bools, presented: Floats, easiness: Floats) -> None:
        self._scores, self._items = study.responses.scores, matching.T.astype(float)
        self._points = self._items * study.responses.max_scores[:, None]
        self._easiness = self._points * easiness[:, None]
        self._length = presented @ self._points
        self._usual = ratio(presented @ self._easiness, self._length)

    def __call__(self, rows: Ints) -> Ints:
        """Return (rows, studied) levels, or -1 for a person who answered too few items."""
        block = self._scores[rows]
        answered = (block >= 0).astype(float)
        earned, possible = (block * answered) @ self._items, answered @ self._points
        easier = ratio(answered @ self._easiness, possible) - self._usual
        share = special.expit(special.logit(ratio(earned, possible)) - easier)
        enough = (answered @ self._items >= FEWEST_MATCHING_ITEMS) & (2 * possible >= self._length)
        # Halves round up whatever the rounding error, so that the order of items does not matter.
        return np.where(enough, np.floor(share * self._length + 0.5 + 1e-9), -1).astype(np.intp)
