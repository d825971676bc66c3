"""The report's plots, as SVG images that the page carries inside it."""

import io
import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple
from urllib.parse import quote

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from eirm import plots
from eirm.differential import DIFResult
from eirm.errors import OptionError, ignore_library_warnings
from eirm.factor.eigenvalues import Scree
from eirm.reporting.analysis import Comparison

_WIDTH = 7.0
# Text is left to the browser, which has fonts for every script; the salt makes ids repeatable.
_STYLE = {"svg.fonttype": "none", "svg.hashsalt": "eirm", "font.size": 9}
_NOT_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


class Picture(NamedTuple):
    """An image's address, which holds the image; or the reason why there is none."""

    source: str = ""
    refusal: str = ""


def overview(comparison: Comparison, method: str) -> Picture:
    """Draw one method's estimates, marked with the overall grades."""
    one = comparison.result.only(method)
    one = replace(one, table=one.table.assign(grade=comparison.flags["grade"].to_numpy()))
    if one.kind == "item":
        return _picture(partial(plots.dif, one), 3.8)
    return _picture(partial(plots.dbf, one), min(1.5 + 0.28 * len(one.table), 8.5))


def item_curves(result: DIFResult, item: str, min_cell: int) -> Picture:
    """Draw how each group did on an item at each level of the score."""

    def draw(ax: Axes) -> None:
        plots.item_curves(result, ax, item=item, min_persons=min_cell)
        # Sizes would give the count behind each point, and so by subtraction a hidden point's.
        for points in ax.collections:
            points.set(sizes=[30])
        # Only the legend varies in size, and a layout engine would draw every page twice.
        legend = ax.get_legend()
        taken = legend.get_window_extent().height / ax.figure.bbox.height if legend else 0
        ax.figure.subplots_adjust(0.09, 0.12, 0.99, max(0.98 - taken, 0.4))

    return _picture(draw, 3.8, layout="none")


def eigenvalues(result: Scree) -> Picture:
    """Draw the scree plot."""
    return _picture(partial(plots.scree, result), 2.6)


def _picture(draw: Callable[[Axes], object], height: float, layout: Any = "constrained") -> Picture:
    svg = io.StringIO()
    # The font that measures the text may lack its letters. The lock also guards the style.
    quiet = ignore_library_warnings(UserWarning, module=r"matplotlib|eirm\.(plots|reporting)")
    with quiet, matplotlib.style.context(["default", _STYLE]):
        figure = Figure((_WIDTH, height), layout=layout)
        try:
            draw(figure.subplots())
        except OptionError as error:
            return Picture(refusal=str(error))
        figure.savefig(
            svg, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Type", "Format"))
        )
    return Picture(
        "data:image/svg+xml;charset=utf-8," + quote(_compact(svg.getvalue()), " =:;/,'()")
    )


def _compact(svg: str) -> str:
    svg = _NOT_XML.sub("\ufffd", svg[svg.index("<svg") :])
    svg = re.sub(r"font: ([^;\"]*?px) [^;\"]*", r"font: \1 sans-serif", svg)
    svg = re.sub(r"font-family: [^;\"]*", "font-family: sans-serif", svg)
    # Only inside tags, as the text between them is the user's.
    svg = re.sub(r"<[^>]*>", lambda tag: re.sub(r"(\.\d\d)\d+", r"\1", tag[0]), svg)
    return re.sub(r"\s*\n\s*", " ", svg)
