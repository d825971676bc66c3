"""Item curves over observed proportions, and information curves."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy import special

from eirm.arrays import Bools, Floats, Ints
from eirm.differential import DIFResult
from eirm.errors import OptionError, check_choice
from eirm.inference.measurement import Measurement
from eirm.plots import canvas, samples
from eirm.plots.canvas import Entry, key
from eirm.plots.samples import Model
from eirm.simulation.checks import count

_NODES, _BLOCK = 81, 4096


class _Trace(NamedTuple):
    """One group's curve (2, points), and its observed levels with their numbers of persons."""

    curve: Floats
    x: Floats
    y: Floats
    n: Floats


def item_curves(
    result: Model | DIFResult,
    ax: Axes | None = None,
    *,
    item: Any = None,
    group: str | pd.Series | None = None,
    bins: int = 8,
    min_persons: int = 10,
) -> Axes:
    """Plot one item's curve in each group, over the proportions that were observed.

    For a model the curves are the fitted ones, and a person counts towards each level of ability by
    their posterior probability of it. For a DIF result no model is assumed: the curves are smoothed
    means over the score on the anchor and the item itself.

    Parameters
    ----------
    result
        Of `eirm.fit`, `eirm.fit_irt`, `eirm.dif` or `eirm.dbf`.
    item
        The item's name.
    group
        As in `abilities`.
    bins
        The most points for a group; they hold about equal shares of all persons.
    min_persons
        A point that stands for fewer persons is not drawn, nor is a group that small.

    Examples
    --------
    >>> import eirm
    >>> exam = eirm.simulate(2000, 20, dif={"item04": -0.8}, seed=1)
    >>> found = eirm.dif(exam, "group", reference="reference")
    >>> ax = eirm.plots.item_curves(found, item="item04")
    """
    bins, min_persons = count("bins", bins, least=2), count("min_persons", min_persons)
    if isinstance(result, DIFResult):
        test: Any = result.study.responses
        labels, codes = samples.own_groups(result, group)
        column, name = _column(test.items, item), "Score on the anchor and this item, in percent"
        traces = _smoothed(result, column, codes, len(labels), bins, min_persons)
    else:
        test = m = samples.measurement(result, "eirm.fit, eirm.fit_irt, eirm.dif or eirm.dbf")
        labels, codes = samples.model_groups(m, group)
        column, name = _column(m.items, item), "Ability"
        traces = _fitted(m, column, codes, len(labels), bins)
    samples.check_groups(labels)
    ax = canvas.axes(ax, 5.6, 4)
    canvas.legend(ax, _draw(ax, labels, list(traces), min_persons))
    top = int(test.max_scores[column])
    ax.set_ylim(-0.03 * top, 1.03 * top)
    ax.grid(color="black", alpha=0.06)
    what = "Mean score" if top > 1 else "Proportion right"
    canvas.label(ax, name, f"{what} on {canvas.shortened(test.items[column])}")
    return ax


def _column(items: pd.Index, item: Any) -> int:
    if item is None:
        raise OptionError(f"Name the item to draw, as in item={str(items[0])!r}.")
    names = items.astype(str).tolist()
    check_choice("item", str(item), names)
    return names.index(str(item))


def _draw(ax: Axes, labels: pd.Index, traces: list[_Trace], min_persons: int) -> list[Entry]:
    entries: list[Entry] = []
    most = max(1.0, *(trace.n.max(initial=0) for trace in traces))
    for k, (name, trace) in enumerate(zip(labels, traces, strict=True)):
        color, marker, linestyle = canvas.style(k)
        text = canvas.shortened(name) if len(labels) > 1 else "curve and observed"
        if trace.n.sum() < min_persons - 1e-6:
            entries.append((key(color, "x"), f"{text}: too few responses"))
            continue
        ax.plot(*trace.curve, color=color, linestyle=linestyle)
        shown = trace.n >= min_persons
        look: dict[str, Any] = {"marker": marker, "edgecolors": "white", "linewidths": 0.5}
        areas = 14 + 40 * trace.n[shown] / most
        ax.scatter(trace.x[shown], trace.y[shown], areas, color=color, zorder=3, **look)
        entries.append((key(color, marker, linestyle), text))
    return entries


