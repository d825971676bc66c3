"""A mixed model's fixed and random effects."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from eirm.arrays import Bools
from eirm.errors import OptionError, check_choice, unknown
from eirm.inference.estimates import normal_quantile
from eirm.plots.drawing import canvas
from eirm.plots.drawing.canvas import BLUE, GREY, Properties, legend_symbol
from eirm.plots.drawing.intervals import draw_intervals, exceptions, marker_size, value_limits
from eirm.plots.drawing.ticks import name_axis
from eirm.results.result import GLMMResult

_MOST_NAMED = 200


def coefficients(
    result: GLMMResult,
    ax: Axes | None = None,
    *,
    terms: str | list[str] | None = None,
    alpha: float = 0.05,
) -> Axes:
    """Plot the fixed effects with their Wald intervals.

    Parameters
    ----------
    result
        Of `eirm.fit`.
    ax
        Where to draw; by default on a new figure.
    terms
        Terms as `wald_test_terms` names them, or labels of `params`; all by default.
    alpha
        Intervals cover ``1 - alpha``.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import eirm
    >>> model = eirm.fit("r2 ~ btype + mode + situ + (1|id)", eirm.datasets.verbal_aggression())
    >>> ax = eirm.plots.coefficients(model, terms=["btype", "mode"])
    """
    canvas.expect(result, GLMMResult, "eirm.fit")
    table = result.conf_int(alpha).assign(estimate=result.params)
    if terms is not None:
        table = table[_in_terms(table.index, [terms] if isinstance(terms, str) else terms)]
    if table.empty:
        raise OptionError("There is no fixed effect to draw.")
    return _forest(ax, table, "Coefficient (easiness)", alpha)


def _in_terms(labels: pd.Index, terms: list[str]) -> Bools:
    owners = labels.str.replace(r"\[.*?\](?=:|$)", "", regex=True)
    for term in terms:
        if term not in owners and term not in labels:
            raise OptionError(unknown("term", term, owners.unique()))
    return owners.isin(terms) | labels.isin(terms)


def ranef(
    result: GLMMResult,
    ax: Axes | None = None,
    *,
    factor: str | None = None,
    term: str | None = None,
    alpha: float = 0.05,
) -> Axes:
    """Plot one random effect's conditional modes in order of size, with their intervals.

    Parameters
    ----------
    result
        Of `eirm.fit`.
    ax
        Where to draw; by default on a new figure.
    factor
        The grouping factor; by default the one with the fewest levels. Past 200, the levels are
        not named and the intervals form a band.
    term
        A column of ``result.ranef()[factor]``; by default the first.
    alpha
        Intervals cover ``1 - alpha``.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import eirm
    >>> model = eirm.fit("r2 ~ btype + (1|id) + (1|item)", eirm.datasets.verbal_aggression())
    >>> ax = eirm.plots.ranef(model, factor="item")
    """
    canvas.expect(result, GLMMResult, "eirm.fit")
    z = normal_quantile(alpha)
    effects = result.ranef()
    if not effects:
        raise OptionError("The model has no random effect to draw.")
    factor = min(effects, key=lambda name: len(effects[name])) if factor is None else factor
    check_choice("grouping factor", factor, effects)
    modes = effects[factor]
    term = modes.columns[0] if term is None else term
    check_choice("random term", term, modes.columns)
    k = modes.columns.get_loc(term)
    margin = z * np.sqrt(effects.cond_var(factor)[:, k, k])
    mode = modes[term]
    table = pd.DataFrame({"estimate": mode, "ci_low": mode - margin, "ci_high": mode + margin})
    table = table.sort_values("estimate", ascending=False)
    name = f"Random effect of {factor}: {term}"
    if len(table) > _MOST_NAMED:
        return _ribbon(ax, table, name, alpha)
    return _forest(ax, table, name, alpha)


def _forest(ax: Axes | None, table: pd.DataFrame, name: str, alpha: float) -> Axes:
    ax = canvas.axes(ax, 6.4, np.clip(1.2 + 0.17 * len(table), 2.4, 12))
    limits, size = value_limits(table), marker_size(ax, len(table), vertical=False)
    ax.axvline(0, color=GREY, linewidth=0.8)
    properties: Properties = {"color": BLUE, "marker": "o", "markersize": min(size, 5)}
    draw_intervals(ax, np.arange(float(len(table))), table, limits, vertical=False, **properties)
    name_axis(ax, "y", table.index, ~np.isfinite(table["estimate"].to_numpy()))
    ax.set_xlim(limits)
    canvas.label(ax, f"{name}, with {100 * (1 - alpha):g}% intervals")
    canvas.legend(ax, exceptions(table, vertical=False))
    return ax


def _ribbon(ax: Axes | None, table: pd.DataFrame, name: str, alpha: float) -> Axes:
    ax, rank = canvas.axes(ax), np.arange(1, len(table) + 1)
    # A thousand slices are finer than the page, and keep the drawing small for any sample.
    slices = table.assign(rank=rank).groupby((rank - 1) * 1000 // len(rank)).mean()
    ax.axvline(0, color=GREY, linewidth=0.8)
    ends = slices["ci_low"], slices["ci_high"]
    band = ax.fill_betweenx(slices["rank"], *ends, color=BLUE, alpha=0.25, linewidth=0)
    ax.plot(slices["estimate"], slices["rank"], color=BLUE)
    ax.set_ylim(len(table), 1)
    canvas.label(ax, name, "Rank")
    entries = [
        (legend_symbol(BLUE, "", "-"), "conditional mode"),
        (band, f"{100 * (1 - alpha):g}% interval"),
    ]
    canvas.legend(ax, entries)
    return ax
