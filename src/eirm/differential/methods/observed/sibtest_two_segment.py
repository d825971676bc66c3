"""SIBTEST's true scores by Jiang and Stout's (1998) two-segment regression.

With guessing, the regression of true score on observed score is nearly flat around the chance
score and steeper above it, so one straight line corrects too little or too much.
"""

import numpy as np

from eirm.arrays import Bools, Floats, Ints
from eirm.differential.methods.observed.matching import GroupPair
from eirm.differential.methods.observed.strata import StratumTables, ratio
from eirm.differential.methods.observed.tabulation import WholeRows

_FEWEST_UPPER_LEVELS = 9
_THIN_LEVEL = 5


def two_segment_true_scores(
    tables: StratumTables, pair: GroupPair, linear: Floats, guessing: float
) -> Floats:
    """Return each group's true score at each level, (2, booklets, levels, studied).

    The `linear` estimates stay where the matching score is not a sum of right-or-wrong items
    that all of a booklet's persons answered.
    """
    true, columns = linear.copy(), tables.columns
    responses, n_items = tables.study.responses, len(columns.anchor)
    studied = [columns.items] if columns.is_bundle else np.arange(n_items)[columns.items]
    n_regular = len(columns.presented) - int(pair.irregular.any())
    if tables.scores[1] != 1:  # bands of a very long test
        return true
    for booklet in range(n_regular):
        in_booklet = pair.booklet == booklet
        rows, side = pair.rows[in_booklet], pair.side[in_booklet]
        for column in np.flatnonzero(tables.shared[booklet].any(axis=0)):
            matching = columns.anchor & (columns.presented[booklet] > 0)
            matching[studied[column]] = False
            if responses.max_scores[matching].max() > 1:
                continue
            scores = responses.stored_scores[np.ix_(rows, matching)]
            wrong, right = _counts_by_level(scores, side, tables.study.weights, rows)
            levels = slice(0, right.shape[1])
            true[:, booklet, levels, column] = _smoothed(
                wrong,
                right,
                tables.persons[:, booklet, levels, column] >= _THIN_LEVEL,
                linear[:, booklet, levels, column],
                guessing,
            )
    return true


def empirical_true_scores(wrong: Floats, right: Floats) -> Floats:
    """Estimate the mean true score at each level from counts (..., levels, items).

    A person's chance on an item is taken to be the share right among those with the same score on
    the other items. At level k, that rest score is k after a wrong answer and k - 1 after a right.
    """
    right_by_rest = np.roll(right, -1, axis=-2)
    chance = ratio(right_by_rest, right_by_rest + wrong)
    expected = wrong * chance + right * np.roll(chance, 1, axis=-2)
    return ratio(expected, wrong + right).sum(axis=-1)


def _counts_by_level(scores: Ints, side: Ints, weights: Floats | None, rows: Ints) -> Floats:
    """Count wrong and right answers by the sum of `scores`, (2, groups, levels, items)."""
    n_persons, n_items = scores.shape
    stratum = side * (n_items + 1) + scores.sum(axis=1)
    persons = WholeRows(
        np.arange(n_persons), stratum, (2, 1, n_items + 1), scores.__getitem__, n_items, True
    )
    return persons.count(2, None if weights is None else weights[rows])[:, :, 0]


def _smoothed(
    wrong: Floats, right: Floats, filled: Bools, linear: Floats, guessing: float
) -> Floats:
    """Fit the two lines in each group, (2, levels). A segment with thin levels keeps `linear`."""
    sizes, n_items = (wrong + right)[..., 0], right.shape[-1]
    level, chance = np.arange(n_items + 1), guessing * n_items
    proportions = ratio(right.sum(axis=1), sizes.sum(axis=1, keepdims=True))
    error_sd = np.sqrt((proportions * (1 - proportions)).sum(axis=1).max())
    knot = int(chance + 2 * error_sd) + 1
    upper = (level >= knot) & (level < n_items)
    lower = (level > round(chance)) & (level <= knot + 1)
    if upper.sum() < _FEWEST_UPPER_LEVELS or not _mostly(filled, upper):
        return linear
    empirical = empirical_true_scores(wrong, right)
    above = _weighted_line(level, empirical, sizes * upper)
    below = linear
    if _mostly(filled, lower):
        upper_gaps = (above[0] - above[1])[[knot, n_items]]
        below = _lower_lines(level, empirical, sizes * lower, upper_gaps)
    # The lines need not cross at the knot, so three steps join them.
    joined = np.where(level < knot, below, above)
    joined[:, knot] = (2 * joined[:, knot - 1] + joined[:, knot + 2]) / 3
    joined[:, knot + 1] = (joined[:, knot - 1] + 2 * joined[:, knot + 2]) / 3
    # A flat or falling true score would turn the correction's slopes upside down.
    return joined if (np.diff(joined) > 0).all() else np.where(level < knot, linear, above)


def _lower_lines(level: Ints, empirical: Floats, sizes: Floats, upper_gaps: Floats) -> Floats:
    """Fit the lower segment, where the stronger group has few persons.

    The smaller group's points are first held at a distance from the larger group's line that lies
    between the `upper_gaps`, reference minus focal at the ends of the upper segment.
    """
    larger = sizes.sum(axis=1).argmax()
    line = _weighted_line(level, empirical, sizes)[larger]
    lowest, highest = np.sort(upper_gaps if larger == 1 else -upper_gaps)
    bounded = empirical.copy()
    bounded[1 - larger] = np.clip(empirical[1 - larger], line + lowest, line + highest)
    return _weighted_line(level, bounded, sizes)


def _mostly(filled: Bools, segment: Bools) -> bool:
    """Whether half of a segment's levels, and at least two, are `filled` in each group."""
    return bool(filled[:, segment].sum(axis=1).min() >= max(segment.sum() / 2, 2))


def _weighted_line(x: Ints, y: Floats, weights: Floats) -> Floats:
    """Return the fitted values of each row's weighted least-squares line."""
    weights = weights / weights.sum(axis=1, keepdims=True)
    centred = x - weights @ x[:, None]
    slope = (weights * centred * y).sum(axis=1) / (weights * centred**2).sum(axis=1)
    return (weights * y).sum(axis=1, keepdims=True) + slope[:, None] * centred
