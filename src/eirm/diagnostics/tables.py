"""Observed and expected counts of each item's scores, by total score or by ability."""

from typing import NamedTuple

import numpy as np

from eirm.arrays import Floats, Ints
from eirm.diagnostics.curves import TabulatedCurves
from eirm.diagnostics.given_total import ScoresGivenTotal
from eirm.numerics.cells import SparseCells, blocks

ABILITY_GROUPS = 9
_RAREST_TOTAL = 1e-10  # below this the Fourier sums are rounding error
_BLOCK = 2**16


class FitCounts(NamedTuple):
    """Counts (groups, levels, categories, items), and each level's place (groups, levels, items).

    With sampling weights a level's counts add up to its effective number of persons,
    sum(w)^2 / sum(w^2). `n_impossible` persons were left out for a total that the model rules out.
    """

    observed: Floats
    expected: Floats
    location: Floats
    n_impossible: int = 0


def by_total(curves: TabulatedCurves) -> FitCounts:
    """Count by total score, expecting each person's probabilities given that total.

    Persons who answered different items share a level if they got the same share of their possible
    points. The lowest and highest totals leave nothing to chance, and are left out.
    """
    totals, possible, top = curves.totals, curves.possible, int(curves.possible.max())
    pattern, persons = curves.patterns(by_prior=not curves.total_is_sufficient)
    level = np.rint(totals * top / np.maximum(possible, 1)).astype(int)
    inner = (totals > 0) & (totals < possible)
    pattern_weights = np.bincount(pattern, curves.weights * inner)
    n_groups, _, n_categories, n_items = curves.log.shape
    expected = np.zeros((n_groups, top + 1, n_categories, n_items))
    plausible = np.ones(len(persons), bool)
    for group in range(n_groups):
        given = ScoresGivenTotal(curves, group)
        members = np.flatnonzero((curves.measurement.group[persons] == group) & inner[persons])
        members = members[np.lexsort((totals[persons[members]], -possible[persons[members]]))]
        step = max(64, _BLOCK // (n_categories * top))
        for start in range(0, len(members), step):
            block = members[start : start + step]
            of_total, person, item, joint = given.joint(persons[block])
            plausible[block] = of_total > _RAREST_TOTAL
            weights = (
                pattern_weights[block] * plausible[block] / np.maximum(of_total, _RAREST_TOTAL)
            )
            joint *= weights[person]
            place = (level[persons[block]] * n_categories * n_items)[person] + item
            for score, chances in enumerate(joint):
                np.add.at(expected[group].ravel(), place + score * n_items, chances)
    observed, scale = _observed_counts(
        curves, level, top + 1, curves.weights * inner * plausible[pattern]
    )
    location = np.broadcast_to(np.arange(top + 1.0)[:, None], scale.shape)
    n_impossible = int((~plausible[pattern]).sum())
    return FitCounts(observed, np.maximum(expected, 0) * scale[:, :, None], location, n_impossible)


def by_ability(curves: TabulatedCurves) -> FitCounts:
    """Count in nine equal groups by EAP ability, expecting the curve at each group's mean."""
    abilities = curves.abilities("eap").round(9)  # persons who tie must stay together
    scored = abilities[curves.possible > 0]
    edges = np.quantile(scored, np.arange(1, ABILITY_GROUPS) / ABILITY_GROUPS, method="lower")
    level = np.searchsorted(edges, abilities)
    observed, scale = _observed_counts(curves, level, ABILITY_GROUPS, curves.weights)
    sizes = observed.sum(axis=2)
    sums = _by_level(curves, level, ABILITY_GROUPS, curves.weights * abilities).sum(axis=2)
    location = sums * scale / np.where(sizes > 0, sizes, 1)
    n_groups, n_nodes, n_categories, n_items = curves.log.shape
    curve_number = (
        np.arange(n_groups * n_items).reshape(n_groups, 1, n_items).repeat(ABILITY_GROUPS, 1)
    )
    table = curves.log.transpose(0, 3, 1, 2).reshape(-1, n_categories)
    log = curves.grid.interpolate(table, location.ravel(), n_nodes * curve_number.ravel())
    expected = (np.exp(log).reshape(*sizes.shape, -1) * sizes[..., None]).swapaxes(2, 3)
    return FitCounts(observed, expected, location)


def _observed_counts(
    curves: TabulatedCurves, level: Ints, n_levels: int, weights: Floats
) -> tuple[Floats, Floats]:
    """Return the effective counts, and the factor (groups, levels, items) that made them so."""
    observed = _by_level(curves, level, n_levels, weights)
    scale = np.ones_like(observed[:, :, 0])
    if curves.measurement.weights is not None:
        squares = _by_level(curves, level, n_levels, weights**2).sum(axis=2)
        scale = observed.sum(axis=2) / np.where(squares > 0, squares, 1)
    return observed * scale[:, :, None], scale


def _by_level(curves: TabulatedCurves, level: Ints, n_levels: int, weights: Floats) -> Floats:
    """Sum the persons' weights into (groups, levels, categories, items)."""
    n_groups, _, n_categories, n_items = curves.log.shape
    label = curves.measurement.group.astype(int) * n_levels + level
    sums = np.zeros((n_groups, n_levels, n_categories, n_items))
    for persons, scores in blocks(curves.scores):
        first, own = label[persons] * n_categories, weights[persons]
        if isinstance(scores, SparseCells):
            person, item, values = scores.filled.person, scores.filled.item, scores.values
        else:
            person, item, values = np.arange(len(scores))[:, None], np.arange(n_items), scores
        places = (first[person] + np.maximum(values, 0)) * n_items + item
        np.add.at(sums.ravel(), places.ravel(), (own[person] * (values >= 0)).ravel())
    return sums
