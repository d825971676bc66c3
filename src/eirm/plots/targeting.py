"""How well the items suit the persons: the Wright map and information curves."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from eirm.arrays import Floats
from eirm.differential.study import as_list
from eirm.errors import OptionError, check_choice
from eirm.inference.information import information_curves
from eirm.inference.measurement import Measurement
from eirm.plots import canvas, samples
from eirm.plots.canvas import GREY, Entry, Properties, legend_symbol
from eirm.plots.intervals import dodge, draw_intervals, exceptions, marker_size, value_limits
from eirm.plots.persons import density
from eirm.plots.samples import Model
from eirm.plots.ticks import name_axis


def wright_map(result: Model, ax: Axes | None = None, *, method: str = "eap") -> Axes:
    """Plot the persons' abilities beside the items' difficulties, on the scale that they share.

    A polytomous item stands at the mean of its steps' difficulties.

    Parameters
    ----------
    result
        Of `eirm.fit` or `eirm.fit_irt`, with one ability.
    ax
        Where to draw; by default on a new figure.
    method : {"eap", "map", "wle"}
        How abilities are estimated.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import eirm
    >>> ax = eirm.plots.wright_map(eirm.fit_irt(eirm.simulate(500, 10, seed=1), "1pl"))
    """
    fitted = samples.measurement(result)
    ability = samples.estimates(result, fitted.persons, method)
    known = np.isfinite(ability)
    by_group = pd.DataFrame(fitted.difficulties.T, fitted.items)
    by_group = by_group.iloc[np.argsort(by_group.bfill(axis=1)[0].to_numpy(), kind="stable")]
    if by_group.nunique(axis=1, dropna=False).max() == 1:
        by_group = by_group[[0]]
    samples.check_groups(by_group.columns)
    n, rows = len(by_group), _points(by_group.to_numpy().ravel())
    ax = canvas.axes(ax, np.clip(3 + 0.14 * n, 6.4, 14), 4.6)
    limits = value_limits(rows, [ability[known].min(), ability[known].max()])
    weights = samples.or_ones(fitted.weights, len(ability))[known]
    heights, shares = density(ability[known], weights)
    room, wall = 0.3 * n, -0.6 - 0.01 * n
    shape = ax.fill_betweenx(heights, wall - room * shares / shares.max(), wall, color="#AAAAAA")
    ax.axvline(wall, color=GREY, linewidth=0.8)
    entries: list[Entry] = [(shape, f"persons ({method.upper()})")]
    size = marker_size(ax, int(1.3 * len(rows)), vertical=True)
    for k in by_group:
        color, marker, _ = canvas.style(k)
        properties: Properties = {"color": color, "marker": marker, "markersize": size}
        at = np.arange(n) + dodge(k, by_group.shape[1])
        draw_intervals(ax, at, _points(by_group[k].to_numpy()), limits, vertical=True, **properties)
        name = f"items for {fitted.groups[k]}" if by_group.shape[1] > 1 else "items"
        entries.append((legend_symbol(color, marker), name))
    name_axis(ax, "x", by_group.index, before=1.05 * room - wall)
    ax.grid(axis="y", color="black", alpha=0.06, linewidth=0.6)
    ax.set_ylim(limits)
    canvas.label(ax, y="Ability and difficulty")
    canvas.legend(ax, entries + exceptions(rows, vertical=True))
    return ax


def _points(values: Floats) -> pd.DataFrame:
    return pd.DataFrame({"estimate": values, "ci_low": np.nan, "ci_high": np.nan})


def information(
    result: Model, ax: Axes | None = None, *, items: str | list[str] | None = None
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
    curves = _information(samples.measurement(result), items)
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


def _information(fitted: Measurement, items: str | list[str] | None) -> pd.DataFrame:
    """Return a column for each line, indexed by ability."""
    table = information_curves(fitted, by_item=items is not None)
    points = table["ability"].unique()
    values = table["information"].to_numpy().reshape(len(fitted.groups), -1, len(points))
    groups = fitted.groups[:1] if np.allclose(values, values[0], equal_nan=True) else fitted.groups
    if items is None:
        return pd.DataFrame(values[: len(groups), 0].T, points, groups)
    chosen, names = [str(item) for item in as_list(items)], fitted.items.astype(str).tolist()
    if not chosen:
        raise OptionError("items= is empty. Leave it out for the test's information.")
    lines = {}
    for item in chosen:
        check_choice("item", item, names)
        for g, group in enumerate(groups):
            lines[f"{item}, {group}" if len(groups) > 1 else item] = values[g, names.index(item)]
    return pd.DataFrame(lines, points)
