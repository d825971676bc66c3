"""The entries of a model file: numbers and labels as JSON, and checked access on the way back."""

import math
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import pandas as pd

from eirm.arrays import Bools, Floats, Ints
from eirm.errors import DataError, listing
from eirm.formula.storage.json_values import Json, from_json_value

_Kind = TypeVar("_Kind")
_Choice = TypeVar("_Choice", bound=str)

_IN_WORDS = {
    dict: "an object",
    list: "a list",
    str: "text",
    bool: "true or false",
    int: "a whole number",
}
#: JSON has no literal for these, so they are written as text.
_NOT_FINITE = ("nan", "inf", "-inf")


def write_number(value: float) -> Json:
    """Write a float with every digit."""
    return float(value) if math.isfinite(value) else repr(float(value))


def write_numbers(values: Floats) -> Json:
    """Write an array as nested lists."""
    if np.isfinite(values).all():
        return list(values.tolist())
    return [write_numbers(row) if values.ndim > 1 else write_number(row) for row in values]


def write_columns(matrix: Floats) -> Json:
    """Write each column of a mostly empty matrix as its positions and weights."""
    return [
        {
            "positions": [int(k) for k in np.flatnonzero(column)],
            "weights": write_numbers(column[column != 0]),
        }
        for column in matrix.T
    ]


def write_marks(marks: Bools) -> Json:
    """Write true and false as nested lists."""
    return list(marks.tolist())


@dataclass(frozen=True)
class Entry:
    """A value in the file, with the path to it. Each way to read it checks its type and shape."""

    value: Json
    path: str = ""

    def damage(self, problem: str) -> DataError:
        """Return the error that says what is wrong with this entry."""
        return DataError(f"{self.path or 'The file'} {problem}.")

    def require(self, condition: object, problem: str) -> None:
        """Raise `damage` unless the condition holds."""
        if not condition:
            raise self.damage(problem)

    def __bool__(self) -> bool:
        return self.value is not None

    def __getitem__(self, key: str) -> "Entry":
        members = self._of_type(dict)
        self.require(key in members, f"lacks {key!r}")
        return Entry(members[key], f"{self.path}.{key}".removeprefix("."))

    def members(self) -> dict[str, "Entry"]:
        """Read an object."""
        return {key: self[key] for key in self._of_type(dict)}

    def rows(self, count: int | None = None) -> list["Entry"]:
        """Read a list."""
        return [Entry(value, f"{self.path}[{k}]") for k, value in enumerate(self._list(count))]

    def named_rows(self, key: str) -> dict[str, "Entry"]:
        """Read a list of objects by the name in each. A list, unlike an object, has an order."""
        rows = {row[key].text(): row for row in self.rows()}
        self.require(len(rows) == len(self._list(None)), f"has a {key} twice")
        return rows

    def text(self) -> str:
        """Read text."""
        return self._of_type(str)

    def optional_text(self) -> str | None:
        """Read text or null."""
        return self.text() if self else None

    def texts(self) -> tuple[str, ...]:
        """Read a list of texts."""
        return tuple(row.text() for row in self.rows())

    def choice(self, choices: Collection[_Choice]) -> _Choice:
        """Read one of some words."""
        for choice in choices:
            if self.value == choice:
                return choice
        raise self.damage(f"is none of {listing(choices)}")

    def flag(self) -> bool:
        """Read true or false."""
        return self._of_type(bool)

    def count(self, least: int = 0, most: int = 2**53) -> int:
        """Read a whole number in a range."""
        count = self._of_type(int)
        self.require(least <= count <= most, f"is not from {least} to {most:,}")
        return count

    def optional_count(self, least: int = 0, most: int = 2**53) -> int | None:
        """Read a whole number or null."""
        return self.count(least, most) if self else None

    def counts(self, length: int | None = None, least: int = 0, most: int = 2**53) -> Ints:
        """Read a list of whole numbers in a range."""
        return np.array([row.count(least, most) for row in self.rows(length)], dtype=np.intp)

    def number(self, finite: bool = True) -> float:
        """Read a number."""
        return float(Entry([self.value], self.path).numbers(1, finite=finite)[0])

    def numbers(self, length: int | None, *inner: int, finite: bool = True) -> Floats:
        """Read an array with the given length, or any, along its first axis."""
        if inner:
            rows = [row.numbers(*inner, finite=finite) for row in self.rows(length)]
            return np.array(rows, dtype=float).reshape(len(rows), *inner)
        values = self._list(length)
        if not set(map(type, values)) <= {float, int}:
            others = (value for value in values if type(value) not in (float, int))
            self.require(all(value in _NOT_FINITE for value in others), "must hold numbers only")
        array = np.array(values, dtype=float)
        self.require(not finite or np.isfinite(array).all(), "must hold finite numbers only")
        return array

    def marks(self, length: int, *inner: int) -> Bools:
        """Read an array of true and false."""
        rows = [row.marks(*inner) if inner else row.flag() for row in self.rows(length)]
        return np.array(rows, dtype=bool).reshape(length, *inner)

    def columns(self, length: int) -> Floats:
        """Undo `write_columns` for a matrix with `length` rows and no more columns than that."""
        columns = self.rows()
        self.require(len(columns) <= length, f"has more than {length} entries")
        matrix = np.zeros((length, len(columns)))
        for k, column in enumerate(columns):
            positions = column["positions"].counts(most=length - 1)
            column.require(len(positions), "is empty")
            matrix[positions, k] = column["weights"].numbers(len(positions))
        return matrix

    def label(self) -> Hashable:
        """Read one level, or the name of a column."""
        label = from_json_value(self.value)
        if not isinstance(label, Hashable):
            raise self.damage("is not a label")
        return label

    def labels(self, name: str | None = None, distinct: bool = True) -> pd.Index:
        """Read the levels of a factor."""
        labels = from_json_value(self.value)
        if not isinstance(labels, pd.Index):
            raise self.damage("is not a list of labels")
        self.require(labels.is_unique or not distinct, "has a label twice")
        return labels.rename(name)

    def _list(self, length: int | None) -> Sequence[Json]:
        values = self._of_type(list)
        self.require(length in (None, len(values)), f"has {len(values)} entries and not {length}")
        return values

    def _of_type(self, kind: type[_Kind]) -> _Kind:
        value = self.value
        if not isinstance(value, kind) or type(value) is not kind:  # to Python, true is 1
            raise self.damage(f"must be {_IN_WORDS[kind]}")
        return value
