"""From responses to the correlations that can be estimated, with a reason for each that cannot."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from eirm.arrays import Bools, Floats, Ints
from eirm.errors import NotIdentifiedError, TooLargeError, listing
from eirm.factor import polychoric
from eirm.factor.polychoric import FEWEST_PERSONS, ItemPairs
from eirm.factor.wlsmv import connected_sets, pair_matrix
from eirm.numerics.cells import Cells
from eirm.responses import Responses, require_responses

MOST_ITEMS = 1_000
MOST_CELLS = 30_000_000

_PAIR_NOTES = {
    "empty cell": "with an empty cell in their table, kept",
    "never meet": "that no person answered together, left out",
    "too few persons": f"that fewer than {FEWEST_PERSONS} persons answered together, left out",
    "no variation": "where one item does not vary among those who answered both, left out",
    "perfect correlation": "whose correlation runs to 1 or -1, left out",
}


@dataclass(frozen=True, eq=False)
class PolychoricEstimates:
    """The polychoric correlations of the items that have any.

    Attributes
    ----------
    used : (all items,)
        Which items the arrays below hold.
    status
        For all items: "ok", or why the item is left out.
    codes : (items, persons)
        Responses renumbered without gaps, of the persons who gave any.
    counts : (items, categories)
    thresholds : (items, categories + 1)
    pairs, rho
        The pairs with a correlation, and its value.
    pair_table
        `first`, `second`, `n`, `correlation` and `status` of all pairs of used items.
    n_empty
        Persons left out for having no response.
    """

    used: Bools
    status: pd.Series
    codes: Ints
    counts: Floats
    thresholds: Floats
    pairs: ItemPairs
    rho: Floats
    pair_table: pd.DataFrame
    n_empty: int

    def notes(self) -> tuple[str, ...]:
        """Name everything that was left out or adjusted."""
        notes = [f"Persons with no response, left out: {self.n_empty:,}."] if self.n_empty else []
        for status, items in self.status[~self.used].groupby(self.status):
            notes.append(f"Items left out ({status}): {listing(items.index)}.")
        for status, words in _PAIR_NOTES.items():
            rows = self.pair_table[self.pair_table["status"] == status]
            if len(rows):
                names = map(" & ".join, zip(rows["first"], rows["second"], strict=True))
                notes.append(f"Pairs {words}: {listing(names, most=3)}.")
        n_sets = (
            connected_sets(pair_matrix(self.pairs, np.ones(len(self.rho)), len(self.codes))).max()
            + 1
        )
        if n_sets > 1:
            notes.append(
                f"The items fall into {n_sets} sets that no pair links, so nothing here says "
                "whether the sets measure the same thing."
            )
        return tuple(notes)


def estimate_polychorics(responses: Responses) -> PolychoricEstimates:
    """Correlate each pair of items over the persons who answered both."""
    require_responses(responses)
    codes, counts = _renumber(responses.stored_scores)
    varied = np.count_nonzero(counts, axis=1)
    status = np.select([varied == 0, varied == 1], ["no responses", "constant"], "ok")
    status = pd.Series(status, responses.items, dtype=object, name="status")
    used = varied > 1
    while used.sum() >= 3:
        thresholds = polychoric.estimate_thresholds(counts[used])
        all_pairs = polychoric.cross_tabulate(codes[used], counts.shape[1])
        rho, informative = np.full(len(all_pairs.first), np.nan), all_pairs.informative()
        rho[informative] = polychoric.correlations(all_pairs.select(informative), thresholds)
        known = np.isfinite(rho)
        sets = connected_sets(pair_matrix(all_pairs, known, len(thresholds)))
        unlinked = np.flatnonzero(used)[np.bincount(sets)[sets] < 3]
        if not unlinked.size:
            kept = codes[used]
            present = kept.max(axis=0) >= 0
            kept = kept if present.all() else kept.compress(present, axis=1)
            table = _pair_table(responses.items[used], all_pairs, thresholds, rho)
            return PolychoricEstimates(
                used=used,
                status=status,
                codes=kept,
                counts=counts[used],
                thresholds=thresholds,
                pairs=all_pairs.select(known),
                rho=rho[known],
                pair_table=table,
                n_empty=int((~present).sum()),
            )
        used[unlinked], status.iloc[unlinked] = False, "too few correlations"
    raise NotIdentifiedError(
        f"A factor needs three items that vary, with at least {FEWEST_PERSONS} persons who "
        f"answered each pair. Usable here: {used.sum()} of {len(used)} items. "
        "See item_analysis() for each item's responses."
    )


def _renumber(scores: Cells) -> tuple[Ints, Floats]:
    """Drop each item's unused scores; return codes (items, persons) and their counts."""
    n_items, top = scores.shape[1], max(int(scores.max()), 1)
    if n_items > MOST_ITEMS or n_items**2 * (top + 2) ** 2 > 2 * MOST_CELLS:
        raise TooLargeError(
            f"{n_items:,} items scored up to {top} are past the limits of {MOST_ITEMS:,} items and "
            f"{MOST_CELLS:,} cells in their pairs' tables. Select fewer items, or merge scores."
        )
    codes = np.array(np.asarray(scores).T, order="C")
    counts = np.zeros((n_items, top + 1))
    for item, row in enumerate(codes):
        frequencies = np.array([np.count_nonzero(row == score) for score in range(top + 1)])
        seen = frequencies > 0
        counts[item, : seen.sum()] = frequencies[seen]
        if not seen[: seen.sum()].all():
            row[:] = np.append(seen.cumsum() - 1, -1)[row]
    return codes, counts[:, : max(2, np.count_nonzero(counts.any(axis=0)))]


def _pair_table(items: pd.Index, pairs: ItemPairs, thresholds: Floats, rho: Floats) -> pd.DataFrame:
    sizes = pairs.sizes()
    reasons = {
        "never meet": sizes == 0,
        "too few persons": sizes < FEWEST_PERSONS,
        "no variation": ~pairs.informative(),
        "perfect correlation": np.isnan(rho),
        "empty cell": polychoric.empty_cells(pairs, thresholds).any(axis=(1, 2)),
        "ok": np.ones(len(rho), bool),
    }
    status = pd.Categorical.from_codes(np.argmax(list(reasons.values()), axis=0), list(reasons))
    names = {"first": items[pairs.first], "second": items[pairs.second]}
    return pd.DataFrame(names | {"n": sizes.astype(int), "correlation": rho, "status": status})
