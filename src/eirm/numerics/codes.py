"""Numbering of distinct values and distinct rows, without sorting the rows."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from eirm.arrays import Ints
from eirm.numerics.long_rows import by_rows, copy_rows, map_rows, take_rows

_LARGEST_KEY = 2**62
_BLOCK = 2**15
_FIRST_ROWS = 4_096


class Codes(NamedTuple):
    """Whole numbers from zero up to, but without, `size`. Not all need occur."""

    values: Ints
    size: int


class Distinct(NamedTuple):
    """Each row's distinct row, numbered from zero, and one row that shows each of them."""

    number: Ints
    example: Ints

    @classmethod
    def of(cls, number: Ints, size: int) -> "Distinct":
        """Take rows that are numbered already, with every number below `size` in use."""
        return cls(number, example_rows(number, size))


def value_codes(values: NDArray[np.generic]) -> Codes:
    """Give equal codes to equal values of a vector, or to equal rows of a matrix.

    >>> value_codes(np.array([0.5, 2.0, 0.5]))
    Codes(values=array([0, 1, 0]), size=2)
    """
    if values.ndim == 2:
        distinct = distinct_rows([value_codes(column) for column in values.T], len(values))
        return Codes(distinct.number, len(distinct.example))
    if values.dtype.kind == "b":
        return Codes(values.view(np.int8), 2)
    codes, uniques = pd.factorize(values, use_na_sentinel=False)
    return Codes(codes, len(uniques))


def distinct_rows(columns: Sequence[Codes], rows: int) -> Distinct:
    """Number the distinct rows of a table of codes, in lexicographic order.

    The columns are read as the digits of one key. A lookup table numbers the keys where it would
    be no larger than a few columns, and a hash table otherwise.

    Parameters
    ----------
    columns : each (rows,)
        With none, all rows are equal.

    >>> distinct_rows([Codes(np.array([1, 0, 1]), 2), Codes(np.array([4, 2, 4]), 5)], 3).number
    array([1, 0, 1])
    """
    if not columns:
        return Distinct(np.zeros(rows, np.intp), np.zeros(min(rows, 1), np.intp))
    key, size = columns[0]
    for column in columns[1:]:
        if size * column.size > _LARGEST_KEY:
            key, example = _number(key, size)
            size = len(example)
        size *= column.size
        key = _with_digit(key, column, np.min_scalar_type(-size - 1))
    return _number(key, size)


def _with_digit(key: Ints, digit: Codes, dtype: np.dtype[np.integer]) -> Ints:
    def of_rows(some: slice) -> Ints:
        longer = np.multiply(key[some], digit.size, dtype=dtype, casting="unsafe")
        return np.add(longer, digit.values[some], out=longer, casting="unsafe")

    return by_rows(of_rows, len(key))


def _number(key: Ints, size: int) -> Distinct:
    if size > 4 * len(key) + 1024:
        key, uniques = pd.factorize(key, sort=True)
        size = len(uniques)
    example = example_rows(key, size)
    used = example >= 0
    if not used.all():
        return Distinct(take_rows(np.cumsum(used) - 1, key), example[used])
    return Distinct(key if key.dtype == np.intp else copy_rows(key, np.intp), example)


def example_rows(codes: Ints, size: int) -> Ints:
    """A row that has each code below `size`, or -1 if none has it.

    >>> example_rows(np.array([2, 0]), 3)
    array([ 1, -1,  0])
    """
    example = np.full(size, -1)
    # Blocks stay in cache, and a few codes are often all met in the first ones.
    for start in range(0, len(codes), _BLOCK):
        block = codes[start : start + _BLOCK].astype(np.intp, copy=False)
        example[block] = np.arange(start, start + len(block))
        if size <= _BLOCK and example.min() >= 0:
            break
    return example


def runs_of(lengths: Ints, chosen: Ints) -> tuple[Ints, Ints]:
    """List the members of some consecutive runs, and each one's position in `chosen`.

    >>> runs_of(np.array([2, 1]), np.array([1, 0, 1]))
    (array([2, 0, 1, 2]), array([0, 1, 1, 2]))
    """
    owner = np.repeat(np.arange(len(chosen)), lengths[chosen])
    gaps = np.cumsum(lengths)[chosen] - np.cumsum(lengths[chosen])
    members = gaps.take(owner)
    members += np.arange(len(owner))
    return members, owner


def all_differ(values: NDArray[np.generic]) -> bool:
    """Whether `values` are a long vector of floats with no two equal, which needs no numbering.

    >>> all_differ(np.arange(5000.0)), all_differ(np.arange(5000.0) // 2)
    (True, False)
    """
    if values.ndim > 1 or values.dtype.kind != "f" or len(values) < _FIRST_ROWS:
        return False
    # Sorting floats is many times quicker than hashing them.
    return all(np.diff(np.sort(part)).all() for part in (values[:_FIRST_ROWS], values))


def constant_within(values: NDArray[np.generic], groups: Distinct) -> bool:
    """Whether all the rows of each group hold the same value, or the same row of a matrix.

    >>> groups = distinct_rows([Codes(np.array([0, 0, 1]), 2)], 3)
    >>> constant_within(np.array([7, 7, 8]), groups), constant_within(np.array([7, 8, 8]), groups)
    (True, False)
    """
    example_values = values[groups.example]

    def holds(some: slice) -> bool:
        return np.array_equal(example_values.take(groups.number[some], axis=0), values[some])

    # Most columns that vary do so in the first rows, which saves the pass over all of them.
    return holds(slice(256)) and all(map_rows(holds, len(values)))


@cache
def symmetric_pairs(size: int) -> tuple[Ints, Ints, Ints]:
    """List the pairs i <= j row by row, and give each one's number in a symmetric matrix.

    The arrays are shared between calls, and must not be changed.
    """
    one, other = np.triu_indices(size)
    number = np.empty((size, size), dtype=np.intp)
    number[one, other] = number[other, one] = np.arange(len(one))
    return one, other, number
