"""The fitted easiness of each item in each group, and weighted sums of the groups' differences."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from eirm.arrays import Bools, Floats, Ints
from eirm.differential.methods.explanatory.combinations import Combinations
from eirm.differential.methods.explanatory.curves import Abilities, GroupCurves
from eirm.differential.methods.explanatory.models import Models
from eirm.differential.study import Study
from eirm.errors import DataError, NotIdentifiedError, TooLargeError, listing
from eirm.estimation.fit import Fit
from eirm.families import ABSENT, CERTAIN
from eirm.glmm import GLMMResult
from eirm.model.predictors import Predictors
from eirm.model.sample import absent_steps, step_rows
from eirm.numerics.hashing import generic_values
from eirm.numerics.structured import CovarianceMatrix, transformed, variances

#: A sum of coefficients that changes by less has not moved.
_UNMOVED = 1e-7
_MOST_WHOLE = 6_000


@dataclass(frozen=True, eq=False)
class CellModel:
    """The full model, item by group. A group's easiness includes its mean ability.

    With slopes, an item's focal minus reference easiness is its slope times the gap in ability,
    plus its DIF. The Rasch model is the case in which every slope is 1.

    Attributes
    ----------
    steps : (steps, groups, items)
        Each step's row of the model's type matrix, or -1 if the item has no such step or the
        group never met it.
    rasch
        The Rasch model of the same responses, if this one has slopes.
    """

    models: Models
    fit: Fit
    steps: Ints
    rasch: "CellModel | None" = None

    @classmethod
    def of(cls, models: Models) -> "CellModel":
        """Fit the full model and find each cell in its design."""
        fit = models.full()
        groups = fit.data.frame["group"].array.codes
        return cls(models, fit, cell_steps(fit, groups, models.study.answered.shape))

    def beside(self, rasch: "CellModel") -> "CellModel":
        """Return a model with slopes, complete with what is known after its fit."""
        assert self.models.slopes is not None
        slopes = replace(self.models.slopes, fitted=self.slopes)
        return replace(self, models=replace(self.models, slopes=slopes, near=None), rasch=rasch)

    @property
    def has_slopes(self) -> bool:
        """Whether the items have slopes of their own."""
        return self.models.slopes is not None

    @cached_property
    def model(self) -> GLMMResult:
        """The fit as `eirm.fit` returns it."""
        return GLMMResult.of(self.fit)

    @property
    def study(self) -> Study:
        """The persons and responses."""
        return self.models.study

    @property
    def type_matrix(self) -> sparse.csr_array:
        """The coefficients' weights in the easiness of each of `steps`."""
        return self.fit.data.design.types.matrix

    @cached_property
    def rows(self) -> list[sparse.csr_array]:
        """For each group, the coefficients' weights in each item's mean easiness over its steps."""
        types, by_group = self.type_matrix, []
        for steps in self.steps.transpose(1, 0, 2):
            step, item = np.nonzero(steps >= 0)
            share = 1 / np.bincount(item)[item]
            shape = (steps.shape[1], types.shape[0])
            by_group.append(sparse.csr_array((share, (item, steps[step, item])), shape) @ types)
        return by_group

    @cached_property
    def item_types(self) -> Ints:
        """For each item, a row type of the design that belongs to it; -1 if nobody met it."""
        return self.steps[0].max(axis=0)

    @cached_property
    def slope_rows(self) -> sparse.csr_array:
        """The coefficients' weights in each item's slope; none under the Rasch model."""
        if not self.has_slopes:
            return sparse.csr_array(self.rows[0].shape)
        return self._predictors.discrimination.matrix[self.item_types]

    @cached_property
    def logit_guessing_rows(self) -> sparse.csr_array:
        """The coefficients' weights in the logit of each item's guessing."""
        if not (self.has_slopes and self._predictors.guessing):
            return sparse.csr_array(self.rows[0].shape)
        return self._predictors.guessing.matrix[self.item_types]

    @cached_property
    def slopes(self) -> Floats:
        """Each item's slope, (items,)."""
        if not self.has_slopes:
            return np.ones(self.steps.shape[-1])
        return self.slope_rows @ self.fit.estimates.values

    @cached_property
    def curves(self) -> list[GroupCurves]:
        """Each group's curves, over its own `abilities`."""
        types, estimates = self.type_matrix, self.fit.estimates
        limits = np.nan_to_num(self.limits_of(types))
        easiness = np.clip(types @ estimates.values + limits, -CERTAIN, CERTAIN)
        easiness = np.where(self.steps >= 0, easiness[self.steps], ABSENT)
        guessing: Floats = np.zeros(len(self.slopes))
        if self.has_slopes and (chances := self._predictors.guessing):
            guessing = chances.values(estimates.values)[self.item_types]
        graded = self.fit.data.family.ordered_predictors
        return [GroupCurves(own, self.slopes, guessing, graded) for own in easiness.swapaxes(0, 1)]

    def reference_rows(self, focal: int) -> sparse.csr_array:
        """Return the `rows` of those whom a focal group is compared with."""
        return self.rows[0]

    def reference_curves(self, focal: int) -> GroupCurves:
        """Return their `curves`."""
        return self.curves[0]

    def reference_abilities(self, focal: int) -> Abilities:
        """Return their `abilities`."""
        return self.abilities[0]

    def reference_limits(self, focal: int) -> Floats:
        """Return their `cell_limits`."""
        return self.cell_limits[0]

    @cached_property
    def cell_limits(self) -> Floats:
        """(groups, items): 0 if the easiness is finite, +inf, -inf, or NaN if unknown."""
        return self.limits_of(sparse.vstack(self.rows, format="csr")).reshape(len(self.rows), -1)

    @cached_property
    def person_groups(self) -> Ints:
        """The group of each person in the fit."""
        return self._pattern_groups[self.fit.data.observed.pattern]

    @cached_property
    def person_means(self) -> Floats:
        """What the covariates add to the ability of each person in the fit."""
        persons = self.fit.data.design.persons
        means = (persons.matrix @ self.fit.estimates.values)[persons.index]
        return means[self.fit.data.observed.pattern]

    @cached_property
    def abilities(self) -> list[Abilities]:
        """Each group's abilities, apart from the mean that its easiness includes."""
        if not self.study.covariates:
            return [Abilities(np.zeros(1), np.ones(1), sd) for sd in self.sds]
        return self._abilities_around(self.person_means)

    def _abilities_around(self, means: Floats) -> list[Abilities]:
        """Return each group's abilities, given the `means` of the persons in the fit."""
        weights = self.fit.data.sampling.weights
        weights = np.ones(len(means)) if weights is None else weights
        members = (self.person_groups == group for group in range(len(self.sds)))
        return [
            Abilities.banded(means[own], weights[own], sd)
            for own, sd in zip(members, self.sds, strict=True)
        ]

    @cached_property
    def sds(self) -> Floats:
        """Each group's ability SD, given any covariates, (groups,)."""
        if self.has_slopes:
            return np.exp(self.log_sd_rows @ self.fit.estimates.values)
        sds = np.linalg.norm(self.model.fitted.variances["person"].factor, axis=1)
        return sds[self.models.variance]

    @cached_property
    def log_sd_rows(self) -> Floats:
        """In a model with slopes, the coefficients' weights in each group's log SD."""
        rows = np.zeros(len(self.study.groups), dtype=np.intp)
        rows[self._pattern_groups] = self.fit.data.design.persons.index
        return self._predictors.spread.matrix[rows].toarray()

    @cached_property
    def easiness_differences(self) -> list[sparse.csr_array]:
        """For each focal group, the weights in its easiness minus the reference group's."""
        return [rows - self.reference_rows(focal) for focal, rows in enumerate(self.rows[1:])]

    @cached_property
    def easiness_gaps(self) -> Floats:
        """The differences in easiness, (focal groups, items); any number where not `finite`."""
        values = self.fit.estimates.values
        return np.array([rows @ values for rows in self.easiness_differences]) + self.offsets

    @cached_property
    def offsets(self) -> Floats:
        """What `easiness_gaps` hold beside the coefficients, (focal groups, items)."""
        return np.zeros(self.study.administered.shape)

    def differences_beyond(self, focal: int, gaps: Floats) -> sparse.csr_array:
        """Return the weights in each item's difference, less its slope times a gap (items,)."""
        rows = self.easiness_differences[focal]
        return sparse.csr_array(rows - self.slope_rows * gaps[:, None]) if self.has_slopes else rows

    @cached_property
    def differences(self) -> list[sparse.csr_array]:
        """For each focal group, the weights in each item's DIF, up to a multiple of its slope.

        With slopes, a typical gap is taken out, so that the errors allow for those of the slopes.
        """
        if not self.has_slopes:
            return self.easiness_differences
        by_group = []
        for focal, sets in enumerate(self.models.sets):
            gaps, usable = np.zeros(len(self.slopes)), self.finite[focal] & (self.slopes != 0)
            for number in np.unique(sets[usable]):
                own = usable & (sets == number)
                gaps[sets == number] = np.median(self.easiness_gaps[focal, own] / self.slopes[own])
            by_group.append(self.differences_beyond(focal, gaps))
        return by_group

    @cached_property
    def precisions(self) -> Floats:
        """How much each difference counts in a gap, (focal groups, items); equally under Rasch."""
        if not self.has_slopes:
            return self.finite.astype(float)
        covariance = self.fit.estimates.covariance
        errors = np.array([variances(covariance, rows) for rows in self.differences])
        return self.finite / np.maximum(errors, 1e-12)

    @cached_property
    def limits(self) -> Floats:
        """(focal groups, items): 0 if the difference is finite, +inf, -inf, or NaN if unknown."""
        known = self.study.administered
        limits = self.limits_of(sparse.vstack(self.easiness_differences, format="csr"))
        if self.has_slopes:
            known = known & (self.limits_of(self.slope_rows) == 0)
        if self.rasch is not None:  # a prior gives a number even where everybody answered alike
            known = known & ~np.isnan(self.rasch.limits)
        return np.where(known, limits.reshape(known.shape), np.nan)

    def limits_of(self, rows: sparse.csr_array) -> Floats:
        """Return `Estimates.limits` for sums of coefficients (n, columns), of which few move."""
        estimates, limits = self.fit.estimates, np.zeros(rows.shape[0])
        if estimates.directions.size:
            moves = rows @ sparse.csr_array(estimates.directions)
            moved = np.flatnonzero(abs(moves).max(axis=1).toarray() > _UNMOVED)
            limits[moved] = estimates.limits(moves[moved].toarray())
        return limits

    @property
    def finite(self) -> Bools:
        """(focal groups, items): where the difference is a number."""
        return self.limits == 0

    def check_covariates(self) -> None:
        """Refuse covariates that cannot be told from the gap between the groups."""
        for rows, met in zip(self.differences, self.study.administered, strict=True):
            if not self.determined(rows)[met].all():
                raise DataError(
                    f"The covariates {listing(self.study.covariates)} tell the groups apart, so "
                    "their effect and the gap are one. Leave out those constant within groups."
                )

    def check_whole(self, what: str, size: int) -> None:
        """Refuse `what` if it takes a whole matrix with so many rows and columns."""
        if size > _MOST_WHOLE:
            raise TooLargeError(
                f"{what} takes all of {size:,} differences at once, and the limit is "
                f"{_MOST_WHOLE:,}. Run it on fewer items or groups."
            )

    def determined(self, rows: Floats | sparse.csr_array | Combinations) -> Bools:
        """Tell which sums of coefficients do not depend on how aliasing was resolved."""
        change = self._aliased_change
        return np.asarray(np.abs(rows @ change) <= _UNMOVED * np.abs(change).max())

    @cached_property
    def _aliased_change(self) -> Floats:
        """A change that moves no predictor, in no special direction among those that do not."""
        null = self.fit.estimates.null
        return null @ generic_values(null.shape[1])

    def errors(self, rows: Combinations) -> Floats:
        """Return the standard errors of finite sums of coefficients."""
        return np.sqrt(np.maximum(rows.variances(self.fit.estimates.covariance), 0))

    def combine(self, matrix: Floats) -> tuple[Floats, Floats]:
        """Return sums of coefficients (n, columns) and their errors; NaN for an empty row."""
        estimates = self.fit.estimates
        known = self.determined(matrix) & matrix.any(axis=1)
        estimate = matrix @ estimates.values + estimates.limits(matrix @ estimates.directions)
        variance = np.maximum(variances(estimates.covariance, matrix), 0)
        se = np.where(known & np.isfinite(estimate), np.sqrt(variance), np.nan)
        return np.where(known, estimate, np.nan), se

    def moments(
        self, focal: int, items: Bools, scale: Floats | None = None
    ) -> tuple[Floats, CovarianceMatrix]:
        """Return some items' finite differences and their covariance, up to a common shift.

        Each is multiplied by its `scale` (chosen items,).
        """
        rows, estimates = self.differences[focal][items], self.fit.estimates
        values = rows @ estimates.values + self.offsets[focal, items]
        if scale is not None:
            values, rows = values * scale, sparse.csr_array(rows * scale[:, None])
        return values, transformed(estimates.covariance, rows)

    def gap_weights(self, focal: int, items: Bools) -> Floats:
        """Return the weights (..., items) that turn differences into the gap that `items` show."""
        weights = items * (self.precisions[focal] * self.slopes)
        return weights / np.maximum(weights @ self.slopes, 1e-300)[..., None]

    def anchor_weights(self, focal: int, anchor: Bools) -> tuple[Bools, Floats]:
        """Return the items of each set with an anchor, and its `gap_weights`: (sets, items)."""
        sets = self.models.sets[focal]
        in_set = np.unique(sets[anchor & self.finite[focal]])[:, None] == sets
        return in_set, self.gap_weights(focal, in_set & anchor)

    def set_columns(self, focal: int, items: Bools) -> Floats:
        """Return (chosen items, sets): what a gap adds, for each set that holds some of `items`."""
        sets = self.models.sets[focal, items]
        return (sets[:, None] == np.unique(sets)) * self.slopes[items, None]

    def in_reference_sds(self, values: Floats, gradient: Floats) -> tuple[Floats, Floats]:
        """With slopes, restate abilities (n,) and give their errors from the `gradient`."""
        gradient = (
            gradient - np.nan_to_num(values, posinf=0, neginf=0)[:, None] * self.log_sd_rows[0]
        )
        return values / self.sds[0], self.combine(gradient)[1] / self.sds[0]

    @property
    def _predictors(self) -> Predictors:
        assert self.fit.data.predictors is not None
        return self.fit.data.predictors

    @cached_property
    def _pattern_groups(self) -> Ints:
        design = self.fit.data.design
        groups = np.zeros(len(design.persons.index), dtype=np.intp)
        groups[design.person] = self.fit.data.frame["group"].array.codes
        return groups


