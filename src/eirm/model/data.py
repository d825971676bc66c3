"""What a model is fitted to: responses, their design, and who and what they belong to."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd

from eirm.arrays import Floats, Ints, sum_by
from eirm.families import Family
from eirm.formula import Design, Recipe
from eirm.formula.factors import Factor, as_factor
from eirm.model.extended.state import Extension, HeldValues
from eirm.model.observed import Long, Observed, Wide
from eirm.model.predictors import Predictors
from eirm.model.roles import Roles
from eirm.model.spec import ModelSpec
from eirm.model.steps import Scale
from eirm.numerics.codes import example_rows
from eirm.numerics.long_rows import by_rows, map_rows
from eirm.responses import ResponseCoding, Responses
from eirm.responses.sampling import SamplingDesign


@dataclass(frozen=True, eq=False)
class ModelData:
    """The complete rows of a model.

    Attributes
    ----------
    frame
        The columns in use, on the rows of ``observed.design``.
    item_column
        The column of `frame` that names the items, if one does.
    source
        The `Responses` that the rows came from, if any.
    person
        Who the persons are, if they are not those of the design: a model whose one grouping
        factor is the items integrates over items.
    notes
        What was left out or recoded.
    coding
        The score of each response label, by which new data are read.
    roles
        What each term belongs to.
    extension, held
        The coefficients that follow the formula's in the design, and what is not estimated.
    predictors
        On the design's row types and person rows. None for a GLMM, whose design says it all.
    type_families, type_steps : (row types,) or None
        In a test of mixed formats, each type's own; a type with no step is left out.
    start, bounds : (coefficients,) or None
        Where a preset starts, and its ranges. Its coefficients are then fitted as they are.
    """

    spec: ModelSpec
    recipe: Recipe
    observed: Observed
    sampling: SamplingDesign
    frame: pd.DataFrame
    item_column: str | None
    scale: Scale | None
    source: Responses | None = None
    person: Factor | None = None
    notes: tuple[str, ...] = ()
    coding: ResponseCoding = field(default_factory=ResponseCoding)
    roles: Roles = field(default_factory=Roles)
    extension: Extension = field(default_factory=Extension)
    held: HeldValues = field(default_factory=HeldValues)
    predictors: Predictors | None = None
    type_families: Sequence[Family] | None = None
    type_steps: Ints | None = None
    start: Floats | None = None
    bounds: tuple[Floats, Floats] | None = None
    #: (row types,) the position of each type's item in `item`, where the types have one each.
    type_item: Ints | None = None

    @property
    def family(self) -> Family:
        """The distribution of the responses."""
        return self.spec.family

    @property
    def design(self) -> Design:
        """The design of `frame`."""
        return self.observed.design

    @property
    def has_persons(self) -> bool:
        """Whether the design's persons are persons, and not single rows or something else."""
        return self.recipe.person is not None and self.person is None

    @property
    def n_persons(self) -> int | None:
        """The number of persons, if the rows have any."""
        if self.person is not None:
            return len(np.unique(self.person.codes)) if len(self.person.codes) else None
        return self.observed.n_persons if self.has_persons else None

    def person_totals(self, totals: Floats) -> Floats | None:
        """Turn the sums of the design's persons into those of the real ones, if there are any."""
        if self.person is None or self.n_persons is None:
            return totals if self.has_persons else None
        sums = sum_by(self.person.codes, self.observed.long().response)
        return sums[np.bincount(self.person.codes) > 0]

    @cached_property
    def persons(self) -> pd.Index:
        """The labels of the design's persons."""
        if self.source is not None and isinstance(self.observed, Wide):
            return self.source.persons
        design = self.design
        # Of school/id, the ids alone label the persons, unless they repeat across schools.
        for name in self.recipe.formula.groupings.get(str(self.recipe.person), ())[:1]:
            if name != self.recipe.person and name in self.frame:
                own = as_factor(self.frame[name])
                codes = own.codes[example_rows(design.person, len(design.person_labels))]
                if (labels := own.levels[codes]).is_unique:
                    return labels.rename(name)
        return design.person_labels.rename(self.recipe.person)

    def levels(self, grouping: int) -> pd.Index:
        """Return the levels of a grouping factor: for the persons', the real persons."""
        wide = isinstance(self.observed, Wide)
        return self.persons if wide else self.design.groupings[grouping].levels

    def long(self) -> Long:
        """Return a row for each response, with the real persons as the levels of their factor."""
        rows = self.observed.long()
        if rows is self.observed:
            return rows
        groupings = tuple(replace(g, levels=self.persons) for g in rows.design.groupings)
        return replace(rows, design=replace(rows.design, groupings=groupings))

    @cached_property
    def nobs(self) -> int:
        """The number of rows."""
        if isinstance(self.observed, Long):
            return len(self.frame)
        return int(self.observed.lengths[self.observed.pattern].sum())

    @cached_property
    def item_name(self) -> str | None:
        """The column of the items: `item_column`, or else a factor that no person repeats."""
        if self.item_column is not None or not self.has_persons:
            return self.item_column
        variables = self.recipe.variables.values()
        names = [name for v in variables if v.levels is not None for name in v.columns]
        for name in (*names, *self.recipe.grouping_columns):
            factor = as_factor(self.frame[name]) if name in self.frame else None
            if factor and not repeats(self.design.person, factor).size:
                return name if len(self.frame) > self.observed.n_persons else None
        return None

    @cached_property
    def item(self) -> Factor | None:
        """Each row of `frame`'s item."""
        return None if self.item_name is None else _used(as_factor(self.frame[self.item_name]))

    def type_items(self) -> Ints:
        """Return each row type's position in `item`; without items, each type is one."""
        if self.type_item is not None:
            return self.type_item
        n_types = len(self.design.types.offset) // self.observed.steps
        if self.item is None:
            return np.arange(n_types)
        return self.item.codes[example_rows(self.design.types.index, n_types)].astype(np.intp)

    def scale_rows(self) -> Ints:
        """Return, for each row of ``observed.long()``, its item's place in `scale`."""
        if isinstance(self.observed, Wide):
            return self.observed.item[self.observed.rows(self.observed.pattern)[0]]
        return scale_items(self.frame, self.item_column).codes

    def index(self) -> pd.Index:
        """Label the rows of ``observed.long()``: as in the user's frame, or by person and item."""
        if not isinstance(self.observed, Wide):
            return self.frame.index
        assert self.source is not None
        rows, person = self.observed.rows(self.observed.pattern)
        levels, codes = [self.persons, self.source.items], [person, self.observed.item[rows]]
        return pd.MultiIndex(levels, codes, names=["person", "item"], verify_integrity=False)


def scale_items(frame: pd.DataFrame, item_column: str | None) -> Factor:
    """Return the items that may each have their own steps: one, if no column names them."""
    return as_factor(frame[item_column] if item_column else pd.Series(0, frame.index))


def repeats(person: Ints, item: Factor) -> Ints:
    """Return the rows whose person and item an earlier row has too."""

    def key(some: slice) -> Ints:
        return person[some].astype(np.int64, copy=False) * len(item.levels) + item.codes[some]

    cells = (int(person.max()) + 1) * len(item.levels)
    if cells <= 16 * len(person):
        seen = np.zeros(cells, dtype=bool)

        def mark(some: slice) -> None:
            seen[key(some)] = True

        list(map_rows(mark, len(person)))
        if np.count_nonzero(seen) == len(person):
            return np.zeros(0, dtype=np.intp)
    return np.flatnonzero(pd.Index(by_rows(key, len(person))).duplicated())


def _used(factor: Factor) -> Factor:
    used = example_rows(factor.codes, len(factor.levels)) >= 0
    if used.all():
        return factor
    return Factor((np.cumsum(used) - 1)[factor.codes], factor.levels[used])
