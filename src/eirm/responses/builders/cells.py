"""Raw cells, one byte each, and what the user declares about them."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np
import pandas as pd

from eirm.arrays import Bools, Ints
from eirm.errors import DataError, OptionError, check_choice, listing
from eirm.numerics.cells import Cells, changed, count
from eirm.responses.coding import ResponseCoding
from eirm.responses.keys import AnswerKey, read_key
from eirm.responses.labels import ERROR_CELL, MEND_CELL, MISSING_TEXT, as_list, spelling, text
from eirm.responses.states import State

STATE_WORDS = {state.name.replace("_", " "): state for state in list(State)[1:]}


@dataclass(frozen=True, eq=False)
class Declarations:
    """How to read cells. `Responses.from_wide` describes the fields."""

    key: AnswerKey | None = None
    options: object = None
    form: str | None = None
    arranged: str | None = None
    omitted: object = None
    not_reached: object = None
    not_presented: object = None
    multiple: object = None
    policy: Mapping[str, str] = field(default_factory=dict)
    max_score: int | Sequence[int] | Mapping[str, int] | None = None
    coding: ResponseCoding | Mapping[object, int] | None = None

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> "Declarations":
        """Check the names of keyword arguments, and collect them with the key read."""
        for name in options:
            check_choice("option", name, [f.name for f in fields(cls)])
        declared = cls(**options)
        check_choice("arrangement", declared.arranged, (None, "by_position", "by_item"))
        keyed = [name for name in ("options", "form", "arranged") if options.get(name) is not None]
        if keyed and declared.key is None:
            raise OptionError(f"{keyed[0]}= describes an answer key. Pass key= too.")
        return declared if declared.key is None else replace(declared, key=read_key(declared.key))

    def codes(self) -> dict[str, State]:
        """Return the state of each code that the user declared."""
        states: dict[str, State] = {}
        for state in STATE_WORDS.values():
            for label in map(spelling, as_list(getattr(self, state.name.lower()))):
                if states.setdefault(label, state) != state:
                    raise OptionError(f"The code {label!r} is declared for two states. Keep one.")
        return states

    def states(self) -> dict[str, State]:
        """Return the state of every special cell: declared codes, blanks and the states' names."""
        codes = self.codes()
        unanswered = self.key is not None and self.omitted is None
        blank = codes.get("", State.OMITTED if unanswered else State.NOT_PRESENTED)
        return dict.fromkeys(MISSING_TEXT, blank) | STATE_WORDS | codes


# A token from 0 to 127 is that number. Other text gets the tokens below these two.
BLANK, ABSENT = -1, -2


@dataclass(eq=False)
class CellVocabulary:
    """The tokens given out so far, and the levels of ordered columns.

    With a key, booleans are `worded`: they are the options TRUE and FALSE, not scores.
    """

    worded: bool = False
    tokens: dict[str, int] = field(default_factory=lambda: {"": BLANK})
    orders: set[tuple[str, ...]] = field(default_factory=set)

    def token(self, value: object, column: object = None) -> int:
        """Return the token of a cell, which stands in `column`."""
        label = spelling(value)
        if label.isascii() and label.isdecimal() and len(label) < 4 and int(label) < 128:
            return int(label)
        if label not in self.tokens and len(self.tokens) > 126:
            raise DataError(
                f"Column {column!r} cannot be read as responses. There are too many different "
                f"values, such as {listing([value])}. Scores are whole numbers from 0 to 127. "
                "Name only the item columns in items=."
            )
        return self.tokens.setdefault(label, ABSENT - len(self.tokens))

    def label(self, token: int) -> str:
        """Return the cell that a token stands for."""
        return next((label for label, t in self.tokens.items() if t == token), str(token))

    def encode(self, column: pd.Series) -> Ints:
        """Return the int8 tokens of a column, which may share its memory."""
        if column.dtype.kind in ("iuf" if self.worded else "biuf"):
            tokens = _small_numbers(column)
            if tokens is not None:
                return tokens
        if isinstance(column.dtype, pd.CategoricalDtype):
            codes, values = column.cat.codes.to_numpy(), column.cat.categories
            if column.cat.ordered:
                self.orders.add(tuple(map(text, values)))
        else:
            codes, values = column.factorize()
        table = [self.token(value, column.name) for value in values]
        return np.array([*table, BLANK], dtype=np.int8)[codes]


