"""The marginal likelihood of one group of standard normal persons, and its derivatives.

An item's curve is c + (1 - c) expit(slope z + intercept). `curves` holds slopes, intercepts and
guessing as (3, items). Derivatives are in its first `kinds` rows, flattened where they form a
matrix. The integral over z is a sum over an even grid, so one pass is two matrix products.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

import numpy as np
from scipy import special

from eirm.arrays import Bools, Floats, Ints

Detail = Literal["gradient", "rough", "exact"]

_CACHED_PERSONS = 512
_STORED_PERSONS = 8192
_NODES_AT_ONCE = 8
_NO_MASS = 1e-8


@dataclass(frozen=True, eq=False)
class Patterns:
    """One group's responses.

    Attributes
    ----------
    marks : (persons, items + booklets)
        Which items were right, then which booklets were seen. A booklet is a set of items that
        the same persons saw, so complete data have one.
    seen_column : (items,)
        The column of `marks` that says who saw each item.
    weights : (persons,)
    """

    marks: Bools
    seen_column: Ints
    weights: Floats

    @classmethod
    def from_scores(cls, scores: Ints, weights: Floats) -> Self:
        """Take (persons, items) scores of 0 or 1, and -1 for none."""
        seen = scores >= 0
        if seen.all():
            first, booklet = np.zeros(1, int), np.zeros(scores.shape[1], int)
        else:
            keys = np.array([column.tobytes() for column in np.packbits(seen, axis=0).T], object)
            _, first, booklet = np.unique(keys, return_index=True, return_inverse=True)
        marks = np.ascontiguousarray(np.hstack([scores == 1, seen[:, first]]))
        return cls(marks, scores.shape[1] + booklet, weights)


class GroupTerms(NamedTuple):
    """The log-likelihood, its gradient (kinds, items) and, if asked for, the information."""

    value: float
    gradient: Floats
    information: Floats | None


class NodeTerms:
    """Each item's response probabilities and their log derivatives at each node.

    Attributes
    ----------
    right, wrong : (items, nodes)
        The probabilities.
    if_right, if_wrong : (kinds, items, nodes)
        The gradient of the log of each.
    """

    def __init__(self, curves: Floats, nodes: Floats, kinds: int) -> None:
        self.slope, intercept, self.guessing = curves[..., None]
        self.nodes, self.kinds = nodes, kinds
        odds_against = np.exp(-np.clip(self.slope * nodes + intercept, -35, 35))
        self.knows = 1 / (1 + odds_against)
        self.fails = odds_against * self.knows
        self.right = self.guessing + (1 - self.guessing) * self.knows
        self.wrong = (1 - self.guessing) * self.fails
        rise = self.wrong * self.knows / self.right
        fall = np.broadcast_to(-1 / (1 - self.guessing), rise.shape)
        self.if_right = np.array([rise * nodes, rise, self.fails / self.right][:kinds])
        self.if_wrong = np.array([-self.knows * nodes, -self.knows, fall][:kinds])

    def gradient(self, n_right: Floats, n_wrong: Floats) -> Floats:
        """Return the gradient (..., kinds, items) from counts (..., items, nodes)."""
        both = "kjq,...jq->...kj"
        return np.einsum(both, self.if_right, n_right) + np.einsum(both, self.if_wrong, n_wrong)

    def complete_information(self, n_right: Floats, n_wrong: Floats) -> Floats:
        """Return minus the Hessian if abilities were known, from counts (items, nodes)."""
        own = np.einsum("kjq,ljq->klj", self.if_right * n_right, self.if_right)
        own += np.einsum("kjq,ljq->klj", self.if_wrong * n_wrong, self.if_wrong)
        # What is left is the curve's own second derivative times the residual.
        residual = (n_right / self.right - n_wrong / self.wrong) * self.knows * self.fails
        design = np.array([self.nodes, np.ones_like(self.nodes)])
        bend = residual * (1 - self.guessing) * (self.fails - self.knows)
        own[:2, :2] -= (design[:, None] * design) @ bend.T
        if self.kinds == 3:
            cross = design @ residual.T
            own[:2, 2] += cross
            own[2, :2] += cross
        items = np.arange(own.shape[2])
        full = np.zeros((self.kinds, len(items)) * 2)
        full[:, items, :, items] = own.transpose(2, 0, 1)
        return full.reshape(self.kinds * len(items), -1)


def grid(step: float, reach: float) -> Floats:
    """Return evenly spaced nodes that cover `reach` SDs either side of zero."""
    half = int(np.ceil(reach / step))
    return step * np.arange(-half, half + 1)


def group_terms(patterns: Patterns, at: NodeTerms, detail: Detail = "gradient") -> GroupTerms:
    """Evaluate the weighted marginal log-likelihood.

    "exact" adds the observed information. "rough" adds a positive definite likeness of it that
    costs no work per person.
    """
    value, counts = 0.0, np.zeros((len(at.nodes), patterns.marks.shape[1]))
    at_node = np.zeros(len(at.nodes))
    for rows, marks, posterior, log_likelihood in posteriors(patterns, at):
        value += float(patterns.weights[rows] @ log_likelihood)
        at_node += posterior @ patterns.weights[rows]
        posterior *= patterns.weights[rows]
        counts += posterior @ marks
    n_right, n_wrong = _right_and_wrong(patterns, counts)
    gradient = at.gradient(n_right, n_wrong)
    if detail == "gradient":
        return GroupTerms(value, gradient, None)
    if detail == "rough":
        return GroupTerms(value, gradient, _rough_information(at, n_right + n_wrong, at_node))
    return GroupTerms(value, gradient, _observed_information(patterns, at))


def person_gradients(patterns: Patterns, at: NodeTerms) -> Iterator[tuple[slice, Floats]]:
    """Give runs of persons and their unweighted gradients (kinds, items, persons)."""
    for rows, marks, posterior, _ in posteriors(patterns, at):
        yield rows, _mean_gradients(patterns, at, marks, posterior)


def updated_terms(patterns: Patterns, at: NodeTerms, item: int, known: GroupTerms) -> GroupTerms:
    """Evaluate with the information's rows for one item exact, and the rest taken from `known`."""
    seen, n_items = patterns.seen_column, len(patterns.seen_column)
    by_mark = np.stack([at.if_right[:, item] - at.if_wrong[:, item], at.if_wrong[:, item]], axis=2)
    value, counts = 0.0, np.zeros((1 + at.kinds, len(at.nodes), patterns.marks.shape[1]))
    for rows, marks, posterior, log_likelihood in posteriors(patterns, at):
        value += float(patterns.weights[rows] @ log_likelihood)
        weighted, own_marks = posterior * patterns.weights[rows], marks.T[[item, seen[item]]]
        counts[0] += weighted @ marks
        for kind, coefficients in enumerate(by_mark, start=1):
            deviation = coefficients @ own_marks
            deviation -= (coefficients.T @ posterior * own_marks).sum(axis=0)
            deviation *= weighted
            counts[kind] += deviation @ marks
    n_right, n_wrong = _right_and_wrong(patterns, counts)
    gradient, *covariances = at.gradient(n_right, n_wrong)
    own = slice(item, None, n_items)
    new_rows = at.complete_information(n_right[0], n_wrong[0])[own]
    new_rows -= np.reshape(covariances, new_rows.shape)
    information = np.array(known.information)
    information[own], information[:, own] = new_rows, new_rows.T
    return GroupTerms(value, gradient, information)


