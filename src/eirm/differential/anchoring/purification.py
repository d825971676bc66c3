"""Purification: the search for items to anchor on, for every method."""

from dataclasses import dataclass

import numpy as np

from eirm.arrays import Bools
from eirm.differential.grades import UNGRADED, B
from eirm.differential.interface import Analysis, Statistics, Studied
from eirm.differential.study import Study
from eirm.errors import listing


@dataclass(frozen=True, eq=False)
class Stage:
    """An anchor (focal groups, items) and the single items' statistics against it."""

    anchor: Bools
    statistics: Statistics


def single_items(study: Study) -> Studied:
    """Study every item by itself."""
    items = study.responses.items
    return Studied("item", items, np.eye(len(items), dtype=bool))


def purify(analysis: Analysis, study: Study, most_stages: int) -> list[Stage]:
    """Test all items, anchor on those not suspect, and repeat until an anchor comes back.

    An item that left the anchor returns if a later stage clears it.
    """
    items, candidates = single_items(study), study.administered
    anchor = analysis.starting_anchor(candidates) & candidates
    stages = [Stage(anchor, analysis.statistics(items, anchor))]
    while len(stages) < most_stages:
        anchor = _next_anchor(analysis, stages[-1].statistics, candidates)
        if any(np.array_equal(anchor, stage.anchor) for stage in stages):
            break
        stages.append(Stage(anchor, analysis.statistics(items, anchor)))
    return stages


def _next_anchor(analysis: Analysis, statistics: Statistics, candidates: Bools) -> Bools:
    anchor = candidates & ~analysis.suspects(statistics)
    for row, allowed, statistic in zip(anchor, candidates, statistics.statistic, strict=True):
        lacking = analysis.fewest_anchor_items - np.count_nonzero(row)
        if lacking > 0:
            spare = np.flatnonzero(allowed & ~row)
            row[spare[np.argsort(statistic[spare], kind="stable")[:lacking]]] = True
    return anchor


def doubts(study: Study, stage: Stage, start: Bools) -> list[str]:
    """Name the focal groups for which the clean items are not a majority.

    Only items that the search dropped from its `start` (focal groups, items) count as left out.
    """
    found = []
    for focal, dropped, grade in zip(
        study.groups[1:], start & ~stage.anchor, stage.statistics.grade, strict=True
    ):
        graded = grade != UNGRADED
        counts = {
            "are flagged": np.count_nonzero(grade >= B),
            "were left out of the anchor": np.count_nonzero(graded & dropped),
        }
        fate = max(counts, key=counts.__getitem__)
        if graded.any() and 2 * counts[fate] >= graded.sum():
            found.append(
                f"For group {listing([focal])}, {counts[fate]} of {graded.sum()} items {fate}, so "
                "the data cannot say which items are the fair ones. Choose anchor= on content."
            )
    return found
