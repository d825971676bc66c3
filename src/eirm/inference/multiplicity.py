"""P-values adjusted for the number of tests."""

import numpy as np

from eirm.arrays import Floats

ADJUSTMENTS = {
    "bh": "Benjamini and Hochberg",
    "holm": "Holm",
    "bonferroni": "Bonferroni",
    "none": "none",
}


def adjusted(pvalues: Floats, adjust: str = "bh") -> Floats:
    """Adjust one family of p-values, of any shape. A missing one stays so and is not counted.

    >>> adjusted(np.array([0.01, np.nan, 0.04, 0.03]), "holm")
    array([0.03,  nan, 0.06, 0.06])
    """
    flat = np.array(pvalues, dtype=float).ravel()
    n_tests = np.count_nonzero(~np.isnan(flat))
    order = np.argsort(flat)[:n_tests]
    ranks = np.arange(1, n_tests + 1)
    if adjust == "bh":
        flat[order] = np.minimum.accumulate((flat[order] * n_tests / ranks)[::-1])[::-1]
    elif adjust == "holm":
        flat[order] = np.maximum.accumulate(flat[order] * ranks[::-1])
    elif adjust == "bonferroni":
        flat *= n_tests
    return np.minimum(flat, 1).reshape(np.shape(pvalues))
