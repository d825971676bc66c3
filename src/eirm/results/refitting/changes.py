"""Fit a model again: with another formula or options, or without each term in turn."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np
import pandas as pd
from scipy import special

from eirm.display import Section, Summarized, Summary
from eirm.errors import OptionError
from eirm.estimation.fit import Fit
from eirm.estimation.profile import profile
from eirm.formula import STEP
from eirm.formula.updating import updated
from eirm.immutable import protect_fields, protected
from eirm.inference.comparison import FitStatistics
from eirm.inference.terms import TermTests

_Result = TypeVar("_Result")


@dataclass(frozen=True, eq=False)
class FitCall(Generic[_Result]):
    """The call that made a result.

    `data` is all that the user gave, with the columns that the model does not use. It is
    therefore left behind when the result is pickled.
    """

    function: Callable[..., _Result]
    options: Mapping[str, object]
    data: object = None

    @classmethod
    def of(
        cls, function: Callable[..., _Result], arguments: Mapping[str, object]
    ) -> "FitCall[_Result]":
        """Record a call of `fit` or `fit_irt` from all its arguments by name."""
        options = {name: value for name, value in arguments.items() if name != "formula"}
        data = options.pop("data" if "data" in options else "responses")
        return cls(function, options, protected(data))

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return FitCall, (self.function, self.options)

    def repeat(
        self, formula: str | None, change: str | None, data: object, options: Mapping[str, object]
    ) -> _Result:
        """Call again, with the `formula` changed and any other `data` and `options`."""
        if data is None and self.data is None:
            raise OptionError("This result no longer has the data that it came from. Give data=.")
        data, options = self.data if data is None else data, {**self.options, **options}
        if formula is not None:
            formula = formula if change is None else updated(formula, change)
            return self.function(formula, data, **options)
        if change is not None:
            raise OptionError('fit_irt has no formula. Name what changes, as in model="3pl".')
        return self.function(options.pop("responses", data), **options)


@protect_fields
@dataclass(frozen=True, eq=False, repr=False)
class TermDeletions(Summarized):
    """The result of ``drop1``.

    Attributes
    ----------
    table
        A row "<none>" for the model, and one for the model without each term: its `aic`, and
        the likelihood ratio's `statistic`, `df` and `pvalue`.

    Examples
    --------
    >>> import eirm
    >>> model = eirm.fit("r2 ~ btype + (1|id)", eirm.datasets.verbal_aggression())
    >>> int(model.drop1().table.loc["btype", "df"])
    2
    """

    formula: str
    table: pd.DataFrame

    def summary(self) -> Summary:
        """Return the formula and the table.

        Returns
        -------
        Summary

        Examples
        --------
        >>> import eirm
        >>> model = eirm.fit("r2 ~ btype + (1|id)", eirm.datasets.verbal_aggression())
        >>> model.drop1().summary().title
        'Single term deletions'
        """
        return Summary("Single term deletions", (Section("", (self.formula,), self.table),))


def drop1(
    fit: Fit, whole: FitStatistics, tests: TermTests, terms: str | Iterable[str] | None
) -> TermDeletions:
    """Refit, on the same rows, without each term that no interaction contains."""
    if terms is None:
        terms = [
            name
            for name, term in tests.terms.items()
            if term.variables and not tests.containing(name) and not tests.is_held(name)
        ]
        if fit.data.family.ordered_predictors:  # equal thresholds would leave no middle score
            terms = [name for name in terms if name != STEP]
    rows = {"<none>": (whole.aic, np.nan, np.nan)}
    for name in [terms] if isinstance(terms, str) else terms:
        matrix, constants, _ = tests.constraints([name])
        statistic = profile(fit, matrix)(constants) if len(matrix) else 0.0
        rows[name] = whole.aic + statistic - 2 * len(matrix), statistic, len(matrix)
    table = pd.DataFrame.from_dict(rows, orient="index", columns=["aic", "statistic", "df"])
    table["pvalue"] = special.chdtrc(table["df"].where(table["df"] > 0), table["statistic"])
    return TermDeletions(whole.label, table.astype({"df": "Int64"}).rename_axis("term"))
