"""The fitted easiness of each item in each group, and weighted sums of the groups' differences."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from eirm.arrays import Bools, Floats, Ints
from eirm.differential.methods.explanatory.models import Models
from eirm.differential.study import Study
from eirm.errors import DataError, NotIdentifiedError, listing
from eirm.estimation.fit import Fit
from eirm.glmm import GLMMResult
from eirm.model.sample import absent_steps, step_rows


@dataclass(frozen=True, eq=False)
class CellModel:
    """The full model, item by group. A group's easiness includes its mean ability.

    Attributes
    ----------
    steps : (steps, groups, items)
        Each step's row of the model's type matrix, or -1 if the item has no such step or the
        group never met it.
    """

    models: Models
    fit: Fit
    steps: Ints

    @classmethod
    def of(cls, models: Models) -> "CellModel":
        """Fit the full model and find each cell in its design."""
        study, fit = models.study, models.full()
        data = fit.data
        rows = step_rows(data.design, data.observed.steps)
        group, item = (data.frame[name].array.codes for name in ("group", "item"))
        steps = np.full((len(rows), *study.answered.shape), -1)
        steps[:, group, item] = np.where(absent_steps(data.design)[rows], -1, rows)
        return cls(models, fit, steps)

    @cached_property
    def model(self) -> GLMMResult:
        """The fit as `eirm.fit` returns it."""
        return GLMMResult.of(self.fit)

    @property
    def study(self) -> Study:
        """The persons and responses."""
        return self.models.study

    @cached_property
    def rows(self) -> list[sparse.csr_array]:
        """For each group, the coefficients' weights in each item's mean easiness over its steps."""
        types, by_group = self.fit.data.design.types.matrix, []
        for steps in self.steps.transpose(1, 0, 2):
            step, item = np.nonzero(steps >= 0)
            share = 1 / np.bincount(item)[item]
            shape = (steps.shape[1], types.shape[0])
            by_group.append(sparse.csr_array((share, (item, steps[step, item])), shape) @ types)
        return by_group

    @cached_property
    def differences(self) -> list[sparse.csr_array]:
        """For each focal group, the weights in its easiness minus the reference group's."""
        return [rows - self.rows[0] for rows in self.rows[1:]]

    @cached_property
    def limits(self) -> Floats:
        """(focal groups, items): 0 if the difference is finite, +inf, -inf, or NaN if unknown."""
        estimates = self.model.estimates
        limits = [estimates.limits(rows @ estimates.directions) for rows in self.differences]
        return np.where(self.study.administered, limits, np.nan)

    @property
    def finite(self) -> Bools:
        """(focal groups, items): where the difference is a number."""
        return self.limits == 0

    def check_covariates(self) -> None:
        """Refuse covariates that cannot be told from the gap between the groups."""
        for rows, met in zip(self.differences, self.study.administered, strict=True):
            if not self.model.estimates.determined(rows[met].toarray()).all():
                raise DataError(
                    f"The covariates {listing(self.study.covariates)} tell the groups apart, so "
                    "their effect and the gap are one. Leave out those constant within groups."
                )

    def combine(self, matrix: Floats) -> tuple[Floats, Floats]:
        """Return sums of coefficients (n, columns) and their errors; NaN for an empty row."""
        estimates = self.model.estimates
        known = estimates.determined(matrix) & matrix.any(axis=1)
        estimate = matrix @ estimates.values + estimates.limits(matrix @ estimates.directions)
        variance = np.maximum((matrix @ estimates.covariance * matrix).sum(axis=1), 0)
        se = np.where(known & np.isfinite(estimate), np.sqrt(variance), np.nan)
        return np.where(known, estimate, np.nan), se

    def moments(self, focal: int, items: Bools) -> tuple[Floats, Floats]:
        """Return some items' finite differences and their covariance, up to a common shift."""
        rows, estimates = self.differences[focal][items], self.model.estimates
        return rows @ estimates.values, rows @ (rows @ estimates.covariance).T

    def centres(self, focal: int, anchor: Bools) -> Floats:
        """Return (items, items): weights that average the finite anchor items of an item's set."""
        sets = self.models.sets[focal]
        return shares((sets[:, None] == sets) & anchor & self.finite[focal])

    def set_columns(self, focal: int, items: Bools) -> Floats:
        """Return (chosen items, sets): an indicator for each set that holds some of `items`."""
        sets = self.models.sets[focal, items]
        return (sets[:, None] == np.unique(sets)).astype(float)


def fit_cells(models: Models) -> CellModel | None:
    """Fit the full model, with fewer variances if need be; None if it has no maximum even then."""
    if (cells := attempt(models)) or not models.variance.any():
        return cells
    groups = models.study.groups
    if len(groups) > 2:
        failing = [k + 1 for k in range(len(groups) - 1) if not attempt(models.pair(k))]
        if 0 < len(failing) < len(groups) - 1:
            cells = attempt(replace(models, unstable=tuple(groups[failing])))
    return cells or attempt(replace(models, unstable=tuple(groups)))


def attempt(models: Models) -> CellModel | None:
    """Fit the full model; None if it has no maximum."""
    with suppress(NotIdentifiedError):
        if (cells := CellModel.of(models)).model.converged:
            return cells
    return None


def shares(members: Bools) -> Floats:
    """Turn each row of a mask into equal weights that sum to one; an empty row stays zero."""
    return members / np.maximum(members.sum(axis=-1, keepdims=True), 1)
