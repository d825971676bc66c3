"""The distribution functions F behind the links, in logarithms so that far tails stay exact."""

from abc import ABC, abstractmethod

import numpy as np
from scipy import special

from eirm.arrays import Bools, Floats

#: exp() of this is finite, with room to be summed over any number of rows.
LARGEST_EXPONENT = 600.0

Slopes = tuple[Floats, Floats, Floats]


def bounded_exp(eta: Floats) -> Floats:
    """Return exp(eta) as a new array, held below overflow."""
    return np.exp(np.minimum(eta, LARGEST_EXPONENT))


def softplus(eta: Floats) -> Floats:
    """Return log(1 + exp(eta)) to full absolute precision; log1p would take twice as long."""
    return np.maximum(np.log(1 + bounded_exp(eta)), eta)


def logistic(eta: Floats) -> tuple[Floats, Floats]:
    """Return the logistic function and its complement, each to full relative precision."""
    success = bounded_exp(eta)
    failure = 1 / (1 + success)
    success *= failure
    return success, failure


def ordered(keep: Bools, one: Floats, two: Floats) -> tuple[Floats, Floats]:
    """Return two finite arrays, swapped except at `keep`: `np.where` is slow on random masks."""
    straight = keep.astype(float)
    swapped = 1 - straight
    return straight * one + swapped * two, straight * two + swapped * one


class Tails(ABC):
    """F and 1 - F at some predictors."""

    def __init__(self, eta: Floats) -> None:
        self.eta = eta

    @abstractmethod
    def logs(self) -> tuple[Floats, Floats]:
        """Return log F and log(1 - F)."""

    @abstractmethod
    def slopes(self) -> tuple[Slopes, Slopes]:
        """Return the first three derivatives of each of `logs`."""

    @staticmethod
    @abstractmethod
    def quantile(share: Floats) -> Floats:
        """Return the inverse of F."""


class _Logit(Tails):
    quantile = staticmethod(special.logit)

    def logs(self) -> tuple[Floats, Floats]:
        failure = -softplus(self.eta)
        return self.eta + failure, failure

    def slopes(self) -> tuple[Slopes, Slopes]:
        success, failure = logistic(self.eta)
        second = -success * failure
        third = second * (failure - success)
        return (failure, second, third), (-success, second, third)


class _Probit(Tails):
    quantile = staticmethod(special.ndtri)

    def __init__(self, eta: Floats) -> None:
        super().__init__(eta)
        self._exponent = -0.5 * eta * eta
        self._bell = np.exp(self._exponent)
        self._scaled = 0.5 * special.erfcx(np.sqrt(0.5) * np.abs(eta))  # smaller tail over bell
        self._larger = 1 - self._scaled * self._bell

    def logs(self) -> tuple[Floats, Floats]:
        return ordered(self.eta < 0, np.log(self._scaled) + self._exponent, np.log(self._larger))

    def slopes(self) -> tuple[Slopes, Slopes]:
        peak, bend = 1 / np.sqrt(2 * np.pi), -self.eta
        hit, miss = ordered(self.eta < 0, peak / self._scaled, peak * self._bell / self._larger)
        return _slopes(hit, bend, -1.0), _slopes(-miss, bend, -1.0)


class _Cloglog(Tails):
    def __init__(self, eta: Floats) -> None:
        super().__init__(eta)
        self._hazard = np.exp(np.clip(eta, -LARGEST_EXPONENT, LARGEST_EXPONENT))
        self._success = -np.expm1(-self._hazard)

    def logs(self) -> tuple[Floats, Floats]:
        return np.log(self._success) + np.minimum(self.eta + LARGEST_EXPONENT, 0), -self._hazard

    def slopes(self) -> tuple[Slopes, Slopes]:
        every = -self._hazard
        first = self._hazard * np.exp(every) / self._success
        return _slopes(first, 1 + every, every), (every, every, every)

    @staticmethod
    def quantile(share: Floats) -> Floats:
        return np.log(-np.log1p(-share))


def _slopes(first: Floats, bend: Floats, bend_slope: Floats | float) -> Slopes:
    """Return the derivatives of a log tail from its first, f' / f and (f' / f)'."""
    gap = bend - first
    second = first * gap
    return first, second, second * gap + first * (bend_slope - second)


LINKS: dict[str, type[Tails]] = {"logit": _Logit, "probit": _Probit, "cloglog": _Cloglog}
