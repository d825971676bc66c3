"""Check the numbers and the seed that a simulation is given."""

from numbers import Integral
from typing import TypeAlias

import numpy as np

from eirm.arrays import Floats
from eirm.errors import OptionError, TooLargeError
from eirm.responses.store import MAX_CELLS

Seed: TypeAlias = int | np.random.Generator | None

_MOST_PERSONS = 50_000_000
_MOST_ITEMS = 1_000_000
_MOST_DRAWS = 100_000
_MOST_DRAWN_RESPONSES = 200_000_000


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


def check_exam_size(n_persons: int, n_items: int) -> None:
    """Refuse an exam that is too large to simulate, before anything is drawn."""
    if n_persons > _MOST_PERSONS or n_items > _MOST_ITEMS or n_persons * n_items > MAX_CELLS:
        raise TooLargeError(
            f"An exam of {n_persons:,} persons by {n_items:,} items is past the limits of "
            f"{_MOST_PERSONS:,} persons, {_MOST_ITEMS:,} items and {MAX_CELLS:,} cells. "
            "Simulate several smaller exams."
        )


def count_draws(n: object, n_rows: int) -> int:
    """Return the number of columns that a fitted model is to draw, if they fit in memory."""
    n_draws = count("n", n)
    most = min(_MOST_DRAWS, max(_MOST_DRAWN_RESPONSES // n_rows, 1))
    if n_draws > most:
        raise TooLargeError(
            f"n={n_draws:,} asks for that many copies of all {n_rows:,} responses; the limit for "
            f"this model is {most:,}. Draw fewer at a time, with different seeds. For a seed, "
            "write seed=."
        )
    return n_draws


def numbers(
    name: str,
    value: object,
    shape: tuple[int, ...] = (),
    low: float = -np.inf,
    high: float = np.inf,
) -> Floats:
    """Return an option as finite floats in [low, high), repeated to fill `shape`."""
    try:
        values = np.broadcast_to(np.asarray(value, dtype=float), shape)
    except (TypeError, ValueError) as error:
        more = f" or {' by '.join(map(str, shape))} numbers" if np.prod(shape) > 1 else ""
        raise OptionError(f"{name} must be one number{more}.") from error
    bad = ~(np.isfinite(values) & (values >= low) & (values < high))
    if bad.any():
        lower = f", at least {low:g}" if low > -np.inf else ""
        upper = f", below {high:g}" if high < np.inf else ""
        raise OptionError(f"{name} must be finite{lower}{upper}; got {values[bad][0]:g}.")
    return values
