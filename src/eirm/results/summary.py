"""A fit in words and tables, laid out as lme4 users know it."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from eirm.display import Section, Summary
from eirm.errors import listing
from eirm.estimation.checks import aliased_warning, data_warnings
from eirm.inference.comparison import FitStatistics
from eirm.inference.record import FitRecord
from eirm.model.data import ModelData
from eirm.results.fitted import FittedModel
from eirm.results.new_rows import limits
from eirm.results.variance import variance_table

_FIXED = {"estimate": "Estimate", "se": "Std. Error", "z": "z value", "pvalue": "Pr(>|z|)"}
_TITLES = {
    "discrimination": "Discrimination",
    "guessing": "Guessing (logit of the chance)",
    "spread": "Spread (logarithm of the SD's ratio to the reference)",
}


def fit_warnings(model: FittedModel, data: ModelData) -> tuple[str, ...]:
    """Return what the user must know before reading the estimates."""
    aliased = model.estimates.aliased
    warnings = [
        *(model.scale.warnings if model.scale else ()),
        *data_warnings(data),
        aliased_warning(data, model.estimates) if aliased.any() else "",
        _infinite(model, data),
        _unidentified(model),
        _not_converged(model.record),
        model.record.replicate_warning,
    ]
    return tuple(warning for warning in warnings if warning)


def fit_notes(model: FittedModel, data: ModelData) -> tuple[str, ...]:
    """Return what was left out or recoded, and whether the fit is on a boundary."""
    notes = [*data.notes, *(model.scale.notes if model.scale else ())]
    if model.singular:
        notes.append(
            "Boundary (singular) fit: a variance is zero or effects are perfectly correlated. "
            "This is the maximum, not a failure to converge."
        )
    return tuple(notes)


def summarize(
    model: FittedModel, statistics: FitStatistics, notes: Sequence[str], warnings: Sequence[str]
) -> Summary:
    """Return the summary of a fit."""
    lines = (
        f"Formula: {model.spec.text}",
        f"Family: {statistics.family}",
        f"Roles: {model.roles}",
        *([model.roles.ability_in_words] if model.roles.ability_in_words else []),
        *([f"Origin: {model.held.origin}"] if model.held.origin else []),
        *([f"Unit: {model.held.unit}"] if model.held.unit else []),
        *([f"Priors: {model.spec.priors}"] if model.spec.priors else []),
        f"Likelihood: {model.record.integration}",
        f"Optimizer: {model.record}",
        f"Errors: {errors_in_words(statistics)}",
    )
    measures = {"AIC": statistics.aic, "BIC": statistics.bic, "logLik": model.llf}
    measures |= {"-2 logLik": -2 * model.llf}
    table = pd.DataFrame({name: [f"{value:.2f}"] for name, value in measures.items()}, index=[""])
    table = table.assign(parameters=statistics.n_params)
    counts = "; ".join(f"{name}, {one.n_levels:,}" for name, one in model.variances.items())
    size = f"Number of obs: {statistics.nobs:,}" + (f", groups: {counts}" if counts else "")
    sections = (
        Section(lines=lines, table=table),
        Section("Random effects" if counts else "", table=_random(model), notes=(size,)),
        *_coefficients(model),
        Section(lines=(*notes, *(f"Warning: {warning}" for warning in warnings))),
    )
    kind = "Generalized linear mixed model" if model.spec.is_glmm else "Item response model"
    method = "its posterior mode" if model.spec.priors else "maximum likelihood"
    return Summary(f"{kind} fit by {method}", sections)


def _coefficients(model: FittedModel) -> list[Section]:
    """Return a table of the formula's coefficients, and one for each named predictor."""
    table, sections = _fixed(model), []
    for name in model.extension.recipes:
        own = table.index.str.startswith(f"{name}:")
        own &= ~table.index.isin(model.estimates.labels[: len(model.roles.columns)])
        sections.append(Section(_TITLES[name], table=table[own]))
        table = table[~own]
    return [Section("Fixed effects (easiness)", table=table), *sections]


