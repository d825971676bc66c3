"""The overall flag: one grade for each item or bundle from several methods."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd

from eirm.differential.grades import LETTERS, UNGRADED, A, B, C
from eirm.differential.methods.registry import read_methods
from eirm.differential.results.result import DIFResult

RULE = (
    "An item is flagged only if SIBTEST, which corrects for the gap between the groups, and at "
    "least one other method both find it favouring the same group; it gets the milder of their "
    "two grades."
)
_PANEL = ("eirm", "sibtest", "mh")
_SIZES = {B: "moderate", C: "large"}


class _Opinion(NamedTuple):
    """What one method says of one row; `sign` is positive in the focal group's favour."""

    title: str
    decisive: bool
    grade: int
    sign: float
    status: str


def overall_methods(
    *, bundles: bool = False, person_weights: str | None = None, cluster: str | None = None
) -> list[str]:
    """Name the methods that the overall flag rests on, for ``method=`` of `dif` or `dbf`.

    All of them take polytomous items, booklets and missing responses. One that cannot honour the
    arguments given is left out.

    Examples
    --------
    >>> overall_methods(bundles=True)
    ['eirm', 'sibtest', 'mh']
    """
    given = {"bundles": bundles, "person_weights": person_weights, "cluster": cluster}
    asked = {name for name, value in given.items() if value}
    return [name for name, method in read_methods(_PANEL).items() if asked <= method.honours]


def overall_flags(result: DIFResult) -> pd.DataFrame:
    """Combine the methods of `result` by `RULE`.

    Where SIBTEST was not run or gave no grade, all the methods that did must agree, and the mildest
    grade stands. Where only one method gave a grade, it is that one's.

    Returns
    -------
    pandas.DataFrame
        A row per ``item`` (or ``bundle``) and ``focal`` group, in the order of ``result.table``:
        the ``grade``, missing if no method gave one; the group that a B or C ``favors``; how many
        methods gave a grade and how many flagged it, ``n_graded`` and ``n_flagged``; and the
        ``reason`` in a sentence or two.

    Examples
    --------
    >>> import eirm
    >>> exam = eirm.simulate(4000, 20, model="3pl", gap=-0.8, dif={"item07": -1.2}, seed=1)
    >>> result = eirm.dif(exam, "group", reference="reference", method=["sibtest", "mh"])
    >>> overall_flags(result).query("grade != 'A'")[["item", "grade", "favors"]]
         item grade     favors
    6  item07     C  reference
    """
    reference, focals, rows = result.reference, result.focal, []
    for column in np.flatnonzero(result.shown).tolist():
        for row, focal in enumerate(focals):
            opinions = _opinions(result, row, column)
            grade, sign = _verdict(opinions)
            favors = None if grade < B else focal if sign > 0 else reference
            counts = [sum(one.grade >= least for one in opinions) for least in (A, B)]
            reason = _reason(opinions, grade, sign, favors)
            name = result.studied.names[column]
            rows.append((name, focal, LETTERS[grade], favors, *counts, reason))
    columns = [result.kind, "focal", "grade", "favors", "n_graded", "n_flagged", "reason"]
    # As objects, so that numbers that label groups stay whole beside the missing values.
    table = pd.DataFrame(rows, columns=columns, dtype=object)
    return table.infer_objects().assign(favors=table["favors"])


def _opinions(result: DIFResult, row: int, column: int) -> list[_Opinion]:
    return [
        _Opinion(
            run.method.title if label == run.method.name else label,
            run.method.name == "sibtest",
            int(run.statistics.grade[row, column]),
            float(np.sign(run.statistics.estimate[row, column])),
            run.statistics.status[row, column],
        )
        for label, run in result.runs.items()
    ]


def _verdict(opinions: list[_Opinion]) -> tuple[int, float]:
    """Return the grade and the direction that the methods agree on."""
    graded = [one for one in opinions if one.grade != UNGRADED]
    if not graded:
        return UNGRADED, 0
    needed = [one for one in graded if one.decisive] or graded
    others = [one for one in graded if one.decisive != needed[0].decisive]
    sign = needed[0].sign

    def support(one: _Opinion) -> int:
        return one.grade if one.sign == sign else A

    return min(*map(support, needed), max(map(support, others), default=C)), sign


def _reason(opinions: list[_Opinion], grade: int, sign: float, favors: object) -> str:
    if grade == UNGRADED:
        return f"No method could judge it: {'; '.join(dict.fromkeys(o.status for o in opinions))}."
    flagging = [one for one in opinions if one.grade >= B]
    if grade >= B:
        agreeing = _names(one for one in flagging if one.sign == sign)
        text = f"A {_SIZES[grade]} difference in favour of {favors}, found by {agreeing}."
    elif not flagging:
        text = "No method finds a difference that is both clear and large enough to matter."
    elif len({one.sign for one in flagging}) > 1:
        text = "The methods disagree about which group is favoured."
    else:
        clearing = _names(one for one in opinions if one.grade == A)
        text = f"Raised by {_names(flagging)}, but not confirmed by {clearing}."
    if flagging and not any(one.decisive and one.grade != UNGRADED for one in opinions):
        text += " It could not be checked with SIBTEST, so guessing may play a part."
    elif flagging and sum(one.grade != UNGRADED for one in opinions) == 1:
        text += " No other method could check it."
    return text


def _names(opinions: Iterable[_Opinion]) -> str:
    *first, last = (one.title for one in opinions)
    return f"{', '.join(first)} and {last}" if first else last
