"""What the analysis found, in sentences for a committee."""

from typing import NamedTuple

from eirm.differential.bundles import mirrored_pairs
from eirm.differential.overall import SIZES
from eirm.errors import EirmError
from eirm.reporting.amounts import BOTH, Flag, describe_flags
from eirm.reporting.analysis import ReportAnalysis
from eirm.reporting.checks import FEW_PERSONS, LOOK
from eirm.reporting.comparison import PanelResult
from eirm.reporting.privacy import TOO_FEW
from eirm.reporting.wording import Vocabulary, counted, for_readers, joined

_ANCHOR_WARNING = "The anchor is in doubt"


class Verdict(NamedTuple):
    """The answer in a sentence, and what stands behind it.

    Attributes
    ----------
    flags
        Items and then bundles, each with the largest difference first.
    directions
        The same in sentences, for where there is no table.
    remarks
        What else was found, such as items that could not be judged.
    cautions
        Reasons to read with care.
    """

    headline: str
    flags: list[Flag]
    directions: list[str]
    remarks: list[str]
    cautions: list[str]


def sum_up(analysis: ReportAnalysis) -> Verdict:
    """Return the verdict on an analysis."""
    words = analysis.options.words
    flags = [flag for panel in analysis.panels for flag in describe_flags(panel, words)]
    return Verdict(
        _headline(analysis),
        flags,
        _directions(flags, words),
        _remarks(analysis),
        _cautions(analysis),
    )


def mirrored_bundles(bundles: PanelResult) -> list[list[str]]:
    """Return the pairs of bundles that are compared with each other."""
    result = bundles.result
    pairs = mirrored_pairs(result.studied, result.runs[result.methods[0]].anchor)
    return [result.studied.names[list(pair)].tolist() for pair in pairs]


def _n_judged(panel: PanelResult) -> int:
    return panel.flags.dropna(subset="grade")["name"].nunique()


def _all_judged(panel: PanelResult) -> str:
    text = counted(_n_judged(panel), panel.result.kind)
    if _n_judged(panel) < len(panel.result.studied.names):
        text += " that could be judged"
    return text


def _headline(analysis: ReportAnalysis) -> str:
    flagging = [panel for panel in analysis.panels if panel.names]
    if not flagging:
        if not _n_judged(analysis.items):
            return "No item could be judged, so this report says nothing about fairness."
        return f"None of the {_all_judged(analysis.items)} is flagged for review."
    counts = joined(f"{len(panel.names):,} of the {_all_judged(panel)}" for panel in flagging)
    verb = "needs" if sum(len(panel.names) for panel in flagging) == 1 else "need"
    singly = "" if analysis.items.names else ", though no single item does"
    return f"{counts} {verb} review{singly}."


def _directions(flags: list[Flag], words: Vocabulary) -> list[str]:
    by_direction: dict[tuple[str, str, str], list[Flag]] = {}
    for flag in flags:
        by_direction.setdefault((flag.kind, flag.favors, flag.compared_with), []).append(flag)
    sentences = []
    for (kind, favors, other), members in by_direction.items():
        if favors == BOTH:
            sentence = f"On {counted(len(members), kind)}, the curves of {other} cross."
        else:
            leaning = words.leaning(len(members), favors, other)
            sentence = f"{counted(len(members), kind)} {leaning}."
        for grade in ("C", "B"):
            if names := [flag.name for flag in members if flag.grade == grade]:
                sentence += f" {SIZES[grade].capitalize()}: {joined(names, most=None)}."
        sentences.append(sentence)
    return sentences


def _remarks(analysis: ReportAnalysis) -> list[str]:
    remarks, flags, bundles = [], analysis.items.flags, analysis.bundles
    if unjudged := flags["name"][flags["grade"].isna()].unique().tolist():
        whom = " for every group" if len(analysis.sample.groups) > 2 else ""
        remarks.append(f"Could not be judged{whom}: {joined(unjudged)}.")
    if isinstance(bundles, PanelResult):
        if not _n_judged(bundles):
            remarks.append("No bundle could be judged.")
        elif not bundles.names:
            remarks.append(f"No bundle is flagged, of {_n_judged(bundles)} judged.")
        remarks += [
            f"The bundles {joined(pair)} are compared with each other: one finding seen from both "
            "sides, not two."
            for pair in mirrored_bundles(bundles)
            if set(pair) <= set(bundles.names)
        ]
    return remarks


def _cautions(analysis: ReportAnalysis) -> list[str]:
    result, persons = analysis.items.result, analysis.options.words.persons
    cautions = []
    if result.only(result.methods[0]).doubts:
        cautions.append(
            "The data do not show clearly which items are the fair ones to compare the others "
            "with, so which items are flagged, and in which direction, is uncertain. Ask content "
            "experts to name items that they trust, and have the analysis repeated with those."
        )
    if TOO_FEW in analysis.sample.left_out:
        cautions.append(
            f"Some {persons} were left out because fewer than {analysis.sample.min_cell} of "
            "their group took the same items. This report says nothing about fairness to them."
        )
    small = result.study.groups[result.study.answered.max(axis=1) < FEW_PERSONS]
    if len(small):
        cautions.append(
            f"Fewer than {FEW_PERSONS} {persons} took each item in {joined(small)}. With so few, "
            "real differences are easily missed: an item without a flag is not shown to be fair."
        )
    if questions := [check.question for check in analysis.checks.rows if check.answer == LOOK]:
        quoted = joined(f"\u201c{question}\u201d" for question in questions)
        cautions.append(f"Some checks need a look: {quoted}")
    failures = [f"{title} was not used. {why}" for title, why in analysis.items.refused.items()]
    if isinstance(analysis.bundles, EirmError):
        failures.append(f"The bundles could not be tested. {analysis.bundles}")
    if isinstance(analysis.scale, EirmError):
        failures.append(f"The groups' scores cannot be compared. {analysis.scale}")
    failures += [text for text in analysis.warnings if not text.startswith(_ANCHOR_WARNING)]
    return cautions + [text for text in map(for_readers, failures) if text]
