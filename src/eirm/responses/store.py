"""The arrays behind a `Responses`."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from eirm.arrays import Bools, Ints, Numbers
from eirm.errors import DataError, TooLargeError, listing
from eirm.numerics.cells import Cells, compact, subset
from eirm.responses.coding import ResponseCoding
from eirm.responses.labels import text_index
from eirm.responses.states import State

ColumnValues: TypeAlias = np.ndarray | pd.api.extensions.ExtensionArray
MAX_CELLS = 2_000_000_000


def check_size(n_persons: int, n_items: int) -> None:
    """Refuse an empty or oversized person-by-item table, before it is built."""
    if not n_persons or not n_items:
        raise DataError(f"There are no responses: {n_persons:,} persons by {n_items:,} items.")
    if n_persons * n_items > MAX_CELLS:
        raise TooLargeError(
            f"{n_persons:,} persons by {n_items:,} items is past the limit of {MAX_CELLS:,} cells. "
            "Check that person= and item= name the right columns, or split the data."
        )


def _take(values: Any, positions: Ints | None) -> Any:
    if positions is None or values is None:
        return values
    taken = values.take(positions, axis=0)
    return taken.reset_index(drop=True) if isinstance(taken, pd.DataFrame) else taken


def _drawn_ids(ids: pd.Index, persons: Ints) -> pd.Index:
    """Take ids. A person drawn again, as in a bootstrap, is a new person: "7", "7#2"."""
    drawn = ids.take(persons)
    if np.bincount(persons).max() == 1:
        return drawn
    draw = pd.Series(persons).groupby(persons).cumcount().to_numpy()
    suffixes = pd.Index(["", *(f"#{n + 2}" for n in range(draw.max()))], dtype=str)
    drawn = text_index(drawn) + suffixes[draw]
    return drawn if drawn.is_unique else drawn + "#" + text_index(np.arange(len(drawn)))


@dataclass(frozen=True, eq=False)
class Indicator:
    """A predictor that is 1 for flagged persons on flagged items.

    `persons` (persons,) is 0 or 1, and NaN where the group is missing. `items` (items,) is 0 or 1.
    `columns` names the person properties that the person flag is a function of.
    """

    persons: Numbers
    items: Ints
    columns: tuple[str, ...]

    def at(self, persons: Ints | slice, items: Ints | slice) -> ColumnValues:
        """Return the values at pairs of positions."""
        return self.persons[persons] * self.items[items]

    def take(self, persons: Ints | None, items: Ints | None) -> "Indicator":
        """Return the predictor for a subset."""
        return Indicator(_take(self.persons, persons), _take(self.items, items), self.columns)


@dataclass(frozen=True, eq=False)
class ResponseProperty:
    """A property of single responses: `values` (persons, items), or positions in `lookup`."""

    values: Cells
    lookup: ColumnValues | None = None

    def at(self, persons: Ints | slice, items: Ints | slice) -> ColumnValues:
        """Return the values at pairs of positions."""
        values = self.values[persons, items]
        if self.lookup is None:
            return values
        taken = pd.api.extensions.take(self.lookup, values.ravel(), allow_fill=True)
        return taken if values.ndim == 1 else np.asarray(taken).reshape(values.shape)

    def take(self, persons: Ints | None, items: Ints | None) -> "ResponseProperty":
        """Return the property for a subset."""
        return ResponseProperty(subset(self.values, persons, items), self.lookup)


@dataclass(frozen=True, eq=False)
class Choices:
    """What persons chose on items that were scored from a key.

    `choices` (persons, items) holds positions in `options`, or -1. `accepted` and `offered`
    (items, options) say which options are right and which an item has. `accepted` is None when
    forms order an item's options differently, so that a letter has no one meaning.
    """

    choices: Cells
    options: tuple[str, ...]
    accepted: Bools | None
    offered: Bools

    def take(self, persons: Ints | None, items: Ints | None) -> "Choices":
        """Return the marks of a subset."""
        choices = subset(self.choices, persons, items)
        return Choices(
            choices, self.options, _take(self.accepted, items), _take(self.offered, items)
        )


@dataclass(frozen=True, eq=False)
class ResponseStore:
    """Scores, states and properties.

    `codes` (persons, items) holds a score, or minus a `State`. `ids` may still be numbers.
    `aliases` maps the data's own column names to "person", "item" or "response". `left_out` has a
    (unit, count, reason) for everything that was given and is not here. `positions` (persons,
    items) is the presented order, where that is not test order. `blueprint` has the items as they
    were read, with those since left out.
    """

    codes: Cells
    ids: pd.Index
    items: pd.Index
    blueprint: pd.Index
    max_scores: Ints
    person_table: pd.DataFrame
    item_table: pd.DataFrame
    policy: Mapping[str, str]
    coding: ResponseCoding = field(default_factory=ResponseCoding)
    marks: Choices | None = None
    positions: Cells | None = None
    predictors: Mapping[str, Indicator | ResponseProperty] = field(default_factory=dict)
    aliases: Mapping[str, str] = field(default_factory=dict)
    left_out: tuple[tuple[str, int, str], ...] = ()
    notes: tuple[str, ...] = ()
    #: Whether "not reached" was read from where the omits end, and had no code of its own.
    not_reached_inferred: bool = False

    def __post_init__(self) -> None:
        roles = ("person", "item", "response")
        own = (name for name in self.aliases if name not in roles)
        names = pd.Index([*roles, *own, *self.person_table, *self.item_table, *self.predictors])
        if not names.is_unique:
            raise DataError(
                f"The names {listing(names[names.duplicated()])} are taken twice. Properties and "
                "predictors need names of their own, other than 'person', 'item' and 'response'."
            )

    def take(self, persons: Ints | None, items: Ints | None, reason: str) -> "ResponseStore":
        """Return a subset, counting what it leaves out under `reason`."""
        codes = subset(self.codes, persons, items)
        check_size(*codes.shape)
        lost = zip(("persons", "items"), np.subtract(self.codes.shape, codes.shape), strict=True)
        return replace(
            self,
            codes=compact(codes, -State.NOT_PRESENTED),
            ids=self.ids if persons is None else _drawn_ids(self.ids, persons),
            items=_take(self.items, items),
            max_scores=_take(self.max_scores, items),
            person_table=_take(self.person_table, persons),
            item_table=_take(self.item_table, items),
            marks=self.marks and self.marks.take(persons, items),
            positions=None if self.positions is None else subset(self.positions, persons, items),
            predictors={name: p.take(persons, items) for name, p in self.predictors.items()},
            left_out=(*self.left_out, *((unit, int(n), reason) for unit, n in lost if n > 0)),
        )