def posteriors(
    patterns: Patterns, at: NodeTerms, size: int = _CACHED_PERSONS
) -> Iterator[tuple[slice, Floats, Floats, Floats]]:
    """Give runs of persons, their marks, posteriors (nodes, persons) and log-likelihoods."""
    log_wrong = np.log(at.wrong)
    table = np.zeros((patterns.marks.shape[1], len(at.nodes)))
    table[: len(log_wrong)] = np.log(at.right) - log_wrong
    np.add.at(table, patterns.seen_column, log_wrong)
    log_prior = special.log_softmax(-0.5 * at.nodes**2)[:, None]
    for start in range(0, len(patterns.marks), size):
        rows = slice(start, start + size)
        marks = patterns.marks[rows].astype(float)
        density = table.T @ marks.T
        density += log_prior
        log_peak = density.max(axis=0)
        density -= log_peak
        # The floor keeps out subnormal numbers, which slow a matrix product many times over.
        np.exp(np.maximum(density, -100, out=density), out=density)
        total = density.sum(axis=0)
        density *= 1 / total
        yield rows, marks, density, np.log(total) + log_peak


def _right_and_wrong(patterns: Patterns, counts: Floats) -> tuple[Floats, Floats]:
    """Turn counts (..., nodes, marks) into right and wrong answers (..., items, nodes)."""
    n_right = counts.mT[..., : len(patterns.seen_column), :]
    return n_right, counts.mT[..., patterns.seen_column, :] - n_right


