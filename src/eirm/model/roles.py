"""The role of each term: part of an item's easiness, of a person's ability, or of a facet.

Roles follow from the formula and the design, never from the estimates:

item
    Terms with the item, an item property or ``step``, alone or by a person property (DIF).
ability
    Person properties and what holds persons, such as the school. Also a variable of the
    persons' random term by a person property, or alone if it is no item property.
facet
    The rest, whatever ``facets=`` names, and by default a column called ``rater``.

Where the first two both apply, ability wins. The intercept belongs to the items, unless an offset
anchors them: then it is the mean ability. In ``(0 + a|id)``, with known slopes ``a``, only the
terms that ``a`` multiplies are on the scale of ability.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Literal, TypeAlias, get_args

import numpy as np
import pandas as pd
from pandas.api.types import is_float_dtype

from eirm.arrays import Bools, Ints
from eirm.formula import STEP, Design, Recipe
from eirm.formula.coding import INTERCEPT, CodedTerm
from eirm.formula.factors import Factor
from eirm.numerics.codes import Codes, Distinct, constant_within, distinct_rows, value_codes

Role: TypeAlias = Literal["item", "ability", "facet"]

#: What a data column describes. A "dif" column is decided by the item and the person's group.
Level: TypeAlias = Literal["person", "item", "dif", "facet", "response"]

_DEFAULT_FACET = "rater"


@dataclass(frozen=True)
class Roles:
    """What each term of a formula belongs to, as plain data.

    Attributes
    ----------
    person, item
        The grouping factor or column of the persons, and the column of the items, if known.
    levels
        What each data column of the formula describes.
    terms
        The role of each fixed term, by the names of ``design.terms``, and of each offset.
    columns
        The role of each fixed column.
    effects
        For each grouping factor, the role of each of its effects.
    origin
        In ``0 + group + item`` the group's columns take the intercept's place. This is then the
        column of the reference group, whose coefficient is taken from every ability and added to
        every easiness, so that the scale is that of ``0 + item + group``.
    dimensions
        The columns of the persons' random term that vary within persons.
    """

    person: str | None = None
    item: str | None = None
    levels: dict[str, Level] = field(default_factory=dict)
    terms: dict[str, Role] = field(default_factory=dict)
    columns: tuple[Role, ...] = ()
    effects: dict[str, tuple[Role, ...]] = field(default_factory=dict)
    origin: int | None = None
    dimensions: tuple[str, ...] = ()

    @property
    def has_known_slopes(self) -> bool:
        """Whether the persons' one effect is multiplied by a column, as in ``(0 + a|id)``."""
        return bool(self.dimensions) and len(self.effects[str(self.person)]) == 1

    @property
    def is_multidimensional(self) -> bool:
        """Whether a person has several abilities."""
        return bool(self.dimensions) and not self.has_known_slopes

    def mask(self, role: Role) -> Bools:
        """Mark the fixed columns that have a role."""
        return np.array([own == role for own in self.columns], dtype=bool)

    def names(self, role: Role) -> list[str]:
        """List the fixed terms, offsets and grouping factors that have a role."""
        fixed = [name for name, own in self.terms.items() if own == role]
        return fixed + [f"random {name}" for name, own in self.effects.items() if role in own]

    @property
    def ability_in_words(self) -> str:
        """Say who the persons are and what their ability includes, if they have an effect."""
        if self.person not in self.effects:
            return ""
        terms = [name for name in self.names("ability") if name != f"random {self.person}"]
        plus = f" plus {', '.join(terms)}" if terms else ""
        return (
            f"The persons are the levels of {self.person}. Ability is a person's own effect{plus}."
        )

    def __str__(self) -> str:
        listed = {role: ", ".join(self.names(role)) for role in get_args(Role)}
        return "; ".join(f"{role} ({names})" for role, names in listed.items() if names) or "none"


def assign_roles(
    recipe: Recipe,
    design: Design,
    frame: pd.DataFrame,
    person: tuple[str, Ints] | None,
    item: tuple[str, Factor] | None,
    facets: Collection[str] | None,
    n_persons: int,
) -> Roles:
    """Decide every term's role.

    Parameters
    ----------
    recipe, design, frame
        The coded formula, its design, and the data columns on the design's rows.
    person
        The name of the persons and each row's person, if the rows have any.
    item
        The name of the item column and each row's item, if known.
    facets
        The columns that are facets. None takes a column called ``rater``.
    n_persons
        How many persons the rows stand for: those with equal predictors may share their rows.
    """
    formula = recipe.formula
    person_name, item_name = person[0] if person else None, item[0] if item else None
    if facets is None:
        named = (name for name in frame.columns if str(name).casefold() == _DEFAULT_FACET)
        facets = [name for name in named if name not in (person_name, item_name)]
    names = [*recipe.predictor_columns, *recipe.grouping_columns]
    who, what = person[1] if person else None, item[1] if item else None
    levels = _column_levels(frame, names, who, what, facets, n_persons)
    if recipe.steps is not None:
        levels[STEP] = "item"

    def columns_of(labels: Iterable[str]) -> set[str]:
        return {name for label in labels for name in formula.expressions[label].columns(levels)}

    own_terms = (bar for bar in formula.random if bar.name == person_name)
    dimensions = columns_of(label for bar in own_terms for term in bar.terms for label in term)
    dimensions = {name for name in dimensions if levels[name] != "person"}
    n_effects = sum(len(g.columns) for g in design.groupings if g.name == person_name)

    def role_of(labels: Iterable[str]) -> Role:
        columns = columns_of(labels)
        role = _role({name: levels[name] for name in columns}, dimensions)
        lacks_slope = n_effects == 1 and not columns >= dimensions
        return "facet" if role == "ability" and lacks_slope else role

    effects: dict[str, tuple[Role, ...]] = {}
    for bar, coded in zip(formula.random, recipe.random, strict=True):
        name = bar.name
        for term in coded:
            if name == person_name:
                role: Role = "ability"
            elif person and _lies_within_persons(design, name, person[1]):
                role = "facet"
            else:
                role = role_of([*bar.grouping, *term.variables])
            effects[name] = effects.get(name, ()) + (role,) * len(term.names)

    fixed = [term for term in recipe.fixed if term.names]
    terms = {term.name: role_of(term.variables) for term in fixed if term.variables}
    offsets = {label: role_of([label]) for label in formula.offsets}
    means = {t.name for t in fixed if t.variables and columns_of(t.variables) <= dimensions}
    estimated = [name for name, role in terms.items() if role == "item" and name not in means]
    anchored = "item" in offsets.values() and _offset_anchors(design, estimated, effects)
    if anchored:
        terms |= {name: "ability" for name in means if terms[name] == "item"}
    if any(not term.variables for term in fixed):
        is_mean = anchored and not (dimensions and n_effects == 1)
        terms = {INTERCEPT: "ability" if is_mean else "item", **terms}
    of_ability = [term for term in fixed if terms[term.name] == "ability"]
    return Roles(
        person=person_name,
        item=item_name,
        levels=levels,
        terms=terms | offsets,
        columns=tuple(terms[term.name] for term in fixed for _ in term.names),
        effects=effects,
        origin=None if anchored else _reference_column(recipe, of_ability, levels),
        dimensions=tuple(sorted(dimensions)),
    )


