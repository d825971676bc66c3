"""The chain rule: from curve parameters to predictors, and on to the coefficients.

All predictors are stacked into one vector v, with ``v = inverse_link(offset + X @ x)``. A cohort's
curve parameters phi are sums of entries of v and of products of two entries. With g and I the
gradient and the information in phi, and ``J = d phi / d x``, the information on x is

    J' I J - sum over k of g[k] * (the Hessian of phi[k] in x)
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse

from eirm.arrays import Floats, Ints, Matrix, sum_by
from eirm.likelihood.grid.cohorts import Cohort
from eirm.likelihood.grid.integrals import CohortTerms
from eirm.likelihood.grid.nodes import RegressionJacobian
from eirm.model.predictors import Predictor, Predictors
from eirm.model.sample import Columns, dense
from eirm.numerics.newton import Evaluation

_PREDICTORS = ("easiness", "shift", "discrimination", "guessing", "mean", "spread")
#: Up to these sizes dense products are quicker, as a sparse one costs 0.1 ms whatever it holds.
_FEW_COEFFICIENTS, _SMALL_MATRIX = 100, 50_000


class StackedPredictors:
    """The predictors as one vector.

    Attributes
    ----------
    places
        Each predictor's positions in the vector; (steps, row types) for those with steps.
    """

    def __init__(self, predictors: Predictors) -> None:
        named = {name: getattr(predictors, name) for name in _PREDICTORS}
        parts = [part for part in named.values() if part is not None]
        self._offset = np.concatenate([part.offset for part in parts])
        shape = len(self._offset), predictors.n_coefficients
        self.matrix: Matrix
        if shape[1] <= _FEW_COEFFICIENTS and shape[0] * shape[1] <= _SMALL_MATRIX:
            self.matrix = np.vstack([part.matrix.toarray() for part in parts])
        else:
            self.matrix = sparse.csr_array(sparse.vstack([part.matrix for part in parts]))
        self._linked: list[tuple[Ints, Predictor]] = []
        self.places: dict[str, Ints] = {}
        start = 0
        for name, part in named.items():
            if part is not None:
                self.places[name] = start + np.arange(len(part.offset))
                start += len(part.offset)
                if part.link != "identity":
                    self._linked.append((self.places[name], part))
        for name in ("easiness", "shift"):
            self.places[name] = self.places[name].reshape(-1, len(self.places["discrimination"]))

    def at(self, x: Floats) -> "PredictorValues":
        """Evaluate the predictors at some coefficients."""
        value = self._offset + self.matrix @ x
        first, second = np.ones(len(value)), np.zeros(len(value))
        for places, part in self._linked:
            with np.errstate(over="ignore"):
                value[places], first[places], second[places] = part.derivatives(x)
        return PredictorValues(self.matrix, value, first, second)


@dataclass(frozen=True, eq=False)
class PredictorValues:
    """The stacked predictors, with their first and second derivatives in ``matrix @ x``."""

    matrix: Matrix
    value: Floats
    first: Floats
    second: Floats


@dataclass(frozen=True, eq=False)
class CurveMap:
    """A cohort's curve parameters in terms of the stacked predictors.

    Attributes
    ----------
    shapes
        Each block's (parameters, types).
    linear : (2, terms)
        A curve parameter, and a predictor that is added to it.
    products : (3, terms)
        A curve parameter, and two predictors whose product is added to it.
    mean, spread : (patterns,) in a regression, and otherwise (1,)
        Their positions among the predictors.
    moving : (2 patterns, coefficients)
        In a regression, their rows of the predictors' matrix.
    """

    cohort: Cohort
    shapes: tuple[tuple[int, int], ...]
    linear: Ints
    products: Ints
    mean: Ints
    spread: Ints
    moving: Columns | None

    @classmethod
    def of(cls, cohort: Cohort, stacked: StackedPredictors) -> Self:
        """List the terms of each curve parameter."""
        places = stacked.places
        own = cohort.populations[cohort.population] if cohort.is_regression else cohort.populations
        mean, spread = places["mean"][own], places["spread"][own]
        linear: list[tuple[Ints, ...]] = []
        products: list[tuple[Ints, ...]] = []
        shapes, start = [], 0
        for block in cohort.blocks:
            steps, types = block.steps, block.types
            guessed = steps == 1 and "guessing" in places
            shapes.append((steps + 1 + guessed, len(types)))
            at = start + np.arange(np.prod(shapes[-1])).reshape(shapes[-1])
            start += at.size
            intercept, slope, discrimination = (
                at[:steps],
                at[steps],
                places["discrimination"][types],
            )
            linear.append((intercept, places["easiness"][:steps, types]))
            products.append((intercept, discrimination, places["shift"][:steps, types]))
            if cohort.is_regression:
                linear.append((slope, discrimination))
            else:
                products += [(intercept, discrimination, mean), (slope, discrimination, spread)]
            if guessed:
                linear.append((at[-1], places["guessing"][types]))
        moving = None
        if cohort.is_regression:
            moving = Columns.of(sparse.csr_array(stacked.matrix[np.concatenate([mean, spread])]))
        return cls(cohort, tuple(shapes), _listed(linear), _listed(products), mean, spread, moving)

    @cached_property
    def size(self) -> int:
        """The number of curve parameters."""
        return sum(rows * columns for rows, columns in self.shapes)

    def parameters(self, at: PredictorValues) -> list[Floats]:
        """Return each block's curve parameters (parameters, types)."""
        (to, added), (into, one, other) = self.linear, self.products
        flat = sum_by(to, at.value[added], self.size)
        flat += sum_by(into, at.value[one] * at.value[other], self.size)
        parts, start = [], 0
        for rows, columns in self.shapes:
            parts.append(flat[start : start + rows * columns].reshape(rows, columns))
            start += rows * columns
        return parts

    def derivatives(self, at: PredictorValues) -> tuple[Ints, Ints, Floats]:
        """Return the curve parameter, the predictor and the value of each nonzero derivative."""
        (to, added), (into, one, other) = self.linear, self.products
        values = np.concatenate([np.ones(len(to)), at.value[other], at.value[one]])
        return np.concatenate([to, into, into]), np.concatenate([added, one, other]), values

    def jacobian(self, at: PredictorValues) -> Columns:
        """Return the derivatives of the curve parameters in the coefficients that move them."""
        parameter, predictor, values = self.derivatives(at)
        values = values * at.first[predictor]
        if isinstance(at.matrix, np.ndarray):
            jacobian = np.zeros((self.size, at.matrix.shape[1]))
            np.add.at(jacobian, parameter, values[:, None] * at.matrix[predictor])
            return Columns(np.arange(jacobian.shape[1]), jacobian)
        in_predictors = sparse.csr_array(
            (values, (parameter, predictor)), (self.size, len(at.value))
        )
        return Columns.of(in_predictors @ at.matrix)

    def regression_jacobian(self, at: PredictorValues) -> RegressionJacobian | None:
        """Return the derivatives of each pattern's mean and variance, if they are its own."""
        if (moving := self.moving) is None:
            return None
        rows = np.concatenate([self.mean, self.spread])
        scale = at.first[rows] * np.append(np.ones(len(self.mean)), 2 * at.value[self.spread])
        both = sparse.diags_array(scale) @ moving.values
        return RegressionJacobian(moving.at, both[: len(self.mean)], both[len(self.mean) :])


