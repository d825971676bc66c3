"""How far methods agree in sign, grade and estimate."""

from itertools import combinations

import numpy as np
import pandas as pd

from eirm.arrays import Bools, Floats
from eirm.differential.grades import UNGRADED, B
from eirm.differential.interface import Statistics
from eirm.differential.plan import Run
from eirm.errors import OptionError

_MEASURES = [
    "n", "same_sign", "same_grade", "same_flag", "kappa",
    "both_flag", "only_a", "only_b", "pearson", "spearman",
]  # fmt: skip


def agreement(runs: dict[str, Run], shown: Bools) -> pd.DataFrame:
    """Return a row per pair of methods; see `DIFResult.agreement`."""
    if len(runs) < 2:
        raise OptionError('Agreement needs two methods or more, such as method=["eirm", "mh"].')
    rows = [
        {"method_a": a, "method_b": b} | _compare(runs[a].statistics, runs[b].statistics, shown)
        for a, b in combinations(runs, 2)
    ]
    return pd.DataFrame(rows, columns=["method_a", "method_b", *_MEASURES])


def _compare(a: Statistics, b: Statistics, shown: Bools) -> dict[str, float]:
    both = shown & (a.grade != UNGRADED) & (b.grade != UNGRADED)
    if not both.any():
        return {"n": 0}
    x, y = a.estimate[both], b.estimate[both]
    flag_a, flag_b = a.grade[both] >= B, b.grade[both] >= B
    same_flag = np.mean(flag_a == flag_b)
    chance = flag_a.mean() * flag_b.mean() + (~flag_a).mean() * (~flag_b).mean()
    finite = np.isfinite(x) & np.isfinite(y)
    return {
        "n": both.sum(),
        "same_sign": np.mean(np.sign(x) == np.sign(y)),
        "same_grade": np.mean(a.grade[both] == b.grade[both]),
        "same_flag": same_flag,
        "kappa": (same_flag - chance) / (1 - chance) if chance < 1 else np.nan,
        "both_flag": np.sum(flag_a & flag_b),
        "only_a": np.sum(flag_a & ~flag_b),
        "only_b": np.sum(~flag_a & flag_b),
        "pearson": _correlation(x[finite], y[finite]),
        "spearman": _correlation(_ranks(x[finite]), _ranks(y[finite])),
    }


def _ranks(values: Floats) -> Floats:
    return pd.Series(values).rank().to_numpy()


def _correlation(x: Floats, y: Floats) -> float:
    if len(x) < 3 or np.ptp(x) == 0 or np.ptp(y) == 0:
        return np.nan
    return np.corrcoef(x, y)[0, 1]
