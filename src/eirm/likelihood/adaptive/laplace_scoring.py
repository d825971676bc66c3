"""A matrix to search Laplace's approximation with, where the exact information costs too much.

It is the expected information of the linear model that the responses follow near their modes.
With the weights W there, the loadings A = Z Lambda and V = (I + A'WA)^-1, let K = Z'WAV and
P = Z'WZ - K A'WZ. Between the entries (e, d) and (f, g) of Lambda, a cell adds

    P_ef (I - V)_dg + K_eg K_fd.

That vanishes with a column of Lambda, and of many correlated effects some columns usually do. The
curvature that is left there comes of the covariance being a square: -2 G_ef where d = g, with G
the gradient in the covariance. It is added with its eigenvalues made positive.
"""

from collections.abc import Iterable
from functools import partial

import numpy as np
from scipy.linalg import block_diag

from eirm.arrays import Floats, Ints
from eirm.families import Derivatives
from eirm.likelihood.adaptive.blocks import CellBlock
from eirm.likelihood.adaptive.derivatives import LouisTerms
from eirm.likelihood.adaptive.posterior import Integrand
from eirm.likelihood.adaptive.totals import DesignColumns, InformationSum
from eirm.model.covariance import NO_EFFECTS


def scoring_matrix(
    columns: DesignColumns, steps: int, modes: Iterable[tuple[Integrand, Floats]]
) -> Floats:
    """Return the matrix in x = [beta, theta], from each block's integrand and its modes."""
    covariance = columns.covariance
    effect, dimension = covariance.rows, covariance.columns
    in_beta = InformationSum(columns._replace(covariance=NO_EFFECTS), steps)
    in_theta, gradient = np.zeros((covariance.size,) * 2), np.zeros((covariance.shape[0],) * 2)
    for integrand, mode in modes:
        at_mode, scale = integrand.at_mode(mode)
        terms = partial(_of_predictors, integrand, mode, scale, at_mode)
        for addition in in_beta.additions_of(integrand.block, terms):
            addition.apply()
        expected, own_gradient = _of_factor(integrand.block, integrand.loadings, scale, at_mode)
        in_theta += expected[effect[:, None], effect, dimension[:, None], dimension]
        gradient += own_gradient
    values, vectors = np.linalg.eigh(gradient)
    of_square = (vectors * 2 * np.abs(values)) @ vectors.T
    in_theta += of_square[np.ix_(effect, effect)] * (dimension[:, None] == dimension)
    return block_diag(in_beta.matrix(), in_theta)


def _of_predictors(
    integrand: Integrand, mode: Floats, scale: Floats, at_mode: Derivatives, _: tuple[Ints, Ints]
) -> LouisTerms:
    """Return W - W A V A'W, with no entry of Lambda among the shift parameters."""
    block = integrand.block
    eta = integrand.base + block.spread(integrand.shift(mode[:, None])[:, 0])
    loading = block.spread(np.einsum("dic,kdc->kic", scale, integrand.loadings))
    deviations = at_mode.weight[:, :, None] * loading * np.sqrt(block.weights)
    cross = at_mode.weight * block.weights
    cross -= np.einsum("slic,ic->slc", deviations, deviations.sum(axis=(0, 1)))
    return LouisTerms(
        complete=integrand.family.information(eta, block.y, block.trials) * block.weights,
        deviations=deviations,
        cross=cross[:, :, None],
        location=cross.sum(axis=(0, 1))[None],
        theta=np.zeros((0, 0)),
    )


def _of_factor(
    block: CellBlock, loadings: Floats, scale: Floats, at_mode: Derivatives
) -> tuple[Floats, Floats]:
    """Return the expected information (e, f, d, g) and G (e, f), summed over a block's cells."""
    # Here the cells come first, for products of whole matrices.
    score, weight, slope = (block.pool(values).T[:, :, None] for values in at_mode)
    z, a, root = (np.ascontiguousarray(np.moveaxis(v, -1, 0)) for v in (block.z, loadings, scale))
    count, v, zw = block.weights[:, None, None], root @ root.mT, (z * weight).mT
    zwa = zw @ a
    k = zwa @ v
    p = (zw @ z - k @ zwa.mT) * count
    expected = np.tensordot(p, np.eye(len(scale)) - v, (0, 0))
    expected += np.tensordot(k * count, k, (0, 0)).transpose(0, 2, 3, 1)
    # The determinant also follows the mode, which adds to one of the two scores in s s'.
    pull = -slope * np.square(a @ root).sum(axis=2, keepdims=True)
    s = z.mT @ score
    half = ((s * count) @ (s + z.mT @ pull - k @ (a.mT @ pull)).mT - p).sum(axis=0)
    return expected, (half + half.T) / 4
