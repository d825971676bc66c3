"""Variances and correlations of the random effects, with errors and intervals."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from eirm.arrays import Bools, Floats
from eirm.estimation.fit import Fit
from eirm.estimation.profile import profile_interval
from eirm.estimation.variance_profile import variance_interval
from eirm.inference.estimates import normal_quantile
from eirm.model.extended.fixed import variance_label
from eirm.results.fitted import FittedModel, VarianceComponent

COLUMNS = ["grp", "var1", "var2", "vcov", "sdcor", "se", "ci_low", "ci_high", "status"]


def variance_table(model: FittedModel, alpha: float) -> pd.DataFrame:
    """Return a row for each SD and then each correlation of each grouping factor."""
    z, rows = normal_quantile(alpha), []
    # A preset's SDs are among its coefficients, and its random effect is only their unit.
    for component in () if model.spec.preset else model.variances.values():
        structure, columns, identified = (
            component.structure,
            component.columns,
            component.identified,
        )
        sigma, slopes = _covariance(component)
        spread = model.covariance[np.ix_(component.positions, component.positions)]
        for i, j in _entries(structure.modelled):
            names = component.name, columns[i], columns[j] if i != j else None
            if model.held.has_variance(component.name, i, j):
                entry = _entry(sigma, slopes, 0 * spread, i, j, z)
                rows.append((*names, *entry[:2], *[np.nan] * 3, "fixed"))
            elif identified[i, j]:
                rows.append((*names, *_entry(sigma, slopes, spread, i, j, z)))
            else:
                rows.append((*names, *[np.nan] * 5, "not identified"))
    return pd.DataFrame(rows, columns=COLUMNS)


def profiled_variance_table(model: FittedModel, fit: Fit, alpha: float) -> pd.DataFrame:
    """Return `variance_table` with profile-likelihood intervals."""
    table, z = variance_table(model, alpha), normal_quantile(alpha)
    entries = [
        (component, i, j)
        for component in model.variances.values()
        for i, j in _entries(component.structure.modelled)
    ]
    may_be_zero: set[tuple[str, int]] = set()
    for row, (component, i, j) in enumerate(entries):
        value, se, status = table.loc[row, ["sdcor", "se", "status"]]
        if np.isnan(value) or status == "fixed":
            continue
        if may_be_zero & {(component.name, i), (component.name, j)}:
            ends = -1.0, 1.0  # with an SD of zero, every correlation fits alike
        else:
            # At a boundary there is no error. An SD's unit is then that of its covariate.
            unit = float(np.linalg.norm(component.transform[i])) if i == j else 1.0
            guess = min(se, unit) if se > 0 else unit / 4
            ends = variance_interval(fit, component.name, (i, j), value, guess, z)
        if i == j and ends[0] == 0:
            may_be_zero.add((component.name, i))
        table.loc[row, ["ci_low", "ci_high"]] = ends
        if np.isnan(ends).any():
            table.loc[row, "status"] = "the profile did not converge"
    return table


def group_sd_table(model: FittedModel, fit: Fit | None, alpha: float) -> pd.DataFrame:
    """Return `variance_table` for the groups of `fit_irt`; with a `fit`, by the profile."""
    assert model.spec.preset is not None
    preset, estimates, z = model.spec.preset, model.estimates, normal_quantile(alpha)
    rows: list[tuple[object, ...]] = []
    for group in preset.groups:
        row = 1.0 * (estimates.labels == f"sd[{group}]")
        names = model.roles.person, str(group) if preset.group_by else "Intercept", None
        if not row.any():
            rows.append((*names, 1.0, 1.0, np.nan, np.nan, np.nan, "fixed"))
            continue
        (sd,), ((variance,),) = estimates.combine(row[None])
        se = np.sqrt(variance)
        if fit is None:
            with np.errstate(over="ignore"):
                ends = sd * np.exp(np.array([-z, z]) * se / sd)
        else:
            ends = np.maximum(profile_interval(fit, row, alpha), 0)
        rows.append((*names, sd**2, sd, se, *ends, "ok" if se > 0 else "zero"))
    return pd.DataFrame(rows, columns=COLUMNS)


def variance_labels(table: pd.DataFrame) -> list[str]:
    """Name the rows of a `variance_table`, as in "sd(Intercept|id)"."""
    return [
        variance_label("sd", name, first)
        if pd.isna(second)
        else variance_label("cor", name, first, second)
        for name, first, second in zip(table["grp"], table["var1"], table["var2"], strict=True)
    ]


def _covariance(component: VarianceComponent) -> tuple[Floats, Floats]:
    """Return the effects' covariance, and its derivatives (entries of theta, effects, effects)."""
    structure, factor = component.structure, component.factor
    half = component.transform.T[structure.rows, :, None] * factor.T[structure.columns, None, :]
    return factor @ factor.T, half + half.transpose(0, 2, 1)


def _entries(modelled: Bools) -> Iterator[tuple[int, int]]:
    yield from ((k, k) for k in range(len(modelled)))
    yield from zip(*np.nonzero(np.triu(modelled, 1)), strict=True)


def _entry(sigma: Floats, slopes: Floats, spread: Floats, i: int, j: int, z: float) -> tuple:
    """Apply the delta method, with the interval on the log scale or Fisher's z."""
    sd_i, sd_j = np.sqrt(sigma[i, i]), np.sqrt(sigma[j, j])
    if sd_i * sd_j == 0:
        value, status = (0.0, "zero") if i == j else (np.nan, "undefined: a variance is zero")
        return 0.0, value, np.nan, np.nan, np.nan, status
    relative = slopes[:, i, i] / (2 * sd_i**2), slopes[:, j, j] / (2 * sd_j**2)
    if i == j:
        log_se = np.sqrt(relative[0] @ spread @ relative[0])
        with np.errstate(over="ignore"):
            return sigma[i, i], sd_i, sd_i * log_se, *sd_i * np.exp([-z * log_se, z * log_se]), "ok"
    correlation = sigma[i, j] / (sd_i * sd_j)
    if abs(correlation) > 1 - 1e-10:
        return sigma[i, j], np.sign(correlation), np.nan, np.nan, np.nan, "perfect correlation"
    slope = slopes[:, i, j] / (sd_i * sd_j) - correlation * sum(relative)
    se = np.sqrt(slope @ spread @ slope)
    ends = np.tanh(np.arctanh(correlation) + np.array([-z, z]) * se / (1 - correlation**2))
    return sigma[i, j], correlation, se, *ends, "ok"
