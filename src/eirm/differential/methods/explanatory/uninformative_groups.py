"""Leave out the groups that say nothing of DIF, so that they do not stop the others."""

from dataclasses import replace
from functools import partial
from typing import Any, NoReturn

import numpy as np

from eirm.arrays import Bools, Ints
from eirm.differential.grades import UNGRADED
from eirm.differential.interface import (
    Analysis,
    Findings,
    Lazy,
    Statistics,
    Studied,
    first_reason,
)
from eirm.differential.study import Study
from eirm.errors import NotIdentifiedError, listing

_FIRST_LOOK = 50
_NO_MIXED_SCORE = "one group has only perfect, zero or one-item scores"
_NO_MAXIMUM = "the model has no finite fit"
_VIEWS = (
    "model", "omnibus", "impact", "covariate_effects", "difficulties",
    "conquest", "explain", "together", "random_weights",
)  # fmt: skip


def informative(study: Study) -> Bools:
    """Mark the groups (groups,) in which somebody's responses could tell one item from another."""
    scores, most = study.responses.scores, study.responses.max_scores

    def mixed(persons: Ints) -> bool:
        rows = scores[persons]
        met = rows >= 0
        above, below = (rows > 0).any(axis=1), (met & (rows < most)).any(axis=1)
        return bool((above & below & (met.sum(axis=1) > 1)).any())

    members = (np.flatnonzero(study.group == group) for group in range(len(study.groups)))
    return np.array([mixed(persons[:_FIRST_LOOK]) or mixed(persons) for persons in members])


class PartialAnalysis(Analysis):
    """An analysis of the `usable` groups (groups,), or None, with blank rows for the others."""

    def __init__(self, study: Study, usable: Bools, inner: Analysis | None) -> None:
        self.study, self.usable, self.inner = study, usable, inner
        compared = usable[1:] & usable[0]
        self.kept = compared & (inner is not None)
        self.status = first_reason({_NO_MIXED_SCORE: ~compared, _NO_MAXIMUM: ~self.kept})

    def starting_anchor(self, candidates: Bools) -> Bools:
        """Let the analysis choose for its groups."""
        if self.inner is None:
            return candidates
        return self._spread(self.inner.starting_anchor(candidates[self.kept]), candidates)

    def suspects(self, statistics: Statistics) -> Bools:
        """Let the analysis choose for its groups."""
        none = np.zeros(statistics.grade.shape, dtype=bool)
        if self.inner is None:
            return none
        return self._spread(self.inner.suspects(self._grades(statistics)), none)

    def statistics(self, studied: Studied, anchor: Bools) -> Statistics:
        """Put the analysis's rows among blank ones."""
        blank = np.full((len(anchor), len(studied.names)), np.nan)
        grade = np.full(blank.shape, UNGRADED)
        status = np.broadcast_to(self.status[:, None], blank.shape)
        if self.inner is None:
            return Statistics(blank, blank, blank, 1, blank, grade, status)
        found, spread = self.inner.statistics(studied, anchor[self.kept]), self._spread
        assert found.interval is not None
        numbers = ("estimate", "se", "statistic", "pvalue")
        return replace(
            found,
            **{name: spread(getattr(found, name), blank) for name in numbers},
            grade=spread(found.grade, grade),
            status=spread(found.status, status),
            columns={name: spread(values, blank) for name, values in found.columns.items()},
            interval=(spread(found.interval[0], blank), spread(found.interval[1], blank)),
        )

    def findings(self, studied: Studied, anchor: Bools, statistics: Statistics) -> Findings:
        """Say who is not in the model. With no model, each of its views raises the reason."""
        notes = []
        if not self.usable.all():
            notes.append(
                f"The model leaves out group {listing(self.study.groups[~self.usable])}, where "
                "nobody has a score between zero and perfect on two or more items."
            )
        if _NO_MAXIMUM in self.status:
            notes.append(
                "The model has no finite fit, as when the responses are ordered almost perfectly "
                "by score. Add persons or items."
            )
        if self.inner is None:
            refusal = Lazy(partial(_refuse, " ".join(notes)))
            return Findings(tuple(notes), views=dict.fromkeys(_VIEWS, refusal))
        found = self.inner.findings(studied, anchor[self.kept], self._grades(statistics))
        return replace(found, notes=(*found.notes, *notes))

    def _grades(self, statistics: Statistics) -> Statistics:
        return replace(statistics, grade=statistics.grade[self.kept])

    def _spread(self, rows: Any, others: Any) -> Any:
        whole = np.array(others)
        whole[self.kept] = rows
        return whole


def _refuse(reason: str) -> NoReturn:
    raise NotIdentifiedError(reason)
