"""Names and ids as people type them."""

import re
import unicodedata
from collections import Counter
from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
import pandas as pd

from eirm.arrays import Ints
from eirm.errors import DataError, listing, unknown

MISSING_TEXT = ("", "NA", "N/A", "#N/A", "NAN", "NULL", ".")
UNNAMED = "Unnamed: "
ERROR_CELL = r"#[A-Z][A-Z/0_ ]*[!?]+"
MEND_CELL = "Mend such spreadsheet errors; to calculate formulas, open and save the workbook."
RENAME_COLUMNS = "Rename them, or pass skip= if the header is further down, header=False if none."
_ID_NAME = re.compile(
    r"(\w+[ _.])?(id|no|nr|number|code)\.?|id[ _.]\w+"
    r"|(student|person|candidate|pupil|examinee|subject|participant|respondent|user)(id|no|number)"
    r"|student|person|candidate|pupil|examinee|participant|respondent"
)


def text(value: object) -> str:
    """Write one label as text: no padding, whole numbers without decimals, missing as empty.

    >>> [text(v) for v in (" 007 ", 3.0, None)]
    ['007', '3', '']
    """
    if isinstance(value, str):
        return unicodedata.normalize("NFC", value.strip())
    if pd.isna(value) is True:
        return ""
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    return str(value)


def fold(value: object) -> str:
    """Return what is left of a label when case and spacing are ignored."""
    return " ".join(unicodedata.normalize("NFKC", text(value)).split()).casefold()


def spelling(value: object) -> str:
    """Write a cell the one way that it is compared: upper case, no padding, 1.0 as 1.

    >>> [spelling(v) for v in (" b", 1.0, "01", "1,00", True, None)]
    ['B', '1', '1', '1', 'TRUE', '']
    """
    label = unicodedata.normalize("NFKC", text(value)).upper()
    whole, _, decimals = label.replace(",", ".").partition(".")
    if whole.isascii() and whole.isdecimal() and not decimals.strip("0"):
        return whole.lstrip("0") or "0"
    return label


def as_list(values: object) -> list[Any]:
    """Return one value or several as a list, and None as an empty one."""
    if isinstance(values, Iterable) and not isinstance(values, str):
        return list(values)
    return [] if values is None else [values]


def text_index(values: Iterable[object]) -> pd.Index:
    """Apply `text` to many values."""
    index = pd.Index(values)
    if index.dtype.kind in "iu" and not index.hasnans:
        return index.astype(str)
    if index.inferred_type == "string" and not index.hasnans:
        return index.astype(str).str.strip()
    return pd.Index([text(value) for value in index.tolist()], dtype=str, name=index.name)


class Names:
    """Finds a name as written or, when that leaves no doubt, whatever its case and spacing."""

    def __init__(self, names: Iterable[Hashable], kind: str) -> None:
        self.names, self.kind = list(names), kind
        self._exact = {text(name): at for at, name in enumerate(self.names)}
        self._folded: dict[str, int | None] = {}
        for at, name in enumerate(self.names):
            self._folded[fold(name)] = None if fold(name) in self._folded else at

    def get(self, name: object) -> int | None:
        """Return the position of `name`, or None."""
        return self._exact.get(text(name), self._folded.get(fold(name)))

    def positions(self, names: Iterable[object]) -> Ints:
        """Return the position of each name, or -1."""
        return np.array([-1 if at is None else at for at in map(self.get, names)], dtype=np.intp)

    def first(self, names: Iterable[object]) -> Any:
        """Return the first of `names` that is here, as it is spelled here, or None."""
        return next((self.names[at] for at in self.positions(names) if at >= 0), None)

    def position(self, name: object) -> int:
        """Return the position of `name`, or raise a `DataError` that offers the nearest."""
        at = self.get(name)
        if at is None:
            raise DataError(unknown(self.kind, name, self.names))
        return at

    def find(self, name: object) -> Any:
        """Return `name` as it is spelled here."""
        return self.names[self.position(name)]


def _fingerprints(strings: Any) -> Ints:
    """Return a uint64 for each Arrow string, from its first and last eight bytes."""
    strings = strings.cast("large_string").combine_chunks()
    offsets = np.frombuffer(strings.buffers()[1], np.int64)[strings.offset :][: len(strings) + 1]
    content = b"".join([strings.buffers()[2], bytes(8)])
    words = np.ndarray(len(content) - 7, "<u8", content, strides=(1,))
    lengths = np.diff(offsets)
    masks = np.array([256**n - 1 for n in range(9)], dtype=np.uint64)
    first = words[offsets[:-1]] & masks[np.minimum(lengths, 8)]
    if lengths.max() <= 8:
        return first
    last = words[np.maximum(offsets[1:] - 8, 0)] * (lengths > 8)
    return first * np.uint64(0x9E3779B97F4A7C15) + last


def check_distinct(names: pd.Index, kind: str, remedy: str) -> None:
    """Raise a `DataError` that lists the names that occur more than once."""
    if getattr(names.dtype, "storage", "") == "pyarrow" and len(names) >= 10_000:
        # Sorting numbers is several times faster than hashing strings, which decides only the ties.
        marks = np.sort(_fingerprints(names.array.__arrow_array__()))
        if (marks[1:] != marks[:-1]).all() or len(names.array.unique()) == len(names):
            return
    if not names.is_unique:
        repeated = names[names.duplicated()].unique()
        raise DataError(f"These {kind} occur more than once: {listing(repeated)}. {remedy}")


def number_repeats(names: list[str]) -> list[str]:
    """Tell apart the columns that share a name, so that none answers to it."""
    counts = Counter(names)
    return [f"{n} (column {at + 1})" if counts[n] > 1 else n for at, n in enumerate(names)]


def is_id_name(name: object) -> bool:
    """Tell whether a column is called as ids are, such as "id" or "Student no"."""
    return bool(_ID_NAME.fullmatch(fold(name)))
