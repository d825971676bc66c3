"""The grouping factors of a formula, and which of them holds the persons."""

from collections.abc import Hashable, Mapping, Sequence
from itertools import product

import numpy as np
import pandas as pd

from eirm.arrays import Ints
from eirm.errors import FormulaError, OptionError, unknown
from eirm.formula.calculations.values import State
from eirm.formula.design import Grouping
from eirm.formula.evaluation import Columns, evaluate
from eirm.formula.factors import Factor, as_text, complete_factor, crossed
from eirm.formula.parser import Formula
from eirm.formula.rows import STEP
from eirm.numerics.codes import Distinct, constant_within, distinct_rows

_PERSON_NAMES = ("person", "id")


def grouping_factors(
    formula: Formula,
    columns: Columns,
    index: pd.Index,
    state: dict[str, State],
    frequency: Ints | None,
    steps: Sequence[Hashable] | None = None,
) -> dict[str, Factor]:
    """Each grouping factor with the levels that occur. Without its columns, each row is a level."""
    factors = {}
    for name, labels in formula.groupings.items():
        by_step = steps is not None and STEP in labels
        expressions = [formula.expressions[own] for own in labels if not (by_step and own == STEP)]
        if all(expression.columns(columns) for expression in expressions):
            parts = [
                complete_factor(evaluate(e, columns, state[e.label], frequency), e.label)
                for e in expressions
            ]
            factors[name] = crossed(parts, ":")
        else:
            factors[name] = each_row(index)
        if steps is not None and by_step:
            factors[name] = _with_each_step(factors[name], steps, step_first=labels[0] == STEP)
    return factors


def _with_each_step(factor: Factor, steps: Sequence[Hashable], step_first: bool) -> Factor:
    """Give each level one for every step, side by side. The codes are those of the first step."""
    pairs = product(map(as_text, factor.levels.tolist()), map(as_text, steps))
    labels = [":".join(pair[::-1] if step_first else pair) for pair in pairs]
    return Factor(factor.codes.astype(np.intp) * len(steps), pd.Index(labels))


def each_row(index: pd.Index) -> Factor:
    """A factor with a level for every row."""
    return Factor(np.arange(len(index)), index)


def default_person(formula: Formula, factors: Mapping[str, Factor], columns: Columns) -> str | None:
    """The grouping factor called ``person`` or ``id``, or else the one with the most levels.

    Items are not persons, and neither are persons crossed with a property of the items, as in
    ``student:testlet``, or with a condition of their responses, as in ``student:rater``.
    """
    groupings = {frozenset(labels) for labels in formula.groupings.values()}
    conditions = {*formula.predictors, *formula.grouping_names, "rater"}

    def divides_another(labels: Sequence[str]) -> bool:
        return any(own in conditions and frozenset(labels) - {own} in groupings for own in labels)

    def rank(name: str) -> tuple[bool, bool, int]:
        labels = formula.groupings[name]
        of_items = any(label.casefold() in ("item", STEP) for label in labels) or (
            len(labels) > 1 and any(_is_item_property(label, columns) for label in labels)
        )
        is_whole = not of_items and not divides_another(labels)
        return is_whole, name.casefold() in _PERSON_NAMES, len(factors[name].levels)

    return max(factors, key=rank, default=None)


def _is_item_property(name: str, columns: Columns) -> bool:
    if name not in columns or "item" not in columns:
        return False
    item = complete_factor(columns["item"], "item")
    items = distinct_rows([item.digit], len(item.codes))
    return constant_within(complete_factor(columns[name], name).codes, items)


def person_factor(person: Hashable, factors: Mapping[str, Factor], columns: Columns) -> Factor:
    """The persons, from the name of a grouping factor or of a column."""
    if isinstance(person, str) and person in factors:
        return factors[person]
    return crossed([complete_factor(columns[person], str(person))], ":")


def check_person(person: Hashable, formula: Formula, frame: pd.DataFrame) -> None:
    """Raise an error unless `person` names a grouping factor or a column."""
    known = dict.fromkeys([*formula.grouping_names, *frame.columns])
    if not isinstance(person, Hashable) or person not in known:
        raise OptionError(unknown("person column", person, known))


def persons_first(factors: Mapping[str, Factor], persons: Distinct) -> list[str]:
    """The grouping factors by falling number of levels, after the one that is the persons."""

    def rank(name: str) -> tuple[bool, int]:
        codes, size = factors[name].codes, len(factors[name].levels)
        same = codes is persons.number or (
            size == len(persons.example) and constant_within(codes, persons)
        )
        return not same, -size

    return sorted(factors, key=rank)


def differs_by_step(formula: Formula, name: str) -> bool:
    """Tell whether ``step`` stands in a random term of the grouping factor `name`."""
    bars = [bar for bar in formula.random if bar.name == name]
    labels = [label for bar in bars for term in (bar.grouping, *bar.terms) for label in term]
    return any(formula.expressions[label].columns([STEP]) for label in labels)


def check_step_groupings(formula: Formula) -> None:
    """Allow ``step`` in a grouping factor only as itself, and crossed with a column."""
    for name, labels in formula.groupings.items():
        uses_step = [label for label in labels if formula.expressions[label].columns([STEP])]
        if uses_step and (uses_step != [STEP] or len(labels) == 1):
            raise FormulaError(
                f"{name} cannot be a grouping factor. Cross step itself with the items, as in "
                "(1|item:step), or use it before the bar, as in (0 + step|item)."
            )


def check_persons_share_steps(groupings: Sequence[Grouping], person: Ints) -> None:
    """Refuse effects by step that a person owns: the integrals over those take one shift."""
    for grouping in groupings:
        if grouping.steps > 1 and grouping.lies_within(person):
            raise FormulaError(
                f"step cannot stand in a random term of {grouping.name!r}, which is the persons "
                "or lies inside them: such an effect is the same at every step. Use step with "
                "what persons share, as in (1|id) + (0 + step|item)."
            )
