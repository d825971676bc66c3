"""DIF and DBF as weights on the items' differences between two groups."""

from typing import NamedTuple

import numpy as np

from eirm.arrays import Bools, Floats
from eirm.differential.interface import Studied
from eirm.differential.methods.explanatory.cells import CellModel, shares

#: An item that is its own anchor has a weight of zero, up to this.
_ROUNDING = 1e-13


class ItemContrasts(NamedTuple):
    """One focal group's contrasts.

    Attributes
    ----------
    weights : (studied, items)
        A gap in ability leaves each row as it is. It is all zero where there is nothing to compare.
    used : (studied, items)
        The items of each that the estimate averages.
    gaps : (studied, items)
        The gap in ability that each of those items is compared with.
    rows : (studied, coefficients)
        The estimates as sums of the model's coefficients; with slopes, to first order.
    """

    weights: Floats
    used: Bools
    gaps: Floats
    rows: Floats


def contrasts(
    cells: CellModel, focal: int, studied: Studied, anchor: Bools, significant: Bools | bool = False
) -> ItemContrasts:
    """Compare an item with the anchor's mean, or a bundle's mean with the anchor outside it.

    A bundle's infinite items count only if they are `significant` (items,) or it has no others.
    """
    known, slopes = ~np.isnan(cells.limits[focal]), cells.slopes
    differences = cells.easiness_gaps[focal]
    if studied.kind == "item":
        compared = cells.anchor_weights(focal, anchor)
        used = studied.members & known & compared.any(axis=1)
        weights = used - compared * (used @ slopes)[:, None]
        gaps = np.broadcast_to(compared @ differences, used.shape)
    else:
        weights, gaps = np.zeros((2, *studied.members.shape))
        used = studied.members & known
        for k, members in enumerate(studied.members):
            compared = cells.anchor_weights(focal, anchor & ~members)
            used[k] &= compared.any(axis=1)
            if (used[k] & cells.finite[focal]).any():
                used[k] &= cells.finite[focal] | significant
            weights[k] = shares(used[k]) - (shares(used[k]) * slopes) @ compared
            gaps[k] = compared @ differences
    weights[np.abs(weights) < _ROUNDING] = 0
    rows = weights @ cells.easiness_differences[focal]
    if cells.has_slopes:
        rows -= (weights * gaps) @ cells.slope_rows
    return ItemContrasts(weights, used, gaps, rows)
