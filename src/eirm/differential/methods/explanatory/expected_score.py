"""DIF in expected score: what it costs or gives the focal group, in points."""

import numpy as np

from eirm.arrays import Floats, sum_by
from eirm.differential.methods.explanatory.cells import CellModel
from eirm.differential.methods.explanatory.contrasts import ItemContrasts


def score_differences(cells: CellModel, focal: int, contrast: ItemContrasts) -> Floats:
    """Return the focal group's expected score minus that without DIF, (studied,).

    Without DIF, an item has the reference group's curve moved by the gap that the anchor shows.
    A bundle's value is the sum over its items.
    """
    nodes, weights = cells.abilities[focal + 1].quadrature()
    studied, item = np.nonzero(contrast.used)
    own = cells.curves[focal + 1].select(item)
    fair = cells.curves[0].select(item).shifted(contrast.gaps[studied, item])
    gains = (own.expected(nodes) - fair.expected(nodes)) @ weights
    return sum_by(studied, gains * cells.study.step_points[item], len(contrast.used))
