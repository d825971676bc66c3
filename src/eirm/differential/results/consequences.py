"""What dropping items does to each group's scores and pass rate."""

from numbers import Real

import numpy as np
import pandas as pd

from eirm.arrays import Bools, Floats, Ints, Numbers, sum_by
from eirm.differential.study import Study
from eirm.errors import DataError, OptionError, listing
from eirm.numerics.cells import (
    blocks,
)

_ROUNDING = 1e-9


def consequences(study: Study, dropped: Bools, cut: float | None) -> pd.DataFrame:
    """Return a row per group, or first for everybody if pooled; see `DIFResult.consequences`."""
    earned, possible = _points(study, dropped)
    scored = possible[1] > 0
    group = study.group[scored]

    def totals(values: Numbers, group: Ints = group) -> Floats:
        sums = sum_by(group, values, len(study.groups))
        if study.pooled:
            sums[0] = sums.sum()
        return sums

    sizes = totals(np.ones(len(group))).astype(int)
    if not sizes.all():
        raise DataError(
            f"Group {listing(study.groups[sizes == 0])} would have no responses left. "
            "Name fewer items to drop with items=."
        )
    before, after = earned[:, scored] / possible[:, scored]
    weights = np.ones(len(group)) if study.weights is None else study.weights[scored]

    def means(values: Numbers) -> Floats:
        return totals(weights * values) / totals(weights)

    columns = {"n": sizes, "n_unscored": totals(~scored, study.group).astype(int)}
    for suffix, share in (("", before), ("_after", after)):
        mean = columns[f"mean{suffix}"] = means(share)
        sd = np.sqrt(np.average((share - mean[group]) ** 2, weights=weights))
        columns[f"gap{suffix}"] = (mean - mean[0]) / (sd or np.nan)
    if cut is not None:
        lowest = _cut_share(cut, possible[0, scored]) - _ROUNDING
        passing = weights[before >= lowest].sum()
        columns["pass_rate"] = means(before >= lowest)
        columns["pass_rate_after"] = means(after >= lowest)
        columns["pass_rate_equated"] = means(_share_in_top(after, weights, passing))
    return pd.DataFrame(columns, index=study.groups.rename("group"))


def _points(study: Study, dropped: Bools) -> Floats:
    """Points earned and possible on answered items, on the full and short test: (2, 2, persons)."""
    scores = study.responses.stored_scores
    tests = np.array([np.ones_like(dropped), ~dropped], dtype=np.float32)
    most = (tests * study.responses.max_scores).astype(np.float32)
    points = np.empty((2, 2, len(scores)))
    for rows, block in blocks(scores):
        points[:, :, rows] = (np.maximum(block, 0) @ tests.T).T, ((block >= 0) @ most.T).T
    return points


def _cut_share(cut: float, possible: Floats) -> float:
    most = possible.max()
    if not (isinstance(cut, Real) and 0 < cut <= most):
        raise OptionError(f"cut must be points up to {most:g}, or a share below 1; got {cut!r}.")
    if cut < 1:
        return cut
    if possible.min() < most:
        raise OptionError(
            f"Persons have responses worth {possible.min():g} to {most:g} points, so a cut in "
            "points is not the same for all. Give it as a share, such as cut=0.6."
        )
    return cut / most


def _share_in_top(share: Floats, weights: Floats, total: float) -> Floats:
    """Each person's chance to be in the best `total` of weight; ties share the last places."""
    level = np.unique(-share, return_inverse=True)[1]
    at_level = np.bincount(level, weights)
    above = np.cumsum(at_level) - at_level
    return np.clip((total - above) / at_level, 0, 1)[level]
