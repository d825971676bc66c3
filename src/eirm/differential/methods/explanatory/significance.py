"""Estimates, tests and grades of the contrasts."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from scipy import special

from eirm.arrays import Bools, Floats, Ints, sum_by
from eirm.differential.grades import ETS_CUTS
from eirm.differential.interface import JointTests, Studied, Texts, first_reason
from eirm.differential.methods.explanatory.cells import CellModel, attempt
from eirm.differential.methods.explanatory.combinations import Combinations
from eirm.differential.methods.explanatory.contrasts import ItemContrasts
from eirm.differential.methods.explanatory.own_responses import SIZES, OwnResponses
from eirm.differential.methods.explanatory.slopes.guessed_items import (
    score_gap_statistics,
    skewed_interval,
)
from eirm.errors import NotIdentifiedError
from eirm.inference.estimates import normal_quantile, quadratic_form

FROM_PRIOR = "so the size rests on a prior"

#: Grade C needs only to know that this size is exceeded, which takes one refit and no search.
_PAST_MODERATE = np.nextafter(ETS_CUTS[0], 1)

#: A model with more coefficients is not refitted for each infinite estimate.
MOST_REFITTED = 500
#: A model, a contrast (1, coefficients) in it, and what the estimate adds to that.
_Row = tuple[CellModel, Floats, float]


class LikelihoodRatios:
    """Likelihood-ratio tests and profile intervals, each made once however many stages ask.

    A focal group's own contrasts are refitted on it and the reference alone, as other groups
    bear on them only through a shared variance, covariate or slope.
    """

    def __init__(self, cells: CellModel) -> None:
        self.cells = cells
        self.by_refits = len(cells.fit.estimates.values) <= MOST_REFITTED
        self.own_responses = OwnResponses(cells)
        self._pairs: dict[int, CellModel | None] = {}
        self._finite: dict[tuple[int, bytes], float] = {}
        self._infinite: dict[tuple[int, bytes], tuple[float, ...]] = {}
        self._joint: dict[bytes, float] = {}

    def finite(self, focal: int, contrast: ItemContrasts, k: int) -> float:
        """Test the k-th contrast in the whole model, or in the pair's if that is the same."""
        key = focal, contrast.weights[[k]].toarray().tobytes()
        if key not in self._finite:
            models, (cells, row, offset) = self.cells.models, self._whole_row(focal, contrast, k)
            if not (models.shares_variance or models.covariates):
                cells, row, offset = self._row(focal, contrast, k)
            self._finite[key] = _ratio(cells, row, -offset)
        return self._finite[key]

    def infinite(
        self, focal: int, contrast: ItemContrasts, k: int, sign: float
    ) -> tuple[float, ...]:
        """Return the statistic, the interval, and a size that is significantly exceeded."""
        key = focal, contrast.weights[[k]].toarray().tobytes()
        if key not in self._infinite:
            cells, row, offset = self._row(focal, contrast, k)
            statistic, least, alpha = _ratio(cells, row, -offset), 0.0, cells.study.alpha
            if special.chdtrc(1, statistic) < alpha:
                least = _least(_ratio(cells, row, sign * _PAST_MODERATE - offset), alpha)
            self._infinite[key] = (statistic, *_profile(cells, row, alpha) + offset, least)
        return self._infinite[key]

    def infinite_items(self, focal: int, contrast: ItemContrasts, items: Ints) -> Floats:
        """Return what `infinite` does, as (4, items), from the items' own responses."""
        alpha, signs = self.cells.study.alpha, np.sign(self.cells.limits[focal, items])
        tested = np.full((4, len(items)), np.nan)
        for k, deviances in enumerate(self.own_responses.profiles(focal, contrast, items)):
            if deviances is not None:
                statistic, moderate = np.interp([0, _PAST_MODERATE], SIZES, deviances)
                limit = np.interp(-normal_quantile(alpha), -np.sqrt(deviances), SIZES)
                interval = np.sort(signs[k] * np.array([limit, np.inf]))
                tested[:, k] = statistic, *interval, _least(moderate, alpha)
        return tested

    def joint(self, matrix: Floats) -> float:
        """Test sums of coefficients (n, columns) together, in the whole model."""
        key = matrix.tobytes()
        if key not in self._joint:
            self._joint[key] = _ratio(self.cells, matrix)
        return self._joint[key]

    def _whole_row(self, focal: int, contrast: ItemContrasts, k: int) -> _Row:
        offset = (contrast.weights @ self.cells.offsets[focal])[k]
        return self.cells, contrast.rows[[k]].toarray(), offset

    def _row(self, focal: int, contrast: ItemContrasts, k: int) -> _Row:
        if self.cells.has_slopes or self.cells.study.pooled:
            return self._whole_row(focal, contrast, k)
        if focal not in self._pairs and self.cells.study.n_focal > 1:
            self._pairs[focal] = attempt(self.cells.models.pair(focal))
        # A score that neither of the two reached would put the pair's steps on another scale.
        pair, steps = self._pairs.get(focal), self.cells.steps[:, [0, focal + 1]]
        if pair and np.array_equal((pair.steps >= 0).sum(axis=0), (steps >= 0).sum(axis=0)):
            return pair, contrast.weights[[k]].toarray() @ pair.differences[0], 0.0
        return self._whole_row(focal, contrast, k)


