"""Compare fitted models by their likelihoods."""

import math
from dataclasses import dataclass
from hashlib import blake2b
from itertools import pairwise
from typing import NamedTuple, Protocol

import numpy as np
import pandas as pd
from scipy import special

from eirm.arrays import Floats
from eirm.display import Section, Summarized, Summary
from eirm.errors import DataError, OptionError, listing
from eirm.inference.hypothesis import HypothesisTest

EXACT = "exact"
CONVERGED = "converged quadrature"

# Two fits of one model can differ by this much in twice the log-likelihood.
_FIT_NOISE = 1e-3


class Fingerprint(NamedTuple):
    """Digests of the data that depend on neither row order, labels, nor wide or long layout."""

    responses: str
    person_totals: str | None


def fingerprint(responses: Floats, person_totals: Floats | None = None) -> Fingerprint:
    """Digest the responses used (rows,) and, if there are persons, their sums (persons,)."""

    def digest(values: Floats) -> str:
        tally = np.array(np.unique(values, return_counts=True), dtype=float)
        return blake2b(tally.tobytes(), digest_size=8).hexdigest()

    return Fingerprint(digest(responses), None if person_totals is None else digest(person_totals))


@dataclass(frozen=True, kw_only=True)
class FitStatistics:
    """What a comparison needs to know of a fit: every result has one as ``model.likelihood``.

    Attributes
    ----------
    label
        The formula, or the model's name.
    llf
        The log-likelihood, with every constant and without any prior.
    n_params
        All free parameters, variances and covariances included.
    n_variances, n_covariances
        How many of them are variances, and covariances, of random effects.
    n_dimensions
        The most random effects that one level of a grouping factor meets, summed over the
        factors. ``(1|id)`` and ``(0 + M|id) + (0 + W|id)`` have one; ``(1 + x|id)`` and
        ``(1|id) + (1|item)`` have two. Only a new dimension puts the null on a boundary.
    nobs, n_persons
        Responses and persons used. `n_persons` is None for a model without persons.
    approximation
        "Laplace", "5 nodes", `CONVERGED`, or `EXACT` where there is no integral.
    priors, log_prior
        The priors in words, empty if none, and their log density at the estimates.
    """

    label: str
    llf: float
    n_params: int
    n_variances: int
    n_covariances: int
    n_dimensions: int
    nobs: int
    n_persons: int | None
    fingerprint: Fingerprint
    approximation: str
    family: str = "binomial (logit)"
    weighted: bool = False
    clustered: bool = False
    priors: str = ""
    log_prior: float = 0.0

    @property
    def aic(self) -> float:
        """-2 llf + 2 parameters."""
        return -2 * self.llf + 2 * self.n_params

    @property
    def bic(self) -> float:
        """-2 llf + parameters log(responses), as in lme4."""
        return -2 * self.llf + self.n_params * math.log(self.nobs)

    @property
    def bic_persons(self) -> float:
        """-2 llf + parameters log(persons), as is usual in item response theory."""
        if not self.n_persons:
            return math.nan
        return -2 * self.llf + self.n_params * math.log(self.n_persons)


class Fitted(Protocol):
    """A result of `fit` or `fit_irt`."""

    @property
    def likelihood(self) -> FitStatistics: ...


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Summarized):
    """The result of `anova`.

    Attributes
    ----------
    table
        A row per model, smallest first and named by its place in the call: `n_params`, `aic`,
        `bic`, `bic_persons`, `llf`, `deviance` (-2 llf), and `statistic`, `df` and `pvalue`
        against the row above.
    tests
        The test of each row after the first, or None where there is none.
    labels, notes
        Each row's model; why a test is missing or not a plain chi-square.
    """

    table: pd.DataFrame
    tests: tuple[HypothesisTest | None, ...]
    labels: tuple[str, ...]
    notes: tuple[str, ...]

    def summary(self) -> Summary:
        """Return the models, the table and the notes."""
        lines = tuple(f"{n}: {text}" for n, text in zip(self.table.index, self.labels, strict=True))
        return Summary("Model comparison", (Section("", lines, self.table, self.notes),))


def anova(*models: Fitted) -> Comparison:
    """Compare models of the same responses by likelihood ratios, AIC and BIC.

    Each model is tested against the next smaller one, as `likelihood_ratio_test` describes.
    Models of equal size, or evidently not nested, get no test. That the others are nested is
    for the caller to know.

    Examples
    --------
    >>> import eirm
    >>> long = eirm.datasets.verbal_aggression()
    >>> small = eirm.fit("r2 ~ item + Gender + (1|id)", long)
    >>> large = eirm.fit("r2 ~ item * Gender + (1|id)", long)
    >>> eirm.anova(small, large).tests[0].df
    23
    """
    records = _comparable(models)
    order = sorted(range(len(records)), key=lambda k: records[k].n_params)
    names, records = [f"model {k + 1}" for k in order], [records[k] for k in order]
    tests, notes = [], []
    for name, (small, large) in zip(names[1:], pairwise(records), strict=True):
        obstacle = _obstacle(small, large)
        test, note = (None, f"no test, as {obstacle}") if obstacle else _test(small, large)
        tests.append(test)
        notes += [f"{name}: {note}."] if note else []
    columns = ("n_params", "aic", "bic", "bic_persons", "llf")
    table = pd.DataFrame({c: [getattr(r, c) for r in records] for c in columns}, index=names)
    table["deviance"] = -2 * table["llf"]
    for column in ("statistic", "df", "pvalue"):
        table[column] = [getattr(test, column, np.nan) for test in (None, *tests)]
    table["df"] = table["df"].astype("Int64")
    return Comparison(table, tuple(tests), tuple(r.label for r in records), tuple(notes))


