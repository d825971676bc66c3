"""The rows whose outer products are the missing information: the largest thing a bank's fit holds.

They are written once, on the predictors that each person meets. A change of parameters changes
only a small Jacobian, and whatever needs the rows on the parameters takes them piece by piece.
"""

from array import array
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np
from scipy import sparse

from eirm.arrays import Bools, Floats, Ints

_ENTRIES_A_PIECE = 2_000_000


@dataclass(frozen=True, eq=False)
class MissingRows:
    """The matrix ``rows @ jacobian``, which is never formed.

    Attributes
    ----------
    rows : (a few for each person, predictors)
    jacobian : (predictors, parameters)
    """

    rows: sparse.csr_array
    jacobian: sparse.csr_array

    @classmethod
    def of(cls, rows: sparse.csr_array) -> Self:
        """Return rows that are on the parameters already."""
        return cls(rows, sparse.eye_array(rows.shape[1], format="csr"))

    def __len__(self) -> int:
        return int(self.rows.shape[0])

    def information_times(self, vectors: Floats) -> Floats:
        """Multiply by the matrix, and then by its transpose."""
        return self.jacobian.T @ (self.rows.T @ (self.rows @ (self.jacobian @ vectors)))

    def through(self, matrix: sparse.csr_array) -> "MissingRows":
        """Return the rows on z, where the parameters are ``matrix @ z``."""
        return MissingRows(self.rows, sparse.csr_array(self.jacobian @ matrix))

    def among(self, columns: Bools | Ints) -> "MissingRows":
        """Return some columns."""
        return MissingRows(self.rows, self.jacobian[:, columns])

    def take(self, rows: Ints | slice) -> sparse.csr_array:
        """Form some rows."""
        return self.rows[rows] @ self.jacobian

    def pieces(self, entries: int = _ENTRIES_A_PIECE) -> Iterator[sparse.csr_array]:
        """Form all rows in order, about so many `entries` at a time."""
        starts = np.searchsorted(self.rows.indptr, np.arange(0, self.rows.nnz + 1, entries))
        for start, stop in pairwise(np.unique([*starts, len(self)])):
            yield self.take(slice(start, stop))


class RowStack:
    """Stacks sparse rows as they come. A list of them, stacked at the end, takes twice the room."""

    def __init__(self, n_columns: int) -> None:
        self._n_columns = n_columns
        self._values, self._columns, self._starts = array("d"), array("i"), array("i", [0])

    def append(self, rows: sparse.csr_array) -> None:
        """Add some rows below the others."""
        self._starts.frombytes((len(self._values) + rows.indptr[1:]).astype(np.intc).tobytes())
        self._columns.frombytes(rows.indices.astype(np.intc, copy=False).tobytes())
        self._values.frombytes(rows.data.tobytes())

    def matrix(self) -> sparse.csr_array:
        """Return all rows, without a copy. No more can be added then."""
        entries = np.asarray(self._values), np.asarray(self._columns), np.asarray(self._starts)
        return sparse.csr_array(entries, (len(self._starts) - 1, self._n_columns))


def rows_of_persons(
    values: Floats, columns: Ints, n_columns: int, *, keep_empty: bool = True
) -> sparse.csr_array:
    """Put values (persons, entries, n) in their `columns` (persons, entries), n rows a person."""
    by_row = np.ascontiguousarray(values.transpose(0, 2, 1))
    person, row = np.nonzero(keep_empty | by_row.any(axis=2))
    starts = np.arange(len(row) + 1, dtype=np.int32) * values.shape[1]
    entries = by_row[person, row].ravel(), columns.astype(np.int32)[person].ravel(), starts
    return sparse.csr_array(entries, (len(row), n_columns))
