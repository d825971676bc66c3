"""Score one ability a person on curves that may have slopes and guessing."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from eirm.arrays import Bools, Floats, Ints
from eirm.families import Binomial, Family
from eirm.families.guessing import known_share, logistic_numerator, with_guessing
from eirm.inference.scoring import AbilityTerms, Scores, score_persons
from eirm.likelihood.adaptive.blocks import CellBlock, lay_out
from eirm.likelihood.grid import GridLikelihood
from eirm.model.observed import Long, Observed, Wide
from eirm.model.sample import Columns, Sample
from eirm.numerics.cells import SparseCells
from eirm.numerics.codes import Codes, distinct_rows, value_codes
from eirm.results.scoring.curves import TypeCurves, finite

#: With so many responses to each curve, posterior means are quicker on a grid that persons share.
_RESPONSES_A_CURVE = 40
#: The grid has a column of counts for each curve, and few persons meet many of a bank's.
_MOST_SHARED_CURVES = 1_000
#: A posterior whose mean is within so many of its SDs of the grid's end is integrated by itself.
_EDGE = 7.0
#: So many probabilities, none below exp(-35), can be multiplied without underflow.
_RUN, _LARGEST_LOGIT = 16, 35.0


def score_one_ability(curves: TypeCurves, mean: Floats, sd: Floats, method: str) -> Scores:
    """Score each person, given the prior `mean` and `sd` of each of the design's persons.

    `mean` includes the curves' `ability_shift`, which is the same on all of a person's rows.
    """
    observed = curves.observed
    # In units of the priors, the scoring's tolerances hold whatever a covariate's origin is.
    origin, unit = float(np.median(mean)), float(np.median(sd)) or 1.0
    intercept = curves.intercept + curves.slope * (origin - curves.ability_shift)
    curves = replace(curves, intercept=intercept, slope=curves.slope * unit)
    mean, sd = (mean - origin) / unit, sd / unit
    ability, se = mean[observed.pattern], sd[observed.pattern]
    answered, left = np.zeros(len(ability), dtype=bool), np.arange(len(ability))
    n_responses = np.bincount(observed.design.person, minlength=len(mean))[observed.pattern]
    if method == "wle":
        ability[n_responses == 0] = se[n_responses == 0] = np.nan
    shared = n_responses.sum() >= _RESPONSES_A_CURVE * len(curves.slope)
    shared &= len(curves.slope) <= _MOST_SHARED_CURVES
    shared &= not (isinstance(observed, Wide) and isinstance(observed.scores, SparseCells))
    twin = _equal_totals(curves, mean, sd)
    if twin is not None:
        left = np.flatnonzero(twin == left)
    elif method == "eap" and shared and not curves.families[0].counts:
        u, spread, answered = _on_the_grid(curves, mean, sd)
        ability, se, left = ability + se * u, se * spread, np.flatnonzero(~answered)
    for persons, rows in _pieces(observed, left[n_responses[left] > 0]):
        at = observed.pattern[persons]
        scores = _on_own_nodes(curves, rows, mean[at], sd[at], method)
        ability[persons], se[persons], answered[persons] = (
            scores.ability,
            scores.se,
            scores.answered,
        )
    if twin is not None:
        ability, se, answered = ability[twin], se[twin], answered[twin]
    return Scores(method, origin + unit * ability, unit * se, answered)


def _equal_totals(curves: TypeCurves, mean: Floats, sd: Floats) -> Ints | None:
    """Return for each person one with the same posterior, if that spares scoring most of them."""
    if not curves.total_is_sufficient:
        return None
    observed, priors = curves.observed, value_codes(np.column_stack([mean, sd]))
    if 2 * priors.size > observed.n_persons:
        return None
    cells = value_codes(observed.cells(canonical=True))
    by_person = Codes(priors.values[observed.pattern], priors.size)
    cell, example = distinct_rows([cells, by_person], observed.n_persons)
    return example[cell] if 2 * len(example) <= observed.n_persons else None


def _on_the_grid(curves: TypeCurves, mean: Floats, sd: Floats) -> tuple[Floats, Floats, Bools]:
    """Return each person's posterior mean and SD of u, and whether the grid resolves them."""
    population, example = distinct_rows([value_codes(mean), value_codes(sd)], len(mean))
    likelihood = GridLikelihood.build(
        curves.observed,
        curves.as_predictors(mean[example], sd[example]),
        [curves.families[k] for k in curves.kind],
        population=population,
        steps=(curves.intercept > -np.inf).sum(axis=0) * curves.is_informative,
    )
    x = np.zeros(0)
    likelihood = likelihood.adapted(x)
    likelihood = likelihood.refined(x) or likelihood
    ((u, variance),) = likelihood.posterior(x)
    u, spread = u[:, 0], np.sqrt(np.maximum(variance[:, 0, 0], 0))
    inside = np.abs(u) + _EDGE * spread < likelihood.rule.reach
    return u, spread, inside & (spread > likelihood.rule.spacing) & (np.abs(spread - 1) > 1e-6)


