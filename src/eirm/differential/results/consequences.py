"""What dropping items does to each group's scores and pass rate."""

from collections.abc import Sequence
from numbers import Real

import numpy as np
import pandas as pd

from eirm.arrays import Bools, Floats, Ints, Numbers, sum_by
from eirm.differential.study import Study
from eirm.errors import DataError, OptionError, listing
from eirm.numerics.cells import blocks

_ROUNDING = 1e-9


def consequences(study: Study, dropped: Bools, cut: float | None) -> pd.DataFrame:
    """Return a row per group, or first for everybody if pooled; see `DIFResult.consequences`."""
    earned, possible = _points(study, dropped)
    scored = possible[1] > 0
    empty = _group_sums(study, study.group, scored) == 0
    if empty.any():
        raise DataError(
            f"Group {listing(study.groups[empty])} would have no responses left. "
            "Name fewer items to drop with items=."
        )
    before, after = shares = earned[:, scored] / possible[:, scored]
    passing: list[Numbers] = []
    if cut is not None:
        lowest = _cut_share(cut, possible[0, scored]) - _ROUNDING
        weights = scored_weights(study, scored)
        equated = _share_in_top(after, weights, weights[before >= lowest].sum())
        passing = [before >= lowest, after >= lowest, equated]
    return consequence_table(study, scored, shares, np.zeros((2, 1)), passing)


def consequence_table(
    study: Study, scored: Bools, shares: Floats, variances: Floats, passing: Sequence[Numbers]
) -> pd.DataFrame:
    """Compare the groups' `scored` persons (persons,) before and after some items are dropped.

    Parameters
    ----------
    shares, variances : (2, scored)
        Each person's share of the points before and after, and how uncertain that is.
    passing
        Their chances to pass before, after, and after at an equated mark. Empty without a cut.
    """
    group, weights = study.group[scored], scored_weights(study, scored)

    def means(values: Numbers) -> Floats:
        return _group_sums(study, group, weights * values) / _group_sums(study, group, weights)

    columns: dict[str, Numbers] = {
        "n": _group_sums(study, study.group, scored).astype(int),
        "n_unscored": _group_sums(study, study.group, ~scored).astype(int),
    }
    for suffix, share, variance in zip(("", "_after"), shares, variances, strict=True):
        mean = columns[f"mean{suffix}"] = means(share)
        sd = np.sqrt(np.average((share - mean[group]) ** 2 + variance, weights=weights))
        columns[f"gap{suffix}"] = (mean - mean[0]) / (sd or np.nan)
    for suffix, chances in zip(("", "_after", "_equated"), passing, strict=False):
        columns[f"pass_rate{suffix}"] = means(chances)
    return pd.DataFrame(columns, index=study.groups.rename("group"))


def scored_weights(study: Study, scored: Bools) -> Floats:
    """Return the sampling weights of the `scored` persons, or ones."""
    return np.ones(scored.sum()) if study.weights is None else study.weights[scored]


def _group_sums(study: Study, group: Ints, values: Numbers) -> Floats:
    sums = sum_by(group, values, len(study.groups))
    if study.pooled:
        sums[0] = sums.sum()
    return sums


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
