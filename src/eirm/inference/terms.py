"""Hypotheses on whole terms, which do not depend on how their factors are coded."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import linalg, special

from eirm.arrays import Bools, Floats, Ints
from eirm.errors import NotIdentifiedError, OptionError, check_choice, listing, unknown
from eirm.formula import STEP, Recipe
from eirm.formula.coding import CodedTerm, VariableCoding
from eirm.inference.constraints import Constraints
from eirm.inference.estimates import Estimates
from eirm.inference.hypothesis import HypothesisTest
from eirm.numerics.structured.blocks import MOST_DENSE
from eirm.numerics.structured.information import check_dense_size


class TermColumns(NamedTuple):
    """A term's columns among all coefficients.

    Attributes
    ----------
    predictor
        The prefix of its predictor's labels: empty for the easiness, or as "discrimination:".
    holds_constant
        Whether its columns add up to one, so that it stands in for an intercept.
    steps : (columns,) or None
        Each column's step, if the term stands in for ``step``, as in ``0 + item:step``.
    """

    columns: Ints
    variables: frozenset[str]
    predictor: str
    holds_constant: bool
    steps: Ints | None = None


def term_columns(
    columns: Mapping[str, Ints], recipe: Recipe, named: Mapping[str, Recipe]
) -> dict[str, TermColumns]:
    """Describe the terms that have these `columns`, from the formula and the `named` predictors."""
    terms = {name: TermColumns(own, frozenset(), "", False) for name, own in columns.items()}
    for prefix, own in {"": recipe, **{f"{name}:": own for name, own in named.items()}}.items():
        has_constant = False
        for term in own.fixed:
            indicators = all(map(_has_every_level, term.codings))
            if (name := prefix + term.name) in columns:
                holds_constant = indicators and not has_constant
                steps = None if own.steps is None else _steps_held(term)
                terms[name] = TermColumns(
                    columns[name], frozenset(term.variables), prefix, holds_constant, steps
                )
            has_constant |= indicators
    return terms


def _has_every_level(coding: VariableCoding) -> bool:
    return coding.table is not None and coding.table.shape[0] == coding.table.shape[1]


def _steps_held(term: CodedTerm) -> Ints | None:
    """Return each column's step, if summing over the term's other factors gives ``step`` itself."""
    others = [coding for coding in term.codings if coding.label != STEP]
    if not 0 < len(others) < len(term.codings) or not all(map(_has_every_level, others)):
        return None
    sizes = [len(coding.names) for coding in term.codings]
    places = np.unravel_index(np.arange(len(term.names)), sizes, order="F")
    return places[[coding.label for coding in term.codings].index(STEP)]


@dataclass(frozen=True, eq=False)
class TermTests:
    """The Wald tests of a model's terms.

    A term's Type II test (Fox and Weisberg, 2019) allows for every term that does not contain it.
    Its statistic is that of the term with those that contain it, less that of those alone.
    `held` marks the coefficients that were not estimated.
    """

    estimates: Estimates
    terms: Mapping[str, TermColumns]
    held: Bools

    def is_held(self, name: str) -> bool:
        """Tell whether some of a term's coefficients were fixed at given values."""
        return bool(self.held[self.terms[name].columns].any())

    def containing(self, name: str) -> list[str]:
        """Return the interactions that hold a term."""
        term = self.terms[name]
        return [
            other_name
            for other_name, other in self.terms.items()
            if other.predictor == term.predictor and other.variables > term.variables
        ]

    def named(self, hypothesis: object) -> list[str]:
        """Return the terms that a hypothesis lists, or none if it is one on coefficients."""
        if isinstance(hypothesis, str):
            whole = hypothesis.strip() in self.terms
            hypothesis = [hypothesis] if whole else hypothesis.split(",")
        if not isinstance(hypothesis, list | tuple):
            return []
        names = [name.strip() if isinstance(name, str) else None for name in hypothesis]
        terms = [name for name in names if name is not None and name in self.terms]
        if len(terms) < len(names) or all(name in self.estimates.labels for name in terms):
            return []
        return terms

    def check_removable(self, names: Collection[str]) -> None:
        """Refuse unknown terms, and those that an interaction which stays contains."""
        for name in names:
            if name not in self.terms:
                raise OptionError(unknown("term", name, self.terms))
            if left := [other for other in self.containing(name) if other not in names]:
                raise OptionError(
                    f"{name!r} is part of {listing(left)}, so taking it out alone would only "
                    "test it at their reference levels. Name them too, or use wald_test_terms()."
                )

    def constraints(self, names: Collection[str]) -> Constraints:
        """Return the constraints that take terms out of the model. There may be none."""
        self.check_removable(names)
        columns, rows = self._contrasts(names, finite=False)
        matrix = np.zeros((len(rows), len(self.estimates.labels)))
        matrix[:, columns] = rows
        return Constraints(matrix, np.zeros(len(rows)), [no_effect(names)] * len(rows))

    def wald_test(self, names: list[str]) -> HypothesisTest:
        """Give one term its Type II test, or test several jointly."""
        if len(names) == 1:
            statistic, df, status = self._test(names, self.containing(names[0]))
        else:
            self.check_removable(names)
            statistic, df, status = self._test(names, [])
        if status != "ok":
            raise NotIdentifiedError(
                f"There is no Wald test of all of {listing(names)}: its status in "
                f"wald_test_terms() is {status!r}. With infinite estimates, use lr_test."
            )
        return HypothesisTest.chi_square("Wald test", statistic, df, no_effect(names))

    def table(self, kind: str) -> pd.DataFrame:
        """Test each term: by "II", or by "III", which sets its coefficients to zero as coded."""
        check_choice("type of test", kind, ("II", "III"))
        if kind == "III":
            names = list(self.terms)
            rows = [self._test_as_coded(term.columns) for term in self.terms.values()]
        else:
            names = [name for name, term in self.terms.items() if term.variables]
            rows = [self._test([name], self.containing(name)) for name in names]
        table = pd.DataFrame(rows, pd.Index(names, name="term"), ["statistic", "df", "status"])
        table.insert(2, "pvalue", special.chdtrc(*table[["df", "statistic"]].to_numpy(float).T))
        return table

    def _test_as_coded(self, columns: Ints) -> tuple[float, int, str]:
        """Test that these columns are zero; if some are infinite, that the finite contrasts are."""
        estimates = self.estimates
        columns = columns[~estimates.aliased[columns]]
        if len(columns) > MOST_DENSE:
            return np.nan, 0, "too many coefficients"
        finite = np.eye(len(columns))
        if estimates.directions[columns].any():
            finite = linalg.null_space(estimates.directions[columns].T, rcond=1e-7).T
        lost = len(columns) - len(finite)
        return _with_status(self._statistic(columns, finite), len(finite), lost)

    def _statistic(self, columns: Ints, rows: Floats) -> float:
        """Return the Wald statistic of some combinations (m, columns) of coefficients."""
        if not len(rows):
            return 0.0
        estimates = self.estimates
        covariance = rows @ estimates.covariance[np.ix_(columns, columns)] @ rows.T
        return estimates.wald_statistic(rows @ estimates.values[columns], covariance)

    def _test(self, names: list[str], containing: list[str]) -> tuple[float, int, str]:
        if any(map(self.is_held, [*names, *containing])):
            return np.nan, 0, "fixed"
        if sum(len(self.terms[name].columns) for name in [*names, *containing]) > MOST_DENSE:
            return np.nan, 0, "too many coefficients"
        whole, whole_df, whole_lost = self._wald([*names, *containing])
        higher, higher_df, higher_lost = self._wald(containing)
        return _with_status(whole - higher, whole_df - higher_df, whole_lost - higher_lost)

    def _wald(self, names: list[str]) -> tuple[float, int, int]:
        """Return the statistic and df of the finite contrasts, and how many others there are."""
        if not names:
            return 0.0, 0, 0
        columns, rows = self._contrasts(names, finite=True)
        lost = 0
        if self.estimates.directions.size:
            lost = len(self._contrasts(names, finite=False)[1]) - len(rows)
        return self._statistic(columns, rows), len(rows), lost

    def _contrasts(self, names: Collection[str], finite: bool) -> tuple[Ints, Floats]:
        """Return the terms' columns, and the estimable combinations (m, those columns) of them.

        The model without the terms keeps a constant and its steps, which they may stand in for.
        """
        terms = [self.terms[name] for name in names]
        columns = np.concatenate([term.columns for term in terms])
        check_dense_size(len(columns))
        free = [self.estimates.null[columns]]
        for term in terms:
            if term.steps is not None:
                by_step = np.eye(term.steps.max() + 1)[term.steps]
                free.append((columns[:, None] == term.columns) @ by_step)
            elif term.holds_constant and term.variables:
                free.append(np.isin(columns, term.columns)[:, None] * 1.0)
        if finite:
            free.append(self.estimates.directions[columns])
        moves = np.hstack(free)
        moves = moves[:, np.abs(moves).max(axis=0) > 1e-9]
        if not moves.size:
            return columns, np.eye(len(columns))
        return columns, linalg.null_space((moves / np.abs(moves).max(axis=0)).T, rcond=1e-7).T


def _with_status(statistic: float, df: int, n_infinite: int) -> tuple[float, int, str]:
    if not df:
        return np.nan, 0, "infinite" if n_infinite else "aliased"
    if np.isnan(statistic):
        return np.nan, df, "singular covariance"
    return max(statistic, 0.0), df, f"without {n_infinite} infinite" if n_infinite else "ok"


def no_effect(names: Collection[str]) -> str:
    """Put the hypothesis that some terms can be left out in words."""
    return f"no effect of {' or '.join(names)}"
