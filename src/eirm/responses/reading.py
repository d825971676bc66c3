"""Responses from a file."""

import re
from collections.abc import Hashable, Sequence
from dataclasses import fields, replace
from os import PathLike
from typing import Any

import pandas as pd

from eirm.errors import DataError, OptionError, explaining_lack_of_memory, listing
from eirm.responses.builders.cells import Declarations
from eirm.responses.builders.ids import find_ids
from eirm.responses.builders.item_columns import item_columns
from eirm.responses.builders.property_tables import property_table
from eirm.responses.coding import against_labels, is_word, spelling
from eirm.responses.files import FileOptions, FileTable, load_table
from eirm.responses.files.column_types import convert_types
from eirm.responses.frames import PropertyTable
from eirm.responses.keys import ITEM_COLUMNS, AnswerKey, KeySource, read_key
from eirm.responses.labels import Names, fold, text
from eirm.responses.responses import Responses
from eirm.responses.selection import Selection

_FILE_OPTIONS = ("sheet", "separator", "decimal", "quote", "encoding", "skip", "header", "layout")
_STATE_LABELS = {
    "not.?reached": "not reached",
    "not.?(presented|administered|applicable)|(missing )?by design|^missing$": "not presented",
    "omit(ted)?( or invalid)?|no (answer|response)|skipped|(left )?blank": "omitted",
    "(multiple|double)( (mark|response|answer)s?)?": "multiple",
}


@explaining_lack_of_memory()
def read_responses(
    path: str | PathLike[str],
    items: Selection | None = None,
    *,
    person: str | Sequence[str] | None = None,
    item: str | None = None,
    response: str | None = None,
    answers: str | None = None,
    key: KeySource | None = None,
    key_row: str | None = None,
    item_properties: PropertyTable | None = None,
    **options: Any,
) -> Responses:
    """Read responses from a CSV, Excel, SPSS, Stata, SAS, Parquet, R or scanner file.

    Parameters
    ----------
    path : str or path
        A wide file, with a row per person, unless `item` or `response` is given.
    items : list, str, slice or compiled pattern, optional
        As in `Responses.from_wide`. In a long file, it selects among the items.
    person : str or list of str, optional
        The id column, or several that identify a person together.
    item : str, optional
        In a long file, the column that names the item.
    response : str, optional
        In a long file, the column of responses.
    answers : str, optional
        A column with one string of answers per person.
    key : path, frame, mapping, list or str, optional
        As in `Responses.from_wide`.
    key_row : str, optional
        The id of the row that holds the key, as scanners write it. A row called KEY needs none.
    item_properties : frame, mapping or path, optional
        As in `Responses.from_wide`.
    **options
        How to read the file (see `eirm.responses.read_table`), and the other arguments of
        `Responses.from_wide` or `Responses.from_long`. A field of `layout` called "answers" holds
        the answer strings.

    Returns
    -------
    Responses

    Examples
    --------
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "scan.txt")
    ...     _ = path.write_text("007 F ABCD\\n008 M A*C \\n")
    ...     layout = "id:1-3, sex:5, answers:7-10"
    ...     exam = read_responses(path, layout=layout, person="id", key="ABCA", multiple="*")
    >>> exam.to_wide()
           sex  item1  item2  item3  item4
    person
    007      F      1      1      1      0
    008      M      1      0      1      0
    """
    how = {name: options.pop(name) for name in _FILE_OPTIONS if name in options}
    if answers is None and re.search(r"\banswers\b", str(how.get("layout"))):
        answers = "answers"
    is_long = item is not None or response is not None
    if is_long and (answers or key_row):
        raise OptionError("answers= and key_row= are for wide files, item= and response= for long.")
    key = None if key is None else read_key(key)
    item_table = property_table(item_properties, [*_names(item), *ITEM_COLUMNS])
    roles = {"item": item or "item", "response": response or "response"} if is_long else {}
    labels = _names([person or "person", answers, roles.get("item")])
    expected = [*labels, *(roles.values() or _item_names(items, key, item_table))]
    declared = {f.name: options[f.name] for f in fields(Declarations) if f.name in options}
    codes = list(Declarations(**declared).codes())

    def response_columns(header: pd.Index) -> list[str]:
        if is_long or answers:
            return [Names(header, "column").find(roles.get("response", answers))]
        ids = find_ids(header, person)
        return item_columns(header, items, ids, options.get("form"), key, item_table).tolist()

    # Among numbers NA is read as a blank, so as a code it needs the responses as text.
    numbers = None if "NA" in codes else response_columns
    table = load_table(path, FileOptions(**how, expected=expected, text=labels, responses=numbers))
    columns = response_columns(table.frame.columns)
    _use_labels(table, columns, key, codes, options.get("coding") is not None)
    options |= {"key": key, "item_properties": item_table}
    if is_long:
        frame = convert_types(table, columns)
        responses = Responses.from_long(frame, person=person or "person", **roles, **options)
        responses = responses if items is None else responses.select(items=items)
    else:
        ids = find_ids(table.frame.columns, person)
        if key_row is not None and (key is not None or len(ids) != 1):
            raise OptionError("key_row= needs one id column in person=, and no other key=.")
        row = _take_key_row(table, ids[0], key_row) if len(ids) == 1 else None
        if key is None and row is not None:
            options["key"] = list(str(row[columns[0]]).rstrip()) if answers else row[columns]
            items = items if answers else columns
        frame = convert_types(table, columns)
        responses = Responses.from_wide(frame, items, person=person, answers=answers, **options)
    store = responses._store
    left_out, notes = (*table.left_out, *store.left_out), (*table.notes, *store.notes)
    return Responses(replace(store, left_out=left_out, notes=notes))


