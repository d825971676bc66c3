"""Each person's ability: what the person's predictors explain, plus the person's own effect."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from eirm.arrays import Floats, Ints
from eirm.errors import OptionError, check_choice
from eirm.estimation.fit import Fit
from eirm.formula import Design, Part
from eirm.inference.comparison import CONVERGED
from eirm.inference.scoring import METHODS, AbilityTerms, Scores, ability_table, score_persons
from eirm.likelihood.adaptive import Quadrature
from eirm.likelihood.adaptive.posterior import Integrand, hermite_rule
from eirm.model.covariance import split
from eirm.model.data import ModelData
from eirm.model.observed import merged
from eirm.model.sample import Sample, step_rows
from eirm.numerics.codes import Codes, distinct_rows, example_rows, value_codes
from eirm.results.new_rows import fitted_order, folded
from eirm.results.prediction import level_places, random_shift
from eirm.results.random_effects import Effects, to_effects


@dataclass(frozen=True, eq=False)
class _Persons:
    """Cells with one grouping factor and no fixed columns, and its place in the fit."""

    sample: Sample
    cell: Ints
    grouping: int


def abilities(fit: Fit, data: ModelData, method: str, modes: list[Effects]) -> pd.DataFrame:
    """Score the persons of `data`, the fitted or new ones.

    `modes` are the fitted levels' effects; they are needed only with several grouping factors.
    """
    method = str(method).lower()
    check_choice("scoring method", method, METHODS)
    persons = _given_the_rest(fit, data, modes)
    covariances = fit.problem.covariances
    engine = Quadrature(persons.sample, data.family, covariances[persons.grouping])
    theta = split(fit.theta, covariances)[persons.grouping]
    if any(len(block.z) > 1 for block in engine.blocks):
        return _by_dimension(fit, data, persons, engine, theta, method)
    scores = _one_dimension(engine, theta, method)
    if modes and data is fit.data and method != "wle":
        extra = _from_other_factors(fit, _one_dimension(engine, theta, "map").se ** 2, modes)
        scores = replace(scores, se=np.sqrt(scores.se**2 + extra))
    table = ability_table(scores, data.persons, cell=persons.cell, weights=data.weights)
    if (data.design.persons.matrix @ fit.estimates.directions).any():
        # A group whose every response is certain has no finite mean to fall back on.
        table[~scores.answered[persons.cell]] = np.nan
    return table


def check_person_effect(fit: Fit) -> None:
    """Raise an error unless the persons have a random effect."""
    data = fit.data
    design = data.design
    if not (data.has_persons and design.groupings) or (
        len(design.groupings[0].levels) != len(design.person_labels)
    ):
        raise OptionError(
            "The model has no random effect for persons. Add one, as in (1|id). "
            "If ids repeat across schools, leave person= out or make them unique."
        )


def of_persons(design: Design, shift: Floats) -> Floats | None:
    """Return a shift (rows,) for each person, if it is the same on all of a person's rows."""
    own = shift[example_rows(design.person, len(design.persons.index))]
    return own if np.array_equal(own[design.person], shift) else None


