"""Cumulative links: the graded response and ordinal regression models.

A score between two steps has probability F(upper) - F(lower). For the logit this is
F(upper) (1 - F(lower)) (1 - exp(lower - upper)): two binomial terms, and a third that no shift
changes. For other links it is G(near) (1 - G(far) / G(near)), where G is the smaller tail.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from eirm.arrays import Bools, Floats
from eirm.families import nodes
from eirm.families.base import ABSENT, Derivatives
from eirm.families.binomial import Binomial
from eirm.families.links import LARGEST_EXPONENT, LINKS, Tails, ordered
from eirm.families.ordinal import Ordinal, category_counts

_NARROWEST = 1e-30
#: Stands for the bound that the lowest or highest score lacks. Its normal tail is 1e-268.
_FAR = 35.0
_LEAST_CHANCE = 1e-200


@dataclass(frozen=True)
class Cumulative(Ordinal):
    """P(score >= step) = F(eta_step), so predictors fall from step to step (McCullagh, 1980).

    A row whose predictors rise has log-likelihood -inf, and derivatives that are merely finite.
    """

    name = "cumulative"
    links = ("logit", "probit", "cloglog")
    ordered_predictors = True

    @property
    def canonical(self) -> bool:
        return False

    def loglik(self, eta: Floats, y: Floats, trials: Floats) -> Floats:
        counts = category_counts(y, trials)
        if self.link == "logit":
            sides = Binomial().loglik(eta[None], counts[None, 1:], counts[1:] + counts[:-1])
            value = sides.sum(axis=0) + (counts[1:-1] * _log_share(_widths(eta))).sum(axis=0)
        else:
            value = (counts * _Scores(LINKS[self.link](eta)).log_chances()).sum(axis=0)
        return np.where(_impossible(eta, counts, trials), -np.inf, value)

    def derivatives(self, eta: Floats, y: Floats, trials: Floats) -> Derivatives:
        counts = category_counts(y, trials)
        if self.link != "logit":
            return _Scores(LINKS[self.link](eta)).derivatives(counts)[0]
        result = Binomial().derivatives(eta, counts[1:], counts[1:] + counts[:-1])
        _push_apart(result.score, counts[1:-1] * _odds(_widths(eta)))
        return result

    def information(self, eta: Floats, y: Floats, trials: Floats) -> Floats:
        return _Scores(LINKS[self.link](eta)).information(category_counts(y, trials))[1]

    def mean(self, eta: Floats) -> Floats:
        return Binomial(self.link).mean(eta)

    def fisher(self, eta: Floats) -> tuple[Floats, Floats]:
        scores = _Scores(LINKS[self.link](eta))
        upper, lower, _ = scores.roles()
        first, second = np.zeros((2, len(eta) + 1, *eta.shape[1:]))
        for total, order in ((first, 0), (second, 1)):
            total[1:] += upper[order]
            total[:-1] += lower[order]
        slope = np.exp(scores.log_chances()) * first
        return (slope * first).sum(axis=0), (slope * second + slope * first * first).sum(axis=0)

    def start(self, y: Floats, trials: Floats) -> Floats:
        reached = np.cumsum(category_counts(y, trials)[::-1] + 0.5, axis=0)[::-1]
        return LINKS[self.link].quantile(reached[1:] / reached[0])

    def at_nodes(
        self, base: Floats, shift: Floats, y: Floats, trials: Floats
    ) -> tuple[Floats, Floats, Floats]:
        arguments, terms = (base, shift, y, trials), None
        if self.link == "logit" and nodes.factorable(base, shift):
            terms = _logit_at_nodes(*arguments)
        elif self.link == "probit":
            terms = _probit_at_nodes(*arguments)
        loglik, *rest = terms or nodes.in_pieces(self._evaluate, *arguments)
        impossible = _impossible(base, category_counts(y, trials), trials)
        return np.where(impossible.any(axis=0), -np.inf, loglik), rest[0], rest[1]

    def _evaluate(self, eta: Floats, y: Floats, trials: Floats) -> tuple[Floats, Floats, Floats]:
        scores, counts = _Scores(LINKS[self.link](eta)), category_counts(y, trials)
        return (counts * scores.log_chances()).sum(axis=0), *scores.information(counts)


class _Scores:
    """The probabilities of all scores, each middle one as G(near) (1 - exp(-width))."""

    def __init__(self, tails: Tails) -> None:
        self._tails, self._left = tails, tails.eta[:-1] + tails.eta[1:] < 0
        success, failure = tails.logs()
        self._ends = failure[:1], success[-1:]
        self._near, far = self._near_and_far(success, failure)
        self._width = _held(self._near - far)

    def log_chances(self) -> Floats:
        """Return the log-probability of each score, (steps + 1, ...)."""
        return np.concatenate([self._ends[0], self._near + _log_share(self._width), self._ends[1]])

    def roles(self) -> tuple[Floats, Floats, Floats]:
        """Differentiate the log-probabilities of the two scores that each step bounds.

        Returns
        -------
        upper, lower : (3, steps, ...)
            The derivative in the step's predictor, and that one's first two in the shift, for the
            score whose upper (score = step) or lower (score = step - 1) predictor it is.
        coupling : (steps - 1, ...)
            Each middle score's derivative in both its predictors.
        """
        upper, lower = np.array(self._tails.slopes())
        near, far = zip(*map(self._near_and_far, upper, lower), strict=True)
        odds, spread = _odds(self._width), near[0] - far[0]
        bend = odds * (1 + odds)
        first = -bend * spread
        second = -(1 + 2 * odds) * first * spread - bend * (near[1] - far[1])
        gains, losses = (
            _leibniz(near, (1 + odds, first, second)),
            _leibniz(far, (odds, first, second)),
        )
        for order, (gain, loss) in enumerate(zip(gains, losses, strict=True)):
            upper[order, :-1], lower[order, 1:] = ordered(self._left, gain, -loss)
        return upper, lower, bend * near[0] * far[0]

    def derivatives(self, counts: Floats) -> tuple[Derivatives, Floats]:
        """Return the derivatives, and the coupling, of rows with `counts` of each score."""
        upper, lower, coupling = self.roles()
        score, second, third = counts[1:] * upper + counts[:-1] * lower
        return Derivatives(score, -second, -third), counts[1:-1] * coupling

    def information(self, counts: Floats) -> tuple[Floats, Floats]:
        """Return the score and the information of rows with `counts` of each score."""
        (score, weight, _), coupling = self.derivatives(counts)
        information = np.empty((len(weight), *weight.shape))
        information[np.diag_indices(len(weight))] = weight
        return score, _couple(information, coupling)

    def _near_and_far(self, success: Floats, failure: Floats) -> tuple[Floats, Floats]:
        left, right = self._left.astype(float), (~self._left).astype(float)
        return left * success[:-1] + right * failure[1:], left * success[1:] + right * failure[:-1]


def _logit_at_nodes(
    base: Floats, shift: Floats, y: Floats, trials: Floats
) -> tuple[Floats, Floats, Floats]:
    counts, widths = category_counts(y, trials), _widths(base)
    score, information = nodes.outputs(base, shift, y, trials)
    loglik = (counts[1:-1] * _log_share(widths)).sum(axis=(0, 1))
    for k in range(len(base)):
        side = base[k, None], shift, counts[k + 1, None], counts[k] + counts[k + 1]
        loglik = loglik + nodes.logit(*side, score[k], information[k, k])
    odds = _odds(widths)
    force = counts[1:-1] * odds
    _push_apart(score, force)
    return loglik, score, _couple(information, force * (1 + odds))


def _probit_at_nodes(
    base: Floats, shift: Floats, y: Floats, trials: Floats
) -> tuple[Floats, Floats, Floats] | None:
    """Evaluate only the two steps that bound each row's score, and without logarithms.

    None says that some row has several scores, or a probability too small for this.
    """
    counts = category_counts(y, trials)
    if not nodes.is_single(trials) or not nodes.is_single(counts):
        return None
    above, below = counts[1:], counts[:-1]
    upper = (above * base).sum(axis=0) + _FAR * (1 - above.sum(axis=0))
    lower = (below * base).sum(axis=0) - _FAR * (1 - below.sum(axis=0))
    # By symmetry, take the difference in the tail where it loses no digits.
    side = np.copysign(1.0, -(upper + lower) - 2 * shift)
    upper, lower = upper + shift * above.sum(axis=0), lower + shift * below.sum(axis=0)
    chance = side * (special.ndtr(side * upper) - special.ndtr(side * lower))
    if not chance.min(initial=1.0) > _LEAST_CHANCE:
        return None
    scale = 1 / (np.sqrt(2 * np.pi) * chance)
    rise, fall = np.exp(-0.5 * upper * upper) * scale, np.exp(-0.5 * lower * lower) * scale
    score, information = nodes.outputs(base, shift, y, trials)
    in_upper, in_lower, in_both = rise * (rise + upper), fall * (fall - lower), rise * fall
    for step in range(len(base)):
        np.subtract(above[step] * rise, below[step] * fall, out=score[step])
        np.add(above[step] * in_upper, below[step] * in_lower, out=information[step, step])
        information[step, step + 2 :] = information[step + 2 :, step] = 0.0
        if step:
            information[step, step - 1] = information[step - 1, step] = -below[step] * in_both
    return np.log(chance).sum(axis=0), score, information


def _leibniz(one: Sequence[Floats], two: Sequence[Floats]) -> tuple[Floats, Floats, Floats]:
    """Return a product and its first two derivatives, from those of its factors."""
    second = one[2] * two[0] + 2 * one[1] * two[1] + one[0] * two[2]
    return one[0] * two[0], one[1] * two[0] + one[0] * two[1], second


def _impossible(eta: Floats, counts: Floats, trials: Floats) -> Bools:
    upper, lower = eta[:-1], eta[1:]
    closed = (lower >= upper) & (lower > ABSENT / 2)
    if not closed.any():
        return np.zeros(eta.shape[1:], dtype=bool)
    return np.asarray((closed & np.where(lower > upper, trials > 0, counts[1:-1] > 0)).any(axis=0))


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


def _couple(information: Floats, coupling: Floats) -> Floats:
    """Complete a diagonal with -`coupling` beside it, keeping each row's sum."""
    for step, link in enumerate(coupling):
        information[step, step] += link
        information[step + 1, step + 1] += link
        information[step, step + 1] = information[step + 1, step] = -link
        information[step, step + 2 :] = information[step + 2 :, step] = 0.0
    return information
