"""Item and test information curves of any one-dimensional model."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from eirm.errors import OptionError
from eirm.inference.measurement import ItemCurves, Measurement

_STEP = 1e-5


def information_curves(
    measurement: Measurement | ItemCurves,
    abilities: ArrayLike | None = None,
    *,
    by_item: bool = False,
) -> pd.DataFrame:
    """Return the Fisher information on ability, the sum over scores of P'^2 / P.

    Parameters
    ----------
    abilities : (points,)
        By default 161 points over the persons' mean and four SDs either side, or four logits.
    by_item
        Give each item's curve instead of the test's.

    Returns
    -------
    DataFrame
        A row per group and ability with `information` and `se`, one over its root; or a row per
        group, item and ability with `information`. Items without estimates add nothing.
    """
    curves = measurement.curves if isinstance(measurement, Measurement) else measurement
    points = (
        curves.mean + max(curves.sd, 1.0) * np.linspace(-4, 4, 161)
        if abilities is None
        else pd.to_numeric(np.ravel(abilities), errors="coerce")
    )
    if not np.isfinite(points).all():
        raise OptionError("The abilities of an information curve must be finite numbers.")
    below, here, above = (curves.probabilities(points + h) for h in (-_STEP, 0, _STEP))
    slope = (above - below) / (2 * _STEP)
    information = (slope**2 / np.where(here > 0, here, np.inf)).sum(axis=2)
    levels = {"group": curves.groups, "item": curves.items, "ability": points}
    if not by_item:
        del levels["item"]
        information = np.nansum(information, axis=1)
    table = pd.MultiIndex.from_product(levels.values(), names=list(levels)).to_frame(index=False)
    table["information"] = information.ravel()
    return table if by_item else table.assign(se=table["information"] ** -0.5)
