"""Whose each row is: the id columns, and what is wrong with them."""

from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd

from eirm.arrays import Bools
from eirm.errors import DataError, listing
from eirm.responses.groups import crossed
from eirm.responses.labels import Names, check_distinct, fold, text_index
from eirm.responses.properties import clean_property, has_labels
from eirm.responses.selection import Selection, choose


def find_ids(header: pd.Index, person: Selection | None) -> list[Hashable]:
    """Return the columns that identify a person: those named, or one called "person"."""
    if person is None:
        return [name for name in header if fold(name) == "person"][:1]
    return header[choose(person, Names(header, "column"))].tolist()


def person_ids(frame: pd.DataFrame, columns: Sequence[Hashable]) -> pd.Series:
    """Return the id column, or several joined as in "AUT:17"."""
    if len(columns) == 1:
        return frame[columns[0]]
    # As a categorical, a part keeps labels such as NA.
    parts = [clean_property(frame[name].astype("category"))[0] for name in columns]
    return pd.Series(crossed(parts), index=frame.index)


def row_ids(frame: pd.DataFrame, columns: Sequence[Hashable]) -> pd.Index:
    """Return the distinct ids of a frame with a row per person: its `columns`, or its index."""
    index = frame.index
    if not columns and (index.name is not None or index.dtype.kind not in "iu"):
        levels = index.to_frame(index=False)
        return row_ids(levels, levels.columns.tolist()).rename("person")
    if not columns:
        # Frames that were stacked repeat their row numbers, which are no ids.
        return index.copy(deep=True) if index.is_unique else pd.RangeIndex(len(index))
    ids = pd.Index(person_ids(frame, columns), copy=True)
    ids = ids if ids.dtype.kind in "iuf" else text_index(ids)
    check_present(ids == "" if has_labels(ids) else ids.isna(), index, "person id")
    try:
        check_distinct(ids, "person ids", "")
    except DataError as error:
        hint = repeated(frame.select_dtypes(exclude="number"), ids.to_series(), columns)
        raise DataError(
            f"{error}{hint} For a row per response, pass item= and response=."
        ) from None
    return ids


def check_present(missing: Bools, rows: pd.Index, what: str) -> None:
    """Refuse rows that do not say whose they are."""
    if missing.any():
        raise DataError(f"Rows {listing(rows[missing])} have no {what}. Fill it in or remove them.")


def repeated(frame: pd.DataFrame, same: pd.Series, id_columns: Sequence[Hashable]) -> str:
    """Say in which rows a value of `same` repeats, and which column would tell those apart."""
    rows = np.flatnonzero(same.duplicated(keep=False))[:10_000]
    first = rows[(same.iloc[rows] == same.iloc[rows[0]]).to_numpy()]
    message = f"The first is in rows {listing(frame.index[first])}."
    for name, column in frame.iloc[rows].items():
        pairs = pd.DataFrame({"same": same.iloc[rows].to_numpy(), "other": column.to_numpy()})
        if name not in id_columns and not pairs.duplicated().any():
            both = [name, *id_columns]
            return f"{message} If ids are reused across {name!r}, pass person={both}."
    return f"{message} Remove the repeats."
