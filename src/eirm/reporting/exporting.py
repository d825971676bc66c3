"""Result tables as CSV, Excel, Markdown and LaTeX files, in which text stays text."""

import csv
import io
import math
import re
from collections.abc import Callable, Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from eirm.display import format_number
from eirm.errors import OptionError, TooLargeError
from eirm.reporting.files import Destination, check_path, write_whole

_SHEET_ROWS, _SHEET_COLUMNS, _SHEET_NAME = 1_048_576, 16_384, 31
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_SIGNED_NUMBER = re.compile(r"[+-]\d+(\.\d+)?")
# Not every dialect lets a backslash escape these, and all know character references.
_MARKDOWN_REFERENCES = str.maketrans({c: f"&#{ord(c)};" for c in "&<>$~^{@"})
_LATEX = str.maketrans(
    {c: f"\\{c}" for c in "&%$#_{}"}
    | {c: f"{{{c}}}" for c in "[]*-"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "`": r"\textasciigrave{}"}
)


class _Grid(NamedTuple):
    """A table as plain Python values: text, numbers, booleans, and None where one is missing."""

    name: str
    header: list[str]
    rows: list[tuple[Any, ...]]
    numeric: list[bool]


def export(table: Any, path: Destination) -> None:
    """Save a table, or several, in the format that the file's name ends in.

    Parameters
    ----------
    table
        A DataFrame or Series, a result that has a ``table``, or a mapping from names to these.
        An index is saved too, unless it only numbers the rows.
    path
        ``.csv`` and ``.xlsx`` keep numbers in full. ``.md`` and ``.tex`` round them for reading.
        The file is written whole or not at all.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "items.md")
    ...     export(pd.DataFrame({"item": ["a|b"], "estimate": [0.25]}), path)
    ...     print(path.read_text())
    | item | estimate |
    | :-- | --: |
    | a\\|b | 0.2500 |
    """
    target = check_table_path(path)
    tables = table if isinstance(table, Mapping) else {"": table}
    if not tables:
        raise OptionError("There is no table to export.")
    frames = {name: _frame(one) for name, one in tables.items()}
    if target.suffix.lower() == ".xlsx":
        for frame in frames.values():
            _check_sheet(frame)
    grids = [_grid(str(name), frame) for name, frame in frames.items()]
    write_whole(target, _WRITERS[target.suffix.lower()](grids))


def check_table_path(destination: Destination) -> Path:
    """Return where a table would go, or say why it cannot."""
    path = check_path(destination, _WRITERS)
    if path.suffix.lower() == ".xlsx" and find_spec("openpyxl") is None:
        raise OptionError("Writing .xlsx needs openpyxl. Install it with: pip install openpyxl")
    return path


def _frame(source: Any) -> pd.DataFrame:
    table = source if isinstance(source, pd.DataFrame | pd.Series) else getattr(source, "table", 0)
    if not isinstance(table, pd.DataFrame | pd.Series):
        raise OptionError(
            f"A {type(source).__name__} is no table. Export one of its tables, such as "
            "model.params, model.conf_int(), model.varcorr() or report.tables."
        )
    return pd.DataFrame(table)


def _saved_levels(index: pd.Index) -> list[pd.Index]:
    numbered = index.name is None and pd.api.types.is_integer_dtype(index)
    return [] if numbered else [index.get_level_values(k) for k in range(index.nlevels)]


def _check_sheet(table: pd.DataFrame) -> None:
    width = len(_saved_levels(table.index)) + len(table.columns)
    if len(table) >= _SHEET_ROWS or width > _SHEET_COLUMNS:
        raise TooLargeError(
            f"A sheet holds {_SHEET_ROWS:,} rows and {_SHEET_COLUMNS:,} columns. Export to .csv."
        )


def _grid(name: str, table: pd.DataFrame) -> _Grid:
    levels = _saved_levels(table.index)
    columns = [*levels, *(column for _, column in table.items())]
    labels = [*(level.name for level in levels), *table.columns]
    return _Grid(
        name,
        [_label(label) for label in labels],
        list(zip(*(map(_value, column.tolist()) for column in columns), strict=True)),
        [column.dtype.kind in "iuf" for column in columns],
    )


