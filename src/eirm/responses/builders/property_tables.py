"""Tables of person and item properties, lined up with the responses."""

from collections.abc import Hashable, Mapping, Sequence
from functools import cache
from os import PathLike

import pandas as pd

from eirm.errors import DataError, listing
from eirm.responses.builders.ids import person_ids
from eirm.responses.files import FileOptions, load_table
from eirm.responses.files.column_types import convert_types
from eirm.responses.frames import PropertyTable, as_pandas
from eirm.responses.labels import Names, check_distinct, is_id_name, text, text_index
from eirm.responses.numbering import by_number, check_test_order


def property_table(
    source: PropertyTable | None, id_columns: Sequence[str], joint: Sequence[Hashable] = ()
) -> pd.DataFrame | None:
    """Read a path, frame or mapping. The index is named "id" if it says whose each row is.

    The ids are in the first of `id_columns` that it has, or in all the `joint` columns together.
    """
    if source is None:
        return None
    if isinstance(source, str | PathLike):
        options = FileOptions(expected=id_columns, text=[*id_columns, *map(text, joint)])
        cells = load_table(source, options)
        if not cells.typed and (ids := [name for name in cells.frame if options.is_text(name)]):
            # A row without an id, such as one of units, describes nobody.
            nobody = cells.frame[ids].replace("", None).isna().all(axis=1)
            cells.leave_out(cells.frame.index[nobody], "no id")
        table = convert_types(cells)
    elif isinstance(source, pd.Series):
        table = source.to_frame()
    else:
        table = as_pandas(dict(source) if isinstance(source, Mapping) else source)
    header = Names(table.columns, "column")
    if len(joint) > 1 and None not in map(header.get, joint):
        parts = [*map(header.find, joint)]
        return table.drop(columns=parts).set_axis(pd.Index(person_ids(table, parts), name="id"))
    if (named := header.first(id_columns)) or isinstance(source, str | PathLike):
        return table.set_index(named or table.columns[0]).rename_axis("id")
    if table.index.name is not None or table.index.dtype.kind not in "iu":
        return table.rename_axis("id")
    return table


def align(
    table: pd.DataFrame | None, labels: pd.Index, kind: str, rows: pd.Index | None = None
) -> pd.DataFrame:
    """Return a row of `table` for each label: by id if the table has ids, otherwise in order.

    That order is the one of `rows`, the data's own row labels, if the table has them too.
    """
    if table is None:
        return pd.DataFrame(index=pd.RangeIndex(len(labels)))
    if table.index.name != "id":
        own = len(table) == len(labels) and not table.index.equals(pd.RangeIndex(len(table)))
        if own and rows is not None and rows.is_unique and rows.isin(table.index).all():
            table = table.loc[rows].reset_index(drop=True)
        table = _indexed_by_ids(table, labels)
    if table.index.name != "id":
        if len(table) != len(labels):
            raise DataError(
                f"The {kind} table has {len(table):,} rows for {len(labels):,} {kind}s. "
                f"Give it a column {kind!r} that says whose each row is."
            )
        if kind == "item" and table.shape[1]:
            check_test_order(labels, "Give the item table a column 'item'.")
        return table.reset_index(drop=True)
    ids, labels = text_index(table.index), text_index(labels)
    check_distinct(ids, f"{kind}s of the property table", "Give each one row.")
    places = ids.get_indexer(labels)
    if kind == "item":
        places = Names(by_number(ids, labels), kind).positions(labels)
    if absent := listing(labels[places < 0]):
        raise DataError(
            f"The {kind}s {absent} are missing from the {kind} table, which has "
            f"{listing(ids) or 'no rows'}. Add a row for each."
        )
    return table.iloc[places].reset_index(drop=True)


def _indexed_by_ids(table: pd.DataFrame, labels: pd.Index) -> pd.DataFrame:
    """Index the table by what holds the labels, or else by a column that is named as ids are."""
    written = cache(lambda: text_index(labels).str.lower())  # 100 bytes a label, and seldom needed
    has_ids = labels.name is not None or labels.dtype.kind not in "iu"  # and not row numbers
    own_index = not table.index.sort_values().equals(pd.RangeIndex(len(table)))
    if has_ids and own_index and written().isin(text_index(table.index)).all():
        return table.rename_axis("id")
    disagreeing = []
    for name, column in table.items() if table.shape[1] > 1 else ():
        if column.dtype == "category" and not column.is_unique:
            continue
        # Other numbers, such as ranks, may equal the ids by chance.
        if (is_id_name(name) or column.dtype.kind == "O") and column.astype(str).is_unique:
            if written().isin(text_index(column).str.lower()).mean() > (0 if has_ids else 0.5):
                return table.set_index(name).rename_axis("id")
            disagreeing += [name] if has_ids and is_id_name(name) else []
    return table.set_index(disagreeing[0]).rename_axis("id") if disagreeing else table


def joined(own: pd.DataFrame, other: pd.DataFrame) -> pd.DataFrame:
    """Put two tables of equal length side by side; a column in both must agree."""
    own, other = own.reset_index(drop=True), other.reset_index(drop=True)
    shared = other.columns.intersection(own.columns)
    if differing := [n for n in shared if not text_index(own[n]).equals(text_index(other[n]))]:
        raise DataError(f"The properties {listing(differing)} are given twice, and differ.")
    return pd.concat([own, other.drop(columns=shared)], axis=1) if other.shape[1] else own
