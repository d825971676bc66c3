"""Mantel-Haenszel DIF, with Mantel's test for polytomous items and bundles."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from eirm.arrays import Floats
from eirm.differential.grades import DELTA_PER_LOGIT, ets_grades, size_grades
from eirm.differential.interface import Statistics, first_reason
from eirm.differential.methods.observed.base import GroupComparison, ObservedMethod
from eirm.differential.methods.observed.matching import GroupPair
from eirm.differential.methods.observed.standardization import standardized_difference
from eirm.differential.methods.observed.strata import StratumTables, moments, ratio, total

EFFECT_SIZE_CUTS = (0.17, 0.25)
INFINITE = "the odds ratio is zero or infinite"


@dataclass(frozen=True, kw_only=True)
class MH(ObservedMethod):
    """Mantel-Haenszel DIF, matching on the anchor's sum with the studied score.

    The estimate is minus the log of the common odds ratio, reference over focal; ``d_dif`` is 2.35
    times that and is graded by the ETS rule. A polytomous item or a bundle gets the cumulative odds
    ratio and Mantel's test, and is graded by its standardized mean difference over its standard
    deviation, with cuts 0.17 and 0.25. With weights or clusters the test is Wald's.

    Parameters
    ----------
    continuity : bool
        Apply the continuity correction to the chi-square of 0/1 items. It stops at zero.
    min_persons : int
        The fewest matched persons that each group needs.
    purify : {"centred", "B", "C"}
        Which items leave the anchor; see `ObservedMethod`.

    References
    ----------
    Holland and Thayer (1988), in Test Validity. Robins, Breslow and Greenland (1986), Biometrics.

    Examples
    --------
    >>> MH(purify="C").name
    'mh'
    """

    continuity: bool = True
    name = "mh"
    title = "Mantel-Haenszel"

    def compare(self, tables: StratumTables, pair: GroupPair) -> GroupComparison:
        """Pool the odds ratios of the strata that hold both groups.

        :meta private:
        """
        alpha, binary = tables.study.alpha, tables.binary
        odds = common_odds(tables)
        if tables.needs_sandwich:
            se = _linearized_se(tables, odds)
            statistic: Floats = (odds.estimate / se) ** 2
        else:
            se = _robins_breslow_greenland_se(tables, odds)
            if not binary.all():
                se = np.where(binary, se, _linearized_se(tables, odds))
            statistic = _mantel_chi_square(tables, np.where(binary & self.continuity, 0.5, 0.0))
        infinite = np.isinf(odds.estimate)
        se, pvalue = np.where(infinite, np.nan, se), special.chdtrc(1, statistic)
        least = np.where(binary, log_odds_lower_limit(tables, odds), np.nan)
        grade = ets_grades(odds.estimate, se, pvalue, alpha, least)
        delta = np.where(binary, DELTA_PER_LOGIT, np.nan)
        columns = {
            "odds_ratio": np.exp(-odds.estimate),
            "d_dif": delta * odds.estimate,
            "d_dif_se": delta * se,
        }
        if tables.study.responses.max_scores.max() > 1 or tables.columns.is_bundle:
            smd, smd_se, _ = standardized_difference(tables, tables.points)
            effect = smd / (_pooled_sd(tables) * tables.columns.step_points)
            columns |= {"smd": smd, "smd_se": smd_se, "smd_effect_size": effect}
            grade = np.where(binary, grade, size_grades(effect, pvalue, EFFECT_SIZE_CUTS, alpha))
        status = first_reason({INFINITE: infinite})
        limits = one_sided_limits(odds.estimate, least)
        statistics = Statistics(
            odds.estimate, se, statistic, 1, pvalue, grade, status, columns, limits
        )
        return GroupComparison(statistics, tables.shared, {})


class CommonOdds(NamedTuple):
    """The common odds ratio and its parts.

    Attributes
    ----------
    low, high : (cuts, 2, booklets, levels, studied)
        Counts below, and from, each cut between two scores.
    for_reference, for_focal : (booklets, levels, studied)
        Pairs of persons in which that group's member is ahead, over the stratum's size.
    estimate : (studied,)
        The log of the ratio of their totals, focal over reference.
    """

    low: Floats
    high: Floats
    for_reference: Floats
    for_focal: Floats
    estimate: Floats


def common_odds(tables: StratumTables) -> CommonOdds:
    """Return Mantel and Haenszel's odds ratio, summed over cuts if there are several."""
    counts, size = tables.counts, tables.moments.size.sum(axis=0)
    low, high = np.cumsum(counts[:-1], axis=0), np.cumsum(counts[:0:-1], axis=0)[::-1]
    for_reference = ratio((high[:, 0] * low[:, 1]).sum(axis=0), size)
    for_focal = ratio((low[:, 0] * high[:, 1]).sum(axis=0), size)
    estimate = np.log(total(for_focal)) - np.log(total(for_reference))
    return CommonOdds(low, high, for_reference, for_focal, estimate)


