"""Whether a long table's column describes persons, items or single responses."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from eirm.arrays import Bools, Ints
from eirm.errors import DataError, listing, warn
from eirm.responses.properties import has_labels
from eirm.responses.store import ResponseProperty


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


def to_matrix(values: Ints, fill: float, persons: Numbering, items: Numbering) -> Ints:
    """Lay the rows' values out as (persons, items)."""
    matrix = np.full((len(persons.labels), len(items.labels)), fill, dtype=values.dtype)
    matrix[persons.codes, items.codes] = values
    return matrix


def split_by_level(
    rest: pd.DataFrame, persons: Numbering, items: Numbering, forced: list[str]
) -> tuple[pd.DataFrame, pd.DataFrame, dict[str, ResponseProperty]]:
    """Tell person properties, item properties and properties of single responses apart."""
    by_person, by_item, varying = {}, [], {}
    for name, column in rest.items():
        values = _comparable(column)
        if name in forced:
            varying[name] = _response_property(column, persons, items)
        elif not (within := persons.varies(values)).any():
            by_person[name] = column.array.take(persons.example)
        elif not items.varies(values).any():
            by_item.append(name)
        elif (rows := _written_once(column, persons)) is not None:
            by_person[name] = column.array.take(rows)
        else:
            _check_varying(column, within, persons)
            varying[name] = _response_property(column, persons, items)
    table = pd.DataFrame(by_person, index=pd.RangeIndex(len(persons.labels)))
    return table, rest[by_item].iloc[items.example], varying


def _comparable(column: pd.Series) -> np.ndarray:
    if isinstance(column.dtype, np.dtype):
        return column.to_numpy()
    return column.cat.codes.to_numpy() if has_labels(column) else column.factorize()[0]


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
    shape = len(persons.labels), len(items.labels)
    if 4 * len(column) < shape[0] * shape[1]:
        from scipy.sparse import csr_array  # slow to load, and only sparse designs need it

        rows = csr_array((np.arange(len(column)) + 1, (persons.codes, items.codes)), shape)
        plain = isinstance(column.dtype, np.dtype)
        return ResponseProperty(rows, column.to_numpy() if plain else column.array)
    if isinstance(column.dtype, np.dtype) and column.dtype.kind == "f":
        return ResponseProperty(to_matrix(column.to_numpy(), np.nan, persons, items))
    codes, levels = column.factorize()
    codes = codes.astype(np.min_scalar_type(-len(levels) - 1))
    lookup = levels.to_numpy() if isinstance(column.dtype, np.dtype) else levels.array
    return ResponseProperty(to_matrix(codes, -1, persons, items), lookup)
