"""After a fit, tell whether a coefficient may have diverged."""

import numpy as np

from eirm.arrays import Bools, Floats
from eirm.families import Family
from eirm.model.sample import Sample, compact_gram, times
from eirm.numerics.rank import independent_columns

#: A predictor is extreme if it leaves the other outcome less than this probability.
_EXTREME = 1e-3


def may_be_separated(sample: Sample, family: Family, coefficients: Floats) -> bool:
    """Tell whether some combination of coefficients rests on rows with extreme predictors alone.

    An optimizer stops wherever the likelihood is flat, so its convergence does not rule out an
    infinite coefficient. The exact search for one is slow, and this says when it is needed.
    """
    design, steps = sample.design, len(sample.y)
    if not coefficients.size:
        return False
    eta = times(design, coefficients, steps, with_offsets=True)
    if steps == 1:  # the mean is monotone, so the two ends decide for most fits
        ends = np.array([[eta.min(), eta.max()]])
        if not _is_extreme(family, ends).any():
            return False
    present = sample.present
    extreme = present & _is_extreme(family, eta)
    if not extreme.any():
        return False
    return not independent_columns(compact_gram(design, present & ~extreme))[0].all()


def _is_extreme(family: Family, eta: Floats) -> Bools:
    with np.errstate(over="ignore"):
        mean = family.mean(eta)
    return (mean < _EXTREME) | (np.abs(1 - mean) < _EXTREME)
