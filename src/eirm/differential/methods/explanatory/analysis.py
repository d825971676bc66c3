"""The explanatory model as a DIF method."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import special

from eirm.arrays import Bools, Floats
from eirm.differential.anchoring.purification import single_items
from eirm.differential.anchoring.robust import robust_anchor
from eirm.differential.grades import DELTA_PER_LOGIT, B, ets_grades
from eirm.differential.interface import (
    Analysis,
    Findings,
    JointTests,
    Lazy,
    Method,
    Statistics,
    Studied,
)
from eirm.differential.methods.explanatory import whole_test
from eirm.differential.methods.explanatory.cells import CellModel, fit_cells
from eirm.differential.methods.explanatory.contrasts import ItemContrasts, contrasts
from eirm.differential.methods.explanatory.difficulties import conquest, difficulties
from eirm.differential.methods.explanatory.explanation import explain, residual_dif, t_test
from eirm.differential.methods.explanatory.models import FEWEST_FOR_VARIANCE, Models
from eirm.differential.methods.explanatory.refits import Refits
from eirm.differential.methods.explanatory.significance import (
    LikelihoodRatios,
    joint_tests,
    wald_rows,
)
from eirm.differential.methods.explanatory.uninformative_groups import PartialAnalysis, informative
from eirm.differential.study import Study
from eirm.display import Section
from eirm.errors import NotIdentifiedError, OptionError, listing, warn


@dataclass(frozen=True, kw_only=True)
class EIRM(Method):
    """Fit the Rasch or partial credit model with an easiness for each item in each group.

    The estimate is an item's focal minus reference easiness, less the anchor's mean of that
    difference, and is graded by the ETS rule. The table adds it as ``ets_delta``, and as the
    focal group's gain in ``expected_score``.

    The result gains ``omnibus``, ``impact``, ``model``, ``covariate_effects``, ``difficulties()``,
    ``conquest()``, ``explain()``, ``together()`` and ``random_weights()``.

    Parameters
    ----------
    common_variance
        One ability variance for all groups, as in ``item*group + (1|person)``. Groups that differ
        in spread then show DIF that is not there.
    likelihood_ratio
        Also refit with each estimate held at zero, for ``lr_statistic`` and ``lr_pvalue``.
    residual_dif
        For `eirm.dbf`: test a bundle against the spread of DIF between items too, so that the
        claim is about items of its kind. The automatic anchor is then all items.
    nagq
        As in `eirm.fit`; 1 is the Laplace fit that lme4 makes by default.

    Examples
    --------
    >>> import eirm
    >>> exam = eirm.simulate(2000, 8, dif={"item3": -1.0}, seed=1)
    >>> eirm.dif(exam, "group", reference="reference", method=EIRM(common_variance=True)).flagged
    ['item3']
    """

    common_variance: bool = False
    likelihood_ratio: bool = False
    residual_dif: bool = False
    nagq: int | None = None
    name = "eirm"
    title = "Explanatory item response model"
    honours = frozenset({"bundles", "person_weights", "cluster", "covariates"})
    stages = 5

    def __post_init__(self) -> None:
        if self.likelihood_ratio and self.residual_dif:
            raise OptionError("residual_dif has a t test and no likelihood ratio. Choose one.")

    def prepare(self, study: Study) -> Analysis:
        """Make the one fit."""
        models = Models(study, self.common_variance, self.nagq)
        if self.likelihood_ratio and models.sampled:
            raise OptionError(
                "With person_weights or cluster, a likelihood ratio is not chi-square. Leave "
                "likelihood_ratio out: the Wald tests allow for both."
            )
        usable = informative(study)
        kept = usable[1:] & usable[0]
        if kept.any() and not kept.all():
            models = replace(models, study=study.with_focal(np.flatnonzero(kept)))
        cells = fit_cells(models) if kept.any() else None
        if cells and study.covariates:
            cells.check_covariates()
        if cells and cells.models.unstable:
            warn(_unstable(cells.models))
        analysis = ExplanatoryAnalysis(self, cells) if cells else None
        return analysis if analysis and kept.all() else PartialAnalysis(study, usable, analysis)


class ExplanatoryAnalysis(Analysis):
    def __init__(self, method: EIRM, cells: CellModel) -> None:
        self.method, self.cells, self.study = method, cells, cells.study
        self.ratios = LikelihoodRatios(cells)
        self.doubts: list[str] = []
        self.start = cells.study.administered

    def starting_anchor(self, candidates: Bools) -> Bools:
        cells, anchor = self.cells, candidates & self.cells.finite
        if self.method.residual_dif:
            return candidates
        for focal, sets in enumerate(cells.models.sets):
            for number in np.unique(sets[anchor[focal]]):
                items = anchor[focal] & (sets == number)
                choice = robust_anchor(*cells.moments(focal, items))
                anchor[focal, items] = choice.anchor
                if choice.rival.any():
                    rival = self.study.responses.items[items][choice.rival]
                    self.doubts.append(
                        f"For group {listing([self.study.groups[focal + 1]])}, a second anchor "
                        f"fits nearly as well: {listing(rival)}. It would move the estimates by "
                        f"{-choice.shift:+.2f} logits. Choose anchor= on content."
                    )
        self.start = np.where(anchor.any(axis=1, keepdims=True), anchor, candidates)
        return self.start

    def suspects(self, statistics: Statistics) -> Bools:
        flagged = (statistics.grade >= B) & (not self.method.residual_dif)
        return flagged | ~self.start

    def statistics(self, studied: Studied, anchor: Bools) -> Statistics:
        found = [self._contrasts(focal, studied, row) for focal, row in enumerate(anchor)]
        parts = [self._rows(focal, studied, one) for focal, one in enumerate(found)]
        rows = {name: np.array([part[name] for part in parts]) for name in parts[0]}
        estimate, se, statistic, pvalue, low, high, least, status = map(
            rows.pop, ("estimate", "se", "statistic", "pvalue", "low", "high", "least", "status")
        )
        grade = ets_grades(estimate, se, pvalue, self.study.alpha, least)
        columns = {"ets_delta": DELTA_PER_LOGIT * estimate, "expected_score": rows.pop("score")}
        joint: JointTests | Lazy | None = None
        if len(found) == 1:
            joint = JointTests(statistic[0], np.where(np.isnan(statistic[0]), np.nan, 1), pvalue[0])
        elif not self.method.residual_dif:
            joint = Lazy(partial(joint_tests, self.ratios, found, estimate))
        return Statistics(
            estimate, se, statistic, 1, pvalue, grade, status, columns | rows, (low, high), joint
        )

    def _contrasts(self, focal: int, studied: Studied, anchor: Bools) -> ItemContrasts:
        """Let an infinite item count in its bundles if it is significant by itself."""
        cells = self.cells
        infinite = np.isinf(cells.limits[focal])
        if studied.kind == "item" or self.method.residual_dif or not infinite.any():
            return contrasts(cells, focal, studied, anchor)
        items = single_items(self.study)
        rows = wald_rows(self.ratios, focal, items, contrasts(cells, focal, items, anchor))
        return contrasts(cells, focal, studied, anchor, rows["pvalue"] < self.study.alpha)

    def _rows(self, focal: int, studied: Studied, found: ItemContrasts) -> dict[str, Any]:
        rows = wald_rows(self.ratios, focal, studied, found)
        finite = np.isfinite(rows["estimate"])
        if self.method.likelihood_ratio:
            statistic = rows["statistic"].copy()
            statistic[finite] = [self.ratios.finite(focal, row) for row in found.weights[finite]]
            rows |= {"lr_statistic": statistic, "lr_pvalue": special.chdtrc(1, statistic)}
        if self.method.residual_dif and studied.kind == "bundle":
            rows |= self._against_spread(focal, studied, found.weights, rows)
        return rows

    def _against_spread(
        self, focal: int, studied: Studied, weights: Floats, rows: dict[str, Any]
    ) -> dict[str, Any]:
        """Add the variance of the items' own DIF to each bundle's, and test by Student's t."""
        items, estimate = self.cells.finite[focal], rows["estimate"]
        residual = residual_dif(self.cells, focal, items, studied.members.T[items])
        if not residual.df:
            raise OptionError("residual_dif needs more items than bundles, to show their spread.")
        se = np.sqrt(rows["se"] ** 2 + residual.variance * (weights**2).sum(axis=1))
        test = t_test(estimate, se, residual.df, self.study.alpha)
        return {
            "se": se,
            "statistic": (estimate / se) ** 2,
            "pvalue": test["pvalue"],
            "low": test["ci_low"],
            "high": test["ci_high"],
            "residual_sd": np.full(len(se), np.sqrt(residual.variance)),
            "residual_df": np.full(len(se), residual.df),
        }

    def findings(self, studied: Studied, anchor: Bools, statistics: Statistics) -> Findings:
        if self.method.residual_dif and studied.kind == "item":
            raise OptionError(
                "residual_dif tests bundles. Use eirm.dbf, or the result's explain()."
            )
        cells, flagged = self.cells, statistics.grade >= B
        chosen = flagged.any(axis=0) | (studied.kind == "bundle")
        default = Studied(studied.kind, studied.names[chosen], studied.members[chosen])
        refits = Refits(cells, anchor, default)
        omnibus = Lazy(partial(whole_test.omnibus, cells, studied))
        impact = Lazy(partial(whole_test.impact, cells, anchor, flagged @ studied.members))
        views = {
            "model": cells.model,
            "omnibus": omnibus,
            "impact": impact,
            "covariate_effects": Lazy(partial(whole_test.covariate_effects, cells)),
            "difficulties": partial(difficulties, cells, anchor),
            "conquest": partial(conquest, cells),
            "explain": partial(explain, cells),
            "together": refits.together,
            "random_weights": refits.random_weights,
        }
        sections = _Overview(omnibus, impact, self.study.covariates)
        return Findings(tuple(self._notes(anchor)), tuple(self.doubts), sections, views)

    def _notes(self, anchor: Bools) -> Iterator[str]:
        cells, items = self.cells, self.study.responses.items
        scale = cells.fit.data.scale
        models, groups = cells.models, self.study.groups
        spread = "one for each group" if models.variance.any() else "one for all groups"
        yield f"{'Partial credit' if scale else 'Rasch'} model. Ability variances: {spread}."
        if models.unstable:
            yield _unstable(models)
        small = groups[self.study.sizes < FEWEST_FOR_VARIANCE]
        if len(small) and not self.method.common_variance:
            yield f"With under {FEWEST_FOR_VARIANCE} persons, {listing(small)} shares a variance."
        yield from scale.warnings if scale else ()
        if (lost := (anchor & ~cells.finite).any(axis=0)).any():
            yield f"With no finite estimate, {listing(items[lost])} cannot anchor other items."
        if cells.models.further_sets():
            yield (
                "The items fall into sets that no person links. Each item is compared with the "
                "anchor items of its own set, and the gap is a mean over the sets."
            )


def _unstable(models: Models) -> str:
    return (
        f"The model has no finite fit if group {listing(models.unstable)} has its own ability "
        "variance, so one is shared. Unequal spread can then show as DIF: compare method='mh'."
    )


@dataclass(frozen=True, eq=False)
class _Overview:
    """The summary's sections, which cost a second fit and so wait until they are shown."""

    omnibus: Lazy
    impact: Lazy
    covariates: tuple[str, ...]

    def __iter__(self) -> Iterator[Section]:
        try:
            yield self.omnibus.get().section()
        except NotIdentifiedError as error:
            yield Section("Overall test", (str(error),))
        given = f", given {listing(self.covariates)}" if self.covariates else ""
        table = self.impact.get().drop(columns=["z", "pvalue"])
        yield Section(f"Impact: focal minus reference mean ability{given}", table=table)