def _mean_gradients(patterns: Patterns, at: NodeTerms, marks: Floats, posterior: Floats) -> Floats:
    gradients = (at.if_right - at.if_wrong) @ posterior
    gradients *= marks.T[: len(patterns.seen_column)]
    gradients += (at.if_wrong @ posterior) * marks.T[patterns.seen_column]
    return gradients


def _rough_information(at: NodeTerms, n_seen: Floats, at_node: Floats) -> Floats:
    """Treat each node's persons as if their abilities were estimated along with the items."""
    complete = at.complete_information(n_seen * at.right, n_seen * at.wrong)
    rise = at.slope * at.wrong * at.knows
    with_ability = n_seen * rise * (at.if_right - at.if_wrong)
    on_ability = (n_seen * rise**2 / (at.right * at.wrong)).sum(axis=0) + at_node
    lost = (with_ability / np.sqrt(on_ability + 1e-300)).reshape(len(complete), -1)
    return complete - lost @ lost.T


def _observed_information(patterns: Patterns, at: NodeTerms) -> Floats:
    """Louis's identity: the complete information less the posterior covariance of the gradient.

    A person's gradient at a node is linear in their marks, so its second moment needs only the
    marks' cross products at that node, among the few persons with mass there.
    """
    size = at.kinds * len(patterns.seen_column)
    information = np.zeros((size, size))
    counts = np.zeros((len(at.nodes), patterns.marks.shape[1]))
    for rows, marks, posterior, _ in posteriors(patterns, at, _STORED_PERSONS):
        posterior *= posterior > _NO_MASS
        posterior /= posterior.sum(axis=0)
        weights = patterns.weights[rows]
        for start in range(0, len(marks), _CACHED_PERSONS):
            run = slice(start, start + _CACHED_PERSONS)
            scaled = posterior[:, run] * np.sqrt(weights[run])
            means = _mean_gradients(patterns, at, marks[run], scaled).reshape(size, -1)
            information += means @ means.T
        weighted, nodes = posterior * weights, np.flatnonzero(posterior.any(axis=1))
        for start in range(0, len(nodes), _NODES_AT_ONCE):
            some = nodes[start : start + _NODES_AT_ONCE]
            crosses = np.array([_cross_products(marks, weighted[node]) for node in some])
            counts[some] += crosses.diagonal(axis1=1, axis2=2)
            information -= _second_moment(at, some, crosses, patterns.seen_column)
    return information + at.complete_information(*_right_and_wrong(patterns, counts))


def _cross_products(marks: Floats, weights: Floats) -> Floats:
    present = np.flatnonzero(weights)
    scaled = marks[present]
    scaled *= np.sqrt(weights[present])[:, None]
    return scaled.T @ scaled


def _second_moment(at: NodeTerms, nodes: Ints, crosses: Floats, seen: Ints) -> Floats:
    """Sum the gradient's outer products over some nodes, from the marks' (nodes, marks, marks)."""
    n_items, if_seen = len(seen), at.if_wrong[..., nodes]
    if_right = at.if_right[..., nodes] - if_seen
    half = np.empty((crosses.shape[1], len(nodes), at.kinds, n_items))
    for k, (node, cross) in enumerate(zip(half.swapaxes(0, 1), crosses, strict=True)):
        node[:] = cross[:, None, :n_items] * np.ascontiguousarray(if_right[..., k])
        node += cross.take(seen, axis=1)[:, None] * np.ascontiguousarray(if_seen[..., k])
    by_mark = half.reshape(len(half), len(nodes), -1)
    moment = (if_right.swapaxes(0, 1) @ by_mark[:n_items]).swapaxes(0, 1)
    for column in np.unique(seen):
        moment[:, seen == column] += if_seen[:, seen == column] @ by_mark[column]
    return moment.reshape(at.kinds * n_items, -1)
