"""The predictors of a model whose items differ in slope or guessing, or whose persons in spread.

For person p, a row of type t and its step s, with u[p] standard normal:

    ability[p]   = mean[p] + spread[p] * (z[t]' Lambda u[p])
    eta[p, t, s] = easiness[t, s] + discrimination[t] * (ability[p] + shift[t, s])
    P(right)     = guessing[t] + (1 - guessing[t]) * F(eta)

Each named predictor is a function of one linear combination of the same coefficients. An
integrator differentiates in the predictors, and the chain rule leads on to the coefficients.
"""

from dataclasses import dataclass, replace
from typing import Literal, Self, TypeAlias

import numpy as np
from scipy import sparse, special

from eirm.arrays import Bools, Floats
from eirm.model.parameters import ParameterMap

Link: TypeAlias = Literal["identity", "log", "logit"]

#: A curve with this discrimination, on covariates of unit size, is a step.
STEEPEST = 20.0
HIGHEST_GUESSING = 0.99
#: Under a prior, a and c stay this far from zero, where its density may vanish.
LEAST_SLOPE, LEAST_GUESSING = 1e-3, 1e-6
#: Stands in for a chance of zero, whose logit is infinite.
ZERO_CHANCE = 1e-13


@dataclass(frozen=True, eq=False)
class Predictor:
    """The values ``inverse_link(offset + matrix @ coefficients)``.

    Attributes
    ----------
    matrix : (rows, coefficients)
    offset : (rows,)
    """

    matrix: sparse.csr_array
    offset: Floats
    link: Link = "identity"

    @classmethod
    def constant(cls, value: float | Floats, rows: int, n_coefficients: int) -> Self:
        """Return a predictor that no coefficient moves."""
        return cls(sparse.csr_array((rows, n_coefficients)), np.zeros(rows) + value)

    @property
    def columns(self) -> Bools:
        """Mark the coefficients that move this predictor."""
        used = self.matrix.indices[self.matrix.data != 0]
        return np.bincount(used, minlength=self.matrix.shape[1]) > 0

    def held(self, rows: Bools, linear: float | Floats) -> Self:
        """Return the predictor with the linear combination of some rows held at given values."""
        matrix = sparse.csr_array(sparse.diags_array(~rows, dtype=float) @ self.matrix)
        return replace(self, matrix=matrix, offset=np.where(rows, linear, self.offset))

    def values(self, coefficients: Floats) -> Floats:
        """Return the predictor (rows,)."""
        return self.derivatives(coefficients)[0]

    def derivatives(self, coefficients: Floats) -> tuple[Floats, Floats, Floats]:
        """Return the values, and their first and second derivatives in the linear combination."""
        linear = self.offset + self.matrix @ coefficients
        if self.link == "log":
            value = np.exp(linear)
            return value, value, value
        if self.link == "logit":
            value = special.expit(linear)
            first = value * special.expit(-linear)
            return value, first, first * (1 - 2 * value)
        return linear, np.ones_like(linear), np.zeros_like(linear)

    def constrained(self, parameters: ParameterMap) -> Self:
        """Return the same predictor as a function of the free parameters."""
        if not self.matrix.nnz:
            return replace(self, matrix=sparse.csr_array((len(self.offset), parameters.n_free)))
        matrix = sparse.csr_array(self.matrix @ parameters.matrix)
        return replace(self, matrix=matrix, offset=self.offset + self.matrix @ parameters.offset)


@dataclass(frozen=True, eq=False)
class Predictors:
    """All the predictors of a model, on the distinct rows of its `Design`.

    Attributes
    ----------
    easiness, shift : (steps * row types)
        What stands outside and inside the slope. A shift is an ability term that varies within a
        person, or minus a difficulty b that is a parameter in its own right.
    discrimination, guessing : (row types)
        `guessing` is None where no item can be guessed.
    mean, spread : (rows of the design's person part)
    """

    easiness: Predictor
    shift: Predictor
    discrimination: Predictor
    guessing: Predictor | None
    mean: Predictor
    spread: Predictor

    @property
    def n_coefficients(self) -> int:
        """The length of the coefficient vector that all predictors share."""
        return int(self.easiness.matrix.shape[1])

    def constrained(self, parameters: ParameterMap) -> Self:
        """Return the same predictors as functions of the free parameters."""
        return replace(
            self,
            **{name: p.constrained(parameters) for name, p in vars(self).items() if p is not None},
        )

    def widened(self, extra: int) -> Self:
        """Return the same predictors as functions of `extra` more coefficients, which come last."""
        wider = {}
        for name, own in vars(self).items():
            if own is not None:
                entries = own.matrix.data, own.matrix.indices, own.matrix.indptr
                shape = len(own.offset), self.n_coefficients + extra
                wider[name] = replace(own, matrix=sparse.csr_array(entries, shape))
        return replace(self, **wider)

    def with_column(self, name: str, column: Floats) -> Self:
        """Add a last coefficient, which moves one predictor by `column`."""
        own = getattr(self, name)
        matrix = sparse.hstack([own.matrix, sparse.csr_array(column[:, None])], format="csr")
        return replace(self.widened(1), **{name: replace(own, matrix=sparse.csr_array(matrix))})