def cell_steps(fit: Fit, groups: Ints, shape: tuple[int, ...]) -> Ints:
    """Return `CellModel.steps`, given the group of each row of the fit's frame."""
    data = fit.data
    rows = step_rows(data.design, data.observed.steps)
    steps = np.full((len(rows), *shape), -1)
    items = data.frame["item"].array.codes
    steps[:, groups, items] = np.where(absent_steps(data.design)[rows], -1, rows)
    return steps


def fit_cells(models: Models, kind: type[CellModel] = CellModel) -> CellModel | None:
    """Fit the full model, with fewer variances if need be; None if it has no maximum even then."""
    if (cells := attempt(models, kind)) or not models.variance.any():
        return cells
    groups = models.study.groups
    if len(groups) > 2:
        failing = [k + 1 for k in range(len(groups) - 1) if not attempt(models.pair(k))]
        if 0 < len(failing) < len(groups) - 1:
            cells = attempt(replace(models, unstable=tuple(groups[failing])))
    return cells or attempt(replace(models, unstable=tuple(groups)), kind)


def attempt(models: Models, kind: type[CellModel] = CellModel) -> CellModel | None:
    """Fit the full model; None if it has no maximum."""
    with suppress(NotIdentifiedError):
        if (cells := kind.of(models)).fit.record.converged:
            return cells
    return None


def shares(members: Bools) -> Floats:
    """Turn each row of a mask into equal weights that sum to one; an empty row stays zero."""
    return members / np.maximum(members.sum(axis=-1, keepdims=True), 1)
