"""Likelihood-ratio DIF under an item response model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from eirm.arrays import Bools, Floats, Ints
from eirm.differential.anchoring.purification import purify
from eirm.differential.grades import DORANS_CUTS, ETS_CUTS, B, curve_grades, size_grades
from eirm.differential.interface import (
    Analysis,
    Findings,
    Method,
    Statistics,
    Studied,
    Texts,
    first_reason,
)
from eirm.differential.methods.observed.mantel_haenszel import MH
from eirm.differential.study import Study
from eirm.errors import OptionError
from eirm.irt.likelihood_ratio import ItemTest, compare_curves
from eirm.irt.options import ModelOption, define_model, read_model, read_parameters
from eirm.irt.refitting import Baseline
from eirm.irt.start import ItemStatistics
from eirm.model.presets import ItemResponseModel
from eirm.model.presets.definition import title_of
from eirm.model.priors import PriorOption
from eirm.numerics.progress import hidden_progress, with_progress

GUESSING_CUTS = (0.05, 0.10, 0.15)
_B_SIZES = ("negligible", "intermediate", "large")
_C_SIZES = ("below 0.05", "0.05 to 0.10", "0.10 to 0.15", "0.15 or more")
_MANY_ANSWERS = 30


@dataclass(frozen=True, kw_only=True)
class IRTLR(Method):
    """Free each item in turn in a two-group item response model, and test the gain in likelihood.

    The focal mean and SD, and the items outside the anchor, are free in both models. The estimate
    is reference minus focal b, or an ordered item's mean b, graded B from 0.426 and C from 0.638
    if the test is significant. The same cuts apply to ``logit_shift``, the change in easiness that
    would give the focal group the same mean gain, and the higher grade stands. Curves that differ
    by more than a shift are also graded by ``curve_gap``, the focal group's mean absolute
    difference in expected score as a share of the score range: B from 0.05 and C from 0.10. The
    table adds reference minus focal ``delta_a``, ``delta_b`` and ``delta_c`` with their errors,
    and Santelices and Wilson's classes by size alone, ``b_size`` and ``c_size``.

    Parameters
    ----------
    model
        As in `eirm.fit_irt`: "1pl", "2pl", "3pl", "grm", "gpcm", or a mapping from items to these.
    test
        Which of a, b and c to test, such as ``"b"`` or ``"ab"``; by default all. Without b, the
        estimate is focal minus reference c, graded by 0.05 and 0.10; a alone has no estimate.
    priors
        As in `eirm.fit_irt`.
    scaling
        The constant D.
    progress
        Show a progress bar in a terminal or a notebook, once a run has lasted a second.

    References
    ----------
    Thissen, Steinberg and Wainer (1993), in Holland and Wainer, *Differential Item Functioning*.

    Examples
    --------
    >>> import eirm
    >>> exam = eirm.simulate(2000, 8, model="2pl", dif={"item3": -1.0}, seed=1)
    >>> eirm.dif(exam, "group", reference="reference", method=IRTLR(model="2pl")).flagged
    ['item3']
    """

    model: ModelOption = "3pl"
    test: str | Sequence[str] | None = None
    priors: PriorOption = "default"
    scaling: float = 1.0
    progress: bool = True
    name = "irt_lr"
    title = "Item response likelihood ratio"
    supports = frozenset({"person_weights", "cluster", "replicates"})

    def __post_init__(self) -> None:
        if not self.tested.any():
            raise OptionError('test= names no parameter. Give some of a, b and c, such as "ab".')

    @property
    def formats(self) -> set[str]:
        """The item formats that `model` names."""
        names = self.model.values() if isinstance(self.model, Mapping) else [self.model]
        return {read_model(name) for name in names}

    @property
    def tested(self) -> Bools:
        """Which of a, b and c are tested, (3,)."""
        return read_parameters(self.test, self.formats)

    @property
    def unit(self) -> str:  # type: ignore[override]
        """What the estimate is measured in."""
        if not self.tested[1]:
            return "guessing probability" if self.tested[2] else "discrimination"
        return "logits" if "1pl" in self.formats else "reference SDs of difficulty"

    @property
    def cuts(self) -> tuple[float, float]:
        """The sizes of the estimate at which grades B and C begin; NaN for a test of a alone."""
        if self.tested[1]:
            return ETS_CUTS
        return GUESSING_CUTS[:2] if self.tested[2] else (np.nan, np.nan)

    def prepare(self, study: Study) -> Analysis:
        """Check the responses and the options; every fit depends on the anchor.

        :meta private:
        """
        return IRTLRAnalysis(self, study)


@dataclass(frozen=True, eq=False)
class _Pair:
    """The reference group and one focal group, with the model in which they share every item."""

    study: Study
    model: ItemResponseModel
    statistics: ItemStatistics

    @property
    def extreme(self) -> Ints:
        """Mark where a group gave only the highest (1) or the lowest score (-1), (2, items)."""
        counts = self.statistics.counts
        answered = counts.sum(axis=1)
        highest = counts[:, self.model.steps, np.arange(answered.shape[1])]
        return (highest == answered).astype(int) - (counts[:, 0] == answered)

    @property
    def irreconcilable(self) -> Bools:
        """Mark items where one group never gave an answer that the other group gave often.

        A shared curve could fit one only by shrinking that group's SD to zero, so it never anchors.
        """
        counts = self.statistics.counts
        answered = counts.sum(axis=1, keepdims=True)
        expected = (counts / np.maximum(answered, 1))[::-1] * answered
        return np.asarray(((counts == 0) & (expected > _MANY_ANSWERS)).any(axis=(0, 1)))


class IRTLRAnalysis(Analysis):
    """Two fits for each item and focal group."""

    def __init__(self, method: IRTLR, study: Study) -> None:
        self.method, self.study, self.pairs = method, study, []
        for focal in range(study.n_focal):
            own = study.with_focal(np.array([focal]))
            model, statistics = define_model(
                own.responses,
                own.design,
                method.model,
                priors=method.priors,
                scaling=method.scaling,
            )
            self.pairs.append(_Pair(own, model, statistics))
        self.model = self.pairs[0].model
        #: Which of a, b and c each item's test frees, (3, items).
        self.freed = method.tested[:, None] & self.model.estimated

    def statistics(self, studied: Studied, anchor: Bools) -> Statistics:
        tests = [self._tests(pair, own) for pair, own in zip(self.pairs, anchor, strict=True)]

        def each(name: str) -> Floats:
            return np.array([[getattr(test, name) for test in row] for row in tests])

        statistic, pvalue = each("statistic"), each("pvalue")
        difference, se, converged = each("difference"), each("se"), each("converged") > 0
        tested = self.method.tested
        reference, focal = np.stack([pair.extreme for pair in self.pairs], axis=1)
        one_sided = (reference != focal) & tested[1] & ~np.isnan(statistic)
        difference[one_sided | ~converged], se[one_sided | ~converged] = np.nan, np.nan
        difference[one_sided, 1] = np.copysign(np.inf, (focal - reference)[one_sided])
        statistic[~converged], pvalue[~converged] = np.nan, np.nan
        estimate, error = difference[..., 1], se[..., 1]
        if not tested[1]:
            estimate = -difference[..., 2] if tested[2] else np.full_like(estimate, np.nan)
            error = se[..., 2]
        status = first_reason(
            {
                "everyone gave the same answer": (reference == focal) & (reference != 0),
                "the tested parameters are fixed": ~self.freed.any(axis=0),
                "did not converge": ~converged,
                "too few anchor items": np.isnan(statistic),
                "one group all gave the same answer": one_sided,
                "a difference in a has no direction": np.array(not tested[1:].any()),
                "no better than guessing in a group": each("at_chance") > 0,
                "not identified": np.isnan(estimate),
                "a slope is near zero, so b means little": (each("flat") > 0) & tested[1],
                "a parameter is at its bound": each("at_bound") > 0,
                "a group never gave one of the scores": each("unused_score") > 0,
            }
        )
        alpha, gap = self.study.alpha, np.where(converged, each("unsigned_gap"), np.nan)
        grade = size_grades(estimate, pvalue, self.method.cuts, alpha)
        shift = np.where(converged & ~np.isnan(estimate), each("shift"), np.nan)
        if tested[1]:
            # A small difference in b hides a large shift if the item is steep, or c takes a part.
            grade = np.maximum(grade, size_grades(shift, pvalue, ETS_CUTS, alpha))
        # These measure a shift. Whatever else differs shows in the expected scores.
        reshaped = ((each("shape_pvalue") < alpha) & ~np.isnan(estimate)) | (not tested[1])
        grade, kind = curve_grades(grade, reshaped, each("signed_gap"), gap, pvalue, alpha)
        columns = self._columns(difference, se) | {
            "logit_shift": shift,
            "curve_gap": gap,
            "unsigned_gap": gap * self.study.score_ranges,
            "kind": kind,
        }
        steps = np.array([pair.model.steps for pair in self.pairs])
        df = self.freed[0] + steps * self.freed[1] + self.freed[2]
        return Statistics(estimate, error, statistic, df, pvalue, grade, status, columns)

    def starting_anchor(self, candidates: Bools) -> Bools:
        # From all items, two stages cannot recover when many lean one way.
        return purify(MH().prepare(self.study), self.study, MH.stages).anchor

    def suspects(self, statistics: Statistics) -> Bools:
        # Small differences in a, b and c together can spoil an anchor without earning a grade.
        apart = statistics.columns["curve_gap"] >= DORANS_CUTS[0]
        certain = statistics.pvalue < self.study.alpha / apart.shape[1]
        return (statistics.grade >= B) | (apart & certain)

    def findings(self, studied: Studied, anchor: Bools, statistics: Statistics) -> Findings:
        priors, is_complex = self.model.priors, self.study.design.is_complex
        title, names = title_of(self.model.formats), np.array(list("abc"))[self.method.tested]
        notes = [
            f"{title[0].upper()}{title[1:]} model with D = {priors.scaling:g}, testing "
            f"{', '.join(names)}. Priors: {priors or 'none'}."
        ]
        if priors or is_complex:
            cause = "sampling design" if is_complex else "priors"
            notes.append(
                f"The p-values allow for the {cause}, so they are not the plain chi-square's."
            )
        return Findings(tuple(notes))

    def _tests(self, pair: _Pair, anchor: Bools) -> list[ItemTest]:
        model = pair.model
        met = model.given.any(axis=1).all(axis=0)
        testable = met & (model.given.any(axis=0).sum(axis=0) > 1)
        anchor = anchor & testable & ~pair.irreconcilable
        tests = [ItemTest()] * len(anchor)
        if not anchor.any():
            return tests
        # `used` stays the shared model's: a refit may tie an item that one group all got right.
        model = replace(model, split=model.estimated & met & ~anchor)
        baseline = Baseline(pair.study.responses, pair.study.design, model, pair.statistics)
        items = np.flatnonzero(testable & (anchor.sum() > anchor) & self.freed.any(axis=0))
        for item in with_progress(items, len(items)) if self.method.progress else items:
            with hidden_progress():
                tests[item] = compare_curves(baseline, int(item), self.freed[:, item])
        return tests

    def _columns(self, difference: Floats, se: Floats) -> dict[str, Floats | Texts]:
        columns: dict[str, Floats | Texts] = {}
        for name in self.model.parameters:
            columns[f"delta_{name}"] = difference[..., "abc".index(name)]
            columns[f"delta_{name}_se"] = se[..., "abc".index(name)]
        for name, cuts, labels in (("b", ETS_CUTS, _B_SIZES), ("c", GUESSING_CUTS, _C_SIZES)):
            if self.method.tested["abc".index(name)]:
                size = np.abs(difference[..., "abc".index(name)])
                named = np.array(labels, dtype=object)[np.digitize(size, cuts)]
                named[np.isnan(size)] = None
                columns[f"{name}_size"] = named
        return columns
