"""Matching scores that are worked out for each response: equated scores and formula scores."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse

from eirm.arrays import Bools, Floats, Ints
from eirm.differential.methods.observed.strata import FEWEST_MATCHING_ITEMS, ratio
from eirm.numerics.cells import Cells, given_responses

_BLOCK_RESPONSES = 1 << 15


class ResponseBlock(NamedTuple):
    """Some responses: each one's person among those listed, its item and its category."""

    person: Ints
    item: Ints
    category: Ints


class ResponseList:
    """The responses in some `rows` of `categories` (persons, items), sorted by item."""

    def __init__(self, rows: Ints, categories: Cells) -> None:
        self.rows, self._by_item = rows, given_responses(categories, rows).tocsc()

    def blocks(self, items: slice = slice(None)) -> Iterator[ResponseBlock]:
        """Yield the responses to a run of items, in pieces that stay in cache."""
        matrix = self._by_item
        first, last, _ = items.indices(matrix.shape[1])
        starts = matrix.indptr[first : last + 1]
        for start in range(starts[0], starts[-1], _BLOCK_RESPONSES):
            stop = min(start + _BLOCK_RESPONSES, starts[-1])
            item = np.repeat(np.arange(first, last), np.diff(np.clip(starts, start, stop)))
            person = matrix.indices[start:stop].astype(np.intp)
            yield ResponseBlock(person, item, matrix.data[start:stop].astype(np.intp))

    def sum_answered(self, values: Floats) -> Floats:
        """Sum `values` (k, items) over the items that each person answered, (k, persons)."""
        return np.ascontiguousarray((self._with_data(np.ones(self._by_item.nnz)) @ values.T).T)

    def sum_earned(self, values: Floats) -> Floats:
        """Sum `values` (categories, items) over each person's responses, (persons,)."""
        sums = np.zeros(len(self.rows))
        for category in np.flatnonzero(values.any(axis=1)).tolist():
            sums += self._with_data((self._by_item.data == category) * 1.0) @ values[category]
        return sums

    def _with_data(self, data: Floats) -> sparse.csc_array:
        matrix = self._by_item
        return sparse.csc_array((data, matrix.indices, matrix.indptr), matrix.shape)


class MatchingScores:
    """The rounded score of listed persons on the `summed` items, give or take the studied one.

    For an `irregular` person, who answered a set of items of their own, the share of points is
    moved in logits by how much harder than usual those items are, and put on the scale of the
    average test length of such persons.

    Parameters
    ----------
    values : (categories, items)
        What each response adds to the score.
    irregular : (listed persons,)
    summed, max_scores, presented, easiness : (items,)
        The last two are the share of the irregular persons who answered each item, and the logit
        of its mean share of points.
    """

    def __init__(
        self,
        listed: ResponseList,
        values: Floats,
        irregular: Bools,
        summed: Bools,
        max_scores: Ints,
        presented: Floats,
        easiness: Floats,
    ) -> None:
        self._values, self._irregular = values, irregular
        self._max_scores, self._easiness = max_scores * 1.0, max_scores * easiness
        self._presented = presented
        self.earned = listed.sum_earned(values * summed)
        by_item = np.array([self._max_scores, self._easiness, np.ones(len(summed))]) * summed
        self._possible, self._total_easiness, self._n_answered = listed.sum_answered(by_item)
        self._length = (presented * summed) @ self._max_scores
        self._usual_easiness = (presented * summed) @ self._easiness

    def of(self, block: ResponseBlock, shift: Ints) -> Floats:
        """Return each response's score, or NaN if its person answered too few items.

        `shift` (items,) is 1 where the item's own response is to be added, -1 where taken off.
        """
        person, item, category = block
        earned = self.earned[person]
        if shift.any():
            earned += (self._values * shift).take(category * len(shift) + item)
        if self._irregular.all():
            earned = self._equated(earned, person, item, shift)
        elif self._irregular.any():
            equated = self._equated(earned, person, item, shift)
            earned = np.where(self._irregular[person], equated, earned)
        # Halves round up whatever the rounding error, so that the order of items does not matter.
        return np.floor(earned + 0.5 + 1e-9)

    def _equated(self, earned: Floats, person: Ints, item: Ints, shift: Ints) -> Floats:
        own_points, own_easiness = shift * self._max_scores, shift * self._easiness
        lengths = self._length + self._presented * own_points
        usual = ratio(self._usual_easiness + self._presented * own_easiness, lengths)
        possible, length = self._possible[person] + own_points[item], lengths[item]
        easier = ratio(self._total_easiness[person] + own_easiness[item], possible) - usual[item]
        earned = np.maximum(earned, 0)
        # The odds of a point, divided by exp(easier).
        share = ratio(earned, earned + (possible - earned) * np.exp(easier))
        enough = self._n_answered[person] + shift[item] >= FEWEST_MATCHING_ITEMS
        return np.where(enough & (2 * possible >= length - 1e-9), share * length, np.nan)
