"""The person-by-item store that every analysis takes."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from eirm.errors import DataError, listing
from eirm.responses.groups import tidy_table
from eirm.responses.key_tables import ITEM_COLUMNS
from eirm.responses.labels import Names, check_distinct
from eirm.responses.long import build_long
from eirm.responses.predictors import focal_flags, response_to, running_score
from eirm.responses.properties import joined, line_up, property_table
from eirm.responses.scoring import Scoring
from eirm.responses.selection import by_id, by_position, choose
from eirm.responses.states import changed_policy
from eirm.responses.store import Indicator, Varying
from eirm.responses.view import View
from eirm.responses.wide import build_wide


class Responses(View):
    """Scored responses of persons to items, with the properties of both.

    Make one with `from_wide`, `from_long` or `eirm.read_responses`. It never changes: `select` and
    the ``with_`` methods return a new one. A formula can use every name in `columns`.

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

    @classmethod
    def from_wide(
        cls,
        data: Any,
        items: Any = None,
        *,
        person: str | Sequence[str] | None = None,
        answers: str | None = None,
        pad: bool = False,
        person_properties: Any = None,
        item_properties: Any = None,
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
        person_properties, item_properties : frame, mapping or path, optional
            Matched by an id or "item" column or index, and otherwise taken in order.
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
        omitted, not_reached, not_presented, multiple : code or list of codes, optional
            What stands for each state; ``""`` is a blank. By default a blank is omitted when
            there is a key and no other code for that, and otherwise not presented.
        policy : mapping, optional
            Changes to how states are treated; see `with_policy`.
        max_score : int, list or mapping, optional
            The highest score, for all items or each. By default the highest that occurs.

        Examples
        --------
        >>> Responses.from_wide([[1, 9, 0], [0, 1, -1]], omitted=9).scores
        array([[ 1,  0,  0],
               [ 0,  1, -1]], dtype=int8)
        """
        tables = person_properties, item_properties
        return cls(build_wide(data, items, person, answers, pad, *tables, Scoring.of(scoring)))

    @classmethod
    def from_long(
        cls,
        data: Any,
        *,
        person: str | Sequence[str] = "person",
        item: str = "item",
        response: str = "response",
        position: str | None = None,
        response_properties: Sequence[str] = (),
        person_properties: Any = None,
        item_properties: Any = None,
        **scoring: Any,
    ) -> "Responses":
        """Take a frame with a row per response. A pair with no row was not presented.

        Each other column becomes a person property if it is constant within persons, an item
        property if it is constant within items, and otherwise a property of single responses.

        Parameters
        ----------
        data : pandas, Polars or Arrow frame
        person, item, response : str
            Column names, which formulas can go on using. `person` may be a list.
        position : str, optional
            A column that sorts each person's items as they were presented.
        response_properties : list of str
            Columns that describe single responses, however little they vary.
        person_properties, item_properties, **scoring
            As in `from_wide`.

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
        how = Scoring.of(scoring)
        return cls(build_long(data, roles, position, response_properties, *tables, how))

    def select(self, persons: Any = None, items: Any = None) -> "Responses":
        """Return some persons and items: by mask, by integer positions from 0, or by name.

        A position that repeats, as in a bootstrap, gives a new person with an id such as "7#2".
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

    def with_policy(self, **policy: str) -> "Responses":
        """Treat states as "wrong" or "missing", as in ``with_policy(not_reached="missing")``.

        By default omitted, not_reached and multiple are wrong, and not_presented is missing.
        """
        return Responses(replace(self._store, policy=changed_policy(self._store.policy, policy)))

    def with_properties(self, persons: Any = None, items: Any = None) -> "Responses":
        """Add person and item properties, from tables as `from_wide` takes them."""
        store = self._store
        id_columns = ["person", *(name for name in store.aliases if self.role(name) == "person")]
        persons, notes = tidy_table(
            line_up(property_table(persons, id_columns), store.ids, "person")
        )
        items, more = tidy_table(line_up(property_table(items, ITEM_COLUMNS), store.items, "item"))
        persons, items = joined(store.person_table, persons), joined(store.item_table, items)
        noted = (*store.notes, *notes, *more)
        return Responses(replace(store, person_table=persons, item_table=items, notes=noted))

    def with_bundles(self, bundles: str | Mapping[Any, Any]) -> "Responses":
        """Add an item property per bundle, named as the bundle: 1 on its items, else 0."""
        members = self.bundles(bundles).items()
        flags = pd.DataFrame({name: self.items.isin(items).astype(int) for name, items in members})
        return Responses(replace(self._store, item_table=joined(self._store.item_table, flags)))

    def with_dif(
        self, group: str | Sequence[str], focal: Any, items: Any, *, name: str | None = None
    ) -> "Responses":
        """Add a column ``dif_<item>`` per item: 1 for the focal group on that item, else 0.

        With `name`, add one column for all the items together. `focal` may be a list of groups.
        The columns are missing for persons whose group is.
        """
        chosen = self._chosen(items)
        columns = {f"dif_{item}": [item] for item in chosen} if name is None else {name: chosen}
        return self._with_indicators(group, focal, columns)

    def with_dbf(
        self, group: str | Sequence[str], focal: Any, bundles: str | Mapping[Any, Any]
    ) -> "Responses":
        """Add a column ``dbf_<bundle>`` per bundle: 1 for the focal group on its items, else 0."""
        columns = {f"dbf_{name}": items for name, items in self.bundles(bundles).items()}
        return self._with_indicators(group, focal, columns)

    def with_response_to(self, sources: Mapping[str, str], *, name: str = "earlier") -> "Responses":
        """Add the response to another item, from {item: the item it depends on}.

        The column is 0 on other items, and missing where the other response is not scored.
        """
        return self._with_predictors({name: response_to(self.scores, self.items, sources)})

    def with_running_score(
        self, *, name: str = "running", within: str | None = None
    ) -> "Responses":
        """Add the score on the items presented before this one, which leaves this one out.

        With `within`, an item property, only earlier items with the same value count.
        """
        parts = np.zeros(self.n_items, int) if within is None else self._item_groups(within).codes
        running = running_score(self.scores, self._store.positions, parts)
        return self._with_predictors({name: running})

    def _with_indicators(
        self, group: str | Sequence[str], focal: Any, columns: Mapping[str, list[str]]
    ) -> "Responses":
        persons = focal_flags(self.groups(group), focal)
        names = Names(self.columns, "column")
        used = tuple(map(names.find, [group] if isinstance(group, str) else group))
        flags = {name: self.items.isin(items).astype(np.int8) for name, items in columns.items()}
        return self._with_predictors({n: Indicator(persons, f, used) for n, f in flags.items()})

    def _with_predictors(self, new: Mapping[str, Indicator | Varying]) -> "Responses":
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
