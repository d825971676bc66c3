"""Tetrachoric and polychoric correlations of all pairs of items at once."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from eirm.arrays import Bools, Floats, Ints

FEWEST_PERSONS = 10
_BOUND = 0.999
_INFINITE = 12.0  # in place of an infinite threshold: the normal density there is 1e-32
_UNDERFLOW = 1e-280
_BLOCK = 2**20


@dataclass(frozen=True, eq=False)
class ItemPairs:
    """Pairs of items with their cross-tabulations.

    Attributes
    ----------
    first, second : (pairs,)
        The items' positions.
    tables : (pairs, categories, categories)
        Persons who answered both, by the two responses.
    """

    first: Ints
    second: Ints
    tables: Floats

    def select(self, keep: Bools | Ints | slice) -> "ItemPairs":
        """Return some of the pairs."""
        return ItemPairs(self.first[keep], self.second[keep], self.tables[keep])

    def blocks(self) -> list[slice]:
        """Cut the pairs into runs, as work on them takes some twenty arrays of their size."""
        step = _BLOCK // self.tables.shape[1] ** 2
        return [slice(start, start + step) for start in range(0, max(len(self.first), 1), step)]

    def sizes(self) -> Floats:
        """Count the persons who answered both items."""
        return self.tables.sum(axis=(1, 2))

    def margins(self) -> tuple[Floats, Floats]:
        """Count the same persons by their response to the first item, and to the second."""
        return self.tables.sum(axis=2), self.tables.sum(axis=1)

    def informative(self) -> Bools:
        """Mark the pairs whose items both vary among enough persons who answered both."""
        rows, columns = (np.count_nonzero(margin, axis=1) for margin in self.margins())
        return (self.sizes() >= FEWEST_PERSONS) & (rows > 1) & (columns > 1)


class CellProbabilities(NamedTuple):
    """Each cell's probability and its derivative in the correlation, shaped like the tables."""

    probability: Floats
    slope: Floats


