"""A fit's parameters as tables: all in one, and the coefficients of each level."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from eirm.results.fitted import FittedModel
from eirm.results.variance import variance_labels, variance_table


def parameter_table(model: FittedModel, alpha: float) -> pd.DataFrame:
    """Return the coefficients, and then the SDs and correlations."""
    estimates, variances = model.estimates, variance_table(model, alpha)
    term = estimates.labels.to_numpy(copy=True)
    for name, positions in model.terms.items():
        term[positions] = name
    tables = [estimates.table(alpha).assign(effect="fixed", term=term[~estimates.aliased])]
    if len(variances):
        random = variances.rename(columns={"sdcor": "estimate", "grp": "term"})
        tables.append(random.assign(effect="random").set_axis(variance_labels(variances)))
    columns = ["effect", "term", "estimate", "se", "z", "pvalue", "ci_low", "ci_high"]
    return pd.concat(tables)[columns].rename_axis("parameter")


def level_coefficients(
    params: pd.Series, modes: Mapping[str, pd.DataFrame]
) -> dict[str, pd.DataFrame]:
    """Add each grouping factor's modes to the coefficients with the same labels."""
    tables = {}
    for name, own in modes.items():
        # A column that is the same for all levels takes no memory.
        columns = {label: np.broadcast_to(value, len(own)) for label, value in params.items()}
        for label in own:
            columns[label] = own[label].to_numpy() + params.get(label, 0.0)
        tables[name] = pd.DataFrame(columns, own.index, copy=False)
    return tables
