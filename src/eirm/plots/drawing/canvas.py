"""What all plots share: the Axes, colours and shapes, and users' text kept as text."""

from collections.abc import Iterable, Sequence
from itertools import takewhile
from math import ceil
from textwrap import fill
from types import UnionType
from typing import Any, NamedTuple, TypeAlias, cast

from matplotlib import rcParams
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.transforms import ScaledTranslation
from matplotlib.typing import LineStyleType

from eirm.errors import OptionError, listing

# Okabe and Ito's colours, less the yellow, which is too faint on white.
BLUE, RED, GREEN, PURPLE, ORANGE, SKY = COLORS = (
    "#0072B2",
    "#D55E00",
    "#009E73",
    "#CC79A7",
    "#E69F00",
    "#56B4E9",
)
GREY, PALE = "#666666", "#DDDDDD"
_MARKERS = "osDP*Xp"  # no triangles: those stand for estimates off the scale
_LINES: tuple[LineStyleType, ...] = ("-", "--", "-.", ":", (0, (5, 1, 1, 1, 1, 1)))
_LONGEST = 40

Entry: TypeAlias = tuple[Artist, object]
#: Keyword arguments for matplotlib, whose types differ from one to the next.
Properties: TypeAlias = dict[str, Any]


class Style(NamedTuple):
    """How one series looks. Neighbours differ in shape as well as colour."""

    color: str
    marker: str
    linestyle: LineStyleType


def style(k: int) -> Style:
    """Return the look of the k-th series; the cycles' lengths are coprime, so 42 are distinct."""
    return Style(COLORS[k % len(COLORS)], _MARKERS[k % len(_MARKERS)], _LINES[k % len(_LINES)])


def expect(result: object, kinds: type | UnionType | tuple[type, ...], wanted: str) -> None:
    """Raise an `OptionError` unless `result` is one of `kinds`, which `wanted` puts in words."""
    if not isinstance(result, kinds):
        raise OptionError(f"This plot takes the result of {wanted}, not a {type(result).__name__}.")


def axes(ax: Axes | None, width: float = 6.4, height: float = 4.0) -> Axes:
    """Return `ax`, or the Axes of a new pyplot figure of that size in inches."""
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(figsize=(width, height), layout="constrained")[1]
    if not isinstance(ax, Axes):
        raise OptionError(
            f"ax= takes one matplotlib Axes, not a {type(ax).__name__}. "
            "Give all other options by name, as in item=."
        )
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def literal(text: object) -> str:
    r"""Escape text so that matplotlib prints it as typed.

    >>> print(literal("$5 or $6"))
    \$5 or \$6
    """
    return str(text).replace("$", r"\$") if rcParams["text.parse_math"] else str(text)


def shortened(text: object, most: int = _LONGEST) -> str:
    """Cut out the middle of a long name, since names tend to differ at their ends.

    >>> shortened("reading_comprehension_07", 12)
    'readin…on_07'
    """
    name = str(text)
    return name if len(name) <= most else f"{name[: most // 2]}…{name[-((most - 1) // 2) :]}"


def shortened_apart(names: Iterable[object], most: int = _LONGEST) -> list[str]:
    """Shorten long names, and keep those that differ different.

    >>> shortened_apart(["reading_part_1_of_the_test", "reading_part_2_of_the_test"], 12)
    ['readin…1…_test', 'readin…2…_test']
    """
    full = [str(name) for name in names]
    by_short_form: dict[str, set[str]] = {}
    for name in full:
        by_short_form.setdefault(shortened(name, most), set()).add(name)
    short = {}
    for form, clashing in by_short_form.items():
        if len(clashing) == 1:
            short[clashing.pop()] = form
            continue
        start = _shared_letters(clashing)
        tail = _shared_letters(name[start:][::-1] for name in clashing)
        for name in clashing:
            middle = name[start : len(name) - tail]
            short[name] = f"{form[: most // 2]}…{middle}…{form[most // 2 + 1 :]}"
    return [short[name] for name in full]


def _shared_letters(names: Iterable[str]) -> int:
    """Count the letters with which all the names begin."""
    agree = (len(set(letters)) == 1 for letters in zip(*names, strict=False))
    return sum(takewhile(bool, agree))


def label(ax: Axes, x: str | None = None, y: str | None = None) -> None:
    """Name the axes, wrapping lines that are longer than the Axes."""
    for axis, text, inches in zip((ax.xaxis, ax.yaxis), (x, y), size(ax), strict=True):
        if text is not None:
            width = max(24, int(inches * 140 / float(axis.label.get_fontsize())))
            axis.set_label_text(literal("\n".join(fill(t, width) for t in text.split("\n"))))


def size(ax: Axes) -> tuple[float, float]:
    """Return the Axes' width and height in inches."""
    return ax.bbox.width / ax.figure.dpi, ax.bbox.height / ax.figure.dpi


def legend_symbol(
    color: str, marker: str = "", linestyle: LineStyleType = "", **more: Any
) -> Line2D:
    """Make a legend's symbol."""
    return Line2D([], [], color=color, marker=marker, linestyle=linestyle, **more)


def legend(ax: Axes, entries: Iterable[Entry]) -> None:
    """Put a legend above the Axes, where it hides no data, in as many columns as fit."""
    entries = list(entries)
    if not entries:
        return
    names = shortened_apart((name for _, name in entries), 60)
    columns = _columns(names, size(ax)[0])
    drawn = ax.legend(
        [handle for handle, _ in entries],
        ["x"] * len(names),  # matplotlib drops an entry whose label starts with an underscore
        loc="lower left",
        bbox_to_anchor=(0, 1),
        ncols=columns,
        frameon=False,
        fontsize="small",
        borderaxespad=0.2,
        borderpad=0.1,
        columnspacing=1.2,
        handletextpad=0.4,
    )
    for text, name in zip(drawn.get_texts(), names, strict=True):
        text.set_text(literal(name))
    # A title that the user adds moves clear of an inset, but not of a legend.
    inches = ceil(len(names) / columns) * 1.25 * rcParams["font.size"] / 72
    corner = ax.figure.dpi_scale_trans + ScaledTranslation(0, 1, cast(Any, ax.transAxes))
    ax.inset_axes((0, 0, 0.01, inches), transform=corner).set_axis_off()


def _columns(names: Sequence[str], inches: float) -> int:
    ems = inches * 72 / (0.833 * rcParams["font.size"])
    for rows in range(1, len(names)):
        starts = range(0, len(names), rows)
        if sum(3.6 + 0.54 * max(map(len, names[k : k + rows])) for k in starts) <= ems:
            return len(starts)
    return 1


def note_left_out(ax: Axes, names: Sequence[object]) -> None:
    """Name, at the bottom right, what a scatter plot has no place for."""
    if names:
        text = f"Missing or infinite, not shown: {listing(shortened_apart(names), most=3)}"
        properties: Properties = {"ha": "right", "va": "bottom", "fontsize": 8, "color": GREY}
        text = wrapped(text, max(24, int(10 * size(ax)[0])), 5)
        ax.text(0.99, 0.01, literal(text), transform=ax.transAxes, **properties)


def wrapped(text: object, width: int, lines: int) -> str:
    """Break a name into a few short lines."""
    return fill(str(text), width, max_lines=lines, placeholder="…")
