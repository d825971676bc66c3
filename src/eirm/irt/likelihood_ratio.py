"""The likelihood-ratio test that one item has the same curves in two groups."""

from dataclasses import dataclass, field

import numpy as np
from scipy import optimize, special

from eirm.arrays import Bools, Floats, Ints
from eirm.estimation.information import generalized_inverse
from eirm.inference.covariance import linearized_covariance
from eirm.irt.estimates import ItemEstimates, Linearized
from eirm.irt.refitting import Baseline, Refit
from eirm.likelihood.grid.nodes import GridRule
from eirm.model.predictors import STEEPEST
from eirm.model.presets.definition import GUESSING, SLOPE, A, B, C

#: The nodes over which the gap between two curves is averaged.
_GAP_RULE = GridRule(spacing=0.1, reach=5.0)
#: A statistic may fall this far below zero by the tolerances of the two fits.
_NEGATIVE_BY_TOLERANCE = 1e-3
#: Under priors, the weights of the null distribution are kept from this up to one.
_LEAST_WEIGHT = 0.05
_SINGULAR = 1e-10
#: A shift of so many logits takes a curve to its asymptote.
_LONGEST_SHIFT = 30.0


def _unknown() -> Floats:
    return np.full(3, np.nan)


@dataclass(frozen=True, eq=False)
class ItemTest:
    """A test of one item. The defaults are those of an item that was not tested.

    Attributes
    ----------
    difference, se : (3,)
        Reference minus focal a, b and c. An ordered item's b is the mean over its steps.
    signed_gap, unsigned_gap
        The focal group's mean, and mean absolute, gain in expected score, as shares of the range.
    shift
        The logits that, added to the reference group's curve, would give that mean gain. It is
        infinite if none would, as for a group that scores below the other's guessing.
    shape_pvalue
        Of the Wald test that the curves differ by no more than a shift.
    at_chance, flat
        Whether a group's curve never leaves its lower asymptote, and whether one hardly rises.
    unused_score
        Whether a group never gave one of an ordered item's scores.
    """

    statistic: float = np.nan
    pvalue: float = np.nan
    difference: Floats = field(default_factory=_unknown)
    se: Floats = field(default_factory=_unknown)
    signed_gap: float = np.nan
    unsigned_gap: float = np.nan
    shift: float = np.nan
    shape_pvalue: float = np.nan
    converged: bool = True
    at_bound: bool = False
    at_chance: bool = False
    flat: bool = False
    unused_score: bool = False


def compare_curves(baseline: Baseline, item: int, tested: Bools) -> ItemTest:
    """Compare the item shared by both groups with the item free in the `tested` of a, b and c."""
    null, free = baseline.refit(item, np.zeros(3, bool)), baseline.refit(item, tested)
    layout, model, estimates = free.layout, baseline.model, _estimates(free)
    abilities = layout.ability_index[layout.ability_index >= 0]
    if estimates.undetermined[abilities].any():
        # The item and the focal group's abilities can trade places, so the test has no known df.
        return ItemTest()
    positions, gain = layout.positions(item), 2 * (free.value - null.value)
    sampled = _sampling_covariance(baseline, free, estimates, positions)
    weights = _null_weights(estimates, item, positions, sampled)
    if baseline.sampling.is_complex:
        np.asarray(estimates.covariance)[np.ix_(positions, positions)] = sampled
        scale = (weights @ weights) / weights.sum()
    else:
        # The weights leave out the priors' bias; the unscaled law's longer tail makes up for it.
        weights, scale = np.clip(weights, _LEAST_WEIGHT, 1), 1.0
    steps = int(model.steps[item])
    difference, se = _differences(estimates, item, tested)
    signed_gap, unsigned_gap, shift = _expected_score_gaps(estimates, item)
    unit = np.array([model.priors.scaling, 1, 1])
    return ItemTest(
        statistic=max(gain, 0),
        pvalue=special.chdtrc(weights.sum() / scale, max(gain, 0) / scale),
        difference=difference / unit,
        se=se / unit,
        signed_gap=signed_gap,
        unsigned_gap=unsigned_gap,
        shift=shift,
        shape_pvalue=_shape_pvalue(estimates, item, tested),
        converged=null.converged and free.converged and gain > -_NEGATIVE_BY_TOLERANCE,
        at_bound=bool(estimates.at_bound[positions].any()),
        at_chance=bool(estimates.at_chance[:, item].any()),
        flat=bool(estimates.nearly_flat[:, item].any()),
        unused_score=steps > 1 and tested[B] and not model.given[:, : steps + 1, item].all(),
    )


def _estimates(refit: Refit) -> ItemEstimates:
    low, high = refit.layout.bounds
    at_bound = (refit.point <= low) | (refit.point >= high)
    covariance, undetermined = generalized_inverse(refit.information, ~at_bound)
    return ItemEstimates(refit.layout, refit.point, covariance, at_bound, undetermined)


def _differences(estimates: ItemEstimates, item: int, tested: Bools) -> Floats:
    """Return reference minus focal slope, b and c, and their errors, (2, 3).

    In a group that is at chance, b is infinite and the slope unknown.
    """
    values = np.array([np.zeros(3), _unknown()])
    functions = estimates.parameter("slope"), _shared_b(estimates, item), estimates.parameter("c")
    for k in np.flatnonzero(tested):
        values[:, k] = estimates.with_error(functions[k].reference_minus_focal().at(0, item))
    chance = estimates.at_chance[:, item]
    if chance.any():
        values[:, :C][:, tested[:C]] = np.nan
        if tested[B] and not chance.all():
            values[0, B] = np.inf if chance[0] else -np.inf
    if tested[A] and (np.abs(estimates.values[:, SLOPE, item]) == STEEPEST).any():
        values[:, A] = np.nan
    return values


