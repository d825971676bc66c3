"""Reading cells that hold scores."""

from typing import Any

import numpy as np
import pandas as pd

from eirm.arrays import Ints
from eirm.errors import DataError, OptionError, listing, warn
from eirm.responses.builders.cells import ABSENT, Cells
from eirm.responses.builders.declarations import DECLARE, Scoring
from eirm.responses.labels import Names
from eirm.responses.states import BYTES, State, occurring, recode

_WORDS = {
    **dict.fromkeys(("FALSE", "N", "NO", "INCORRECT", "WRONG"), 0),
    **dict.fromkeys(("TRUE", "Y", "YES", "CORRECT", "RIGHT"), 1),
}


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


def read_scores(cells: Cells, scoring: Scoring, stated: Ints) -> tuple[Ints, Ints]:
    """Return the codes (persons, items) and highest scores (items,) of cells that hold scores."""
    states = scoring.states()
    if scoring.key is not None:
        # Beside options 1 to 5, a 0 stands for no answer only on the keyed items.
        states.pop("0", None)
    binary = cells.tokens.view(np.uint8).max() <= 1
    tokens = [0, 1] if binary else occurring(cells.tokens).tolist()
    labels = {token: cells.vocabulary.label(token) for token in tokens if token != ABSENT}
    answers = {token: label for token, label in labels.items() if label not in states}
    named = _named_scores(answers, cells.vocabulary.orders, states)
    table = BYTES.copy()
    table[ABSENT] = -State.NOT_PRESENTED
    for token, label in labels.items():
        if label in states:
            table[token] = -states[label]
        elif label in named:
            table[token] = named[label]
        elif token < 0:
            raise DataError(
                f"Undeclared code {cells.point_at(cells.tokens == token)}. Scores are whole "
                f"numbers from 0. {DECLARE}; pass key= if these are options, or items= if the "
                "column is no item."
            )
    codes = recode(cells.tokens, table)
    highest = _highest(cells, codes, sorted({int(table[t]) for t in answers}), stated)
    for code in labels.keys() - answers.keys():
        if 1 < code <= highest.max():
            certain = (stated > 0) & (not np.isscalar(scoring.max_score))
            _restore_scores(cells, codes, code, highest, certain)
    return codes, highest


def _named_scores(
    answers: dict[int, str], orders: set[tuple[str, ...]], states: dict[str, State]
) -> dict[str, int]:
    """Return the score of each text label: its rank in an ordered column, or yes and no."""
    ranks: dict[str, int] = {}
    for order in orders:
        levels = [label for label in order if label not in states]
        for rank, label in enumerate(() if all(map(str.isdecimal, levels)) else levels):
            if ranks.setdefault(label, rank) != rank:
                raise DataError(f"The items rank {label!r} differently. Recode them as numbers.")
    words = {label: _WORDS[label] for label in answers.values() if label in _WORDS}
    # A lone "N" among numbers is more likely a code for "not reached" than a score.
    lone = len(set(words.values())) == 1 and max(answers) >= 0
    return ranks if lone else words | ranks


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
