"""Bind a specification to data."""

from dataclasses import replace

from eirm.formula.predictors import check_properties, clean_predictors
from eirm.model.data import ModelData
from eirm.model.long_input import from_long
from eirm.model.spec import ModelSpec
from eirm.model.wide_input import from_responses
from eirm.responses import Responses, as_pandas
from eirm.responses.sampling import SamplingColumns


def bind(spec: ModelSpec, data: object, sampling: SamplingColumns | None = None) -> ModelData:
    """Take the complete rows of a `Responses` or a long frame, and build their design."""
    sampling = sampling or SamplingColumns()
    if isinstance(data, Responses):
        check_properties(spec.formula, data)
        return from_responses(spec, data, sampling)
    frame, notes = clean_predictors(spec.formula, as_pandas(data))
    bound = from_long(spec, frame, sampling)
    return replace(bound, notes=(*notes, *bound.notes))
