"""The person-by-item store that every analysis takes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from eirm.arrays import Bools, Floats, Ints
from eirm.display import Summarized, Summary
from eirm.errors import DataError, listing, unknown
from eirm.numerics.cells import Cells, SparseCells, changed
from eirm.responses.account import Account, overview
from eirm.responses.builders.cells import Declarations
from eirm.responses.builders.long import build_long
from eirm.responses.builders.property_tables import align, joined, property_table
from eirm.responses.builders.wide import build_wide
from eirm.responses.coding import ResponseCoding
from eirm.responses.derived import focal_flags, response_to, running_score
from eirm.responses.frames import Frame, PropertyTable
from eirm.responses.groups import crossed
from eirm.responses.keys import ITEM_COLUMNS
from eirm.responses.labels import Names, check_distinct, text, text_index
from eirm.responses.properties import clean_table
from eirm.responses.selection import Selection, by_id, by_position, choose
from eirm.responses.states import BYTES, State, apply_policy, changed_policy, occurring, recode
from eirm.responses.store import Indicator, ResponseProperty, ResponseStore

_ROLES = ("person", "item", "response")


def _read_only(array: Cells) -> Ints:
    view = np.asarray(array).view()
    view.flags.writeable = False
    return view


def _unchangeable(cells: Cells) -> Cells:
    return cells if isinstance(cells, SparseCells) else _read_only(cells)


@dataclass(frozen=True, eq=False, repr=False)
class Responses(Summarized):
    """Scored responses of persons to items, with the properties of both.

    Make one with `from_wide`, `from_long` or `eirm.read_responses`. It never changes: `select` and
    the ``with_`` methods return a new one. A formula can use every name in `columns`.

    Attributes
    ----------
    scores : ndarray of int8 (persons, items)
        The scores, and -1 where there is none.
    person_properties : DataFrame
        A row per person.
    item_properties : DataFrame
        A row per item.

    Examples
    --------
    >>> exam = {"id": ["01", "02"], "sex": ["F", "M"], "Q1": ["a", "B"], "Q2": ["C", ""]}
    >>> responses = Responses.from_wide(exam, person="id", key={"Q1": "A", "Q2": "C"})
    >>> responses.with_dif("sex", "F", "Q2").to_long()
      person item  response sex  dif_Q2
    0     01   Q1         1   F       0
    1     01   Q2         1   F       1
    2     02   Q1         0   M       0
    3     02   Q2         0   M       0
    """

    _store: ResponseStore

    def __reduce__(self) -> tuple[type["Responses"], tuple[ResponseStore]]:
        # Cached arrays would double the pickle, and come back writable.
        return type(self), (self._store,)

    @classmethod
    def from_wide(
        cls,
        data: Frame | ArrayLike,
        items: Selection | None = None,
        *,
        person: str | Sequence[str] | None = None,
        answers: str | None = None,
        pad: bool = False,
        person_properties: PropertyTable | None = None,
        item_properties: PropertyTable | None = None,
        **scoring: Any,
    ) -> "Responses":
        """Take data with a row per person. Columns that are not items are person properties.

        Parameters
        ----------
        data : pandas, Polars or Arrow frame, or array (persons, items)
            In an array, NaN and -1 are blank.
        items : list, str, slice or compiled pattern, optional
            The item columns, such as ``"M1:M14"`` or ``"M*"``. By default those in the key or
            the item table, and otherwise all. For an array or `answers`, the items' names.
        person : str or list of str, optional
            The id column, or several that identify a person together. By default the index.
        answers : str, optional
            A column with one string of answers per person, in place of item columns.
        pad : bool
            Read a short answer string as ending in blanks, instead of refusing it.
        person_properties : frame, mapping or path, optional
            Matched by an id column or index, and otherwise taken in order.
        item_properties : frame, mapping or path, optional
            Matched by an "item" column or index, and otherwise taken in order.
        **scoring
            How cells become scores: any of the other parameters.

        Other Parameters
        ----------------
        key : path, frame, mapping, list or str, optional
            The right options. ``"A|C"`` accepts either, ``"void"`` leaves the item out, and
            ``"scored"`` says that the item holds scores. A table has the columns item and key, and
            may have form, position and options.
        options : str, list or int, optional
            The options, such as ``"ABCD"``. By default the run from A or 1 that is in use.
        form : str, optional
            The column with each person's form, for a key with forms.
        arranged : {"by_position", "by_item"}, optional
            Whether the k-th column is each form's k-th question, or always the same item.
        omitted : code or list of codes, optional
            What stands for no answer; ``""`` is a blank. With a key, blanks do by default.
        not_reached : code or list of codes, optional
            What stands for an item not reached. By default the omits after the last mark.
        not_presented : code or list of codes, optional
            What stands for an item not shown. By default all blanks that are not omitted.
        multiple : code or list of codes, optional
            What stands for several marks.
        policy : mapping, optional
            Changes to how states are treated; see `with_policy`.
        max_score : int, list or mapping, optional
            The highest score, for all items or each. By default the highest that occurs.
        coding : mapping or ResponseCoding, optional
            The score of each label, as in ``{"never": 0, "often": 1}``.

        Returns
        -------
        Responses

        Examples
        --------
        >>> Responses.from_wide([[1, 9, 0], [0, 1, -1]], omitted=9).scores
        array([[ 1,  0,  0],
               [ 0,  1, -1]], dtype=int8)
        """
        tables = person_properties, item_properties
        return cls(build_wide(data, items, person, answers, pad, *tables, Declarations.of(scoring)))

    @classmethod
    def from_long(
        cls,
        data: Frame,
        *,
        person: str | Sequence[str] = "person",
        item: str = "item",
        response: str = "response",
        position: str | None = None,
        response_properties: Sequence[str] = (),
        person_properties: PropertyTable | None = None,
        item_properties: PropertyTable | None = None,
        **scoring: Any,
    ) -> "Responses":
        """Take a frame with a row per response. A pair with no row was not presented.

        Each other column becomes a person property if it is constant within persons, an item
        property if it is constant within items, and otherwise a property of single responses.

        Parameters
        ----------
        data : pandas, Polars or Arrow frame
            The responses.
        person : str or list of str
            The id column, or several. Formulas can go on using this name and the next two.
        item : str
            The column that names the item.
        response : str
            The column of responses.
        position : str, optional
            A column that sorts each person's items as they were presented.
        response_properties : list of str
            Columns that describe single responses, however little they vary.
        person_properties : frame, mapping or path, optional
            As in `from_wide`.
        item_properties : frame, mapping or path, optional
            As in `from_wide`.
        **scoring
            The key, codes, policy, highest scores and coding, as in `from_wide`.

        Returns
        -------
        Responses

        Examples
        --------
        >>> long = {"id": [7, 7, 8], "item": ["a", "b", "a"], "y": ["yes", "no", "no"]}
        >>> Responses.from_long(long, person="id", response="y").to_wide()
                a     b
        person
        7       1     0
        8       0  <NA>
        """
        roles, tables = (person, item, response), (person_properties, item_properties)
        how = Declarations.of(scoring)
        return cls(build_long(data, roles, position, response_properties, *tables, how))

    @cached_property
    def scores(self) -> Ints:
        """int8 (persons, items) under the policy, -1 where there is no scored response."""
        return _read_only(self.stored_scores)

    @cached_property
    def states(self) -> Ints:
        """int8 (persons, items): the `State` of each cell."""
        return _read_only(self.stored_states)

    @cached_property
    def stored_scores(self) -> Cells:
        """`scores` as the analyses read them: sparse where few cells are filled.

        :meta private:
        """
        return _unchangeable(apply_policy(self._store.codes, self._store.policy))

    @cached_property
    def stored_states(self) -> Cells:
        """`states`, sparse where few cells are filled.

        :meta private:
        """
        return _unchangeable(recode(self._store.codes, -np.clip(BYTES, -State.MULTIPLE, 0)))

    @property
    def stored_choices(self) -> Cells | None:
        """`choices`, sparse where few cells are filled.

        :meta private:
        """
        marks = self._store.marks
        return None if marks is None or marks.accepted is None else marks.choices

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
    def coding(self) -> ResponseCoding:
        """The score of each response label. It lists none if the responses were numbers."""
        return self._store.coding

    @property
    def choices(self) -> Ints | None:
        """int8 (persons, items): positions in `options`, -1 for none. None where `key` is."""
        return None if self.stored_choices is None else _read_only(self.stored_choices)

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

        Returns
        -------
        ndarray (persons, items)

        Examples
        --------
        >>> exam = Responses.from_wide({"Q1": ["A", "B", ""]}, key={"Q1": "A"}, options="ABC")
        >>> exam.formula_scores().ravel().tolist()
        [1.0, -0.5, 0.0]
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
        """Say whether a column has one value per person, per item or per response.

        Parameters
        ----------
        name : str
            One of `columns`.

        Returns
        -------
        {"person", "item", "response"}

        Examples
        --------
        >>> exam = Responses.from_wide({"g": ["F", "M"], "a": [1, 0], "b": [1, 1]}, ["a", "b"])
        >>> exam.level("g")
        'person'
        """
        if name not in self._levels:
            raise DataError(unknown("column", name, self._levels))
        return self._levels[name]

    def role(self, name: str) -> str | None:
        """Return "person", "item" or "response" if `name` is that column itself, else None.

        :meta private:
        """
        return name if name in _ROLES else self._store.aliases.get(name)

    def indicator(self, name: str) -> Indicator | None:
        """Return the person and item flags whose product a DIF or DBF column is, else None.

        :meta private:
        """
        predictor = self._store.predictors.get(name)
        return predictor if isinstance(predictor, Indicator) else None

    @cached_property
    def _person_dtype(self) -> pd.CategoricalDtype:
        return pd.CategoricalDtype(self.persons.rename(None))

    def values(
        self, name: str, persons: Ints | slice = slice(None), items: Ints | slice = slice(None)
    ) -> Any:
        """Return a column at pairs of person and item positions, as an array or a categorical.

        A person-level column needs only `persons`, and an item-level one only `items`.

        :meta private:
        """
        store, level, role = self._store, self.level(name), self.role(name)
        if role == "response":
            return self.stored_scores[persons, items]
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
        """Return a row per scored response, person by person.

        Parameters
        ----------
        columns : list of str, optional
            Names from `columns`. By default all.

        Returns
        -------
        DataFrame

        Examples
        --------
        >>> Responses.from_wide({"a": [1, 0], "b": [1, None]}).to_long()
          person item  response
        0      0    a         1
        1      0    b         1
        2      1    a         0
        """
        if columns is None:
            columns = [name for name in self.columns if self.role(name) in (None, name)]
        scores = self.stored_scores
        if complete := scores.min() >= 0:
            counts = np.full(self.n_persons, self.n_items)
            items: Ints = np.tile(np.arange(self.n_items, dtype=np.int32), self.n_persons)
        else:
            persons, items = (scores >= 0).nonzero()
            counts = np.bincount(persons, minlength=self.n_persons)
        long = {}
        for name in [columns] if isinstance(columns, str) else columns:
            if self.role(name) == "response":
                long[name] = self.scores.flatten() if complete else scores[scores >= 0]
            elif self.level(name) == "person":
                long[name] = self.values(name).repeat(counts)
            elif self.level(name) == "item":
                long[name] = self.values(name, items=items)
            else:
                long[name] = self.values(name, np.arange(self.n_persons).repeat(counts), items)
        return pd.DataFrame(long, index=pd.RangeIndex(len(items)), copy=False)

    def to_wide(self) -> pd.DataFrame:
        """Return a row per person, indexed by id: the properties, then nullable scores.

        Returns
        -------
        DataFrame

        Examples
        --------
        >>> Responses.from_wide({"a": [1, 0], "b": [1, None]}).to_wide()["b"].tolist()
        [1, <NA>]
        """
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
        """Return each person's group.

        Parameters
        ----------
        names : str or list of str
            Person properties. Several are crossed, as in "F:urban".

        Returns
        -------
        Categorical (persons,)

        Examples
        --------
        >>> exam = Responses.from_wide({"g": ["F", "M"], "a": [1, 0], "b": [1, 1]}, ["a", "b"])
        >>> exam.groups("g").tolist()
        ['F', 'M']
        """
        names = list(names) if isinstance(names, list | tuple | pd.Index) else [text(names)]
        if not names:
            raise DataError("Name at least one person property to group by.")
        return crossed([self._person_column(name) for name in names])

    def weights(self, name: str) -> Floats:
        """Return a person property as sampling weights: finite, not negative, not all zero.

        Parameters
        ----------
        name : str
            The person property.

        Returns
        -------
        ndarray (persons,)

        Examples
        --------
        >>> Responses.from_wide({"w": [1.5, 2], "a": [1, 0]}, ["a"]).weights("w").tolist()
        [1.5, 2.0]
        """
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

    def bundles(self, bundles: str | Mapping[str, Selection]) -> dict[str, list[str]]:
        """List the items of each bundle.

        Parameters
        ----------
        bundles : str or mapping
            An item property, or a mapping from names to items or to numbers such as "1, 6-14".
            Numbers count the items as they were read, from 1, so voiding or leaving out an item
            does not shift a blueprint.

        Returns
        -------
        dict
            Each bundle's items, in test order.

        Examples
        --------
        >>> Responses.from_wide({"a": [1], "b": [0], "c": [1]}).bundles({"late": "2-3"})
        {'late': ['b', 'c']}
        """
        if isinstance(bundles, str):
            column = self._item_groups(bundles)
            labels = enumerate(text_index(column.categories))
            return {label: self.items[column.codes == k].tolist() for k, label in labels}
        if not hasattr(bundles, "items"):
            raise DataError("Give bundles as an item property's name, or as {name: items}.")
        return {text(label): self._chosen(spec) for label, spec in bundles.items()}

    def _chosen(self, spec: Selection) -> list[str]:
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
        """Return an overview of the items, the properties and the account.

        Returns
        -------
        Summary

        Examples
        --------
        >>> print(Responses.from_wide([[1, 0], [1, 1]]).summary())
        Responses: 2 persons, 2 items, 4 responses
        ...
        """
        return overview(self._store, self.stored_scores)

    def select(
        self, persons: Selection | None = None, items: Selection | None = None
    ) -> "Responses":
        """Return some persons and items.

        Parameters
        ----------
        persons : mask, positions or ids, optional
            Positions count from 0. One that repeats, as in a bootstrap, gives a new person with
            an id such as "7#2".
        items : mask, positions or names, optional
            Also a range or a pattern, such as ``"M1:M14"`` or ``"M*"``.

        Returns
        -------
        Responses

        Examples
        --------
        >>> exam = Responses.from_wide({"g": ["F", "M"], "a": [1, 0], "b": [1, 1]}, ["a", "b"])
        >>> exam.select(exam.groups("g") == "M", items=["a"]).scores.tolist()
        [[0]]
        """
        rows = columns = None
        if persons is not None:
            if isinstance(persons, pd.Series) and persons.index.name == "person":
                persons = (
                    persons.reindex(self.persons, fill_value=False)
                    if persons.dtype.kind == "b"
                    else persons
                )
            rows = by_position(persons, self.n_persons, "persons")
            rows = by_id(persons, self.persons) if rows is None else rows
        if items is not None:
            columns = by_position(items, self.n_items, "items")
            columns = choose(items, Names(self.items, "item")) if columns is None else columns
            check_distinct(self.items[columns], "items", "Select each once.")
        return Responses(self._store.take(rows, columns, "not selected"))

    def with_coding(self, coding: ResponseCoding) -> "Responses":
        """Score the same labels as other data were scored, such as those of a fitted model.

        Parameters
        ----------
        coding : ResponseCoding
            The `coding` of the other data. A label that it lacks is a `DataError`.

        Returns
        -------
        Responses

        Examples
        --------
        >>> full = pd.Categorical(["low", "mid", "top"], ordered=True)
        >>> batch = Responses.from_wide({"Q1": pd.Categorical(["mid", "top"], ordered=True)})
        >>> batch.with_coding(Responses.from_wide({"Q1": full}).coding).scores.ravel().tolist()
        [1, 2]
        """
        store = self._store
        if coding == store.coding:
            return self
        used = [score for score in occurring(store.codes).tolist() if score >= 0]
        table = BYTES.copy()
        table[used] = list(store.coding.translation(coding, used).values())
        codes = recode(store.codes, table)
        highest = np.maximum(store.max_scores, codes.max(axis=0))
        return Responses(replace(store, codes=codes, max_scores=highest, coding=coding))

    def with_only(
        self,
        persons: Mapping[str, ArrayLike],
        items: Mapping[str, ArrayLike] | None = None,
        *,
        anonymous: bool = False,
        withheld: tuple[Ints, Bools] | None = None,
    ) -> "Responses":
        """Keep the responses, and replace every property and predictor by these, unchecked.

        `anonymous` numbers the persons from 0 and drops the account's notes, which may name some.
        `withheld` has each person's group, and marks (groups, items) what becomes not presented.

        :meta private:
        """
        store = replace(
            self._store,
            person_table=pd.DataFrame(persons, pd.RangeIndex(self.n_persons), copy=False),
            item_table=pd.DataFrame(items or {}, pd.RangeIndex(self.n_items)),
            predictors={},
            aliases={},
        )
        if anonymous:
            store = replace(store, ids=pd.RangeIndex(self.n_persons), left_out=(), notes=())
        if withheld is not None and withheld[1].any():
            (group, marked), absent = withheld, np.int8(-State.NOT_PRESENTED)
            codes = changed(store.codes, lambda c, p, i: np.where(marked[group[p], i], absent, c))
            store = replace(store, codes=codes)
        return Responses(store)

    def with_rescaled_scores(self, lowest: Ints, step: Ints) -> "Responses":
        """Count each item's scores in steps from its lowest, as (score - lowest) / step.

        Both are (items,). No score may lie below `lowest`, and `step` must divide what is left.

        :meta private:
        """
        store, lowest, step = self._store, np.asarray(lowest, np.int8), np.asarray(step, np.int8)
        answered = store.codes >= 0
        codes = store.codes - answered * lowest
        if (step > 1).any():
            codes //= np.maximum(answered * step, 1)
        highest = (store.max_scores - lowest) // step
        return Responses(replace(store, codes=codes, max_scores=highest, coding=ResponseCoding()))

    @property
    def not_reached_inferred(self) -> bool:
        """Whether "not reached" had no code, and means the omits after a person's last mark."""
        return self._store.not_reached_inferred

    def with_endings_omitted(self, persons: Bools) -> "Responses":
        """Turn what the marked `persons` (persons,) did not reach into omits.

        :meta private:
        """
        endings = (self._store.codes == -State.NOT_REACHED) & persons[:, None]
        codes = self._store.codes + endings * np.int8(State.NOT_REACHED - State.OMITTED)
        return Responses(replace(self._store, codes=codes))

    def has_state(self, state: State) -> bool:
        """Say whether any response is in a state, without building `states`.

        :meta private:
        """
        codes = self._store.codes
        if state == State.ANSWERED:
            return bool(codes.max() >= 0)
        return bool(codes.min() <= -state and (codes == -state).any())

    def with_policy(self, **policy: str) -> "Responses":
        """Change which responses without an answer are scored 0, and which are not scored.

        Parameters
        ----------
        **policy : {"wrong", "missing"}
            By the name of a state. By default omitted, not_reached and multiple are wrong, and
            not_presented is missing.

        Returns
        -------
        Responses

        Examples
        --------
        >>> Responses.from_wide([[9, 1]], omitted=9).with_policy(omitted="missing").scores.tolist()
        [[-1, 1]]
        """
        return Responses(replace(self._store, policy=changed_policy(self._store.policy, policy)))

    def with_properties(
        self, persons: PropertyTable | None = None, items: PropertyTable | None = None
    ) -> "Responses":
        """Add person and item properties.

        Parameters
        ----------
        persons : frame, mapping or path, optional
            As `person_properties` in `from_wide`.
        items : frame, mapping or path, optional
            As `item_properties` in `from_wide`.

        Returns
        -------
        Responses

        Examples
        --------
        >>> Responses.from_wide([[1], [0]]).with_properties({"age": [9, 10]}).columns
        ['person', 'item', 'response', 'age']
        """
        store = self._store
        id_columns = ["person", *(name for name in store.aliases if self.role(name) == "person")]
        persons, notes = clean_table(
            align(property_table(persons, id_columns), store.ids, "person")
        )
        items, more = clean_table(align(property_table(items, ITEM_COLUMNS), store.items, "item"))
        persons, items = joined(store.person_table, persons), joined(store.item_table, items)
        noted = (*store.notes, *notes, *more)
        return Responses(replace(store, person_table=persons, item_table=items, notes=noted))

    def with_bundles(self, bundles: str | Mapping[str, Selection]) -> "Responses":
        """Add an item property per bundle, named as the bundle: 1 on its items, else 0.

        Parameters
        ----------
        bundles : str or mapping
            An item property, or {name: items}, as in `bundles`.

        Returns
        -------
        Responses

        Examples
        --------
        >>> exam = Responses.from_wide({"g": ["F", "M"], "a": [1, 0], "b": [1, 1]}, ["a", "b"])
        >>> exam.with_bundles({"late": ["b"]}).item_properties["late"].tolist()
        [0, 1]
        """
        members = self.bundles(bundles).items()
        flags = pd.DataFrame({name: self.items.isin(items).astype(int) for name, items in members})
        return Responses(replace(self._store, item_table=joined(self._store.item_table, flags)))

    def with_dif(
        self,
        group: str | Sequence[str],
        focal: object,
        items: Selection,
        *,
        name: str | None = None,
    ) -> "Responses":
        """Add a column ``dif_<item>`` per item: 1 for the focal group on that item, else 0.

        Parameters
        ----------
        group : str or list of str
            The person properties that make the groups.
        focal : label or list of labels
            The groups that get a 1. The columns are missing for persons whose group is.
        items : str or list of str
            The studied items.
        name : str, optional
            Add one column of this name, for all the items together.

        Returns
        -------
        Responses

        Examples
        --------
        >>> exam = Responses.from_wide({"g": ["F", "M"], "a": [1, 0], "b": [1, 1]}, ["a", "b"])
        >>> exam.with_dif("g", "F", "b").to_long()["dif_b"].tolist()
        [0, 1, 0, 0]
        """
        chosen = self._chosen(items)
        columns = {f"dif_{item}": [item] for item in chosen} if name is None else {name: chosen}
        return self._with_indicators(group, focal, columns)

    def with_dbf(
        self, group: str | Sequence[str], focal: object, bundles: str | Mapping[str, Selection]
    ) -> "Responses":
        """Add a column ``dbf_<bundle>`` per bundle: 1 for the focal group on its items, else 0.

        Parameters
        ----------
        group : str or list of str
            The person properties that make the groups.
        focal : label or list of labels
            The groups that get a 1. The columns are missing for persons whose group is.
        bundles : str or mapping
            An item property, or {name: items}, as in `bundles`.

        Returns
        -------
        Responses

        Examples
        --------
        >>> exam = Responses.from_wide({"g": ["F", "M"], "a": [1, 0], "b": [1, 1]}, ["a", "b"])
        >>> exam.with_dbf("g", "M", {"late": ["b"]}).to_long()["dbf_late"].tolist()
        [0, 0, 0, 1]
        """
        columns = {f"dbf_{name}": items for name, items in self.bundles(bundles).items()}
        return self._with_indicators(group, focal, columns)

    def with_response_to(self, sources: Mapping[str, str], *, name: str = "earlier") -> "Responses":
        """Add the response to another item, as a predictor.

        Parameters
        ----------
        sources : mapping
            {item: the item that it depends on}.
        name : str
            The new column. It is 0 on other items, and missing where the other response is not
            scored.

        Returns
        -------
        Responses

        Examples
        --------
        >>> exam = Responses.from_wide({"g": ["F", "M"], "a": [1, 0], "b": [1, 1]}, ["a", "b"])
        >>> exam.with_response_to({"b": "a"}).to_long()["earlier"].tolist()
        [0, 1, 0, 0]
        """
        return self._with_predictors({name: response_to(self.stored_scores, self.items, sources)})

    def with_running_score(
        self, *, name: str = "running", within: str | None = None
    ) -> "Responses":
        """Add the score on the items presented before this one, which leaves this one out.

        Parameters
        ----------
        name : str
            The new column.
        within : str, optional
            An item property. Only earlier items with the same value count.

        Returns
        -------
        Responses

        Examples
        --------
        >>> Responses.from_wide([[1, 1, 0]]).with_running_score().to_long()["running"].tolist()
        [0, 1, 2]
        """
        parts = np.zeros(self.n_items, int) if within is None else self._item_groups(within).codes
        running = running_score(self.stored_scores, self._store.positions, parts)
        return self._with_predictors({name: running})

    def _with_indicators(
        self, group: str | Sequence[str], focal: object, columns: Mapping[str, list[str]]
    ) -> "Responses":
        persons = focal_flags(self.groups(group), focal)
        names = Names(self.columns, "column")
        used = tuple(map(names.find, [group] if isinstance(group, str) else group))
        flags = {name: self.items.isin(items).astype(np.int8) for name, items in columns.items()}
        return self._with_predictors({n: Indicator(persons, f, used) for n, f in flags.items()})

    def _with_predictors(self, new: Mapping[str, Indicator | ResponseProperty]) -> "Responses":
        if taken := [name for name in new if name in self.columns]:
            raise DataError(f"There are columns {listing(taken)} already. Choose another name.")
        return Responses(replace(self._store, predictors={**self._store.predictors, **new}))


def require_responses(data: object) -> None:
    """Refuse anything but a `Responses`, saying how to make one."""
    if not isinstance(data, Responses):
        raise DataError(
            f"This needs a Responses, not a {type(data).__name__}. Make one with "
            "eirm.Responses.from_wide, eirm.Responses.from_long or eirm.read_responses."
        )
