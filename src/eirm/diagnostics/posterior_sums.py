"""Residuals averaged over each person's posterior, for models with facets or several abilities.

A function of the responses and the true effects that has a known mean keeps that mean when it is
averaged over the posterior. So these mean squares centre on 1 however short the test is.
"""

import numpy as np

from eirm.arrays import Floats, Ints, sum_by
from eirm.inference.measurement import FacetModel, ResponseNodes, ResponsePosteriors

_CERTAIN = 1e-12


def posteriors_of(model: object) -> ResponsePosteriors | None:
    """Return a model response by response, if it cannot be seen as a matrix of scores."""
    return model.response_posteriors() if isinstance(model, FacetModel) else None


def response_weights(posteriors: ResponsePosteriors, nodes: ResponseNodes) -> Floats:
    """Return each row's sampling weight."""
    weights = posteriors.weights
    return np.ones(len(nodes.person)) if weights is None else weights[nodes.person]


def expected_scores(nodes: ResponseNodes) -> Floats:
    """Return (nodes, rows)."""
    return np.tensordot(np.arange(len(nodes.probabilities)), nodes.probabilities, 1)


def mean_square_sums_by(label: Ints, size: int, nodes: ResponseNodes, weights: Floats) -> Floats:
    """Sum what `infit_outfit` needs (6, size) by a label for each row."""
    p, scores = nodes.probabilities, np.arange(len(nodes.probabilities))[:, None, None]
    mean = (p * scores).sum(axis=0)
    squares = (scores - mean) ** 2
    variance, fourth = (p * squares).sum(axis=0), (p * squares**2).sum(axis=0)
    square, floored = (nodes.score - mean) ** 2, np.maximum(variance, _CERTAIN)
    terms = square, variance, fourth - variance**2, square / floored, 1.0, fourth / floored**2 - 1
    varies = weights * (variance.max(axis=0) > _CERTAIN)
    return np.array(
        [
            sum_by(label, (nodes.mass * term).sum(axis=0) * varies**power, size)
            for term, power in zip(terms, (1, 1, 2, 1, 1, 2), strict=True)
        ]
    )


def likelihood_indices(person: Ints, nodes: ResponseNodes) -> Floats:
    """Return lz and lz* (2, persons), for persons numbered from 0.

    Averaging over the posterior takes from the variance of the log-likelihood the part that
    estimating the effects has used: the posterior variance of its expectation. lz* allows for it.
    """
    p, mass, starts = nodes.probabilities, nodes.mass, np.flatnonzero(np.diff(person, prepend=-1))
    log = np.log(np.maximum(p, 1e-100))
    centred = log - (p * log).sum(axis=0)
    chosen = np.take_along_axis(centred, nodes.score[None, None], axis=0)[0]
    excess = sum_by(person, (mass * chosen).sum(axis=0))
    variance = sum_by(person, (mass * p * centred**2).sum(axis=(0, 1)))
    expectation = (p * (mass * log).sum(axis=1, keepdims=True)).sum(axis=0)
    expectation, mass = np.add.reduceat(expectation, starts, axis=1), mass[:, starts]
    used = (mass * (expectation - (mass * expectation).sum(axis=0)) ** 2).sum(axis=0)
    variances = np.array([variance, variance - used])
    return excess / np.sqrt(np.where(variances > 1e-8, variances, np.nan))
