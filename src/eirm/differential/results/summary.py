"""A DIF result laid out for reading."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from eirm.differential.bundles import mirrored_pairs
from eirm.differential.grades import B
from eirm.differential.interface import OK
from eirm.differential.results.table import Run
from eirm.display import Section, Summary, format_number
from eirm.errors import listing
from eirm.inference.multiplicity import ADJUSTMENTS

if TYPE_CHECKING:
    from eirm.differential.results.result import DIFResult


def summarize(result: "DIFResult") -> Summary:
    """Give the design, any doubts, each method's findings, and the rows."""
    several = len(result.runs) > 1
    sections = [Section(lines=_design(result))]
    if result.doubts:
        sections.append(Section("The anchor is in doubt", tuple(result.doubts)))
    for label, run in result.runs.items():
        sections += run.findings.sections
        lines = (*_anchor(result, run), *_tally(result, run, several))
        table = None if several else _rows(result)
        heading = f"{run.method.title} ({label}), in {run.method.unit}"
        sections.append(Section(heading, lines, table, run.findings.notes))
    if several:
        legend = f"* p < {result.study.alpha:g}. B and C mark moderate and large differences."
        sections.append(Section("Side by side", table=_marked(result), notes=(legend,)))
        pairs = result.agreement().set_index(["method_a", "method_b"])
        shown = ["n", "same_sign", "same_grade", "kappa", "pearson"]
        sections.append(Section("Agreement", table=pairs[shown]))
    if len(result.focal) > 1 and len(joint := result.joint):
        table = _whole_df(joint.set_index(["method", result.kind]))
        sections.append(Section("All focal groups at once", table=table))
    title = f"Differential {result.kind} functioning by {' and '.join(result.study.group_by)}"
    return Summary(title, tuple(sections))


def side_by_side(result: "DIFResult") -> pd.DataFrame:
    """Return the items-by-methods table, with columns (method, statistic)."""
    table = result.table.set_index([result.kind, "focal"])
    columns = ["estimate", "se", "pvalue", "grade", "favors"]
    parts = {label: table.loc[table["method"] == label, columns] for label in result.runs}
    return pd.concat(parts, axis=1)


def _design(result: "DIFResult") -> tuple[str, ...]:
    study = result.study
    groups = [f"{label} ({n:,})" for label, n in zip(study.groups, study.sizes, strict=True)]
    lines = [f"Reference: {groups[0]}. Focal: {', '.join(groups[1:])}."]
    if study.left_out:
        counts = ", ".join(f"{n:,} ({reason})" for reason, n in study.left_out.items())
        lines.append(f"Persons left out: {counts}.")
    named = {
        "Sampling weights": study.person_weights,
        "Clusters": study.cluster,
        "Covariates": ", ".join(study.covariates),
    }
    lines += [f"{role}: {name}." for role, name in named.items() if name]
    lines.append("A positive estimate favours the focal group.")
    if len(result.runs) == 1:
        lines.append(f"Adjustment of p-values: {ADJUSTMENTS[result.plan.adjust]}.")
    return tuple(lines)


def _anchor(result: "DIFResult", run: Run) -> list[str]:
    study, names = result.study, result.studied.names
    if study.matching_score is not None:
        return [f"Matched on {study.matching_score}."]
    lines = []
    for focal, anchor, met in zip(result.focal, run.anchor, study.administered, strict=True):
        items, n_out = study.responses.items, np.count_nonzero(met & ~anchor)
        if not n_out:
            which = f"all {anchor.sum()} items"
        elif n_out < anchor.sum():
            which = f"{anchor.sum()} items, all but {listing(items[met & ~anchor])}"
        else:
            which = listing(items[anchor]) or "none"
        whose = f" for {focal}" if len(result.focal) > 1 else ""
        lines.append(f"Anchor{whose}{' (searched for)' if run.stages else ''}: {which}.")
    for first, second in mirrored_pairs(result.studied, run.anchor):
        lines.append(
            f"{listing([names[first]])} and {listing([names[second]])} are compared with each "
            "other: one contrast seen from both sides, not two findings."
        )
    return lines


def _tally(result: "DIFResult", run: Run, with_reasons: bool) -> list[str]:
    grade = run.statistics.grade[:, result.shown]
    ungraded, a, b, c = np.bincount(grade.ravel() + 1, minlength=4)
    lines = [f"Grades: {a} A, {b} B, {c} C" + (f", {ungraded} ungraded." if ungraded else ".")]
    status = run.statistics.status[:, result.shown]
    for reason in dict.fromkeys(status[status != OK]) if with_reasons else ():
        names = result.studied.names[result.shown][(status == reason).any(axis=0)]
        lines.append(f"{listing(names)}: {reason}.")
    if run.stages and (run.anchor & (run.stages[-1].statistics.grade >= B)).any():
        lines.append("Some flagged items are still in the anchor; stages= lets the search go on.")
    return lines


def _rows(result: "DIFResult") -> pd.DataFrame:
    table = result.table
    index = [result.kind, "focal"] if len(result.focal) > 1 else [result.kind]
    columns = ["estimate", "se", "statistic", "df", "pvalue", "pvalue_adj", "grade", "favors"]
    if result.kind == "bundle":
        columns += ["n_items", "compared_with"]
    if (table["status"] != OK).any():
        columns.append("status")
    return _whole_df(table.set_index(index)[columns])


def _whole_df(table: pd.DataFrame) -> pd.DataFrame:
    return table.assign(df=["" if np.isnan(df) else f"{df:g}" for df in table["df"]])


def _marked(result: "DIFResult") -> pd.DataFrame:
    """Mark each estimate and, where it is significant, name the group it favours."""
    wide, columns = result.side_by_side(), {}
    for label in result.runs:
        rows = wide[label]
        significant = rows["pvalue"] < result.study.alpha
        columns[label, "estimate"] = [
            format_number(round(estimate, 3), 3)
            + ("*" if star else " ")
            + (grade if grade in ("B", "C") else " ")
            for estimate, star, grade in zip(
                rows["estimate"], significant, rows["grade"], strict=True
            )
        ]
        columns[label, "favors"] = rows["favors"].astype(object).where(significant, None).tolist()
    index = wide.index if len(result.focal) > 1 else wide.index.droplevel("focal")
    return pd.DataFrame(columns, index=index)
