"""Which parameters are free, shared between groups or fixed, and the chain rule through them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from eirm.arrays import Bools, Floats, Ints

SLOPE, LOCATION, GUESSING, MEAN, SD = range(5)


@dataclass(frozen=True, eq=False)
class Layout:
    """A map from the free parameters to every group's slots.

    A group's slots are its slopes, its locations, its guessing values if `kinds` is 3, and then
    the mean and SD of its abilities.

    Attributes
    ----------
    index : (groups, slots)
        Each slot's position among the free parameters, or -1.
    constants : (groups, slots)
        The values of the slots that are not free.
    by_difficulty : (items,)
        Whether an item's location is b. Otherwise it is the intercept -ab, which is better
        behaved where a is near zero, but cannot hold b equal while a differs.
    """

    index: Ints
    constants: Floats
    by_difficulty: Bools

    @classmethod
    def build(cls, fixed: Floats, split: Bools, used: Bools, by_difficulty: Bools) -> Self:
        """Number the free parameters.

        Parameters
        ----------
        fixed : (groups, slots)
            NaN where the value is to be estimated.
        split : (slots,)
            Whether each group has its own value.
        used : (groups, items)
            Whether the group's responses to the item are in the likelihood.
        """
        n_groups, n_slots = fixed.shape
        per_item = np.tile(used, (n_slots - 2) // used.shape[1])
        informed = np.hstack([per_item, np.ones((n_groups, 2), bool)])
        free = np.isnan(fixed) & np.where(split, informed, informed.any(axis=0))
        key = n_groups * np.arange(n_slots) + np.arange(n_groups)[:, None] * split
        index = np.full(fixed.shape, -1)
        index[free] = np.unique(key[free], return_inverse=True)[1]
        return cls(index, np.nan_to_num(fixed), by_difficulty)

    @property
    def n_items(self) -> int:
        """The number of items."""
        return len(self.by_difficulty)

    @property
    def kinds(self) -> int:
        """The number of slots of an item."""
        return (self.index.shape[1] - 2) // self.n_items

    @cached_property
    def size(self) -> int:
        """The number of free parameters."""
        return int(self.index.max()) + 1

    @cached_property
    def kind(self) -> Ints:
        """(size,): which of `SLOPE`, `LOCATION`, `GUESSING`, `MEAN` and `SD` each parameter is."""
        slots = np.append(np.repeat(np.arange(self.kinds), self.n_items), [MEAN, SD])
        return self.gather(np.broadcast_to(slots, self.index.shape))

    @cached_property
    def item(self) -> Ints:
        """(size,): each item parameter's item."""
        slots = np.arange(self.index.shape[1]) % self.n_items
        return self.gather(np.broadcast_to(slots, self.index.shape))

    @cached_property
    def share(self) -> Floats:
        """(size,): the part of its slot's groups that each parameter serves."""
        free = self.index >= 0
        part = free / np.maximum(free.sum(axis=0), 1)
        return np.bincount(self.index[free], part[free], self.size)

    def slots(self, point: Floats) -> Floats:
        """Spread the free parameters over (groups, slots)."""
        return np.where(self.index >= 0, np.append(point, 0.0)[self.index], self.constants)

    def gather(self, slots: Floats) -> Floats:
        """Read the free parameters from (groups, slots)."""
        point = np.empty(self.size, slots.dtype)
        point[self.index[self.index >= 0]] = slots[self.index >= 0]
        return point

    def by_item(self, slots: Floats) -> Floats:
        """View the items' part of (..., slots) as (..., kinds, items)."""
        return slots[..., :-2].reshape(*slots.shape[:-1], self.kinds, self.n_items)

    def curves(self, slots: Floats) -> Floats:
        """Turn one group's slots into slopes, intercepts and guessing (3, items)."""
        curves = np.zeros((3, self.n_items))
        curves[: self.kinds] = self.by_item(slots)
        curves[LOCATION] *= np.where(self.by_difficulty, -curves[SLOPE], 1)
        return curves

    def place(self, other: "Layout", point: Floats) -> Floats:
        """Restate another layout's `point` here. A newly shared value is any group's."""
        slots = other.slots(point)
        slope, location = np.moveaxis(self.by_item(slots), 1, 0)[:2]
        to_intercept, to_b = (
            other.by_difficulty > self.by_difficulty,
            other.by_difficulty < self.by_difficulty,
        )
        location *= np.where(to_intercept, -slope, 1) / np.where(to_b & (slope != 0), -slope, 1)
        return self.gather(slots)

    def one_item(self, item: int, point: Floats) -> tuple[Self, Ints]:
        """Return one item's layout with all else held at `point`, and its parameters' positions."""
        columns = [*range(item, self.kinds * self.n_items, self.n_items), -2, -1]
        index = self.index[:, columns]
        index[:, -2:] = -1
        positions, index[index >= 0] = np.unique(index[index >= 0], return_inverse=True)
        return type(self)(
            index, self.slots(point)[:, columns], self.by_difficulty[[item]]
        ), positions

    def standard_curves(self, slots: Floats) -> Floats:
        """Return one group's curves on the scale where its abilities are standard normal."""
        (slope, intercept, guessing), (mean, sd) = self.curves(slots), slots[-2:]
        return np.array([slope * sd, intercept + slope * mean, guessing])

    def pull(self, slots: Floats, derivatives: Floats) -> Floats:
        """Turn (kinds, items, n) derivatives in the standard curves into (slots, n)."""
        (slope, location), (mean, sd) = self.by_item(slots)[:2, :, None], slots[-2:]
        by_b, (by_slope, by_intercept) = self.by_difficulty[:, None], derivatives[:2]
        return np.vstack(
            [
                sd * by_slope + (mean - by_b * location) * by_intercept,
                np.where(by_b, -slope, 1) * by_intercept,
                *derivatives[2:],
                slope.T @ by_intercept,
                slope.T @ by_slope,
            ]
        )

    def pull_information(self, slots: Floats, information: Floats, gradient: Floats) -> Floats:
        """Turn the information in the standard curves into (slots, slots)."""
        shape, items = (self.kinds, self.n_items, -1), np.arange(self.n_items)
        result = self.pull(slots, self.pull(slots, information.reshape(shape)).T.reshape(shape))
        for other, bend in (
            (-1, gradient[SLOPE]),
            (-2, gradient[LOCATION]),
            (self.n_items + items, -gradient[LOCATION] * self.by_difficulty),
        ):
            result[items, other] -= bend
            result[other, items] -= bend
        return result
