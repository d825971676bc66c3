"""One way to show a result: as text in a terminal and as escaped HTML in a notebook."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from html import escape

import numpy as np
import pandas as pd

_LATEX = {sign: f"\\{sign}" for sign in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
}


@dataclass(frozen=True, eq=False)
class Section:
    """A heading, lines of text, a table and notes under it. Any of them may be empty."""

    heading: str = ""
    lines: tuple[str, ...] = ()
    table: pd.DataFrame | None = None
    notes: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False, repr=False)
class Summary:
    """A title and sections.

    Attributes
    ----------
    title : str
    sections : tuple of Section
        Each with a heading, lines, a table and notes.

    Examples
    --------
    >>> print(Summary("Fit", (Section("Items", table=pd.DataFrame({"b": [0.5, np.nan]})),)))
    Fit
    <BLANKLINE>
    Items:
            b
    0  0.5000
    1
    """

    title: str
    sections: tuple[Section, ...]

    def __repr__(self) -> str:
        blocks = [self.title]
        for section in self.sections:
            lines = [f"{section.heading}:"] if section.heading else []
            lines += section.lines
            if section.table is not None and len(section.table):
                lines.append(format_table(section.table).to_string())
            blocks.append("\n".join([*lines, *section.notes]))
        return "\n\n".join(block for block in blocks if block)

    def _repr_html_(self) -> str:
        parts = [f"<h4>{escape(self.title)}</h4>"]
        for section in self.sections:
            if section.heading:
                parts.append(f"<h5>{escape(section.heading)}</h5>")
            parts.append(_paragraph(section.lines))
            if section.table is not None and len(section.table):
                parts.append(format_table(section.table).to_html(border=0))
            parts.append(_paragraph(section.notes))
        # The two classes keep MathJax from reading a label's dollar signs as mathematics.
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


class Summarized(ABC):
    """A result that prints, and renders in a notebook, as its summary."""

    @abstractmethod
    def summary(self) -> Summary:
        """Return the result laid out for reading."""

    def __repr__(self) -> str:
        return repr(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()


def format_number(value: float, digits: int = 4) -> str:
    """Write a number with fixed decimals, or an exponent where those would hide it.

    >>> [format_number(v) for v in (0.25, 3e-9, float("inf"), float("nan"))]
    ['0.2500', '3.00e-09', 'inf', '']
    """
    if np.isnan(value):
        return ""
    if value != 0 and not 10.0**-digits <= abs(value) < 1e9:
        return f"{value:.2e}"
    return f"{value + 0.0:.{digits}f}"


def format_table(table: pd.DataFrame, digits: int = 4) -> pd.DataFrame:
    """Turn each cell into text; a missing value becomes an empty cell."""

    def cell(value: object) -> str:
        if isinstance(value, float | np.floating):
            return format_number(float(value), digits)
        return "" if value is None or value is pd.NA else str(value)

    return table.astype(object).map(cell)


def _paragraph(lines: tuple[str, ...]) -> str:
    return f"<p>{'<br>'.join(map(escape, lines))}</p>" if lines else ""


def escape_latex(text: str, braced: str = "") -> str:
    """Write text so that LaTeX prints it as it is, with each of the `braced` signs in braces."""
    return text.translate(str.maketrans(_LATEX | {sign: f"{{{sign}}}" for sign in braced}))
