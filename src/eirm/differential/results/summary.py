"""A DIF result laid out for reading."""

import numpy as np
import pandas as pd

from eirm.differential.bundles import mirrored_pairs
from eirm.differential.grades import B
from eirm.differential.interface import OK
from eirm.differential.plan import Outcome, Run
from eirm.differential.results.agreement import agreement
from eirm.differential.results.table import joint_table, side_by_side
from eirm.differential.study import Study
from eirm.display import Section, Summary, format_number
from eirm.errors import listing
from eirm.inference.multiplicity import ADJUSTMENTS


def summarize(outcome: Outcome, table: pd.DataFrame) -> Summary:
    """Give the design, any doubts, each method's findings, and the rows of `table`."""
    study, kind, several = outcome.study, outcome.studied.kind, len(outcome.runs) > 1
    sections = [Section(lines=_design(outcome))]
    if outcome.doubts:
        sections.append(Section("The anchor is in doubt", tuple(outcome.doubts)))
    for label, run in outcome.runs.items():
        sections += run.findings.sections()
        lines = (*_anchor(outcome, run), *_tally(outcome, run, several), *_search(study, run))
        heading = f"{run.method.title} ({label}), in {run.method.unit}"
        rows = None if several else _rows(outcome, table)
        sections.append(Section(heading, lines, rows, run.findings.notes))
    if several:
        legend = f"* p < {study.alpha:g}. B and C mark moderate and large differences."
        sections.append(Section("Side by side", table=_marked(outcome, table), notes=(legend,)))
        pairs = agreement(outcome.runs, outcome.shown).set_index(["method_a", "method_b"])
        shown = ["n", "same_sign", "same_grade", "kappa", "pearson"]
        sections.append(Section("Agreement", table=pairs[shown]))
    if study.n_focal > 1 and len(joint := joint_table(outcome)):
        joint = _whole_df(joint.set_index(["method", kind]))
        sections.append(Section("All focal groups at once", table=joint))
    subject = f"along {study.along.name}" if study.along else f"by {' and '.join(study.group_by)}"
    title = f"Differential {kind} functioning {subject}"
    return Summary(title, tuple(sections))


def _design(outcome: Outcome) -> tuple[str, ...]:
    study = outcome.study
    groups = [f"{label} ({n:,})" for label, n in zip(study.groups, study.sizes, strict=True)]
    reference = "for each group, all the other persons" if study.pooled else groups[0]
    lines = [f"Reference: {reference}. Focal: {', '.join(groups[1:])}."]
    if study.along:
        lines = study.along.lines()
    if study.left_out:
        counts = ", ".join(f"{n:,} ({reason})" for reason, n in study.left_out.items())
        lines.append(f"Persons left out: {counts}.")
    lines += _scoring(study)
    named = {
        "Sampling weights": study.person_weights,
        "Clusters": study.cluster,
        "Errors": str(study.design.replicates or "") or None,
        "Covariates": ", ".join(study.covariates),
    }
    lines += [f"{role}: {name}." for role, name in named.items() if name]
    favoured = f"persons with {study.groups[1]}" if study.along else "the focal group"
    lines.append(f"A positive estimate favours {favoured}.")
    if len(outcome.runs) == 1:
        lines.append(f"Adjustment of p-values: {ADJUSTMENTS[outcome.plan.adjust]}.")
    return tuple(lines)


def _scoring(study: Study) -> list[str]:
    """Say how the responses that were analysed differ from those given."""
    given, analysed, lines = study.responses, study.recoded.responses, []
    if given.policy != analysed.policy:
        n_not_reached = study.answered.sum() - study.recoded.answered.sum()
        lines.append(f"Responses left out: {n_not_reached:,} (not reached).")
    rescaled = given.items[given.max_scores != analysed.max_scores]
    if len(rescaled):
        lines.append(f"Analysed in steps from the lowest score that occurs: {listing(rescaled)}.")
    return lines


def _for_group(study: Study, focal: object) -> str:
    return f" for {focal}" if study.n_focal > 1 else ""


