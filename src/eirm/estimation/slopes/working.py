"""The working coefficients of a model with named predictors, and the way back to the formula's.

A covariate far from zero must be centred, or the maximum lies in a narrow, curved valley. In an
easiness or a discrimination that is a linear change, as in a GLMM. In the mean ability it adds
a constant c, which the easiness takes up as c times the discrimination. In the spread it adds a
constant s, which the SD, or else the unit of ability, takes up as a factor exp(s). The working
model has c and s, where they can be taken up, and `Centring` removes them from the estimates.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse

from eirm.arrays import Bools, Floats, Ints
from eirm.estimation.basis import far_from_zero
from eirm.model.parameters import ParameterMap
from eirm.model.predictors import ZERO_CHANCE, Predictor, Predictors
from eirm.numerics.hashing import generic_values
from eirm.numerics.rank import spans, sparse_least_squares


@dataclass(frozen=True, eq=False)
class Centring:
    """The constants that centring may add, as columns after the `size` coefficients.

    Attributes
    ----------
    ability_rows
        For each constant c, the rows (steps * row types) whose ability it is added to.
    unit_powers : (size,) or None
        The power of exp(s) that each coefficient is multiplied by. None if there is no s.
    scales_sd
        Whether theta takes up exp(s).
    """

    size: int
    ability_rows: tuple[Bools, ...] = ()
    unit_powers: Floats | None = None
    scales_sd: bool = False

    @classmethod
    def of(cls, predictors: Predictors, z: Floats, live: Bools, sd_is_free: bool) -> Self:
        """Find the constants that are needed and can be taken up. `live` marks the steps in use."""
        size, steps = predictors.n_coefficients, len(live) // len(z)
        rows = []
        if far_from_zero(predictors.shift.matrix).any():
            rows = [np.tile(column == 1, steps) for column in z.T if np.isin(column, (0, 1)).all()]
        if far_from_zero(predictors.mean.matrix).any():
            rows.append(np.ones(len(live), dtype=bool))
        generic = generic_values(size)
        slopes = np.tile(predictors.discrimination.values(generic), steps)
        rows = [
            own for own in rows if spans(predictors.easiness.matrix[live], (slopes * own)[live])
        ]
        if not far_from_zero(predictors.spread.matrix).any():
            return cls(size, tuple(rows))
        if sd_is_free:
            return cls(size, tuple(rows), np.zeros(size), scales_sd=True)
        slope, mean, shift = predictors.discrimination, predictors.mean, predictors.shift
        if slope.offset.any() or mean.offset.any() or shift.offset.any():
            return cls(size, tuple(rows))
        return cls(size, tuple(rows), 1.0 * slope.columns - (mean.columns | shift.columns))

    @property
    def n_constants(self) -> int:
        """The number of columns that are added."""
        return len(self.ability_rows) + (self.unit_powers is not None)

    def with_constants(self, predictors: Predictors) -> Predictors:
        """Append the constants' columns."""
        for rows in self.ability_rows:
            if rows.all():
                predictors = predictors.with_column("mean", np.ones(len(predictors.mean.offset)))
            else:
                predictors = predictors.with_column("shift", rows.astype(float))
        if self.unit_powers is not None:
            predictors = predictors.with_column("spread", np.ones(len(predictors.spread.offset)))
        return predictors

    def absorbers(
        self, working: Predictors, transform: ParameterMap, live: Bools
    ) -> list[sparse.csr_array]:
        """Return for each c the change in the coefficients that adds one discrimination.

        It is (size, working coefficients + 1), to be multiplied by those coefficients and a 1.
        """
        slope = working.discrimination
        steps = len(live) // len(slope.offset)
        linear = sparse.hstack([slope.matrix, sparse.csr_array(slope.offset[:, None])])
        tiled = sparse.csr_array(sparse.vstack([linear] * steps))
        easiness = working.easiness.matrix[live]
        targets = (sparse.csr_array(tiled * rows[:, None])[live] for rows in self.ability_rows)
        return [
            transform.matrix[: self.size] @ sparse_least_squares(easiness, own) for own in targets
        ]


