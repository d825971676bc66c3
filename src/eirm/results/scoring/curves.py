"""The fitted curve of each row type, with ability parted from all else by the terms' roles."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse

from eirm.arrays import Bools, Floats, Ints
from eirm.errors import DataError, listing
from eirm.families import Binomial, Family
from eirm.families.base import ABSENT, CERTAIN
from eirm.families.guessing import known_share, with_guessing
from eirm.families.ordinal import category_counts
from eirm.formula import Design
from eirm.model.data import ModelData
from eirm.model.extended.recipes import with_predictors
from eirm.model.observed import Observed
from eirm.model.predictors import Predictor, Predictors
from eirm.model.sample import absent_steps
from eirm.numerics.codes import Codes, distinct_rows, example_rows, value_codes
from eirm.numerics.hashing import generic_values
from eirm.results.fitted import FittedModel, LevelEffects
from eirm.results.row_predictors import level_places, row_effects


@dataclass(frozen=True, eq=False)
class TypeCurves:
    """P(score >= step) = guessing + (1 - guessing) F(intercept + slope * ability).

    Attributes
    ----------
    observed
        The responses, on these row types.
    source : (types,)
        The row type of the data's own design that each came from.
    intercept : (steps, types)
        Infinite for a step that is certain, or that the type does not have.
    slope, guessing : (types,)
    families, kind : (types,)
        The distinct families, and each type's position among them.
    ability_shift : (types,)
        The part of `intercept` / `slope` that is an ability term which varies within persons.
    mean, spread : (persons of the design,)
    """

    observed: Observed
    source: Ints
    intercept: Floats
    slope: Floats
    guessing: Floats
    families: tuple[Family, ...]
    kind: Ints
    ability_shift: Floats
    mean: Floats
    spread: Floats

    @classmethod
    def of(cls, model: FittedModel, data: ModelData, effects: Mapping[str, LevelEffects]) -> Self:
        """Put in the estimates, and the `effects` of grouping factors that persons share.

        A level that was not fitted adds nothing: whoever scores the persons integrates over it.
        """
        data = with_predictors(data)
        predictors, values, design = data.predictors, model.scale_values, data.design
        assert predictors is not None
        steps, slope = data.observed.steps, predictors.discrimination.values(values)
        shift = predictors.shift.values(values).reshape(steps, -1)
        intercept = predictors.easiness.values(values).reshape(steps, -1) + slope * shift
        absent = absent_steps(design).reshape(steps, -1)
        if data.type_steps is not None:
            absent = absent | (np.arange(steps)[:, None] >= data.type_steps)
        intercept = np.where(absent, -np.inf, intercept + _limits(model, data, absent))
        guessing: Floats = np.zeros(len(slope))
        binary = np.asarray(absent[1:].all(axis=0)) & (not data.family.counts)
        if predictors.guessing is not None:
            guessing = predictors.guessing.values(values) * binary
        families, kind = curve_families(data, binary)
        person_row = design.persons.index
        curves = cls(
            observed=data.observed,
            source=np.arange(len(slope)),
            intercept=intercept,
            slope=slope,
            guessing=np.where(np.isfinite(intercept[0]), guessing, 0.0),
            families=families,
            kind=kind,
            ability_shift=shift[0] * model.shift_is_ability,
            mean=predictors.mean.values(values)[person_row],
            spread=np.abs(predictors.spread.values(values))[person_row],
        )
        for shifts, of_ability in shared_shifts(model, design, effects):
            curves = curves._with_effects(shifts, of_ability)
        return curves._with_known_slopes() if model.roles.has_known_slopes else curves

    @property
    def total_is_sufficient(self) -> bool:
        """Whether persons with the same rows and the same total have the same likelihood."""
        family, *others = (self.families[k] for k in np.unique(self.kind))
        return bool(
            all(own.canonical and own.link == family.link for own in (family, *others))
            and (self.slope == self.slope[0]).all()
            and not self.guessing.any()
            and np.isfinite(self.intercept[0]).all()
            and (self.intercept < np.inf).all()
        )

    def log_likelihood(self, types: Ints, shift: Floats, y: Floats, trials: Floats) -> Floats:
        """Return that of responses y (steps, rows), with `shift` (points, rows) added to eta."""
        values = np.zeros(shift.shape)
        for family, at, eta, guessing in self._by_family(types, shift):
            own = y[: len(eta), None, at]
            if guessing.any():
                values[:, at] = with_guessing(family.link, eta[0], guessing, own[0], trials[at])[0]
            else:
                values[:, at] = family.loglik(eta, own, trials[at])
        return np.where(self.is_informative[types], values, 0.0)

    def reached(self, types: Ints, shift: Floats) -> Floats:
        """Return (steps, points, rows) the chance of reaching each step, or the mean count."""
        values = np.zeros((len(self.intercept), *shift.shape))
        for family, at, eta, guessing in self._by_family(types, shift):
            values[: len(eta), :, at] = guessing + (1 - guessing) * family.mean(eta)
        return values

    def information(self, types: Ints, shift: Floats) -> Floats:
        """Return (points, rows) one response's expected information on the shift."""
        values = np.zeros(shift.shape)
        for family, at, eta, guessing in self._by_family(types, shift):
            values[:, at] = family.fisher(eta)[0]
            if guessing.any():
                values[:, at] *= known_share(family.mean(eta)[0], guessing)
        return np.where(self.is_informative[types], values, 0.0)

    def _by_family(
        self, types: Ints, shift: Floats
    ) -> Iterator[tuple[Family, Ints | slice, Floats, Floats]]:
        """Yield each family with its rows, their eta (steps, points, rows) and their guessing."""
        kinds = np.flatnonzero(np.bincount(self.kind[types]))
        for k in kinds:
            family = self.families[k]
            at = slice(None) if len(kinds) == 1 else np.flatnonzero(self.kind[types] == k)
            intercept = finite(self.intercept[: None if family.ordinal else 1, types[at]])
            yield family, at, intercept[:, None] + shift[:, at], self.guessing[types[at]]

    def _with_known_slopes(self) -> Self:
        """Move the covariate of the persons' one effect into the slopes."""
        design = self.observed.design
        persons, *others = design.groupings
        z = persons.matrix[:, 0]
        groupings = replace(persons, matrix=np.ones_like(persons.matrix)), *others
        return replace(
            self,
            observed=replace(self.observed, design=replace(design, groupings=groupings)),
            slope=self.slope * z,
            ability_shift=self.ability_shift / np.where(z == 0, 1, z),
        )

    @property
    def is_informative(self) -> Bools:
        """Mark the types whose responses depend on ability."""
        return np.asarray(np.isfinite(self.intercept).any(axis=0))

    def as_predictors(self, mean: Floats, spread: Floats) -> Predictors:
        """Return predictors without coefficients, for an integrator to take posteriors under."""

        def known(values: Floats) -> Predictor:
            return Predictor(sparse.csr_array((values.size, 0)), values.ravel())

        return Predictors(
            easiness=known(finite(self.intercept)),
            shift=known(np.zeros(self.intercept.shape)),
            discrimination=known(self.slope),
            guessing=known(self.guessing) if self.guessing.any() else None,
            mean=known(mean),
            spread=known(spread),
        )

    def _with_effects(self, effects: Floats, of_ability: bool) -> Self:
        """Add effects (steps or 1, rows) to the mean if they hold persons, or else to the types."""
        design = self.observed.design
        own = effects[0, example_rows(design.person, len(self.mean))]
        if of_ability and np.array_equal(own[design.person], effects[0]):
            return replace(self, mean=self.mean + own)
        codes = [Codes(design.types.index, len(self.slope)), value_codes(effects.T)]
        index, example = distinct_rows(codes, len(design.person))
        old, added = design.types.index[example], effects[:, example]
        rows = (old + len(self.slope) * np.arange(len(self.intercept))[:, None]).ravel()
        types = replace(
            design.types,
            index=index,
            matrix=design.types.matrix[rows],
            offset=design.types.offset[rows],
            absent=absent_steps(design)[rows],
        )
        groupings = tuple(g.for_types(old) for g in design.groupings)
        design = replace(design, types=types, groupings=groupings)
        return replace(
            self,
            observed=replace(self.observed, design=design),
            source=self.source[old],
            intercept=self.intercept[:, old] + added * (self.slope[old] if of_ability else 1),
            slope=self.slope[old],
            guessing=self.guessing[old],
            kind=self.kind[old],
            ability_shift=self.ability_shift[old] + added[0] * of_ability,
        )


