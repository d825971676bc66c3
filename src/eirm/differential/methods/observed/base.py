"""What the observed-score methods share: their strata, and when they decline to answer."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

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
from eirm.differential.methods.observed.matching import GroupPair, MatchingRule
from eirm.differential.methods.observed.strata import FEWEST_MATCHING_ITEMS, StratumTables, total
from eirm.differential.study import Study
from eirm.errors import OptionError, check_choice

_NOTABLE_LOSS = 0.1
_Element = TypeVar("_Element", bound=np.generic)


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
    obstacles: Mapping[str, Bools | np.bool_]


@dataclass(frozen=True, kw_only=True)
class ObservedMethod(Method):
    """Options of every method that matches on an observed score.

    Parameters
    ----------
    min_persons : int
        With fewer matched persons in either group, an item gets a status and no numbers.
    purify : {"centred", "B", "C"}
        Which items leave the anchor. ``"centred"``: those that would be graded B or C if DIF were
        measured from the bulk of the items, which biased items cannot drag along as they do the
        total score. ``"B"`` or, as in NAEP, ``"C"``: those with at least that grade.
    """

    min_persons: int = 20
    purify: str = "centred"
    rule: ClassVar[MatchingRule] = MatchingRule()
    #: Whether the estimate is a log odds ratio, and not a difference in score points.
    in_logits: ClassVar[bool] = True
    supports = frozenset(
        {"bundles", "person_weights", "cluster", "replicates", "matching_score", "pooled"}
    )

    def __post_init__(self) -> None:
        check_choice("purify rule", self.purify, ["centred", "B", "C"])
        if self.min_persons < 1:
            raise OptionError(f"min_persons must be at least 1; got {self.min_persons}.")

    def prepare(self, study: Study) -> Analysis:
        """Hold the study; the tables depend on the anchor.

        :meta private:
        """
        return ObservedAnalysis(self, study, self.rule)

    @abstractmethod
    def compare(self, tables: StratumTables, pair: GroupPair) -> GroupComparison:
        """Compare the groups. Division by zero is silent: such rows are blanked afterwards.

        :meta private:
        """


class ObservedAnalysis(Analysis):
    """Runs an `ObservedMethod` on each focal group against its reference."""

    fewest_anchor_items = FEWEST_MATCHING_ITEMS + 1

    def __init__(self, method: ObservedMethod, study: Study, rule: MatchingRule) -> None:
        self.method, self.study, self.rule = method, study, rule
        self._kept_pairs: dict[int, GroupPair] = {}
        self._irregular = np.zeros(len(study.group), dtype=bool)
        self._n_booklets = 0

    def statistics(self, studied: Studied, anchor: Bools) -> Statistics:
        """Tabulate and compare, one focal group at a time."""
        with np.errstate(divide="ignore", invalid="ignore"):
            pieces = [
                self._screened(tables, pair)
                for pair, items in zip(self._pairs(studied), anchor, strict=True)
                for tables in pair.tables(studied, items)
            ]
        return _joined(pieces, self.study.n_focal)

    def suspects(self, statistics: Statistics) -> Bools:
        """Mark the items that leave the anchor under `ObservedMethod.purify`."""
        if self.method.purify == "centred":
            return centred_suspects(self.study, statistics, self.method.in_logits)
        return statistics.grade >= (B if self.method.purify == "B" else C)

    def findings(self, studied: Studied, anchor: Bools, statistics: Statistics) -> Findings:
        """Say how persons with different items were matched, and if many were not."""
        notes, irregular = [], self._irregular
        if self._n_booklets > 1:
            notes.append(f"Pooled over {self._n_booklets} booklets, or patterns of answered items.")
        if irregular.any() and self.study.matching_score is None:
            notes.append(
                f"{irregular.sum():,} of {len(irregular):,} persons answered a set of items that "
                "few others did. They are matched with each other on an equated score."
            )
        shares = [statistics.columns[f"left_out_{side}"] for side in ("reference", "focal")]
        if (most := np.fmax.reduce(shares, axis=None, initial=0)) > _NOTABLE_LOSS:
            notes.append(
                f"Up to {most:.0%} of a group found no match; see the columns left_out_reference "
                "and left_out_focal."
            )
        return Findings(tuple(notes))

    def _pairs(self, studied: Studied) -> Iterator[GroupPair]:
        # An external score is comparable across booklets, but a bundle's score is not.
        by_booklet = self.study.matching_score is None or studied.kind == "bundle"
        for focal in range(1, len(self.study.groups)):
            pair = self._kept_pairs.get(focal)
            if pair is None:
                pair = GroupPair(self.study, focal, self.rule, by_booklet)
                self._irregular[pair.rows[pair.irregular]] = True
                n_booklets = len(pair.presented) - int(pair.irregular.any())
                self._n_booklets = max(self._n_booklets, n_booklets)
            # Each pair of a pooled study holds everybody, which is too much to keep.
            if not self.study.pooled:
                self._kept_pairs[focal] = pair
            yield pair

    def _screened(self, tables: StratumTables, pair: GroupPair) -> Statistics:
        comparison = self.method.compare(tables, pair)
        raw, matched = comparison.statistics, total(tables.persons * comparison.used)
        status = first_reason(_obstacles(tables, comparison, matched, self.method.min_persons))
        usable = status == OK

        def blank(values: NDArray[np.generic] | float) -> Floats:
            return np.where(usable, values, np.nan)

        low, high = raw.interval or (np.nan, np.nan)
        left_out = 1 - matched / tables.respondents
        columns = {name: blank(values) for name, values in raw.columns.items()}
        return Statistics(
            estimate=blank(raw.estimate),
            se=blank(raw.se),
            statistic=blank(raw.statistic),
            df=blank(raw.df),
            pvalue=blank(raw.pvalue),
            grade=np.where(usable, raw.grade, UNGRADED),
            status=np.where(usable, raw.status, status),
            columns=columns | {"left_out_reference": left_out[0], "left_out_focal": left_out[1]},
            interval=(blank(low), blank(high)),
        )


def _obstacles(
    tables: StratumTables, comparison: GroupComparison, matched: Floats, fewest: int
) -> dict[str, Bools | np.bool_]:
    """Every reason to give no numbers, the most basic first; `matched` is (2, studied)."""
    statistics, used, own_obstacles = comparison
    presented = tables.columns.sum_studied(tables.columns.presented) > 0
    too_short = presented.any(axis=0) & ~(presented & tables.long_enough).any(axis=0)
    occurs, points = total(tables.counts.sum(axis=1) * used) > 0, tables.points[:, None]
    constant = (occurs * points).max(axis=0) == np.where(occurs, points, points.max()).min(axis=0)
    tested = np.isfinite(statistics.statistic) & (statistics.se > 0)
    return {
        f"fewer than {fewest} persons in a group": tables.respondents.min(axis=0) < fewest,
        f"fewer than {FEWEST_MATCHING_ITEMS} matching items": too_short,
        **own_obstacles,
        "no usable score level": ~used.any(axis=(0, 1)),
        f"fewer than {fewest} of a group could be matched": matched.min(axis=0) < fewest,
        "all matched persons have the same score": constant,
        "no variation within score levels": (statistics.status == OK) & ~tested,
    }


def _joined(pieces: list[Statistics], n_focal: int) -> Statistics:
    def join(parts: Sequence[NDArray[_Element]]) -> NDArray[_Element]:
        return np.concatenate(parts).reshape(n_focal, -1)

    low, high = zip(*(piece.interval for piece in pieces if piece.interval), strict=True)
    columns = [piece.columns for piece in pieces]
    return Statistics(
        estimate=join([piece.estimate for piece in pieces]),
        se=join([piece.se for piece in pieces]),
        statistic=join([piece.statistic for piece in pieces]),
        df=join([np.asarray(piece.df, float) for piece in pieces]),
        pvalue=join([piece.pvalue for piece in pieces]),
        grade=join([piece.grade for piece in pieces]),
        status=join([piece.status for piece in pieces]),
        columns={name: join([np.asarray(c[name], float) for c in columns]) for name in columns[0]},
        interval=(join(low), join(high)),
    )
