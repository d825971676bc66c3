"""Compare fitted models by their likelihoods."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from hashlib import blake2b
from itertools import pairwise
from typing import NamedTuple, Protocol, TypeVar

import numpy as np
import pandas as pd
from scipy import special

from eirm.arrays import Ints, Numbers
from eirm.display import Section, Summarized, Summary
from eirm.errors import DataError, OptionError, listing
from eirm.immutable import protect_fields
from eirm.inference.hypothesis import HypothesisTest
from eirm.inference.integration import Integration
from eirm.inference.nesting import ModelSpaces
from eirm.numerics.hashing import mix

# Two fits of one model can differ by this much in twice the log-likelihood.
_FIT_NOISE = 1e-3

_Model = TypeVar("_Model")


class Fingerprint(NamedTuple):
    """Digests of the data that depend on neither row order, labels, nor wide or long layout."""

    responses: str
    person_totals: str | None
    trials: str | None = None


def fingerprint(
    responses: Numbers, person_totals: Numbers | None = None, trials: Ints | None = None
) -> Fingerprint:
    """Digest the responses used (rows,), any persons' sums (persons,) and any trials (rows,)."""

    def digest(values: Numbers) -> str:
        tally = np.array(np.unique(values, return_counts=True), dtype=float)
        return blake2b(tally.tobytes(), digest_size=8).hexdigest()

    totals = None if person_totals is None else digest(person_totals)
    if trials is None or (trials == 1).all():
        return Fingerprint(digest(responses), totals)
    pairs = mix(trials) + responses.astype(np.uint64)
    return Fingerprint(digest(responses), totals, digest(mix(pairs)))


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
        The rule of integration, or None if `llf` is the integral itself.
    replicates
        The replicate weights in words, empty if none.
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
    approximation: Integration | None
    family: str = "binomial (logit)"
    weighted: bool = False
    n_clusters: int | None = None
    replicates: str = ""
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

    @property
    def spaces(self) -> ModelSpaces | None: ...


@protect_fields
@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Summarized):
    """The result of `anova`.

    Attributes
    ----------
    table
        A row per model, by its name and smallest first: `n_params`, `aic`,
        `bic`, `bic_persons`, `llf`, `deviance` (-2 llf), and `statistic`, `df` and `pvalue`
        against the row above.
    tests
        The test of each row after the first, or None where there is none.
    labels, notes
        Each row's model; why a test is missing or not a plain chi-square.

    Examples
    --------
    >>> import eirm
    >>> model = eirm.fit("r2 ~ btype + (1|id)", eirm.datasets.verbal_aggression())
    >>> eirm.anova(model.update(". ~ . - btype"), model).tests[0].df
    2
    """

    table: pd.DataFrame
    tests: tuple[HypothesisTest | None, ...]
    labels: tuple[str, ...]
    notes: tuple[str, ...]

    def summary(self) -> Summary:
        """Return the models, the table and the notes.

        Returns
        -------
        Summary

        Examples
        --------
        >>> import eirm
        >>> model = eirm.fit("r2 ~ btype + (1|id)", eirm.datasets.verbal_aggression())
        >>> eirm.anova(model.update(". ~ . - btype"), model).summary().title
        'Model comparison'
        """
        lines = tuple(f"{n}: {text}" for n, text in zip(self.table.index, self.labels, strict=True))
        return Summary("Model comparison", (Section("", lines, self.table, self.notes),))


def anova(*models: Fitted | Mapping[str, Fitted], names: Sequence[str] | None = None) -> Comparison:
    """Compare models of the same responses by likelihood ratios, AIC and BIC.

    Each model is tested against the next smaller one, as `likelihood_ratio_test` describes, if
    that one is nested in it. Nesting is judged from what the predictors can fit, so ``btype`` is
    nested in ``item``, and ``x`` in ``poly(x, 2)``.

    Parameters
    ----------
    *models
        Two or more results of `fit` or `fit_irt`, or one mapping from names to results.
    names
        A name for each model. The default is "model 1", "model 2", ... by place in the call.

    Returns
    -------
    Comparison
        Its `table` has a row for each model, and its `notes` say why a test is missing.

    Examples
    --------
    >>> import eirm
    >>> long = eirm.datasets.verbal_aggression()
    >>> lltm = eirm.fit("r2 ~ btype + situ + mode + (1|id)", long)
    >>> rasch = eirm.fit("r2 ~ 0 + item + (1|id)", long)
    >>> int(eirm.anova({"LLTM": lltm, "Rasch": rasch}).table.loc["Rasch", "df"])
    19
    """
    named = named_models(models, names)
    _check_comparable(list(named.values()))
    order = sorted(named, key=lambda name: named[name].likelihood.n_params)
    tests, notes = [], []
    for smaller, larger in pairwise(order):
        test, remarks = _test_if_nested(named[smaller], named[larger])
        tests.append(test)
        notes += [f"{larger}: {'no test, as ' if test is None else ''}{r}." for r in remarks]
    records = [named[name].likelihood for name in order]
    columns = ("n_params", "aic", "bic", "bic_persons", "llf")
    values = {c: [getattr(r, c) for r in records] for c in columns}
    values["deviance"] = [-2 * r.llf for r in records]
    for column in ("statistic", "df", "pvalue"):
        values[column] = [getattr(test, column, np.nan) for test in (None, *tests)]
    table = pd.DataFrame({**values, "df": pd.array(values["df"], dtype="Int64")}, index=order)
    return Comparison(table, tuple(tests), tuple(r.label for r in records), tuple(notes))


