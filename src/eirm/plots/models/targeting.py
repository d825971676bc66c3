"""How well the items suit the persons: the Wright map and information curves."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from scipy.optimize import isotonic_regression

from eirm.arrays import Floats
from eirm.differential.study import as_list
from eirm.errors import OptionError, check_choice
from eirm.glmm import GLMMResult
from eirm.plots.drawing import canvas, samples
from eirm.plots.drawing.canvas import GREY, Entry, Properties, legend_symbol
from eirm.plots.drawing.intervals import (
    dodge,
    draw_intervals,
    exceptions,
    marker_size,
    value_limits,
)
from eirm.plots.drawing.ticks import name_axis
from eirm.plots.models.abilities import density
from eirm.results.scoring.facets import facet_names

_NAME_POINTS, _NAME_LENGTH = 8, 13


def wright_map(
    result: GLMMResult,
    ax: Axes | None = None,
    *,
    method: str = "eap",
    at: Mapping[str, object] | None = None,
    dimension: str | None = None,
) -> Axes:
    """Plot the persons' abilities beside the items' difficulties, on the scale that they share.

    An ordered item has a mark at each of its thresholds, joined by a line. Each facet, such as the
    raters, has a column with the measures of its levels.

    Parameters
    ----------
    result
        Of `eirm.fit` or `eirm.fit_irt`.
    ax
        Where to draw; by default on a new figure.
    method : {"eap", "map", "wle"}
        How abilities are estimated.
    at
        Values of the facets for the items, as in ``difficulties``. By default their average.
    dimension
        Which of several abilities to show. By default all.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import eirm
    >>> ax = eirm.plots.wright_map(eirm.fit_irt(eirm.simulate(500, 10, seed=1), "1pl"))
    """
    canvas.expect(result, GLMMResult, "eirm.fit or eirm.fit_irt")
    abilities = samples.estimates(result, method, dimension)
    items, sets = _thresholds(result, at)
    facets, n = _facets(result), len(items)
    samples.check_groups([*sets, *abilities])
    ax = canvas.axes(ax, np.clip(3 + 0.14 * n + len(facets), 6.4, 14), 4.6)
    rows = _points(np.concatenate([own.to_numpy() for own in (*sets.values(), *facets.values())]))
    seen = abilities.to_numpy()[np.isfinite(abilities.to_numpy())]
    limits, room, wall = value_limits(rows, [seen.min(), seen.max()]), 0.3 * n, -0.6 - 0.01 * n
    entries = _draw_persons(ax, abilities, result.fitted_persons()[1], wall, room, method)
    size = marker_size(ax, int(1.3 * n * len(sets)), vertical=True)
    for k, (name, values) in enumerate(sets.items()):
        color, marker, _ = canvas.style(k)
        properties: Properties = {"color": color, "marker": marker, "markersize": size}
        places = items.get_indexer(values.index.get_level_values("item")) + dodge(k, len(sets))
        draw_intervals(ax, places, _points(values.to_numpy()), limits, vertical=True, **properties)
        spans = values.clip(*limits).groupby(places).agg(["min", "max"])
        ax.vlines(spans.index, spans["min"], spans["max"], color=color, linewidth=0.6, alpha=0.6)
        what = "items" if len(spans) == len(values) else "thresholds"
        entries.append((legend_symbol(color, marker), f"{what} for {name}" if name else what))
    name_axis(ax, "x", items, before=1.05 * room - wall)
    for name, measures in facets.items():
        _draw_facet(ax, name, measures, max(0.32 * n, 1.2), limits)
    ax.grid(axis="y", color="black", alpha=0.06, linewidth=0.6)
    ax.set_ylim(limits)
    canvas.label(ax, y="Ability and difficulty")
    canvas.legend(ax, entries + exceptions(rows, vertical=True))
    return ax


def _thresholds(
    result: GLMMResult, at: Mapping[str, object] | None
) -> tuple[pd.Index, dict[str, pd.Series]]:
    """Return the items from the easiest, and the thresholds of each group or condition."""
    values = result.thresholds(at)
    others = [name for name in values.index.names if name not in ("item", "step")]
    sets = {"": values}
    if others:
        parts = values.groupby(level=others if len(others) > 1 else others[0], sort=False)
        sets = {
            ", ".join(map(str, np.atleast_1d(key))): part.droplevel(others) for key, part in parts
        }
    first = next(iter(sets.values()))
    if all(part.equals(first) for part in sets.values()):
        sets = {"": first}
    means = pd.concat([part.groupby(level="item", sort=False).mean() for part in sets.values()])
    return means.groupby(level=0, sort=False).first().sort_values(kind="stable").index, sets


def _facets(result: GLMMResult) -> dict[str, pd.Series]:
    if result.fitted.spec.preset is not None:
        return {}
    names = facet_names(result.fitted, result.item_grid)
    return {name: result.facet_measures(name).loc[name, "measure"] for name in names}


def _draw_persons(
    ax: Axes, abilities: pd.DataFrame, weights: Floats | None, wall: float, room: float, method: str
) -> list[Entry]:
    """Draw each dimension's density, leftward from the `wall`."""
    weights = samples.or_ones(weights, len(abilities))
    entries: list[Entry] = []
    known = {name: np.isfinite(own.to_numpy()) for name, own in abilities.items()}
    shapes = {
        name: density(abilities[name].to_numpy()[own], weights[own])
        for name, own in known.items()
        if own.any()
    }
    highest = max(shares.max() for _, shares in shapes.values())
    for k, (name, (heights, shares)) in enumerate(shapes.items()):
        edge, label = wall - room * shares / highest, f"persons ({method.upper()})"
        if len(shapes) == 1:
            shape: Artist = ax.fill_betweenx(heights, edge, wall, color="#AAAAAA")
        else:
            ax.fill_betweenx(heights, edge, wall, color=GREY, alpha=0.15, linewidth=0)
            (shape,) = ax.plot(edge, heights, color=GREY, linestyle=canvas.style(k).linestyle)
        entries.append((shape, f"{label}, {name}" if name else label))
    ax.axvline(wall, color=GREY, linewidth=0.8)
    return entries


