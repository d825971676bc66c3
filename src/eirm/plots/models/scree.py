"""The scree plot."""

from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from eirm.factor.eigenvalues import Scree
from eirm.plots.drawing import canvas
from eirm.plots.drawing.canvas import BLUE, RED, legend_symbol
from eirm.simulation.checks import count


def scree(result: Scree, ax: Axes | None = None, *, factors: int = 20) -> Axes:
    """Plot the leading eigenvalues against those of independent items.

    Parameters
    ----------
    result
        Of `eirm.scree`.
    ax
        Where to draw; by default on a new figure.
    factors
        The most eigenvalues to show.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import eirm
    >>> ax = eirm.plots.scree(eirm.scree(eirm.simulate(500, 10, seed=1)))
    """
    canvas.expect(result, Scree, "eirm.scree")
    table = result.table.head(count("factors", factors))
    ax = canvas.axes(ax, 5.6, 3.6)
    ax.plot(table["eigenvalue"], color=BLUE, marker="o", markersize=5, markerfacecolor="white")
    ax.plot(table["eigenvalue"].head(result.n_factors), "o", color=BLUE, markersize=6)
    ax.plot(table["random_95"], color=RED, linestyle="--", zorder=1)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
    ax.set_xlim(0.5, len(table) + 0.5)
    ax.set_ylim(bottom=min(0, table["eigenvalue"].min()))
    total = len(result.table)
    shown = f" (first {len(table)} of {total})" if len(table) < total else ""
    canvas.label(ax, f"Factor{shown}", "Eigenvalue")
    entries = [
        (legend_symbol(BLUE, "o", "-"), f"observed ({result.n_factors} above chance)"),
        (legend_symbol(RED, "", "--"), "chance, 95th percentile"),
    ]
    canvas.legend(ax, entries)
    return ax