def named_models(
    models: Sequence[_Model | Mapping[str, _Model] | Sequence[_Model]], names: Sequence[str] | None
) -> dict[str, _Model]:
    """Give each model its name: from a mapping, from `names`, or by its place."""
    results: list[_Model] = []
    for given in models:
        if isinstance(given, Mapping):
            if len(models) > 1:
                raise OptionError("Give the models one by one or in one mapping, not both.")
            results, names = list(given.values()), list(given) if names is None else names
        else:
            results += given if isinstance(given, Sequence) else [given]
    if names is None:
        names = [f"model {k + 1}" for k in range(len(results))]
    if isinstance(names, str) or not len(names) == len(set(map(str, names))) == len(results):
        raise OptionError(f"Give a different name for each of the {len(results)} models.")
    return dict(zip(map(str, names), results, strict=True))


def likelihood_ratio_test(first: Fitted, second: Fitted) -> HypothesisTest:
    """Test the smaller of two nested models against the larger.

    With d more parameters, twice the gain in log-likelihood is chi-square(d), unless the smaller
    model puts variances at zero. For one, with any covariances, it is half chi-square(d - 1) and
    half chi-square(d). For m independent ones, chi-square(d - m + j) has the binomial weight of j
    in m. For several correlated ones, the half-and-half mixture bounds the p-value from above.

    Parameters
    ----------
    first
        A result of `fit` or `fit_irt`.
    second
        Another, of the same responses. Either may be the smaller.

    Returns
    -------
    HypothesisTest

    References
    ----------
    Self, S. G. and Liang, K.-Y. (1987). Journal of the American Statistical Association, 82,
    605-610.

    Examples
    --------
    >>> import eirm
    >>> long = eirm.datasets.verbal_aggression()
    >>> small, large = (eirm.fit(f"r2 ~ {x} + (1|id)", long) for x in ("mode", "mode + btype"))
    >>> likelihood_ratio_test(small, large).df
    2
    """
    _check_comparable([first, second])
    small, large = sorted((first, second), key=lambda model: model.likelihood.n_params)
    test, remarks = _test_if_nested(small, large)
    if test is None:
        raise OptionError(f"There is no likelihood-ratio test, as {remarks[0]}.")
    return test


def _check_comparable(models: Sequence[Fitted]) -> None:
    if len(models) < 2 or not all(hasattr(model, "likelihood") for model in models):
        raise OptionError("Give two or more results of fit or fit_irt, as in anova(small, large).")
    records = [model.likelihood for model in models]
    if any(record.weighted or record.n_clusters or record.replicates for record in records):
        raise OptionError(
            "With person_weights, cluster or replicates, a likelihood ratio is not chi-square and "
            "AIC and BIC do not hold. Use wald_test on the larger model, which allows for them."
        )
    totals = {(r.n_persons, r.fingerprint.person_totals) for r in records}
    same_totals = len(totals) == len({n_persons for n_persons, _ in totals})
    if len({(r.nobs, r.fingerprint.responses) for r in records}) > 1 or not same_totals:
        raise DataError(
            f"The models were fitted to different responses ({listing(r.nobs for r in records)} "
            "rows). Fit them to the same rows: drop those with a missing value in any model first."
        )
    trials = {(r.family.partition(" ")[0], r.fingerprint.trials) for r in records}
    if len(trials) > len({family for family, _ in trials}):
        raise DataError(
            "The models have the same successes out of different numbers of trials, so they are "
            "not models of the same responses. Give all the same cbind(successes, failures)."
        )
    approximations = sorted(
        {str(r.approximation or "converged quadrature") for r in records if r.n_dimensions}
    )
    if len(approximations) > 1:
        raise OptionError(
            f"The log-likelihoods come from different approximations ({listing(approximations)}), "
            "so their difference is no test. Fit all with the same nagq, such as nagq=1."
        )


def _statistic(small: FitStatistics, large: FitStatistics) -> float:
    return 2 * (large.llf + large.log_prior - small.llf - small.log_prior)


def _test_if_nested(smaller: Fitted, larger: Fitted) -> tuple[HypothesisTest | None, list[str]]:
    """Return the test with remarks on it, or None with the reason."""
    small, large = smaller.likelihood, larger.likelihood
    instead = "compare AIC or BIC"
    if small.n_params == large.n_params:
        return None, [f"the models have the same number of parameters; {instead}"]
    if small.family != large.family:
        return None, [f"the models have different families or links; {instead}"]
    if small.priors != large.priors:
        return None, [f"the models have different priors; {instead}"]
    lacking = None
    if smaller.spaces is not None and larger.spaces is not None:
        lacking = smaller.spaces.outside(larger.spaces)
    if lacking:
        parts = " and ".join(lacking)
        return None, [f"the models are not nested: it lacks {parts} of the smaller; {instead}"]
    if lacking is None and any(a > b for a, b in zip(_sizes(small), _sizes(large), strict=True)):
        return None, ["each model has parameters of a kind the other lacks, so they are not nested"]
    if _statistic(small, large) < -_FIT_NOISE:
        return None, [
            "the larger model fits worse, so they are not nested or one has not converged"
        ]
    test, remark = _test(small, large)
    remarks = [remark] if remark else []
    if lacking is None:
        remarks.append("the test assumes that the models are nested, which could not be checked")
    return test, remarks


def _sizes(record: FitStatistics) -> tuple[int, int, int]:
    random = record.n_variances + record.n_covariances
    return record.n_params - random, random, record.n_dimensions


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
