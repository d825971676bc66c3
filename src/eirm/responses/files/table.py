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
_TOTALS = re.compile(r"(grand )?totals?:?|sum|mean|average")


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
        if _ends_in_totals(self.frame):
            self.leave_out(self.frame.index[-1:], "totals under the table")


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


def _ends_in_totals(frame: pd.DataFrame) -> bool:
    """Tell a closing row of totals from a person called Sum or an item called "mean"."""
    last = [fold(cell) for cell in frame.iloc[-1:].to_numpy().ravel()]
    at = next((at for at, cell in enumerate(last) if cell), None)
    if at is None or not _TOTALS.fullmatch(last[at]):
        return False
    if "total" not in last[at] and any(cell[:1].isalpha() for cell in last[at + 1 :]):
        return False
    return not any(_TOTALS.fullmatch(fold(cell)) for cell in frame.iloc[-1000:-1, at])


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
