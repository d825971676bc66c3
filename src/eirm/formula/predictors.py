"""The checks of a formula's predictor columns, which are those of a `Responses`' properties."""

import numpy as np
import pandas as pd

from eirm.formula.parser import Formula
from eirm.responses import Responses
from eirm.responses.properties import clean_property, has_labels, refuse_stray_text, stray_labels


def clean_predictors(
    formula: Formula, frame: pd.DataFrame, *, new: bool = False
) -> tuple[pd.DataFrame, list[str]]:
    """Return a long frame with its predictors cleaned, and notes on what was changed.

    Grouping factors are left alone: ids that differ by case can be different persons.
    In `new` rows, stray text is left for the fitted levels to judge.

    >>> from eirm.formula import parse
    >>> frame, _ = clean_predictors(parse("y ~ age"), pd.DataFrame({"age": ["9", "."]}))
    >>> frame["age"].tolist()
    [9.0, nan]
    """
    used, bare = formula.variables(frame.columns), _bare_names(formula)
    cleaned, notes = {}, []
    for name in used.predictors:
        column = frame[name]
        if column.ndim > 1 or not has_labels(column):
            continue
        declared = isinstance(column.dtype, pd.CategoricalDtype)
        cleaned[name], joined = clean_property(column)
        notes += joined
        if name in bare and not (declared or new) and name.casefold() != "item":
            refuse_stray_text(cleaned[name], "row")
    changed = {name: c.array for name, c in cleaned.items() if c.dtype is not frame[name].dtype}
    if changed:
        frame = frame.copy(deep=False)
        for name, values in changed.items():
            frame[name] = values
    return frame, notes


def check_properties(formula: Formula, responses: Responses) -> None:
    """Refuse a predictor of a `Responses` that is numbers but for some stray text."""
    for name in _bare_names(formula):
        if name in responses.columns and responses.role(name) is None:
            level = responses.level(name)
            first = np.zeros(1, dtype=int)
            values = responses.values(name, first, first)
            if isinstance(values, pd.Categorical) and stray_labels(values.categories):
                unit = "item" if level == "item" else "person"
                refuse_stray_text(responses.to_long([unit, name]).set_index(unit)[name], unit)


def _bare_names(formula: Formula) -> list[str]:
    """Return the predictors as written, so that a column inside ``factor()`` is not among them."""
    return [label.strip("`") for label in formula.predictors]
