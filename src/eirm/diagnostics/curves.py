"""A fitted model's item curves on a grid, and the abilities that they give."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from eirm.arrays import Bools, Floats, Ints
from eirm.errors import DataError
from eirm.inference.measurement import Measurement
from eirm.inference.scoring import AbilityTerms, score_persons
from eirm.numerics.codes import Distinct, distinct_rows, value_codes

_REACH, _NODES = 3.0, 151
_STEP = 2 * _REACH / (_NODES - 1)
_DELTA = 1e-3
_BLOCK = 2048
_CUBIC = np.linalg.inv(np.vander(np.arange(4.0), increasing=True))


@dataclass(frozen=True, eq=False)
class Grid:
    """Abilities center + scale sinh(u) for even u: close where persons are, and reaching far."""

    center: float
    scale: float

    @cached_property
    def nodes(self) -> Floats:
        """The abilities (nodes,)."""
        return self.center + self.scale * np.sinh(np.linspace(-_REACH, _REACH, _NODES))

    def weights(self, mean: Floats, sd: Floats) -> Floats:
        """Return weights (priors, nodes) that integrate over normal distributions."""
        exponent = -0.5 * ((self.nodes - mean[:, None]) / np.maximum(sd, 1e-6)[:, None]) ** 2
        weights = np.exp(exponent - exponent.max(axis=1, keepdims=True))
        weights *= np.hypot(self.scale, self.nodes - self.center)
        return weights / weights.sum(axis=1, keepdims=True)

    def stencil(self, abilities: Floats) -> tuple[Ints, Floats]:
        """Return the four nodes (points, 4) around each ability, and their cubic weights."""
        u = np.arcsinh((abilities.ravel() - self.center) / self.scale)
        position = np.clip((u + _REACH) / _STEP, 0, _NODES - 1)
        first = np.clip(position.astype(int) - 1, 0, _NODES - 4)
        t = position - first
        return first[:, None] + np.arange(4), np.array([t**0, t, t * t, t * t * t]).T @ _CUBIC

    def interpolate(self, table: Floats, abilities: Floats, offset: Ints | int = 0) -> Floats:
        """Evaluate `table` (nodes, ...) at abilities (points,), each `offset` rows further down."""
        nodes, weights = self.stencil(abilities)
        rows = (nodes + np.reshape(offset, (-1, 1))).ravel()
        starts = np.arange(0, rows.size + 1, 4)
        matrix = sparse.csr_array((weights.ravel(), rows, starts), (len(nodes), len(table)))
        return (matrix @ table.reshape(len(table), -1)).reshape(len(nodes), *table.shape[1:])


@dataclass(frozen=True, eq=False)
class Curves:
    """Log-probabilities with two derivatives in ability, each (groups, nodes, categories, items).

    `scores` (persons, items) are the model's, less the responses to items whose curve is certain
    of the answer: those say nothing of fit.
    """

    measurement: Measurement
    scores: Ints
    grid: Grid
    log: Floats
    slope: Floats
    bend: Floats

    @cached_property
    def answered(self) -> Bools:
        """(persons, items)"""
        return self.scores >= 0

    @cached_property
    def totals(self) -> Ints:
        """(persons,): the sum of the scores."""
        return np.maximum(self.scores, 0).sum(axis=1)

    @cached_property
    def possible(self) -> Ints:
        """(persons,): the highest total on the items answered."""
        return np.einsum("pi,i->p", self.answered, self.measurement.max_scores.astype(np.int32))

    @cached_property
    def weights(self) -> Floats:
        """(persons,): sampling weights, or ones."""
        weights = self.measurement.weights
        return np.ones(len(self.scores)) if weights is None else weights

    @cached_property
    def total_is_sufficient(self) -> bool:
        """Whether the total holds all that the responses say of ability, as in Rasch models."""
        p = np.exp(self.log)
        score = np.arange(p.shape[2])[:, None]
        deviation = score - (p * score).sum(axis=2, keepdims=True)
        common = (p * deviation * self.slope).sum() / (p * deviation**2).sum()
        return bool(np.abs(p * (self.slope - common * deviation)).max() < 1e-6)

    def kinds(self, *, by_prior: bool) -> Distinct:
        """Number the kinds of person: by group, items answered, total and perhaps prior."""
        m = self.measurement
        keys = [m.group, self.totals, *((m.prior_mean, m.prior_sd) if by_prior else ())]
        if not self.answered.all():
            keys.append(np.packbits(self.answered, axis=1))
        return distinct_rows([value_codes(key) for key in keys], len(self.scores))

    def blocks(self, persons: Ints, size: int = _BLOCK) -> Iterator[tuple[int, Ints]]:
        """Yield a group with some positions in `persons` that belong to it, until all are given."""
        groups = self.measurement.group[persons]
        for group in range(len(self.log)):
            members = np.flatnonzero(groups == group)
            for start in range(0, len(members), size):
                yield group, members[start : start + size]

    def abilities(self, method: str) -> Floats:
        """Return each person's "wle" or "eap" estimate; NaN for the former without responses."""
        persons = kind = np.arange(len(self.scores))
        if self.total_is_sufficient:
            kind, persons = self.kinds(by_prior=method != "wle")
        abilities = np.empty(len(persons))
        for group, block in self.blocks(persons):
            abilities[block] = self._score(group, persons[block], method)
        return np.clip(abilities, self.grid.nodes[0], self.grid.nodes[-1])[kind]

    def _score(self, group: int, persons: Ints, method: str) -> Floats:
        """Sum the terms over each person's responses at the nodes, and interpolate between them."""
        log, slope, bend = self.log[group], self.slope[group], self.bend[group]
        chosen = self.scores[persons, None] == np.arange(log.shape[1])[:, None]
        p = np.exp(log)
        expected, warm = (p * slope**2).sum(axis=1), (p * slope * (bend + slope**2)).sum(axis=1)
        always = np.stack([np.broadcast_to(x[:, None], log.shape) for x in (expected, warm)], 1)
        terms = np.concatenate([np.stack([log, slope, -bend], axis=1), always], axis=1)
        sums = chosen.reshape(len(persons), -1).astype(float) @ terms.reshape(5 * _NODES, -1).T
        offsets = _NODES * np.arange(len(persons))

        def at(abilities: Floats) -> AbilityTerms:
            rows = np.tile(offsets, len(abilities))
            values = self.grid.interpolate(sums.reshape(-1, 5), abilities, rows)
            return AbilityTerms(*values.T.reshape(5, *abilities.shape))

        m = self.measurement
        return score_persons(at, m.prior_mean[persons], m.prior_sd[persons], method).ability


