"""Columns of a file as numbers or labels, judged by all their distinct values."""

import re
from collections.abc import Collection, Mapping

import numpy as np
import pandas as pd

from eirm.arrays import Floats
from eirm.errors import DataError, listing, warn
from eirm.responses.files.table import FileOptions, FileTable
from eirm.responses.labels import ERROR_CELL, MEND_CELL, text, text_index
from eirm.responses.properties import (
    distinct_values,
    has_labels,
    has_stray_text,
    missing_labels,
    read_numbers,
)

_MISSING_LABEL = re.compile(r"(?i)missing|omitted|refused|no (answer|response)|not answered")


def convert_types(table: FileTable, options: FileOptions, raw: Collection[str]) -> pd.DataFrame:
    """Return the frame with labels applied and numbers read, except in the `raw` columns."""
    frame = table.frame.copy(deep=False)
    for name, column in table.frame.items():
        if name in raw:
            continue
        if name in table.labels or name in table.missing:
            frame[name] = _labelled(column, table.labels.get(name, {}), table.missing.get(name, []))
        elif table.typed:
            continue
        elif options.is_text(name):
            marked = column.astype(str).loc[lambda cells: cells.str.startswith("#", na=False)]
            _refuse_errors(marked[marked.str.fullmatch(ERROR_CELL)])
        elif has_labels(column):
            frame[name] = _numbers_or_labels(column, options.decimal, table.separator)
        elif column.dtype.kind in "if":
            frame[name] = _whole(column.to_numpy())
    return frame


def plain_frame(table: FileTable, options: FileOptions) -> pd.DataFrame:
    """Return a file's columns as numbers or text, and as categoricals only if it declares them."""
    frame = convert_types(table, options, ())
    for name in () if table.typed else frame.select_dtypes("category"):
        frame[name] = frame[name].astype(frame[name].dtype.categories.dtype)
    return frame


def _labelled(
    column: pd.Series, labels: Mapping[float | str, str], missing: list[float | str]
) -> pd.Series:
    """Blank the missing codes, and use the value labels unless most values have none."""
    values = sorted(set(column.dropna().unique()) - set(missing))
    named = {code: label for code, label in labels.items() if code not in missing}
    if len(named) <= len(set(values) - named.keys()) or not values:
        said = [code for code, label in named.items() if _MISSING_LABEL.fullmatch(label)]
        return column.mask(column.isin([*missing, *said])).infer_objects()
    spelled = pd.Series([named.get(value, text(value)) for value in values], values, dtype=str)
    shared = spelled.duplicated(keep=False)
    spelled[shared] = [f"{label} ({text(code)})" for code, label in spelled[shared].items()]
    return column.map(spelled.to_dict()).astype(pd.CategoricalDtype(spelled.tolist()))


def _refuse_errors(cells: pd.Series) -> None:
    for row, cell in cells.items():
        raise DataError(f"Row {row} of {cells.name!r} holds {cell}. {MEND_CELL}")


def _whole(numbers: Floats) -> Floats:
    """Make whole numbers int64, even if an empty row had them read as floats."""
    whole = (np.abs(numbers) < 2**53).all() and (numbers == np.round(numbers)).all()
    return numbers.astype(np.int64) if whole else numbers


def _numbers_or_labels(
    column: pd.Series, decimal: str | None, separator: str | None
) -> Floats | pd.Categorical:
    codes, values = distinct_values(column)
    cells = written = text_index(values)
    if cells.str.contains(r"[^\x00-\x7f]").any():
        cells = cells.str.normalize("NFKC")
    # A value may have stood only in a row that was left out.
    given = np.bincount(codes + np.intp(1), minlength=len(values) + 1)[1:] > 0
    given[given] = ~missing_labels(column.name, cells[given])
    given &= cells != "#N/A!"  # a failed look-up
    if (errors := given & cells.str.fullmatch(ERROR_CELL)).any():
        if (given & ~errors).any():
            _refuse_errors(column[np.append(errors, False)[codes]])
        given[:] = False  # such as a column of totals that was never calculated
    readings = {mark: read_numbers(cells, mark) for mark in ".,"}
    if values.dtype == object:
        # A workbook's own numbers are not written in any style.
        typed = np.array([type(value) in (int, float) for value in values], dtype=bool)
        for numbers in readings.values():
            numbers[typed] = values[typed]
    marks = [mark for mark, numbers in readings.items() if not np.isnan(numbers[given]).any()]
    if not marks or _are_sections(column.name, cells[given], readings["."][given]):
        merged, levels = written.where(given).factorize(sort=True)
        labels = pd.Categorical.from_codes(np.append(merged, -1)[codes], levels)
        if has_stray_text(labels.dtype):
            strays = cells[given & np.isnan(readings["."]) & np.isnan(readings[","])]
            warn(f"Column {column.name!r} is read as labels because of {listing(strays)}.")
        return labels
    unclear = cells[given & (readings[marks[0]] != readings[marks[-1]])]
    if len(unclear):
        marks = [decimal or _presumed_mark(column.name, unclear, separator)]
    return _whole(np.append(np.where(given, readings[marks[0]], np.nan), np.nan)[codes])


def _are_sections(name: object, cells: pd.Index, numbers: Floats) -> bool:
    """Tell whether cells are section numbers, of which 1.1 and 1.10 are two."""
    if not cells.str.fullmatch(r"\d+\.[1-9]\d*").all() or len(set(numbers)) == len(set(cells)):
        return False
    twins = cells[pd.Index(numbers).duplicated(keep=False)]
    warn(f"Column {name!r} is read as labels, since it has both of {listing(sorted(twins), 2)}.")
    return True


def _presumed_mark(name: object, unclear: pd.Index, separator: str | None) -> str:
    """Read a column such as 1,234 or 1.234 as the file's separator suggests, or else ask."""
    mark = "," if "," in unclear[0] else "."
    if (mark == ",") != (separator == ";"):
        raise DataError(
            f"In column {name!r}, the {mark!r} in {listing(unclear, 3)} could mark decimals or "
            "thousands. Say which mark is for decimals in decimal=."
        )
    return mark
