"""A cell's derivatives in its own predictors.

Each slot has the predictors: easiness at each step, shift at each step (if any coefficient
moves one), discrimination, and guessing (if there is any). All slots of a cell share the
predictors: mean, spread, and the entries of Lambda.
"""

from typing import NamedTuple

import numpy as np

from eirm.arrays import Floats
from eirm.likelihood.adaptive.posterior import Posterior
from eirm.likelihood.adaptive.slopes.integrand import SlopedIntegrand
from eirm.model.covariance import Covariance
from eirm.numerics.codes import symmetric_pairs


class Places(NamedTuple):
    """Where each predictor stands among a slot's own, which the shared ones follow."""

    steps: int
    shifts: int
    guessed: bool

    @property
    def slope(self) -> int:
        """The place of the discrimination. The guessing is next."""
        return self.steps + self.shifts

    @property
    def n_own(self) -> int:
        """The number of a slot's own predictors."""
        return self.slope + 1 + self.guessed


def node_scores(
    integrand: SlopedIntegrand, posterior: Posterior, places: Places, covariance: Covariance
) -> tuple[Floats, Floats]:
    """Return the complete-data scores at each node.

    Returns
    -------
    own : (predictors, slots, nodes, cells)
    shared : (predictors, nodes, cells)
    """
    shift, slope, mean, spread, directions = integrand.predictors
    steps, score = places.steps, posterior.score
    pooled = score[0] if steps == 1 else score[:steps].sum(axis=0)
    own = np.empty((places.n_own, *pooled.shape))
    own[:steps] = score[:steps]
    if places.shifts:
        np.multiply(score[:steps], slope[:, None], out=own[steps : places.slope])
    ability = np.einsum("ljc,jqc->lqc", directions * spread, posterior.u, out=own[places.slope])
    ability += mean
    ability *= pooled
    if shift.any():
        ability += np.einsum("slqc,slc->lqc", score[:steps], shift)
    if places.guessed:
        own[-1] = score[-1]
    by_effect = np.einsum("lqc,lec->eqc", pooled, integrand.block.z * slope[:, None])
    in_factor = by_effect[covariance.rows] * posterior.u[covariance.columns]
    along = np.einsum("lqc,ljc->jqc", pooled, directions * slope[:, None])
    in_mean, in_spread = np.einsum("lqc,lc->qc", pooled, slope), (along * posterior.u).sum(axis=0)
    return own, np.concatenate([[in_mean, in_spread], in_factor * spread])


def complete_information(
    integrand: SlopedIntegrand, posterior: Posterior, places: Places, covariance: Covariance
) -> Floats:
    """Return each slot's posterior mean of the complete-data information, (n, n, slots, cells).

    The derivatives of eta in the n predictors are linear in (1, u), so the posterior moments
    of the family's information against (1, u)(1, u)' are all that the nodes are needed for.
    """
    latent = np.concatenate([np.ones_like(posterior.u[:1]), posterior.u])
    weighted = latent * posterior.mass
    first, second, pairs = symmetric_pairs(len(latent))
    moments = np.einsum("stlqc,kqc->stklc", posterior.information, weighted[first] * latent[second])
    jacobian = _jacobian(integrand, places, covariance)
    half = np.einsum("stfglc,tnglc->snflc", moments[:, :, pairs], jacobian)
    information = np.einsum("smflc,snflc->mnlc", jacobian, half)
    scores = np.einsum("slqc,fqc->sflc", posterior.score[: places.steps], weighted)
    _subtract_products(information, scores, integrand, places, covariance)
    return information


def _jacobian(integrand: SlopedIntegrand, places: Places, covariance: Covariance) -> Floats:
    """Return d eta / d predictor against (1, u): (steps and guessing, n, 1 + r, slots, cells)."""
    shift, slope, mean, spread, directions = integrand.predictors
    steps, shared, z = places.steps, places.n_own, integrand.block.z
    size = shared + 2 + covariance.size
    shape = steps + places.guessed, size, 1 + covariance.shape[1], *integrand.block.trials.shape
    jacobian = np.zeros(shape)
    eta, directions = jacobian[:steps], directions.swapaxes(0, 1)
    for step in range(steps):
        eta[step, step, 0] = 1
        if places.shifts:
            eta[step, steps + step, 0] = slope
    eta[:, places.slope, 0] = mean + shift
    eta[:, places.slope, 1:] = spread * directions
    eta[:, shared, 0] = slope
    eta[:, shared + 1, 1:] = slope * directions
    for k, (row, column) in enumerate(zip(covariance.rows, covariance.columns, strict=True)):
        eta[:, shared + 2 + k, 1 + column] = slope * spread * z[:, row]
    if places.guessed:
        jacobian[-1, shared - 1, 0] = 1
    return jacobian


def _subtract_products(
    information: Floats,
    scores: Floats,
    integrand: SlopedIntegrand,
    places: Places,
    covariance: Covariance,
) -> None:
    """Subtract score * eta'' where eta is a product of two predictors.

    `scores` (steps, 1 + r, slots, cells) are the posterior means of the score times (1, u).
    """
    _, slope, _, spread, directions = integrand.predictors
    pooled, in_mean, in_spread = scores.sum(axis=0), places.n_own, places.n_own + 1

    def subtract(one: int, other: int, values: Floats) -> None:
        information[one, other] -= values
        information[other, one] -= values

    for step in range(places.shifts):
        subtract(places.slope, places.steps + step, scores[step, 0])
    subtract(places.slope, in_mean, pooled[0])
    subtract(places.slope, in_spread, np.einsum("jlc,ljc->lc", pooled[1:], directions))
    for k, (row, column) in enumerate(zip(covariance.rows, covariance.columns, strict=True)):
        in_entry = pooled[1 + column] * integrand.block.z[:, row]
        subtract(places.slope, in_spread + 1 + k, spread * in_entry)
        subtract(in_spread, in_spread + 1 + k, slope * in_entry)
