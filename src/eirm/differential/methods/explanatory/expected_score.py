"""DIF in expected score: what it costs or gives the focal group, in points."""

from eirm.arrays import Floats, sum_by
from eirm.differential.methods.explanatory.cells import CellModel
from eirm.differential.methods.explanatory.contrasts import ItemContrasts


def score_differences(cells: CellModel, focal: int, contrast: ItemContrasts) -> Floats:
    """Return the focal group's expected score minus that without DIF, (studied,).

    Without DIF, an item has the reference group's curve moved by the gap that the anchor shows.
    A bundle's value is the sum over its items.
    """
    nodes, weights = cells.abilities[focal + 1].quadrature()
    own = cells.curves[focal + 1].select(contrast.items)
    fair = cells.reference_curves(focal).select(contrast.items).shifted(contrast.gaps)
    gains = (own.expected(nodes) - fair.expected(nodes)) @ weights
    points = gains * cells.study.step_points[contrast.items]
    return sum_by(contrast.studied, points, len(contrast.compares))
