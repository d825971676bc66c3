"""Finding a table's header, and the sheet that has it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from eirm.errors import DataError
from eirm.responses.files.table import UNNAMED, Request
from eirm.responses.labels import check_distinct, text


def find_header(rows: Sequence[Sequence[Any]], request: Request) -> int:
    """Return the position of the header among a file's first rows.

    It is the first row with the most expected names. Titles and export details are told from it
    by filling two thirds of the table's width at most.
    """
    if request.skip is not None or request.header is False:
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


def with_header(row: Sequence[Any], request: Request) -> Request:
    """Settle whether `row` is a header, where the request leaves that open."""
    return replace(request, header=request.matches(row) > 0) if request.header is None else request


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
