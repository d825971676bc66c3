"""Item curves over observed proportions."""

from collections.abc import Hashable

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from eirm.diagnostics.empirical_curves import (
    GroupCurve,
    averaged_curves,
    fitted_curves,
    matching_scores,
    smoothed_curves,
)
from eirm.diagnostics.posterior_sums import posteriors_of
from eirm.differential import DIFResult
from eirm.errors import OptionError, check_choice
from eirm.glmm import GLMMResult
from eirm.plots.drawing import canvas, samples
from eirm.plots.drawing.canvas import Entry, Properties, legend_symbol
from eirm.simulation.checks import count


def item_curves(
    result: GLMMResult | DIFResult,
    ax: Axes | None = None,
    *,
    item: Hashable | None = None,
    group: str | pd.Series | None = None,
    bins: int = 8,
    min_persons: int = 10,
) -> Axes:
    """Plot one item's curve in each group, over the proportions that were observed.

    For a model the curves are the fitted ones, and a person counts towards each level of ability by
    their posterior probability of it. For a DIF result no model is assumed: the curves are smoothed
    means over the score on the anchor and the item itself.

    With facets, testlets or several abilities, the axis is the ability that the item measures, with
    its testlet's effect, and the curve is averaged over the raters and occasions that persons met.

    Parameters
    ----------
    result
        Of `eirm.fit`, `eirm.fit_irt`, `eirm.dif` or `eirm.dbf`.
    ax
        Where to draw; by default on a new figure.
    item
        The item's name.
    group
        As in `abilities`.
    bins
        The most points for a group; they hold about equal shares of all persons.
    min_persons
        A point that stands for fewer persons is not drawn, nor is a group that small.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import eirm
    >>> exam = eirm.simulate(2000, 20, dif={"item04": -0.8}, seed=1)
    >>> result = eirm.dif(exam, "group", reference="reference")
    >>> ax = eirm.plots.item_curves(result, item="item04")
    """
    bins, min_persons = count("bins", bins, least=2), count("min_persons", min_persons)
    if isinstance(result, DIFResult):
        responses = result.study.responses
        items, max_scores = responses.items, responses.max_scores
        labels, codes = samples.own_groups(result, group)
        column, name = _column(items, item), "Score on the anchor and this item, in percent"
        curves = smoothed_curves(
            responses.stored_scores[:, column],
            matching_scores(responses, items.isin(result.anchor), column),
            result.study.weights,
            [codes == k for k in range(len(labels))],
            bins=bins,
            min_persons=min_persons,
        )
    elif (posteriors := posteriors_of(result)) is not None:
        of_rows = posteriors.items.index.get_level_values(0)
        items, persons = of_rows.unique(), posteriors.persons
        labels, codes = pd.Index(["all"]), np.zeros(len(persons), dtype=int)
        if group is not None:
            labels, codes = samples.read_groups(group, persons, result.fitted_persons()[0])
        samples.check_groups(labels)
        column, name = _column(items, item), "Ability"
        max_scores = np.full(len(items), posteriors.n_categories - 1)
        members = [codes == k for k in range(len(labels))]
        curves = averaged_curves(posteriors, of_rows == items[column], members, bins=bins)
    else:
        model = samples.measurement(result, "eirm.fit, eirm.fit_irt, eirm.dif or eirm.dbf")
        items, max_scores = model.items, model.max_scores
        labels, codes = samples.model_groups(model, group)
        column, name = _column(items, item), "Ability"
        curves = fitted_curves(model, column, [codes == k for k in range(len(labels))], bins=bins)
    samples.check_groups(labels)
    ax = canvas.axes(ax, 5.6, 4)
    canvas.legend(ax, _draw(ax, labels, list(curves), min_persons))
    top = int(max_scores[column])
    ax.set_ylim(-0.03 * top, 1.03 * top)
    ax.grid(color="black", alpha=0.06)
    what = "Mean score" if top > 1 else "Proportion right"
    canvas.label(ax, name, f"{what} on {canvas.shortened(items[column])}")
    return ax


def _column(items: pd.Index, item: Hashable | None) -> int:
    if item is None:
        raise OptionError(f"Name the item to draw, as in item={str(items[0])!r}.")
    names = items.astype(str).tolist()
    check_choice("item", str(item), names)
    return names.index(str(item))


def _draw(ax: Axes, labels: pd.Index, curves: list[GroupCurve], min_persons: int) -> list[Entry]:
    entries: list[Entry] = []
    most = max(1.0, *(curve.n.max(initial=0) for curve in curves))
    names = canvas.shortened_apart(labels)
    for k, (name, curve) in enumerate(zip(names, curves, strict=True)):
        color, marker, linestyle = canvas.style(k)
        text = name if len(labels) > 1 else "curve and observed"
        if curve.n.sum() < min_persons - 1e-6:
            entries.append((legend_symbol(color, "x"), f"{text}: too few responses"))
            continue
        ax.plot(*curve.curve, color=color, linestyle=linestyle)
        shown = curve.n >= min_persons
        properties: Properties = {"marker": marker, "edgecolors": "white", "linewidths": 0.5}
        areas = 14 + 40 * curve.n[shown] / most
        ax.scatter(curve.x[shown], curve.y[shown], areas, color=color, zorder=3, **properties)
        entries.append((legend_symbol(color, marker, linestyle), text))
    return entries
