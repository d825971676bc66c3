"""Power and false flags against the sample size."""

from matplotlib.axes import Axes
from matplotlib.ticker import NullLocator, PercentFormatter

from eirm.planning import PowerResult
from eirm.plots.drawing import canvas
from eirm.plots.drawing.canvas import GREY, Entry, Properties, legend_symbol
from eirm.plots.drawing.intervals import dodge

_RATES = {"power": ("-", None), "false_flag_rate": (":", "white")}


def power(result: PowerResult, ax: Axes | None = None) -> Axes:
    """Plot each method's power and false-flag rate by sample size, with two Monte Carlo errors.

    Parameters
    ----------
    result
        Of `eirm.power`.
    ax
        Where to draw; by default on a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import eirm
    >>> planned = eirm.power(
    ...     n_persons=[300, 1000], n_items=10, dif={0: -0.8}, method="mh", replications=10, seed=1
    ... )
    >>> ax = eirm.plots.power(planned)
    """
    canvas.expect(result, PowerResult, "eirm.power")
    table = result.table
    ax = canvas.axes(ax, 6, 4)
    sizes, methods = table["n_persons"].unique(), table.groupby("method", sort=False, observed=True)
    spread = max(2, sizes.max() / sizes.min()) ** 0.06
    entries: list[Entry] = []
    for k, (method, rows) in enumerate(methods):
        color, marker, _ = canvas.style(k)
        at = rows["n_persons"] * spread ** dodge(k, len(methods))
        for rate, (linestyle, face) in _RATES.items():
            properties: Properties = {"marker": marker, "linestyle": linestyle, "mfc": face}
            ax.errorbar(
                at, rows[rate], 2 * rows[f"{rate}_se"], color=color, elinewidth=1, **properties
            )
        entries.append((legend_symbol(color, marker), method))
    ax.set_xscale("log")
    ax.set_xticks(sizes, [f"{n:,}" for n in sizes], rotation=90 if len(sizes) > 7 else 0)
    ax.xaxis.set_minor_locator(NullLocator())
    ax.set_xlim(sizes.min() / spread, sizes.max() * spread)
    ax.set_ylim(-0.03, 1.03)
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.grid(color="black", alpha=0.06)
    canvas.label(ax, "Persons in all groups", "Items graded B or C")
    if table["power"].notna().any():
        entries.append((legend_symbol(GREY, "o", "-"), "with DIF (power)"))
    entries.append((legend_symbol(GREY, "o", ":", mfc="white"), "without (false flags)"))
    canvas.legend(ax, entries)
    return ax
