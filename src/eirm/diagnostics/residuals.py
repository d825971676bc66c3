"""Responses against what the model expects at each person's weighted likelihood estimate."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from eirm.arrays import Bools, Floats, Ints, sum_by
from eirm.diagnostics.curves import AbilityGrid, TabulatedCurves
from eirm.numerics.cells import Cells, SparseCells, given_responses

_CELLS = 2**15


@dataclass(frozen=True, eq=False)
class ResidualBlock:
    """Some persons of one group, with a column for each item or for each of their own responses.

    Attributes
    ----------
    persons : (persons,)
    items : (persons, columns) or None
        The item in each place, unless the columns are the items.
    position : (persons,)
        Each person's row of `log`. Those with the same ability and items share one.
    log, probability : (rows, categories, columns)
    slope
        Gives the derivative of `log` in ability.
    scores, answered, raw, variance, fourth : (persons, columns)
        `raw` is the score less its expectation, and the last two are its second and fourth central
        moments. Without a response the residual is 0 and both moments are 1.
    """

    persons: Ints
    items: Ints | None
    position: Ints
    log: Floats
    probability: Floats
    slope: Callable[[], Floats]
    scores: Ints
    answered: Bools
    raw: Floats
    variance: Floats
    fourth: Floats


def residuals(
    curves: TabulatedCurves, abilities: Floats, *, by_item: bool = False
) -> Iterator[ResidualBlock]:
    """Yield the residuals of all persons with an ability, a cache's worth at a time.

    The columns are the items if `by_item`, and otherwise unless most cells are empty.
    """
    scored = np.flatnonzero(np.isfinite(abilities))
    scored = scored[np.argsort(abilities[scored])]  # equal abilities then share a block
    by_item = by_item or not isinstance(curves.scores, SparseCells)
    width = curves.scores.shape[1] if by_item else int(curves.answered.sum(axis=1).max())
    score = np.arange(curves.log.shape[2])[:, None]
    for group, block in curves.blocks(scored, max(128, _CELLS // width)):
        persons = scored[block]
        if by_item:
            scores, items = curves.scores[persons], None
            distinct, position = np.unique(abilities[persons], return_inverse=True)
        else:
            scores, items = _own_responses(curves.scores, persons)
            distinct, position = abilities[persons], np.arange(len(persons))
        at_abilities = partial(_at_abilities, curves.grid, distinct, items)
        log = at_abilities(curves.log[group])
        p = np.exp(np.minimum(log, 0))
        mean = np.einsum("aki,k->ai", p, score[:, 0].astype(float))
        squares = (score - mean[:, None]) ** 2
        weighted = p * squares
        variance = np.maximum(weighted.sum(axis=1), 1e-100)
        fourth = np.einsum("aki,aki->ai", weighted, squares)
        answered, raw = scores >= 0, scores - mean[position]
        variance, fourth = variance[position], fourth[position]
        if not answered.all():
            raw = raw * answered
            variance, fourth = np.where(answered, variance, 1.0), np.where(answered, fourth, 1.0)
        slope = partial(at_abilities, curves.slope[group])
        yield ResidualBlock(
            persons, items, position, log, p, slope, scores, answered, raw, variance, fourth
        )


def _at_abilities(
    grid: AbilityGrid, abilities: Floats, items: Ints | None, table: Floats
) -> Floats:
    """Evaluate `table` (nodes, categories, items) for all items, or for each person's `items`."""
    if items is None:
        return grid.interpolate(table, abilities)
    first, weights = grid.stencil(abilities)
    nearby = table[first[:, None, None] + np.arange(4)[:, None], :, items[:, None]]
    return np.einsum("np,pnsk->pks", weights, nearby)


def _own_responses(scores: Cells, persons: Ints) -> tuple[Ints, Ints]:
    """Return the persons' scores, and their items, side by side; -1 fills the shorter rows."""
    given = given_responses(scores, persons)
    lengths = np.diff(given.indptr)
    filled = np.arange(lengths.max()) < lengths[:, None]
    own, items = np.full(filled.shape, -1, np.int8), np.zeros(filled.shape, np.intp)
    own[filled], items[filled] = given.data, given.indices
    return own, items


def mean_squares_by_person(block: ResidualBlock) -> Floats:
    """Sum what `infit_outfit` needs over each person's responses, (6, persons)."""
    return np.array([terms.sum(axis=1) for terms in _mean_square_terms(block)])


def mean_squares_by_item(block: ResidualBlock, weights: Floats, n_items: int) -> Floats:
    """Sum what `infit_outfit` needs over each item's responses, with weights (persons,)."""
    sums: list[Floats] = []
    for terms, power in zip(_mean_square_terms(block), (1, 1, 2, 1, 1, 2), strict=True):
        if block.items is None:
            sums.append(weights**power @ terms)
        else:
            weighted = weights[:, None] ** power * terms
            sums.append(sum_by(block.items.ravel(), weighted.ravel(), n_items))
    return np.array(sums)


def _mean_square_terms(block: ResidualBlock) -> Iterator[Floats]:
    """Yield for infit, then outfit: the squares, their expectation and their variance."""
    answered, squares = block.answered.astype(float), block.raw**2
    variance_squared = block.variance**2
    yield squares
    yield block.variance * answered
    yield block.fourth - variance_squared
    yield squares / block.variance
    yield answered
    yield block.fourth / variance_squared - 1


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
