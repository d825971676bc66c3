"""The gradient and the observed information of a block's log integrals."""

from typing import NamedTuple

import numpy as np

from eirm.arrays import Floats, Ints
from eirm.families import Derivatives
from eirm.likelihood.adaptive.posterior import Integrand, Posterior, Rule
from eirm.likelihood.adaptive.products import cellwise_map, cellwise_products, summed_products
from eirm.numerics.codes import symmetric_pairs


class CellScores(NamedTuple):
    """Each cell's derivatives in its slots' predictors and in Lambda.

    Attributes
    ----------
    slots : (steps, slots, cells)
    factor : (effects, dimensions, cells)
    """

    slots: Floats
    factor: Floats


class LouisTerms(NamedTuple):
    """A block's weighted information, by Louis's identity.

    The *shift parameters* are those that move all of a cell's steps together: its location,
    then the entries of Lambda.

    Attributes
    ----------
    complete : (steps, steps, slots, cells)
        The posterior mean of the complete-data information within each slot.
    deviations : (steps, slots, nodes, cells)
        Their outer products sum to the posterior covariance of the slots' scores.
    cross : (steps, slots, shift parameters, cells)
    location : (shift parameters, cells)
        Between the cell's location and each shift parameter.
    theta : (entries of Lambda, entries of Lambda)
        Summed over the cells.
    added
        Like `deviations`, but with outer products that add to the information. Only Laplace's
        approximation has any.
    """

    complete: Floats
    deviations: Floats
    cross: Floats
    location: Floats
    theta: Floats
    added: Floats | None = None


def node_scores(integrand: Integrand, posterior: Posterior, pooled: Floats) -> CellScores:
    """Return the derivatives with the nodes held fixed: posterior means of the score."""
    in_loadings = cellwise_products(pooled, posterior.u * posterior.mass)
    return CellScores(
        np.einsum("slqc,qc->slc", posterior.score, posterior.mass),
        np.einsum("kec,kjc->ejc", integrand.block.z, in_loadings),
    )


def placement_derivatives(
    integrand: Integrand, posterior: Posterior, pooled: Floats, rule: Rule
) -> tuple[Floats, Floats]:
    """Return the log integral's derivatives in the mode (r, cells) and the scale (r, r, cells).

    They are the posterior means of h'(u) and of h'(u) z', the determinant left aside.
    """
    slope = (integrand.back(pooled) - posterior.u) * posterior.mass
    return slope.sum(axis=1), rule.points @ slope


def movement_scores(
    integrand: Integrand,
    mode: Floats,
    scale: Floats,
    at_mode: Derivatives,
    in_mode: Floats,
    in_scale: Floats,
) -> CellScores:
    """Return what the nodes' own movement adds to the derivatives.

    With H = I + A'WA = (S S')^-1, the log integral changes by g'd(mode) - <M, dH> / 2, where
    M = S B S' and B is the symmetric matrix with the lower triangle of I + E[z h'(u)' S].
    Under Laplace, g = 0 and M = H^-1. Under an exact rule both vanish.
    """
    block, loadings = integrand.block, integrand.loadings
    size = len(mode)
    lower = np.einsum("aic,ajc->ijc", in_scale, scale) + np.eye(size)[:, :, None]
    inner = np.where(np.tri(size, dtype=bool)[:, :, None], lower, lower.transpose(1, 0, 2))
    half = np.einsum("iac,abc->ibc", scale, inner)
    along = np.einsum("kic,ijc->kjc", loadings, np.einsum("ibc,jbc->ijc", half, scale))
    leverage = np.einsum("kjc,kjc->kc", along, loadings) / -2
    score, weight, slope = map(block.pool, at_mode)
    standardized = np.einsum("jic,jc->ic", scale, in_mode + integrand.back(slope * leverage))
    adjoint = np.einsum("ijc,jc->ic", scale, standardized)
    moved = np.einsum("kjc,jc->kc", loadings, adjoint)
    in_loadings = (
        (slope * leverage - weight * moved)[:, None] * mode
        + score[:, None] * adjoint
        - weight[:, None] * along
    )
    return CellScores(
        at_mode.slope * block.spread(leverage) - at_mode.weight * block.spread(moved),
        np.einsum("kec,kjc->ejc", block.z, in_loadings),
    )


def louis(
    integrand: Integrand,
    posterior: Posterior,
    pooled: Floats,
    mean_score: Floats,
    entries: tuple[Ints, Ints],
) -> LouisTerms:
    """Return the information with the nodes held fixed, for these `entries` of Lambda.

    The posterior's `score` is overwritten.
    """
    block, score, information = integrand.block, posterior.score, posterior.information
    mass = posterior.mass * block.weights
    # The location is one more effect, whose covariate and latent variable are 1.
    z = np.concatenate([np.ones_like(block.z[:, :1]), block.z], axis=1)
    latent = np.concatenate([np.ones_like(mass)[None], posterior.u])
    effect, dimension = (np.concatenate([[0], 1 + index]) for index in entries)
    one, other, pair = symmetric_pairs(len(latent))

    shift_score = cellwise_map(z.transpose(1, 0, 2), pooled)[effect] * latent[dimension]
    shift_score -= np.einsum("fqc,qc->fc", shift_score, posterior.mass)[:, None]
    weighted_score = shift_score * mass
    weight = information[0] if len(information) == 1 else information.sum(axis=0)
    products = cellwise_products(weight, latent[one] * (latent * mass)[other])
    first = products[:, :, : len(latent)]
    cross = block.spread(z[:, effect]) * first[:, :, dimension] - cellwise_products(
        score, weighted_score
    )
    location = np.einsum("kfc,kfc->fc", z[:, effect], block.pool(first)[:, dimension])
    location -= np.einsum("fqc,qc->fc", shift_score, weighted_score[0])
    theta = between_entries(block.z, block.pool(products)[:, pair[1:, 1:]], entries)
    theta -= summed_products(shift_score[1:], weighted_score[1:])
    if len(information) == 1:
        complete = first[None, :, :, 0]
    else:
        complete = np.einsum("stlqc,qc->stlc", information, mass)
    score -= mean_score[:, :, None]
    score *= np.sqrt(mass)
    return LouisTerms(complete, score, cross, location, theta)


def between_entries(z: Floats, second: Floats, entries: tuple[Ints, Ints]) -> Floats:
    """Sum z z' times `second` (runs, r, r, cells) over runs and cells, for entries of Lambda."""
    (effect, dimension), size = entries, second.shape[1]
    if z.shape[-1] == 1:
        second = second.sum(axis=-1, keepdims=True)
    if size == 1:  # a variance for each group: many effects, whose pairs are not to be formed
        return np.tensordot(z * second[:, 0], z, ([0, 2], [0, 2]))[effect[:, None], effect]
    by_effect = z.transpose(1, 0, 2)
    squares = np.multiply(by_effect[:, None], by_effect, order="C").reshape(z.shape[1] ** 2, -1)
    sums = np.dot(squares, second.transpose(1, 2, 0, 3).reshape(size**2, -1).T)
    return sums[effect[:, None] * z.shape[1] + effect, dimension[:, None] * size + dimension]
