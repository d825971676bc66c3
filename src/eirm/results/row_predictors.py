"""What each row's response depends on, and its derivatives in the model's parameters.

In the notation of `model.predictors`, eta = easiness + discrimination * ability + other effects.
A GLMM is the case in which all of eta is easiness.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse

from eirm.arrays import Bools, Floats, Ints
from eirm.errors import DataError, OptionError, listing
from eirm.families import ABSENT, Family
from eirm.formula import Design, Grouping
from eirm.formula.factors import positions
from eirm.model.data import ModelData
from eirm.model.predictors import Predictor, Predictors
from eirm.model.sample import absent_steps, offsets, person_rows, step_rows, times
from eirm.results.fitted import FittedModel, LevelEffects
from eirm.results.new_rows import limits

NEW_LEVELS = (
    "For new levels use effects='marginal' or effects='zero', or list in effects= the factors "
    "whose levels are known."
)


@dataclass(frozen=True, eq=False)
class RowPredictors:
    """All that the distribution of each row's response depends on.

    Attributes
    ----------
    families
        Each family with its rows. Only a test of mixed formats has several.
    eta : (steps, rows)
        Infinite, or NaN, where the fit says so.
    absent : (steps, rows)
        The steps that a row's item does not have.
    sd : (rows,)
        Of the random effects that are averaged over, if they are. Their sum in a row is normal.
    guessing : (rows,)
    """

    families: tuple[tuple[Family, Ints | slice], ...]
    eta: Floats
    absent: Bools
    sd: Floats | None = None
    guessing: Floats | None = None

    def stacked(self) -> Floats:
        """Return `eta`, and any `sd` and `guessing`, as one array (predictors, rows)."""
        return np.vstack([part for part in (self.eta, self.sd, self.guessing) if part is not None])

    def unstacked(self, stacked: Floats) -> Self:
        """Return the same kind of predictors with other values."""
        steps = len(self.eta)
        eta = stacked[:steps]
        absent = self.absent if eta.shape == self.eta.shape else np.zeros(eta.shape, dtype=bool)
        sd = None if self.sd is None else stacked[steps]
        guessing = None if self.guessing is None else stacked[-1]
        return type(self)(self.families, eta, absent, sd, guessing)


class ModelRows:
    """A fitted model on some rows: those of its own `data`, or new ones."""

    def __init__(self, model: FittedModel, data: ModelData) -> None:
        self.model, self.observed, self._data = model, data.long(), data
        self._predictors, self._coefficients = data.predictors, model.estimates.values

    @property
    def design(self) -> Design:
        """That of the rows."""
        return self.observed.design

    @property
    def _steps(self) -> Ints:
        return step_rows(self.design, self.model.steps)

    def some(self, rows: Ints | slice) -> "ModelRows":
        """Return the model on some of these rows. All row types, persons and levels stay."""
        design, observed = self.design, self.observed
        design = replace(
            design,
            types=replace(design.types, index=design.types.index[rows]),
            person=design.person[rows],
            groupings=tuple(replace(g, index=g.index[rows]) for g in design.groupings),
        )
        trials = None if observed.trials is None else observed.trials[rows]
        some = replace(observed, design=design, response=observed.response[rows], trials=trials)
        return ModelRows(self.model, replace(self._data, observed=some))

    def predictors(self, effects: Mapping[str, LevelEffects], marginal: bool) -> RowPredictors:
        """Return the predictors with the grouping factors in `effects` at those values.

        The other factors are averaged over if `marginal`, and otherwise zero.
        """
        design, own, guessing = self.design, self._predictors, None
        absent = absent_steps(design)[self._steps]
        if own is None:
            steps, estimates = self.model.steps, self.model.estimates
            eta = times(design, self._coefficients, steps) + offsets(design, steps)
            eta += limits(estimates, design, steps)
        else:
            eta = own.easiness.values(self._coefficients)[self._steps] + self._limits(own)
            eta = np.where(absent, ABSENT, eta + self._slope * self._ability(own, effects))
            if own.guessing is not None:
                guessing = own.guessing.values(self._coefficients)[design.types.index]
        eta += self._random_shift(effects, of_ability=False)
        sd = None
        if marginal and design.groupings:
            loadings = np.hstack([self.loadings(grouping) for grouping in design.groupings])
            sd = np.sqrt((loadings**2).sum(axis=1))
        return RowPredictors(self._families(), eta, absent, sd, guessing)

    def loadings(self, grouping: Grouping) -> Floats:
        """Return (rows, dimensions) what a factor's standard normal effects are multiplied by."""
        check_one_shift(grouping)
        return self.step_loadings(grouping)[0]

    def step_loadings(self, grouping: Grouping) -> Floats:
        """Return those at each of the factor's steps, (steps, rows, dimensions)."""
        return self._covariates(grouping) @ self.model.variances[grouping.name].factor

    def jacobians(
        self, effects: Mapping[str, LevelEffects], values: RowPredictors
    ) -> list[sparse.csr_array]:
        """Return the Jacobian (rows, parameters) of each of ``values.stacked()``."""
        design, own, persons = self.design, self._predictors, person_rows(self.design)
        if own is None:
            by_person = design.persons.matrix[persons]
            jacobians = [self._widened(design.types.matrix[s] + by_person) for s in self._steps]
        else:
            of_slope = self._jacobian(own.discrimination, design.types.index)
            of_mean = self._jacobian(own.mean, persons)
            jacobians = [
                self._jacobian(own.easiness, step)
                + (of_mean + self._jacobian(own.shift, step)) * self._slope[:, None]
                + of_slope * ability[:, None]
                for step, ability in zip(self._steps, self._ability(own, effects), strict=True)
            ]
        if values.sd is not None:
            of_half_variance = sum(self._half_variance_jacobians())
            jacobians.append(of_half_variance / np.where(values.sd > 0, values.sd, 1)[:, None])
        if own is not None and own.guessing is not None:
            jacobians.append(self._jacobian(own.guessing, design.types.index))
        return [sparse.csr_array(jacobian) for jacobian in jacobians]

    def _half_variance_jacobians(self) -> Iterator[sparse.csr_array]:
        """Yield the parts that pass through each factor's Lambda, the slopes and the spread."""
        design, own = self.design, self._predictors
        identity = sparse.eye_array(len(self.model.covariance), format="csr")
        for grouping in design.groupings:
            component, loadings = self.model.variances[grouping.name], self.loadings(grouping)
            structure, working = (
                component.structure,
                self._covariates(grouping)[0] @ component.transform,
            )
            in_theta = working[:, structure.rows] * loadings[:, structure.columns]
            yield sparse.csr_array(in_theta) @ identity[component.positions]
            if own is None:
                continue
            inside = (grouping.matrix * self._of_ability(grouping))[design.types.index]
            product = (inside @ component.factor * loadings).sum(axis=1)[:, None]
            of_slope = self._jacobian(own.discrimination, design.types.index)
            yield of_slope * (product * self._spread(grouping)[:, None])
            if grouping.name == self.model.roles.person:
                of_spread = self._jacobian(own.spread, person_rows(design))
                yield of_spread * (product * self._slope[:, None])

    @cached_property
    def _slope(self) -> Floats:
        if self._predictors is None:
            return np.ones(len(self.design.person))
        return self._predictors.discrimination.values(self._coefficients)[self.design.types.index]

    def _spread(self, grouping: Grouping) -> Floats:
        if self._predictors is None or grouping.name != self.model.roles.person:
            return np.ones(len(self.design.person))
        return self._predictors.spread.values(self._coefficients)[person_rows(self.design)]

    def _of_ability(self, grouping: Grouping) -> Bools:
        """Mark the effects that the slope multiplies."""
        roles = self.model.roles
        if self._predictors is None or grouping.name == roles.person:
            return np.full(len(grouping.columns), self._predictors is not None)
        return np.array(roles.effects[grouping.name]) == "ability"

    def _covariates(self, grouping: Grouping) -> Floats:
        z = grouping.covariates(self.design.types.index)
        if self._predictors is None:
            return z
        slopes = np.where(self._of_ability(grouping), self._slope[:, None], 1)
        return z * slopes * self._spread(grouping)[:, None]

    def _ability(self, own: Predictors, effects: Mapping[str, LevelEffects]) -> Floats:
        """Return (steps, rows) all that the slope multiplies."""
        mean = own.mean.values(self._coefficients)[person_rows(self.design)]
        shift = own.shift.values(self._coefficients)[self._steps]
        return mean + shift + self._random_shift(effects, of_ability=True)

    def _random_shift(self, effects: Mapping[str, LevelEffects], of_ability: bool) -> Floats:
        """Return Z b (steps or 1, rows), inside or outside the slope, for fitted levels."""
        shift = np.zeros((1, len(self.design.person)))
        for grouping in self.design.groupings:
            chosen = self._of_ability(grouping) == of_ability
            if grouping.name not in effects or not chosen.any():
                continue
            places = level_places(grouping, effects[grouping.name])
            if (places < 0).any():
                raise DataError(
                    f"The levels {listing(grouping.levels[places < 0])} of {grouping.name!r} were "
                    f"not fitted. {NEW_LEVELS}"
                )
            values = effects[grouping.name].values[places] * chosen
            shift = shift + row_effects(self.design, grouping, values)
        return shift

    def _limits(self, own: Predictors) -> Floats:
        """Return `limits`, except that an item with an undetermined slope keeps its curve."""
        design, estimates, steps = self.design, self.model.estimates, self.model.steps
        types = replace(design.types, matrix=own.easiness.matrix + own.shift.matrix)
        design = replace(
            design, types=types, persons=replace(design.persons, matrix=own.mean.matrix)
        )
        infinite = limits(replace(estimates, null=estimates.null[:, :0]), design, steps)
        aliased = limits(replace(estimates, directions=estimates.directions[:, :0]), design, steps)
        return np.where(np.isnan(infinite), 0, infinite) + aliased

    def _families(self) -> tuple[tuple[Family, Ints | slice], ...]:
        by_type = self._data.type_families
        distinct = list(dict.fromkeys(by_type or [self.model.family]))
        if by_type is None or len(distinct) == 1:
            return ((distinct[0], slice(None)),)
        which = np.array([distinct.index(family) for family in by_type])[self.design.types.index]
        return tuple(
            (family, np.flatnonzero(which == k)) for k, family in enumerate(distinct) if k in which
        )

    def _jacobian(self, predictor: Predictor, rows: Ints) -> sparse.csr_array:
        slopes = predictor.derivatives(self._coefficients)[1]
        return self._widened(sparse.csr_array(predictor.matrix * slopes[:, None])[rows])

    def _widened(self, matrix: sparse.csr_array) -> sparse.csr_array:
        """Add empty columns for the variance parameters."""
        shape = matrix.shape[0], len(self.model.covariance)
        return sparse.csr_array((matrix.data, matrix.indices, matrix.indptr), shape)


