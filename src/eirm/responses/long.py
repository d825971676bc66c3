"""From a frame with a row per response to a `Store`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from eirm.arrays import Bools, Ints
from eirm.errors import DataError, OptionError, listing
from eirm.responses.assembly import assemble
from eirm.responses.cells import ABSENT, Cells, Vocabulary
from eirm.responses.frames import as_pandas
from eirm.responses.keys import ITEM_COLUMNS, read_key
from eirm.responses.labels import (
    Names,
    check_distinct,
    crossed,
    is_text,
    natural_order,
    text,
    text_index,
    tidy_labels,
    tidy_table,
)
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
from eirm.responses.store import Store, Varying, check_size
from eirm.responses.wide import find_ids


@dataclass(frozen=True, eq=False)
class _Side:
    """The persons or the items: their `labels`, and each row's position in them."""

    codes: Ints
    labels: pd.Index

    @cached_property
    def example(self) -> Ints:
        """One row of each."""
        rows = np.empty(len(self.labels), dtype=np.intp)
        rows[self.codes] = np.arange(len(self.codes))
        return rows

    def varies(self, values: Any) -> Bools:
        """Flag those whose rows do not all have the same value."""
        typical = values[self.example][self.codes]
        differs = values != typical
        if values.dtype.kind in "fmM":
            differs &= ~(np.isnan(values) & np.isnan(typical))
        return np.bincount(self.codes[differs], minlength=len(self.labels)) > 0


def build_long(
    data: Any,
    roles: tuple[Any, str, str],
    position: str | None,
    response_properties: Sequence[str],
    person_properties: Any,
    item_properties: Any,
    scoring: Scoring,
) -> Store:
    """Read long data. `Responses.from_long` describes the arguments."""
    frame = as_pandas(data)
    if frame.empty:
        raise DataError("There are no responses: the table has no rows.")
    check_distinct(text_index(frame.columns.to_flat_index()), "column names", "Rename them.")
    header = Names(frame.columns, "column")
    id_columns, item, response = find_ids(frame, roles[0]), *map(header.find, roles[1:])
    if len({*id_columns, item, response}) < len(id_columns) + 2:
        raise OptionError("person=, item= and response= must name different columns.")
    persons = _side(person_ids(frame, id_columns), "person id")
    items = _in_test_order(frame[item], persons)
    _check_pairs(frame.drop(columns=[item, response]), persons, items, id_columns)
    vocabulary = Vocabulary()
    tokens = _spread(vocabulary.encode(frame[response]), ABSENT, persons, items)

    def row(at: int, column: int) -> Any:
        return frame.index[np.argmax((persons.codes == at) & (items.codes == column))]

    aliases = {text(id_columns[0]): "person"} if len(id_columns) == 1 else {}
    rest, notes = tidy_table(frame.drop(columns=[item, response, *(id_columns if aliases else ())]))
    forced = (
        rest.columns[choose(response_properties, Names(rest, "column"))]
        if response_properties
        else []
    )
    by_person, by_item, varying = _sort_columns(rest, persons, items, [*forced])
    extra = line_up(
        property_table(person_properties, ["person", *aliases]), persons.labels, "person"
    )
    store = assemble(
        Cells(tokens, vocabulary, persons.labels, items.labels, row),
        joined(by_person, extra),
        _item_table(by_item, property_table(item_properties, [text(item), *ITEM_COLUMNS]), items),
        replace(scoring, key=None if scoring.key is None else read_key(scoring.key)),
        aliases | {text(item): "item", text(response): "response"},
        positions=None
        if position is None
        else _positions(frame[header.find(position)], persons, items),
    )
    kept = None if len(store.items) == len(items.labels) else items.labels.get_indexer(store.items)
    predictors = {name: values.take(None, kept) for name, values in varying.items()}
    return replace(store, predictors=predictors, notes=(*notes, *store.notes))


