"""SIBTEST (Shealy and Stout 1993) and crossing SIBTEST (Chalmers 2018)."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from eirm.arrays import Bools, Floats, Ints
from eirm.differential.grades import DORANS_CUTS, size_grades
from eirm.differential.interface import Analysis, Statistics
from eirm.differential.methods.observed.base import GroupComparison, ObservedMethod
from eirm.differential.methods.observed.matching import GroupPair, MatchingRule
from eirm.differential.methods.observed.sibtest_differences import (
    LevelDifferences,
    RegressionCorrection,
    along_slopes,
    within_used_levels,
)
from eirm.differential.methods.observed.sibtest_two_segment import two_segment_true_scores
from eirm.differential.methods.observed.strata import StratumTables, moments, ratio, total
from eirm.differential.study import Study
from eirm.errors import OptionError, check_choice

LEAST_RELIABILITY = 0.2


@dataclass(frozen=True, kw_only=True)
class SIBTEST(ObservedMethod):
    """SIBTEST, matching on the anchor's sum without the studied items.

    ``beta_uni`` is the weighted sum over score levels of reference minus focal mean scores, so the
    estimate is its negative. A significant beta is graded B from 0.05 and C from 0.10 for each
    point that the item or bundle is worth.

    Parameters
    ----------
    correction : {"linear", "two_segment", "none"}
        ``"linear"`` moves both groups' means to the same estimated true score, by Shealy and
        Stout's regression on each group's KR-20 or alpha. ``"two_segment"`` takes the true scores
        from two lines, as the original program does, which suits tests that can be guessed.
        ``"none"`` compares the means as they are.
    weights : {"pooled", "focal"}
        Weight levels by the persons of both groups, ``"pooled"``, or of the ``"focal"`` group.
    errors : {"full", "published"}
        ``"published"`` gives Shealy and Stout's standard error, as R's mirt does, and Chalmers's
        crossing test. Both reject too often, above all when the groups are far apart. ``"full"``
        adds the noise in the correction's slopes and steadies the variances of small cells.
    guessing : float
        The chance of guessing a 0/1 item. Levels that guessing alone would reach are left out, and
        KR-20 uses proportions corrected for guessing.
    min_per_level : int
        The fewest persons of each group that a level needs.
    drop_constant : bool
        Leave out levels at which a group's studied scores are all the same, as R's mirt does.
        This biases beta when a group is small.
    reliability : float, optional
        That of an external ``matching_score``, which the correction needs.
    min_persons : int
        The fewest matched persons that each group needs.
    purify : {"centred", "B", "C"}
        Which items leave the anchor; see `ObservedMethod`.

    References
    ----------
    Shealy and Stout (1993), Psychometrika. Jiang and Stout (1998), Journal of Educational and
    Behavioral Statistics.

    Examples
    --------
    >>> like_mirt = SIBTEST(min_per_level=6, drop_constant=True, errors="published")
    """

    correction: str = "linear"
    weights: str = "pooled"
    errors: str = "full"
    guessing: float = 0.0
    min_per_level: int = 2
    drop_constant: bool = False
    reliability: float | None = None
    name = "sibtest"
    title = "SIBTEST"
    unit = "score points"
    in_logits = False
    rule = MatchingRule(includes_studied=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("correction", self.correction, ["linear", "two_segment", "none"])
        check_choice("weights", self.weights, ["pooled", "focal"])
        check_choice("errors", self.errors, ["full", "published"])
        if not 0 <= self.guessing < 1:
            raise OptionError(f"guessing must be at least 0 and below 1; got {self.guessing}.")
        if self.min_per_level < 2:
            raise OptionError("min_per_level must be at least 2, as each level needs a variance.")
        if self.reliability is not None and not 0 < self.reliability <= 1:
            raise OptionError(f"reliability must be above 0 and at most 1; got {self.reliability}.")

    def prepare(self, study: Study) -> Analysis:
        """Check that the options suit the study.

        :meta private:
        """
        external = study.matching_score is not None
        if external and self.correction == "linear" and self.reliability is None:
            raise OptionError(
                "To correct for error in matching_score=, SIBTEST needs its reliability. Give "
                "eirm.methods.SIBTEST(reliability=...), or SIBTEST(correction='none')."
            )
        if external and self.correction == "two_segment":
            raise OptionError("correction='two_segment' needs a sum of items, not matching_score=.")
        if external and self.guessing:
            raise OptionError("guessing= applies to a sum of items, not to a matching_score=.")
        if not external and self.reliability is not None:
            raise OptionError("reliability= is that of a matching_score=, and none was given.")
        if self.errors == "published" and study.design.is_complex:
            raise OptionError(
                "errors='published' cannot allow for weights, clusters or replicates. Leave it out."
            )
        return super().prepare(study)

    def compare(self, tables: StratumTables, pair: GroupPair) -> GroupComparison:
        """Sum the corrected differences over the usable levels.

        :meta private:
        """
        sizes, correction = tables.moments.size, None
        used, obstacles = self._usable(tables), {}
        if self.correction != "none":
            correction, reliable = self._correction(tables, pair, used)
            lost = used.any(axis=(0, 1)) & ~(used & reliable).any(axis=(0, 1))
            obstacles[f"the matching score's reliability is below {LEAST_RELIABILITY}"] = lost
            used &= reliable & np.isfinite(correction.step).all(axis=0)
        level_sizes = used * (sizes[1] if self.weights == "focal" else sizes.sum(axis=0))
        weights = ratio(level_sizes, total(level_sizes))
        levels = LevelDifferences(tables, weights, correction, self.errors == "published")
        if correction is not None and tables.study.design.replicates is not None:
            levels = replace(levels, replicated=self._replicated(levels, pair, used))
        return GroupComparison(self._test(tables, levels), used, obstacles)

    def _replicated(self, levels: LevelDifferences, pair: GroupPair, used: Bools) -> Floats:
        """Return how each replicate changes the differences, with a correction of its own.

        The groups' means and reliabilities vary between clusters, and a linearization would hold
        them fixed. A stratum that a replicate leaves without one group does not change.
        """
        changes = []
        for study in levels.tables.study.under_replicates():
            tables = replace(levels.tables, study=study)
            kept = used & (tables.moments.size.min(axis=0) > 0)
            correction, reliable = self._correction(tables, pair.reweighted(study), kept)
            kept &= reliable & np.isfinite(correction.step).all(axis=0)
            own = LevelDifferences(tables, levels.weights * kept, correction, published=False)
            changes.append(np.where(kept, own.difference - levels.difference, 0))
        return np.array(changes)

    def _test(self, tables: StratumTables, levels: LevelDifferences) -> Statistics:
        beta, variance = levels.beta(levels.weights)
        columns = {"beta_uni": beta}
        if tables.columns.is_bundle:
            columns["beta_per_item"] = beta / tables.mean_over_strata(1.0, levels.weights)
        statistic = beta**2 / variance
        pvalue = special.chdtrc(1, statistic)
        grade = _grades(tables, levels, beta, pvalue)
        return Statistics(-beta, np.sqrt(variance), statistic, 1, pvalue, grade, columns=columns)

    def _usable(self, tables: StratumTables) -> Bools:
        used = tables.persons.min(axis=0) >= self.min_per_level
        if self.drop_constant:
            used &= tables.moments.squares.min(axis=0) > 0
        if tables.study.matching_score is None:
            highest = tables.study.responses.max_scores
            chance = self.guessing * tables.columns.sum_matching(highest == 1)[:, None]
            if self.correction == "two_segment":
                chance = np.round(chance)  # as in the original program
            perfect = tables.columns.sum_matching(highest)[:, None]
            # At either end of the scale a score is only a bound on ability.
            scores = tables.scores[:, None]
            used &= (scores > chance + 1e-9) & (scores < perfect - 1e-9)
        return used

    def _correction(
        self, tables: StratumTables, pair: GroupPair, used: Bools
    ) -> tuple[RegressionCorrection, Bools]:
        """Move each group's means to the average of the two groups' estimated true scores.

        Also mark the strata whose matching score is reliable enough.
        """
        sizes = tables.moments.size
        scores, n = tables.scores[:, None], sizes.sum(axis=2, keepdims=True)
        centre = ratio((sizes * scores).sum(axis=2, keepdims=True), n)
        if self.reliability is None:
            squares = (sizes * (scores - centre) ** 2).sum(axis=2, keepdims=True)
            variance = _variance(tables, squares, n)
            reliability = self._alpha(tables, pair, variance[:, :, 0])[:, :, None]
        else:
            reliability = np.full_like(centre, self.reliability)
        true: Floats = centre + reliability * (scores - centre)
        reliable = reliability.min(axis=0) >= LEAST_RELIABILITY
        if self.correction == "linear":
            return along_slopes(true, sizes > 0), reliable
        true = two_segment_true_scores(tables, pair, true, self.guessing)
        return within_used_levels(true, used), reliable

    def _alpha(self, tables: StratumTables, pair: GroupPair, variance: Floats) -> Floats:
        """Coefficient alpha of the matching items, (2, booklets, studied)."""
        # The tables already hold every item's counts, unless they left some responses out.
        whole_test = len(tables.shift) == tables.study.responses.n_items
        reuse = whole_test and tables.long_enough.all() and tables.single_responses is None
        counts = tables.counts.sum(axis=3) if reuse else pair.item_weights
        size, mean, squares = moments(counts, np.arange(len(counts)))
        item_variance = _variance(tables, squares, size)
        if self.guessing:
            known = np.maximum(mean - self.guessing, 0) / (1 - self.guessing)
            item_variance = np.where(
                tables.study.responses.max_scores == 1, known * (1 - known), item_variance
            )
        length = tables.columns.sum_matching()
        return length / (length - 1) * (1 - tables.columns.sum_matching(item_variance) / variance)


@dataclass(frozen=True, kw_only=True)
class CrossingSIBTEST(SIBTEST):
    """SIBTEST for differences that change sign along the matching score.

    The levels are split at the root of a weighted line through the differences. The grade is that
    of ``beta_cross``, the absolute difference of ``beta_low`` and ``beta_high``, and the estimate
    remains the net difference. The test, on 2 df, is that the differences have neither a mean nor
    a trend. With ``errors="published"`` it is Chalmers's, which adds the two sides' squared z as
    if the split had not been chosen from the data.

    Parameters
    ----------
    correction : {"linear", "two_segment", "none"}
        As in `SIBTEST`.
    weights : {"pooled", "focal"}
        Whose persons weight the levels.
    errors : {"full", "published"}
        The test that holds its level, or Chalmers's.
    guessing : float
        The chance of guessing a 0/1 item.
    min_per_level : int
        The fewest persons of each group that a level needs.
    drop_constant : bool
        Leave out levels at which a group's studied scores are all the same.
    reliability : float, optional
        That of an external ``matching_score``.
    min_persons : int
        The fewest matched persons that each group needs.
    purify : {"centred", "B", "C"}
        Which items leave the anchor; see `ObservedMethod`.

    References
    ----------
    Chalmers (2018), Psychometrika.

    Examples
    --------
    >>> CrossingSIBTEST(weights="focal").name
    'crossing_sibtest'
    """

    name = "crossing_sibtest"
    title = "Crossing SIBTEST"

    def _test(self, tables: StratumTables, levels: LevelDifferences) -> Statistics:
        scores = tables.scores[:, None]
        if tables.study.matching_score is None:
            highest = tables.study.responses.max_scores
            scores = ratio(scores, tables.columns.sum_matching(highest)[:, None])
        weights = (levels.weights > 0) * tables.moments.size.max(axis=0)
        root = _root(scores, levels.difference, ratio(weights, total(weights)))
        below = levels.weights * (scores <= root)
        sides = np.array([below, levels.weights - below])
        low, high = total(sides * levels.difference)
        uniform, crosses = super()._test(tables, levels), total(sides).all(axis=0)
        if levels.published:
            statistic, df = _split_test(levels, sides)
        else:
            statistic, df = _line_test(levels, scores, uniform)
        pvalue = special.chdtrc(df, statistic)
        columns = {
            **uniform.columns,
            "beta_cross": np.abs(low - high),
            "beta_low": np.where(crosses, low, np.nan),
            "beta_high": np.where(crosses, high, np.nan),
            "crossing_point": np.where(crosses, root, np.nan),
        }
        grade = _grades(tables, levels, columns["beta_cross"], pvalue)
        return replace(
            uniform, statistic=statistic, df=df, pvalue=pvalue, grade=grade, columns=columns
        )


def _split_test(levels: LevelDifferences, sides: Floats) -> tuple[Floats, Floats]:
    """Chalmers's chi-square and its df, from the weights of the levels on each side."""
    betas, variances = np.array([levels.beta(side) for side in sides]).swapaxes(0, 1)
    return ratio(betas**2, variances).sum(axis=0), (variances > 0).sum(axis=0)