def _offset_anchors(design: Design, terms: list[str], effects: dict[str, tuple[Role, ...]]) -> bool:
    """Tell whether the rows with an offset are free of all these estimated item terms."""
    has_offset = design.types.offset != 0
    if any(
        design.types.matrix[:, design.terms[name]][has_offset].count_nonzero() for name in terms
    ):
        return False
    for grouping in design.groupings:
        of_items = grouping.matrix[:, np.array(effects[grouping.name]) == "item"]
        if of_items[has_offset[: len(of_items)]].any():
            return False
    return True


def _role(levels: dict[str, Level], dimensions: set[str]) -> Role:
    """Return the role of a term with these columns, beside a person term with `dimensions`."""
    if "facet" in levels.values():
        return "facet"
    varying = {name: level for name, level in levels.items() if level != "person"}
    of_items = any(level in ("item", "dif") for level in varying.values())
    by_person_property = len(varying) < len(levels)
    if dimensions.issuperset(varying) and (by_person_property or not of_items):
        return "ability"
    return "item" if of_items else "facet"


def _column_levels(
    frame: pd.DataFrame,
    names: Iterable[str],
    person: Ints | None,
    item: Factor | None,
    facets: Collection[str],
    n_persons: int,
) -> dict[str, Level]:
    persons = None if person is None else _distinct(person)
    items = None if item is None else Distinct.of(item.codes, len(item.levels))
    values = {name: _comparable(frame[name]) for name in names}
    levels: dict[str, Level] = {}
    for name, column in values.items():
        if name in facets:
            levels[name] = "facet"
        elif persons is not None and constant_within(column, persons):
            levels[name] = "person"
        elif items is not None and constant_within(column, items):
            levels[name] = "item"
        elif items is None and persons is not None and not is_float_dtype(frame[name]):
            # Without an item column, the items are what the factors make of a person's rows.
            levels[name] = "item"
        else:
            levels[name] = "response" if persons is not None else "person"
    varying = [name for name, level in levels.items() if level == "response"]
    if varying and items is not None and persons is not None:
        properties = [values[name] for name, level in levels.items() if level == "person"]
        cells = _items_by_group(items, persons, properties, n_persons)
        levels |= {name: "dif" for name in varying if constant_within(values[name], cells)}
    return levels


def _items_by_group(
    items: Distinct, persons: Distinct, properties: list[Ints], n_persons: int
) -> Distinct:
    """Cross the items with the person properties that have few values."""
    digits = [Codes(items.number, len(items.example))]
    for values in properties:
        codes, size = value_codes(values[persons.example])
        # A property that nearly tells the persons apart would decide any column.
        if size**2 <= max(n_persons, 4):
            digits.append(Codes(codes[persons.number], size))
    cells = distinct_rows(digits, len(items.number))
    n_responses = len(items.number) * n_persons / len(persons.example)
    return cells if 2 * len(cells.example) <= n_responses else items


def _distinct(codes: Ints) -> Distinct:
    return distinct_rows([Codes(codes, int(codes.max()) + 1)], len(codes))


def _comparable(column: pd.Series) -> Ints:
    if isinstance(column.dtype, pd.CategoricalDtype):
        return np.asarray(column.array.codes)
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf":
        return np.asarray(column)
    return np.asarray(pd.factorize(column)[0])


def _lies_within_persons(design: Design, name: str, person: Ints) -> bool:
    """Tell whether a grouping factor cuts persons into parts, as ``id:testlet`` does."""
    grouping = next(grouping for grouping in design.groupings if grouping.name == name)
    if len(grouping.levels) <= person.max() + 1:
        return False
    return grouping.lies_within(person)


def _reference_column(
    recipe: Recipe, terms: list[CodedTerm], levels: dict[str, Level]
) -> int | None:
    """Return the first column of an ability term whose columns sum to the intercept."""
    for term in terms:
        variables = [recipe.variables[label] for label in term.variables]
        every_level = all(
            variable.levels is not None and len(variable.levels) == len(coding.names)
            for variable, coding in zip(variables, term.codings, strict=True)
        )
        of_items = any(levels[name] == "item" for v in variables for name in v.columns)
        if variables and every_level and not of_items:
            return term.start
    return None
