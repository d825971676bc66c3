"""DIF by item and by bundle."""

from collections.abc import Hashable, Iterable, Mapping

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from eirm.arrays import Floats
from eirm.differential import DIFResult
from eirm.differential.results.sizes import with_cuts
from eirm.errors import OptionError, check_choice
from eirm.numerics.cells import item_sums
from eirm.plots.differential import grading
from eirm.plots.drawing import canvas
from eirm.plots.drawing.canvas import GREY, ORANGE, RED, Entry, Properties, legend_symbol
from eirm.plots.drawing.intervals import (
    dodge,
    draw_intervals,
    exceptions,
    marker_size,
    value_limits,
)
from eirm.plots.drawing.ticks import NAME_INCHES, name_axis

_GROWTH = {"A": 0.85, "B": 1.0, "C": 1.25, "": 1.0}


def dif(
    result: DIFResult,
    ax: Axes | None = None,
    *,
    method: str | list[str] | None = None,
    focal: Hashable | list[Hashable] | None = None,
    by: str | Mapping[str, Iterable[str]] | None = None,
    order: str = "test",
) -> Axes:
    """Plot each item's DIF with its interval, over bands for the sizes of grades A, B and C.

    The marks show the table's grades, which also need significance: an A can lie in the B band.

    Parameters
    ----------
    result
        Of `eirm.dif`.
    ax
        Where to draw; by default on a new figure.
    method
        One method or a list; all by default. Those in other units share the scale of grades.
    focal
        One focal group or a list; all by default.
    by
        An item property, or a mapping from names to items, to arrange the items in bundles.
    order : {"test", "estimate", "difficulty"}
        Difficulty is the reference group's share of points lost, easiest first.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import eirm
    >>> result = eirm.dif(eirm.simulate(800, 10, seed=1), "group", reference="reference")
    >>> ax = eirm.plots.dif(result, order="difficulty")
    """
    grading.expect_kind(result, "item")
    table = grading.chosen_rows(result, method, focal)
    names = _ordered(result, table, order)
    bundles = {} if by is None else _bundles(result, by, names)
    names = [name for members in bundles.values() for name in members] or names
    marks = len(names) * np.sqrt(len(table) / table["item"].nunique())
    n_flagged = table.loc[table["grade"].isin(["B", "C"]), "item"].nunique()
    width = max(np.clip(2 + 0.14 * marks, 6.4, 14), 2 + NAME_INCHES * n_flagged)
    ax = canvas.axes(ax, width, 4.4)
    _draw(ax, result, table, names, headroom=0.15 if bundles else 0)
    _mark_bundles(ax, bundles)
    canvas.label(ax, x="Items, from easy to hard" if order == "difficulty" else None)
    return ax


def dbf(
    result: DIFResult,
    ax: Axes | None = None,
    *,
    method: str | list[str] | None = None,
    focal: Hashable | list[Hashable] | None = None,
) -> Axes:
    """Plot each bundle's DBF with its interval, as `dif` does for items.

    Parameters
    ----------
    result
        Of `eirm.dbf`. For single items arranged in bundles, use ``dif(result, by=...)``.
    ax
        Where to draw; by default on a new figure.
    method
        One method or a list; all by default. Those in other units share the scale of grades.
    focal
        One focal group or a list; all by default.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import eirm
    >>> exam = eirm.simulate(800, 12, bundles=3, seed=1)
    >>> ax = eirm.plots.dbf(eirm.dbf(exam, "group", reference="reference", bundles="bundle"))
    """
    grading.expect_kind(result, "bundle")
    table = grading.chosen_rows(result, method, focal)
    names = table["bundle"].unique().tolist()
    ax = canvas.axes(ax, 7, np.clip(1.6 + 0.2 * len(names) + 0.1 * len(table), 2.6, 12))
    _draw(ax, result, table, names)
    return ax


