"""Gather the information under `Predictors` as a `StructuredInformation`, for a bank."""

import numpy as np
from scipy import sparse

from eirm.arrays import Floats, Ints
from eirm.numerics.structured import StructuredInformation
from eirm.numerics.structured.information import few_directions
from eirm.numerics.structured.missing import MissingRows, RowStack, rows_of_persons


class SlopedStructuredSum:
    """The terms of the information that are not within one slot.

    Parameters
    ----------
    matrix : (stacked predictors, parameters)
    first : (stacked predictors,)
        The derivative of each one's inverse link.
    n_shared
        How many of a cell's predictors, the last ones, belong to no slot.
    neglected
        As in `few_directions`.
    """

    def __init__(
        self, matrix: sparse.csr_array, first: Floats, n_shared: int, neglected: float
    ) -> None:
        self._neglected = neglected
        jacobian = sparse.csr_array(matrix * first[:, None])
        self._jacobian, self._n_shared = jacobian, n_shared
        self._moves = np.diff(jacobian.indptr) > 0
        self._half = sparse.csr_array((jacobian.shape[1],) * 2)
        self._missing = RowStack(jacobian.shape[0])

    def add(self, missing: sparse.csr_array, half: sparse.csr_array | None) -> None:
        """Add the `terms` of some cells."""
        self._missing.append(missing)
        if half is not None:
            self._half += half

    def terms(
        self, rows: Ints, deviations: Floats, with_shared: Floats
    ) -> tuple[sparse.csr_array, sparse.csr_array | None]:
        """Return some cells' rows of the missing information, and half their complete one.

        Parameters
        ----------
        rows : (cells, predictors of a cell)
            Their places among the stacked predictors.
        deviations : (cells, predictors of a cell, nodes)
            Their outer products sum to the weighted posterior covariance of the score.
        with_shared : (cells, predictors of a cell, shared predictors)
            The complete-data information, which is halved between two shared predictors.
        """
        jacobian, n_rows = self._jacobian, len(self._moves)
        # The shared scores are sums of the slots', which would count for little beside them.
        few = few_directions(deviations, self._neglected, slice(-self._n_shared))
        used = self._moves[rows].any(axis=0)
        missing = rows_of_persons(few[:, used], rows[:, used], n_rows, keep_empty=False)
        shared = rows[:, -self._n_shared :]
        moving = self._moves[shared].any(axis=0)
        if not moving.any():
            return missing, None
        by_cell = rows_of_persons(with_shared[:, :, moving], rows, n_rows)
        own = sparse.csr_array(jacobian[shared[:, moving].ravel()].T)
        return missing, own @ by_cell @ jacobian

    def matrix(self, within_slots: sparse.csr_array) -> StructuredInformation:
        """Return the information, given the part within the slots."""
        complete = sparse.csr_array(within_slots + self._half + self._half.T)
        return StructuredInformation(complete, MissingRows(self._missing.matrix(), self._jacobian))
