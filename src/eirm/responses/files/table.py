"""What is asked of a file, what comes back, and where its header is."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

import pandas as pd

from eirm.errors import DataError, EirmError
from eirm.responses.labels import check_distinct, fold, text

UNNAMED = "Unnamed: "
_TOTALS = re.compile(r"(grand )?totals?:?|sum|mean|average")


@dataclass(frozen=True, eq=False)
class Request:
    """How to read a file. `read_table` describes the options.

    `expected` are names that mark the header row and the sheet. `text` are columns to keep as
    text, or None for all. `codes` are cells that must not be read as missing.
    """

    sheet: str | int | None = None
    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    skip: int | None = None
    header: bool = True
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

    def trim(self) -> None:
        """Drop empty rows, a closing row of totals, and empty columns without a name."""
        unnamed = [name for name in self.frame if name.startswith(UNNAMED)]
        for name in unnamed:
            if _blank(self.frame[name]).all():
                del self.frame[name]
        empty = self.frame.index
        for at, (_, column) in enumerate(self.frame.items()):
            empty = empty[_blank(column.loc[empty] if at else column)]
            if empty.empty:
                break
        self.leave_out(empty, "empty")
        last = [fold(cell) for cell in self.frame.iloc[-1:, :8].to_numpy().ravel()]
        at = next((at for at, cell in enumerate(last) if cell), 0)
        if last and _TOTALS.fullmatch(last[at]):
            above = self.frame.iloc[-1000:-1, at]
            if not any(_TOTALS.fullmatch(fold(cell)) for cell in above):
                self.leave_out(self.frame.index[-1:], "totals under the table")


def _blank(column: pd.Series) -> Any:
    if column.dtype.kind != "O":
        return column.isna().to_numpy()
    return (column.isna() | (column.astype(str).str.strip() == "")).to_numpy()


def find_header(rows: Sequence[Sequence[Any]], request: Request) -> int:
    """Return the position of the header among a file's first rows.

    It is the first row with the most expected names. Titles and export details are told from it
    by filling two thirds of the table's width at most.
    """
    if request.skip is not None or not request.header:
        return request.skip or 0
    filled = [sum(text(cell) != "" for cell in row) for row in rows]
    width = max(filled, default=0)
    # R and pandas leave the cell above their row names empty.
    wide = [
        3 * (n + (n > 1 and text(row[0]) == "")) > 2 * width
        for n, row in zip(filled, rows, strict=True)
    ]
    matches = [request.matches(row) for row in rows]
    ranks = [(m if m > 1 else m * w, w) for m, w in zip(matches, wide, strict=True)]
    first = wide.index(True) if any(wide) else 0
    best = max(range(len(rows)), key=ranks.__getitem__, default=0)
    # One stray match further down, such as a person called "key", does not move the header.
    return best if rows and (matches[best] > 1 or best <= first + 3) else first


def column_names(header: Sequence[Any], width: int, request: Request) -> list[str]:
    """Name `width` columns from the header row, or V1, V2, ... when there is none."""
    if not request.header:
        return [f"V{at + 1}" for at in range(width)]
    names = [text(cell) for cell in header] + [""] * (width - len(header))
    names = [name or f"{UNNAMED}{at}" for at, name in enumerate(names)]
    remedy = (
        "Rename them; or pass skip= if the header is further down, header=False if it has none."
    )
    check_distinct(pd.Index(names), "column names", remedy)
    return names


def pick(tables: Mapping[str, Sequence[Any]], request: Request, kind: str) -> str:
    """Choose a sheet or an R object, given each one's column names."""
    ranks = {name: (request.matches(header), len(header) > 1) for name, header in tables.items()}
    best = [name for name, rank in ranks.items() if rank == max(ranks.values())]
    if len(best) != 1:
        found = ", ".join(map(repr, best)) or "none"
        raise DataError(f"Expected one {kind} with a table, and found {found}. Name one in sheet=.")
    return best[0]


def require(module: str, extra: str) -> Any:
    """Import an optional reader, or say which extra brings it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise EirmError(
            f"Reading this file needs {module}. Install it with: pip install 'eirm[{extra}]'"
        ) from error
