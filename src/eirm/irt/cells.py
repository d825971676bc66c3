"""An item response model's curves, in the form that those of any fit take."""

import numpy as np
from scipy import sparse

from eirm.formula.factors import Factor
from eirm.irt.estimates import ItemEstimates
from eirm.model.presets.definition import GUESSING, SLOPE
from eirm.results.scoring.items import ItemCells


def preset_cells(estimates: ItemEstimates) -> ItemCells:
    """Return the curve of each item in each group."""
    layout, point = estimates.layout, estimates.point
    model, predictors = layout.model, layout.predictors
    n_groups, n_items = model.used.shape
    group, item = np.divmod(np.arange(n_groups * n_items), n_items)
    slope, shift = estimates.values[:, SLOPE].ravel(), predictors.shift.values(point)
    present = model.has_step[:, item]
    cell = np.tile(np.arange(len(slope)), len(present))
    easiness = (predictors.easiness.values(point) + slope[cell] * shift).reshape(present.shape)
    # Those who reached a step that is certain, or never passed one, give it no finite easiness.
    infinite = np.abs(predictors.easiness.offset).reshape(present.shape) > 0
    easiness = np.where(infinite, np.copysign(np.inf, easiness), easiness)
    of_slope = predictors.discrimination.matrix
    of_guessing = sparse.csr_array(of_slope.shape)
    if predictors.guessing is not None:
        of_guessing = predictors.guessing.matrix
    families = tuple(dict.fromkeys(model.families))
    return ItemCells(
        labels={"item": Factor(item, model.items), "group": Factor(group, model.groups)},
        easiness=np.where(present, easiness, -np.inf),
        present=present,
        slope=slope,
        guessing=(estimates.values[:, GUESSING] * layout.has_curve).ravel(),
        families=families,
        kind=np.array([families.index(family) for family in model.families])[item],
        of_easiness=sparse.csr_array(
            predictors.easiness.matrix
            + predictors.shift.matrix * slope[cell, None]
            + of_slope[cell] * shift[:, None]
        ),
        of_slope=of_slope,
        of_guessing=of_guessing,
        own_variance=np.zeros(easiness.shape),
        prior_variance=np.zeros(easiness.shape),
    )
