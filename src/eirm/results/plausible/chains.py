"""The joint posterior of the effects that each person owns, and draws from it.

A person's responses have the predictors eta = base + A u, where u is standard normal. It holds the
person's abilities, and any effects within the person, such as those of testlets.

The draws come from a Metropolis-Hastings chain for each person, whose proposals are independent:
mostly a t distribution around the posterior mode, and now and then the prior. The likelihood is
bounded, so the ratio of posterior to proposal is too, and the chain approaches the exact posterior
geometrically whatever its shape (Mengersen and Tweedie, 1996).
"""

from dataclasses import dataclass, replace
from functools import cached_property
from math import ceil
from typing import NamedTuple, Self

import numpy as np
from scipy import special

from eirm.arrays import Floats, Ints
from eirm.families import Binomial, Family
from eirm.families.guessing import with_guessing
from eirm.results.scoring.curves import TypeCurves, finite

_T_DF, _PRIOR_SHARE, _GUESSING_PRIOR_SHARE = 8.0, 0.1, 0.3
_FIRST_PROPOSALS, _FEWEST_STEPS = 20, 5
#: All but the slowest share of the chains come within this total variation of their posterior.
_DISTANCE, _SLOWEST_SHARE = 1e-3, 0.02
_MOST_MODE_STEPS, _MODE_TOLERANCE = 60, 1e-3


class PersonRun(NamedTuple):
    """The rows of some persons, sorted by person.

    Attributes
    ----------
    person : (rows,)
        Counted from 0.
    y : (steps, rows)
    trials : (rows,)
    """

    person: Ints
    y: Floats
    trials: Floats


@dataclass(frozen=True, eq=False)
class PersonPosteriors:
    """Some persons' responses under one set of parameters. A value of u is (dimensions, persons).

    Attributes
    ----------
    types : (rows,)
        The row types of `curves`.
    base : (steps, rows)
    loadings : (dimensions, rows)
    """

    rows: PersonRun
    curves: TypeCurves
    types: Ints
    base: Floats
    loadings: Floats

    @cached_property
    def _starts(self) -> Ints:
        return np.flatnonzero(np.diff(self.rows.person, prepend=-1))

    @cached_property
    def _lengths(self) -> Ints:
        return np.diff(self._starts, append=len(self.rows.person))

    @cached_property
    def _parts(self) -> list[tuple[Ints | slice, "_Responses"]]:
        curves, parts = self.curves, []
        kind, informative = curves.kind[self.types], curves.is_informative[self.types]
        for k in np.flatnonzero(np.bincount(kind)):
            own = kind == k
            at = slice(None) if own.all() else np.flatnonzero(own)
            steps = len(self.base) if curves.families[k].ordinal else 1
            responses = _Responses(
                curves.families[k],
                finite(self.base[:steps, at]),
                curves.guessing[self.types[at]],
                self.rows.y[:steps, at] * informative[at],
                self.rows.trials[at] * informative[at],
            )
            parts.append((at, responses))
        return parts

    def by_person(self, values: Floats) -> Floats:
        """Sum (..., rows) within persons."""
        return np.add.reduceat(values, self._starts, axis=-1)

    def shift(self, u: Floats) -> Floats:
        """Return A u, (rows,)."""
        return np.einsum("jr,jr->r", self.loadings, np.repeat(u, self._lengths, axis=1))

    @np.errstate(all="ignore")
    def log_density(self, u: Floats) -> Floats:
        """Return each person's log posterior, up to a constant."""
        values = self.shift(u)
        for at, responses in self._parts:
            values[at] = responses.log_likelihood(values[at])
        return np.nan_to_num(self.by_person(values), nan=-np.inf) - (u**2).sum(axis=0) / 2

    def score_and_weight(self, u: Floats) -> tuple[Floats, Floats]:
        """Return each row's derivative in its shift, and its expected information."""
        shift, both = self.shift(u), np.empty((2, len(self.types)))
        for at, responses in self._parts:
            both[:, at] = responses.score_and_weight(shift[at])
        return both[0], both[1]

    def precision(self, weight: Floats) -> Floats:
        """Return I + A' diag(weight) A, (persons, dimensions, dimensions)."""
        products = [self.by_person(self.loadings * (weight * own)) for own in self.loadings]
        return np.array(products).T + np.eye(len(self.loadings))

    def mode(self) -> tuple[Floats, Floats]:
        """Find the modes by Fisher scoring. Also return the rows' information there."""
        u = np.zeros((len(self.loadings), len(self._starts)))
        best, length = self.log_density(u), np.ones(u.shape[1])
        for _ in range(_MOST_MODE_STEPS):
            score, weight = self.score_and_weight(u)
            gradient = self.by_person(self.loadings * score) - u
            step = np.linalg.solve(self.precision(weight), gradient.T[..., None])[..., 0].T
            if ((step * gradient).sum(axis=0) * length).max() < _MODE_TOLERANCE:
                break
            trial = u + length * step / np.maximum(np.abs(step).max(axis=0) / 2, 1)
            value = self.log_density(trial)
            gained = value >= best
            u, best = np.where(gained, trial, u), np.where(gained, value, best)
            length = np.where(gained, np.minimum(2 * length, 1), length / 4)
        return u, weight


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


@dataclass(frozen=True, eq=False)
class _Responses:
    """Rows of one family: `base` and `y` are (steps, rows), and the others (rows,)."""

    family: Family
    base: Floats
    guessing: Floats
    y: Floats
    trials: Floats

    @cached_property
    def _odds_terms(self) -> tuple[Floats, Floats] | None:
        """For single logistic responses, (c, d) such that P = (c + d o) / (1 + o) at odds 1 / o."""
        if self.family != Binomial("logit") or self.trials.max() > 1:
            return None
        right, wrong = self.y[0], self.trials - self.y[0]
        return 1 - wrong, 1 - right + (right - wrong) * self.guessing

    def log_likelihood(self, shift: Floats) -> Floats:
        eta = self.base + shift
        if self._odds_terms is not None:
            constant, factor = self._odds_terms
            odds = np.exp(-np.clip(eta[0], -500, 500))
            return np.log((constant + factor * odds) / (1 + odds))
        if self.guessing.any():
            return with_guessing(self.family.link, eta[0], self.guessing, self.y[0], self.trials)[0]
        return self.family.loglik(eta, self.y, self.trials)

    def score_and_weight(self, shift: Floats) -> tuple[Floats, Floats]:
        family, eta = self.family, self.base + shift
        weight = family.fisher(eta)[0] * self.trials
        if not self.guessing.any():
            return family.derivatives(eta, self.y, self.trials).score.sum(axis=0), weight
        score = with_guessing(family.link, eta[0], self.guessing, self.y[0], self.trials)[1][0]
        knows = (1 - self.guessing) * family.mean(eta)[0]
        return score, weight * knows / np.maximum(self.guessing + knows, np.finfo(float).tiny)
