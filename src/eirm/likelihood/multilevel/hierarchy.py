"""Recognize two levels in a model: one factor inside another, or a bifactor pattern."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import linalg

from eirm.arrays import Ints
from eirm.formula.design import Design, Grouping
from eirm.model.covariance import Covariance
from eirm.numerics.codes import Codes, distinct_rows

#: A grid in more dimensions has too many nodes.
MOST_OUTER_DIMENSIONS = 2
MOST_INNER_DIMENSIONS = 2
#: With this many persons in an outer unit, Laplace's approximation over it errs by under 0.01.
LARGE_OUTER_UNIT = 10


@dataclass(frozen=True, eq=False)
class Hierarchy:
    """Inner units within outer units, with all their random effects in one Lambda.

    Attributes
    ----------
    inner
        The inner units, with the covariates of both levels' effects.
    outer : (rows,)
        Each row's outer unit.
    covariance
        Its first `inner_dimensions` belong to the inner units. Its entries are in theta's order.
    inner_factor
        The inner units' place among the grouping factors, or None if they are none of them.
    """

    inner: Grouping
    outer: Ints
    outer_name: str
    covariance: Covariance
    inner_dimensions: int
    inner_factor: int | None

    @property
    def outer_dimensions(self) -> int:
        """The number of latent dimensions of an outer unit."""
        return self.covariance.shape[1] - self.inner_dimensions


def lies_within(inner: Grouping, outer: Grouping) -> bool:
    """Tell whether each level of one factor meets only one level of another."""
    if len(inner.levels) < len(outer.levels):
        return False
    return inner.lies_within(outer.index)


def find_hierarchy(design: Design, covariances: Sequence[Covariance]) -> Hierarchy | None:
    """Return the two levels that hold all of a model's random effects, if there are such."""
    if len(covariances) == 1:
        return _bifactor(design, covariances[0])
    if len(covariances) == 2:
        return _nested_pair(design, covariances)
    return None


def _nested_pair(design: Design, covariances: Sequence[Covariance]) -> Hierarchy | None:
    groupings, (first, second) = design.groupings, covariances
    inner, outer = (0, 1) if len(groupings[0].levels) >= len(groupings[1].levels) else (1, 0)
    size = covariances[inner].shape[1]
    if size > MOST_INNER_DIMENSIONS or covariances[outer].shape[1] > MOST_OUTER_DIMENSIONS:
        return None
    if not lies_within(groupings[inner], groupings[outer]):
        return None
    columns = [c.columns + (size if k == outer else 0) for k, c in enumerate(covariances)]
    joint = Covariance(
        shape=(first.shape[0] + second.shape[0], first.shape[1] + second.shape[1]),
        rows=np.concatenate([first.rows, first.shape[0] + second.rows]),
        columns=np.concatenate(columns),
        modelled=linalg.block_diag(first.modelled, second.modelled),
        identified=linalg.block_diag(first.identified, second.identified),
    )
    units = replace(groupings[inner], matrix=np.hstack([g.matrix for g in groupings]))
    return Hierarchy(units, groupings[outer].index, groupings[outer].name, joint, size, inner)


def _bifactor(design: Design, covariance: Covariance) -> Hierarchy | None:
    """Find general dimensions, beside which each row loads on one specific dimension at most."""
    grouping, dimensions = design.groupings[0], covariance.shape[1]
    loads = (grouping.matrix != 0) @ (covariance.factor(np.ones(covariance.size)) != 0)
    is_specific = np.ones(dimensions, dtype=bool)
    for _ in range(MOST_OUTER_DIMENSIONS):
        crowded = loads[:, is_specific].sum(axis=1) > 1
        if crowded.any() or is_specific.all():
            is_specific[np.argmax(loads[crowded].sum(axis=0) * is_specific)] = False
    specific = loads[:, is_specific]
    if is_specific.sum() < 2 or specific.sum(axis=1).max() > 1:
        return None
    testlet = specific @ np.arange(1, specific.shape[1] + 1)
    persons = Codes(grouping.index, len(grouping.levels))
    testlets = Codes(testlet[design.types.index], specific.shape[1] + 1)
    index, example = distinct_rows([persons, testlets], len(grouping.index))
    units = replace(
        grouping,
        name=f"the specific effects of {grouping.name}",
        index=index,
        levels=pd.RangeIndex(len(example)),
    )
    column = np.where(is_specific, 0, np.cumsum(~is_specific))
    shape = covariance.shape[0], int(column.max()) + 1
    joint = replace(covariance, shape=shape, columns=column[covariance.columns])
    return Hierarchy(units, grouping.index, grouping.name, joint, 1, None)
