"""The items' difficulties in each group: on the anchor's scale, and in ConQuest's parameters."""

import numpy as np
import pandas as pd

from eirm.arrays import Bools, Floats
from eirm.differential.methods.explanatory.cells import CellModel, shares
from eirm.inference.estimates import wald_table

PAEK_CUTS = (0.213, 0.319)
_SIZES = np.array(["negligible", "intermediate", "large"], dtype=object)


def difficulties(cells: CellModel, anchor: Bools) -> pd.DataFrame:
    """Return `difficulty` and `se` by item and group, with the reference mean ability at zero.

    The reference group's difficulty minus a focal group's is the item's DIF. An ordered item's
    difficulty is the mean of its steps'.
    """
    study, parts = cells.study, []
    for group, rows in enumerate(cells.rows):
        matrix, known = -rows.toarray(), study.answered[group] > 0
        if group:
            centres = cells.centres(group - 1, anchor[group - 1])
            matrix += centres @ cells.differences[group - 1]
            known &= centres.any(axis=1)
        parts.append(cells.combine(matrix * known[:, None]))
    values: Floats = np.transpose(parts, (2, 0, 1)).reshape(-1, 2)
    return pd.DataFrame(values, _index(cells), ["difficulty", "se"])


def conquest(cells: CellModel) -> pd.DataFrame:
    """Return the model item + group + item*group, each term summing to zero, as difficulties.

    ``estimate`` is the interaction; with two groups it is half the DIF against all items, and
    ``size`` is Paek's class. Only items that are finite in every group enter the sums.
    """
    study, usable = cells.study, np.asarray(cells.finite.all(axis=0))
    cell = -np.array([rows.toarray() for rows in cells.rows]) * usable[:, None]
    sets = np.unique(cells.models.sets, axis=1, return_inverse=True)[1].ravel()
    by_group = shares((sets[:, None] == sets) & usable & usable[:, None]) @ cell
    by_item, grand = cell.mean(axis=0), by_group.mean(axis=0)
    terms = by_item - grand, by_group - grand, cell - by_item - by_group + grand
    item, group, (estimate, se) = (
        cells.combine(np.broadcast_to(term, cell.shape).transpose(1, 0, 2).reshape(-1, len(cell.T)))
        for term in terms
    )
    table = wald_table(estimate, se**2, _index(cells), study.alpha)
    table.insert(0, "item_difficulty", item[0])
    table.insert(1, "group_difficulty", group[0])
    sizes = _SIZES[np.digitize(np.abs(estimate), PAEK_CUTS)]
    sizes[np.isnan(estimate) | (study.n_focal > 1)] = None
    return table.assign(size=sizes)


def _index(cells: CellModel) -> pd.MultiIndex:
    levels = [cells.study.responses.items, cells.study.groups]
    return pd.MultiIndex.from_product(levels, names=["item", "group"])
