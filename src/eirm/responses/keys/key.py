"""An answer key: what each item accepts, on each form."""

from dataclasses import dataclass

import pandas as pd

from eirm.errors import DataError, listing
from eirm.responses.labels import Names, by_number, check_test_order, fold

_VOID = ("void", "voided", "dropped", "deleted", "excluded", "cancelled")


@dataclass(frozen=True, eq=False)
class AnswerKey:
    """`rows` has the columns item, key, form, position and options; `properties` a row per item.

    Without forms, `form` is empty text. A key that is not `named` takes the items in order.
    It is `ordered` if it states positions; otherwise they only count its rows.
    """

    rows: pd.DataFrame
    properties: pd.DataFrame
    named: bool
    ordered: bool

    @property
    def items(self) -> pd.Index:
        """The items, in order of first mention."""
        return pd.Index(self.rows["item"].unique(), dtype=str)

    @property
    def has_forms(self) -> bool:
        """Whether the rows belong to forms."""
        return bool((self.rows["form"] != "").any())

    @property
    def voided(self) -> pd.Index:
        """The items that any form voids."""
        return pd.Index(self.rows["item"][self.rows["key"].map(fold).isin(_VOID)].unique())

    @property
    def scored(self) -> pd.Index:
        """The items whose cells hold scores, not options."""
        return pd.Index(self.rows["item"][self.rows["key"].map(fold) == "scored"].unique())

    def restricted(self, items: pd.Index) -> "AnswerKey":
        """Return the key of these items, under their spelling."""
        if not self.named:
            if len(items) != len(self.rows):
                raise DataError(
                    f"The key has {len(self.rows)} answers for {len(items)} items "
                    f"({listing(items)}). Name the item columns in items=."
                )
            check_test_order(items, "Name the items in the key, as in {'Q1': 'A', 'Q2': 'C'}.")
            rows, properties = self.rows.assign(item=items), self.properties.set_axis(items)
            return AnswerKey(rows, properties, True, self.ordered)
        known = Names(self.items if self.has_forms else by_number(self.items, items), "item")
        absent = [item for item in items if known.get(item) is None]
        if absent:
            raise DataError(
                f"Items {listing(absent)} are missing from the key, which has {listing(self.items)}"
                ". Add them, with 'void' to leave one out or 'scored' if it holds scores."
            )
        spelled = {self.items[known.position(item)]: item for item in items}
        rows = self.rows.assign(item=self.rows["item"].map(spelled)).dropna(subset="item")
        return AnswerKey(
            rows, self.properties.loc[list(spelled)].set_axis(items), True, self.ordered
        )
