"""Draw scores from category probabilities."""

from collections.abc import Iterator

import numpy as np

from eirm.arrays import Floats, Ints

_BLOCK_CELLS = 2**16


def draw_scores(probabilities: Floats, rng: np.random.Generator) -> Ints:
    """Draw a score for each cell.

    Parameters
    ----------
    probabilities : (categories, ...)
        Each score's probability, from score 0 up. They sum to one over the first axis.
    rng
        Gives one uniform number for each cell.

    Returns
    -------
    int8 array, shape (...)

    Examples
    --------
    >>> certain = np.array([[1.0, 0.0], [0.0, 0.0], [0.0, 1.0]])
    >>> draw_scores(certain, np.random.default_rng(0)).tolist()
    [0, 2]
    """
    uniform = rng.random(probabilities.shape[1:])
    scores = np.zeros(uniform.shape, dtype=np.int8)
    # Summing from the top means that rounding never yields a score that an item does not have.
    for probability in probabilities[:0:-1]:
        uniform -= probability
        scores += uniform < 0
    return scores


def person_blocks(n_persons: int, cells_per_person: int) -> Iterator[slice]:
    """Cut the persons into runs whose working arrays stay in cache."""
    size = max(_BLOCK_CELLS // cells_per_person, 16)
    return (slice(start, start + size) for start in range(0, n_persons, size))
