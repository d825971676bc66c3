"""`dif` and `dbf`: one driver for every method."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from eirm.arrays import Bools
from eirm.differential.anchoring.purification import Stage, doubts, purify, single_items
from eirm.differential.bundles import mirrored_pairs, read_bundles
from eirm.differential.interface import Method, Studied
from eirm.differential.methods.registry import read_methods, refuse_unhonoured
from eirm.differential.results.result import DIFResult
from eirm.differential.results.table import Run, build_table, screened
from eirm.differential.study import Study, item_mask, set_up
from eirm.errors import OptionError, check_choice, warn
from eirm.inference.multiplicity import ADJUSTMENTS
from eirm.numerics.threads import single_thread
from eirm.responses import Responses

Methods = str | Method | Sequence[str | Method]


def dif(
    responses: Responses,
    group: str | Sequence[str],
    *,
    reference: Hashable,
    focal: Any = None,
    method: Methods = "eirm",
    anchor: str | Iterable[str] = "auto",
    items: str | Iterable[str] | None = None,
    stages: int | None = None,
    adjust: str = "bh",
    alpha: float = 0.05,
    person_weights: str | None = None,
    cluster: str | None = None,
    covariates: str | Sequence[str] | None = None,
    matching_score: str | None = None,
) -> DIFResult:
    """Test each item for differential functioning between groups of equal ability.

    Parameters
    ----------
    group
        A person property, or several to cross. Persons with no group are left out and counted.
    reference
        The group that the others are compared with. A crossed group is a tuple, or ``"M:en"``.
    focal
        One group or a list; by default all the others.
    method
        ``"eirm"``, ``"sibtest"``, ``"crossing_sibtest"``, ``"mh"``, ``"std"``, ``"logistic"``,
        ``"irt_lr"``, an options object from `eirm.methods`, or a list of these.
    anchor
        The items taken to be fair: ``"auto"`` searches for them, for each method and focal group;
        or ``"all"``, or a list.
    items
        Show only these. Their rows are those of the full table, adjusted p-values included.
    stages
        The most stages of the search; by default the method's own number.
    adjust
        ``"bh"``, ``"holm"``, ``"bonferroni"`` or ``"none"``, over all the rows of a method.
    alpha
        The level of the tests inside grades. Intervals cover ``1 - alpha``.
    person_weights, cluster, covariates, matching_score
        Person properties: sampling weights, clusters for the errors, predictors of ability, and
        a score to match on in place of the anchor. A method that cannot use one refuses it.

    Returns
    -------
    DIFResult
        In its `table`, a positive estimate favours the focal group.

    Examples
    --------
    >>> import eirm
    >>> long = eirm.datasets.verbal_aggression()
    >>> responses = eirm.Responses.from_long(long, person="id", item="item", response="r2")
    >>> result = eirm.dif(responses, "Gender", reference="F", method="mh", anchor="all")
    >>> result.table.set_index("item").loc["S2DoCurse", ["grade", "favors"]].tolist()
    ['C', 'M']
    """
    study = set_up(
        responses, group, reference, focal, alpha=alpha, person_weights=person_weights,
        cluster=cluster, covariates=covariates, matching_score=matching_score,
    )  # fmt: skip
    shown = None if items is None else item_mask(responses, items, "items")
    plan = Plan(read_methods(method), _read_anchor(study, anchor), stages, adjust)
    return plan.carry_out(study, single_items(study), shown)


def dbf(
    responses: Responses,
    group: str | Sequence[str],
    *,
    reference: Hashable,
    bundles: str | Mapping[Any, Iterable[str]],
    focal: Any = None,
    method: Methods = "eirm",
    anchor: str | Iterable[str] = "auto",
    stages: int | None = None,
    adjust: str = "bh",
    alpha: float = 0.05,
    person_weights: str | None = None,
    cluster: str | None = None,
    covariates: str | Sequence[str] | None = None,
    matching_score: str | None = None,
) -> DIFResult:
    """Test bundles of items for differential functioning.

    Each bundle is compared with the anchor items outside it, as the column ``compared_with`` says.
    Two bundles that split the test are compared with each other and count as one test.

    Parameters
    ----------
    bundles
        An item property, or a mapping from names to items. Bundles may overlap.

    The other parameters are those of `dif`.

    Examples
    --------
    >>> import eirm
    >>> long = eirm.datasets.verbal_aggression()
    >>> responses = eirm.Responses.from_long(long, person="id", item="item", response="r2")
    >>> result = eirm.dbf(responses, "Gender", reference="F", bundles="mode", method="sibtest")
    >>> result.table[["bundle", "favors", "compared_with"]]
      bundle favors compared_with
    0   want      F     bundle do
    1     do      M   bundle want
    """
    study = set_up(
        responses, group, reference, focal, alpha=alpha, person_weights=person_weights,
        cluster=cluster, covariates=covariates, matching_score=matching_score,
    )  # fmt: skip
    plan = Plan(read_methods(method), _read_anchor(study, anchor), stages, adjust)
    return plan.carry_out(study, read_bundles(responses, bundles), None)


@dataclass(frozen=True, eq=False)
class Plan:
    """How a study is to be analysed. `anchor` is a mask (items,), or None to search for one."""

    methods: dict[str, Method]
    anchor: Bools | None
    stages: int | None
    adjust: str

    def __post_init__(self) -> None:
        check_choice("adjustment", self.adjust, ADJUSTMENTS)
        if self.stages is None:
            return
        if not isinstance(self.stages, int | np.integer) or self.stages < 1:
            raise OptionError(f"stages must be a whole number from 1; got {self.stages!r}.")
        if self.anchor is not None:
            raise OptionError("stages= limits the search for an anchor, and none is made here.")

    def carry_out(self, study: Study, studied: Studied, shown: Bools | None) -> DIFResult:
        """Run every method; `shown` (studied,) picks the rows of the table."""
        arguments = ("person_weights", "cluster", "covariates", "matching_score")
        asked = [name for name in arguments if getattr(study, name)]
        for method in self.methods.values():
            refuse_unhonoured(method, asked + ["bundles"] * (studied.kind == "bundle"))
        studied = replace(studied, absent=np.count_nonzero(study.administered, axis=0) == 0)
        with single_thread():
            runs = {name: self._run(one, study, studied) for name, one in self.methods.items()}
        shown = np.ones(len(studied.names), dtype=bool) if shown is None else shown
        table = build_table(study, studied, runs, self.adjust, shown)
        result = DIFResult(table, study, studied, runs, self, shown)
        if result.doubts:
            warn("The anchor is in doubt. " + "\n".join(result.doubts))
        return result

    def _run(self, method: Method, study: Study, studied: Studied) -> Run:
        analysis = method.prepare(study)
        anchor = study.administered & (True if self.anchor is None else self.anchor)
        # The halves of a split test have nothing but each other to be compared with.
        split = len(studied.names) == 2 and bool(mirrored_pairs(studied, anchor))
        stages = []
        if self.anchor is None and not split:
            stages = purify(analysis, study, self.stages or method.stages)
            anchor = stages[-1].anchor
        reuse = stages and studied.kind == "item"
        raw = stages[-1].statistics if reuse else analysis.statistics(studied, anchor)
        statistics = screened(study, studied, anchor, raw)
        findings = analysis.findings(studied, anchor, statistics)
        if stages or (studied.kind == "item" and self.anchor is not None and self.anchor.all()):
            last = stages[-1] if stages else Stage(anchor, statistics)
            found = doubts(study, last, stages[0].anchor if stages else anchor)
            findings = replace(findings, doubts=(*found, *findings.doubts))
        return Run(method, anchor, stages, statistics, findings)


def _read_anchor(study: Study, anchor: Any) -> Bools | None:
    items = study.responses.items
    word = anchor if isinstance(anchor, str) else None
    if study.matching_score is not None:
        if word not in ("auto", "all"):
            raise OptionError("matching_score= takes the place of anchor=. Give one of the two.")
        return np.zeros(len(items), dtype=bool)
    if word == "auto":
        return None
    if word == "all":
        return np.ones(len(items), dtype=bool)
    if word is not None:
        check_choice("anchor", word, ["auto", "all", *items])
    return item_mask(study.responses, anchor, "anchor")
