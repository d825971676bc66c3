"""Estimate each person's one ability from a likelihood that the estimator supplies."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from eirm.arrays import Bools, Floats, Ints
from eirm.errors import check_choice

METHODS = ("eap", "map", "wle")

_ABILITIES_PER_CALL = 4096
_NEAR_MODE = 1e-2  # the search for a weighted likelihood estimate starts so near the mode
_NEGLIGIBLE = 22.0  # a fall in log density beyond which the posterior has no mass that matters


class AbilityTerms(NamedTuple):
    """Sums over each person's responses, all (points, persons), and zero without responses.

    `score` and `observed` are the first and minus the second derivative of the log-likelihood in
    ability. Over items and categories, `expected` sums P'^2 / P and `warm` sums P' P'' / P.
    """

    score: Floats
    observed: Floats
    expected: Floats
    warm: Floats


@dataclass(frozen=True, eq=False)
class Scores:
    """Abilities and their errors (persons,), and who had a response to score."""

    method: str
    ability: Floats
    se: Floats
    answered: Bools


def score_persons(
    log_likelihood: Callable[[Floats], Floats],
    terms: Callable[[Floats], AbilityTerms],
    prior_mean: Floats,
    prior_sd: Floats,
    method: str = "eap",
    *,
    derivatives: Callable[[Floats], Floats] | None = None,
) -> Scores:
    """Score all persons at once.

    Parameters
    ----------
    log_likelihood, terms
        Functions of abilities (points, persons). Many persons get few points a call.
    prior_mean, prior_sd : (persons,)
        The normal prior. An SD may be zero.
    method
        "eap", the posterior mean and SD; "map", the posterior mode with the error from its
        curvature; or "wle", Warm's weighted likelihood estimate, the root of score + J / 2I,
        with the error 1 / sqrt(I). Without responses the first two give the prior, the last NaN.
    derivatives
        A quicker way to the first two terms, which the search for the mode needs alone.

    Examples
    --------
    >>> def one_of_two(ability):
    ...     p = 1 / (1 + np.exp(-ability))
    ...     v = p * (1 - p)
    ...     return AbilityTerms(1 - 2 * p, 2 * v, 2 * v, 2 * v * (1 - 2 * p))
    >>> def log_likelihood(ability):
    ...     return ability - 2 * np.logaddexp(0, ability)
    >>> score_persons(log_likelihood, one_of_two, np.zeros(1), np.ones(1), "wle").se.round(4)
    array([1.4142])
    """
    method = str(method).lower()
    check_choice("scoring method", method, METHODS)
    fixed = prior_sd < 1e-8
    sd = np.where(fixed, 1.0, prior_sd)

    def at(ability: Floats) -> AbilityTerms:
        return AbilityTerms(*(term[0] for term in terms(ability[None])))

    def log_posterior(abilities: Floats) -> Floats:
        rows = max(1, _ABILITIES_PER_CALL // max(len(sd), 1))
        parts = [log_likelihood(abilities[k : k + rows]) for k in range(0, len(abilities), rows)]
        return np.concatenate(parts) - 0.5 * ((abilities - prior_mean) / sd) ** 2

    def posterior_slope(ability: Floats) -> tuple[Floats, Floats]:
        score, observed = (own[0] for own in (derivatives or terms)(ability[None])[:2])
        return score - (ability - prior_mean) / sd**2, np.maximum(observed, 0) + sd**-2

    # Guessing can give a posterior two modes, so the search starts from the best of a scan.
    scan = prior_mean + np.minimum(sd, 2.0) * np.linspace(-3, 3, 9)[:, None]
    start = np.take_along_axis(scan, log_posterior(scan).argmax(axis=0)[None], axis=0)[0]
    if method == "wle":
        return _weighted_likelihood(at, _root(posterior_slope, start, _NEAR_MODE))
    ability = _root(posterior_slope, start)
    here = at(ability)
    answered = here.expected > 0
    se = np.maximum(here.observed + sd**-2, 1e-4 * sd**-2) ** -0.5
    if method == "eap":
        ability, se = _posterior_moments(log_posterior, ability, np.minimum(se, sd))
    moved = answered & ~fixed
    ability, se = np.where(moved, ability, prior_mean), np.where(moved, se, prior_sd)
    return Scores(method, ability, se, answered)


def ability_table(
    scores: Scores, persons: pd.Index, *, cell: Ints | None = None, weights: Floats | None = None
) -> pd.DataFrame:
    """Lay out what ``abilities()`` returns: `ability` and `se`, indexed by person.

    ``.attrs["reliability"]`` is V / (V + E) for EAP and MAP and 1 - E / V for WLE, where V is the
    variance of the estimates and E their mean squared error, over the persons with responses.

    Parameters
    ----------
    cell : (persons,)
        Each person's position in `scores`, if persons with equal responses were scored once.
    weights : (persons,)
        Sampling weights for the reliability.
    """
    rows = slice(None) if cell is None else cell
    ability, se, used = scores.ability[rows], scores.se[rows], scores.answered[rows]
    weights = np.ones(len(ability)) if weights is None else weights
    table = pd.DataFrame({"ability": ability, "se": se}, index=persons)
    table.index = table.index.rename(persons.name or "person")
    table.attrs["method"] = scores.method
    table.attrs["reliability"] = _reliability(scores.method, ability[used], se[used], weights[used])
    return table


def _reliability(method: str, ability: Floats, se: Floats, weights: Floats) -> float:
    if np.count_nonzero(weights) < 2:
        return np.nan
    variance = np.average((ability - np.average(ability, weights=weights)) ** 2, weights=weights)
    error = np.average(se**2, weights=weights)
    total = variance if method == "wle" else variance + error
    return float(1 - error / total) if total > 1e-20 else np.nan


def _weighted_likelihood(at: Callable[[Floats], AbilityTerms], start: Floats) -> Scores:
    def equation(ability: Floats) -> tuple[Floats, Floats]:
        here = at(ability)
        information = np.where(here.expected > 0, here.expected, 1.0)
        return here.score + here.warm / (2 * information), information

    ability = _root(equation, start)
    information = at(ability).expected
    answered = information > 0
    se = np.where(answered, information, np.nan) ** -0.5
    return Scores("wle", np.where(answered, ability, np.nan), se, answered)


def _root(
    equation: Callable[[Floats], tuple[Floats, Floats]], start: Floats, tolerance: float = 1e-10
) -> Floats:
    """Find where each function falls through zero, by secant steps kept inside a bracket.

    `equation` gives the values and a positive guess at minus their slopes.
    """
    low, high = np.full_like(start, -np.inf), np.full_like(start, np.inf)
    point, (value, fall) = start, equation(start)
    for count in range(200):
        low, high = np.where(value > 0, point, low), np.where(value < 0, point, high)
        reach = 1.0 + count
        step = np.clip(value / fall, -reach, reach)
        moving = (np.abs(step) > tolerance) & (high - low > tolerance)
        if not moving.any():
            break
        trial = np.where(moving, point + step, point)
        outside = moving & ((trial <= low) | (trial >= high))
        trial[outside] = (low[outside] + high[outside]) / 2
        new_value, fall = equation(trial)
        secant = (value - new_value) / np.where(trial == point, np.inf, trial - point)
        point, value, fall = trial, new_value, np.where(secant > 0, secant, fall)
    return point


def _posterior_moments(
    log_posterior: Callable[[Floats], Floats], mode: Floats, scale: Floats
) -> tuple[Floats, Floats]:
    """Integrate by the trapezoid rule over each posterior's own range, halving the step.

    Unlike Gauss-Hermite nodes, this copes with a posterior that is a cliff on one side and the
    prior's tail on the other. Each halving squares the error, so a change of 1e-5 ends it.
    """
    peak = log_posterior(mode[None])[0]
    ends = np.array([[-7.0], [7.0]]) * scale
    while (short := log_posterior(mode + ends) > peak - _NEGLIGIBLE).any():
        ends = np.where(short, 1.4 * ends, ends)
    sums, moments = np.zeros((3, len(mode))), np.full((2, len(mode)), np.inf)
    for intervals in 2 ** np.arange(4, 13):
        fractions = np.arange(1, intervals, 1 if intervals == 16 else 2) / intervals
        offsets = ends[0] + fractions[:, None] * (ends[1] - ends[0])
        density = np.exp(log_posterior(mode + offsets) - peak)
        sums += [(density * offsets**power).sum(axis=0) for power in range(3)]
        mean = sums[1] / sums[0]
        previous, moments = moments, np.array([mean, np.sqrt(sums[2] / sums[0] - mean**2)])
        if (np.abs(moments - previous) <= 1e-5 * moments[1]).all():
            break
    return mode + moments[0], moments[1]
