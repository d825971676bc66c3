"""Columns of a file as numbers or labels, judged by all their distinct values."""

import re
from collections.abc import Collection, Mapping

import numpy as np
import pandas as pd

from eirm.arrays import Floats
from eirm.errors import DataError, listing, warn
from eirm.responses.files.table import FileOptions, FileTable
from eirm.responses.labels import ERROR_CELL, MEND_CELL, text, text_index
from eirm.responses.properties import has_labels, missing_labels, read_numbers, stray_labels

_MISSING_LABEL = re.compile(r"(?i)missing|omitted|refused|no (answer|response)|not answered")


def convert_types(table: FileTable, raw: Collection[str] = ()) -> pd.DataFrame:
    """Return the frame with labels applied and numbers read, except in the `raw` columns."""
    frame = table.frame.copy(deep=False)
    for name, column in table.frame.drop(columns=list(raw)).items():
        if name in table.labels or name in table.missing:
            frame[name] = _labelled(column, table.labels.get(name, {}), table.missing.get(name, []))
        elif table.typed:
            continue
        elif table.options.is_text(name):
            _refuse_errors(column[column.astype(str).str.startswith("#", na=False)])
        elif has_labels(column):
            frame[name] = _numbers_or_labels(column, table.options)
        elif column.dtype.kind in "if":
            frame[name] = _whole(column.to_numpy())
    return frame


def plain_frame(table: FileTable) -> pd.DataFrame:
    """Return a file's columns as numbers or text, and as categoricals only if it declares them."""
    frame = convert_types(table)
    labelled = () if table.typed else frame.select_dtypes("category")
    return frame.astype({name: frame[name].dtype.categories.dtype for name in labelled})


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
    for row, cell in cells[cells.astype(str).str.fullmatch(ERROR_CELL)].items():
        raise DataError(f"Row {row} of {cells.name!r} holds {cell}. {MEND_CELL}")


def _whole(numbers: Floats) -> Floats:
    """Make whole numbers int64, even if an empty row had them read as floats."""
    whole = (np.abs(numbers) < 2**53).all() and (numbers == np.round(numbers)).all()
    return numbers.astype(np.int64) if whole else numbers


def _numbers_or_labels(column: pd.Series, options: FileOptions) -> Floats | pd.Categorical:
    codes, values = column.factorize()
    name, written = column.name, text_index(values)
    cells = written.str.normalize("NFKC") if written.str.contains("[^ -~]").any() else written
    given = ~missing_labels(name, cells) & (cells != "#N/A!")  # the latter is a failed look-up
    if (errors := given & cells.str.fullmatch(ERROR_CELL)).any() and (given & ~errors).any():
        _refuse_errors(column[column.isin(values[errors])].str.strip())
    given &= ~errors  # nothing but errors, such as totals that were never calculated
    # A workbook's own numbers are not written in any style.
    own = [type(x) in (int, float) for x in values] if values.dtype == object else slice(0)
    point, comma = read_numbers(cells, "."), read_numbers(cells, ",")
    point[own] = comma[own] = values[own]
    readings = [numbers for numbers in (point, comma) if not np.isnan(numbers[given]).any()]
    if not readings or _are_sections(name, cells[given], point[given]):
        merged, levels = written.where(given).factorize(sort=True)
        if strays := listing(stray_labels(levels)):
            warn(f"Column {name!r} is read as labels because of {strays}.")
        return pd.Categorical.from_codes(np.append(merged, -1)[codes], levels)
    if len(unclear := cells[given & (readings[0] != readings[-1])]):
        readings = [comma if _decimal_mark(name, unclear, options) == "," else point]
    return _whole(np.append(np.where(given, readings[0], np.nan), np.nan)[codes])


def _are_sections(name: object, cells: pd.Index, numbers: Floats) -> bool:
    """Tell whether cells are section numbers, of which 1.1 and 1.10 are two."""
    if not cells.str.fullmatch(r"\d+\.[1-9]\d*").all() or len(set(numbers)) == len(set(cells)):
        return False
    twins = cells[pd.Index(numbers).duplicated(keep=False)]
    warn(f"Column {name!r} is read as labels, since it has both of {listing(sorted(twins), 2)}.")
    return True


def _decimal_mark(name: object, unclear: pd.Index, options: FileOptions) -> str:
    """Read a column such as 1,234 or 1.234 as stated or as the separator suggests, or else ask."""
    mark = "," if "," in unclear[0] else "."
    if options.decimal is None and (mark == ",") != (options.separator == ";"):
        raise DataError(
            f"In column {name!r}, the {mark!r} in {listing(unclear, 3)} could mark decimals or "
            "thousands. Say which mark is for decimals in decimal=."
        )
    return options.decimal or mark
