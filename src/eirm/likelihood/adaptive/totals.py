"""Gather the blocks' derivatives into those of the parameters."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse

from eirm.arrays import Floats, Ints, sum_by
from eirm.formula import Design
from eirm.likelihood.adaptive.blocks import CellBlock
from eirm.likelihood.adaptive.derivatives import CellScores, LouisTerms, louis
from eirm.likelihood.adaptive.posterior import Integrand, Posterior
from eirm.likelihood.adaptive.products import summed_products
from eirm.model.covariance import Covariance
from eirm.model.sample import Columns, dense
from eirm.numerics.squares import SPARSE_SHARE

_MOST_ROW_TYPES = 6_000
_MOST_PAIRS = 20_000_000


class DesignColumns(NamedTuple):
    """How x = [beta, theta] reaches the row types, the persons and Lambda.

    `in_slots` are the columns of the blocks' own `covariates`.
    """

    design: Design
    types: Columns
    persons: Columns
    covariance: Covariance
    in_slots: Ints

    @property
    def n_fixed(self) -> int:
        """The length of beta."""
        return self.design.types.matrix.shape[1]

    def by_person_row(self, values: Floats) -> Floats:
        """Sum a value for each cell by the rows of the person matrix."""
        return sum_by(self.design.persons.index, values, len(self.design.persons.offset))

    def entries_met(self, block: CellBlock) -> Ints:
        """Return the entries of Lambda that a block bears on: few, of many groups' variances."""
        return np.flatnonzero(np.asarray(block.z.any(axis=(0, 2)))[self.covariance.rows])

    def cell_gradients(self, block: CellBlock, scores: CellScores) -> sparse.csr_array:
        """Return the unweighted gradient of each of a block's cells, (cells, len(x))."""
        persons, covariance = self.design.persons, self.covariance
        by_type = sparse.csr_array(block.lift(scores.slots[:, :, None]))
        entries = by_type.data, block.fixed.at[by_type.indices], by_type.indptr
        own = persons.matrix[persons.index[block.cells]] * scores.slots.sum(axis=(0, 1))[:, None]
        if block.covariates is not None:
            by_slots = np.einsum("kslc,slc->ck", block.covariates, scores.slots)
            places = sparse.eye_array(self.n_fixed, format="csr")[self.in_slots]
            own = own + sparse.csr_array(by_slots) @ places
        theta = sparse.csr_array(scores.factor[covariance.rows, covariance.columns].T)
        return sparse.hstack([sparse.csr_array(entries, own.shape) + own, theta], format="csr")


class GradientSum:
    """The log-likelihood and its gradient, summed over the blocks added so far."""

    def __init__(self, parameters: DesignColumns) -> None:
        self._parameters, self.value = parameters, 0.0
        self._by_type = np.zeros(len(parameters.design.types.offset))
        self._by_cell = np.zeros(len(parameters.design.persons.index))
        self._in_slots = np.zeros(len(parameters.in_slots))
        self._in_factor = np.zeros(parameters.covariance.shape)

    def add(self, block: CellBlock, log_integral: Floats, scores: CellScores) -> None:
        """Add a block's cells, each with its weight."""
        weighted = scores.slots * block.weights
        self.value += float(log_integral @ block.weights)
        self._by_type[block.type_rows] += block.total(weighted)
        np.add.at(self._by_cell, block.cells, weighted.sum(axis=(0, 1)))
        if block.covariates is not None:
            self._in_slots += np.tensordot(block.covariates, weighted, axes=3)
        self._in_factor += scores.factor @ block.weights

    def vector(self) -> Floats:
        """Return the gradient in x."""
        _, types, persons, covariance, in_slots = parameters = self._parameters
        beta = np.zeros(parameters.n_fixed)
        beta[types.at] = self._by_type @ types.values
        beta[in_slots] = self._in_slots
        beta[persons.at] += parameters.by_person_row(self._by_cell) @ persons.values
        return np.concatenate([beta, self._in_factor[covariance.rows, covariance.columns]])


class Addition(NamedTuple):
    """Values to add to some places of a sum. A thread works them out, and its caller adds them."""

    total: Floats
    places: Ints | tuple[Ints | slice, ...]
    values: Floats

    def apply(self) -> None:
        """Add the values. Places in one array may repeat, and those in a tuple may not."""
        if isinstance(self.places, tuple):
            self.total[self.places] += self.values
        else:
            np.add.at(self.total.ravel(), self.places.ravel(), self.values.ravel())


