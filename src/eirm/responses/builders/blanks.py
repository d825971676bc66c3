"""What blank cells mean: omitted, not reached or not presented."""

from collections import Counter

import numpy as np

from eirm.arrays import Bools
from eirm.errors import DataError, listing, warn
from eirm.numerics.cells import Cells, changed, subset
from eirm.responses.builders.cells import ABSENT, RawCells
from eirm.responses.labels import MISSING_TEXT
from eirm.responses.states import State

# Fewer persons than this show no design. Beyond that many cells, a random sample shows it.
_FEWEST_PERSONS, _SAMPLE_CELLS = 10, 1_000_000
# A set of blanks is no chance if it is this many times as common as those with one blank fewer.
_RATIO = 5


def check_blanks(cells: RawCells) -> RawCells:
    """Keep a key from scoring as wrong, unasked, the blanks of items that were not presented.

    An item that nobody marked was not presented. Blanks that look like booklets are refused.
    """
    codes, (n_persons, n_items) = cells.declared.codes(), cells.tokens.shape
    if cells.declared.omitted is not None or "" in codes or n_persons < _FEWEST_PERSONS:
        return cells
    tokens = cells.vocabulary.tokens.items()
    blanks = [token for label, token in tokens if label in MISSING_TEXT and label not in codes]
    size, rng = max(_SAMPLE_CELLS // n_items, 1000), np.random.default_rng(0)
    sample = cells.tokens[rng.choice(n_persons, size, False) if n_persons > size else slice(None)]
    blank = np.logical_or.reduce([sample == token for token in blanks])
    marked = ~blank & (sample != ABSENT)
    unmarked = ~marked.any(axis=0)
    doubtful = subset(cells.tokens, None, np.flatnonzero(unmarked))
    unmarked[unmarked] = changed(doubtful, lambda t, *_: np.isin(t, [ABSENT, *blanks])).all(axis=0)
    if unmarked.any():
        warn(f"Nobody marked {listing(cells.items[unmarked])}: they count as not presented.")
    blank = blank[marked.any(axis=1)] & ~unmarked
    if len(blank) >= _FEWEST_PERSONS and blank.any() and (unseen := _blank_by_design(blank)):
        raise DataError(
            f"The blanks on items {listing(cells.items[unseen])} look like those of a booklet "
            "design. Pass not_presented='' if those persons did not see the items, or omitted='' "
            "if they did."
        )
    return cells.without(unmarked)


def _blank_by_design(blank: Bools) -> list[int]:
    """Return the items whose blanks (persons, items) far more persons share than chance allows.

    Whether persons omit hard items or run out of time, a set of blanks is about as common as the
    sets with one blank fewer. Nobody can answer an item that was not shown, so designs differ.
    """

    def stands_out(count: int, with_fewer: int) -> bool:
        return count >= _RATIO * with_fewer + _FEWEST_PERSONS

    # Each person's whole set of blanks.
    sets = Counter(np.ascontiguousarray(blank).view(f"V{blank.shape[1]}").ravel().tolist())
    for pattern, count in sets.items():
        items = np.flatnonzero(list(pattern)).tolist() if count >= _FEWEST_PERSONS else []
        fewer = sum(sets[pattern[:item] + b"\0" + pattern[item + 1 :]] for item in items)
        if items and stands_out(count, fewer):
            return items
    # Runs of adjacent blanks, which omits elsewhere do not hide.
    edges = np.nonzero(np.diff(blank, axis=1, prepend=False, append=False))[1].tolist()
    runs = Counter(zip(edges[::2], edges[1::2], strict=True))
    for (start, stop), count in runs.items():
        if stop > start + 1 and stands_out(count, runs[start + 1, stop] + runs[start, stop - 1]):
            return list(range(start, stop))
    # Items drawn for each person: equally many blanks for all, or more than omits leave.
    counts = blank.sum(axis=1)
    usual = np.bincount(counts).argmax()
    equal = usual > 1 and stands_out((counts == usual).sum(), (counts < usual).sum())
    if equal or 3 * np.median(counts) > blank.shape[1] > 3:
        return np.flatnonzero(blank.any(axis=0)).tolist()
    return []


def with_not_reached(codes: Cells, positions: Cells | None) -> Cells:
    """Turn the omits after each person's last mark into not reached."""
    n_items = codes.shape[1]
    in_test = np.arange(1, n_items + 1, dtype=np.min_scalar_type(n_items))
    order = in_test if positions is None else positions
    last = (((codes >= 0) | (codes == -State.MULTIPLE)) * order).max(axis=1)
    late = (codes == -State.OMITTED) * order > last[:, None]
    return codes + late * np.int8(State.OMITTED - State.NOT_REACHED)
