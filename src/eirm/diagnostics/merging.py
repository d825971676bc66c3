"""Merge the sparse cells of many tables, so that a chi-square distribution applies to each."""

import numpy as np

from eirm.arrays import Bools, Floats, Ints, sum_by

_IMPOSSIBLE = 1e-9


def merge_sparse(observed: Floats, expected: Floats, smallest: float) -> tuple[Floats, Floats]:
    """Merge tables (tables, levels, scores) until no expected count is below `smallest`.

    Levels at either end where some score is impossible join the next one. Within a level, a sparse
    score joins its smaller neighbour while more than two are left. Last, going up, a level that is
    still sparse joins the neighbour with fewer persons. The shape is kept: cells that were merged
    away, or stay sparse with nothing left to join, are zero.
    """
    counts = np.stack([observed, expected], axis=-1)
    used = expected.sum(axis=1) > _IMPOSSIBLE
    if used.shape[1] > 2:
        counts = _join_ends(counts, used)
        rows = counts.reshape(-1, *counts.shape[2:])
        _merge_scores(rows, np.repeat(used, counts.shape[1], axis=0), smallest)
    # A sparse level has two scores by now, so the first two columns tell which levels are.
    sizes = np.einsum("tls->tl", counts[..., 0])
    columns = (x.tolist() for x in (sizes, counts[..., 0, 1], counts[..., 1, 1]))
    labels = [_level_labels(n, a, b, smallest) for n, a, b in zip(*columns, strict=True)]
    counts = _add_levels(counts, np.array(labels))
    counts *= (np.minimum(counts[..., 0, 1], counts[..., 1, 1]) >= smallest)[..., None, None]
    return counts[..., 0], counts[..., 1]


def _join_ends(counts: Floats, used: Bools) -> Floats:
    all_possible: Bools = np.all((counts[..., 1] > _IMPOSSIBLE) | ~used[:, None], axis=2)
    levels = np.arange(all_possible.shape[1])
    first, last = all_possible.argmax(axis=1), levels[-1] - all_possible[:, ::-1].argmax(axis=1)
    return _add_levels(counts, np.clip(levels, first[:, None], last[:, None]))


def _merge_scores(rows: Floats, used: Bools, smallest: float) -> None:
    """Merge within each row (rows, scores, 2) in place, moving what is left to the front."""
    scores, width = np.arange(used.shape[1]), used.sum(axis=1)
    if (used[:, 1:] > used[:, :-1]).any():
        rows[:] = np.take_along_axis(rows, np.argsort(~used, kind="stable")[..., None], axis=1)
    active = np.flatnonzero(rows[..., 0].any(axis=1) & (width > 2))
    while active.size:
        expected = np.where(scores < width[active, None], rows[active, :, 1], np.inf)
        sparse = expected.min(axis=1) < smallest
        active, expected = active[sparse], expected[sparse]
        at, row = expected.argmin(axis=1), np.arange(len(active))
        padded = np.pad(expected, ((0, 0), (1, 1)), constant_values=np.inf)
        joins_lower = padded[row, at] <= padded[row, at + 2]
        at -= joins_lower  # now the lower of the two scores that merge
        rows[active] = _add_levels(rows[active], scores - (scores > at[:, None]))
        width[active] -= 1
        active = active[width[active] > 2]


def _level_labels(
    sizes: list[float], first: list[float], second: list[float], smallest: float
) -> list[int]:
    """Number the merged level that each level goes to, from its size and two expected counts."""
    occupied = [level for level, size in enumerate(sizes) if size > 0]
    following = [*(sizes[level] for level in occupied[1:]), np.inf]
    labels, label, start = [0] * len(sizes), 0, 0
    previous_size = size = expected_first = expected_second = 0.0
    for level, next_size in zip(occupied, following, strict=False):
        size += sizes[level]
        expected_first += first[level]
        expected_second += second[level]
        labels[level] = label
        if expected_first >= smallest and expected_second >= smallest:
            label, previous_size = label + 1, size
        elif label and previous_size <= next_size:
            labels[start : level + 1] = [label - 1] * (level + 1 - start)
            previous_size += size
        else:
            continue
        start, size, expected_first, expected_second = level + 1, 0.0, 0.0, 0.0
    return labels


def _add_levels(counts: Floats, labels: Ints) -> Floats:
    """Move each entry of the first two axes to the place along the second that `labels` gives."""
    n_tables, n_levels = labels.shape
    width = int(np.prod(counts.shape[2:]))
    rows = (labels + n_levels * np.arange(n_tables)[:, None]).reshape(-1, 1)
    cells = (rows * width + np.arange(width)).ravel()
    return sum_by(cells, counts.ravel(), counts.size).reshape(counts.shape)
