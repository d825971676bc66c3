"""A continuous covariate along which DIF is tested, and the span over which it is graded."""

from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Self

import numpy as np
import pandas as pd

from eirm.arrays import Bools, Floats, Ints
from eirm.errors import DataError, OptionError, listing
from eirm.immutable import protect_fields
from eirm.numerics.cells import blocks
from eirm.responses import Responses
from eirm.responses.properties import refuse_stray_text

Span = float | tuple[float, float] | None

#: A covariate with more values is rounded, so that persons share their item curves.
MOST_VALUES = 100
#: The rounding keeps about this many steps of equal share, and as many of equal width.
_STEPS = 32
#: The default span leaves out this share of the persons on each side.
_TAIL = 0.1


@protect_fields
@dataclass(frozen=True, eq=False)
class Along:
    """A covariate that takes the place of the groups.

    Attributes
    ----------
    name
        The person property.
    values : (levels,)
        Its distinct values in rising order, or the means of narrow bands if it is `banded`.
    level : (persons,)
        Each person's position in `values`.
    low, high
        The ends of the span. An estimate is the change from one to the other.
    origin
        Where the span comes from, in words.
    """

    name: str
    values: Floats
    level: Ints
    banded: bool
    low: float
    high: float
    origin: str

    @classmethod
    def of(cls, name: str, column: pd.Series, weights: Floats | None, span: Span) -> Self:
        """Check a column without missing values, and the user's `span`."""
        numbers = _numbers(name, column)
        values, level = np.unique(numbers, return_inverse=True)
        if len(values) < 2:
            raise DataError(f"Everybody has the same {name!r}, so nothing can change along it.")
        totals = np.bincount(level, weights).astype(float)
        ends = _span(name, values, totals, span)
        if banded := len(values) > MOST_VALUES:
            band = _bands(values, totals)
            values = np.bincount(band, values * totals) / np.bincount(band, totals)
            level = band[level].astype(np.intp)
        return cls(name, values, level, banded, *ends)

    @cached_property
    def positions(self) -> Floats:
        """The `values` in spans from the middle of the span, whose ends are -0.5 and 0.5."""
        return (self.values - self.low) / (self.high - self.low) - 0.5

    @property
    def upper_half(self) -> Bools:
        """Mark the persons above the mean, for the tables and plots that need two groups."""
        return (self.positions > self.positions[self.level].mean())[self.level]

    def extremes(self, responses: Responses) -> tuple[Ints, Ints]:
        """Return the lowest and the highest level at which each item was answered, (items,)."""
        scores, top = responses.stored_scores, len(self.values) - 1
        lowest, highest = np.full(scores.shape[1], top), np.zeros(scores.shape[1], dtype=int)
        for rows, block in blocks(scores):
            met, level = block >= 0, self.level[rows, None].astype(np.int8)
            lowest = np.minimum(lowest, top - (met * (top - level)).max(axis=0))
            highest = np.maximum(highest, (met * level).max(axis=0))
        return lowest, highest

    def lines(self) -> list[str]:
        """Describe the covariate and the span for a summary."""
        bands = f", in {len(self.values)} narrow bands" if self.banded else ""
        return [
            f"Along {self.name}{bands} ({len(self.level):,} persons).",
            f"Estimates and grades are for a rise from {self.low:.6g} to {self.high:.6g} "
            f"({self.origin}).",
        ]


def _numbers(name: str, column: pd.Series) -> Floats:
    refuse_stray_text(column.rename(name), "person")
    if not pd.api.types.is_numeric_dtype(column):
        raise DataError(
            f"along= needs numbers, and {name!r} holds {listing(column.unique())}. Convert it to "
            f"numbers, or compare its groups with group={name!r} and a reference."
        )
    numbers = column.to_numpy(float)
    if np.isinf(numbers).any():
        raise DataError(f"{name!r} has infinite values. Make them missing.")
    return numbers


def _span(name: str, values: Floats, totals: Floats, span: Span) -> tuple[float, float, str]:
    if span is None:
        # Each end is counted from its own side, so that reversing the covariate reverses the span.
        tail = (_TAIL + 1e-12) * totals.sum()
        low = values[np.searchsorted(np.cumsum(totals), tail)]
        high = values[::-1][np.searchsorted(np.cumsum(totals[::-1]), tail)]
        if low < high:
            return float(low), float(high), "the 10th to the 90th percentile"
        return float(values[0]), float(values[-1]), "the whole range"
    ends = list(span) if isinstance(span, tuple | list | np.ndarray) else [span]
    numeric = all(isinstance(end, Real) and not isinstance(end, bool) for end in ends)
    if numeric and len(ends) == 1:
        mean = float(np.average(values, weights=totals))
        ends = [mean - ends[0] / 2, mean + ends[0] / 2]
    if not (numeric and len(ends) == 2 and np.isfinite(ends).all() and ends[0] < ends[1]):
        raise OptionError(
            f"span= takes a lower and a higher value of {name!r}, or a width above zero; "
            f"got {span!r}."
        )
    if ends[1] <= values[0] or ends[0] >= values[-1]:
        raise OptionError(
            f"The span from {ends[0]:g} to {ends[1]:g} lies outside the data, where {name!r} runs "
            f"from {values[0]:g} to {values[-1]:g}. Give span= in the unit of that column."
        )
    return float(ends[0]), float(ends[1]), "as asked"


def _bands(values: Floats, totals: Floats) -> Ints:
    """Number bands of the sorted `values` that are both narrow and thinly populated.

    They are the same whatever the covariate's origin, unit and direction.
    """
    share = (np.cumsum(totals) - totals / 2) / totals.sum()
    distance = (values - values[0]) / (values[-1] - values[0])
    steps = np.rint(np.round(_STEPS * (share + distance - 1), 8))
    return np.unique(steps, return_inverse=True)[1]
