"""Score tests of each item's curve, which hold in any design that the likelihood holds in.

The alternative multiplies the probability of each score by exp(d' t), where t holds an indicator
for each step, and the score times ability, times the expected share of the points, and times its
square. At d = 0, a person's score for d is the posterior mean of t less its expectation.

That has mean zero even if the items that a person got depend on their responses, whereas a table
by total score treats a routing item as if it had not chosen the items in that total. The variance
is the one that the model expects of the response, given the person's other responses.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse, special

from eirm.arrays import Floats, Ints, sum_by
from eirm.diagnostics.curves import TabulatedCurves
from eirm.diagnostics.posterior_sums import of_given_scores
from eirm.diagnostics.totals import count_marked, sum_marked
from eirm.inference.measurement import ResponseNodes
from eirm.numerics.cells import blocks, given_responses

#: The terms of t beside the steps, and the bands of the expected share in `proportions`.
_SHAPES, _BANDS = 3, 10
#: A curve is tested if its responses have about so many times the variance of a toss-up.
_FEWEST_TOSS_UPS = 10
#: A direction with a smaller share of the variance than this is rounding error.
_RANK_TOLERANCE = 1e-6
#: The level at which the items answered are taken to go with ability.
_ADAPTIVE_LEVEL = 1e-3
_PERSONS_A_BLOCK = 16_384


@dataclass(frozen=True, eq=False)
class ScoreSums:
    """Sums over the responses to each curve.

    Attributes
    ----------
    score : (curves, terms)
    variance : (curves, terms, terms)
    bands : (3, curves, bands)
        The persons, and their observed and expected shares of the points, by expected share.
    """

    score: Floats
    variance: Floats
    bands: Floats

    @classmethod
    def zeros(cls, n_curves: int, n_categories: int) -> Self:
        """Return empty sums."""
        terms = n_categories - 1 + _SHAPES
        shapes = (n_curves, terms), (n_curves, terms, terms), (3, n_curves, _BANDS)
        return cls(*(np.zeros(shape) for shape in shapes))

    def add_nodes(self, nodes: ResponseNodes, curve: Ints, weights: Floats) -> None:
        """Add some responses, each to its `curve` (rows,)."""
        p, rows = nodes.probabilities, np.arange(len(curve))
        terms, share, top = _terms(p, nodes.shift)
        given_others = nodes.mass / np.maximum(of_given_scores(p, nodes.score), 1e-300)
        joint = p * (given_others / given_others.sum(axis=0))
        sums, chances = np.einsum("kqr,tkqr->rkt", joint, terms), joint.sum(axis=1).T
        by_curve = sparse.csr_array((weights, (curve, rows)), (len(self.score), len(rows)))
        means = sums / np.maximum(chances, 1e-300)[..., None]
        self.score[...] += by_curve @ means[rows, nodes.score]
        squares = (sums.mT @ means).reshape(len(rows), -1)
        self.variance[...] += (by_curve**2 @ squares).reshape(self.variance.shape)
        self._add_bands(curve, share, nodes.mass * weights, nodes.score / top)

    def tests(self) -> tuple[Floats, Floats]:
        """Return each curve's statistic and number of terms: 0 where the responses are too few."""
        sd = np.sqrt(np.einsum("cjj->cj", self.variance))
        inverse = np.divide(1, sd, out=np.zeros_like(sd), where=sd > 1e-6)
        # A step that few persons are near has a residual that is far from normal. It is left out,
        # but still counted, since its parameter will be taken from the degrees of freedom.
        steps = sd[:, :-_SHAPES] ** 2 > _FEWEST_TOSS_UPS / 4
        left_out = (~steps & (inverse[:, :-_SHAPES] > 0)).sum(axis=1) * steps.any(axis=1)
        inverse[:, :-_SHAPES] *= steps
        inverse *= steps.any(axis=1, keepdims=True)
        values, vectors = np.linalg.eigh(self.variance * inverse[:, None] * inverse[..., None])
        kept = values > _RANK_TOLERANCE
        along = np.einsum("cjk,cj->ck", vectors, self.score * inverse)
        statistic = (along**2 / np.where(kept, values, np.inf)).sum(axis=1)
        return statistic, (kept.sum(axis=1) + left_out).astype(float)

    def pooled(self, label: Ints) -> Self:
        """Add up the curves that have one label."""
        members = np.eye(label.max() + 1)[:, label]
        score, variance = (np.tensordot(members, x, 1) for x in (self.score, self.variance))
        return type(self)(score, variance, members @ self.bands)

    def proportions(self, items: pd.Index, groups: pd.Index | str) -> pd.DataFrame:
        """Return the observed and expected shares in each band that holds a person or more."""
        curve, band = np.nonzero(self.bands[0] >= 1)
        n, observed, expected = self.bands[:, curve, band]
        labels = {
            "item": items[curve],
            "group": groups if isinstance(groups, str) else groups[curve],
        }
        values = {"n": n, "observed": observed / n, "expected": expected / n}
        return pd.DataFrame(labels | {"level": (band + 0.5) / _BANDS} | values)

    def _add_bands(self, curve: Ints, share: Floats, mass: Floats, observed: Floats) -> None:
        place = (curve * _BANDS + np.clip(share * _BANDS, 0, _BANDS - 1).astype(int)).ravel()
        for total, values in zip(self.bands, (mass, mass * observed, mass * share), strict=True):
            total += sum_by(place, values.ravel(), total.size).reshape(total.shape)


