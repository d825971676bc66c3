"""From a frame or array with a row per person to a `ResponseStore`."""

from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from eirm.errors import DataError, listing
from eirm.responses.builders.answer_strings import split_answers
from eirm.responses.builders.assembly import assemble
from eirm.responses.builders.cells import BLANK, CellVocabulary, RawCells, encode_table
from eirm.responses.builders.declarations import Declarations
from eirm.responses.builders.forms import holds_positions
from eirm.responses.builders.item_columns import (
    check_answered_like_items,
    item_columns,
    new_names,
    numbered_names,
)
from eirm.responses.builders.property_tables import (
    align,
    check_present,
    find_ids,
    joined,
    person_ids,
    property_table,
    repeated,
)
from eirm.responses.frames import Frame, PropertyTable, as_pandas, with_distinct_names
from eirm.responses.keys.key import AnswerKey
from eirm.responses.keys.parsing import ITEM_COLUMNS
from eirm.responses.labels import Names, check_distinct, text, text_index
from eirm.responses.selection import Selection
from eirm.responses.store import ResponseStore, check_size


def build_wide(
    data: Frame | ArrayLike,
    items: Selection | None,
    person: Selection | None,
    answers: str | None,
    pad: bool,
    person_properties: PropertyTable | None,
    item_properties: PropertyTable | None,
    declared: Declarations,
) -> ResponseStore:
    """Read wide data. `Responses.from_wide` describes the arguments."""
    key = declared.key
    item_table = property_table(item_properties, ITEM_COLUMNS)
    is_array = isinstance(data, np.ndarray | list)
    frame = _from_array(data, items, key, item_table) if is_array else as_pandas(data)
    check_size(len(frame), frame.shape[1])
    frame = with_distinct_names(frame)
    id_columns = find_ids(frame.columns, person)
    ids = _ids(frame, id_columns)
    vocabulary = CellVocabulary(worded=key is not None)
    if is_array:
        # In an array -1 is blank, as in `Responses.scores`. In a frame it may be a penalty.
        vocabulary.tokens["-1"] = BLANK
        used = names = frame.columns
        tokens = encode_table(frame, vocabulary)
    elif answers is None:
        used = item_columns(frame.columns, items, id_columns, declared.form, key, item_table)
        check_size(len(frame), len(used))
        if items is None and key is not None and key.named:
            check_answered_like_items(frame, used)
        names = text_index(used)
        if (repeats := names.str.fullmatch(r".* \(column \d+\)")).any():
            raise DataError(
                f"These column names occur more than once: {listing(names[repeats])}. Rename them; "
                "or pass skip= if the header is further down, header=False if there is none."
            )
        tokens = encode_table(frame.loc[:, _run_of(used, frame.columns)], vocabulary)
    else:
        used = pd.Index([Names(frame.columns, "column").find(answers)])
        names = new_names(items, key, item_table)
        tokens = split_answers(
            frame[used[0]],
            None if names is None else len(names),
            pad,
            vocabulary,
            lambda at: f"row {frame.index[at]} (person {text(ids[at])!r})",
        )
        names = numbered_names(tokens.shape[1]) if names is None else names
    aliases = {text(id_columns[0]): "person"} if len(id_columns) == 1 else {}
    persons = frame.drop(columns=[*used, *(id_columns if aliases else ())])
    extra = property_table(person_properties, ["person", *aliases], id_columns)
    if extra is not None and not is_array and _has_row_labels(extra.index, frame.index):
        extra = extra.loc[frame.index].reset_index(drop=True)
    return assemble(
        RawCells(tokens, vocabulary, ids, names, lambda at, _: frame.index[at]),
        joined(persons, align(extra, ids, "person")),
        item_table,
        declared,
        aliases,
        by_position=key is not None and holds_positions(key, names, declared.arranged),
    )


def _has_row_labels(index: pd.Index, original: pd.Index) -> bool:
    """Tell whether a table without ids has the data's own row labels, in any order."""
    if index.name == "id" or len(index) != len(original):
        return False
    counted = index.equals(pd.RangeIndex(len(index)))
    return not counted and index.is_unique and original.is_unique and original.isin(index).all()


def _run_of(used: pd.Index, columns: pd.Index) -> slice | pd.Index:
    """Return adjacent columns as a slice, which pandas takes without a copy."""
    adjacent = (np.diff(columns.get_indexer(used)) == 1).all()
    return slice(used[0], used[-1]) if adjacent else used


def _from_array(
    data: object,
    items: Selection | None,
    key: AnswerKey | None,
    table: pd.DataFrame | None,
) -> pd.DataFrame:
    try:
        array = (
            np.ma.filled(data.astype(float), np.nan)
            if isinstance(data, np.ma.MaskedArray)
            else np.asarray(data)
        )
    except ValueError as error:
        raise DataError("Every row of the array must have the same number of items.") from error
    if array.ndim != 2:
        raise DataError(f"Expected an array of persons by items, not one of shape {array.shape}.")
    check_size(*array.shape)
    names = new_names(items, key, table)
    names = numbered_names(array.shape[1]) if names is None else names
    if len(names) != array.shape[1]:
        raise DataError(f"The array has {array.shape[1]} columns for {len(names)} items.")
    return pd.DataFrame(array, columns=names, copy=False)


def _ids(frame: pd.DataFrame, columns: Sequence[Hashable]) -> pd.Index:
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
