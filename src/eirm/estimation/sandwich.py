"""The covariance of the scores under sampling weights or clustering."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy import sparse

from eirm.arrays import Floats, Ints
from eirm.model.observed import Observed
from eirm.model.sample import Sample, by_person


def score_covariance(
    observed: Observed,
    cells: Sample,
    cell: Ints,
    cell_scores: sparse.csr_array,
    weights: Floats | None,
    cluster: Ints | None,
) -> Floats:
    """Return G / (G - 1) times the sum over G clusters, or persons, of their scores' squares.

    A person's score is their cell's, plus X'(y - the cell's mean y). `cells` has the working
    columns and every row, and `cell_scores` (cells, parameters) the cells' gradients.
    """
    size = cell_scores.shape[1]
    weights = np.ones(len(cell)) if weights is None else weights

    def crossed(sample: Sample) -> sparse.csr_array:
        product = by_person(sample.with_columns_of(cells).design, sample.y)
        product.resize(product.shape[0], size)
        return product

    shared = cell_scores - crossed(cells)

    def of_persons() -> Iterator[sparse.csr_array]:
        for persons, long in observed.pieces():
            yield (crossed(long.sample()) + shared[cell[persons]]) * weights[persons, None]

    def of_clusters(cluster: Ints) -> Iterator[sparse.csr_array]:
        # X'y is linear in y, so the persons of a cluster who share their predictors count once.
        part = pd.factorize(cluster * (int(observed.kinds.max()) + 1) + observed.kinds)[0]
        own = crossed(observed.collapse(part, weights))
        parts, members = (sparse.csr_array((weights, (cluster, to))) for to in (part, cell))
        yield parts @ own + members @ shared

    total, units = np.zeros((size, size)), 0
    for scores in map(sparse.csr_array, of_persons() if cluster is None else of_clusters(cluster)):
        units += scores.shape[0]
        for first in range(0, scores.shape[0], 4096):
            rows = scores[first : first + 4096].toarray()
            total += rows.T @ rows
    return total * units / (units - 1)
