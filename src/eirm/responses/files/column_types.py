"""Columns of a file as numbers or labels."""

import re
from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd

from eirm.errors import DataError, listing, warn
from eirm.responses.files.table import Request, Table
from eirm.responses.labels import MISSING_TEXT, text_index

_NUMBER = (
    r"[+-]?(?:(?:0|[1-9]\d{{0,14}}|[1-9]\d{{0,2}}(?:{0}\d{{3}})+)(?:{1}\d*)?|{1}\d+)(?:E[+-]?\d+)?"
)
_THOUSANDS = {".": "[, '\u2019]", ",": "[. '\u2019]"}
_SHEET_ERRORS = ("#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NAME?", "#NULL!")


def settle(table: Table, request: Request, raw: Collection[str] = ()) -> pd.DataFrame:
    """Return the frame with labels applied and numbers read, except in the `raw` columns."""
    frame = table.frame.copy(deep=False)
    for name, column in table.frame.items():
        if name in raw or request.is_text(name):
            continue
        if name in table.labels or name in table.missing:
            frame[name] = _labelled(column, table.labels.get(name, {}), table.missing.get(name, []))
        elif column.dtype.kind == "O" and not table.typed:
            frame[name] = _numbers_or_text(column, request.decimal, table.separator)
        elif column.dtype.kind in "if" and not table.typed:
            frame[name] = _whole(column)
    return frame


def _labelled(column: pd.Series, labels: dict[Any, str], missing: list[Any]) -> pd.Series:
    """Blank the missing codes, and use the value labels if every value has one."""
    column = column.mask(column.isin(missing)).infer_objects()
    values = sorted(column.dropna().unique())
    if not values or not set(values) <= set(labels):
        return column
    levels = list(dict.fromkeys(labels[value] for value in values))
    return column.map(labels).astype(pd.CategoricalDtype(levels))


def _whole(numbers: Any) -> Any:
    """Make whole numbers int64, even if an empty row had them read as floats."""
    whole = (np.abs(numbers) < 2**53).all() and (numbers == np.round(numbers)).all()
    return numbers.astype(np.int64) if whole else numbers


def are_initials(cells: Collection[str]) -> bool:
    """Tell whether labels are codes such as EU and APAC, among which NA is one more."""
    others = set(cells) - set(MISSING_TEXT)
    short = any(len(cell) == 2 and cell != "NO" for cell in others)
    return short and all(re.fullmatch("[A-Z]{2,5}", cell) for cell in others)


def are_sections(cells: Collection[str]) -> bool:
    """Tell whether labels are section numbers, of which 1.1 and 1.10 are two."""
    outline = all(re.fullmatch(r"(\d\d?\.[1-9]\d?)?", cell) for cell in cells)
    return outline and any(cell.endswith(".10") and cell[:-1] in cells for cell in cells)


def _numbers_or_text(column: pd.Series, decimal: str | None, separator: str | None) -> Any:
    codes, values = column.factorize()
    written = text_index(values)
    if are_sections(written):
        return column
    cells = written.str.normalize("NFKC").str.upper()
    given = ~cells.isin([*MISSING_TEXT, *_SHEET_ERRORS])
    if (written == "NA").any() and are_initials(written):
        warn(f"In {column.name!r}, 'NA' is read as a label. Empty those cells if they are missing.")
        given |= written == "NA"
    readings = {mark: _read(cells, mark) for mark in _THOUSANDS}
    if values.dtype == object:
        # A workbook's own numbers are not written in any style.
        typed = np.array([type(value) in (int, float) for value in values], dtype=bool)
        for numbers in readings.values():
            numbers[typed] = values[typed]
    marks = [mark for mark, numbers in readings.items() if not np.isnan(numbers[given]).any()]
    if not marks:
        _warn_of_strays(column.name, values, given & np.isnan(readings[decimal or "."]))
        return column.where(np.append(given, False)[codes])
    unclear = values[given & (readings[marks[0]] != readings[marks[-1]])]
    if len(unclear):
        marks = [decimal or _presumed_mark(column.name, unclear, separator)]
    return _whole(np.append(readings[marks[0]], np.nan)[codes])


def _presumed_mark(name: object, unclear: pd.Index, separator: str | None) -> str:
    """Settle a column such as 1,234 or 1.234 by the file's separator, or else ask."""
    mark = "," if "," in str(unclear[0]) else "."
    if mark + (separator or "") in (",;", ".,", ".\t", ". "):
        return mark
    doubt = (
        f"In column {name!r}, the {mark!r} in {listing(unclear, 3)} could mark decimals or "
        "thousands. Say which mark is for decimals in decimal=."
    )
    if mark == ",":
        raise DataError(doubt)
    warn(f"{doubt} It is read as a decimal point.")
    return mark


def _read(cells: pd.Index, decimal: str) -> Any:
    """Read cells as numbers with this decimal mark; NaN where they are none."""
    fits = cells.str.fullmatch(_NUMBER.format(_THOUSANDS[decimal], re.escape(decimal)))
    plain = cells[fits].str.replace(_THOUSANDS[decimal], "", regex=True).str.replace(",", ".")
    numbers = np.full(len(cells), np.nan)
    numbers[fits] = [float(cell) for cell in plain]
    return numbers


def _warn_of_strays(name: object, values: pd.Index, stray: Any) -> None:
    if 0 < 3 * stray.sum() < len(values) and not text_index(values[stray]).str.isdigit().all():
        warn(
            f"Column {name!r} is read as labels, not numbers, because of {listing(values[stray])}. "
            "Mend those cells if it is a quantity."
        )
