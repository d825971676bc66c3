"""How the flags depend on the anchor."""

from collections.abc import Hashable, Mapping

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from eirm.differential import DIFResult
from eirm.differential.grades import B
from eirm.differential.interface import Statistics
from eirm.differential.plan import Run, screened
from eirm.errors import OptionError, check_choice
from eirm.numerics.threads import single_thread
from eirm.plots.drawing import canvas
from eirm.plots.drawing.canvas import BLUE, ORANGE, Entry, legend_symbol
from eirm.plots.drawing.ticks import name_axis


def anchors(
    result: DIFResult | Mapping[Hashable, DIFResult],
    ax: Axes | None = None,
    *,
    method: str | None = None,
    focal: Hashable | None = None,
) -> Axes:
    """Plot how many items are flagged, and in whose favour, under each choice of anchor.

    Parameters
    ----------
    result
        Of `eirm.dif` by the explanatory model: each item is taken as the only anchor in turn, as
        the first item is in ``item*group``, at the cost of one more fit. Or a mapping from names to
        results of any method, each with its own anchor.
    ax
        Where to draw; by default on a new figure.
    method
        The method whose flags are counted; by default the first.
    focal
        The focal group whose flags are counted; by default the first.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import eirm
    >>> exam = eirm.simulate(1500, 10, dif={"item01": -0.8}, seed=1)
    >>> ax = eirm.plots.anchors(eirm.dif(exam, "group", reference="reference"))
    """
    if isinstance(result, Mapping) and not result:
        raise OptionError("This plot takes the result of eirm.dif, or several by name; got none.")
    results = result if isinstance(result, Mapping) else {"": result}
    for one in results.values():
        canvas.expect(one, DIFResult, "eirm.dif")
    first = next(iter(results.values()))
    focal = first.focal[0] if focal is None else focal
    if any(one.reference != first.reference for one in results.values()):
        raise OptionError("The results have different reference groups. Give them all the same.")
    own = {name: _own_counts(one, method, focal) for name, one in results.items()}
    counts = own if isinstance(result, Mapping) else _each_item(first, method, focal)
    ax = canvas.axes(ax, np.clip(2 + 0.14 * len(counts), 6.4, 14), 4.2)
    entries = _bars(ax, pd.DataFrame(counts).T, first.reference, focal)
    if isinstance(result, Mapping):
        canvas.label(ax, "Anchor")
    else:
        ax.axhline(sum(own[""][:2]), color="black", linestyle="--", linewidth=1)
        entries.append((legend_symbol("black", "", "--"), "B or C with the result's anchor"))
        canvas.label(ax, "The only anchor item, in order of its own DIF")
    ax.yaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set_ylim(0, max(1.05, ax.get_ylim()[1]))
    canvas.label(ax, y=f"Number of {first.kind}s")
    canvas.legend(ax, entries)
    return ax


def _run(result: DIFResult, method: str | None, focal: Hashable) -> tuple[Run, int]:
    method = result.methods[0] if method is None else method
    check_choice("method", method, result.methods)
    check_choice("focal group", focal, result.focal)
    return result.runs[method], result.focal.index(focal)


def _count(result: DIFResult, statistics: Statistics, row: int) -> list[int]:
    """Count the flags for the reference group, those for the focal one, and what is significant."""
    flagged, positive = statistics.grade[row] >= B, statistics.estimate[row] > 0
    kinds = flagged & ~positive, flagged & positive, statistics.pvalue[row] < result.study.alpha
    return [int(kind[result.shown].sum()) for kind in kinds]


def _own_counts(result: DIFResult, method: str | None, focal: Hashable) -> list[int]:
    run, row = _run(result, method, focal)
    return _count(result, run.statistics, row)


@single_thread()
def _each_item(result: DIFResult, method: str | None, focal: Hashable) -> dict[str, list[int]]:
    (run, row), study = _run(result, method, focal), result.study.recoded
    if run.method.name != "eirm" or result.kind != "item":
        raise OptionError(
            'One item can anchor only eirm.dif with method="eirm". Otherwise give results by '
            'name, as in {"auto": result, "all": other}.'
        )
    analysis, items = run.method.prepare(study), study.responses.items
    estimate = analysis.statistics(result.studied, study.administered).estimate[row]
    counts = {}
    for column in np.argsort(estimate):
        if np.isfinite(estimate[column]):
            anchor = study.administered & (items == items[column])
            raw = analysis.statistics(result.studied, anchor)
            counts[items[column]] = _count(
                result, screened(study, result.studied, anchor, raw), row
            )
    if not counts:
        raise OptionError("No item has a finite estimate, so none can anchor the others.")
    return counts


def _bars(ax: Axes, counts: pd.DataFrame, reference: Hashable, focal: Hashable) -> list[Entry]:
    at = np.arange(len(counts))
    low = ax.bar(at, counts[0], 0.75, color=BLUE)
    high = ax.bar(at, counts[1], 0.75, counts[0], color=ORANGE, hatch="////", linewidth=0)
    size = 4 if len(at) < 80 else 2
    ax.plot(at, counts[2], "o", color="black", markersize=size, clip_on=False, in_layout=False)
    ax.use_sticky_edges = False
    name_axis(ax, "x", counts.index)
    return [
        (low[0], f"B or C, favours {reference}"),
        (high[0], f"B or C, favours {focal}"),
        (legend_symbol("black", "o", markersize=4), "significant"),
    ]
