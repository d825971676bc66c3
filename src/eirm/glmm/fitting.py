"""The entry point: from a formula and data to a result."""

from collections.abc import Iterable, Sequence
from typing import Any

from eirm.errors import warn
from eirm.estimation.fit import estimate
from eirm.families import get_family
from eirm.formula import parse
from eirm.glmm.lme4_arguments import explaining_lme4_arguments
from eirm.model.binding import bind
from eirm.model.spec import ModelSpec
from eirm.model.steps import with_steps
from eirm.numerics.threads import single_thread
from eirm.responses.sampling import SamplingColumns
from eirm.results.refits import FitCall
from eirm.results.result import GLMMResult


@explaining_lme4_arguments
@single_thread()
def fit(
    formula: str,
    data: Any,
    *,
    family: object = "binomial",
    link: str | None = None,
    nagq: int | None = None,
    person: str | None = None,
    item: str | None = None,
    facets: str | Sequence[str] | None = None,
    person_weights: str | None = None,
    cluster: str | None = None,
) -> GLMMResult:
    """Fit an explanatory item response model, or any such GLMM, by marginal likelihood.

    Parameters
    ----------
    formula
        As in lme4, such as ``"response ~ 0 + item + group + (1|person)"``.
    data
        A long pandas, Polars or Arrow frame, or a `Responses`. Rows with a missing value are
        left out and counted.
    family, link
        "binomial" (logit, probit or cloglog), "poisson" (log), or for ordered scores "adjacent"
        (logit) or "cumulative" (logit, probit or cloglog), which offer the variable ``step``.
        A family object of statsmodels will do too.
    nagq
        Adaptive Gauss-Hermite nodes on each axis. None takes as many as matter, for one grouping
        factor with up to three dimensions, and Laplace's approximation otherwise. 1 is Laplace's
        approximation, the default of lme4.
    person
        The column of the persons, if it is not the grouping factor with the most levels.
    item
        The column of the items, if it is not called ``item``.
    facets
        The columns, such as the marker, that belong neither to ability nor to an item's
        easiness. By default a column called ``rater`` is one.
    person_weights
        A column of sampling weights, one for each person. They multiply the persons' log
        integrals and are scaled to a mean of one. The errors are then sandwich errors.
    cluster
        A column, such as the school, within which persons may be dependent.

    Examples
    --------
    >>> import eirm
    >>> model = eirm.fit("r2 ~ 0 + item + Gender + (1|id)", eirm.datasets.verbal_aggression())
    >>> round(model.llf, 3), model.params.round(4).iloc[-1].item()
    (-4035.682, 0.3082)
    """
    call = FitCall.of(fit, locals())
    distribution = get_family(family, link)
    spec = ModelSpec(
        with_steps(parse(formula), distribution), distribution, person, item, _names(facets)
    )
    bound = bind(spec, data, SamplingColumns(person_weights, cluster))
    result = GLMMResult.of(estimate(bound, nagq), call)
    for message in result.warnings:
        warn(message)
    return result


def _names(facets: str | Sequence[str] | None) -> tuple[str, ...] | None:
    if facets is None:
        return None
    return (facets,) if isinstance(facets, str) or not isinstance(facets, Iterable) else (*facets,)
