"""Put every item's scores on the scale that the DIF methods assume.

Only the differences between an item's scores carry information. An item scored 1 to 5 is thus
analysed as 0 to 4, and one scored 0 or 2 as a right-or-wrong item whose step is worth two points.
A response that was not reached says nothing about the item or about ability, so it is missing.
"""

from collections.abc import Iterator

import numpy as np

from eirm.arrays import Bools, Ints
from eirm.numerics.cells import blocks
from eirm.responses import Responses, State

_BLOCK_CELLS = 1 << 18
#: Blanks at the end of a test are not reached if omitting them all has less than this chance.
_UNLIKELY_OMITS = 0.01


def person_blocks(n_persons: int, n_columns: int, least: int = 256) -> Iterator[slice]:
    """Cut persons into runs, of at least `least`, whose floating-point copy stays in cache."""
    step = max(least, _BLOCK_CELLS // n_columns)
    return (slice(start, start + step) for start in range(0, n_persons, step))


def in_steps(responses: Responses) -> tuple[Responses, Ints]:
    """Return the responses scored 0, 1, ... and the points of each item's step, (items,).

    The responses are the same object if nothing had to change.

    >>> steps, points = in_steps(Responses.from_wide([[1, 0, 0], [2, 2, 1], [3, 2, 1]]))
    >>> steps.scores.T.tolist(), points.tolist()
    ([[0, 1, 2], [0, 1, 1], [0, 1, 1]], [1, 2, 1])
    """
    responses = _without_not_reached(responses)
    lowest, step = np.zeros(responses.n_items, dtype=int), np.ones(responses.n_items, dtype=int)
    polytomous = np.flatnonzero(responses.max_scores > 1)
    if not len(polytomous):
        return responses, step
    for item, occurs in zip(polytomous, _occurring_scores(responses, polytomous), strict=True):
        scores = np.flatnonzero(occurs)
        if len(scores) > 1:
            lowest[item], step[item] = scores[0], np.gcd.reduce(np.diff(scores))
    if lowest.any() or (step > 1).any():
        responses = responses.with_rescaled_scores(lowest, step)
    return responses, step


def _without_not_reached(responses: Responses) -> Responses:
    if responses.policy["not_reached"] == "missing" or not responses.has_state(State.NOT_REACHED):
        return responses
    if responses.not_reached_inferred:
        out_of_time = _ran_out_of_time(responses)
        if not out_of_time.any():
            return responses
        responses = responses.with_endings_omitted(~out_of_time)
    return responses.with_policy(not_reached="missing")


def _ran_out_of_time(responses: Responses) -> Bools:
    """Mark the persons whose final blanks are too many to be omits like their earlier ones.

    Leaving out true omits would spare the last items their wrong answers, and favour the group
    that omits more. A single final blank is always an omit.
    """
    states, scores = responses.stored_states, responses.stored_scores
    n_final = (states == int(State.NOT_REACHED)).sum(axis=1)
    n_omitted = (states == int(State.OMITTED)).sum(axis=1)
    n_wrong = ((states == int(State.ANSWERED)) & (scores == 0)).sum(axis=1)
    # The chance of omitting an item that one cannot do, with everybody's as one prior observation.
    overall_rate = n_omitted.sum() / max(n_omitted.sum() + n_wrong.sum(), 1)
    rate = (n_omitted + overall_rate) / (n_omitted + n_wrong + 1)
    return (n_final > 1) & (rate**n_final < _UNLIKELY_OMITS)


def _occurring_scores(responses: Responses, items: Ints) -> Bools:
    """Mark the scores that occur, (chosen items, scores), until 0 and 1 are seen on every item."""
    occurs = np.zeros((len(items), int(responses.max_scores.max()) + 1), dtype=bool)
    for _, whole in blocks(responses.stored_scores):
        block = whole.take(items, axis=1)
        for score in range(occurs.shape[1]):
            occurs[:, score] |= (block == score).any(axis=0)
        if occurs[:, :2].all():
            break
    return occurs