@dataclass(frozen=True, eq=False)
class ContrastTests:
    """One focal group's estimates and tests; every array is (studied,).

    `low` and `high` are NaN where the interval is Wald's. `least` is a size that an infinite
    estimate significantly exceeds. `columns` are further columns of the table.
    """

    estimate: Floats
    se: Floats
    statistic: Floats
    pvalue: Floats
    low: Floats
    high: Floats
    least: Floats
    status: Texts
    columns: dict[str, Floats | Texts]


def evaluate_contrasts(
    ratios: LikelihoodRatios, focal: int, studied: Studied, contrast: ItemContrasts
) -> ContrastTests:
    """Estimate and test one focal group's contrasts.

    An infinite estimate gets a likelihood-ratio test and a profile interval in place of Wald's.
    """
    cells = ratios.cells
    limits, known = cells.limits[focal], contrast.compares & cells.determined(contrast.rows)
    estimate = contrast.weights @ cells.easiness_gaps[focal] + contrast.total(limits)
    estimate[~known] = np.nan
    se = np.where(np.isfinite(estimate), cells.errors(contrast.rows), np.nan)
    statistic = (estimate / np.where(se > 0, se, np.nan)) ** 2
    low, high, least = np.full((3, len(estimate)), np.nan)
    if studied.kind == "item":
        items = np.flatnonzero((cells.curves[0].guessing > 0) & (se > 0))
        if len(items):
            dif, rows, gaps = estimate[items], contrast.rows[items], contrast.item_gaps[items]
            statistic[items] = score_gap_statistics(cells, focal, items, dif, rows, gaps)
            z = normal_quantile(cells.study.alpha)
            low[items], high[items] = skewed_interval(dif, se[items], statistic[items], z)
    infinite = np.flatnonzero(np.isinf(estimate) & (not cells.models.sampled))
    if ratios.by_refits:
        for k in infinite:
            tested = ratios.infinite(focal, contrast, int(k), np.sign(estimate[k]))
            statistic[k], low[k], high[k], least[k] = tested
    elif studied.kind == "item" and len(infinite):
        statistic[infinite], low[infinite], high[infinite], least[infinite] = ratios.infinite_items(
            focal, contrast, infinite
        )
    pvalue = special.chdtrc(1, statistic)
    status = _status(cells, focal, studied, contrast, estimate)
    points = np.where(np.isnan(estimate), np.nan, _expected_score_gains(cells, focal, contrast))
    columns: dict[str, Floats | Texts] = {"expected_score": points}
    return ContrastTests(estimate, se, statistic, pvalue, low, high, least, status, columns)


def single_group_tests(statistic: Floats, pvalue: Floats) -> JointTests:
    """With one focal group, its own tests are the joint ones."""
    return JointTests(statistic, np.where(np.isnan(statistic), np.nan, 1.0), pvalue)


