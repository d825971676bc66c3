"""The fitted trend of each item, read at the covariate's levels and at the ends of its span."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self, cast

import numpy as np
import pandas as pd
from scipy import sparse

from eirm.arrays import Floats, Ints
from eirm.differential.methods.explanatory.cells import CellModel, cell_steps
from eirm.differential.methods.explanatory.curves import Abilities
from eirm.differential.methods.explanatory.models import Models
from eirm.differential.methods.explanatory.trend.models import ENDS, TrendModels
from eirm.differential.study import Study
from eirm.estimation.fit import Fit


@dataclass(frozen=True, eq=False)
class _ModeratedCells(CellModel):
    """A fit along a covariate, with a group at each of some `positions`."""

    @property
    def trend_models(self) -> TrendModels:
        """The `models`, under their own type."""
        return cast(TrendModels, self.models)

    @property
    def positions(self) -> Floats:
        """Where the groups stand, in spans from the middle of the span."""
        return self.trend_models.along.positions

    @cached_property
    def log_sd_rows(self) -> Floats:
        """The coefficients' weights in the log SD at each position."""
        return self._weights("spread:", self.trend_models.spread_columns(self.positions))

    @cached_property
    def sds(self) -> Floats:
        """The ability SD at each position."""
        unit = 1.0 if self.has_slopes else abs(self.model.fitted.variances["person"].factor.item())
        return unit * np.exp(self.log_sd_rows @ self.fit.estimates.values)

    @cached_property
    def bends(self) -> Floats:
        """The curved part of the mean ability at each of the covariate's levels."""
        models = self.trend_models
        columns = models.mean_columns(models.along.positions)
        rows = self._weights("", columns, len(models.along.positions))
        return rows @ self.fit.estimates.values

    @cached_property
    def abilities(self) -> list[Abilities]:
        """The abilities at each position, apart from the linear trend that easiness includes."""
        return self._abilities_around(self._means())

    def _means(self) -> Floats:
        return self.person_means

    def _weights(self, prefix: str, columns: dict[str, Floats], size: int = 0) -> Floats:
        labels = self.fit.estimates.labels
        rows = np.zeros((size or len(self.positions), len(labels)))
        for name, column in columns.items():
            rows[:, labels.get_loc(prefix + name)] = column
        return rows


@dataclass(frozen=True, eq=False)
class LevelCells(_ModeratedCells):
    """The fit with each level of the covariate as a group."""

    @classmethod
    def from_fit(cls, models: TrendModels, fit: Fit) -> Self:
        """Find each item at each level in the design."""
        shape = len(models.along.values), models.study.responses.n_items
        return cls(models, fit, cell_steps(fit, _row_levels(models, fit), shape))

    @cached_property
    def study(self) -> Study:
        """The persons and responses, with the levels as groups."""
        study, along = self.models.study, self.trend_models.along
        design = replace(study.design, group=along.level, groups=pd.Index(along.values))
        return replace(study, design=design, along=None)

    @cached_property
    def _pattern_groups(self) -> Ints:
        design = self.fit.data.design
        levels = np.zeros(len(design.persons.index), dtype=np.intp)
        levels[design.person] = _row_levels(self.trend_models, self.fit)
        return levels


@dataclass(frozen=True, eq=False)
class TrendCells(_ModeratedCells):
    """The fit with the ends of the span as its two groups. Their difference is an item's trend."""

    @classmethod
    def of(cls, models: Models) -> Self:
        """Fit the full model, and number a row of `type_matrix` for each step, end and item."""
        fit = models.full()
        by_level = LevelCells.from_fit(cast(TrendModels, models), fit).steps
        exists = np.repeat((by_level >= 0).any(axis=1, keepdims=True), 2, axis=1)
        return cls(models, fit, np.where(exists, np.arange(exists.size).reshape(exists.shape), -1))

    @cached_property
    def levels(self) -> LevelCells:
        """The same fit at every level of the covariate."""
        return LevelCells.from_fit(self.trend_models, self.fit)

    @property
    def positions(self) -> Floats:
        """The ends of the span."""
        return ENDS

    @cached_property
    def type_matrix(self) -> sparse.csr_array:
        """The line through each item's lowest and highest level, extended to the ends."""
        steps, positions = self.levels.steps, self.levels.positions
        lowest, highest = self.trend_models.along.extremes(self.study.responses)
        width = positions[highest] - positions[lowest]
        share = (ENDS[:, None] - positions[lowest]) / np.where(width > 0, width, np.inf)
        step, end, item = np.nonzero(self.steps >= 0)
        types = self.fit.data.design.types.matrix
        shape = self.steps.size, types.shape[0]
        mixture = sparse.csr_array(shape)
        for level, weight in (lowest, 1 - share), (highest, share):
            entries = self.steps[step, end, item], steps[step, level[item], item]
            mixture += sparse.csr_array((weight[end, item], entries), shape)
        return mixture @ types

    @cached_property
    def item_types(self) -> Ints:
        """For each item, a row type of the design that belongs to it; -1 if nobody met it."""
        return self.levels.item_types

    @cached_property
    def person_groups(self) -> Ints:
        """Whether each person in the fit is in the lower or the upper half."""
        along = self.trend_models.along
        half = np.zeros(len(along.values), dtype=np.intp)
        half[along.level] = self.study.group
        return half[self.levels.person_groups]

    def _means(self) -> Floats:
        """Keep what the other covariates add, as the mean has no bend at the ends."""
        return self.person_means - self.bends[self.levels.person_groups]


def _row_levels(models: TrendModels, fit: Fit) -> Ints:
    return np.searchsorted(models.along.positions, fit.data.frame["along"].to_numpy())
