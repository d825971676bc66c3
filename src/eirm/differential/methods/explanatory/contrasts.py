"""DIF and DBF as weights on the items' differences between two groups."""

from typing import NamedTuple

import numpy as np

from eirm.arrays import Bools, Floats
from eirm.differential.interface import Studied
from eirm.differential.methods.explanatory.cells import CellModel, shares


class ItemContrasts(NamedTuple):
    """One focal group's contrasts.

    Attributes
    ----------
    weights : (studied, items)
        Each row sums to zero, and is all zero where there is nothing to compare.
    used : (studied, items)
        The items of each that the estimate averages.
    """

    weights: Floats
    used: Bools


def contrasts(
    cells: CellModel, focal: int, studied: Studied, anchor: Bools, significant: Bools | bool = False
) -> ItemContrasts:
    """Compare an item with the anchor's mean, or a bundle's mean with the anchor outside it.

    A bundle's infinite items count only if they are `significant` (items,) or it has no others.
    """
    known = ~np.isnan(cells.limits[focal])
    if studied.kind == "item":
        centres = cells.centres(focal, anchor)
        used = studied.members & known & centres.any(axis=1)
        return ItemContrasts(used - centres * used.any(axis=1)[:, None], used)
    weights, used = np.zeros(studied.members.shape), studied.members & known
    for k, members in enumerate(studied.members):
        centres = cells.centres(focal, anchor & ~members)
        used[k] &= centres.any(axis=1)
        if (used[k] & cells.finite[focal]).any():
            used[k] &= cells.finite[focal] | significant
        weights[k] = shares(used[k]) - shares(used[k]) @ centres
    return ItemContrasts(weights, used)
