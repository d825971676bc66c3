"""Open what ``fixed=`` names, and bring a table of items into the form of ``IRTResult.items``."""

import os

import pandas as pd

from eirm.errors import OptionError, listing, warn
from eirm.irt.loading import load
from eirm.responses.files import FileOptions, load_table
from eirm.responses.files.column_types import plain_frame
from eirm.responses.labels import UNNAMED, fold
from eirm.results.storage.files import is_model_path

#: What `difficulties` and other programs call a, b and c.
_SYNONYMS = {"difficulty": "b", "discrimination": "a", "guessing": "c", "g": "c"}
_LABELS = ("item", "term", "model", "scores")
_COLUMNS = (*_LABELS, "a", "b", "c", "b1", "slope", "intercept", "step", "estimate", *_SYNONYMS)


def open_bank(fixed: object) -> object:
    """Return the model or the table in a file. Anything but a path is returned as it is."""
    if not isinstance(fixed, str | os.PathLike):
        return fixed
    if is_model_path(fixed):
        return load(fixed)
    options = FileOptions(expected=_COLUMNS, text=_LABELS)
    table = load_table(fixed, options)
    frame = plain_frame(table).rename(columns=fold)
    if not {"item", "term"} & set(frame) and str(table.frame.columns[0]).startswith(UNNAMED):
        frame = frame.rename(columns={frame.columns[0]: "item"})  # row names, as R writes them
    if not {"item", "term"} & set(frame):
        raise OptionError(f"{fixed} has no column 'item', but {listing(frame.columns)}.")
    if frame.empty:
        raise OptionError(f"{fixed} has a header and no items.")
    for name in {"item", "term"} & set(frame):
        if (unnamed := frame[name].isna()).any():
            raise OptionError(f"Rows {listing(frame.index[unnamed])} of {fixed} have no {name}.")
        # `export` puts an apostrophe before text that a spreadsheet would take for a formula.
        frame[name] = (
            frame[name].astype(str).str.strip().str.replace(r"^'(?=[=+\-@])", "", regex=True)
        )
    for _, count, reason in table.left_out:
        if reason not in ("empty", "above the header"):
            warn(f"Left out of {fixed}: {count:,} {'row' if count == 1 else 'rows'} ({reason}).")
    return frame


def by_item(table: pd.DataFrame) -> pd.DataFrame:
    """Return a table with a row for each item, labelled by its name as text."""
    if table.index.nlevels > 1 and set(table.index.names) == {"item", "step"}:
        table = table.reset_index()
    table = table.rename(columns={k: v for k, v in _SYNONYMS.items() if v not in table})
    if table.columns.has_duplicates:
        twice = table.columns[table.columns.duplicated()]
        raise OptionError(f"The table for fixed= has the column {listing(twice)} twice.")
    if table.index.nlevels == 1 and "item" in table:
        table = table.set_index("item")
    if "step" in table and "b" in table:
        steps = table.set_index("step", append=True)["b"]
        if not steps.index.has_duplicates:
            table = steps.unstack().rename(columns=lambda step: f"b{step}")
    return table if table.index.nlevels > 1 else table.set_axis(table.index.map(str))