def _levels(x: Floats, sums: Floats, bins: int) -> Iterator[tuple[Floats, Floats, Floats]]:
    """Pool sums (groups, 3, points) of persons, weights and weighted scores into shared bins."""
    mass = sums[:, 0].sum(axis=0)
    level = (bins * (np.cumsum(mass) - mass / 2) / max(mass.sum(), 1)).astype(int).clip(0, bins - 1)
    for n, weight, score in sums:
        n, total, score, place = (np.bincount(level, v) for v in (n, weight, score, weight * x))
        yield place[total > 0] / total[total > 0], score[total > 0] / total[total > 0], n[total > 0]


def _terms(scores: Ints, weights: Floats | None) -> Floats:
    weights = samples.or_ones(weights, len(scores))
    return np.array([weights > 0, weights, weights * scores]) * (scores >= 0)


def _smoothed(
    result: DIFResult, column: int, codes: Ints, n_groups: int, bins: int, min_persons: int
) -> Iterator[_Trace]:
    responses = result.study.responses
    matched: Bools = np.asarray(responses.items.isin(result.anchor))
    matched[column] = True
    # Under an external matching score or a very short anchor, the whole test has to stand in.
    percent = samples.percent_scores(result, matched if matched.sum() > 3 else slice(None))
    terms = _terms(responses.scores[:, column], result.study.weights)
    x, level = np.unique(np.nan_to_num(percent).round(1), return_inverse=True)
    sums = np.array(
        [[np.bincount(level, t * (codes == k)) for t in terms] for k in range(n_groups)]
    )
    for own, observed in zip(sums, _levels(x, sums, bins), strict=True):
        curve = _local_line(x, own, min_persons)
        curve[1] = curve[1].clip(0, responses.max_scores[column])
        yield _Trace(curve, *observed)


def _local_line(x: Floats, sums: Floats, min_persons: int) -> Floats:
    """Fit a local linear regression, stopping short of the last few persons at either end."""
    n, weight, score = sums
    tail = max(min_persons, 0.02 * n.sum())
    inner = x[(np.cumsum(n) >= tail) & (np.cumsum(n[::-1])[::-1] >= tail)]
    if len(inner) < 2:
        return np.zeros((2, 0))
    points = np.linspace(inner[0], inner[-1], 60)
    sd = np.sqrt(np.cov(x, aweights=weight, ddof=0))
    width = max(1.8 * sd * n.sum() ** -0.2, 0.6 * np.diff(x[n > 0]).max(initial=1))
    offset = x - points[:, None]
    kernel = np.exp(-0.5 * (offset / width) ** 2)
    s0, s1, s2 = ((kernel * offset**power) @ weight for power in range(3))
    t0, t1 = kernel @ score, (kernel * offset) @ score
    return np.array([points, (s2 * t0 - s1 * t1) / (s0 * s2 - s1**2)])


def _fitted(m: Measurement, column: int, codes: Ints, n_groups: int, bins: int) -> Iterator[_Trace]:
    sd = max(np.sqrt(m.prior_mean.var() + np.mean(m.prior_sd**2)), 0.5)
    x = m.prior_mean.mean() + sd * np.linspace(-4, 4, _NODES)
    p = m.probabilities(x)
    expected = np.einsum("gcx,c->gx", p[:, column], np.arange(p.shape[2]))
    terms, sums = _terms(m.scores[:, column], m.weights), np.zeros((n_groups, 3, _NODES))
    for persons, posterior in _posteriors(m, x, p):
        for k in range(n_groups):
            sums[k] += (terms[:, persons] * (codes[persons] == k)) @ posterior
    shown = slice(_NODES // 8, -(_NODES // 8))
    for k, observed in enumerate(_levels(x, sums, bins)):
        # A group of the user's may mix persons with different curves.
        shares = np.bincount(m.group, terms[1] * (codes == k), len(m.groups))
        curve = shares[shares > 0] @ expected[shares > 0] / (shares.sum() or np.nan)
        yield _Trace(np.array([x, curve])[:, shown], *observed)


def _posteriors(m: Measurement, x: Floats, p: Floats) -> Iterator[tuple[Ints, Floats]]:
    """Yield some persons at a time, with their posterior probabilities (persons, points)."""
    for g, logs in enumerate(np.log(np.fmax(p, 1e-300))):
        members = np.flatnonzero(m.group == g)
        for start in range(0, len(members), _BLOCK):
            persons = members[start : start + _BLOCK]
            mean, sd = m.prior_mean[persons, None], np.fmax(m.prior_sd[persons, None], 1e-3)
            log = -0.5 * ((x - mean) / sd) ** 2
            for score in range(logs.shape[1]):
                log += (m.scores[persons] == score) @ logs[:, score]
            yield persons, special.softmax(log, axis=1)
