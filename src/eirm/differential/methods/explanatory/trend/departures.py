"""How far each item lies from its straight line, in bins of the covariate."""

import numpy as np
import pandas as pd

from eirm.differential.methods.explanatory.slopes.item_fits import ItemFits
from eirm.differential.methods.explanatory.trend.cells import TrendCells

#: With less information, an error is above one logit and one Newton step says little.
_LEAST_INFORMATION = 1.0


def departures(cells: TrendCells, bins: int) -> pd.DataFrame:
    """Return by item and bin the mean covariate `at`, and a shift in easiness with its `se`.

    The bins hold about equal numbers of persons. A shift is one Newton step from the fit, and its
    error is the model's, whatever the sampling design.
    """
    values, sizes = cells.trend_models.along.values, cells.levels.study.sizes
    share = (np.cumsum(sizes) - sizes / 2) / sizes.sum()
    in_bin = (share * bins).astype(int) == np.arange(bins)[:, None]
    in_bin = in_bin[in_bin.any(axis=1)]
    by_level = [ItemFits(cells.levels, level).at_fit for level in range(len(values))]
    gradient = in_bin @ np.array([own.gradient[:, :-1].sum(axis=1) for own in by_level])
    information = in_bin @ np.array([own.information[:, :-1, :-1].sum((1, 2)) for own in by_level])
    answered = cells.levels.study.answered
    at = in_bin @ (answered * values[:, None]) / np.maximum(in_bin @ answered, 1)
    item, known = np.nonzero(information.T > _LEAST_INFORMATION)
    columns = {
        "item": cells.study.responses.items[item],
        "at": at[known, item],
        "shift": gradient[known, item] / information[known, item],
        "se": information[known, item] ** -0.5,
    }
    return pd.DataFrame(columns)
