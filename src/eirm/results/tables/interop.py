"""What statsmodels and maketables read from a result, and tables of several models."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np
import pandas as pd

from eirm.arrays import Floats
from eirm.display import Section, Summarized, Summary, escape_latex
from eirm.errors import OptionError, check_choice
from eirm.immutable import protect_fields
from eirm.inference.comparison import FitStatistics, named_models

if TYPE_CHECKING:
    from statsmodels.stats.contrast import ContrastResults

#: The rows under the estimates, with their fields of `FitStatistics`.
_STATISTICS = {
    "Responses": "nobs",
    "Persons": "n_persons",
    "Parameters": "n_params",
    "Log-likelihood": "llf",
    "AIC": "aic",
    "BIC": "bic",
}


class ModelNames(NamedTuple):
    """The part of a statsmodels ``result.model`` that its tables read."""

    endog_names: str
    exog_names: list[str]


class Tabulated(Protocol):
    """A result of `fit` or `fit_irt`."""

    @property
    def likelihood(self) -> FitStatistics: ...

    def to_frame(self) -> pd.DataFrame: ...


def contrast_results(table: pd.DataFrame, constants: Floats) -> "ContrastResults":
    """Turn a table of contrasts into statsmodels' result, whose effects include the constants."""
    from statsmodels.stats.contrast import ContrastResults

    effect, se, z = table[["estimate", "se", "z"]].to_numpy().T
    results = ContrastResults(effect=effect + constants, statistic=z, sd=se, distribution="norm")
    results.c_names = list(table.index)
    return results


@protect_fields
@dataclass(frozen=True, eq=False, repr=False)
class ModelTable(Summarized):
    """The result of `model_table`. It prints as text and shows as HTML in a notebook.

    Attributes
    ----------
    table
        The cells as text, with a column for each model.
    notes
        The lines under the table.

    Examples
    --------
    >>> import eirm
    >>> model = eirm.fit("r2 ~ btype + (1|id)", eirm.datasets.verbal_aggression())
    >>> eirm.model_table(model).table.columns.tolist()
    ['model 1']
    """

    table: pd.DataFrame
    notes: tuple[str, ...]

    def summary(self) -> Summary:
        """Return the table and its notes.

        Returns
        -------
        Summary

        Examples
        --------
        >>> import eirm
        >>> model = eirm.fit("r2 ~ btype + (1|id)", eirm.datasets.verbal_aggression())
        >>> eirm.model_table(model).summary().title
        'Models'
        """
        return Summary("Models", (Section(table=self.table, notes=self.notes),))

    def to_text(self) -> str:
        """Return the table as plain text.

        Returns
        -------
        str

        Examples
        --------
        >>> import eirm
        >>> model = eirm.fit("r2 ~ btype + (1|id)", eirm.datasets.verbal_aggression())
        >>> "Log-likelihood" in eirm.model_table(model).to_text()
        True
        """
        return repr(self)

    def to_html(self) -> str:
        """Return the table as HTML, with every label escaped.

        Returns
        -------
        str

        Examples
        --------
        >>> import eirm
        >>> model = eirm.fit("r2 ~ btype + (1|id)", eirm.datasets.verbal_aggression())
        >>> "<table" in eirm.model_table(model).to_html()
        True
        """
        return self._repr_html_()

    def to_latex(self) -> str:
        """Return a ``tabular`` for the booktabs package, with every label escaped.

        Returns
        -------
        str

        Examples
        --------
        >>> import eirm
        >>> model = eirm.fit("r2 ~ btype + (1|id)", eirm.datasets.verbal_aggression())
        >>> "toprule" in eirm.model_table(model).to_latex()
        True
        """
        width = 1 + self.table.shape[1]
        header, *body = (
            " & ".join(map(_latex, cells)) + r" \\"
            for cells in [("", *self.table.columns), *self.table.itertuples()]
        )
        notes = [rf"\multicolumn{{{width}}}{{l}}{{{_latex(note)}}} \\" for note in self.notes]
        lines = [rf"\begin{{tabular}}{{{'l'.ljust(width, 'c')}}}", r"\toprule", header, r"\midrule"]
        lines += [*body[: -len(_STATISTICS)], r"\midrule", *body[-len(_STATISTICS) :]]
        return "\n".join([*lines, r"\bottomrule", *notes, r"\end{tabular}", ""])


