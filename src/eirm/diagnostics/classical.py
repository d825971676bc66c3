"""`item_analysis`: classical statistics of a test and its items, overall and by group."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from eirm.arrays import Bools
from eirm.diagnostics.distractors import option_table, probable_keys
from eirm.diagnostics.totals import count_marked, describe, person_totals, ratio
from eirm.display import Section, Summarized, Summary
from eirm.errors import DataError, OptionError, TooLargeError, listing, unknown
from eirm.immutable import protect_fields
from eirm.numerics.cells import subset
from eirm.numerics.threads import single_thread
from eirm.responses import Responses, State, require_responses

MOST_GROUPS = 5_000
EVERYONE = "(all)"
_MOST_PAIRED = 20


@protect_fields
@dataclass(frozen=True, eq=False, repr=False)
class ItemAnalysis(Summarized):
    """Classical statistics.

    Attributes
    ----------
    table
        A row for everyone, "(all)", and one per group: `n`, `n_items`; the total score's `mean`,
        `sd`, `skewness` and excess `kurtosis`; the mean and SD over items of `difficulty`,
        `item_total` and `item_rest`; `alpha` with its 95% interval; `sem`; and the `omitted` and
        `not_reached` rates.
    items
        Indexed by item: `n`, `mean`, `sd`, `difficulty` (the share of points, so high is easy),
        the correlation with the total with and without the item (`item_total`, `item_rest`),
        `alpha_if_deleted`, `omitted`, `not_reached`, `status`, and with a key `probable_key`.
    items_by_group
        The same statistics indexed by group and item; None without `group`.
    comparisons
        A row per pair of groups: `group` less `versus` as `difference`, Welch's `t`, `df`,
        `pvalue` and `cohens_d`; None without `group`.
    distractors
        A row per item and option: `key`, `n`, `proportion`, the choosers' share of points on the
        other items (`rest_mean`) and the choice's correlation with it (`item_rest`); None without
        a key.
    notes
        Sentences that name what was left out or deserves a look.

    Examples
    --------
    >>> import eirm
    >>> exam = eirm.simulate(500, 10, seed=1)
    >>> eirm.item_analysis(exam, "group").table["n"].to_dict()
    {'(all)': 500, 'reference': 250, 'focal': 250}
    """

    table: pd.DataFrame
    items: pd.DataFrame
    items_by_group: pd.DataFrame | None
    comparisons: pd.DataFrame | None
    distractors: pd.DataFrame | None
    notes: tuple[str, ...]

    def summary(self) -> Summary:
        """Return the test's statistics, the comparisons and the items.

        Returns
        -------
        Summary
            Prints as text, and shows as tables in a notebook.

        Examples
        --------
        >>> import eirm
        >>> exam = eirm.simulate(500, 10, seed=1)
        >>> print(eirm.item_analysis(exam).summary())
        Item analysis
        ...
        """
        test = self.table.astype(object).T if len(self.table) <= 8 else self.table
        sections = [Section("Test", table=test, notes=self.notes)]
        if self.comparisons is not None and len(self.comparisons):
            comparisons = self.comparisons.set_index(["group", "versus"])
            sections.append(Section("Differences in mean total", table=comparisons))
        return Summary("Item analysis", (*sections, Section("Items", table=self.items)))


@single_thread()
def item_analysis(
    responses: Responses, group: str | Sequence[str] | None = None, *, reference: object = None
) -> ItemAnalysis:
    """Describe a test and its items without a model.

    Each item's statistics use the persons who have a score on it. Where persons answered different
    items, a total is their share of their possible points times the mean possible points, and
    alpha is that of a test of the mean length.

    Parameters
    ----------
    responses
        Dichotomous or polytomous, with or without missing responses.
    group
        A person property, or several to be crossed.
    reference
        The group that each other is compared with. Without it, up to 20 groups are compared in
        all pairs.

    Returns
    -------
    ItemAnalysis
        Statistics of the test, its items and their options.

    References
    ----------
    Feldt, L. S., Woodruff, D. J. and Salih, F. A. (1987). Statistical inference for coefficient
    alpha. *Applied Psychological Measurement* 11, 93-103.

    Examples
    --------
    >>> import eirm
    >>> result = eirm.item_analysis(eirm.Responses.from_wide([[1, 1], [1, 0], [0, 0], [1, 1]]))
    >>> result.items["difficulty"].tolist(), round(float(result.table["alpha"].iloc[0]), 3)
    ([0.75, 0.5], 0.727)
    """
    require_responses(responses)
    if group is None and reference is not None:
        raise OptionError("reference= names one of the groups. Give group= as well.")
    totals = person_totals(responses.stored_scores, responses.max_scores)
    present = totals.responses > 0
    if not present.any():
        raise DataError("No person has a scored response. Check the missing-data codes and policy.")
    groups = None if group is None else _groups(responses, group, present)
    length = float(totals.possible[present].mean())
    row, items = _describe(responses, present, length)
    rows, by_group, comparisons = [row], None, None
    labels = [] if groups is None else groups.categories.tolist()
    if groups is not None:
        parts = [_describe(responses, groups.codes == k, length) for k in range(len(labels))]
        rows += [row for row, _ in parts]
        by_group = pd.concat([part for _, part in parts], keys=labels, names=["group", "item"])
    table = pd.DataFrame(rows, pd.Index([EVERYONE, *labels], name="group"))
    if groups is not None:
        comparisons = _compare(table.iloc[1:], reference)
    distractors = option_table(responses)
    if distractors is not None:
        items["probable_key"] = probable_keys(distractors).reindex(items.index).fillna("")
        items.loc[items["probable_key"] != "", "status"] = "probable wrong key"
    notes = _notes(present, table, items, comparisons)
    return ItemAnalysis(table, items, by_group, comparisons, distractors, notes)


def _groups(responses: Responses, names: str | Sequence[str], present: Bools) -> pd.Categorical:
    groups = responses.groups(names).copy()
    groups[~present] = np.nan
    groups = groups.remove_unused_categories()
    if not len(groups.categories):
        raise DataError(f"No person with a response has a value of {names!r}. Check that column.")
    if len(groups.categories) > MOST_GROUPS:
        raise TooLargeError(
            f"{names!r} makes {len(groups.categories):,} groups, past the limit of "
            f"{MOST_GROUPS:,}. Check that it names a grouping, or merge its values."
        )
    return groups


def _describe(
    responses: Responses, persons: Bools, length: float
) -> tuple[dict[str, float], pd.DataFrame]:
    rows = None if persons.all() else np.flatnonzero(persons)
    row, items = describe(subset(responses.stored_scores, rows, None), responses.max_scores, length)
    states = subset(responses.stored_states, rows, None)
    presented = count_marked(states != int(State.NOT_PRESENTED))
    for state in (State.OMITTED, State.NOT_REACHED):
        count = count_marked(states == int(state))
        items[state.name.lower()] = ratio(count, presented)
        row[state.name.lower()] = float(ratio(count.sum(), presented.sum()))
    status = np.select(
        [items["n"] == 0, ~(items["sd"] > 0), np.isnan(items["item_rest"]), items["item_rest"] < 0],
        ["no responses", "constant", "other items constant", "negative correlation"],
        "ok",
    )
    return row, pd.DataFrame(items | {"status": status}, responses.items)


def _compare(table: pd.DataFrame, reference: object) -> pd.DataFrame:
    """Return Welch's t test and Cohen's d, on the pooled SD, for pairs of rows of `table`."""
    if reference is None:
        versus, group = np.triu_indices(len(table) if len(table) <= _MOST_PAIRED else 0, 1)
    else:
        named = np.array([reference in (label, str(label)) for label in table.index])
        if not named.any():
            raise OptionError(unknown("reference group", reference, table.index))
        group = np.flatnonzero(~named)
        versus = np.full_like(group, named.argmax())
    n, mean, variance = table["n"].to_numpy(), table["mean"].to_numpy(), table["sd"].to_numpy() ** 2
    difference, error, squares = mean[group] - mean[versus], variance / n, variance * (n - 1)
    t = ratio(difference, np.sqrt(error[group] + error[versus]))
    share = ratio(error[group], error[group] + error[versus])
    df = 1 / (ratio(share**2, n[group] - 1) + ratio((1 - share) ** 2, n[versus] - 1))
    pooled = np.sqrt(ratio(squares[group] + squares[versus], n[group] + n[versus] - 2))
    columns = {"group": table.index[group], "versus": table.index[versus], "difference": difference}
    columns |= {"t": t, "df": df, "pvalue": 2 * special.stdtr(df, -np.abs(t))}
    return pd.DataFrame(columns | {"cohens_d": ratio(difference, pooled)})


def _notes(
    present: Bools,
    table: pd.DataFrame,
    items: pd.DataFrame,
    comparisons: pd.DataFrame | None,
) -> tuple[str, ...]:
    notes = []
    if not present.all():
        notes.append(f"Persons with no scored response, left out: {(~present).sum():,}.")
    if len(table) > 1 and (ungrouped := present.sum() - table["n"].iloc[1:].sum()):
        notes.append(f"Persons with no group, counted only under {EVERYONE}: {ungrouped:,}.")
    if not items["n"].isin([0, present.sum()]).all():
        notes.append(
            "Persons answered different items. Totals are prorated to the mean possible points, "
            "with no allowance for easier and harder forms."
        )
    if len(undefined := table.index[table["alpha"].isna()]):
        notes.append(f"Alpha needs two items and totals that vary: {listing(undefined)}.")
    if comparisons is not None and comparisons.empty and len(table) > 2:
        notes.append("There are too many groups to compare in pairs. Give reference=.")
    for status in sorted(set(items["status"].tolist()) - {"ok"}):
        notes.append(f"Items with {status!r}: {listing(items.index[items['status'] == status])}.")
    return tuple(notes)