def on_grid(curves: TabulatedCurves) -> ScoreSums:
    """Return the sums of a model with one ability: a curve for each group and, fastest, item."""
    m, (n_groups, _, n_categories, n_items) = curves.measurement, curves.log.shape
    sums = ScoreSums.zeros(n_groups * n_items, n_categories)
    for group, persons in curves.blocks(np.arange(len(curves.scores)), _PERSONS_A_BLOCK):
        nodes, scores = curves.posterior_nodes(group), curves.scores.take(persons, axis=0)
        log = curves.log[group, nodes].swapaxes(0, 1)
        prior = curves.grid.weights(m.prior_mean[persons], m.prior_sd[persons], nodes)
        log_mass = np.log(np.maximum(prior, 1e-300))
        for some, block in blocks(scores, 1_024 * n_items):
            log_mass[some] += sum((block == k) @ log[k].T for k in range(n_categories))
        mass, weights = special.softmax(log_mass, axis=1), curves.weights[persons]
        p = np.where(log > -600, np.exp(log), 0)
        terms, share, top = _terms(p, curves.grid.nodes[nodes, None] - curves.grid.center)
        own = slice(group * n_items, (group + 1) * n_items)
        for k in range(n_categories):
            counts = sum_marked(scores == k, mass * weights[:, None])
            sums.score[own] += np.einsum("qi,tqi->it", counts, terms[:, k])
            sums._add_bands(np.arange(own.start, own.stop), share, counts, k / top)
        tables = np.concatenate([p[None], p * terms]).transpose(3, 2, 1, 0)
        given = given_responses(scores, np.arange(len(persons))).tocsc()
        for item, (start, stop) in enumerate(pairwise(given.indptr)):
            for k in range(m.max_scores[item] + 1):
                if (at := given.indices[start:stop][given.data[start:stop] == k]).size:
                    table = tables[item] / np.maximum(p[k, :, item], 1e-100)[:, None, None]
                    sums.variance[own.start + item] += _variance(mass[at], table, weights[at])
    return sums


def items_follow_responses(curves: TabulatedCurves) -> bool:
    """Tell whether those who answered some item did better or worse than the others.

    Booklets that are handed out at random, and responses that are missing at random, pass.
    """
    m, answered = curves.measurement, curves.answered
    n = count_marked(answered)
    if not (some := (n > 0) & (n < len(answered))).any():
        return False
    p, every = np.exp(curves.log), slice(None)
    prior = curves.grid.weights(np.array([m.curves.mean]), np.array([m.curves.sd]), every)[0]
    means = np.einsum("q,gqki,k->gi", prior, p, np.arange(p.shape[2], dtype=float), optimize=True)
    surplus = curves.totals.astype(float)
    for group, persons in curves.blocks(np.arange(len(surplus))):
        surplus[persons] -= answered.take(persons, axis=0) @ means[group]
    surplus -= (sum_by(m.group, surplus) / sum_by(m.group, None).clip(1))[m.group]
    total, squares = sum_marked(answered, np.column_stack([surplus, surplus**2]))
    share = n / len(answered)
    variance = squares * (1 - share) ** 2 + (surplus @ surplus - squares) * share**2
    z = np.abs(total[some]) / np.sqrt(np.maximum(variance[some], 1e-100))
    return bool(2 * special.ndtr(-z.max()) * some.sum() < _ADAPTIVE_LEVEL)


def _terms(p: Floats, ability: Floats) -> tuple[Floats, Floats, Floats]:
    """Return t less its mean (terms, categories, nodes, curves), the expected share, and the top.

    `p` is (categories, nodes, curves).
    """
    scores = np.arange(len(p))[:, None, None]
    top = np.maximum((scores[:, 0] * (p.max(axis=1) > 0)).max(axis=0), 1)
    terms, reached, mean = np.empty((len(p) - 1 + _SHAPES, *p.shape)), 0.0, np.zeros(p.shape[1:])
    for step in reversed(range(len(p) - 1)):
        reached = reached + p[step + 1]
        mean += reached
        np.subtract(scores > step, reached, out=terms[step])
    share = mean / top
    centred, residual = share - 0.5, scores - mean
    for own, shape in zip(terms[-_SHAPES:], (ability, centred, centred**2), strict=True):
        np.multiply(residual, shape, out=own)
    return terms, share, top


def _variance(mass: Floats, table: Floats, weights: Floats) -> Floats:
    """Sum the variances of some persons' scores, given their other responses.

    `table` (nodes, categories, 1 + terms) holds each category's probability and that times t, both
    over the probability of the response that these persons gave.
    """
    sums = (mass @ table.reshape(len(table), -1)).reshape(len(mass), *table.shape[1:])
    chances = sums[..., 0]
    scale = weights[:, None] / np.sqrt(np.maximum(chances * chances.sum(axis=1)[:, None], 1e-300))
    roots = (sums[..., 1:] * scale[..., None]).reshape(-1, table.shape[2] - 1)
    return roots.T @ roots
