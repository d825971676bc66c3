"""DIF against difficulty."""

from collections.abc import Hashable

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from eirm.differential.difficulty import ALL_ITEMS, DifficultyDIF
from eirm.plots.differential.grading import pick
from eirm.plots.drawing import canvas
from eirm.plots.drawing.canvas import GREY, PALE, Entry, Properties, legend_symbol


def difficulty_dif(
    result: DifficultyDIF,
    ax: Axes | None = None,
    *,
    form: Hashable | None = None,
    method: str | None = None,
    focal: Hashable | None = None,
    measure: str | None = None,
) -> Axes:
    """Plot DIF against difficulty, with its line and the band of such lines in exams without DIF.

    The band is for the line, not for single items.

    Parameters
    ----------
    result
        Of `eirm.difficulty_dif`.
    ax
        Where to draw; by default on a new figure.
    form
        The form to draw; by default the first.
    method
        The method to draw; by default the first.
    focal
        The focal group to draw; by default the first.
    measure
        The measure of DIF to draw; by default the first.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import eirm
    >>> exam = eirm.simulate(2000, 20, guessing=0.2, gap=-1.0, seed=1)
    >>> result = eirm.dif(exam, "group", reference="reference", method="mh", anchor="all")
    >>> ax = eirm.plots.difficulty_dif(eirm.difficulty_dif(result, replications=40, seed=1))
    """
    canvas.expect(result, DifficultyDIF, "eirm.difficulty_dif")
    table = result.table[result.table["item_type"] == ALL_ITEMS]
    wanted = {"form": form, "method": method, "focal": focal, "measure": measure}
    for column, value in wanted.items():
        table = pick(table, column, value)
    row = table.iloc[0]
    items, band = (
        frame[(frame[list(wanted)] == row[list(wanted)]).all(axis=1)]
        for frame in (result.items, result.band[result.band["item_type"] == ALL_ITEMS])
    )
    ax = canvas.axes(ax, 6.4, 4.4)
    ax.axhline(0, color=GREY, linewidth=0.8)
    entries = _lines(ax, band, row) + _points(ax, items)
    what = f"DIF by {row['method']}" if row["measure"] == "estimate" else row["measure"]
    what += f", form {row['form']}" if result.table["form"].nunique() > 1 else ""
    whom = "positive favours" if row["measure"] == "estimate" else "focal group:"
    canvas.label(ax, f"Difficulty: {result.difficulty}", f"{what}\n({whom} {row['focal']})")
    canvas.legend(ax, entries)
    return ax


def _lines(ax: Axes, band: pd.DataFrame, row: pd.Series) -> list[Entry]:
    if band.empty:
        return []
    x = band["difficulty"]
    ax.plot(x, band["fitted"], color="black", zorder=4)
    observed = f"observed, r = {row['r']:.2f} ({row['rank_r']:.2f} by ranks)"
    entries: list[Entry] = [(legend_symbol("black", "", "-"), observed)]
    if band["null_mean"].notna().any():
        ax.fill_between(x, band["null_low"], band["null_high"], color=PALE, linewidth=0)
        ax.plot(x, band["null_mean"], color=GREY, linestyle="--", linewidth=1)
        name = f"lines without DIF, r = {row['null_r_low']:.2f} to {row['null_r_high']:.2f}"
        entries.append((Patch(color=PALE), name))
    return entries


def _points(ax: Axes, items: pd.DataFrame) -> list[Entry]:
    finite = np.isfinite(items[["difficulty", "dif"]].to_numpy(float)).all(axis=1)
    canvas.note_left_out(ax, items["item"][~finite].tolist())
    types = items[finite].groupby(items["item_type"].astype(object).fillna("other"), sort=False)
    entries: list[Entry] = []
    for k, (name, part) in enumerate(types):
        color, marker, _ = canvas.style(k)
        properties: Properties = {"marker": marker, "markersize": 5 if len(items) < 60 else 4}
        ax.plot(part["difficulty"], part["dif"], color=color, linestyle="", zorder=3, **properties)
        entries.append((legend_symbol(color, marker), name))
    return entries if len(entries) > 1 else []
