"""An item response model's curves, in the form that those of any fit take."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse

from eirm.arrays import Floats, Ints
from eirm.families import Family
from eirm.formula.factors import Factor
from eirm.irt.estimates import ItemEstimates
from eirm.model.presets.definition import GUESSING, SLOPE
from eirm.results.scoring.curves import category_probabilities
from eirm.results.scoring.items import ItemCells


class _CurveParameters(NamedTuple):
    """The arguments of `category_probabilities`, each (groups, items) after any steps."""

    families: tuple[Family, ...]
    kind: Ints
    easiness: Floats
    slope: Floats
    guessing: Floats


def preset_probabilities(estimates: ItemEstimates) -> Callable[[Floats], Floats]:
    """Return the `probabilities` of a `Measurement`."""
    return partial(category_probabilities, *_curve_parameters(estimates))


def preset_cells(estimates: ItemEstimates) -> ItemCells:
    """Return the curve of each item in each group, with its derivatives in the coefficients."""
    model, predictors = estimates.layout.model, estimates.layout.predictors
    own = _curve_parameters(estimates)
    slope, shift = own.slope.ravel(), predictors.shift.values(estimates.point)
    group, item = np.divmod(np.arange(len(slope)), len(model.items))
    easiness = own.easiness.reshape(-1, len(slope))
    cell = np.tile(np.arange(len(slope)), len(easiness))
    of_slope = predictors.discrimination.matrix
    of_guessing = sparse.csr_array(of_slope.shape)
    if predictors.guessing is not None:
        of_guessing = predictors.guessing.matrix
    return ItemCells(
        labels={"item": Factor(item, model.items), "group": Factor(group, model.groups)},
        easiness=easiness,
        present=model.has_step[:, item],
        slope=slope,
        guessing=own.guessing.ravel(),
        families=own.families,
        kind=own.kind.ravel(),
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


def _curve_parameters(estimates: ItemEstimates) -> _CurveParameters:
    layout, point = estimates.layout, estimates.point
    model, predictors = layout.model, layout.predictors
    shape, slope = (-1, *model.used.shape), estimates.values[:, SLOPE]
    easiness = predictors.easiness.values(point).reshape(shape)
    easiness = easiness + slope * predictors.shift.values(point).reshape(shape)
    # Those who reached a step that is certain, or never passed one, give it no finite easiness.
    infinite = predictors.easiness.offset.reshape(shape) != 0
    easiness = np.where(infinite, np.copysign(np.inf, easiness), easiness)
    families = tuple(dict.fromkeys(model.families))
    return _CurveParameters(
        families=families,
        kind=np.tile([families.index(family) for family in model.families], (len(slope), 1)),
        easiness=np.where(model.has_step[:, None], easiness, -np.inf),
        slope=slope,
        guessing=estimates.values[:, GUESSING] * layout.has_curve,
    )
