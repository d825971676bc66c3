"""From a formula and a long table to a `Design`, and to the `Recipe` that repeats it."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from eirm.arrays import Ints
from eirm.errors import DataError, FormulaError, listing
from eirm.formula.coding import (
    CodedTerm,
    Variable,
    check_entries,
    code_terms,
    dense_matrix,
    term_matrix,
)
from eirm.formula.design import Design, Grouping, Part
from eirm.formula.evaluation import check_names
from eirm.formula.factors import State
from eirm.formula.grouping import check_no_step, check_person, persons_first
from eirm.formula.layout import Layout, Sample, lay_out
from eirm.formula.parser import Formula
from eirm.formula.rows import STEP, Dropped, check_frame, select_complete


@dataclass(frozen=True, eq=False)
class Recipe:
    """Everything that makes the same design columns from other rows.

    Attributes
    ----------
    variables
        Each variable by its label, such as ``item`` or ``scale(x)``: its data `columns`, and its
        `levels` if it is categorical.
    person
        The column or grouping factor of the persons. None if each row is a person.
    steps
        The levels of ``step``, if it is offered.
    grouping_columns
        The data columns that the grouping factors are made from.
    """

    formula: Formula
    variables: dict[str, Variable]
    person: Hashable
    steps: tuple[Any, ...] | None
    grouping_columns: tuple[str, ...]
    state: dict[str, State]
    fixed: tuple[CodedTerm, ...]
    random: tuple[tuple[CodedTerm, ...], ...]

    @property
    def terms(self) -> dict[str, tuple[str, ...]]:
        """The labels of the variables in each fixed term."""
        return {term.name: term.variables for term in self.fixed if term.names}

    @property
    def predictor_columns(self) -> tuple[str, ...]:
        """The data columns that new rows must have."""
        names = dict.fromkeys(name for v in self.variables.values() for name in v.columns)
        return tuple(name for name in names if self.steps is None or name != STEP)

    def complete_rows(
        self, frame: pd.DataFrame, extra: Iterable[Hashable] = ()
    ) -> tuple[pd.DataFrame, Dropped]:
        """As `complete_rows`, for new rows: the response and the groupings need not be there."""
        check_frame(frame)
        present = [name for name in (*self.grouping_columns, self.person) if name in frame.columns]
        return select_complete(frame, [*self.predictor_columns, *present, *extra])

    def design(
        self,
        frame: pd.DataFrame,
        *,
        person: Hashable = None,
        split_by: Sequence[Hashable] = (),
    ) -> Design:
        """The design of new, complete rows, with the fitted columns and transforms.

        Grouping factors have the new rows' own levels. One whose columns are absent gets a level
        for each row, and likewise the persons.
        """
        check_frame(frame)
        if person is not None:
            check_person(person, self.formula, frame)
        elif self.person in (*self.formula.grouping_names, *frame.columns):
            person = self.person
        present = [name for name in self.grouping_columns if name in frame.columns]
        names = [*self.predictor_columns, *present]
        layout = lay_out(self.formula, frame, names, self.state, person, self.steps, split_by)
        return _assemble(self, layout)


def build_design(
    formula: Formula,
    frame: pd.DataFrame,
    *,
    person: Hashable = None,
    steps: Sequence[Any] | None = None,
    split_by: Sequence[Hashable] = (),
    frequency: Ints | None = None,
) -> tuple[Design, Recipe]:
    """Build the distinct rows of the design of a long table.

    Parameters
    ----------
    frame
        Complete rows, as from `complete_rows`.
    person
        The column or grouping factor of the persons. By default the grouping factor called
        ``person`` or ``id``, or else the largest that does not involve the items. With no
        grouping factor, each row is a person.
    steps
        The levels of a categorical variable ``step``, which repeats the row types.
    split_by
        Further columns in which the rows of one type must agree.
    frequency : (rows,)
        How many identical rows, at least one, each row stands for in ``scale(x)`` and the like.

    Examples
    --------
    >>> from eirm.formula import parse
    >>> frame = pd.DataFrame({"id": [1, 1, 2, 2], "item": list("abab"), "age": [9, 9, 11, 11]})
    >>> design, recipe = build_design(parse("y ~ item + age + (1|id)"), frame)
    >>> design.columns
    ('Intercept', 'item[T.b]', 'age')
    >>> design.types.matrix.toarray()
    array([[1., 0., 0.],
           [1., 1., 0.]])
    """
    check_frame(frame)
    known = frame.columns.tolist()
    _check_formula(formula, known, offers_step=steps is not None)
    if person is not None:
        check_person(person, formula, frame)
    used = formula.variables(known)
    state: dict[str, State] = {label: {} for label in formula.predictors}
    offered = None if steps is None else tuple(steps)
    names = [*used.predictors, *used.groupings]
    layout = lay_out(formula, frame, names, state, person, offered, split_by, frequency)
    variables = {label: layout.describe(label) for label in formula.predictors}
    fixed = code_terms(formula.terms, variables)
    _check_labels(fixed)
    random = tuple(code_terms(bar.terms, variables) for bar in formula.random)
    recipe = Recipe(
        formula, variables, layout.person_name, offered, used.groupings, state, fixed, random
    )
    return _assemble(recipe, layout), recipe


def _check_formula(formula: Formula, columns: list[Hashable], offers_step: bool) -> None:
    if offers_step:
        if STEP in columns and any(e.columns([STEP]) for e in formula.expressions.values()):
            raise DataError(
                "The data have a column called 'step', which in this family stands for the steps "
                "between scores. Rename the column."
            )
        check_no_step(formula)
        columns = [*columns, STEP]
    for expression in formula.expressions.values():
        if STEP in expression.names and STEP not in columns:
            raise FormulaError(
                "Unknown column 'step'. Only the families 'adjacent' and 'cumulative' offer it."
            )
        check_names(expression, columns)
        if not expression.columns(columns):
            raise FormulaError(f"{expression.label} uses no column of the data.")


def _check_labels(terms: Sequence[CodedTerm]) -> None:
    for labels in ([t.name for t in terms], [name for t in terms for name in t.names]):
        if len(set(labels)) < len(labels):
            repeated = listing(label for label, count in Counter(labels).items() if count > 1)
            raise FormulaError(f"Several effects would be called {repeated}. Rename a column.")


def _assemble(recipe: Recipe, layout: Layout) -> Design:
    columns = tuple(name for term in recipe.fixed for name in term.names)
    terms = {t.name: t.start + np.arange(len(t.names)) for t in recipe.fixed if t.names}
    types, persons = layout.types.coded(recipe.variables), layout.persons.coded(recipe.variables)
    groupings = tuple(
        _grouping(recipe, name, layout, types)
        for name in persons_first(layout.groupings, layout.person)
    )
    return Design(
        columns,
        terms,
        _part(recipe, types, len(columns)),
        _part(recipe, persons, len(columns)),
        layout.person.number,
        layout.person_labels,
        groupings,
    )


def _part(recipe: Recipe, sample: Sample, width: int) -> Part:
    own, rows = set(sample.terms), sample.distinct * sample.steps
    terms = [term for term in recipe.fixed if term.variables in own]
    offset = sum((sample.values[label] for label in sample.offsets), np.zeros(rows))
    return Part(sample.index, term_matrix(terms, sample.values, (rows, width)), offset)


def _grouping(recipe: Recipe, name: str, layout: Layout, types: Sample) -> Grouping:
    values = {label: types.values[label][: types.distinct] for label in recipe.formula.covariates}
    matrices, columns, blocks = [], [], []
    for bar, terms in zip(recipe.formula.random, recipe.random, strict=True):
        if ":".join(bar.grouping) == name:
            names = [label for term in terms for label in term.names]
            columns += names
            check_entries(types.distinct * len(columns))
            matrices.append(dense_matrix(terms, values, (types.distinct, len(names))))
            blocks += [1] * len(names) if bar.diagonal else [len(names)]
    factor = layout.groupings[name]
    return Grouping(
        name, factor.levels, factor.codes, np.hstack(matrices), _numbered(columns), tuple(blocks)
    )


def _numbered(labels: list[str]) -> tuple[str, ...]:
    """Tell apart an effect that stands in several terms: ``Intercept``, ``Intercept.1``."""
    seen: Counter[str] = Counter()
    numbered = []
    for label in labels:
        numbered.append(f"{label}.{seen[label]}" if seen[label] else label)
        seen[label] += 1
    return tuple(numbered)
