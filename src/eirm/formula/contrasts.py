"""The contrasts that a formula asks for, as plain data."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from eirm.arrays import Floats
from eirm.errors import FormulaError

ContrastKind: TypeAlias = Literal[
    "treatment", "sum", "helmert", "difference", "polynomial", "custom"
]


@dataclass(frozen=True, eq=False)
class Contrasts:
    """A way to code a factor, before its levels are known.

    Attributes
    ----------
    kind
        The family of contrasts.
    reference
        For treatment contrasts, the reference level. As in patsy, a whole number that is no
        level is a position from zero.
    position
        For treatment contrasts without `reference`, the reference level's position from zero.
    reverse
        Whether Helmert and difference contrasts compare a level with those before it.
    scaled
        Whether the coefficients of Helmert contrasts are differences of means.
    values : (levels,) or (levels, columns)
        The scores of polynomial contrasts, or the matrix of custom ones.
    names
        The columns of custom contrasts.
    """

    kind: ContrastKind
    reference: Hashable = None
    position: int = 0
    reverse: bool = True
    scaled: bool = False
    values: Floats | None = None
    names: tuple[Hashable, ...] | None = None


def treatment(reference: Hashable = None) -> Contrasts:
    """patsy's ``Treatment``."""
    if not isinstance(reference, str | int | float | None):
        raise FormulaError("The reference is one level.")
    return Contrasts("treatment", reference)


def r_treatment(n: int | str | None = None, base: int | str | None = None) -> Contrasts:
    """``contr.treatment``: a number as `base` counts from one, and text names the level."""
    if not isinstance(base, int):
        return treatment(n if isinstance(n, str) else base)
    if base < 1:
        raise FormulaError("base counts the levels from 1.")
    return Contrasts("treatment", position=base - 1)


def helmert(reverse: bool = True, scale: bool = False) -> Contrasts:
    """Each level against the mean of those before it."""
    return Contrasts("helmert", reverse=bool(reverse), scaled=bool(scale))


def difference(backward: bool = True) -> Contrasts:
    """Each level against its neighbour."""
    return Contrasts("difference", reverse=bool(backward))


def polynomial(scores: Sequence[float] | None = None) -> Contrasts:
    """Orthogonal polynomials in the levels' scores, which are evenly spaced unless given."""
    return Contrasts("polynomial", values=None if scores is None else np.array(scores, float))


def custom(matrix: Floats | Sequence[Sequence[float]] | Mapping[Hashable, Floats]) -> Contrasts:
    """A matrix with a row for each level, or its columns by name."""
    if isinstance(matrix, Mapping):
        values, names = np.array(list(matrix.values()), float).T, tuple(matrix)
    else:
        values, names = np.array(matrix, float), None
    if values.ndim != 2 or not values.size:
        raise FormulaError("Contrasts are a name such as Sum, or a list with a row for each level.")
    return Contrasts("custom", values=values, names=names)
