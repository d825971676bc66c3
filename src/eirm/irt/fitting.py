"""`fit_irt`."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

from eirm.errors import NotIdentifiedError, OptionError, listing, warn
from eirm.inference.fitted import few_clusters
from eirm.irt.layout import MEAN
from eirm.irt.options import Specification, specify
from eirm.irt.preparation import build_study, recentred, starting_point, usable
from eirm.irt.priors import PriorOption
from eirm.irt.problem import solve
from eirm.irt.result import IRTResult
from eirm.irt.sample import Sample, draw_up
from eirm.irt.tables import OK, without_spread
from eirm.irt.uncertainty import Parameters, parameters_at, sandwich
from eirm.numerics.threads import single_thread
from eirm.responses import Responses

_VAGUE_ERROR = 10


def fit_irt(
    responses: Responses,
    model: str = "2pl",
    *,
    group: str | Sequence[str] | None = None,
    reference: Hashable = None,
    anchor: Any = None,
    free: Any = None,
    fixed: Any = None,
    priors: PriorOption = "default",
    scaling: float = 1.0,
    person_weights: str | None = None,
    cluster: str | None = None,
) -> IRTResult:
    """Fit a 1PL, 2PL or 3PL model by marginal likelihood, in one group or several.

    A right answer has probability c + (1 - c) / (1 + exp(-D a (ability - b))). Abilities are
    normal in each group: standard normal in the reference group, unless fixed values set the
    scale. The 1PL fixes a at 1 and estimates the SD.

    Parameters
    ----------
    model : {"1pl", "2pl", "3pl"}
    group, reference
        A person property, or several to cross, and the group that sets the scale. The others
        have their own mean and SD. All items are shared unless `anchor` or `free` says otherwise.
    anchor
        The items that groups share. The rest differ by group.
    free
        Which parameters differ outside the anchor, such as "b" or "ab"; by default all. Or a
        mapping from items to such names. With b free in all items, each group's b have one mean.
    fixed
        Known values: ``{"c": 0.2}``, ``{"a": {"item3": 1.5}}``, or a table with a row per item and
        columns a, b or c, such as another fit's `items`.
    priors
        None, or a mapping with any of ``"a"`` (mean and SD of ln a), ``"b"`` (mean and SD) and
        ``"c"`` (a beta's two shapes). By default only the 3PL has priors, BILOG's: ``{"a": (0,
        0.5), "c": (20 p + 1, 20 (1 - p) + 1)}``, where 1 / p is the number of options if the
        responses were scored from a key, and otherwise 5. Items that the key calls ``scored``
        have c fixed at 0.
    scaling
        The constant D. 1.7 puts a, and its prior, on the normal ogive's scale.
    person_weights, cluster
        Person properties: sampling weights and clusters. Either gives sandwich errors.

    Examples
    --------
    >>> import eirm
    >>> responses = eirm.Responses.from_wide(eirm.datasets.lsat())
    >>> model = eirm.fit_irt(responses, "2pl")
    >>> round(model.llf, 2), model.items["a"].round(2).tolist()
    (-2466.65, [0.83, 0.72, 0.89, 0.69, 0.66])
    """
    sample = draw_up(responses, group, reference, person_weights, cluster)
    spec = specify(
        responses, model, anchor=anchor, free=free, fixed=fixed, priors=priors, scaling=scaling
    )
    if spec.split.any() and len(sample.groups) < 2:
        raise OptionError("anchor= and free= compare groups. Give a group= with two or more.")
    result = estimate(sample, spec)
    if not result.converged:
        warn("The fit did not converge. Priors, or fewer free parameters, may help.")
    for doubt in filter(
        None, [few_clusters(sample.clusters), without_spread(sample, result._found)]
    ):
        warn(doubt)
    status = result.items["status"]
    named = status[status != OK]
    if len(named):
        items = named.index.get_level_values("item")
        parts = (f"{why}: {listing(items[named == why].unique())}" for why in named.unique())
        warn(f"Some items need a look. {'. '.join(part[0].upper() + part[1:] for part in parts)}.")
    return result


def estimate(sample: Sample, spec: Specification) -> IRTResult:
    """Fit a checked model, without warnings."""
    with single_thread():
        used = usable(sample, spec)
        problem = build_study(sample, spec, used)
        problem, optimum = solve(problem, starting_point(sample, problem))
        if steadier := recentred(sample, problem, used, optimum.point):
            problem, optimum = solve(steadier, optimum.point)
        found = parameters_at(problem, optimum.point, optimum.information)
        check_identified(found)
        if sample.robust:
            found = replace(
                found, covariance=sandwich(sample, problem, found.point, found.covariance)
            )
    llf = optimum.value - spec.priors.terms(problem.layout, optimum.point)[0]
    return IRTResult(float(llf), optimum.converged, sample, spec, problem, found)


def check_identified(found: Parameters) -> None:
    """Raise unless the data determine the groups' abilities and at least some items."""
    vague = found.undetermined | (found.covariance.diagonal() > _VAGUE_ERROR**2)
    if vague[found.layout.kind >= MEAN].any():
        raise NotIdentifiedError(
            "The data do not determine the mean or SD of ability. Persons must answer several "
            "items each, and every group must share anchor items with another."
        )
    if found.undetermined.all():
        raise NotIdentifiedError(
            "The data determine no item's parameters. Without priors, the 2PL needs three items "
            "and the 3PL four that the same persons answered; try a simpler model."
        )
