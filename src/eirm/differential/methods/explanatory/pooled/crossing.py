"""The items' own curves among all the groups but one."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from eirm.arrays import Floats, Ints
from eirm.differential.methods.explanatory.curves import GroupCurves
from eirm.differential.methods.explanatory.pooled.cells import PooledCells
from eirm.differential.methods.explanatory.slopes.choice import Choice
from eirm.differential.methods.explanatory.slopes.crossing import Crossing, GroupFits
from eirm.differential.study import Study

_FEW_GROUPS = 10


def against_pool(choice: Choice, study: Study) -> Choice:
    """Turn the model that was chosen for a pooled study's real groups into the study's own."""
    cells, crossing = PooledCells.around(choice.cells, study), choice.crossing
    if crossing is not None:
        crossing = PooledCrossing(cells, [crossing.fits[k] for k in cells.positions])
    return replace(choice, cells=cells, crossing=crossing)


@dataclass(frozen=True, eq=False)
class PooledCrossing(Crossing):
    """Each group's own curves, with the others' mean change from the fit as its reference."""

    def reference(self, focal: int) -> GroupFits:
        """Return the other groups' fits as one."""
        return _OtherGroups(self, focal)

    @cached_property
    def slope_estimates(self) -> tuple[Floats, Floats]:
        """The changes in the slopes and their precisions, each (groups, items)."""
        changes, variances = self.group_slopes()
        return changes, (self.cells.study.sizes > 0)[:, None] / variances

    def changes(self, items: Ints, converged: bool) -> Floats:
        """Return the changes in the steps and then the slope, (groups, steps + 1, items)."""
        known = self._changes[int(converged)]
        if len(new := items[np.isnan(known[0, 0, items])]):
            if len(self.fits) > _FEW_GROUPS:  # nearly every item will be asked for by some group
                new = np.arange(known.shape[-1])
            for group, fit in enumerate(self.fits):
                own = fit.converged(new) if converged else fit.one_step(new)
                fitted = self.cells.curves[group].select(new)
                moved = own.easiness - fitted.easiness, own.slope - fitted.slope
                known[group][:, new] = np.vstack(moved)
        return known[..., items]

    @cached_property
    def _changes(self) -> Floats:
        n_steps, n_groups, n_items = self.cells.steps.shape
        return np.full((2, n_groups, n_steps + 1, n_items), np.nan)


@dataclass(frozen=True, eq=False)
class _OtherGroups:
    crossing: PooledCrossing
    focal: int

    @cached_property
    def _precisions(self) -> Floats:
        precisions = self.crossing.slope_estimates[1].copy()
        precisions[self.focal + 1] = 0
        return precisions

    @cached_property
    def _weights(self) -> Floats:
        return self._precisions / np.maximum(self._precisions.sum(axis=0), 1e-300)

    @property
    def slope_changes(self) -> Floats:
        return (self._weights * self.crossing.slope_estimates[0]).sum(axis=0)

    @property
    def slope_variances(self) -> Floats:
        with np.errstate(divide="ignore"):
            return 1 / self._precisions.sum(axis=0)

    @property
    def design_effect(self) -> float:
        effects = [fit.design_effect for fit in self.crossing.fits]
        return float(np.average(effects, weights=self._precisions.sum(axis=1)))

    def one_step(self, items: Ints) -> GroupCurves:
        return self._changed(items, self.crossing.changes(items, converged=False))

    def converged(self, items: Ints) -> GroupCurves:
        return self._changed(items, self.crossing.changes(items, converged=True))

    def _changed(self, items: Ints, changes: Floats) -> GroupCurves:
        fitted = self.crossing.cells.reference_curves(self.focal).select(items)
        change = np.einsum("gi,gmi->mi", self._weights[:, items], changes)
        return replace(
            fitted, easiness=fitted.easiness + change[:-1], slope=fitted.slope + change[-1]
        )
