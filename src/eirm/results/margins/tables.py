"""Marginal means, their pairwise differences, and marginal effects, as results."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from eirm.arrays import Floats, Ints
from eirm.display import Section, Summarized, Summary
from eirm.errors import OptionError, TooLargeError, check_choice
from eirm.immutable import protect_fields
from eirm.inference.estimates import wald_table
from eirm.inference.multiplicity import ADJUSTMENTS, adjusted

MOST_PAIRS = 50_000


@protect_fields
@dataclass(frozen=True, eq=False, repr=False)
class EffectTable(Summarized):
    """Differences or slopes with their tests: the result of ``marginal_effects`` and ``pairs``.

    Attributes
    ----------
    table
        `estimate`, `se`, `z`, `pvalue`, `ci_low` and `ci_high`.
    notes
        The scale, and what was averaged over.

    Examples
    --------
    >>> import eirm
    >>> model = eirm.fit("r2 ~ btype + (1|id)", eirm.datasets.verbal_aggression())
    >>> model.marginal_effects().table.index[0]
    ('btype', 'scold - curse')
    """

    title: str
    table: pd.DataFrame
    notes: tuple[str, ...]

    def summary(self) -> Summary:
        """Return the table and the notes.

        Returns
        -------
        Summary

        Examples
        --------
        >>> import eirm
        >>> model = eirm.fit("r2 ~ btype + (1|id)", eirm.datasets.verbal_aggression())
        >>> model.marginal_effects().summary().title
        'Average marginal effects: probability'
        """
        return Summary(self.title, (Section(table=self.table, notes=self.notes),))


@protect_fields
@dataclass(frozen=True, eq=False, repr=False)
class MarginalMeans(Summarized):
    """The result of ``marginal_means``.

    Attributes
    ----------
    table
        `estimate`, `se`, `ci_low` and `ci_high`, indexed by the `by` columns and then by `terms`.
    covariance : (means, means)
    quantity
        What the estimates are, such as "Probability".
    notes
        What was averaged over, and where the covariates were held.

    Examples
    --------
    >>> import eirm
    >>> model = eirm.fit("r2 ~ btype + (1|id)", eirm.datasets.verbal_aggression())
    >>> model.marginal_means("btype").table.index.tolist()
    ['curse', 'scold', 'shout']
    """

    table: pd.DataFrame
    covariance: Floats
    terms: tuple[str, ...]
    by: tuple[str, ...]
    alpha: float
    quantity: str
    notes: tuple[str, ...]

    def summary(self) -> Summary:
        """Return the table and the notes.

        Returns
        -------
        Summary

        Examples
        --------
        >>> import eirm
        >>> model = eirm.fit("r2 ~ btype + (1|id)", eirm.datasets.verbal_aggression())
        >>> model.marginal_means("btype").summary().title
        'Marginal means: easiness (logit)'
        """
        section = Section(table=self.table, notes=self.notes)
        return Summary(f"Marginal means: {self.quantity.lower()}", (section,))

    def pairs(self, adjust: str = "tukey") -> EffectTable:
        """Compare every two means within each level of `by`, on the scale of the means.

        Parameters
        ----------
        adjust
            How p-values allow for the number of pairs within a level of `by`: "tukey", "holm",
            "bonferroni", "bh" or "none". As in emmeans, the intervals are Tukey's with "tukey",
            plain with "none", and otherwise Bonferroni's.

        Returns
        -------
        EffectTable
            Its `table` has a row for each difference, the earlier level minus the later.

        Examples
        --------
        >>> import eirm
        >>> model = eirm.fit("r2 ~ btype + (1|id)", eirm.datasets.verbal_aggression())
        >>> model.marginal_means("btype").pairs(adjust="holm").table.index.tolist()
        ['curse - scold', 'curse - shout', 'scold - shout']
        """
        check_choice("adjustment", adjust, ("tukey", *ADJUSTMENTS))
        labels = self.table.index.to_frame(index=False)
        families = [np.arange(len(labels))]
        if self.by:
            family = labels.groupby(list(self.by), observed=True).ngroup().to_numpy()
            families = [np.flatnonzero(family == k) for k in range(family.max() + 1)]
        n_pairs = sum(len(members) * (len(members) - 1) // 2 for members in families)
        if not n_pairs:
            raise OptionError(
                "There are no two means to compare. Name a factor, or give a covariate several "
                "values with at=."
            )
        if n_pairs > MOST_PAIRS:
            raise TooLargeError(
                f"There are {n_pairs:,} pairs, and the limit is {MOST_PAIRS:,}. Choose some "
                "levels with at=."
            )
        table = pd.concat([self._pairs(labels, m, adjust) for m in families if len(m) > 1])
        method = "Tukey" if adjust == "tukey" else ADJUSTMENTS[adjust]
        notes = (*self.notes, f"Adjustment of the p-values: {method}.")
        return EffectTable(f"Pairwise differences: {self.quantity.lower()}", table, notes)

    def _pairs(self, labels: pd.DataFrame, members: Ints, adjust: str) -> pd.DataFrame:
        first, second = (members[places] for places in np.triu_indices(len(members), 1))
        means, covariance = self.table["estimate"].to_numpy(), self.covariance
        with np.errstate(invalid="ignore"):  # two infinite means have no difference
            estimate = means[first] - means[second]
        variance = covariance[first, first] + covariance[second, second]
        variance -= 2 * covariance[first, second]
        names = labels[list(self.terms)].astype(str).agg(" ".join, axis=1).to_numpy()
        rows = labels.iloc[first][list(self.by)].assign(
            contrast=names[first] + " - " + names[second]
        )
        table = wald_table(estimate, variance, rows.set_index(list(rows)).index, self.alpha)
        n_tests = int(table["z"].notna().sum())
        if adjust == "none" or n_tests < 2:
            return table
        if adjust == "tukey":
            from scipy.stats import studentized_range

            law = studentized_range(np.isfinite(means[members]).sum(), np.inf)
            # Bonferroni's bound is the more exact where the integral has lost its digits.
            bound = adjusted(table["pvalue"].to_numpy(), "bonferroni")
            table["pvalue"] = np.where(bound < 1e-8, bound, law.sf(np.sqrt(2) * table["z"].abs()))
            critical = law.isf(self.alpha) / np.sqrt(2)
        else:
            table["pvalue"] = adjusted(table["pvalue"].to_numpy(), adjust)
            critical = special.ndtri(1 - self.alpha / (2 * n_tests))
        reach = critical * table["se"].to_numpy()
        return table.assign(ci_low=estimate - reach, ci_high=estimate + reach)
