"""The covariance of estimates under sampling weights or clustering."""

import numpy as np
from scipy import sparse

from eirm.arrays import Floats, Ints
from eirm.glmm.observed import Observed
from eirm.glmm.sample import Sample, by_person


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

    def crossed(sample: Sample) -> sparse.csr_array:
        product = by_person(sample.design, sample.y)
        product.resize(product.shape[0], size)
        return product

    shared = cell_scores - crossed(cells)
    units = observed.n_persons if cluster is None else int(cluster.max()) + 1
    totals = np.zeros((size if cluster is None else units, size))
    for persons, long in observed.pieces():
        own = crossed(long.sample().with_columns_of(cells))
        for first in range(0, own.shape[0], 4096):
            rows = own[first : first + 4096]
            some = persons.start + first + np.arange(rows.shape[0])
            scores = (rows + shared[cell[some]]).toarray()
            scores *= 1 if weights is None else weights[some, None]
            if cluster is None:
                totals += scores.T @ scores
            else:
                np.add.at(totals, cluster[some], scores)
    return units / (units - 1) * (totals if cluster is None else totals.T @ totals)
