"""Estimates, tests and grades of the contrasts."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from scipy import special

from eirm.arrays import Bools, Floats
from eirm.differential.grades import ETS_CUTS
from eirm.differential.interface import JointTests, Studied, first_reason
from eirm.differential.methods.explanatory.cells import CellModel, attempt
from eirm.differential.methods.explanatory.contrasts import ItemContrasts
from eirm.differential.methods.explanatory.expected_score import score_differences
from eirm.errors import NotIdentifiedError
from eirm.inference.estimates import quadratic_form

#: Grade C needs only to know that this size is exceeded, which takes one refit and no search.
_PAST_MODERATE = np.nextafter(ETS_CUTS[0], 1)


class LikelihoodRatios:
    """Likelihood-ratio tests and profile intervals, each made once however many stages ask.

    A focal group's own contrasts are refitted on it and the reference alone, as other groups
    bear on them only through a shared variance or covariate.
    """

    def __init__(self, cells: CellModel) -> None:
        self.cells = cells
        self._pairs: dict[int, CellModel | None] = {}
        self._known: dict[tuple[Any, ...], Any] = {}

    def finite(self, focal: int, weights: Floats) -> float:
        """Test a contrast (items,) in the whole model, or in the pair's if that is the same."""
        models = self.cells.models
        if models.shares_variance or models.covariates:
            return self.joint(weights[None] @ self.cells.differences[focal])
        return self._once(("finite", focal), weights, lambda: _ratio(*self._row(focal, weights)))

    def infinite(self, focal: int, weights: Floats, sign: float) -> tuple[float, ...]:
        """Return the statistic, the interval, and a size that is significantly exceeded."""

        def compute() -> tuple[float, ...]:
            (cells, row), alpha = self._row(focal, weights), self.cells.study.alpha
            statistic, least = _ratio(cells, row), 0.0
            if special.chdtrc(1, statistic) < alpha:
                beyond = np.sqrt(_ratio(cells, row, sign * _PAST_MODERATE))
                least = _PAST_MODERATE if special.ndtr(-beyond) < alpha else 0.0
            return statistic, *_profile(cells, row, alpha), least

        return self._once(("infinite", focal), weights, compute)

    def joint(self, matrix: Floats) -> float:
        """Test sums of coefficients (n, columns) together, in the whole model."""
        return self._once(("joint",), matrix, lambda: _ratio(self.cells, matrix))

    def _once(self, kind: tuple[Any, ...], weights: Floats, compute: Callable[[], Any]) -> Any:
        key = (*kind, weights.tobytes())
        if key not in self._known:
            self._known[key] = compute()
        return self._known[key]

    def _row(self, focal: int, weights: Floats) -> tuple[CellModel, Floats]:
        if focal not in self._pairs and self.cells.study.n_focal > 1:
            self._pairs[focal] = attempt(self.cells.models.pair(focal))
        # A score that neither of the two reached would put the pair's steps on another scale.
        pair, steps = self._pairs.get(focal), self.cells.steps[:, [0, focal + 1]]
        if pair and np.array_equal((pair.steps >= 0).sum(axis=0), (steps >= 0).sum(axis=0)):
            return pair, weights[None] @ pair.differences[0]
        return self.cells, weights[None] @ self.cells.differences[focal]


def wald_rows(
    ratios: LikelihoodRatios, focal: int, studied: Studied, found: ItemContrasts
) -> dict[str, Any]:
    """Estimate and test one focal group's contrasts; each value is (studied,).

    An infinite estimate gets a likelihood-ratio test and a profile interval in place of Wald's.
    """
    cells = ratios.cells
    estimate, se = cells.combine(found.weights @ cells.differences[focal])
    statistic = (estimate / np.where(se > 0, se, np.nan)) ** 2
    low, high, least = np.full((3, len(estimate)), np.nan)
    for k in () if cells.models.sampled else np.flatnonzero(np.isinf(estimate)):
        tested = ratios.infinite(focal, found.weights[k], np.sign(estimate[k]))
        statistic[k], low[k], high[k], least[k] = tested
    return {
        "estimate": estimate,
        "se": se,
        "statistic": statistic,
        "pvalue": special.chdtrc(1, statistic),
        "low": low,
        "high": high,
        "least": least,
        "score": np.where(np.isnan(estimate), np.nan, score_differences(cells, focal, found)),
        "status": _status(cells, focal, studied, found, estimate),
    }


def joint_tests(
    ratios: LikelihoodRatios, found: list[ItemContrasts], estimate: Floats
) -> JointTests:
    """Test each item or bundle in all the focal groups that have an `estimate` for it."""
    cells = ratios.cells
    pairs = zip(found, cells.differences, strict=True)
    matrices = np.stack([one.weights @ rows for one, rows in pairs], axis=1)
    covariance, known = cells.model.estimates.covariance, ~np.isnan(estimate.T)
    spread = (matrices.reshape(-1, len(covariance)) @ covariance).reshape(matrices.shape)
    statistic = np.full(len(matrices), np.nan)
    for k in np.flatnonzero(known.any(axis=1)):
        values, matrix = estimate[known[k], k], matrices[k, known[k]]
        if np.isfinite(values).all():
            statistic[k] = quadratic_form(values, spread[k, known[k]] @ matrix.T)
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
    cells: CellModel, focal: int, studied: Studied, found: ItemContrasts, estimate: Floats
) -> Any:
    limits, members = cells.limits[focal], studied.members

    def some(items: Bools) -> Any:
        return (members & items).any(axis=1)

    infinite = "one group all gave the same answer"
    return first_reason(
        {
            "everyone gave the same answer": ~some(~np.isnan(limits)),
            "no linked anchor item has a finite estimate": ~found.used.any(axis=1),
            "is the anchor": ~found.weights.any(axis=1),
            "not identified": np.isnan(estimate),
            f"{infinite}; no test under weights or clusters": np.isinf(estimate)
            & cells.models.sampled,
            infinite: np.isinf(estimate),
            "without its items that are infinite or not linked": some(
                ~np.isnan(limits) & ~found.used
            ),
        }
    )
