"""Two ways to count responses by stratum: from persons' whole rows, and one response at a time.

Both fill an array (categories, 2, booklets, levels, columns), and read back values of that shape.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from math import prod

import numpy as np
from scipy import sparse

from eirm.arrays import Floats, Ints, sum_by
from eirm.differential.scoring import person_blocks


def membership(labels: Ints, n_labels: int, weights: Floats | None = None) -> sparse.csc_array:
    """Return the sparse (labels, persons) matrix that sums persons' rows by label."""
    n = len(labels)
    values = np.ones(n, dtype=np.float32) if weights is None else weights
    return sparse.csc_array((values, labels, np.arange(n + 1)), shape=(n_labels, n))


@dataclass(frozen=True, eq=False)
class WholeRows:
    """Persons who are in one stratum for all columns, read a block at a time.

    Attributes
    ----------
    rows, stratum : (persons,)
        Each person's position in the study, and in a flattened array of `strata`.
    strata
        The shape (2, booklets, levels).
    read
        Maps positions in the study to (positions, `n_columns`) categories, -1 for no response.
    complete
        Whether it never gives -1.
    """

    rows: Ints
    stratum: Ints
    strata: tuple[int, int, int]
    read: Callable[[Ints], Ints]
    n_columns: int
    complete: bool

    def count(self, n_categories: int, weights: Floats | None) -> Floats:
        """Return the sum of weights in each cell, (categories, *strata, columns)."""
        n_strata = prod(self.strata)
        counts = np.zeros((n_categories, n_strata, self.n_columns))
        zeros_by_subtraction = self.complete and weights is None
        for rows, stratum, codes in self._blocks(n_strata):
            adder = membership(stratum, n_strata, None if weights is None else weights[rows])
            for category in range(1 if zeros_by_subtraction else 0, n_categories):
                counts[category] += adder @ (codes == category).astype(adder.dtype)
        if zeros_by_subtraction:
            counts[0] = np.bincount(self.stratum, minlength=n_strata)[:, None] - counts.sum(axis=0)
        return counts.reshape(n_categories, *self.strata, self.n_columns)

    def sum_of_squares(self, values: Floats, weights: Floats | None) -> Floats:
        """Sum the squares of the responses' weighted `values`, (columns,)."""
        squares = np.zeros(self.n_columns)
        for _, terms in self._terms(values, weights, 0):
            squares += (terms**2).sum(axis=0)
        return squares

    def cluster_sums(self, values: Floats, weights: Floats | None, clusters: Ints) -> Floats:
        """Sum the responses' weighted `values` within clusters, (clusters, columns)."""
        n_clusters = int(clusters.max()) + 1
        sums = np.zeros((n_clusters, self.n_columns))
        for rows, terms in self._terms(values, weights, n_clusters):
            sums += membership(clusters[rows], n_clusters) @ terms
        return sums

    def _terms(
        self, values: Floats, weights: Floats | None, least: int
    ) -> Iterator[tuple[Ints, Floats]]:
        table = values.reshape(len(values), -1, self.n_columns)
        for rows, stratum, codes in self._blocks(least):
            terms = table[codes, stratum[:, None], np.arange(self.n_columns)] * (codes >= 0)
            yield rows, terms if weights is None else terms * weights[rows, None]

    def _blocks(self, least: int) -> Iterator[tuple[Ints, Ints, Ints]]:
        for block in person_blocks(len(self.rows), self.n_columns, max(least, 256)):
            yield self.rows[block], self.stratum[block], self.read(self.rows[block])


@dataclass(frozen=True, eq=False)
class SingleResponses:
    """Responses that each have a stratum of their own. An empty cell of a bank costs nothing.

    Attributes
    ----------
    rows, cell : (responses,)
        The person's position in the study, and the response's in a flattened array of `shape`.
    shape
        (categories, 2, booklets, levels, columns).
    """

    rows: Ints
    cell: Ints
    shape: tuple[int, ...]

    def count(self, weights: Floats | None) -> Floats:
        """Return the sum of weights in each cell."""
        own = None if weights is None else weights[self.rows]
        return np.bincount(self.cell, own, prod(self.shape)).astype(float).reshape(self.shape)

    def sum_of_squares(self, values: Floats, weights: Floats | None) -> Floats:
        """Sum the squares of the responses' weighted `values`, (columns,)."""
        squared_weights = self.count(None if weights is None else weights**2)
        return np.where(squared_weights > 0, squared_weights * values**2, 0).sum(axis=(0, 1, 2, 3))

    def cluster_sums(self, values: Floats, weights: Floats | None, clusters: Ints) -> Floats:
        """Sum the responses' weighted `values` within clusters, (clusters, columns)."""
        n_clusters, n_columns = int(clusters.max()) + 1, self.shape[-1]
        terms = values.take(self.cell)
        if weights is not None:
            terms *= weights[self.rows]
        position = clusters[self.rows] * n_columns + self.cell % n_columns
        return sum_by(position, terms, n_clusters * n_columns).reshape(n_clusters, n_columns)
