"""Right or wrong responses, and successes out of several trials."""

from dataclasses import dataclass

import numpy as np
from scipy.special import gammaln

from eirm.arrays import Floats
from eirm.families import nodes
from eirm.families.base import Derivatives, Family
from eirm.families.links import LINKS, Tails, logistic, softplus


@dataclass(frozen=True)
class Binomial(Family):
    """P(success) = F(eta), with the logit, probit or complementary log-log link."""

    link: str = "logit"

    name = "binomial"
    links = ("logit", "probit", "cloglog")

    def loglik(self, eta: Floats, y: Floats, trials: Floats) -> Floats:
        if self.canonical:
            return y[0] * eta[0] - trials * softplus(eta[0])
        return _loglik(LINKS[self.link](eta), y, trials)

    def derivatives(self, eta: Floats, y: Floats, trials: Floats) -> Derivatives:
        if self.canonical:
            success, failure = logistic(eta)
            expected = trials * success
            weight = expected * failure
            failure -= success
            return Derivatives(y - expected, weight, weight * failure)
        return _derivatives(LINKS[self.link](eta), y, trials)

    def mean(self, eta: Floats) -> Floats:
        return logistic(eta)[0] if self.canonical else np.exp(LINKS[self.link](eta).logs()[0])

    def fisher(self, eta: Floats) -> tuple[Floats, Floats]:
        (hit, bend, _), (miss, _, _) = LINKS[self.link](eta[0]).slopes()
        # J is the information times f' / f, which is bend / hit + hit.
        return -miss * hit, -miss * (bend + hit**2)

    def start(self, y: Floats, trials: Floats) -> Floats:
        return LINKS[self.link].quantile((y + 0.5) / (trials + 1))

    def draw(self, eta: Floats, trials: Floats, rng: np.random.Generator) -> Floats:
        chance = np.minimum(self.mean(eta)[0], 1.0)
        return np.asarray(rng.binomial(np.asarray(trials, dtype=np.int64), chance), dtype=float)

    def constant(self, y: Floats, trials: Floats) -> Floats:
        if np.max(trials, initial=0) <= 1 and nodes.is_single(y):
            return super().constant(y, trials)
        return gammaln(trials + 1) - gammaln(y[0] + 1) - gammaln(trials - y[0] + 1)

    def at_nodes(
        self, base: Floats, shift: Floats, y: Floats, trials: Floats
    ) -> tuple[Floats, Floats, Floats]:
        if not (self.canonical and nodes.factorable(base, shift)):
            return nodes.in_pieces(self._evaluate, base, shift, y, trials)
        score, information = nodes.outputs(base, shift, y, trials)
        return nodes.logit(base, shift, y, trials, score[0], information[0, 0]), score, information

    def _evaluate(self, eta: Floats, y: Floats, trials: Floats) -> tuple[Floats, Floats, Floats]:
        tails = LINKS[self.link](eta)
        score, weight, _ = _derivatives(tails, y, trials)
        return _loglik(tails, y, trials), score, weight[None]


def _loglik(tails: Tails, y: Floats, trials: Floats) -> Floats:
    hit, miss = tails.logs()
    return (y * hit + (trials - y) * miss)[0]


def _derivatives(tails: Tails, y: Floats, trials: Floats) -> Derivatives:
    misses = trials - y
    first, second, third = (
        y * hit + misses * miss for hit, miss in zip(*tails.slopes(), strict=True)
    )
    return Derivatives(first, -second, -third)