def _line_test(
    levels: LevelDifferences, scores: Floats, uniform: Statistics
) -> tuple[Floats, Floats]:
    """Wald's chi-square, and its df, for the mean of the differences and their trend together."""
    trend_weights = levels.weights * (scores - total(levels.weights * scores))
    trend, variance = levels.beta(trend_weights)
    _, variance_of_sum = levels.beta(trend_weights + levels.weights)
    covariance = (variance_of_sum - variance - uniform.se**2) / 2
    slope = covariance / uniform.se**2
    partial_variance = variance - slope**2 * uniform.se**2
    # A single level has no trend.
    has_trend = partial_variance > 1e-9 * uniform.se**2
    extra = np.where(has_trend, (trend + slope * uniform.estimate) ** 2 / partial_variance, 0)
    return uniform.statistic + extra, np.where(has_trend, 2.0, 1.0)


def _variance(tables: StratumTables, squares: Floats, size: Floats) -> Floats:
    """Divide by n - 1, or by the sum of sampling weights, whose scale must not matter."""
    return ratio(squares, size - 1 if tables.study.weights is None else size)


def _grades(tables: StratumTables, levels: LevelDifferences, beta: Floats, pvalue: Floats) -> Ints:
    points = tables.mean_over_strata(tables.study.score_ranges, levels.weights)
    return size_grades(beta / points, pvalue, DORANS_CUTS, tables.study.alpha)


def _root(x: Floats, y: Floats, weights: Floats) -> Floats:
    """Where the least-squares line of `y` on `x` is zero; `weights` sum to one."""
    x_mean, y_mean = total(weights * x), total(weights * y)
    slope = total(weights * (x - x_mean) * y) / total(weights * (x - x_mean) ** 2)
    return x_mean - y_mean / slope
