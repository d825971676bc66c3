"""Reading an answer key, however it is written."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from os import PathLike
from os.path import isfile
from typing import TypeAlias

import numpy as np
import pandas as pd

from eirm.errors import DataError, OptionError, listing
from eirm.responses.files import FileOptions, FileTable, load_table
from eirm.responses.files.column_types import convert_types
from eirm.responses.frames import PropertyTable, as_pandas
from eirm.responses.keys.key import AnswerKey
from eirm.responses.labels import Names, check_distinct, fold, text, text_index

KeySource: TypeAlias = AnswerKey | PropertyTable | Sequence[object] | np.ndarray

ITEM_COLUMNS = ("item", "question", "item id", "item_id", "item name")
_CORRECT = [
    f"correct{gap}{word}" for word in ("answer", "option", "response") for gap in (" ", "_", "")
]
_COLUMNS = {
    "item": ITEM_COLUMNS,
    "key": ("key", "answer", "correct", "answer key", "answer_key", *_CORRECT),
    "form": ("form", "version"),
    "position": ("position",),
    "options": ("options",),
}
_NEEDS = "The key table needs a header row with the columns 'item' and 'key'."
_PAIR = r"([A-Za-z_]*\d+)\s*[.:=)]\s*([A-Za-z0-9|/]+)(?:[\s,;]+|$)"


def read_key(key: KeySource) -> AnswerKey:
    """Read a path, a table, a mapping of items to answers, or the answers in test order."""
    if isinstance(key, AnswerKey):
        return key
    if isinstance(key, str) and not isfile(key) and ("." not in key or _pairs(key)):
        return _from_text(key)
    if isinstance(key, str | PathLike):
        expected = [name for names in _COLUMNS.values() for name in names]
        table = load_table(key, FileOptions(expected=expected, text=None, header=None))
        return (
            _without_header(table)
            if "V1" in table.frame and not table.typed
            else _from_table(table)
        )
    if isinstance(key, pd.Series) and isinstance(key.index, pd.RangeIndex):
        key = key.tolist()
    if isinstance(key, Mapping | pd.Series):
        pairs = [(item, answer) for item, answer in key.items()]
        return _from_table(FileTable(pd.DataFrame(pairs, columns=["item", "key"], dtype=object)))
    if isinstance(key, list | tuple | np.ndarray):
        return _from_table(FileTable(pd.DataFrame({"key": pd.Series(list(key), dtype=object)})))
    if np.isscalar(key):
        raise OptionError(f"Give the key as text, as in key={str(key)!r}.")
    return _from_table(FileTable(as_pandas(key), typed=True))


def _pairs(line: str) -> list[tuple[str, str]]:
    """Split "1. A 2. B" or "Q1=A, Q2=B" into items and answers; other text gives none."""
    return re.findall(_PAIR, line) if re.fullmatch(f"(?:{_PAIR}){{2,}}", line.strip()) else []


def _from_text(line: str) -> AnswerKey:
    """Read "ABC|D", "A B C|D", blocks such as "ABCDA BCDAB", or numbered answers."""
    if pairs := _pairs(line):
        return read_key(pd.DataFrame(pairs, columns=["item", "key"]))
    answers = re.split(r"\s*[,;]\s*|\s+", line.strip())
    if len(answers) == 1 or re.fullmatch(r"(?i)([A-H\d]{5,}\s+)+[A-H\d]+", line.strip()):
        answers = re.findall(r"[^|](?:\|[^|])*", "".join(answers))
    return read_key(answers)


def _without_header(table: FileTable) -> AnswerKey:
    """Read a line or a column of answers, with or without the items above or beside them."""
    grid = table.frame.map(text).to_numpy()
    if 1 in grid.shape:
        separator = "|" if table.separator == "|" else ","
        return _from_text(separator.join(grid.ravel()))
    if 2 not in grid.shape:
        raise DataError(f"{_NEEDS} Its first row is {listing(grid[0])}.")
    pairs = grid.T if len(grid) == 2 else grid
    return read_key(pd.DataFrame(pairs, columns=["item", "key"]))


def _answer(cell: object) -> str:
    if isinstance(cell, Iterable) and not isinstance(cell, str):
        return "|".join(map(text, cell))
    return text(cell)


def _from_table(table: FileTable) -> AnswerKey:
    frame, header = table.frame, Names(table.frame.columns, "column")
    columns = {
        role: header.find(name)
        for role, names in _COLUMNS.items()
        for name in reversed(names)
        if header.get(name) is not None
    }
    if "key" not in columns:
        return _without_key_column(frame)
    others = [name for name in frame if name not in columns.values()]
    if "item" not in columns and others:
        columns["item"] = others.pop(0)
    rows = pd.DataFrame(
        {role: frame[name].map(_answer) for role, name in columns.items()}, dtype=str
    )
    rows = rows.reindex(columns=list(_COLUMNS), fill_value="").reset_index(drop=True)
    if "item" not in columns:
        rows["item"] = [f"item{at + 1}" for at in range(len(rows))]
    rows["form"] = rows["form"].map(fold)
    rows["position"] = _positions(rows) if "position" in columns else _counted(rows)
    _check(rows, named="item" in columns)
    properties = convert_types(replace(table, frame=frame[others]), FileOptions(), ())
    properties = properties.set_axis(text_index(rows["item"]))
    return AnswerKey(
        rows, properties[~properties.index.duplicated()], "item" in columns, "position" in columns
    )


def _without_key_column(frame: pd.DataFrame) -> AnswerKey:
    """Read item names above one row of answers, which may open with a label."""
    if len(frame) != 1:
        raise DataError(f"{_NEEDS} It has {listing(frame.columns)}.")
    row = frame.iloc[0]
    return read_key(row.iloc[1:] if fold(row.iloc[0]) in _COLUMNS["key"] else row)


def _counted(rows: pd.DataFrame) -> pd.Series:
    return rows.groupby("form").cumcount() + 1


def _positions(rows: pd.DataFrame) -> pd.Series:
    positions = pd.to_numeric(rows["position"], errors="coerce")
    bad = ~positions.between(1, 30_000) | (positions != positions.round())
    if bad.any():
        raise DataError(f"Key positions count from 1. Check items {listing(rows['item'][bad])}.")
    return positions.astype(int)


def _check(rows: pd.DataFrame, named: bool) -> None:
    if rows.empty:
        raise DataError("The key holds no answers.")
    if (rows["item"] == "").any():
        raise DataError(f"The key has no item for {listing(rows['key'][rows['item'] == ''])}.")
    if (rows["key"] == "").any():
        raise DataError(
            f"The key has no answer for {listing(rows['item'][rows['key'] == ''])}. "
            "Write 'void' to leave an item out, or 'scored' if it holds scores."
        )
    if rows["form"].nunique() > 1 and (not named or (rows["form"] == "").any()):
        raise DataError("In a key with forms, every row needs its form and its item.")
    mixed = (rows["key"].map(fold) == "scored").groupby(rows["item"]).nunique() > 1
    if mixed.any():
        raise DataError(
            f"Items {listing(mixed.index[mixed])} must be 'scored' on all forms or none."
        )
    remedy = "Give each item one row per form, and write several answers as 'A|C'."
    for _, form in rows.groupby("form"):
        check_distinct(pd.Index(form["item"].map(text)), "items of the key", remedy)
        check_distinct(pd.Index(form["position"]), "positions of the key", remedy)