def errors_in_words(statistics: FitStatistics) -> str:
    """Say where the standard errors come from."""
    clusters = f", {statistics.n_clusters:,} clusters" if statistics.n_clusters else ""
    errors = statistics.replicates or f"sandwich{clusters}"
    if statistics.weighted:
        return f"{errors}; sampling weights make logLik a pseudo-likelihood"
    return errors if clusters or statistics.replicates else "observed information"


def _random(model: FittedModel) -> pd.DataFrame:
    table = variance_table(model, 0.05)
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
    if alone.all():
        del shown["Corr"]
    return pd.DataFrame(shown).set_axis(index)


def _fixed(model: FittedModel) -> pd.DataFrame:
    table = model.estimates.table()
    p, estimate = table["pvalue"], table["estimate"]
    marks = np.select(
        [estimate.isna(), np.isinf(estimate), p < 0.001, p < 0.01, p < 0.05, p < 0.1],
        ["not identified", "infinite", "***", "**", "*", "."],
        "",
    )
    is_held = model.is_held[~model.estimates.aliased]
    marks, table["se"] = np.where(is_held, "fixed", marks), table["se"].mask(is_held)
    return table[list(_FIXED)].rename(columns=_FIXED).assign(**{"": marks})


def _infinite(model: FittedModel, data: ModelData) -> str:
    if not model.estimates.directions.size:
        return ""
    estimate = model.estimates.table()["estimate"]
    if not model.spec.is_glmm:
        return _not_finite(estimate)
    unknown = estimate.index[estimate.isna()]
    also = f" That leaves {listing(unknown)} not identified." if len(unknown) else ""
    infinite = listing(estimate.index[np.isinf(estimate)]) or "some combinations of coefficients"
    return (
        f"The estimates of {infinite} are infinite: {_certain_rows(model, data)} are all right "
        f"or all wrong.{also} The rest was fitted to the other responses."
    )


def _not_finite(estimate: pd.Series) -> str:
    """Name the estimates of a model with named predictors that are no numbers, and say why."""
    name = estimate.index.str.extract("^(discrimination|guessing):", expand=False)
    infinite = np.isinf(estimate)
    sentences = {
        "The estimates of {} are infinite: the responses that they predict are all right or all "
        "wrong, or no better than guessing.": infinite & name.isna(),
        "The estimates of {} diverge: the curve is a step, as when an item repeats another or the "
        "sample is small. Drop the item, or give priors={{'a': (0, 0.5)}}.": infinite
        & (name == "discrimination"),
        "The estimates of {} are minus infinity: guessing is estimated as zero.": infinite
        & (name == "guessing"),
        "The responses leave {} not identified.": estimate.isna(),
    }
    named = ((text, estimate.index[marks]) for text, marks in sentences.items())
    return " ".join(text.format(listing(labels)) for text, labels in named if len(labels))


def _certain_rows(model: FittedModel, data: ModelData) -> str:
    if data.item is None:
        return "the responses that they predict"
    rows = (limits(model.estimates, data.design, data.observed.steps) != 0).any(axis=0)
    items = data.item.levels[np.unique(data.item.codes[rows])]
    return f"the responses that they predict, on {listing(items)},"


def _unidentified(model: FittedModel) -> str:
    names = []
    for name, component in model.variances.items():
        for i, j in np.argwhere(np.triu(component.structure.modelled & ~component.identified)):
            first, second = component.columns[i], component.columns[j]
            entry = f"var({first})" if i == j else f"cov({first}, {second})"
            names.append(f"{name}: {entry}")
    if not names:
        return ""
    return (
        f"The design leaves {listing(names)} not identified: any value fits as well. What is free "
        "was fixed and left out of the parameter count. For variances that differ by group, "
        "write diag(0 + group | ...)."
    )


def _not_converged(record: FitRecord) -> str:
    if record.converged:
        return ""
    if not record.enough_nodes:
        return (
            f"The fit did not converge: logLik still changes at {record.integration.nodes} nodes. "
            "A variance may be infinite, as when nearly all scores are perfect or zero."
        )
    return (
        "The fit did not converge to a maximum, so the estimates are not to be trusted. "
        "Simplify the random effects, or check for a predictor that tells the response."
    )
