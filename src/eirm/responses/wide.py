"""From a frame or array with a row per person to a `Store`."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from eirm.errors import DataError, OptionError, listing
from eirm.responses.assembly import assemble
from eirm.responses.cells import BLANK, Cells, Vocabulary, encode_table
from eirm.responses.files.table import UNNAMED
from eirm.responses.forms import holds_positions
from eirm.responses.frames import as_pandas
from eirm.responses.keys import ITEM_COLUMNS, Key, read_key
from eirm.responses.labels import Names, check_distinct, fold, text, text_index
from eirm.responses.properties import (
    check_present,
    joined,
    line_up,
    person_ids,
    property_table,
    repeated,
)
from eirm.responses.scoring import Scoring
from eirm.responses.selection import choose
from eirm.responses.store import Store, check_size
from eirm.responses.strings import split_answers


def build_wide(
    data: Any,
    items: Any,
    person: Any,
    answers: str | None,
    pad: bool,
    person_properties: Any,
    item_properties: Any,
    scoring: Scoring,
) -> Store:
    """Read wide data. `Responses.from_wide` describes the arguments."""
    key = None if scoring.key is None else read_key(scoring.key)
    item_table = property_table(item_properties, ITEM_COLUMNS)
    is_array = isinstance(data, np.ndarray | list)
    frame = _from_array(data, items, key, item_table) if is_array else as_pandas(data)
    check_size(len(frame), frame.shape[1])
    check_distinct(text_index(frame.columns.to_flat_index()), "column names", "Rename them.")
    id_columns = find_ids(frame, person)
    ids = _ids(frame, id_columns)
    vocabulary = Vocabulary()
    if is_array:
        # In an array -1 is blank, as in `Responses.scores`. In a frame it may be a penalty.
        vocabulary.tokens["-1"] = BLANK
        used = names = frame.columns
        tokens = encode_table(frame, vocabulary)
    elif answers is None:
        used = item_columns(frame, items, id_columns, scoring.form, key, item_table)
        check_size(len(frame), len(used))
        names = text_index(used)
        tokens = encode_table(frame.loc[:, _run_of(used, frame.columns)], vocabulary)
    else:
        used = pd.Index([Names(frame.columns, "column").find(answers)])
        names = _new_names(items, key, item_table)
        tokens = split_answers(
            frame[used[0]],
            None if names is None else len(names),
            pad,
            vocabulary,
            lambda at: f"row {frame.index[at]} (person {text(ids[at])!r})",
        )
        names = _numbered(tokens.shape[1]) if names is None else names
    aliases = {text(id_columns[0]): "person"} if len(id_columns) == 1 else {}
    persons = frame.drop(columns=[*used, *(id_columns if aliases else ())])
    extra = property_table(person_properties, ["person", *aliases])
    if extra is not None and not is_array and _is_shuffled(extra.index, frame.index):
        extra = extra.loc[frame.index]
    return assemble(
        Cells(tokens, vocabulary, ids, names, lambda at, _: frame.index[at]),
        joined(persons, line_up(extra, ids, "person")),
        item_table,
        replace(scoring, key=key),
        aliases,
        by_position=key is not None and holds_positions(key, names, scoring.arranged),
    )


def _is_shuffled(index: pd.Index, original: pd.Index) -> bool:
    """Tell whether a table without ids has the data's own row labels, in another order."""
    if index.name == "id" or index.equals(original) or len(index) != len(original):
        return False
    counted = index.equals(pd.RangeIndex(len(index)))
    return not counted and index.is_unique and original.isin(index).all()


def _run_of(used: pd.Index, columns: pd.Index) -> Any:
    """Return adjacent columns as a slice, which pandas takes without a copy."""
    adjacent = (np.diff(columns.get_indexer(used)) == 1).all()
    return slice(used[0], used[-1]) if adjacent else used


