"""The variables of a formula on the distinct row types and the distinct persons of a table."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import TypeAlias

import numpy as np
import pandas as pd

from eirm.arrays import Floats, Ints, Numbers
from eirm.errors import DataError, FormulaError, listing
from eirm.formula import grouping
from eirm.formula.calculations.values import State
from eirm.formula.coding import Variable
from eirm.formula.evaluation import Columns, as_variable, depends_on_other_rows, evaluate, take
from eirm.formula.factors import Factor, as_factor, complete_factor
from eirm.formula.grammar.expression import Expression
from eirm.formula.parser import Formula, Term
from eirm.formula.rows import STEP, select_columns
from eirm.numerics.codes import (
    Codes,
    Distinct,
    all_differ,
    constant_within,
    distinct_rows,
    value_codes,
)

_Variable: TypeAlias = Factor | Floats


@dataclass(frozen=True, eq=False)
class PartValues:
    """The terms and offsets of one part of a design, and their variables on its distinct rows.

    `index` gives each owner's distinct row. Each of `values` has ``steps * distinct`` rows.
    """

    index: Ints
    distinct: int
    steps: int
    terms: list[Term]
    offsets: list[str]
    values: dict[str, _Variable]

    def coded(self, variables: Mapping[str, Variable]) -> dict[str, Numbers]:
        """The values, with each factor as codes of its fitted levels."""
        return {label: _coded(v, variables[label], label) for label, v in self.values.items()}


@dataclass(frozen=True, eq=False)
class FormulaValues:
    """The evaluated variables, split into those of the persons and those of the row types."""

    types: PartValues
    persons: PartValues
    person: Distinct
    person_name: Hashable
    person_labels: pd.Index
    groupings: dict[str, Factor]
    sources: dict[str, tuple[str, ...]]
    stepped: list[str]

    def describe(self, label: str) -> Variable:
        """Fix a variable's kind and levels. As in R, a boolean always has both its levels."""
        value = (self.types if label in self.types.values else self.persons).values[label]
        if not isinstance(value, Factor):
            return Variable(self.sources[label], width=value.shape[1] if value.ndim > 1 else None)
        levels, used = value.levels, np.flatnonzero(np.bincount(value.codes))
        if len(used) < len(levels) and levels.dtype != bool:
            levels = levels[used]
        if len(levels) < 2 and label not in self.stepped:
            raise DataError(
                f"{label} has only the level {listing(levels)} in the rows used, so it cannot "
                "explain anything. Take it out of the formula."
            )
        return Variable(self.sources[label], levels, value.contrasts)


def evaluate_formula(
    formula: Formula,
    frame: pd.DataFrame,
    names: Sequence[Hashable],
    state: dict[str, State],
    person: Hashable,
    steps: Sequence[Hashable] | None,
    split_by: Sequence[Hashable],
    frequency: Ints | None = None,
) -> FormulaValues:
    """Evaluate the variables on the columns `names`, and only then find the distinct rows."""
    by_column = [] if person is None or person in formula.grouping_names else [person]
    selected = select_columns(frame, [*names, *by_column, *split_by])
    columns = {name: selected[name] for name in names}
    factors = grouping.grouping_factors(formula, columns, frame.index, state, frequency, steps)
    if person is None:
        person = grouping.default_person(formula, factors, columns)
    if person is None:
        person_factor = grouping.each_row(frame.index)
    else:
        person_factor = grouping.person_factor(person, factors, selected)
    persons = Distinct.of(person_factor.codes, len(person_factor.levels))

    known = [*columns] if steps is None else [*columns, STEP]
    sources = {label: formula.expressions[label].columns(known) for label in formula.predictors}
    stepped = [label for label in sources if steps is not None and STEP in sources[label]]
    values = {
        label: _variable(formula, label, columns, state, frequency)
        for label in sources
        if label not in stepped
    }
    constant = {label for label, v in values.items() if constant_within(_array(v), persons)}
    keys = [*split_by, *(name for label in stepped for name in sources[label] if name != STEP)]
    splits = [_codes(complete_factor(selected[name], str(name))) for name in keys]
    types, example = _type_part(formula, values, constant, persons, splits)
    if steps is not None:
        expressions = [formula.expressions[label] for label in stepped]
        types = _with_steps(types, example, expressions, columns, steps, state)
    person_part = _person_part(formula, values, constant, persons)
    for part in (types, person_part):
        _check_offsets(part)
    return FormulaValues(
        types, person_part, persons, person, person_factor.levels, factors, sources, stepped
    )


