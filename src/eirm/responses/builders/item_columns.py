"""Which columns are the items, and what items without columns are called."""

import re
from collections.abc import Hashable, Iterable

import numpy as np
import pandas as pd

from eirm.errors import DataError, OptionError, listing
from eirm.responses.keys import AnswerKey
from eirm.responses.labels import UNNAMED, Names, check_distinct, fold, spelling, text_index
from eirm.responses.numbering import by_number
from eirm.responses.properties import distinct_values
from eirm.responses.selection import Selection, choose

_NO_ITEM = re.compile(
    r"(\w+[ _.])?(id|total|sex|gender|female|male|age|group|weight|school|class|grade|country|form)"
    r"|(student|person|candidate)(id)?|((total|raw)[ _.]?)?score|booklet"
)


def item_columns(
    header: pd.Index,
    items: Selection | None,
    ids: list[Hashable],
    form: str | None,
    key: AnswerKey | None,
    table: pd.DataFrame | None,
) -> pd.Index:
    """Return the item columns: those asked for, those in the key or item table, or all."""
    form = form or ("form" if key is not None and key.has_forms else None)
    taken = {fold(name) for name in [*ids, *filter(None, [form])]}
    free = header[[fold(name) not in taken for name in header]]
    if items is not None:
        return free[choose(items, Names(free, "column"))]
    if key is not None and key.named:
        return _listed(free, key.items, key.voided, "key")
    free = free[[not str(name).startswith(UNNAMED) for name in free]]
    if key is not None and len(key.rows) == len(free):
        return free
    if table is not None and table.index.name == "id":
        return _listed(free, table.index, pd.Index([]), "item table")
    if key is not None:
        numbered = free[[bool(re.search(r"\d", str(name))) for name in free]]
        return numbered if len(numbered) == len(key.rows) else free
    if odd := [name for name in free if _NO_ITEM.fullmatch(fold(name))]:
        raise DataError(
            f"Columns {listing(odd)} do not look like items. Name the item columns in items=, as "
            "in 'Q1:Q40', or pass items='*' if all are."
        )
    return free


def _listed(free: pd.Index, listed: pd.Index, voided: pd.Index, source: str) -> pd.Index:
    """Return the columns that a key or item table lists, unless others are named like them."""
    if listed.empty:
        raise DataError(f"The {source} has no rows.")
    places = Names(free, "column").positions(by_number(listed, free))
    if len(absent := listed[(places < 0) & ~listed.isin(voided)]):
        raise DataError(
            f"The {source} has items {listing(absent)}, which are not among the columns "
            f"{listing(free)}. Name the columns that hold answers in items=."
        )
    used = free[np.unique(places[places >= 0])]
    shapes = pd.Index([re.sub(r"\d+[a-z]?", "#", fold(name)) for name in free])
    _refuse_unlisted(free[shapes.isin(shapes[free.isin(used)]) & ~free.isin(used)], source)
    return used


def check_answered_like_items(frame: pd.DataFrame, used: pd.Index) -> None:
    """Refuse a column, between the keyed items or after them, that holds only their answers."""
    places = frame.columns.get_indexer(used)
    others = [at for at in range(places[0], frame.shape[1]) if frame.columns[at] not in used]
    if not others:
        return
    cells = [set(map(spelling, distinct_values(column)[1][:128])) for _, column in frame.items()]
    answers = set().union(*(cells[at] for at in places)) - {""}
    # After the items, a grade 1 to 4 or a form A or B is no evidence.
    like = [at for at in others if set() < cells[at] - {""} <= answers]
    like = [at for at in like if at < places[-1] or sum(map(str.isalpha, cells[at])) > 2]
    _refuse_unlisted(frame.columns[like], "key")


def _refuse_unlisted(columns: pd.Index, source: str) -> None:
    if len(columns):
        raise DataError(
            f"Columns {listing(columns)} are named or answered like items and are missing from "
            f"the {source}. Add them there, or name the items in items=."
        )


def new_names(
    items: Selection | None, key: AnswerKey | None, table: pd.DataFrame | None
) -> pd.Index | None:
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