def joint_tests(
    ratios: LikelihoodRatios, by_group: list[ItemContrasts], estimate: Floats, own: Floats
) -> JointTests:
    """Test each item or bundle in all the focal groups that have an `estimate` for it.

    Groups that make up the whole pool are tested for being alike. Without a refit, the groups with
    an infinite estimate add their `own` statistics, as their errors have little else in common.
    """
    cells, (n_focal, n_studied) = ratios.cells, estimate.shape
    rows = Combinations.stacked([one.rows for one in by_group])
    position = np.arange(estimate.size).reshape(n_focal, n_studied).T
    known, finite = ~np.isnan(estimate.T), np.isfinite(estimate.T)
    sets = [own_rows[chosen] for own_rows, chosen in zip(position, finite, strict=True)]
    covariances = rows.covariances(cells.fit.estimates.covariance, sets)
    alike = cells.study.pooled & (cells.study.answered[0] == 0).all()
    statistic, df = np.full(n_studied, np.nan), known.sum(axis=1) - int(alike)
    for k in np.flatnonzero(df > 0):
        values, covariance, infinite = estimate[finite[k], k], covariances[k], known[k] & ~finite[k]
        if infinite.any() and ratios.by_refits and not (cells.models.sampled or cells.study.pooled):
            statistic[k] = ratios.joint(rows[position[k, known[k]]].toarray())
        elif len(values):
            if alike:
                values, covariance = np.diff(values), np.diff(np.diff(covariance), axis=0)
            wald = quadratic_form(values, covariance) if len(values) else 0.0
            statistic[k] = wald + own[infinite, k].sum()
    shown = np.where(np.isnan(statistic), np.nan, df)
    return JointTests(statistic, shown, special.chdtrc(shown, statistic))


def _expected_score_gains(cells: CellModel, focal: int, contrast: ItemContrasts) -> Floats:
    """Return the focal group's expected score minus that without DIF, (studied,).

    Without DIF, an item has the reference group's curve moved by the gap that the anchor shows.
    A bundle's value is the sum over its items.
    """
    nodes, weights = cells.abilities[focal + 1].quadrature()
    own = cells.curves[focal + 1].select(contrast.items)
    fair = cells.reference_curves(focal).select(contrast.items).shifted(contrast.gaps)
    gains = (own.expected(nodes) - fair.expected(nodes)) @ weights
    points = gains * cells.study.step_points[contrast.items]
    return sum_by(contrast.studied, points, len(contrast.compares))


def _least(statistic: float, alpha: float) -> float:
    """Return a size that is significantly exceeded, given the test of a moderate one."""
    return _PAST_MODERATE if special.ndtr(-np.sqrt(statistic)) < alpha else 0.0


def _ratio(cells: CellModel, matrix: Floats, value: float = 0.0) -> float:
    """Refit with the contrasts (n, coefficients) at `value`; NaN if that does not converge."""
    with suppress(NotIdentifiedError):
        rows = matrix[:, ~cells.model.estimates.aliased]
        return cells.model.lr_test((rows, np.full(len(rows), value))).statistic
    return np.nan


def _profile(cells: CellModel, matrix: Floats, alpha: float) -> Floats:
    with suppress(NotIdentifiedError):
        row = matrix[:, ~cells.model.estimates.aliased]
        table = cells.model.contrast(row, alpha, method="profile")
        return table[["ci_low", "ci_high"]].to_numpy()[0]
    return np.full(2, np.nan)


def _status(
    cells: CellModel, focal: int, studied: Studied, contrast: ItemContrasts, estimate: Floats
) -> Texts:
    limits = cells.limits[focal]
    n_used = contrast.total(np.ones(len(limits)))

    def holds(items: Bools) -> Bools:
        return studied.count(items) > 0

    infinite = "one group all gave the same answer"
    return first_reason(
        {
            "everyone gave the same answer": ~holds(~np.isnan(limits)),
            "no linked anchor item has a finite estimate": n_used == 0,
            "is the anchor": ~contrast.compares,
            "not identified": np.isnan(estimate),
            f"{infinite}; no test under weights or clusters": np.isinf(estimate)
            & cells.models.sampled,
            infinite: np.isinf(estimate),
            f"{infinite}, {FROM_PRIOR}": holds(
                np.isinf((cells.rasch or cells).limits[focal]) & cells.finite[focal]
            ),
            "without its items that are infinite or not linked": n_used
            < studied.count(~np.isnan(limits)),
        }
    )
