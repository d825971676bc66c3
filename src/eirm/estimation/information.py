"""Invert the observed information."""

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from eirm.arrays import Bools, Floats
from eirm.numerics.structured import FactoredCovariance, StructuredInformation

#: An eigenvalue below this share of the largest is zero.
_FLAT = 1e-7
#: Curvature below this, on the scale of correlations, is what convergence leaves along a ridge.
RIDGE = 1e-5
#: A parameter has a part in flat directions if its squared weights in them add up to more.
_LEAST_PART = 1e-4


def invert_information(information: Floats, free: Bools) -> tuple[Floats, bool]:
    """Return the covariance of the `free` parameters, and whether they are at a maximum.

    If they are not, the covariance is NaN. A singular Lambda can be rotated without changing the
    model, so where some entries are held at zero a flat direction is no fault.
    """
    covariance, part = np.zeros_like(information), np.ix_(free, free)
    if not free.any():
        return covariance, True
    root, failed = lapack.dpotrf(information[part], lower=True)
    if not failed:
        lower = np.tril(lapack.dpotri(root, lower=True)[0])
        covariance[part] = lower + np.tril(lower, -1).T
        return covariance, True
    if not free.all() and np.isfinite(information).all():
        values = np.linalg.eigvalsh(information[part])
        if values[0] > -_FLAT * values[-1]:
            covariance[part] = np.linalg.pinv(information[part], rcond=_FLAT, hermitian=True)
            return covariance, True
    return covariance + np.nan, False


def invert_structured(
    information: StructuredInformation, free: Bools
) -> tuple[FactoredCovariance, bool]:
    """Do what `invert_information` does, and keep the covariance as factors."""
    inverse = (information if free.all() else information.among(free)).inverse()
    if inverse is None:
        return FactoredCovariance.unknown(len(free)), False
    return inverse.of_rows(sparse.eye_array(len(free), format="csr")[:, free]), True


def generalized_inverse(information: Floats, free: Bools) -> tuple[Floats, Bools]:
    """Return a covariance of the `free` parameters, and those with a part in a flat direction."""
    covariance, undetermined = np.zeros_like(information), np.zeros(len(free), bool)
    part = np.ix_(free, free)
    scale = np.maximum(np.abs(np.diag(information)[free]), 1e-30) ** -0.5
    unit = information[part] * scale * scale[:, None]
    inverse, regular = invert_information(unit, np.ones(len(scale), bool))
    if not (regular and np.trace(inverse) < 1 / RIDGE):
        values, vectors = np.linalg.eigh(unit)
        curved = values > RIDGE
        inverse = vectors[:, curved] / values[curved] @ vectors[:, curved].T
        undetermined[free] = (vectors[:, ~curved] ** 2).sum(axis=1) > _LEAST_PART
    covariance[part] = inverse * scale * scale[:, None]
    return covariance, undetermined
