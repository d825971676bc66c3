"""A fit's tables of items, groups and differences."""

import numpy as np
import pandas as pd
from scipy import special

from eirm.arrays import Bools, Floats
from eirm.errors import listing
from eirm.irt.layout import GUESSING, LOCATION, SLOPE
from eirm.irt.options import PARAMETERS, Specification
from eirm.irt.preparation import rest_covariances, usable
from eirm.irt.problem import STEEPEST, Problem
from eirm.irt.sample import Sample
from eirm.irt.uncertainty import Parameters

OK = "ok"
_WEAK_SLOPE = 0.2


def item_table(
    sample: Sample, spec: Specification, problem: Problem, found: Parameters
) -> pd.DataFrame:
    """Give a row per group and item: a, b, c, slope and intercept, their errors, and a status."""
    used = usable(sample, spec)
    known = used | (~spec.split.any(axis=0) & used.any(axis=0)) | ~np.isnan(spec.fixed).any(axis=0)
    right, wrong = np.where(spec.split[LOCATION], sample.counts, sample.counts.sum(axis=1)[:, None])
    limit = np.select([known | (right + wrong == 0), wrong == 0], [np.nan, -np.inf], np.inf)
    chance = at_chance(found) & known
    limits = {"b": np.where(chance, np.inf, limit)}
    limits["intercept"] = -limits["b"]
    columns = {}
    for name in ("slope", "b", "c", "intercept"):
        value, se = np.zeros(used.shape), np.full(used.shape, np.nan)
        if name != "c" or spec.kinds == 3:
            value, se = found.with_error(*found.item_terms(name))
        shown = known & (~chance | (name == "c"))
        columns[name] = np.where(shown, value, limits.get(name, np.nan))
        columns[f"{name}_se"] = np.where(shown, se, np.nan)
    step = np.abs(columns["slope"]) == STEEPEST
    step &= np.isnan(spec.fixed[SLOPE])
    columns["slope"][step] *= np.inf
    columns["intercept"][step] = columns["intercept_se"][step] = np.nan
    columns["a"], columns["a_se"] = (
        columns[c] / spec.priors.scaling for c in ("slope", "slope_se")
    )
    reasons = {
        "no responses": np.isnan(limit) & ~known,
        "all right": limit < 0,
        "all wrong": limit > 0,
        "no better than guessing": chance,
        **_doubts(spec, problem, found),
    }
    names = [name + end for name in (*"abc", "slope", "intercept") for end in ("", "_se")]
    index = pd.MultiIndex.from_product([sample.groups, sample.responses.items])
    table = pd.DataFrame({name: columns[name].ravel() for name in names}, index)
    table["status"] = np.select(np.broadcast_arrays(*reasons.values()), list(reasons), OK).ravel()
    return table


def group_table(sample: Sample, found: Parameters) -> pd.DataFrame:
    """Give a row per group: its persons, and the mean and SD of ability with their errors."""
    layout = found.layout
    index = layout.index[:, -2:, None]
    value, se = found.with_error(layout.slots(found.point)[:, -2:], index, np.ones(index.shape))
    columns = {"mean": value[:, 0], "mean_se": se[:, 0], "sd": value[:, 1], "sd_se": se[:, 1]}
    return pd.DataFrame(
        {"n_persons": [len(rows) for rows in sample.members], **columns}, sample.groups
    )


def difference_table(
    sample: Sample, spec: Specification, found: Parameters, items: pd.DataFrame
) -> pd.DataFrame:
    """Give a row per focal group and item that differs: reference minus focal, with errors."""
    columns = {}
    for name in PARAMETERS[spec.model]:
        unit = spec.priors.scaling if name == "a" else 1
        value, se = found.with_error(*found.difference_terms("slope" if name == "a" else name))
        finite = np.isfinite(items[name].to_numpy()).reshape(len(sample.groups), -1)
        for column, values in ((f"delta_{name}", value), (f"delta_{name}_se", se)):
            columns[column] = np.where(finite[0] & finite[1:], values / unit, np.nan).ravel()
    index = pd.MultiIndex.from_product([sample.groups[1:].rename("focal"), sample.responses.items])
    return pd.DataFrame(columns, index)[np.tile(spec.split.any(axis=0), len(sample.groups) - 1)]


def parameter_names(sample: Sample, spec: Specification, found: Parameters) -> pd.Index:
    """Name the free parameters as in "slope[item1]", "b[item1, F]" and "mean[F]"."""
    layout, items = found.layout, sample.responses.items
    location = np.where(layout.by_difficulty, "b", "intercept")
    kinds = [["slope"] * len(items), list(location), ["c"] * len(items)]
    names = [
        [
            f"{kinds[k][j]}[{item}, {group}]" if spec.split[k, j] else f"{kinds[k][j]}[{item}]"
            for k in range(layout.kinds)
            for j, item in enumerate(items)
        ]
        + [f"mean[{group}]", f"sd[{group}]"]
        for group in sample.groups
    ]
    return pd.Index(layout.gather(np.array(names, dtype=object)))


def _standard_curves(found: Parameters) -> Floats:
    layout = found.layout
    return np.stack([layout.standard_curves(slots) for slots in layout.slots(found.point)], axis=1)


def at_chance(found: Parameters) -> Bools:
    """Mark curves that stay on their lower asymptote in every group that shares them."""
    slope, intercept, guessing = _standard_curves(found)
    location = found.layout.by_item(found.layout.index)[:, LOCATION]
    flat = (special.expit(4 * np.abs(slope) + intercept) < 1e-4) & (guessing > 0)
    return (location >= 0) & ~np.isin(location, location[~flat])


def nearly_flat(found: Parameters) -> Bools:
    """Mark slopes so near zero that b means little, (groups, items)."""
    estimated = found.layout.by_item(found.layout.index)[:, SLOPE] >= 0
    return estimated & (np.abs(_standard_curves(found)[SLOPE]) < _WEAK_SLOPE)


def without_spread(sample: Sample, found: Parameters) -> str:
    """Name the groups whose SD of ability is estimated as zero, if any."""
    index = found.layout.index[:, -1]
    none = np.append(found.at_bound & (found.point < 1), False)[index]
    where = f" in group {listing(sample.groups[none])}" if len(none) > 1 else ""
    reason = "the answers are too few, or no more related than by chance"
    return f"The SD of ability is estimated as zero{where}: {reason}." if none.any() else ""


def _doubts(spec: Specification, problem: Problem, found: Parameters) -> dict[str, Bools]:
    layout = found.layout
    index = layout.by_item(layout.index)
    at_bound, undetermined = (
        np.append(m, False)[index] for m in (found.at_bound, found.undetermined)
    )
    slope = _standard_curves(found)[SLOPE]
    estimated = index[:, SLOPE] >= 0
    # A prior on ln a keeps the slope positive whatever the data say.
    reversed_ = slope < 0 if spec.priors.a is None else rest_covariances(problem) < 0
    return {
        "not identified": undetermined.any(axis=1),
        "negative slope": estimated & (slope < 0),
        "falls with the other items; the prior keeps its slope positive": estimated & reversed_,
        "slope near zero": estimated & (nearly_flat(found) | ~estimated).all(axis=0),
        "slope or location without bound": at_bound[:, :GUESSING].any(axis=1),
        "guessing at its bound": at_bound[:, GUESSING:].any(axis=1),
    }
