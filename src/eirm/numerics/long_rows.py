"""Passes over the rows of a long table, a block at a time and on threads.

A pass is a function of a slice of the rows. What it works out on the way stays small, which on
millions of rows also saves one thread the cost of fresh memory.
"""

from collections.abc import Callable, Iterator
from functools import reduce
from operator import add
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from eirm.arrays import Floats, Ints, Numbers, sum_by
from eirm.numerics.threads import cut, map_blocks

_Result = TypeVar("_Result")
_Number = TypeVar("_Number", bound=np.generic)

#: The lightest pass over fewer rows is not worth handing the interpreter lock over.
_ROWS_AT_ONCE = 400_000


def map_rows(
    function: Callable[[slice], _Result], n_rows: int, result_size: int = 0
) -> Iterator[_Result]:
    """Yield `function` of each block, which has more rows than its result has entries."""
    size = max(_ROWS_AT_ONCE, 4 * result_size)
    if n_rows <= size:
        return map(function, [slice(0, n_rows)])
    return map_blocks(function, cut(n_rows, size))


def by_rows(function: Callable[[slice], NDArray[_Number]], n_rows: int) -> NDArray[_Number]:
    """Return `function` of all rows, which are the last axis of its result.

    >>> by_rows(lambda some: np.arange(4)[some] ** 2, 4)
    array([0, 1, 4, 9])
    """
    if n_rows <= _ROWS_AT_ONCE:
        return function(slice(0, n_rows))
    first = function(slice(0, 1))
    whole = np.empty((*first.shape[:-1], n_rows), first.dtype)
    list(map_rows(lambda some: np.copyto(whole[..., some], function(some)), n_rows))
    return whole


def sum_rows(function: Callable[[slice], Floats], n_rows: int, result_size: int = 0) -> Floats:
    """Add up `function` of the blocks."""
    return reduce(add, map_rows(function, n_rows, result_size))


def sum_rows_by(index: Ints, values: Numbers | None, size: int) -> Floats:
    """Return `sum_by` for an `index` below `size`."""

    def of_block(some: slice) -> Floats:
        return sum_by(index[some], None if values is None else values[some], size)

    return sum_rows(of_block, len(index), size)


def take_rows(values: NDArray[_Number], index: Ints) -> NDArray[_Number]:
    """Return ``values[..., index]``."""
    return by_rows(lambda some: values.take(index[some], axis=-1), len(index))


def copy_rows(values: NDArray[np.generic], dtype: type[_Number]) -> NDArray[_Number]:
    """Return ``values.astype(dtype)``."""
    return by_rows(lambda some: values[..., some].astype(dtype), values.shape[-1])
