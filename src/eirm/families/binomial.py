"""Right or wrong responses, and successes out of several trials."""

from dataclasses import dataclass

import numpy as np
from scipy.special import gammaln

from eirm.arrays import Floats
from eirm.families import nodes
from eirm.families.base import Derivatives, Family
from eirm.families.links import LINKS, logistic, softplus


@dataclass(frozen=True)
class Binomial(Family):
    """P(success) = F(eta), with the logit, probit or complementary log-log link."""

    link: str = "logit"

    name = "binomial"
    links = ("logit", "probit", "cloglog")

    def loglik(self, eta: Floats, y: Floats, trials: Floats) -> Floats:
        if self.canonical:
            return y[0] * eta[0] - trials * softplus(eta[0])
        link = LINKS[self.link]
        return y[0] * link.success.log(eta[0]) + (trials - y[0]) * link.failure.log(eta[0])

    def derivatives(self, eta: Floats, y: Floats, trials: Floats) -> Derivatives:
        if self.canonical:
            success, failure = logistic(eta)
            expected = trials * success
            weight = expected * failure
            failure -= success
            return Derivatives(y - expected, weight, weight * failure)
        link, misses = LINKS[self.link], trials - y
        pairs = zip(link.success.slopes(eta), link.failure.slopes(eta), strict=True)
        first, second, third = (y * hit + misses * miss for hit, miss in pairs)
        return Derivatives(first, -second, -third)

    def mean(self, eta: Floats) -> Floats:
        return logistic(eta)[0] if self.canonical else np.exp(LINKS[self.link].success.log(eta))

    def fisher(self, eta: Floats) -> tuple[Floats, Floats]:
        link = LINKS[self.link]
        hit, bend, _ = link.success.slopes(eta[0])
        hazard = -link.failure.slopes(eta[0])[0]
        # f' / f is (log F)'' / (log F)' + (log F)', and J is the information times f' / f.
        return hazard * hit, hazard * (bend + hit**2)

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
            return super().at_nodes(base, shift, y, trials)
        single = nodes.is_single(trials)
        odds, total = np.empty((2, *np.broadcast(base[0], shift, y[0], trials).shape))
        np.multiply(np.exp(base[0]) * (trials > 0), np.exp(shift), out=odds)
        np.add(odds, 1.0, out=total)
        loglik = nodes.linear_term(base, shift, y)
        loglik = loglik - nodes.log_product(total, None if single else trials)
        failure = np.divide(1.0, total, out=total)
        expected = np.multiply(odds, failure, out=odds)
        if not single:
            expected *= trials
        weight = np.multiply(expected, failure, out=failure)
        return loglik, np.subtract(y[0], expected, out=expected)[None], weight[None, None]
