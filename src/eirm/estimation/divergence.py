"""After a fit, tell what may have diverged: a coefficient, or a variance."""

import numpy as np

from eirm.arrays import Floats
from eirm.errors import NotIdentifiedError, listing
from eirm.families import Family
from eirm.formula import Grouping
from eirm.model.sample import Sample, gram, offsets, times
from eirm.numerics.rank import independent_columns

#: A predictor is extreme if it leaves the other outcome less than this probability.
_EXTREME = 1e-3
#: Past this SD every response is certain, whatever the integrator reports.
INFINITE_SD = 30.0


def may_be_separated(sample: Sample, family: Family, coefficients: Floats) -> bool:
    """Tell whether some combination of coefficients rests on rows with extreme predictors alone.

    An optimizer stops wherever the likelihood is flat, so its convergence does not rule out an
    infinite coefficient. The exact search for one is slow, and this says when it is needed.
    """
    design, steps = sample.design, len(sample.y)
    if not coefficients.size:
        return False
    eta = times(design, coefficients, steps) + offsets(design, steps)
    if steps == 1:  # the mean is monotone, so the two ends decide for most fits
        ends = np.array([[eta.min(), eta.max()]])
        if not _is_extreme(family, ends).any():
            return False
    present = sample.present
    extreme = present & _is_extreme(family, eta)
    if not extreme.any():
        return False
    return not independent_columns(gram(design, present & ~extreme))[0].all()


def _is_extreme(family: Family, eta: Floats) -> Floats:
    with np.errstate(over="ignore"):
        mean = family.mean(eta)
    return (mean < _EXTREME) | (np.abs(1 - mean) < _EXTREME)


def check_bounded(grouping: Grouping, factor: Floats) -> None:
    """Raise an error if a variance has diverged.

    `factor` is Lambda (effects, dimensions) for covariates of unit size. The coefficients grow
    with such a variance, although no response is perfectly predicted by them.
    """
    unbounded = np.linalg.norm(factor, axis=1) > INFINITE_SD
    if not unbounded.any():
        return
    name = grouping.name
    if len(grouping.columns) == 1:
        raise NotIdentifiedError(
            f"The variance of {name!r} grows without bound: the responses are ordered almost "
            "perfectly by score, or nearly all scores are perfect or zero. Add persons or items."
        )
    raise NotIdentifiedError(
        f"The variance of {listing(np.array(grouping.columns)[unbounded])} over {name!r} grows "
        f"without bound: where it applies, nearly every level of {name!r} is all right or all "
        f"wrong. Fit fewer random effects, such as (1|{name}), or let small groups share a "
        "variance."
    )
