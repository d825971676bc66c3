"""Does an item's slope change along the covariate?

Each level of the covariate gives the derivatives of every item's own curve, as a group does. They
add up to those of four kinds of parameter: the steps, their trend, the slope and its trend.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Self, cast

import numpy as np

from eirm.arrays import Floats, Ints
from eirm.differential.methods.explanatory.cells import CellModel
from eirm.differential.methods.explanatory.curves import GroupCurves
from eirm.differential.methods.explanatory.slopes.crossing import Crossing
from eirm.differential.methods.explanatory.slopes.item_fits import (
    CurveDerivatives,
    ItemFits,
    design_effect,
    known_variances,
    maximized,
    shortened,
    turned,
)
from eirm.differential.methods.explanatory.trend.cells import TrendCells
from eirm.differential.methods.explanatory.trend.models import ENDS

_SLOPE, _SLOPE_TREND = -2, -1


@dataclass(frozen=True, eq=False)
class _TrendFits:
    """Each item's own trends, per SD of the covariate, with the rest of the model as fitted."""

    cells: TrendCells

    @cached_property
    def levels(self) -> list[ItemFits]:
        cells = self.cells.levels
        return [ItemFits(cells, level) for level in range(len(cells.positions))]

    @cached_property
    def sd(self) -> float:
        """The covariate's SD, in spans."""
        return float(self._person_positions.std())

    @cached_property
    def first_step(self) -> Floats:
        known = np.isfinite(self._model_variances[_SLOPE_TREND])
        return self._at_fit.newton_step() * known[:, None]

    def variances(self, parameter: int) -> Floats:
        """Return the sampling variances of the slopes' changes, or of their trends, (items,)."""
        return self._model_variances[parameter] * self.design_effects[parameter]

    @cached_property
    def design_effects(self) -> list[float]:
        """Of the slopes and of their trends."""
        effects, inverse = [], self._at_fit.inverse()
        for parameter in _SLOPE, _SLOPE_TREND:
            rows = [inverse[:, parameter] @ jacobian.T for jacobian in self._jacobians]
            effects.append(design_effect(self.levels, rows, self._model_variances[parameter]))
        return effects

    def jacobian(self, position: float) -> Floats:
        """Turn a change in the parameters into one of the steps and the slope at a position."""
        n_steps = len(self.cells.steps)
        standardized = (position - self._centre) / self.sd
        matrix = np.zeros((n_steps + 1, n_steps + 3))
        matrix[:n_steps, :n_steps], matrix[:n_steps, n_steps] = np.eye(n_steps), standardized
        matrix[-1, _SLOPE], matrix[-1, _SLOPE_TREND] = 1, standardized
        return matrix

    def maximum(self, items: Ints) -> Floats:
        """Return the change in some items' parameters that maximizes their likelihood."""
        if (key := items.tobytes()) not in self._maxima:
            self._maxima[key] = maximized(
                lambda change: self._total(
                    fit.derivatives_at(items, change @ jacobian.T)
                    for fit, jacobian in zip(self.levels, self._jacobians, strict=True)
                ),
                self.first_step[items],
            )
        return self._maxima[key]

    @cached_property
    def _maxima(self) -> dict[bytes, Floats]:
        return {}

    @cached_property
    def _person_positions(self) -> Floats:
        along = self.cells.trend_models.along
        return along.positions[along.level]

    @cached_property
    def _centre(self) -> float:
        return float(self._person_positions.mean())

    @cached_property
    def _jacobians(self) -> list[Floats]:
        return [self.jacobian(position) for position in self.cells.levels.positions]

    @cached_property
    def _at_fit(self) -> CurveDerivatives:
        return self._total(fit.at_fit for fit in self.levels)

    @cached_property
    def _model_variances(self) -> Floats:
        variances = np.diagonal(self._at_fit.inverse(), axis1=1, axis2=2).T[_SLOPE:]
        variances = known_variances(variances)
        return np.where(np.isfinite(variances).all(axis=0), variances, np.inf)

    def _total(self, by_level: Iterable[CurveDerivatives]) -> CurveDerivatives:
        parts = list(zip(by_level, self._jacobians, strict=True))
        gradient = np.sum([own.gradient @ jacobian for own, jacobian in parts], axis=0)
        information = np.sum([jac.T @ own.information @ jac for own, jac in parts], axis=0)
        return CurveDerivatives(gradient, information)


@dataclass(frozen=True, eq=False)
class _EndFits:
    """The items' own curves at one `end` of the span, as `Crossing` asks of a group."""

    trends: _TrendFits
    end: int

    @cached_property
    def slope_changes(self) -> Floats:
        return self._here(self.trends.first_step)[:, -1]

    @property
    def slope_variances(self) -> Floats:
        """Half the variance of the difference between the two ends, which is all that counts."""
        return self.trends.variances(_SLOPE_TREND) / self.trends.sd**2 / 2

    @property
    def design_effect(self) -> float:
        return self.trends.design_effects[_SLOPE]

    def one_step(self, items: Ints) -> GroupCurves:
        return self._curves(items, shortened(self.trends.first_step[items]))

    def converged(self, items: Ints) -> GroupCurves:
        return self._curves(items, self.trends.maximum(items))

    def _here(self, change: Floats) -> Floats:
        return change @ self.trends.jacobian(ENDS[self.end]).T

    def _curves(self, items: Ints, change: Floats) -> GroupCurves:
        cells = self.trends.cells
        fitted = cells.curves[self.end].select(items)
        return turned(fitted, self._here(change), cells.abilities[self.end].mean)


@dataclass(frozen=True, eq=False)
class TrendCrossing(Crossing):
    """The items' own curves at the two ends of the span."""

    @classmethod
    def of(cls, cells: CellModel) -> Self:
        """Prepare the fits, which are made when they are first needed."""
        trends = _TrendFits(cast(TrendCells, cells))
        return cls(cells, [_EndFits(trends, 0), _EndFits(trends, 1)])

    def group_slopes(self) -> tuple[Floats, Floats]:
        """Return the changes one SD below and above the mean, which are nearly independent."""
        trends = cast(_EndFits, self.fits[0]).trends
        slope, trend = trends.first_step[:, _SLOPE:].T
        variances = 2 * trends.variances(_SLOPE)
        return np.array([slope - trend, slope + trend]), np.array([variances, variances])
