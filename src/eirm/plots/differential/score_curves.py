"""The groups' expected total scores."""

from collections.abc import Hashable

from matplotlib.axes import Axes
from matplotlib.patches import Patch

from eirm.differential import DIFResult
from eirm.differential.methods.explanatory.findings.score_curves import DTFResult
from eirm.errors import OptionError, check_choice
from eirm.plots.drawing import canvas
from eirm.plots.drawing.canvas import BLUE, GREY, RED, Entry, legend_symbol

#: The share of the focal group that lies beyond each end of the plot.
_TAIL = 0.002


def dtf(
    result: DIFResult | DTFResult,
    ax: Axes | None = None,
    *,
    focal: Hashable | None = None,
    difference: bool = False,
) -> Axes:
    """Plot the expected total score against ability, in a focal group and in the reference.

    The band is the pointwise interval of the difference, drawn around the focal group's curve.

    Parameters
    ----------
    result
        Of `eirm.dif` or `eirm.dbf` by the explanatory model, or what its ``dtf()`` returns.
    ax
        Where to draw; by default on a new figure.
    focal
        The focal group; by default the first.
    difference
        Draw the focal minus the reference curve, which shows a small difference better.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import eirm
    >>> exam = eirm.simulate(1500, 10, dif={"item01": -0.8}, seed=1)
    >>> ax = eirm.plots.dtf(eirm.dif(exam, "group", reference="reference"))
    """
    canvas.expect(result, DIFResult | DTFResult, "eirm.dif")
    if isinstance(result, DIFResult):
        if not any(run.method.name == "eirm" for run in result.runs.values()):
            raise OptionError('Test curves need the result of eirm.dif with method="eirm".')
        result = result.dtf()
    groups = result.table.index.tolist()
    focal = groups[0] if focal is None else focal
    check_choice("focal group", focal, groups)
    curves = result.curves[[group == focal for group in result.curves["focal"]]]
    curves = curves[curves["share"].cumsum().between(_TAIL, 1 - _TAIL)].set_index("ability")
    base = curves["reference_score"] * (not difference)
    ax = canvas.axes(ax, 6, 4)
    low, high = base + curves["ci_low"], base + curves["ci_high"]
    ax.fill_between(curves.index, low, high, color=RED, alpha=0.2, linewidth=0)
    ax.plot(base, color=GREY if difference else BLUE)
    ax.plot(base + curves["difference"], color=RED, linestyle="--")
    entries: list[Entry] = [
        (legend_symbol(GREY if difference else BLUE, "", "-"), result.reference),
        (legend_symbol(RED, "", "--"), focal),
        (Patch(color=RED, alpha=0.2, linewidth=0), "Interval of the difference"),
    ]
    ax.margins(x=0)
    ax.grid(color="black", alpha=0.06)
    canvas.label(ax, "Ability", "Difference in expected score" if difference else "Expected score")
    canvas.legend(ax, entries)
    return ax
