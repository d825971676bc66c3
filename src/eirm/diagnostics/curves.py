"""A fitted model's item curves on a grid, and the abilities that they give."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from eirm.arrays import Floats, Ints, Numbers
from eirm.errors import DataError, NotIdentifiedError, TooLargeError
from eirm.inference.measurement import ItemModel, Measurement, population_moments
from eirm.inference.scoring import AbilityTerms, score_persons
from eirm.numerics.cells import Cells, changed, person_sums
from eirm.numerics.codes import Distinct, distinct_rows, value_codes
from eirm.numerics.hashing import hash_rows

MOST_CURVES = 200_000
_HALF_WIDTH, _NODES = 3.0, 151
_STEP = 2 * _HALF_WIDTH / (_NODES - 1)
_DELTA = 1e-3
_FLAT = 1e-6  # logits per unit of ability; the differences that give a slope are exact to 1e-10
_BLOCK = 2048
_LEAST_INFORMATION = 1e-3
_CUBIC = np.linalg.inv(np.vander(np.arange(4.0), increasing=True)).T


@dataclass(frozen=True, eq=False)
class AbilityGrid:
    """Abilities center + scale sinh(u) for even u: dense where persons are, with long tails."""

    center: float
    scale: float

    @cached_property
    def nodes(self) -> Floats:
        """The abilities (nodes,)."""
        return self.center + self.scale * np.sinh(np.linspace(-_HALF_WIDTH, _HALF_WIDTH, _NODES))

    def weights(self, mean: Floats, sd: Floats, chosen: slice) -> Floats:
        """Return weights (priors, chosen nodes) that integrate over normal distributions."""
        nodes = self.nodes[chosen]
        exponent = -0.5 * ((nodes - mean[:, None]) / np.maximum(sd, 1e-6)[:, None]) ** 2
        weights = np.exp(exponent - exponent.max(axis=1, keepdims=True))
        weights *= np.hypot(self.scale, nodes - self.center)
        return weights / weights.sum(axis=1, keepdims=True)

    def stencil(self, abilities: Floats) -> tuple[Ints, Floats]:
        """Return the first of four nodes around each ability, and cubic weights (4, points)."""
        u = np.arcsinh((abilities.ravel() - self.center) / self.scale)
        position = np.minimum(np.maximum((u + _HALF_WIDTH) / _STEP, 0), _NODES - 1)
        first = np.minimum(np.maximum(position.astype(int) - 1, 0), _NODES - 4)
        t = position - first
        return first, _CUBIC @ np.array([np.ones_like(t), t, t * t, t * t * t])

    def only_root(self, values: Floats) -> Floats:
        """Return where each function (functions, nodes) falls through zero, if just once."""
        positive = values > 0
        above = positive.argmin(axis=1)
        once = (above > 0) & (above == np.count_nonzero(positive, axis=1))
        first = np.clip(above - 2, 0, _NODES - 4)
        a, b, c, d = _CUBIC.T @ np.take_along_axis(values, first[:, None] + np.arange(4), 1).T
        t = above - first - 0.5
        for _ in range(4):
            slope = np.minimum((3 * d * t + 2 * c) * t + b, -1e-100)
            step = np.clip((((d * t + c) * t + b) * t + a) / slope, -1, 1)
            t -= step
        u = (first + t) * _STEP - _HALF_WIDTH
        return np.where(once & (np.abs(step) < 1e-6), self.center + self.scale * np.sinh(u), np.nan)

    def interpolate(self, table: Floats, abilities: Floats, offset: Ints | int = 0) -> Floats:
        """Evaluate `table` (nodes, ...) at abilities (points,), each `offset` rows further down."""
        first, weights = self.stencil(abilities)
        rows = ((first + offset)[:, None] + np.arange(4)).ravel()
        starts = np.arange(0, rows.size + 1, 4)
        matrix = sparse.csr_array((weights.T.ravel(), rows, starts), (len(first), len(table)))
        return (matrix @ table.reshape(len(table), -1)).reshape(len(first), *table.shape[1:])


@dataclass(frozen=True, eq=False)
class TabulatedCurves:
    """Log-probabilities with two derivatives in ability, each (groups, nodes, categories, items).

    `scores` (persons, items) are the model's, less the responses to items whose curve is certain
    of the answer: those say nothing of fit.
    """

    measurement: Measurement
    scores: Cells
    grid: AbilityGrid
    log: Floats
    slope: Floats
    curvature: Floats

    @cached_property
    def answered(self) -> Cells:
        """(persons, items)"""
        return self.scores >= 0

    @cached_property
    def totals(self) -> Ints:
        """(persons,): the sum of the scores."""
        return np.maximum(self.scores, 0).sum(axis=1, dtype=np.int32)

    @cached_property
    def possible(self) -> Ints:
        """(persons,): the highest total on the items answered."""
        max_scores = self.measurement.max_scores.astype(np.int32)
        if self.answered.all():
            return np.full(len(self.scores), max_scores.sum())
        return person_sums(self.answered, max_scores)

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

    def longest_test_information(self, group: int) -> Floats:
        """Return (nodes,) about the information of the most items that anyone answered."""
        information = (np.exp(self.log[group]) * self.slope[group] ** 2).sum(axis=(1, 2))
        return information * (self.possible.max() / self.measurement.max_scores.sum())

    def posterior_nodes(self, group: int) -> slice:
        """Choose as few of the grid's nodes as an integral over a posterior needs."""
        m, nodes = self.measurement, self.grid.nodes
        ends = (m.prior_mean - 6.5 * m.prior_sd).min(), (m.prior_mean + 6.5 * m.prior_sd).max()
        low, high = np.searchsorted(nodes, ends)
        precision = self.longest_test_information(group) + 1 / max(m.prior_sd.min(), 1e-6) ** 2
        # A step of 1.2 posterior SDs leaves the trapezoid rule an error of about 1e-6.
        steps = np.gradient(nodes) * np.sqrt(precision)
        central = np.abs(nodes - self.grid.center) < self.grid.scale
        return slice(max(low - 1, 0), high + 1, max(1, int(1.2 / steps[central].max())))

    def patterns(self, *, by_prior: bool) -> Distinct:
        """Number the persons' distinct patterns of group, items answered, total and maybe prior."""
        m = self.measurement
        keys: list[Numbers] = [m.group, self.totals]
        if by_prior:
            keys += [m.prior_mean, m.prior_sd]
        keys = [key for key in keys if (key != key[0]).any()]
        if not self.answered.all():
            keys.append(hash_rows(self.answered, np.arange(len(m.items))))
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
        persons: Ints = np.arange(len(self.scores))
        pattern = persons
        if self.total_is_sufficient:
            pattern, persons = self.patterns(by_prior=method != "wle")
        abilities = np.empty(len(persons))
        for group, block in self.blocks(persons):
            abilities[block] = self._score(group, persons[block], method)
        return np.clip(abilities, self.grid.nodes[0], self.grid.nodes[-1])[pattern]

    def _score(self, group: int, persons: Ints, method: str, search: bool = False) -> Floats:
        """Sum the terms over each person's responses at the nodes, and interpolate between them.

        A WLE is searched for only if its equation does not have exactly one root.
        """
        log, slope = self.log[group], self.slope[group]
        p, scores = np.exp(log), self.scores.take(persons, axis=0)
        answered = scores >= 0
        same_items = np.isin(answered.sum(axis=0, dtype=np.int32), (0, len(persons))).all()
        items = (answered[:1] if same_items else answered).astype(float)
        upper = [(scores == k).astype(float) for k in range(1, log.shape[1])]

        def summed(table: Floats) -> Floats:
            above = (own @ (table[:, k] - table[:, 0]).T for k, own in enumerate(upper, start=1))
            return np.asarray(sum(above, items @ table[:, 0].T), order="C")

        score = summed(slope)
        expected = items @ (p * slope**2).sum(axis=1).T
        warm_correction = items @ (p * slope * (self.curvature[group] + slope**2)).sum(axis=1).T
        if method == "wle" and not search:
            # Far from all items, the correction is a ratio of rounding errors.
            informative = expected > _LEAST_INFORMATION
            inward = np.where(np.arange(_NODES) < expected.argmax(axis=1)[:, None], 1e6, -1e6)
            score += np.divide(warm_correction, 2 * expected, out=inward, where=informative)
            abilities = self.grid.only_root(score)
            if (others := np.flatnonzero(np.isnan(abilities))).size:
                abilities[others] = self._score(group, persons[others], method, search=True)
            return abilities
        likelihood = summed(log)
        starts = _NODES * np.arange(len(persons))

        def interpolate(abilities: Floats, *tables: Floats) -> list[Floats]:
            first, weights = self.grid.stencil(abilities)
            shared = first + np.arange(4)[:, None]
            by_person = shared + np.tile(starts, len(abilities))
            nearby = (table.take(shared if len(table) == 1 else by_person) for table in tables)
            return [np.einsum("kp,kp->p", x, weights).reshape(abilities.shape) for x in nearby]

        def terms(abilities: Floats) -> AbilityTerms:
            # Only step lengths use the observed information here, so the expected one serves.
            values = interpolate(abilities, score, expected, warm_correction)
            return AbilityTerms(values[0], values[1], values[1], values[2])

        prior = self.measurement.prior_mean[persons], self.measurement.prior_sd[persons]
        estimates = score_persons(lambda at: interpolate(at, likelihood)[0], terms, *prior, method)
        return estimates.ability


