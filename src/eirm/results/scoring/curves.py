"""The fitted curve of each row type, in a model with named predictors."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse

from eirm.arrays import Bools, Floats, Ints
from eirm.errors import DataError, listing
from eirm.families import Binomial, Family
from eirm.families.base import ABSENT, CERTAIN
from eirm.families.ordinal import category_counts
from eirm.model.data import ModelData
from eirm.model.observed import Observed
from eirm.model.predictors import Predictor, Predictors
from eirm.model.sample import absent_steps
from eirm.numerics.codes import Codes, distinct_rows, example_rows, value_codes
from eirm.results.fitted import FittedModel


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
    def of(cls, model: FittedModel, data: ModelData, shifts: Mapping[str, Floats]) -> Self:
        """Put in the estimates, and the other grouping factors' effects on each row."""
        predictors, values, design = data.predictors, model.estimates.values, data.design
        assert predictors is not None
        steps, slope = data.observed.steps, predictors.discrimination.values(values)
        shift = predictors.shift.values(values).reshape(steps, -1)
        intercept = predictors.easiness.values(values).reshape(steps, -1) + slope * shift
        absent = absent_steps(design).reshape(steps, -1)
        if data.type_steps is not None:
            absent = absent | (np.arange(steps)[:, None] >= data.type_steps)
        intercept = np.where(absent, -np.inf, intercept + _limits(model, data, absent))
        guessing = np.zeros(len(slope))
        binary = absent[1:].all(axis=0) & (not data.family.counts)
        if predictors.guessing is not None:
            guessing = predictors.guessing.values(values) * binary
        families, kind = _kinds(data, binary)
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
        for name, effects in shifts.items():
            curves = curves._with_effects(effects, "ability" in model.roles.effects[name])
        return curves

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
        """Add effects (rows,) to the mean if they hold whole persons, and else to the types."""
        design = self.observed.design
        own = effects[example_rows(design.person, len(self.mean))]
        if of_ability and np.array_equal(own[design.person], effects):
            return replace(self, mean=self.mean + own)
        codes = [Codes(design.types.index, len(self.slope)), value_codes(effects)]
        index, example = distinct_rows(codes, len(effects))
        old, added = design.types.index[example], effects[example]
        rows = (old + len(self.slope) * np.arange(len(self.intercept))[:, None]).ravel()
        types = replace(
            design.types,
            index=index,
            matrix=design.types.matrix[rows],
            offset=design.types.offset[rows],
            absent=absent_steps(design)[rows],
        )
        groupings = tuple(replace(g, matrix=g.matrix[old]) for g in design.groupings)
        design = replace(design, types=types, groupings=groupings)
        return replace(
            self,
            observed=replace(self.observed, design=design),
            source=self.source[old],
            intercept=self.intercept[:, old] + added * (self.slope[old] if of_ability else 1),
            slope=self.slope[old],
            guessing=self.guessing[old],
            kind=self.kind[old],
            ability_shift=self.ability_shift[old] + added * of_ability,
        )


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


def _kinds(data: ModelData, binary: Bools) -> tuple[tuple[Family, ...], Ints]:
    """With one step, an ordered family is the binomial, which is quicker and can be guessed."""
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
        rng, slope = np.random.default_rng(0), data.predictors.discrimination.matrix
        mixture = estimates.null @ rng.uniform(1, 2, estimates.null.shape[1])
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
    limits = estimates.limits(data.predictors.easiness.matrix @ estimates.directions)
    return np.where(np.isnan(limits), 0.0, limits).reshape(absent.shape)
