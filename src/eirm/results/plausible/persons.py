"""The persons to draw for: their rows, and how each effect loads on what a person owns."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np

from eirm.arrays import Floats, Ints
from eirm.formula import Grouping
from eirm.likelihood.protocol import Moments
from eirm.model.data import ModelData
from eirm.model.extended.recipes import with_predictors
from eirm.model.sample import Sample
from eirm.numerics.codes import example_rows
from eirm.results.fitted import FittedModel, LevelEffects
from eirm.results.plausible.chains import PersonPosteriors, PersonRun
from eirm.results.row_predictors import level_places
from eirm.results.scoring.abilities import other_shifts
from eirm.results.scoring.curves import TypeCurves
from eirm.results.scoring.posteriors import explained_by_effect, single_prior, to_effects

_ENTRIES_A_RUN = 60_000


@dataclass(frozen=True, eq=False)
class SharedDraw:
    """One value of everything that persons share, and the curves that it gives their rows."""

    model: FittedModel
    curves: TypeCurves


@dataclass(frozen=True, eq=False)
class PersonsToDraw:
    """Some data, with a row for each response.

    Attributes
    ----------
    data
        With named predictors, even if the model is a GLMM.
    slots
        For each factor whose effects persons own, each row's number among its person's levels,
        or -1. A new school counts as owned, since nothing else is known of it.
    estimates
        The fitted coefficients.
    """

    data: ModelData
    sample: Sample
    slots: Mapping[str, Ints]
    estimates: Floats

    @classmethod
    def of(cls, model: FittedModel, data: ModelData) -> Self:
        """Lay out the fitted persons, or new ones."""
        data = with_predictors(data)
        sample, slots = data.observed.long().sample(), {}
        person = sample.design.person
        for grouping in sample.design.groupings[1:]:
            shared = model.shared_effects.get(grouping.name)
            if shared is None:
                slots[grouping.name] = _number_within(grouping.index, person)
            elif (new := level_places(grouping, shared) < 0).any():
                slots[grouping.name] = np.where(new[grouping.index], 0, -1)
        return cls(data, sample, slots, model.estimates.values)

    def under(self, model: FittedModel, effects: Mapping[str, LevelEffects]) -> SharedDraw:
        """Work out the curves under some parameters and shared effects."""
        curves = TypeCurves.of(model, self.data, other_shifts(self.data.design, effects))
        curves = replace(curves, intercept=curves.intercept - self._product(model)[curves.source])
        if any(family.ordered_predictors for family in curves.families):
            # Thresholds that are drawn from a normal distribution may cross.
            ordered = np.array([family.ordered_predictors for family in curves.families])
            falling = -np.sort(-curves.intercept, axis=0)
            curves = replace(
                curves, intercept=np.where(ordered[curves.kind], falling, curves.intercept)
            )
        return SharedDraw(model, curves)

    def runs(self) -> Iterator[Ints]:
        """Yield the rows of a few persons at a time, so that their arithmetic stays in cache."""
        person = self.sample.design.person
        order = np.argsort(person, kind="stable")
        size = max(_ENTRIES_A_RUN // len(self.sample.y), 1)
        sorted_persons = person[order]
        starts = np.unique(np.searchsorted(sorted_persons, sorted_persons[::size]))
        for first, last in pairwise([*starts, len(order)]):
            yield order[first:last]

    def posteriors(self, parameters: SharedDraw, rows: Ints) -> PersonPosteriors:
        """Return the posteriors of the consecutive persons whose `rows` these are."""
        curves, sample, variances = parameters.curves, self.sample, parameters.model.variances
        design, person = sample.design, sample.design.person[rows]
        own_types, pattern = design.types.index[rows], curves.observed.pattern[person]
        is_split = len(design.groupings) > 1
        types = curves.observed.design.types.index[rows] if is_split else own_types
        slope, (persons, *others) = curves.slope[types], design.groupings
        loadings = [
            (persons.matrix @ variances[persons.name].factor).T[:, own_types]
            * (slope * curves.spread[pattern])
        ]
        for grouping in others:
            if grouping.name in self.slots:
                own = (grouping.matrix @ variances[grouping.name].factor).T[:, own_types]
                own = own * slope if self._is_ability(grouping) else own
                slot = self.slots[grouping.name][rows]
                loadings += [own * (slot == k) for k in range(self._n_slots[grouping.name])]
        base = curves.intercept[:, types] + slope * curves.mean[pattern]
        run = PersonRun(person - person[0], sample.y[:, rows], sample.trials[rows])
        return PersonPosteriors(run, curves, types, base, np.vstack(loadings))

    def abilities(self, parameters: SharedDraw, u: Floats, rng: np.random.Generator) -> Floats:
        """Turn standard effects (dimensions, persons) into abilities: (persons,) if one each."""
        model, curves, design = parameters.model, parameters.curves, self.sample.design
        persons, pattern = design.groupings[0], curves.observed.pattern
        component = model.variances[persons.name]
        own = u[: component.factor.shape[1]].T
        added = self._of_new_levels(model, u[own.shape[1] :]) + self._infinite_means(model)
        spread = curves.spread[pattern]
        if prior := single_prior(curves, component):
            z = persons.matrix[design.types.index[self._example]]
            return np.asarray(
                prior[0][pattern] + added + spread * (z @ component.factor * own).sum(axis=1)
            )
        certain = Moments(own, np.zeros((len(own), own.shape[1], own.shape[1])))
        effects, unmet = to_effects(certain, component, persons, design.types.index)
        if unmet.any():
            effects = effects + normal_draws(unmet, 1, rng)[0]
        share = np.linalg.lstsq(persons.matrix, np.ones(len(persons.matrix)))[0]
        shifted = (np.abs(share) > 1e-9) & np.allclose(persons.matrix @ share, 1)
        effects = spread[:, None] * effects + explained_by_effect(curves)
        effects[:, shifted] += np.outer(added, share[shifted])
        return np.asarray(effects)

    @cached_property
    def _example(self) -> Ints:
        return example_rows(self.sample.design.person, len(self.sample.weights))

    @cached_property
    def _n_slots(self) -> dict[str, int]:
        return {name: int(slots.max()) + 1 for name, slots in self.slots.items()}

    def _product(self, model: FittedModel) -> Floats:
        """Return each row type's change in slope times the change in the mean ability.

        The estimates are close to normal where the persons are. An origin far from them, as with
        a year of birth for a covariate, would add this product of two errors to every easiness.
        """
        predictors, drawn = self.data.predictors, model.estimates.values
        assert predictors is not None
        slope, mean = (
            own.values(drawn) - own.values(self.estimates)
            for own in (predictors.discrimination, predictors.mean)
        )
        return slope * mean.mean()

    def _is_ability(self, grouping: Grouping) -> bool:
        return "ability" in self.data.roles.effects[grouping.name]

    def _of_new_levels(self, model: FittedModel, u: Floats) -> Floats:
        """Return what the effect of a new school adds to each ability."""
        design, added = self.sample.design, np.zeros(len(self._example))
        for grouping in design.groupings[1:]:
            if grouping.name not in self.slots:
                continue
            factor = model.variances[grouping.name].factor
            own, u = np.split(u, [factor.shape[1] * self._n_slots[grouping.name]])
            if grouping.name in model.shared_effects and self._is_ability(grouping):
                z = grouping.matrix[design.types.index[self._example]]
                is_new = self.slots[grouping.name][self._example] == 0
                added += is_new * (z @ factor * own.T).sum(axis=1)
        return added

    def _infinite_means(self, model: FittedModel) -> Floats:
        """Return NaN for a group whose responses are all right or all wrong, and else 0."""
        assert self.data.predictors is not None
        moves = self.data.predictors.mean.matrix @ model.estimates.directions
        finite = model.estimates.limits(moves) == 0
        return np.where(finite, 0.0, np.nan)[self.sample.design.persons.index]


def normal_draws(covariances: Floats, n: int, rng: np.random.Generator) -> Floats:
    """Draw (n, ..., k) from centred normal distributions (..., k, k), which may be singular."""
    scale = np.sqrt(np.maximum(np.einsum("...jj->...j", covariances), 0))
    unit = np.where(scale > 0, scale, 1)
    values, vectors = np.linalg.eigh(covariances / unit[..., None] / unit[..., None, :])
    standard = np.sqrt(np.maximum(values, 0)) * rng.standard_normal((n, *values.shape))
    return np.asarray(scale * np.einsum("...ij,...j->...i", vectors, standard))


def _number_within(level: Ints, person: Ints) -> Ints:
    """Number each person's levels from 0."""
    pairs, number = np.unique(person * (np.int64(level.max()) + 1) + level, return_inverse=True)
    owner = pairs // (np.int64(level.max()) + 1)
    return np.asarray((np.arange(len(pairs)) - np.searchsorted(owner, owner))[number])
