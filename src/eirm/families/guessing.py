"""A lower asymptote for right or wrong responses: P(right) = c + (1 - c) F(eta)."""

import numpy as np

from eirm.arrays import Floats
from eirm.families.links import LINKS

_LEAST_CHANCE = 1e-150


def with_guessing(
    link: str, eta: Floats, guessing: Floats, y: Floats, trials: Floats
) -> tuple[Floats, Floats, Floats]:
    """Return the log-likelihood of `y` successes, with derivatives in eta and then in c.

    All arguments broadcast to one shape ``...``. The log-likelihood is not concave in eta: a
    right answer far below the item's difficulty was a guess, and says nothing.

    Returns
    -------
    loglik : (...)
    score : (2, ...)
    information : (2, 2, ...)
    """
    tails = LINKS[link](eta)
    log_knows, log_fails = tails.logs()
    (hit, hit_bend, _), (miss, miss_bend, _) = tails.slopes()
    knows, misses, rest = np.exp(log_knows), trials - y, 1 - guessing
    right = np.maximum(guessing + rest * knows, _LEAST_CHANCE)
    # The share of right answers that were known, and the relative gain from guessing.
    known, gain = rest * knows / right, (1 - knows) / right
    loglik = y * np.log(right) + misses * (np.log(rest) + log_fails)
    score, information = np.empty((2, *loglik.shape)), np.empty((2, 2, *loglik.shape))
    score[0] = y * known * hit + misses * miss
    score[1] = y * gain - misses / rest
    information[0, 0] = -y * known * (hit_bend + (1 - known) * hit**2) - misses * miss_bend
    information[0, 1] = information[1, 0] = y * hit * knows / right**2
    information[1, 1] = y * gain**2 + misses / rest**2
    return loglik, score, information


def known_share(knows: Floats, guessing: Floats) -> Floats:
    """Return the share of right answers that are no guesses, given F(eta).

    Guessing multiplies a response's expected information by this.
    """
    known = (1 - guessing) * knows
    return known / np.maximum(guessing + known, np.finfo(float).tiny)


def logistic_numerator(right: Floats, trials: Floats, guessing: Floats) -> tuple[Floats, Floats]:
    """Return (a, b) such that a single response has the probability (a + b o) / (1 + o).

    Here o = exp(-eta) is the odds against knowing the answer.
    """
    wrong = trials - right
    return 1 - wrong, 1 - right + (right - wrong) * guessing
