"""Each person's ability: what the person's predictors explain, plus the person's own effect."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from eirm.arrays import Floats, Ints
from eirm.errors import DataError, OptionError, check_choice, listing
from eirm.formula import Design, Grouping, Part
from eirm.inference.scoring import METHODS, AbilityTerms, Scores, ability_table, score_persons
from eirm.likelihood.adaptive import Quadrature
from eirm.likelihood.adaptive.posterior import Integrand, Rule
from eirm.likelihood.adaptive.rules import scoring_rule
from eirm.likelihood.protocol import Moments
from eirm.model.data import ModelData
from eirm.model.observed import merged
from eirm.model.sample import Sample, step_rows
from eirm.numerics.codes import Codes, distinct_rows, example_rows, value_codes
from eirm.results.fitted import FittedModel, LevelEffects
from eirm.results.new_rows import with_known_coefficients
from eirm.results.row_predictors import level_places, row_effects
from eirm.results.scoring.curves import TypeCurves
from eirm.results.scoring.one_ability import score_one_ability
from eirm.results.scoring.posteriors import (
    explained_by_effect,
    person_effects,
    single_prior,
    to_effects,
)


def abilities(
    model: FittedModel,
    data: ModelData,
    method: str,
    effects: Mapping[str, LevelEffects],
    fitted: bool,
) -> pd.DataFrame:
    """Score the persons of `data`, who are the `fitted` ones or new ones.

    `effects` are those of the fitted levels; they are needed only with several grouping factors.
    """
    method = str(method).lower()
    check_choice("scoring method", method, METHODS)
    check_person_effect(data)
    if data.predictors is not None:
        return _with_predictors(model, data, method, effects)
    sample, cell = _given_the_rest(model, data, effects)
    component = model.variances[data.design.groupings[0].name]
    quadrature = Quadrature(sample, data.family, component.structure)
    if any(len(block.z) > 1 for block in quadrature.blocks):
        return _by_dimension(model, data, cell, quadrature, method)
    scores = _one_dimension(quadrature, component.theta, method)
    if fitted and len(model.variances) > 1 and method != "wle":
        given = _one_dimension(quadrature, component.theta, "map").se ** 2
        extra = _from_other_factors(model, data.design, given, effects)
        scores = replace(scores, se=np.sqrt(scores.se**2 + extra))
    table = ability_table(scores, data.persons, cell=cell, weights=data.sampling.weights)
    if (data.design.persons.matrix @ model.estimates.directions).any():
        # A group whose every response is certain has no finite mean to fall back on.
        table[~scores.answered[cell]] = np.nan
    return table


def _with_predictors(
    model: FittedModel, data: ModelData, method: str, effects: Mapping[str, LevelEffects]
) -> pd.DataFrame:
    curves = TypeCurves.of(model, data, other_shifts(data.design, effects))
    component = model.variances[data.design.groupings[0].name]
    if prior := single_prior(curves, component):
        scores = score_one_ability(curves, *prior, method)
        return ability_table(scores, data.persons, weights=data.sampling.weights)
    rule = _rule_for(method, model, component.structure.shape[1])
    means, covariances = person_effects(model, curves, component, rule)
    return _table_by_dimension(data, method, means + explained_by_effect(curves), covariances, None)


def check_person_effect(data: ModelData) -> None:
    """Raise an error unless the persons have a random effect."""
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


def with_modes(design: Design, steps: int, shifts: Iterable[Floats]) -> Design:
    """Move other factors' effects (rows,) into the offsets: a school's to its persons'."""
    location, rest = design.persons.offset[design.persons.index], np.zeros(len(design.person))
    for shift in shifts:
        own = of_persons(design, shift)
        location, rest = (location, rest + shift) if own is None else (location + own, rest)
    types = Codes(design.types.index, len(design.types.offset) // steps)
    number, example = distinct_rows([types, value_codes(rest)], len(rest))
    old, first = step_rows(design, steps)[:, example], design.groupings[0]
    offset = (design.types.offset[old] + rest[example]).ravel()
    absent, certain = (
        None if steps is None else steps[old.ravel()]
        for steps in (design.types.absent, design.types.certain)
    )
    return replace(
        design,
        types=Part(number, design.types.matrix[old.ravel()], offset, absent, certain),
        persons=Part(
            np.arange(len(location)), design.persons.matrix[design.persons.index], location
        ),
        groupings=(replace(first, matrix=first.matrix[old[0]]),),
    )


def other_shifts(design: Design, effects: Mapping[str, LevelEffects]) -> dict[str, Floats]:
    """Return Z b (rows,) for each factor in `effects` but the persons.

    A new level that holds whole persons, such as a new school, has the effect 0. Any other new
    level, such as a new item, is refused: it would be scored as if it were of average difficulty.
    """
    shifts = {}
    for grouping in design.groupings[1:]:
        if grouping.name not in effects:
            continue
        places = level_places(grouping, effects[grouping.name])
        if (places < 0).any() and not _holds_persons(design, grouping):
            raise DataError(
                f"The levels {listing(grouping.levels[places < 0])} of {grouping.name!r} were not "
                "fitted, so their effects are unknown. Leave those rows out, or fit the model "
                "again with them."
            )
        values = effects[grouping.name].values[places] * (places >= 0)[:, None]
        shifts[grouping.name] = row_effects(design, grouping, values)
    return shifts


def _holds_persons(design: Design, grouping: Grouping) -> bool:
    return of_persons(design, grouping.index) is not None and grouping.name != "item"


def _given_the_rest(
    model: FittedModel, data: ModelData, effects: Mapping[str, LevelEffects]
) -> tuple[Sample, Ints]:
    """Return cells with the persons' effects as their only unknowns, and each person's cell."""
    observed = data.observed
    if len(model.variances) == 1:
        cell = observed.cells(data.family.canonical)
        return with_known_coefficients(model, observed.collapse(cell, None)), cell
    rows = with_known_coefficients(model, observed.long().sample())
    design = with_modes(rows.design, model.steps, other_shifts(data.design, effects).values())
    own = design.person, design.types.index, rows.y, rows.trials, rows.weights
    return merged(design, observed.pattern, *own), observed.pattern


def _one_dimension(quadrature: Quadrature, theta: Floats, method: str) -> Scores:
    cells = len(quadrature.design.persons.index)
    ability, se, answered = np.empty(cells), np.empty(cells), np.empty(cells, dtype=bool)
    for integrand in quadrature.integrands(theta):
        scores, at = _score_block(integrand, method), integrand.block.cells
        ability[at], se[at], answered[at] = scores.ability, scores.se, scores.answered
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


def _from_other_factors(
    model: FittedModel, design: Design, given: Floats, effects: Mapping[str, LevelEffects]
) -> Floats:
    """Return the variance (persons,) that not knowing the other factors' effects adds.

    With V the joint conditional variances and `given` the person's own when the rest are known,
    it is V(person) - given, plus V(school) (2 k - 1) for each factor above the person, where
    k = given / prior variance is the share of a school's effect that the responses leave in.
    """
    example = example_rows(design.person, len(given))

    def variance(grouping: Grouping, matrices: Floats) -> Floats:
        z = grouping.matrix[design.types.index[example]]
        return np.einsum("pi,pij,pj->p", z, matrices[grouping.index[example]], z)

    persons, shifts = design.groupings[0], other_shifts(design, effects)
    factor, conditional = model.variances[persons.name].factor, effects[persons.name].covariances
    prior = variance(persons, np.broadcast_to(factor @ factor.T, conditional.shape))
    kept = np.divide(given, prior, out=np.ones_like(given), where=prior > 0)
    extra = variance(persons, conditional) - given
    for grouping in design.groupings[1:]:
        if of_persons(design, shifts[grouping.name]) is not None:
            extra += variance(grouping, effects[grouping.name].covariances) * (2 * kept - 1)
    return np.maximum(extra, 0)


def _by_dimension(
    model: FittedModel, data: ModelData, cell: Ints, quadrature: Quadrature, method: str
) -> pd.DataFrame:
    """Return columns (`ability` or `se`, effect). The persons' predictors shift every dimension."""
    design, dimensions = quadrature.design, quadrature.covariance.shape[1]
    component = model.variances[design.groupings[0].name]
    rule = _rule_for(method, model, dimensions)
    moments = Moments(*quadrature.moments(component.theta, rule))
    means, covariances = to_effects(moments, component, design.groupings[0], design.types.index)
    grouping = data.design.groupings[0]
    share = np.linalg.lstsq(grouping.matrix, np.ones(len(grouping.matrix)))[0]
    share *= np.allclose(grouping.matrix @ share, 1)
    values = means + np.outer(design.persons.offset[design.persons.index], share)
    return _table_by_dimension(data, method, values, covariances, cell)


def _rule_for(method: str, model: FittedModel, dimensions: int) -> Rule | None:
    if method == "wle":
        raise OptionError("WLE needs one ability a person. With several, use 'eap' or 'map'.")
    return scoring_rule(model.record.integration, dimensions) if method == "eap" else None


def _table_by_dimension(
    data: ModelData, method: str, values: Floats, covariances: Floats, cell: Ints | None
) -> pd.DataFrame:
    grouping = data.design.groupings[0]
    errors = np.sqrt(np.einsum("cjj->jc", covariances))
    tables = {
        name: ability_table(
            Scores(method, value, se, np.isfinite(value)),
            data.persons,
            cell=cell,
            weights=data.sampling.weights,
        )
        for name, value, se in zip(grouping.columns, values.T, errors, strict=True)
    }
    table = pd.concat(tables, axis=1).swaplevel(axis=1)[["ability", "se"]]
    reliability = {name: one.attrs["reliability"] for name, one in tables.items()}
    table.attrs.update(method=method, reliability=reliability)
    return table