def with_modes(design: Design, steps: int, shifts: list[Floats]) -> Design:
    """Move other factors' effects (rows,) into the offsets: a school's to its persons'."""
    location, rest = design.persons.offset[design.persons.index], np.zeros(len(design.person))
    for shift in shifts:
        own = of_persons(design, shift)
        location, rest = (location, rest + shift) if own is None else (location + own, rest)
    types = Codes(design.types.index, len(design.types.offset) // steps)
    number, example = distinct_rows([types, value_codes(rest)], len(rest))
    old, first = step_rows(design, steps)[:, example], design.groupings[0]
    offset = (design.types.offset[old] + rest[example]).ravel()
    return replace(
        design,
        types=Part(number, design.types.matrix[old.ravel()], offset),
        persons=Part(
            np.arange(len(location)), design.persons.matrix[design.persons.index], location
        ),
        groupings=(replace(first, matrix=first.matrix[old[0]]),),
    )


def other_shifts(fit: Fit, design: Design, modes: list[Effects]) -> list[Floats]:
    """Return Z b (rows,) for each factor but the persons; a level that was not fitted has 0."""
    parts = zip(design.groupings, fitted_order(fit, design), level_places(fit, design), strict=True)
    return [
        random_shift(replace(design, groupings=(g,)), [modes[k].values[at] * (at >= 0)[:, None]])
        for g, k, at in list(parts)[1:]
    ]


def _given_the_rest(fit: Fit, data: ModelData, modes: list[Effects]) -> _Persons:
    observed, first = data.observed, fitted_order(fit, data.design)[0]
    if not modes:
        cell = observed.cells(data.family)
        return _Persons(folded(fit, observed.collapse(cell, None)), cell, first)
    rows = folded(fit, observed.long().sample())
    design = with_modes(rows.design, observed.steps, other_shifts(fit, data.design, modes))
    own = design.person, design.types.index, rows.y, rows.trials, rows.weights
    return _Persons(merged(design, observed.template, *own), observed.template, first)


def _one_dimension(engine: Quadrature, theta: Floats, method: str) -> Scores:
    cells = len(engine.design.persons.index)
    ability, se, answered = np.empty(cells), np.empty(cells), np.empty(cells, dtype=bool)
    for integrand in engine.integrands(theta):
        found, at = _score_block(integrand, method), integrand.block.cells
        ability[at], se[at], answered[at] = found.ability, found.se, found.answered
    return Scores(method, ability, se, answered)


def _score_block(integrand: Integrand, method: str) -> Scores:
    block, family = integrand.block, integrand.family

    def terms(ability: Floats) -> AbilityTerms:
        loglik, score, information = block.evaluate(family, integrand.base, ability[None])
        fisher = family.fisher(integrand.base[:, :, None] + ability)
        expected, warm = (np.einsum("lqc,lc->qc", term, block.trials) for term in fisher)
        return AbilityTerms(
            loglik, block.pool(score)[0], block.pool(information, 2)[0], expected, warm
        )

    return score_persons(
        terms,
        integrand.location,
        np.linalg.norm(integrand.loadings[0], axis=0) + np.zeros(len(block.cells)),
        method,
        log_likelihood=lambda ability: block.evaluate(family, integrand.base, ability[None])[0],
    )


def _from_other_factors(fit: Fit, given: Floats, modes: list[Effects]) -> Floats:
    """Return the variance (persons,) that not knowing the other factors' effects adds.

    With V the joint conditional variances and `given` the person's own when the rest are known,
    it is V(person) - given, plus V(school) (2 k - 1) for each factor above the person, where
    k = given / prior variance is the share of a school's effect that the responses leave in.
    """
    design = fit.data.design
    example = example_rows(design.person, len(given))

    def variance(k: int, matrices: Floats) -> Floats:
        grouping = design.groupings[k]
        z = grouping.matrix[design.types.index[example]]
        return np.einsum("pi,pij,pj->p", z, matrices[grouping.index[example]], z)

    factor = fit.factors()[0]
    prior = variance(0, np.broadcast_to(factor @ factor.T, modes[0].covariances.shape))
    kept = np.divide(given, prior, out=np.ones_like(given), where=prior > 0)
    extra = variance(0, modes[0].covariances) - given
    for k, shift in enumerate(other_shifts(fit, design, modes), start=1):
        if of_persons(design, shift) is not None:
            extra += variance(k, modes[k].covariances) * (2 * kept - 1)
    return np.maximum(extra, 0)


def _by_dimension(
    fit: Fit, data: ModelData, persons: _Persons, engine: Quadrature, theta: Floats, method: str
) -> pd.DataFrame:
    """Return columns (`ability` or `se`, effect). The persons' predictors shift every dimension."""
    if method == "wle":
        raise OptionError("WLE needs one ability a person. With several, use 'eap' or 'map'.")
    design, dimensions = persons.sample.design, engine.covariance.shape[1]
    nodes = int(min(31, 30_000 ** (1 / dimensions)))
    if fit.solution.approximation == CONVERGED:
        nodes = fit.solution.nodes
    if method == "eap" and nodes < 5:
        raise OptionError(f"EAP in {dimensions} dimensions needs too many nodes. Use 'map'.")
    rule = hermite_rule(max(nodes, fit.solution.nodes), dimensions) if method == "eap" else None
    (mean, spread), factor = engine.moments(theta, rule), fit.factors()[persons.grouping]
    effects = to_effects(
        mean, spread, factor, design.groupings[0], design.types.index, engine.covariance
    )
    grouping = data.design.groupings[0]
    share = np.linalg.lstsq(grouping.matrix, np.ones(len(grouping.matrix)))[0]
    share *= np.allclose(grouping.matrix @ share, 1)
    values = effects.values + np.outer(design.persons.offset[design.persons.index], share)
    errors, answered = (
        np.sqrt(np.einsum("cjj->jc", effects.covariances)),
        np.ones(len(values), bool),
    )
    tables = {
        name: ability_table(
            Scores(method, value, se, answered),
            data.persons,
            cell=persons.cell,
            weights=data.weights,
        )
        for name, value, se in zip(grouping.columns, values.T, errors, strict=True)
    }
    table = pd.concat(tables, axis=1).swaplevel(axis=1)[["ability", "se"]]
    reliability = {name: one.attrs["reliability"] for name, one in tables.items()}
    table.attrs.update(method=method, reliability=reliability)
    return table
