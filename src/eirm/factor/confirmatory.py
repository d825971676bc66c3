"""`cfa`: the one-factor model and its fit indices."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from eirm.display import Section, Summarized, Summary
from eirm.errors import explaining_lack_of_memory, listing
from eirm.factor.estimates import PolychoricEstimates, estimate_polychorics
from eirm.factor.traces import most_persons
from eirm.factor.wlsmv import OneFactorSolution, fit_one_factor, rmsea, rmsea_interval
from eirm.immutable import protect_fields
from eirm.inference.hypothesis import HypothesisTest
from eirm.numerics.threads import single_thread
from eirm.responses import Responses


@protect_fields
@dataclass(frozen=True, eq=False, repr=False)
class FactorFit(Summarized):
    """A one-factor model fitted by WLSMV.

    Attributes
    ----------
    test
        The scaled and shifted chi-square test, also given as `chi2`, `df` and `pvalue`.
    cfi
        The comparative fit index. Like the other indices, it is NaN where `notes` gives a reason.
    tli
        The Tucker-Lewis index.
    rmsea
        The root mean square error of approximation.
    rmsea_interval
        Its 90% interval.
    srmr
        The standardized root mean square residual.
    loadings
        Indexed by item: `loading`, `se`, and `status`: "ok", "negative loading", "Heywood case",
        or why the item was left out.
    pairs
        A row per pair of items: `first`, `second`, `n`, `correlation`, `residual`, `status`.
    n_persons
        Persons with a response.
    notes
        Sentences that name what was left out or deserves a look.

    Examples
    --------
    >>> import eirm
    >>> exam = eirm.simulate(500, 10, seed=1)
    >>> result = eirm.cfa(exam)
    >>> result.df, result.loadings["status"].unique().tolist()
    (35, ['ok'])
    """

    test: HypothesisTest
    cfi: float
    tli: float
    rmsea: float
    rmsea_interval: tuple[float, float]
    srmr: float
    loadings: pd.DataFrame
    pairs: pd.DataFrame
    n_persons: int
    notes: tuple[str, ...]

    @property
    def chi2(self) -> float:
        """The scaled and shifted test statistic."""
        return self.test.statistic

    @property
    def df(self) -> int:
        """Correlations less loadings."""
        return int(self.test.df)

    @property
    def pvalue(self) -> float:
        """The p-value for exact fit."""
        return self.test.pvalue

    @property
    def table(self) -> pd.DataFrame:
        """The fit in one row, to be stacked with other tests'."""
        low, high = self.rmsea_interval
        row = {"n": self.n_persons, "chi2": self.chi2, "df": self.df, "pvalue": self.pvalue}
        row |= {"chi2_per_df": self.chi2 / self.df if self.df else np.nan}
        row |= {"cfi": self.cfi, "tli": self.tli, "rmsea": self.rmsea}
        row |= {"rmsea_low": low, "rmsea_high": high, "srmr": self.srmr}
        return pd.DataFrame(row, index=["one factor"])

    def summary(self) -> Summary:
        """Return the fit, the loadings and the largest residual correlations.

        Returns
        -------
        Summary
            Prints as text, and shows as tables in a notebook.

        Examples
        --------
        >>> import eirm
        >>> exam = eirm.simulate(500, 10, seed=1)
        >>> print(eirm.cfa(exam).summary())
        One-factor model of the polychoric correlations (WLSMV)
        ...
        """
        largest = self.pairs.loc[self.pairs["residual"].abs().dropna().nlargest(5).index]
        return Summary(
            "One-factor model of the polychoric correlations (WLSMV)",
            (
                Section("Fit", table=self.table, notes=self.notes),
                Section("Loadings", table=self.loadings),
                Section("Largest residuals", table=largest.set_index(["first", "second"])),
            ),
        )


