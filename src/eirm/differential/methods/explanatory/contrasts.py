"""DIF and DBF as weights on the items' differences between two groups."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from eirm.arrays import Bools, Floats, Ints, sum_by
from eirm.differential.interface import Studied
from eirm.differential.methods.explanatory.cells import CellModel, shares
from eirm.differential.methods.explanatory.combinations import Combinations


class ItemContrasts(NamedTuple):
    """One focal group's contrasts.

    Attributes
    ----------
    weights : (studied, items)
        A gap in ability leaves each row as it is. It is all zero where there is nothing to compare.
    rows : (studied, coefficients)
        The estimates as sums of the model's coefficients; with slopes, to first order.
    compares : (studied,)
        Whether there is anything to compare.
    studied, items, gaps : (terms,)
        A term for each item that an estimate averages: the estimate's position, the item's, and
        the gap in ability that the item is compared with.
    """

    weights: Combinations
    rows: Combinations
    compares: Bools
    studied: Ints
    items: Ints
    gaps: Floats

    def total(self, values: Floats | Bools) -> Floats:
        """Add up some values (items,) over the items of each estimate, (studied,)."""
        return sum_by(self.studied, values[self.items].astype(float), len(self.compares))

    @property
    def item_gaps(self) -> Floats:
        """Of single items: each one's gap, or zero if it has no estimate, (items,)."""
        return sum_by(self.items, self.gaps, len(self.compares))


def contrasts(
    cells: CellModel, focal: int, studied: Studied, anchor: Bools, significant: Bools | bool = False
) -> ItemContrasts:
    """Compare an item with the anchor's mean, or a bundle's mean with the anchor outside it.

    A bundle's infinite items count only if they are `significant` (items,) or it has no others.
    """
    if studied.kind == "item":
        return _of_items(cells, focal, anchor)
    return _of_bundles(cells, focal, studied.members, anchor, significant)


def _of_items(cells: CellModel, focal: int, anchor: Bools) -> ItemContrasts:
    in_set, by_set = cells.anchor_weights(focal, anchor)
    n_anchors = np.count_nonzero(by_set, axis=1) @ in_set
    used = ~np.isnan(cells.limits[focal]) & (n_anchors > 0)
    compares = used & (n_anchors > by_set.any(axis=0))
    gaps = by_set @ cells.easiness_gaps[focal] @ in_set
    own = sparse.diags_array(compares.astype(float), format="csr")
    weights = Combinations(own, (in_set * (compares * cells.slopes)).T, by_set)
    items = np.flatnonzero(used)
    rows = weights.of_rows(cells.differences_beyond(focal, gaps))
    return ItemContrasts(weights, rows, compares, items, items, gaps[items])


def _of_bundles(
    cells: CellModel, focal: int, bundles: Bools, anchor: Bools, significant: Bools | bool
) -> ItemContrasts:
    weights, gaps = np.zeros((2, *bundles.shape))
    used = bundles & ~np.isnan(cells.limits[focal])
    for k, members in enumerate(bundles):
        in_set, by_set = cells.anchor_weights(focal, anchor & ~members)
        used[k] &= by_set.any(axis=1) @ in_set
        if (used[k] & cells.finite[focal]).any():
            used[k] &= cells.finite[focal] | significant
        weights[k] = shares(used[k]) - in_set @ (shares(used[k]) * cells.slopes) @ by_set
        gaps[k] = by_set @ cells.easiness_gaps[focal] @ in_set
    rows = weights @ cells.easiness_differences[focal] - (weights * gaps) @ cells.slope_rows
    studied, items = np.nonzero(used)
    return ItemContrasts(
        Combinations.of(weights),
        Combinations.of(rows),
        used.any(axis=1),
        studied,
        items,
        gaps[used],
    )