@dataclass(frozen=True, eq=False)
class WorkingCoefficients:
    """Leads from a likelihood's argument to the formula's coefficients and theta.

    Attributes
    ----------
    labelled
        The formula's coefficients from the free ones.
    transform
        The free coefficients, and then the constants of `centring`, from the working ones.
    chances
        The working coefficients that are chances of guessing, and not yet their logits.
    other_thetas
        For each entry of the other factors' theta, whether it is on the scale of ability.
    held_sd
        The SD, if it is part of the spread and held.
    logarithmic_sd
        Whether the argument holds the SD's logarithm in place of the persons' theta.
    """

    labelled: ParameterMap
    transform: ParameterMap
    centring: Centring
    absorbers: list[sparse.csr_array]
    chances: Ints
    other_thetas: Bools
    held_sd: float | None = None
    logarithmic_sd: bool = False

    @cached_property
    def linear(self) -> ParameterMap:
        """The formula's coefficients from the working ones, apart from the centring's constants."""
        size = self.centring.size
        return self.labelled.after(ParameterMap.linear(self.transform.matrix[:size]))

    def reported(self, x: Floats) -> tuple[Floats, ParameterMap]:
        """Return the formula's coefficients and theta, and their derivatives in x."""
        x, slopes = x.copy(), np.ones(len(x))
        chances = np.clip(x[self.chances], ZERO_CHANCE, None)
        x[self.chances] = np.log(chances / (1 - chances))
        slopes[self.chances] = 1 / (chances * (1 - chances))
        sd = self.transform.n_free
        if self.logarithmic_sd:
            x[sd] = slopes[sd] = np.exp(x[sd])
        n_theta = len(x) - self.transform.n_free
        step = self.transform.beside(ParameterMap.identity(n_theta))
        values, jacobian = step.full(x), step.matrix
        if self.centring.n_constants:
            values, jacobian = self._without_constants(x, values, sparse.csr_array(jacobian))
        last = ParameterMap.identity(n_theta)
        if self.held_sd is not None:
            last = ParameterMap.from_index(np.array([-1]), np.array([self.held_sd])).beside(last)
        outer = self.labelled.beside(last)
        jacobian = sparse.csr_array(outer.matrix @ jacobian)
        jacobian.data = jacobian.data * slopes[jacobian.indices]
        return outer.full(values), ParameterMap.linear(jacobian)

    def _without_constants(
        self, x: Floats, values: Floats, jacobian: sparse.csr_array
    ) -> tuple[Floats, sparse.csr_array]:
        centring, size, n_working = self.centring, self.centring.size, self.transform.n_free
        for k, absorber in enumerate(self.absorbers, start=size):
            change = absorber @ np.append(x[:n_working], 1.0)
            direct, through_constant = values[k] * absorber[:, :-1], _outer(change, jacobian[[k]])
            for part in (direct, through_constant):
                part.resize(jacobian.shape)
                jacobian = jacobian + part
            values[:size] += values[k] * change
        constants = np.arange(size, size + centring.n_constants)
        if centring.unit_powers is not None:
            powers = np.zeros(len(values))
            powers[:size], powers[constants[-1] + 1 :] = centring.unit_powers, centring.scales_sd
            # Unless the persons' SD takes up the unit, all that is on the scale of ability does.
            rescaled = self.other_thetas & (not centring.scales_sd)
            powers[len(powers) - len(rescaled) :] = -1.0 * rescaled
            factors = np.exp(powers * values[constants[-1]])
            jacobian = jacobian + _outer(powers * values, jacobian[constants[-1:]])
            values, jacobian = values * factors, jacobian * factors[:, None]
        kept = np.delete(np.arange(len(values)), constants)
        return values[kept], sparse.csr_array(jacobian)[kept]


def _outer(column: Floats, row: sparse.csr_array) -> sparse.csr_array:
    return sparse.csr_array(column[:, None]) @ row


def as_chances(predictors: Predictors) -> tuple[Predictors, Ints]:
    """Take guessing off the logit scale where each row has a coefficient to itself, or none.

    A chance of zero is a common estimate. It is a bound that the optimizer reaches in one step,
    and a logit that it never does. Returns the predictors and those coefficients.
    """
    guessing = predictors.guessing
    if guessing is None or guessing.link != "logit":
        return predictors, np.zeros(0, dtype=int)
    counts = np.diff(guessing.matrix.indptr)
    if counts.max() > 1 or (guessing.matrix.data != 1).any() or guessing.offset[counts > 0].any():
        return predictors, np.zeros(0, dtype=int)
    known = np.where(counts > 0, 0.0, guessing.values(np.zeros(predictors.n_coefficients)))
    linear = Predictor(guessing.matrix, known)
    return replace(predictors, guessing=linear), np.flatnonzero(guessing.columns)
