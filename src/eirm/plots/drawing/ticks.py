"""An axis of names that shows as many as fit, whatever size it is drawn at."""

from collections.abc import Hashable, Sequence
from math import ceil

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.collections import LineCollection
from matplotlib.ticker import Formatter, Locator
from scipy import optimize

from eirm.arrays import Bools, Floats, Ints
from eirm.plots.drawing.canvas import GREY, literal, shortened_apart, size

_FONT = 8
#: The inches that one name takes across its direction of writing.
NAME_INCHES = 1.2 * _FONT / 72
_LEADER_POINTS = 7


class _NameLocator(Locator):
    """Places every required name, and then others at even steps in the room that is left."""

    def __init__(self, ax: Axes, which: str, required: Bools) -> None:
        self._ax, self._which, self._required = ax, which, required

    def __call__(self) -> list[float]:
        return self.layout()[1].tolist()

    def layout(self) -> tuple[Ints, Floats]:
        """Return the positions that are named, and where their names stand, both in order."""
        width, height = size(self._ax)
        inches = width if self._which == "x" else height
        low, high = sorted(self._ax.get_xlim() if self._which == "x" else self._ax.get_ylim())
        gap = 1.001 * NAME_INCHES * (high - low) / max(inches, NAME_INCHES)
        positions = np.arange(len(self._required))
        visible = (low <= positions) & (positions <= high)
        required = positions[visible & self._required]
        places = _spread(required, gap, low, high)
        others = positions[visible & ~self._required & (positions % ceil(gap) == 0)]
        others = others[np.abs(others[:, None] - places).min(axis=1, initial=np.inf) >= gap]
        places = np.append(places, others)
        order = np.argsort(places)
        return np.append(required, others)[order], places[order]


def _spread(positions: Ints, gap: float, low: float, high: float) -> Floats:
    """Move sorted positions as little as possible so that they lie `gap` apart, within limits."""
    if len(positions) < 2:
        return positions.astype(float)
    steps = min(gap, (high - low) / (len(positions) - 1)) * np.arange(len(positions))
    starts = optimize.isotonic_regression(positions - steps).x
    return np.clip(starts, low, high - steps[-1]) + steps


class _NameFormatter(Formatter):
    def __init__(self, names: list[str], locator: _NameLocator) -> None:
        self._names, self._locator = names, locator

    def __call__(self, x: float, pos: int | None = None) -> str:
        return self.format_ticks([x])[0]

    def format_ticks(self, values: list[float]) -> list[str]:
        positions, places = self._locator.layout()
        moved = dict(zip(places.tolist(), positions.tolist(), strict=True))
        named = (moved.get(value, round(value)) for value in values)
        return [self._names[k] if 0 <= k < len(self._names) else "" for k in named]


class _Leaders(LineCollection):
    """Stands in for the ticks and grid, with a line from each named position to its name."""

    def __init__(self, ax: Axes, which: str, locator: _NameLocator) -> None:
        transform = ax.get_xaxis_transform() if which == "x" else ax.get_yaxis_transform()
        super().__init__([], linewidths=0.6, transform=transform, clip_on=False, zorder=1.2)
        self.set_in_layout(False)
        self._ax, self._which, self._locator = ax, which, locator

    def draw(self, renderer: RendererBase) -> None:
        width, height = size(self._ax)
        outside = -_LEADER_POINTS / 72 / (height if self._which == "x" else width)
        positions, places = self._locator.layout()
        leaders = [[(k, 0), (place, outside)] for k, place in zip(positions, places, strict=True)]
        grid = [[(k, 0), (k, 1)] for k in positions]
        segments = np.reshape(leaders + grid, (-1, 2, 2))
        self.set_segments(list(segments if self._which == "x" else segments[..., ::-1]))
        self.set_color([GREY] * len(leaders) + ["#0000000F"] * len(grid))
        super().draw(renderer)


def name_axis(
    ax: Axes,
    which: str,
    names: Sequence[Hashable],
    required: Bools | None = None,
    before: float = 0,
) -> None:
    """Label positions 0, 1, ... of axis `which`, "x" or "y"; the latter runs downward.

    The `required` names are always shown, moved apart if they would overlap. `before` is room left
    free ahead of the first name on "x".
    """
    axis = ax.xaxis if which == "x" else ax.yaxis
    texts = shortened_apart(names, 22 if which == "x" else 44)
    locator = _NameLocator(ax, which, np.zeros(len(texts), bool) if required is None else required)
    axis.set_major_locator(locator)
    axis.set_major_formatter(_NameFormatter([literal(text) for text in texts], locator))
    axis.set_tick_params(labelsize=_FONT, length=0, pad=_LEADER_POINTS + 1)
    axis.grid(False)
    ax.add_collection(_Leaders(ax, which, locator), autolim=False)
    margin = 0.5 + 0.005 * len(texts)
    if which == "x":
        ax.set_xlim(-max(margin, before), len(texts) - 1 + margin)
        inches_each = (max(map(len, texts)) + 1) * 0.6 * _FONT / 72
        crowded = (len(texts) + before) * inches_each > size(ax)[0]
        axis.set_tick_params(labelrotation=90 if crowded else 0)
    else:
        ax.set_ylim(len(texts) - 1 + margin, -margin)
