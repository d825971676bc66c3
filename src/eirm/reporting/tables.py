"""The report's tables. The page and the exports show these same cells."""

import numpy as np
import pandas as pd

from eirm.reporting.amounts import Flag
from eirm.reporting.analysis import ReportAnalysis
from eirm.reporting.comparison import PanelResult
from eirm.reporting.privacy import ProtectedSample

HIDDEN = "hidden"
_STATISTICS = ["estimate", "se", "ci_low", "ci_high", "pvalue", "pvalue_adj", "grade", "favors"]
_WHERE_GIVEN = ["kind", "unsigned_gap", "smd_effect_size", "n_items", "compared_with"]
_RATES = ["pass_rate", "pass_rate_after", "pass_rate_equated"]


def report_tables(analysis: ReportAnalysis, flags: list[Flag]) -> dict[str, pd.DataFrame]:
    """Return the tables by name, in the report's order."""
    sample = analysis.sample
    left_out = [(reason, sample.count(n)) for reason, n in sample.left_out.items()]
    flag_columns = ["kind", "name", "focal", "grade", "favors", "amount"]
    tables = {
        "flagged": pd.DataFrame([vars(flag) for flag in flags], columns=flag_columns),
        "groups": _groups(analysis),
        "left_out": pd.DataFrame(left_out, columns=["reason", "candidates"]),
        "unmatched": _unmatched(analysis),
        "checks": pd.DataFrame(analysis.checks.rows),
    }
    for panel in analysis.panels:
        kind, table = panel.result.kind, panel.result.table
        further = [name for name in _WHERE_GIVEN if name in table]
        tables[f"{kind}s"] = _grades(panel, analysis)
        tables[f"{kind}_statistics"] = table[
            ["method", kind, "focal", *_STATISTICS, *further, "status"]
        ]
    dropping = [
        _protected_scores(table, sample).reset_index().assign(dropped=description)
        for description, table in analysis.dropping.items()
        if isinstance(table, pd.DataFrame)
    ]
    if dropping:
        tables["consequences"] = pd.concat(dropping, ignore_index=True)
    return tables


def _groups(analysis: ReportAnalysis) -> pd.DataFrame:
    study, classical = analysis.items.result.study, analysis.checks.classical.table.iloc[1:]
    scores = _protected_scores(analysis.scores, analysis.sample)
    columns = {
        "group": study.groups,
        "role": ["reference"] + ["focal"] * study.n_focal,
        "candidates": [analysis.sample.count(n) for n in study.sizes],
        "mean": scores["mean"].to_numpy(),
        "omitted": classical["omitted"].round(2).to_numpy(),
        "not_reached": classical["not_reached"].round(2).to_numpy(),
    }
    if "pass_rate" in scores:
        columns["pass_rate"] = scores["pass_rate"].to_numpy()
    return pd.DataFrame(columns)


def _unmatched(analysis: ReportAnalysis) -> pd.DataFrame:
    """Count the persons whom each method could not match, on the comparison that lost most."""
    result, rows = analysis.items.result, []
    answered = result.study.answered
    for run in result.runs.values():
        shares = run.statistics.columns
        if "left_out_focal" not in shares:
            continue
        lost = shares["left_out_reference"] * answered[0] + shares["left_out_focal"] * answered[1:]
        if most := round(float(np.nan_to_num(lost).max())):
            rows.append((run.method.title, analysis.sample.count(most)))
    return pd.DataFrame(rows, columns=["method", "candidates"])


def _grades(panel: PanelResult, analysis: ReportAnalysis) -> pd.DataFrame:
    kind = panel.result.kind
    table = panel.flags[[kind, "focal", "grade", "favors", "reason"]].copy()
    if kind == "item":
        not_shared = ~panel.result.study.administered.T.ravel()
        table.loc[not_shared, "reason"] = (
            f"In one of the two groups, fewer than {analysis.sample.min_cell} "
            f"{analysis.options.words.persons} took it."
        )
    return table


def _protected_scores(table: pd.DataFrame, sample: ProtectedSample) -> pd.DataFrame:
    """Round a table of consequences, since an exact share gives away its denominator."""
    shown = table[["mean", "mean_after", "gap", "gap_after"]].round(2)
    rates = table[[name for name in _RATES if name in table]]
    fewer = np.minimum(rates, 1 - rates).mul(table["n"], axis=0).min(axis=1)
    # The whole row goes, as one rate is close to the next. No overall rate is shown beside it.
    hidden = (fewer < sample.min_cell - 1e-6) & (sample.min_cell > 1)
    shown = shown.join(rates.round(2).astype(object).mask(hidden, HIDDEN, axis=0).infer_objects())
    # Dropping items can leave few persons of a group with a score, or few without one.
    few = (table["n"] < sample.min_cell) | table["n_unscored"].between(1, sample.min_cell - 1)
    if few.any():
        shown = shown.astype(object).mask(few, HIDDEN, axis=0)
    return shown
