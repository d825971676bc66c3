"""SIBTEST (Shealy and Stout 1993) and crossing SIBTEST (Chalmers 2018)."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from eirm.arrays import Bools, Floats
from eirm.differential.grades import DORANS_CUTS, size_grades
from eirm.differential.matching import Pair, Rule
from eirm.differential.method import Analysis, Statistics
from eirm.differential.observed import Comparison, ObservedMethod
from eirm.differential.strata import Tables, moments, ratio, total
from eirm.differential.study import Study
from eirm.errors import OptionError, check_choice

LEAST_RELIABILITY = 0.2


class Levels(NamedTuple):
    """Each stratum's weight, its reference minus focal mean, and the variance of that."""

    weights: Floats
    difference: Floats
    variance: Floats

    def beta(self, part: Bools | bool = True) -> tuple[Floats, Floats]:
        """Return the weighted sum of the differences in `part` of the strata, and its variance."""
        weights = self.weights * part
        return total(weights * self.difference), total(weights**2 * self.variance)


@dataclass(frozen=True, kw_only=True)
class SIBTEST(ObservedMethod):
    """SIBTEST, matching on the anchor's sum without the studied items.

    ``beta_uni`` is the weighted sum over score levels of reference minus focal mean scores, so the
    estimate is its negative. A significant beta is graded B from 0.05 and C from 0.10 for each
    point that the item or bundle is worth.

    Parameters
    ----------
    correction
        ``"linear"`` moves both groups' means to the same estimated true score, by Shealy and
        Stout's regression on each group's KR-20 or alpha. ``"none"`` compares them as they are.
    weights
        Weight levels by the persons of both groups, ``"pooled"``, or of the ``"focal"`` group.
    guessing
        The chance of guessing a 0/1 item. Levels that guessing alone would reach are left out, and
        KR-20 uses proportions corrected for guessing.
    min_per_level
        The fewest persons of each group that a level needs.
    drop_constant
        Leave out levels at which a group's studied scores are all the same, as R's mirt does.
        This biases beta when a group is small.
    reliability
        That of an external ``matching_score``, which the correction needs.
    min_persons, purify
        See `ObservedMethod`.

    Examples
    --------
    >>> like_mirt = SIBTEST(min_per_level=6, drop_constant=True)
    """

    correction: str = "linear"
    weights: str = "pooled"
    guessing: float = 0.0
    min_per_level: int = 2
    drop_constant: bool = False
    reliability: float | None = None
    name = "sibtest"
    title = "SIBTEST"
    unit = "score points"
    honours = frozenset({"bundles", "matching_score"})
    rule = Rule(includes_studied=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("correction", self.correction, ["linear", "none"])
        check_choice("weights", self.weights, ["pooled", "focal"])
        if not 0 <= self.guessing < 1:
            raise OptionError(f"guessing must be at least 0 and below 1; got {self.guessing}.")
        if self.min_per_level < 2:
            raise OptionError("min_per_level must be at least 2, as each level needs a variance.")
        if self.reliability is not None and not 0 < self.reliability <= 1:
            raise OptionError(f"reliability must be above 0 and at most 1; got {self.reliability}.")

    def prepare(self, study: Study) -> Analysis:
        """Check that the options suit the matching score."""
        external = study.matching_score is not None
        if external and self.correction == "linear" and self.reliability is None:
            raise OptionError(
                "To correct for error in matching_score=, SIBTEST needs its reliability. Give "
                "eirm.methods.SIBTEST(reliability=...), or SIBTEST(correction='none')."
            )
        if external and self.guessing:
            raise OptionError("guessing= applies to a sum of items, not to a matching_score=.")
        if not external and self.reliability is not None:
            raise OptionError("reliability= is that of a matching_score=, and none was given.")
        return super().prepare(study)

    def compare(self, tables: Tables, pair: Pair) -> Comparison:
        """Sum the corrected differences over the usable levels."""
        sizes, means, squares = tables.moments
        used, obstacles = self._usable(tables), {}
        if self.correction == "linear":
            means, reliable, sloped = self._corrected(tables, pair)
            lost = used.any(axis=(0, 1)) & ~(used & reliable).any(axis=(0, 1))
            obstacles[f"the matching score's reliability is below {LEAST_RELIABILITY}"] = lost
            used &= reliable & sloped
        counted = used * (sizes[1] if self.weights == "focal" else sizes.sum(axis=0))
        levels = Levels(
            ratio(counted, total(counted)),
            np.where(used, means[0] - means[1], 0),
            ratio(squares, sizes * (sizes - 1)).sum(axis=0),
        )
        return Comparison(self._test(tables, levels), used, obstacles)

    def _test(self, tables: Tables, levels: Levels) -> Statistics:
        beta, variance = levels.beta()
        columns = {"beta_uni": beta}
        if tables.kind == "bundle":
            columns["beta_per_item"] = beta / tables.per(np.ones(1), levels.weights)
        statistic = beta**2 / variance
        pvalue = special.chdtrc(1, statistic)
        grade = _grades(tables, levels, beta, pvalue)
        return Statistics(-beta, np.sqrt(variance), statistic, 1, pvalue, grade, columns=columns)

    def _usable(self, tables: Tables) -> Bools:
        sizes, _, squares = tables.moments
        used = sizes.min(axis=0) >= self.min_per_level
        if self.drop_constant:
            used &= squares.min(axis=0) > 0
        if tables.study.matching_score is None:
            highest = tables.study.responses.max_scores
            chance = self.guessing * tables.by_booklet(highest == 1, tables.matching)[:, None]
            perfect = tables.by_booklet(highest, tables.matching)[:, None]
            # At either end of the scale a score is only a bound on ability.
            used &= (tables.scores[:, None] > chance + 1e-9) & (tables.scores[:, None] < perfect)
        return used

    def _corrected(self, tables: Tables, pair: Pair) -> tuple[Floats, Any, Any]:
        """Move each group's means to the average of the two groups' estimated true scores.

        Also mark the strata whose matching score is reliable enough, and those with a slope.
        """
        sizes, means, _ = tables.moments
        scores, n = tables.scores[:, None], sizes.sum(axis=2, keepdims=True)
        centre = ratio((sizes * scores).sum(axis=2, keepdims=True), n)
        if self.reliability is None:
            variance = ratio((sizes * (scores - centre) ** 2).sum(axis=2, keepdims=True), n - 1)
            reliability = self._alpha(tables, pair, variance[:, :, 0])[:, :, None]
        else:
            reliability = np.full_like(centre, self.reliability)
        true = centre + reliability * (scores - centre)
        slope = _local_slopes(means, sizes > 0, tables.scores) / reliability
        reliable = (reliability >= LEAST_RELIABILITY).all(axis=0)
        return means + slope * (true.mean(axis=0) - true), reliable, np.isfinite(slope).all(axis=0)

    def _alpha(self, tables: Tables, pair: Pair, variance: Floats) -> Floats:
        """Coefficient alpha of the matching items, (2, booklets, studied)."""
        whole_test = tables.cells.n_columns == tables.members.shape[1] and tables.long_enough.all()
        # The tables already hold every item's counts, unless they left some responses out.
        reuse = whole_test and tables.equated is None
        counts = tables.counts.sum(axis=3) if reuse else pair.item_counts
        size, mean, squares = moments(counts, np.arange(len(counts)))
        spread = ratio(squares, size - 1)
        if self.guessing:
            known = np.maximum(mean - self.guessing, 0) / (1 - self.guessing)
            spread = np.where(tables.study.responses.max_scores == 1, known * (1 - known), spread)
        length = tables.by_booklet(np.ones(1), tables.matching)
        return length / (length - 1) * (1 - tables.by_booklet(spread, tables.matching) / variance)


@dataclass(frozen=True, kw_only=True)
class CrossingSIBTEST(SIBTEST):
    """SIBTEST for differences that change sign along the matching score.

    The levels are split at the root of a weighted line through the differences, and the test adds
    the two sides' squared z, on 2 df; on 1 df if the line crosses outside the levels used. The
    grade is that of ``beta_cross``, the absolute difference of ``beta_low`` and ``beta_high``. The
    estimate remains the net difference. The options are those of `SIBTEST`.

    Examples
    --------
    >>> CrossingSIBTEST(weights="focal").name
    'crossing_sibtest'
    """

    name = "crossing_sibtest"
    title = "Crossing SIBTEST"

    def _test(self, tables: Tables, levels: Levels) -> Statistics:
        scores = tables.scores[:, None]
        if tables.study.matching_score is None:
            highest = tables.study.responses.max_scores
            scores = ratio(scores, tables.by_booklet(highest, tables.matching)[:, None])
        weights = (levels.weights > 0) * tables.moments.size.max(axis=0)
        root = _root(scores, levels.difference, ratio(weights, total(weights)))
        below = scores <= root
        betas, variances = np.array([levels.beta(below), levels.beta(~below)]).swapaxes(0, 1)
        statistic, df = ratio(betas**2, variances).sum(axis=0), (variances > 0).sum(axis=0)
        pvalue, cross = special.chdtrc(df, statistic), np.abs(betas[0] - betas[1])
        uniform = super()._test(tables, levels)
        columns = {
            **uniform.columns,
            "beta_cross": cross,
            "beta_low": np.where(df == 2, betas[0], np.nan),
            "beta_high": np.where(df == 2, betas[1], np.nan),
            "crossing_point": np.where(df == 2, root, np.nan),
        }
        grade = _grades(tables, levels, cross, pvalue)
        return replace(
            uniform, statistic=statistic, df=df, pvalue=pvalue, grade=grade, columns=columns
        )


def _grades(tables: Tables, levels: Levels, beta: Floats, pvalue: Floats) -> Floats:
    points = tables.per(tables.study.responses.max_scores, levels.weights)
    return size_grades(beta / points, pvalue, DORANS_CUTS, tables.study.alpha)


def _local_slopes(means: Floats, occupied: Bools, scores: Floats) -> Floats:
    """The slope of `means` between the nearest occupied levels below and above each level.

    A level with none on one side stands in for it. Levels are on the second axis from the end.
    """
    n_levels, n_studied = means.shape[-2:]
    own = np.arange(n_levels)[:, None]
    below, above = np.full(means.shape, -1), np.full(means.shape, n_levels)
    below[..., 1:, :] = np.maximum.accumulate(np.where(occupied, own, -1), axis=-2)[..., :-1, :]
    downwards = np.minimum.accumulate(np.where(occupied, own, n_levels)[..., ::-1, :], axis=-2)
    above[..., :-1, :] = downwards[..., -2::-1, :]
    below, above = np.where(below < 0, own, below), np.where(above == n_levels, own, above)
    lowest = np.arange(means.size).reshape(means.shape)[..., :1, :]
    rise = means.take(lowest + above * n_studied) - means.take(lowest + below * n_studied)
    return rise / (scores[above] - scores[below])


def _root(x: Floats, y: Floats, weights: Floats) -> Floats:
    """Where the least-squares line of `y` on `x` is zero; `weights` sum to one."""
    x_mean, y_mean = total(weights * x), total(weights * y)
    slope = total(weights * (x - x_mean) * y) / total(weights * (x - x_mean) ** 2)
    return x_mean - y_mean / slope
