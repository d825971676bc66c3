"""Number an item response model's free parameters, and express its predictors in them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from eirm.arrays import Bools, Floats, Ints
from eirm.errors import NotIdentifiedError
from eirm.families.base import ABSENT, CERTAIN
from eirm.model.extended.state import HeldValues
from eirm.model.parameters import ParameterMap
from eirm.model.predictors import (
    HIGHEST_GUESSING,
    LEAST_GUESSING,
    LEAST_SLOPE,
    STEEPEST,
    Predictor,
    Predictors,
)
from eirm.model.presets.definition import GUESSING, LOCATIONS, SLOPE, A, B, C, ItemResponseModel
from eirm.model.priors import LogPrior
from eirm.model.steps import inner_gaps

#: The name of the persons' grouping factor.
PERSON = "person"
_FARTHEST = 60.0
#: At an SD of exactly zero, the gradient could not lead away.
_SD_RANGE = (1e-4, 30.0)


@dataclass(frozen=True, eq=False)
class ParameterLayout:
    """Every group's item slots, and its mean and SD, in terms of the model's parameters.

    The row types are the items within each group: type ``group * items + item``.

    Attributes
    ----------
    item_index : (groups, slots, items)
    ability_index : (groups, 2)
        The position of each slot, and of each mean and SD, among the parameters; -1 if it is fixed.
    by_difficulty : (items,)
        Whether an item's locations are b. Otherwise they are the intercepts -ab, which are better
        behaved where a is near zero, but cannot hold b equal while a differs.
    is_centred
        Whether the groups' scales are tied by equal mean b, as no anchor does it.
    """

    model: ItemResponseModel
    item_index: Ints
    ability_index: Ints
    by_difficulty: Bools
    is_centred: bool

    @classmethod
    def of(cls, model: ItemResponseModel) -> Self:
        """Lay out a model. The reference group is standard normal unless fixed values say more."""
        used, split = model.used, model.split
        known = ~model.estimated & used.any(axis=0)
        anchors = ~split[B] & ((used.sum(axis=0) > 1) | known[B])
        is_centred = len(used) > 1 and not anchors.any()
        if is_centred and not (~split[A] & used.all(axis=0)).any():
            raise NotIdentifiedError(
                "No item that the groups share ties their scales together. Name some items that "
                'all groups answered in anchor=, or free only b with free="b".'
            )
        by_difficulty = model.has_finite_b | (split[A] & ~split[B]) | is_centred
        item_index = _number_item_slots(model)
        known_b = model.fixed[LOCATIONS][model.has_step & known[B]]
        free = np.ones((2, len(used)), bool)
        free[:, 0] = len(known_b) > 0, known[A].any() or len(set(known_b)) > 1
        numbers = item_index.max() + np.cumsum(free).reshape(free.shape)
        return cls(model, item_index, np.where(free, numbers, -1).T, by_difficulty, is_centred)

    @cached_property
    def size(self) -> int:
        """The number of parameters."""
        return int(max(self.item_index.max(), self.ability_index.max())) + 1

    @cached_property
    def has_curve(self) -> Bools:
        """Which items have a slope and locations, fixed or estimated (groups, items)."""
        has_value = (self.item_index >= 0) | ~np.isnan(self.model.fixed)
        return np.asarray(has_value[:, SLOPE] & has_value[:, LOCATIONS][:, 0])

    @property
    def n_merged(self) -> int:
        """The number of thresholds that were made one with a neighbour, for an unused score."""
        index = self.item_index[:, LOCATIONS]
        return int(((index[:, 1:] == index[:, :-1]) & (index[:, 1:] >= 0)).sum())

    def item_values(self, point: Floats) -> Floats:
        """Return each group's item slots (groups, slots, items)."""
        estimates = np.append(point, 0.0)[self.item_index]
        return np.where(self.item_index >= 0, estimates, np.nan_to_num(self.model.fixed))

    def ability_values(self, point: Floats) -> Floats:
        """Return each group's mean and SD (groups, 2)."""
        estimates = np.append(point, 0.0)[self.ability_index]
        return np.where(self.ability_index >= 0, estimates, [0.0, 1.0])

    def gather(self, items: Floats, abilities: Floats) -> Floats:
        """Read the parameters from `item_values` and `ability_values`, or what broadcasts to them.

        A shared parameter is taken from the last group.
        """
        point = np.empty(self.size, np.result_type(items, abilities))
        for index, values in ((self.item_index, items), (self.ability_index, abilities)):
            point[index[index >= 0]] = np.broadcast_to(values, index.shape)[index >= 0]
        return point

    def restate(self, other: "ParameterLayout", point: Floats) -> Floats:
        """Return the parameters that give the curves of another layout's `point`."""
        values = other.item_values(point)
        slope = values[:, [SLOPE]]
        to_intercept = other.by_difficulty & ~self.by_difficulty
        to_b = self.by_difficulty & ~other.by_difficulty & (slope != 0)
        values[:, LOCATIONS] *= np.where(to_intercept, -slope, 1) / np.where(to_b, -slope, 1)
        return self.gather(values, other.ability_values(point))

    def positions(self, item: int) -> Ints:
        """Return the positions of an item's parameters."""
        index = self.item_index[..., item]
        return np.unique(index[index >= 0])

    @cached_property
    def labels(self) -> pd.Index:
        """Name the parameters as in "slope[item1]", "b[item1, F]", "b2[essay]" and "mean[F]"."""
        model, labels = self.model, np.empty(self.size, dtype=object)
        n_slots, split = len(model.fixed), _slot_rows(model.split, len(model.fixed))
        places = np.argwhere(self.item_index >= 0)
        positions, first = np.unique(self.item_index[self.item_index >= 0], return_index=True)
        items, groups = model.items.tolist(), model.groups.tolist()
        for position, (group, slot, item) in zip(positions, places[first].tolist(), strict=True):
            if slot == SLOPE:
                name = "slope"
            elif slot == n_slots - 1:
                name = "c"
            else:
                name = "b" if self.by_difficulty[item] else "intercept"
                name += str(slot) if model.steps[item] > 1 else ""
            owner = f"{items[item]}, {groups[group]}" if split[slot, item] else items[item]
            labels[position] = f"{name}[{owner}]"
        for group, column in np.argwhere(self.ability_index >= 0):
            labels[self.ability_index[group, column]] = f"{('mean', 'sd')[column]}[{groups[group]}]"
        return pd.Index(labels, dtype=object)

    @cached_property
    def bounds(self) -> tuple[Floats, Floats]:
        """The lowest and the highest value of each parameter."""
        model, priors = self.model, self.model.priors
        low, high = np.full(model.fixed.shape, -_FARTHEST), np.full(model.fixed.shape, _FARTHEST)
        low[SLOPE] = np.where(model.has_priors & bool(priors.a), LEAST_SLOPE, -STEEPEST)
        low[GUESSING] = LEAST_GUESSING if priors.c else 0
        high[SLOPE], high[GUESSING] = STEEPEST, HIGHEST_GUESSING
        lowest, highest = np.array([(-_FARTHEST, _FARTHEST), _SD_RANGE]).T
        return self.gather(low, lowest), self.gather(high, highest)

    @cached_property
    def predictors(self) -> Predictors:
        """The predictors, on the row types and with a person row for each group."""
        model, index = self.model, self.item_index
        fixed = np.broadcast_to(np.nan_to_num(model.fixed), index.shape)
        by_step, known = index[:, LOCATIONS].swapaxes(0, 1), fixed[:, LOCATIONS].swapaxes(0, 1)
        b = self._predictor(np.where(self.by_difficulty, by_step, -1), known)
        guessed = (model.fixed[GUESSING] != 0).any()
        return Predictors(
            easiness=self._predictor(np.where(self.by_difficulty, -1, by_step), self._limits()),
            shift=Predictor(-b.matrix, -b.offset),
            discrimination=self._predictor(index[:, SLOPE], fixed[:, SLOPE]),
            guessing=self._predictor(index[:, GUESSING], fixed[:, GUESSING]) if guessed else None,
            mean=self._predictor(self.ability_index[:, 0], 0.0),
            spread=self._predictor(self.ability_index[:, 1], 1.0),
        )

    @property
    def type_steps(self) -> Ints:
        """The steps of each row type; none where it has no curve to fit or to score with."""
        return (self.has_curve * self.model.steps).ravel()

    def log_prior(self, predictors: Predictors | None = None) -> LogPrior:
        """Apply the model's priors to its `predictors`, or to the same under constraints."""
        model, predictors = self.model, predictors or self.predictors
        item = np.tile(np.arange(len(model.items)), len(model.groups))
        return model.priors.bind(predictors, item, self.type_steps)

    @cached_property
    def held(self) -> HeldValues:
        """What sets the origin and the unit of ability, and any constraints that go with it."""
        model, (mean, sd) = self.model, self.ability_index[0]
        where = f" in group {model.groups[0]}" if model.group_by else ""
        origin = f"a mean ability of 0{where}" if mean < 0 else "the fixed b"
        unit = f"an ability SD of 1{where}"
        if sd >= 0:
            unit = "the fixed b" if model.estimated[A].all() else "the fixed a"
        coefficients = None
        if self.is_centred:
            origin += ", and the same mean b in each group"
            contrasts = self._centring()
            free = ParameterMap.identity(self.size)
            coefficients = free.constrained_by(contrasts, np.zeros(len(contrasts)))
        return HeldValues(coefficients, {(PERSON, 0): 1.0}, origin=origin, unit=unit)

    def _centring(self) -> Floats:
        """Contrast each focal group's b with the reference group's, over the items of both."""
        model, index = self.model, self.item_index[:, LOCATIONS]
        counted = (model.centred & model.used)[:, None] & model.has_step
        contrasts = np.zeros((len(index) - 1, self.size))
        for focal, contrast in enumerate(contrasts, start=1):
            both = counted[0] & counted[focal]
            np.add.at(contrast, index[0, both], 1)
            np.add.at(contrast, index[focal, both], -1)
        return contrasts

    def _limits(self) -> Floats:
        """Return the easiness (steps, groups, items) of the steps that have no parameter for it.

        An item that was always answered alike is certain to be, and one never answered is unknown.
        """
        model = self.model
        steps = np.arange(len(model.has_step))[:, None, None]
        limits = np.where(steps < model.pooled_given.argmax(axis=1), CERTAIN, ABSENT)
        limits = np.where(model.pooled_given.any(axis=1), limits, np.nan)
        return np.where(model.has_step[:, None], np.where(self.has_curve, 0.0, limits), ABSENT)

    def _predictor(self, index: Ints, fixed: Floats | float) -> Predictor:
        values = np.broadcast_to(fixed, index.shape).ravel()
        ties = ParameterMap.from_index(index.ravel(), values, self.size)
        return Predictor(ties.matrix, ties.offset)


