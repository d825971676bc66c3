"""One answer string per person, as scanners write them."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from eirm.arrays import Ints
from eirm.errors import DataError, listing
from eirm.responses.builders.cells import CellVocabulary
from eirm.responses.labels import text
from eirm.responses.store import check_size


def split_answers(
    column: pd.Series,
    length: int | None,
    pad: bool,
    vocabulary: CellVocabulary,
    describe: Callable[[int], str],
) -> Ints:
    """Return the tokens (persons, length) of answer strings, a character for each item.

    Without a `length`, the commonest is expected. Spaces past it are ignored. A shorter string may
    have lost any of its characters, so it is refused unless `pad` says that it lost its last.
    """
    cells = column.tolist()
    if any(text(cell) for cell in cells if not isinstance(cell, str)):
        raise DataError(
            f"Column {column.name!r} holds numbers, which lose leading zeros and long tails. "
            "Store answer strings as text."
        )
    strings = [cell if isinstance(cell, str) else "" for cell in cells]
    lengths = np.array([len(string) for string in strings], dtype=np.intp)
    if length is None:
        usual = np.bincount(lengths, weights=lengths > 0, minlength=1).argmax()
        length = int(max(len(string.rstrip()) for string in strings) if pad else usual)
    check_size(len(strings), length)
    suspect = np.flatnonzero(lengths != length).tolist()
    wrong = [
        at
        for at in suspect
        if strings[at][length:].strip()
        or (lengths[at] < length and not pad and strings[at].strip())
    ]
    if wrong:
        lines = listing(f"{describe(at)} has {lengths[at]}" for at in wrong).replace('"', "")
        raise DataError(
            f"Answer strings must have {length} characters: {lines}. Mend them, or pass pad=True "
            "if blanks at the end were trimmed."
        )
    for at in suspect:
        strings[at] = strings[at][:length].ljust(length)
    points = np.array(strings, dtype=f"U{length}").view(np.uint32).reshape(-1, length)
    table = np.zeros(int(points.max()) + 1, dtype=np.int8)
    for point in pd.unique(points.ravel()):
        table[point] = vocabulary.token(chr(point))
    return table[points]
