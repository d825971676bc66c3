"""Standardization: STD P-DIF, STD FS-DIF and the delta index of difficulty."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import special

from eirm.arrays import Bools, Floats, Numbers
from eirm.differential.grades import DORANS_CUTS, delta_index, size_grades
from eirm.differential.interface import Analysis, Statistics, Studied
from eirm.differential.methods.observed.base import (
    GroupComparison,
    ObservedAnalysis,
    ObservedMethod,
)
from eirm.differential.methods.observed.matching import GroupPair, MatchingRule
from eirm.differential.methods.observed.strata import StratumTables, moments, ratio, total
from eirm.differential.study import Study
from eirm.errors import OptionError, check_choice
from eirm.responses import State


@dataclass(frozen=True, kw_only=True)
class STD(ObservedMethod):
    """Standardization: focal minus reference mean scores, averaged over the focal group's levels.

    Persons are matched on the anchor's sum with the studied score. A significant difference is
    graded B from 0.05 and C from 0.10 for each point that the item or bundle is worth. Responses
    scored from a key also get ``std_fs_dif``, the difference in formula scores between persons
    matched on their rounded formula score.

    Parameters
    ----------
    score : {"right", "formula"}
        ``"formula"`` makes STD FS-DIF the estimate that is tested and graded.
    options : int, optional
        The number of answer options, for formula scores of responses that have no key.
    bank : mapping, optional
        Deltas of some of the items on a bank's scale. ``equated_delta`` is then ``delta`` mapped
        linearly so that those items have the bank's mean and standard deviation.
    min_persons : int
        The fewest matched persons that each group needs.
    purify : {"centred", "B", "C"}
        Which items leave the anchor; see `ObservedMethod`.

    References
    ----------
    Dorans and Kulick (1986), Journal of Educational Measurement.

    Examples
    --------
    >>> STD(score="formula", options=5).name
    'std'
    """

    score: str = "right"
    options: int | None = None
    bank: Mapping[str, float] | None = None
    name = "std"
    title = "Standardization"
    unit = "score points"
    in_logits = False

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("score", self.score, ["right", "formula"])
        if self.options is not None and self.options < 2:
            raise OptionError(f"options must be at least 2; got {self.options}.")

    def prepare(self, study: Study) -> Analysis:
        """Match on formula scores if those are compared.

        :meta private:
        """
        penalties = self.penalties(study)
        if self.score == "right":
            return _StandardizationAnalysis(self, study, MatchingRule())
        if penalties is None:
            raise OptionError(
                "Formula scores need the number of answer options. Read the responses with key=, "
                "or give it, as in STD(score='formula', options=5)."
            )
        return _StandardizationAnalysis(self, study, MatchingRule(penalties=penalties))

    def penalties(self, study: Study) -> Floats | None:
        """Return what a wrong answer to each item costs, (items,); None if that is not known.

        :meta private:
        """
        options = self.options or study.responses.n_options
        if options is None:
            return None
        return np.where(study.responses.max_scores == 1, 1 / np.maximum(options - 1, 1), 0.0)

    def compare(self, tables: StratumTables, pair: GroupPair) -> GroupComparison:
        """Average the differences over the strata that hold both groups.

        :meta private:
        """
        values: Numbers = tables.points
        if self.score == "formula":
            values = tables.columns.sum_studied(pair.category_values)
        estimate, se, weights = standardized_difference(tables, values)
        if self.score == "formula":
            columns = {"std_fs_dif": estimate, "std_fs_se": se}
            obstacles = {"formula scores need a 0/1 item": ~tables.binary}
        else:
            columns, obstacles = {"std_p_dif": estimate}, {}
        if tables.columns.is_bundle:
            columns["std_per_item"] = estimate / tables.mean_over_strata(1.0, weights)
        statistic = (estimate / se) ** 2
        pvalue = special.chdtrc(1, statistic)
        per_point = estimate / tables.mean_over_strata(tables.study.score_ranges, weights)
        grade = size_grades(per_point, pvalue, DORANS_CUTS, tables.study.alpha)
        statistics = Statistics(estimate, se, statistic, 1, pvalue, grade, columns=columns)
        return GroupComparison(statistics, tables.shared, obstacles)


class StandardizedDifference(NamedTuple):
    """Focal minus reference and its error in points, (studied,), with the strata's weights."""

    estimate: Floats
    se: Floats
    weights: Floats


