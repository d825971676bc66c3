"""Adjacent-category logits: the partial credit and rating scale models."""

from dataclasses import dataclass

import numpy as np

from eirm.arrays import Floats
from eirm.families import nodes
from eirm.families.base import Derivatives
from eirm.families.ordinal import Ordinal, category_counts


@dataclass(frozen=True)
class Adjacent(Ordinal):
    """log P(score = step) - log P(score = step - 1) = eta_step (Masters, 1982)."""

    name = "adjacent"
    links = ("logit",)

    def loglik(self, eta: Floats, y: Floats, trials: Floats) -> Floats:
        terms, largest = _terms(eta)
        return (y * eta).sum(axis=0) - trials * (largest + np.log(terms.sum(axis=0)))

    def derivatives(self, eta: Floats, y: Floats, trials: Floats) -> Derivatives:
        chances, gaps = _chances_and_gaps(eta)
        first = chances * gaps
        second = first * gaps
        second -= chances * second.sum(axis=0)
        reached, weight, slope = (trials * _sum_down(part[1:]) for part in (chances, first, second))
        return Derivatives(y - reached, weight, slope)

    def information(self, eta: Floats, y: Floats, trials: Floats) -> Floats:
        reached = self.mean(eta)
        expected = trials * reached
        return _covariance(reached, expected, np.empty((len(eta), *expected.shape)))

    def mean(self, eta: Floats) -> Floats:
        tails = _sum_down(_terms(eta)[0])
        return tails[1:] / tails[0]

    def fisher(self, eta: Floats) -> tuple[Floats, Floats]:
        chances, gaps = _chances_and_gaps(eta)
        squares = chances * gaps**2
        return squares.sum(axis=0), (squares * gaps).sum(axis=0)

    def start(self, y: Floats, trials: Floats) -> Floats:
        return np.diff(np.log(category_counts(y, trials) + 0.5), axis=0)

    def at_nodes(
        self, base: Floats, shift: Floats, y: Floats, trials: Floats
    ) -> tuple[Floats, Floats, Floats]:
        if not nodes.factorable(base, shift, len(base)):
            return super().at_nodes(base, shift, y, trials)
        single = nodes.is_single(trials)
        reached, information = nodes.outputs(base, shift, y, trials)
        np.multiply(np.exp(base) * (trials > 0), np.exp(shift), out=reached)
        for step in range(1, len(base)):
            reached[step] *= reached[step - 1]
        total = _sum_down(reached)[0] + 1.0
        loglik = nodes.linear_term(base, shift, y)
        loglik = loglik - nodes.log_product(total, None if single else trials)
        reached *= np.divide(1.0, total, out=total)
        expected = reached if single else trials * reached
        _covariance(reached, expected, information)
        return loglik, np.subtract(y, expected, out=expected), information


def _terms(eta: Floats) -> tuple[Floats, Floats]:
    """Return each score's odds against the likeliest (steps + 1, ...), and that one's logit."""
    logits = np.zeros((len(eta) + 1, *eta.shape[1:]))
    for step, predictor in enumerate(eta):
        logits[step + 1] = logits[step] + predictor
    largest = logits.max(axis=0)
    logits -= largest
    return np.exp(logits, out=logits), largest


def _chances_and_gaps(eta: Floats) -> tuple[Floats, Floats]:
    """Return each score's probability and its distance from the expected score."""
    chances = _terms(eta)[0]
    chances /= chances.sum(axis=0)
    scores = np.arange(len(chances), dtype=float).reshape(-1, *[1] * (eta.ndim - 1))
    return chances, scores - (chances * scores).sum(axis=0)


def _sum_down(terms: Floats) -> Floats:
    """Add to each term, in place, all later ones; on a short first axis this beats `cumsum`."""
    for step in range(len(terms) - 1, 0, -1):
        terms[step - 1] += terms[step]
    return terms


def _covariance(reached: Floats, expected: Floats, out: Floats) -> Floats:
    """Write the covariance of the counts that reach steps s <= t: expected_t (1 - reached_s)."""
    for step in range(len(reached)):
        missed = np.subtract(1.0, reached[step], out=out[step, step, ...])
        np.multiply(expected[step + 1 :], missed, out=out[step, step + 1 :])
        missed *= expected[step]
        out[step + 1 :, step] = out[step, step + 1 :]
    return out
