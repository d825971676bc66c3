"""Priors on the items' discrimination a, difficulty b and guessing c."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
from scipy import sparse, special

from eirm.arrays import Bools, Floats, Ints, sum_by
from eirm.errors import OptionError, check_choice
from eirm.model.predictors import Predictor, Predictors
from eirm.numerics.newton import Evaluation
from eirm.numerics.rank import MANY_COLUMNS
from eirm.numerics.structured import StructuredInformation

Pair: TypeAlias = tuple[float, float]
PriorOption: TypeAlias = Mapping[str, Pair | None] | Literal["default"] | None

#: The number of options that an item is taken to have if no key says otherwise.
_USUAL_OPTIONS = 5
#: BILOG's prior on guessing weighs as much as this many responses.
_GUESSING_WEIGHT = 20


@dataclass(frozen=True)
class Priors:
    """Priors on item parameters, as plain data. None is no prior.

    Attributes
    ----------
    a
        The mean and SD of a normal density in ln a.
    b
        The mean and SD of a normal density in each difficulty or threshold.
    c
        For each item, the shapes of a beta density in its guessing.
    scaling
        The constant D: the discrimination is D a.
    exempt
        The positions of the items that have no prior.
    """

    a: Pair | None = None
    b: Pair | None = None
    c: tuple[Pair | None, ...] | None = None
    scaling: float = 1.0
    exempt: tuple[int, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.a or self.b or any(self.c or ()))

    def __str__(self) -> str:
        forms = [("ln a ~ Normal", self.a), ("b ~ Normal", self.b)]
        forms += [("c ~ Beta", pair) for pair in sorted({pair for pair in self.c or () if pair})]
        return ", ".join(f"{form}({pair[0]:g}, {pair[1]:g})" for form, pair in forms if pair)

    def bind(self, predictors: Predictors, item: Ints, steps: Ints | None = None) -> "LogPrior":
        """Apply the priors to the predictors that some coefficient moves.

        An item has one prior on each parameter. Where its row types have values of their own, as
        groups may, they divide the log prior equally, so that freeing a value adds no penalty.

        Parameters
        ----------
        predictors
            The densities are in their values, whatever their links.
        item : (row types,)
            Each type's position among the items, or -1 for a type with no prior.
        steps : (row types,)
            The number of steps of each type; by default all.

        Returns
        -------
        LogPrior
        """
        n_types = len(item)
        n_steps = len(predictors.easiness.offset) // n_types
        steps = np.full(n_types, n_steps) if steps is None else steps
        has_prior = (item >= 0) & (steps > 0) & ~np.isin(item, self.exempt)
        terms: list[_OnValues | _OnDifficulties] = []
        if self.a:
            rows = np.flatnonzero(has_prior & _moves(predictors.discrimination))
            shapes = np.array([self.a[0] + np.log(self.scaling), self.a[1]])
            own = _rows(predictors.discrimination, rows)
            terms.append(_OnValues("a", own, _shares(item[rows]), shapes))
        if self.b:
            moves = (_moves(predictors.easiness) | _moves(predictors.shift)).reshape(n_steps, -1)
            step, types = np.nonzero(moves & has_prior & (np.arange(n_steps)[:, None] < steps))
            rows, shares = step * n_types + types, _shares(item[types] * n_steps + step)
            outside, inside = _rows(predictors.easiness, rows), _rows(predictors.shift, rows)
            slope = _rows(predictors.discrimination, types)
            terms.append(_OnDifficulties(outside, inside, slope, shares, self.b))
        if self.c and predictors.guessing is not None:
            shapes = np.array([pair or (np.nan, np.nan) for pair in self.c])[item].T
            guessed = has_prior & (steps == 1) & np.isfinite(shapes[0])
            rows = np.flatnonzero(guessed & _moves(predictors.guessing))
            own = _rows(predictors.guessing, rows)
            terms.append(_OnValues("c", own, _shares(item[rows]), shapes[:, rows]))
        return LogPrior(tuple(terms))


@dataclass(frozen=True, eq=False)
class LogPrior:
    """The log prior density, as a function of the predictors' coefficients."""

    terms: tuple["_OnValues | _OnDifficulties", ...]

    def evaluate(self, x: Floats, information: bool = True) -> Evaluation:
        """Return the value, the gradient and, if wanted, minus the Hessian.

        The value is -inf where the density is zero.
        """
        value, gradient = 0.0, np.zeros(len(x))
        parts: list[_Entries] | None = [] if information else None
        with np.errstate(all="ignore"):
            for term in self.terms:
                value += term.add_derivatives(x, gradient, parts)
        if not np.isfinite(value):
            return Evaluation.impossible(len(x))
        if parts is None:
            return Evaluation(value, gradient)
        parts = parts or [_Entries(np.zeros(0), np.zeros(0, int), np.zeros(0, int))]
        values, rows, columns = (np.concatenate(own) for own in zip(*parts, strict=True))
        if len(x) > MANY_COLUMNS:
            matrix = sparse.csr_array((values, (rows, columns)), (len(x), len(x)))
            return Evaluation(value, gradient, StructuredInformation.of(matrix))
        whole = sum_by(rows * len(x) + columns, values, len(x) ** 2).reshape(len(x), -1)
        return Evaluation(value, gradient, whole)


