"""Is the Rasch model adequate? Score tests of its equal slopes, which need no refit.

Each item has its own easiness in each group, so uniform DIF cannot pass for unequal slopes.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from eirm.arrays import Bools, Floats
from eirm.differential.methods.explanatory.cells import CellModel
from eirm.differential.methods.explanatory.slopes.crossing import Crossing

#: The level of `Adequacy.pvalue`, which its two tests share equally.
LEVEL = 0.01
_FEWEST_ITEMS = 4
#: An ability SD below this many logits is at its bound of zero.
_NO_SPREAD = 0.01
#: Guessing also makes slopes differ between unequal groups, and must not be left out as DIF.
_MOST_CROSSING = 0.25


class Adequacy(NamedTuple):
    """The evidence against equal slopes.

    Attributes
    ----------
    pvalue
        Twice the smaller of two: that the slopes differ at all, and that the harder items are
        flatter, as under guessing. NaN if there are too few items to tell.
    falling : (items,)
        The items whose curve does not seem to rise.
    design_effect
        How much the sampling design inflates a chi-square.
    cancelling
        Whether the Rasch model finds no ability at all, as when half the items run the other way.
    """

    pvalue: float
    falling: Bools
    design_effect: float
    cancelling: bool = False


def check_rasch(crossing: Crossing) -> Adequacy:
    """Test the equal slopes of a Rasch fit, in the items whose slope the groups share."""
    cells, sizes = crossing.cells, crossing.cells.study.sizes
    changes, variances = crossing.group_slopes()
    precisions = 1 / variances
    falling = _mean(changes, precisions, axis=0) < -1
    design_effect = float(np.average([fit.design_effect for fit in crossing.fits], weights=sizes))
    precisions[:, _crossing_items(_centred(changes, precisions), precisions) & ~falling] = 0
    change, precision = _mean(_centred(changes, precisions), precisions, 0), precisions.sum(axis=0)
    n_items = np.count_nonzero(precision)
    if n_items < _FEWEST_ITEMS and _shows_no_ability(cells):
        return Adequacy(np.nan, np.ones_like(falling), design_effect, cancelling=True)
    if n_items < _FEWEST_ITEMS:
        return Adequacy(np.nan, falling, design_effect)
    unequal = special.chdtrc(n_items - 1, precision @ change**2)
    easiness = _mean(np.array([own.easiness[0] for own in cells.curves]), precisions, axis=0)
    precision = precision * (cells.study.responses.max_scores == 1)
    easiness = _centred(easiness, precision)
    spread = np.sqrt(precision @ easiness**2)
    flatter = special.ndtr(-(precision * easiness) @ change / spread) if spread > 0 else 1.0
    return Adequacy(min(2 * unequal, 2 * flatter, 1.0), falling, design_effect)


def _shows_no_ability(cells: CellModel) -> bool:
    enough_items = np.count_nonzero(cells.finite.any(axis=0)) >= _FEWEST_ITEMS
    return bool(enough_items and cells.sds.max() < _NO_SPREAD)


def _crossing_items(changes: Floats, precisions: Floats) -> Bools:
    """Mark the items whose slopes differ most between the groups, if beyond chance."""
    statistic = (precisions * (changes - _mean(changes, precisions, axis=0)) ** 2).sum(axis=0)
    df = np.maximum(np.count_nonzero(precisions, axis=0) - 1, 1)
    beyond_chance = special.chdtrc(df, statistic) < 0.05 / len(statistic)
    return beyond_chance & (statistic > np.quantile(statistic, 1 - _MOST_CROSSING))


def _mean(values: Floats, weights: Floats, axis: int) -> Floats:
    return (values * weights).sum(axis=axis) / np.maximum(weights.sum(axis=axis), 1e-300)


def _centred(values: Floats, weights: Floats) -> Floats:
    """Take out the mean over the items, on the last axis."""
    return values - _mean(values, weights, axis=-1)[..., None]
