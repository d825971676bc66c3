"""Gather the blocks' information as a `StructuredInformation`, for a bank of many items."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from eirm.arrays import Floats, sum_by
from eirm.likelihood.adaptive.derivatives import louis
from eirm.likelihood.adaptive.posterior import Integrand, Posterior
from eirm.likelihood.adaptive.totals import Addition, DesignColumns
from eirm.numerics.structured import StructuredInformation
from eirm.numerics.structured.information import NEGLECTED_IN_ERRORS, few_directions
from eirm.numerics.structured.missing import MissingRows, RowStack, rows_of_persons


class CellRows(NamedTuple):
    """Some cells' rows, to be put on a stack in the order of the blocks."""

    stack: RowStack
    rows: sparse.csr_array

    def apply(self) -> None:
        """Append these rows."""
        self.stack.append(self.rows)


class StructuredSum:
    """Takes the place of an `InformationSum`, and never forms a square array."""

    def __init__(self, parameters: DesignColumns, steps: int) -> None:
        design, n_theta = parameters.design, parameters.covariance.size
        self._parameters, n_rows = parameters, len(design.types.offset)
        self._complete = np.zeros((steps, n_rows))
        self._types_with_theta = np.zeros((n_theta, n_rows))
        self._theta = np.zeros((n_theta, n_theta))
        self._location = np.zeros((1 + n_theta, len(design.persons.index)))
        self._missing, self._with_location = RowStack(n_rows), RowStack(n_rows)
        self._person_rows = RowStack(design.persons.matrix.shape[1])

    def additions(
        self, integrand: Integrand, posterior: Posterior, pooled: Floats, mean_score: Floats
    ) -> list[Addition | CellRows]:
        """Return what a block adds. This overwrites its posterior's `score`."""
        block, (design, _, persons, covariance, _) = integrand.block, self._parameters
        met = self._parameters.entries_met(block)
        entries = covariance.rows[met], covariance.columns[met]
        terms = louis(integrand, posterior, pooled, mean_score, entries)
        steps, slots, nodes, cells = terms.deviations.shape
        rows = np.broadcast_to(
            block.type_rows[block.slots].reshape(steps * slots, -1).T, (cells, steps * slots)
        )
        n_rows, everything = self._complete.shape[1], slice(None)
        deviations = np.ascontiguousarray(
            terms.deviations.reshape(-1, nodes, cells).transpose(2, 0, 1)
        )
        few = few_directions(deviations, NEGLECTED_IN_ERRORS)
        missing = rows_of_persons(few, rows, n_rows, keep_empty=False)
        with_location, *with_theta = terms.cross.transpose(2, 0, 1, 3)
        stacked = [CellRows(self._missing, missing)]
        if len(persons.at):
            by_cell = rows_of_persons(with_location.reshape(-1, cells).T[:, :, None], rows, n_rows)
            person_rows = design.persons.matrix[design.persons.index[block.cells]]
            stacked += [
                CellRows(self._with_location, by_cell),
                CellRows(self._person_rows, person_rows),
            ]
        own = everything, block.type_rows
        return [
            Addition(self._complete, own, np.array([block.total(step) for step in terms.complete])),
            *(
                Addition(self._types_with_theta[entry], block.type_rows, block.total(one))
                for entry, one in zip(met, with_theta, strict=True)
            ),
            Addition(self._theta, np.ix_(met, met), terms.theta),
            Addition(self._location, np.ix_(np.append(0, 1 + met), block.cells), terms.location),
            *stacked,
        ]

    def matrix(self) -> StructuredInformation:
        """Return the information in x."""
        design, n_theta = self._parameters.design, len(self._theta)
        types, persons = design.types.matrix, design.persons.matrix
        steps, size = self._complete.shape
        row_type = np.arange(size) % (size // steps)
        fixed = sum(
            types.T @ (types[row_type + step * (size // steps)] * complete[:, None])
            for step, complete in enumerate(self._complete)
        )
        with_theta = self._types_with_theta @ types
        if len(self._parameters.persons.at):
            index, n_person_rows = design.persons.index, persons.shape[0]
            location = np.array([sum_by(index, own, n_person_rows) for own in self._location])
            cross = sparse.csr_array(self._person_rows.matrix().T) @ self._with_location.matrix()
            cross = cross @ types
            fixed += cross + cross.T + persons.T @ (persons * location[0, :, None])
            with_theta += location[1:] @ persons
        border = sparse.csr_array(with_theta)
        blocks = [[fixed, border.T], [border, sparse.csr_array(self._theta)]]
        jacobian = sparse.hstack([types, sparse.csr_array((size, n_theta))], format="csr")
        missing = MissingRows(self._missing.matrix(), jacobian)
        return StructuredInformation(sparse.block_array(blocks, format="csr"), missing)
