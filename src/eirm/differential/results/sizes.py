"""The sizes of an estimate at which grades B and C begin."""

import numpy as np
import pandas as pd

from eirm.arrays import Floats
from eirm.differential.grades import DORANS_CUTS, ETS_CUTS
from eirm.differential.interface import Method
from eirm.differential.results.result import DIFResult


def with_cuts(result: DIFResult, table: pd.DataFrame) -> pd.DataFrame:
    """Add `b` and `c`, the sizes at which those grades begin; NaN if size does not set them."""
    cuts = np.full((len(table), 2), np.nan)
    for label in table["method"].unique():
        own = (table["method"] == label).to_numpy()
        cuts[own] = _cuts(result, result.runs[label].method, table[own])
    return table.assign(b=cuts[:, 0], c=cuts[:, 1])


def _cuts(result: DIFResult, method: Method, table: pd.DataFrame) -> Floats:
    studied, study = result.studied, result.study.recoded
    rows = studied.names.get_indexer(table[result.kind])
    points: Floats = studied.count(study.score_ranges)[rows].astype(float)
    steps = studied.count(study.responses.max_scores)[rows]
    if method.name in ("sibtest", "std"):
        if result.kind == "bundle" and not study.complete:
            # A bundle is worth what persons met of it, which the table tells for 0/1 items.
            per_item = "std_per_item" if method.name == "std" else "beta_per_item"
            met = (table["estimate"] / table[per_item]).abs()
            points = np.where(points == studied.members.sum(axis=1)[rows], met, np.nan)
        return np.outer(points, DORANS_CUTS)
    if own_cuts := getattr(method, "cuts", None):
        return np.tile(own_cuts, (len(steps), 1))
    by_logits = (method.name == "eirm") | ((method.name in ("mh", "logistic")) & (steps == 1))
    return np.outer(np.where(by_logits, 1, np.nan), ETS_CUTS)
