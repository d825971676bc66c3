"""Classical statistics of one set of persons, from sums over each item's respondents."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from eirm.arrays import Floats, Ints, Numbers
from eirm.numerics.cells import Cells, SparseCells, blocks, person_sums, subset

_BLOCK = 2**16


class PersonTotals(NamedTuple):
    """Each person's points, possible points and number of responses, all (persons,)."""

    points: Ints
    possible: Ints
    responses: Ints

    def rest(self, score: int, max_score: int) -> Floats:
        """Return 1, r and r^2 (persons, 3), r being the share of points on the other items.

        All three are 0 for a person with no other item.
        """
        other = self.possible > max_score
        share = other * (self.points - score) / np.maximum(self.possible - max_score, 1)
        return np.column_stack([other, share, share**2])


def person_totals(scores: Cells, max_scores: Ints) -> PersonTotals:
    """Total each row of (persons, items) scores, where -1 is no response."""
    answered = scores >= 0
    if answered.all():
        possible, responses = (np.full(len(scores), x) for x in (max_scores.sum(), len(max_scores)))
        return PersonTotals(scores.sum(axis=1), possible, responses)
    possible = person_sums(answered, max_scores.astype(np.int32))
    return PersonTotals(np.maximum(scores, 0).sum(axis=1), possible, answered.sum(axis=1))


def count_marked(marks: Cells) -> Ints:
    """Count each item's marked persons; summing bytes is several times as quick as booleans."""
    if isinstance(marks, SparseCells):
        return marks.sum(axis=0)
    return marks.view(np.uint8).sum(axis=0, dtype=np.uint32).astype(int)


def sum_marked(marks: Cells, values: Floats) -> Floats:
    """Sum `values` (persons, columns) over each item's marked persons, into (columns, items)."""
    sums = np.zeros((values.shape[1], marks.shape[1]))
    for persons, block in blocks(marks, max(_BLOCK, 256 * marks.shape[1])):
        sums += values[persons].T @ block.astype(float)
    return sums


def ratio(numerator: Numbers, denominator: Numbers | float) -> Floats:
    """Divide, with NaN where the denominator is not positive."""
    return numerator / np.where(np.greater(denominator, 1e-9), denominator, np.nan)


def correlate(x: Numbers, sums: Floats) -> Floats:
    """Correlate x with y, from the sums of 1, y and y^2 (3, levels, items) at each level of x."""
    n, y, yy = sums.sum(axis=1)
    dx = x - ratio((x * sums[0]).sum(axis=0), n)
    spread = np.maximum(yy - ratio(y**2, n), 0)
    spread[spread < 1e-10 * yy] = 0
    return ratio((dx * sums[1]).sum(axis=0), np.sqrt((dx**2 * sums[0]).sum(axis=0) * spread))


def describe(
    scores: Cells, max_scores: Ints, length: float
) -> tuple[dict[str, float], dict[str, Floats]]:
    """Return the statistics of the test and of each item, for persons who all have a response.

    A person's total is their share of their possible points, times `length`.
    """
    totals = person_totals(scores, max_scores)
    total = totals.points * (length / np.maximum(totals.possible, 1))
    levels = np.arange(int(max_scores.max()) + 1)[:, None]
    counts = np.array([count_marked(scores == k) for k in range(len(levels))])
    n = counts.sum(axis=0)
    mean = ratio((levels * counts).sum(axis=0), n)
    deviation = levels - np.nan_to_num(mean)
    summed_deviation = totals.points - person_sums(scores >= 0, np.nan_to_num(mean))

    common = np.column_stack(
        [np.ones(len(total)), total, total**2, summed_deviation, totals.responses]
    )
    sums = np.zeros((8, *counts.shape))
    for top in np.unique(max_scores).tolist():
        items = max_scores == top
        part = subset(scores, None, None if items.all() else np.flatnonzero(items))
        for k in range(top + 1):
            sums[:, k, items] = sum_marked(part == k, np.hstack([common, totals.rest(k, top)]))

    with_total, with_deviation, with_responses, with_rest = sums[:3], sums[3], sums[4], sums[5:]
    squares = (deviation**2 * counts).sum(axis=0)
    ordered_pairs = totals.responses @ (totals.responses - 1)
    of_test = np.array([squares.sum(), summed_deviation @ summed_deviation, n.sum(), ordered_pairs])
    # What each item adds to those four sums, so that alpha without it needs no new pass.
    of_item = np.array(
        [
            squares,
            2 * (deviation * with_deviation).sum(axis=0) - squares,
            n,
            2 * (with_responses.sum(axis=0) - n),
        ]
    )
    columns = {
        "n": n,
        "mean": mean,
        "sd": np.sqrt(ratio(squares, n - 1)),
        "difficulty": ratio(mean, max_scores),
        "item_total": correlate(levels, with_total),
        "item_rest": correlate(levels, with_rest),
        "alpha_if_deleted": _alpha(of_test[:, None] - of_item, len(total)),
    }
    return _test_row(pd.Series(total), columns, float(_alpha(of_test, len(total)))), columns


def _alpha(sums: Floats, n_persons: int) -> Floats:
    """Return k c / (v + (k - 1) c), from the mean variance v, covariance c and test length k.

    `sums` holds the squares of the responses' deviations from their items' means, the squares of
    each person's summed deviations, and the numbers of responses and of a person's ordered pairs.
    """
    squares, summed_squares, responses, pairs = sums
    variance, covariance = ratio(squares, responses), ratio(summed_squares - squares, pairs)
    length = responses / n_persons
    return ratio(length * covariance, variance + (length - 1) * covariance)


def _test_row(total: pd.Series, items: dict[str, Floats], alpha: float) -> dict[str, float]:
    n, sd = len(total), total.std()
    length = items["n"].sum() / n
    low, high = 1 - (1 - alpha) * special.fdtri(n - 1, (n - 1) * (length - 1), [0.975, 0.025])
    row = {"n": n, "n_items": int((items["n"] > 0).sum()), "mean": total.mean(), "sd": sd}
    row["skewness"] = total.skew() if sd > 1e-9 else np.nan
    row["kurtosis"] = total.kurt() if sd > 1e-9 else np.nan
    for name in ("difficulty", "item_total", "item_rest"):
        known = items[name][np.isfinite(items[name])]
        row[f"{name}_mean"] = known.mean() if len(known) else np.nan
        row[f"{name}_sd"] = known.std(ddof=1) if len(known) > 1 else np.nan
    sem = sd * np.sqrt(max(1 - alpha, 0)) if np.isfinite(alpha) else np.nan
    return row | {"alpha": alpha, "alpha_low": low, "alpha_high": high, "sem": sem}
