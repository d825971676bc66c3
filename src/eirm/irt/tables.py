"""A fit's tables of items, groups and differences."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from eirm.arrays import Bools, Floats, Ints
from eirm.irt.estimates import ItemEstimates, Linearized
from eirm.model.predictors import STEEPEST
from eirm.model.presets import ItemResponseModel
from eirm.model.presets.definition import GUESSING, SLOPE, A, B

OK = "ok"


def item_table(model: ItemResponseModel, columns: dict[str, ArrayLike]) -> pd.DataFrame:
    """Give a row per group and item: its parameters with their errors, and a status."""
    return pd.DataFrame(columns, pd.MultiIndex.from_product([model.groups, model.items]))


def item_columns(estimates: ItemEstimates) -> dict[str, ArrayLike]:
    """Return the columns of `item_table`, each (groups * items,)."""
    model = estimates.layout.model
    used, shape = model.used, model.used.shape
    known = used | (~model.split.any(axis=0) & used.any(axis=0)) | ~model.estimated.any(axis=0)
    answered, chance = model.pooled_given.any(axis=1), estimates.at_chance & known
    fitted = known & ~chance
    # Where an item was not fitted, it has no slope whose sign could turn a limit over.
    limits = estimates.step_limits()
    limits = np.where((answered | known)[..., None], limits, np.nan)
    limits[chance] = np.inf
    limits[~fitted[..., None] & (limits == 0) & model.has_step.T] = np.nan

    columns: dict[str, Floats] = {}

    def add(name: str, functions: Linearized, shown: Bools, otherwise: Floats | float) -> None:
        value, se = estimates.with_error(functions)
        columns[name] = np.where(shown, value, otherwise)
        columns[f"{name}_se"] = np.where(shown, se, np.nan)

    add("slope", estimates.parameter("slope"), fitted, np.nan)
    add("c", estimates.parameter("c"), known, np.nan)
    with np.errstate(invalid="ignore"):
        mean_limit = limits.sum(axis=-1)
    turned = np.where(estimates.values[:, SLOPE] < 0, 1, -1)
    add("b", estimates.mean_location("b"), mean_limit == 0, mean_limit)
    add("intercept", estimates.mean_location("intercept"), mean_limit == 0, turned * mean_limit)
    thresholds = estimates.locations("b")
    for step in range(n_thresholds(model)):
        limit = np.where(model.has_step[step], limits[..., step], np.nan)
        add(f"b{step + 1}", thresholds.at(slice(None), slice(None), step), limit == 0, limit)
    is_step = (np.abs(columns["slope"]) == STEEPEST) & model.estimated[A]
    columns["slope"][is_step] *= np.inf
    columns["intercept"][is_step] = columns["intercept_se"][is_step] = np.nan
    columns["a"], columns["a_se"] = (
        columns[c] / model.priors.scaling for c in ("slope", "slope_se")
    )

    reasons = {
        "no responses": ~answered & ~known,
        "all right": ~known & (mean_limit < 0),
        "all wrong": ~known & (mean_limit > 0),
        "no better than guessing": chance,
        "a score is not used in this group": (limits != 0).any(axis=-1) | _tied(estimates),
        **_doubts(estimates),
    }
    steps = [f"b{step + 1}" for step in range(n_thresholds(model))]
    names = [n + end for n in ("a", "b", *steps, "c", "slope", "intercept") for end in ("", "_se")]
    table: dict[str, ArrayLike] = {name: columns[name].ravel() for name in names}
    if steps:
        table["model"] = list(model.formats) * shape[0]
        table["scores"] = [" ".join(map(str, scores)) for scores in model.scores] * shape[0]
    table["status"] = np.select(np.broadcast_arrays(*reasons.values()), list(reasons), OK).ravel()
    return table


def n_thresholds(model: ItemResponseModel) -> int:
    """Return the number of columns b1, b2, ...: none unless some item has an ordered format."""
    return len(model.has_step) if any(family.ordinal for family in model.families) else 0


def group_table(estimates: ItemEstimates, sizes: Ints) -> pd.DataFrame:
    """Give a row per group: its persons, and the mean and SD of ability with their errors."""
    value, se = estimates.with_error(estimates.abilities())
    columns = {"mean": value[:, 0], "mean_se": se[:, 0], "sd": value[:, 1], "sd_se": se[:, 1]}
    return pd.DataFrame({"n_persons": sizes, **columns}, estimates.layout.model.groups)


def difference_table(estimates: ItemEstimates, items: pd.DataFrame) -> pd.DataFrame:
    """Give a row per focal group and item that differs: reference minus focal, with errors."""
    model, thresholds = estimates.layout.model, estimates.locations("b")
    functions = {"a": estimates.parameter("slope"), "b": estimates.mean_location("b")}
    for step in range(n_thresholds(model)):
        functions[f"b{step + 1}"] = thresholds.at(slice(None), slice(None), step)
    functions["c"] = estimates.parameter("c")
    columns = {}
    for name, own in functions.items():
        if name[0] not in model.parameters:
            continue
        unit = model.priors.scaling if name == "a" else 1
        value, se = estimates.with_error(own.reference_minus_focal())
        finite = np.isfinite(items[name].to_numpy()).reshape(len(model.groups), -1)
        for column, values in ((f"delta_{name}", value), (f"delta_{name}_se", se)):
            columns[column] = np.where(finite[0] & finite[1:], values / unit, np.nan).ravel()
    index = pd.MultiIndex.from_product([model.groups[1:].rename("focal"), model.items])
    return pd.DataFrame(columns, index)[np.tile(model.split.any(axis=0), len(model.groups) - 1)]


def difficulty_table(model: ItemResponseModel, items: pd.DataFrame) -> pd.DataFrame:
    """Give a row per item, and per group and step where those matter: its b with the error."""
    names = [f"b{step + 1}" for step in range(n_thresholds(model))] or ["b"]
    n_groups = len(model.groups) if model.split.any() else 1
    item, group, step = np.nonzero(np.repeat(model.has_step.T[:, None], n_groups, axis=1))
    row = group * len(model.items) + item
    columns = {
        "difficulty": items[names].to_numpy()[row, step],
        "se": items[[f"{name}_se" for name in names]].to_numpy()[row, step],
    }
    levels = {"item": model.items[item]}
    if n_groups > 1:
        levels["group"] = model.groups[group]
    if n_thresholds(model):
        levels["step"] = step + 1
    return pd.DataFrame(levels | columns).set_index(list(levels))


def _tied(estimates: ItemEstimates) -> Bools:
    """Mark the items with a category that none who share their thresholds gave (groups, items)."""
    model = estimates.layout.model
    skipped = ~model.pooled_given[:, 1:] & model.has_step & (model.steps > 1)
    return np.asarray(skipped.any(axis=1) & model.split[B] & ~model.has_finite_b)


def _doubts(estimates: ItemEstimates) -> dict[str, Bools]:
    model, index = estimates.layout.model, estimates.layout.item_index
    at_bound = np.append(estimates.at_bound, False)[index]
    undetermined = np.append(estimates.undetermined, False)[index]
    estimated = index[:, SLOPE] >= 0
    # A prior on ln a keeps the slope positive whatever the data say.
    held_positive = model.falling & model.has_priors & bool(model.priors.a)
    return {
        "not identified": np.asarray(undetermined.any(axis=1)),
        "negative slope": estimated & (estimates.standard_slopes < 0),
        "falls with the other items; the prior keeps its slope positive": estimated & held_positive,
        "slope near zero": estimated & (estimates.nearly_flat | ~estimated).all(axis=0),
        "slope or location without bound": np.asarray(at_bound[:, :GUESSING].any(axis=1)),
        "guessing at its bound": at_bound[:, GUESSING],
    }