def _ordered(result: DIFResult, table: pd.DataFrame, order: str) -> list[str]:
    check_choice("order", order, ("test", "estimate", "difficulty"))
    rank = table.drop_duplicates("item").set_index("item")["estimate"]
    if order == "difficulty":
        study = result.study
        scores, in_reference = study.responses.stored_scores, study.group == 0
        weights = in_reference * (1.0 if study.weights is None else study.weights)
        points = item_sums(weights, np.maximum(scores, 0))
        met = item_sums(weights, scores >= 0)
        share = points / np.where(met > 0, met * study.responses.max_scores, np.nan)
        rank = pd.Series(-share, study.responses.items)[rank.index]
    return (rank if order == "test" else rank.sort_values(kind="stable")).index.tolist()


def _bundles(
    result: DIFResult, by: str | Mapping[str, Iterable[str]], names: list[str]
) -> dict[str, list[str]]:
    """Share out the items, in the order given; one in several bundles is shown in each."""
    bundles = result.study.responses.bundles(by)
    if not set(names).intersection(item for items in bundles.values() for item in items):
        raise OptionError("None of the items in this result is in a bundle of by=.")
    members = {name: [item for item in names if item in items] for name, items in bundles.items()}
    bundled = set().union(*members.values())
    members["(in no bundle)"] = [item for item in names if item not in bundled]
    return {name: items for name, items in members.items() if items}


def _mark_bundles(ax: Axes, bundles: dict[str, list[str]]) -> None:
    if not bundles:
        return
    sizes = np.array([len(items) for items in bundles.values()])
    ends = np.cumsum(sizes) - 0.5
    for end in ends[:-1]:
        ax.axvline(end, color="black", linewidth=0.7)
    letters = sizes / sizes.sum() * canvas.size(ax)[0] * 14
    for name, middle, room in zip(bundles, ends - sizes / 2, letters, strict=True):
        text = canvas.wrapped(name, int(room), 3) if room >= 6 else canvas.shortened(name, 20)
        properties: Properties = {"ha": "center", "va": "top", "fontsize": 8, "clip_on": True}
        properties |= {"rotation": 0 if room >= 6 else 90, "transform": ax.get_xaxis_transform()}
        ax.text(middle, 0.985, canvas.literal(text), **properties)


def _draw(
    ax: Axes, result: DIFResult, table: pd.DataFrame, names: list[str], headroom: float = 0
) -> None:
    vertical = result.kind == "item"
    asked = table["method"].unique()
    table, unit = grading.on_one_scale(result, with_cuts(result, table))
    places = pd.DataFrame({result.kind: pd.Series(names, dtype=object), "at": range(len(names))})
    table = table.astype({result.kind: object}).merge(places, on=result.kind)
    reach = 1.15 * table["c"].fillna(0).max()
    low, high = value_limits(table, (-reach, reach))
    limits = low, high + headroom * (high - low)
    _bands(ax, table.groupby("at")[["b", "c"]].first().to_numpy(), limits, vertical)
    entries = _marks(ax, table, (low, high), vertical)
    flagged = table["grade"].isin(["B", "C"]).groupby(table["at"]).any()
    name_axis(ax, "x" if vertical else "y", names, flagged.to_numpy())
    if vertical:
        ax.set_ylim(limits)
    else:
        ax.set_xlim(limits)
    _label_values(ax, result, table, unit, vertical)
    hidden = [name for name in asked if name not in set(table["method"])]
    others = (
        [(legend_symbol(GREY), f"in other units, not shown: {', '.join(hidden)}")] if hidden else []
    )
    canvas.legend(ax, entries + exceptions(table, vertical) + others)


