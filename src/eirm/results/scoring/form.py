"""The curves of one test form: some of a model's items, in one group and under one condition."""

from dataclasses import replace

import numpy as np
import pandas as pd

from eirm.arrays import Ints
from eirm.errors import OptionError, listing
from eirm.formula.factors import Factor, positions
from eirm.results.fitted import FittedModel
from eirm.results.scoring.items import ItemCells


def form_cells(cells: ItemCells, group: int | None = None) -> ItemCells:
    """Return a cell for each item: those of one `group`, or the first where all are alike."""
    item, sets = cells.labels["item"], cells.curve_sets
    chosen = np.arange(len(item.codes)) if group is None else np.flatnonzero(sets.codes == group)
    _, first, which = np.unique(item.codes[chosen], return_index=True, return_inverse=True)
    curves = np.vstack([cells.easiness, cells.slope, cells.guessing])[:, chosen]
    if not np.allclose(curves, curves[:, first[which]], rtol=0, atol=1e-12, equal_nan=True):
        raise OptionError(
            f"The items' curves differ between {listing(sets.levels)}. Choose one with at=, which "
            "gives each column its value."
        )
    return some_cells(cells, chosen[first])


def some_cells(cells: ItemCells, chosen: Ints) -> ItemCells:
    """Return some cells, labelled by their items alone."""
    item = cells.labels["item"]
    rows = (chosen + len(item.codes) * np.arange(len(cells.easiness))[:, None]).ravel()
    labels = {
        "item": Factor(np.arange(len(chosen)), item.levels[item.codes[chosen]]),
        "group": Factor(np.zeros(len(chosen), dtype=int), pd.Index(["all"])),
    }
    return replace(
        cells,
        labels=labels,
        easiness=cells.easiness[:, chosen],
        present=cells.present[:, chosen],
        slope=cells.slope[chosen],
        guessing=cells.guessing[chosen],
        kind=cells.kind[chosen],
        of_easiness=cells.of_easiness[rows],
        of_slope=cells.of_slope[chosen],
        of_guessing=cells.of_guessing[chosen],
        own_variance=cells.own_variance[:, chosen],
        prior_variance=cells.prior_variance[:, chosen],
    )


def given_scores(model: FittedModel, items: pd.Index) -> list[Ints]:
    """Return the scores, as they were given, of each item's categories."""
    scale = model.scale
    if scale is None:
        return [np.arange(2)] * len(items)
    # A scale that all items share has one row.
    return [np.flatnonzero(row >= 0) for row in scale.recode[positions(items, scale.items).clip(0)]]


def check_one_response_an_item(model: FittedModel, has_trials: bool) -> None:
    """Refuse a model under which a person's item scores are not independent given ability."""
    if has_trials:
        raise OptionError("This needs one response for each person and item, not several trials.")
    if within := model.factors_within_persons:
        raise OptionError(
            f"The items share the effects of {listing(within)}, so they are not independent given "
            "ability. Use abilities(data=), or fit each testlet's sum as one ordered item."
        )
