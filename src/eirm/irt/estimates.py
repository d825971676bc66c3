"""The items' a, b and c, and their differences between groups, with errors by the delta method."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, Self

import numpy as np
from scipy import special

from eirm.arrays import Bools, Floats, Ints
from eirm.inference.estimates import Estimates
from eirm.model.predictors import STEEPEST
from eirm.model.presets import ParameterLayout
from eirm.model.presets.definition import GUESSING, LOCATIONS, SLOPE
from eirm.numerics.structured import CovarianceMatrix

#: Below this slope, in logits per SD of ability, b means little.
_WEAK_SLOPE = 0.2
#: A curve is at chance if it has risen by less than this at four SDs from the mean.
_NO_RISE = 1e-4


@dataclass(frozen=True, eq=False)
class Linearized:
    """Functions of the parameters, each of which depends on a few of them.

    Attributes
    ----------
    value : (...)
    index, gradient : (..., terms)
        The positions of those parameters, -1 for none, and the derivatives in them.
    """

    value: Floats
    index: Ints
    gradient: Floats

    def at(self, *place: int | slice) -> "Linearized":
        """Keep some of the functions, by a place on the first axes."""
        return Linearized(self.value[place], self.index[place], self.gradient[place])

    def reference_minus_focal(self) -> "Linearized":
        """Take the first group, on the first axis, minus each of the others."""
        index = np.broadcast_arrays(self.index[:1], self.index[1:])
        gradient = np.broadcast_arrays(self.gradient[:1], -self.gradient[1:])
        value = self.value[:1] - self.value[1:]
        return Linearized(value, np.concatenate(index, -1), np.concatenate(gradient, -1))


@dataclass(frozen=True, eq=False)
class ItemEstimates:
    """An item response model's parameters and their covariance.

    `undetermined` marks those along which the likelihood is flat. Those `at_bound` are taken as
    known, so their rows of `covariance` are zero.
    """

    layout: ParameterLayout
    point: Floats
    covariance: CovarianceMatrix
    at_bound: Bools
    undetermined: Bools

    @classmethod
    def of(cls, layout: ParameterLayout, estimates: Estimates) -> Self:
        """Take a fit's estimates. An item that is a step keeps the place where it was fitted."""
        point, (low, high) = estimates.values, layout.bounds
        undetermined = np.abs(estimates.directions).max(axis=1, initial=0) > 0
        slopes = np.abs(layout.item_values(point)[:, [SLOPE]])
        of_steps = layout.item_index[(slopes == STEEPEST) & (layout.item_index >= 0)]
        undetermined[of_steps] = False
        return cls(
            layout, point, estimates.covariance, (point <= low) | (point >= high), undetermined
        )

    @property
    def without_spread(self) -> Bools:
        """The groups whose SD of ability is estimated as zero."""
        return np.append(self.at_bound & (self.point < 1), False)[self.layout.ability_index[:, 1]]

    @cached_property
    def values(self) -> Floats:
        """Each group's item slots (groups, slots, items)."""
        return self.layout.item_values(self.point)

    def parameter(self, name: Literal["slope", "c"]) -> Linearized:
        """Return each slope or guessing (groups, items)."""
        slot = SLOPE if name == "slope" else GUESSING
        index = self.layout.item_index[:, slot, :, None]
        return Linearized(self.values[:, slot], index, np.ones(index.shape))

    def locations(self, name: Literal["b", "intercept"]) -> Linearized:
        """Return each step's b or intercept (groups, items, steps)."""
        layout = self.layout
        slope, location = self.values[:, SLOPE, :, None], self.values[:, LOCATIONS].mT
        slope = np.broadcast_to(slope, location.shape)
        by_b = layout.by_difficulty[:, None]
        own = location, np.zeros_like(slope), np.ones_like(slope)
        if name == "b":
            slope = np.where(slope == 0, np.nan, slope)
            terms = np.where(by_b, own, (-location / slope, location / slope**2, -1 / slope))
        else:
            terms = np.where(by_b, (-slope * location, -location, -slope), own)
        both = layout.item_index[:, SLOPE, :, None], layout.item_index[:, LOCATIONS].mT
        index = np.stack(np.broadcast_arrays(*both), axis=-1)
        return Linearized(terms[0], index, np.moveaxis(terms[1:], 0, -1))

    def mean_location(
        self, name: Literal["b", "intercept"], counted: Bools | None = None
    ) -> Linearized:
        """Average each item's b or intercept over its steps, or those `counted` (items, steps)."""
        by_step = self.locations(name)
        value, index, gradient = by_step.value, by_step.index, by_step.gradient
        counted = self.layout.model.has_step.T if counted is None else counted
        shares, shape = counted / counted.sum(axis=1, keepdims=True), (*value.shape[:2], -1)
        gradient = (gradient * shares[..., None]).reshape(shape)
        return Linearized((value * shares).sum(axis=-1), index.reshape(shape), gradient)

    def abilities(self) -> Linearized:
        """Return each group's mean and SD (groups, 2)."""
        index = self.layout.ability_index[..., None]
        return Linearized(self.layout.ability_values(self.point), index, np.ones(index.shape))

    def with_error(self, functions: Linearized) -> tuple[Floats, Floats]:
        """Return values, NaN if undetermined, and errors, NaN if nothing in them was estimated."""
        value, index, gradient = functions.value, functions.index, functions.gradient
        if not len(self.point):
            return value, np.full_like(value, np.nan)
        gradient = np.where(index >= 0, gradient, 0)
        covariance = self.covariance[index[..., None], index[..., None, :]]
        variance = np.einsum("...k,...kl,...l->...", gradient, covariance, gradient)
        unknown = (self.undetermined[index] & (gradient != 0)).any(axis=-1)
        se = np.sqrt(np.where(unknown | (variance <= 1e-20), np.nan, variance))
        return np.where(unknown, np.nan, value), se

    @cached_property
    def standard_slopes(self) -> Floats:
        """The slopes per SD of each group's abilities (groups, items)."""
        return self.values[:, SLOPE] * self.layout.ability_values(self.point)[:, [1]]

    @cached_property
    def at_chance(self) -> Bools:
        """The curves that stay on their lower asymptote in every group that shares them."""
        mean = self.layout.ability_values(self.point)[:, [0]]
        at_mean = self.locations("intercept").value[..., 0] + self.values[:, SLOPE] * mean
        flat = special.expit(4 * np.abs(self.standard_slopes) + at_mean) < _NO_RISE
        flat &= self.values[:, GUESSING] > 0
        location = self.layout.item_index[:, LOCATIONS][:, 0]
        return (location >= 0) & ~np.isin(location, location[~flat])

    @property
    def nearly_flat(self) -> Bools:
        """The estimated slopes so near zero that b means little (groups, items)."""
        estimated = self.layout.item_index[:, SLOPE] >= 0
        return estimated & (np.abs(self.standard_slopes) < _WEAK_SLOPE)

    def step_limits(self) -> Floats:
        """Return what a category that was never given adds to a b (groups, items, steps).

        That is an infinity, or NaN between two such partial credit categories, or else zero.
        """
        model = self.layout.model
        given = model.pooled_given
        ordered = np.array([family.ordered_predictors for family in model.families])
        below = np.where(ordered, given.cumsum(axis=1) > 0, given)[:, :-1]
        above = np.where(ordered, given[:, ::-1].cumsum(axis=1)[:, ::-1] > 0, given)[:, 1:]
        limits = np.select([below & above, below, above], [0, np.inf, -np.inf], np.nan)
        direction = np.where(self.values[:, [SLOPE]] < 0, -1, 1)
        return np.where(model.has_step & ~model.has_finite_b, limits * direction, 0).mT
