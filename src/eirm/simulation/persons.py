"""The persons of a simulated exam."""

from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd

from eirm.errors import OptionError, listing
from eirm.simulation.checks import count, numbers
from eirm.simulation.items import numbered, runs


def draw_groups(groups: Any, n_persons: int, rng: np.random.Generator) -> pd.Categorical:
    """Assign groups in random order, their sizes as near to their shares as can be."""
    shares = _shares(groups, n_persons)
    sizes = numbers("Each group's share", list(shares.values()), (len(shares),), 0)
    labels = [str(label) for label in shares]
    if not sizes.any() or len(set(labels)) < len(labels):
        raise OptionError(f"groups needs distinct labels with positive shares, not {groups!r}.")
    sizes = np.diff(np.rint(sizes.cumsum() / sizes.sum() * n_persons), prepend=0).astype(int)
    if not sizes.all():
        empty = listing(label for label, size in zip(labels, sizes, strict=True) if not size)
        raise OptionError(f"Nobody would be in group {empty}. Raise its share or n_persons.")
    codes = np.repeat(np.arange(len(labels)), sizes)
    return pd.Categorical.from_codes(rng.permutation(codes), labels)


def _shares(groups: Any, n_persons: int) -> Mapping[Any, float]:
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
    gap: Any,
    sd: float,
    spread: Any,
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
    columns: dict[str, Any] = {"group": group}
    if not isinstance(covariates, Mapping | None):
        raise OptionError(f"covariates must be {{name: slope on ability}}, not {covariates!r}.")
    for name, slope in (covariates or {}).items():
        if name in ("group", "ability", "school", "booklet"):
            raise OptionError(f"The name {name!r} is taken. Give the covariate another.")
        columns[name] = rng.normal(size=n_persons)
        ability += numbers(f"The slope of {name!r}", slope) * columns[name]
    if schools is not None:
        school = runs(n_persons, count("schools", schools, most=n_persons))
        ability += rng.normal(0, numbers("school_sd", school_sd, low=0), schools)[school]
        columns["school"] = pd.Categorical.from_codes(school, numbered("school", schools))
    return pd.DataFrame({**columns, "ability": ability})
