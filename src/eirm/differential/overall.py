"""The overall flag: one method decides, and the others are second opinions on its anchor."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from eirm.differential.interface import Method
from eirm.differential.methods.registry import read_methods
from eirm.differential.results.result import DIFResult

SIZES = {"A": "negligible", "B": "moderate", "C": "large"}
_PANEL = ("eirm", "sibtest", "mh")


class _Opinion(NamedTuple):
    """What one method says of one item or bundle in one focal group."""

    label: str
    title: str
    grade: str | None
    favors: object
    crossing: bool
    survives_adjustment: bool
    status: str

    @property
    def raises(self) -> bool:
        return self.grade in ("B", "C")


def overall_methods(
    *, bundles: bool = False, person_weights: str | None = None, cluster: str | None = None
) -> list[str]:
    """Name the report's methods, the deciding one first, for ``method=`` of `dif` or `dbf`.

    Parameters
    ----------
    bundles
        Whether bundles are to be tested.
    person_weights
        As in `dif`.
    cluster
        As in `dif`.

    Returns
    -------
    list of str
        Without any method that cannot take the arguments given.

    Examples
    --------
    >>> overall_methods(bundles=True)
    ['eirm', 'sibtest', 'mh']
    """
    given = {"bundles": bundles, "person_weights": person_weights, "cluster": cluster}
    asked = {name for name, value in given.items() if value}
    return [name for name, method in read_methods(_PANEL).items() if asked <= method.supports]


def with_second_opinions(result: DIFResult, methods: Mapping[str, Method]) -> DIFResult:
    """Add `methods`, by label, each run on the anchors that the result's first method used.

    Methods that search for anchors of their own can end on different items, and then disagree
    about whom an item favours although they agree about the data.
    """
    anchors = result.runs[result.methods[0]].anchor
    plan = replace(result.plan, methods=dict(methods), anchor=anchors, stages=None)
    added = plan.run(result.study, result.studied, result.shown)
    plan = replace(result.plan, methods=result.plan.methods | plan.methods)
    return DIFResult.of(replace(added, plan=plan, runs=result.runs | added.runs))


def overall_flags(result: DIFResult, *, adjusted: bool = True) -> pd.DataFrame:
    """Give each item or bundle one grade for each focal group.

    The first method of `result` decides. Where it gives no grade, the next one that does decides.

    Parameters
    ----------
    result
        Of `eirm.dif` or `eirm.dbf`.
    adjusted
        Whether a B or C also needs ``pvalue_adj`` below the level of the tests. By default that
        holds the false discovery rate over all items and focal groups together.

    Returns
    -------
    pandas.DataFrame
        A row per ``item`` (or ``bundle``) and ``focal`` group, in the order of ``result.table``:
        the ``grade``, missing if no method gave one; the group that a B or C ``favors``, missing
        if the curves are ``crossing``; the ``method`` that decided; how many methods gave a grade
        and how many gave a B or C, ``n_graded`` and ``n_flagged``; and the ``reason`` in words.

    References
    ----------
    Benjamini and Hochberg (1995), Journal of the Royal Statistical Society B 57, 289-300.

    Examples
    --------
    >>> import eirm
    >>> exam = eirm.simulate(4000, 20, gap=-0.8, dif={"item07": -1.2}, seed=1)
    >>> result = eirm.dif(exam, "group", reference="reference", method=overall_methods())
    >>> overall_flags(result).query("grade != 'A'")[["item", "grade", "favors"]]
         item grade     favors
    6  item07     C  reference
    """
    by_method = [_opinions(result, label) for label in result.methods]
    rows = [_decide(opinions, adjusted) for opinions in zip(*by_method, strict=True)]
    columns = ["grade", "favors", "crossing", "method", "n_graded", "n_flagged", "reason"]
    # As objects, so that numbers that label groups stay whole beside the missing values.
    flags = pd.DataFrame(rows, columns=columns, dtype=object)
    flags = flags.infer_objects().assign(favors=flags["favors"])
    return result.table[[result.kind, "focal"]].head(len(flags)).join(flags)


def in_sentence(title: str) -> str:
    """Write a method's title as it stands inside a sentence.

    >>> in_sentence("SIBTEST"), in_sentence("Logistic regression")
    ('SIBTEST', 'the logistic regression')
    """
    is_a_name = not title[1:].islower() or title.islower()
    return title if is_a_name else f"the {title.lower()}"


def _opinions(result: DIFResult, label: str) -> list[_Opinion]:
    method = result.runs[label].method
    title = method.title if label == method.name else label
    table = result.table[result.table["method"] == label]
    crossing = table["kind"] == "crossing" if "kind" in table else np.zeros(len(table), bool)
    grades = table["grade"].astype(object).where(table["grade"].notna(), None)
    survives = table["pvalue_adj"] < result.study.alpha
    rows = zip(grades, table["favors"], crossing, survives, table["status"], strict=True)
    return [_Opinion(label, title, *row) for row in rows]


def _decide(opinions: tuple[_Opinion, ...], adjusted: bool) -> tuple[object, ...]:
    """Return one row of `overall_flags`."""
    graded = [one for one in opinions if one.grade is not None]
    if not graded:
        statuses = "; ".join(dict.fromkeys(one.status for one in opinions))
        return None, None, False, None, 0, 0, f"No method could judge it: {statuses}."
    deciding = graded[0]
    raising = [one for one in graded if one.raises]
    flagged = deciding.raises and (deciding.survives_adjustment or not adjusted)
    if flagged:
        reason = _support(deciding, graded[1:])
    elif deciding.raises:
        reason = f"Raised by {_titles(raising)}, but among so many comparisons it may be chance."
    elif raising:
        reason = f"Raised by {_titles(raising)}, but not confirmed by {_titles([deciding])}."
    else:
        reason = "No method finds a difference that is both clear and large enough to matter."
    if raising and deciding is not opinions[0]:
        reason += f" {opinions[0].title} could not judge it."
    grade = deciding.grade if flagged else "A"
    crossing = flagged and deciding.crossing
    favors = deciding.favors if flagged and not crossing else None
    return grade, favors, crossing, deciding.label, len(graded), len(raising), reason


def _support(deciding: _Opinion, others: list[_Opinion]) -> str:
    """Say what was found, and by which methods."""
    size = SIZES[str(deciding.grade)]
    if deciding.crossing:
        return f"A {size} difference that changes direction, found by {_titles([deciding])}."
    agreeing = [one for one in others if one.raises and one.favors == deciding.favors]
    finders = _titles([deciding, *agreeing])
    text = f"A {size} difference, found by {finders}."
    if dissenting := [one for one in others if one not in agreeing]:
        text += f" It is not confirmed by {_titles(dissenting)}."
    return text


def _titles(opinions: Iterable[_Opinion]) -> str:
    *first, last = (in_sentence(one.title) for one in opinions)
    return f"{', '.join(first)} and {last}" if first else last
