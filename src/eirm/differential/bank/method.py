"""Drift as a DIF method, whose reference group is a bank and has no responses."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import special

from eirm.arrays import Bools, Floats
from eirm.differential.anchoring.robust import own_variances, robust_anchor
from eirm.differential.bank.shifts import ItemShifts, estimate_shifts
from eirm.differential.grades import ETS_CUTS, B, ets_grades
from eirm.differential.interface import (
    Analysis,
    Findings,
    Method,
    Statistics,
    Studied,
    first_reason,
)
from eirm.differential.study import Study
from eirm.errors import DataError, listing
from eirm.numerics.cells import Cells, changed
from eirm.results.fitted import FittedModel
from eirm.results.scoring.form import given_scores
from eirm.results.scoring.items import ItemCells


@dataclass(frozen=True, eq=False)
class BankStudy(Study):
    """A study in which every person is focal, and every item has values in the bank."""

    @cached_property
    def administered(self) -> Bools:
        """Which items have a new response, (1, items)."""
        return np.asarray(self.answered[1:] > 0)

    @cached_property
    def recoded(self) -> Study:
        """The study itself: the bank says what each score means."""
        return self


@dataclass(frozen=True, eq=False)
class AgainstBank(Method):
    """Wald tests of each item's shift from a bank's curve, for a `BankStudy` of its `cells`."""

    bank: FittedModel
    cells: ItemCells
    mean_ability: float

    name = "drift"
    title = "Drift from the bank"
    supports = frozenset({"person_weights", "cluster", "replicates"})
    stages = 5

    def prepare(self, study: Study) -> "DriftAnalysis":
        """Estimate the shifts.

        :meta private:
        """
        scores = self._categories(study)
        shifts = estimate_shifts(self.bank, self.cells, self.mean_ability, scores, study.design)
        return DriftAnalysis(study, shifts, self.cells.slope)

    def _categories(self, study: Study) -> Cells:
        scores, items = study.responses.stored_scores, study.responses.items
        # The last column serves a missing response.
        recode = np.full((len(items), 129), -1, dtype=np.int8)
        for item, given in enumerate(given_scores(self.bank, self.cells.labels["item"].levels)):
            recode[item, given] = np.arange(len(given))
        categories = changed(scores, lambda score, _, item: recode[item, score])
        if (strays := ((categories < 0) & (scores >= 0)).any(axis=0)).any():
            raise DataError(
                f"On {listing(items[strays])} there are scores that the bank has no step for. "
                "Score the items as the bank's were, or leave them out."
            )
        return categories


class DriftAnalysis(Analysis):
    """Each item's shift against the mean shift of the anchor, weighted by precision."""

    def __init__(self, study: Study, shifts: ItemShifts, slopes: Floats) -> None:
        self._study, self._shifts, self._slopes = study, shifts, slopes
        self._values, finite = shifts.point[:-1], shifts.is_finite
        self._precision = np.zeros(len(finite))
        self._precision[finite] = 1 / own_variances(shifts.covariance[np.ix_(finite, finite)])
        self._start = finite[None]
        self._doubts: tuple[str, ...] = ()

    def starting_anchor(self, candidates: Bools) -> Bools:
        """Take the largest cluster of items that agree on the new persons' mean ability."""
        finite = self._shifts.is_finite
        unit = float(np.median(np.abs(self._slopes)))  # the search is in logits
        covariance = self._shifts.covariance[np.ix_(finite, finite)]
        choice = robust_anchor(unit * self._values[finite], unit**2 * covariance)
        self._start = np.zeros_like(candidates)
        self._start[0, finite] = choice.anchor
        if choice.rival.any():
            rival = self._study.responses.items[finite][choice.rival]
            self._doubts = (
                f"A second anchor fits nearly as well: {listing(rival)}. It would move the "
                f"estimates by {-choice.shift:+.2f} logits. Choose anchor= on content.",
            )
        return self._start

    def suspects(self, statistics: Statistics) -> Bools:
        """Keep out what is flagged, and what the robust search left out."""
        return (statistics.grade >= B) | ~self._start

    def _mean_weights(self, anchor: Bools) -> Floats:
        weights = self._precision * anchor[0]
        return weights / (weights.sum() or np.nan)

    def statistics(self, studied: Studied, anchor: Bools) -> Statistics:
        """Test each item's drift, in logits."""
        shifts, slopes, alpha = self._shifts, self._slopes, self._study.alpha
        weights, finite = self._mean_weights(anchor), shifts.is_finite
        mean, with_mean = float(weights @ self._values), shifts.covariance @ weights
        variance = np.diag(shifts.covariance) - 2 * with_mean + weights @ with_mean
        moved = self._values - mean
        moved = np.where(finite | np.isnan(moved), moved, np.copysign(np.inf, moved))
        estimate = slopes * moved
        se = np.abs(slopes) * np.sqrt(np.where(finite & (variance > 1e-14), variance, np.nan))
        statistic, least = (estimate / se) ** 2, np.zeros(len(se))
        testable = np.isinf(estimate) & (not self._study.design.is_complex)
        for item in np.flatnonzero(testable).tolist():
            moderate = np.sign(moved[item]) * ETS_CUTS[0] / abs(slopes[item])
            statistic[item], beyond = shifts.test_infinite(item, [mean, mean + moderate])
            if beyond > special.ndtri(alpha) ** 2:
                least[item] = np.inf
        pvalue = special.chdtrc(1, statistic)
        reasons = {
            "no anchor item has a finite estimate": np.isnan(estimate),
            "infinite: at the highest or the lowest score, or at chance": ~finite,
            "the only anchor item": np.isnan(se),
        }
        return Statistics(
            estimate=estimate[None],
            se=se[None],
            statistic=statistic[None],
            df=1.0,
            pvalue=pvalue[None],
            grade=ets_grades(estimate, se, pvalue, alpha, least)[None],
            status=first_reason(reasons)[None],
            columns={"difficulty_change": -moved[None]},
        )

    def findings(self, studied: Studied, anchor: Bools, statistics: Statistics) -> Findings:
        """Give the new persons' abilities on the bank's scale."""
        weights = self._mean_weights(anchor)
        se = np.sqrt(weights @ self._shifts.covariance @ weights)
        abilities = {"mean": weights @ self._values, "mean_se": se, "sd": self._shifts.sd}
        return Findings(doubts=self._doubts, model=pd.Series(abilities, name="ability"))
