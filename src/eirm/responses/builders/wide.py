"""From a frame or array with a row per person to a `ResponseStore`."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from eirm.arrays import Ints
from eirm.errors import DataError, listing
from eirm.responses.builders.assembly import assemble
from eirm.responses.builders.cells import (
    BLANK,
    CellVocabulary,
    Declarations,
    RawCells,
    encode_table,
)
from eirm.responses.builders.ids import find_ids, row_ids
from eirm.responses.builders.item_columns import check_answered_like_items, item_columns, new_names
from eirm.responses.builders.property_tables import align, joined, property_table
from eirm.responses.frames import Frame, PropertyTable, as_pandas, with_distinct_names
from eirm.responses.keys import ITEM_COLUMNS
from eirm.responses.labels import RENAME_COLUMNS, Names, text, text_index
from eirm.responses.numbering import numbered_names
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
    *,
    copy: bool = True,
) -> ResponseStore:
    """Read wide data, as in `Responses.from_wide`. Without `copy`, keep an int8 array of scores."""
    key = declared.key
    item_table = property_table(item_properties, ITEM_COLUMNS)
    is_array = isinstance(data, np.ndarray | list)
    frame = _from_array(data, new_names(items, key, item_table)) if is_array else as_pandas(data)
    check_size(len(frame), frame.shape[1])
    frame = with_distinct_names(frame)
    id_columns = find_ids(frame.columns, person)
    ids = row_ids(frame, id_columns)
    vocabulary = CellVocabulary(worded=key is not None)
    if is_array:
        # In an array -1 is blank, as in `Responses.scores`. In a frame it may be a penalty.
        vocabulary.tokens["-1"] = BLANK
        used = names = frame.columns
        tokens = encode_table(frame, vocabulary) if copy else np.asarray(data)
    elif answers is None:
        used = item_columns(frame.columns, items, id_columns, declared.form, key, item_table)
        check_size(len(frame), len(used))
        if items is None and key is not None and key.named:
            check_answered_like_items(frame, used)
        names = text_index(used)
        if repeats := listing(names[names.str.fullmatch(r".* \(column \d+\)")]):
            raise DataError(f"These column names occur more than once: {repeats}. {RENAME_COLUMNS}")
        # pandas takes a slice without a copy.
        adjacent = (np.diff(frame.columns.get_indexer(used)) == 1).all()
        columns = slice(used[0], used[-1]) if adjacent else used
        tokens = encode_table(frame.loc[:, columns], vocabulary)
    else:
        used = pd.Index([Names(frame.columns, "column").find(answers)])
        names = new_names(items, key, item_table)
        length = None if names is None else len(names)
        tokens = split_answers(frame[used[0]], ids, length, pad, vocabulary)
        names = numbered_names(tokens.shape[1]) if names is None else names
    aliases = {text(id_columns[0]): "person"} if len(id_columns) == 1 else {}
    persons = frame.drop(columns=[*used, *(id_columns if aliases else ())])
    extra = property_table(person_properties, ["person", *aliases], id_columns)
    persons = joined(persons, align(extra, ids, "person", None if is_array else frame.index))
    cells = RawCells(tokens, vocabulary, ids, names, declared, lambda at, _: frame.index[at])
    return assemble(cells, persons, item_table, aliases, wide=True)


def _from_array(data: Any, names: pd.Index | None) -> pd.DataFrame:
    try:
        array = np.asanyarray(data)  # pandas makes masked cells NaN
    except ValueError as error:
        raise DataError("Every row of the array must have the same number of items.") from error
    if array.ndim != 2:
        raise DataError(f"Expected an array of persons by items, not one of shape {array.shape}.")
    check_size(*array.shape)
    names = numbered_names(array.shape[1]) if names is None else names
    if len(names) != array.shape[1]:
        raise DataError(f"The array has {array.shape[1]} columns for {len(names)} items.")
    return pd.DataFrame(array, columns=names, copy=False)


def split_answers(
    column: pd.Series, ids: pd.Index, length: int | None, pad: bool, vocabulary: CellVocabulary
) -> Ints:
    """Return the tokens (persons, length) of answer strings, a character for each item.

    Without a `length`, the commonest is expected. Spaces past it are ignored. A shorter string may
    have lost any of its characters, so it is refused unless `pad` says that it lost its last.
    """
    cells = column.tolist()
    if any(text(cell) for cell in cells if not isinstance(cell, str)):
        raise DataError(
            f"Column {column.name!r} holds numbers, which lose leading zeros and long tails. "
            "Store answer strings as text."
        )
    strings = [cell if isinstance(cell, str) else "" for cell in cells]
    lengths = np.array([len(string) for string in strings], dtype=np.intp)
    if length is None:
        usual = np.bincount(lengths, weights=lengths > 0, minlength=1).argmax()
        length = int(max(len(string.rstrip()) for string in strings) if pad else usual)
    check_size(len(strings), length)
    wrong = []
    for at in np.flatnonzero(lengths != length):
        string, strings[at] = strings[at], strings[at][:length].ljust(length)
        if string[length:].strip() or (len(string) < length and not pad and string.strip()):
            wrong.append(f"row {column.index[at]} (person {text(ids[at])!r}) has {len(string)}")
    if wrong:
        lines = listing(wrong).replace('"', "")
        raise DataError(
            f"Answer strings must have {length} characters: {lines}. Mend them, or pass pad=True "
            "if blanks at the end were trimmed."
        )
    points = np.array(strings, dtype=f"U{length}").view(np.uint32).reshape(-1, length)
    table = np.zeros(int(points.max()) + 1, dtype=np.int8)
    for point in pd.unique(points.ravel()):
        table[point] = vocabulary.token(chr(point), column.name)
    return table[points]
