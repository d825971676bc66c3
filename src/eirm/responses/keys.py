"""An answer key, however it is written, as one table."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from os import PathLike
from os.path import isfile
from typing import Any

import numpy as np
import pandas as pd

from eirm.errors import DataError, listing
from eirm.responses.files import Request, Table, load_table
from eirm.responses.files.columns import settle
from eirm.responses.frames import as_pandas
from eirm.responses.labels import Names, check_distinct, fold, text, text_index

ITEM_COLUMNS = ("item", "question", "item id", "item_id", "item name")
_COLUMNS = {
    "item": ITEM_COLUMNS,
    "key": ("key", "answer", "correct", "correct answer", "answer key"),
    "form": ("form", "version"),
    "position": ("position",),
    "options": ("options",),
}
_VOID = ("void", "voided")


@dataclass(frozen=True, eq=False)
class Key:
    """`rows` has the columns item, key, form, position and options; `properties` a row per item.

    Without forms, `form` is empty text. A key that is not `named` takes the items in order.
    It is `ordered` if it states positions; otherwise they only count its rows.
    """

    rows: pd.DataFrame
    properties: pd.DataFrame
    named: bool
    ordered: bool

    @property
    def items(self) -> pd.Index:
        """The items, in order of first mention."""
        return pd.Index(self.rows["item"].unique(), dtype=str)

    @property
    def has_forms(self) -> bool:
        """Whether the rows belong to forms."""
        return bool((self.rows["form"] != "").any())

    @property
    def voided(self) -> pd.Index:
        """The items that any form voids."""
        return pd.Index(self.rows["item"][self.rows["key"].map(fold).isin(_VOID)].unique())

    def restricted(self, items: pd.Index) -> "Key":
        """Return the key of these items, under their spelling."""
        if not self.named:
            if len(items) != len(self.rows):
                raise DataError(
                    f"The key has {len(self.rows)} answers for {len(items)} items "
                    f"({listing(items)}). Name the item columns in items=."
                )
            rows, properties = self.rows.assign(item=items), self.properties.set_axis(items)
            return Key(rows, properties, True, self.ordered)
        known = Names(self.items, "item")
        absent = [item for item in items if known.get(item) is None]
        if absent:
            raise DataError(
                f"Items {listing(absent)} are missing from the key, which has {listing(self.items)}"
                ". Add them, with the answer 'void' to leave one out."
            )
        spelled = {known.find(item): item for item in items}
        rows = self.rows.assign(item=self.rows["item"].map(spelled)).dropna(subset="item")
        return Key(rows, self.properties.loc[list(spelled)].set_axis(items), True, self.ordered)


def read_key(key: Any) -> Key:
    """Read a path, a table, a mapping of items to answers, or the answers in test order."""
    if isinstance(key, Key):
        return key
    if isinstance(key, PathLike) or (isinstance(key, str) and (isfile(key) or "." in key)):
        expected = [name for names in _COLUMNS.values() for name in names]
        return _from_table(load_table(key, Request(expected=expected, text=None)))
    if isinstance(key, str):
        return _in_order(re.split(r"\s*[,;]\s*|\s+", key.strip()))
    if isinstance(key, pd.Series) and isinstance(key.index, pd.RangeIndex):
        key = key.tolist()
    if isinstance(key, Mapping | pd.Series):
        pairs = [(item, answer) for item, answer in key.items()]
        return _from_table(Table(pd.DataFrame(pairs, columns=["item", "key"], dtype=object)))
    if isinstance(key, list | tuple | np.ndarray):
        return _from_table(Table(pd.DataFrame({"key": pd.Series(list(key), dtype=object)})))
    return _from_table(Table(as_pandas(key), typed=True))


def _in_order(answers: list[str]) -> Key:
    """Read "A B C|D" or "ABC", already split at its separators."""
    return read_key(re.findall(r"[^|](?:\|[^|])*", answers[0]) if len(answers) == 1 else answers)


def _answer(cell: Any) -> str:
    many = isinstance(cell, Iterable) and not isinstance(cell, str)
    return "|".join(map(text, cell)) if many else text(cell)


def _from_table(table: Table) -> Key:
    frame, header = table.frame, Names(table.frame.columns, "column")
    found = {
        role: header.find(name)
        for role, names in _COLUMNS.items()
        for name in reversed(names)
        if header.get(name) is not None
    }
    if "key" not in found:
        return _without_key_column(frame)
    others = [name for name in frame if name not in found.values()]
    if "item" not in found and others:
        found["item"] = others.pop(0)
    rows = pd.DataFrame({role: frame[name].map(_answer) for role, name in found.items()}, dtype=str)
    rows = rows.reindex(columns=list(_COLUMNS), fill_value="").reset_index(drop=True)
    if "item" not in found:
        rows["item"] = [f"item{at + 1}" for at in range(len(rows))]
    rows["form"] = rows["form"].map(fold)
    rows["position"] = _positions(rows) if "position" in found else _counted(rows)
    _check(rows, named="item" in found)
    properties = settle(replace(table, frame=frame[others]), Request())
    properties = properties.set_axis(text_index(rows["item"]))
    return Key(
        rows, properties[~properties.index.duplicated()], "item" in found, "position" in found
    )


def _without_key_column(frame: pd.DataFrame) -> Key:
    """Read a lone line of answers, or item names above one row of answers."""
    if frame.shape == (0, 1):
        return _in_order(str(frame.columns[0]).split())
    if len(frame) == 1:
        return read_key(frame.iloc[0])
    raise DataError(
        f"The key table needs the columns 'item' and 'key', and has {listing(frame.columns)}. "
        "Add that header row."
    )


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
            "Write 'void' to leave an item out."
        )
    if rows["form"].nunique() > 1 and (not named or (rows["form"] == "").any()):
        raise DataError("In a key with forms, every row needs its form and its item.")
    remedy = "Give each item one row per form, and write several answers as 'A|C'."
    for _, form in rows.groupby("form"):
        check_distinct(pd.Index(form["item"].map(text)), "items of the key", remedy)
        check_distinct(pd.Index(form["position"]), "positions of the key", remedy)
