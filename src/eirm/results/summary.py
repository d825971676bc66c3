"""A fit in words and tables, laid out as lme4 users know it."""

import numpy as np
import pandas as pd

from eirm.display import Section, Summary
from eirm.errors import listing
from eirm.estimation.checks import aliased_warning, data_warnings
from eirm.estimation.fit import Fit
from eirm.inference.comparison import CONVERGED, EXACT, FitStatistics
from eirm.results.new_rows import limits
from eirm.results.variance import identified, is_singular, variance_table

_FIXED = {"estimate": "Estimate", "se": "Std. Error", "z": "z value", "pvalue": "Pr(>|z|)"}


def fit_warnings(fit: Fit) -> tuple[str, ...]:
    """Return what the user must know before reading the estimates."""
    data = fit.data
    found = [
        *(data.scale.warnings if data.scale else ()),
        *data_warnings(data),
        aliased_warning(data, fit.estimates) if fit.estimates.aliased.any() else "",
        _infinite(fit),
        _unidentified(fit),
        _not_converged(fit),
    ]
    return tuple(warning for warning in found if warning)


def fit_notes(fit: Fit) -> tuple[str, ...]:
    """Return what was left out or recoded, and whether the fit is on a boundary."""
    data = fit.data
    singular = (
        "Boundary (singular) fit: a variance is zero or effects are perfectly correlated. "
        "This is the maximum, not a failure to converge."
    )
    return (*data.notes, *(data.scale.notes if data.scale else ()), *[singular] * is_singular(fit))


def summarize(fit: Fit, likelihood: FitStatistics, warnings: tuple[str, ...]) -> Summary:
    """Return the summary of a fit."""
    data, family = fit.data, fit.data.family
    lines = [
        f"Formula: {data.recipe.formula.text}",
        f"Family: {family.name} ({family.link})",
        f"Likelihood: {_approximation(fit)}",
        f"Errors: {_errors(fit)}",
    ]
    measures = {"AIC": likelihood.aic, "BIC": likelihood.bic, "logLik": fit.llf}
    measures |= {"-2 logLik": -2 * fit.llf}
    table = pd.DataFrame({name: [f"{value:.2f}"] for name, value in measures.items()}, index=[""])
    table = table.assign(parameters=likelihood.n_params)
    groupings = data.design.groupings
    sizes = [data.observed.n_persons] if len(groupings) == 1 else [len(g.levels) for g in groupings]
    counts = "; ".join(f"{g.name}, {n:,}" for g, n in zip(groupings, sizes, strict=True))
    size = f"Number of obs: {data.nobs:,}" + (f", groups: {counts}" if counts else "")
    sections = (
        Section(lines=tuple(lines), table=table),
        Section("Random effects" if groupings else "", table=_random(fit), notes=(size,)),
        Section("Fixed effects (easiness)", table=_fixed(fit)),
        Section(lines=(*fit_notes(fit), *(f"Warning: {warning}" for warning in warnings))),
    )
    return Summary("Generalized linear mixed model fit by maximum likelihood", sections)


def _approximation(fit: Fit) -> str:
    solution = fit.solution
    if solution.approximation == EXACT:
        return "exact (no random effects)"
    if solution.nodes == 1:
        return "Laplace approximation (nagq = 1)"
    checked = ", more change nothing" if solution.approximation == CONVERGED else ""
    return f"adaptive Gauss-Hermite quadrature (nagq = {solution.nodes}{checked})"


def _errors(fit: Fit) -> str:
    data = fit.data
    clusters = f", {data.cluster.max() + 1:,} clusters" if data.cluster is not None else ""
    if data.weights is not None:
        return f"sandwich{clusters}; sampling weights make logLik a pseudo-likelihood"
    return f"sandwich{clusters}" if clusters else "observed information"


def _random(fit: Fit) -> pd.DataFrame:
    table = variance_table(fit, 0.05)
    alone = table["var2"].isna()
    names = [
        a if pd.isna(b) else f"{a}, {b}" for a, b in zip(table["var1"], table["var2"], strict=True)
    ]
    shown = {
        "Variance": table["vcov"].where(alone),
        "Std.Dev.": table["sdcor"].where(alone),
        "Corr": table["sdcor"].mask(alone),
        "Std. Error": table["se"],
        "": table["status"].replace("ok", ""),
    }
    index = pd.MultiIndex.from_arrays([table["grp"], names], names=["Groups", "Name"])
    return pd.DataFrame(shown).set_axis(index).drop(columns=["Corr"] * bool(alone.all()))


def _fixed(fit: Fit) -> pd.DataFrame:
    table = fit.estimates.table()
    p, estimate = table["pvalue"], table["estimate"]
    marks = np.select(
        [estimate.isna(), np.isinf(estimate), p < 0.001, p < 0.01, p < 0.05, p < 0.1],
        ["not identified", "infinite", "***", "**", "*", "."],
        "",
    )
    return table[list(_FIXED)].rename(columns=_FIXED).assign(**{"": marks})


def _infinite(fit: Fit) -> str:
    if not fit.estimates.directions.size:
        return ""
    estimate = fit.estimates.table()["estimate"]
    unknown = estimate.index[estimate.isna()]
    also = f" That leaves {listing(unknown)} not identified." if len(unknown) else ""
    infinite = listing(estimate.index[np.isinf(estimate)]) or "some combinations of coefficients"
    return (
        f"The estimates of {infinite} are infinite: {_certain_rows(fit)} are all right or all "
        f"wrong.{also} The rest was fitted to the other responses."
    )


def _certain_rows(fit: Fit) -> str:
    data = fit.data
    if data.item is None:
        return "the responses that they predict"
    rows = (limits(fit.estimates, data.design, data.observed.steps) != 0).any(axis=0)
    items = data.item.levels[np.unique(data.item.codes[rows])]
    return f"the responses that they predict, on {listing(items)},"


def _unidentified(fit: Fit) -> str:
    names = []
    for k, grouping in enumerate(fit.data.design.groupings):
        for i, j in np.argwhere(np.triu(fit.problem.covariances[k].modelled & ~identified(fit, k))):
            first, second = grouping.columns[i], grouping.columns[j]
            entry = f"var({first})" if i == j else f"cov({first}, {second})"
            names.append(f"{grouping.name}: {entry}")
    if not names:
        return ""
    return (
        f"The design leaves {listing(names)} not identified: any value fits as well. What is free "
        "was fixed and left out of the parameter count. For variances that differ by group, "
        "write diag(0 + group | ...)."
    )


def _not_converged(fit: Fit) -> str:
    if fit.converged:
        return ""
    if not fit.solution.accurate:
        return (
            f"The fit did not converge: logLik still changes at {fit.solution.nodes} nodes. "
            "A variance may be infinite, as when nearly all scores are perfect or zero."
        )
    return (
        "The fit did not converge to a maximum, so the estimates are not to be trusted. "
        "Simplify the random effects, or check for a predictor that tells the response."
    )