def _side(column: pd.Series, what: str) -> _Side:
    """Number the labels: in the order of a categorical's levels, else as they first appear."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        levels = crossed([column])
        codes, labels = levels.codes.astype(np.intp), levels.categories
    else:
        codes, labels = column.factorize()
    if labels.dtype.kind not in "iuf":
        labels = text_index(labels)
        merged, labels = labels.where(labels != "").factorize()
        if len(labels) < len(merged):
            codes = np.append(merged, -1)[codes]
    check_present(codes < 0, column.index, what)
    return _Side(codes, labels)


def _in_test_order(column: pd.Series, persons: _Side) -> _Side:
    """Order items by their levels or by the rows; if the rows are shuffled, as Q2 before Q10."""
    items = _side(column, "item")
    check_size(len(persons.labels), len(items.labels))
    spelled = pd.Categorical.from_codes(items.codes, text_index(items.labels))
    tidy, _ = tidy_labels(pd.Series(spelled, name=column.name))
    codes, labels = tidy.codes, tidy.categories
    onward, next_person = np.diff(codes), np.diff(persons.codes)
    in_order = (onward >= 0).all() or ((next_person > 0) | (next_person == 0) & (onward > 0)).all()
    if isinstance(column.dtype, pd.CategoricalDtype) or (in_order and column.dtype.kind == "O"):
        return _Side(codes, labels)
    order = sorted(range(len(labels)), key=lambda at: natural_order(labels[at]))
    return _Side(np.argsort(order)[codes], labels[order])


def _spread(values: Ints, fill: float, persons: _Side, items: _Side) -> Ints:
    matrix = np.full((len(persons.labels), len(items.labels)), fill, dtype=values.dtype)
    matrix[persons.codes, items.codes] = values
    return matrix


def _check_pairs(frame: pd.DataFrame, persons: _Side, items: _Side, id_columns: list[Any]) -> None:
    if np.count_nonzero(_spread(np.array(True), False, persons, items)) == len(frame):
        return
    pairs = pd.Series(persons.codes * len(items.labels) + items.codes)
    twice = np.divmod(pairs[pairs.duplicated()].unique(), len(items.labels))
    named = zip(text_index(persons.labels[twice[0]]), items.labels[twice[1]], strict=True)
    raise DataError(
        f"These person-item pairs occur more than once: {listing(named, most=4)}. "
        + repeated(frame, pairs, id_columns)
    )


def _sort_columns(
    rest: pd.DataFrame, persons: _Side, items: _Side, forced: list[str]
) -> tuple[pd.DataFrame, pd.DataFrame, dict[str, Varying]]:
    """Tell person properties, item properties and properties of single responses apart."""
    by_person, by_item, varying = [], [], {}
    for name, column in rest.items():
        if isinstance(column.dtype, np.dtype):
            values = column.to_numpy()
        else:
            values = column.cat.codes.to_numpy() if is_text(column) else column.factorize()[0]
        within = persons.varies(values)
        if name not in forced and not within.any():
            by_person.append(name)
        elif name not in forced and not items.varies(values).any():
            by_item.append(name)
        elif name not in forced and is_text(column) and within.mean() <= 0.5:
            raise DataError(
                f"{name!r} varies within persons {listing(persons.labels[within])}, and not within "
                f"the others. If ids are reused across groups, add {name!r} to person=; if it "
                "describes single responses, list it in response_properties=."
            )
        elif values.dtype.kind == "f":
            varying[name] = Varying(_spread(values, np.nan, persons, items))
        else:
            codes, levels = column.factorize()
            codes = codes.astype(np.min_scalar_type(-len(levels) - 1))
            lookup = levels.to_numpy() if isinstance(column.dtype, np.dtype) else levels.array
            varying[name] = Varying(_spread(codes, -1, persons, items), lookup)
    return rest[by_person].iloc[persons.example], rest[by_item].iloc[items.example], varying


def _item_table(own: pd.DataFrame, given: pd.DataFrame | None, items: _Side) -> pd.DataFrame:
    table = joined(own, line_up(given, items.labels, "item"))
    return table.set_axis(items.labels).rename_axis("id")


def _positions(column: pd.Series, persons: _Side, items: _Side) -> Ints:
    """Return the presented order (persons, items) from 1, given anything that sorts that way."""
    if is_text(column):
        raise DataError(f"The positions in {column.name!r} must be numbers or times.")
    check_present(column.isna().to_numpy(), column.index, "position")
    return _spread(column.factorize(sort=True)[0].astype(np.int32) + 1, 0, persons, items)
