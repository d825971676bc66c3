"""The likelihood of the same compressed responses under other sampling weights."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse

from eirm.arrays import Floats, Ints, sum_by
from eirm.likelihood.adaptive.likelihood import AdaptiveLikelihood
from eirm.likelihood.adaptive.slopes.likelihood import SlopedLikelihood
from eirm.likelihood.choice import likelihood_under
from eirm.likelihood.compressed import CompressedData
from eirm.likelihood.grid import GridLikelihood
from eirm.likelihood.multilevel.crossed_likelihood import CrossedLikelihood
from eirm.likelihood.protocol import Likelihood
from eirm.model.sample import by_person
from eirm.numerics.structured.missing import RowStack

#: A weight of zero becomes this, so that every cell keeps its place and may be divided by.
_NO_WEIGHT = 1e-12


@dataclass(frozen=True, eq=False)
class Reweighting:
    """Changes the weights of a likelihood's cells, without compressing the responses again.

    The persons of a cell share their sufficient statistics but not their responses. What other
    weights do to a cell's mean responses adds a term that is linear in the coefficients.

    Attributes
    ----------
    of_persons, of_cells
        X'y of each person and of each cell, or None if no cell mixes different responses.
    """

    compressed: CompressedData
    likelihood: Likelihood
    of_persons: sparse.csr_array | None = None
    of_cells: sparse.csr_array | None = None

    @classmethod
    def of(cls, compressed: CompressedData, likelihood: Likelihood) -> Self:
        """Prepare to reweight the `likelihood` of some data."""
        # With slopes, only persons with the same responses are merged.
        unmerged = len(compressed.sample.weights) == len(compressed.cell)
        if compressed.predictors is not None or unmerged:
            return cls(compressed, likelihood)
        cells = compressed.whole.with_columns_of(compressed.sample)
        samples = (long.sample() for _, long in compressed.data.observed.pieces())
        own = [by_person(sample.with_columns_of(cells).design, sample.y) for sample in samples]
        of_persons = sparse.csr_array(sparse.vstack(own))
        return cls(compressed, likelihood, of_persons, by_person(cells.design, cells.y))

    def __call__(self, weights: Floats, size: int) -> tuple[Likelihood, Floats]:
        """Return a likelihood under `weights` (persons,), and the slope (size,) to add to it."""
        weights, slope = np.maximum(weights, _NO_WEIGHT), np.zeros(size)
        if self.of_persons is not None and self.of_cells is not None:
            totals = sum_by(self.compressed.cell, weights)
            slope[: self.of_cells.shape[1]] = weights @ self.of_persons - totals @ self.of_cells
        return self._with_cell_weights(weights), slope

    def _with_cell_weights(self, weights: Floats) -> Likelihood:
        likelihood, compressed = self.likelihood, self.compressed
        if isinstance(likelihood, GridLikelihood):
            return _reweighted_grid(likelihood, weights)
        totals = sum_by(compressed.cell, weights)
        if isinstance(likelihood, AdaptiveLikelihood):
            return replace(likelihood, quadrature=likelihood.quadrature.with_weights(totals))
        if isinstance(likelihood, CrossedLikelihood):
            return replace(likelihood, crossed=likelihood.crossed.with_weights(totals))
        data = replace(compressed.data, sampling=replace(compressed.data.sampling, weights=weights))
        sample = replace(compressed.sample, weights=totals)
        compressed = replace(compressed, data=data, sample=sample)
        rebuilt = likelihood_under(compressed, likelihood.integration)
        if isinstance(rebuilt, SlopedLikelihood):
            return replace(rebuilt, integration=likelihood.integration)
        return rebuilt


def _reweighted_grid(likelihood: GridLikelihood, weights: Floats) -> GridLikelihood:
    maps = []
    for own in likelihood.maps:
        totals = sum_by(own.cohort.pattern, weights[own.cohort.persons])
        maps.append(replace(own, cohort=replace(own.cohort, weights=totals)))
    return replace(likelihood, maps=tuple(maps), weights=weights)


def person_scores(
    likelihood: Likelihood, x: Floats, n_persons: int
) -> tuple[Ints, sparse.csr_array, Floats]:
    """Return the persons, their weighted gradients, and the further rows of `unit_scores`.

    Those rows hold what the sampling of shared effects, such as random items, adds.
    """
    numbers, scores, shared = [], RowStack(len(x)), []
    for persons, rows in _numbered_scores(likelihood, x):
        own = persons < n_persons
        numbers.append(persons[own])
        scores.append(sparse.csr_array(rows[own]))
        shared.append(rows[~own])
    return np.concatenate(numbers), scores.matrix(), np.vstack(shared)


def _numbered_scores(likelihood: Likelihood, x: Floats) -> Iterator[tuple[Ints, Floats]]:
    if isinstance(likelihood, GridLikelihood):
        yield from likelihood.person_scores(x)
        return
    first = 0
    for rows in likelihood.unit_scores(x, None):
        yield first + np.arange(len(rows)), rows
        first += len(rows)
