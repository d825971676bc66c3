"""An axis of names that shows as many as fit, whatever size it is drawn at."""

from collections.abc import Sequence
from math import ceil
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import Formatter, Locator

from eirm.arrays import Floats
from eirm.plots.canvas import literal, shortened, size

_FONT = 8
_LINE = 1.2 * _FONT / 72  # inches that one name takes across its direction of writing


class _Thinned(Locator):
    """Ticks at the positions with priority first, then at even steps in the room that is left."""

    def __init__(self, priority: Floats) -> None:
        self._priority = priority

    def __call__(self) -> Any:
        axis: Any = self.axis
        low, high = sorted(axis.get_view_interval())
        inches = size(axis.axes)[axis.axis_name == "y"]
        step = max(1, ceil(_LINE * (high - low) / max(inches, _LINE)))
        ranked = np.argsort(-self._priority, kind="stable")[: np.count_nonzero(self._priority)]
        free, chosen = np.ones(len(self._priority), bool), []
        for k in (*ranked, *range(0, len(free), step)):
            if free[k] and low <= k <= high:
                chosen.append(k)
                free[max(0, k - step + 1) : k + step] = False
        return sorted(chosen)


class _Names(Formatter):
    def __init__(self, names: list[str]) -> None:
        self._names = names

    def __call__(self, x: float, pos: int | None = None) -> str:
        return self._names[round(x)] if 0 <= round(x) < len(self._names) else ""


def name_axis(
    ax: Axes, which: str, names: Sequence[Any], priority: Floats | None = None, before: float = 0
) -> None:
    """Label positions 0, 1, ... of axis `which`, "x" or "y"; the latter runs downward.

    Where not all names fit, those with a positive `priority` come first, the highest leading.
    `before` is room left free ahead of the first name on "x".
    """
    axis = ax.xaxis if which == "x" else ax.yaxis
    texts = [shortened(name, 22 if which == "x" else 44) for name in names]
    axis.set_major_locator(_Thinned(np.zeros(len(texts)) if priority is None else priority))
    axis.set_major_formatter(_Names([literal(text) for text in texts]))
    axis.set_tick_params(labelsize=_FONT, length=2)
    margin = 0.5 + 0.005 * len(texts)
    if which == "x":
        ax.set_xlim(-max(margin, before), len(texts) - 1 + margin)
        crowded = (len(texts) + before) * (max(map(len, texts)) + 1) * 0.6 * _FONT / 72 > size(ax)[
            0
        ]
        axis.set_tick_params(labelrotation=90 if crowded else 0)
    else:
        ax.set_ylim(len(texts) - 1 + margin, -margin)
