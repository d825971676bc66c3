"""Which columns are the items, and what items without columns are called."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from eirm.errors import DataError, OptionError, listing
from eirm.responses.files.table import UNNAMED
from eirm.responses.keys.key import Key
from eirm.responses.labels import Names, by_number, check_distinct, fold, spelling, text_index
from eirm.responses.selection import choose

_NO_ITEM = re.compile(
    r"(\w+[ _.])?(id|total|sex|gender|female|male|age|group|weight|school|class|grade|country|form)"
    r"|(student|person|candidate)(id)?|((total|raw)[ _.]?)?score|booklet"
)


def item_columns(
    frame: pd.DataFrame, items: Any, ids: list[Any], form: str | None, key: Key | None, table: Any
) -> pd.Index:
    """Return the item columns: those asked for, those in the key or item table, or all."""
    form = form or ("form" if key is not None and key.has_forms else None)
    taken = {fold(name) for name in [*ids, *filter(None, [form])]}
    free = frame.columns[[fold(name) not in taken for name in frame.columns]]
    if items is not None:
        return free[choose(items, Names(free, "column"))]
    if key is not None and key.named:
        return _listed(frame.head(200)[free], key.items, key.voided, "key")
    free = free[[not str(name).startswith(UNNAMED) for name in free]]
    if key is not None and len(key.rows) == len(free):
        return free
    if table is not None and table.index.name == "id":
        return _listed(frame.head(0)[free], table.index, pd.Index([]), "item table")
    if key is not None:
        numbered = free[[bool(re.search(r"\d", str(name))) for name in free]]
        return numbered if len(numbered) == len(key.rows) else free
    if odd := [name for name in free if _NO_ITEM.fullmatch(fold(name))]:
        raise DataError(
            f"Columns {listing(odd)} do not look like items. Name the item columns in items=, as "
            "in 'Q1:Q40', or pass items='*' if all are."
        )
    return free


def _listed(sample: pd.DataFrame, listed: pd.Index, voided: pd.Index, source: str) -> pd.Index:
    """Return the columns that a key or item table lists, unless it seems to have missed some."""
    if listed.empty:
        raise DataError(f"The {source} has no rows.")
    free, spelled = sample.columns, by_number(listed, sample.columns)
    places = [*map(Names(free, "column").get, spelled)]
    absent = listed[np.array([at is None for at in places]) & ~listed.isin(voided)]
    if len(absent):
        raise DataError(
            f"The {source} has items {listing(absent)}, which are not among the columns "
            f"{listing(free)}. Name the columns that hold answers in items=."
        )
    used = free[sorted({at for at in places if at is not None})]
    shapes, answered = {_shape(name) for name in used}, _answered_alike(sample, used)
    others = free.difference(used, sort=False)
    if alike := [name for name in others if _shape(name) in shapes or name in answered]:
        raise DataError(
            f"Columns {listing(alike)} are named or answered like items and are missing from the "
            f"{source}. Add them there, or name the items in items=."
        )
    return used


def _shape(name: object) -> str:
    return re.sub(r"\d+[a-z]?", "#", fold(name))


def _answered_alike(sample: pd.DataFrame, used: pd.Index) -> list[Any]:
    """Return the columns, between the items or after them, that hold only what the items hold."""
    places = sample.columns.get_indexer(used)
    if not len(places) or len(used) == sample.shape[1] - places[0]:
        return []
    cells = {name: set(map(spelling, column.unique())) - {""} for name, column in sample.items()}
    answers = set().union(*(cells[name] for name in used))
    # After the items, a grade 1 to 4 or a form A or B is no evidence.
    return [
        name
        for at, (name, held) in enumerate(cells.items())
        if at > places[0] and held and held <= answers
        if at < places[-1] or sum(map(str.isalpha, held)) > 2
    ]


def numbered_names(count: int) -> pd.Index:
    return pd.Index([f"item{at + 1}" for at in range(count)], dtype=str)


def new_names(items: Any, key: Key | None, table: pd.DataFrame | None) -> pd.Index | None:
    """Name the columns of an array or the characters of a string, if anything names them."""
    if isinstance(items, str):
        run = re.fullmatch(r"(\D*)(\d{1,5})\s*[:-]\s*\1(\d{1,5})", items.strip())
        numbers = range(int(run[2]), int(run[3]) + 1) if run else ()
        items = [f"{run[1]}{n:0{len(run[2])}}" for n in numbers] if run else items.split(",")
    if items is not None:
        if not isinstance(items, Iterable):
            raise OptionError("Here items= names the items: pass a list, or a range like 'Q1:Q40'.")
        check_distinct(text_index(list(items)), "items", "Give each a name of its own.")
        return text_index(list(items))
    if key is not None and key.has_forms:
        return "position " + text_index(np.arange(key.rows["position"].max()) + 1)
    if key is not None and key.named:
        return pd.Index(key.rows.sort_values("position")["item"], dtype=str)
    if table is not None and table.index.name == "id":
        return text_index(table.index)
    return None if key is None else key.items