def log_odds_lower_limit(tables: StratumTables, odds: CommonOdds) -> Floats:
    """Bound the size of an infinite log odds ratio of a 0/1 item from below, one-sided.

    The limit solves (R - psi S)^2 = z^2 psi W at S = 0, where psi W is the variance of R - psi S.
    """
    size = tables.moments.size.sum(axis=0)
    agreeing = odds.high[0, 0] + odds.low[0, 1]
    mean_weight = ratio(size, tables.persons.sum(axis=0))
    variance = (size - agreeing + mean_weight) * odds.for_reference + (
        agreeing + mean_weight
    ) * odds.for_focal
    ahead = total(odds.for_reference + odds.for_focal)
    return np.log(ahead**2 / total(ratio(variance, size)) / special.ndtri(tables.study.alpha) ** 2)


def one_sided_limits(estimate: Floats, least: Floats) -> tuple[Floats, Floats]:
    """Return limits for the infinite estimates, whose size is at least `least`; else NaN."""
    cases = [estimate == np.inf, estimate == -np.inf]
    return np.select(cases, [least, -np.inf], np.nan), np.select(cases, [np.inf, -least], np.nan)


def _robins_breslow_greenland_se(tables: StratumTables, odds: CommonOdds) -> Floats:
    """The error of the log odds ratio by Robins, Breslow and Greenland."""
    p = ratio(odds.high[0, 0] + odds.low[0, 1], tables.moments.size.sum(axis=0))
    r, s = total(odds.for_reference), total(odds.for_focal)
    shares = odds.for_reference / r + odds.for_focal / s
    return np.sqrt(total((p / r + (1 - p) / s) * shares) / 2)


def odds_influence(tables: StratumTables, odds: CommonOdds) -> Floats:
    """Return the derivative of `CommonOdds.estimate` in `StratumTables.counts`."""
    zeros = np.zeros_like(odds.low[:1])
    # For a person in each category: the other group's persons behind and ahead, over all cuts.
    behind = np.concatenate([zeros, np.cumsum(odds.low, axis=0)])[:, ::-1]
    ahead = np.concatenate([np.cumsum(odds.high[::-1], axis=0)[::-1], zeros])[:, ::-1]
    for_focal = np.stack([ahead[:, 0], behind[:, 1]], axis=1) - odds.for_focal
    for_reference = np.stack([behind[:, 0], ahead[:, 1]], axis=1) - odds.for_reference
    change = for_focal / total(odds.for_focal) - for_reference / total(odds.for_reference)
    return ratio(change, tables.moments.size.sum(axis=0))


def _linearized_se(tables: StratumTables, odds: CommonOdds) -> Floats:
    influence = odds_influence(tables, odds) * tables.residual_scale()
    return np.sqrt(tables.linearized_variance(influence))


def _mantel_chi_square(tables: StratumTables, correction: Floats) -> Floats:
    """The chi-square of the focal group's total score, given the margins of each stratum."""
    (n_reference, n_focal), means, _ = tables.moments
    size, mean, squares = moments(tables.counts.sum(axis=1), tables.points)
    excess = total(n_focal * (means[1] - mean))
    variance = total(ratio(n_reference * n_focal * squares, size * (size - 1)))
    return np.maximum(np.abs(excess) - correction, 0) ** 2 / variance


def _pooled_sd(tables: StratumTables) -> Floats:
    """The studied score's standard deviation within groups and booklets."""
    size, _, squares = moments(tables.counts.sum(axis=3), tables.points)
    persons = tables.persons.sum(axis=2)
    df = size * ratio(persons - 1, persons)
    return np.sqrt(squares.sum(axis=(0, 1)) / df.sum(axis=(0, 1)))
