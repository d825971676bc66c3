"""DIF explained by item properties, with residual DIF between items.

The items' differences d, with sampling covariance V, are regressed on the properties:
d ~ N(X b, V + tau^2 I). tau is estimated by restricted maximum likelihood.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import linalg, special

from eirm.arrays import Bools, Floats
from eirm.differential.anchoring.robust import own_variances
from eirm.differential.bundles import Bundles
from eirm.differential.methods.explanatory.cells import CellModel
from eirm.differential.study import as_list
from eirm.display import Section, Summarized, Summary
from eirm.errors import DataError, NotIdentifiedError, check_choice, listing
from eirm.immutable import protect_fields
from eirm.numerics.rank import independent_columns


class ResidualDIF(NamedTuple):
    """The residual variance, its degrees of freedom, and the likelihood ratio against zero."""

    variance: float
    df: int
    statistic: float


@protect_fields
@dataclass(frozen=True, eq=False, repr=False)
class Explanation(Summarized):
    """DIF explained by item properties.

    Attributes
    ----------
    table
        A row per focal group and term, with a t test. A positive estimate favours the focal group.
    variance
        A row per focal group: the SD of DIF between items in all (``sd_total``) and given the
        properties (``sd_residual``), the ``share_explained`` of its variance, and a test that no
        residual DIF is left.
    residuals
        A row per focal group and item: its predicted residual DIF, shrunk towards zero.

    Examples
    --------
    >>> import eirm
    >>> exam = eirm.simulate(500, 8, bundles=2, seed=1)
    >>> explained = eirm.dif(exam, "group", reference="reference").explain("bundle")
    >>> len(explained.residuals)
    8
    """

    table: pd.DataFrame
    variance: pd.DataFrame
    residuals: pd.DataFrame

    def summary(self) -> Summary:
        """Lay out the effects and the variances.

        Returns
        -------
        Summary

        Examples
        --------
        >>> import eirm
        >>> exam = eirm.simulate(500, 8, bundles=2, seed=1)
        >>> explained = eirm.dif(exam, "group", reference="reference").explain("bundle")
        >>> explained.summary().title
        'DIF explained by item properties'
        """
        effects = Section("Effects, in logits", table=self.table.set_index(["focal", "term"]))
        spread = Section("DIF between items", table=self.variance)
        return Summary("DIF explained by item properties", (effects, spread))


def explain(
    cells: CellModel, properties: str | Sequence[str], bundles: Bundles | None
) -> Explanation:
    """Regress the items' DIF on item properties and bundles; see `DIFResult.explain`."""
    study = cells.study
    terms = _terms(cells, as_list(properties), bundles)
    parts = [_regress(cells, focal, terms) for focal in range(study.n_focal)]
    effects, variances, residuals = zip(*parts, strict=True)

    def stacked(frames: Sequence[pd.DataFrame]) -> pd.DataFrame:
        return pd.concat(frames, keys=study.groups[1:], names=["focal"]).reset_index()

    variance = pd.DataFrame(variances, study.groups[1:].rename("focal"))
    return Explanation(stacked(effects), variance, stacked(residuals))


def residual_dif(cells: CellModel, focal: int, items: Bools, columns: Floats) -> ResidualDIF:
    """Estimate the DIF between finite `items` that `columns` (chosen items, terms) leave."""
    differences, covariance = _moments(cells, focal, items)
    # REML is the likelihood of the contrasts that are orthogonal to the design.
    basis = linalg.null_space(np.hstack([cells.set_columns(focal, items), columns]).T)
    if not basis.size:
        return ResidualDIF(np.nan, 0, np.nan)
    variances, axes = np.linalg.eigh(basis.T @ covariance @ basis)
    squares = (differences @ basis @ axes) ** 2

    def deviance(tau: Floats | float) -> Floats:
        total = variances + np.square(tau)[..., None]
        return (np.log(total) + squares / total).sum(axis=-1)

    # The deviance can have two minima, so a grid is refined; its first point is exactly zero.
    grid = np.linspace(0, np.sqrt(squares.max()), 101)
    for _ in range(5):
        best = int(deviance(grid).argmin())
        tau, grid = grid[best], np.linspace(grid[max(best - 1, 0)], grid[min(best + 1, 100)], 101)
    statistic = float(deviance(0.0) - deviance(tau))
    if statistic <= 1e-10:
        return ResidualDIF(0.0, len(squares), 0.0)
    return ResidualDIF(tau**2, len(squares), statistic)


