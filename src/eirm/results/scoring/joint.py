"""The joint posterior of the effects that each person owns.

A person's responses have the predictors eta = base + A u, where u is standard normal. It holds the
person's abilities, and any effects within the person, such as those of testlets.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from eirm.arrays import Floats, Ints
from eirm.families import Binomial, Cumulative, Family
from eirm.families.guessing import known_share, logistic_numerator, with_guessing
from eirm.likelihood.adaptive.posterior import Rule, hermite_rule
from eirm.likelihood.adaptive.rules import sobol_rule
from eirm.likelihood.protocol import Moments
from eirm.results.scoring.curves import TypeCurves, finite

_MOST_MODE_STEPS, _ROUGH_MODE, _EXACT_MODE = 60, 1e-3, 1e-12
_ENTRIES_IN_CACHE = 32_768


def accurate_rule(dimensions: int) -> Rule:
    """Return a rule that gives posterior means and SDs to about 0.002."""
    if dimensions <= 4:
        return hermite_rule((21, 15, 9, 6)[dimensions - 1], dimensions)
    return sobol_rule(8192, dimensions)


def quick_rule(dimensions: int) -> Rule:
    """Return a rule that is good enough for sums over many persons."""
    if dimensions <= 3:
        return hermite_rule((11, 7, 5)[dimensions - 1], dimensions)
    return sobol_rule(256, dimensions)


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
        curves = self.curves
        parts: list[tuple[Ints | slice, _Responses]] = []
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
        """Return A u, (..., rows), for u (..., dimensions, persons)."""
        return np.einsum("jr,...jr->...r", self.loadings, np.repeat(u, self._lengths, axis=-1))

    @np.errstate(all="ignore")
    def log_density(self, u: Floats) -> Floats:
        """Return each person's log posterior (..., persons), up to a constant."""
        values = self.shift(u)
        by_point = values.reshape(-1, values.shape[-1])
        for at, responses in self._parts:
            by_point[:, at] = responses.log_likelihood(by_point[:, at])
        sums = self.by_person(by_point).reshape(*values.shape[:-1], -1)
        return np.nan_to_num(sums, nan=-np.inf) - (u**2).sum(axis=-2) / 2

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

    def mode(self, tolerance: float = _ROUGH_MODE) -> tuple[Floats, Floats]:
        """Find the modes by Fisher scoring. Also return the rows' information there."""
        u = np.zeros((len(self.loadings), len(self._starts)))
        best, length = self.log_density(u), np.ones(u.shape[1])
        for _ in range(_MOST_MODE_STEPS):
            score, weight = self.score_and_weight(u)
            gradient = self.by_person(self.loadings * score) - u
            step = np.linalg.solve(self.precision(weight), gradient.T[..., None])[..., 0].T
            if ((step * gradient).sum(axis=0) * length).max() < tolerance:
                break
            trial = u + length * step / np.maximum(np.abs(step).max(axis=0) / 2, 1)
            value = self.log_density(trial)
            gained = value >= best
            u, best = np.where(gained, trial, u), np.where(gained, value, best)
            length = np.where(gained, np.minimum(2 * length, 1), length / 4)
        return u, weight

    def nodes(self, rule: Rule) -> tuple[Floats, Floats]:
        """Place a rule on each posterior: u (nodes, dimensions, persons), mass (nodes, persons)."""
        mode, weight = self.mode(_EXACT_MODE)
        # The symmetric root does not depend on the order of the dimensions.
        values, vectors = np.linalg.eigh(self.precision(weight))
        scale = vectors / np.sqrt(values)[:, None] @ vectors.mT
        u = np.add(mode, np.einsum("pij,jq->qip", scale, rule.points, optimize=True), order="C")
        size = max(1, _ENTRIES_IN_CACHE // self.rows.y.size)
        log_density = np.vstack([self.log_density(u[k : k + size]) for k in range(0, len(u), size)])
        return u, special.softmax(log_density + rule.log_weights[:, None], axis=0)

    def moments(self, rule: Rule | None) -> Moments:
        """Return the posterior means and covariances of u; without a rule, those at the mode."""
        if rule is None:
            mode, weight = self.mode(_EXACT_MODE)
            return Moments(mode.T, np.linalg.inv(self.precision(weight)))
        u, mass = self.nodes(rule)
        mean = np.einsum("qjp,qp->jp", u, mass)
        u = (u - mean).transpose(2, 1, 0)
        return Moments(mean.T, u * mass.T[:, None] @ u.mT)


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
        """The `logistic_numerator`, if the rows are single responses under the logit."""
        if self.family != Binomial("logit") or self.trials.max() > 1:
            return None
        return logistic_numerator(self.y[0], self.trials, self.guessing)

    @cached_property
    def _graded_terms(self) -> tuple[Floats, Floats, Floats] | None:
        """For single graded responses: the predictors a and b that bound each, and a constant.

        Under the logit, F(a + shift) - F(b + shift) is F(a + shift) F(-b - shift) times that.
        """
        if self.family != Cumulative("logit") or self.trials.max() > 1:
            return None
        upper = np.where(self.y > 0, self.base, np.inf).min(axis=0)
        lower = np.where(self.y < self.trials, self.base, -np.inf).max(axis=0)
        at_zero = self.family.loglik(self.base, self.y, self.trials)
        return upper, lower, at_zero + np.logaddexp(0, -upper) + np.logaddexp(0, lower)

    def log_likelihood(self, shift: Floats) -> Floats:
        """Return (points, rows), for shifts of that shape."""
        if self._graded_terms is not None:
            upper, lower, constant = self._graded_terms
            below, above = (np.exp(np.clip(x, -300, 300)) for x in (-upper - shift, lower + shift))
            return constant - np.log((1 + below) * (1 + above))
        eta = self.base[:, None] + shift
        if self._odds_terms is not None:
            constant, factor = self._odds_terms
            odds = np.exp(-np.clip(eta[0], -500, 500))
            return np.log((constant + factor * odds) / (1 + odds))
        if self.guessing.any():
            return with_guessing(self.family.link, eta[0], self.guessing, self.y[0], self.trials)[0]
        return self.family.loglik(eta, self.y[:, None], self.trials)

    def score_and_weight(self, shift: Floats) -> tuple[Floats, Floats]:
        family, eta = self.family, self.base + shift
        weight = family.fisher(eta)[0] * self.trials
        if not self.guessing.any():
            return family.derivatives(eta, self.y, self.trials).score.sum(axis=0), weight
        score = with_guessing(family.link, eta[0], self.guessing, self.y[0], self.trials)[1][0]
        return score, weight * known_share(family.mean(eta)[0], self.guessing)