def _label_values(
    ax: Axes, result: DIFResult, table: pd.DataFrame, unit: str | None, vertical: bool
) -> None:
    title = "DIF" if result.kind == "item" else "DBF"
    if table["method"].nunique() == 1:
        title += f" by {table['method'].iloc[0]}"
    title += f", in {unit}" if unit else ", scaled to the grades"
    if unit is None:
        (ax.yaxis if vertical else ax.xaxis).set_ticks([0], ["0"])
    ends = grading.directions(result, table)
    if not vertical:
        canvas.label(ax, x=f"{title}\n{'  |  '.join(ends)}")
        return
    canvas.label(ax, y=title)
    for y, text, side in zip((0, 1), ends, ("bottom", "top"), strict=True):
        properties: Properties = {"rotation": 90, "va": side, "fontsize": 8}
        ax.annotate(
            canvas.literal(text), (1, y), (13, 0), "axes fraction", "offset points", **properties
        )


def _bands(ax: Axes, cuts: Floats, limits: tuple[float, float], vertical: bool) -> None:
    """Shade the sizes of B and C. The cuts (positions, 2) grow with what a bundle is worth."""
    zero_line = ax.axhline if vertical else ax.axvline
    zero_line(0, color=GREY, linewidth=0.8)
    edges = np.repeat(np.arange(len(cuts) + 1) - 0.5, 2)[1:-1]
    edges[[0, -1]] = -len(cuts), 2 * len(cuts)
    b, c = np.repeat(cuts, 2, axis=0).T
    shade = ax.fill_between if vertical else ax.fill_betweenx
    properties: Properties = {"fontsize": 8, "color": GREY}
    for sign, end in zip((-1, 1), limits, strict=True):
        for letter, color, inner, outer in (
            ("B", ORANGE, b, c),
            ("C", RED, c, np.where(np.isnan(c), np.nan, abs(end))),
        ):
            shade(edges, sign * inner, sign * outer, color=color, alpha=0.13, linewidth=0)
            middle = sign * (inner[-1] + outer[-1]) / 2
            if np.isfinite(middle) and vertical:
                ax.text(
                    1.005,
                    middle,
                    letter,
                    va="center",
                    transform=ax.get_yaxis_transform(),
                    **properties,
                )
            elif np.isfinite(middle):
                ax.text(
                    middle,
                    0.01,
                    letter,
                    ha="center",
                    va="bottom",
                    transform=ax.get_xaxis_transform(),
                    **properties,
                )


def _marks(
    ax: Axes, table: pd.DataFrame, limits: tuple[float, float], vertical: bool
) -> list[Entry]:
    """Draw one series by grade, or several each in its own colour and shape, hollow for A."""
    series = list(table.groupby(["method", "focal"], sort=False))
    size = marker_size(ax, len(table), vertical)
    entries: list[Entry] = []
    for k, ((method, focal), rows) in enumerate(series):
        color, marker, _ = canvas.style(k)
        for grade, part in rows.groupby("grade"):
            properties = (
                grading.GRADES[grade][1] if len(series) == 1 else _filled(color, marker, grade)
            )
            at = part["at"].to_numpy() + dodge(k, len(series))
            flagged = grade in ("B", "C")
            properties = properties | {
                "markersize": _GROWTH[grade] * (max(size, 4) if flagged else size)
            }
            draw_intervals(ax, at, part, limits, vertical=vertical, faint=not flagged, **properties)
        if len(series) > 1:
            name = grading.series_name(table, {"method": method, "focal": focal})
            entries.append((legend_symbol(color, marker), name))
    ungraded = (table["grade"].eq("") & table["estimate"].notna()).any()
    for grade in ("A", "B", "C", "") if ungraded else ("A", "B", "C"):
        name, properties = grading.GRADES[grade]
        properties = properties if len(series) == 1 else _filled(GREY, "o", grade)
        entries.append((legend_symbol(**properties, markersize=6 * _GROWTH[grade]), name))
    return entries


def _filled(color: str, marker: str, grade: str) -> Properties:
    more = {"A": {"markerfacecolor": "white"}, "C": {"markeredgecolor": "black"}}
    return {"color": color, "marker": marker if grade else "."} | more.get(grade, {})
