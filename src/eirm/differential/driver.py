"""`dif` and `dbf`: one driver for every method."""

from collections.abc import Hashable, Iterable, Mapping, Sequence

import numpy as np

from eirm.arrays import Bools
from eirm.differential.along import Span
from eirm.differential.bundles import read_bundles
from eirm.differential.interface import Method, Studied
from eirm.differential.methods.registry import read_methods
from eirm.differential.plan import Plan
from eirm.differential.results.result import DIFResult
from eirm.differential.study import Study, build_study, item_mask
from eirm.errors import OptionError, check_choice, explaining_lack_of_memory
from eirm.responses import Replicates, Responses

Methods = str | Method | Sequence[str | Method]


@explaining_lack_of_memory()
def dif(
    responses: Responses,
    group: str | Sequence[str] | None = None,
    *,
    reference: Hashable = None,
    focal: Hashable | Iterable[Hashable] = None,
    along: str | None = None,
    span: Span = None,
    method: Methods = "eirm",
    anchor: str | Iterable[str] = "auto",
    items: str | Iterable[str] | None = None,
    stages: int | None = None,
    adjust: str = "bh",
    alpha: float = 0.05,
    person_weights: str | None = None,
    cluster: str | None = None,
    replicates: Replicates | None = None,
    covariates: str | Sequence[str] | None = None,
    matching_score: str | None = None,
) -> DIFResult:
    """Test each item for differential functioning between groups of equal ability.

    Parameters
    ----------
    responses : Responses
        Each item's scores may start anywhere and move in any equal steps. Responses that were not
        reached count as missing.
    group : str or list of str, optional
        A person property, or several to cross. Persons with no group are left out and counted.
    reference : label, optional
        The group that the others are compared with. A crossed group is a tuple, or ``"M:en"``.
        ``"pooled"`` compares each group with all the others together.
    focal : label or list of labels, optional
        The groups to test; by default all but the reference. ``"all"`` says the same, and is
        needed if over 20 groups are coded by numbers.
    along : str, optional
        A numeric person property, such as age, in place of `group` and `reference`. Each item is
        tested for a linear trend in it among persons of equal ability.
    span : (low, high) or float, optional
        The rise in `along` for which DIF is estimated and graded: its two ends, or a width about
        the mean. By default it goes from the 10th to the 90th percentile.
    method : str, options object or list
        ``"eirm"``, ``"sibtest"``, ``"crossing_sibtest"``, ``"mh"``, ``"std"``, ``"logistic"``,
        ``"irt_lr"``, an options object from `eirm.methods`, or a list of these.
    anchor : "auto", "all" or list of str
        The items taken to be fair. ``"auto"`` searches for them, for each method and focal group.
    items : str or list of str, optional
        Show only these. Their rows are those of the full table, adjusted p-values included.
    stages : int, optional
        The most stages of the search; by default the method's own number.
    adjust : {"bh", "holm", "bonferroni", "none"}
        The adjustment of p-values, over all the rows of a method.
    alpha : float
        The level of the tests inside grades. Intervals cover ``1 - alpha``.
    person_weights : str, optional
        The person property that holds sampling weights.
    cluster : str, optional
        The person property, such as the school, by which errors are clustered.
    replicates : Replicates, optional
        A survey's replicate weights, from which the errors then come.
    covariates : str or list of str, optional
        Person properties that predict ability.
    matching_score : str, optional
        A person property to match on in place of the anchor.

    Returns
    -------
    DIFResult
        In its `table`, a positive estimate favours the focal group, or higher values of `along`.

    Raises
    ------
    OptionError
        If a method cannot use one of the arguments.

    References
    ----------
    Latifi, Bulut, Gierl, Christie and Jeeva (2016), *SAGE Open*. Each class in `eirm.methods`
    names the source of its method.

    Examples
    --------
    >>> import eirm
    >>> long = eirm.datasets.verbal_aggression()
    >>> responses = eirm.Responses.from_long(long, person="id", item="item", response="r2")
    >>> result = eirm.dif(responses, "Gender", reference="F", method="mh", anchor="all")
    >>> result.table.set_index("item").loc["S2DoCurse", ["grade", "favors"]].tolist()
    ['C', 'M']
    """
    study = build_study(
        responses, group, reference, focal, along=along, span=span, alpha=alpha,
        person_weights=person_weights, cluster=cluster, replicates=replicates,
        covariates=covariates, matching_score=matching_score,
    )  # fmt: skip
    shown = None if items is None else item_mask(responses, items, "items")
    plan = Plan(read_methods(method), read_anchor(study, anchor), stages, adjust)
    return DIFResult.of(plan.run(study, Studied.every_item(responses.items), shown))


