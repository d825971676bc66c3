"""Check the numbers and the seed that a simulation is given."""

from numbers import Integral
from typing import Any, TypeAlias

import numpy as np

from eirm.arrays import Floats
from eirm.errors import OptionError

Seed: TypeAlias = int | np.random.Generator | None


def generator(seed: Seed) -> np.random.Generator:
    """Return the random generator for a seed; a generator is passed through."""
    try:
        return np.random.default_rng(seed)
    except (TypeError, ValueError) as error:
        raise OptionError(
            f"seed must be a whole number from 0 up, a NumPy Generator or None, not {seed!r}."
        ) from error


def count(name: str, value: object, least: int = 1, most: int | None = None) -> int:
    """Return an option that must be a whole number within bounds."""
    if isinstance(value, Integral) and not isinstance(value, bool):
        number = int(value)
        if number >= least and (most is None or number <= most):
            return number
    bounds = f"from {least} up" if most is None else f"from {least} to {most:,}"
    raise OptionError(f"{name} must be a whole number {bounds}, not {value!r}.")


def numbers(
    name: str, value: Any, shape: tuple[int, ...] = (), low: float = -np.inf, high: float = np.inf
) -> Floats:
    """Return an option as finite floats in [low, high), repeated to fill `shape`."""
    try:
        values = np.broadcast_to(np.asarray(value, dtype=float), shape)
    except (TypeError, ValueError) as error:
        more = f" or {' by '.join(map(str, shape))} numbers" if np.prod(shape) > 1 else ""
        raise OptionError(f"{name} must be one number{more}.") from error
    bad = ~(np.isfinite(values) & (values >= low) & (values < high))
    if bad.any():
        bounds = f", at least {low:g}" * (low > -np.inf) + f", below {high:g}" * (high < np.inf)
        raise OptionError(f"{name} must be finite{bounds}; got {values[bad][0]:g}.")
    return values