def standardized_difference(tables: StratumTables, values: Numbers) -> StandardizedDifference:
    """Average focal minus reference means of `values` over strata, with the focal group's weights.

    The variance, sum w^2 s^2 (1/n_F + 1/n_R) with s^2 the variance in the whole stratum, is that
    of dealing each stratum's responses out to the groups at random. It needs only one person of
    each group. With sampling weights or clusters it is the sandwich.
    """
    sizes, means, _ = moments(tables.counts, values)
    weights = ratio(sizes[1] * tables.shared, total(sizes[1] * tables.shared))
    estimate = total(weights * (means[1] - means[0]))
    if tables.needs_sandwich:
        variance = tables.contrast_variance(weights, values, estimate)
    else:
        size, _, squares = moments(tables.counts.sum(axis=1), values)
        variance = total(weights**2 * ratio(squares * size, (size - 1) * sizes[0] * sizes[1]))
    points = tables.columns.step_points
    return StandardizedDifference(estimate * points, np.sqrt(variance) * points, weights)


class _StandardizationAnalysis(ObservedAnalysis):
    method: STD
    _latest: Statistics

    def statistics(self, studied: Studied, anchor: Bools) -> Statistics:
        if studied.kind == "bundle" and self.method.score == "formula":
            raise OptionError("STD(score='formula') is for items. Use STD() for bundles.")
        self._latest = super().statistics(studied, anchor)
        return self._latest

    def final_columns(self, studied: Studied, anchor: Bools) -> Mapping[str, Floats]:
        if studied.kind == "bundle":
            return {}
        columns = self._other_scoring(studied, anchor)
        columns["delta"] = delta_index(self.study.proportions_right)
        if self.method.bank is not None:
            columns["equated_delta"] = self._equated(columns["delta"], self.method.bank)
        return columns

    def _other_scoring(self, studied: Studied, anchor: Bools) -> dict[str, Floats]:
        """Give STD P-DIF beside STD FS-DIF or the reverse, each matched on its own score."""
        study, penalties = self.study, self.method.penalties(self.study)
        if penalties is None:
            return {}
        if self.method.score == "formula":
            right = replace(self.method, score="right").prepare(study)
            return {"std_p_dif": right.statistics(studied, anchor).estimate}
        omits = any(study.responses.has_state(state) for state in (State.OMITTED, State.MULTIPLE))
        if omits or np.ptp(penalties) > 0:
            formula = replace(self.method, score="formula").prepare(study)
            statistics = formula.statistics(studied, anchor)
            return {"std_fs_dif": statistics.estimate, "std_fs_se": statistics.se}
        # The formula score is then linear in the number right, so the strata are the same.
        factor = np.where(study.responses.max_scores == 1, 1 + penalties, np.nan)
        return {"std_fs_dif": factor * self._latest.estimate, "std_fs_se": factor * self._latest.se}

    def _equated(self, delta: Floats, bank: Mapping[str, float]) -> Floats:
        responses = self.study.responses
        named = {str(item): value for item, value in bank.items()}
        # A bank holds more items than any one test.
        banked = np.array([named.get(item, np.nan) for item in responses.items], dtype=float)
        common = np.isfinite(banked) & np.isfinite(delta)
        if common.sum() < 2 or not (np.ptp(delta[common]) and np.ptp(banked[common])):
            raise OptionError(
                "Equating needs at least two of this test's items in bank=, of different "
                f"difficulty; {common.sum()} were found. Check the items' names."
            )
        slope = banked[common].std() / delta[common].std()
        return banked[common].mean() + slope * (delta - delta[common].mean())
