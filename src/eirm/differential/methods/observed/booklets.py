"""Booklets, found from who answered what."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from eirm.arrays import Bools, Floats, Ints
from eirm.numerics.cells import Cells
from eirm.numerics.hashing import hash_rows

SMALLEST_BOOKLET = 50
_MOST_BOOKLETS = 500


class Booklets(NamedTuple):
    """Sums are comparable only over the same items, so each common pattern is a booklet.

    Attributes
    ----------
    booklet : (persons,)
    presented : (booklets, items)
        The share of a booklet's persons who answered each item: 0 or 1, except in the last if
        some persons are `irregular`.
    irregular : (persons,)
        Whose pattern is rare or found in one group only. They make up the last booklet.
    """

    booklet: Ints
    presented: Floats
    irregular: Bools


def one_booklet(n_persons: int, items: Bools) -> Booklets:
    """Put everybody together."""
    return Booklets(np.zeros(n_persons, np.intp), items[None] * 1.0, np.zeros(n_persons, bool))


def find_booklets(scores: Cells, rows: Ints, side: Ints, items: Bools) -> Booklets:
    """Group the persons `rows` by their `items` answered; `side` is 0 or 1 for their group."""
    pattern = _patterns(scores, rows, items)
    sizes, in_focal = np.bincount(pattern), np.bincount(pattern, side)
    common = sizes >= min(max(SMALLEST_BOOKLET, len(rows) / _MOST_BOOKLETS), len(rows))
    common &= (in_focal > 0) & (in_focal < sizes)
    n_irregular = np.bincount(side[~common[pattern]], minlength=2)
    mostly_irregular = 2 * n_irregular > np.bincount(side, minlength=2)
    if (mostly_irregular & (n_irregular[::-1] < SMALLEST_BOOKLET))[~mostly_irregular[::-1]].any():
        # Most of one group would have next to nobody to be matched with.
        common[:] = False
    example = np.empty(len(sizes), dtype=np.intp)
    example[pattern] = rows
    presented, irregular = (scores[example[common]] >= 0) * 1.0, ~common[pattern]
    if len(rare := rows[irregular]):
        answered = (scores.take(rare, axis=0) >= 0).sum(axis=0, dtype=np.uint32)
        presented = np.vstack([presented, answered / len(rare)])
    booklet = np.where(common, np.cumsum(common) - 1, common.sum())[pattern]
    return Booklets(booklet, presented * items, irregular)


def _patterns(scores: Cells, rows: Ints, items: Bools) -> Ints:
    """Number the patterns of `items` with a scored response, (rows,)."""
    return pd.factorize(hash_rows((scores >= 0) & items, np.arange(len(items)))[rows])[0]