def _variable(
    formula: Formula, label: str, columns: Columns, state: dict[str, State], frequency: Ints | None
) -> _Variable:
    return as_variable(
        evaluate(formula.expressions[label], columns, state[label], frequency), label
    )


def _array(value: _Variable) -> Numbers:
    return value.codes if isinstance(value, Factor) else value


def _codes(value: _Variable) -> Codes:
    return value.digit if isinstance(value, Factor) else value_codes(value)


def _labels(terms: Iterable[Term], others: Iterable[str]) -> list[str]:
    return list(dict.fromkeys([*(label for term in terms for label in term), *others]))


def _person_part(
    formula: Formula, values: dict[str, _Variable], constant: set[str], persons: Distinct
) -> PartValues:
    terms = [term for term in formula.terms if term and constant.issuperset(term)]
    offsets = [label for label in formula.offsets if label in constant]
    by_person = {label: take(values[label], persons.example) for label in _labels(terms, offsets)}
    distinct = distinct_rows([_codes(value) for value in by_person.values()], len(persons.example))
    distinct_values = {label: take(value, distinct.example) for label, value in by_person.items()}
    return PartValues(distinct.number, len(distinct.example), 1, terms, offsets, distinct_values)


def _type_part(
    formula: Formula,
    values: dict[str, _Variable],
    constant: set[str],
    persons: Distinct,
    splits: list[Codes],
) -> tuple[PartValues, Ints]:
    """The row types, and a row of each."""

    def codes_of(label: str) -> Codes:
        value = values[label]
        if label not in constant or isinstance(value, Factor):
            return _codes(value)
        # Hashing a number once for each person is cheaper than once for each row.
        codes, size = value_codes(value[persons.example])
        return Codes(codes.take(persons.number), size)

    terms = [term for term in formula.terms if not (term and constant.issuperset(term))]
    offsets = [label for label in formula.offsets if label not in constant]
    labels = [name for name in _labels(terms, [*offsets, *formula.covariates]) if name in values]
    rows = len(persons.number)
    if any(all_differ(_array(values[label])) for label in labels):
        own = {label: values[label] for label in labels}
        return PartValues(np.arange(rows), rows, 1, terms, offsets, own), np.arange(rows)
    distinct = distinct_rows([*map(codes_of, labels), *splits], rows)
    distinct_values = {label: take(values[label], distinct.example) for label in labels}
    return PartValues(
        distinct.number, len(distinct.example), 1, terms, offsets, distinct_values
    ), distinct.example


def _with_steps(
    types: PartValues,
    example: Ints,
    expressions: list[Expression],
    columns: Columns,
    steps: Sequence[Hashable],
    state: dict[str, State],
) -> PartValues:
    """Repeat the row types for each step, and evaluate on them the variables that use ``step``."""
    repeated = np.tile(np.arange(types.distinct), len(steps))
    values = {label: take(value, repeated) for label, value in types.values.items()}
    codes = np.arange(len(steps)).repeat(types.distinct)
    step = pd.Series(_step_levels(*steps), name=STEP, copy=True)
    for expression in expressions:
        label, names = expression.label, expression.columns(columns)
        if not names:
            # On the steps alone, so that poly(step, 2) does not depend on the number of types.
            value = take(evaluate(expression, {STEP: step}, state[label]), codes)
        elif depends_on_other_rows(expression):
            raise FormulaError(f"{label} mixes step with a summary of the data. Join them by ':'.")
        else:
            table: dict[Hashable, pd.Series] = {
                name: columns[name].take(example[repeated]) for name in names
            }
            table[STEP] = step.take(codes)
            value = evaluate(expression, table, state[label])
        values[label] = as_variable(value, label)
    return replace(types, steps=len(steps), values=values)


@lru_cache(maxsize=16, typed=True)
def _step_levels(*steps: Hashable) -> pd.Categorical:
    return pd.Categorical(steps, steps, ordered=True)


def _check_offsets(part: PartValues) -> None:
    for label in part.offsets:
        value = part.values[label]
        if isinstance(value, Factor) or value.ndim > 1:
            raise FormulaError(f"{label} must be one number for each row.")


def _coded(value: _Variable, variable: Variable, label: str) -> Numbers:
    if variable.levels is not None:
        factor = value if isinstance(value, Factor) else as_factor(pd.Series(value))
        same = factor.levels is variable.levels
        return factor.codes if same else factor.recoded(variable.levels, label)
    if isinstance(value, Factor):
        raise DataError(
            f"{label} was numeric in the fitted data, but now holds {listing(value.levels)}."
        )
    return value
