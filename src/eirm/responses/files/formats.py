"""A reader for each kind of file."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from eirm.errors import DataError, EirmError, OptionError, check_choice, ignore_library_warnings
from eirm.responses.files.column_types import settle
from eirm.responses.files.delimited import read_delimited
from eirm.responses.files.fixed_width import read_fixed
from eirm.responses.files.header import column_names, find_header, pick, with_header
from eirm.responses.files.table import UNNAMED, Request, Table, require
from eirm.responses.labels import Names


def read_table(path: str | PathLike[str], *, text: Sequence[str] = (), **how: Any) -> pd.DataFrame:
    """Read a file as a plain DataFrame, the way `read_responses` reads it.

    Parameters
    ----------
    path : str or path
        CSV or TSV, Excel or OpenDocument, SPSS, Stata, Parquet, Feather or R data, told apart by
        the extension. ``"book.xlsx#Key"`` names a sheet.
    text : list of str
        Columns to keep as text. Those with leading zeros always are.
    sheet : str or int, optional
        The sheet of a workbook (integers count from 0), or the object in an R data file.
    separator, decimal, encoding : str, optional
        For when the file does not make them clear.
    skip : int, optional
        The number of rows above the header. By default titles are recognized and skipped.
    header : bool
        False if there is no header row. The columns are then V1, V2, ...
    layout : str or mapping, optional
        The fields of a fixed-width file, counted from 1, as in ``"id:1-8, answers:10-49"``.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "marks.csv")
    ...     _ = path.write_text("Spring exam\\n\\nid;weight\\n007;1,5\\n")
    ...     read_table(path)
        id  weight
    0  007     1.5
    """
    request = Request(text=[text] if isinstance(text, str) else text, **how)
    return settle(load_table(path, request), request).reset_index(drop=True)


def load_table(source: str | PathLike[str], request: Request) -> Table:
    """Read a file's cells, turning whatever its reader raises into a `DataError`."""
    if not isinstance(source, str | PathLike):
        raise OptionError(
            f"Expected a path, not {type(source).__name__}. For a frame, use Responses.from_wide "
            "or Responses.from_long."
        )
    check_choice("decimal mark", request.decimal, (None, ".", ","))
    if not isinstance(request.skip, Integral | None) or (request.skip or 0) < 0:
        raise OptionError("skip= takes the number of rows above the header.")
    path = Path(source).expanduser()
    try:
        book, _, sheet = path.name.partition("#")
        if sheet and not path.exists():
            path, request = path.with_name(book), replace(request, sheet=sheet)
        if not path.exists():
            raise DataError("There is no such file.")
        reader = read_fixed if request.layout else _READERS.get(path.suffix.lower(), read_delimited)
        return reader(path, request)
    except DataError as error:
        raise DataError(f"Cannot read {path}. {error}") from None
    except (EirmError, MemoryError, Warning):
        raise
    except Exception as error:  # each library has its own errors for a damaged file
        raise DataError(f"Cannot read {path}: {str(error).strip()}") from error


def _named(names: list[str], sheet: str | int, kind: str) -> str:
    if isinstance(sheet, int) and 0 <= sheet < len(names):
        return names[sheet]
    return Names(names, kind).find(sheet)


def _grid(book: Any, name: str, merges: bool) -> list[list[Any]]:
    """Return a sheet's rows. A cell merged downwards, such as a class, fills the rows it spans."""
    sheet = book.get_sheet_by_name(name, load_merged_cells=merges)
    grid = sheet.to_python(skip_empty_area=False)
    for (top, left), (bottom, right) in sheet.merged_cell_ranges if merges else ():
        for row in grid[top + 1 : bottom + 1] if left == right else ():
            row[left : left + 1] = grid[top][left : left + 1]
    return grid


def _read_workbook(path: Path, request: Request) -> Table:
    calamine = require("python_calamine", "excel")
    with calamine.CalamineWorkbook.from_path(path) as book:
        names = book.sheet_names
        names = names if request.sheet is None else [_named(names, request.sheet, "sheet")]
        grids = {name: _grid(book, name, merges=path.suffix.lower() != ".ods") for name in names}
    tops = {name: find_header(grid[:200], request) for name, grid in grids.items()}
    headers = {
        name: [cell for cell in grid[tops[name]] if cell != ""]
        for name, grid in grids.items()
        if len(grid) > tops[name]
    }
    name = pick(headers, request, "sheet")
    grid, top = grids[name], tops[name]
    request = with_header(grid[top], request)
    first = top + bool(request.header)
    columns = column_names(grid[top], len(grid[top]), request)
    frame = pd.DataFrame(grid[first:], pd.RangeIndex(first + 1, len(grid) + 1), columns)
    table = Table(frame)
    table.notes += [f"Read sheet {name!r} of {path.name}."] if len(names) > 1 else []
    table.trim(top)
    return table


def _numbered(frame: pd.DataFrame) -> Table:
    """Give a typed frame text column names and row numbers; its own row names become a column."""
    if frame.index.names != [None] or frame.index.dtype.kind == "O":
        frame = frame.reset_index(names=[name or f"{UNNAMED}0" for name in frame.index.names])
    frame.columns = [str(name) for name in frame.columns]
    frame.index = pd.RangeIndex(1, len(frame) + 1)
    return Table(frame, typed=True)


def _read_labelled(path: Path, request: Request) -> Table:
    pyreadstat = require("pyreadstat", "spss")
    read = pyreadstat.read_dta if path.suffix.lower() == ".dta" else pyreadstat.read_sav
    frame, meta = read(str(path), user_missing=True, encoding=request.encoding)
    table = _numbered(frame)
    table.labels = dict(meta.variable_value_labels)
    table.missing = dict(meta.missing_user_values)
    for name, ranges in meta.missing_ranges.items():
        values = frame[name].dropna().unique()
        table.missing[name] = [v for v in values if any(r["lo"] <= v <= r["hi"] for r in ranges)]
    return table


def _read_arrow(path: Path, request: Request) -> Table:
    require("pyarrow", "parquet")
    read = pd.read_parquet if path.suffix.lower() in (".parquet", ".pq") else pd.read_feather
    return _numbered(read(path))


def _read_r(path: Path, request: Request) -> Table:
    rdata = require("rdata", "r")
    # It warns of each class that it does not know, such as a tibble's.
    with ignore_library_warnings(UserWarning, module="rdata"):
        single = path.suffix.lower() == ".rds"
        objects = {path.stem: rdata.read_rds(path)} if single else rdata.read_rda(path)
    frames = {
        str(name): pd.DataFrame(
            value.to_pandas().rename_axis(None) if hasattr(value, "dims") else value
        )
        for name, value in objects.items()
        if getattr(value, "ndim", 0) == 2
    }
    if request.sheet is not None:
        return _numbered(frames[_named(list(frames), request.sheet, "data frame")])
    headers = {name: list(frame) for name, frame in frames.items()}
    return _numbered(frames[pick(headers, request, "object")])


_READERS: dict[str, Callable[[Path, Request], Table]] = {
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), _read_workbook),
    **dict.fromkeys((".sav", ".zsav", ".dta"), _read_labelled),
    **dict.fromkeys((".parquet", ".pq", ".feather", ".arrow"), _read_arrow),
    **dict.fromkeys((".rds", ".rda", ".rdata"), _read_r),
}
