"""Fitted item curves at any abilities, and the likelihood that scores persons on them."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from eirm.arrays import Bools, Floats, Ints
from eirm.inference.scoring import AbilityTerms, Scores, score_persons
from eirm.irt.marginal import NodeTerms, Patterns, posteriors

_CELLS = 2**15


@dataclass(frozen=True, eq=False)
class Curves:
    """Slopes, intercepts and guessing, each (groups, items); the intercept is NaN if unknown."""

    slope: Floats
    intercept: Floats
    guessing: Floats

    def __call__(self, abilities: Floats) -> Floats:
        """Return the probabilities of 0 and 1, (groups, items, 2, points)."""
        eta = self.slope[..., None] * np.asarray(abilities) + self.intercept[..., None]
        guessing = self.guessing[..., None]
        wrong, knows = special.expit(-eta), special.expit(eta)
        return np.stack([(1 - guessing) * wrong, guessing + (1 - guessing) * knows], axis=2)

    def score(
        self, scores: Ints, group: Ints, priors: Floats, nodes: Floats, method: str
    ) -> Scores:
        """Score (persons, items) responses.

        `priors` are each group's mean and SD, (groups, 2), and `nodes` a grid in SDs. It gives most
        EAPs in one matrix product; persons whom it does not resolve are scored one by one.
        """
        method = str(method).lower()
        ability, se, answered = np.ones((3, len(scores)))
        size = max(_CELLS // scores.shape[1], 64)
        for g, (mean, sd) in enumerate(priors):
            left, finite = np.flatnonzero(group == g), np.isfinite(self.intercept[g])
            curves = np.array([self.slope[g], self.intercept[g], self.guessing[g]])[:, finite]
            if method == "eap" and len(left):
                standard = [curves[0] * sd, curves[1] + curves[0] * mean, curves[2]]
                at = NodeTerms(np.array(standard), nodes, kinds=2)
                z, spread, resolved = _grid_moments(scores[left][:, finite], at)
                ability[left], se[left], left = mean + sd * z, sd * spread, left[~resolved]
            for start in range(0, len(left), size):
                rows = left[start : start + size]
                answers = _Answers(curves, scores[rows][:, finite])
                prior = np.full(len(rows), mean), np.full(len(rows), sd)
                part = score_persons(
                    answers.terms, *prior, method, log_likelihood=answers.log_likelihood
                )
                ability[rows], se[rows], answered[rows] = part.ability, part.se, part.answered
        return Scores(method, ability, se, answered > 0)


def _grid_moments(scores: Ints, at: NodeTerms) -> tuple[Floats, Floats, Bools]:
    """Return posterior means and SDs, and whether the grid is fine and wide enough for each."""
    mean, square, edge = np.empty((3, len(scores)))
    for rows, _, posterior, _ in posteriors(Patterns.from_scores(scores, np.ones(len(scores))), at):
        mean[rows], square[rows] = at.nodes @ posterior, at.nodes**2 @ posterior
        edge[rows] = posterior[0] + posterior[-1]
    sd = np.sqrt(np.maximum(square - mean**2, 0))
    return mean, sd, (sd > at.nodes[1] - at.nodes[0]) & (edge < 1e-9) & (scores >= 0).any(axis=1)


class _Answers:
    """Some persons of one group. Abilities are (points, persons)."""

    def __init__(self, curves: Floats, scores: Ints) -> None:
        self.slope, self.intercept, self.guessing = curves
        self.right, self.seen = (scores == 1).astype(float), (scores >= 0).astype(float)
        # With o the odds against knowing, a response has probability (base + gain o) / (1 + o).
        self.base = np.where(scores == 0, 0.0, 1.0)
        self.gain = np.select([scores == 1, scores == 0], [self.guessing, 1 - self.guessing], 1.0)

    def _odds(self, ability: Floats) -> Floats:
        eta = np.multiply.outer(ability, -self.slope)
        eta -= self.intercept
        return np.exp(np.clip(eta, -35, 35, out=eta), out=eta)

    def log_likelihood(self, abilities: Floats) -> Floats:
        # Sixteen probabilities cannot underflow, so one logarithm serves their product.
        runs = np.arange(0, len(self.slope), 16)
        values = np.zeros(abilities.shape)
        for row, ability in zip(values, abilities, strict=True):
            odds = self._odds(ability)
            probability = (self.base + self.gain * odds) / (1 + odds)
            row[:] = np.log(np.multiply.reduceat(probability, runs, axis=1)).sum(axis=1)
        return values

    def terms(self, abilities: Floats) -> AbilityTerms:
        odds = self._odds(abilities)
        knows = 1 / (1 + odds)
        fails, a = odds * knows, self.slope
        wrong = (1 - self.guessing) * fails
        share = knows / (self.guessing + (1 - self.guessing) * knows)
        score = self.right * share - self.seen * knows
        information = self.seen * wrong * knows * share
        bend = fails - knows
        return AbilityTerms(
            self.log_likelihood(abilities),
            score @ a,
            (score * (score - bend)) @ a**2,
            information @ a**2,
            (information * bend) @ a**3,
        )
