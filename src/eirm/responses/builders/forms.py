"""Forms of a test: the same items in other orders."""

from dataclasses import replace

import numpy as np
import pandas as pd

from eirm.arrays import Bools, Ints
from eirm.errors import DataError, OptionError, listing, unknown
from eirm.numerics.cells import changed
from eirm.responses.builders.cells import ABSENT, BLANK, RawCells
from eirm.responses.keys import AnswerKey
from eirm.responses.labels import Names, fold, text
from eirm.responses.numbering import check_test_order


def person_forms(key: AnswerKey, persons: pd.DataFrame, ids: pd.Index, name: str | None) -> Ints:
    """Return each person's form (persons,), as a position among the key's forms."""
    forms = pd.Index(key.rows["form"].unique())
    columns = Names(persons.columns, "person property")
    if name is not None and not key.has_forms:
        raise OptionError("form= needs a key table with a 'form' column.")
    if name is None and (not key.has_forms or columns.get("form") is None):
        if len(forms) > 1:
            raise OptionError("The key has several forms. Name each person's form column in form=.")
        return np.zeros(len(ids), dtype=np.intp)
    codes, values = persons[columns.find(name or "form")].factorize(use_na_sentinel=False)
    positions = forms.get_indexer([fold(value) for value in values])[codes]
    if (positions < 0).any():
        form = text(values[codes[np.argmin(positions)]])
        raise DataError(
            f"{unknown('form', form, forms)} Check persons {listing(ids[positions < 0])}."
        )
    return positions


def holds_positions(key: AnswerKey, columns: pd.Index, arranged: str | None) -> bool:
    """Tell whether a wide table's k-th item column is each form's k-th question."""
    if arranged is not None:
        return arranged == "by_position"
    if not key.has_forms or key.rows["position"].max() != len(columns):
        return False
    places = Names(columns, "item").positions(key.rows["item"])
    if (places < 0).any():
        return True
    if (places + 1 != key.rows["position"]).any():
        raise OptionError(
            "The columns have the names of the key's items, and the forms order them differently. "
            "Pass arranged='by_position' if the first column is each form's first question, or "
            "arranged='by_item' if each column is one item."
        )
    return False


def to_items(cells: RawCells, key: AnswerKey, forms: Ints) -> RawCells:
    """Move cells from each form's positions to the columns of their items."""
    items, width = key.items, len(cells.items)
    if key.rows["position"].max() != width:
        raise DataError(
            f"The longest form has {key.rows['position'].max()} questions, and the data have "
            f"{width} ({listing(cells.items)}). Name the answer columns in items=."
        )
    if not cells.items.isin(items).all():
        check_test_order(cells.items, "Rename the columns by their positions.")
    tokens = np.full((len(forms), len(items)), ABSENT, dtype=np.int8)
    asked = np.zeros((key.rows["form"].nunique(), width), dtype=bool)
    for form, (_, rows) in enumerate(key.rows.groupby("form", sort=False)):
        persons, source = np.flatnonzero(forms == form)[:, None], rows["position"].to_numpy() - 1
        tokens[persons, items.get_indexer(rows["item"])] = cells.tokens[persons, source]
        asked[form, source] = True
    _check_unasked(cells, ~asked[forms])
    return replace(cells, tokens=tokens, items=items)


def presented(cells: RawCells, key: AnswerKey, forms: Ints) -> tuple[RawCells, Ints]:
    """Blank what is not on a person's form, and return the positions (persons, items) from 1."""
    order = np.zeros((key.rows["form"].nunique(), len(cells.items)), dtype=np.int16)
    columns = cells.items.get_indexer(key.rows["item"])
    order[key.rows["form"].factorize()[0], columns] = key.rows["position"]
    positions = order[forms]
    _check_unasked(cells, positions == 0)
    return cells.without(positions == 0), positions


def _check_unasked(cells: RawCells, unasked: Bools) -> None:
    if not unasked.any():
        return
    answers = np.ones(256, dtype=bool)
    answers[[ABSENT, BLANK, *map(cells.vocabulary.token, cells.declared.states())]] = False
    if (stray := changed(cells.tokens, lambda token, *_: answers[token]) & unasked).any():
        raise DataError(
            f"There is an answer {cells.point_at(stray)}, which is not on that person's form. "
            "Check the form, and that the key lists all of its items."
        )
