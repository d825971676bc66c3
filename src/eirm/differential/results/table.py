"""The tables of DIF and DBF results."""

import numpy as np
import pandas as pd

from eirm.arrays import Bools, Floats
from eirm.differential.bundles import compared_with, mirrored_pairs
from eirm.differential.grades import LETTERS, B
from eirm.differential.interface import Studied, Texts
from eirm.differential.plan import Outcome, Run
from eirm.inference.multiplicity import adjusted


def build_table(outcome: Outcome) -> pd.DataFrame:
    """Stack the methods' rows, by method, then studied item, then focal group."""
    parts = [_columns(outcome, label, run) for label, run in outcome.runs.items()]
    shape = (len(parts), outcome.study.n_focal, len(outcome.studied.names))
    columns, shown = {}, outcome.shown
    for name in dict.fromkeys(name for part in parts for name in part):
        stacked = np.empty(shape, np.result_type(*(part.get(name, 0.0) for part in parts)))
        for rows, part in zip(stacked, parts, strict=True):
            rows[...] = part.get(name, np.nan)
        columns[name] = stacked.transpose(0, 2, 1)[:, shown].ravel()
    return pd.DataFrame(columns, copy=False)


def joint_table(outcome: Outcome) -> pd.DataFrame:
    """Stack the tests over all focal groups at once, of the methods that have them."""
    studied, parts = outcome.studied, []
    names = ["method", studied.kind, "statistic", "df", "pvalue", "pvalue_adj"]
    for label, run in outcome.runs.items():
        if run.statistics.joint is not None:
            joint = run.statistics.joint()
            pvalue_adj = _adjusted(joint.pvalue[None], studied, run.anchor, outcome.plan.adjust)[0]
            values = (label, studied.names, *joint, pvalue_adj)
            parts.append(pd.DataFrame(dict(zip(names, values, strict=True)))[outcome.shown])
    return pd.concat(parts, ignore_index=True) if parts else pd.DataFrame(columns=names)


def trace_table(outcome: Outcome) -> pd.DataFrame:
    """List the stages of each search for an anchor; see `DIFResult.trace`."""
    study, rows = outcome.study.recoded, []
    items = study.responses.items
    for label, run in outcome.runs.items():
        if run.search is None:
            continue
        cycle = run.search.cycling.any(axis=1)
        endings = np.select([run.search.converged, cycle], ["converged", "cycle"], "stage limit")
        for number, stage in enumerate(run.stages, start=1):
            for row, focal in enumerate(study.groups[1:]):
                anchor = stage.anchor[row]
                excluded = items[study.administered[row] & ~anchor].tolist()
                flagged = items[stage.statistics.grade[row] >= B].tolist()
                stopped = str(endings[row]) if number == len(run.stages) else None
                rows.append((label, focal, number, anchor.sum(), excluded, flagged, stopped))
    columns = ["method", "focal", "stage", "n_anchor", "excluded", "flagged", "stopped"]
    return pd.DataFrame(rows, columns=columns)


def side_by_side(table: pd.DataFrame, kind: str) -> pd.DataFrame:
    """Return the items-by-methods table, with columns (method, statistic)."""
    by_method = table.set_index([kind, "focal"]).groupby("method", sort=False)
    columns = ["estimate", "se", "pvalue", "grade", "favors"]
    return pd.concat({label: rows[columns] for label, rows in by_method}, axis=1)


def _columns(outcome: Outcome, label: str, run: Run) -> dict[str, Floats | Texts]:
    study, studied, statistics = outcome.study.recoded, outcome.studied, run.statistics
    assert statistics.interval is not None
    groups, estimate = study.groups.to_numpy(dtype=object), statistics.estimate
    # Where b and c differ in opposite directions, a flag favours the group that gains.
    shift = np.asarray(statistics.columns.get("logit_shift", estimate), float)
    gain = np.where((statistics.grade >= B) & ~np.isnan(shift), shift, estimate)
    favors = np.select([gain > 0, gain < 0], [groups[1:, None], groups[:1]], np.array(None))
    if "kind" in statistics.columns:
        favors[statistics.columns["kind"] == "crossing"] = None
    columns = {
        "method": np.array(label, dtype=object),
        studied.kind: studied.names.to_numpy(),
        "focal": study.groups[1:].infer_objects().to_numpy()[:, None],
        "estimate": estimate,
        "se": statistics.se,
        "ci_low": statistics.interval[0],
        "ci_high": statistics.interval[1],
        "statistic": statistics.statistic,
        "df": statistics.df,
        "pvalue": statistics.pvalue,
        "pvalue_adj": _adjusted(statistics.pvalue, studied, run.anchor, outcome.plan.adjust),
        "grade": LETTERS[statistics.grade],
        "favors": favors,
        "status": statistics.status,
    }
    if studied.kind == "bundle":
        columns["n_items"] = studied.count(study.administered)
        if study.matching_score is None:
            columns["compared_with"] = compared_with(studied, run.anchor, study.administered)
        else:
            columns["compared_with"] = np.array(study.matching_score, dtype=object)
    return columns | dict(statistics.columns)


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
