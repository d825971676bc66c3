"""Observed and expected counts of each item's scores, by total score or by ability."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from eirm.arrays import Floats, Ints
from eirm.diagnostics.curves import Curves

ABILITY_GROUPS = 9
_RAREST_TOTAL = 1e-10  # below this the Fourier sums are rounding error
_BLOCK = 2**16


class Tables(NamedTuple):
    """Counts (groups, levels, categories, items), with where each level lies (groups, levels, items).

    With sampling weights a level's counts add up to its effective number of persons,
    sum(w)^2 / sum(w^2). `n_impossible` persons were left out for a total that the model rules out.
    """

    observed: Floats
    expected: Floats
    location: Floats
    n_impossible: int = 0


def by_total(curves: Curves) -> Tables:
    """Count by total score, expecting each person's probabilities given that total.

    Persons who answered different items share a level if they got the same share of their possible
    points. The lowest and highest totals leave nothing to chance, and are left out.
    """
    totals, possible, top = curves.totals, curves.possible, int(curves.possible.max())
    kind, persons = curves.kinds(by_prior=not curves.total_is_sufficient)
    level = np.rint(totals * top / np.maximum(possible, 1)).astype(int)
    inner = (totals > 0) & (totals < possible)
    kind_weights = np.bincount(kind, curves.weights * inner)
    n_groups, _, n_categories, n_items = curves.log.shape
    expected = np.zeros((n_groups, top + 1, n_categories, n_items))
    plausible = np.ones(len(persons), bool)
    for group in range(n_groups):
        given = _GivenTotal(curves, group, top)
        members = np.flatnonzero((curves.measurement.group[persons] == group) & inner[persons])
        for block in np.array_split(members, 1 + len(members) * given.size // _BLOCK):
            joint, chance = given.joint(persons[block])
            plausible[block] = chance > _RAREST_TOTAL
            weights = kind_weights[block] * plausible[block] / np.maximum(chance, _RAREST_TOTAL)
            expected[group] += _sum_by(level[persons[block]], top + 1, weights, joint)
    observed, scale = _observe(curves, level, top + 1, curves.weights * inner * plausible[kind])
    location = np.broadcast_to(np.arange(top + 1.0)[:, None], scale.shape)
    n_impossible = int((~plausible[kind]).sum())
    return Tables(observed, np.maximum(expected, 0) * scale[:, :, None], location, n_impossible)


def by_ability(curves: Curves) -> Tables:
    """Count in nine equal groups by EAP ability, expecting the curve at each group's mean."""
    abilities = curves.abilities("eap").round(9)  # persons who tie must stay together
    scored = abilities[curves.possible > 0]
    edges = np.quantile(scored, np.arange(1, ABILITY_GROUPS) / ABILITY_GROUPS, method="lower")
    level = np.searchsorted(edges, abilities)
    observed, scale = _observe(curves, level, ABILITY_GROUPS, curves.weights)
    sizes = observed.sum(axis=2)
    sums = _by_level(curves, level, ABILITY_GROUPS, curves.weights * abilities, curves.answered)
    location = sums * scale / np.where(sizes > 0, sizes, 1)
    expected = np.empty_like(observed)
    for group, item in np.ndindex(len(observed), observed.shape[3]):
        log = curves.grid.interpolate(curves.log[group, :, :, item], location[group, :, item])
        expected[group, :, :, item] = np.exp(log) * sizes[group, :, item, None]
    return Tables(observed, expected, location)


