"""The report's tables. The page and the exports show these same cells."""

import numpy as np
import pandas as pd

from eirm.reporting.analysis import Analysis, Comparison
from eirm.reporting.privacy import Sample

HIDDEN = "hidden"
_STATISTICS = ["estimate", "se", "ci_low", "ci_high", "pvalue", "pvalue_adj", "grade", "favors"]
_RATES = ["pass_rate", "pass_rate_after", "pass_rate_equated"]


def report_tables(analysis: Analysis) -> dict[str, pd.DataFrame]:
    """Return the tables by name, in the report's order."""
    sample = analysis.sample
    left_out = [(reason, sample.count(n)) for reason, n in sample.left_out.items()]
    tables = {
        "groups": _groups(analysis),
        "left_out": pd.DataFrame(left_out, columns=["reason", "candidates"]),
        "checks": pd.DataFrame(analysis.checks.rows),
    }
    for comparison in (analysis.items, analysis.bundles):
        if isinstance(comparison, Comparison):
            kind, table = comparison.result.kind, comparison.result.table
            about = ["n_items", "compared_with"] if kind == "bundle" else []
            tables[f"{kind}s"] = _flags(comparison, sample)
            tables[f"{kind}_statistics"] = table[
                ["method", kind, "focal", *_STATISTICS, *about, "status"]
            ]
    dropping = [
        _consequences(table, sample).assign(dropped=words)
        for words, table in analysis.dropping.items()
        if isinstance(table, pd.DataFrame)
    ]
    if dropping:
        tables["consequences"] = pd.concat(dropping, ignore_index=True)
    return tables


def _groups(analysis: Analysis) -> pd.DataFrame:
    study, classical = analysis.items.result.study, analysis.checks.classical.table.iloc[1:]
    columns = {
        "group": study.groups,
        "role": ["reference"] + ["focal"] * study.n_focal,
        "candidates": [analysis.sample.count(n) for n in study.sizes],
        # Rounded, since an exact share gives away its denominator.
        "mean": analysis.means.round(2).to_numpy(),
        "omitted": classical["omitted"].round(2).to_numpy(),
        "not_reached": classical["not_reached"].round(2).to_numpy(),
    }
    return pd.DataFrame(columns)


def _flags(comparison: Comparison, sample: Sample) -> pd.DataFrame:
    flags, kind = comparison.flags, comparison.result.kind
    flags = flags[[kind, "focal", "grade", "favors", "reason"]].copy()
    if kind == "item":
        unmet = ~comparison.result.study.administered.T.ravel()
        flags.loc[unmet, "reason"] = (
            f"In one of the two groups, fewer than {sample.min_cell} candidates took it."
        )
    return flags


def _consequences(table: pd.DataFrame, sample: Sample) -> pd.DataFrame:
    shown = table[["mean", "mean_after", "gap", "gap_after"]].round(2)
    rates = table[[name for name in _RATES if name in table]]
    fewer = np.minimum(rates, 1 - rates).mul(table["n"], axis=0).min(axis=1)
    # The whole row goes, as one rate is close to the next. No overall rate is shown beside it.
    hidden = (fewer < sample.min_cell - 1e-6) & (sample.min_cell > 1)
    shown = shown.join(rates.round(2).astype(object).mask(hidden, HIDDEN, axis=0).infer_objects())
    # Dropping items can leave few candidates of a group with a score, or few without one.
    few = (table["n"] < sample.min_cell) | table["n_unscored"].between(1, sample.min_cell - 1)
    if few.any():
        shown = shown.astype(object).mask(few, HIDDEN, axis=0)
    return shown.reset_index()
