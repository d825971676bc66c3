"""The right-hand side of a formula as arrays, without the long design matrix."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse

from eirm.arrays import Bools, Floats, Ints
from eirm.numerics.codes import Distinct, constant_within
from eirm.numerics.partition import Partition


@dataclass(frozen=True, eq=False)
class Part:
    """Distinct rows of some design columns, and which of them each owner has.

    Attributes
    ----------
    index : (owners,)
        The distinct row of each owner. Every distinct row is used.
    matrix : CSR array (steps * distinct, columns of the whole design)
        Zero outside this part's columns. Distinct row ``t`` at step ``s`` is row
        ``s * distinct + t``; without steps, and in the person part, ``steps`` is 1.
    offset : (steps * distinct,)
    absent, certain : (steps * distinct,) or None
        The steps that no response of a row can reach, and those that every response does.
    """

    index: Ints
    matrix: sparse.csr_array
    offset: Floats
    absent: Bools | None = None
    certain: Bools | None = None


@dataclass(frozen=True, eq=False)
class Grouping:
    """A grouping factor with all its random terms side by side.

    Attributes
    ----------
    name
        As lme4 prints it, such as ``id`` or ``id:school``.
    levels
        The levels that occur.
    index : (rows,)
        Each row's level, at its first step.
    matrix : (steps * row types, effects)
        The random-effect covariates of each row type, step after step as in a `Part`.
    columns
        A label for each effect.
    blocks
        Sizes of the diagonal blocks of the effects' covariance matrix, in order:
        ``(1 + x|id)`` has ``(2,)`` and ``(1 + x||id)`` has ``(1, 1)``.
    steps
        1, unless the effects differ by step, as in ``(0 + step|item)`` or ``(1|item:step)``.
    level_for_each_step
        Whether a row's later steps have the levels that follow `index`, as in ``item:step``.
    """

    name: str
    levels: pd.Index
    index: Ints
    matrix: Floats
    columns: tuple[str, ...]
    blocks: tuple[int, ...]
    steps: int = 1
    level_for_each_step: bool = False

    @property
    def step_levels(self) -> Ints:
        """(steps, rows): each row's level at each step."""
        if self.level_for_each_step:
            return self.index + np.arange(self.steps)[:, None]
        return np.broadcast_to(self.index, (self.steps, len(self.index)))

    def lies_within(self, index: Ints) -> bool:
        """Tell whether each level meets only one value of `index` (rows,), such as one person."""
        return constant_within(index, Distinct.of(self.index, len(self.levels)))

    def covariates(self, row_type: Ints) -> Floats:
        """Return (steps, rows, effects) the covariates of rows of these types."""
        return self.matrix.reshape(self.steps, -1, self.matrix.shape[1]).take(row_type, axis=1)

    def for_types(self, old_type: Ints) -> Self:
        """Return the same factor for new row types, each of which copies an old one."""
        return replace(self, matrix=np.concatenate(self.covariates(old_type)))


@dataclass(frozen=True, eq=False)
class Design:
    """The predictors of a model on the rows of a long table.

    Row ``i`` of the long design matrix is ``types.matrix[types.index[i]] +
    persons.matrix[persons.index[person[i]]]``, and likewise its offset.

    Attributes
    ----------
    columns
        The label for each fixed effect, in R's column order.
    terms
        The columns of each fixed term.
    types
        Owned by rows: the intercept and the terms that vary within a person. Rows of one type
        also share their random-effect covariates.
    persons
        Owned by persons: the terms and offsets that are constant within every person.
    person : (rows,)
        Each row's person, numbered from zero.
    person_labels
        The persons that occur.
    groupings
        The grouping factors, the persons' first if it is one of them.
    """

    columns: tuple[str, ...]
    terms: dict[str, Ints]
    types: Part
    persons: Part
    person: Ints
    person_labels: pd.Index
    groupings: tuple[Grouping, ...]

    @property
    def distinct_persons(self) -> Distinct:
        """Each row's person, and one row of each person."""
        return Distinct.of(self.person, len(self.persons.index))

    @cached_property
    def rows_by_type(self) -> Partition:
        """The rows sorted into their types, for quick sums."""
        return Partition(self.types.index, int(self.types.index.max(initial=-1)) + 1)

    @cached_property
    def rows_by_person(self) -> Partition:
        """The rows sorted into their persons, for quick sums."""
        return Partition(self.person, len(self.persons.index))
