"""Purification: the search for items to anchor on, for every method."""

from dataclasses import dataclass

import numpy as np

from eirm.arrays import Bools
from eirm.differential.grades import UNGRADED, B
from eirm.differential.interface import Analysis, Statistics, Studied
from eirm.differential.study import Study
from eirm.errors import listing
from eirm.immutable import protect_fields


@protect_fields
@dataclass(frozen=True, eq=False)
class AnchorStage:
    """An anchor (focal groups, items) and the single items' statistics against it."""

    anchor: Bools
    statistics: Statistics


@protect_fields
@dataclass(frozen=True, eq=False)
class AnchorSearch:
    """The stages of a search, and how it ended.

    Attributes
    ----------
    converged : (focal groups,)
        Whether the last step of the search left the anchor as it was.
    cycling : (focal groups, items)
        Where an earlier anchor came back: the items that leave and return in turn.
    """

    stages: list[AnchorStage]
    converged: Bools
    cycling: Bools

    @property
    def anchor(self) -> Bools:
        """The last stage's anchor, (focal groups, items)."""
        return self.stages[-1].anchor


def purify(analysis: Analysis, study: Study, most_stages: int) -> AnchorSearch:
    """Test all items, anchor on those not suspect, and repeat until an anchor comes back.

    An item that left the anchor returns if a later stage clears it.
    """
    items, candidates = Studied.every_item(study.responses.items), study.administered
    anchors = [analysis.starting_anchor(candidates) & candidates]
    stages = [AnchorStage(anchors[0], analysis.statistics(items, anchors[0]))]
    while len(stages) < most_stages:
        anchor = _next_anchor(analysis, stages[-1].statistics, candidates)
        repeated = any(np.array_equal(anchor, earlier) for earlier in anchors)
        anchors.append(anchor)
        if repeated:
            break
        stages.append(AnchorStage(anchor, analysis.statistics(items, anchor)))
    return AnchorSearch(stages, *_ending(np.array(anchors)))


def _ending(anchors: Bools) -> tuple[Bools, Bools]:
    """Read `AnchorSearch.converged` and `cycling` from the anchors (steps, focal groups, items)."""
    converged = np.zeros(anchors.shape[1], dtype=bool)
    cycling = np.zeros(anchors.shape[1:], dtype=bool)
    for focal, history in enumerate(anchors.swapaxes(0, 1)):
        same_as_last = np.flatnonzero((history[:-1] == history[-1]).all(axis=1))
        if len(same_as_last):
            cycling[focal] = (history[same_as_last[-1] :] != history[-1]).any(axis=0)
            converged[focal] = not cycling[focal].any()
    return converged, cycling


def _next_anchor(analysis: Analysis, statistics: Statistics, candidates: Bools) -> Bools:
    anchor = candidates & ~analysis.suspects(statistics)
    for row, allowed, statistic in zip(anchor, candidates, statistics.statistic, strict=True):
        lacking = analysis.fewest_anchor_items - np.count_nonzero(row)
        if lacking > 0:
            spare = np.flatnonzero(allowed & ~row)
            row[spare[np.argsort(statistic[spare], kind="stable")[:lacking]]] = True
    return anchor


def anchor_doubts(study: Study, stage: AnchorStage, start: Bools) -> list[str]:
    """Name the focal groups for which the clean items are not a majority.

    Only items that the search dropped from its `start` (focal groups, items) count as left out.
    """
    doubts = []
    for focal, dropped, grade in zip(
        study.groups[1:], start & ~stage.anchor, stage.statistics.grade, strict=True
    ):
        graded = grade != UNGRADED
        n_flagged, n_dropped = np.count_nonzero(grade >= B), np.count_nonzero(graded & dropped)
        count = max(n_flagged, n_dropped)
        fate = "are flagged" if n_flagged >= n_dropped else "were left out of the anchor"
        if graded.any() and 2 * count >= graded.sum():
            doubts.append(
                f"For group {listing([focal])}, {count} of {graded.sum()} items {fate}, so "
                "the data cannot say which items are the fair ones. Choose anchor= on content."
            )
    return doubts
