"""Finding a table's header, and the sheet that has it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from eirm.errors import DataError, listing
from eirm.responses.files.table import FileOptions
from eirm.responses.labels import (
    ERROR_CELL,
    MEND_CELL,
    RENAME_COLUMNS,
    UNNAMED,
    Names,
    check_distinct,
    fold,
    number_repeats,
    text,
)

# The rows in which the header is sought. Nothing else is decided from the first rows alone.
HEADER_ROWS = 200


@dataclass(frozen=True)
class Header:
    """Where a table starts. Rows count from 0: `top` is its first, `first` its first of data."""

    cells: Sequence[object]
    top: int
    first: int
    skipped: Sequence[int]

    def names(self, width: int, options: FileOptions) -> list[str]:
        """Name `width` columns from the header row, or V1, V2, ... when there is none."""
        if self.top == self.first:
            return [f"V{at + 1}" for at in range(width)]
        names = [text(cell) for cell in self.cells] + [""] * (width - len(self.cells))
        names = [name or f"{UNNAMED}{at}" for at, name in enumerate(names)]
        if broken := listing(name for name in names if re.fullmatch(ERROR_CELL, name)):
            raise DataError(f"The header holds {broken}. {MEND_CELL}")
        used = [name for name in names if not options.folded or fold(name) in options.folded]
        check_distinct(pd.Index(used), "column names", RENAME_COLUMNS)
        return number_repeats(names)


def find_header(rows: Sequence[Sequence[object]], options: FileOptions) -> Header:
    """Find the header among a file's first rows.

    It is the first row with the most expected names. Titles and export details are told from it
    by filling two thirds of the table's width at most.
    """
    skipped = set(options.skipped)
    rows = [() if at in skipped else row for at, row in enumerate(rows)]
    filled = [sum(str(cell).strip() != "" for cell in row) for row in rows]
    if not any(filled):
        return Header((), 0, 0, ())
    top = next(at for at in range(len(rows)) if at not in skipped)
    if options.header is not False and not isinstance(options.skip, int):
        # R and pandas leave the cell above their row names empty.
        widths = [n + (n > 1 and text(row[0]) == "") for n, row in zip(filled, rows, strict=True)]
        wide = 3 * np.array(widths) > 2 * max(filled)
        matches = np.array([options.matches(row) for row in rows])
        # One stray match further down, such as a person called "key", does not move the header.
        near = wide & (np.arange(len(rows)) <= wide.argmax() + 3)
        top = int(np.argmax(2 * matches * ((matches > 1) | near) + wide))
    named = options.matches(rows[top]) > 0 if options.header is None else options.header
    for at in range(top + 1, min(top + 3, len(rows))):
        # Qualtrics writes the questions' wording and then their ids under the names.
        if any(text(cell).startswith('{"ImportId"') for cell in rows[at]):
            skipped |= set(range(top + 1, at + 1))
    return Header(rows[top], top, top + named, sorted(skipped))


def choose_table(tables: Mapping[str, Sequence[object]], options: FileOptions, kind: str) -> str:
    """Choose a sheet or an R object, given each one's column names."""
    if isinstance(options.sheet, int) and 0 <= options.sheet < len(tables):
        return list(tables)[options.sheet]
    if options.sheet is not None:
        return str(Names(tables, kind).find(options.sheet))
    ranks = {name: (options.matches(row), min(len(row), 2)) for name, row in tables.items() if row}
    best = [name for name, rank in ranks.items() if rank == max(ranks.values())]
    if len(best) != 1:
        names = listing(best, len(best)) or "none"
        raise DataError(f"Expected one {kind} with a table, and found {names}. Name one in sheet=.")
    return best[0]
