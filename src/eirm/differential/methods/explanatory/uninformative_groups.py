"""Leave out the groups that say nothing of DIF, so that they do not stop the others."""

from dataclasses import replace
from typing import TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from eirm.arrays import Bools, Floats, Ints
from eirm.differential.grades import UNGRADED
from eirm.differential.interface import (
    Analysis,
    Findings,
    NoModel,
    Statistics,
    Studied,
    Texts,
    first_reason,
)
from eirm.differential.study import Study
from eirm.errors import listing

_FIRST_LOOK = 50
_NO_MIXED_SCORE = "one group has only perfect, zero or one-item scores"
_NO_MAXIMUM = "the model has no finite fit"
_Element = TypeVar("_Element", bound=np.generic)


def informative(study: Study) -> Bools:
    """Mark the groups (groups,) in which somebody's responses could tell one item from another."""
    scores, most = study.responses.stored_scores, study.responses.max_scores

    def any_mixed_score(persons: Ints) -> bool:
        rows = scores.take(persons, axis=0)
        met = rows >= 0
        above, below = (rows > 0).any(axis=1), (met & (rows < most)).any(axis=1)
        return bool((above & below & (met.sum(axis=1) > 1)).any())

    members = (np.flatnonzero(study.group == group) for group in range(len(study.groups)))
    return np.array(
        [any_mixed_score(persons[:_FIRST_LOOK]) or any_mixed_score(persons) for persons in members]
    )


class PartialAnalysis(Analysis):
    """An analysis of the `usable` groups (groups,), or None, with blank rows for the others."""

    def __init__(self, study: Study, usable: Bools, inner: Analysis | None) -> None:
        self.study, self.usable, self.inner = study, usable, inner
        compared = usable[1:] & usable[0]
        self.kept = compared & (inner is not None)
        self.failed = bool((compared & ~self.kept).any())
        self.status = first_reason({_NO_MIXED_SCORE: ~compared, _NO_MAXIMUM: ~self.kept})

    def starting_anchor(self, candidates: Bools) -> Bools:
        """Let the analysis choose for its groups."""
        if self.inner is None:
            return candidates
        return self._among(self.inner.starting_anchor(candidates[self.kept]), candidates)

    def suspects(self, statistics: Statistics) -> Bools:
        """Let the analysis choose for its groups."""
        none = np.zeros(statistics.grade.shape, dtype=bool)
        if self.inner is None:
            return none
        return self._among(self.inner.suspects(self._grades(statistics)), none)

    def statistics(self, studied: Studied, anchor: Bools) -> Statistics:
        """Put the analysis's rows among blank ones."""
        blank = np.full((len(anchor), len(studied.names)), np.nan)
        grade = np.full(blank.shape, UNGRADED)
        status = np.broadcast_to(self.status[:, None], blank.shape)
        if self.inner is None:
            return Statistics(blank, blank, blank, 1, blank, grade, status)
        inner, among = self.inner.statistics(studied, anchor[self.kept]), self._among
        assert inner.interval is not None
        columns = {
            name: among(values, np.full(blank.shape, None) if values.dtype == object else blank)
            for name, values in inner.columns.items()
        }
        return replace(
            inner,
            estimate=among(inner.estimate, blank),
            se=among(inner.se, blank),
            statistic=among(inner.statistic, blank),
            pvalue=among(inner.pvalue, blank),
            grade=among(inner.grade, grade),
            status=among(inner.status, status),
            columns=cast("dict[str, Floats | Texts]", columns),
            interval=(among(inner.interval[0], blank), among(inner.interval[1], blank)),
        )

    def findings(self, studied: Studied, anchor: Bools, statistics: Statistics) -> Findings:
        """Say who is not in the model. With no model, the result raises the reason when asked."""
        notes = []
        if not self.usable.all():
            notes.append(
                f"The model leaves out group {listing(self.study.groups[~self.usable])}, where "
                "nobody has a score between zero and perfect on two or more items."
            )
        if self.failed:
            notes.append(
                "The model has no finite fit, as when the responses are ordered almost perfectly "
                "by score. Add persons or items."
            )
        if self.inner is None:
            return Findings(tuple(notes), model=NoModel(" ".join(notes)))
        findings = self.inner.findings(studied, anchor[self.kept], self._grades(statistics))
        return replace(findings, notes=(*findings.notes, *notes))

    def _grades(self, statistics: Statistics) -> Statistics:
        return replace(statistics, grade=statistics.grade[self.kept])

    def _among(self, rows: NDArray[_Element], others: NDArray[_Element]) -> NDArray[_Element]:
        """Put the rows of the groups in the model among the `others`."""
        whole = np.array(others)
        whole[self.kept] = rows
        return whole
