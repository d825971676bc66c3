"""The likelihood-ratio test that one item has the same curve in two groups."""

from typing import NamedTuple

import numpy as np
from scipy import special

from eirm.arrays import Bools, Floats
from eirm.irt.layout import MEAN
from eirm.irt.marginal import NodeTerms, grid
from eirm.irt.problem import STEEPEST
from eirm.irt.refitting import Baseline, Maximum
from eirm.irt.sample import Sample
from eirm.irt.tables import at_chance, nearly_flat
from eirm.irt.uncertainty import Parameters, parameters_at, sandwich


class ItemTest(NamedTuple):
    """A test, and reference minus focal a, b and c with their errors, each (3,).

    `curve_gap` is the focal group's mean absolute difference between the two curves. `at_chance`
    says that a group's curve never leaves its lower asymptote, and `flat` that one hardly rises.
    """

    statistic: float
    pvalue: float
    difference: Floats
    se: Floats
    curve_gap: float
    converged: bool
    at_bound: bool
    at_chance: bool
    flat: bool


UNTESTED = ItemTest(
    np.nan, np.nan, np.full(3, np.nan), np.full(3, np.nan), np.nan, True, False, False, False
)


def compare_curves(baseline: Baseline, item: int, tested: Bools) -> ItemTest:
    """Compare the item shared by both groups with the item free in the `tested` of a, b and c."""
    null, free = baseline.refit(item, np.zeros(3, bool)), baseline.refit(item, tested)
    found = parameters_at(free.problem, free.optimum.point, free.optimum.information)
    if found.undetermined[found.layout.kind >= MEAN].any():
        # The item and the focal group's abilities can trade places, so the test has no known df.
        return UNTESTED
    positions = free.problem.layout.one_item(item, found.point)[1]
    gain = 2 * (free.optimum.value - null.optimum.value)
    spread = _sampling_covariance(baseline.sample, free, found, positions)
    weights = _null_weights(found, item, tested, positions, spread)
    if baseline.sample.robust:
        found.covariance[np.ix_(positions, positions)] = spread
        scale = (weights @ weights) / weights.sum()
    else:
        # The weights leave out the priors' bias; the unscaled law's longer tail makes up for it.
        weights, scale = np.clip(weights, 0.05, 1), 1.0
    pvalue = special.chdtrc(weights.sum() / scale, max(gain, 0) / scale)
    chance, flat = at_chance(found)[:, item], bool(nearly_flat(found)[:, item].any())
    difference, se = _differences(found, item, tested, chance)
    difference[0], se[0] = np.array([difference[0], se[0]]) / baseline.spec.priors.scaling
    converged = null.optimum.converged and free.optimum.converged and gain > -1e-3
    gap, at_bound = _curve_gap(free, item), bool(found.at_bound[positions].any())
    return ItemTest(
        max(gain, 0), pvalue, difference, se, gap, converged, at_bound, bool(chance.any()), flat
    )


def _differences(found: Parameters, item: int, tested: Bools, chance: Bools) -> Floats:
    """Return reference minus focal slope, b and c, and their errors, (2, 3).

    In a group that is at `chance`, (2,), b is infinite and the slope unknown.
    """
    values = np.array([np.zeros(3), np.full(3, np.nan)])
    for kind in np.flatnonzero(tested):
        terms = (term[0, item] for term in found.difference_terms(("slope", "b", "c")[kind]))
        values[:, kind] = found.with_error(*terms)
    if chance.any():
        values[:, :2][:, tested[:2]] = np.nan
        if tested[1] and not chance.all():
            values[0, 1] = np.inf if chance[0] else -np.inf
    if tested[0] and (np.abs(found.item_terms("slope")[0][:, item]) == STEEPEST).any():
        values[:, 0] = np.nan
    return values


def _curve_gap(free: Maximum, item: int) -> float:
    layout, nodes = free.problem.layout, grid(0.1, 5)
    slots = layout.slots(free.optimum.point)
    slots[0, -2:] = slots[1, -2:]
    reference, focal = (NodeTerms(layout.standard_curves(s)[:, [item]], nodes, 2) for s in slots)
    return float(np.abs(focal.right - reference.right)[0] @ special.softmax(-0.5 * nodes**2))


def _sampling_covariance(
    sample: Sample, free: Maximum, found: Parameters, positions: Floats
) -> Floats:
    """Return how some estimates vary over samples: less than the posterior's curvature says."""
    bread = found.covariance[positions]
    if sample.robust:
        return sandwich(sample, free.problem, found.point, bread)
    prior = free.problem.priors.terms(found.layout, found.point)[2]
    return bread[:, positions] - (bread * prior) @ bread.T


def _null_weights(
    found: Parameters, item: int, tested: Bools, positions: Floats, spread: Floats
) -> Floats:
    """Return w such that, without DIF, the statistic is a sum of w times chi-square(1).

    They are the eigenvalues of the differences' sampling covariance against their covariance from
    the information: all one for a plain likelihood, less under priors, and design effects under
    sampling weights or clusters.
    """
    layout = found.layout
    reference, focal = layout.by_item(layout.index)[:, np.flatnonzero(tested), item]
    contrast = (positions == reference[:, None]).astype(float) - (positions == focal[:, None])
    curvature = contrast @ found.covariance[np.ix_(positions, positions)] @ contrast.T
    sd = np.sqrt(np.diag(curvature))
    contrast, sd = contrast[sd > 0], sd[sd > 0]
    contrast /= sd[:, None]
    values, vectors = np.linalg.eigh(
        contrast @ found.covariance[np.ix_(positions, positions)] @ contrast.T
    )
    whiten = contrast.T @ vectors[:, values > 1e-10] / np.sqrt(values[values > 1e-10])
    weights = np.linalg.eigvalsh(whiten.T @ spread @ whiten)
    return np.append(weights, np.ones(tested.sum() - len(weights)))
