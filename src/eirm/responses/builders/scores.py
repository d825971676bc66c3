"""Reading cells that hold scores."""

from collections.abc import Mapping
from itertools import pairwise

import numpy as np
import pandas as pd

from eirm.arrays import Bools, Ints
from eirm.errors import DataError, OptionError, listing, warn
from eirm.numerics.cells import Cells, subset
from eirm.responses.builders.cells import ABSENT, RawCells
from eirm.responses.coding import ResponseCoding
from eirm.responses.labels import Names, spelling
from eirm.responses.numbering import check_test_order
from eirm.responses.states import BYTES, State, occurring, recode

# Skipped scores times the responses above them, from which one item's gap is no chance.
_BEYOND_GAP = 6


def stated_scores(cells: RawCells) -> Ints:
    """Read max_score: one number, one per item, or a mapping. Return (items,), 0 if not stated."""
    max_score, items = cells.declared.max_score, cells.items
    stated, places = np.zeros(len(items), dtype=int), np.arange(len(items))
    if max_score is None:
        return stated
    if isinstance(max_score, Mapping | pd.Series):
        places = np.array([*map(Names(items, "item").position, dict(max_score))], dtype=np.intp)
        max_score = list(dict(max_score).values())
    elif np.ndim(max_score):
        check_test_order(items, "Give max_score= as a mapping of items to scores.")
    given = np.asarray(max_score)
    if given.shape not in ((), places.shape) or not np.isin(given, np.arange(1, 128)).all():
        raise OptionError("max_score= takes a whole number from 1 to 127, or one for each item.")
    stated[places] = given
    return stated


def read_scores(cells: RawCells, stated: Ints) -> tuple[Cells, Ints, ResponseCoding]:
    """Return the codes (persons, items), highest scores (items,) and coding of scored cells."""
    states = cells.declared.states()
    if cells.declared.key is not None:
        # Beside options 1 to 5, a 0 stands for no answer only on the keyed items.
        states.pop("0", None)
    ends = {cells.tokens.min(), cells.tokens.max()}
    tokens = sorted(ends) if ends <= {0, 1} else occurring(cells.tokens)
    labels = {int(token): cells.vocabulary.label(token) for token in tokens if token != ABSENT}
    answers = {token: label for token, label in labels.items() if label not in states}
    if cells.declared.coding is None:
        orders = [[x for x in o if spelling(x) not in states] for o in cells.vocabulary.orders]
        coding = ResponseCoding.infer(answers.values(), orders)
    else:
        coding = ResponseCoding.stated(cells.declared.coding)
    table = BYTES.copy()
    table[ABSENT] = -State.NOT_PRESENTED
    for token, label in labels.items():
        score = -states[label] if label in states else coding.score(label)
        if score is None or score > 127:
            raise cells.undeclared(
                cells.tokens == token,
                "scores are whole numbers from 0 to 127, so pass key= if these are options, "
                "coding= if they are labels of scores, or items= if the column is no item",
            )
        table[token] = score
    codes = recode(cells.tokens, table)
    used = sorted({int(table[token]) for token in answers})
    highest = np.maximum(stated, 1)
    if max(used, default=0) > 1:
        highest = np.maximum(highest, codes.max(axis=0))
        _check_scale(cells, codes, used, highest, stated, labelled=bool(coding.labels))
    for code in labels.keys() - answers.keys():
        if 1 < code <= highest.max() and not coding.labels:
            certain = (stated > 0) & (not np.isscalar(cells.declared.max_score))
            codes = _restore_scores(cells, codes, code, highest, certain)
    return codes, highest, coding


def _check_scale(
    cells: RawCells, codes: Cells, used: list[int], highest: Ints, stated: Ints, labelled: bool
) -> None:
    """Refuse scores above the stated highest, and numbers that may be codes for no answer."""
    limit, free, top = np.where(stated, stated, 127), stated == 0, highest.argmax()
    if free.any() and not labelled:
        unstated = subset(codes, None, None if free.all() else np.flatnonzero(free))
        limit[free] = _below_gaps(unstated, highest[free], used)
    if (highest > limit).any():
        raise cells.undeclared(codes > limit, "or give max_score= if it is a score")
    # A pattern or a range may have taken a column of totals for an item.
    points = np.maximum(codes[:500], 0)
    telling = free[top] and len(highest) > 2 and np.count_nonzero(points[:, top] > 1) >= 10
    if telling and np.array_equal(points.sum(axis=1) / 2, points[:, top]):
        total = cells.items[top]
        raise DataError(f"{total!r} is the sum of the other items. Leave it out of items=.")
    if used[0] > 0 and free.all() and not labelled:
        warn(
            f"The responses are {listing(used)}, with no 0, and are read as scores. Pass key= "
            "if they are options, or max_score= to confirm them."
        )


def _below_gaps(codes: Cells, highest: Ints, used: list[int]) -> Ints:
    """Return (items,) the highest score before a gap, such as the 1 of 0, 1, 9."""
    occurs = np.zeros((codes.shape[1], used[-1] + 1), dtype=bool)
    for score in used:
        occurs[:, score] = (codes[:1000] == score).any(axis=0)
        unseen = ~occurs[:, score] & (highest >= score)  # only these need all their rows read
        occurs[unseen, score] = (subset(codes, None, np.flatnonzero(unseen)) == score).any(axis=0)
    in_test = pairwise(np.flatnonzero(occurs.any(axis=0)))
    limit = np.full(len(occurs), next((low for low, high in in_test if high > low + 1), 127))
    for item, row in enumerate(occurs):
        scores = np.flatnonzero(row)
        if row[0] and len(np.unique(np.diff(scores))) == 1:
            continue  # equal steps from zero, as on a right-or-wrong item that is worth two points
        for low, high in pairwise(scores):
            # On one item a rare score may be absent by chance, unless many lie beyond it.
            if high > low + 1 and (high - low - 1) * (codes[:, item] >= high).sum() >= _BEYOND_GAP:
                limit[item] = min(limit[item], low)
    return limit


def _restore_scores(
    cells: RawCells, codes: Cells, code: int, highest: Ints, certain: Bools
) -> Cells:
    """Read a declared code as a score where it is one for `certain`, and refuse it if in doubt."""
    clash = (cells.tokens == code) & (highest >= code)
    if (clash & ~certain).any():
        raise DataError(
            f"A code for no answer may be a score: {cells.point_at(clash & ~certain)}. Recode it, "
            "or name the items on which it is a score, as in max_score={'essay': 10}."
        )
    return codes + clash * (code - codes)
