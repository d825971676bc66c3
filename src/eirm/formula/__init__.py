"""Formulas in the notation of lme4, and the designs that they make of long tables."""

from eirm.formula.builder import Recipe, build_design
from eirm.formula.coding import Variable
from eirm.formula.design import Design, Grouping, Part
from eirm.formula.parser import Formula, parse
from eirm.formula.response import Response, read_response
from eirm.formula.rows import STEP, Dropped, complete_rows

__all__ = [
    "STEP",
    "Design",
    "Dropped",
    "Formula",
    "Grouping",
    "Part",
    "Recipe",
    "Response",
    "Variable",
    "build_design",
    "complete_rows",
    "parse",
    "read_response",
]
