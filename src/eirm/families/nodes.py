"""Sums over rows that the families' fast `at_nodes` share. Shapes are those of `at_nodes`."""

import numpy as np

from eirm.arrays import Floats
from eirm.families.links import LARGEST_EXPONENT


def factorable(base: Floats, shift: Floats, steps: int = 1) -> bool:
    """Tell whether exp(base) * exp(shift) can be multiplied over `steps` without overflow."""
    return steps * (base.max(initial=0.0) + shift.max(initial=0.0)) < LARGEST_EXPONENT


def linear_term(base: Floats, shift: Floats, y: Floats) -> Floats:
    """Return y * (base + shift) summed over steps and rows, (nodes, persons)."""
    fixed = np.einsum("sr...,sr...->...", y, base)
    if len(shift) == 1:
        return fixed + y.sum(axis=(0, 1)) * shift[0]
    return fixed + np.einsum("r...,r...->...", y.sum(axis=0), shift)


def is_single(trials: Floats) -> bool:
    """Tell whether every row is one response or padding."""
    return bool((trials * trials == trials).all())


def log_product(factors: Floats, powers: Floats | None) -> Floats:
    """Return the logarithm of the product over rows of `factors` (each 1 or more) to `powers`."""
    if powers is not None:
        return np.einsum("r...,r...->...", np.log(factors), powers)
    with np.errstate(over="ignore"):
        product = factors.prod(axis=0)
    return np.log(product) if product.max(initial=1.0) < np.inf else np.log(factors).sum(axis=0)
