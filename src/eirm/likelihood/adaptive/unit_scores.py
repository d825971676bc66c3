"""Recover the gradient of each person, or cluster, from those of the cells they were merged in."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy import sparse

from eirm.arrays import Floats, Ints
from eirm.likelihood.compressed import CompressedData
from eirm.model.sample import Sample, by_person

_UNITS_AT_ONCE = 4096


def unit_scores(
    compressed: CompressedData, cell_scores: sparse.csr_array, unit: Ints | None
) -> Iterator[Floats]:
    """Yield weighted gradients (units, parameters), from the cells' own (cells, parameters).

    A person's gradient is their cell's, plus X'(y - the cell's mean y).
    """
    observed, cell = compressed.data.observed, compressed.cell
    cells = compressed.whole.with_columns_of(compressed.sample)
    weights = compressed.data.sampling.weights
    weights = np.ones(len(cell)) if weights is None else weights

    def x_times_y(sample: Sample) -> sparse.csr_array:
        product = by_person(sample.with_columns_of(cells).design, sample.y)
        product.resize(product.shape[0], cell_scores.shape[1])
        return product

    shared = cell_scores - x_times_y(cells)

    def of_persons() -> Iterator[sparse.csr_array]:
        for persons, long in observed.pieces():
            yield (x_times_y(long.sample()) + shared[cell[persons]]) * weights[persons, None]

    def of_clusters(cluster: Ints) -> Iterator[sparse.csr_array]:
        # X'y is linear in y, so the persons of a cluster who share their predictors count once.
        covariates = observed.covariate_class
        part = pd.factorize(cluster * (int(covariates.max()) + 1) + covariates)[0]
        own = x_times_y(observed.collapse(part, weights))
        parts, members = (sparse.csr_array((weights, (cluster, to))) for to in (part, cell))
        yield parts @ own + members @ shared

    for scores in map(sparse.csr_array, of_persons() if unit is None else of_clusters(unit)):
        for first in range(0, scores.shape[0], _UNITS_AT_ONCE):
            yield scores[first : first + _UNITS_AT_ONCE].toarray()
