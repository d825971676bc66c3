"""The result of `power`: rates over replications, with their Monte Carlo errors."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from eirm.display import Section, Summarized, Summary
from eirm.immutable import protect_fields, protected_cache
from eirm.simulation import Replications

_CELL = ["method", "n_persons"]


def rate(draws: pd.DataFrame, hit: pd.Series, among: pd.Series, by: list[str]) -> pd.DataFrame:
    """Return the ``rate`` of `hit` in the rows `among`, and its ``se``, for each value of `by`.

    Items of one exam share persons and an anchor, so the replication is the unit: with h hits in
    m rows of each of R, the variance is R / (R - 1) sum (h - rate m)^2 / (sum m)^2.
    """
    counts = pd.DataFrame({"hits": hit & among, "rows": among})
    by_replication = counts.groupby(
        [draws[name] for name in (*by, "replication")], observed=True
    ).sum()
    cells = by_replication.groupby(by, observed=True)
    sums, n = cells.sum(), cells.size()
    cell_hits, cell_rows = cells["hits"].transform("sum"), cells["rows"].transform("sum")
    residuals = by_replication["hits"] - by_replication["rows"] * cell_hits / cell_rows
    squares = (residuals**2).groupby(by, observed=True).sum()
    rows = sums["rows"].where(sums["rows"] > 0)
    se = np.sqrt(squares * n / (n - 1).where(n > 1)) / rows
    return pd.DataFrame({"rate": sums["hits"] / rows, "se": se})


@protect_fields
@dataclass(frozen=True, eq=False, repr=False)
class PowerResult(Summarized):
    """False flags and power, by method and sample size.

    Attributes
    ----------
    draws
        A row per size, replication, method, item and focal group: the planted ``dif``, what the
        method gave, and whether it was ``flagged``, in the right direction if it has DIF.
    failures
        A row per replication that failed, with the reason. These are in no rate.
    alpha
        The level of the tests.

    Examples
    --------
    >>> import eirm
    >>> result = eirm.power(n_persons=500, n_items=10, method="mh", replications=5, seed=1)
    >>> len(result.draws), len(result.failures)
    (50, 0)
    """

    draws: pd.DataFrame
    failures: pd.DataFrame
    alpha: float

    @classmethod
    def collect(cls, runs: Mapping[int, Replications[pd.DataFrame]], alpha: float) -> "PowerResult":
        """Stack the replications of each sample size.

        :meta private:
        """
        frames: dict[tuple[int, int], pd.DataFrame] = {}
        failures = []
        for n, run in runs.items():
            numbers = [k for k in range(run.n) if k not in run.failures]
            frames |= {(n, k): frame for k, frame in zip(numbers, run.values, strict=True)}
            failures += [(n, k, reason) for k, reason in run.failures.items()]
        keys = ["n_persons", "replication"]
        draws = pd.concat(frames, names=keys).reset_index(keys).reset_index(drop=True)
        for name in ("method", "item", "focal"):
            draws[name] = pd.Categorical(draws[name], draws[name].unique())
        return cls(draws, pd.DataFrame(failures, columns=[*keys, "reason"]), alpha)

    @protected_cache
    def table(self) -> pd.DataFrame:
        """A row per method and sample size; each rate has its Monte Carlo error in ``*_se``.

        ``false_flag_rate`` is the share graded B or C of the clean items that got a grade, and
        ``power`` the share of items with DIF that were graded B or C in the right direction.
        ``false_rejection_rate`` and ``rejection_power`` are the shares with an unadjusted p below
        alpha. ``ungraded`` is the share with no grade, and ``n_focal`` the smallest focal group.
        """
        draws = self.draws
        clean, graded = draws["dif"] == 0, draws["grade"].notna()
        tested, rejected = draws["pvalue"].notna(), draws["pvalue"] < self.alpha
        has_test = tested.groupby(draws["method"], observed=True).transform("any")
        cells = draws.assign(ungraded=~graded).groupby(_CELL, observed=True)
        table = cells[["n_focal"]].min()
        for name, hit, among in [
            ("false_flag_rate", draws["flagged"], clean & graded),
            ("power", draws["flagged"], ~clean),
            ("false_rejection_rate", rejected, clean & tested),
            ("rejection_power", rejected, ~clean & has_test),
        ]:
            table[[name, f"{name}_se"]] = rate(draws, hit, among, _CELL)
        table["ungraded"] = cells["ungraded"].mean()
        table["replications"] = cells["replication"].nunique()
        failed = self.failures["n_persons"].value_counts()
        sizes = sorted({*draws["n_persons"].unique(), *failed.index})
        all_cells = pd.MultiIndex.from_product(
            [list(draws["method"].cat.categories), sizes], names=_CELL
        )
        table = table.reindex(all_cells).reset_index()
        table["replications"] = table["replications"].fillna(0).astype(int)
        return table.assign(failed=failed.reindex(table["n_persons"], fill_value=0).to_numpy())

    @protected_cache
    def items(self) -> pd.DataFrame:
        """Each item's planted ``dif`` and ``flag_rate``, by method, size and focal group."""
        draws, by = self.draws, [*_CELL, "item", "focal"]
        table = draws.groupby(by, observed=True)[["dif"]].mean()
        counted = draws["grade"].notna() | (draws["dif"] != 0)
        table[["flag_rate", "flag_rate_se"]] = rate(draws, draws["flagged"], counted, by)
        return table.reset_index()

    def summary(self) -> Summary:
        """Show the false-flag rate and the power, and any failures.

        Returns
        -------
        Summary
            Prints as text, and shows as tables in a notebook.

        Examples
        --------
        >>> import eirm
        >>> result = eirm.power(n_persons=500, n_items=10, method="mh", replications=5, seed=1)
        >>> print(result.summary())
        False flags and power
        ...
        """
        table = self.table.set_index(_CELL)
        shown = ["n_focal", "false_flag_rate", "false_flag_rate_se", "power", "power_se"]
        if table["ungraded"].any():
            shown.append("ungraded")
        shown += ["replications", "failed"]
        notes = ["A flag is a grade of B or C. Each se is a Monte Carlo error."]
        if not self.draws["dif"].any():
            notes.append("There is no power to show, as no DIF was planted. Give dif=.")
        sections = [Section(table=table[shown], notes=tuple(notes))]
        if len(self.failures):
            reasons = self.failures.groupby(["n_persons", "reason"]).size().to_frame("replications")
            sections.append(Section("Failed replications", table=reasons))
        return Summary("False flags and power", tuple(sections))