def _latex(text: str) -> str:
    """Escape text. A row that began with a bracket or a star would join the line break above."""
    escaped = escape_latex(text)
    return "{}" + escaped if escaped.startswith(("[", "*")) else escaped


def model_table(
    *models: Tabulated | Mapping[str, Tabulated] | Sequence[Tabulated],
    names: Sequence[str] | None = None,
    terms: Sequence[str] | None = None,
    digits: int = 3,
    stars: bool = True,
) -> ModelTable:
    """Set models side by side for a paper: estimates over their errors, variances, and fit.

    Parameters
    ----------
    *models
        Results of `fit` or `fit_irt`: one by one, in a list, or in a mapping from their names.
    names
        A heading for each model.
    terms
        The terms, or labels of `params`, to show; all by default. Variances are always shown.
    digits
        The decimals of the estimates and errors.
    stars
        Whether to mark p-values below 0.1, 0.05 and 0.01, as statsmodels does.

    Returns
    -------
    ModelTable
        With ``to_text()``, ``to_html()`` and ``to_latex()``, and the cells as `table`.

    Examples
    --------
    >>> import eirm
    >>> long = eirm.datasets.verbal_aggression()
    >>> small = eirm.fit("r2 ~ mode + (1|id)", long)
    >>> both = eirm.model_table({"Mode": small, "Anger": small.update(". ~ . + Anger")})
    >>> both.table.loc["Parameters"].tolist()
    ['3', '4']
    """
    from statsmodels.iolib.summary2 import summary_col

    named: dict[str, Tabulated] = named_models(models, names)
    if not named or not all(hasattr(model, "likelihood") for model in named.values()):
        raise OptionError("Give results of fit or fit_irt, as in model_table({'LLTM': a}).")
    if isinstance(digits, bool) or not isinstance(digits, int) or not 0 <= digits <= 15:
        raise OptionError(f"digits is a whole number from 0 to 15, not {digits!r}.")
    frames = _chosen([model.to_frame() for model in named.values()], terms)
    labels = pd.concat(frames).sort_values("effect", kind="stable").index.unique()
    # statsmodels sees numbered rows and columns, so no label can collide with its own.
    columns = [_as_statsmodels(frame, labels) for frame in frames]
    order = [f"row {k}" for k in range(len(labels))]
    cells = summary_col(columns, f"%.{digits}f", stars=stars, regressor_order=order).tables[0]
    cells = cells.replace({"(nan)": "", "nan": "not identified"}).set_axis(list(named), axis=1)
    cells = cells.rename(index=dict(zip(order, labels, strict=True)))
    statistics = {
        name: {
            label: _cell(getattr(model.likelihood, field)) for label, field in _STATISTICS.items()
        }
        for name, model in named.items()
    }
    notes = ("Standard errors in parentheses.", "* p < .1, ** p < .05, *** p < .01")
    return ModelTable(pd.concat([cells, pd.DataFrame(statistics)]), notes if stars else notes[:1])


def _chosen(frames: list[pd.DataFrame], terms: Sequence[str] | None) -> list[pd.DataFrame]:
    if terms is None:
        return frames
    terms, every = [terms] if isinstance(terms, str) else list(terms), pd.concat(frames)
    for term in terms:
        if term not in every.index:
            check_choice("term", term, every["term"].unique())
    return [
        frame[frame["term"].isin(terms) | frame.index.isin(terms) | (frame["effect"] == "random")]
        for frame in frames
    ]


def _as_statsmodels(frame: pd.DataFrame, labels: pd.Index) -> SimpleNamespace:
    return SimpleNamespace(
        model=ModelNames("y", [f"row {k}" for k in labels.get_indexer(frame.index)]),
        params=frame["estimate"],
        bse=frame["se"],
        tvalues=frame["z"],
        pvalues=frame["pvalue"],
        conf_int=lambda alpha: frame[["ci_low", "ci_high"]],
    )


def _cell(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:,}" if isinstance(value, int | np.integer) else f"{value:,.1f}"