def _draw_facet(
    ax: Axes, name: str, measures: pd.Series, width: float, limits: tuple[float, float]
) -> None:
    """Add a column on the right. If not all names fit, the most extreme levels are named."""
    left, right = ax.get_xlim()
    ax.axvline(right, color=GREY, linewidth=0.8)
    ax.set_xlim(left, right + width)
    places = np.full(len(measures), right + 0.1 * width)
    properties: Properties = {"color": "black", "marker": "D", "markersize": 4}
    draw_intervals(ax, places, _points(measures.to_numpy()), limits, vertical=True, **properties)
    title = canvas.literal(canvas.shortened(name, 12))
    ax.text(
        right + width / 2, 0.985, title, transform=ax.get_xaxis_transform(), ha="center", va="top"
    )
    span = np.ptp(limits)
    line = 1.5 * span * _NAME_POINTS / 72 / canvas.size(ax)[1]
    low, high = limits[0] + line, limits[1] - 2.5 * line
    finite = measures[np.isfinite(measures)].clip(*limits).sort_values(kind="stable")
    if len(finite) > (room := max(int((high - low) / line), 2)):
        finite = pd.concat([finite.head(room // 4 + 1), finite.tail(room // 4 + 1)])
    # The nearest heights that are a line apart are an isotonic regression.
    lines = line * np.arange(len(finite))
    lowest = isotonic_regression(finite.to_numpy() - lines).x
    heights = np.clip(lowest, low, high - lines.max(initial=0)) + lines
    names = canvas.shortened_apart(finite.index, _NAME_LENGTH)
    for text, measure, height in zip(names, finite, heights, strict=True):
        ax.plot(right + np.array([0.1, 0.24]) * width, [measure, height], color=GREY, linewidth=0.5)
        ax.text(
            right + 0.26 * width, height, canvas.literal(text), fontsize=_NAME_POINTS, va="center"
        )


def _points(values: Floats) -> pd.DataFrame:
    return pd.DataFrame({"estimate": values, "ci_low": np.nan, "ci_high": np.nan})


def information(
    result: GLMMResult, ax: Axes | None = None, *, items: str | list[str] | None = None
) -> Axes:
    """Plot the test's information, or that of some items, against ability.

    Groups with their own item curves get a line each. The standard error of an ability is one over
    the root of the test's information, and the right axis shows it.

    Parameters
    ----------
    result
        Of `eirm.fit` or `eirm.fit_irt`, with one ability.
    ax
        Where to draw; by default on a new figure.
    items
        One item or a list, whose own curves are drawn in place of the test's.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import eirm
    >>> model = eirm.fit_irt(eirm.simulate(500, 10, model="2pl", seed=1), "2pl")
    >>> ax = eirm.plots.information(model, items=["item01", "item02"])
    """
    canvas.expect(result, GLMMResult, "eirm.fit or eirm.fit_irt")
    curves = _information(result, items)
    samples.check_groups(curves.columns)
    ax = canvas.axes(ax, 6, 3.6)
    entries: list[Entry] = []
    for k, (name, curve) in enumerate(curves.items()):
        color, marker, linestyle = canvas.style(k)
        marker = marker if curves.shape[1] > 1 else ""
        every: Properties = {"markevery": (4 * k % 20, 20), "markersize": 4}
        ax.plot(curve, color=color, marker=marker, linestyle=linestyle, **every)
        missing = "" if curve.notna().any() else ": no estimate"
        entries.append((legend_symbol(color, marker, linestyle), f"{name}{missing}"))
    ax.set_ylim(bottom=0)
    ax.margins(x=0)
    ax.grid(color="black", alpha=0.06)
    canvas.label(ax, "Ability", "Test information" if items is None else "Item information")
    canvas.legend(ax, entries if len(entries) > 1 or items is not None else [])
    if items is None:
        errors = ax.secondary_yaxis("right")
        ticks = [tick for tick in ax.get_yticks() if 0 < tick <= ax.get_ylim()[1]]
        errors.set_ticks(ticks, [f"{tick**-0.5:.2f}" for tick in ticks])
        errors.set_ylabel("Standard error")
    return ax


def _information(result: GLMMResult, items: str | list[str] | None) -> pd.DataFrame:
    """Return a column for each line, indexed by ability."""
    table = result.information(by_item=items is not None)
    points = table["ability"].unique()
    groups = table["group"].unique()
    values = table["information"].to_numpy().reshape(len(groups), -1, len(points))
    groups = groups[:1] if np.allclose(values, values[0], equal_nan=True) else groups
    if items is None:
        return pd.DataFrame(values[: len(groups), 0].T, points, groups)
    chosen, names = (
        [str(item) for item in as_list(items)],
        table["item"].astype(str).unique().tolist(),
    )
    if not chosen:
        raise OptionError("items= is empty. Leave it out for the test's information.")
    lines = {}
    for item in chosen:
        check_choice("item", item, names)
        for g, group in enumerate(groups):
            lines[f"{item}, {group}" if len(groups) > 1 else item] = values[g, names.index(item)]
    return pd.DataFrame(lines, points)
