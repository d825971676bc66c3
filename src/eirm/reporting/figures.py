"""Where the marks of the report's plots go; ``templates/figures.html`` draws them.

Positions are percentages of a frame that the browser sizes, so text keeps the page's own size on a
phone and on paper, and long names wrap. An image from matplotlib would shrink with the screen, and
could not be made without changing settings that other threads share.
"""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from eirm.arrays import Floats
from eirm.diagnostics.empirical_curves import matching_scores, smoothed_curves
from eirm.factor.eigenvalues import Scree
from eirm.reporting.analysis import ReportAnalysis
from eirm.reporting.common_scale import CompletedScores
from eirm.reporting.comparison import PanelResult
from eirm.reporting.wording import counted

_MOST_NAMED_UNFLAGGED = 12
_LEVELS = 8
_FACTORS = 20


@dataclass(frozen=True)
class Axis:
    """An axis from `low` to `high`."""

    low: float
    high: float

    def percent(self, values: object) -> Floats:
        """Return how far along the axis the values lie; those beyond it go to its ends."""
        share = (np.asarray(values, dtype=float) - self.low) / (self.high - self.low)
        return np.round(100 * np.clip(share, 0, 1), 1)

    @property
    def ticks(self) -> list[tuple[float, str]]:
        """The position and text of up to six round numbers."""
        span = self.high - self.low
        steps = np.array([1, 2, 5, 10]) * 10 ** np.floor(np.log10(span / 5))
        step = steps[span / steps <= 5.5][0]
        values = step * np.arange(np.ceil(self.low / step), np.floor(self.high / step + 1e-9) + 1)
        texts = [f"{value + 0.0:g}".replace("-", "\u2212") for value in values]
        return list(zip(self.percent(values).tolist(), texts, strict=True))


class PlotSeries(NamedTuple):
    """A line and marks, each as (x, y) from the frame's top left corner."""

    name: str
    line: list[tuple[float, float]]
    marks: list[tuple[float, float]]


class LinePlot(NamedTuple):
    """Series in a frame."""

    x: Axis
    y: Axis
    series: list[PlotSeries]


class ForestRow(NamedTuple):
    """One item or bundle with its interval, or many without, over the bands of B and C.

    `name` is None for many. `cuts` are where large, moderate, moderate and large begin.
    """

    name: Hashable | None
    note: str
    mark: str
    positions: list[float]
    interval: list[float]
    cuts: list[float]


class ForestPlot(NamedTuple):
    """Rows on a shared scale."""

    scale: Axis
    rows: list[ForestRow]


def overview(panel: PanelResult) -> ForestPlot | None:
    """Lay out the deciding method's estimates, with a named row for everything that is flagged."""
    result, flags = panel.result, panel.flags
    flags = flags.assign(mark=flags["grade"].mask(flags["unconfirmed"], "unconfirmed"))
    decided_here = flags["method"] == result.methods[0]
    # Another method's estimate may be in other units, so such a flag gets a row with no mark.
    flags.loc[~decided_here, ["estimate", "ci_low", "ci_high", "b", "c"]] = np.nan
    flags = flags[flags["estimate"].notna() | flags["mark"].isin(["B", "C"])]
    if flags.empty:
        return None
    sizes = flags[["estimate", "c"]].abs().to_numpy(float)
    reach = 1.3 * sizes[np.isfinite(sizes)].max(initial=0.01)
    scale = Axis(-reach, reach)
    counts = flags["mark"].map(flags["mark"].value_counts())
    named = flags["mark"].isin(["B", "C"]) | (counts <= _MOST_NAMED_UNFLAGGED)
    several = len(result.focal) > 1
    rows = [
        ForestRow(
            row.name,
            row.focal if several else "",
            "crossing" if row.crossing else row.mark,
            _known(scale, [row.estimate]),
            _known(scale, [row.ci_low, row.ci_high]),
            _known(scale, [-row.c, -row.b, row.b, row.c]),
        )
        for row in flags[named].sort_values("estimate", kind="stable").itertuples()
    ]
    for mark, rest in flags[~named].groupby("mark"):
        b, c = rest[["b", "c"]].iloc[0] if rest["b"].nunique() == 1 else (np.nan, np.nan)
        note = counted(len(rest), "comparison" if several else result.kind)
        positions = np.unique(scale.percent(rest["estimate"])).tolist()
        rows.append(ForestRow(None, note, mark, positions, [], _known(scale, [-c, -b, b, c])))
    return ForestPlot(scale, rows)


def item_curves(analysis: ReportAnalysis, item: Hashable, focal: list[str]) -> LinePlot:
    """Lay out how the reference and some `focal` groups did on an item, by level of the score."""
    result, min_cell = analysis.items.result, analysis.sample.min_cell
    study, responses = result.study, result.study.responses
    column = responses.items.get_loc(item)
    groups = study.groups.get_indexer([result.reference, *focal])
    percent: Floats
    if isinstance(analysis.scale, CompletedScores):
        percent = 100 * analysis.scale.total / analysis.scale.points
    else:
        anchors = result.runs[result.methods[0]].anchor[groups[1:] - 1]
        percent = matching_scores(responses, anchors.all(axis=0), column)
    members = [study.group == group for group in groups]
    curves = smoothed_curves(
        responses.stored_scores[:, column],
        percent,
        study.weights,
        members,
        bins=_LEVELS,
        min_persons=min_cell,
    )
    x, y = Axis(0, 100), Axis(0, int(responses.max_scores[column]))
    series = []
    for name, curve in zip(study.groups[groups], curves, strict=True):
        shown = curve.n >= min_cell
        marks = _points(x, y, curve.x[shown], curve.y[shown])
        series.append(PlotSeries(name, _points(x, y, *curve.curve[:, ::2]), marks))
    return LinePlot(x, y, series)


def eigenvalues(result: Scree) -> LinePlot:
    """Lay out the scree plot."""
    table = result.table.head(_FACTORS)
    factors = np.arange(1.0, len(table) + 1)
    highest = table[["eigenvalue", "random_95"]].max(axis=None)
    x, y = Axis(0.5, max(len(table), 3) + 0.5), Axis(0, 1.05 * highest)
    observed = _points(x, y, factors, table["eigenvalue"])
    chance = _points(x, y, factors, table["random_95"])
    series = [PlotSeries("observed", observed, observed), PlotSeries("by chance", chance, [])]
    return LinePlot(x, y, series)


def _known(scale: Axis, values: list[float]) -> list[float]:
    return [] if pd.isna(values).any() else scale.percent(values).tolist()


def _points(x: Axis, y: Axis, across: Floats, up: Floats) -> list[tuple[float, float]]:
    down = np.round(100 - y.percent(up), 1)
    return list(zip(x.percent(across).tolist(), down.tolist(), strict=True))
