"""Each person's ability: what the ability terms explain, plus the person's own effect.

The effects that persons share are taken at their estimates. Those that a person owns, such as
their testlets' or a new school's, are integrated out.
"""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import sparse

from eirm.arrays import Floats
from eirm.errors import OptionError, check_choice, listing
from eirm.formula import Design
from eirm.inference.scoring import METHODS, Scores, ability_table
from eirm.likelihood.adaptive.rules import scoring_rule
from eirm.likelihood.protocol import Moments
from eirm.model.data import ModelData
from eirm.numerics.codes import Distinct, constant_within, distinct_rows, example_rows, value_codes
from eirm.results.fitted import FittedModel
from eirm.results.row_predictors import level_places
from eirm.results.scoring.curves import TypeCurves
from eirm.results.scoring.dimensions import dimension_means, on_abilities
from eirm.results.scoring.joint import accurate_rule
from eirm.results.scoring.one_ability import score_one_ability
from eirm.results.scoring.persons import PersonRows
from eirm.results.scoring.posteriors import check_person_effect, person_effects, single_prior
from eirm.results.scoring.testlets import Testlets, score_with_testlets


def abilities(model: FittedModel, data: ModelData, method: str) -> pd.DataFrame:
    """Score the persons of `data`, who are the fitted ones or new ones."""
    method = str(method).lower()
    check_choice("scoring method", method, METHODS)
    check_person_effect(data)
    persons = PersonRows.of(model, data)
    curves = TypeCurves.of(model, persons.data, model.shared_effects)
    if persons.has_one_ability(model, curves):
        table = _one_ability(model, persons, curves, method)
    else:
        table = _several_abilities(model, persons, curves, method)
    table.attrs["note"] = model.roles.ability_in_words
    if preset := model.spec.preset:
        group = f" plus {':'.join(preset.group_by)}" if preset.group_by else ""
        table.attrs["note"] = (
            f"The persons are the levels of {model.spec.person}. "
            f"Ability is a person's own effect{group}."
        )
    return table


def _one_ability(
    model: FittedModel, persons: PersonRows, curves: TypeCurves, method: str
) -> pd.DataFrame:
    data, design = persons.data, curves.observed.design
    prior = single_prior(curves, model.variances[design.groupings[0].name])
    assert prior is not None
    mean, sd = prior
    within = {}
    for name, by_type in persons.owned_loadings(model, curves).items():
        loadings = by_type[design.types.index] * (persons.slots[name] >= 0)[:, None]
        added = _added_variance(model, curves, name, loadings, persons)
        if added is None:
            within[name] = loadings
        else:
            sd = np.sqrt(sd**2 + added)
    if not within:
        scores = score_one_ability(curves, mean, sd, method)
    elif testlets := _as_testlets(model, persons, within):
        scores = score_with_testlets(curves, testlets, mean, sd, method)
    else:
        own = _jointly(model, persons, curves, method)
        se = np.sqrt(own.covariance[:, 0, 0])
        scores = Scores(method, mean + own.mean[:, 0], se, np.ones(len(se), dtype=bool))
    if model.shared_effects:
        variance = scores.se**2
        share = np.divide(variance, sd**2, out=np.ones_like(sd), where=sd > 0) * (method != "wle")
        variance += _from_schools(model, data.design, share[:, None, None])[:, 0, 0]
        variance += (1 - share) ** 2 * _from_facets(model, curves)
        scores = replace(scores, se=np.sqrt(variance))
    return _table(scores, persons, model)


def _added_variance(
    model: FittedModel, curves: TypeCurves, name: str, loadings: Floats, persons: PersonRows
) -> Floats | None:
    """Return what a new school adds to each prior variance, or None if the factor is no school."""
    if set(model.roles.effects[name]) != {"ability"} or persons.slots[name].max() > 0:
        return None
    design = curves.observed.design
    slope = curves.slope[design.types.index, None]
    on_ability = loadings / np.where(slope == 0, 1, slope)
    own = on_ability[example_rows(design.person, len(curves.mean))]
    return (own**2).sum(axis=1) if np.allclose(on_ability, own[design.person]) else None


def _as_testlets(
    model: FittedModel, persons: PersonRows, within: dict[str, Floats]
) -> Testlets | None:
    """Return the persons' further effects as testlets, if each row depends on one number."""
    (name, loadings), *others = within.items()
    if others or "ability" in model.roles.effects[name]:
        return None
    person = persons.data.design.person
    units = distinct_rows([value_codes(person), value_codes(persons.slots[name])], len(person))
    if loadings.shape[1] == 1:
        return Testlets(units.number, loadings[:, 0])
    if constant_within(loadings, units):
        return Testlets(units.number, np.linalg.norm(loadings, axis=1))
    return None


