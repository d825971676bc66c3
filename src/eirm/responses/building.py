"""From wide and long frames to a `Store`."""

from typing import Any

import numpy as np
import pandas as pd

from eirm.errors import DataError
from eirm.responses.cells import ABSENT, Cells, Vocabulary, side_by_side
from eirm.responses.frames import as_pandas
from eirm.responses.labels import Names, check_distinct, text_index, tidy_table
from eirm.responses.scoring import Scoring, read_scores
from eirm.responses.selection import choose
from eirm.responses.states import DEFAULT_POLICY, changed_policy
from eirm.responses.store import Store, check_size


def _finish(cells: Cells, persons: Any, items: Any, scoring: Scoring, aliases: Any) -> Store:
    codes, highest = read_scores(cells, scoring)
    policy = changed_policy(DEFAULT_POLICY, scoring.policy)
    tables = tidy_table(persons)[0], tidy_table(items)[0]
    return Store(codes, cells.ids, cells.items, highest, *tables, policy, aliases=aliases)


def _item_table(table: Any, items: pd.Index) -> pd.DataFrame:
    if table is None:
        return pd.DataFrame(index=items)
    table = as_pandas(table)
    table = table.set_index("item") if "item" in table else table
    if isinstance(table.index, pd.RangeIndex):
        return table.set_axis(items)
    names = Names(table.index, "item")
    return table.iloc[[names.position(item) for item in items]].set_axis(items)


def build_wide(
    data: Any, items: Any, person: Any, person_properties: Any, item_table: Any, scoring: Scoring
) -> Store:
    """Read a frame with a row per person."""
    if isinstance(data, np.ndarray | list):
        data = np.asarray(data)
        items = [f"item{j + 1}" for j in range(data.shape[1])] if items is None else list(items)
        data = pd.DataFrame(np.where(data == -1, np.nan, data), columns=items)
    frame = as_pandas(data)
    names = Names(frame.columns, "column")
    person = None if person is None else names.find(person)
    chosen = frame.columns[choose(items, names)] if items is not None else frame.columns
    chosen = chosen[chosen != person]
    check_size(len(frame), len(chosen))
    others = frame[[name for name in frame if name != person and name not in chosen]]
    if person_properties is not None:
        extra = as_pandas(person_properties).set_axis(frame.index)
        others = pd.concat([others, extra], axis=1)
    ids = frame.index if person is None else pd.Index(frame[person], copy=True)
    check_distinct(ids, "person ids", "Give each person one row.")
    vocabulary = Vocabulary()
    tokens = side_by_side([vocabulary.encode(frame[name]) for name in chosen])
    cells = Cells(tokens, vocabulary, ids, text_index(chosen), lambda p, _: frame.index[p])
    aliases = {} if person is None else {person: "person"}
    return _finish(cells, others, _item_table(item_table, cells.items), scoring, aliases)


def build_long(
    data: Any, person: Any, item: Any, response: Any, item_table: Any, scoring: Scoring
) -> Store:
    """Read a frame with a row per response."""
    frame = as_pandas(data)
    rows, ids = frame[person].factorize()
    columns, items = frame[item].factorize(sort=frame[item].dtype == "category")
    if pd.Index(rows * len(items) + columns).has_duplicates:
        raise DataError("Some person-item pairs occur more than once.")
    vocabulary = Vocabulary()
    tokens = np.full((len(ids), len(items)), ABSENT, np.int8)
    tokens[rows, columns] = vocabulary.encode(frame[response])
    cells = Cells(tokens, vocabulary, text_index(ids), text_index(items), lambda p, _: p)
    rest = frame.drop(columns=[person, item, response])
    tables = []
    for codes in (rows, columns):
        constant = rest.columns[rest.groupby(codes).nunique().max() <= 1]
        tables.append(rest[constant].groupby(codes).first())
        rest = rest.drop(columns=constant)
    items = tables[1].set_axis(cells.items).join(_item_table(item_table, cells.items))
    aliases = {person: "person", item: "item", response: "response"}
    return _finish(cells, tables[0], items, scoring, aliases)
