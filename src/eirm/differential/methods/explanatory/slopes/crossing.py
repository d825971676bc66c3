"""Does an item's slope differ between two groups, and how far apart are its curves then?"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np
from scipy import special

from eirm.arrays import Bools, Floats, Ints
from eirm.differential.grades import DORANS_CUTS
from eirm.differential.methods.explanatory.cells import CellModel
from eirm.differential.methods.explanatory.curves import GroupCurves
from eirm.differential.methods.explanatory.slopes.item_fits import ItemFits

#: The slope's p-value is multiplied by this. An item's test then exceeds its level by a tenth at
#: most, and the far commoner uniform DIF is found as often as without it.
SLOPE_PENALTY = 10.0


class SlopeTests(NamedTuple):
    """Tests of equal slopes in one focal group and the reference, each (items,).

    `stretch` is the relative change that the anchor's slopes share, which is one of ability's unit.
    """

    statistic: Floats
    pvalue: Floats
    difference: Floats
    variance: Floats
    stretch: float

    @property
    def penalized(self) -> Floats:
        """The p-value as it competes with that of the uniform test."""
        return np.minimum(SLOPE_PENALTY * self.pvalue, 1)


class CurveGaps(NamedTuple):
    """Focal minus reference expected steps, averaged over the focal group with and without sign."""

    signed: Floats
    unsigned: Floats


class GroupFits(Protocol):
    """The items' own curves in one group; `ItemFits` documents the members."""

    @property
    def slope_changes(self) -> Floats: ...
    @property
    def slope_variances(self) -> Floats: ...
    @property
    def design_effect(self) -> float: ...
    def one_step(self, items: Ints) -> GroupCurves: ...
    def converged(self, items: Ints) -> GroupCurves: ...


@dataclass(frozen=True, eq=False)
class Crossing:
    """The items' own curves in each group of a fitted model."""

    cells: CellModel
    fits: Sequence[GroupFits]

    @classmethod
    def of(cls, cells: CellModel) -> "Crossing":
        """Prepare the groups' fits, each of which is made when it is first needed."""
        return cls(cells, [ItemFits(cells, group) for group in range(len(cells.study.groups))])

    def reference(self, focal: int) -> GroupFits:
        """Return the fits of those whom a focal group is compared with."""
        return self.fits[0]

    def group_slopes(self) -> tuple[Floats, Floats]:
        """Return independent changes in the slopes, and their variances, each (groups, items)."""
        changes = np.array([fit.slope_changes for fit in self.fits])
        return changes, np.array([fit.slope_variances for fit in self.fits])

    def tests(self, focal: int, anchor: Bools) -> SlopeTests:
        """Test each item's difference in slope against the anchor's, by a score test."""
        reference, own, slopes = self.reference(focal), self.fits[focal + 1], self.cells.slopes
        changes = own.slope_changes - reference.slope_changes
        variances = own.slope_variances + reference.slope_variances
        known = np.isfinite(variances) & self.cells.finite[focal]
        variances = np.where(known, variances, np.nan)
        weights = np.where(known & anchor, slopes / variances, 0.0)
        precision = float(weights @ slopes)
        if precision == 0:
            unknown = np.full(len(slopes), np.nan)
            return SlopeTests(unknown, unknown, unknown, unknown, 0.0)
        stretch = float(weights @ changes) / precision
        # An anchor item is part of what it is compared with.
        variance = variances + np.where(anchor, -1, 1) * slopes**2 / precision
        variance = np.where(variance > 1e-9 * variances, variance, np.nan)
        difference = changes - stretch * slopes
        statistic = difference**2 / variance
        return SlopeTests(statistic, special.chdtrc(1, statistic), difference, variance, stretch)

    def gaps(self, focal: int, items: Ints, stretch: float, gap: Floats) -> CurveGaps:
        """Compare the own curves of some items, given the anchor's `gap` in ability for each."""
        nodes, weights = self.cells.abilities[focal + 1].grid()
        reference, own = self.curves(focal, items, stretch, gap)
        differences = own.expected(nodes) - reference.expected(nodes)
        return CurveGaps(differences @ weights, np.abs(differences) @ weights)

    def curves(
        self, focal: int, items: Ints, stretch: float, gap: Floats
    ) -> tuple[GroupCurves, GroupCurves]:
        """Return the reference and the focal curves of some items, over the focal abilities."""
        abilities = self.cells.abilities[focal + 1]
        fits = self.reference(focal), self.fits[focal + 1]

        def aligned(reference: GroupCurves, own: GroupCurves) -> tuple[GroupCurves, GroupCurves]:
            turn = own.slope * -np.expm1(-stretch)
            easiness = own.easiness + turn * abilities.mean
            return reference.shifted(gap), replace(own, easiness=easiness, slope=own.slope - turn)

        reference, own = aligned(*(fit.one_step(items) for fit in fits))
        nodes, weights = abilities.grid()
        apart = np.abs(own.expected(nodes) - reference.expected(nodes)) @ weights
        if (apart < DORANS_CUTS[0] / 2).all():
            return reference, own
        return aligned(*(fit.converged(items) for fit in fits))
