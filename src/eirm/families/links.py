"""The distribution functions F behind the links, in logarithms so that far tails stay exact."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

from eirm.arrays import Floats

#: exp() of this is finite, with room to be summed over any number of rows.
LARGEST_EXPONENT = 600.0

Function = Callable[[Floats], Floats]


class Tail(NamedTuple):
    """The logarithm of F or of 1 - F, and a function for its first three derivatives."""

    log: Function
    slopes: Callable[[Floats], tuple[Floats, Floats, Floats]]


class Link(NamedTuple):
    """A link: `success` is F, `failure` is 1 - F and `quantile` is the inverse of F."""

    success: Tail
    failure: Tail
    quantile: Function


def bounded_exp(eta: Floats) -> Floats:
    """Return exp(eta) as a new array, held below overflow."""
    return np.exp(np.minimum(eta, LARGEST_EXPONENT))


def softplus(eta: Floats) -> Floats:
    """Return log(1 + exp(eta))."""
    return np.maximum(np.log1p(bounded_exp(eta)), eta)


def logistic(eta: Floats) -> tuple[Floats, Floats]:
    """Return the logistic function and its complement, each to full relative precision."""
    success = bounded_exp(eta)
    failure = 1 / (1 + success)
    success *= failure
    return success, failure


def _logit_slopes(eta: Floats) -> tuple[Floats, Floats, Floats]:
    success, failure = logistic(eta)
    second = -success * failure
    return failure, second, second * (failure - success)


def _slopes(first: Floats, bend: Floats, bend_slope: Floats | float) -> tuple[Floats, ...]:
    """Return the second and third derivatives of log F from f / F, f' / f and (f' / f)'."""
    gap = bend - first
    second = first * gap
    return second, second * gap + first * (bend_slope - second)


def _probit_slopes(eta: Floats) -> tuple[Floats, Floats, Floats]:
    first = np.sqrt(2 / np.pi) / special.erfcx(-np.sqrt(0.5) * eta)
    second, third = _slopes(first, -eta, -1.0)
    return first, second, third


def _cloglog_log(eta: Floats) -> Floats:
    held = np.maximum(eta, -LARGEST_EXPONENT)
    return np.log(-np.expm1(-bounded_exp(held))) + (eta - held)


def _cloglog_slopes(eta: Floats) -> tuple[Floats, Floats, Floats]:
    hazard = bounded_exp(np.maximum(eta, -LARGEST_EXPONENT))
    first = hazard * np.exp(-hazard) / -np.expm1(-hazard)
    second, third = _slopes(first, 1 - hazard, -hazard)
    return first, second, third


def _cloglog_failure_slopes(eta: Floats) -> tuple[Floats, Floats, Floats]:
    every = -bounded_exp(eta)
    return every, every, every


def _symmetric(success: Tail, quantile: Function) -> Link:
    def slopes(eta: Floats) -> tuple[Floats, Floats, Floats]:
        first, second, third = success.slopes(-eta)
        return -first, second, -third

    return Link(success, Tail(lambda eta: success.log(-eta), slopes), quantile)


LINKS = {
    "logit": _symmetric(Tail(lambda eta: -softplus(-eta), _logit_slopes), special.logit),
    "probit": _symmetric(Tail(special.log_ndtr, _probit_slopes), special.ndtri),
    "cloglog": Link(
        Tail(_cloglog_log, _cloglog_slopes),
        Tail(lambda eta: -bounded_exp(eta), _cloglog_failure_slopes),
        lambda share: np.log(-np.log1p(-share)),
    ),
}