def shared_shifts(
    model: FittedModel, design: Design, effects: Mapping[str, LevelEffects]
) -> Iterator[tuple[Floats, bool]]:
    """Yield Z b (steps or 1, rows) of each factor but the persons, and whether it is ability."""
    for grouping in design.groupings[1:]:
        if grouping.name not in effects:
            continue
        roles = np.array(model.roles.effects[grouping.name])
        places = level_places(grouping, effects[grouping.name])
        if (places < 0).any() and (roles == "item").all():
            raise DataError(
                f"The levels {listing(grouping.levels[places < 0])} of {grouping.name!r} were not "
                "fitted, so their effects are unknown. Leave those rows out, or fit the model "
                "again with them."
            )
        values = effects[grouping.name].values[places] * (places >= 0)[:, None]
        for of_ability in (True, False):
            if (chosen := (roles == "ability") == of_ability).any():
                yield row_effects(design, grouping, values * chosen), of_ability


def finite(intercept: Floats) -> Floats:
    """Return intercepts that a family can take."""
    return np.nan_to_num(intercept, posinf=CERTAIN, neginf=ABSENT)


def category_probabilities(
    families: tuple[Family, ...],
    kind: Ints,
    intercept: Floats,
    slope: Floats,
    guessing: Floats,
    abilities: Floats,
) -> Floats:
    """Return each score's probability (groups, items, categories, points).

    `intercept` is (steps, groups, items), NaN where a group did not meet an item. The others
    have no axis of steps.
    """
    eta = finite(intercept)[..., None] + slope[..., None] * abilities
    reached = np.zeros(eta.shape)
    for k, family in enumerate(families):
        steps = len(eta) if family.ordinal else 1
        reached[:steps, kind == k] = family.mean(eta[:steps, kind == k])
    reached[0] += guessing[..., None] * (1 - reached[0])
    reached[:, np.isnan(intercept).any(axis=0)] = np.nan
    return np.moveaxis(np.maximum(category_counts(reached, 1.0), 0), 0, 2)


