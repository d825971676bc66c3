"""The entry point: from a formula and data to a result."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pandas as pd

from eirm.errors import explaining_lack_of_memory, warn
from eirm.estimation.fit import estimate
from eirm.families import get_family
from eirm.formula import parse
from eirm.glmm.banks import HeldItems
from eirm.glmm.lme4_arguments import explaining_lme4_arguments
from eirm.model.binding import bind
from eirm.model.extended.options import read_guessing, read_terms
from eirm.model.priors import PriorOption
from eirm.model.spec import ModelSpec
from eirm.model.steps import with_steps
from eirm.numerics.threads import single_thread
from eirm.responses.replicates import Replicates
from eirm.responses.sampling import SamplingColumns
from eirm.results.refitting.changes import FitCall
from eirm.results.result import GLMMResult
from eirm.writing import Destination


@explaining_lme4_arguments
@explaining_lack_of_memory()
@single_thread()
def fit(
    formula: str,
    data: Any,
    *,
    family: object = "binomial",
    link: str | None = None,
    discrimination: str | None = None,
    guessing: str | float | None = None,
    spread: str | None = None,
    priors: PriorOption = "default",
    fixed: Mapping[str, float] | pd.Series | pd.DataFrame | GLMMResult | Destination | None = None,
    nagq: int | None = None,
    person: str | None = None,
    item: str | None = None,
    facets: str | Sequence[str] | None = None,
    person_weights: str | None = None,
    cluster: str | None = None,
    replicates: Replicates | None = None,
) -> GLMMResult:
    """Fit an explanatory item response model, or any such GLMM, by marginal likelihood.

    Parameters
    ----------
    formula
        As in lme4, such as ``"response ~ 0 + item + group + (1|person)"``.
    data
        A long pandas, Polars or Arrow frame, or a `Responses`. Rows with a missing value are
        left out and counted.
    family
        "binomial", "poisson", or for ordered scores "adjacent" or "cumulative", which offer the
        variable ``step``. A family object of statsmodels will do too.
    link
        By default the logit, or the log for counts. "binomial" and "cumulative" also take
        "probit" and "cloglog".
    discrimination
        The terms of the slope that multiplies ability, such as ``"0 + item"`` for the 2PL or the
        graded model. The ability SD is then 1, unless `fixed` sets the unit.
    guessing
        The terms of the logit of the chance of guessing right, or that chance as a number.
    spread
        The person properties that explain the logarithm of the ability SD.
    priors
        As in `fit_irt`. The default is BILOG's where guessing is estimated, and otherwise none.
    fixed
        Values to hold, by the labels of ``params``, or as ``"sd(id)"`` and ``"cor(a, b|id)"``.
        A fitted model, a table of items or the path of either is a bank, whose item parameters
        are held. Where held items set the origin, the mean ability is estimated.
    nagq
        Adaptive Gauss-Hermite nodes on each axis. None takes as many as matter, and integrates
        the persons by quadrature whatever other grouping factors there are. 1 is Laplace's
        approximation, the default of lme4. Any other count needs a single grouping factor.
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
    replicates
        A survey's `Replicates`. The errors then come from a refit under each set of weights.

    Returns
    -------
    GLMMResult

    References
    ----------
    De Boeck et al. (2011), *Journal of Statistical Software* 39(12).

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
        formula=with_steps(parse(formula), distribution),
        family=distribution,
        person=person,
        item=item,
        facets=_names(facets),
        discrimination=read_terms("discrimination", discrimination),
        guessing=read_guessing(guessing, distribution),
        spread=read_terms("spread", spread),
    )
    sampling = SamplingColumns(person_weights, cluster, replicates)
    bound = HeldItems(spec, fixed).bind(lambda held: bind(held, data, sampling, priors))
    result = GLMMResult.of(estimate(bound, nagq), call)
    for message in result.warnings:
        warn(message)
    return result


def _names(facets: str | Sequence[str] | None) -> tuple[str, ...] | None:
    if facets is None:
        return None
    return (facets,) if isinstance(facets, str) or not isinstance(facets, Iterable) else (*facets,)
