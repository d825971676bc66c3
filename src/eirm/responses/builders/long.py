"""From a frame with a row per response to a `ResponseStore`."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from eirm.arrays import Bools, Ints
from eirm.errors import DataError, OptionError, listing, warn
from eirm.numerics.cells import Cells, count, from_cells
from eirm.responses.builders.assembly import assemble
from eirm.responses.builders.cells import ABSENT, CellVocabulary, Declarations, RawCells
from eirm.responses.builders.ids import check_present, find_ids, person_ids, repeated
from eirm.responses.builders.property_tables import align, joined, property_table
from eirm.responses.frames import Frame, PropertyTable, as_pandas, with_distinct_names
from eirm.responses.groups import crossed
from eirm.responses.keys import ITEM_COLUMNS
from eirm.responses.labels import Names, text, text_index
from eirm.responses.numbering import natural_order
from eirm.responses.properties import clean_property, clean_table, distinct_values, has_labels
from eirm.responses.selection import Selection, choose
from eirm.responses.store import ResponseProperty, ResponseStore, check_size


@dataclass(frozen=True, eq=False)
class Numbering:
    """The persons or the items: their `labels`, and each row's position in them."""

    codes: Ints
    labels: pd.Index

    @cached_property
    def example(self) -> Ints:
        """One row of each."""
        rows = np.empty(len(self.labels), dtype=np.intp)
        rows[self.codes] = np.arange(len(self.codes))
        return rows

    def varies(self, values: np.ndarray) -> Bools:
        """Flag those whose rows do not all have the same value."""
        typical = values[self.example][self.codes]
        differs = values != typical
        if values.dtype.kind in "fmM":
            differs &= ~(np.isnan(values) & np.isnan(typical))
        return np.bincount(self.codes[differs], minlength=len(self.labels)) > 0


def build_long(
    data: Frame,
    roles: tuple[Selection, str, str],
    position: str | None,
    response_properties: Sequence[str],
    person_properties: PropertyTable | None,
    item_properties: PropertyTable | None,
    declared: Declarations,
    check_properties: bool = True,
) -> ResponseStore:
    """Read long data. `Responses.from_long` describes the arguments.

    Without `check_properties`, a column that varies within only some persons passes as a property
    of single responses. That suits a caller who names and checks the columns that it uses.
    """
    frame = as_pandas(data)
    if frame.empty:
        raise DataError("There are no responses: the table has no rows.")
    frame = with_distinct_names(frame)
    header = Names(frame.columns, "column")
    id_columns, item, response = find_ids(frame.columns, roles[0]), *map(header.find, roles[1:])
    if len({*id_columns, item, response}) < len(id_columns) + 2:
        raise OptionError("person=, item= and response= must name different columns.")
    persons = _numbered(person_ids(frame, id_columns), "person id")
    ids = persons.labels
    if ids.dtype.kind == "O" and len(twins := ids[ids.str.lower().duplicated(keep=False)]):
        warn(f"The ids {listing(twins)} differ only by case, and are read as different persons.")
    key = declared.key
    items = _in_test_order(frame[item], persons, needed=key is not None and not key.named)
    vocabulary = CellVocabulary(worded=key is not None)
    tokens = to_matrix(vocabulary.encode(frame[response]), ABSENT, persons, items)
    if count(tokens != ABSENT) < len(frame):
        raise _repeated_pairs(frame.drop(columns=[item, response]), persons, items, id_columns)

    def row(at: int, column: int) -> object:
        return frame.index[np.argmax((persons.codes == at) & (items.codes == column))]

    aliases = {text(id_columns[0]): "person"} if len(id_columns) == 1 else {}
    used = [item, response, *(id_columns if aliases else ())]
    rest, notes = clean_table(frame.drop(columns=used))
    forced = choose(response_properties, Names(rest, "column")) if response_properties else slice(0)
    by_person, by_item, varying = split_by_level(
        rest, persons, items, rest.columns[forced], check_properties
    )
    given = property_table(person_properties, ["person", *aliases], id_columns)
    by_person = joined(by_person, align(given, ids, "person"))
    given = property_table(item_properties, [text(item), *ITEM_COLUMNS])
    by_item = joined(by_item, align(given, items.labels, "item"))
    by_item.index = items.labels.rename("id")
    order = None if position is None else _positions(frame[header.find(position)], persons, items)
    aliases |= {text(item): "item", text(response): "response"}
    cells = RawCells(tokens, vocabulary, ids, items.labels, declared, row)
    store = assemble(cells, by_person, by_item, aliases, wide=False, positions=order)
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


