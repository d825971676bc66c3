"""One analysis against another: method against method."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from eirm.arrays import Bools
from eirm.differential import DIFResult
from eirm.differential.results.sizes import with_cuts
from eirm.errors import OptionError, listing
from eirm.plots import canvas, grading
from eirm.plots.canvas import BLUE, GREEN, GREY, ORANGE, RED, Entry, key


def agreement(
    result: DIFResult,
    ax: Axes | None = None,
    *,
    methods: list[str] | None = None,
    focal: Any = None,
) -> Axes:
    """Plot one method's estimates against another's, naming what they flag where there is room.

    Parameters
    ----------
    result
        Of `eirm.dif` or `eirm.dbf`, with two methods or more.
    methods
        The two for the horizontal and vertical axes; by default the first two.
    focal
        One focal group or a list; all by default.

    Examples
    --------
    >>> import eirm
    >>> exam = eirm.simulate(1500, 20, dif={"item04": -0.8}, seed=1)
    >>> found = eirm.dif(exam, "group", reference="reference", method=["mh", "sibtest"])
    >>> ax = eirm.plots.agreement(found)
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
    both["name"] = [canvas.shortened(name, 20) for name in both[result.kind]]
    if both["focal"].nunique() > 1:
        both["name"] += [f", {canvas.shortened(name, 12)}" for name in both["focal"]]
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


def _guides(table: pd.DataFrame, line: Any) -> list[Entry]:
    """Mark zero, and where grade B begins if that is the same for all rows."""
    line(0, color=GREY, linewidth=0.8)
    if table["b"].nunique() != 1 or table["b"].isna().any():
        return []
    for sign in (-1, 1):
        line(sign * table["b"].iloc[0], color=ORANGE, linestyle=":", linewidth=1)
    return [(key(ORANGE, "", ":"), "size of B")]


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
        look: dict[str, Any] = {"markerfacecolor": face, "markersize": size}
        ax.plot(both["estimate_x"][rows], both["estimate_y"][rows], marker, color=color, **look)
        entries.insert(0, (key(color, marker, **look), f"{name} ({rows.sum()})"))
    _name_points(ax, both, (first | second).to_numpy())
    return entries


def _name_points(ax: Axes, both: pd.DataFrame, flagged: Bools) -> None:
    """Name the flagged points from the outermost inward, on a side where nothing is covered."""
    ax.autoscale_view()
    data = both[["estimate_x", "estimate_y"]].to_numpy(float)
    places = ax.transData.transform(data) * 72 / ax.figure.dpi
    taken = np.column_stack([places, np.full(len(places), 4)])  # x, y and width, in points
    left, right = ax.bbox.intervalx * 72 / ax.figure.dpi
    for k in sorted(np.flatnonzero(flagged), key=lambda k: -abs(data[k, 0])):
        name, (x, y) = both["name"].iloc[k], places[k]
        width = 5.0 * len(name)
        for side in (-1, 1) if data[k, 0] > 0 else (1, -1):
            middle = x + side * (6 + width / 2)
            gaps = np.abs(taken[:, :2] - (middle, y))
            covers = (gaps[:, 0] < (width + taken[:, 2]) / 2) & (gaps[:, 1] < 8)
            if not covers.any() and left < middle + side * width / 2 < right:
                taken = np.vstack([taken, (middle, y, width)])
                look: dict[str, Any] = {"ha": "left" if side > 0 else "right", "va": "center"}
                place = tuple(data[k]), (6 * side, 0), "data", "offset points"
                ax.annotate(canvas.literal(name), *place, fontsize=8, **look)
                break
