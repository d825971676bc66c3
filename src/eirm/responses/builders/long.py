"""From a frame with a row per response to a `ResponseStore`."""

from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from eirm.arrays import Ints
from eirm.errors import DataError, OptionError, listing, warn
from eirm.responses.builders.assembly import assemble
from eirm.responses.builders.cells import ABSENT, CellVocabulary, RawCells
from eirm.responses.builders.declarations import Declarations
from eirm.responses.builders.long_columns import Numbering, split_by_level, to_matrix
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
from eirm.responses.groups import crossed
from eirm.responses.keys.parsing import ITEM_COLUMNS
from eirm.responses.labels import Names, natural_order, text, text_index
from eirm.responses.properties import clean_property, clean_table, has_labels
from eirm.responses.selection import Selection, choose
from eirm.responses.store import ResponseStore, check_size


def build_long(
    data: Frame,
    roles: tuple[Selection, str, str],
    position: str | None,
    response_properties: Sequence[str],
    person_properties: PropertyTable | None,
    item_properties: PropertyTable | None,
    declared: Declarations,
) -> ResponseStore:
    """Read long data. `Responses.from_long` describes the arguments."""
    frame = as_pandas(data)
    if frame.empty:
        raise DataError("There are no responses: the table has no rows.")
    frame = with_distinct_names(frame)
    header = Names(frame.columns, "column")
    id_columns, item, response = find_ids(frame.columns, roles[0]), *map(header.find, roles[1:])
    if len({*id_columns, item, response}) < len(id_columns) + 2:
        raise OptionError("person=, item= and response= must name different columns.")
    persons = _numbered(person_ids(frame, id_columns), "person id")
    _warn_of_split_ids(persons.labels)
    key = declared.key
    items = _in_test_order(frame[item], persons, needed=key is not None and not key.named)
    _check_pairs(frame.drop(columns=[item, response]), persons, items, id_columns)
    vocabulary = CellVocabulary(worded=key is not None)
    tokens = to_matrix(vocabulary.encode(frame[response]), ABSENT, persons, items)

    def row(at: int, column: int) -> object:
        return frame.index[np.argmax((persons.codes == at) & (items.codes == column))]

    aliases = {text(id_columns[0]): "person"} if len(id_columns) == 1 else {}
    rest, notes = clean_table(
        frame.drop(columns=[item, response, *(id_columns if aliases else ())])
    )
    forced = (
        rest.columns[choose(response_properties, Names(rest, "column"))]
        if response_properties
        else []
    )
    by_person, by_item, varying = split_by_level(rest, persons, items, [*forced])
    extra = align(
        property_table(person_properties, ["person", *aliases], id_columns),
        persons.labels,
        "person",
    )
    store = assemble(
        RawCells(tokens, vocabulary, persons.labels, items.labels, row),
        joined(by_person, extra),
        _item_table(by_item, property_table(item_properties, [text(item), *ITEM_COLUMNS]), items),
        declared,
        aliases | {text(item): "item", text(response): "response"},
        positions=None
        if position is None
        else _positions(frame[header.find(position)], persons, items),
    )
    kept = None if len(store.items) == len(items.labels) else items.labels.get_indexer(store.items)
    predictors = {name: values.take(None, kept) for name, values in varying.items()}
    return replace(store, predictors=predictors, notes=(*notes, *store.notes))


def _numbered(column: pd.Series, what: str) -> Numbering:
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
    return Numbering(codes, labels.rename(what))


def _warn_of_split_ids(ids: pd.Index) -> None:
    if ids.dtype.kind == "O" and (twins := ids.str.lower().duplicated(keep=False)).any():
        warn(
            f"The ids {listing(ids[twins])} differ only by case, and are read as different persons."
        )


def _in_test_order(column: pd.Series, persons: Numbering, needed: bool) -> Numbering:
    """Order items by their levels or by the rows; if the rows are shuffled, as Q2 before Q10."""
    items = _numbered(column, "item")
    check_size(len(persons.labels), len(items.labels))
    spelled = pd.Categorical.from_codes(items.codes, text_index(items.labels))
    tidy, _ = clean_property(pd.Series(spelled, name=column.name))
    codes, labels = tidy.array.codes, tidy.dtype.categories
    onward, next_person = np.diff(codes), np.diff(persons.codes)
    in_order = (onward >= 0).all() or ((next_person > 0) | (next_person == 0) & (onward > 0)).all()
    if isinstance(column.dtype, pd.CategoricalDtype) or (in_order and column.dtype.kind == "O"):
        return Numbering(codes, labels)
    if needed and not labels.str.contains(r"\d").all():
        raise DataError("The rows give no one order of the items. Name the items in the key.")
    order = sorted(range(len(labels)), key=lambda at: natural_order(labels[at]))
    return Numbering(np.argsort(order)[codes], labels[order])


def _check_pairs(
    frame: pd.DataFrame, persons: Numbering, items: Numbering, id_columns: list[Hashable]
) -> None:
    if np.count_nonzero(to_matrix(np.array(True), False, persons, items)) == len(frame):
        return
    pairs = pd.Series(persons.codes * len(items.labels) + items.codes)
    twice = np.divmod(pairs[pairs.duplicated()].unique(), len(items.labels))
    named = zip(text_index(persons.labels[twice[0]]), items.labels[twice[1]], strict=True)
    raise DataError(
        f"These person-item pairs occur more than once: {listing(named, most=4)}. "
        + repeated(frame, pairs, id_columns)
    )


def _item_table(own: pd.DataFrame, given: pd.DataFrame | None, items: Numbering) -> pd.DataFrame:
    table = joined(own, align(given, items.labels, "item"))
    return table.set_axis(items.labels).rename_axis("id")


def _positions(column: pd.Series, persons: Numbering, items: Numbering) -> Ints:
    """Return the presented order (persons, items) from 1, given anything that sorts that way."""
    if has_labels(column):
        raise DataError(f"The positions in {column.name!r} must be numbers or times.")
    check_present(column.isna().to_numpy(), column.index, "position")
    ranks = column.factorize(sort=True)[0] + 1
    if ranks.max() > 127:  # such as times, which are ranked within persons to stay small
        ranks = pd.Series(ranks).groupby(persons.codes).rank(method="dense").to_numpy(int)
    return to_matrix(ranks.astype(np.min_scalar_type(-ranks.max() - 1)), 0, persons, items)
