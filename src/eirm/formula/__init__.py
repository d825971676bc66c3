"""Formulas in the notation of lme4, and the designs that they make of long tables."""

from eirm.formula.builder import Recipe, build_design
from eirm.formula.coding import Variable
from eirm.formula.design import Design, Grouping, Part
from eirm.formula.factors import Factor, as_factor
from eirm.formula.parser import Formula, RandomTerm, Term, build_formula, parse, parse_one_sided
from eirm.formula.response import Response, read_response
from eirm.formula.rows import STEP, Dropped, complete_rows
from eirm.formula.storage.json_values import from_json_value, to_json_value

__all__ = [
    "STEP",
    "Design",
    "Dropped",
    "Factor",
    "Formula",
    "Grouping",
    "Part",
    "RandomTerm",
    "Recipe",
    "Response",
    "Term",
    "Variable",
    "as_factor",
    "build_design",
    "build_formula",
    "complete_rows",
    "from_json_value",
    "parse",
    "parse_one_sided",
    "read_response",
    "to_json_value",
]
