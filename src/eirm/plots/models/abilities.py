"""Where the persons stand: densities by group."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from eirm.arrays import Floats, Ints
from eirm.diagnostics.empirical_curves import percent_scores
from eirm.differential import DIFResult
from eirm.errors import OptionError
from eirm.glmm import GLMMResult
from eirm.plots.drawing import canvas, samples
from eirm.plots.drawing.canvas import Entry, legend_symbol

_BINS = 400
_UNBOUNDED = (-np.inf, np.inf)


def abilities(
    result: GLMMResult | DIFResult,
    ax: Axes | None = None,
    *,
    group: str | pd.Series | None = None,
    method: str = "eap",
    dimension: str | None = None,
) -> Axes:
    """Plot the density of the ability estimates in each group, with a mark at its mean.

    Parameters
    ----------
    result
        Of `eirm.fit` or `eirm.fit_irt`; or of `eirm.dif` or `eirm.dbf`, whose persons' scores are
        shown as a percentage of the points on the items they answered.
    ax
        Where to draw; by default on a new figure.
    group
        A person property's name, or a Series indexed by person. By default the groups of the DIF
        analysis, or those with their own item curves or ability distribution in the model.
    method : {"eap", "map", "wle"}
        How a model's abilities are estimated.
    dimension
        Which of several abilities to show. By default all.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import eirm
    >>> exam = eirm.simulate(800, 20, gap=-0.5, seed=1)
    >>> model = eirm.fit("response ~ 0 + item + group + (1|person)", exam)
    >>> ax = eirm.plots.abilities(model, group="group")
    """
    if isinstance(result, DIFResult):
        values, name = percent_scores(result.study.responses), "Score, in percent of the points"
        labels, codes = samples.own_groups(result, group)
        weights, bounds = result.study.weights, (0.0, 100.0)
    else:
        canvas.expect(result, GLMMResult, "eirm.fit, eirm.fit_irt, eirm.dif or eirm.dbf")
        table = samples.estimates(result, method, dimension)
        properties, weights = result.fitted_persons()
        labels, codes = _model_groups(result, group, table.index, properties)
        values, name, bounds = table.to_numpy().T.ravel(), f"Ability ({method.upper()})", _UNBOUNDED
        if (size := table.shape[1]) > 1:
            first = [f"{own}, " if len(labels) > 1 else "" for own in labels]
            codes = np.where(codes < 0, -1, codes * size + np.arange(size)[:, None]).ravel()
            labels = pd.Index([f"{own}{column}" for own in first for column in table])
            weights = None if weights is None else np.tile(weights, size)
    samples.check_groups(labels)
    ax = canvas.axes(ax, 6.4, 3.6)
    entries = _densities(ax, values, samples.or_ones(weights, len(values)), labels, codes, bounds)
    ax.set_ylim(bottom=0)
    ax.margins(x=0)
    canvas.label(ax, name, "Density")
    canvas.legend(ax, entries)
    return ax


def _model_groups(
    model: GLMMResult, group: str | pd.Series | None, persons: pd.Index, properties: pd.DataFrame
) -> tuple[pd.Index, Ints]:
    if group is not None:
        return samples.read_groups(group, persons, properties)
    try:
        return samples.model_groups(model.measurement(), None)
    except OptionError:  # with facets or several abilities, the model has no sets of curves
        return pd.Index(["all"]), np.zeros(len(persons), dtype=int)


def _densities(
    ax: Axes,
    values: Floats,
    weights: Floats,
    labels: pd.Index,
    codes: Ints,
    bounds: tuple[float, float],
) -> list[Entry]:
    entries: list[Entry] = []
    for k, name in enumerate(canvas.shortened_apart(labels)):
        own = (codes == k) & np.isfinite(values) & (weights > 0)
        color, marker, linestyle = canvas.style(k)
        if own.any() and np.ptp(values[own]) > 0:
            x, y = density(values[own], weights[own], bounds)
            ax.plot(x, y, color=color, linestyle=linestyle)
            ax.fill_between(x, y, color=color, alpha=0.25 / max(2, len(labels)), linewidth=0)
        if own.any():
            mean = np.average(values[own], weights=weights[own])
            ax.plot(mean, 0, color=color, marker=marker, clip_on=False, zorder=3, in_layout=False)
        count = f"n = {own.sum():,}"
        text = f"{name} ({count})" if len(labels) > 1 else count
        entries.append((legend_symbol(color, marker, linestyle), text))
    return entries


def density(
    values: Floats, weights: Floats, bounds: tuple[float, float] = _UNBOUNDED
) -> tuple[Floats, Floats]:
    """Smooth with a normal kernel, reflected at the bounds, too wide to show single raw scores."""
    sd = np.sqrt(np.cov(values, aweights=weights, ddof=0))
    n = weights.sum() ** 2 / (weights**2).sum()
    steps = np.diff(np.quantile(values, np.linspace(0.1, 0.9, 200), method="lower"))
    width = max(0.9 * sd * n**-0.2, 0.6 * steps.max()) or 0.01
    span = max(values.min() - 3 * width, bounds[0]), min(values.max() + 3 * width, bounds[1])
    shares, edges = np.histogram(values, _BINS, span, weights=weights / weights.sum())
    centres = (edges[1:] + edges[:-1]) / 2
    images = centres, 2 * bounds[0] - centres, 2 * bounds[1] - centres
    kernel = sum(np.exp(-0.5 * ((edges[:, None] - image) / width) ** 2) for image in images)
    return edges, kernel @ shares / (width * np.sqrt(2 * np.pi))
