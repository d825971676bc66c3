"""What the observed-score methods share: their strata, and when they decline to answer."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np

from eirm.arrays import Bools, Floats
from eirm.differential.anchoring.centring import centred_suspects
from eirm.differential.grades import UNGRADED, B, C
from eirm.differential.interface import (
    OK,
    Analysis,
    Findings,
    Method,
    Statistics,
    Studied,
    first_reason,
)
from eirm.differential.methods.observed.booklets import FEWEST_MATCHING_ITEMS
from eirm.differential.methods.observed.matching import GroupPair, MatchingRule
from eirm.differential.methods.observed.strata import StratumTables, total
from eirm.differential.study import Study
from eirm.errors import OptionError, check_choice

_NOTABLE_LOSS = 0.1
_NUMBERS = ("estimate", "se", "statistic", "df", "pvalue")


class GroupComparison(NamedTuple):
    """A method's answer for one set of tables.

    Attributes
    ----------
    statistics
        With arrays (studied,).
    used : (booklets, levels, studied)
        The strata that it rests on.
    obstacles
        The method's own reasons to give no numbers, each with a mask (studied,).
    """

    statistics: Statistics
    used: Bools
    obstacles: dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class ObservedMethod(Method):
    """Options of every method that matches on an observed score.

    Parameters
    ----------
    min_persons
        With fewer matched persons in either group, an item gets a status and no numbers.
    purify
        Which items leave the anchor. ``"centred"``: those that would be graded B or C if DIF were
        measured from the bulk of the items, which biased items cannot drag along as they do the
        total score. ``"B"`` or, as in NAEP, ``"C"``: those with at least that grade.
    """

    min_persons: int = 20
    purify: str = "centred"
    rule: ClassVar[MatchingRule] = MatchingRule()

    def __post_init__(self) -> None:
        check_choice("purify rule", self.purify, ["centred", "B", "C"])
        if self.min_persons < 1:
            raise OptionError(f"min_persons must be at least 1; got {self.min_persons}.")

    def prepare(self, study: Study) -> Analysis:
        """Hold the study; the tables depend on the anchor."""
        return ObservedAnalysis(self, study, self.rule)

    @abstractmethod
    def compare(self, tables: StratumTables, pair: GroupPair) -> GroupComparison:
        """Compare the groups. Division by zero is silent: such rows are blanked afterwards."""


class ObservedAnalysis(Analysis):
    """Runs an `ObservedMethod` on each focal group against the reference."""

    fewest_anchor_items = FEWEST_MATCHING_ITEMS + 1

    def __init__(self, method: ObservedMethod, study: Study, rule: MatchingRule) -> None:
        self.method, self.study, self.rule = method, study, rule
        self._pairs: list[GroupPair] = []

    def statistics(self, studied: Studied, anchor: Bools) -> Statistics:
        """Tabulate and compare, one focal group at a time."""
        if not self._pairs:
            # An external score is comparable across booklets, but a bundle's score is not.
            by_booklet = self.study.matching_score is None or studied.kind == "bundle"
            focal = range(1, len(self.study.groups))
            self._pairs = [GroupPair(self.study, group, self.rule, by_booklet) for group in focal]
        with np.errstate(divide="ignore", invalid="ignore"):
            pieces = [
                self._vetted(tables, pair)
                for pair, items in zip(self._pairs, anchor, strict=True)
                for tables in pair.tables(studied, items)
            ]
        return _joined(pieces, self.study.n_focal)

    def suspects(self, statistics: Statistics) -> Bools:
        """Mark the items that leave the anchor under `ObservedMethod.purify`."""
        if self.method.purify == "centred":
            return centred_suspects(self.study, statistics, self.method.unit == "logits")
        return statistics.grade >= (B if self.method.purify == "B" else C)

    def findings(self, studied: Studied, anchor: Bools, statistics: Statistics) -> Findings:
        """Say how persons with different items were matched, and if many were not."""
        notes, pooled = [], np.zeros(len(self.study.group), dtype=bool)
        for pair in self._pairs:
            pooled[pair.rows[pair.pooled]] = True
        if (n_booklets := max(len(p.presented) - p.pooled.any() for p in self._pairs)) > 1:
            notes.append(f"Pooled over {n_booklets} booklets, or patterns of answered items.")
        if pooled.any() and self.study.matching_score is None:
            notes.append(
                f"{pooled.sum():,} of {len(pooled):,} persons answered a set of items that few "
                "others did. They are matched with each other on an equated score."
            )
        shares = [statistics.columns[f"left_out_{side}"] for side in ("reference", "focal")]
        if (most := np.fmax.reduce(shares, axis=None, initial=0)) > _NOTABLE_LOSS:
            notes.append(
                f"Up to {most:.0%} of a group found no match; see the columns left_out_reference "
                "and left_out_focal."
            )
        return Findings(tuple(notes))

    def _vetted(self, tables: StratumTables, pair: GroupPair) -> Statistics:
        comparison = self.method.compare(tables, pair)
        found, matched = comparison.statistics, total(tables.persons * comparison.used)
        status = first_reason(_obstacles(tables, comparison, matched, self.method.min_persons))
        usable = status == OK
        numbers: dict[str, Any] = {
            name: np.where(usable, getattr(found, name), np.nan) for name in _NUMBERS
        }
        low, high = found.interval or (np.nan, np.nan)
        left_out = 1 - matched / tables.respondents
        return replace(
            found,
            **numbers,
            grade=np.where(usable, found.grade, UNGRADED),
            interval=(np.where(usable, low, np.nan), np.where(usable, high, np.nan)),
            status=np.where(usable, found.status, status),
            columns={name: np.where(usable, v, np.nan) for name, v in found.columns.items()}
            | {"left_out_reference": left_out[0], "left_out_focal": left_out[1]},
        )


def _obstacles(
    tables: StratumTables, comparison: GroupComparison, matched: Floats, fewest: int
) -> dict[str, Any]:
    """Every reason to give no numbers, the most basic first; `matched` is (2, studied)."""
    found, used, own = comparison
    met = tables.by_booklet(np.ones(1), tables.members) > 0
    short = met.any(axis=0) & ~(met & tables.long_enough).any(axis=0)
    seen, points = total(tables.counts.sum(axis=1) * used) > 0, tables.points[:, None]
    constant = (seen * points).max(axis=0) == np.where(seen, points, points.max()).min(axis=0)
    tested = np.isfinite(found.statistic) & (found.se > 0)
    return {
        f"fewer than {fewest} persons in a group": tables.respondents.min(axis=0) < fewest,
        f"fewer than {FEWEST_MATCHING_ITEMS} matching items": short,
        **own,
        "no usable score level": ~used.any(axis=(0, 1)),
        f"fewer than {fewest} of a group could be matched": matched.min(axis=0) < fewest,
        "all matched persons have the same score": constant,
        "no variation within score levels": (found.status == OK) & ~tested,
    }


def _joined(pieces: list[Statistics], n_focal: int) -> Statistics:
    def join(parts: Sequence[Any]) -> Any:
        return np.concatenate(parts).reshape(n_focal, -1)

    fields = (*_NUMBERS, "grade", "status")
    low, high = zip(*(piece.interval for piece in pieces if piece.interval), strict=True)
    return Statistics(
        interval=(join(low), join(high)),
        **{name: join([getattr(piece, name) for piece in pieces]) for name in fields},
        columns={name: join([p.columns[name] for p in pieces]) for name in pieces[0].columns},
    )
