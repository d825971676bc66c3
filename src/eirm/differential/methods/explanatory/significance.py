"""Estimates, tests and grades of the contrasts."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from scipy import special

from eirm.arrays import Bools, Floats
from eirm.differential.grades import ETS_CUTS
from eirm.differential.interface import JointTests, Studied, Texts, first_reason
from eirm.differential.methods.explanatory.cells import CellModel, attempt
from eirm.differential.methods.explanatory.contrasts import ItemContrasts
from eirm.differential.methods.explanatory.expected_score import score_differences
from eirm.differential.methods.explanatory.slopes.guessed_items import (
    score_gap_statistics,
    skewed_interval,
)
from eirm.errors import NotIdentifiedError
from eirm.inference.estimates import normal_quantile, quadratic_form

#: Grade C needs only to know that this size is exceeded, which takes one refit and no search.
_PAST_MODERATE = np.nextafter(ETS_CUTS[0], 1)


class LikelihoodRatios:
    """Likelihood-ratio tests and profile intervals, each made once however many stages ask.

    A focal group's own contrasts are refitted on it and the reference alone, as other groups
    bear on them only through a shared variance, covariate or slope.
    """

    def __init__(self, cells: CellModel) -> None:
        self.cells = cells
        self._pairs: dict[int, CellModel | None] = {}
        self._finite: dict[tuple[int, bytes], float] = {}
        self._infinite: dict[tuple[int, bytes], tuple[float, ...]] = {}
        self._joint: dict[bytes, float] = {}

    def finite(self, focal: int, contrast: ItemContrasts, k: int) -> float:
        """Test the k-th contrast in the whole model, or in the pair's if that is the same."""
        models = self.cells.models
        if models.shares_variance or models.covariates or models.slopes:
            return self.joint(contrast.rows[[k]])
        key = focal, contrast.weights[k].tobytes()
        if key not in self._finite:
            self._finite[key] = _ratio(*self._row(focal, contrast, k))
        return self._finite[key]

    def infinite(
        self, focal: int, contrast: ItemContrasts, k: int, sign: float
    ) -> tuple[float, ...]:
        """Return the statistic, the interval, and a size that is significantly exceeded."""
        key = focal, contrast.weights[k].tobytes()
        if key not in self._infinite:
            cells, row = self._row(focal, contrast, k)
            statistic, least, alpha = _ratio(cells, row), 0.0, cells.study.alpha
            if special.chdtrc(1, statistic) < alpha:
                z = np.sqrt(_ratio(cells, row, sign * _PAST_MODERATE))
                least = _PAST_MODERATE if special.ndtr(-z) < alpha else 0.0
            self._infinite[key] = (statistic, *_profile(cells, row, alpha), least)
        return self._infinite[key]

    def joint(self, matrix: Floats) -> float:
        """Test sums of coefficients (n, columns) together, in the whole model."""
        key = matrix.tobytes()
        if key not in self._joint:
            self._joint[key] = _ratio(self.cells, matrix)
        return self._joint[key]

    def _row(self, focal: int, contrast: ItemContrasts, k: int) -> tuple[CellModel, Floats]:
        if self.cells.has_slopes:
            return self.cells, contrast.rows[[k]]
        if focal not in self._pairs and self.cells.study.n_focal > 1:
            self._pairs[focal] = attempt(self.cells.models.pair(focal))
        # A score that neither of the two reached would put the pair's steps on another scale.
        pair, steps = self._pairs.get(focal), self.cells.steps[:, [0, focal + 1]]
        if pair and np.array_equal((pair.steps >= 0).sum(axis=0), (steps >= 0).sum(axis=0)):
            return pair, contrast.weights[[k]] @ pair.differences[0]
        return self.cells, contrast.rows[[k]]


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
    estimate, se = cells.combine(contrast.rows)
    statistic = (estimate / np.where(se > 0, se, np.nan)) ** 2
    low, high, least = np.full((3, len(estimate)), np.nan)
    if studied.kind == "item":
        items = np.flatnonzero((cells.curves[0].guessing > 0) & (se > 0))
        if len(items):
            dif, rows, gaps = estimate[items], contrast.rows[items], contrast.gaps[items, items]
            statistic[items] = score_gap_statistics(cells, focal, items, dif, rows, gaps)
            z = normal_quantile(cells.study.alpha)
            low[items], high[items] = skewed_interval(dif, se[items], statistic[items], z)
    if not cells.models.sampled:
        for k in np.flatnonzero(np.isinf(estimate)):
            tested = ratios.infinite(focal, contrast, int(k), np.sign(estimate[k]))
            statistic[k], low[k], high[k], least[k] = tested
    pvalue = special.chdtrc(1, statistic)
    status = _status(cells, focal, studied, contrast, estimate)
    points = np.where(np.isnan(estimate), np.nan, score_differences(cells, focal, contrast))
    columns: dict[str, Floats | Texts] = {"expected_score": points}
    return ContrastTests(estimate, se, statistic, pvalue, low, high, least, status, columns)


def single_group_tests(statistic: Floats, pvalue: Floats) -> JointTests:
    """With one focal group, its own tests are the joint ones."""
    return JointTests(statistic, np.where(np.isnan(statistic), np.nan, 1.0), pvalue)


def joint_tests(
    ratios: LikelihoodRatios, by_group: list[ItemContrasts], estimate: Floats
) -> JointTests:
    """Test each item or bundle in all the focal groups that have an `estimate` for it."""
    cells = ratios.cells
    matrices = np.stack([one.rows for one in by_group], axis=1)
    covariance, known = cells.model.estimates.covariance, ~np.isnan(estimate.T)
    products = (matrices.reshape(-1, len(covariance)) @ covariance).reshape(matrices.shape)
    statistic = np.full(len(matrices), np.nan)
    for k in np.flatnonzero(known.any(axis=1)):
        values, matrix = estimate[known[k], k], matrices[k, known[k]]
        if np.isfinite(values).all():
            statistic[k] = quadratic_form(values, products[k, known[k]] @ matrix.T)
        elif not cells.models.sampled:
            statistic[k] = ratios.joint(matrix)
    df = np.where(np.isnan(statistic), np.nan, known.sum(axis=1))
    return JointTests(statistic, df, special.chdtrc(df, statistic))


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

    def holds(items: Bools) -> Bools:
        return np.count_nonzero(studied.members & items, axis=1) > 0

    infinite = "one group all gave the same answer"
    return first_reason(
        {
            "everyone gave the same answer": ~holds(~np.isnan(limits)),
            "no linked anchor item has a finite estimate": ~contrast.used.any(axis=1),
            "is the anchor": ~contrast.weights.any(axis=1),
            "not identified": np.isnan(estimate),
            f"{infinite}; no test under weights or clusters": np.isinf(estimate)
            & cells.models.sampled,
            infinite: np.isinf(estimate),
            f"{infinite}, so the size rests on a prior": holds(
                np.isinf((cells.rasch or cells).limits[focal]) & cells.finite[focal]
            ),
            "without its items that are infinite or not linked": holds(
                ~np.isnan(limits) & ~contrast.used
            ),
        }
    )
