"""Posteriors on shared nodes, as arrays (nodes, persons)."""

from collections.abc import Iterator

import numpy as np

from eirm.arrays import Floats

#: A floor on log densities. It keeps out subnormal numbers, which slow a product many times over.
_LOWEST_LOG_DENSITY = -100.0
#: A polynomial with a smaller posterior variance is rounding error, and counts as zero.
_NO_VARIANCE = 1e-20


def normalize(density: Floats) -> Floats:
    """Turn log densities into probabilities in place, and return the logarithms of their sums."""
    log_peak = density.max(axis=0)
    density -= log_peak
    np.exp(np.maximum(density, _LOWEST_LOG_DENSITY, out=density), out=density)
    total = density.sum(axis=0)
    density *= 1 / total
    return np.log(total) + log_peak


def orthonormal_polynomials(nodes: Floats, mass: Floats, factor: Floats) -> Iterator[Floats]:
    """Yield the polynomials of degree 1, 2, ... that are orthonormal under each posterior.

    Each comes times `mass` and `factor` (persons,). A posterior covariance is the sum, over all of
    them, of the products of two functions' sums against these. They follow from Stieltjes's
    three-term recurrence.
    """
    earlier: Floats | float = 1.0
    polynomial = nodes[:, None] - nodes @ mass
    for _ in range(len(nodes) - 1):
        weighted = polynomial * mass
        variance, moment = np.array([np.ones(len(nodes)), nodes]) @ (weighted * polynomial)
        scale = 1 / np.sqrt(variance + _NO_VARIANCE)
        weighted *= scale * factor
        yield weighted
        polynomial *= scale
        following = nodes[:, None] - moment * scale**2
        following *= polynomial
        following -= earlier * (variance * scale)
        earlier, polynomial = polynomial, following
