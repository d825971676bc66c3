"""Estimates with intervals along an axis of names, the missing and infinite ones included."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from eirm.arrays import Bools, Floats
from eirm.plots.drawing.canvas import GREY, Entry, Properties, legend_symbol, size


def value_limits(table: pd.DataFrame, include: Sequence[float] = (0.0,)) -> tuple[float, float]:
    """Span every finite `estimate`, and the intervals unless they would flatten the rest."""
    points = np.append(table["estimate"].to_numpy(float), include)
    points = points[np.isfinite(points)]
    ends = table[["ci_low", "ci_high"]].to_numpy(float)
    widths = np.diff(ends[np.isfinite(ends).all(axis=1)])
    room = max(np.ptp(points) / 2, np.median(widths) if len(widths) else 0)
    seen = np.append(
        points, np.clip(ends[np.isfinite(ends)], min(points) - room, max(points) + room)
    )
    margin = 0.07 * (np.ptp(seen) or 10)
    return seen.min() - margin, seen.max() + margin


def dodge(k: int, n_series: int) -> float:
    """Return how far the k-th series stands from its name's tick."""
    return (k - (n_series - 1) / 2) * min(0.25, 0.75 / n_series)


def marker_size(ax: Axes, n_marks: int, vertical: bool) -> float:
    """Return the largest size, in points, at which neighbours can be told apart."""
    return float(np.clip(1.1 * 72 * size(ax)[0 if vertical else 1] / n_marks, 2.5, 6))


def draw_intervals(
    ax: Axes,
    at: Floats,
    table: pd.DataFrame,
    limits: tuple[float, float],
    *,
    vertical: bool,
    faint: bool = False,
    **properties: Any,
) -> None:
    """Draw `estimate`, `ci_low` and `ci_high` at positions `at`; `properties` are a marker's.

    An infinite estimate is an arrowhead at the edge, and a missing one a cross beside its name.
    """
    estimate, low, high = table[["estimate", "ci_low", "ci_high"]].to_numpy(float).T
    lines = ax.vlines if vertical else ax.hlines
    known = ~np.isnan(low) & ~np.isnan(high)
    width = min(1.3, properties["markersize"] / 4)
    low, high = (np.clip(ends[known], *limits) for ends in (low, high))
    lines(
        at[known],
        low,
        high,
        color=properties["color"],
        linewidth=width,
        alpha=0.45 if faint else 0.9,
    )

    def mark(rows: Bools, values: Floats | float, **changes: Any) -> None:
        if rows.any():
            pair = at[rows], np.broadcast_to(values, at.shape)[rows]
            plain: Properties = {"linestyle": "", "markeredgewidth": min(1, width), "zorder": 3}
            ax.plot(*(pair if vertical else pair[::-1]), **(plain | properties | changes))

    mark(np.isfinite(estimate), estimate)
    bottom, top = np.array(limits) + 0.025 * np.diff(limits) * [1, -1]
    large = max(6, properties["markersize"])
    mark(estimate == -np.inf, bottom, marker="v" if vertical else "<", markersize=large)
    mark(estimate == np.inf, top, marker="^" if vertical else ">", markersize=large)
    # Away from zero, where a cross could be read as an estimate of no effect.
    mark(np.isnan(estimate), bottom, marker="x", markeredgewidth=1, markersize=5)


def exceptions(table: pd.DataFrame, vertical: bool) -> list[Entry]:
    """Return the legend's entries for infinite and missing estimates, if there are any."""
    estimate = table["estimate"].to_numpy(float)
    kinds = (
        (estimate == np.inf, "^" if vertical else ">", "plus infinity"),
        (estimate == -np.inf, "v" if vertical else "<", "minus infinity"),
        (np.isnan(estimate), "x", "no estimate"),
    )
    return [(legend_symbol(GREY, marker), name) for rows, marker, name in kinds if rows.any()]