@explaining_lack_of_memory()
@single_thread()
def cfa(responses: Responses, *, corrected: bool = True) -> FactorFit:
    """Fit one factor to the items' tetrachoric or polychoric correlations by WLSMV.

    The loadings minimize sum((r_ij - l_i l_j)^2 / var(r_ij)) over the pairs of items that persons
    answered together. The errors are sandwich estimates, and the statistic is scaled and shifted
    to the mean and variance of its chi-square, as in lavaan with ``ordered = TRUE``.

    Parameters
    ----------
    responses
        Dichotomous or polytomous, with or without missing responses.
    corrected
        Whether to remove the upward bias that missing responses give the statistic. False gives
        lavaan's figure for ``missing = "pairwise"``. With complete data the two are equal.

    Returns
    -------
    FactorFit
        The test, the fit indices, the loadings and the residual correlations.

    Raises
    ------
    NotIdentifiedError
        If fewer than three items vary, or the correlations do not determine the loadings.
    TooLargeError
        Past 1,000 items.

    References
    ----------
    Asparouhov, T. and Muthén, B. (2010). *Simple second order chi-square correction*. Mplus
    technical appendix.

    Examples
    --------
    >>> import eirm
    >>> result = eirm.cfa(eirm.simulate(1000, 10, seed=1))
    >>> result.df, result.cfi > 0.95, result.rmsea < 0.06
    (35, True, True)
    """
    polychorics = estimate_polychorics(responses)
    pairs, rho = polychorics.pairs, polychorics.rho
    n_items, n_persons = polychorics.codes.shape
    margins = polychorics.counts, polychorics.thresholds
    solution = fit_one_factor(polychorics.codes, pairs, rho, *margins, corrected)
    residual = rho - solution.loadings[pairs.first] * solution.loadings[pairs.second]
    table = polychorics.pair_table.copy()
    table.insert(4, "residual", pd.Series(residual, table.index[table["correlation"].notna()]))

    df, n = len(rho) - n_items, float(pairs.sizes().mean())
    testable = np.isfinite(solution.chi2)
    cfi, tli = _incremental_fit(solution, df, len(rho))
    loadings = _loading_table(polychorics, solution)
    notes = [*polychorics.notes(), *_cautions(loadings, solution.chi2, cfi)]
    if n < n_persons:
        notes.append(f"The RMSEA counts {n:,.0f} persons, the mean number who answered a pair.")
    if n_persons > (most := most_persons(len(rho))):
        notes.append(
            f"The chi-square's scaling factor is estimated from {most:,} of the persons. "
            "Everything else uses them all."
        )
    return FactorFit(
        test=HypothesisTest.chi_square(
            "Scaled chi-square", solution.chi2, df, "one factor accounts for all correlations"
        ),
        cfi=cfi,
        tli=tli,
        rmsea=float(rmsea(solution.chi2, df, n)),
        rmsea_interval=rmsea_interval(solution.chi2, df, n) if testable else (np.nan, np.nan),
        srmr=float(np.sqrt((residual**2).sum() / (len(rho) + n_items))) if testable else np.nan,
        loadings=loadings,
        pairs=table,
        n_persons=n_persons,
        notes=tuple(notes),
    )


def _incremental_fit(solution: OneFactorSolution, df: int, baseline_df: int) -> tuple[float, float]:
    """Return CFI and TLI, which compare the misfit with that of uncorrelated items."""
    excess, baseline = solution.chi2 - df, solution.baseline_chi2 - baseline_df
    if np.isnan(excess) or baseline <= 0:
        return np.nan, np.nan
    cfi = 1 - max(excess, 0) / max(excess, baseline)
    tli = 1 - excess / df / (baseline / baseline_df)
    return cfi, tli


def _loading_table(polychorics: PolychoricEstimates, solution: OneFactorSolution) -> pd.DataFrame:
    status, loadings = polychorics.status.copy(), solution.loadings
    status[polychorics.used] = np.select(
        [np.abs(loadings) >= 1, loadings < 0], ["Heywood case", "negative loading"], "ok"
    )
    table = pd.DataFrame({"loading": loadings, "se": solution.se}, status.index[polychorics.used])
    return table.reindex(status.index).assign(status=status)


def _cautions(loadings: pd.DataFrame, chi2: float, cfi: float) -> list[str]:
    notes = []
    for status, words in (
        ("Heywood case", "Heywood cases, whose loading leaves a negative residual variance"),
        ("negative loading", "Negative loadings (a wrong key or a reversed item?)"),
    ):
        items = loadings.index[loadings["status"] == status]
        if len(items):
            notes.append(f"{words}: {listing(items)}.")
    if np.isnan(chi2):
        notes.append("There are no more distinct correlations than loadings: fit cannot be tested.")
    elif np.isnan(cfi):
        notes.append("The items correlate no more than by chance, so CFI and TLI are undefined.")
    return notes
