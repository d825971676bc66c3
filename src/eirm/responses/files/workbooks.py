"""Excel and OpenDocument workbooks."""

import zipfile
from contextlib import closing
from pathlib import Path

import pandas as pd

from eirm.errors import ignore_library_warnings
from eirm.responses.files.header import HEADER_ROWS, choose_table, find_header
from eirm.responses.files.table import FileOptions, FileTable, require


def read_workbook(path: Path, options: FileOptions) -> FileTable:
    """Read one sheet. An error cell becomes text such as "#REF!", and is refused later."""
    calamine, rows = require("python_calamine", "excel"), len(options.skipped) + HEADER_ROWS
    merges = path.suffix.lower() != ".ods"
    with calamine.CalamineWorkbook.from_path(path) as book:
        sheets = {n: book.get_sheet_by_name(n, load_merged_cells=merges) for n in book.sheet_names}

    def cells(sheet: str, nrows: int | None = None) -> list[list[object]]:
        error = calamine.CellError
        grid = sheets[sheet].to_python(skip_empty_area=False, nrows=nrows, preserve_errors=True)
        return [[c.value.rstrip("!") + "!" if type(c) is error else c for c in row] for row in grid]

    headers = {name: find_header(cells(name, rows), options) for name in sheets}
    filled = {name: [cell for cell in row.cells if cell != ""] for name, row in headers.items()}
    name = choose_table(filled, options, "sheet")
    header, grid = headers[name], cells(name)
    _mark_uncalculated(grid, path, name)
    for (top, left), (bottom, right) in sheets[name].merged_cell_ranges if merges else ():
        # A cell merged downwards, such as a class, fills the rows that it spans.
        for row in grid[top + 1 : bottom + 1] if left == right else ():
            row[left : left + 1] = grid[top][left : left + 1]
    columns = header.names(max(map(len, grid), default=0), options)
    index = pd.RangeIndex(header.first + 1, len(grid) + 1)
    table = FileTable(pd.DataFrame(grid[header.first :], index, columns), options)
    table.notes += [f"Read sheet {name!r} of {path.name}."] if len(sheets) > 1 else []
    table.trim(header.top, header.skipped)
    return table


def _mark_uncalculated(grid: list[list[object]], path: Path, sheet: str) -> None:
    """Mark formulas that a script wrote and nothing has calculated: they read as 0 or blank."""
    if path.suffix.lower() not in (".xlsx", ".xlsm"):
        return
    with zipfile.ZipFile(path) as parts:
        names = parts.namelist()
        if not any(b'fullCalcOnLoad="1"' in parts.read(n) for n in names if "workbook" in n):
            return
        if not any(b"</f>" in parts.read(n) for n in names if "worksheets/" in n):
            return
    with (
        ignore_library_warnings(UserWarning, module="openpyxl"),
        closing(require("openpyxl", "excel").load_workbook(path, read_only=True)) as book,
    ):
        for values, cells in zip(grid, book[sheet].iter_rows(min_row=1, min_col=1), strict=False):
            for at, cell in enumerate(cells[: len(values)]):
                if cell.data_type == "f" and values[at] in ("", 0):
                    values[at] = "#NOT CALCULATED!"
