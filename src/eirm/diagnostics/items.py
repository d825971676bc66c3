"""`item_fit`: does each item follow its fitted curve?"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from scipy import special

from eirm.arrays import Bools, Floats, Ints, Numbers, sum_by
from eirm.diagnostics import score_tests, tables
from eirm.diagnostics.curves import TabulatedCurves, tabulate
from eirm.diagnostics.merging import merge_sparse
from eirm.diagnostics.posterior_sums import mean_square_sums_by, posteriors_of, response_weights
from eirm.diagnostics.residuals import infit_outfit, mean_squares_by_item, residuals
from eirm.diagnostics.totals import count_marked
from eirm.display import Section, Summarized, Summary
from eirm.errors import OptionError, check_choice, explaining_lack_of_memory, listing
from eirm.factor.wlsmv import rmsea
from eirm.immutable import protect_fields, protected_cache
from eirm.inference.measurement import ItemModel, Measurement, ResponsePosteriors
from eirm.inference.multiplicity import adjusted
from eirm.numerics.cells import blocks, item_sums
from eirm.numerics.threads import single_thread

_TITLES = {
    "s_x2": "Item fit: S-X2 over total scores",
    "score": "Item fit: score tests of each item's curve",
    "bilog": "Item fit: BILOG-style G2 over nine ability groups",
}
_SMALLEST_EXPECTED = {"s_x2": 1.0, "bilog": 2.0}
_MANY_PERSONS = 50_000


@protect_fields
@dataclass(frozen=True, eq=False, repr=False)
class ItemFit(Summarized):
    """The fit of each item.

    Attributes
    ----------
    method
        "s_x2", "score" or "bilog".
    table
        Indexed by item: `n`, `difficulty`, `statistic`, `df`, `pvalue`, `pvalue_adj`
        (Benjamini-Hochberg), `rmsea`, `infit`, `outfit`, and `status`: "ok", or
        why there is no test.
    notes
        Sentences that name what was left out or deserves a look.

    Examples
    --------
    >>> import eirm
    >>> model = eirm.fit_irt(eirm.simulate(500, 10, seed=1), "1pl")
    >>> eirm.item_fit(model).table.query("rmsea > 0.08").index.tolist()
    []
    """

    method: str
    table: pd.DataFrame
    notes: tuple[str, ...]
    _lay_out_proportions: Callable[[], pd.DataFrame]

    @protected_cache
    def proportions(self) -> pd.DataFrame:
        """For plots, a row per item, group and level.

        It has `level` (the total score; for "bilog" the mean ability; for "score" the middle of a
        band of the expected share), `n`, and the `observed` and `expected` share of the item's
        points.
        """
        return self._lay_out_proportions()

    def summary(self) -> Summary:
        """Return the table, with the items that misfit named above it.

        Returns
        -------
        Summary
            Prints as text, and shows as tables in a notebook.

        Examples
        --------
        >>> import eirm
        >>> model = eirm.fit_irt(eirm.simulate(500, 10, seed=1), "1pl")
        >>> print(eirm.item_fit(model).summary())
        Item fit: S-X2 over total scores
        ...
        """
        misfits = self.table.index[self.table["pvalue_adj"] < 0.05]
        line = f"{len(misfits)} of {self.table['pvalue'].count()} tested items misfit at a 5% "
        line += "false discovery rate" + (f": {listing(misfits)}." if len(misfits) else ".")
        section = Section(lines=(line,), table=self.table, notes=self.notes)
        return Summary(_TITLES[self.method], (section,))


@explaining_lack_of_memory()
@single_thread()
def item_fit(
    model: ItemModel | Measurement, *, method: str = "auto", mean_squares: bool = True
) -> ItemFit:
    """Test each item against its fitted curve, on the persons who answered it.

    Parameters
    ----------
    model
        The result of `fit` or `fit_irt`.
    method
        "auto" takes "s_x2" where that holds, and otherwise "score": when the items that persons
        got depend on their responses, as in adaptive tests, and with facets or several abilities.
        "score" tests whether the curve would fit better if it were moved, tilted or bent.
        "s_x2" is Pearson's statistic over total scores (Orlando and Thissen's S-X2), less the
        item's own parameters in its degrees of freedom. "bilog" is the likelihood-ratio statistic
        over nine ability groups, with none subtracted. It rejects too often unless the test is
        long, and is here to replicate published tables.
    mean_squares
        False leaves out infit and outfit, which take most of the time, as in a simulation study.

    Returns
    -------
    ItemFit
        A test and the mean squares for each item.

    References
    ----------
    Orlando, M. and Thissen, D. (2000). Likelihood-based item-fit indices for dichotomous item
    response theory models. *Applied Psychological Measurement* 24, 50-64.

    Glas, C. A. W. (1999). Modification indices for the 2-PL and the nominal response model.
    *Psychometrika* 64, 273-294.

    Examples
    --------
    >>> import eirm
    >>> model = eirm.fit_irt(eirm.simulate(1000, 10, seed=1), "2pl")
    >>> table = eirm.item_fit(model).table
    >>> len(table), bool((table["rmsea"] < 0.08).all())
    (10, True)
    """
    method = str(method).lower().replace("-", "_")
    check_choice("item fit method", method, ("auto", *_TITLES))
    if (posteriors := posteriors_of(model)) is not None:
        if method not in ("auto", "score"):
            raise OptionError(
                f"method={method!r} needs one ability and one response to each item, without "
                "facets. Leave method= out for the score test."
            )
        return _by_response(posteriors, mean_squares)
    curves = tabulate(model)
    m, adaptive = curves.measurement, score_tests.items_follow_responses(curves)
    if method == "auto":
        method = "score" if adaptive else "s_x2"
    df: Numbers
    if method == "score":
        sums = score_tests.on_grid(curves)
        group, item = np.divmod(np.arange(len(sums.score)), len(m.items))
        statistic, df = (sum_by(item, values) for values in sums.tests())
        # Guessing is held so firmly by its prior, or its bound, that it takes no degree of freedom.
        guessed = (curves.log[:, 0, 1] > np.log(0.01)).any(axis=0)
        df = df + (guessed & (m.max_scores == 1) & (m.n_item_params >= 3)) * (df > 0)
        proportions, n_impossible = partial(sums.proportions, m.items[item], m.groups[group]), 0
    else:
        counts = tables.by_total(curves) if method == "s_x2" else tables.by_ability(curves)
        statistic, df = _chi_square(counts, method)
        proportions = partial(_proportions, counts, m.items, m.groups, m.max_scores)
        n_impossible = counts.n_impossible
    n, n_effective = _respondents(curves)
    counted = None if m.weights is None else np.flatnonzero(m.weights > 0)
    parts = blocks(m.stored_scores, persons=counted)
    columns: dict[str, Numbers] = {
        "n": np.sum([count_marked(part >= 0) for _, part in parts], axis=0),
        "difficulty": _difficulty(m.difficulties, n),
    }
    df = df - m.n_item_params * (method != "bilog")
    reasons = {"no responses": columns["n"] == 0, "constant": n.sum(axis=0) == 0}
    reasons["too few responses" if method == "score" else "too few score levels"] = df < 1
    squares = _mean_squares(curves) if mean_squares else {}
    table = _table(columns, statistic, df, n_effective, squares, reasons, m.items.rename("item"))
    return ItemFit(method, table, _notes(curves, method, adaptive, n_impossible), proportions)


def _by_response(posteriors: ResponsePosteriors, mean_squares: bool) -> ItemFit:
    items, of_cell = posteriors.items, posteriors.cell_item
    sums, moments = (
        score_tests.ScoreSums.zeros(len(of_cell), posteriors.n_categories),
        np.zeros((6, len(items))),
    )
    for nodes in posteriors.nodes():
        cell, weights = posteriors.cell[nodes.rows], response_weights(posteriors, nodes)
        sums.add_nodes(nodes, cell, weights)
        if mean_squares:
            moments += mean_square_sums_by(of_cell[cell], len(items), nodes, weights)
    squares = {name: infit_outfit(moments)[name] for name in ("infit", "outfit") if mean_squares}
    statistic, df = (sum_by(of_cell, values) for values in sums.tests())
    df = df - items["parameters"].to_numpy()
    n = np.bincount(of_cell[posteriors.cell])
    columns = {"n": n, "difficulty": items["difficulty"].to_numpy()}
    constant = sum_by(of_cell, sums.variance[:, 0, 0]) < 1e-9
    reasons = {"constant": constant, "too few responses": df < 1}
    table = _table(columns, statistic, df, n, squares, reasons, items.index)
    note = "Infit and outfit are averaged over each person's posterior, so they centre on 1."
    pooled = partial(sums.pooled(of_cell).proportions, items.index.to_flat_index(), "all")
    return ItemFit("score", table, (note,) if mean_squares else (), pooled)


def _table(
    columns: Mapping[str, Numbers],
    statistic: Floats,
    df: Numbers,
    n_effective: Numbers,
    squares: Mapping[str, Floats],
    reasons: Mapping[str, Bools],
    index: pd.Index,
) -> pd.DataFrame:
    """Lay out the tests, but for the items that one of the `reasons` marks."""
    status = np.select(list(reasons.values()), list(reasons), "ok")
    tested = status == "ok"
    statistic, df = np.where(tested, [statistic, df], np.nan)
    pvalue = special.chdtrc(df, statistic)
    tests = {
        "statistic": statistic,
        "df": pd.arrays.IntegerArray(np.where(tested, df, 0).astype(np.int64), ~tested),
        "pvalue": pvalue,
        "pvalue_adj": adjusted(pvalue),
        "rmsea": rmsea(statistic, df, n_effective),
    }
    return pd.DataFrame({**columns, **tests, **squares, "status": status}, index, copy=False)


def _chi_square(counts: tables.FitCounts, method: str) -> tuple[Floats, Ints]:
    """Return each item's statistic over all groups' merged tables, and its number of free cells."""
    n_groups, n_levels, n_categories, n_items = counts.observed.shape
    stacked = [
        np.moveaxis(x, 3, 0).reshape(-1, n_levels, n_categories)
        for x in (counts.observed, counts.expected)
    ]
    merged = merge_sparse(stacked[0], stacked[1], _SMALLEST_EXPECTED[method])
    observed, expected = (x.reshape(n_items, n_groups * n_levels, n_categories) for x in merged)
    kept = expected > 1e-6
    observed, expected = np.where(kept, observed, 1), np.where(kept, expected, 1)
    if method == "s_x2":
        terms = (observed - expected) ** 2 / expected
    else:
        terms = 2 * special.kl_div(observed, expected)
    return terms.sum(axis=(1, 2)), kept[..., 1:].sum(axis=(1, 2))


def _respondents(curves: TabulatedCurves) -> tuple[Ints, Numbers]:
    """Count each item's respondents by group (groups, items), and in effect in all (items,)."""
    group, answered = curves.measurement.group, curves.answered
    members = (np.flatnonzero(group == g) for g in range(len(curves.log)))
    n = np.array([count_marked(answered.take(persons, axis=0)) for persons in members])
    if curves.measurement.weights is None:
        return n, n.sum(axis=0)
    total, squares = (item_sums(curves.weights**power, answered) for power in (1, 2))
    return n, total**2 / np.where(squares > 0, squares, np.nan)


