"""Reading cells that hold scores."""

from typing import Any

import numpy as np
import pandas as pd

from eirm.arrays import Ints
from eirm.errors import DataError, OptionError, listing, warn
from eirm.responses.builders.cells import ABSENT, Cells
from eirm.responses.builders.declarations import DECLARE, Scoring
from eirm.responses.coding import ResponseCoding
from eirm.responses.labels import Names, spelling
from eirm.responses.states import BYTES, State, occurring, recode


def stated_scores(max_score: Any, items: pd.Index) -> Ints:
    """Read one highest score, one per item, or a mapping. Return (items,), 0 where not stated."""
    stated = np.zeros(len(items), dtype=int)
    if max_score is None:
        return stated
    places = np.arange(len(items))
    if hasattr(max_score, "items"):
        places = np.array([*map(Names(items, "item").position, dict(max_score))], dtype=np.intp)
        max_score = list(dict(max_score).values())
    given = np.asarray(max_score)
    if given.shape not in ((), places.shape) or not np.isin(given, np.arange(1, 128)).all():
        raise OptionError("max_score= takes a whole number from 1 to 127, or one for each item.")
    stated[places] = given
    return stated


def read_scores(cells: Cells, scoring: Scoring, stated: Ints) -> tuple[Ints, Ints, ResponseCoding]:
    """Return the codes (persons, items), highest scores (items,) and coding of scored cells."""
    states = scoring.states()
    if scoring.key is not None:
        # Beside options 1 to 5, a 0 stands for no answer only on the keyed items.
        states.pop("0", None)
    binary = cells.tokens.view(np.uint8).max() <= 1
    tokens = sorted({cells.tokens.min(), cells.tokens.max()}) if binary else occurring(cells.tokens)
    labels = {int(token): cells.vocabulary.label(token) for token in tokens if token != ABSENT}
    answers = {token: label for token, label in labels.items() if label not in states}
    if scoring.coding is None:
        orders = [
            [x for x in order if spelling(x) not in states] for order in cells.vocabulary.orders
        ]
        coding = ResponseCoding.infer(answers.values(), orders)
    else:
        coding = ResponseCoding.stated(scoring.coding)
    table = BYTES.copy()
    table[ABSENT] = -State.NOT_PRESENTED
    for token, label in labels.items():
        score = -states[label] if label in states else coding.score(label)
        if score is None or score > 127:
            raise DataError(
                f"Undeclared code {cells.point_at(cells.tokens == token)}. Scores are whole "
                f"numbers from 0 to 127. {DECLARE}; pass key= if these are options, coding= if "
                "they are labels of scores, or items= if the column is no item."
            )
        table[token] = score
    codes = recode(cells.tokens, table)
    highest = _highest(cells, codes, sorted({int(table[t]) for t in answers}), stated)
    for code in labels.keys() - answers.keys():
        if 1 < code <= highest.max() and not coding.labels:
            certain = (stated > 0) & (not np.isscalar(scoring.max_score))
            _restore_scores(cells, codes, code, highest, certain)
    return codes, highest, coding


def _highest(cells: Cells, codes: Ints, used: list[int], stated: Ints) -> Ints:
    """Return each item's highest score, refusing numbers that look like missing codes."""
    if not used or used[-1] <= 1:
        return np.maximum(stated, 1)
    highest = np.maximum(codes.max(axis=0), 1).astype(int)
    limit = np.where(stated, stated, _believable(codes, highest, stated == 0))
    if (highest > limit).any():
        raise DataError(
            f"Undeclared code {cells.point_at(codes > limit)}. {DECLARE}, or give max_score= if it "
            "is a score."
        )
    if not stated[highest.argmax()]:
        _refuse_total(codes[:500], int(highest.argmax()), cells.items)
    if used[0] > 0 and not stated.any():
        warn(
            f"The responses are {listing(used)}, with no 0, and are read as scores. Pass key= "
            "if they are options, or max_score= to confirm them."
        )
    return np.where(stated, stated, highest)


def _refuse_total(codes: Ints, item: int, items: pd.Index) -> None:
    """Refuse a column of totals that a pattern or a range took for an item."""
    points = np.maximum(codes, 0)
    own = points[:, item].astype(int)
    enough = len(items) > 2 and np.count_nonzero(own > 1) >= 10
    if enough and np.array_equal(own, points.sum(axis=1) - own):
        raise DataError(f"{items[item]!r} is the sum of the other items. Leave it out of items=.")


def _believable(codes: Ints, highest: Ints, unstated: Any) -> Ints:
    """Return (items,) the highest number that is no missing code, as the 9 of 0, 1, 9 is."""
    doubtful = np.flatnonzero(unstated & (highest > 5))
    if not len(doubtful):
        return highest
    used = [score for score in occurring(codes.compress(unstated, axis=1)).tolist() if score >= 0]
    gaps = [high for low, high in zip([0, *used], used, strict=False) if high > max(low + 1, 5)]
    limit = np.minimum(highest, min(gaps, default=128) - 1)
    for item in doubtful:
        # An essay's scores fill the gap in the whole test, but not in a 0/1 item beside it.
        own = set(occurring(codes[:, item].copy()).tolist())
        if own >= {0, 1} and not own & {3, 4, 5}:
            limit[item] = 5
    return limit


def _restore_scores(cells: Cells, codes: Ints, code: int, highest: Ints, certain: Any) -> None:
    """Read a declared code as a score where it is one for `certain`, and refuse it if in doubt."""
    clash = (cells.tokens == code) & (highest >= code)
    if (clash & ~certain).any():
        raise DataError(
            f"A code for no answer may be a score: {cells.point_at(clash & ~certain)}. Recode it, "
            "or name the items on which it is a score, as in max_score={'essay': 10}."
        )
    codes[clash] = code
