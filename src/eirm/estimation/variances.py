"""The entries of Lambda in terms of free parameters, when SDs or correlations are held.

Neither an SD nor a correlation is linear in Lambda. So each row of a Lambda with a held value is
written as its SD times a unit vector, and the unit vector by angles. A held correlation then
determines one entry of the later effect's vector, given those before it.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import linalg

from eirm.arrays import Bools, Floats
from eirm.errors import OptionError
from eirm.formula import Grouping
from eirm.model.covariance import Covariance
from eirm.model.extended.state import HeldValues
from eirm.numerics.newton import Evaluation

_FIRST_DIFFERENCE, _SECOND_DIFFERENCE = 1e-6, 1e-4


@dataclass(frozen=True, eq=False)
class _Factor:
    """One grouping factor.

    Attributes
    ----------
    values : (entries of Lambda,)
        For the last entry of a row its SD, and for another its correlation with `partner`; NaN
        where free.
    """

    structure: Covariance
    values: Floats
    partner: dict[int, int]

    @classmethod
    def of(cls, structure: Covariance, grouping: Grouping, scale: Floats, held: HeldValues) -> Self:
        rows, columns, pivots = structure.rows, structure.columns, structure.pivots
        values, partner = np.full(structure.size, np.nan), {}
        for (name, i), sd in held.sds.items():
            if name == grouping.name:
                _check_identified(structure.identified[i, i] and i in rows, grouping, i, i)
                values[pivots & (rows == i)] = sd / scale[i]
        for (name, i, j), correlation in held.correlations.items():
            if name == grouping.name:
                entry = ~pivots & (rows == i) & np.isin(columns, columns[pivots & (rows == j)])
                _check_identified(structure.identified[i, j] and entry.any(), grouping, i, j)
                values[entry], partner[int(entry.argmax())] = correlation, j
        return cls(structure, values, partner)

    @property
    def is_held(self) -> bool:
        return not np.isnan(self.values).all()

    def theta(self, free: Floats) -> Floats:
        """Return the entries of Lambda; NaN if the held correlations contradict the others."""
        if not self.is_held:
            return free
        structure, values = self.structure, self.values.copy()
        values[np.isnan(values)] = free
        unit, sds = np.zeros(structure.shape), np.zeros(structure.shape[0])
        for row in np.unique(structure.rows):
            *entries, last = np.flatnonzero(structure.rows == row).tolist()
            rest = 1.0
            for k in entries:
                column = structure.columns[k]
                if k in self.partner:
                    other = unit[self.partner[k]]
                    sine = (values[k] - unit[row] @ other) / (other[column] * rest)
                    cosine = np.sqrt(1 - sine**2)
                else:
                    sine, cosine = np.sin(values[k]), np.cos(values[k])
                unit[row, column], rest = rest * sine, rest * cosine
            unit[row, structure.columns[last]] = rest
            # A negative SD would turn a held correlation round.
            sds[row] = abs(values[last]) if self.partner else values[last]
        return (sds[:, None] * unit)[structure.rows, structure.columns]

    def free(self, theta: Floats) -> Floats:
        """Return the free parameters that come closest to `theta`."""
        if not self.is_held:
            return theta
        values = np.empty(len(theta))
        for row in np.unique(self.structure.rows):
            entries = np.flatnonzero(self.structure.rows == row)
            later = np.sqrt(np.cumsum(theta[entries[::-1]] ** 2))[::-1]
            angles = np.arctan2(theta[entries[:-1]], later[1:])
            values[entries] = *(np.zeros_like(angles) if self.partner else angles), later[0]
        return values[np.isnan(self.values)]


@dataclass(frozen=True, eq=False)
class VarianceMap:
    """The likelihood's argument [coefficients, theta] from [coefficients, free variances]."""

    factors: tuple[_Factor, ...]

    @classmethod
    def of(
        cls,
        groupings: tuple[Grouping, ...],
        covariances: tuple[Covariance, ...],
        transforms: tuple[Floats, ...],
        held: HeldValues,
    ) -> Self:
        """Apply the held values. `transforms` lead from the working effects to the formula's."""
        parts = zip(covariances, groupings, map(np.diag, transforms), strict=True)
        return cls(tuple(_Factor.of(*part, held) for part in parts))

    @property
    def is_free(self) -> Bools:
        """Mark the entries of theta that have a free parameter in their place."""
        return np.isnan(np.concatenate([[], *(factor.values for factor in self.factors)]))

    @property
    def may_vanish(self) -> Bools:
        """Mark the free parameters that make a fit singular at zero. An angle does not."""
        marks = [f.structure.pivots | (not f.is_held) for f in self.factors]
        return np.concatenate([[], *marks]).astype(bool)[self.is_free]

    def free(self, x: Floats) -> Floats:
        """Return the free parameters that come closest to the likelihood's argument x."""
        sizes = [factor.structure.size for factor in self.factors]
        coefficients, *thetas = np.split(x, len(x) - np.cumsum(sizes[::-1], dtype=int)[::-1])
        parts = (factor.free(theta) for factor, theta in zip(self.factors, thetas, strict=True))
        return np.concatenate([coefficients, *parts])

    def full(self, free: Floats) -> Floats:
        """Return the likelihood's argument."""
        size = len(free) - self.is_free.sum()
        return np.concatenate([free[:size], self._theta(free[size:])])

    def jacobian(self, free: Floats) -> Floats:
        """Return the derivatives of theta in the free variances (entries, free variances)."""
        own = free[len(free) - self.is_free.sum() :]
        steps = _FIRST_DIFFERENCE * np.eye(len(own))
        changes = [self._theta(own + step) - self._theta(own - step) for step in steps]
        return np.reshape(changes, (len(own), len(self.is_free))).T / (2 * _FIRST_DIFFERENCE)

    def chain_rule(self, evaluation: Evaluation, free: Floats) -> Evaluation:
        """Turn derivatives in the likelihood's argument into derivatives in the free parameters."""
        value, gradient, information = evaluation
        jacobian = self.jacobian(free)
        size = len(gradient) - len(jacobian)
        own = np.concatenate([gradient[:size], gradient[size:] @ jacobian])
        if information is None:
            return Evaluation(value, own)
        information = np.asarray(information)
        information = np.hstack([information[:, :size], information[:, size:] @ jacobian])
        information = np.vstack([information[:size], jacobian.T @ information[size:]])
        for k, step in enumerate(_SECOND_DIFFERENCE * np.eye(jacobian.shape[1])):
            change = self.jacobian(free[size:] + step) - self.jacobian(free[size:] - step)
            information[size + k, size:] -= gradient[size:] @ change / (2 * _SECOND_DIFFERENCE)
        return Evaluation(value, own, information)

    def covariance(self, covariance: Floats, free: Floats) -> Floats:
        """Turn the covariance of the free parameters into that of the likelihood's argument."""
        jacobian = self.jacobian(free)
        change = linalg.block_diag(np.eye(len(free) - jacobian.shape[1]), jacobian)
        return change @ covariance @ change.T

    @np.errstate(all="ignore")
    def _theta(self, free: Floats) -> Floats:
        ends = np.cumsum([np.isnan(factor.values).sum() for factor in self.factors], dtype=int)
        parts = zip(self.factors, np.split(free, ends), strict=False)
        return np.concatenate([[], *(factor.theta(own) for factor, own in parts)])


def _check_identified(identified: bool, grouping: Grouping, i: int, j: int) -> None:
    if not identified:
        first, second = grouping.columns[j], grouping.columns[i]
        what = f"SD of {first}" if i == j else f"correlation of {first} and {second}"
        raise OptionError(
            f"The {what} over {grouping.name!r} is no parameter of this model, so it cannot be "
            "held. Take it out of fixed=."
        )
