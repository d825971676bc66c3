"""Standardization: STD P-DIF, STD FS-DIF and the delta index of difficulty."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from eirm.arrays import Bools, Floats
from eirm.differential.grades import DORANS_CUTS, size_grades
from eirm.differential.interface import Analysis, Statistics, Studied
from eirm.differential.methods.observed.base import (
    GroupComparison,
    ObservedAnalysis,
    ObservedMethod,
)
from eirm.differential.methods.observed.matching import GroupPair, MatchingRule
from eirm.differential.methods.observed.strata import StratumTables, moments, ratio, total
from eirm.differential.study import Study, person_blocks
from eirm.errors import OptionError, check_choice


@dataclass(frozen=True, kw_only=True)
class STD(ObservedMethod):
    """Standardization: focal minus reference mean scores, averaged over the focal group's levels.

    Persons are matched on the anchor's sum with the studied score. A significant difference is
    graded B from 0.05 and C from 0.10 for each point that the item or bundle is worth. Responses
    scored from a key also get ``std_fs_dif``, the same difference in formula scores.

    Parameters
    ----------
    score
        ``"formula"`` makes STD FS-DIF the estimate that is tested and graded.
    options
        The number of answer options, for formula scores of responses that have no key.
    bank
        Deltas of some of the items on a bank's scale. ``equated_delta`` is then ``delta`` mapped
        linearly so that those items have the bank's mean and standard deviation.
    min_persons, purify
        See `ObservedMethod`.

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
    honours = frozenset({"bundles", "person_weights", "cluster", "matching_score"})

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("score", self.score, ["right", "formula"])
        if self.options is not None and self.options < 2:
            raise OptionError(f"options must be at least 2; got {self.options}.")

    def prepare(self, study: Study) -> Analysis:
        """Tell omits from wrong answers if formula scores can be made."""
        formula = self.options is not None or study.responses.options is not None
        if self.score == "formula" and not formula:
            raise OptionError(
                "Formula scores need the number of answer options. Read the responses with key=, "
                "or give it, as in STD(score='formula', options=5)."
            )
        return _StandardizationAnalysis(self, study, MatchingRule(splits_omits=formula))

    def compare(self, tables: StratumTables, pair: GroupPair) -> GroupComparison:
        """Average the differences over the strata that hold both groups."""
        responses = tables.study.responses
        chosen = right = standardized_difference(tables, tables.points)
        columns = {"std_p_dif": right.estimate}
        obstacles = {}
        if tables.kind == "bundle":
            if self.score == "formula":
                raise OptionError("STD(score='formula') is for items. Use STD() for bundles.")
            columns["std_per_item"] = right.estimate / tables.per(np.ones(1), right.weights)
        elif pair.rule.splits_omits:
            binary = tables.max_score == 1
            formula = standardized_difference(tables, self._formula_values(tables))
            columns["std_fs_dif"] = np.where(binary, formula.estimate, np.nan)
            columns["std_fs_se"] = np.where(binary, formula.se, np.nan)
            if self.score == "formula":
                chosen, obstacles = formula, {"formula scores need a 0/1 item": ~binary}
        estimate, se, weights = chosen
        statistic = (estimate / se) ** 2
        pvalue = special.chdtrc(1, statistic)
        per_point = estimate / tables.per(responses.max_scores, weights)
        grade = size_grades(per_point, pvalue, DORANS_CUTS, tables.study.alpha)
        found = Statistics(estimate, se, statistic, 1, pvalue, grade, columns=columns)
        return GroupComparison(found, tables.shared, obstacles)

    def _formula_values(self, tables: StratumTables) -> Floats:
        """Return (categories, studied): a penalty for the first, and zero for the omits."""
        values = np.outer(tables.points, np.ones(len(tables.members)))
        options = self.options or tables.study.responses.n_options
        assert options is not None
        values[0] = (tables.members / -np.maximum(options - 1, 1)).sum(axis=1)
        return values


class StandardizedDifference(NamedTuple):
    """Focal minus reference and its error, (studied,), with the strata's weights."""

    estimate: Floats
    se: Floats
    weights: Floats


def standardized_difference(tables: StratumTables, values: Floats) -> StandardizedDifference:
    """Average focal minus reference means of `values` over strata, with the focal group's weights.

    The variance, sum w^2 s^2 (1/n_F + 1/n_R) with s^2 the variance in the whole stratum, is that
    of dealing each stratum's responses out to the groups at random. It needs only one person of
    each group. With sampling weights or clusters it is the sandwich.
    """
    sizes, means, _ = moments(tables.counts, values)
    weights = ratio(sizes[1] * tables.shared, total(sizes[1] * tables.shared))
    estimate = total(weights * (means[1] - means[0]))
    if tables.surveyed:
        variance = tables.contrast_variance(weights, values, estimate)
    else:
        size, _, squares = moments(tables.counts.sum(axis=1), values)
        variance = total(weights**2 * ratio(squares * size, (size - 1) * sizes[0] * sizes[1]))
    return StandardizedDifference(estimate, np.sqrt(variance), weights)


class _StandardizationAnalysis(ObservedAnalysis):
    method: STD

    def statistics(self, studied: Studied, anchor: Bools) -> Statistics:
        found = super().statistics(studied, anchor)
        extra = self._deltas if studied.kind == "item" else {}
        return replace(found, columns={**found.columns, **extra})

    @cached_property
    def _deltas(self) -> dict[str, Floats]:
        """The delta index, 13 - 4 probit(p), with p the share of points in all groups together."""
        responses, weights = self.study.responses, self.study.weights
        earned, answered = np.zeros((2, len(responses.items)))
        for rows in person_blocks(*responses.scores.shape):
            block = responses.scores[rows]
            weight = np.ones(len(block), np.float32) if weights is None else weights[rows]
            earned += weight @ (block * (block > 0)).astype(weight.dtype)
            answered += weight @ (block >= 0).astype(weight.dtype)
        share = ratio(earned, answered * responses.max_scores)
        delta = np.where((share > 0) & (share < 1), 13 - 4 * special.ndtri(share), np.nan)
        if self.method.bank is None:
            return {"delta": delta}
        return {"delta": delta, "equated_delta": self._equated(delta, self.method.bank)}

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