def _jointly(model: FittedModel, persons: PersonRows, curves: TypeCurves, method: str) -> Moments:
    """Return the abilities about their prior means, from one integral over all a person owns."""
    if method == "wle":
        raise OptionError(
            f"WLE cannot allow for the effects of {listing(persons.slots)} within a person. "
            "Use 'eap' or 'map'."
        )
    rule = accurate_rule(persons.n_dimensions(model)) if method == "eap" else None
    runs = persons.runs(len(rule.log_weights) // 256 + 1 if rule else 1)
    parts = [persons.posteriors(model, curves, rows).moments(rule) for rows in runs]
    moments = Moments(*(np.concatenate(part) for part in zip(*parts, strict=True)))
    return persons.deviations(model, curves, moments)


def _several_abilities(
    model: FittedModel, persons: PersonRows, curves: TypeCurves, method: str
) -> pd.DataFrame:
    """Return columns (`ability` or `se`, effect)."""
    if method == "wle":
        raise OptionError("WLE needs one ability a person. With several, use 'eap' or 'map'.")
    data = persons.data
    component = model.variances[data.design.groupings[0].name]
    if persons.slots:
        values, covariances = _jointly(model, persons, curves, method)
    else:
        rule = scoring_rule(model.record.integration, component.structure.shape[1])
        values, covariances = person_effects(
            model, curves, component, rule if method == "eap" else None
        )
    values = values + dimension_means(model, data, model.shared_effects, curves)
    if model.shared_effects:
        precision = np.linalg.pinv(component.factor @ component.factor.T, hermitian=True)
        share = covariances @ precision / curves.spread[:, None, None] ** 2
        covariances = covariances + _from_schools(model, data.design, share)
    errors = np.where(np.isnan(values.T), np.nan, np.sqrt(np.einsum("pjj->jp", covariances)))
    tables = {
        name: _table(Scores(method, value, se, np.isfinite(value)), persons, model)
        for name, value, se in zip(component.columns, values.T, errors, strict=True)
    }
    table = pd.concat(tables, axis=1).swaplevel(axis=1)[["ability", "se"]]
    reliability = {name: one.attrs["reliability"] for name, one in tables.items()}
    table.attrs.update(method=method, reliability=reliability)
    return table


def _table(scores: Scores, persons: PersonRows, model: FittedModel) -> pd.DataFrame:
    if model.spec.is_glmm and (unknown := persons.has_no_mean(model)).any():
        ability, se = np.where(unknown, np.nan, [scores.ability, scores.se])
        scores = Scores(scores.method, ability, se, scores.answered & ~unknown)
    return ability_table(scores, persons.data.persons, weights=persons.data.sampling.weights)


def _from_schools(model: FittedModel, design: Design, share: Floats) -> Floats:
    """Return the covariance that not knowing the effects of schools and classes adds to abilities.

    `share` (persons, abilities, abilities) is the posterior covariance over the prior's: how far
    an estimate follows its prior mean. A class's effect takes up most of an error in its school's,
    all but the share k that its conditional variance is of its prior's. So the school adds only
    2 k - 1 times its own conditional variance.
    """
    example = example_rows(design.person, len(share))
    holders = [
        grouping
        for grouping in design.groupings[1:]
        if grouping.name in model.shared_effects and "ability" in model.roles.effects[grouping.name]
    ]
    total, inner, kept = np.zeros_like(share), None, np.ones(len(share))
    for grouping in sorted(holders, key=lambda own: -model.variances[own.name].n_levels):
        if not constant_within(grouping.index, Distinct(design.person, example)):
            continue
        effects, factor = model.shared_effects[grouping.name], model.variances[grouping.name].factor
        level = level_places(grouping, effects)[grouping.index[example]]
        inside = np.array(model.roles.effects[grouping.name]) == "ability"
        moves = on_abilities(model, design, (grouping.matrix * inside)[design.types.index])
        own = moves @ effects.covariances[level] @ moves.mT * (level >= 0)[:, None, None]
        if inner is not None and inner.lies_within(grouping.index):
            total += own * (2 * kept - 1)[:, None, None]
            continue
        prior, conditional = ((moves @ factor) ** 2).sum(axis=(1, 2)), np.einsum("pjj->p", own)
        total, inner = total + own, grouping
        kept = np.divide(conditional, prior, out=np.ones_like(prior), where=conditional > 0)
    added = share @ total @ share.mT
    return added * (np.einsum("pjj->pj", added) >= 0).all(axis=1)[:, None, None]


def _from_facets(model: FittedModel, curves: TypeCurves) -> Floats:
    """Return the variance (persons,) of the mean effect of a person's random raters, in ability."""
    design = curves.observed.design
    slope = np.abs(curves.slope)[design.types.index]
    weight = np.bincount(design.person, slope**2)[design.person]
    share = np.divide(slope, weight, out=np.zeros_like(slope), where=weight > 0)
    variance = np.zeros(len(curves.mean))
    for grouping in design.groupings[1:]:
        roles = model.roles.effects[grouping.name]
        if grouping.name not in model.shared_effects or "facet" not in roles:
            continue
        effects = model.shared_effects[grouping.name]
        level = level_places(grouping, effects)[grouping.step_levels]
        z = grouping.covariates(design.types.index) * (np.array(roles) == "facet")
        by_step = np.einsum("sri,srij,srj->sr", z, effects.covariances[level], z) * (level >= 0)
        sd = np.sqrt(by_step.mean(axis=0))
        by_level = sparse.csr_array((share * sd, (design.person, grouping.index)))
        variance += (by_level**2).sum(axis=1)
    return variance