class _Entries(NamedTuple):
    """Some terms of an information matrix."""

    values: Floats
    rows: Ints
    columns: Ints


class _LogDensity(NamedTuple):
    value: Floats
    first: Floats
    second: Floats


@dataclass(frozen=True, eq=False)
class _OnValues:
    """The prior on some values of the discrimination ("a") or of guessing ("c")."""

    name: Literal["a", "c"]
    predictor: Predictor
    shares: Floats
    shapes: Floats

    def add_derivatives(
        self, x: Floats, gradient: Floats, information: list[_Entries] | None
    ) -> float:
        value, first, second = self.predictor.derivatives(x)
        density = (_normal_in_log if self.name == "a" else _beta)(value, *self.shapes)
        matrix = self.predictor.matrix
        row = np.repeat(np.arange(len(value)), np.diff(matrix.indptr))
        np.add.at(
            gradient, matrix.indices, (self.shares * density.first * first)[row] * matrix.data
        )
        if information is not None:
            weights = self.shares * (density.second * first**2 + density.first * second)
            if matrix.nnz == len(value):  # each value has one coefficient, as is usual
                information.append(
                    _Entries(-weights * matrix.data**2, matrix.indices, matrix.indices)
                )
            else:
                information.append(_weighted_product(matrix, -weights, matrix))
        return float(self.shares @ density.value)


@dataclass(frozen=True, eq=False)
class _OnDifficulties:
    """The prior on b = -(shift + easiness / discrimination), all three linear."""

    easiness: Predictor
    shift: Predictor
    discrimination: Predictor
    shares: Floats
    shapes: Pair

    def add_derivatives(
        self, x: Floats, gradient: Floats, information: list[_Entries] | None
    ) -> float:
        outside, slope = self.easiness.matrix, self.discrimination.matrix
        easiness = self.easiness.values(x)
        # Where b is a parameter in its own right, a discrimination of zero does not matter.
        plain = ~_moves(self.easiness) & (easiness == 0)
        inverse = np.where(plain, 0.0, 1 / self.discrimination.values(x))
        density = _normal(-self.shift.values(x) - easiness * inverse, *self.shapes)
        jacobian = sparse.csr_array(
            slope * (easiness * inverse**2)[:, None]
            - outside * inverse[:, None]
            - self.shift.matrix
        )
        first = self.shares * density.first
        gradient += first @ jacobian
        if information is not None:
            mixed = _weighted_product(outside, -first * inverse**2, slope)
            information += [
                _weighted_product(jacobian, -self.shares * density.second, jacobian),
                mixed,
                _Entries(mixed.values, mixed.columns, mixed.rows),
                _weighted_product(slope, 2 * first * easiness * inverse**3, slope),
            ]
        return float(self.shares @ density.value)


def option_counts(n_options: Floats | None, n_items: int) -> Floats:
    """Return each item's number of options: as a key gives them, or five. It is inf if scored."""
    return np.full(n_items, float(_USUAL_OPTIONS)) if n_options is None else n_options.clip(2)


