"""The exact observed information of Laplace's approximation, cell by cell.

With the mode m, the curvature H there and its inverse V, the approximation is h(m) - log det H / 2.
Let lam = -V d(log det H)/dm / 2, and hold lam and V fixed in

    F = h + lam' dh/dm - tr(V H) / 2 = sum over slots of (l + s b - w q / 2) - m'm / 2 - lam'm,

where l, s and w are a slot's log-likelihood, score and weight, a its loadings, b = a'lam and
q = a'Va. If a parameter moves the mode by P and, all told, the curvature by dH, the second
derivative in two parameters x and y is

    F_xy + F_xm P_y + P_x' F_my + P_x' F_mm P_y + tr(V dH_x V dH_y) / 2.

The first term joins no two slots, and the others have low rank, just as in Louis's identity.
The mode is measured in posterior SDs below, which makes V the identity.
"""

import numpy as np

from eirm.arrays import Floats, Ints
from eirm.families import Derivatives
from eirm.likelihood.adaptive.derivatives import LouisTerms, between_entries
from eirm.likelihood.adaptive.posterior import Integrand
from eirm.likelihood.adaptive.products import cellwise_products, summed_products

#: The families give three derivatives. The fourth is a central difference over this step.
_STEP = 1e-3


def laplace_information(
    integrand: Integrand,
    mode: Floats,
    scale: Floats,
    at_mode: Derivatives,
    entries: tuple[Ints, Ints],
) -> LouisTerms:
    """Return a block's weighted information, for these `entries` of Lambda.

    Subscripts: s and t steps, l slots, k runs, e and f effects, d and g dimensions, i and j
    standardized dimensions, p pairs of these, n terms of low rank, x parameters, c cells.
    """
    block, z, (effect, dimension) = integrand.block, integrand.block.z, entries
    spread, pool, size = block.spread, block.pool, len(mode)
    score, weight, slope = map(pool, at_mode)
    loading = np.einsum("dic,kdc->kic", scale, integrand.loadings)
    q = np.einsum("kic,kic->kc", loading, loading)
    multiplier = np.einsum("kic,kc->ic", loading, slope * q) / -2
    b = np.einsum("kic,ic->kc", loading, multiplier)
    complete = _within_slots(integrand, mode, spread(b), spread(q))
    bend = complete.sum(axis=0)
    run_bend = pool(bend)

    # F's second derivatives: in a slot and its loadings, in the mode, and in Lambda.
    lam = np.einsum("dic,ic->dc", scale, multiplier)
    half = -at_mode.slope[:, :, None] * spread(np.einsum("dic,kic->kdc", scale, loading))
    half -= at_mode.weight[:, :, None] * lam
    with_loadings = half - bend[:, :, None] * mode
    in_mode = -np.einsum("kic,kjc->ijc", loading * run_bend[:, None], loading)
    in_mode -= np.einsum("dic,djc->ijc", scale, scale)
    run_with_loadings = pool(with_loadings)
    in_loadings = run_with_loadings[:, :, None] * (mode * block.weights)
    in_loadings += (mode * block.weights)[:, None] * pool(half)[:, None]
    in_loadings -= weight[:, None, None] * np.einsum("dic,gic,c->dgc", scale, scale, block.weights)
    in_theta = between_entries(z, in_loadings, entries)
    del half, in_loadings  # of a large block, fewer arrays stay in cache

    def by_effect(values: Floats) -> Floats:
        """Sum (runs, ..., cells) against the covariate of each entry of Lambda."""
        return np.einsum("kec,k...c->e...c", z, values)[effect]

    # For each entry of Lambda: the move of the mode, F_xm, and the direct change in curvature.
    one, other = np.triu_indices(size)
    norm = np.where(one == other, np.sqrt(0.5), 1.0)[:, None]
    squares = loading[:, one] * norm
    squares *= loading[:, other]
    third = np.einsum("kpc,kic->pic", squares * slope[:, None], loading)
    own_mode, own_scale = mode[dimension][:, None], scale[dimension]
    weighted = by_effect(weight[:, None] * loading)
    move = by_effect(score)[:, None] * own_scale - weighted * own_mode
    with_mode = by_effect(score - b * weight - q * slope / 2)[:, None] * own_scale
    with_mode += np.einsum("kec,kdc,kic->edic", z, run_with_loadings, loading)[effect, dimension]
    change = by_effect(slope[:, None] * squares) * own_mode
    change += (
        own_scale[:, one] * weighted[:, other] + own_scale[:, other] * weighted[:, one]
    ) * norm
    change += cellwise_products(move, third)
    with_mode += np.einsum("ijc,xjc->xic", in_mode, move) / 2
    of_theta = _signed_terms(move, with_mode, change)

    # The same for each slot's predictor.
    slot_weight, slot_slope = at_mode.weight[:, :, None], at_mode.slope[:, :, None]
    with_mode = slot_weight * spread(np.einsum("ijc,kjc->kic", in_mode / -2, loading))
    with_mode -= bend[:, :, None] * spread(loading)
    change = slot_slope * spread(squares)
    change -= slot_weight * spread(cellwise_products(loading, third))
    of_slots = _signed_terms(-slot_weight * spread(loading), with_mode, change)
    del squares, with_mode, change

    signs = np.where(np.arange(of_theta.shape[1]) < size, -1.0, 1.0)[:, None]
    of_shifts = np.concatenate([of_slots.sum(axis=(0, 1))[None], of_theta]) * (
        signs * block.weights
    )
    cross = cellwise_products(of_slots, -of_shifts)
    cross[:, :, 0] += bend * block.weights
    cross[:, :, 1:] -= spread(z[:, effect]) * (with_loadings * block.weights)[:, :, dimension]
    theta = -in_theta - summed_products(of_theta, of_shifts[1:])
    of_slots *= np.sqrt(block.weights)
    return LouisTerms(
        complete=complete * block.weights,
        deviations=of_slots[:, :, size:],
        cross=cross,
        location=cross.sum(axis=(0, 1)),
        theta=theta,
        added=of_slots[:, :, :size],
    )


def _within_slots(integrand: Integrand, mode: Floats, b: Floats, q: Floats) -> Floats:
    """Return minus F's second derivatives between a slot's steps, (steps, steps, slots, cells)."""
    block = integrand.block
    eta = integrand.base + block.spread(integrand.shift(mode[:, None])[:, 0])
    below, here, above = (
        integrand.family.information(eta + step, block.y, block.trials)
        for step in (-_STEP, 0.0, _STEP)
    )
    return (
        here + b / (2 * _STEP) * (above - below) + q / (2 * _STEP**2) * (above + below - 2 * here)
    )


def _signed_terms(move: Floats, with_mode: Floats, change: Floats) -> Floats:
    """Write P Q' + Q P' + R R' as squares (..., n, cells), of which the first r are negative."""
    size = move.shape[-2]
    terms = np.empty((*move.shape[:-2], 2 * size + change.shape[-2], move.shape[-1]))
    np.subtract(move, with_mode, out=terms[..., :size, :])
    np.add(move, with_mode, out=terms[..., size : 2 * size, :])
    terms[..., : 2 * size, :] *= np.sqrt(0.5)
    terms[..., 2 * size :, :] = change
    return terms
