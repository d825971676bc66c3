"""Bind a specification to data."""

from dataclasses import replace

from eirm.errors import OptionError, unknown
from eirm.formula.predictors import check_properties, clean_predictors
from eirm.model.data import ModelData
from eirm.model.long_input import from_long
from eirm.model.roles import Roles, assign_roles
from eirm.model.spec import ModelSpec
from eirm.model.wide_input import from_responses
from eirm.responses import Responses, as_pandas
from eirm.responses.sampling import SamplingColumns


def bind(spec: ModelSpec, data: object, sampling: SamplingColumns | None = None) -> ModelData:
    """Take the complete rows of a `Responses` or a long frame, and build their design."""
    sampling = sampling or SamplingColumns()
    if isinstance(data, Responses):
        check_properties(spec.formula, data)
        bound = from_responses(spec, data, sampling)
    else:
        frame, notes = clean_predictors(spec.formula, as_pandas(data))
        bound = from_long(spec, frame, sampling)
        bound = replace(bound, notes=(*notes, *bound.notes))
    _check_facets(bound)
    return replace(bound, roles=_roles(bound))


def _roles(data: ModelData) -> Roles:
    person = (str(data.recipe.person), data.design.person) if data.has_persons else None
    if data.person is not None and len(data.person.codes):
        person = str(data.spec.person), data.person.codes
    item = None if data.item is None else (str(data.item_name), data.item)
    return assign_roles(data.recipe, data.design, data.frame, person, item, data.spec.facets)


def _check_facets(data: ModelData) -> None:
    used = [*data.recipe.predictor_columns, *data.recipe.grouping_columns]
    for name in data.spec.facets or ():
        if name in (data.recipe.person, data.item_column) and name in used:
            raise OptionError(f"{name!r} holds the persons or the items, so it is not a facet.")
        if name not in used:
            raise OptionError(f"In facets=: {unknown('column of the formula', name, used)}")
