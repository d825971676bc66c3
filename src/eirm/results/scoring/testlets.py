"""Score one ability a person with an effect for each of the person's testlets integrated out.

Given ability the testlets are independent, so each takes one integral. Their sum is tabulated on a
grid of abilities, and a spline through it is the person's log-likelihood.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse, special

from eirm.arrays import Floats, Ints
from eirm.inference.scoring import AbilityTerms, Scores, score_persons
from eirm.model.sample import Sample
from eirm.numerics.codes import distinct_rows, value_codes
from eirm.numerics.hashing import mix
from eirm.results.scoring.curves import TypeCurves

#: The grid's spacing in logits of the steepest curve, and its most points.
_SPACING, _MOST_POINTS = 0.25, 400
#: How far the grids reach: in prior SDs, and for the WLE in logits beyond the items.
_REACH, _BEYOND_ITEMS = 7.0, 7.0
_PERSONS_A_RUN, _ENTRIES = 4_000, 1_000_000


@dataclass(frozen=True, eq=False)
class Testlets:
    """Each row's testlet, which no two persons share, and its effect's SD in logits. (rows,)"""

    index: Ints
    sd: Floats


def score_with_testlets(
    curves: TypeCurves, testlets: Testlets, mean: Floats, sd: Floats, method: str
) -> Scores:
    """Score each person, given the `mean` and `sd` (persons,) of their prior."""
    sample, grid = curves.observed.long().sample(), _ability_grid(curves, mean, sd, method)
    run = sample.design.person // _PERSONS_A_RUN
    parts = []
    for number in range(run.max() + 1):
        rows, persons = np.flatnonzero(run == number), np.arange(len(mean))
        persons = persons[persons // _PERSONS_A_RUN == number]
        tables = _tabulate(curves, sample, testlets, rows, grid, with_information=method == "wle")
        splines = _Splines(grid, *tables)
        prior = mean[persons], sd[persons]
        parts.append(score_persons(splines.values, splines.terms, *prior, method))
    ability, se, answered = (
        np.concatenate([getattr(part, name) for part in parts])
        for name in ("ability", "se", "answered")
    )
    return Scores(method, ability, se, answered)


def _ability_grid(curves: TypeCurves, mean: Floats, sd: Floats, method: str) -> Floats:
    steepest = max(np.abs(curves.slope[curves.is_informative]).max(initial=0), 1e-6)
    reach = np.maximum(_REACH * sd, 1 / steepest)
    low, high = (mean - reach).min(), (mean + reach).max()
    usable = np.isfinite(curves.intercept) & (np.abs(curves.slope) > steepest / 10)
    if method == "wle" and usable.any():
        slope = np.where(curves.slope == 0, 1, curves.slope)
        difficulty = (curves.ability_shift - curves.intercept / slope)[usable]
        low = min(low, difficulty.min() - _BEYOND_ITEMS / steepest)
        high = max(high, difficulty.max() + _BEYOND_ITEMS / steepest)
    return np.linspace(low, high, min(int((high - low) * steepest / _SPACING) + 2, _MOST_POINTS))


def _tabulate(
    curves: TypeCurves,
    sample: Sample,
    testlets: Testlets,
    rows: Ints,
    grid: Floats,
    with_information: bool,
) -> tuple[Floats, Floats]:
    """Return the log-likelihood and information (persons, points) of the persons of some rows.

    Equal responses to equal rows are worked out once, and so are testlets that hold the same.
    Without `with_information`, the second table only tells who has an informative response.
    """
    types, person = sample.design.types.index[rows], sample.design.person[rows]
    keys = types, testlets.sd[rows], sample.trials[rows], sample.y[:, rows].sum(axis=0)
    response, example = distinct_rows([value_codes(key) for key in keys], len(rows))
    testlet, first_row = distinct_rows([value_codes(testlets.index[rows])], len(rows))
    hashes = np.zeros(len(first_row), dtype=np.uint64)
    np.add.at(hashes, testlet, mix(response, salt=5))
    pattern, first_testlet = distinct_rows([value_codes(hashes)], len(hashes))
    holds = sparse.csr_array((np.ones(len(rows)), (testlet, response)))[first_testlet]
    owners = sparse.csr_array((np.ones(len(pattern)), (person[first_row] - person.min(), pattern)))

    types, at = types[example], rows[example]
    y, trials, sd, slope = sample.y[:, at], sample.trials[at], testlets.sd[at], curves.slope[types]
    shift = slope * (grid[:, None] - curves.ability_shift[types])
    most_information = curves.information(types, shift).max(axis=0) * trials
    nodes, log_weights = _effect_nodes((holds @ (most_information * sd**2)).max())
    tables = np.empty((2, len(first_testlet), len(grid)))
    tables[1] = (holds @ most_information)[:, None]
    size = max(_ENTRIES // (len(nodes) * len(grid)), 1)
    for start in range(0, len(first_testlet), size):
        part = holds[start : start + size]
        used = np.unique(part.indices)
        part = part[:, used]
        shifts = (shift[:, None, used] + nodes[:, None] * sd[used]).reshape(-1, len(used))
        values = curves.log_likelihood(types[used], shifts, y[:, used], trials[used])
        joint = (part @ np.maximum(values.T, -1e4)).reshape(-1, len(grid), len(nodes)) + log_weights
        peak = joint.max(axis=2, keepdims=True)
        tables[0, start : start + size] = peak[..., 0] + np.log(np.exp(joint - peak).sum(axis=2))
        if with_information:
            weight = curves.information(types[used], shifts).reshape(len(grid), len(nodes), -1)
            weight = (np.exp(log_weights) @ weight * trials[used]).T
            a, s = slope[used, None], sd[used, None]
            # What the testlet's effect could explain as well says nothing of ability.
            lost = (part @ (weight * a * s)) ** 2 / (1 + part @ (weight * s**2))
            tables[1, start : start + size] = part @ (weight * a**2) - lost
    return owners @ tables[0], owners @ tables[1]


def _effect_nodes(information: float) -> tuple[Floats, Floats]:
    """Return even nodes, about one posterior SD apart, and their log weights under N(0, 1)."""
    half = min(int(np.ceil(_REACH * np.sqrt(1 + information))), _MOST_POINTS)
    nodes = np.linspace(-_REACH, _REACH, 2 * half + 1)
    return nodes, special.log_softmax(-(nodes**2) / 2)


class _Splines:
    """Each person's log-likelihood and information between the points, and flat beyond them."""

    def __init__(self, grid: Floats, log_likelihood: Floats, information: Floats) -> None:
        from scipy.interpolate import CubicSpline

        self._grid = grid
        self._log_likelihood, self._information = (
            CubicSpline(grid, table.T).c for table in (log_likelihood, information)
        )

    def values(self, abilities: Floats) -> Floats:
        return self._at(self._log_likelihood, abilities)[0]

    def terms(self, abilities: Floats) -> AbilityTerms:
        _, score, bend = self._at(self._log_likelihood, abilities)
        information, change, _ = self._at(self._information, abilities)
        return AbilityTerms(score, -bend, information, change)

    def _at(self, coefficients: Floats, abilities: Floats) -> tuple[Floats, Floats, Floats]:
        grid = self._grid
        inside = np.clip(abilities, grid[0], grid[-1])
        piece = np.minimum(((inside - grid[0]) / (grid[1] - grid[0])).astype(int), len(grid) - 2)
        a, b, c, d = coefficients[:, piece, np.arange(abilities.shape[-1])]
        t = inside - grid[piece]
        return ((a * t + b) * t + c) * t + d, (3 * a * t + 2 * b) * t + c, 6 * a * t + 2 * b
