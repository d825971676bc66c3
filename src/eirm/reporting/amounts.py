"""A flagged difference in plain words.

The amount is a rising function of the very number that sets the grade, so a moderate difference
never reads as more than a large one. The mean gain in points would not do: it also depends on how
hard the item is.
"""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from eirm.differential.grades import DORANS_CUTS
from eirm.differential.methods.explanatory.significance import FROM_PRIOR
from eirm.differential.overall import SIZES
from eirm.reporting.comparison import PanelResult
from eirm.reporting.wording import Vocabulary

BOTH = "each group in turn"


@dataclass(frozen=True)
class Flag:
    """One flagged item or bundle in one focal group.

    Attributes
    ----------
    kind
        ``"item"`` or ``"bundle"``.
    favors
        A group, or `BOTH` if the curves cross.
    amount
        A phrase for a table.
    sentences
        The direction and amount, for its own page.
    """

    kind: str
    name: Hashable
    focal: str
    grade: str
    favors: str
    compared_with: str
    amount: str
    sentences: str
    reason: str


def describe_flags(panel: PanelResult, words: Vocabulary) -> list[Flag]:
    """Put each flagged row in words, the largest difference first."""
    result, flags = panel.result, []
    for _, row in panel.flagged.iterrows():
        name, focal, grade = row["name"], row["focal"], row["grade"]
        amount = _amount(panel, row, words)
        among = f"Among {words.persons} {words.matched}"
        if row["crossing"]:
            favors, other = BOTH, f"{focal} and {result.reference}"
            direction = (
                f"{among}, the groups {other} differ on this {result.kind}, in one direction at "
                "the low end and in the other at the high end."
            )
        else:
            favors = row["favors"]
            other = str(result.reference) if favors == focal else focal
            direction = (
                f"{among}, those in the group {favors} {words.did_better} on this {result.kind} "
                f"than those in the group {other}."
            )
        sentences = f"{direction} The difference is {SIZES[grade]}: {amount}."
        flags.append(
            Flag(result.kind, name, focal, grade, favors, other, amount, sentences, row["reason"])
        )
    return flags


def largest_gap(logits: float) -> float:
    """Return the widest gap in probability between two logistic curves that far apart.

    >>> round(largest_gap(np.log(9)), 3)  # from 0.25 to 0.75
    0.5
    """
    return float(np.tanh(abs(logits) / 4))


def _apart(share: float) -> str:
    return f"{100 * share:.0f} points in 100 apart on average"


def _amount(panel: PanelResult, row: pd.Series, words: Vocabulary) -> str:
    result = panel.result
    unit, size = row["unit"], abs(row["estimate"])
    if size < abs(row["logit_shift"]) < np.inf:  # the likelihood ratio grades the larger of two
        unit, size = "logits", abs(row["logit_shift"])
    graded_by_gap = row["kind"] == "nonuniform" and size < row["b" if row["grade"] == "B" else "c"]
    members = result.studied.members[result.studied.names.get_loc(row["name"])]
    points = result.study.recoded.score_ranges[members].sum()
    if row["crossing"] or graded_by_gap:
        how = "cross" if row["crossing"] else "differ in shape"
        return f"the curves {how}, and lie {_apart(row['unsigned_gap'] / points)}"
    if not np.isnan(row["beta_cross"]):
        return f"the curves lie {_apart(row['beta_cross'] / points)}"
    if np.isinf(size) or row["status"].endswith(FROM_PRIOR):
        how = "too large to measure" if row["grade"] == "C" else "uncertain"
        where = " to one of its items" if result.kind == "bundle" else ""
        return f"{how}, as one group all gave the same answer{where}"
    if np.isnan(row["b"]) or unit not in ("logits", "score points"):
        return f"{size:.2f} {unit}"
    dichotomous = result.study.recoded.responses.max_scores[members].max() == 1
    if words.is_questionnaire:
        event = "more in 100 agree" if dichotomous else "more in 100 give the higher answer"
    else:
        event = "more right answers in 100" if dichotomous else "more in 100 get the higher score"
    each = ", on its average item" if result.kind == "bundle" else ""
    if unit == "score points":
        share = size / row["b"] * DORANS_CUTS[0]
        return f"about {100 * share:.0f} {event if dichotomous else 'more points in 100'}{each}"
    if row["grade"] == "B" and size >= row["c"]:
        # The estimate is large, but too uncertain to be graded so.
        low, high = sorted(100 * largest_gap(row[end]) for end in ("ci_low", "ci_high"))
        return f"uncertain, from {low:.0f} to {high:.0f} {event}{each}"
    return f"up to {100 * largest_gap(size):.0f} {event}{each}"