@explaining_lack_of_memory()
def dbf(
    responses: Responses,
    group: str | Sequence[str] | None = None,
    *,
    reference: Hashable = None,
    bundles: str | Mapping[str, Iterable[str]],
    focal: Hashable | Iterable[Hashable] = None,
    along: str | None = None,
    span: Span = None,
    method: Methods = "eirm",
    anchor: str | Iterable[str] = "auto",
    stages: int | None = None,
    adjust: str = "bh",
    alpha: float = 0.05,
    person_weights: str | None = None,
    cluster: str | None = None,
    replicates: Replicates | None = None,
    covariates: str | Sequence[str] | None = None,
    matching_score: str | None = None,
) -> DIFResult:
    """Test bundles of items for differential functioning.

    Each bundle is compared with the anchor items outside it, as the column ``compared_with`` says.
    Two bundles that split the test are compared with each other and count as one test.

    Parameters
    ----------
    responses : Responses
        As in `dif`.
    group : str or list of str, optional
        A person property, or several to cross.
    reference : label, optional
        The group that the others are compared with, or ``"pooled"``.
    bundles : str or mapping
        An item property, or a mapping from names to items. Bundles may overlap.
    focal : label or list of labels, optional
        The groups to test; by default all but the reference. ``"all"`` says the same, and is
        needed if over 20 groups are coded by numbers.
    along : str, optional
        A numeric person property in place of `group` and `reference`, as in `dif`.
    span : (low, high) or float, optional
        The rise in `along` for which DBF is estimated and graded, as in `dif`.
    method : str, options object or list
        As in `dif`, apart from ``"logistic"`` and ``"irt_lr"``.
    anchor : "auto", "all" or list of str
        The items taken to be fair. ``"auto"`` searches for them among the single items.
    stages : int, optional
        The most stages of the search.
    adjust : {"bh", "holm", "bonferroni", "none"}
        The adjustment of p-values, over all the rows of a method.
    alpha : float
        The level of the tests inside grades. Intervals cover ``1 - alpha``.
    person_weights : str, optional
        The person property that holds sampling weights.
    cluster : str, optional
        The person property by which errors are clustered.
    replicates : Replicates, optional
        A survey's replicate weights, from which the errors then come.
    covariates : str or list of str, optional
        Person properties that predict ability.
    matching_score : str, optional
        A person property to match on in place of the anchor.

    Returns
    -------
    DIFResult
        Its `table` has a row per method, bundle and focal group.

    References
    ----------
    Latifi, Bulut, Gierl, Christie and Jeeva (2016), *SAGE Open*. Each class in `eirm.methods`
    names the source of its method.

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
    study = build_study(
        responses, group, reference, focal, along=along, span=span, alpha=alpha,
        person_weights=person_weights, cluster=cluster, replicates=replicates,
        covariates=covariates, matching_score=matching_score,
    )  # fmt: skip
    plan = Plan(read_methods(method), read_anchor(study, anchor), stages, adjust)
    return DIFResult.of(plan.run(study, read_bundles(responses, bundles)))


def read_anchor(study: Study, anchor: str | Iterable[str]) -> Bools | None:
    """Return the mask of the anchor items, or None to search for them."""
    items = study.responses.items
    keyword = anchor if isinstance(anchor, str) else None
    if study.matching_score is not None:
        if keyword not in ("auto", "all"):
            raise OptionError("matching_score= takes the place of anchor=. Give one of the two.")
        return np.zeros(len(items), dtype=bool)
    if keyword == "auto":
        return None
    if keyword == "all":
        return np.ones(len(items), dtype=bool)
    if keyword is not None:
        check_choice("anchor", keyword, ["auto", "all", *items])
    return item_mask(study.responses, anchor, "anchor")
