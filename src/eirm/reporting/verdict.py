"""What the analysis found, in sentences for a committee."""

from typing import Any, NamedTuple

import numpy as np

from eirm.reporting.analysis import Analysis, Comparison
from eirm.reporting.checks import LOOK
from eirm.reporting.privacy import TOO_FEW
from eirm.reporting.wording import SIZES, counted, joined

NOT_PROOF = (
    "A flag calls for review and does not prove bias. It means that candidates of equal ability "
    "from different groups did not do equally well on the item. Only people who read the item can "
    "say whether the cause is unfair, or part of what the test should measure."
)
_FEW = 200
_DOUBT = "The anchor is in doubt. "


class Verdict(NamedTuple):
    """The answer in a sentence, the findings behind it, and reasons to be careful."""

    headline: str
    findings: list[str]
    cautions: list[str]


def verdict(analysis: Analysis) -> Verdict:
    """Sum up an analysis."""
    items = analysis.items
    grades = items.flags.groupby("item", sort=False)["grade"].count()
    judged, flagged = int((grades > 0).sum()), len(items.names)
    of = counted(judged, "item") + (" that could be judged" if judged < len(grades) else "")
    if not judged:
        headline = "No item could be judged, so this report says nothing about fairness."
    elif flagged:
        headline = f"{flagged:,} of the {of} {'needs' if flagged == 1 else 'need'} review."
    else:
        headline = f"None of the {of} is flagged for review."
    findings = _by_group(items)
    if raised := len(set(items.result.flagged) - set(items.names)):
        findings.append(
            f"Raised by some methods but not confirmed, so not flagged: {counted(raised, 'item')}."
        )
    if unjudged := grades.index[grades < items.result.study.n_focal].tolist():
        some = " for every group" * (items.result.study.n_focal > 1)
        findings.append(f"Could not be judged{some}: {joined(unjudged)}.")
    if isinstance(analysis.bundles, Comparison):
        findings += _by_group(analysis.bundles) or _no_bundle(analysis.bundles)
    return Verdict(headline, findings, _cautions(analysis))


def direction(comparison: Comparison, flag: Any) -> str:
    """Say whom a flagged item favours, and by how much; `flag` is a row of `Comparison.flags`."""
    result = comparison.result
    loser = result.reference if flag.favors == flag.focal else flag.focal
    sentence = (
        f"Among candidates of equal ability, those in the group {flag.favors} did better on this "
        f"item than those in the group {loser}. The difference is {SIZES[flag.grade]}"
    )
    rows = result.table[(result.table["item"] == flag.item) & (result.table["focal"] == flag.focal)]
    rows = rows[(rows["favors"] == flag.favors) & np.isfinite(rows["estimate"])]
    sizes = {result.runs[row.method].method.unit: abs(row.estimate) for row in rows.itertuples()}
    responses = result.study.responses
    most = responses.max_scores[responses.items.get_loc(flag.item)]
    if points := sizes.get("score points"):
        if most == 1:
            return f"{sentence}: about {100 * points:.0f} more right answers in every 100."
        return f"{sentence}: about {points:.2f} more of the item's {most} points, on average."
    if logits := sizes.get("logits"):
        event = "a right answer" if most == 1 else "a higher score"
        return f"{sentence}: their odds of {event} were about {np.exp(logits):.1f} times as high."
    return f"{sentence}."


def _by_group(comparison: Comparison) -> list[str]:
    result, sentences = comparison.result, []
    for (focal, favors), rows in comparison.flagged.groupby(["focal", "favors"]):
        loser = result.reference if favors == focal else focal
        names = rows.groupby("grade")[result.kind].agg(joined).iloc[::-1]
        lists = " ".join(f"{SIZES[grade].capitalize()}: {text}." for grade, text in names.items())
        verb = "favours" if len(rows) == 1 else "favour"
        sentences.append(f"{counted(len(rows), result.kind)} {verb} {favors} over {loser}. {lists}")
    return sentences


def _no_bundle(bundles: Comparison) -> list[str]:
    judged = bundles.flags.dropna(subset="grade")["bundle"].nunique()
    return [
        f"No bundle is flagged, of {judged} judged." if judged else "No bundle could be judged."
    ]


def _cautions(analysis: Analysis) -> list[str]:
    cautions = []
    if analysis.items.result.doubts:
        cautions.append(
            "The data do not show clearly which items are the fair ones to compare the others "
            "with, so which items are flagged, and whom they favour, is uncertain. Ask content "
            "experts to name items that they trust, and repeat the analysis with those as anchor."
        )
    if TOO_FEW in analysis.sample.left_out:
        cautions.append(
            f"Some candidates were left out because fewer than {analysis.sample.min_cell} of "
            "their group took the same items. This report says nothing about fairness to them."
        )
    study = analysis.items.result.study
    if few := [
        g for g, n in zip(study.groups, study.answered.max(axis=1), strict=True) if n < _FEW
    ]:
        cautions.append(
            f"Fewer than {_FEW} candidates took each item in {joined(few)}. With so few, real "
            "differences are easily missed: an item without a flag is not shown to be fair."
        )
    if questions := [check.question for check in analysis.checks.rows if check.answer == LOOK]:
        quoted = joined(f"\u201c{question}\u201d" for question in questions)
        cautions.append(f"Some checks on the test need a look: {quoted}")
    cautions += [f"{name} was not used. {why}" for name, why in analysis.items.refused.items()]
    if isinstance(analysis.bundles, Exception):
        cautions.append(f"The bundles could not be tested. {analysis.bundles}")
    return cautions + [text for text in analysis.cautions if not text.startswith(_DOUBT)]
