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
    mean = expected_scores(nodes)
    squares = (scores - mean) ** 2
    variance = np.einsum("kqr,kqr->qr", p, squares)
    fourth = np.einsum("kqr,kqr,kqr->qr", p, squares, squares)
    square, inverse = (nodes.score - mean) ** 2, 1 / np.maximum(variance, _CERTAIN)

    def expectation(*factors: Floats) -> Floats:
        return np.asarray(np.einsum("qr," * len(factors) + "qr->r", nodes.mass, *factors))

    terms = (
        expectation(square),
        expectation(variance),
        expectation(fourth) - expectation(variance, variance),
        expectation(square, inverse),
        1.0,
        expectation(fourth * inverse, inverse) - 1,
    )
    varies = weights * (variance.max(axis=0) > _CERTAIN)
    powers = zip(terms, (1, 1, 2, 1, 1, 2), strict=True)
    return np.array([sum_by(label, term * varies**power, size) for term, power in powers])


def of_given_scores(values: Floats, score: Ints) -> Floats:
    """Pick from values (categories, nodes, rows) those of each row's `score`: (nodes, rows)."""
    return np.einsum("kqr,kr->qr", values, 1.0 * (np.arange(len(values))[:, None] == score))


def likelihood_indices(person: Ints, nodes: ResponseNodes) -> Floats:
    """Return lz and lz* (2, persons), for persons numbered from 0.

    Averaging over the posterior takes from the variance of the log-likelihood the part that
    estimating the effects has used: the posterior variance of its expectation. lz* allows for it.
    """
    p, mass, starts = nodes.probabilities, nodes.mass, np.flatnonzero(np.diff(person, prepend=-1))
    log = np.log(np.maximum(p, 1e-100))
    centred = log - np.einsum("kqr,kqr->qr", p, log)
    excess = sum_by(person, np.einsum("qr,qr->r", mass, of_given_scores(centred, nodes.score)))
    variance = sum_by(person, np.einsum("kqr,kqr,qr->r", p * centred, centred, mass))
    expectation = np.einsum("kqr,kr->qr", p, np.einsum("qr,kqr->kr", mass, log))
    expectation, mass = np.add.reduceat(expectation, starts, axis=1), mass[:, starts]
    used = (mass * (expectation - (mass * expectation).sum(axis=0)) ** 2).sum(axis=0)
    variances = np.array([variance, variance - used])
    return excess / np.sqrt(np.where(variances > 1e-8, variances, np.nan))