def tabulate(model: ItemModel | Measurement) -> TabulatedCurves:
    """Evaluate the curves of a fitted model, or of a `Measurement`, once for all later use."""
    if not isinstance(model, Measurement | ItemModel):
        raise DataError(
            f"Expected the result of eirm.fit or eirm.fit_irt, not {type(model).__name__}. "
            "Fit a model first, as in eirm.fit_irt(responses)."
        )
    m = model if isinstance(model, Measurement) else model.measurement()
    if len(m.groups) * len(m.items) * (int(m.max_scores.max()) + 1) > MOST_CURVES:
        raise TooLargeError(
            f"{len(m.groups):,} sets of persons have their own curves for {len(m.items):,} items, "
            f"past the limit of {MOST_CURVES:,} score curves. Check a model in which items do not "
            "interact with a continuous or many-valued person property."
        )
    if not (np.isfinite(m.prior_mean).all() and np.isfinite(m.prior_sd).all()):
        raise NotIdentifiedError(
            "The model has no finite mean and SD of ability for some persons, so its fit cannot "
            "be checked. See its summary for the cause."
        )
    mean, sd = population_moments(m.prior_mean, m.prior_sd)
    grid = AbilityGrid(mean, 3 * max(sd, 0.5))
    points = (grid.nodes + _DELTA * np.arange(-1, 2)[:, None]).ravel()
    p = np.fmax(m.probabilities(points).transpose(0, 3, 2, 1), 1e-300, order="C")
    p = p.reshape(len(p), 3, _NODES, *p.shape[2:])
    certain = (p[:, 1].sum(axis=2) - p[:, 1].max(axis=2)).max(axis=1) < 1e-6
    below, log, above = np.log(p).swapaxes(0, 1)
    scores = m.stored_scores
    if certain.any():
        scores = changed(scores, lambda s, p, i: np.where(certain[m.group[p], i], np.int8(-1), s))
    if scores.max() < 0:
        raise DataError("No item's responses vary, so there is no fit to check.")
    slope = (above - below) / (2 * _DELTA)
    curvature = (above - 2 * log + below) / _DELTA**2
    steepest = np.abs(slope).max(axis=(1, 2))
    if steepest[~certain].max() < _FLAT:
        raise NotIdentifiedError(
            "Every item's fitted curve is flat, so the model measures no ability and there is no "
            "fit to check. See item_analysis() for the items' correlations, or fit a Rasch model."
        )
    return TabulatedCurves(m, scores, grid, log, slope, curvature)
