"""Invert the observed information."""

import numpy as np
from scipy.linalg import lapack

from eirm.arrays import Bools, Floats

#: An eigenvalue below this share of the largest is zero.
_FLAT = 1e-7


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
