"""Read the arguments `discrimination`, `guessing`, `spread` and `fixed` of `fit`."""

from collections.abc import Mapping
from numbers import Real

import numpy as np
import pandas as pd

from eirm.errors import FormulaError, OptionError
from eirm.families import Family
from eirm.formula import STEP, Formula, parse_one_sided

_EXAMPLES = {"discrimination": "0 + item", "guessing": "0 + item", "spread": "group"}


def read_terms(name: str, text: object) -> Formula | None:
    """Parse the one-sided formula of a named predictor."""
    if text is None:
        return None
    example = f"{name}={_EXAMPLES[name]!r}"
    if not isinstance(text, str):
        raise OptionError(f"{name} takes terms as text, as in {example}, not {text!r}.")
    formula = parse_one_sided(text)
    if any(STEP in expression.names for expression in formula.expressions.values()):
        raise FormulaError(f"The {name} is the same at every step, so step cannot stand in it.")
    terms = [term for term in formula.terms if term or name != "spread"]
    if not terms and not formula.offsets:
        raise FormulaError(f"{name}={text!r} leaves nothing to fit. Write terms, as in {example}.")
    # The reference SD takes the intercept's place, however the formula is spelled.
    if name == "spread" and () not in formula.terms:
        return parse_one_sided(f"{text} + 1")
    return formula


def read_guessing(guessing: object, family: Family) -> Formula | float | None:
    """Read a formula or a known chance. A chance of zero is no guessing."""
    if isinstance(guessing, Real) and not isinstance(guessing, bool):
        if not 0 <= float(guessing) < 1:
            raise OptionError(f"guessing is a chance from 0 up to 1, not {guessing!r}.")
        terms: Formula | float | None = float(guessing) or None
    else:
        terms = read_terms("guessing", guessing)
    if terms is not None and (family.ordinal or family.counts):
        raise OptionError(
            f"Guessing needs right or wrong responses, not the family {family.name!r}. For a test "
            "that mixes formats, give fit_irt a model for each item."
        )
    return terms


def read_values(fixed: object) -> dict[str, float]:
    """Return the held values by label, from a mapping or a Series such as ``params``."""
    if fixed is None:
        return {}
    if not isinstance(fixed, Mapping | pd.Series):
        raise OptionError(
            "fixed takes a fitted model, or a mapping from labels to values such as "
            f"{{'item[Q1]': 0.5, 'sd(id)': 1}}, not a {type(fixed).__name__}."
        )
    values = {}
    for label, value in fixed.items():
        if not (isinstance(value, Real) and np.isfinite(float(value))):
            raise OptionError(f"In fixed=, {label!r} must be a finite number, not {value!r}.")
        values[str(label)] = float(value)
    return values
