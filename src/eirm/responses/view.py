"""The reading half of `Responses`: its arrays, tables and columns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd

from eirm.arrays import Floats, Ints
from eirm.display import Summarized, Summary
from eirm.errors import DataError, listing, unknown
from eirm.responses.groups import crossed
from eirm.responses.labels import Names, text, text_index
from eirm.responses.overview import Account, overview
from eirm.responses.selection import choose
from eirm.responses.states import BYTES, State, apply_policy, recode
from eirm.responses.store import Indicator, Store

_ROLES = ("person", "item", "response")


def _read_only(array: Ints) -> Ints:
    view = array.view()
    view.flags.writeable = False
    return view


@dataclass(frozen=True, eq=False, repr=False)
class View(Summarized):
    """Everything that can be read from a `Responses`."""

    _store: Store

    def __reduce__(self) -> tuple[Any, ...]:
        # Cached arrays would double the pickle, and come back writable.
        return type(self), (self._store,)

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
    def policy(self) -> dict[str, str]:
        """How each state is treated: "wrong" (scored 0) or "missing" (not scored)."""
        return dict(self._store.policy)

    @property
    def choices(self) -> Ints | None:
        """int8 (persons, items): positions in `options`, -1 for none. None where `key` is."""
        marks = self._store.marks
        return None if marks is None or marks.accepted is None else _read_only(marks.choices)

    @property
    def options(self) -> tuple[str, ...] | None:
        """The options of the test, such as ("A", "B", "C", "D"). None without a key."""
        return None if self._store.marks is None else self._store.marks.options

    @property
    def n_options(self) -> Floats | None:
        """(items,): each item's number of options. None without a key.

        It is infinite for an item that holds scores, which no guess gets right.
        """
        if self._store.marks is None:
            return None
        counts = self._store.marks.offered.sum(axis=1)
        return counts if counts.all() else np.where(counts, counts, np.inf)

    @property
    def key(self) -> pd.Series | None:
        """Each item's tuple of accepted options. None without a key, or if it differs by form."""
        marks = self._store.marks
        if marks is None or marks.accepted is None:
            return None
        accepted = [tuple(marks.options[k] for k in np.flatnonzero(row)) for row in marks.accepted]
        return pd.Series(accepted, index=self.items, name="key")

    def formula_scores(self) -> Floats:
        """Return (persons, items) formula scores: 1 right, 0 no answer, -1/(options - 1) wrong.

        A cell is NaN where `scores` is missing. Multiple marks count as no answer.
        """
        marks = self._store.marks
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
            **{role: role for role in _ROLES},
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
        return name if name in _ROLES else self._store.aliases.get(name)

    def indicator(self, name: str) -> Indicator | None:
        """Return the person and item flags whose product a DIF or DBF column is, else None."""
        predictor = self._store.predictors.get(name)
        return predictor if isinstance(predictor, Indicator) else None

    @cached_property
    def _person_dtype(self) -> pd.CategoricalDtype:
        return pd.CategoricalDtype(self.persons.rename(None))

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
            dtype = self._person_dtype if role == "person" else pd.CategoricalDtype(store.items)
            codes = np.arange(
                len(dtype.categories), dtype=np.min_scalar_type(-len(dtype.categories) - 1)
            )
            return pd.Categorical.from_codes(codes[positions], dtype=dtype, validate=False)
        column = (store.person_table if level == "person" else store.item_table)[name]
        plain = isinstance(column.dtype, np.dtype)
        return (_read_only(column.to_numpy()) if plain else column.array.copy())[positions]

    def to_long(self, columns: Sequence[str] | None = None) -> pd.DataFrame:
        """Return a row per scored response, person by person, with `columns` or all of them."""
        if columns is None:
            columns = [name for name in self.columns if self.role(name) in (None, name)]
        scored = self.scores >= 0
        complete = scored.all()

        def cells(values: Ints) -> Ints:
            values = np.broadcast_to(values, scored.shape)
            return values.flatten() if complete else values[scored]

        counts = np.full(self.n_persons, self.n_items) if complete else scored.sum(axis=1)
        items = cells(np.arange(self.n_items, dtype=np.min_scalar_type(self.n_items)))
        long = {}
        for name in [columns] if isinstance(columns, str) else columns:
            if self.role(name) == "response":
                long[name] = cells(self.scores)
            elif self.level(name) == "person":
                long[name] = self.values(name).repeat(counts)
            elif self.level(name) == "item":
                long[name] = self.values(name, items=items)
            else:
                long[name] = self.values(name, np.arange(self.n_persons).repeat(counts), items)
        return pd.DataFrame(long, index=pd.RangeIndex(len(items)), copy=False)

    def to_wide(self) -> pd.DataFrame:
        """Return a row per person, indexed by id: the properties, then nullable scores."""
        scores = {
            item: pd.arrays.IntegerArray(column, column < 0)
            for item, column in zip(self.items, self.scores.T.copy(), strict=True)
        }
        return pd.concat([self.person_properties, pd.DataFrame(scores, self.persons)], axis=1)

    def _person_column(self, name: str) -> pd.Series:
        table, predictor = self._store.person_table, self._store.predictors.get(name)
        if predictor is not None:
            long = self.to_long(["person", name])
            counts = long.groupby("person", observed=True)[name].nunique(dropna=False)
            raise DataError(
                f"{name!r} is no person property: it varies within persons "
                f"{listing(counts.index[counts > 1])}. If ids are reused across groups, read the "
                "data with both columns in person=."
            )
        if self.role(name) == "person":
            return pd.Series(self.values(name))
        return table[Names(table, "person property").find(name)].copy()

    def groups(self, names: str | Sequence[str]) -> pd.Categorical:
        """Return each person's group; several properties are crossed, as in "F:urban"."""
        names = list(names) if isinstance(names, list | tuple | pd.Index) else [text(names)]
        if not names:
            raise DataError("Name at least one person property to group by.")
        return crossed([self._person_column(name) for name in names])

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

    def _item_groups(self, name: str) -> pd.Categorical:
        table = self._store.item_table
        return crossed([table[Names(table, "item property").find(name)]])

    def bundles(self, bundles: str | Mapping[Any, Any]) -> dict[str, list[str]]:
        """Return {name: items} from an item property, or from a mapping to items or "1, 6-14".

        Numbers count the items as they were read, from 1, so voiding or leaving out an item does
        not shift a blueprint.
        """
        if isinstance(bundles, str):
            column = self._item_groups(bundles)
            labels = enumerate(text_index(column.categories))
            return {label: self.items[column.codes == k].tolist() for k, label in labels}
        if not hasattr(bundles, "items"):
            raise DataError("Give bundles as an item property's name, or as {name: items}.")
        return {text(label): self._chosen(spec) for label, spec in bundles.items()}

    def _chosen(self, spec: Any) -> list[str]:
        """Return the items that a blueprint entry names, in test order."""
        blueprint = self._store.blueprint
        named = blueprint[choose(spec, Names(blueprint, "item"), numbered=True)]
        chosen = self.items[self.items.isin(named)].tolist()
        if not chosen:
            raise DataError(f"The items {listing(named)} were all voided or left out.")
        return chosen

    @cached_property
    def account(self) -> Account:
        """The persons and responses that are held, and what was left out and why."""
        return Account.of(self._store)

    def summary(self) -> Summary:
        """Return an overview of the items, the properties and the account."""
        return overview(self._store, self.scores)