def tabulate(model: Any) -> Curves:
    """Evaluate the curves of a fitted model, or of a `Measurement`, once for all later use."""
    if not isinstance(model, Measurement) and not hasattr(model, "measurement"):
        raise DataError(
            f"Expected the result of eirm.fit or eirm.fit_irt, not {type(model).__name__}. "
            "Fit a model first, as in eirm.fit_irt(responses)."
        )
    m = model if isinstance(model, Measurement) else model.measurement()
    sd = np.sqrt(m.prior_mean.var() + np.mean(m.prior_sd**2))
    grid = Grid(float(m.prior_mean.mean()), 3 * max(float(sd), 0.5))
    points = (grid.nodes + _DELTA * np.arange(-1, 2)[:, None]).ravel()
    p = np.nan_to_num(m.probabilities(points)).transpose(0, 3, 2, 1)
    p = p.reshape(len(p), 3, _NODES, *p.shape[2:])
    certain = np.sort(p[:, 1], axis=2)[:, :, -2].max(axis=1) < 1e-6
    below, log, above = np.log(np.clip(p, 1e-300, 1), order="C").swapaxes(0, 1)
    scores = np.where(certain[m.group], np.int8(-1), m.scores) if certain.any() else m.scores
    if scores.max() < 0:
        raise DataError("No item's responses vary, so there is no fit to check.")
    slope, bend = (above - below) / (2 * _DELTA), (above - 2 * log + below) / _DELTA**2
    return Curves(m, scores, grid, log, slope, bend)
