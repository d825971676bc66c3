"""Cumulative links: the graded response and ordinal regression models.

A score between two steps has probability F(upper) - F(lower). For the logit this is
F(upper) (1 - F(lower)) (1 - exp(lower - upper)): two binomial terms, and a third that no shift
changes. For other links it is G(near) (1 - G(far) / G(near)), where G is the smaller tail.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from eirm.arrays import Bools, Floats
from eirm.families.base import ABSENT, Derivatives
from eirm.families.binomial import Binomial
from eirm.families.links import LARGEST_EXPONENT, LINKS, Link
from eirm.families.ordinal import Ordinal, category_counts

_NARROWEST = 1e-30


@dataclass(frozen=True)
class Cumulative(Ordinal):
    """P(score >= step) = F(eta_step), so predictors fall from step to step (McCullagh, 1980).

    A row whose predictors rise has log-likelihood -inf, and derivatives that are merely finite.
    """

    name = "cumulative"
    links = ("logit", "probit", "cloglog")

    @property
    def canonical(self) -> bool:
        return False

    def loglik(self, eta: Floats, y: Floats, trials: Floats) -> Floats:
        counts = category_counts(y, trials)
        if self.link == "logit":
            sides = Binomial().loglik(eta[None], counts[None, 1:], counts[1:] + counts[:-1])
            value = sides.sum(axis=0) + (counts[1:-1] * _log_share(_widths(eta))).sum(axis=0)
        else:
            value = (counts * _log_chances(LINKS[self.link], eta)).sum(axis=0)
        return np.where(_impossible(eta, counts, trials), -np.inf, value)

    def derivatives(self, eta: Floats, y: Floats, trials: Floats) -> Derivatives:
        counts = category_counts(y, trials)
        if self.link != "logit":
            return _differentiate(LINKS[self.link], eta, counts)[0]
        result = Binomial().derivatives(eta, counts[1:], counts[1:] + counts[:-1])
        _push_apart(result.score, counts[1:-1] * _odds(_widths(eta)))
        return result

    def information(self, eta: Floats, y: Floats, trials: Floats) -> Floats:
        derivatives, coupling = _differentiate(LINKS[self.link], eta, category_counts(y, trials))
        return _tridiagonal(derivatives.weight, coupling)

    def mean(self, eta: Floats) -> Floats:
        return Binomial(self.link).mean(eta)

    def fisher(self, eta: Floats) -> tuple[Floats, Floats]:
        link = LINKS[self.link]
        upper, lower, _ = _roles(link, eta)
        first, second = np.zeros((2, len(eta) + 1, *eta.shape[1:]))
        for total, order in ((first, 0), (second, 1)):
            total[1:] += upper[order]
            total[:-1] += lower[order]
        slope = np.exp(_log_chances(link, eta)) * first
        return (slope * first).sum(axis=0), (slope * second + slope * first * first).sum(axis=0)

    def start(self, y: Floats, trials: Floats) -> Floats:
        reached = np.cumsum(category_counts(y, trials)[::-1] + 0.5, axis=0)[::-1]
        return LINKS[self.link].quantile(reached[1:] / reached[0])

    def at_nodes(
        self, base: Floats, shift: Floats, y: Floats, trials: Floats
    ) -> tuple[Floats, Floats, Floats]:
        counts = category_counts(y, trials)
        if self.link != "logit":
            eta = base + shift
            derivatives, coupling = _differentiate(LINKS[self.link], eta, counts)
            information = _tridiagonal(derivatives.weight, coupling)
            return self.loglik(eta, y, trials).sum(axis=0), derivatives.score, information
        widths = _widths(base)
        loglik = (counts[1:-1] * _log_share(widths)).sum(axis=0)
        loglik = np.where(_impossible(base, counts, trials), -np.inf, loglik).sum(axis=0)
        sides = [
            Binomial().at_nodes(
                base[[step]], shift, counts[[step + 1]], counts[step : step + 2].sum(0)
            )
            for step in range(len(base))
        ]
        score = np.concatenate([side[1] for side in sides])
        odds = _odds(widths)
        _push_apart(score, counts[1:-1] * odds)
        weights = [side[2][0, 0] for side in sides]
        information = _tridiagonal(weights, counts[1:-1] * odds * (1 + odds))
        return loglik + sum(side[0] for side in sides), score, information


class _Intervals(NamedTuple):
    """Each middle score's probability as G(near) (1 - exp(-width)), all (steps - 1, ...)."""

    left: Bools
    log_near: Floats
    width: Floats


