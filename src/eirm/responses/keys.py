"""An answer key, however it is written: what each item accepts, on each form."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from os.path import isfile
from typing import TypeAlias

import numpy as np
import pandas as pd

from eirm.errors import DataError, OptionError, listing
from eirm.responses.files import FileOptions, FileTable, load_table
from eirm.responses.files.column_types import convert_types
from eirm.responses.frames import PropertyTable, as_pandas
from eirm.responses.labels import Names, as_list, check_distinct, fold, text
from eirm.responses.numbering import by_number, check_test_order, numbered_names

_VOID = ("void", "voided", "dropped", "deleted", "excluded", "cancelled")


@dataclass(frozen=True, eq=False)
class AnswerKey:
    """`rows` has the columns item, key, form, position and options. `properties` has the other
    columns, with a row for each of `items`.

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

    @property
    def scored(self) -> pd.Index:
        """The items whose cells hold scores, not options."""
        return pd.Index(self.rows["item"][self.rows["key"].map(fold) == "scored"].unique())

    def restricted(self, items: pd.Index) -> "AnswerKey":
        """Return the key of these items, under their spelling."""
        if not self.named:
            if len(items) != len(self.rows):
                raise DataError(
                    f"The key has {len(self.rows)} answers for {len(items)} items "
                    f"({listing(items)}). Name the item columns in items=."
                )
            check_test_order(items, "Name the items in the key, as in {'Q1': 'A', 'Q2': 'C'}.")
        known = self.items if self.has_forms else by_number(self.items, items)
        places = Names(known if self.named else items, "item").positions(items)
        if len(absent := items[places < 0]):
            raise DataError(
                f"Items {listing(absent)} are missing from the key, which has {listing(self.items)}"
                ". Add them, with 'void' to leave one out or 'scored' if it holds scores."
            )
        spelled = dict(zip(self.items[places], items, strict=True))
        rows = self.rows.assign(item=self.rows["item"].map(spelled)).dropna(subset="item")
        return AnswerKey(rows, self.properties.iloc[places].set_axis(items), True, self.ordered)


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
        return _from_file(key)
    if isinstance(key, pd.Series) and isinstance(key.index, pd.RangeIndex):
        key = key.tolist()
    if isinstance(key, Mapping | pd.Series):
        key = pd.DataFrame(list(key.items()), columns=["item", "key"], dtype=object)
    elif isinstance(key, list | tuple | np.ndarray):
        key = pd.Series(list(key), dtype=object).to_frame("key")
    elif np.isscalar(key):
        raise OptionError(f"Give the key as text, as in key={str(key)!r}.")
    return _from_table(FileTable(as_pandas(key), FileOptions(), typed=True))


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


def _from_file(path: str | PathLike[str]) -> AnswerKey:
    """Read a table, or a line or column of answers, with or without the items beside them."""
    expected = [name for names in _COLUMNS.values() for name in names]
    table = load_table(path, FileOptions(expected=expected, header=None))
    if table.typed or "V1" not in table.frame:
        return _from_table(table)
    grid = table.frame.map(text).to_numpy()
    if 1 in grid.shape:
        return _from_text(("|" if table.options.separator == "|" else ",").join(grid.ravel()))
    if 2 not in grid.shape:
        raise DataError(f"{_NEEDS} Its first row is {listing(grid[0])}.")
    return read_key(pd.DataFrame(grid.T if len(grid) == 2 else grid, columns=["item", "key"]))


def _from_table(table: FileTable) -> AnswerKey:
    frame, header = table.frame, Names(table.frame.columns, "column")
    columns = {role: name for role in _COLUMNS if (name := header.first(_COLUMNS[role]))}
    if "key" not in columns:
        if len(frame) != 1:
            raise DataError(f"{_NEEDS} It has {listing(frame.columns)}.")
        row = frame.iloc[0]  # the answers, under the items' names and perhaps after a label
        return read_key(row.iloc[1:] if fold(row.iloc[0]) in _COLUMNS["key"] else row)
    others = [name for name in frame if name not in columns.values()]
    if "item" not in columns and others:
        columns["item"] = others.pop(0)
    rows = frame[list(columns.values())].set_axis(list(columns), axis=1)
    rows = rows.map(lambda cell: "|".join(map(text, as_list(cell)))).astype(str)
    rows = rows.reindex(columns=list(_COLUMNS), fill_value="").reset_index(drop=True)
    named, ordered = "item" in columns, "position" in columns
    if not named:
        rows["item"] = numbered_names(len(rows))
    rows["form"] = rows["form"].map(fold)
    stated = pd.to_numeric(rows["position"], errors="coerce")
    rows["position"] = stated if ordered else rows.groupby("form").cumcount() + 1
    _check(rows, named)
    properties = convert_types(table, list(columns.values()))[others]
    properties = properties[~rows["item"].duplicated().to_numpy()]
    return AnswerKey(rows.astype({"position": int}), properties, named, ordered)


def _check(rows: pd.DataFrame, named: bool) -> None:
    if rows.empty:
        raise DataError("The key holds no answers.")
    if (bad := ~rows["position"].isin(range(1, 30_001))).any():
        raise DataError(f"Key positions count from 1. Check items {listing(rows['item'][bad])}.")
    if answers := listing(rows["key"][rows["item"] == ""]):
        raise DataError(f"The key has no item for {answers}.")
    if items := listing(rows["item"][rows["key"] == ""]):
        raise DataError(
            f"The key has no answer for {items}. "
            "Write 'void' to leave an item out, or 'scored' if it holds scores."
        )
    if rows["form"].nunique() > 1 and (not named or (rows["form"] == "").any()):
        raise DataError("In a key with forms, every row needs its form and its item.")
    mixed = (rows["key"].map(fold) == "scored").groupby(rows["item"]).nunique() > 1
    if items := listing(mixed.index[mixed]):
        raise DataError(f"Items {items} must be 'scored' on all forms or none.")
    remedy = "Give each item one row per form, and write several answers as 'A|C'."
    for _, form in rows.groupby("form"):
        check_distinct(pd.Index(form["item"].map(text)), "items of the key", remedy)
        check_distinct(pd.Index(form["position"]), "positions of the key", remedy)
