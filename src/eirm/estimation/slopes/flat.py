"""Find, after a fit, the directions in which the responses say nothing."""

import numpy as np
from scipy import linalg

from eirm.arrays import Bools, Floats
from eirm.estimation.information import RIDGE

#: The information, on covariates of unit size, at which an error is 100.
_LEAST_INFORMATION = 1e-4
#: A flat direction along which the optimizer went this far leads to infinity.
_FAR = 5.0


def flat_in_information(information: Floats, point: Floats, free: Bools) -> tuple[Floats, Floats]:
    """Return the directions (coefficients, m), and the cone in which some of them are infinite."""
    if not np.isfinite(information).all():
        return np.zeros((len(point), 0)), np.zeros((0, 0))
    scale = np.maximum(np.diag(information)[free], _LEAST_INFORMATION / RIDGE) ** -0.5
    values, vectors = linalg.eigh(information[np.ix_(free, free)] * scale * scale[:, None])
    vectors = vectors[:, np.abs(values) < RIDGE] * scale[:, None]
    directions = np.zeros((len(point), vectors.shape[1]))
    if not directions.size:
        return directions, np.zeros((0, 0))
    # In echelon form each direction has few entries, and the noise in the others rounds away.
    pivots = linalg.qr(vectors.T, pivoting=True)[2][: vectors.shape[1]]
    echelon = vectors @ np.linalg.inv(vectors[pivots])
    directions[free] = np.where(np.abs(echelon) < 0.01, 0, echelon)
    travelled = point[free][pivots]
    return directions, np.diag(np.sign(travelled))[np.abs(travelled) > _FAR]