def _numbered(count: int) -> pd.Index:
    return pd.Index([f"item{at + 1}" for at in range(count)], dtype=str)


def _new_names(items: Any, key: Key | None, table: pd.DataFrame | None) -> pd.Index | None:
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


def _from_array(data: Any, items: Any, key: Key | None, table: pd.DataFrame | None) -> pd.DataFrame:
    try:
        array = np.ma.filled(data.astype(float), np.nan) if np.ma.isMA(data) else np.asarray(data)
    except ValueError as error:
        raise DataError("Every row of the array must have the same number of items.") from error
    if array.ndim != 2:
        raise DataError(f"Expected an array of persons by items, not one of shape {array.shape}.")
    check_size(*array.shape)
    names = _new_names(items, key, table)
    names = _numbered(array.shape[1]) if names is None else names
    if len(names) != array.shape[1]:
        raise DataError(f"The array has {array.shape[1]} columns for {len(names)} items.")
    return pd.DataFrame(array, columns=names, copy=False)


def find_ids(frame: pd.DataFrame, person: Any) -> list[Any]:
    """Return the columns that identify a person: those named, or one called "person"."""
    if person is None:
        return ["person"] if "person" in frame.columns else []
    return frame.columns[choose(person, Names(frame.columns, "column"))].tolist()


def _ids(frame: pd.DataFrame, columns: Sequence[Any]) -> pd.Index:
    if not columns:
        index = frame.index
        if isinstance(index, pd.MultiIndex):
            return _ids(index.to_frame(index=False), index.to_frame().columns.tolist())
        if index.name is not None or index.dtype.kind not in "iu":
            return _ids(index.to_frame(index=False, name="person"), ["person"])
        # Frames that were stacked repeat their row numbers, which are no ids.
        return index.copy(deep=True) if index.is_unique else pd.RangeIndex(len(index))
    ids = pd.Index(person_ids(frame, columns), copy=True)
    missing = ids.isna()
    if ids.dtype.kind not in "iuf":
        ids = text_index(ids)
        missing = ids == ""
    check_present(missing, frame.index, "person id")
    try:
        check_distinct(ids, "person ids", "")
    except DataError as error:
        hint = repeated(frame.select_dtypes(exclude="number"), ids.to_series(), columns)
        raise DataError(
            f"{error}{hint} For a row per response, pass item= and response=."
        ) from None
    return ids


def item_columns(
    frame: pd.DataFrame, items: Any, ids: list[Any], form: str | None, key: Key | None, table: Any
) -> pd.Index:
    """Return the item columns: those asked for, those in the key or item table, or all."""
    form = form or ("form" if key is not None and key.has_forms else None)
    taken = {fold(name) for name in [*ids, *filter(None, [form])]}
    free = frame.columns[[fold(name) not in taken for name in frame.columns]]
    names = Names(free, "column")
    if items is not None:
        return free[choose(items, names)]
    if key is not None and key.named:
        listed, source = key.items, "key"
    elif (
        table is not None and table.index.name == "id" and not (key and len(key.rows) == len(free))
    ):
        listed, source = table.index, "item table"
    else:
        return free[[not str(name).startswith(UNNAMED) for name in free]]
    places = [names.get(item) for item in listed]
    if absent := [item for item, at in zip(listed, places, strict=True) if at is None]:
        raise DataError(
            f"The {source} has items {listing(absent)}, which are not among the columns "
            f"{listing(free)}. Name the columns that hold answers in items=."
        )
    used = free[sorted({at for at in places if at is not None})]
    shapes = {_shape(name) for name in used}
    if alike := [name for name in free.difference(used, sort=False) if _shape(name) in shapes]:
        raise DataError(
            f"Columns {listing(alike)} are named like items and are missing from the {source}. "
            "Add them there, or name the items in items=."
        )
    return used


def _shape(name: object) -> str:
    return re.sub(r"\d+[a-z]?", "#", fold(name))
