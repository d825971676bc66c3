"""Many linear combinations that have a few dense rows in common."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import linalg, sparse

from eirm.arrays import Floats, Ints
from eirm.numerics.structured import CovarianceMatrix, transformed, variances


@dataclass(frozen=True, eq=False)
class Combinations:
    """The matrix ``own - loadings @ shared``, such as each item less the anchor's mean.

    Written out, it would have an entry for every pair of items.

    Attributes
    ----------
    own : (n, columns)
    loadings : (n, k)
    shared : (k, columns)

    Examples
    --------
    >>> centred = Combinations(sparse.eye_array(2).tocsr(), np.ones((2, 1)), np.full((1, 2), 0.5))
    >>> centred @ np.array([1.0, 5.0]), centred.variances(np.eye(2))
    (array([-2.,  2.]), array([0.5, 0.5]))
    """

    own: sparse.csr_array
    loadings: Floats
    shared: Floats

    @classmethod
    def of(cls, matrix: Floats) -> Self:
        """Keep a few rows as they are."""
        return cls(sparse.csr_array(matrix.shape), -np.eye(len(matrix)), matrix)

    @classmethod
    def stacked(cls, parts: Sequence[Self]) -> Self:
        """Put the rows of some parts under each other."""
        own = sparse.vstack([part.own for part in parts], format="csr")
        loadings = linalg.block_diag(*(part.loadings for part in parts))
        return cls(own, loadings, np.vstack([part.shared for part in parts]))

    def __getitem__(self, rows: Ints | list[int]) -> Self:
        return replace(self, own=self.own[rows], loadings=self.loadings[rows])

    def __matmul__(self, values: Floats) -> Floats:
        return self.own @ values - self.loadings @ (self.shared @ values)

    def of_rows(self, rows: sparse.csr_array) -> Self:
        """Return the same combinations of some `rows` (columns, new columns)."""
        return replace(self, own=self.own @ rows, shared=self.shared @ rows)

    def scaled(self, factors: Floats) -> Self:
        """Multiply each row by its factor (n,)."""
        own = sparse.csr_array(self.own * factors[:, None])
        return replace(self, own=own, loadings=self.loadings * factors[:, None])

    def plus(self, rows: sparse.csr_array) -> Self:
        """Add a sparse matrix (n, columns)."""
        return replace(self, own=sparse.csr_array(self.own + rows))

    def summed(self, weights: Floats) -> Floats:
        """Return ``weights @ self``, for weights (..., n)."""
        return weights @ self.own - weights @ self.loadings @ self.shared

    def toarray(self) -> Floats:
        """Write the matrix out."""
        return self.own.toarray() - self.loadings @ self.shared

    def variances(self, covariance: CovarianceMatrix) -> Floats:
        """Return each combination's variance, given the `covariance` of what is combined."""
        with_shared = covariance @ self.shared.T
        crossed = 2 * (self.own @ with_shared) - self.loadings @ (self.shared @ with_shared)
        return variances(covariance, self.own) - (crossed * self.loadings).sum(axis=1)

    def covariances(self, covariance: CovarianceMatrix, sets: Sequence[Ints]) -> list[Floats]:
        """Return the covariance matrix within each of some `sets` of rows."""
        with_shared = covariance @ self.shared.T
        crossed = self.own @ with_shared - self.loadings @ (self.shared @ with_shared) / 2
        matrices = []
        for rows in sets:
            half = crossed[rows] @ self.loadings[rows].T
            matrices.append(np.asarray(transformed(covariance, self.own[rows])) - half - half.T)
        return matrices
