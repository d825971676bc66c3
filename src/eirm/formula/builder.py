"""From a formula and a long table to a `Design`, and to the `Recipe` that repeats it."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from eirm.arrays import Ints, Numbers
from eirm.errors import DataError, EirmError, FormulaError, listing
from eirm.formula.calculations.functions import CONSTANTS
from eirm.formula.calculations.values import State
from eirm.formula.coding import (
    CodedTerm,
    Variable,
    check_entries,
    code_terms,
    dense_matrix,
    term_matrix,
)
from eirm.formula.design import Design, Grouping, Part
from eirm.formula.evaluation import check_names, evaluate
from eirm.formula.grouping import (
    check_person,
    check_persons_share_steps,
    check_step_groupings,
    differs_by_step,
    persons_first,
)
from eirm.formula.layout import FormulaValues, PartValues, evaluate_formula
from eirm.formula.parser import Formula
from eirm.formula.rows import STEP, Dropped, check_frame, select_columns, select_complete
from eirm.formula.storage import recipe_parts
from eirm.formula.storage.json_values import DAMAGE, Json, to_json_value
from eirm.numerics.threads import side_by_side


@dataclass(frozen=True, eq=False)
class Recipe:
    """Everything that makes the same design columns from other rows.

    Attributes
    ----------
    formula
        The formula. Its response carries the fitted value of any summary in it.
    variables
        Each variable by its label, such as ``item`` or ``scale(x)``: its data `columns`, and its
        `levels` if it is categorical.
    person
        The column or grouping factor of the persons. None if each row is a person.
    steps
        The levels of ``step``, if it is offered.
    grouping_columns
        The data columns that the grouping factors are made from.
    state
        For each variable, what its summaries and transforms estimated from the fitted rows.
    fixed, random
        The columns of the fixed terms, and of each random term.
    """

    formula: Formula
    variables: dict[str, Variable]
    person: Hashable
    steps: tuple[Hashable, ...] | None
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
        layout = evaluate_formula(
            self.formula, frame, names, self.state, person, self.steps, split_by
        )
        return _assemble(self, layout)

    def with_groupings(self, names: Iterable[str]) -> "Recipe":
        """The recipe for the fixed part and the random terms of some grouping factors.

        New rows then need no column that only the other random terms use.

        Parameters
        ----------
        names
            The grouping factors to keep: none, some or all of ``formula.grouping_names``.

        Returns
        -------
        Recipe

        Examples
        --------
        >>> from eirm.formula import parse
        >>> frame = pd.DataFrame({"id": [1, 1, 2], "item": list("aba"), "x": [1, 2, 4]})
        >>> _, recipe = build_design(parse("y ~ (x|id) + (1|item)"), frame)
        >>> design = recipe.with_groupings(["item"]).design(frame[["item"]])
        >>> [grouping.name for grouping in design.groupings]
        ['item']
        """
        formula = self.formula.with_groupings(names)
        kept = formula.grouping_names
        coded_terms = dict(zip(self.formula.random, self.random, strict=True))
        return replace(
            self,
            formula=formula,
            variables={label: self.variables[label] for label in formula.predictors},
            person=self.person if self.person in kept else None,
            grouping_columns=formula.variables(self.grouping_columns).groupings,
            state={label: self.state[label] for label in formula.expressions},
            random=tuple(coded_terms[term] for term in formula.random),
        )

    def to_dict(self) -> dict[str, Json]:
        """Write the recipe with JSON's types alone.

        Returns
        -------
        dict
            What `from_dict` restores, with every label's type and every float's digits.

        Examples
        --------
        >>> from eirm.formula import parse_one_sided
        >>> _, recipe = build_design(parse_one_sided("g"), pd.DataFrame({"g": [False, True]}))
        >>> recipe.to_dict()["variables"]
        {'g': {'columns': ['g'], 'levels': {'labels': [False, True]}}}
        """
        return {
            "formula": recipe_parts.write_formula(self.formula),
            "variables": {
                label: recipe_parts.write_variable(v) for label, v in self.variables.items()
            },
            "person": to_json_value(self.person),
            "steps": to_json_value(self.steps),
            "grouping_columns": list(self.grouping_columns),
            "grouping_levels": {},  # always empty: they may be the persons' ids
            "state": {label: recipe_parts.write_state(s) for label, s in self.state.items() if s},
        }

    @classmethod
    def from_dict(cls, stored: Mapping[str, Json]) -> "Recipe":
        """Restore a recipe. Its formula is read again, and nothing is evaluated.

        Parameters
        ----------
        stored
            As `to_dict` wrote it.

        Returns
        -------
        Recipe

        Raises
        ------
        DataError
            If an entry is absent, has the wrong type or does not fit the formula.

        Examples
        --------
        >>> from eirm.formula import parse
        >>> _, recipe = build_design(parse("y ~ scale(x)"), pd.DataFrame({"x": [1, 2, 3]}))
        >>> design = Recipe.from_dict(recipe.to_dict()).design(pd.DataFrame({"x": [4]}))
        >>> design.persons.matrix.toarray()
        array([[0., 2.]])
        """
        try:
            formula = recipe_parts.read_formula(stored["formula"])
            return _coded_recipe(
                formula,
                variables=recipe_parts.read_variables(stored["variables"], formula),
                person=recipe_parts.read_label(stored["person"]),
                steps=recipe_parts.read_steps(stored["steps"]),
                grouping_columns=recipe_parts.read_names(stored["grouping_columns"]),
                state=recipe_parts.read_states(stored["state"], formula),
            )
        except KeyError as error:
            raise DataError(f"The stored formula is damaged: it lacks {error}.") from None
        except (EirmError, *DAMAGE) as error:
            raise DataError(f"The stored formula is damaged: {error}") from None


def build_design(
    formula: Formula,
    frame: pd.DataFrame,
    *,
    person: Hashable = None,
    steps: Sequence[Hashable] | None = None,
    split_by: Sequence[Hashable] = (),
    frequency: Ints | None = None,
) -> tuple[Design, Recipe]:
    """Build the distinct rows of the design of a long table.

    Parameters
    ----------
    formula
        From `parse` or `parse_one_sided`.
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

    Returns
    -------
    design : Design
    recipe : Recipe
        What makes the same columns from other rows.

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
    state: dict[str, State] = {label: {} for label in formula.expressions}
    offered = None if steps is None else tuple(steps)
    names = [*used.predictors, *used.groupings]
    layout = evaluate_formula(formula, frame, names, state, person, offered, split_by, frequency)
    variables = {label: layout.describe(label) for label in formula.predictors}
    recipe = _coded_recipe(
        _with_fitted_response(formula, frame, frequency),
        variables=variables,
        person=layout.person_name,
        steps=offered,
        grouping_columns=used.groupings,
        state=state,
    )
    design = _assemble(recipe, layout)
    check_persons_share_steps(design.groupings, design.person)
    return design, recipe