def encode_table(frame: pd.DataFrame, vocabulary: CellVocabulary) -> Ints:
    """Return the tokens (persons, items) of a frame, in memory of their own."""
    first, kinds = frame.iloc[:, 0], "iu" if vocabulary.worded else "biu"
    integers = isinstance(first.dtype, np.dtype) and first.dtype.kind in kinds
    if integers and not first.to_numpy().flags.contiguous and frame.dtypes.nunique() == 1:
        # The frame lies on a row-major array, which is slow to walk column by column.
        array, blank = frame.to_numpy(), vocabulary.tokens.get("-1") == BLANK
        if array.min() >= (BLANK if blank else 0) and array.max() < 128:
            return array.astype(np.int8, order="C")
    columns = [vocabulary.encode(column) for _, column in frame.items()]
    tokens, step = np.empty(frame.shape, dtype=np.int8), max(2040, 500_000 // len(columns))
    for start in range(0, len(tokens), step):  # in blocks that stay in cache
        rows = slice(start, start + step)
        tokens[rows] = np.array([column[rows] for column in columns]).T
    return tokens


def _small_numbers(column: pd.Series) -> Ints | None:
    """Return tokens if every cell is blank or a whole number from 0 to 127."""
    plain = isinstance(column.dtype, np.dtype)
    values = column.to_numpy() if plain else column.to_numpy(float, na_value=np.nan)
    if values.dtype.kind != "f":
        small = 0 <= values.min() <= values.max() < 128
        return values.astype(np.int8, copy=False) if small else None
    # Not fmax, which lets R's NA, a signalling NaN, through.
    filled = np.where(np.isnan(values), BLANK, values)
    if (values < 0).any() or filled.max() > 127:
        return None
    tokens = filled.astype(np.int8)
    return tokens if np.array_equal(tokens, filled) else None


@dataclass(frozen=True, eq=False)
class RawCells:
    """Tokens (persons, items), what is known of them, and `row`, the data's row for a cell."""

    tokens: Cells
    vocabulary: CellVocabulary
    ids: pd.Index
    items: pd.Index
    declared: Declarations
    row: Callable[[int, int], object]

    def take(self, items: Ints) -> "RawCells":
        """Return the cells of the items at these ascending positions."""
        if len(items) == len(self.items):
            return self
        tokens, names = self.tokens.take(items, axis=1), self.items[items]
        return replace(self, tokens=tokens, items=names, row=lambda p, i: self.row(p, items[i]))

    def without(self, mask: Bools) -> "RawCells":
        """Return the cells with the flagged items, or single cells, not presented."""
        if not mask.any():
            return self
        mask = np.broadcast_to(mask, self.tokens.shape)
        tokens = changed(self.tokens, lambda token, *at: np.where(mask[at], np.int8(ABSENT), token))
        return replace(self, tokens=tokens)

    def label(self, person: int, item: int) -> str:
        """Return a cell as it was given."""
        return self.vocabulary.label(int(self.tokens[person, item]))

    def undeclared(self, mask: Cells, remedy: str) -> DataError:
        """Return the error for flagged cells that mean nothing."""
        person, item = _first(mask)
        if re.fullmatch(ERROR_CELL, self.label(person, item)):
            return DataError(f"There is {self.point_at(mask)}. {MEND_CELL}")
        first = self.tokens[0]
        labels = not person and len(first) > 1 and len(set(first[first < ABSENT])) == len(first)
        return DataError(
            f"Undeclared code {self.point_at(mask)}. Declare it in omitted=, not_reached=, "
            f"not_presented= or multiple=; {remedy}."
            + (" If that row holds labels, leave it out with skip=[1]." if labels else "")
        )

    def point_at(self, mask: Cells) -> str:
        """Describe the first flagged cell, and count the others."""
        person, item = _first(mask)
        others = count(mask) - 1
        return (
            f"{self.label(person, item)!r} in row {self.row(person, item)} "
            f"(person {text(self.ids[person])!r}), item {self.items[item]!r}"
            + (f", and in {others:,} more cells" if others else "")
        )


def _first(mask: Cells) -> tuple[int, int]:
    person = int(mask.any(axis=1).argmax())
    return person, int(mask[person].argmax())
