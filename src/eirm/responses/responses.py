"""The person-by-item store that every analysis takes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd

from eirm.arrays import Floats, Ints
from eirm.display import Section, Summarized, Summary
from eirm.errors import DataError, listing, unknown
from eirm.responses.building import build_long, build_wide
from eirm.responses.labels import Names, text_index
from eirm.responses.scoring import Scoring
from eirm.responses.selection import by_id, by_position, choose
from eirm.responses.states import BYTES, State, apply_policy, recode
from eirm.responses.store import Marks, Store


def _read_only(array: Ints) -> Ints:
    view = array.view()
    view.flags.writeable = False
    return view


@dataclass(frozen=True, eq=False, repr=False)
class Responses(Summarized):
    """Scored responses of persons to items, with the properties of both."""

    _store: Store

    @classmethod
    def from_wide(
        cls,
        data: Any,
        items: Any = None,
        *,
        person: str | None = None,
        person_properties: Any = None,
        item_properties: Any = None,
        **scoring: Any,
    ) -> "Responses":
        """Take a frame or array with a row per person; other columns are person properties.

        For an array, `items` names the columns, and NaN or -1 is not presented.
        """
        how = Scoring(**scoring)
        return cls(build_wide(data, items, person, person_properties, item_properties, how))

    @classmethod
    def from_long(
        cls,
        data: Any,
        *,
        person: str = "person",
        item: str = "item",
        response: str = "response",
        item_properties: Any = None,
        **scoring: Any,
    ) -> "Responses":
        """Take a frame with a row per response."""
        return cls(build_long(data, person, item, response, item_properties, Scoring(**scoring)))

    @cached_property
    def scores(self) -> Ints:
        """int8 (persons, items) under the policy, -1 where there is no scored response."""
        return _read_only(apply_policy(self._store.codes, self._store.policy))

    @cached_property
    def states(self) -> Ints:
        """int8 (persons, items): the `State` of each cell."""
        return _read_only(recode(self._store.codes, -np.clip(BYTES, -State.MULTIPLE, 0)))

    @cached_property
    def persons(self) -> pd.Index:
        """The person ids, as text."""
        return text_index(self._store.ids).rename("person")

    @property
    def items(self) -> pd.Index:
        """The item names, as text, in test order."""
        return self._store.items.rename("item")

    @property
    def n_persons(self) -> int:
        """The number of persons."""
        return self._store.codes.shape[0]

    @property
    def n_items(self) -> int:
        """The number of items."""
        return self._store.codes.shape[1]

    @property
    def max_scores(self) -> Ints:
        """(items,): the highest score on each item, which a subset keeps."""
        return _read_only(self._store.max_scores)

    @property
    def person_properties(self) -> pd.DataFrame:
        """A row per person, indexed by id. Text columns are categorical."""
        return self._store.person_table.set_axis(self.persons)

    @property
    def item_properties(self) -> pd.DataFrame:
        """A row per item, indexed by name. Text columns are categorical."""
        return self._store.item_table.set_axis(self.items)

    @property
    def choices(self) -> Ints | None:
        """int8 (persons, items): positions in `options`, -1 for none. None without a key."""
        return None if self._store.marks is None else _read_only(self._store.marks.choices)

    @property
    def options(self) -> tuple[str, ...] | None:
        """The options of the test, such as ("A", "B", "C", "D"). None without a key."""
        return None if self._store.marks is None else self._store.marks.options

    @property
    def key(self) -> pd.Series | None:
        """For each item, the tuple of accepted options. None without a key."""
        marks = self._store.marks
        if marks is None:
            return None
        accepted = [tuple(marks.options[k] for k in np.flatnonzero(row)) for row in marks.accepted]
        return pd.Series(accepted, index=self.items, name="key")

    def formula_scores(self) -> Floats:
        """Return (persons, items) formula scores: 1 right, 0 no answer, -1/(options - 1) wrong.

        A cell is NaN where `scores` is missing. Multiple marks count as no answer.
        """
        marks: Marks | None = self._store.marks
        if marks is None:
            raise DataError("Formula scores need the chosen options. Read the data with key=.")
        penalty = -1 / np.maximum(marks.offered.sum(axis=1) - 1, 1)
        scores = np.where((self.scores == 0) & (marks.choices >= 0), penalty, self.scores)
        scores[self.scores < 0] = np.nan
        return scores

    @cached_property
    def _levels(self) -> dict[str, Any]:
        store = self._store
        return {
            **{role: role for role in ("person", "item", "response")},
            **store.aliases,
            **dict.fromkeys(store.person_table, "person"),
            **dict.fromkeys(store.item_table, "item"),
            **dict.fromkeys(store.predictors, "response"),
        }

    @property
    def columns(self) -> list[str]:
        """Every name that a formula or `to_long` can use."""
        return list(self._levels)

    def level(self, name: str) -> Literal["person", "item", "response"]:
        """Say whether a column has one value per person, per item or per response."""
        if name not in self._levels:
            raise DataError(unknown("column", name, self._levels))
        return self._levels[name]

    def role(self, name: str) -> str | None:
        """Return "person", "item" or "response" if `name` is that column itself, else None."""
        return name if name in ("person", "item", "response") else self._store.aliases.get(name)

    def values(self, name: str, persons: Any = slice(None), items: Any = slice(None)) -> Any:
        """Return a column at pairs of person and item positions, as an array or a categorical.

        A person-level column needs only `persons`, and an item-level one only `items`.
        """
        store, level, role = self._store, self.level(name), self.role(name)
        if role == "response":
            return self.scores[persons, items]
        if level == "response":
            return store.predictors[name].at(persons, items)
        positions = persons if level == "person" else items
        if role:
            labels = (self.persons if role == "person" else self.items).rename(None)
            codes, labels = labels.factorize() if labels.has_duplicates else (None, labels)
            codes = np.arange(len(labels), dtype=np.int32) if codes is None else codes
            return pd.Categorical.from_codes(codes[positions], labels, validate=False)
        column = (store.person_table if level == "person" else store.item_table)[name]
        plain = isinstance(column.dtype, np.dtype)
        return (_read_only(column.to_numpy()) if plain else column.array.copy())[positions]

    def to_long(self, columns: Sequence[str] | None = None) -> pd.DataFrame:
        """Return a row per scored response, person by person, with `columns` or all of them."""
        if columns is None:
            columns = [name for name in self.columns if self.role(name) in (None, name)]
        persons, items = np.nonzero(self.scores >= 0)
        values = {name: self.values(name, persons, items) for name in columns}
        return pd.DataFrame(values, index=pd.RangeIndex(len(items)), copy=False)

    def to_wide(self) -> pd.DataFrame:
        """Return a row per person, indexed by id: the properties, then nullable scores."""
        scores = pd.DataFrame(self.scores, self.persons, self.items.rename(None), dtype="Int8")
        return pd.concat([self.person_properties, scores.mask(self.scores < 0)], axis=1)

    def select(self, persons: Any = None, items: Any = None) -> "Responses":
        """Return some persons and items: by mask, by integer positions from 0, or by name."""
        rows = columns = None
        if persons is not None:
            rows = by_position(persons, self.n_persons, "persons")
            rows = by_id(persons, self.persons) if rows is None else rows
        if items is not None:
            columns = by_position(items, self.n_items, "items")
            columns = choose(items, Names(self.items, "item")) if columns is None else columns
        return Responses(self._store.take(rows, columns, "not selected"))

    def _person_column(self, name: str) -> pd.Series:
        table = self._store.person_table
        return table[Names(table, "person property").find(name)]

    def groups(self, names: str | Sequence[str]) -> pd.Categorical:
        """Return each person's group; several properties are crossed, as in "F:urban"."""
        first, *rest = (
            pd.Categorical(self._person_column(name)).remove_unused_categories()
            for name in ([names] if isinstance(names, str) else names)
        )
        for other in rest:
            known, width = (first.codes >= 0) & (other.codes >= 0), len(other.categories)
            pairs = first.codes.astype(np.int64) * width + other.codes
            used = np.unique(pairs[known])
            left, right = text_index(first.categories), text_index(other.categories)
            labels = left[used // width] + ":" + right[used % width]
            first = pd.Categorical.from_codes(np.where(known, used.searchsorted(pairs), -1), labels)
        return first

    def weights(self, name: str) -> Floats:
        """Return a person property as sampling weights: finite, not negative, not all zero."""
        weights = pd.to_numeric(self._person_column(name), errors="coerce")
        weights = weights.to_numpy(float, na_value=np.nan, copy=True)
        bad = ~(np.isfinite(weights) & (weights >= 0))
        if bad.any() or not weights.any():
            raise DataError(
                f"The weights in {name!r} must be numbers, not negative and not all zero. "
                f"Check persons {listing(self.persons[bad if bad.any() else ~bad])}."
            )
        return weights

    def bundles(self, bundles: str | Mapping[Any, Any]) -> dict[str, list[str]]:
        """Return {name: items} from an item property, or from a mapping to items or "1, 6-14"."""
        if isinstance(bundles, str):
            table = self._store.item_table
            column = pd.Categorical(table[Names(table, "item property").find(bundles)])
            labels = enumerate(text_index(column.categories))
            found = {label: self.items[column.codes == k].tolist() for k, label in labels}
            return {label: items for label, items in found.items() if items}
        names = Names(self.items, "item")
        return {
            str(label): self.items[np.sort(choose(spec, names, numbered=True))].tolist()
            for label, spec in bundles.items()
        }

    @property
    def account(self) -> Summary:
        """What was given, what was left out and why."""
        lines = tuple(f"{n:,} {unit}: {reason}" for unit, n, reason in self._store.left_out)
        return Summary("Account", (Section(lines=lines),))

    def summary(self) -> Summary:
        """Return an overview."""
        return Summary(f"Responses of {self.n_persons:,} persons to {self.n_items:,} items", ())
