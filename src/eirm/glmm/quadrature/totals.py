"""Gather the blocks' derivatives into those of the parameters."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from eirm.arrays import Floats, Ints
from eirm.formula import Design
from eirm.glmm.covariance import Covariance
from eirm.glmm.quadrature.blocks import Block
from eirm.glmm.quadrature.derivatives import Scores, louis
from eirm.glmm.quadrature.posterior import Integrand, Posterior
from eirm.glmm.sample import Columns, dense


class Parameters(NamedTuple):
    """How x = [beta, theta] reaches the row types, the persons and Lambda."""

    design: Design
    types: Columns
    persons: Columns
    covariance: Covariance

    @property
    def n_fixed(self) -> int:
        """The length of beta."""
        return self.design.types.matrix.shape[1]

    def by_person_row(self, values: Floats) -> Floats:
        """Sum a value for each cell by the rows of the person matrix."""
        return np.bincount(self.design.persons.index, values, len(self.design.persons.offset))


class Gradient:
    """The log-likelihood and its gradient, summed over the blocks added so far."""

    def __init__(self, parameters: Parameters) -> None:
        self._parameters, self.value = parameters, 0.0
        self._by_type = np.zeros(len(parameters.design.types.offset))
        self._by_cell = np.zeros(len(parameters.design.persons.index))
        self._in_factor = np.zeros(parameters.covariance.shape)

    def add(self, block: Block, log_integral: Floats, scores: Scores) -> None:
        """Add a block's cells, each with its weight."""
        weighted = scores.slots * block.weights
        self.value += log_integral @ block.weights
        self._by_type[block.type_rows] += block.total(weighted)
        self._by_cell[block.cells] = weighted.sum(axis=(0, 1))
        self._in_factor += scores.factor @ block.weights

    def vector(self) -> Floats:
        """Return the gradient in x."""
        _, types, persons, covariance = parameters = self._parameters
        beta = np.zeros(parameters.n_fixed)
        beta[types.at] = self._by_type @ types.values
        beta[persons.at] += parameters.by_person_row(self._by_cell) @ persons.values
        return np.concatenate([beta, self._in_factor[covariance.rows, covariance.columns]])


class Information:
    """The information matrix, summed over the blocks added so far."""

    def __init__(self, parameters: Parameters, steps: int) -> None:
        self._parameters = parameters
        size = parameters.n_fixed + parameters.covariance.size
        # The matrix is this plus its transpose, so what lies on the diagonal blocks is halved.
        self._half = np.zeros((size, size))
        self._complete = np.zeros((steps, len(parameters.design.types.offset)))
        self._location = np.zeros(len(parameters.design.persons.index))

    def add(
        self, integrand: Integrand, posterior: Posterior, pooled: Floats, mean_score: Floats
    ) -> None:
        """Add a block, whose posterior's `score` this overwrites."""
        block, (design, _, persons, covariance) = integrand.block, self._parameters
        active = np.flatnonzero(np.abs(block.z).sum(axis=(0, 2))[covariance.rows])
        entries = covariance.rows[active], covariance.columns[active]
        curvature = louis(integrand, posterior, pooled, mean_score, entries)
        columns, theta, half = block.fixed.at, self._parameters.n_fixed + active, self._half
        for step, complete in enumerate(curvature.complete):
            self._complete[step, block.type_rows] += block.total(complete)
        _add_square(half, columns, curvature.missing * -0.5)
        _add_square(half, theta, curvature.shifters[1:, 1:].sum(axis=-1) / 2)
        for place, cross in zip(theta, curvature.cross.transpose(2, 0, 1, 3)[1:], strict=True):
            half[place, columns] += block.total(cross) @ block.fixed.values
        if len(persons.at):
            own = persons.values[design.persons.index[block.cells]]
            self._location[block.cells] = curvature.shifters[0, 0]
            half[persons.at[:, None], columns] += dense(
                own.T @ block.lift(curvature.cross[:, :, :1])
            )
            half[theta[:, None], persons.at] += curvature.shifters[1:, 0] @ own

    def matrix(self) -> Floats:
        """Return the information in x."""
        _, types, persons, _ = parameters = self._parameters
        steps, size = self._complete.shape
        if steps == 1:
            within = types.weighted_gram(self._complete[0])
        else:
            partners = np.arange(size)[:, None] % (size // steps) + size // steps * np.arange(steps)
            entries = self._complete.T.ravel(), partners.ravel(), np.arange(size + 1) * steps
            within = dense(types.values.T @ (sparse.csr_array(entries) @ types.values))
        total = self._half + self._half.T
        _add_square(total, types.at, within)
        _add_square(
            total, persons.at, persons.weighted_gram(parameters.by_person_row(self._location))
        )
        return total


def _add_square(total: Floats, at: Ints, values: Floats | sparse.csr_array) -> None:
    if not isinstance(values, np.ndarray):
        entries = values.tocoo()
        np.add.at(total.ravel(), at[entries.row] * len(total) + at[entries.col], entries.data)
    elif len(at) and at[-1] - at[0] == len(at) - 1:
        total[at[0] : at[-1] + 1, at[0] : at[-1] + 1] += values
    else:
        np.add.at(total.ravel(), (at[:, None] * len(total) + at).ravel(), values.ravel())
