"""Counts."""

from dataclasses import dataclass

import numpy as np
from scipy.special import gammaln

from eirm.arrays import Floats
from eirm.families import nodes
from eirm.families.base import Derivatives, Family
from eirm.families.links import bounded_exp


@dataclass(frozen=True)
class Poisson(Family):
    """Counts with mean exp(eta). A row of several trials holds the sum of their counts."""

    link: str = "log"

    name = "poisson"
    links = ("log",)
    counts = True

    def loglik(self, eta: Floats, y: Floats, trials: Floats) -> Floats:
        return y[0] * eta[0] - trials * bounded_exp(eta[0])

    def derivatives(self, eta: Floats, y: Floats, trials: Floats) -> Derivatives:
        expected = trials * bounded_exp(eta)
        return Derivatives(y - expected, expected, expected.copy())

    def mean(self, eta: Floats) -> Floats:
        return bounded_exp(eta)

    def fisher(self, eta: Floats) -> tuple[Floats, Floats]:
        return bounded_exp(eta[0]), bounded_exp(eta[0])

    def start(self, y: Floats, trials: Floats) -> Floats:
        return np.log((y + 0.5) / (trials + 0.5))

    def draw(self, eta: Floats, trials: Floats, rng: np.random.Generator) -> Floats:
        return np.asarray(rng.poisson(trials * bounded_exp(eta[0])), dtype=float)

    def constant(self, y: Floats, trials: Floats) -> Floats:
        return -gammaln(y[0] + 1)

    def at_nodes(
        self, base: Floats, shift: Floats, y: Floats, trials: Floats
    ) -> tuple[Floats, Floats, Floats]:
        if not nodes.factorable(base, shift):
            return super().at_nodes(base, shift, y, trials)
        expected = (trials * np.exp(base)) * np.exp(shift)
        loglik = nodes.linear_term(base, shift, y) - expected[0].sum(axis=0)
        return loglik, y - expected, expected[None]
