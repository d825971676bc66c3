"""Result tables as CSV, Excel, Markdown and LaTeX files, in which text stays text."""

import csv
import io
import math
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from eirm.display import escape_latex, format_number
from eirm.errors import OptionError, TooLargeError
from eirm.writing import Destination, check_path, write_whole

if TYPE_CHECKING:
    from xlsxwriter.worksheet import Worksheet

Cell: TypeAlias = str | int | float | None

_SHEET_ROWS, _SHEET_COLUMNS, _SHEET_NAME, _CELL_CHARACTERS = 1_048_576, 16_384, 31, 32_767
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_SIGNED_NUMBER = re.compile(r"[+-]\d+(\.\d+)?")
# Not every dialect lets a backslash escape these, and all know character references.
_MARKDOWN_REFERENCES = str.maketrans({c: f"&#{ord(c)};" for c in "&<>$~^{@"})


class _PlainTable(NamedTuple):
    """A table as plain Python values: text, numbers, booleans, and None where one is missing."""

    name: str
    header: list[str]
    rows: list[tuple[Cell, ...]]
    numeric: list[bool]


def export(table: object, path: Destination) -> None:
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
    plain = [_plain_table(str(name), frame) for name, frame in frames.items()]
    write_whole(target, _WRITERS[target.suffix.lower()](plain))


def check_table_path(destination: Destination) -> Path:
    """Return where a table would go, or say why it cannot."""
    return check_path(destination, _WRITERS)


def _frame(source: object) -> pd.DataFrame:
    is_table = isinstance(source, pd.DataFrame | pd.Series)
    table = source if is_table else getattr(source, "table", None)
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


def _plain_table(name: str, table: pd.DataFrame) -> _PlainTable:
    levels = _saved_levels(table.index)
    columns = [*levels, *(column for _, column in table.items())]
    labels = [*(level.name for level in levels), *table.columns]
    return _PlainTable(
        name,
        [_label(label) for label in labels],
        list(zip(*map(_values, columns), strict=True)),
        [column.dtype.kind in "iuf" for column in columns],
    )


def _label(label: object) -> str:
    parts = label if isinstance(label, tuple) else (label,)
    return " ".join(str(part) for part in parts if part is not None).strip()


def _values(column: pd.Series | pd.Index) -> list[Cell]:
    if column.dtype.kind in "biuf" or isinstance(column.dtype, pd.StringDtype):
        return list(column.to_numpy(object, na_value=None).tolist())
    return [_value(cell) for cell in column.tolist()]


def _value(cell: object) -> Cell:
    cell = cell.item() if isinstance(cell, np.generic) else cell
    if isinstance(cell, list | tuple):
        return ", ".join(map(str, cell))
    if pd.isna(cell) is True:
        return None
    return cell if isinstance(cell, int | float) else str(cell)


def _csv(tables: list[_PlainTable]) -> bytes:
    def inert(cell: Cell) -> Cell:
        runs = isinstance(cell, str) and _FORMULA.match(cell) and not _SIGNED_NUMBER.fullmatch(cell)
        return f"'{cell}" if runs else cell

    text = io.StringIO()
    # Quoted text stays one cell in a spreadsheet that splits on semicolons too.
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    for table in tables:
        if text.tell():
            writer.writerow([])
        title = [[table.name]] if len(tables) > 1 else []
        writer.writerows(map(inert, row) for row in (*title, table.header, *table.rows))
    # Without the byte order mark, Excel takes the file for the local code page.
    return text.getvalue().encode("utf-8-sig")


def _excel(tables: list[_PlainTable]) -> bytes:
    from xlsxwriter import Workbook

    content = io.BytesIO()
    # In memory, so that the only file that can meet a full disk is the one that is asked for.
    with Workbook(content, {"in_memory": True}) as book:
        for name, table in zip(_sheet_names(tables), tables, strict=True):
            sheet = book.add_worksheet(name)
            sheet.freeze_panes(1, 0)
            for row, cells in enumerate((table.header, *table.rows)):
                for column, cell in enumerate(cells):
                    _write_cell(sheet, row, column, cell)
    return content.getvalue()


def _sheet_names(tables: list[_PlainTable]) -> list[str]:
    """Make names that Excel takes: short, without its reserved characters, and all different."""
    names: dict[str, str] = {}
    for table in tables:
        stem = re.sub(r"[\\/*?:\[\]'\x00-\x1f]", " ", table.name)[:_SHEET_NAME].strip() or "Table"
        name, number = stem, 0
        while name.lower() in names:
            number += 1
            name = f"{stem[: _SHEET_NAME - len(str(number))]}{number}"
        names[name.lower()] = name
    return list(names.values())


def _write_cell(sheet: "Worksheet", row: int, column: int, cell: Cell) -> None:
    if cell is None:
        return
    if not isinstance(cell, str) and math.isfinite(cell):
        sheet.write(row, column, cell)
        return
    text = _CONTROL.sub("\ufffd", str(cell))
    if len(text) > _CELL_CHARACTERS:
        raise TooLargeError(f"A cell holds {_CELL_CHARACTERS:,} characters. Export to .csv.")
    if text.startswith("<r>") and text.endswith("</r>"):
        # XlsxWriter would copy this into the file as markup; in pieces, it is escaped.
        sheet.write_rich_string(row, column, text[0], text[1], text[2:])
    else:
        sheet.write_string(row, column, text)


def _cells(
    row: Sequence[Cell], escape: Callable[[str], str], number: Callable[[str], str]
) -> list[str]:
    def written(cell: Cell) -> str:
        if isinstance(cell, str):
            return escape(" ".join(_CONTROL.sub("\ufffd", cell).split()))
        if cell is None or isinstance(cell, bool):
            return "" if cell is None else str(cell)
        return number(format_number(cell) if isinstance(cell, float) else str(cell))

    return [written(cell) for cell in row]


def _markdown(tables: list[_PlainTable]) -> bytes:
    def escape(text: str) -> str:
        text = re.sub(r"[\\`*_\[\]|#]", r"\\\g<0>", text)
        return text.translate(_MARKDOWN_REFERENCES)

    blocks = []
    for table in tables:
        header, *rows = (_cells(row, escape, str) for row in (table.header, *table.rows))
        rule = ["--:" if numeric else ":--" for numeric in table.numeric]
        blocks += [f"## {_cells([table.name], escape, str)[0]}"] if table.name else []
        blocks.append("\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *rows)))
    return ("\n\n".join(blocks) + "\n").encode()


def _latex(tables: list[_PlainTable]) -> bytes:
    def number(text: str) -> str:
        text = re.sub(r"e([+-]\d+)", lambda power: rf"\times10^{{{int(power[1])}}}", text)
        return "$" + text.replace("inf", r"\infty") + "$"

    def line(row: Sequence[Cell]) -> str:
        return " & ".join(_cells(row, lambda text: escape_latex(text, braced="[]*-"), number))

    blocks = []
    for table in tables:
        columns = "".join("r" if numeric else "l" for numeric in table.numeric)
        header, *rows = (rf"{line(row)} \\" for row in (table.header, *table.rows))
        body = "\n".join([r"\hline", header, r"\hline", *rows, r"\hline"])
        blocks += [rf"\subsection*{{{line([table.name])}}}"] if table.name else []
        blocks.append(f"\\begin{{tabular}}{{{columns}}}\n{body}\n\\end{{tabular}}")
    return ("\n\n".join(blocks) + "\n").encode()


_WRITERS = {".csv": _csv, ".xlsx": _excel, ".md": _markdown, ".tex": _latex}