def _repeated_pairs(
    frame: pd.DataFrame, persons: Numbering, items: Numbering, id_columns: list[Hashable]
) -> DataError:
    pairs = pd.Series(persons.codes * len(items.labels) + items.codes)
    twice = np.divmod(pairs[pairs.duplicated()].unique(), len(items.labels))
    named = zip(text_index(persons.labels[twice[0]]), items.labels[twice[1]], strict=True)
    return DataError(
        f"These person-item pairs occur more than once: {listing(named, most=4)}. "
        + repeated(frame, pairs, id_columns)
    )


def _positions(column: pd.Series, persons: Numbering, items: Numbering) -> Cells:
    """Return the presented order (persons, items) from 1, given anything that sorts that way."""
    if has_labels(column):
        raise DataError(f"The positions in {column.name!r} must be numbers or times.")
    check_present(column.isna().to_numpy(), column.index, "position")
    ranks = column.factorize(sort=True)[0] + 1
    if ranks.max() > 127:  # such as times, which are ranked within persons to stay small
        ranks = pd.Series(ranks).groupby(persons.codes).rank(method="dense").to_numpy(int)
    return to_matrix(ranks.astype(np.min_scalar_type(-ranks.max() - 1)), 0, persons, items)


def to_matrix(values: Ints, empty: float, persons: Numbering, items: Numbering) -> Cells:
    """Lay the rows' values out as (persons, items)."""
    shape = len(persons.labels), len(items.labels)
    return from_cells(persons.codes, items.codes, values, empty, shape)


def split_by_level(
    rest: pd.DataFrame, persons: Numbering, items: Numbering, forced: pd.Index, check: bool
) -> tuple[pd.DataFrame, pd.DataFrame, dict[str, ResponseProperty]]:
    """Tell person properties, item properties and properties of single responses apart."""
    by_person, by_item, varying = {}, [], {}
    for name, column in rest.items():
        plain = isinstance(column.dtype, np.dtype)
        values = column.to_numpy() if plain else distinct_values(column)[0]
        if name in forced:
            varying[name] = _response_property(column, persons, items)
        elif not (within := persons.varies(values)).any():
            by_person[name] = column.array.take(persons.example)
        elif not items.varies(values).any():
            by_item.append(name)
        elif (rows := _written_once(column, persons)) is not None:
            by_person[name] = column.array.take(rows)
        else:
            if check:
                _check_varying(column, within, persons)
            varying[name] = _response_property(column, persons, items)
    table = pd.DataFrame(by_person, index=pd.RangeIndex(len(persons.labels)))
    return table, rest[by_item].iloc[items.example], varying


def _written_once(column: pd.Series, persons: Numbering) -> Ints | None:
    """Return each person's first row, if most have a value there and none has one elsewhere."""
    if not len(persons.labels) / 2 < column.count() <= len(persons.labels):
        return None
    first = np.unique(persons.codes, return_index=True)[1]
    return first if column.iloc[first].count() == column.count() else None


def _check_varying(column: pd.Series, within: Bools, persons: Numbering) -> None:
    """Speak up if a column tells most persons apart, as a person property does, and yet varies.

    A remark or a flag on a few responses is the same for all the other persons, and passes.
    """
    if within.mean() > 0.5 or column.iloc[persons.example[~within]].nunique() < 2:
        return
    message = (
        f"{column.name!r} varies within persons {listing(persons.labels[within])}, and not within "
        f"the others. Mend their rows; if ids are reused across groups, add {column.name!r} to "
        "person=; if it describes single responses, list it in response_properties=."
    )
    if has_labels(column):
        raise DataError(message)
    warn(message)


def _response_property(column: pd.Series, persons: Numbering, items: Numbering) -> ResponseProperty:
    if isinstance(column.dtype, np.dtype) and column.dtype.kind == "f":
        return ResponseProperty(to_matrix(column.to_numpy(), np.nan, persons, items))
    codes, levels = column.factorize()
    codes = codes.astype(np.min_scalar_type(-len(levels) - 1))
    lookup = levels.to_numpy() if isinstance(column.dtype, np.dtype) else levels.array
    return ResponseProperty(to_matrix(codes, -1, persons, items), lookup)
