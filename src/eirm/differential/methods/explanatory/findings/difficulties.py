"""The items' difficulties in each group: on the anchor's scale, and in ConQuest's parameters."""

import numpy as np
import pandas as pd

from eirm.arrays import Bools, Floats
from eirm.differential.methods.explanatory.cells import CellModel, shares
from eirm.differential.methods.explanatory.combinations import Combinations
from eirm.errors import NotIdentifiedError, check_choice
from eirm.inference.estimates import wald_table

PAEK_CUTS = (0.213, 0.319)
_SIZES = np.array(["negligible", "intermediate", "large"], dtype=object)


def difficulties(cells: CellModel, anchor: Bools, unit: str) -> pd.DataFrame:
    """Return `difficulty` and `se` by item and group; see `DIFResult.difficulties`."""
    check_choice("unit", unit, ["logit", "sd"])
    cells.study.require_reference("difficulties()")
    parts = []
    for group in range(len(cells.rows)):
        rows, known = _difficulty_rows(cells, anchor, group)
        logits = rows @ cells.fit.estimates.values - cells.limits_of(cells.rows[group])
        logits[~(known & cells.determined(rows))] = np.nan
        values, se = (
            (logits, cells.errors(rows)) if unit == "logit" else _in_sds(cells, rows, logits)
        )
        parts.append((values, np.where(np.isfinite(values), se, np.nan)))
    table: Floats = np.transpose(parts, (2, 0, 1)).reshape(-1, 2)
    return pd.DataFrame(table, _index(cells), ["difficulty", "se"])


def _difficulty_rows(cells: CellModel, anchor: Bools, group: int) -> tuple[Combinations, Bools]:
    """Return a group's difficulties as sums of coefficients, and the items that have one."""
    own, known = -cells.rows[group], cells.study.answered[group] > 0
    if not group:
        return Combinations(own, np.zeros((len(known), 0)), np.zeros((0, own.shape[1]))), known
    in_set, by_set = cells.anchor_weights(group - 1, anchor[group - 1])
    gaps = by_set @ cells.easiness_gaps[group - 1] @ in_set
    # The error of an item's slope times the gap has a part from each of the two.
    shared = by_set @ cells.differences_beyond(group - 1, gaps)
    rows = Combinations(own, -(in_set * cells.slopes).T, shared)
    return rows.plus(cells.slope_rows * gaps[:, None]), known & (by_set.any(axis=1) @ in_set)


def _in_sds(cells: CellModel, rows: Combinations, logits: Floats) -> tuple[Floats, Floats]:
    """Divide difficulties by the slope and the reference SD, with errors by the delta method."""
    sd, slopes = cells.sds[0], np.where(cells.slopes == 0, np.nan, cells.slopes)
    if sd == 0:
        raise NotIdentifiedError("The reference group's ability SD is zero. Use unit='logit'.")
    finite = np.where(np.isfinite(logits), logits, 0)
    rows = rows.plus(cells.slope_rows * np.nan_to_num(-finite / slopes)[:, None])
    # The log SD also has weights on the variance parameters, which follow the coefficients.
    log_sd, covariance = _log_sd_gradient(cells), cells.model.fitted.covariance
    with_sd = np.nan_to_num(covariance @ log_sd)
    variance = cells.errors(rows) ** 2 + finite**2 * (log_sd @ with_sd)
    variance -= 2 * finite * (rows @ with_sd[: rows.own.shape[1]])
    return logits / slopes / sd, np.sqrt(np.maximum(variance, 0)) / np.abs(slopes) / sd


def _log_sd_gradient(cells: CellModel) -> Floats:
    """Differentiate the reference group's log SD in the coefficients and variance parameters."""
    fitted = cells.model.fitted
    gradient = np.zeros(len(fitted.covariance))
    if cells.fit.data.predictors is not None:  # along a covariate, there is a spread without slopes
        gradient[: cells.log_sd_rows.shape[1]] = cells.log_sd_rows[0]
    if not cells.has_slopes:
        person = fitted.variances["person"]
        effect = cells.models.variance[0] if len(person.factor) > 1 else 0
        entries, factor = person.structure, person.factor[effect]
        by_entry = person.transform[effect, entries.rows] * factor[entries.columns]
        gradient[person.positions] = by_entry / (factor @ factor)
    return gradient


def conquest(cells: CellModel) -> pd.DataFrame:
    """Return item + group + item*group, each term summing to zero; see `DIFResult.conquest`."""
    study, usable = cells.study, np.asarray(cells.finite.all(axis=0))
    cells.check_whole("conquest()", study.answered.size)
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
