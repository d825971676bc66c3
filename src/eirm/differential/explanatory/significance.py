"""Estimates, tests and grades of the contrasts."""

from contextlib import suppress
from typing import Any

import numpy as np
from scipy import special

from eirm.arrays import Bools, Floats
from eirm.differential.explanatory.cells import Cells
from eirm.differential.explanatory.contrasts import Contrasts
from eirm.differential.explanatory.effects import score_differences
from eirm.differential.method import JointTests, Studied, first_reason
from eirm.errors import NotIdentifiedError
from eirm.inference.estimates import quadratic_form


def wald_rows(cells: Cells, focal: int, studied: Studied, found: Contrasts) -> dict[str, Any]:
    """Estimate and test one focal group's contrasts; each value is (studied,).

    An infinite estimate gets a likelihood-ratio test and a profile interval in place of Wald's.
    """
    matrix = found.weights @ cells.differences[focal]
    estimate, se = cells.combine(matrix)
    statistic = (estimate / np.where(se > 0, se, np.nan)) ** 2
    low, high, least = np.full((3, len(estimate)), np.nan)
    alpha = cells.study.alpha
    for k in () if cells.models.sampled else np.flatnonzero(np.isinf(estimate)):
        statistic[k] = likelihood_ratio(cells, matrix[[k]])
        low[k], high[k] = _profile(cells, matrix[[k]], alpha)
        if special.chdtrc(1, statistic[k]) < alpha < 0.5:
            least[k] = np.abs(_profile(cells, matrix[[k]], 2 * alpha)).min()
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


def likelihood_ratio(cells: Cells, matrix: Floats) -> float:
    """Refit with the contrasts (n, coefficients) at zero; NaN if that does not converge."""
    with suppress(NotIdentifiedError):
        return cells.model.lr_test(matrix[:, ~cells.model.estimates.aliased]).statistic
    return np.nan


def joint_tests(cells: Cells, found: list[Contrasts], estimate: Floats) -> JointTests:
    """Test each item or bundle in all the focal groups that have an `estimate` for it."""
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
            statistic[k] = likelihood_ratio(cells, matrix)
    df = np.where(np.isnan(statistic), np.nan, known.sum(axis=1))
    return JointTests(statistic, df, special.chdtrc(df, statistic))


def _profile(cells: Cells, matrix: Floats, alpha: float) -> Floats:
    with suppress(NotIdentifiedError):
        row = matrix[:, ~cells.model.estimates.aliased]
        table = cells.model.contrast(row, alpha, method="profile")
        return table[["ci_low", "ci_high"]].to_numpy()[0]
    return np.full(2, np.nan)


def _status(cells: Cells, focal: int, studied: Studied, found: Contrasts, estimate: Floats) -> Any:
    limits, members = cells.limits[focal], studied.members

    def some(items: Bools) -> Any:
        return (members & items).any(axis=1)

    infinite = "one group all gave the same answer"
    return first_reason(
        {
            "did not converge": np.array(not cells.model.converged),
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
