"""Rows sorted into classes, with the two products by their indicator matrix."""

from typing import Self, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from eirm.arrays import Floats, Ints, Numbers, sum_by
from eirm.numerics.long_rows import by_rows, map_rows, sum_rows_by

_SHORTEST_RUN = 6

_Number = TypeVar("_Number", bound=np.generic)


class Partition:
    """The class of each row, numbered from zero.

    Attributes
    ----------
    index : (rows,)
    size
        The number of classes.
    """

    def __init__(self, index: Ints, size: int) -> None:
        self.index, self.size = index.astype(np.intp, copy=False), size
        # Long tables come sorted by one factor, and whole runs are far quicker than single rows.
        changes = index[1:] != index[:-1]
        self._starts = None
        if _SHORTEST_RUN * np.count_nonzero(changes) < len(index):
            self._starts = np.concatenate([[0], np.flatnonzero(changes) + 1])
            self._lengths = np.diff(self._starts, append=len(index))
            self._classes = self.index[self._starts]

    def sum(self, values: Numbers) -> Floats:
        """Add up values (rows,) within each class."""
        if self._starts is None:
            return sum_rows_by(self.index, values, self.size)
        starts = self._starts

        def of_runs(rows: slice) -> Floats:
            """Sum the runs that start in these rows."""
            first, last = np.searchsorted(starts, [rows.start, rows.stop])
            own = values[rows.start : starts[last] if last < len(starts) else None]
            return np.add.reduceat(own.astype(float, copy=False), starts[first:last] - rows.start)

        return sum_by(self._classes, np.hstack(list(map_rows(of_runs, len(values)))), self.size)

    def sizes(self) -> Ints:
        """Count the rows of each class."""
        if self._starts is None:
            return np.bincount(self.index, minlength=self.size)
        return sum_by(self._classes, self._lengths, self.size).astype(np.intp)

    def spread(self, values: NDArray[_Number]) -> NDArray[_Number]:
        """Give each row the value (..., classes) of its class."""
        if self._starts is None:
            return by_rows(
                lambda some: values.take(self.index[some], axis=-1, mode="clip"), len(self.index)
            )
        return values.take(self._classes, axis=-1).repeat(self._lengths, axis=-1)

    def examples(self) -> Ints:
        """Return one row of each class."""
        rows = np.zeros(self.size, dtype=np.intp)
        if self._starts is None:
            rows[self.index] = np.arange(len(self.index))
        else:
            rows[self._classes] = self._starts
        return rows

    def within(self, other: Self) -> bool:
        """Tell whether each class lies inside one class of `other`."""
        return np.array_equal(self.spread(other.index[self.examples()]), other.index)

    def meet(self, other: "Partition") -> "Partition":
        """Return the partition into the pairs of classes that occur."""
        keys = self.index * other.size + other.index
        if self.size * other.size > 8 * len(keys):
            index, pairs = pd.factorize(keys)
            return Partition(index, len(pairs))
        occurs = np.zeros(self.size * other.size, dtype=bool)
        occurs[keys] = True
        numbers = np.cumsum(occurs, dtype=np.int32)
        return Partition(numbers[keys] - 1, int(numbers[-1]))

    def table(self, other: "Partition", values: Floats) -> sparse.csr_array:
        """Add up values (rows,) within each pair of classes."""
        return sparse.csr_array((values, (self.index, other.index)), (self.size, other.size))


class Singletons(Partition):
    """Each row in a class of its own, at no cost."""

    def __init__(self, size: int) -> None:
        self.size = size

    @property
    def index(self) -> Ints:  # type: ignore[override]
        return np.arange(self.size)

    def sum(self, values: Numbers) -> Floats:
        return values.astype(float, copy=False)

    def spread(self, values: NDArray[_Number]) -> NDArray[_Number]:
        return values

    def examples(self) -> Ints:
        return self.index


class Whole(Partition):
    """All rows in one class, whose value is spread by broadcasting."""

    def __init__(self) -> None:
        self.size = 1

    def sum(self, values: Numbers) -> Floats:
        return values.sum(dtype=float, keepdims=True)

    def spread(self, values: NDArray[_Number]) -> NDArray[_Number]:
        return values
