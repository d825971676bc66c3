"""DIF along a continuous covariate."""

from collections.abc import Iterable
from typing import cast

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from eirm.differential import DIFResult
from eirm.differential.interface import NoModel
from eirm.differential.methods.explanatory.findings.fitted import ExplanatoryModel
from eirm.differential.study import item_mask
from eirm.errors import NotIdentifiedError, OptionError
from eirm.inference.estimates import normal_quantile
from eirm.plots.differential import grading
from eirm.plots.drawing import canvas
from eirm.plots.drawing.canvas import GREY, Entry, legend_symbol
from eirm.simulation.checks import count

_MOST_FLAGGED = 4


def dif_along(
    result: DIFResult,
    ax: Axes | None = None,
    *,
    items: str | Iterable[str] | None = None,
    bins: int = 6,
) -> Axes:
    """Plot each item's DIF as a line over the covariate, from zero in the middle of the span.

    The chosen items are in colour, with the interval of their line. Their points estimate the DIF
    in bins of the covariate, and so show whether a straight line is adequate.

    Parameters
    ----------
    result
        Of ``eirm.dif(along=...)``. Of several methods, the first is drawn.
    ax
        Where to draw; by default on a new figure.
    items
        The items in colour; by default the flagged ones, up to the four largest.
    bins
        The most points for an item; they hold about equal shares of all persons.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import eirm
    >>> long = eirm.datasets.verbal_aggression()
    >>> responses = eirm.Responses.from_long(long, person="id", item="item", response="r2")
    >>> ax = eirm.plots.dif_along(eirm.dif(responses, along="Anger"), items="S2DoShout")
    """
    grading.expect_kind(result, "item")
    if (along := result.study.along) is None:
        raise OptionError("This plot is for eirm.dif(along=...). For groups, use plots.dif.")
    model = result.runs[result.methods[0]].findings.model
    if isinstance(model, NoModel):
        raise NotIdentifiedError(model.reason)
    points = cast(ExplanatoryModel, model).departures(count("bins", bins, least=2))
    table = grading.chosen_rows(result, result.methods[0], None).set_index("item")
    finite = table[np.isfinite(table["estimate"])]
    chosen = _chosen(result, table, items)
    ax = canvas.axes(ax)
    middle, width = (along.low + along.high) / 2, along.high - along.low
    x = np.array([along.values[0], np.clip(middle, *along.values[[0, -1]]), along.values[-1]])
    position = (x - middle) / width
    shown = np.clip([along.low, along.high], x[0], x[-1])
    span = ax.axvspan(shown[0], shown[1], color=canvas.PALE, alpha=0.4, linewidth=0)
    others = finite["estimate"].drop(chosen, errors="ignore")
    ax.plot(x, np.outer(position, others), color=GREY, alpha=0.35, linewidth=0.7)
    entries: list[Entry] = []
    for k, item in enumerate(finite.index.intersection(chosen)):
        color, marker, line = canvas.style(k)
        row, own = finite.loc[item], points[points["item"] == item]
        ax.plot(x, row["estimate"] * position, color=color, linestyle=line)
        low, high = row["ci_low"] * position, row["ci_high"] * position
        ax.fill_between(x, low, high, color=color, alpha=0.15, linewidth=0)
        y = row["estimate"] * (own["at"] - middle) / width + own["shift"]
        reach = normal_quantile(result.study.alpha) * own["se"]
        ax.errorbar(own["at"], y, reach, fmt=marker, color=color, markersize=4, linewidth=0.8)
        kind = "" if row.get("kind") != "crossing" else ", crossing"
        grade = f" ({row['grade']}{kind})" if row["grade"] else ""
        entries.append((legend_symbol(color, marker, line), f"{item}{grade}"))
    if len(others):
        entries.append((legend_symbol(GREY, "", "-", alpha=0.5), "other items"))
    canvas.note_left_out(ax, table.index.difference(finite.index).tolist())
    canvas.label(ax, along.name, "Easiness at equal ability, in logits")
    canvas.legend(ax, [*entries, (span, "graded span")])
    return ax


def _chosen(result: DIFResult, table: pd.DataFrame, items: str | Iterable[str] | None) -> pd.Index:
    if items is not None:
        responses = result.study.responses
        return responses.items[item_mask(responses, items, "items")]
    flagged = table.loc[table["grade"].isin(["B", "C"]), "estimate"]
    return flagged[np.isfinite(flagged)].abs().nlargest(_MOST_FLAGGED).index
