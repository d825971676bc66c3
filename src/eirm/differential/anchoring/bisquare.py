"""Tukey's bisquare location of values (n,) that each have a window (n,) of their own."""

import numpy as np

from eirm.arrays import Floats


def support(values: Floats, window: Floats, at: Floats) -> Floats:
    """Return the criterion at some locations: the sum of (1 - u^2)^3 over the |u| below 1."""
    nearness = _nearness(values, window, at)
    return (nearness * nearness * nearness).sum(axis=1)


def reweighted(values: Floats, window: Floats, at: Floats) -> Floats:
    """Move each location one step towards a local maximum of `support`."""
    weights = (_nearness(values, window, at) / window) ** 2
    return weights @ values / weights.sum(axis=1)


def _nearness(values: Floats, window: Floats, at: Floats) -> Floats:
    return np.maximum(1 - ((values - at[:, None]) / window) ** 2, 0)