def choose_priors(
    option: PriorOption, parameters: str, n_options: Floats, scaling: float = 1.0
) -> Priors:
    """Read the `priors` argument of a fit.

    Parameters
    ----------
    option
        "default", None or a mapping. The default is no prior without guessing, and BILOG's with it.
    parameters
        Which of "a", "b" and "c" the model estimates, such as "ab".
    n_options : (items,)
        As from `option_counts`.
    scaling
        The constant D.

    Returns
    -------
    Priors

    Examples
    --------
    >>> print(choose_priors("default", "abc", np.array([4.0, 4.0])))
    ln a ~ Normal(0, 0.5), c ~ Beta(6, 16)
    """
    if isinstance(option, str) and option == "default":
        if "c" not in parameters:
            return Priors(scaling=scaling)
        guessed = _GUESSING_WEIGHT / n_options
        shapes = tuple((g + 1, _GUESSING_WEIGHT - g + 1) if g else None for g in guessed.tolist())
        return Priors((0.0, 0.5) if "a" in parameters else None, None, shapes, scaling)
    if option is None or option is False:
        return Priors(scaling=scaling)
    if not isinstance(option, Mapping):
        raise OptionError(
            'priors must be "default", None, or a mapping such as {"a": (0, 0.5), "c": (5, 17)}, '
            f"not {option!r}."
        )
    for name in option:
        check_choice("parameter for a prior", name, parameters)
    a, b, c = (_pair(name, option.get(name)) for name in "abc")
    return Priors(a, b, None if c is None else (c,) * len(n_options), scaling)


def _pair(name: str, given: object) -> Pair | None:
    if given is None:
        return None
    try:
        first, second = np.asarray(given, dtype=float).reshape(2).tolist()
    except (TypeError, ValueError):
        first = second = np.nan
    valid = min(first, second) >= 1 if name == "c" else second > 0
    if valid and np.isfinite([first, second]).all():
        return first, second
    wanted = "a beta's two shapes, each at least 1" if name == "c" else "a mean and a positive SD"
    raise OptionError(f"The prior on {name} must be {wanted}, not {given!r}.")


def _moves(predictor: Predictor) -> Bools:
    """Mark the rows that depend on a coefficient."""
    nonzero_before = np.append(0, np.cumsum(predictor.matrix.data != 0))
    return np.diff(nonzero_before[predictor.matrix.indptr]) > 0


def _rows(predictor: Predictor, rows: Ints) -> Predictor:
    if np.array_equal(rows, np.arange(len(predictor.offset))):
        return predictor
    return Predictor(predictor.matrix[rows], predictor.offset[rows], predictor.link)


def _shares(owner: Ints) -> Floats:
    return 1 / np.bincount(owner)[owner]


def _weighted_product(left: sparse.csr_array, weights: Floats, right: sparse.csr_array) -> _Entries:
    """Return left' diag(weights) right."""
    scaled = right.data * np.repeat(weights, np.diff(right.indptr))
    product = (
        left.T @ sparse.csr_array((scaled, right.indices, right.indptr), right.shape)
    ).tocoo()
    return _Entries(product.data, product.row, product.col)


def _normal(x: Floats, mean: float, sd: float) -> _LogDensity:
    z = (x - mean) / sd
    value = -0.5 * z**2 - np.log(sd * np.sqrt(2 * np.pi))
    return _LogDensity(value, -z / sd, np.full_like(x, -(sd**-2)))


def _normal_in_log(x: Floats, mean: float, sd: float) -> _LogDensity:
    """The density of ln x, as BILOG has it: without the Jacobian of a lognormal density in x."""
    value, first, second = _normal(np.log(x), mean, sd)
    return _LogDensity(value, first / x, (second - first) / x**2)


def _beta(x: Floats, alpha: Floats, beta: Floats) -> _LogDensity:
    up, down = alpha - 1, beta - 1
    value = up * np.log(x) + down * np.log1p(-x) - special.betaln(alpha, beta)
    return _LogDensity(value, up / x - down / (1 - x), -up / x**2 - down / (1 - x) ** 2)
