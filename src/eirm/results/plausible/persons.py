"""The persons' curves under drawn parameters, and their abilities under drawn effects."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from eirm.arrays import Floats, Ints
from eirm.likelihood.protocol import Moments
from eirm.model.data import ModelData
from eirm.results.fitted import FittedModel, LevelEffects
from eirm.results.scoring.curves import TypeCurves
from eirm.results.scoring.dimensions import dimension_means
from eirm.results.scoring.joint import PersonPosteriors
from eirm.results.scoring.persons import PersonRows
from eirm.results.scoring.posteriors import single_prior


@dataclass(frozen=True, eq=False)
class SharedDraw:
    """One value of everything that persons share, and the curves that it gives their rows."""

    model: FittedModel
    effects: Mapping[str, LevelEffects]
    curves: TypeCurves


@dataclass(frozen=True, eq=False)
class PersonsToDraw:
    """Some persons' `rows`, and the fitted coefficients around which parameters are drawn."""

    rows: PersonRows
    estimates: Floats

    @classmethod
    def of(cls, model: FittedModel, data: ModelData) -> Self:
        """Lay out the fitted persons, or new ones."""
        return cls(PersonRows.of(model, data), model.estimates.values)

    def under(self, model: FittedModel, effects: Mapping[str, LevelEffects]) -> SharedDraw:
        """Work out the curves under some parameters and shared effects."""
        curves = TypeCurves.of(model, self.rows.data, effects)
        curves = replace(curves, intercept=curves.intercept - self._product(model)[curves.source])
        if any(family.ordered_predictors for family in curves.families):
            # Thresholds that are drawn from a normal distribution may cross.
            ordered = np.array([family.ordered_predictors for family in curves.families])
            falling = -np.sort(-curves.intercept, axis=0)
            curves = replace(
                curves, intercept=np.where(ordered[curves.kind], falling, curves.intercept)
            )
        return SharedDraw(model, effects, curves)

    def posteriors(self, parameters: SharedDraw, rows: Ints) -> PersonPosteriors:
        """Return the posteriors of the consecutive persons whose `rows` these are."""
        return self.rows.posteriors(parameters.model, parameters.curves, rows)

    def abilities(self, parameters: SharedDraw, u: Floats, rng: np.random.Generator) -> Floats:
        """Turn standard effects (dimensions, persons) into abilities: (persons,) if one each."""
        model, curves, rows = parameters.model, parameters.curves, self.rows
        certain = Moments(u.T, np.zeros((u.shape[1], len(u), len(u))))
        values, unmet = rows.deviations(model, curves, certain)
        values[rows.has_no_mean(model)] = np.nan
        if rows.has_one_ability(model, curves):
            prior = single_prior(curves, model.variances[rows.data.design.groupings[0].name])
            assert prior is not None
            return np.asarray(prior[0][curves.observed.pattern] + values[:, 0])
        if unmet.any():
            values += normal_draws(unmet, 1, rng)[0]
        return values + dimension_means(model, rows.data, parameters.effects, curves)

    def _product(self, model: FittedModel) -> Floats:
        """Return each row type's change in slope times the change in the mean ability.

        The estimates are close to normal where the persons are. An origin far from them, as with
        a year of birth for a covariate, would add this product of two errors to every easiness.
        """
        predictors, drawn = self.rows.data.predictors, model.estimates.values
        assert predictors is not None
        slope, mean = (
            own.values(drawn) - own.values(self.estimates)
            for own in (predictors.discrimination, predictors.mean)
        )
        return slope * mean.mean()


def normal_draws(covariances: Floats, n: int, rng: np.random.Generator) -> Floats:
    """Draw (n, ..., k) from centred normal distributions (..., k, k), which may be singular."""
    scale = np.sqrt(np.maximum(np.einsum("...jj->...j", covariances), 0))
    unit = np.where(scale > 0, scale, 1)
    values, vectors = np.linalg.eigh(covariances / unit[..., None] / unit[..., None, :])
    standard = np.sqrt(np.maximum(values, 0)) * rng.standard_normal((n, *values.shape))
    return np.asarray(scale * np.einsum("...ij,...j->...i", vectors, standard))
