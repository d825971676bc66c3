"""Responses against what the model expects at each person's weighted likelihood estimate."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from eirm.arrays import Bools, Floats, Ints
from eirm.diagnostics.curves import TabulatedCurves

_CELLS = 2**15


@dataclass(frozen=True, eq=False)
class ResidualBlock:
    """Some persons of one group.

    Attributes
    ----------
    group
    persons : (persons,)
    distinct, position
        Their different abilities (abilities,), and each person's position among them.
    log, probability : (abilities, categories, items)
    answered, raw, variance, fourth : (persons, items)
        The score less its expectation, with the second and fourth central moments. Without a
        response the residual is 0 and both moments are 1.
    """

    group: int
    persons: Ints
    distinct: Floats
    position: Ints
    log: Floats
    probability: Floats
    answered: Bools
    raw: Floats
    variance: Floats
    fourth: Floats


def residuals(curves: TabulatedCurves, abilities: Floats) -> Iterator[ResidualBlock]:
    """Yield the residuals of all persons with an ability, a cache's worth at a time."""
    scored = np.flatnonzero(np.isfinite(abilities))
    scored = scored[np.argsort(abilities[scored])]  # equal abilities then share a block
    score = np.arange(curves.log.shape[2])[:, None]
    for group, block in curves.blocks(scored, max(128, _CELLS // curves.scores.shape[1])):
        persons = scored[block]
        distinct, position = np.unique(abilities[persons], return_inverse=True)
        log = curves.grid.interpolate(curves.log[group], distinct)
        p = np.exp(np.minimum(log, 0))
        mean = np.einsum("aki,k->ai", p, score[:, 0].astype(float))
        squares = (score - mean[:, None]) ** 2
        weighted = p * squares
        variance = np.maximum(weighted.sum(axis=1), 1e-100)
        fourth = np.einsum("aki,aki->ai", weighted, squares)
        answered = curves.answered[persons]
        raw = curves.scores[persons] - mean[position]
        variance, fourth = variance[position], fourth[position]
        if not answered.all():
            raw = raw * answered
            variance, fourth = np.where(answered, variance, 1.0), np.where(answered, fourth, 1.0)
        yield ResidualBlock(
            group, persons, distinct, position, log, p, answered, raw, variance, fourth
        )


def mean_square_sums(block: ResidualBlock, weights: Floats, axis: int) -> Floats:
    """Sum what `infit_outfit` needs over persons (axis 0) or items (axis 1), with weights."""

    def total(values: Floats, power: int = 1) -> Floats:
        return values @ weights**power if axis else weights**power @ values

    answered, squares = block.answered.astype(float), block.raw**2
    variance_squared = block.variance**2
    return np.array(
        [
            total(squares),
            total(block.variance * answered),
            total(block.fourth - variance_squared, 2),
            total(squares / block.variance),
            total(answered),
            total(block.fourth / variance_squared - 1, 2),
        ]
    )


def infit_outfit(sums: Floats) -> dict[str, Floats]:
    """Return infit and outfit, each with its cube-root standardization.

    Infit is sum(residual^2) / sum(variance), and outfit the mean of residual^2 / variance. With q
    a mean square's standard deviation, z = (mean square^(1/3) - 1) 3 / q + q / 3. The variance
    q^2 is held at 2, that of one squared normal residual: past it, q / 3 alone would flag misfit.
    """
    columns = {}
    for name, (squares, expected, variance) in (("infit", sums[:3]), ("outfit", sums[3:])):
        expected = np.where(expected > 0, expected, np.nan)
        q = np.sqrt(np.where(variance > 1e-12, variance, np.nan)) / expected
        q = np.minimum(q, np.sqrt(2))
        columns[name] = squares / expected
        columns[f"{name}_z"] = (np.cbrt(columns[name]) - 1) * 3 / q + q / 3
    return columns
