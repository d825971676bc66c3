"""`item_fit`: does each item follow its fitted curve?"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from eirm.arrays import Floats
from eirm.diagnostics import tables
from eirm.diagnostics.curves import Curves, tabulate
from eirm.diagnostics.discovery import adjust_pvalues
from eirm.diagnostics.merging import merged_rows
from eirm.diagnostics.residuals import mean_square_sums, mean_squares, residuals
from eirm.display import Section, Summarized, Summary
from eirm.errors import check_choice, listing
from eirm.factor.wlsmv import rmsea
from eirm.numerics.threads import single_thread

_TITLES = {
    "s_x2": "Item fit: S-X2 over total scores",
    "bilog": "Item fit: BILOG-style G2 over nine ability groups",
}
_SMALLEST_EXPECTED = {"s_x2": 1.0, "bilog": 2.0}


@dataclass(frozen=True, eq=False, repr=False)
class ItemFit(Summarized):
    """The fit of each item.

    Attributes
    ----------
    method
        "s_x2" or "bilog".
    table
        Indexed by item: `n`, `difficulty`, `statistic`, `df`, `pvalue`, `pvalue_adj`
        (Benjamini-Hochberg), `rmsea`, `infit`, `infit_z`, `outfit`, `outfit_z`, and `status`: "ok",
        or why there is no test.
    proportions
        For plots, a row per item, group and level: `level` (the total score, or for "bilog" the
        mean ability), `n`, and the `observed` and `expected` share of the item's points.
    notes
    """

    method: str
    table: pd.DataFrame
    proportions: pd.DataFrame
    notes: tuple[str, ...]

    def summary(self) -> Summary:
        """Return the table, with the items that misfit named above it."""
        misfits = self.table.index[self.table["pvalue_adj"] < 0.05]
        line = f"{len(misfits)} of {self.table['pvalue'].count()} tested items misfit at a 5% "
        line += "false discovery rate" + (f": {listing(misfits)}." if len(misfits) else ".")
        section = Section(lines=(line,), table=self.table, notes=self.notes)
        return Summary(_TITLES[self.method], (section,))


@single_thread()
def item_fit(model: Any, *, method: str = "s_x2") -> ItemFit:
    """Test each item against its fitted curve, on the persons who answered it.

    Parameters
    ----------
    model
        The result of `fit` or `fit_irt`, with one ability.
    method
        "s_x2" is Pearson's statistic over total scores (Orlando and Thissen's S-X2), less the
        item's own parameters in its degrees of freedom. "bilog" is the likelihood-ratio statistic
        over nine ability groups, with none subtracted. It rejects too often unless the test is
        long, and is here to replicate published tables.

    Examples
    --------
    >>> import eirm
    >>> model = eirm.fit_irt(eirm.simulate(1000, 10, seed=1), "2pl")
    >>> table = eirm.item_fit(model).table
    >>> len(table), bool((table["rmsea"] < 0.08).all())
    (10, True)
    """
    method = str(method).lower().replace("-", "_")
    check_choice("item fit method", method, _TITLES)
    curves = tabulate(model)
    m = curves.measurement
    counts = tables.by_total(curves) if method == "s_x2" else tables.by_ability(curves)
    statistic, df = np.array([_chi_square(counts, i, method) for i in range(len(m.items))]).T
    df -= m.n_item_params * (method == "s_x2")
    n, n_effective = _respondents(curves)
    status = np.select(
        [m.scores.max(axis=0) < 0, n.sum(axis=0) == 0, df < 1],
        ["no responses", "constant", "too few score levels"],
        "ok",
    )
    statistic, df = np.where(status == "ok", [statistic, df], np.nan)
    pvalue = special.chdtrc(df, statistic)
    columns = {
        "n": np.count_nonzero(m.scores >= 0, axis=0),
        "difficulty": _difficulty(m.difficulties, n),
        "statistic": statistic,
        "df": pd.array(df, dtype="Int64"),
        "pvalue": pvalue,
        "pvalue_adj": adjust_pvalues(pvalue),
        "rmsea": rmsea(statistic, df, n_effective),
    }
    table = pd.DataFrame(
        columns | _mean_squares(curves) | {"status": status}, m.items.rename("item")
    )
    return ItemFit(method, table, _proportions(curves, counts), _notes(curves, counts, method))


def _chi_square(counts: tables.Tables, item: int, method: str) -> tuple[float, int]:
    """Return the statistic over all groups' merged tables, and the number of free cells."""
    rows = [
        row
        for table in zip(counts.observed[..., item], counts.expected[..., item], strict=True)
        for row in merged_rows(table[0], table[1], _SMALLEST_EXPECTED[method])
    ]
    observed = np.array([count for row in rows for count in row.observed])
    expected = np.array([count for row in rows for count in row.expected])
    if method == "s_x2":
        return ((observed - expected) ** 2 / expected).sum(), len(observed) - len(rows)
    return 2 * special.kl_div(observed, expected).sum(), len(observed) - len(rows)


def _respondents(curves: Curves) -> tuple[Floats, Floats]:
    """Count each item's respondents by group (groups, items), and in effect in all (items,)."""
    group, answered = curves.measurement.group, curves.answered
    n = np.array([answered[group == g].sum(axis=0) for g in range(len(curves.log))])
    if curves.measurement.weights is None:
        return n, n.sum(axis=0)
    total, squares = (np.einsum("p,pi->i", curves.weights**power, answered) for power in (1, 2))
    return n, total**2 / np.where(squares > 0, squares, np.nan)


def _difficulty(difficulties: Floats, n: Floats) -> Floats:
    """Average the groups' difficulties over each item's respondents."""
    n = np.where(np.isfinite(difficulties), n, 0)
    total = (np.where(n > 0, difficulties, 0) * n).sum(axis=0)
    return total / np.where(n.any(axis=0), n.sum(axis=0), np.nan)


def _mean_squares(curves: Curves) -> dict[str, Floats]:
    blocks = residuals(curves, curves.abilities("wle"))
    return mean_squares(
        np.sum([mean_square_sums(b, curves.weights[b.persons], 0) for b in blocks], 0)
    )


def _proportions(curves: Curves, counts: tables.Tables) -> pd.DataFrame:
    m, sizes = curves.measurement, counts.observed.sum(axis=2)
    item, group, level = np.nonzero(sizes.transpose(2, 0, 1))
    n, score = sizes[group, level, item], np.arange(counts.observed.shape[2])
    observed, expected = (
        table[group, level, :, item] @ score / (n * m.max_scores[item]) for table in counts[:2]
    )
    labels = {"item": m.items[item], "group": m.groups[group]}
    values = {"n": n, "observed": observed, "expected": expected}
    return pd.DataFrame(labels | {"level": counts.location[group, level, item]} | values)


def _notes(curves: Curves, counts: tables.Tables, method: str) -> tuple[str, ...]:
    notes = {
        "This statistic rejects too often unless the test is long; S-X2 is the default test.": (
            method == "bilog"
        ),
        "Groups have their own curves: their statistics are added, their difficulties averaged.": (
            len(curves.log) > 1
        ),
        "Persons answered different items: totals are prorated to the longest test.": (
            method == "s_x2" and np.ptp(curves.possible) > 0
        ),
        f"Persons left out for a total that the model all but rules out: {counts.n_impossible}.": (
            counts.n_impossible
        ),
    }
    return tuple(note for note, applies in notes.items() if applies)
