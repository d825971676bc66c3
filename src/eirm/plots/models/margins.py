"""What a model predicts for its predictors' levels, and how well that describes the data."""

from collections.abc import Mapping
from typing import Literal

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy import special

from eirm.arrays import Floats
from eirm.errors import OptionError
from eirm.plots.drawing import canvas
from eirm.plots.drawing.canvas import BLUE, GREY, PALE, Entry, legend_symbol
from eirm.plots.drawing.intervals import (
    dodge,
    draw_intervals,
    exceptions,
    marker_size,
    value_limits,
)
from eirm.plots.drawing.ticks import name_axis
from eirm.results.margins.tables import MarginalMeans
from eirm.results.result import GLMMResult
from eirm.simulation.checks import Seed

#: A covariate with at least this many values is drawn as a curve.
_CURVE = 8
_MOST_POINTS = 2000


def marginal_means(
    result: GLMMResult | MarginalMeans,
    ax: Axes | None = None,
    *,
    term: str | None = None,
    by: str | list[str] | None = None,
    at: Mapping[str, object] | None = None,
    scale: Literal["response", "link", "categories"] = "response",
    effects: Literal["zero", "marginal"] = "zero",
) -> Axes:
    """Plot the effect of a predictor: its marginal means with their intervals.

    Parameters
    ----------
    result
        Of `eirm.fit`, or of its ``marginal_means``, which is then drawn as it is.
    ax
        Where to draw; by default on a new figure.
    term
        The predictor along the axis; by default the first. A covariate gets a curve over the
        central 95% of its values.
    by
        Columns whose levels get a series each.
    at
        As for ``marginal_means``.
    scale
        As for ``marginal_means``.
    effects
        As for ``marginal_means``.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import eirm
    >>> model = eirm.fit("r2 ~ btype * mode + Anger + (1|id)", eirm.datasets.verbal_aggression())
    >>> ax = eirm.plots.marginal_means(model, term="btype", by="mode")
    """
    canvas.expect(result, (GLMMResult, MarginalMeans), "eirm.fit or its marginal_means")
    if isinstance(result, GLMMResult):
        grid, at = result.reference_grid, dict(at or {})
        term = next(iter(grid.columns), None) if term is None else term
        if term in grid.covariates and term not in at:
            low, high = grid.covariates.loc[["low", "high"], term]
            at[str(term)] = np.linspace(low, high, 50)
        result = result.marginal_means(term, by, at=at, scale=scale, effects=effects)
    if not result.terms:
        raise OptionError("There is no predictor to draw along the axis.")
    table, along = result.table, result.terms[0]
    values = table.index.get_level_values(along).unique()
    others = [name for name in table.index.names if name != along]
    series = list(table.groupby(others, observed=True, sort=False)) if others else [((), table)]
    ax, entries = canvas.axes(ax), list[Entry]()
    limits = value_limits(table, include=() if np.isfinite(table["estimate"]).any() else (0.0,))
    is_curve = pd.api.types.is_numeric_dtype(values) and len(values) >= _CURVE
    for k, (levels, part) in enumerate(series):
        color, marker, linestyle = canvas.style(k)
        x = part.index.get_level_values(along)
        if is_curve:
            ax.fill_between(x, part["ci_low"], part["ci_high"], color=color, alpha=0.2, linewidth=0)
            ax.plot(x, part["estimate"], color=color, linestyle=linestyle)
            symbol = legend_symbol(color, "", linestyle)
        else:
            places = values.get_indexer(x) + dodge(k, len(series)) / 2
            size = marker_size(ax, len(table), vertical=True)
            draw_intervals(
                ax, places, part, limits, vertical=True, color=color, marker=marker, markersize=size
            )
            symbol = legend_symbol(color, marker)
        names = (f"{name} = {level}" for name, level in zip(others, levels, strict=True))
        entries += [(symbol, ", ".join(names))] if others else []
    if not is_curve:
        name_axis(ax, "x", list(values))
        ax.set_ylim(limits)
        entries += exceptions(table, vertical=True)
    canvas.label(ax, along, f"{result.quantity}, with {100 * (1 - result.alpha):g}% intervals")
    canvas.legend(ax, entries)
    return ax


def lltm(result: GLMMResult, ax: Axes | None = None, *, rasch: GLMMResult | None = None) -> Axes:
    """Plot the difficulties that the items' properties explain against the Rasch model's.

    Both are centred on the items that they share. The three that are explained worst are named.

    Parameters
    ----------
    result
        Of `eirm.fit` with item properties. A random item intercept is not part of what they
        explain, and is left out.
    ax
        Where to draw; by default on a new figure.
    rasch
        Of `eirm.fit` with an easiness for each item. Its 95% intervals are drawn.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import eirm
    >>> model = eirm.fit("r2 ~ btype + mode + situ + (1|id)", eirm.datasets.verbal_aggression())
    >>> ax = eirm.plots.lltm(model, rasch=model.update(". ~ 0 + item + (1|id)"))
    """
    canvas.expect(result, GLMMResult, "eirm.fit")
    if not isinstance(rasch, GLMMResult):
        raise OptionError("Give rasch=, a fit with an easiness for each item, to compare with.")
    free, explained = rasch.difficulties(), _explained_difficulties(result)
    if free.index.names != explained.index.names or not free.index.isin(explained.index).any():
        raise OptionError("The two models must have difficulties for the same items and groups.")
    table = free.assign(explained=explained)
    finite = np.isfinite(table[["difficulty", "explained"]]).all(axis=1)
    ax = canvas.axes(ax, 5.4, 5.0)
    canvas.note_left_out(ax, table.index[~finite].tolist())
    table = table[finite]
    x, y = (table[name] - table[name].mean() for name in ("difficulty", "explained"))
    reach = special.ndtri(0.975) * table["se"]
    ax.axline((0, 0), slope=1, color=GREY, linewidth=0.8)
    ax.hlines(y, x - reach, x + reach, color=BLUE, linewidth=1, alpha=0.5)
    ax.plot(x, y, color=BLUE, marker="o", linestyle="", markersize=5 if len(x) < 60 else 3)
    for name in (x - y).abs().nlargest(3).index:
        text, side = canvas.literal(canvas.shortened(name, 24)), np.sign(y[name] - x[name])
        ax.annotate(
            text,
            (x[name], y[name]),
            (-4 * side, 6 * side),
            textcoords="offset points",
            fontsize=8,
            ha="right" if side > 0 else "left",
            va="bottom" if side > 0 else "top",
        )
    ax.set_aspect("equal", adjustable="datalim")
    canvas.label(ax, "Rasch difficulty, centred, with 95% intervals", "LLTM difficulty, centred")
    correlation = f", r = {x.corr(y):.2f}" if min(x.std(), y.std()) > 1e-8 else ""
    entries = [
        (legend_symbol(BLUE, "o"), f"items{correlation}"),
        (legend_symbol(GREY, "", "-"), "equal"),
    ]
    canvas.legend(ax, entries)
    return ax


