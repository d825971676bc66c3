"""The items' difficulties in each group: on the anchor's scale, and in ConQuest's parameters."""

import numpy as np
import pandas as pd

from eirm.arrays import Bools, Floats
from eirm.differential.methods.explanatory.cells import CellModel, shares
from eirm.errors import NotIdentifiedError, check_choice
from eirm.inference.estimates import wald_table

PAEK_CUTS = (0.213, 0.319)
_SIZES = np.array(["negligible", "intermediate", "large"], dtype=object)


def difficulties(cells: CellModel, anchor: Bools, unit: str) -> pd.DataFrame:
    """Return `difficulty` and `se` by item and group; see `DIFResult.difficulties`."""
    check_choice("unit", unit, ["logit", "sd"])
    study, parts = cells.study, []
    for group, rows in enumerate(cells.rows):
        matrix, known = -rows.toarray(), study.answered[group] > 0
        if group:
            compared = cells.anchor_weights(group - 1, anchor[group - 1])
            centres = cells.slopes[:, None] * compared
            matrix += centres @ cells.easiness_differences[group - 1]
            # This adds nothing to the values, and the slopes' uncertainty to their errors.
            gaps = compared @ cells.easiness_gaps[group - 1]
            matrix += ((np.eye(len(gaps)) - centres) * gaps) @ cells.slope_rows
            known &= compared.any(axis=1)
        matrix *= known[:, None]
        parts.append(cells.combine(matrix) if unit == "logit" else _in_sds(cells, matrix))
    values: Floats = np.transpose(parts, (2, 0, 1)).reshape(-1, 2)
    return pd.DataFrame(values, _index(cells), ["difficulty", "se"])


def _in_sds(cells: CellModel, matrix: Floats) -> tuple[Floats, Floats]:
    """Divide sums of coefficients by the reference group's SD, with errors by the delta method."""
    if cells.has_slopes:
        slopes = np.where(cells.slopes == 0, np.nan, cells.slopes)
        locations = cells.combine(matrix)[0] / slopes
        finite = np.where(np.isfinite(locations), locations, 0)
        gradient = (matrix - finite[:, None] * cells.slope_rows.toarray()) / slopes[:, None]
        return cells.in_reference_sds(locations, np.nan_to_num(gradient))
    fitted, effect = cells.model.fitted, cells.models.variance[0]
    person = fitted.variances["person"]
    sd = np.linalg.norm(person.factor[effect])
    if sd == 0:
        raise NotIdentifiedError("The reference group's ability SD is zero. Use unit='logit'.")
    entries = person.structure
    gradient = person.transform[effect, entries.rows] * person.factor[effect, entries.columns] / sd
    with_sd = fitted.covariance[:, person.positions] @ gradient
    logits, se = cells.combine(matrix)
    ratio = np.where(np.isfinite(logits), logits / sd, np.nan)
    covariance = matrix @ np.nan_to_num(with_sd[: matrix.shape[1]])
    variance = se**2 - 2 * ratio * covariance + ratio**2 * (with_sd[person.positions] @ gradient)
    return logits / sd, np.sqrt(variance) / sd


def conquest(cells: CellModel) -> pd.DataFrame:
    """Return item + group + item*group, each term summing to zero; see `DIFResult.conquest`."""
    study, usable = cells.study, np.asarray(cells.finite.all(axis=0))
    cell = -np.array([rows.toarray() for rows in cells.rows]) * usable[:, None]
    sets = np.unique(cells.models.sets, axis=1, return_inverse=True)[1].ravel()
    by_group = shares((sets[:, None] == sets) & usable & usable[:, None]) @ cell
    by_item, grand = cell.mean(axis=0), by_group.mean(axis=0)

    def by_item_and_group(term: Floats) -> tuple[Floats, Floats]:
        rows = np.broadcast_to(term, cell.shape).transpose(1, 0, 2)
        return cells.combine(rows.reshape(-1, cell.shape[-1]))

    estimate, se = by_item_and_group(cell - by_item - by_group + grand)
    table = wald_table(estimate, se**2, _index(cells), study.alpha)
    table.insert(0, "item_difficulty", by_item_and_group(by_item - grand)[0])
    table.insert(1, "group_difficulty", by_item_and_group(by_group - grand)[0])
    sizes = _SIZES[np.digitize(np.abs(estimate), PAEK_CUTS)]
    sizes[np.isnan(estimate) | (study.n_focal > 1)] = None
    return table.assign(size=sizes)


def _index(cells: CellModel) -> pd.MultiIndex:
    levels = [cells.study.responses.items, cells.study.groups]
    return pd.MultiIndex.from_product(levels, names=["item", "group"])
