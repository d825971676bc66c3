"""The rows at which a model's items are described: each item in each group, at every facet."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from eirm.arrays import Floats, Ints, sum_by
from eirm.errors import OptionError, unknown
from eirm.formula.factors import Factor, as_factor, crossed
from eirm.model.data import ModelData
from eirm.model.extended.recipes import with_predictors
from eirm.model.roles import Role
from eirm.numerics.codes import Distinct, constant_within, distinct_rows
from eirm.results.margins.grid import ReferenceGrid, predictor_variables, row_weights
from eirm.results.scoring.nested_effects import JointItemEffects

#: The grid's own columns: a cell's number, and the label of a moderator's band.
CELL, _BAND = "(cell)", "(band of {})"
#: The number of bands into which continuous person properties are cut, all together.
_BANDS = 10


@dataclass(frozen=True, eq=False)
class ItemGrid:
    """All that a fitted model needs to give difficulties and item curves. It holds no person.

    Attributes
    ----------
    grid
        Its first block has a row for each *cell*: an item, in one group of persons and under one
        condition. The other blocks hold the levels of the fixed facets.
    item
        The column of the items.
    groups, conditions
        The columns of the item terms that are person properties, and that vary otherwise, such as
        the node of a tree.
    facets
        The columns of the fixed facets.
    typical : (coefficients,)
        The mean row of the ability terms, if the items have random effects.
    ability
        The mean and SD of ability in the fitted population.
    joint_effects
        The joint errors of the items' random effects, if their factors are nested.
    """

    grid: ReferenceGrid
    item: str
    groups: tuple[str, ...]
    conditions: tuple[str, ...]
    facets: tuple[str, ...]
    typical: Floats
    ability: tuple[float, float] = (0.0, 1.0)
    joint_effects: JointItemEffects | None = None

    @classmethod
    def of(cls, data: ModelData) -> Self:
        """Summarize the fitted rows."""
        layout, frame, weights = cell_layout(data), data.frame, row_weights(data)
        factors = [layout.item, *layout.groups.values(), *layout.conditions.values()]
        cell, example = distinct_rows([f.digit for f in factors], len(frame))
        item, levels = str(data.item_name), data.roles.levels
        columns = {CELL: np.arange(len(example)), item: layout.item.series().array[example]}
        variables = predictor_variables(data.recipe, data.extension).values()
        used = [name for variable in variables for name in variable.columns if name in frame]
        in_cells = [name for name in frame if levels.get(name) in ("item", "dif")]
        in_cells += [n for n in used if n not in levels and _is_constant(data, n, cell, example)]
        for name in (*in_cells, *layout.groups, *layout.conditions):
            columns.setdefault(name, frame[name].array[example])
        for name in layout.banded:
            band = layout.groups[name]
            means = sum_by(band.codes, weights * frame[name].to_numpy()) / sum_by(
                band.codes, weights
            )
            columns[name] = means[band.codes[example]]
            columns[_BAND.format(name)] = band.series().array[example]
        block = pd.DataFrame(columns)
        for name in block.select_dtypes(exclude="number"):
            block[name] = as_factor(block[name]).series()

        rest = [name for name in dict.fromkeys(used) if name not in block]
        varying = {*columns_with_role(data, "facet", random=False), *_moderators(data)}
        facets = ReferenceGrid.of(data, [name for name in rest if name in varying])
        # The ability terms do not enter a difficulty, so any one value of theirs will do.
        others = ReferenceGrid.of(data, [name for name in rest if name not in varying])
        blocks = block, *facets.blocks, *(own.head(1) for own in others.blocks)
        covariates = pd.concat([facets.covariates, others.covariates], axis=1)
        grid = ReferenceGrid(blocks, tuple(np.ones(len(own)) for own in blocks), covariates)
        named = tuple(layout.groups), tuple(layout.conditions), tuple(facets.columns)
        return cls(grid, item, *named, _typical_ability_row(data))

    def rows(self, at: Mapping[str, object]) -> pd.DataFrame:
        """Return each cell at each level of the facets, or at the values that `at` gives."""
        for name in at:
            if name not in self.grid.columns or name == CELL:
                raise OptionError("In at=: " + unknown("column", name, self.columns))
        moving = {*self.grid.blocks[0], *self.facets}
        rows = self.grid.rows({n: value for n, value in at.items() if n in moving}, False)[0]
        return rows.drop(columns=[_BAND.format(name) for name in at], errors="ignore")

    @property
    def columns(self) -> list[str]:
        """The data columns that `at` may name."""
        return [name for name in self.grid.columns if not name.startswith("(")]

    def group(self, rows: pd.DataFrame) -> Factor:
        """Label each of some `rows` with its group of persons."""
        names = [_BAND.format(n) if _BAND.format(n) in rows else n for n in self.groups]
        return group_factor([as_factor(rows[name]) for name in names], len(rows))


class CellLayout(NamedTuple):
    """The factors, on the fitted rows, whose combinations have an item curve of their own."""

    item: Factor
    groups: dict[str, Factor]
    conditions: dict[str, Factor]
    banded: list[str]


def cell_layout(data: ModelData) -> CellLayout:
    """Find the columns by which the item terms, the slopes and guessing let an item differ."""
    if data.recipe.person is not None and not data.has_persons:
        raise OptionError("Difficulties need the persons in the model. Add them, as in (1|id).")
    if data.item is None:
        raise OptionError(
            "The model does not tell which rows are one item. Name that column with item=."
        )
    design, levels = data.design, data.roles.levels
    persons = design.distinct_persons
    items = Distinct.of(data.item.codes, len(data.item.levels))
    groups, conditions, banded = {}, {}, []
    for name in _moderators(data):
        if levels.get(name) in ("item", "dif") or name == data.item_name:
            continue
        factor = as_factor(data.frame[name])
        if constant_within(factor.codes, items):
            continue
        continuous = _is_continuous(data, name, factor)
        if constant_within(factor.codes, persons) and levels.get(name) != "facet":
            groups[name] = factor
            banded += [name] if continuous else []
        elif not continuous and levels.get(name) != "facet":
            conditions[name] = factor
    for name in banded:
        groups[name] = _bands(data, name, max(2, round(_BANDS ** (1 / len(banded)))), persons)
    return CellLayout(data.item, groups | _behind_indicators(data, groups), conditions, banded)


def group_factor(factors: list[Factor], n_rows: int) -> Factor:
    """Cross some person properties. With none, all persons are one group."""
    if not factors:
        return Factor(np.zeros(n_rows, dtype=int), pd.Index(["all"]))
    return crossed(factors, ":")


def columns_with_role(data: ModelData, role: Role, random: bool = True) -> list[str]:
    """List the data columns of the terms that have a role."""
    recipe, roles = data.recipe, data.roles
    labels = [v for term, own in recipe.terms.items() if roles.terms[term] == role for v in own]
    labels += [label for label in recipe.formula.offsets if roles.terms[label] == role]
    seen = dict.fromkeys(roles.effects, 0)
    for bar, terms in zip(recipe.formula.random, recipe.random, strict=True):
        name = bar.name
        for term in terms:
            if random and term.names and roles.effects[name][seen[name]] == role:
                labels += [*bar.grouping, *term.variables]
            seen[name] += len(term.names)
    expressions, known = recipe.formula.expressions, data.frame.columns
    return list(
        dict.fromkeys(name for label in labels for name in expressions[label].columns(known))
    )


def _moderators(data: ModelData) -> list[str]:
    recipes = [own for name, own in data.extension.recipes.items() if name != "spread"]
    of_curves = [name for recipe in recipes for name in recipe.predictor_columns]
    slopes = data.roles.dimensions if data.roles.has_known_slopes else ()
    return list(dict.fromkeys([*columns_with_role(data, "item"), *of_curves, *slopes]))


def _is_constant(data: ModelData, name: str, cell: Ints, example: Ints) -> bool:
    return constant_within(as_factor(data.frame[name]).codes, Distinct(cell, example))


def _is_continuous(data: ModelData, name: str, factor: Factor) -> bool:
    variables = predictor_variables(data.recipe, data.extension).values()
    as_number = any(v.levels is None and name in v.columns for v in variables)
    return as_number and data.frame[name].dtype.kind in "iuf" and len(factor.levels) > _BANDS


def _bands(data: ModelData, name: str, count: int, persons: Distinct) -> Factor:
    """Cut a person property into bands of about equally many persons."""
    own = data.frame[name].to_numpy()[persons.example]
    edges = np.quantile(own[data.observed.pattern], np.linspace(0, 1, count + 1), method="lower")
    edges = np.unique(edges)
    labels = pd.Index([f"{name} {low:.4g} to {high:.4g}" for low, high in pairwise(edges)])
    if not labels.is_unique:
        labels = pd.Index([f"{name} {low} to {high}" for low, high in pairwise(edges)])
    return Factor(np.searchsorted(edges[1:-1], own)[persons.number], labels)


def _behind_indicators(data: ModelData, groups: dict[str, Factor]) -> dict[str, Factor]:
    """Return the further person properties that, with the item, decide the DIF indicators."""
    levels, frame = data.roles.levels, data.frame
    indicators = [as_factor(frame[name]).codes for name in levels if levels[name] == "dif"]
    if not indicators:
        return {}
    assert data.item is not None
    known = [data.item, *groups.values()]

    def decide(factors: Iterable[Factor]) -> bool:
        cells = distinct_rows([f.digit for f in (*known, *factors)], len(frame))
        return all(constant_within(indicator, cells) for indicator in indicators)

    needed = {n: as_factor(frame[n]) for n in levels if levels[n] == "person" and n not in groups}
    for name in sorted(needed, key=lambda name: -len(needed[name].levels)):
        if decide(factor for other, factor in needed.items() if other != name):
            del needed[name]
    return needed


def _typical_ability_row(data: ModelData) -> Floats:
    if not any("item" in roles for roles in data.roles.effects.values()):
        return np.zeros(0)
    data = with_predictors(data)
    predictors, design = data.predictors, data.design
    assert predictors is not None
    shift = predictors.shift.matrix
    by_type = np.bincount(design.types.index, minlength=shift.shape[0]) / len(design.person)
    return predictors.mean.matrix[design.persons.index].mean(axis=0) + by_type @ shift