def t_test(estimate: Floats, se: Floats, df: float, alpha: float) -> dict[str, Floats]:
    """Return the p-values and intervals by Student's t."""
    margin = special.stdtrit(df, 1 - alpha / 2) * se
    pvalue = 2 * special.stdtr(df, -np.abs(estimate / se))
    return {"ci_low": estimate - margin, "ci_high": estimate + margin, "pvalue": pvalue}


def _moments(cells: CellModel, focal: int, items: Bools) -> tuple[Floats, Floats]:
    cells.check_whole("Residual DIF", int(items.sum()))
    differences, factored = cells.moments(focal, items)
    covariance = np.asarray(factored)
    # Few clusters make a sandwich too noisy, or singular, to invert.
    clustered = cells.study.design.units is not None and len(covariance) > 1
    return differences, np.diag(own_variances(covariance)) if clustered else covariance


def _terms(cells: CellModel, properties: list[str], bundles: Bundles | None) -> pd.DataFrame:
    """Code the properties and bundles as numbers, (items, terms)."""
    responses = cells.study.responses
    table, columns = responses.item_properties, {}
    for name in properties:
        check_choice("item property", name, table.columns)
        if (missing := table[name].isna()).any():
            raise DataError(
                f"The items {listing(table.index[missing])} have no {name!r}. Fill it in, or "
                "select the other items."
            )
        if pd.api.types.is_numeric_dtype(table[name]):
            columns[name] = table[name].to_numpy(float)
        else:
            levels = [level for level in responses.bundles(name).items() if level[1]][1:]
            columns |= {f"{name}[{level}]": table.index.isin(items) for level, items in levels}
    if bundles is not None:
        for name, items in responses.bundles(bundles).items():
            columns[name] = table.index.isin(items)
    return pd.DataFrame(columns, table.index, dtype=float).rename_axis(columns="term")


def _regress(
    cells: CellModel, focal: int, terms: pd.DataFrame
) -> tuple[pd.DataFrame, dict[str, float], pd.DataFrame]:
    items = cells.finite[focal]
    columns, sets = terms.to_numpy()[items], cells.set_columns(focal, items)
    residual = residual_dif(cells, focal, items, columns)
    if not residual.df:
        raise NotIdentifiedError(
            f"{items.sum()} items with finite DIF leave no spread to test {columns.shape[1]} "
            "terms against. Use fewer properties."
        )
    x = np.hstack([sets, columns - columns.mean(axis=0)])
    kept = independent_columns(x.T @ x)[0]
    differences, covariance = _moments(cells, focal, items)
    total = covariance + residual.variance * np.eye(len(x))
    weighted = linalg.solve(total, x[:, kept], assume_a="sym")
    projection = linalg.solve(x[:, kept].T @ weighted, weighted.T, assume_a="sym")
    sampling = np.asarray(cells.moments(focal, items)[1]) + residual.variance * np.eye(len(x))
    estimate, se = np.full((2, len(kept)), np.nan)
    estimate[kept] = projection @ differences
    se[kept] = np.sqrt((projection @ sampling * projection).sum(axis=1))
    residuals = differences - x[:, kept] @ estimate[kept]
    effects = {"estimate": estimate, "se": se, "t": estimate / se, "df": residual.df}
    effects |= t_test(estimate, se, residual.df, cells.study.alpha)
    table = pd.DataFrame(effects | {"status": np.where(kept, "ok", "spanned by earlier terms")})
    shrunk = residual.variance * linalg.solve(total, residuals, assume_a="sym")
    return (
        table.iloc[sets.shape[1] :].set_axis(terms.columns),
        _variances(residual_dif(cells, focal, items, columns[:, :0]), residual),
        pd.DataFrame({"residual": shrunk}, terms.index[items]),
    )


def _variances(total: ResidualDIF, residual: ResidualDIF) -> dict[str, float]:
    share = max(1 - residual.variance / total.variance, 0) if total.variance else np.nan
    return {
        "sd_total": np.sqrt(total.variance),
        "sd_residual": np.sqrt(residual.variance),
        "share_explained": share,
        "statistic": residual.statistic,
        "pvalue": special.chdtrc(1, residual.statistic) / 2 if residual.variance else 1.0,
    }
