"""Where the climb starts."""

import numpy as np

from eirm.arrays import Floats
from eirm.families import Family
from eirm.formula import Grouping
from eirm.model.covariance import Covariance
from eirm.model.sample import Sample, offsets, transposed_times
from eirm.numerics.newton import ascent_step

#: Conditional logits are about this many times the marginal ones when abilities have SD 1.
_CONDITIONAL = 1.2
_CORRELATION = 0.6


def starting_points(
    sample: Sample, family: Family, gram: Floats, covariances: tuple[Covariance, ...]
) -> list[Floats]:
    """Return starts, best first: least squares on each row type's pooled responses, then on all.

    The second keeps cumulative thresholds in order where the first may not.
    """
    design, steps = sample.design, len(sample.y)
    weights, types = sample.weights[design.person], design.types.index
    size = len(design.types.offset) // steps
    y = np.array([np.bincount(types, step * weights, size) for step in sample.y])
    trials = np.bincount(types, sample.trials * weights, size)
    overall = y.sum(axis=1, keepdims=True) / trials.sum()
    theta = [_theta(*pair) for pair in zip(design.groupings, covariances, strict=True)]
    spread = _CONDITIONAL if covariances and family.link == "logit" else 1.0
    starts = []
    for own in (1.0, 0.0)[: 1 + (family.name == "cumulative")]:
        target = spread * family.start(own * y + overall, own * trials + 1)
        if family.name == "adjacent" and covariances:
            target = _given_ability(target / spread, (y + overall) / (trials + 1))
        residual = target[:, types] - offsets(design, steps)
        if family.name == "binomial" and design.persons.matrix.nnz:
            # One scoring step lets the persons' covariates explain what the row types leave.
            rate = (y + overall) / (trials + 1)
            variance = (rate * (1 - rate)) @ trials
            gain = (sample.y - sample.trials * rate[:, types]) * weights
            residual += gain * (spread * len(types) / variance / (1 if family.canonical else 1.7))
        beta = ascent_step(gram, transposed_times(design, residual * sample.present))
        starts.append(np.concatenate([beta, *theta]))
    return starts


def _given_ability(logits: Floats, reached: Floats) -> Floats:
    """Take out of marginal adjacent logits (steps, types) the mean ability at each step.

    With an SD of 1, it is the step's distance from the mean score over 1 + the score's variance.
    """
    steps, mean = np.arange(len(logits)), reached.sum(axis=0)
    variance = (2 * steps + 1) @ reached - mean**2
    return logits - (steps[:, None] + 0.5 - mean) / (1 + variance)


def _theta(grouping: Grouping, covariance: Covariance) -> Floats:
    """Start at unit variances, since zero has no slope.

    Where each row has just one of the effects, they are abilities, and those correlate.
    """
    theta = covariance.pivots.astype(float)
    if covariance.shape[1] > 1 and (np.count_nonzero(grouping.matrix, axis=1) == 1).all():
        shared = ~covariance.pivots & (covariance.columns == 0)
        theta[shared] = _CORRELATION
    return theta
