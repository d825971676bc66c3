"""The pieces that the families' fast `at_nodes` share. Shapes are those of `at_nodes`."""

from collections.abc import Callable

import numpy as np

from eirm.arrays import Floats
from eirm.families.links import LARGEST_EXPONENT

_ENTRIES_IN_CACHE = 4_000


def factorable(base: Floats, shift: Floats, steps: int = 1) -> bool:
    """Tell whether exp(base) * exp(shift) can be multiplied over `steps` without overflow."""
    return steps * (base.max(initial=0.0) + shift.max(initial=0.0)) < LARGEST_EXPONENT


def linear_term(base: Floats, shift: Floats, y: Floats) -> Floats:
    """Return y * (base + shift) summed over steps and rows, (nodes, persons)."""
    fixed = np.einsum("sr...,sr...->...", y, base)
    if len(shift) == 1:
        return fixed + y.sum(axis=(0, 1)) * shift[0]
    return fixed + np.einsum("r...,r...->...", y.sum(axis=0), shift)


def is_single(trials: Floats) -> bool:
    """Tell whether every row is one response or padding."""
    return bool((trials * trials == trials).all())


def log_product(factors: Floats, powers: Floats | None) -> Floats:
    """Return the logarithm of the product over rows of `factors` (each 1 or more) to `powers`."""
    if powers is not None:
        return np.einsum("r...,r...->...", np.log(factors), powers)
    with np.errstate(over="ignore"):
        product = factors.prod(axis=0)
    return np.log(product) if product.max(initial=1.0) < np.inf else np.log(factors).sum(axis=0)


def logit(
    base: Floats, shift: Floats, y: Floats, trials: Floats, score: Floats, weight: Floats
) -> Floats:
    """Return the summed log-likelihood of one logit step; fill in its `score` and `weight`."""
    single = is_single(trials)
    moved = np.exp(shift, out=score if shift.shape == score.shape else None)
    odds = np.multiply(np.exp(base[0]) * (trials > 0), moved, out=score)
    total = np.add(odds, 1.0, out=weight)
    loglik = linear_term(base, shift, y) - log_product(total, None if single else trials)
    failure = np.divide(1.0, total, out=weight)
    expected = np.multiply(odds, failure, out=score)
    if not single:
        expected *= trials
    weight *= expected
    np.subtract(y[0], expected, out=score)
    return loglik


def outputs(base: Floats, shift: Floats, *others: Floats) -> tuple[Floats, Floats]:
    """Return room for score and information, with nodes and persons in the order of `shift`."""
    shape = len(base) + 1, *np.broadcast(base, shift, *others).shape
    room = np.empty(shape)
    if _has_nodes_adjacent(shift):
        room = room.reshape(room.mT.shape).mT
    return room[0], room[1:]


def _has_nodes_adjacent(shift: Floats) -> bool:
    return shift.strides[-2] < shift.strides[-1]


def in_pieces(
    evaluate: Callable[[Floats, Floats, Floats], tuple[Floats, Floats, Floats]],
    base: Floats,
    shift: Floats,
    y: Floats,
    trials: Floats,
) -> tuple[Floats, Floats, Floats]:
    """Apply `evaluate` to (eta, y, trials) a node at a time, so its many arrays stay in cache.

    It returns each row's log-likelihood, score and information.
    """
    score, information = outputs(base, shift, y, trials)
    loglik = np.empty(score.shape[2:])
    count = 1 + _ENTRIES_IN_CACHE * len(loglik) // max(score.size, 1)
    for start in range(0, len(loglik), count):
        some = slice(start, start + count)
        rows, score[:, :, some], information[:, :, :, some] = evaluate(
            base + shift[:, some], y, trials
        )
        loglik[some] = rows.sum(axis=0)
    return loglik, score, information