def _impossible(eta: Floats, counts: Floats, trials: Floats) -> Bools:
    upper, lower = eta[:-1], eta[1:]
    closed = (lower >= upper) & (lower > ABSENT / 2)
    if not closed.any():
        return np.zeros((), dtype=bool)
    return (closed & np.where(lower > upper, trials > 0, counts[1:-1] > 0)).any(axis=0)


def _held(width: Floats) -> Floats:
    return np.clip(width, _NARROWEST, LARGEST_EXPONENT)


def _widths(eta: Floats) -> Floats:
    return _held(eta[:-1] - eta[1:])


def _log_share(width: Floats) -> Floats:
    return np.log(-np.expm1(-width))


def _odds(width: Floats) -> Floats:
    """Return the derivative of `_log_share`, or zero at either limit of the width."""
    return ((width > _NARROWEST) & (width < LARGEST_EXPONENT)) / np.expm1(width)


def _push_apart(score: Floats, force: Floats) -> None:
    score[:-1] += force
    score[1:] -= force


def _tridiagonal(weight: Floats | list[Floats], coupling: Floats) -> Floats:
    """Return the matrix with -`coupling` beside its diagonal whose rows sum to `weight`."""
    information = np.zeros((len(weight), len(weight), *weight[0].shape))
    for step, diagonal in enumerate(weight):
        information[step, step] = diagonal
    for step, link in enumerate(coupling):
        information[step, step] += link
        information[step + 1, step + 1] += link
        information[step, step + 1] = information[step + 1, step] = -link
    return information


def _intervals(eta: Floats, log_success: Floats, log_failure: Floats) -> _Intervals:
    left = eta[:-1] + eta[1:] < 0
    near = np.where(left, log_success[:-1], log_failure[1:])
    return _Intervals(left, near, _held(near - np.where(left, log_success[1:], log_failure[:-1])))


def _log_chances(link: Link, eta: Floats) -> Floats:
    """Return the log-probability of each score, (steps + 1, ...)."""
    success, failure = link.success.log(eta), link.failure.log(eta)
    middle = _intervals(eta, success, failure)
    return np.concatenate([failure[:1], middle.log_near + _log_share(middle.width), success[-1:]])


def _roles(link: Link, eta: Floats) -> tuple[Floats, Floats, Floats]:
    """Differentiate the log-probabilities of the two scores that each step bounds.

    Returns
    -------
    upper, lower : (3, steps, ...)
        The derivative in the step's predictor, and that one's first two in the shift, for the
        score whose upper (score = step) or lower (score = step - 1) predictor it is.
    coupling : (steps - 1, ...)
        Each middle score's derivative in both its predictors.
    """
    left, _, width = _intervals(eta, link.success.log(eta), link.failure.log(eta))
    upper, lower = np.array(link.success.slopes(eta)), np.array(link.failure.slopes(eta))
    near = np.where(left, upper[:, :-1], lower[:, 1:])
    far = np.where(left, upper[:, 1:], lower[:, :-1])
    odds, spread = _odds(width), near - far
    bend = odds * (1 + odds)
    first = -bend * spread[0]
    second = -(1 + 2 * odds) * first * spread[0] - bend * spread[1]
    coupling = bend * near[0] * far[0]
    for slopes, factor in ((near, 1 + odds), (far, odds)):
        slopes[2] = slopes[2] * factor + 2 * slopes[1] * first + slopes[0] * second
        slopes[1] = slopes[1] * factor + slopes[0] * first
        slopes[0] *= factor
    upper[:, :-1], lower[:, 1:] = np.where(left, near, -far), np.where(left, -far, near)
    return upper, lower, coupling


def _differentiate(link: Link, eta: Floats, counts: Floats) -> tuple[Derivatives, Floats]:
    upper, lower, coupling = _roles(link, eta)
    score, second, third = counts[1:] * upper + counts[:-1] * lower
    return Derivatives(score, -second, -third), counts[1:-1] * coupling