def _difficulty(difficulties: Floats, n: Ints) -> Floats:
    """Average the groups' difficulties over each item's respondents."""
    n = np.where(np.isfinite(difficulties), n, 0)
    total = (np.where(n > 0, difficulties, 0) * n).sum(axis=0)
    return total / np.where(n.any(axis=0), n.sum(axis=0), np.nan)


def _mean_squares(curves: TabulatedCurves) -> dict[str, Floats]:
    sums = np.zeros((6, curves.scores.shape[1]))
    abilities = curves.abilities("wle")
    if len(abilities) > _MANY_PERSONS:
        # Persons then share their curves' values, and the roundings cancel to about 1e-6.
        abilities = abilities.round(3)
    for block in residuals(curves, abilities):
        sums += mean_squares_by_item(block, curves.weights[block.persons], sums.shape[1])
    # Without their z: over many persons it would mostly show the bias from estimating abilities.
    return {name: infit_outfit(sums)[name] for name in ("infit", "outfit")}


def _proportions(
    counts: tables.FitCounts, items: pd.Index, groups: pd.Index, max_scores: Ints
) -> pd.DataFrame:
    sizes = counts.observed.sum(axis=2)
    item, group, level = np.nonzero(sizes.transpose(2, 0, 1))
    n, score = sizes[group, level, item], np.arange(counts.observed.shape[2])
    observed, expected = (
        table[group, level, :, item] @ score / (n * max_scores[item])
        for table in (counts.observed, counts.expected)
    )
    labels = {"item": items[item], "group": groups[group]}
    values = {"n": n, "observed": observed, "expected": expected}
    return pd.DataFrame(
        labels | {"level": counts.location[group, level, item]} | values, copy=False
    )


def _notes(
    curves: TabulatedCurves, method: str, adaptive: bool, n_impossible: int
) -> tuple[str, ...]:
    notes = []
    if adaptive:
        verdict = "this test allows for" if method == "score" else 'only method="score" allows for'
        notes.append(f"Which items persons answered goes with their ability, which {verdict}.")
    if method == "bilog":
        notes.append(
            "This statistic rejects too often unless the test is long; S-X2 is the default test."
        )
    if len(curves.log) > 1:
        notes.append(
            "Groups have their own curves: their statistics are added, their difficulties averaged."
        )
    if method == "s_x2" and np.ptp(curves.possible) > 0:
        notes.append("Persons answered different items: totals are prorated to the longest test.")
    if n_impossible:
        notes.append(
            f"Persons left out for a total that the model all but rules out: {n_impossible}."
        )
    return tuple(notes)