def level_places(grouping: Grouping, effects: LevelEffects) -> Ints:
    """Return the position of each of a grouping's levels among the fitted ones, or -1."""
    if grouping.levels is effects.levels:
        return np.arange(len(grouping.levels))
    return positions(grouping.levels, effects.levels)


def row_effects(design: Design, grouping: Grouping, values: Floats) -> Floats:
    """Return Z b (steps or 1, rows) for one grouping factor's effects (levels, effects)."""
    z = grouping.covariates(design.types.index)
    return np.einsum("srj,srj->sr", z, values.take(grouping.step_levels, axis=0))


def check_one_shift(grouping: Grouping) -> None:
    """Refuse to integrate over effects that move a response's steps apart."""
    if grouping.steps > 1:
        raise OptionError(
            f"This integrates over the effects of {grouping.name!r}, and cannot where they differ "
            "by step. Take them at zero or at their modes, or fit the steps as fixed effects."
        )


def by_level(values: Floats, level: Ints, n_levels: int) -> sparse.csr_array:
    """Return Z (rows, levels * effects): each row's `values` in the columns of its level."""
    rows, size = values.shape
    columns = level.astype(np.intp)[:, None] * size + np.arange(size)
    entries = values.ravel(), columns.ravel(), np.arange(rows + 1) * size
    return sparse.csr_array(entries, (rows, n_levels * size))
