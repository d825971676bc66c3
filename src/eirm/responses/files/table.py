"""What is asked of a file, what comes back, and which of its rows are no data."""

import bz2
import gzip
import lzma
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from importlib import import_module
from itertools import takewhile
from types import ModuleType

import pandas as pd

from eirm.arrays import Bools
from eirm.errors import DataError, EirmError
from eirm.responses.labels import UNNAMED, fold

_TOTAL = re.compile(r"(grand )?totals?|average")
_STATISTIC = re.compile(
    r"sum|mean|avg|median|mode|sd|n|count|out of|(points )?possible( points)?"
    r"|(min|max)(imum|\.)?( points| marks?| scores?)?"
)


@dataclass(frozen=True, eq=False)
class FileOptions:
    """How to read a file. `read_table` describes the options.

    `expected` are names that mark the header row and the sheet. `text` are columns to keep as
    text. `responses` picks from a header the columns in which only a number's value counts, and
    not how it is written. A `header` of None is there if it holds an expected name.
    """

    sheet: str | int | None = None
    separator: str | None = None
    decimal: str | None = None
    quote: str | None = None
    encoding: str | None = None
    skip: int | Sequence[int] | None = None
    header: bool | None = True
    layout: str | Mapping[str, str | tuple[int, int]] | None = None
    expected: Sequence[str] = ()
    text: Sequence[str] = ()
    responses: Callable[[pd.Index], Collection[str]] | None = None

    def is_text(self, name: str) -> bool:
        """Tell whether a column is to be kept as text."""
        return fold(name) in map(fold, self.text)

    def matches(self, row: Sequence[object]) -> int:
        """Count the expected names in a row."""
        return len(set(map(fold, set(row))) & self.folded)

    @cached_property
    def folded(self) -> set[str]:
        """The expected names, without case or spacing."""
        return set(map(fold, self.expected))

    @property
    def skipped(self) -> Sequence[int]:
        """The rows that `skip` names, counted from 0."""
        return self.skip if isinstance(self.skip, Sequence) else range(self.skip or 0)


@dataclass(eq=False)
class FileTable:
    """A file's cells, indexed by row number, and what else the file said.

    `labels` maps a column to its value labels and `missing` to its missing codes, as SPSS, Stata
    and haven declare them. A `typed` file says itself which columns are numbers. `options` are
    those that it was read with, and have the separator that was found.
    """

    frame: pd.DataFrame
    options: FileOptions
    typed: bool = False
    labels: dict[str, dict[float | str, str]] = field(default_factory=dict)
    missing: dict[str, list[float | str]] = field(default_factory=dict)
    left_out: list[tuple[str, int, str]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def leave_out(self, rows: Collection[int], reason: str) -> None:
        """Drop rows by number, and count them."""
        if len(rows):
            self.frame = self.frame.drop(index=rows, errors="ignore")
            self.left_out.append(("rows", len(rows), reason))

    def trim(self, above: int, skipped: Collection[int]) -> None:
        """Count the rows `above` the table; drop those `skipped` (from 0) or without data."""
        self.leave_out(range(1, above + 1), "above the header")
        self.leave_out([row + 1 for row in skipped if row >= above], "skipped")
        unnamed = [name for name in self.frame if name.startswith(UNNAMED)]
        self.frame = self.frame.drop(columns=[n for n in unnamed if _blank(self.frame[n]).all()])
        self.leave_out(_rows_where(self.frame, _blank), "empty")
        self.leave_out(_rows_where(self.frame, _own_name), "the header again")
        last = len(self.frame) - 1
        ends = (_summary_rows(self.frame, rows) for rows in (range(last, 0, -1), range(last)))
        self.leave_out([row for rows in ends for row in rows], "totals beside the data")


def _rows_where(frame: pd.DataFrame, holds: Callable[[pd.Series], Bools]) -> pd.Index:
    """Return the rows of which something `holds` in every column."""
    rows = frame.index
    for at, (_, column) in enumerate(frame.items()):
        rows = rows[holds(column.loc[rows] if at else column)]
        if rows.empty:
            break
    return rows


def _own_name(column: pd.Series) -> Bools:
    return (column == str(column.name).partition(" (column ")[0]).to_numpy()


def _blank(column: pd.Series) -> Bools:
    if column.dtype.kind != "O":
        return column.isna().to_numpy()
    return (column.isna() | (column.astype(str).str.strip() == "")).to_numpy()


def _summary_rows(frame: pd.DataFrame, end: range) -> pd.Index:
    """Return the rows of totals and the like at one `end` of a table, if one of them is certain."""
    certain = list(takewhile(lambda x: x is not None, (_is_summary(frame, at) for at in end)))
    rows = frame.index[end[: len(certain)]]
    if certain and not any(certain):
        raise DataError(
            f"Row {rows[0]}, {frame.loc[rows[0]].dropna().iloc[0]!r}, may be data or a summary of "
            f"the other rows. Pass skip=[{rows[0] - 1}] to leave it out, or change its label in "
            "the file to keep it."
        )
    return rows


def _is_summary(frame: pd.DataFrame, row: int) -> bool | None:
    """Return True for a summary row, False for one that may be, and None for data."""
    cells = [fold(cell).rstrip(":.") for cell in frame.iloc[row]]
    at = next((at for at, cell in enumerate(cells) if cell), 0)
    label, total = cells[at], _TOTAL.fullmatch(cells[at])
    if not total and not _STATISTIC.fullmatch(label):
        return None
    frame, row = frame.iloc[max(row - 1000, 0) : row + 1000], min(row, 1000)
    labels = pd.Index([fold(cell).rstrip(":.") for cell in frame.iloc[:, at]])
    if (labels == label).sum() > 1:
        return None
    if any(cell[:1].isalpha() for cell in cells[at + 1 :]):
        return True if total and row else None
    others = ~labels.str.fullmatch(f"{_TOTAL.pattern}|{_STATISTIC.pattern}|")
    if label not in ("max", "min"):
        return bool(total or " " in label or labels[others].str.contains(r"\d").all())
    # Max and Min are also names. A row that another one exceeds is no maximum.
    numbers = frame.iloc[:, at + 1 :].astype(object).apply(pd.to_numeric, errors="coerce")
    beyond = (numbers[others] - numbers.iloc[row]) * (1 if label == "max" else -1)
    return None if (beyond > 0).any(axis=None) else False


def require(module: str, extra: str) -> ModuleType:
    """Import an optional reader, or say which extra brings it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise EirmError(
            f"Reading this file needs {module}. Install it with: pip install 'eirm[{extra}]'"
        ) from error


def unpacked(content: bytes) -> bytes:
    """Undo the gzip, bzip2 or xz compression that the first bytes announce."""
    for start, module in ((b"\x1f\x8b", gzip), (b"BZh", bz2), (b"\xfd7zXZ", lzma)):
        if content.startswith(start):
            return module.decompress(content)
    return content