def _names(spec: object) -> list[str]:
    """Return what may be column names in a name, a range or a list of those."""
    if isinstance(spec, list | tuple | pd.Index):
        return [name for part in spec for name in _names(part)]
    return [spec, *re.split("[,;:]", spec)] if isinstance(spec, str) else []


def _item_names(items: object, key: AnswerKey | None, table: pd.DataFrame | None) -> list[str]:
    """Return the names that the header should hold. Numbers are as likely to be responses."""
    listed = [items, None if key is None else key.items, None if table is None else table.index]
    return [name for name in _names(listed) if not name.isdecimal()]


def _use_labels(
    table: FileTable, columns: list[str], key: AnswerKey | None, declared: list[str], coded: bool
) -> None:
    """Put the states, and options, that value labels name in place of their codes."""
    lettered = key is not None and key.rows["key"].str.fullmatch("[A-Za-z]").any()
    for name in columns:
        cells = dict.fromkeys(table.missing.get(name, ()), "not presented")
        labels = table.labels.get(name, {})
        for code, label in labels.items():
            # An option may read "a multiple of 3", so only a missing code's label is searched.
            match = re.search if code in cells else re.fullmatch
            states = [state for words, state in _STATE_LABELS.items() if match(words, fold(label))]
            if states:
                cells[code] = states[0]
            elif lettered and re.fullmatch(r"[A-Za-z]\*?", label.strip()):
                cells[code] = label.strip(" *")
        words = {c: w for c, w in labels.items() if c not in cells and spelling(c) not in declared}
        if key is None and all(map(is_word, words.values())):
            cells |= words  # such as 1 "Correct", 2 "Incorrect"
        elif key is None and not coded:
            used = sorted(words.keys() & set(table.frame[name].unique()))
            if against_labels(ranked := [words[code] for code in used]):
                raise DataError(
                    f"The codes {listing(map(text, used))} of {name!r} are labelled "
                    f"{listing(ranked)}, which is no order of scores. Declare those for no answer, "
                    "as in omitted=9, or give each code's score in coding=."
                )
        cells = {code: cell for code, cell in cells.items() if spelling(code) not in declared}
        if cells:
            codes, values = table.frame[name].factorize()
            named = pd.Categorical([spelling(cells.get(value, value)) for value in values])
            table.frame[name] = named.take(codes, allow_fill=True)


def _take_key_row(table: FileTable, id_column: Hashable, label: str | None) -> pd.Series | None:
    """Remove and return the row that holds the key, if there is one."""
    ids = table.frame[id_column]
    # Unless it is named, the key is looked for only where scanners put it.
    ids = ids if label else pd.concat([ids.iloc[:3], ids.iloc[3:].iloc[-1:]])
    wanted = [fold(label)] if label else ["key", "answer key", "answers", "correct"]
    rows = table.frame.loc[ids.index[ids.map(fold).isin(wanted)]]
    if len(rows) > 1 or (label and rows.empty):
        raise OptionError(
            f"Expected one row with the id {label or 'KEY'!r}, and found {len(rows)}. "
            "For several forms, remove those rows and pass a key table."
        )
    table.leave_out(rows.index, "the key")
    return rows.iloc[0] if len(rows) else None
