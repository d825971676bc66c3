"""Hashes that find the equal rows of a large matrix in one pass."""

import numpy as np

from eirm.arrays import Floats, Ints
from eirm.numerics.cells import Cells, blocks


def mix(values: Ints, salt: int = 0) -> Ints:
    """Scramble whole numbers into uint64, one to one, by the SplitMix64 finalizer."""
    mixed = values.astype(np.uint64) + np.uint64((2 * salt + 1) * 0x9E3779B97F4A7C15 % 2**64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed ^= mixed >> np.uint64(shift)
        mixed *= np.uint64(factor)
    return mixed ^ (mixed >> np.uint64(31))


def hash_rows(matrix: Cells, kind: Ints) -> Ints:
    """Hash each row of an int8 or bool matrix by its sums over the columns of each `kind`.

    >>> hashes = hash_rows(np.array([[1, 0, 1], [0, 1, 1], [1, 1, 0]]), np.array([0, 0, 1]))
    >>> bool(hashes[0] == hashes[1]), bool(hashes[0] == hashes[2])
    (True, False)
    """
    # Two 32-bit coefficients a column keep the sums exact in floating point, where BLAS helps.
    coefficients = mix(kind, salt=5).view(np.uint32).reshape(-1, 2).astype(float)
    sums = np.empty((len(matrix), 2), dtype=np.int64)
    for rows, block in blocks(matrix, 32_768):
        sums[rows] = block.astype(float) @ coefficients
    return mix(sums[:, 0]) + sums[:, 1].view(np.uint64)


def distinct_vectors(vectors: Floats) -> tuple[Floats, Ints]:
    """Return the rows that differ by more than rounding, and which of them each row is."""
    generic = generic_values(vectors.shape[1])
    _, first, which = np.unique(
        (vectors @ generic).round(11), return_index=True, return_inverse=True
    )
    return vectors[first], which


def generic_values(size: int) -> Floats:
    """Return fixed values that satisfy no linear relation by accident.

    A combination with these weights is zero only if each of its parts is.
    """
    return np.random.default_rng(0).uniform(1, 2, size)
