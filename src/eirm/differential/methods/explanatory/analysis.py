"""The explanatory model as a DIF method."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, cast

import numpy as np
from scipy import special

from eirm.arrays import Bools, Floats, Ints
from eirm.differential.anchoring.robust import robust_anchor
from eirm.differential.grades import DELTA_PER_LOGIT, B, curve_grades, ets_grades
from eirm.differential.interface import (
    Analysis,
    Findings,
    JointTests,
    Method,
    Statistics,
    Studied,
    Texts,
)
from eirm.differential.methods.explanatory.cells import CellModel, fit_cells
from eirm.differential.methods.explanatory.contrasts import ItemContrasts, contrasts
from eirm.differential.methods.explanatory.few_clusters import with_cluster_df
from eirm.differential.methods.explanatory.findings.explanation import residual_dif, t_test
from eirm.differential.methods.explanatory.findings.fitted import ExplanatoryModel
from eirm.differential.methods.explanatory.models import FEWEST_FOR_VARIANCE, Models
from eirm.differential.methods.explanatory.pooled.crossing import against_pool
from eirm.differential.methods.explanatory.significance import (
    ContrastTests,
    LikelihoodRatios,
    evaluate_contrasts,
    joint_tests,
    single_group_tests,
)
from eirm.differential.methods.explanatory.slopes.choice import Choice, choose_model
from eirm.differential.methods.explanatory.slopes.crossing import Crossing
from eirm.differential.methods.explanatory.trend.cells import TrendCells
from eirm.differential.methods.explanatory.trend.crossing import TrendCrossing
from eirm.differential.methods.explanatory.trend.models import TrendModels
from eirm.differential.methods.explanatory.uninformative_groups import PartialAnalysis, informative
from eirm.differential.study import Study
from eirm.errors import OptionError, check_choice, listing, warn


@dataclass(frozen=True, kw_only=True)
class EIRM(Method):
    """Fit an item response model with an easiness for each item in each group.

    The estimate is an item's focal minus reference easiness, less what the anchor's gap in ability
    explains. It is in logits, and is graded by the ETS rule. The table adds it as ``ets_delta``,
    and as the focal group's gain in ``expected_score``. An item whose slope differs between the
    groups is also graded by the ``unsigned_gap`` between its curves, and ``kind`` says so.

    This method gives the result's ``omnibus``, ``impact``, ``model``, ``covariate_effects``,
    ``difficulties()``, ``conquest()``, ``dtf()``, ``explain()``, ``together()`` and
    ``random_weights()``.

    Parameters
    ----------
    model : {"auto", "rasch", "2pl", "3pl"}
        ``"auto"`` keeps the Rasch model where it is adequate, and adds slopes and guessing, which
        the groups share, where the data show them. Ordered items follow the partial credit model,
        generalized if there are slopes. ``"rasch"`` tests no slope, and so no crossing curves.
    common_variance : bool
        One ability variance for all groups, as in ``item*group + (1|person)``. Groups that differ
        in spread then show DIF that is not there. ``"auto"`` then means ``"rasch"``.
    likelihood_ratio : bool
        Also refit with each estimate held at zero, for ``lr_statistic`` and ``lr_pvalue``.
    residual_dif : bool
        For `eirm.dbf`: test a bundle against the spread of DIF between items too, so that the
        claim is about items of its kind. The automatic anchor is then all items.
    nagq : int, optional
        As in `eirm.fit`, for the Rasch model. 1 is the Laplace fit that lme4 makes by default, and
        ``"auto"`` then means ``"rasch"``.

    References
    ----------
    Latifi, Bulut, Gierl, Christie and Jeeva (2016), SAGE Open.

    Examples
    --------
    >>> import eirm
    >>> exam = eirm.simulate(2000, 8, dif={"item3": -1.0}, seed=1)
    >>> eirm.dif(exam, "group", reference="reference", method=EIRM(common_variance=True)).flagged
    ['item3']
    """

    model: str = "auto"
    common_variance: bool = False
    likelihood_ratio: bool = False
    residual_dif: bool = False
    nagq: int | None = None
    name = "eirm"
    title = "Explanatory item response model"
    supports = frozenset(
        {"bundles", "person_weights", "cluster", "replicates", "covariates", "along", "pooled"}
    )
    stages = 5

    def __post_init__(self) -> None:
        if self.likelihood_ratio and self.residual_dif:
            raise OptionError("residual_dif has a t test and no likelihood ratio. Choose one.")
        check_choice("model", self.model, ["auto", "rasch", "2pl", "3pl"])
        if self.nagq is not None and self.model in ("2pl", "3pl"):
            raise OptionError("nagq is for the Rasch model. With slopes, leave it out.")

    def prepare(self, study: Study) -> Analysis:
        """Choose the model and fit it.

        :meta private:
        """
        if self.likelihood_ratio and study.design.is_complex:
            raise OptionError(
                "With person_weights, cluster or replicates, a likelihood ratio is not chi-square. "
                "Leave likelihood_ratio out: the Wald tests allow for the design."
            )
        usable, compared = informative(study), study
        if study.pooled:
            compared = study.without_groups(~usable)
            usable[0] = usable.sum() > 1
        kept = usable[1:] & usable[0]
        if not (study.pooled or kept.all()):
            compared = study.with_focal(np.flatnonzero(kept))
        choice = self._choose(compared.unpooled()) if kept.any() else None
        if choice and study.pooled:
            choice = against_pool(choice, compared)
        analysis = ExplanatoryAnalysis(self, choice) if choice else None
        if analysis and kept.all():
            return analysis
        return PartialAnalysis(study, usable, analysis)

    def _choose(self, study: Study) -> Choice | None:
        grouped = study.along is None
        models = (Models if grouped else TrendModels)(study, self.common_variance, self.nagq)
        cells = fit_cells(models, CellModel if grouped else TrendCells)
        if cells is None:
            return None
        if study.covariates:
            cells.check_covariates()
        if cells.models.unstable:
            warn(_shared_variance_warning(cells.models))
        replicating = self.model == "auto" and (self.common_variance or self.nagq == 1)
        asked = "rasch" if replicating else self.model
        return choose_model(cells, asked, Crossing if grouped else TrendCrossing)


class _Verdicts(NamedTuple):
    statistic: Floats
    pvalue: Floats
    grade: Ints
    columns: dict[str, Floats | Texts]


class ExplanatoryAnalysis(Analysis):
    """Reads DIF and DBF against any anchor from one fit, as contrasts of its coefficients."""

    def __init__(self, method: EIRM, choice: Choice) -> None:
        cells = choice.cells
        self.method, self.choice, self.cells, self.study = method, choice, cells, cells.study
        self.ratios = LikelihoodRatios(cells)
        self.doubts: list[str] = []
        self.start, self.searched = cells.study.administered, False

    def starting_anchor(self, candidates: Bools) -> Bools:
        cells, anchor = self.cells, candidates & self.cells.finite & (self.cells.slopes != 0)
        if self.method.residual_dif:
            return candidates
        for focal, sets in enumerate(cells.models.sets):
            for number in np.unique(sets[anchor[focal]]):
                items = anchor[focal] & (sets == number)
                # Each item's gap in ability, in the logits of an item with the typical slope.
                scale = np.median(np.abs(cells.slopes[items])) / cells.slopes[items]
                choice = robust_anchor(*cells.moments(focal, items, scale))
                anchor[focal, items] = choice.anchor
                if choice.rival.any():
                    rival = self.study.responses.items[items][choice.rival]
                    self.doubts.append(
                        f"For group {listing([self.study.groups[focal + 1]])}, a second anchor "
                        f"fits nearly as well: {listing(rival)}. It would move the estimates by "
                        f"{-choice.shift:+.2f} logits. Choose anchor= on content."
                    )
        self.start = np.where(anchor.any(axis=1, keepdims=True), anchor, candidates)
        self.searched = True
        return self.start

    def suspects(self, statistics: Statistics) -> Bools:
        flagged = (statistics.grade >= B) & (not self.method.residual_dif)
        return flagged | ~self.start

    def statistics(self, studied: Studied, anchor: Bools) -> Statistics:
        by_group = [self._contrasts(focal, studied, row) for focal, row in enumerate(anchor)]
        tests = [self._tests(focal, studied, contrast) for focal, contrast in enumerate(by_group)]

        def stacked(name: str) -> Floats:
            return np.array([getattr(one, name) for one in tests])

        estimate, se, statistic, pvalue = map(stacked, ("estimate", "se", "statistic", "pvalue"))
        grade = ets_grades(estimate, se, pvalue, self.study.alpha, stacked("least"))
        columns: dict[str, Floats | Texts] = {"ets_delta": DELTA_PER_LOGIT * estimate}
        for name in tests[0].columns:
            columns[name] = cast("Floats | Texts", np.array([one.columns[name] for one in tests]))
        if studied.kind == "item" and self.choice.crossing:
            shifts = zip(by_group, tests, grade, anchor, strict=True)
            shapes = [self._with_slopes(focal, *shift) for focal, shift in enumerate(shifts)]
            statistic = np.array([one.statistic for one in shapes])
            pvalue = np.array([one.pvalue for one in shapes])
            grade = np.array([one.grade for one in shapes])
            for name in shapes[0].columns:
                columns[name] = cast(
                    "Floats | Texts", np.array([one.columns[name] for one in shapes])
                )
        joint: Callable[[], JointTests] | None = None
        if len(tests) == 1:
            joint = partial(single_group_tests, statistic[0], pvalue[0])
        elif not self.method.residual_dif:
            joint = partial(joint_tests, self.ratios, by_group, estimate, stacked("statistic"))
        status = np.array([one.status for one in tests])
        interval = stacked("low"), stacked("high")
        return Statistics(
            estimate, se, statistic, 1, pvalue, grade, status, columns, interval, joint
        )

    def _with_slopes(
        self, focal: int, contrast: ItemContrasts, tests: ContrastTests, grade: Ints, anchor: Bools
    ) -> _Verdicts:
        """Let an item's slope speak where it differs, beside the test of a shift."""
        crossing, study = self.choice.crossing, self.study
        assert crossing is not None
        slopes = crossing.tests(focal, anchor)
        differs = (slopes.penalized < study.alpha) & np.isfinite(tests.estimate)
        signed = np.asarray(tests.columns["expected_score"], float) / study.score_ranges
        unsigned = np.abs(signed)
        if len(items := np.flatnonzero(differs)):
            gaps = crossing.gaps(focal, items, slopes.stretch, contrast.item_gaps[items])
            signed[items], unsigned[items] = gaps / study.responses.max_scores[items]
        decides = differs & (slopes.penalized < tests.pvalue)
        pvalue = np.where(decides, slopes.penalized, tests.pvalue)
        grade, kind = curve_grades(grade, differs, signed, unsigned, pvalue, study.alpha)
        columns: dict[str, Floats | Texts] = {
            "unsigned_gap": unsigned * study.score_ranges,
            "slope_pvalue": np.where(np.isfinite(tests.estimate), slopes.pvalue, np.nan),
            "kind": kind,
        }
        statistic = np.where(decides, slopes.statistic, tests.statistic)
        return _Verdicts(statistic, pvalue, grade, columns)

    def _contrasts(self, focal: int, studied: Studied, anchor: Bools) -> ItemContrasts:
        """Let an infinite item count in its bundles if it is significant by itself."""
        cells = self.cells
        infinite = np.isinf(cells.limits[focal])
        tested = infinite.any() and self.ratios.by_refits
        if studied.kind == "item" or self.method.residual_dif or not tested:
            return contrasts(cells, focal, studied, anchor)
        items = Studied.every_item(self.study.responses.items)
        tests = evaluate_contrasts(
            self.ratios, focal, items, contrasts(cells, focal, items, anchor)
        )
        return contrasts(cells, focal, studied, anchor, tests.pvalue < self.study.alpha)

    def _tests(self, focal: int, studied: Studied, contrast: ItemContrasts) -> ContrastTests:
        tests = evaluate_contrasts(self.ratios, focal, studied, contrast)
        design = self.study.design
        # The plain Rasch model keeps the normal reference of the programs that it replicates.
        if self.choice.crossing and design.clusters is not None and design.replicates is None:
            tests = with_cluster_df(tests, self.study, focal)
        if self.method.likelihood_ratio:
            statistic, finite = tests.statistic.copy(), np.isfinite(tests.estimate)
            statistic[finite] = [
                self.ratios.finite(focal, contrast, int(k)) for k in np.flatnonzero(finite)
            ]
            columns = {"lr_statistic": statistic, "lr_pvalue": special.chdtrc(1, statistic)}
            tests = replace(tests, columns=tests.columns | columns)
        if self.method.residual_dif and studied.kind == "bundle":
            tests = self._with_residual_dif(tests, focal, studied, contrast.weights.toarray())
        return tests

    def _with_residual_dif(
        self, tests: ContrastTests, focal: int, studied: Studied, weights: Floats
    ) -> ContrastTests:
        """Add the variance of the items' own DIF to each bundle's, and test by Student's t."""
        items = self.cells.finite[focal]
        residual = residual_dif(self.cells, focal, items, studied.members.T[items].astype(float))
        if not residual.df:
            raise OptionError("residual_dif needs more items than bundles, to show their spread.")
        se = np.sqrt(tests.se**2 + residual.variance * (weights**2).sum(axis=1))
        student = t_test(tests.estimate, se, residual.df, self.study.alpha)
        columns = {
            "residual_sd": np.full(len(se), np.sqrt(residual.variance)),
            "residual_df": np.full(len(se), float(residual.df)),
        }
        return replace(
            tests,
            se=se,
            statistic=(tests.estimate / se) ** 2,
            pvalue=student["pvalue"],
            low=student["ci_low"],
            high=student["ci_high"],
            columns=tests.columns | columns,
        )

    def findings(self, studied: Studied, anchor: Bools, statistics: Statistics) -> Findings:
        if self.method.residual_dif and studied.kind == "item":
            raise OptionError(
                "residual_dif tests bundles. Use eirm.dbf, or the result's explain()."
            )
        model = ExplanatoryModel(
            self.cells, studied, anchor, statistics.grade >= B, self.choice.crossing, self.searched
        )
        return Findings(tuple(self._notes(anchor)), tuple(self.doubts), model.sections, model)

    def _notes(self, anchor: Bools) -> Iterator[str]:
        cells, items = self.cells, self.study.responses.items
        scale = cells.fit.data.scale
        models, groups = cells.models, self.study.groups
        spread = "one for each group" if models.variance.any() else "one for all groups"
        if along := self.study.along:
            spread = f"changing with {along.name}" if models.variance.any() else "one for all"
        yield f"{self.choice} Ability variances: {spread}."
        if models.unstable:
            yield _shared_variance_warning(models)
        small = groups[(self.study.sizes < FEWEST_FOR_VARIANCE) & (self.study.sizes > 0)]
        if len(small) and along and not self.method.common_variance:
            yield f"Under {FEWEST_FOR_VARIANCE} persons on a side cannot show a trend in variance."
        elif len(small) and not self.method.common_variance:
            yield f"With under {FEWEST_FOR_VARIANCE} persons, {listing(small)} shares a variance."
        if scale:
            yield from scale.warnings
        if warning := cells.fit.record.replicate_warning:
            yield warning
        if (lost := (anchor & ~cells.finite).any(axis=0)).any():
            yield f"With no finite estimate, {listing(items[lost])} cannot anchor other items."
        if cells.models.further_sets():
            yield (
                "The items fall into sets that no person links. Each item is compared with the "
                "anchor items of its own set, and the gap is a mean over the sets."
            )


def _shared_variance_warning(models: Models) -> str:
    if along := models.study.along:
        return (
            f"The model has no finite fit if the ability variance changes with {along.name!r}, so "
            "it is constant. Unequal spread can then show as DIF."
        )
    return (
        f"The model has no finite fit if group {listing(models.unstable)} has its own ability "
        "variance, so one is shared. Unequal spread can then show as DIF: compare method='mh'."
    )