def _slot_rows(by_parameter: Bools, n_slots: int) -> Bools:
    """Repeat the rows of a, b and c (3, items) for the slots."""
    return by_parameter[[A, *[B] * (n_slots - 2), C]]


def _number_item_slots(model: ItemResponseModel) -> Ints:
    """Number the free slots: all slopes, then all locations, then guessing, each by item."""
    n_groups, (n_slots, n_items) = len(model.groups), model.fixed.shape
    split, used = _slot_rows(model.split, n_slots), model.used[:, None]
    free = np.isnan(model.fixed) & np.where(split, used, used.any(axis=0))
    free[:, LOCATIONS] &= model.has_step
    step = np.zeros(free.shape, int)
    step[:, LOCATIONS] = _distinct_steps(model)
    parameter = _slot_rows(np.array([[A], [B], [C]]), n_slots)
    group = np.arange(n_groups)[:, None, None] * split
    key = ((parameter * n_items + np.arange(n_items)) * n_slots + step) * n_groups + group
    index = np.full(free.shape, -1)
    index[free] = np.unique(key[free], return_inverse=True)[1]
    return index


def _distinct_steps(model: ItemResponseModel) -> Ints:
    """Number each item's locations (groups, steps, items).

    Where a group has graded thresholds of its own and skipped a category, the likelihood is
    highest with the two around it equal, so they are one parameter.
    """
    ordered = np.array([family.ordered_predictors for family in model.families])
    skipped = ordered & inner_gaps(model.pooled_given)
    return np.cumsum(~skipped[:, :-1], axis=1)