class InformationSum:
    """The information matrix, summed over the blocks added so far."""

    def __init__(self, parameters: DesignColumns, steps: int) -> None:
        self._parameters = parameters
        size = parameters.n_fixed + parameters.covariance.size
        # The matrix is this plus its transpose, so what lies on the diagonal blocks is halved.
        self._half = np.zeros((size, size))
        self._complete = np.zeros((steps, len(parameters.design.types.offset)))
        # Where there are few more row types than columns, it is cheaper to sum by row type.
        rows = self._complete.shape[1]
        self._missing = np.zeros((rows, rows)) if rows <= min(3 * size, _MOST_ROW_TYPES) else None
        self._location = np.zeros(len(parameters.design.persons.index))

    def additions(
        self, integrand: Integrand, posterior: Posterior, pooled: Floats, mean_score: Floats
    ) -> list[Addition]:
        """Return what a block adds. This overwrites its posterior's `score`."""
        terms = partial(louis, integrand, posterior, pooled, mean_score)
        return self.additions_of(integrand.block, terms)

    def additions_of(
        self, block: CellBlock, terms: Callable[[tuple[Ints, Ints]], LouisTerms]
    ) -> list[Addition]:
        """Return a block's additions, given its `terms` for some entries of Lambda."""
        design, _, persons, covariance, in_slots = self._parameters
        active = self._parameters.entries_met(block)
        curvature = terms((covariance.rows[active], covariance.columns[active]))
        columns, theta, half = block.fixed.at, self._parameters.n_fixed + active, self._half
        complete = np.array([block.total(of_step) for of_step in curvature.complete])
        additions = [
            Addition(self._complete, (slice(None), block.type_rows), complete),
            self._missing_information(block, curvature.deviations),
            to_square(half, theta, curvature.theta / 2),
        ]
        if curvature.added is not None:
            outer = self._missing_information(block, curvature.added)
            additions.append(outer._replace(values=-outer.values))
        if len(in_slots):
            with_types, between, with_shifts = _of_covariates(block, curvature)
            additions += [
                Addition(half, (in_slots[:, None], columns), with_types @ block.fixed.values),
                to_square(half, in_slots, between / 2),
                Addition(half, (in_slots[:, None], theta), with_shifts[:, 1:].sum(axis=-1)),
            ]
        if len(theta):
            by_type = [block.total(cross) for cross in curvature.cross.transpose(2, 0, 1, 3)[1:]]
            with_theta = np.array(by_type) @ block.fixed.values
            additions.append(Addition(half, (theta[:, None], columns), with_theta))
        if len(persons.at):
            own = persons.values[design.persons.index[block.cells]]
            with_persons = dense(own.T @ block.lift(curvature.cross[:, :, :1]))
            additions += [
                Addition(self._location, block.cells, curvature.location[0]),
                Addition(half, (persons.at[:, None], columns), with_persons),
                Addition(half, (theta[:, None], persons.at), curvature.location[1:] @ own),
            ]
            if len(in_slots):
                with_persons = with_shifts[:, 0] @ own
                additions.append(Addition(half, (in_slots[:, None], persons.at), with_persons))
        return additions

    def _missing_information(self, block: CellBlock, deviations: Floats) -> Addition:
        steps, slots, nodes, cells = deviations.shape
        flat, missing = deviations.reshape(steps * slots, nodes, cells), self._missing
        if missing is not None and block.shared:
            return to_square(missing, block.type_rows, summed_products(flat, flat))
        if missing is not None and len(flat) ** 2 * cells < _MOST_PAIRS:
            own = np.ascontiguousarray(flat.transpose(2, 0, 1))
            rows = block.type_rows[block.slots].reshape(-1, cells).T
            return Addition(missing, rows[:, :, None] * len(missing) + rows[:, None], own @ own.mT)
        lifted = block.lift(deviations)
        if lifted.size > SPARSE_SHARE * np.prod(lifted.shape):
            lifted = dense(lifted)
        return to_square(self._half, block.fixed.at, lifted.T @ lifted * -0.5)

    def matrix(self) -> Floats:
        """Return the information in x."""
        _, types, persons, *_ = parameters = self._parameters
        steps, size = self._complete.shape
        x, row_type = types.values, np.arange(size) % (size // steps)
        within = sum(
            dense(x.T @ (x[row_type + step * (size // steps)] * complete[:, None]))
            for step, complete in enumerate(self._complete)
        )
        if self._missing is not None:
            within = within - x.T @ (x.T @ self._missing).T
        total = self._half + self._half.T
        between_persons = persons.weighted_gram(parameters.by_person_row(self._location))
        to_square(total, types.at, within).apply()
        to_square(total, persons.at, between_persons).apply()
        return total


def _of_covariates(block: CellBlock, terms: LouisTerms) -> tuple[Floats, Floats, Floats]:
    """Return the information that involves a block's own covariates.

    Returns
    -------
    with_types : (covariates, type rows)
    between : (covariates, covariates)
    with_shifts : (covariates, shift parameters, cells)
    """
    x = block.covariates
    assert x is not None
    with_slots = np.einsum("stlc,ktlc->kslc", terms.complete, x)
    for sign, deviations in ((-1, terms.deviations), (1, terms.added)):
        if deviations is not None:
            along = sign * np.einsum("kslc,slqc->kqc", x, deviations)
            with_slots += np.einsum("kqc,slqc->kslc", along, deviations)
    return (
        np.array([block.total(one) for one in with_slots]),
        np.dot(x.reshape(len(x), -1), with_slots.reshape(len(x), -1).T),
        np.einsum("kslc,slfc->kfc", x, terms.cross),
    )


def to_square(total: Floats, at: Ints, values: Floats | sparse.csr_array) -> Addition:
    """Return the addition of `values` to the rows and columns `at`."""
    if not isinstance(values, np.ndarray):
        entries = values.tocoo()
        return Addition(total, at[entries.row] * len(total) + at[entries.col], entries.data)
    if len(at) and (np.diff(at) == 1).all():
        return Addition(total, (slice(at[0], at[-1] + 1),) * 2, values)
    return Addition(total, at[:, None] * len(total) + at, values)
