"""A whole model as the values of JSON, and back."""

from collections.abc import Mapping
from typing import NamedTuple

import pandas as pd

from eirm.formula import Recipe
from eirm.formula.storage.json_values import Json
from eirm.model.extended.state import Extension
from eirm.model.presets import ParameterLayout
from eirm.model.presets.binding import scale_of
from eirm.model.spec import NAMED_PREDICTORS
from eirm.results.fitted import FittedModel
from eirm.results.storage import parameters, sample, specification
from eirm.results.storage.entries import Entry
from eirm.version import __version__

FORMAT = "eirm model"
FORMAT_VERSION = 1


class SavedModel(NamedTuple):
    """All that a file holds."""

    model: FittedModel
    sample: sample.SampleSummary


def write_document(saved: SavedModel) -> dict[str, Json]:
    """Lay out a model that holds no person."""
    model, named = saved.model, saved.model.extension.recipes
    scale = None if model.spec.preset else model.scale
    return {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "written_by": f"eirm {__version__}",
        "specification": specification.write_spec(model.spec),
        "predictors": {
            "easiness": model.recipe.to_dict(),
            **{name: recipe.to_dict() for name, recipe in named.items()},
        },
        "ability_means": [
            {"label": label, "effect": k} for label, k in model.extension.means.items()
        ],
        "responses": {
            "item_column": model.item_column,
            "labels": specification.write_coding(model.coding),
            "categories": None if scale is None else specification.write_scale(scale),
        },
        "roles": specification.write_roles(model.roles),
        "coefficients": parameters.write_coefficients(model),
        "identification": parameters.write_identification(model),
        "random_effects": parameters.write_random_effects(model),
        "fit": sample.write_fit(model),
        "sample": sample.write_sample(saved.sample),
        "covariance": parameters.write_covariance(model.covariance),
    }


def read_document(document: Entry) -> SavedModel:
    """Undo `write_document`, and check that the parts belong together."""
    predictors, responses = document["predictors"], document["responses"]
    coefficients, random_effects = document["coefficients"], document["random_effects"]
    recipe = specification.read_recipe(predictors["easiness"])
    named = {
        name: specification.read_recipe(predictors[name])
        for name in NAMED_PREDICTORS
        if name in predictors.members()
    }
    spec = specification.read_spec(document["specification"], recipe, named)
    scale = scale_of(spec.preset) if spec.preset else None
    if spec.family.ordinal and not spec.preset:
        scale = specification.read_scale(responses["categories"])
    n_coefficients = len(coefficients.rows())
    variances = parameters.read_variances(random_effects, n_coefficients)
    size = n_coefficients + sum(len(component.theta) for component in variances.values())
    covariance = parameters.read_covariance(document["covariance"], size)
    estimates = parameters.read_estimates(coefficients, document["identification"], covariance)
    n_effects = max((len(component.columns) for component in variances.values()), default=0)
    means = {
        label: row["effect"].optional_count(most=n_effects - 1)
        for label, row in document["ability_means"].named_rows("label").items()
    }
    model = FittedModel(
        spec=spec,
        recipe=recipe,
        coding=specification.read_coding(responses["labels"]),
        scale=scale,
        item_column=responses["item_column"].optional_text(),
        roles=specification.read_roles(document["roles"], coefficients, random_effects, recipe),
        extension=Extension(named, means),
        held=parameters.read_held(document, spec, estimates.labels),
        terms=parameters.read_terms(coefficients),
        estimates=estimates,
        variances=variances,
        covariance=covariance,
        shared_effects=parameters.read_shared_effects(random_effects),
        llf=document["fit"]["log_likelihood"].number(finite=False),
        record=sample.read_record(document["fit"]),
    )
    _check_agreement(document, model)
    return SavedModel(model, sample.read_sample(document["sample"], model))


def _check_agreement(document: Entry, model: FittedModel) -> None:
    """Refuse estimates that are not those of the stated terms."""
    recipe, preset, roles = model.recipe, model.spec.preset, model.roles
    if preset is not None:
        labels, with_role = ParameterLayout.of(preset).labels, len(model.estimates.labels)
    else:
        labels, with_role = _labels(document, model)
    document["coefficients"].require(
        model.estimates.labels.tolist() == list(labels) and len(roles.columns) == with_role,
        "are not those of the model's terms",
    )
    document["random_effects"].require(
        {name: len(own.columns) for name, own in model.variances.items()} == _effect_counts(recipe),
        "are not those of the formula",
    )
    document["roles"].require(
        {*recipe.terms, *recipe.formula.offsets} <= set(roles.terms), "lacks a term"
    )
    if preset is None:
        steps = None if model.scale is None else tuple(model.scale.labels)
        document["responses"].require(steps == recipe.steps, "has other steps than the formula")


def _labels(document: Entry, model: FittedModel) -> tuple[pd.Index, int]:
    """Return the labels that the terms give, and how many come before the named predictors'."""
    own = [(name, term.name) for term in model.recipe.fixed for name in term.names]
    own += [(label, label) for label in model.extension.means]
    with_role = len(own)
    for prefix, recipe in model.extension.recipes.items():
        named = [(f"{prefix}:{n}", f"{prefix}:{t.name}") for t in recipe.fixed for n in t.names]
        own += named[1:] if prefix == "spread" else named  # its intercept is the reference SD
    terms = [row["term"].text() for row in document["coefficients"].rows()]
    document["coefficients"].require(
        terms == [term for _, term in own], "are not those of the model's terms"
    )
    return pd.Index([label for label, _ in own]), with_role


def _effect_counts(recipe: Recipe) -> Mapping[str, int]:
    counts = dict.fromkeys(recipe.formula.grouping_names, 0)
    for bar, terms in zip(recipe.formula.random, recipe.random, strict=True):
        counts[bar.name] += sum(len(term.names) for term in terms)
    return counts
