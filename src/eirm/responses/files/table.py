"""What is asked of a file, and what comes back."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

import pandas as pd

from eirm.errors import EirmError
from eirm.responses.labels import fold

UNNAMED = "Unnamed: "
_TOTALS = re.compile(r"((grand )?totals?|average):?")
# These are also names of persons and items, so they count only among numbered rows.
_STATISTICS = re.compile(r"(sum|mean|median|sd|n|count|min|max(imum)?( points| scores?)?):?")


@dataclass(frozen=True, eq=False)
class Request:
    """How to read a file. `read_table` describes the options.

    `expected` are names that mark the header row and the sheet. `text` are columns to keep as
    text, or None for all. `codes` are cells that must not be read as missing. A `header` of None
    is there if it holds an expected name.
    """

    sheet: str | int | None = None
    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    skip: int | None = None
    header: bool | None = True
    layout: str | Mapping[str, Any] | None = None
    expected: Sequence[str] = ()
    text: Sequence[str] | None = ()
    codes: Sequence[str] = ()

    def is_text(self, name: str) -> bool:
        """Tell whether a column is to be kept as text."""
        return self.text is None or fold(name) in map(fold, self.text)

    def matches(self, row: Sequence[Any]) -> int:
        """Count the expected names in a row."""
        return len(set(map(fold, row)) & set(map(fold, self.expected)))


@dataclass(eq=False)
class Table:
    """A file's cells, indexed by row number, and what else the file said.

    `labels` maps a column to its value labels and `missing` to its missing codes, as SPSS and
    Stata files declare them. A `typed` file says itself which columns are numbers.
    """

    frame: pd.DataFrame
    separator: str | None = None
    typed: bool = False
    labels: dict[str, dict[Any, str]] = field(default_factory=dict)
    missing: dict[str, list[Any]] = field(default_factory=dict)
    left_out: list[tuple[str, int, str]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def leave_out(self, rows: Any, reason: str) -> None:
        """Drop rows by number, and count them."""
        if len(rows):
            self.frame = self.frame.drop(index=rows)
            self.left_out.append(("rows", len(rows), reason))

    def trim(self, above: int) -> None:
        """Count the rows `above` the table, and drop what is in it and is no data."""
        self.left_out += [("rows", above, "above the header")] if above else []
        unnamed = [name for name in self.frame if name.startswith(UNNAMED)]
        for name in unnamed:
            if _blank(self.frame[name]).all():
                del self.frame[name]
        self.leave_out(_rows_where(self.frame, _blank), "empty")
        self.leave_out(_rows_where(self.frame, _own_name), "the header again")
        self.leave_out(_summary_rows(self.frame), "totals beside the data")


def _rows_where(frame: pd.DataFrame, holds: Callable[[pd.Series], Any]) -> pd.Index:
    """Return the rows of which something `holds` in every column."""
    rows = frame.index
    for at, (_, column) in enumerate(frame.items()):
        rows = rows[holds(column.loc[rows] if at else column)]
        if rows.empty:
            break
    return rows


def _own_name(column: pd.Series) -> Any:
    return (column == column.name).to_numpy()


def _summary_rows(frame: pd.DataFrame) -> list[int]:
    """Return the rows of totals and the like that close a table, or of maxima that open it."""
    rows = []
    for at in range(len(frame) - 1, max(len(frame) - 9, 0), -1):
        if not _is_summary(frame, at):
            break
        rows.append(frame.index[at])
    return [frame.index[0], *rows] if len(frame) > 1 and _is_summary(frame, 0) else rows


def _is_summary(frame: pd.DataFrame, row: int) -> bool:
    cells = [fold(cell) for cell in frame.iloc[row]]
    at = next((at for at, cell in enumerate(cells) if cell), 0)
    total = _TOTALS.fullmatch(cells[at])
    if not total and not _STATISTICS.fullmatch(cells[at]):
        return False
    labels = [fold(cell) for cell in frame.iloc[max(row - 1000, 0) : row + 1000, at]]
    if labels.count(cells[at]) > 1:
        return False
    if total and row:
        return True
    others = [x for x in labels if x and not (_TOTALS.fullmatch(x) or _STATISTICS.fullmatch(x))]
    numbers = not any(cell[:1].isalpha() for cell in cells[at + 1 :])
    return numbers and bool(others) and all(re.search(r"\d", label) for label in others)


def _blank(column: pd.Series) -> Any:
    if column.dtype.kind != "O":
        return column.isna().to_numpy()
    return (column.isna() | (column.astype(str).str.strip() == "")).to_numpy()


def require(module: str, extra: str) -> Any:
    """Import an optional reader, or say which extra brings it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise EirmError(
            f"Reading this file needs {module}. Install it with: pip install 'eirm[{extra}]'"
        ) from error
