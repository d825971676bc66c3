"""Bind a specification to data."""

from dataclasses import replace

import pandas as pd

from eirm.errors import NotIdentifiedError, OptionError, unknown
from eirm.formula.predictors import check_properties, clean_predictors
from eirm.formula.rows import check_columns
from eirm.model.data import ModelData
from eirm.model.extended.fixed import anchored_means, has_person_effect, with_held_values
from eirm.model.extended.recipes import code_extension, extend
from eirm.model.long_input import from_long
from eirm.model.priors import PriorOption, Priors, choose_priors, option_counts
from eirm.model.roles import Roles, assign_roles
from eirm.model.spec import ModelSpec
from eirm.model.wide_input import from_responses
from eirm.responses import Responses, as_pandas
from eirm.responses.sampling import SamplingColumns


def bind(
    spec: ModelSpec,
    data: object,
    sampling: SamplingColumns | None = None,
    priors: PriorOption = None,
) -> ModelData:
    """Take the complete rows of a `Responses` or a long frame, and build their design.

    `priors` is the user's argument, if the specification is to get its priors from it: those on
    guessing depend on the items.
    """
    bound = _complete_rows(spec, data, sampling or SamplingColumns())
    _check_facets(bound)
    bound = replace(bound, roles=_roles(bound))
    if priors is not None:
        bound = replace(bound, spec=replace(bound.spec, priors=_priors(bound, priors)))
    if bound.spec.is_glmm and not spec.fixed:
        return bound
    if not bound.spec.is_glmm:
        _check_ability(bound)
    bound = with_held_values(extend(bound, code_extension(bound, anchored_means(bound))))
    return bound if bound.predictors is None else replace(bound, type_item=bound.type_items())


def _complete_rows(spec: ModelSpec, data: object, sampling: SamplingColumns) -> ModelData:
    formulas = [spec.formula, *spec.named_formulas.values()]
    if isinstance(data, Responses):
        for formula in formulas:
            check_columns(formula, data.columns)
            check_properties(formula, data)
        return from_responses(spec, data, sampling.among(data.columns))
    frame, notes = as_pandas(data), []
    for formula in formulas:
        frame, own = clean_predictors(formula, frame)
        notes += own
    for formula in formulas[1:]:
        check_columns(formula, frame.columns.tolist())
    bound = from_long(spec, frame, sampling.among(frame.columns))
    return replace(bound, notes=(*notes, *bound.notes))


def _priors(data: ModelData, option: PriorOption) -> Priors:
    named, source = data.spec.named_formulas, data.source
    if isinstance(option, str) and option == "default" and "guessing" not in named:
        return data.spec.priors
    if data.item is None and option:
        raise OptionError(
            "Priors are on the parameters of items, and no column is known to hold them. Name it "
            "with item=, or pass priors=None."
        )
    items = pd.Index([]) if data.item is None else data.item.levels
    n_options = None
    if source is not None and source.n_options is not None:
        n_options = source.n_options[source.items.get_indexer(items)]
    parameters = "a" * ("discrimination" in named) + "b" + "c" * ("guessing" in named)
    return choose_priors(option, parameters, option_counts(n_options, len(items)))


def _check_ability(data: ModelData) -> None:
    """Refuse the models in which a slope has no ability to multiply."""
    if not has_person_effect(data):
        raise NotIdentifiedError(
            "A model with discrimination, guessing, spread or priors needs a random effect for "
            "persons. Add one, as in (1|id)."
        )


def _roles(data: ModelData) -> Roles:
    person = (str(data.recipe.person), data.design.person) if data.has_persons else None
    if data.person is not None and len(data.person.codes):
        person = str(data.spec.person), data.person.codes
    item = None if data.item is None else (str(data.item_name), data.item)
    n_persons = data.observed.n_persons if data.person is None else len(data.person.levels)
    return assign_roles(
        data.recipe, data.design, data.frame, person, item, data.spec.facets, n_persons
    )


def _check_facets(data: ModelData) -> None:
    used = [*data.recipe.predictor_columns, *data.recipe.grouping_columns]
    for name in data.spec.facets or ():
        if name in (data.recipe.person, data.item_column) and name in used:
            raise OptionError(f"{name!r} holds the persons or the items, so it is not a facet.")
        if name not in used:
            raise OptionError(f"In facets=: {unknown('column of the formula', name, used)}")
