"""Some persons' rows, and how each loads on the effects that the person owns."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np

from eirm.arrays import Bools, Floats, Ints
from eirm.formula import Grouping
from eirm.likelihood.protocol import Moments
from eirm.model.data import ModelData
from eirm.model.extended.recipes import with_predictors
from eirm.model.sample import Sample
from eirm.numerics.codes import example_rows
from eirm.results.fitted import FittedModel
from eirm.results.row_predictors import check_one_shift, level_places
from eirm.results.scoring.curves import TypeCurves
from eirm.results.scoring.dimensions import on_abilities
from eirm.results.scoring.joint import PersonPosteriors, PersonRun
from eirm.results.scoring.posteriors import single_prior, to_effects

_ENTRIES_A_RUN = 60_000


@dataclass(frozen=True, eq=False)
class PersonRows:
    """The fitted persons, or new ones.

    Attributes
    ----------
    data
        With named predictors, even if the model is a GLMM.
    slots
        For each factor whose effects persons own, each row's number among its person's levels,
        or -1. A new school or rater counts as owned, since nothing else is known of it.
    """

    data: ModelData
    slots: Mapping[str, Ints]

    @classmethod
    def of(cls, model: FittedModel, data: ModelData) -> Self:
        """Find the effects that must be integrated out for each person."""
        data, slots = with_predictors(data), {}
        for grouping in data.design.groupings[1:]:
            owned = np.ones(len(grouping.index), dtype=bool)
            if grouping.name in model.shared_effects:
                new = level_places(grouping, model.shared_effects[grouping.name]) < 0
                owned = new[grouping.index]
            if owned.any():
                check_one_shift(grouping)
                own = slots[grouping.name] = np.full(len(owned), -1)
                own[owned] = _number_within(grouping.index[owned], data.design.person[owned])
        return cls(data, slots)

    @cached_property
    def sample(self) -> Sample:
        """A row for each response."""
        return self.data.observed.long().sample()

    def runs(self, nodes: int = 1) -> Iterator[Ints]:
        """Yield the rows of a few persons at a time: fewer, if each is held at many `nodes`."""
        person = self.sample.design.person
        order = np.argsort(person, kind="stable")
        size = max(_ENTRIES_A_RUN // (len(self.sample.y) * nodes), 1)
        sorted_persons = person[order]
        starts = np.unique(np.searchsorted(sorted_persons, sorted_persons[::size]))
        for first, last in pairwise([*starts, len(order)]):
            yield order[first:last]

    def owned_loadings(self, model: FittedModel, curves: TypeCurves) -> dict[str, Floats]:
        """Return (row types, dimensions) what the standard effects in `slots` add to eta."""
        loadings: dict[str, Floats] = {}
        for grouping in curves.observed.design.groupings[1:]:
            if grouping.name in self.slots:
                inside = np.array(model.roles.effects[grouping.name]) == "ability"
                z = grouping.matrix * np.where(inside, self._slopes(model, curves)[:, None], 1)
                loadings[grouping.name] = z @ model.variances[grouping.name].factor
        return loadings

    def posteriors(self, model: FittedModel, curves: TypeCurves, rows: Ints) -> PersonPosteriors:
        """Return the posteriors of the consecutive persons whose `rows` these are."""
        sample, design = self.sample, curves.observed.design
        person, persons = sample.design.person[rows], design.groupings[0]
        types = (design if len(design.groupings) > 1 else sample.design).types.index[rows]
        slope, pattern = curves.slope[types], curves.observed.pattern[person]
        own: Floats = (persons.matrix @ model.variances[persons.name].factor).T[:, types]
        loadings = [own * (slope * curves.spread[pattern])]
        for name, by_type in self.owned_loadings(model, curves).items():
            slot, own = self.slots[name][rows], by_type.T[:, types]
            loadings += [own * (slot == k) for k in range(self._n_slots[name])]
        base = curves.intercept[:, types] + slope * curves.mean[pattern]
        run = PersonRun(person - person[0], sample.y[:, rows], sample.trials[rows])
        return PersonPosteriors(run, curves, types, base, np.vstack(loadings))

    def n_dimensions(self, model: FittedModel) -> int:
        """Count the standard effects of a person who owns the most."""
        counts = {self.data.design.groupings[0].name: 1, **self._n_slots}
        return sum(n * model.variances[name].factor.shape[1] for name, n in counts.items())

    def deviations(self, model: FittedModel, curves: TypeCurves, u: Moments) -> Moments:
        """Turn the moments of the standard effects into those of abilities about their prior mean.

        The result has one dimension if the persons have one ability.
        """
        design, pattern = curves.observed.design, curves.observed.pattern
        persons, spread = design.groupings[0], curves.spread[pattern]
        component = model.variances[persons.name]
        types = design.types.index[example_rows(design.person, len(curves.mean))][pattern]
        width = component.factor.shape[1]
        unmet: Floats = np.zeros((1, 1, 1))
        if self.has_one_ability(model, curves):
            weights = (persons.matrix @ component.factor)[types, None]
        else:
            # The map from u to the effects is linear: its columns are the unit vectors' images.
            no_variance, images = np.zeros((len(pattern), width, width)), []
            for unit in np.eye(width):
                at_unit = Moments(np.tile(unit, (len(pattern), 1)), no_variance)
                image, unmet = to_effects(at_unit, component, *self._persons_by_type)
                images.append(image)
            weights = np.stack(images, axis=2)
        parts: list[Floats] = [weights * spread[:, None, None]]
        parts += [self._of_new_levels(model, curves, name) for name in self.slots]
        weights = np.concatenate(parts, axis=2)
        covariance = weights @ u.covariance @ weights.mT + unmet * spread[:, None, None] ** 2
        return Moments((weights @ u.mean[..., None])[..., 0], covariance)

    def has_one_ability(self, model: FittedModel, curves: TypeCurves) -> bool:
        """Tell whether one number for each person holds all their ability terms and effects."""
        component = model.variances[self.data.design.groupings[0].name]
        return not model.roles.is_multidimensional and single_prior(curves, component) is not None

    def has_no_mean(self, model: FittedModel) -> Bools:
        """Mark the persons of a group whose responses are all right, or all wrong."""
        assert self.data.predictors is not None
        moves = self.data.predictors.mean.matrix @ model.estimates.directions
        infinite = model.estimates.limits(moves) != 0
        return infinite[self.data.design.persons.index][self.data.observed.pattern]

    @property
    def _persons_by_type(self) -> tuple[Grouping, Ints]:
        return self.sample.design.groupings[0], self.sample.design.types.index

    @cached_property
    def _n_slots(self) -> dict[str, int]:
        return {name: int(slots.max()) + 1 for name, slots in self.slots.items()}

    def _slopes(self, model: FittedModel, curves: TypeCurves) -> Floats:
        """Return the discriminations alone: a known slope is in the other covariates already."""
        assert self.data.predictors is not None
        return self.data.predictors.discrimination.values(model.estimates.values)[curves.source]

    def _of_new_levels(self, model: FittedModel, curves: TypeCurves, name: str) -> Floats:
        """Return (persons, abilities, slots * dimensions) what a new school's effects add."""
        design = curves.observed.design
        z = next(grouping for grouping in design.groupings if grouping.name == name).matrix
        inside = np.array(model.roles.effects[name]) == "ability"
        own = (z * inside @ model.variances[name].factor)[design.types.index]
        columns = np.hstack(
            [own * (self.slots[name] == k)[:, None] for k in range(self._n_slots[name])]
        )
        return on_abilities(model, self.data.design, columns)


def _number_within(level: Ints, person: Ints) -> Ints:
    """Number each person's levels from 0."""
    pairs, number = np.unique(person * (np.int64(level.max()) + 1) + level, return_inverse=True)
    owner = pairs // (np.int64(level.max()) + 1)
    return np.asarray((np.arange(len(pairs)) - np.searchsorted(owner, owner))[number])