def cross_tabulate(codes: Ints, n_categories: int) -> ItemPairs:
    """Tabulate every pair of items by one product of indicator matrices.

    `codes` is (items, persons), with 0, 1, 2, ... and -1 for no response.
    """
    n_items, n_persons = codes.shape
    complete = codes.min() >= 0
    # With nothing missing, the lowest category is what the others leave: one row of ones serves.
    levels = np.arange(1 if complete else 0, n_categories, dtype=codes.dtype)
    width = n_items * len(levels)
    counts = np.zeros((width, width))
    step = max(256, _BLOCK // width)
    for start in range(0, n_persons, step):
        block = codes[:, None, start : start + step] == levels[:, None]
        indicators = block.reshape(width, -1).astype(np.float32)
        counts += indicators @ indicators.T
    first, second = np.triu_indices(n_items, 1)
    tables = counts.reshape(n_items, len(levels), n_items, len(levels))[first, :, second]
    if complete:
        totals = np.diag(counts).reshape(n_items, -1)
        tables = np.pad(tables, ((0, 0), (1, 0), (1, 0)))
        tables[:, 1:, 0] = totals[first] - tables[:, 1:].sum(axis=2)
        tables[:, 0, 1:] = totals[second] - tables[:, :, 1:].sum(axis=1)
        tables[:, 0, 0] = n_persons - tables.sum(axis=(1, 2))
    return ItemPairs(first, second, tables)


def estimate_thresholds(counts: Floats) -> Floats:
    """Turn category counts (items, categories) into normal thresholds (items, categories + 1)."""
    below = np.pad(counts.cumsum(axis=1), ((0, 0), (1, 0)))
    return np.clip(special.ndtri(below / below[:, -1:]), -_INFINITE, _INFINITE)


def normal_density(x: Floats) -> Floats:
    """Return the standard normal density."""
    return np.exp(-x * x / 2) / np.sqrt(2 * np.pi)


def bivariate_cdf(h: Floats, k: Floats, rho: Floats) -> Floats:
    """Return P(X < h, Y < k) for standard normal X and Y, by Owen's T function.

    >>> bivariate_cdf(np.zeros(1), np.zeros(1), np.array([0.5])).round(6)
    array([0.333333])
    """
    h, k = (np.where(x == 0, 1e-100, x) for x in (h, k))  # the formula divides by both
    spread = np.sqrt(1 - rho * rho)
    return (
        (special.ndtr(h) + special.ndtr(k) - (h * k < 0)) / 2
        - special.owens_t(h, (k - rho * h) / (h * spread))
        - special.owens_t(k, (h - rho * k) / (k * spread))
    )


def cell_probabilities(rows: Floats, columns: Floats, rho: Floats) -> CellProbabilities:
    """Evaluate tables cut at `rows` and `columns` (pairs, categories + 1)."""
    cdf = np.minimum(special.ndtr(rows)[:, :, None], special.ndtr(columns)[:, None])
    inner = (np.abs(rows) < _INFINITE)[:, :, None] & (np.abs(columns) < _INFINITE)[:, None]
    pair, row, column = np.nonzero(inner)
    h, k, r = rows[pair, row], columns[pair, column], rho[pair]
    density = np.zeros_like(cdf)
    cdf[inner], density[inner] = bivariate_cdf(h, k, r), _bivariate_density(h, k, r)
    probability, slope = (
        x[:, 1:, 1:] - x[:, 1:, :-1] - x[:, :-1, 1:] + x[:, :-1, :-1] for x in (cdf, density)
    )
    # An unused category has no width: rounding must not give it a slope.
    in_use = (rows[:, 1:] > rows[:, :-1])[:, :, None] & (columns[:, 1:] > columns[:, :-1])[:, None]
    slope *= in_use
    tiny = (probability < 1e-10) & in_use & (rho != 0)[:, None, None]
    if tiny.any():
        pair, row, column = np.nonzero(tiny)
        sides = np.arange(2)[:, None]
        edges = rows[pair, row + sides], columns[pair, column + sides]
        probability[tiny] = _tail_probability(*edges, rho[pair])
    return CellProbabilities(np.maximum(probability, _UNDERFLOW), slope)


def _bivariate_density(h: Floats, k: Floats, rho: Floats) -> Floats:
    variance = 1 - rho * rho
    return np.exp((rho * h * k - (h * h + k * k) / 2) / variance) / (2 * np.pi * np.sqrt(variance))


def _tail_probability(rows: Floats, columns: Floats, rho: Floats) -> Floats:
    """Integrate a far cell's slope back from a perfect correlation, where the cell is impossible.

    Differences of the CDF cancel there, yet one careless person in such a cell must count.
    `rows` and `columns` (2, cells) are the cells' edges.
    """
    nodes, weights = special.roots_sh_legendre(48)
    gap = np.sign(rho) - rho
    signs = np.array([[1, -1], [-1, 1]])
    along = np.sign(rho) - nodes[:, None, None, None] * gap
    corners = _bivariate_density(rows[:, None], columns[None], along)
    return -gap * np.einsum("n,ab,nabc->c", weights, signs, corners)


def correlations(pairs: ItemPairs, thresholds: Floats, tolerance: float = 1e-9) -> Floats:
    """Maximize each table's likelihood in its correlation, with the thresholds held fixed.

    Fisher scoring for the first step and secants after it, inside a bracket that is halved when
    a step would leave it. A correlation that runs to -1 or 1 is NaN.
    """
    parts = [_maximize(pairs.select(some), thresholds, tolerance) for some in pairs.blocks()]
    return np.concatenate(parts)


def _maximize(pairs: ItemPairs, thresholds: Floats, tolerance: float) -> Floats:
    tables, sizes = _fill_empty_cells(pairs, thresholds), pairs.sizes()
    rho, last_rho, last_score = np.zeros((3, len(tables)))
    low, high = np.full_like(rho, -1.0), np.ones_like(rho)
    perfect = _concordant(tables) | _concordant(tables[:, ::-1])
    active = np.flatnonzero(~perfect)
    for iteration in range(100):
        current = rho[active]
        probability, slope = cell_probabilities(
            thresholds[pairs.first[active]], thresholds[pairs.second[active]], current
        )
        ratio = slope / probability
        score = np.einsum("pab,pab->p", tables[active], ratio)
        curvature = sizes[active] * np.einsum("pab,pab->p", slope, ratio)
        if iteration:
            secant = (last_score[active] - score) / (current - last_rho[active])
            curvature = np.where(secant > 0, secant, curvature)
        # Where an observed cell has become impossible the score is lost to underflow: turn back.
        underflow = ((probability <= _UNDERFLOW) & (tables[active] > 0)).any(axis=(1, 2))
        root_above = np.where(underflow, current < 0, score >= 0)
        low[active[root_above]], high[active[~root_above]] = (
            current[root_above],
            current[~root_above],
        )
        trial = current + score / np.maximum(curvature, 1e-100)
        inside = (low[active] <= trial) & (trial <= high[active]) & (np.abs(trial) < 1) & ~underflow
        trial = np.where(inside, trial, (low[active] + high[active]) / 2)
        last_rho[active], last_score[active], rho[active] = current, score, trial
        within_bounds = (low[active] < _BOUND) & (high[active] > -_BOUND)
        active = active[(np.abs(trial - current) > tolerance) & within_bounds]
        if not active.size:
            break
    return np.where((np.abs(rho) < _BOUND) & ~perfect, rho, np.nan)


def _concordant(tables: Floats) -> Bools:
    """Mark the tables in which no two persons are ordered differently by the two items."""
    above_right = tables[:, :-1, :0:-1].cumsum(axis=1).cumsum(axis=2)[:, :, ::-1]
    return np.einsum("pab,pab->p", above_right, tables[:, 1:, :-1]) == 0


def empty_cells(pairs: ItemPairs, thresholds: Floats) -> Bools:
    """Mark the cells (pairs, categories, categories) that could hold persons and do not."""
    used = np.diff(thresholds, axis=1) > 0
    return (pairs.tables == 0) & used[pairs.first][:, :, None] & used[pairs.second][:, None]


def _fill_empty_cells(pairs: ItemPairs, thresholds: Floats) -> Floats:
    """Move half a person into the empty cell of a two-by-two table, keeping its margins."""
    binary = thresholds[:, 2] >= _INFINITE
    empty = (pairs.tables[:, :2, :2] == 0) * np.array([[1, -1], [-1, 1]])
    shift = np.sign(empty.sum(axis=(1, 2))) * (binary[pairs.first] & binary[pairs.second])
    tables = pairs.tables.copy()
    tables[:, :2, :2] += shift[:, None, None] * np.array([[0.5, -0.5], [-0.5, 0.5]])
    return tables
