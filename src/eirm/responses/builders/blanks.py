"""What blank cells mean: omitted, not reached or not presented."""

from dataclasses import replace
from typing import Any

import numpy as np

from eirm.arrays import Bools, Ints
from eirm.errors import DataError, listing, warn
from eirm.responses.builders.cells import ABSENT, Cells
from eirm.responses.builders.declarations import Scoring
from eirm.responses.labels import MISSING_TEXT
from eirm.responses.states import State

_FEWEST_PERSONS, _SAMPLE = 20, 2000


def check_blanks(cells: Cells, scoring: Scoring) -> Cells:
    """Keep a key from scoring as wrong, unasked, the blanks of items that were not presented.

    An item that nobody marked was not presented. Blanks that look like booklets are refused.
    """
    if scoring.omitted is not None or "" in scoring.codes() or len(cells.ids) < _FEWEST_PERSONS:
        return cells
    meaning = cells.vocabulary.tokens.items()
    blanks = [t for label, t in meaning if label in MISSING_TEXT and label not in scoring.codes()]
    sample = cells.tokens[:: max(len(cells.ids) // _SAMPLE, 1) | 1]
    unmarked: Any = np.isin(sample, [ABSENT, *blanks]).all(axis=0)
    unmarked[unmarked] = np.isin(cells.tokens[:, unmarked], [ABSENT, *blanks]).all(axis=0)
    if unmarked.any():
        warn(f"Nobody marked {listing(cells.items[unmarked])}: they count as not presented.")
        cells = replace(cells, tokens=np.where(unmarked, np.int8(ABSENT), cells.tokens))
    blank = np.isin(sample[:, ~unmarked], blanks)
    took_part = (~blank & (sample[:, ~unmarked] != ABSENT)).any(axis=1)
    if took_part.any() and (unseen := _by_design(blank[took_part])).any():
        raise DataError(
            f"The blanks on items {listing(cells.items[~unmarked][unseen])} look like those of a "
            "booklet design. Pass not_presented='' if those persons did not see the items, or "
            "omitted='' if they did."
        )
    return cells


def _by_design(blank: Bools) -> Any:
    """Flag the items (items,) of a design, given the blanks (persons, items).

    Where blanks are omits, some persons answer nearly everything, and few leave out exactly the
    same three items or more. A hard item or a lack of time keeps to both; booklets do not.
    """
    n_persons, n_items = blank.shape
    if np.quantile(blank.sum(axis=1), 0.02) >= max(1, 0.15 * n_items):
        return blank.mean(axis=0) >= blank.mean()
    patterns, counts = np.unique(blank[blank.sum(axis=1) >= 3], axis=0, return_counts=True)
    return patterns[counts >= max(8, 0.12 * n_persons)].any(axis=0)


def mark_not_reached(codes: Ints, positions: Ints | None) -> None:
    """Turn the omits after each person's last mark into not reached, in place."""
    step = max(1, 250_000 // codes.shape[1])
    for start in range(0, len(codes), step):
        block = codes[start : start + step]
        order: Any = np.arange(1, codes.shape[1] + 1, dtype=np.int32)
        order = order if positions is None else positions[start : start + step]
        last = (((block >= 0) | (block == -State.MULTIPLE)) * order).max(axis=1, keepdims=True)
        block[(block == -State.OMITTED) & (order > last)] = -State.NOT_REACHED