def _finite_steps(estimates: ItemEstimates, item: int) -> Ints:
    """Return an item's steps whose b is finite in both groups, or all if none is."""
    steps = estimates.layout.model.steps[item]
    finite = (estimates.step_limits()[:, item, :steps] == 0).all(axis=0)
    return np.flatnonzero(finite) if finite.any() else np.arange(steps)


def _shared_b(estimates: ItemEstimates, item: int) -> Linearized:
    """Return each mean b (groups, items); for `item`, over the steps that both groups inform."""
    counted = estimates.layout.model.has_step.T.copy()
    counted[item] = np.isin(np.arange(counted.shape[1]), _finite_steps(estimates, item))
    return estimates.mean_location("b", counted)


def _shape_pvalue(estimates: ItemEstimates, item: int, tested: Bools) -> float:
    """Test that the slopes, the guessing and the distances between the b are equal."""
    both = {A: estimates.parameter("slope"), C: estimates.parameter("c")}
    named = [functions for k, functions in both.items() if tested[k]]
    parts = [functions.reference_minus_focal().at(0, item) for functions in named]
    steps = _finite_steps(estimates, item) if tested[B] else np.zeros(0, int)
    by_step = estimates.locations("b").reference_minus_focal()
    parts += [by_step.at(0, item, int(step)) for step in steps]
    jacobian = np.zeros((len(parts), len(estimates.point) + 1))
    for row, part in zip(jacobian, parts, strict=True):
        np.add.at(row, part.index, part.gradient)
    # The rows of b become differences between neighbouring steps.
    identity = np.eye(len(parts))
    contrasts = np.vstack([identity[: len(named)], np.diff(identity[len(named) :], axis=0)])
    jacobian, values = contrasts @ jacobian[:, :-1], contrasts @ [part.value for part in parts]
    whitened = _whitening(jacobian @ estimates.covariance @ jacobian.T).T @ values
    return float(special.chdtrc(len(whitened), whitened @ whitened)) if len(whitened) else np.nan


def _expected_score_gaps(estimates: ItemEstimates, item: int) -> tuple[float, float, float]:
    """Return `ItemTest`'s signed and unsigned gap, and its shift."""
    model, nodes = estimates.layout.model, _GAP_RULE.standard_nodes()
    mean, sd = estimates.layout.ability_values(estimates.point)[1]
    intercepts = estimates.locations("intercept").value[:, item, : model.steps[item]]
    slopes, guessing = estimates.values[:, SLOPE, item], estimates.values[:, GUESSING, [item]]
    eta = intercepts.T[..., None] + slopes[:, None] * (mean + sd * nodes)
    weights = special.softmax(-0.5 * nodes**2)

    def gain(shift: float) -> Floats:
        means = model.families[item].mean(eta + np.array([[shift], [0]])).mean(axis=0)
        reference, focal = guessing + (1 - guessing) * means
        return focal - reference

    def mean_gain(shift: float) -> float:
        return float(gain(shift) @ weights)

    signed, unsigned = mean_gain(0), float(np.abs(gain(0)) @ weights)
    if mean_gain(-_LONGEST_SHIFT) > 0 > mean_gain(_LONGEST_SHIFT):
        return signed, unsigned, optimize.brentq(mean_gain, -_LONGEST_SHIFT, _LONGEST_SHIFT)
    return signed, unsigned, signed and signed * np.inf


def _sampling_covariance(
    baseline: Baseline, free: Refit, estimates: ItemEstimates, positions: Ints
) -> Floats:
    """Return how some estimates vary over samples: less than the posterior's curvature says."""
    bread, sampling = estimates.covariance[positions, :], baseline.sampling
    if sampling.is_complex:
        scores = free.likelihood.unit_scores(free.point, sampling.units)
        return linearized_covariance(bread, scores, sampling)
    if not free.log_prior.terms:
        return bread[:, positions]
    of_prior = np.asarray(free.log_prior.evaluate(free.point).information)
    return bread[:, positions] - bread @ of_prior @ bread.T


def _null_weights(estimates: ItemEstimates, item: int, positions: Ints, sampled: Floats) -> Floats:
    """Return w such that, without DIF, the statistic is a sum of w times chi-square(1).

    They are the eigenvalues of the differences' sampling covariance against their covariance from
    the information: all one for a plain likelihood, less under priors, and design effects under
    sampling weights or clusters.
    """
    reference, focal = estimates.layout.item_index[..., item]
    reference, focal = reference[reference != focal], focal[reference != focal]
    contrast = (positions == reference[:, None]).astype(float) - (positions == focal[:, None])
    curvature = contrast @ estimates.covariance[np.ix_(positions, positions)] @ contrast.T
    whiten = contrast.T @ _whitening(curvature)
    weights = np.linalg.eigvalsh(whiten.T @ sampled @ whiten)
    return np.append(weights, np.ones(len(contrast) - len(weights)))


def _whitening(covariance: Floats) -> Floats:
    """Return W (size, rank) with W' covariance W = I."""
    sd = np.sqrt(np.diag(covariance))
    scale = np.divide(1, sd, out=np.zeros(len(sd)), where=sd > 0)
    values, vectors = np.linalg.eigh(covariance * scale * scale[:, None])
    kept = values > _SINGULAR
    return scale[:, None] * vectors[:, kept] / np.sqrt(values[kept])
