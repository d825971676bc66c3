"""One analysis against another: method against method."""

from collections.abc import Callable, Hashable

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from eirm.arrays import Bools
from eirm.differential import DIFResult
from eirm.differential.results.sizes import with_cuts
from eirm.errors import OptionError, listing
from eirm.plots.differential import grading
from eirm.plots.drawing import canvas
from eirm.plots.drawing.canvas import (
    BLUE,
    GREEN,
    GREY,
    ORANGE,
    RED,
    Entry,
    Properties,
    legend_symbol,
)

_LINE_POINTS = 9


def agreement(
    result: DIFResult,
    ax: Axes | None = None,
    *,
    methods: list[str] | None = None,
    focal: Hashable | list[Hashable] | None = None,
) -> Axes:
    """Plot one method's estimates against another's, naming what they flag.

    Parameters
    ----------
    result
        Of `eirm.dif` or `eirm.dbf`, with two methods or more.
    ax
        Where to draw; by default on a new figure.
    methods
        The two for the horizontal and vertical axes; by default the first two.
    focal
        One focal group or a list; all by default.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import eirm
    >>> exam = eirm.simulate(1500, 20, dif={"item04": -0.8}, seed=1)
    >>> result = eirm.dif(exam, "group", reference="reference", method=["mh", "sibtest"])
    >>> ax = eirm.plots.agreement(result)
    """
    canvas.expect(result, DIFResult, "eirm.dif or eirm.dbf")
    pair = result.methods[:2] if methods is None else methods
    if isinstance(pair, str) or len(set(pair)) != 2 or len(pair) != 2:
        raise OptionError(
            f"This plot needs two methods, and the result has {listing(result.methods)}. Run the "
            'analysis with, say, method=["eirm", "sibtest"], and pick two with methods=.'
        )
    x, y = (with_cuts(result, grading.chosen_rows(result, m, focal)) for m in pair)
    both = x.merge(y, on=[result.kind, "focal"])
    both["name"] = canvas.shortened_apart(both[result.kind], 20)
    if both["focal"].nunique() > 1:
        both["name"] += [f", {name}" for name in canvas.shortened_apart(both["focal"], 12)]
    finite = np.isfinite(both[["estimate_x", "estimate_y"]].to_numpy(float)).all(axis=1)
    ax = canvas.axes(ax, 5.8, 5)
    guides = _guides(x, ax.axvline) + _guides(y, ax.axhline)
    ax.margins(0.12)
    entries = _points(ax, both[finite], pair) + guides[:1]
    canvas.note_left_out(ax, both["name"][~finite].tolist())
    ends = "  |  ".join(grading.directions(result, x))
    across, up = (f"{name}, in {result.runs[name].method.unit}" for name in pair)
    canvas.label(ax, f"{across}\n{ends}", up)
    canvas.legend(ax, entries)
    return ax


def _guides(table: pd.DataFrame, line: Callable[..., object]) -> list[Entry]:
    """Mark zero, and where grade B begins if that is the same for all rows."""
    line(0, color=GREY, linewidth=0.8)
    if table["b"].nunique() != 1 or table["b"].isna().any():
        return []
    for sign in (-1, 1):
        line(sign * table["b"].iloc[0], color=ORANGE, linestyle=":", linewidth=1)
    return [(legend_symbol(ORANGE, "", ":"), "size of B")]


def _points(ax: Axes, both: pd.DataFrame, pair: list[str]) -> list[Entry]:
    first, second = (both[f"grade_{side}"].isin(["B", "C"]) for side in "xy")
    kinds = (
        ("flagged by both", first & second, RED, "D", RED),
        (f"{pair[0]} only", first & ~second, BLUE, "s", BLUE),
        (f"{pair[1]} only", ~first & second, GREEN, "P", GREEN),
        ("neither", ~first & ~second, GREY, "o", "white"),
    )
    entries: list[Entry] = []
    for name, rows, color, marker, face in reversed(kinds):
        size = 4 if face == "white" else 6
        properties: Properties = {"markerfacecolor": face, "markersize": size}
        ax.plot(
            both["estimate_x"][rows], both["estimate_y"][rows], marker, color=color, **properties
        )
        entries.insert(0, (legend_symbol(color, marker, **properties), f"{name} ({rows.sum()})"))
    _name_points(ax, both, (first | second).to_numpy())
    return entries


def _name_points(ax: Axes, both: pd.DataFrame, flagged: Bools) -> None:
    """Name the flagged points from the outermost inward, each at the nearest free place."""
    ax.autoscale_view()
    data = both[["estimate_x", "estimate_y"]].to_numpy(float)
    to_points = 72 / ax.figure.dpi
    places = ax.transData.transform(data) * to_points
    (left, bottom), (right, top) = ax.bbox.get_points() * to_points
    taken = np.column_stack([places, np.full(len(places), 4)])  # x, y and width
    rises = _LINE_POINTS * np.array(sorted(range(-30, 31), key=abs))
    sides, rises = np.tile([1, -1], len(rises)), np.repeat(rises, 2)
    for k in sorted(np.flatnonzero(flagged), key=lambda k: -abs(data[k, 0])):
        name = both["name"].iloc[k]
        width = 5.0 * len(name)
        x, y = places[k, 0] + sides * (8 + width / 2), places[k, 1] + rises
        beside = np.abs(x[:, None] - taken[:, 0]) < (width + taken[:, 2]) / 2
        level = np.abs(y[:, None] - taken[:, 1]) < _LINE_POINTS - 1
        inside = (left < x - width / 2) & (x + width / 2 < right) & (bottom < y) & (y < top)
        best = np.argmax(inside & ~(beside & level).any(axis=1))
        taken = np.vstack([taken, (x[best], y[best], width)])
        leader = {"arrowstyle": "-", "color": GREY, "linewidth": 0.5, "shrinkA": 0}
        ax.annotate(
            canvas.literal(name),
            tuple(data[k]),
            xytext=(8 * sides[best], rises[best]),
            textcoords="offset points",
            ha="left" if sides[best] > 0 else "right",
            va="center",
            fontsize=8,
            arrowprops=leader | {"relpos": (0 if sides[best] > 0 else 1, 0.5)},
        )