class _GivenTotal:
    """The joint probability of a total and an item's score, from characteristic functions.

    Given ability, the total's characteristic function is the product of the items'. Fixing one
    item's score multiplies it by a ratio that does not depend on which other items were answered.
    So two matrix products serve all items, and persons who each answered different ones.
    """

    def __init__(self, curves: Curves, group: int, top: int) -> None:
        m, self.curves = curves.measurement, curves
        self.common = curves.total_is_sufficient
        # If the total is sufficient any prior gives the same answer; a wide one reaches all totals.
        center, sd = np.array([curves.grid.center]), np.array([curves.grid.scale])
        self.prior = curves.grid.weights(center, sd)[:, ::6] if self.common else None
        reach = 7 * m.prior_sd.max() + curves.grid.scale / 10
        low, high = m.prior_mean.min() - reach, m.prior_mean.max() + reach
        near = np.searchsorted(curves.grid.nodes, [low, high])
        self.nodes = slice(None, None, 6) if self.common else slice(*near)
        p = np.exp(curves.log[group, self.nodes])
        length = top + 1 + top % 2
        self.frequencies = 2 * np.pi * np.arange(length // 2 + 1) / length
        waves = np.exp(1j * np.outer(self.frequencies, np.arange(p.shape[1])))
        terms = p[:, None] * waves[:, :, None]
        own = terms.sum(axis=2)
        own[np.abs(own) < 1e-100] = 1e-100
        self.size = own[..., 0].size
        self.log = np.log(own).reshape(self.size, -1).T.copy().view(float)
        ratio = (terms / own[:, :, None]).reshape(self.size, -1)
        self.ratio = np.stack([ratio.real, -ratio.imag], axis=1).reshape(2 * self.size, -1)
        self.multiplicity = np.where(self.frequencies > 0, 2, 1) / length

    def joint(self, persons: Ints) -> tuple[Floats, Floats]:
        """Return P(score, total) (persons, categories, items) and P(total) (persons,)."""
        curves, m = self.curves, self.curves.measurement
        answered, prior = curves.answered[persons], self.prior
        if prior is None:
            prior = curves.grid.weights(m.prior_mean[persons], m.prior_sd[persons])[:, self.nodes]
        patterns = answered[:1] if (answered == answered[:1]).all() else answered
        whole = np.exp((patterns.astype(float) @ self.log).view(complex))
        inverse = self.multiplicity * np.exp(
            -1j * np.outer(curves.totals[persons], self.frequencies)
        )
        terms = (prior[:, :, None] * inverse[:, None]).reshape(len(persons), self.size) * whole
        joint = (terms.view(float) @ self.ratio).reshape(len(persons), *curves.log.shape[2:])
        return joint * answered[:, None], terms.real.sum(axis=1)


def _observe(curves: Curves, level: Ints, n_levels: int, weights: Floats) -> tuple[Floats, Floats]:
    """Return the effective counts, and the factor (groups, levels, items) that made them so."""
    scores = range(curves.log.shape[2])
    counts = [_by_level(curves, level, n_levels, weights, curves.scores == k) for k in scores]
    observed, scale = np.stack(counts, axis=2), np.ones_like(counts[0])
    if curves.measurement.weights is not None:
        squares = _by_level(curves, level, n_levels, weights**2, curves.answered)
        scale = observed.sum(axis=2) / np.where(squares > 0, squares, 1)
    return observed * scale[:, :, None], scale


def _by_level(curves: Curves, level: Ints, n_levels: int, weights: Floats, marks: Ints) -> Floats:
    """Sum the weights of the marked cells (persons, items) into (groups, levels, items)."""
    n_groups, step = len(curves.log), max(1024, 4 * _BLOCK // marks.shape[1])
    label = curves.measurement.group.astype(int) * n_levels + level
    sums = np.zeros((n_groups * n_levels, marks.shape[1]))
    for part in (slice(start, start + step) for start in range(0, len(label), step)):
        sums += _sum_by(label[part], len(sums), weights[part], marks[part].astype(float))
    return sums.reshape(n_groups, n_levels, -1)


def _sum_by(label: Ints, n_labels: int, weights: Floats, values: Floats) -> Floats:
    matrix = sparse.csc_array((weights, label, np.arange(len(label) + 1)), (n_labels, len(label)))
    flat = values.reshape(len(label), np.prod(values.shape[1:]))
    return (matrix @ flat).reshape(n_labels, *values.shape[1:])
