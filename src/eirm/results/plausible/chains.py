"""Draws from the joint posterior of the effects that each person owns.

The draws come from a Metropolis-Hastings chain for each person, whose proposals are independent:
mostly a t distribution around the posterior mode, and now and then the prior. The likelihood is
bounded, so the ratio of posterior to proposal is too, and the chain approaches the exact posterior
geometrically whatever its shape (Mengersen and Tweedie, 1996).
"""

from dataclasses import dataclass, replace
from functools import cached_property
from math import ceil
from typing import Self

import numpy as np
from scipy import special

from eirm.arrays import Floats
from eirm.results.scoring.joint import PersonPosteriors

_T_DF, _PRIOR_SHARE, _GUESSING_PRIOR_SHARE = 8.0, 0.1, 0.3
_FIRST_PROPOSALS, _FEWEST_STEPS = 20, 5
#: All but the slowest share of the chains come within this total variation of their posterior.
_DISTANCE, _SLOWEST_SHARE = 1e-3, 0.02


@dataclass(frozen=True, eq=False)
class Chains:
    """One Metropolis-Hastings chain for each person.

    Attributes
    ----------
    state, centre : (dimensions, persons)
        Where the chains are, and the centre of their t proposals.
    root : (persons, dimensions, dimensions)
        The Cholesky factor of the proposals' precision.
    prior_share
        How often the proposal is the prior.
    steps
        From one draw to the next.
    """

    state: Floats
    centre: Floats
    root: Floats
    prior_share: float
    steps: int = _FEWEST_STEPS

    @classmethod
    def started(cls, posteriors: PersonPosteriors, rng: np.random.Generator) -> Self:
        """Fit the proposals to these posteriors, and find how many steps a draw needs.

        If the posterior is at most M times the proposal, a step leaves at most 1 - 1 / M of a
        chain's distance from it. Some first proposals estimate M, and one of them is the start.
        """
        mode, weight = posteriors.mode()
        root = np.linalg.cholesky(posteriors.precision(weight))
        # Guessing gives a posterior a long left tail or a second mode, which follow the prior.
        share = _GUESSING_PRIOR_SHARE if posteriors.curves.guessing.any() else _PRIOR_SHARE
        chains = cls(mode, mode, root, share)
        trials = np.array([mode, *(chains._propose(rng) for _ in range(_FIRST_PROPOSALS))])
        ratios = np.array([chains._log_ratio(posteriors, trial) for trial in trials])
        inverse_bound = np.exp(ratios - ratios.max(axis=0)).mean(axis=0)
        left = max(1 - np.quantile(inverse_bound, _SLOWEST_SHARE), _DISTANCE)
        steps = max(_FEWEST_STEPS, ceil(np.log(_DISTANCE) / np.log(left)))
        chosen = (ratios + rng.gumbel(size=ratios.shape)).argmax(axis=0)
        return replace(chains, state=trials[chosen, :, np.arange(len(chosen))].T, steps=steps)

    def advanced(self, posteriors: PersonPosteriors, rng: np.random.Generator) -> Self:
        """Take enough steps for the state to be a new draw from `posteriors`."""
        state, ratio = self.state, self._log_ratio(posteriors, self.state)
        for _ in range(self.steps):
            trial = self._propose(rng)
            trial_ratio = self._log_ratio(posteriors, trial)
            accepted = trial_ratio + rng.standard_exponential(len(ratio)) > ratio
            state, ratio = np.where(accepted, trial, state), np.where(accepted, trial_ratio, ratio)
        return replace(self, state=state)

    def _propose(self, rng: np.random.Generator) -> Floats:
        normal, persons = rng.standard_normal(self.centre.shape), len(self.root)
        stretch = np.sqrt(_T_DF / rng.chisquare(_T_DF, persons))
        near_mode = self.centre + stretch * np.einsum("pij,ip->jp", self._inverse_root, normal)
        return np.where(rng.random(persons) < self.prior_share, normal, near_mode)

    def _log_ratio(self, posteriors: PersonPosteriors, u: Floats) -> Floats:
        return posteriors.log_density(u) - self._log_proposal(u)

    @cached_property
    def _inverse_root(self) -> Floats:
        return np.linalg.inv(self.root) if len(self.centre) > 1 else 1 / self.root

    @cached_property
    def _log_t_constant(self) -> Floats:
        size = len(self.centre)
        constant = special.gammaln((_T_DF + size) / 2) - special.gammaln(_T_DF / 2)
        determinant = np.log(np.einsum("pjj->jp", self.root)).sum(axis=0)
        return np.asarray(constant - size / 2 * np.log(_T_DF * np.pi) + determinant)

    def _log_proposal(self, u: Floats) -> Floats:
        distance = (np.einsum("pij,ip->jp", self.root, u - self.centre) ** 2).sum(axis=0)
        log_t = self._log_t_constant - (_T_DF + len(u)) / 2 * np.log1p(distance / _T_DF)
        log_prior = -((u**2).sum(axis=0) + len(u) * np.log(2 * np.pi)) / 2
        return np.logaddexp(
            log_t + np.log1p(-self.prior_share), log_prior + np.log(self.prior_share)
        )
