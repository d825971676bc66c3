"""Likelihood-ratio DIF under the 1PL, 2PL or 3PL model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from eirm.arrays import Bools, Floats
from eirm.differential.anchoring.purification import purify
from eirm.differential.grades import DORANS_CUTS, ETS_CUTS, B, size_grades
from eirm.differential.interface import (
    Analysis,
    Findings,
    Method,
    Statistics,
    Studied,
    first_reason,
)
from eirm.differential.methods.observed.mantel_haenszel import MH
from eirm.differential.study import Study
from eirm.errors import OptionError
from eirm.irt.likelihood_ratio import UNTESTED, ItemTest, compare_curves
from eirm.irt.options import PARAMETERS, read_model, read_parameters, specify
from eirm.irt.priors import PriorOption
from eirm.irt.refitting import Baseline
from eirm.irt.sample import Sample, check_responses, unit_mean
from eirm.simulation.replications import with_progress

GUESSING_CUTS = (0.05, 0.10, 0.15)
_B_SIZES = ("negligible", "intermediate", "large")
_C_SIZES = ("below 0.05", "0.05 to 0.10", "0.10 to 0.15", "0.15 or more")
_MANY_ANSWERS = 30


@dataclass(frozen=True, kw_only=True)
class IRTLR(Method):
    """Free each item in turn in a two-group item response model, and test the gain in likelihood.

    The focal mean and SD, and the items outside the anchor, are free in both models. The estimate
    is reference minus focal b, graded B from 0.426 and C from 0.638 if the test is significant.
    The table adds reference minus focal ``delta_a``, ``delta_b`` and ``delta_c`` with their
    errors; Santelices and Wilson's classes by size alone, ``b_size`` and ``c_size``; and
    ``curve_gap``, the focal group's mean absolute difference between the two curves.

    Parameters
    ----------
    model
        As in `eirm.fit_irt`.
    priors
        As in `eirm.fit_irt`.
    scaling
        As in `eirm.fit_irt`.
    test
        Which of a, b and c to test, such as ``"b"`` or ``"ab"``; by default all. Without b, the
        estimate is focal minus reference c, graded by 0.05 and 0.10; a alone has no estimate.
    progress
        Show a progress bar in a terminal or a notebook, once a run has lasted a second.

    Examples
    --------
    >>> import eirm
    >>> exam = eirm.simulate(2000, 8, model="2pl", dif={"item3": -1.0}, seed=1)
    >>> eirm.dif(exam, "group", reference="reference", method=IRTLR(model="2pl")).flagged
    ['item3']
    """

    model: str = "3pl"
    test: str | Sequence[str] | None = None
    priors: PriorOption = "default"
    scaling: float = 1.0
    progress: bool = True
    name = "irt_lr"
    title = "Item response likelihood ratio"
    supports = frozenset({"person_weights", "cluster"})

    def __post_init__(self) -> None:
        if not self.tested.any():
            raise OptionError('test= names no parameter. Give some of a, b and c, such as "ab".')

    @property
    def tested(self) -> Bools:
        """Which of a, b and c are tested, (3,)."""
        return read_parameters(self.test, read_model(self.model))

    @property
    def unit(self) -> str:  # type: ignore[override]
        """What the estimate is measured in."""
        if not self.tested[1]:
            return "guessing probability" if self.tested[2] else "discrimination"
        return "logits" if read_model(self.model) == "1pl" else "reference SDs of difficulty"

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
        check_responses(study.responses)
        return IRTLRAnalysis(self, study)


class IRTLRAnalysis(Analysis):
    def __init__(self, method: IRTLR, study: Study) -> None:
        self.method, self.study = method, study
        self.spec = specify(
            study.responses, method.model, priors=method.priors, scaling=method.scaling
        )
        #: Which of a, b and c each item's test frees, (3, items).
        self.freed = method.tested[:, None] & np.isnan(self.spec.fixed)
        self.samples = [_pair(study, focal) for focal in range(1, len(study.groups))]

    def statistics(self, studied: Studied, anchor: Bools) -> Statistics:
        tests = [self._tests(*both) for both in zip(self.samples, anchor, strict=True)]
        statistic, pvalue, difference, se, gap, converged, at_bound, at_chance, flat = (
            np.array([[test[k] for test in row] for row in tests]) for k in range(len(UNTESTED))
        )
        tested = self.method.tested
        right, wrong = np.stack([sample.counts for sample in self.samples], axis=2)
        # Each is (2, focal groups, items): the reference's counts, then the focal group's.
        extreme = (wrong == 0).astype(int) - (right == 0)
        one_sided = (extreme[0] != extreme[1]) & tested[1] & ~np.isnan(statistic)
        difference[one_sided | ~converged], se[one_sided | ~converged] = np.nan, np.nan
        difference[one_sided, 1] = np.copysign(np.inf, (extreme[1] - extreme[0])[one_sided])
        statistic[~converged], pvalue[~converged] = np.nan, np.nan
        estimate, error = difference[..., 1], se[..., 1]
        if not tested[1]:
            estimate = -difference[..., 2] if tested[2] else np.full_like(estimate, np.nan)
            error = se[..., 2]
        status = first_reason(
            {
                "everyone gave the same answer": (extreme[0] == extreme[1]) & (extreme[0] != 0),
                "c is fixed at 0": ~self.freed.any(axis=0),
                "did not converge": ~converged,
                "too few anchor items": np.isnan(statistic),
                "one group all gave the same answer": one_sided,
                "a difference in a has no direction or grade": np.array(not tested[1:].any()),
                "no better than guessing in a group": at_chance,
                "not identified": np.isnan(estimate),
                "a slope is near zero, so b means little": flat & tested[1],
                "a parameter is at its bound": at_bound,
            }
        )
        grade = size_grades(estimate, pvalue, self.method.cuts, self.study.alpha)
        columns = self._columns(difference, se) | {"curve_gap": np.where(converged, gap, np.nan)}
        return Statistics(
            estimate, error, statistic, self.freed.sum(axis=0), pvalue, grade, status, columns
        )

    def starting_anchor(self, candidates: Bools) -> Bools:
        # From all items, two stages cannot recover when many lean one way.
        return purify(MH().prepare(self.study), self.study, MH.stages).anchor

    def suspects(self, statistics: Statistics) -> Bools:
        # Grades follow b alone, but a difference in a or c spoils an anchor just as much.
        apart = statistics.columns["curve_gap"] >= DORANS_CUTS[0]
        certain = statistics.pvalue < self.study.alpha / apart.shape[1]
        return (statistics.grade >= B) | (apart & certain)

    def findings(self, studied: Studied, anchor: Bools, statistics: Statistics) -> Findings:
        spec = self.spec
        names = ", ".join(np.array(list("abc"))[self.method.tested])
        notes = [
            f"{spec.model.upper()} model with D = {spec.priors.scaling:g}, testing {names}. "
            f"Priors: {str(spec.priors) or 'none'}."
        ]
        if str(spec.priors) or self.samples[0].robust:
            cause = "sampling design" if self.samples[0].robust else "priors"
            notes.append(
                f"The p-values allow for the {cause}, so they are not the plain chi-square's."
            )
        return Findings(tuple(notes))

    def _tests(self, sample: Sample, anchor: Bools) -> list[ItemTest]:
        right, wrong = sample.counts
        met = (right + wrong).all(axis=0)
        testable = met & right.any(axis=0) & wrong.any(axis=0)
        anchor = anchor & testable & ~_irreconcilable(sample)
        tests = [UNTESTED] * len(anchor)
        if not anchor.any():
            return tests
        split = np.outer(read_parameters(None, self.spec.model), met & ~anchor)
        split &= np.isnan(self.spec.fixed)
        baseline = Baseline(sample, replace(self.spec, split=split))
        items = np.flatnonzero(testable & (anchor.sum() > anchor) & self.freed.any(axis=0))
        for item in with_progress(items, len(items)) if self.method.progress else items:
            tests[item] = compare_curves(baseline, int(item), self.freed[:, item])
        return tests

    def _columns(self, difference: Floats, se: Floats) -> dict[str, Floats]:
        columns = {}
        for name in PARAMETERS[self.spec.model]:
            kind = "abc".index(name)
            columns[f"delta_{name}"], columns[f"delta_{name}_se"] = (
                difference[..., kind],
                se[..., kind],
            )
        for name, cuts, labels in (("b", ETS_CUTS, _B_SIZES), ("c", GUESSING_CUTS, _C_SIZES)):
            if self.method.tested["abc".index(name)]:
                size = np.abs(columns[f"delta_{name}"])
                named = np.array(labels, dtype=object)[np.digitize(size, cuts)]
                named[np.isnan(size)] = None
                columns[f"{name}_size"] = named
        return columns


def _irreconcilable(sample: Sample) -> Bools:
    """Mark items where one group never gave an answer that the other group gave often.

    A shared curve could fit one only by shrinking that group's SD to zero, so it never anchors.
    """
    answered = sample.counts.sum(axis=0)
    expected = (sample.counts / np.maximum(answered, 1))[:, ::-1] * answered
    return ((sample.counts == 0) & (expected > _MANY_ANSWERS)).any(axis=(0, 1))


def _pair(study: Study, focal: int) -> Sample:
    """Take the reference group and one focal group."""
    rows = (study.group == 0) | (study.group == focal)
    return Sample(
        responses=study.responses if rows.all() else study.responses.select(persons=rows),
        group_by=study.group_by,
        groups=study.groups[[0, focal]],
        group=(study.group[rows] > 0).astype(int),
        weights=None if study.weights is None else unit_mean(study.weights[rows]),
        clusters=None if study.clusters is None else study.clusters[rows],
        left_out={},
    )