def likelihood_ratio_test(first: Fitted, second: Fitted) -> HypothesisTest:
    """Test the smaller of two nested models against the larger.

    With d more parameters, twice the gain in log-likelihood is chi-square(d), unless the smaller
    model puts variances at zero. For one, with any covariances, it is half chi-square(d - 1) and
    half chi-square(d). For m independent ones, chi-square(d - m + j) has the binomial weight of j
    in m. For several correlated ones, the half-and-half mixture bounds the p-value from above.
    """
    small, large = sorted(_comparable((first, second)), key=lambda record: record.n_params)
    if obstacle := _obstacle(small, large):
        raise OptionError(f"There is no likelihood-ratio test, as {obstacle}.")
    return _test(small, large)[0]


def _comparable(models: tuple[Fitted, ...]) -> list[FitStatistics]:
    if len(models) < 2 or not all(hasattr(model, "likelihood") for model in models):
        raise OptionError("Give two or more results of fit or fit_irt, as in anova(small, large).")
    records = [model.likelihood for model in models]
    if any(record.weighted or record.clustered for record in records):
        raise OptionError(
            "With person_weights or cluster, a likelihood ratio is not chi-square and AIC and BIC "
            "do not hold. Use wald_test on the larger model, which allows for both."
        )
    totals = {(r.n_persons, r.fingerprint.person_totals) for r in records}
    same_totals = len(totals) == len({n_persons for n_persons, _ in totals})
    if len({(r.nobs, r.fingerprint.responses) for r in records}) > 1 or not same_totals:
        raise DataError(
            f"The models were fitted to different responses ({listing(r.nobs for r in records)} "
            "rows). Fit them to the same rows: drop those with a missing value in any model first."
        )
    approximations = sorted({record.approximation for record in records} - {EXACT})
    if len(approximations) > 1:
        raise OptionError(
            f"The log-likelihoods come from different approximations ({listing(approximations)}), "
            "so their difference is no test. Fit all with the same nagq, such as nagq=1."
        )
    return records


def _statistic(small: FitStatistics, large: FitStatistics) -> float:
    return 2 * (large.llf + large.log_prior - small.llf - small.log_prior)


def _obstacle(small: FitStatistics, large: FitStatistics) -> str:
    """Say why the two models have no test, or nothing if they have one."""

    def sizes(r: FitStatistics) -> tuple[int, int, int]:
        random = r.n_variances + r.n_covariances
        return r.n_params - random, random, r.n_dimensions

    if small.n_params == large.n_params:
        return "the models have the same number of parameters; compare AIC or BIC"
    if small.family != large.family:
        return "the models have different families or links; compare AIC or BIC"
    if small.priors != large.priors:
        return "the models have different priors; compare AIC or BIC"
    if any(a > b for a, b in zip(sizes(small), sizes(large), strict=True)):
        return "each model has parameters of a kind the other lacks, so they are not nested"
    if _statistic(small, large) < -_FIT_NOISE:
        return "the larger model fits worse, so they are not nested or one has not converged"
    return ""


def _test(small: FitStatistics, large: FitStatistics) -> tuple[HypothesisTest, str]:
    statistic, df = max(_statistic(small, large), 0.0), large.n_params - small.n_params
    at_zero, note = _boundary(small, large)
    pvalue = sum(
        math.comb(at_zero, j) / 2**at_zero * _upper_tail(df - j, statistic)
        for j in range(at_zero + 1)
    )
    if large.priors:
        note = "the statistic includes the priors, which make the test somewhat conservative"
    name = "Likelihood-ratio test" + (" (chi-bar-square)" if at_zero else "")
    null = f"{small.label} fits as well as {large.label}"
    return HypothesisTest(name, statistic, df, pvalue, null), note


def _boundary(small: FitStatistics, large: FitStatistics) -> tuple[int, str]:
    """Count the variances to treat as independent and at zero under the null, and say so."""
    df = large.n_params - small.n_params
    added = large.n_dimensions - small.n_dimensions if small.n_dimensions else large.n_variances
    added = min(added, df)
    halves = f"half chi2({df - 1}) and half chi2({df})"
    if added == 0:
        return 0, ""
    if added == 1:
        return 1, f"a variance is on its boundary under the null, so the p-value is from {halves}"
    start = f"{added} variances are on their boundary under the null, so the p-value is"
    if large.n_covariances > small.n_covariances:
        return 1, f"{start} an upper bound, from {halves}"
    return added, f"{start} from a binomial mixture of chi2({df - added}) to chi2({df})"


def _upper_tail(df: int, statistic: float) -> float:
    return float(special.chdtrc(df, statistic)) if df else float(statistic < 1e-6)
