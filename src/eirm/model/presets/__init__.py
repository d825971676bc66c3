"""The classic item response models as a specification of the one model, with an a, b, c table."""

from eirm.model.presets.definition import FORMATS, ItemResponseModel
from eirm.model.presets.layout import ParameterLayout

__all__ = ["FORMATS", "ItemResponseModel", "ParameterLayout"]
