"""Merge the sparse cells of one item's table, so that a chi-square distribution applies."""

from itertools import zip_longest
from typing import NamedTuple

from eirm.arrays import Floats

_IMPOSSIBLE = 1e-9


class Row(NamedTuple):
    """Observed and expected counts of neighbouring levels, by score or run of scores."""

    observed: list[float]
    expected: list[float]


def merged_rows(observed: Floats, expected: Floats, smallest: float) -> list[Row]:
    """Merge a (levels, categories) table until no expected count is below `smallest`.

    Empty levels go first. Levels at either end where some score is impossible join the next one.
    Within a level, a sparse score joins its smaller neighbour while more than two are left. Last,
    going up, a level that is still sparse joins the neighbour with fewer persons.
    """
    occupied, used = observed.any(axis=1), expected.sum(axis=0) > _IMPOSSIBLE
    observed, expected = observed[occupied][:, used], expected[occupied][:, used]
    rows = list(map(Row, observed.tolist(), expected.tolist()))
    if used.sum() > 2:
        while len(rows) > 1 and min(rows[0].expected) < _IMPOSSIBLE:
            _join(rows, 0)
        while len(rows) > 1 and min(rows[-1].expected) < _IMPOSSIBLE:
            _join(rows, len(rows) - 2)
        for row in rows:
            _merge_scores(row, smallest)
    at = 0
    while at < len(rows) and len(rows) > 1:
        if min(rows[at].expected) >= smallest:
            at += 1
            continue
        sizes = [sum(row.observed) for row in rows[max(at - 1, 0) : at + 2]]
        at -= at == len(rows) - 1 or (at > 0 and sizes[0] <= sizes[-1])
        _join(rows, at)
    return [row for row in rows if min(row.expected, default=0) >= smallest]


def _merge_scores(row: Row, smallest: float) -> None:
    expected = row.expected
    while len(expected) > 2 and min(expected) < smallest:
        at = expected.index(min(expected))
        at -= at == len(expected) - 1 or (at > 0 and expected[at - 1] <= expected[at + 1])
        for counts in row:
            counts[at : at + 2] = [counts[at] + counts[at + 1]]


def _join(rows: list[Row], at: int) -> None:
    """Replace the rows `at` and the next by their sum."""
    sums = (
        [a + b for a, b in zip_longest(upper, lower, fillvalue=0.0)]
        for upper, lower in zip(rows[at], rows[at + 1], strict=True)
    )
    rows[at : at + 2] = [Row(*sums)]