def _label(label: Any) -> str:
    parts = label if isinstance(label, tuple) else (label,)
    return " ".join(str(part) for part in parts if part is not None).strip()


def _value(cell: Any) -> Any:
    cell = cell.item() if isinstance(cell, np.generic) else cell
    if isinstance(cell, list | tuple):
        return ", ".join(map(str, cell))
    if pd.isna(cell) is True:
        return None
    return cell if isinstance(cell, int | float) else str(cell)


def _csv(grids: list[_Grid]) -> bytes:
    def inert(cell: Any) -> Any:
        runs = isinstance(cell, str) and _FORMULA.match(cell) and not _SIGNED_NUMBER.fullmatch(cell)
        return f"'{cell}" if runs else cell

    text = io.StringIO()
    # Quoted text stays one cell in a spreadsheet that splits on semicolons too.
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    for grid in grids:
        if text.tell():
            writer.writerow([])
        title = [[grid.name]] if len(grids) > 1 else []
        writer.writerows(map(inert, row) for row in (*title, grid.header, *grid.rows))
    # Without the byte order mark, Excel takes the file for the local code page.
    return text.getvalue().encode("utf-8-sig")


def _excel(grids: list[_Grid]) -> bytes:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell

    def literal(sheet: Any, value: Any) -> Any:
        if not isinstance(value, str) and (value is None or math.isfinite(value)):
            return value
        cell = WriteOnlyCell(sheet, _CONTROL.sub("\ufffd", str(value)))
        cell.data_type = "s"  # openpyxl takes "=1+1" for a formula and "#N/A" for an error
        return cell

    book, content = Workbook(write_only=True), io.BytesIO()
    for grid in grids:
        # Two places are kept for the number that tells equal names apart.
        name = re.sub(r"[\\/*?:\[\]'\x00-\x1f]", " ", grid.name)[: _SHEET_NAME - 2].strip()
        sheet = book.create_sheet(name or "Table")
        sheet.freeze_panes = "A2"
        for row in (grid.header, *grid.rows):
            sheet.append([literal(sheet, value) for value in row])
    book.save(content)
    return content.getvalue()


def _cells(row: Any, escape: Callable[[str], str], number: Callable[[str], str]) -> list[str]:
    def written(cell: Any) -> str:
        if isinstance(cell, str):
            return escape(" ".join(_CONTROL.sub("\ufffd", cell).split()))
        if cell is None or isinstance(cell, bool):
            return "" if cell is None else str(cell)
        return number(format_number(cell) if isinstance(cell, float) else str(cell))

    return [written(cell) for cell in row]


def _markdown(grids: list[_Grid]) -> bytes:
    def escape(text: str) -> str:
        text = re.sub(r"[\\`*_\[\]|#]", r"\\\g<0>", text)
        return text.translate(_MARKDOWN_REFERENCES)

    blocks = []
    for grid in grids:
        header, *rows = (_cells(row, escape, str) for row in (grid.header, *grid.rows))
        rule = ["--:" if numeric else ":--" for numeric in grid.numeric]
        blocks += [f"## {_cells([grid.name], escape, str)[0]}"] if grid.name else []
        blocks.append("\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *rows)))
    return ("\n\n".join(blocks) + "\n").encode()


def _latex(grids: list[_Grid]) -> bytes:
    def number(text: str) -> str:
        text = re.sub(r"e([+-]\d+)", lambda power: rf"\times10^{{{int(power[1])}}}", text)
        return "$" + text.replace("inf", r"\infty") + "$"

    def line(row: Any) -> str:
        return " & ".join(_cells(row, lambda text: text.translate(_LATEX), number))

    blocks = []
    for grid in grids:
        columns = "".join("r" if numeric else "l" for numeric in grid.numeric)
        header, *rows = (rf"{line(row)} \\" for row in (grid.header, *grid.rows))
        body = "\n".join([r"\hline", header, r"\hline", *rows, r"\hline"])
        blocks += [rf"\subsection*{{{line([grid.name])}}}"] if grid.name else []
        blocks.append(f"\\begin{{tabular}}{{{columns}}}\n{body}\n\\end{{tabular}}")
    return ("\n\n".join(blocks) + "\n").encode()


_WRITERS = {".csv": _csv, ".xlsx": _excel, ".md": _markdown, ".tex": _latex}
