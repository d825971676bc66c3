"""Run each method on a study: find its anchor, and test what is studied against it."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from eirm.arrays import Bools, Floats
from eirm.differential.anchoring.purification import (
    AnchorSearch,
    AnchorStage,
    anchor_doubts,
    purify,
)
from eirm.differential.bundles import mirrored_pairs
from eirm.differential.grades import UNGRADED
from eirm.differential.interface import (
    OK,
    Findings,
    Method,
    Statistics,
    Studied,
    Texts,
    first_reason,
)
from eirm.differential.methods.registry import refuse_unsupported
from eirm.differential.study import Study
from eirm.errors import OptionError, check_choice, warn
from eirm.immutable import protect_fields
from eirm.inference.multiplicity import ADJUSTMENTS
from eirm.numerics.threads import single_thread


@protect_fields
@dataclass(frozen=True, eq=False)
class Run:
    """All that one method gave. `search` is None unless the anchor was searched for."""

    method: Method
    anchor: Bools
    search: AnchorSearch | None
    statistics: Statistics
    findings: Findings

    @property
    def stages(self) -> list[AnchorStage]:
        """The stages of the search, if there was one."""
        return [] if self.search is None else self.search.stages


@protect_fields
@dataclass(frozen=True, eq=False)
class Outcome:
    """The runs of a plan by method. `shown` (studied,) picks the rows of the table."""

    plan: "Plan"
    study: Study
    studied: Studied
    runs: dict[str, Run]
    shown: Bools

    @property
    def doubts(self) -> list[str]:
        """Every method's reasons to distrust its anchor."""
        runs = self.runs.items()
        return [f"{label}: {doubt}" for label, run in runs for doubt in run.findings.doubts]


@protect_fields
@dataclass(frozen=True, eq=False)
class Plan:
    """How a study is to be analysed.

    `anchor` is a mask (items,) or (focal groups, items), or None to search for one.
    """

    methods: dict[str, Method]
    anchor: Bools | None
    stages: int | None
    adjust: str

    def __post_init__(self) -> None:
        check_choice("adjustment", self.adjust, ADJUSTMENTS)
        if self.stages is None:
            return
        if not isinstance(self.stages, int | np.integer) or self.stages < 1:
            raise OptionError(f"stages must be a whole number from 1; got {self.stages!r}.")
        if self.anchor is not None:
            raise OptionError("stages= limits the search for an anchor, and none is made here.")

    def run(self, study: Study, studied: Studied, shown: Bools | None = None) -> Outcome:
        """Run every method; `shown` (studied,) picks the rows of the table."""
        features = {
            "person_weights": study.person_weights is not None,
            "cluster": study.cluster is not None,
            "replicates": study.design.replicates is not None,
            "covariates": bool(study.covariates),
            "matching_score": study.matching_score is not None,
            "bundles": studied.kind == "bundle",
            "pooled": study.pooled,
            "along": study.along is not None,
        }
        for method in self.methods.values():
            refuse_unsupported(method, [name for name, used in features.items() if used])
        recoded = study.recoded
        studied = replace(studied, absent=np.count_nonzero(recoded.administered, axis=0) == 0)
        with single_thread():
            runs = {
                label: self._run_method(method, recoded, studied)
                for label, method in self.methods.items()
            }
        if shown is None:
            shown = np.ones(len(studied.names), dtype=bool)
        outcome = Outcome(self, study, studied, runs, shown)
        if outcome.doubts:
            warn("The anchor is in doubt. " + "\n".join(outcome.doubts))
        return outcome

    def _run_method(self, method: Method, study: Study, studied: Studied) -> Run:
        analysis = method.prepare(study)
        anchor = study.administered if self.anchor is None else study.administered & self.anchor
        # The halves of a split test have nothing but each other to be compared with.
        split = len(studied.names) == 2 and bool(mirrored_pairs(studied, anchor))
        search = None
        if self.anchor is None and not split:
            search = purify(analysis, study, self.stages or method.stages)
            anchor = search.anchor
        if search and studied.kind == "item":
            raw = search.stages[-1].statistics
        else:
            raw = analysis.statistics(studied, anchor)
        raw = replace(raw, columns={**raw.columns, **analysis.final_columns(studied, anchor)})
        statistics = screened(study, studied, anchor, raw)
        findings = analysis.findings(studied, anchor, statistics)
        doubts = []
        if search:
            doubts = anchor_doubts(study, search.stages[-1], search.stages[0].anchor)
        elif studied.kind == "item" and self.anchor is not None and self.anchor.all():
            doubts = anchor_doubts(study, AnchorStage(anchor, statistics), anchor)
        findings = replace(findings, doubts=(*doubts, *findings.doubts))
        return Run(method, anchor, search, statistics, findings)


def screened(study: Study, studied: Studied, anchor: Bools, raw: Statistics) -> Statistics:
    """Give every array its full shape, and blank the rows that no method can estimate."""
    anchor_size = anchor.sum(axis=1)[:, None]
    holds_anchor = (studied.count(anchor) == anchor_size) & (study.matching_score is None)
    status = first_reason(
        {
            "not administered": studied.count(study.administered) == 0,
            "no anchor item was given to both groups": holds_anchor & (anchor_size == 0),
            "is the anchor" if studied.kind == "item" else "holds the whole anchor": holds_anchor,
        }
    )
    usable = status == OK

    def blank(values: Floats | Texts) -> Floats:
        numeric = np.asarray(values).dtype.kind in "fiu"
        return np.where(usable, values, np.array(np.nan if numeric else None))

    margin = special.ndtri(1 - study.alpha / 2) * np.where(np.isfinite(raw.se), raw.se, np.nan)
    low, high = raw.interval or (np.nan, np.nan)
    return Statistics(
        estimate=blank(raw.estimate),
        se=blank(raw.se),
        statistic=blank(raw.statistic),
        df=blank(np.where(np.isnan(raw.statistic), np.nan, raw.df)),
        pvalue=blank(raw.pvalue),
        grade=np.where(usable, raw.grade, UNGRADED),
        status=np.where(usable, raw.status, status),
        columns={name: blank(values) for name, values in raw.columns.items()},
        interval=(
            blank(np.where(np.isnan(low), raw.estimate - margin, low)),
            blank(np.where(np.isnan(high), raw.estimate + margin, high)),
        ),
        joint=raw.joint,
    )
