"""Priors on item parameters."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal, Self, TypeAlias

import numpy as np
from scipy import special

from eirm.arrays import Floats
from eirm.errors import OptionError, check_choice
from eirm.irt.layout import GUESSING, LOCATION, SLOPE, Layout

PriorOption: TypeAlias = Mapping[str, tuple[float, float] | None] | Literal["default"] | None


@dataclass(frozen=True, eq=False)
class Priors:
    """Normal (mean, SD) on ln a and on b, and beta shapes (2, items) on c. None is no prior.

    The shapes are NaN for an item that cannot be guessed.

    The slope is `scaling` times a. Where groups have their own values of a parameter, they
    divide its one log prior equally, so that freeing a parameter adds no penalty of its own.
    """

    a: tuple[float, float] | None = None
    b: tuple[float, float] | None = None
    c: Floats | None = None
    scaling: float = 1.0

    def __str__(self) -> str:
        forms = [("ln a ~ Normal", self.a), ("b ~ Normal", self.b)]
        if self.c is not None:
            shapes = np.unique(self.c.T[np.isfinite(self.c[0])], axis=0)
            forms += [("c ~ Beta", pair) for pair in shapes.tolist()]
        return ", ".join(f"{form}({p[0]:g}, {p[1]:g})" for form, p in forms if p)

    def one_item(self, item: int) -> Self:
        """Return the priors for a layout of this item alone."""
        return self if self.c is None else replace(self, c=self.c[:, [item]])

    def terms(self, layout: Layout, point: Floats) -> tuple[float, Floats, Floats]:
        """Return the log density, its gradient and minus its second derivatives (size,)."""
        terms = np.zeros((3, layout.size))
        if self.a:
            slope = point[layout.kind == SLOPE]
            value, first, second = _normal(np.log(slope / self.scaling), *self.a)
            terms[:, layout.kind == SLOPE] = value, first / slope, (second + first) / slope**2
        if self.b:
            terms[:, layout.kind == LOCATION] = _normal(point[layout.kind == LOCATION], *self.b)
        if self.c is not None:
            guessing = layout.kind == GUESSING
            terms[:, guessing] = _beta(point[guessing], *self.c[:, layout.item[guessing]])
        value, gradient, curvature = terms * layout.share
        return float(value.sum()), gradient, curvature


def choose_priors(
    option: PriorOption, parameters: str, n_options: Floats, scaling: float
) -> Priors:
    """Read the `priors` argument. The 3PL's default is BILOG's, for `n_options`, (items,)."""
    if isinstance(option, str) and option == "default":
        if "c" not in parameters:
            return Priors(scaling=scaling)
        chance = np.where(np.isinf(n_options), np.nan, 1 / n_options)
        return Priors((0.0, 0.5), None, 20 * np.array([chance, 1 - chance]) + 1, scaling)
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
    return Priors(a, b, None if c is None else np.outer(c, np.ones(len(n_options))), scaling)


def _pair(name: str, given: tuple[float, float] | None) -> tuple[float, float] | None:
    if given is None:
        return None
    try:
        first, second = map(float, given)
    except (TypeError, ValueError):
        first = second = np.nan
    if np.isfinite([first, second]).all() and (
        min(first, second) >= 1 if name == "c" else second > 0
    ):
        return first, second
    wanted = "a beta's two shapes, each at least 1" if name == "c" else "a mean and a positive SD"
    raise OptionError(f"The prior on {name} must be {wanted}, not {given!r}.")


def _normal(x: Floats, mean: float, sd: float) -> tuple[Floats, Floats, Floats]:
    z = (x - mean) / sd
    return -0.5 * z**2 - np.log(sd * np.sqrt(2 * np.pi)), -z / sd, np.full_like(x, sd**-2)


def _beta(x: Floats, alpha: Floats, beta: Floats) -> tuple[Floats, Floats, Floats]:
    up, down = alpha - 1, beta - 1
    value = up * np.log(x) + down * np.log1p(-x) - special.betaln(alpha, beta)
    return value, up / x - down / (1 - x), up / x**2 + down / (1 - x) ** 2