def curve_families(data: ModelData, binary: Bools) -> tuple[tuple[Family, ...], Ints]:
    """Return the distinct families and each type's. With one step, an ordered one is binomial."""
    given = list(dict.fromkeys(data.type_families or [data.family]))
    kind = np.array([given.index(family) for family in data.type_families or [data.family]])
    both = [*given, *(Binomial("logit" if own.counts else own.link) for own in given)]
    families = tuple(dict.fromkeys(both))
    return families, np.array([families.index(own) for own in both])[kind + len(given) * binary]


def _limits(model: FittedModel, data: ModelData, absent: Bools) -> Floats:
    """Return (steps, types) an infinity where the easiness is infinite, and else 0.

    A curve that is a step, or that the responses leave undetermined, stays as it was fitted.
    """
    assert data.predictors is not None
    estimates, design = model.estimates, data.design
    if estimates.null.size:
        slope = data.predictors.discrimination.matrix
        mixture = estimates.null @ generic_values(estimates.null.shape[1])
        by_type = (design.types.matrix @ mixture).reshape(absent.shape) + slope @ mixture
        moved = by_type[:, design.types.index]
        moved += (design.persons.matrix @ mixture)[design.persons.index[design.person]]
        unknown = (np.abs(moved) > 1e-7 * np.abs(mixture).max()) & ~absent[:, design.types.index]
        if unknown.any():
            raise DataError(
                f"{unknown.any(axis=0).sum():,} rows combine levels that the fitted data did not, "
                f"so the model has no curve for them (see "
                f"{listing(estimates.labels[estimates.aliased])})."
            )
    moves = data.predictors.easiness.matrix @ estimates.directions
    if model.spec.is_glmm:
        moves += data.predictors.shift.matrix @ estimates.directions
    limits = estimates.limits(moves)
    return np.where(np.isnan(limits), 0.0, limits).reshape(absent.shape)
