"""The parts of a `Recipe` as JSON types, and back.

A reader raises `KeyError`, `TypeError` or `ValueError` on what does not fit, which
`Recipe.from_dict` reports as damage.
"""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import get_args

import numpy as np
import pandas as pd

from eirm.formula.calculations.values import State
from eirm.formula.coding import Variable
from eirm.formula.contrasts import ContrastKind, Contrasts
from eirm.formula.grammar.expression import Expression
from eirm.formula.parser import Formula, parse, parse_one_sided
from eirm.formula.storage.json_values import Json, expect, from_json_value, to_json_value


def write_formula(formula: Formula) -> Json:
    """The text, the grouping factors that are kept, and the state of the response."""
    response = formula.response_expression
    fitted = response.fitted if response else None
    return {
        "text": formula.text,
        "one_sided": response is None,
        "groupings": list(formula.grouping_names),
        "response_state": None if fitted is None else write_state(fitted),
    }


def read_formula(stored: Json) -> Formula:
    """Parse the text again, under the same rules as a typed formula."""
    entries = expect(stored, dict)
    read = parse_one_sided if expect(entries["one_sided"], bool) else parse
    formula = read(entries["text"])
    if (groupings := read_names(entries["groupings"])) != formula.grouping_names:
        formula = formula.with_groupings(groupings)
    if entries["response_state"] is None:
        return formula
    fitted = _read_state(entries["response_state"], formula.left)
    return replace(formula, response_expression=replace(formula.left, fitted=fitted))


def write_variable(variable: Variable) -> Json:
    """A variable's columns, with its levels and contrasts or its width where it has them."""
    entries: dict[str, Json] = {"columns": list(variable.columns)}
    if variable.levels is not None:
        entries["levels"] = to_json_value(variable.levels)
    if (contrasts := variable.contrasts) is not None:
        entries["contrasts"] = {
            "kind": contrasts.kind,
            "reference": to_json_value(contrasts.reference),
            "position": to_json_value(contrasts.position),
            "reverse": to_json_value(contrasts.reverse),
            "scaled": to_json_value(contrasts.scaled),
            "values": to_json_value(contrasts.values),
            "names": to_json_value(contrasts.names),
        }
    if variable.width is not None:
        entries["width"] = variable.width
    return entries


def read_variables(stored: Json, formula: Formula) -> dict[str, Variable]:
    """The variables of the formula's predictors."""
    variables = {}
    for label in formula.predictors:
        entries = expect(expect(stored, dict)[label], dict)
        columns = read_names(entries["columns"])
        if not columns or formula.expressions[label].columns(columns) != columns:
            raise ValueError(f"{label} is not made of the columns {list(columns)}")
        variables[label] = Variable(
            columns,
            levels=_read_index(entries["levels"]) if "levels" in entries else None,
            contrasts=_read_contrasts(entries["contrasts"]) if "contrasts" in entries else None,
            width=_read_width(entries["width"]) if "width" in entries else None,
        )
    return variables


def _read_width(stored: Json) -> int:
    if (width := expect(stored, int)) < 1:
        raise ValueError(f"a basis has {width} columns")
    return width


def _read_contrasts(stored: Json) -> Contrasts:
    entries = expect(stored, dict)
    if entries["kind"] not in get_args(ContrastKind):
        raise ValueError(f"there are no contrasts called {entries['kind']!r}")
    values, names = from_json_value(entries["values"]), from_json_value(entries["names"])
    return Contrasts(
        entries["kind"],
        reference=read_label(entries["reference"]),
        position=expect(entries["position"], int),
        reverse=expect(entries["reverse"], bool),
        scaled=expect(entries["scaled"], bool),
        values=None if values is None else expect(values, np.ndarray),
        names=None if names is None else expect(names, tuple),
    )


def write_state(state: State) -> Json:
    """What each call of one variable estimated from the fitted rows."""
    return {
        call: {name: to_json_value(value) for name, value in estimates.items()}
        for call, estimates in state.items()
    }


def read_states(stored: Json, formula: Formula) -> dict[str, State]:
    """The state of every variable. One that is only subtracted was never evaluated."""
    entries = expect(stored, dict)
    states: dict[str, State] = {label: {} for label in formula.expressions}
    for label in (*formula.predictors, *formula.grouping_variables):
        states[label] = _read_state(entries.get(label, {}), formula.expressions[label])
    return states


def _read_state(stored: Json, expression: Expression) -> State:
    """Demand the state of every call, which would otherwise be estimated again from new rows."""
    state: State = {}
    for label in (call.label for call in expression.calls if call.label):
        estimates = expect(expect(stored, dict)[label], dict)
        state[label] = {name: from_json_value(value) for name, value in estimates.items()}
        if not all(isinstance(value, np.ndarray | pd.Index) for value in state[label].values()):
            raise TypeError(f"the state of {label} is neither numbers nor labels")
    return state


def _read_index(stored: Json) -> pd.Index:
    levels = expect(from_json_value(stored), pd.Index)
    _check_levels(levels.tolist())
    return levels


def read_steps(stored: Json) -> tuple[Hashable, ...] | None:
    """The levels of ``step``, if it is offered."""
    if stored is None:
        return None
    steps = expect(from_json_value(stored), tuple)
    _check_levels(steps)
    return steps


def _check_levels(levels: Sequence[Hashable]) -> None:
    if not levels or None in levels or len(set(levels)) < len(levels):
        raise ValueError("a factor's levels are missing or repeated")


def read_names(stored: Json) -> tuple[str, ...]:
    """A list of texts."""
    return tuple(expect(name, str) for name in expect(stored, list))


def read_label(stored: Json) -> Hashable:
    """One level, or the name of a column."""
    label = from_json_value(stored)
    if not isinstance(label, Hashable):
        raise TypeError("a list stands in the place of a label")
    return label