def _coded_recipe(
    formula: Formula,
    *,
    variables: dict[str, Variable],
    person: Hashable,
    steps: tuple[Hashable, ...] | None,
    grouping_columns: tuple[str, ...],
    state: dict[str, State],
) -> Recipe:
    """Choose the columns of every term, which follow from the formula and the levels."""
    fixed = code_terms(formula.terms, variables)
    _check_labels(fixed)
    random = tuple(code_terms(bar.terms, variables) for bar in formula.random)
    return Recipe(formula, variables, person, steps, grouping_columns, state, fixed, random)


def _with_fitted_response(formula: Formula, frame: pd.DataFrame, frequency: Ints | None) -> Formula:
    """Store the summaries in a response such as ``I(t > median(t))``, for new rows to use."""
    response = formula.response_expression
    if response is None or not response.has_state or response.fitted is not None:
        return formula
    if any(name not in frame.columns and name not in CONSTANTS for name in response.names):
        return formula  # a design can be built without its response
    state: State = {}
    evaluate(response, select_columns(frame, response.columns(frame.columns)), state, frequency)
    return replace(formula, response_expression=replace(response, fitted=state))


def _check_formula(formula: Formula, columns: list[Hashable], offers_step: bool) -> None:
    if offers_step:
        if STEP in columns and any(e.columns([STEP]) for e in formula.expressions.values()):
            raise DataError(
                "The data have a column called 'step', which in this family stands for the steps "
                "between scores. Rename the column."
            )
        check_step_groupings(formula)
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


def _assemble(recipe: Recipe, layout: FormulaValues) -> Design:
    columns = tuple(name for term in recipe.fixed for name in term.names)
    terms: dict[str, Ints] = {
        t.name: t.start + np.arange(len(t.names)) for t in recipe.fixed if t.names
    }
    types, persons = layout.types.coded(recipe.variables), layout.persons.coded(recipe.variables)
    names = persons_first(layout.groupings, layout.person)
    type_part, groupings = side_by_side(
        lambda: _part(recipe, layout.types, types, len(columns)),
        lambda: tuple(_grouping(recipe, name, layout, types) for name in names),
        n_rows=layout.types.distinct,
    )
    return Design(
        columns,
        terms,
        type_part,
        _part(recipe, layout.persons, persons, len(columns)),
        layout.person.number,
        layout.person_labels,
        groupings,
    )


def _part(recipe: Recipe, part: PartValues, values: dict[str, Numbers], width: int) -> Part:
    in_part, rows = set(part.terms), part.distinct * part.steps
    terms = [term for term in recipe.fixed if term.variables in in_part]
    offset = np.zeros(rows)
    for label in part.offsets:
        offset += values[label]
    return Part(part.index, term_matrix(terms, values, (rows, width)), offset)


def _grouping(
    recipe: Recipe, name: str, layout: FormulaValues, type_values: dict[str, Numbers]
) -> Grouping:
    steps = layout.types.steps if differs_by_step(recipe.formula, name) else 1
    n_rows = steps * layout.types.distinct
    values = {label: type_values[label][:n_rows] for label in recipe.formula.covariates}
    matrices, columns, blocks = [], [], []
    for bar, terms in zip(recipe.formula.random, recipe.random, strict=True):
        if bar.name == name:
            names = [label for term in terms for label in term.names]
            columns += names
            check_entries(n_rows * len(columns))
            matrices.append(dense_matrix(terms, values, (n_rows, len(names))))
            blocks += [1] * len(names) if bar.diagonal else [len(names)]
    factor = layout.groupings[name]
    return Grouping(
        name,
        factor.levels,
        factor.codes,
        np.hstack(matrices),
        _numbered(columns),
        tuple(blocks),
        steps,
        level_for_each_step=steps > 1 and STEP in recipe.formula.groupings[name],
    )


def _numbered(labels: list[str]) -> tuple[str, ...]:
    """Tell apart an effect that stands in several terms: ``Intercept``, ``Intercept.1``."""
    seen: Counter[str] = Counter()
    numbered = []
    for label in labels:
        numbered.append(f"{label}.{seen[label]}" if seen[label] else label)
        seen[label] += 1
    return tuple(numbered)