def _explained_difficulties(result: GLMMResult) -> pd.Series:
    difficulties, item = result.difficulties()["difficulty"], result.fitted.roles.item
    if item not in result.fitted.variances:
        return difficulties
    modes = result.ranef()[str(item)]
    if list(modes) != ["Intercept"]:
        raise OptionError(f"This plot takes at most a random intercept for the items, (1|{item}).")
    items = difficulties.index.get_level_values(0)
    return difficulties + modes["Intercept"].reindex(items).to_numpy()


def residuals(
    result: GLMMResult,
    ax: Axes | None = None,
    *,
    against: pd.Series | None = None,
    seed: Seed = None,
) -> Axes:
    """Plot randomized quantile residuals against normal quantiles, or against any column.

    Parameters
    ----------
    result
        Of `eirm.fit`.
    ax
        Where to draw; by default on a new figure.
    against
        A value for each fitted row, labelled as ``residuals()`` is. The residuals' mean is drawn
        at each level, or in each twentieth of a number. For right and wrong responses this shows
        far more than the quantiles do.
    seed
        Makes the residuals repeatable.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import eirm
    >>> long = eirm.datasets.verbal_aggression()
    >>> ax = eirm.plots.residuals(eirm.fit("r2 ~ mode + (1|id)", long), against=long["btype"])
    """
    canvas.expect(result, GLMMResult, "eirm.fit")
    values = result.residuals("quantile", seed=seed)
    if against is None:
        return _quantile_plot(canvas.axes(ax, 5.0, 4.6), np.sort(values.dropna()))
    if isinstance(against, pd.Series) and against.index.is_unique:
        against = against.reindex(values.index)
    if (
        not isinstance(against, pd.Series)
        or not against.index.equals(values.index)
        or against.isna().all()
    ):
        raise OptionError("against= is a column of the fitted frame, such as long['time'].")
    return _mean_plot(
        canvas.axes(ax), pd.DataFrame({"x": against.array, "y": values.to_numpy()}), against.name
    )


def _quantile_plot(ax: Axes, ordered: Floats) -> Axes:
    size = len(ordered)
    # Ranks even in the normal quantile keep both tails whole, and the drawing small.
    ranks = np.arange(1, size + 1)
    if size > _MOST_POINTS:
        edge = special.ndtri(0.5 / size)
        ranks = np.unique(np.ceil(size * special.ndtr(np.linspace(edge, -edge, _MOST_POINTS))))
    x = special.ndtri((ranks - 0.5) / size)
    low, high = (
        special.ndtri(special.betaincinv(ranks, size + 1 - ranks, q)) for q in (0.025, 0.975)
    )
    band = ax.fill_between(x, low, high, color=PALE, linewidth=0)
    ax.axline((0, 0), slope=1, color=GREY, linewidth=0.8)
    ax.plot(x, ordered[ranks.astype(int) - 1], color=BLUE, marker="o", markersize=2, linestyle="")
    canvas.label(ax, "Normal quantile", "Quantile residual")
    canvas.legend(ax, [(band, "95% of each rank under the model")])
    return ax


def _mean_plot(ax: Axes, rows: pd.DataFrame, name: object) -> Axes:
    rows = rows.dropna()
    is_number = pd.api.types.is_numeric_dtype(rows["x"]) and rows["x"].nunique() >= _CURVE
    bins = pd.qcut(rows["x"], 20, duplicates="drop") if is_number else rows["x"]
    groups = rows.groupby(bins, observed=True)
    mean, reach = groups["y"].mean(), special.ndtri(0.975) / np.sqrt(groups.size())
    table = pd.DataFrame({"estimate": mean, "ci_low": mean - reach, "ci_high": mean + reach})
    places = groups["x"].mean().to_numpy(float) if is_number else np.arange(float(len(table)))
    limits, size = value_limits(table), marker_size(ax, len(table), vertical=True)
    ax.axhline(0, color=GREY, linewidth=0.8)
    draw_intervals(
        ax, places, table, limits, vertical=True, color=BLUE, marker="o", markersize=size
    )
    if not is_number:
        name_axis(ax, "x", list(table.index))
    ax.set_ylim(limits)
    canvas.label(
        ax, "" if name is None else str(name), "Mean quantile residual, with 95% intervals"
    )
    return ax
