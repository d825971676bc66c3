"""The one table of DIF and DBF results."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from eirm.arrays import Bools, Floats
from eirm.differential.anchoring.purification import Stage
from eirm.differential.bundles import compared_with, mirrored_pairs
from eirm.differential.grades import LETTERS, UNGRADED
from eirm.differential.interface import (
    OK,
    Findings,
    Lazy,
    Method,
    Statistics,
    Studied,
    first_reason,
)
from eirm.differential.study import Study
from eirm.inference.multiplicity import adjusted


@dataclass(frozen=True, eq=False)
class Run:
    """All that one method gave. `stages` is empty unless the anchor was searched for."""

    method: Method
    anchor: Bools
    stages: list[Stage]
    statistics: Statistics
    findings: Findings


def screened(study: Study, studied: Studied, anchor: Bools, raw: Statistics) -> Statistics:
    """Give every array its full shape, and blank the rows that no method can estimate."""
    members = studied.members.T.astype(np.float32)
    size = anchor.sum(axis=1)[:, None]
    alone = (anchor @ members == size) & (study.matching_score is None)
    status = first_reason(
        {
            "not administered": study.administered @ members == 0,
            "no anchor item was given to both groups": alone & (size == 0),
            "is the anchor" if studied.kind == "item" else "holds the whole anchor": alone,
        }
    )
    usable = status == OK

    def blank(values: Any) -> Any:
        numeric = np.asarray(values).dtype.kind in "fiu"
        return np.where(usable, values, np.nan if numeric else None)

    margin = special.ndtri(1 - study.alpha / 2) * np.where(np.isfinite(raw.se), raw.se, np.nan)
    low, high = raw.interval or (np.nan, np.nan)
    return Statistics(
        estimate=blank(raw.estimate),
        se=blank(raw.se),
        statistic=blank(raw.statistic),
        df=blank(np.where(np.isnan(raw.statistic), np.nan, raw.df)),
        pvalue=blank(raw.pvalue),
        grade=np.where(usable, raw.grade, UNGRADED),
        status=np.where(usable, raw.status, status),
        columns={name: blank(values) for name, values in raw.columns.items()},
        interval=(
            blank(np.where(np.isnan(low), raw.estimate - margin, low)),
            blank(np.where(np.isnan(high), raw.estimate + margin, high)),
        ),
        joint=raw.joint,
    )


def build_table(
    study: Study, studied: Studied, runs: dict[str, Run], adjust: str, shown: Bools
) -> pd.DataFrame:
    """Stack the methods' rows, by method, then studied item, then focal group."""
    parts = [_columns(study, studied, label, run, adjust) for label, run in runs.items()]
    shape = (study.n_focal, len(studied.names))
    columns = {}
    for name in dict.fromkeys(name for part in parts for name in part):
        stacked = np.empty(
            (len(parts), *shape), np.result_type(*(part.get(name, 0.0) for part in parts))
        )
        for rows, part in zip(stacked, parts, strict=True):
            rows[...] = part.get(name, np.nan)
        columns[name] = stacked.transpose(0, 2, 1)[:, shown].ravel()
    return pd.DataFrame(columns, copy=False)


def joint_table(studied: Studied, runs: dict[str, Run], adjust: str, shown: Bools) -> pd.DataFrame:
    """Stack the tests over all focal groups at once, of the methods that have them."""
    names = ["method", studied.kind, "statistic", "df", "pvalue", "pvalue_adj"]
    parts = []
    for label, run in runs.items():
        if (joint := run.statistics.joint) is not None:
            joint = joint.get() if isinstance(joint, Lazy) else joint
            pvalue_adj = _adjusted(joint.pvalue[None], studied, run.anchor, adjust)[0]
            values = (label, studied.names, *joint, pvalue_adj)
            parts.append(pd.DataFrame(dict(zip(names, values, strict=True)))[shown])
    return pd.concat(parts, ignore_index=True) if parts else pd.DataFrame(columns=names)


def _columns(study: Study, studied: Studied, label: str, run: Run, adjust: str) -> dict[str, Any]:
    found = run.statistics
    assert found.interval is not None
    groups = study.groups.to_numpy(dtype=object)
    focal = groups[1:, None]
    favors = np.where(found.estimate > 0, focal, np.where(found.estimate < 0, groups[:1], None))
    columns = {
        "method": np.array(label, dtype=object),
        studied.kind: studied.names.to_numpy(),
        "focal": study.groups.to_numpy()[1:, None],
        "estimate": found.estimate,
        "se": found.se,
        "ci_low": found.interval[0],
        "ci_high": found.interval[1],
        "statistic": found.statistic,
        "df": found.df,
        "pvalue": found.pvalue,
        "pvalue_adj": _adjusted(found.pvalue, studied, run.anchor, adjust),
        "grade": LETTERS[found.grade],
        "favors": favors,
        "status": found.status,
    }
    if studied.kind == "bundle":
        columns["n_items"] = study.administered.astype(int) @ studied.members.T
        columns["compared_with"] = (
            compared_with(studied, run.anchor, study.administered)
            if study.matching_score is None
            else np.array(study.matching_score, dtype=object)
        )
    return columns | dict(found.columns)


def _adjusted(pvalue: Floats, studied: Studied, anchor: Bools, adjust: str) -> Floats:
    """Adjust over all of a method's rows, counting two bundles that mirror each other once."""
    family = np.array(pvalue)
    pairs = mirrored_pairs(studied, anchor)
    for first, second in pairs:
        # Observed-score methods match differently from each side; the weaker result stands.
        family[:, first] = np.fmax(pvalue[:, first], pvalue[:, second])
        family[:, second] = np.nan
    family = adjusted(family, adjust)
    for first, second in pairs:
        family[:, second] = family[:, first]
    return np.where(np.isnan(pvalue), np.nan, family)