def assemble(
    at: PredictorValues,
    maps: Sequence[CurveMap],
    terms: Sequence[CohortTerms],
    observed: bool = True,
) -> Evaluation:
    """Add up the cohorts' terms, as derivatives in the coefficients.

    Unless the information is the `observed` one, it is J' I J alone, which stays positive definite.
    """
    predictors, amounts = [], []
    for own, term in zip(maps, terms, strict=True):
        parameter, predictor, values = own.derivatives(at)
        predictors.append(predictor)
        amounts.append(values * term.gradient[parameter])
        if own.cohort.is_regression:
            predictors += [own.mean, own.spread]
            amounts += [term.by_pattern[0], term.by_pattern[1] * 2 * at.value[own.spread]]
    by_predictor = sum_by(np.concatenate(predictors), np.concatenate(amounts), len(at.value))
    value, gradient = sum(term.value for term in terms), (by_predictor * at.first) @ at.matrix
    if terms[0].information is None:
        return Evaluation(value, gradient)
    size = len(gradient)
    information = -_curvature(at, maps, terms, by_predictor) if observed else np.zeros((size, size))
    for own, term in zip(maps, terms, strict=True):
        assert term.information is not None
        _add_information(information, at, own, term.information)
    return Evaluation(value, gradient, information)


def _add_information(total: Floats, at: PredictorValues, own: CurveMap, part: Floats) -> None:
    """Add J' I J for one cohort."""
    curves, size = own.jacobian(at), own.size
    half = curves.values.T @ part[:size]
    _add_block(total, curves.at, curves.at, curves.values.T @ half[:, :size].T)
    if own.moving is not None:
        moving = own.moving.at
        _add_block(total, curves.at, moving, half[:, size:])
        _add_block(total, moving, curves.at, half[:, size:].T)
        _add_block(total, moving, moving, part[size:, size:])


def _add_block(total: Floats, rows: Ints, columns: Ints, block: Matrix) -> None:
    if len(rows) == len(columns) == len(total):
        total += block
    else:
        total[np.ix_(rows, columns)] += block


def _curvature(
    at: PredictorValues,
    maps: Sequence[CurveMap],
    terms: Sequence[CohortTerms],
    by_predictor: Floats,
) -> Floats:
    """Return the part of the Hessian that comes from products of predictors, and from links."""
    pairs = []
    for own, term in zip(maps, terms, strict=True):
        into, one, other = own.products
        pairs.append((one, other, term.gradient[into]))
        if own.cohort.is_regression:
            pairs.append((own.spread, own.spread, term.by_pattern[1]))  # the variance is a product
    one, other, amount = (np.concatenate(part) for part in zip(*pairs, strict=True))
    linked = np.flatnonzero(at.second)
    amount = np.append(
        amount * at.first[one] * at.first[other], (by_predictor * at.second)[linked] / 2
    )
    one, other = np.append(one, linked), np.append(other, linked)
    if isinstance(at.matrix, np.ndarray):
        half = at.matrix[one].T @ (amount[:, None] * at.matrix[other])
    else:
        in_predictors = sparse.csr_array((amount, (one, other)), (len(at.value),) * 2)
        half = dense(at.matrix.T @ (in_predictors @ at.matrix))
    return half + half.T


def _listed(terms: list[tuple[Ints, ...]]) -> Ints:
    """Broadcast each tuple's arrays against each other, and join them as the rows of one array."""
    return np.hstack([np.reshape(np.broadcast_arrays(*term), (len(term), -1)) for term in terms])
