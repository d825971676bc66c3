"""Linear constraints on a model's parameters: fixing, tying, aliasing, scaling and profiling."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import linalg, sparse

from eirm.arrays import Bools, Floats, Ints, Matrix
from eirm.numerics.newton import Evaluation
from eirm.numerics.structured import StructuredInformation


@dataclass(frozen=True, eq=False)
class ParameterMap:
    """The full parameters in terms of the free ones: ``full = offset + matrix @ free``.

    Attributes
    ----------
    offset : (full,)
    matrix : (full, free)

    Examples
    --------
    The first and third parameter are tied, and the second is fixed at 5:

    >>> tied = ParameterMap.from_index(np.array([0, -1, 0]), np.array([0.0, 5.0, 0.0]))
    >>> tied.full(np.array([2.0]))
    array([2., 5., 2.])
    """

    offset: Floats
    matrix: Matrix

    @classmethod
    def linear(cls, matrix: Matrix) -> Self:
        """Return a map without an offset."""
        return cls(np.zeros(matrix.shape[0]), matrix)

    @classmethod
    def identity(cls, size: int) -> Self:
        """Leave every parameter free."""
        places = np.arange(size + 1)
        return cls.linear(sparse.csr_array((np.ones(size), places[:-1], places), (size, size)))

    @classmethod
    def from_index(cls, index: Ints, values: Floats, n_free: int = 0) -> Self:
        """Give each parameter its place among the free ones, or -1 to fix it at its `values`."""
        free = index >= 0
        starts = np.concatenate([[0], np.cumsum(free)])
        shape = len(index), max(int(index.max(initial=-1)) + 1, n_free)
        matrix = sparse.csr_array((np.ones(free.sum()), index[free], starts), shape)
        return cls(np.where(free, 0.0, values), matrix)

    @classmethod
    def selecting(cls, free: Bools) -> Self:
        """Keep the parameters marked `free`, and fix the others at zero."""
        return cls.from_index(np.where(free, np.cumsum(free) - 1, -1), np.zeros(len(free)))

    @classmethod
    def holding(cls, labels: Sequence[str], fixed: Mapping[str, float]) -> Self:
        """Hold the parameters whose labels are in `fixed` at those values."""
        free = np.array([label not in fixed for label in labels], dtype=bool)
        values = np.array([fixed.get(label, 0.0) for label in labels], dtype=float)
        return cls(values, cls.selecting(free).matrix)

    @classmethod
    def through(cls, point: Floats, constraints: Floats) -> Self:
        """Move from `point` in the directions that leave ``constraints @ point`` as it is."""
        return cls(point, linalg.null_space(constraints))

    @property
    def n_free(self) -> int:
        """The number of free parameters."""
        return int(self.matrix.shape[1])

    def full(self, free: Floats) -> Floats:
        """Return the full parameters."""
        return self.offset + self.matrix @ free

    def information(self, information: Floats) -> Floats:
        """Turn the information on the full parameters into that on the free ones."""
        return self.matrix.T @ (self.matrix.T @ information).T

    def chain_rule(self, evaluation: Evaluation) -> Evaluation:
        """Turn derivatives in the full parameters into derivatives in the free ones."""
        value, gradient, information = evaluation
        if isinstance(information, StructuredInformation):
            information = information.through(self.matrix)
        elif information is not None:
            information = self.information(information)
        return Evaluation(value, self.matrix.T @ gradient, information)

    def after(self, inner: "ParameterMap") -> Self:
        """Compose with a map whose full parameters are this map's free ones."""
        return type(self)(self.full(inner.offset), self.matrix @ inner.matrix)

    def beside(self, other: "ParameterMap") -> Self:
        """Join with a map of further parameters, which come after this map's."""
        if not len(other.offset):
            return self
        first, second = (sparse.csr_array(own.matrix) for own in (self, other))
        # SciPy's `block_diag` takes several times as long, which a small fit notices.
        entries = (
            np.concatenate([first.data, second.data]),
            np.concatenate([first.indices, second.indices + self.n_free]),
            np.concatenate([first.indptr, second.indptr[1:] + first.indptr[-1]]),
        )
        offset = np.concatenate([self.offset, other.offset])
        return type(self)(
            offset, sparse.csr_array(entries, (len(offset), self.n_free + other.n_free))
        )

    def constrained_by(self, matrix: Floats, constants: Floats) -> Self:
        """Add the independent constraints ``matrix @ full = constants``.

        Each takes the place of one free parameter, and the others stay as they are.
        """
        rows, rest = matrix @ self.matrix, constants - matrix @ self.offset
        pivots = linalg.qr(rows, mode="r", pivoting=True)[1][: len(rows)]
        inner = ParameterMap.selecting(~np.isin(np.arange(self.n_free), pivots))
        place = sparse.eye_array(self.n_free, format="csr")[:, pivots]
        solved = np.linalg.solve(rows[:, pivots], np.column_stack([rest, -rows @ inner.matrix]))
        change = inner.matrix + place @ sparse.csr_array(solved[:, 1:])
        return self.after(ParameterMap(place @ solved[:, 0], change))