def _pieces(observed: Observed, persons: Ints) -> list[tuple[Ints, Observed]]:
    """Return these persons, some at a time, with their responses."""
    if not len(persons):
        return []
    if isinstance(observed, Wide):
        parts = np.array_split(persons, 1 + (len(persons) - 1) // observed.piece_size)
        return [
            (
                own,
                replace(
                    observed,
                    pattern=observed.pattern[own],
                    scores=observed.scores.take(own, axis=0),
                ),
            )
            for own in parts
        ]
    if len(persons) == observed.n_persons:
        return [(persons, observed)]
    design = observed.design
    place = np.full(observed.n_persons, -1)
    place[persons] = np.arange(len(persons))
    rows = np.flatnonzero(place[design.person] >= 0)
    some = replace(
        design,
        types=replace(design.types, index=design.types.index[rows]),
        persons=replace(design.persons, index=design.persons.index[persons]),
        person=place[design.person[rows]],
    )
    trials = None if observed.trials is None else observed.trials[rows]
    return [
        (persons, Long(some, observed.response[rows], trials, observed.steps, observed.ordinal))
    ]


def _on_own_nodes(
    curves: TypeCurves, observed: Observed, mean: Floats, sd: Floats, method: str
) -> Scores:
    patterns = value_codes(observed.cells(canonical=False))
    number = distinct_rows([patterns, value_codes(mean), value_codes(sd)], len(mean)).number
    cell = value_codes(number).values  # numbered in order of appearance, as `collapse` needs
    example = np.unique(cell, return_index=True)[1]
    sample = informative_rows(observed.collapse(cell, None), curves)
    ability, se, answered = np.empty((3, len(example)))
    n_rows = curves.intercept.size
    no_columns = Columns(np.zeros(0, dtype=int), np.zeros((n_rows, 0)))
    for block in lay_out(sample, no_columns, np.ones((len(curves.slope), 1))):
        answers, at = _Answers(curves, block), block.cells
        prior = mean[example[at]], sd[example[at]]
        own = score_persons(
            answers.log_likelihood, answers.terms, *prior, method, derivatives=answers.derivatives
        )
        ability[at], se[at], answered[at] = own.ability, own.se, own.answered
    return Scores(method, ability[cell], se[cell], answered[cell] > 0)


def informative_rows(sample: Sample, curves: TypeCurves) -> Sample:
    """Empty the rows whose outcome is certain, which say nothing of ability."""
    if curves.is_informative.all():
        return sample
    left = curves.is_informative[sample.design.types.index]
    return replace(sample, y=sample.y * left, trials=sample.trials * left)


@dataclass(frozen=True, eq=False)
class _Rows:
    """The slots of one family. Arrays are (steps, slots, 1, cells), without steps where none."""

    family: Family
    intercept: Floats
    slope: Floats
    guessing: Floats
    y: Floats
    trials: Floats

    def log_likelihood(self, abilities: Floats) -> Floats:
        eta = self.intercept + self.slope * abilities
        if not self.guessing.any():
            return np.asarray(self.family.loglik(eta, self.y, self.trials).sum(axis=0))
        return np.asarray(self._guessed(eta)[0].sum(axis=0))

    def derivatives(self, abilities: Floats) -> tuple[Floats, Floats]:
        eta = self.intercept + self.slope * abilities
        if self.guessing.any():
            _, (score, _), ((weight, _), _) = self._guessed(eta)
        else:
            by_step = self.family.derivatives(eta, self.y, self.trials)
            score, weight = by_step.score.sum(axis=0), by_step.weight.sum(axis=0)
        return _summed(score, self.slope), _summed(weight, self.slope**2)

    def terms(self, abilities: Floats) -> AbilityTerms:
        family, slope = self.family, self.slope
        eta = self.intercept + slope * abilities
        expected, warm = family.fisher(eta)
        if self.guessing.any():
            known = known_share(family.mean(eta)[0], self.guessing)
            expected, warm = expected * known, warm * known
        return AbilityTerms(
            *self.derivatives(abilities),
            _summed(expected, self.trials * slope**2),
            _summed(warm, self.trials * slope**3),
        )

    def _guessed(self, eta: Floats) -> tuple[Floats, Floats, Floats]:
        return with_guessing(self.family.link, eta[0], self.guessing, self.y[0], self.trials)


class _LogisticRows(_Rows):
    """A quicker way to the same numbers, for single right or wrong responses under the logit."""

    @cached_property
    def _numerator(self) -> tuple[Floats, Floats]:
        return logistic_numerator(self.y[0], self.trials, self.guessing)

    @cached_property
    def _powers(self) -> tuple[Floats, Floats]:
        return self.slope**2, self.slope**3

    def _odds(self, abilities: Floats) -> Floats:
        odds = self.slope * -abilities
        odds -= self.intercept[0]
        return np.exp(np.clip(odds, -_LARGEST_LOGIT, _LARGEST_LOGIT, out=odds), out=odds)

    def log_likelihood(self, abilities: Floats) -> Floats:
        odds, (base, gain) = self._odds(abilities), self._numerator
        chances = gain * odds
        chances += base
        odds += 1
        chances /= odds
        runs = range(0, len(chances), _RUN)
        return np.sum([np.log(chances[k : k + _RUN].prod(axis=0)) for k in runs], axis=0)

    def derivatives(self, abilities: Floats) -> tuple[Floats, Floats]:
        return self.terms(abilities)[:2]

    def terms(self, abilities: Floats) -> AbilityTerms:
        odds, (squares, cubes) = self._odds(abilities), self._powers
        knows = 1 / (1 + odds)
        fails, expected = odds * knows, self.trials * knows
        bend, information = fails - knows, expected * fails
        if self.guessing.any():
            share = 1 / (1 + self.guessing * odds)
            score = self.y[0] * share - expected
            information *= (1 - self.guessing) * share
            weight = score * (score - bend)
        else:
            score, weight = self.y[0] - expected, information
        return AbilityTerms(
            _summed(score, self.slope),
            _summed(weight, squares),
            _summed(information, squares),
            _summed(information * bend, cubes),
        )


def _summed(values: Floats, weights: Floats) -> Floats:
    """Sum values (slots, points, cells) over the slots, with weights (slots, 1, 1 or cells)."""
    if weights.shape[-1] == 1:
        return (weights.ravel() @ values.reshape(len(values), -1)).reshape(values.shape[1:])
    return np.asarray(np.einsum("lqc,lc->qc", values, weights[:, 0]))


class _Answers:
    """The responses of a block's cells. Abilities are (points, cells)."""

    def __init__(self, curves: TypeCurves, block: CellBlock) -> None:
        types = block.type_rows[block.slots[0]]
        self._parts: list[_Rows] = []
        for k in np.unique(curves.kind[types]):
            family, own = curves.families[k], curves.kind[types] == k
            slots, steps = own.any(axis=1), len(block.y) if family.ordinal else 1
            at, own = types[slots][:, None], own[slots][:, None]
            y, trials = block.y[:steps, slots, None] * own, block.trials[slots, None] * own
            quick = family == Binomial("logit") and trials.max() <= 1
            rows = _LogisticRows if quick else _Rows
            intercept = finite(curves.intercept[:steps, at])
            self._parts.append(
                rows(family, intercept, curves.slope[at], curves.guessing[at], y, trials)
            )

    def log_likelihood(self, abilities: Floats) -> Floats:
        by_point = [
            sum(part.log_likelihood(ability[None]) for part in self._parts) for ability in abilities
        ]
        return np.vstack(by_point)

    def derivatives(self, abilities: Floats) -> Floats:
        return np.sum([part.derivatives(abilities) for part in self._parts], axis=0)

    def terms(self, abilities: Floats) -> AbilityTerms:
        return AbilityTerms(*np.sum([part.terms(abilities) for part in self._parts], axis=0))
