"""The persons of a simulated exam."""

from collections.abc import Mapping
from numbers import Integral, Real
from typing import TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from eirm.errors import OptionError, listing
from eirm.simulation.checks import count, numbers
from eirm.simulation.items import consecutive_parts, numbered

Groups: TypeAlias = float | Mapping[str, float] | Mapping[int, float]
"""A number of equal groups, the focal group's share, or each group's share by its label."""


def draw_groups(groups: Groups, n_persons: int, rng: np.random.Generator) -> pd.Categorical:
    """Assign groups in random order, their sizes as near to their shares as can be."""
    shares = _shares(groups, n_persons)
    sizes = numbers("Each group's share", list(shares.values()), (len(shares),), 0)
    labels = [str(label) for label in shares]
    if not sizes.any() or len(set(labels)) < len(labels):
        raise OptionError(f"groups needs distinct labels with positive shares, not {groups!r}.")
    # Rounding the running totals, and not each size, keeps the sum exact.
    running_totals = np.rint(sizes.cumsum() / sizes.sum() * n_persons)
    sizes = np.diff(running_totals, prepend=0).astype(int)
    if not sizes.all():
        empty = listing(label for label, size in zip(labels, sizes, strict=True) if not size)
        raise OptionError(f"Nobody would be in group {empty}. Raise its share or n_persons.")
    codes = np.repeat(np.arange(len(labels)), sizes)
    return pd.Categorical.from_codes(rng.permutation(codes), labels)


def _shares(groups: Groups, n_persons: int) -> Mapping[str, float] | Mapping[int, float]:
    if isinstance(groups, Mapping):
        return groups
    if isinstance(groups, Integral):
        n_focal = count("groups", groups, most=n_persons) - 1
        focal = ["focal"] if n_focal == 1 else numbered("focal", n_focal)
        return dict.fromkeys(["reference", *focal], 1)
    if isinstance(groups, Real) and 0 < float(groups) < 1:
        return {"reference": 1 - float(groups), "focal": float(groups)}
    raise OptionError(
        "groups must be a number of groups, the focal group's share between 0 and 1, or "
        f"{{label: share}} with the reference group first, not {groups!r}."
    )


def draw_persons(
    group: pd.Categorical,
    gap: ArrayLike,
    sd: float,
    spread: ArrayLike,
    covariates: Mapping[str, float] | None,
    schools: int | None,
    school_sd: float,
    rng: np.random.Generator,
) -> pd.DataFrame:
    """Draw abilities and whatever explains them, a row per person."""
    n_persons, n_focal = len(group), len(group.categories) - 1
    means = np.r_[0, numbers("gap", gap, (n_focal,))]
    sds = numbers("sd", sd, low=0) * np.r_[1, numbers("spread", spread, (n_focal,), 0)]
    ability = means[group.codes] + sds[group.codes] * rng.normal(size=n_persons)
    columns: dict[str, ArrayLike] = {"group": group}
    if not isinstance(covariates, Mapping | None):
        raise OptionError(f"covariates must be {{name: slope on ability}}, not {covariates!r}.")
    for name, slope in (covariates or {}).items():
        if name in ("group", "ability", "school", "booklet"):
            raise OptionError(f"The name {name!r} is taken. Give the covariate another.")
        covariate = columns[name] = rng.normal(size=n_persons)
        ability += numbers(f"The slope of {name!r}", slope) * covariate
    if schools is not None:
        school = consecutive_parts(n_persons, count("schools", schools, most=n_persons))
        ability += rng.normal(0, numbers("school_sd", school_sd, low=0), schools)[school]
        columns["school"] = pd.Categorical.from_codes(school, numbered("school", schools))
    return pd.DataFrame({**columns, "ability": ability})