def _anchor(outcome: Outcome, run: Run) -> list[str]:
    study, names = outcome.study.recoded, outcome.studied.names
    if study.matching_score is not None:
        return [f"Matched on {study.matching_score}."]
    lines, items = [], study.responses.items
    searched = " (searched for)" if run.search else ""
    for focal, anchor, met in zip(study.groups[1:], run.anchor, study.administered, strict=True):
        excluded = items[met & ~anchor]
        if not len(excluded):
            which = f"all {anchor.sum()} items"
        elif len(excluded) < anchor.sum():
            which = f"{anchor.sum()} items, all but {listing(excluded)}"
        else:
            which = listing(items[anchor]) or "none"
        lines.append(f"Anchor{_for_group(study, focal)}{searched}: {which}.")
    for first, second in mirrored_pairs(outcome.studied, run.anchor):
        lines.append(
            f"{listing([names[first]])} and {listing([names[second]])} are compared with each "
            "other: one contrast seen from both sides, not two findings."
        )
    return lines


def _tally(outcome: Outcome, run: Run, with_reasons: bool) -> list[str]:
    shown = outcome.shown
    ungraded, a, b, c = np.bincount(run.statistics.grade[:, shown].ravel() + 1, minlength=4)
    lines = [f"Grades: {a} A, {b} B, {c} C" + (f", {ungraded} ungraded." if ungraded else ".")]
    if with_reasons:
        status = run.statistics.status[:, shown]
        for reason in dict.fromkeys(status[status != OK]):
            names = outcome.studied.names[shown][(status == reason).any(axis=0)]
            lines.append(f"{listing(names)}: {reason}.")
    return lines


def _search(study: Study, run: Run) -> list[str]:
    """Say so if the search for an anchor ended in a cycle, or was cut short."""
    if run.search is None:
        return []
    lines, search = [], run.search
    for focal, cycling in zip(study.groups[1:], search.cycling, strict=True):
        if cycling.any():
            lines.append(
                f"The search{_for_group(study, focal)} stopped on a cycle, with "
                f"{listing(study.responses.items[cycling])} in and out of the anchor by turns."
            )
    cut_short = ~search.converged & ~search.cycling.any(axis=1)
    if (run.anchor & (search.stages[-1].statistics.grade >= B))[cut_short].any():
        lines.append("Some flagged items are still in the anchor; stages= lets the search go on.")
    return lines


def _rows(outcome: Outcome, table: pd.DataFrame) -> pd.DataFrame:
    kind = outcome.studied.kind
    index = [kind, "focal"] if outcome.study.n_focal > 1 else [kind]
    columns = ["estimate", "se", "statistic", "df", "pvalue", "pvalue_adj", "grade", "favors"]
    if kind == "bundle":
        columns += ["n_items", "compared_with"]
    if (table["status"] != OK).any():
        columns.append("status")
    return _whole_df(table.set_index(index)[columns])


def _whole_df(table: pd.DataFrame) -> pd.DataFrame:
    return table.assign(df=["" if np.isnan(df) else f"{df:g}" for df in table["df"]])


def _marked(outcome: Outcome, table: pd.DataFrame) -> pd.DataFrame:
    """Mark each estimate and, where it is significant, name the group it favours."""
    wide, columns = side_by_side(table, outcome.studied.kind), {}
    for label in outcome.runs:
        rows = wide[label]
        significant = rows["pvalue"] < outcome.study.alpha
        columns[label, "estimate"] = list(map(_mark, rows["estimate"], significant, rows["grade"]))
        columns[label, "favors"] = rows["favors"].astype(object).where(significant, None).tolist()
    index = wide.index if outcome.study.n_focal > 1 else wide.index.droplevel("focal")
    return pd.DataFrame(columns, index=index)


def _mark(estimate: float, significant: bool, grade: str | None) -> str:
    star = "*" if significant else " "
    letter = grade if grade in ("B", "C") else " "
    return f"{format_number(round(estimate, 3), 3)}{star}{letter}"
