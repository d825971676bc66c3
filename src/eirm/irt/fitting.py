"""`fit_irt`."""

from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np

from eirm.arrays import Floats
from eirm.errors import (
    DataError,
    NotIdentifiedError,
    OptionError,
    explaining_lack_of_memory,
    listing,
    warn,
)
from eirm.estimation.fit import estimate
from eirm.irt.estimates import ItemEstimates
from eirm.irt.options import MOST_PARAMETERS, ModelOption, check_size, define_model
from eirm.irt.result import IRTResult
from eirm.irt.start import ItemStatistics, starting_point
from eirm.model.presets import ItemResponseModel, ParameterLayout
from eirm.model.presets.binding import as_responses, bind_preset, specify
from eirm.model.presets.definition import LOCATIONS
from eirm.model.priors import PriorOption
from eirm.model.spec import ModelSpec
from eirm.numerics.threads import single_thread
from eirm.responses import Responses
from eirm.responses.replicates import Replicates
from eirm.responses.sampling import SamplingColumns, SamplingDesign, sample_persons
from eirm.responses.selection import Selection
from eirm.results.refitting.changes import FitCall
from eirm.results.result import GLMMResult

#: A mean or SD of ability with a larger error is not determined.
_VAGUE_ERROR = 10
#: A b further from zero would drag the groups' mean b with it.
_FARTHEST_B = 6.0


@explaining_lack_of_memory()
def fit_irt(
    responses: object,
    model: ModelOption = "2pl",
    *,
    group: str | Sequence[str] | None = None,
    reference: Hashable = None,
    anchor: Selection | None = None,
    free: object = None,
    fixed: object = None,
    priors: PriorOption = "default",
    scaling: float | None = None,
    person_weights: str | None = None,
    cluster: str | None = None,
    replicates: Replicates | None = None,
    person: str = "person",
    item: str = "item",
    response: str = "response",
) -> IRTResult:
    """Fit a classic item response model by marginal likelihood, in one group or several.

    A right answer has probability c + (1 - c) / (1 + exp(-D a (ability - b))). An ordered item has
    a b for each step: the same logistic curve gives the chance of reaching the step in the graded
    model, and of taking it rather than stopping just below in the generalized partial credit
    model. Abilities are normal in each group, and standard normal in the reference group unless
    fixed values set the scale. The 1PL fixes a at 1 and estimates the SD.

    Parameters
    ----------
    responses
        A `Responses`, or a long pandas, Polars or Arrow frame.
    model
        "1pl", "2pl", "3pl", "grm" (graded) or "gpcm" (generalized partial credit). For a test of
        mixed formats, a mapping from items to these, as in ``{"Q1:Q30": "3pl", "essay*": "gpcm"}``.
    group
        A person property, or several to cross. Each group has its own mean and SD of ability.
        All items are shared unless `anchor` or `free` says otherwise.
    reference
        The group that sets the scale.
    anchor
        The items that groups share. The rest differ by group.
    free
        Which parameters differ outside the anchor, such as "b" or "ab"; by default all. Or a
        mapping from items to such names. With b free in all items, each group's b have one mean.
    fixed
        Known values: ``{"c": 0.2}``, ``{"a": {"item3": 1.5}}``, a fitted model, or a table
        like the `items` of a result. A model or a table may hold items that are not on this
        form, and its guessing, formats and scaling come with it.
    priors
        None, or a mapping with any of ``"a"`` (mean and SD of ln a), ``"b"`` (mean and SD) and
        ``"c"`` (a beta's two shapes). By default only 3PL items have priors, BILOG's: ``{"a": (0,
        0.5), "c": (20 p + 1, 20 (1 - p) + 1)}``, where 1 / p is the number of options if the
        responses were scored from a key, and otherwise 5. Items that the key calls ``scored``
        have c fixed at 0.
    scaling
        The constant D: 1, or that of the bank in `fixed`, unless it is given. 1.7 puts a, and its
        prior, on the normal ogive's scale.
    person_weights
        A person property with sampling weights. The errors are then sandwich errors.
    cluster
        A person property, such as the school, within which persons may be dependent.
    replicates
        Replicate weights, as `eirm.Replicates`, for jackknife or BRR errors.
    person
        In a long frame, the column of the persons.
    item
        In a long frame, the column of the items.
    response
        In a long frame, the column of the scores.

    Returns
    -------
    IRTResult
        The result of `fit`, with tables of the items and the groups.

    References
    ----------
    Bock and Aitkin (1981), *Psychometrika* 46. Samejima (1969), *Psychometric Monograph* 17.
    Muraki (1992), *Applied Psychological Measurement* 16.

    Examples
    --------
    >>> import eirm
    >>> responses = eirm.Responses.from_wide(eirm.datasets.lsat())
    >>> model = eirm.fit_irt(responses, "2pl")
    >>> round(model.llf, 2), model.items["a"].round(2).tolist()
    (-2466.65, [0.83, 0.72, 0.89, 0.69, 0.66])
    """
    call: FitCall[GLMMResult] = FitCall.of(fit_irt, locals())
    if (group is None) != (reference is None):
        raise OptionError("Give group= and reference= together: the reference sets the scale.")
    kept, sampling = sample_persons(
        as_responses(responses, person, item, response),
        SamplingColumns(person_weights, cluster, replicates),
        group=group,
        reference=reference,
    )
    definition, statistics = define_model(
        kept, sampling, model, anchor=anchor, free=free, fixed=fixed, priors=priors, scaling=scaling
    )
    if definition.split.any() and len(sampling.groups) < 2:
        raise OptionError("anchor= and free= compare groups. Give a group= with two or more.")
    result = fit_preset(specify(definition, person, item, response), kept, sampling, statistics)
    for message in result.warnings:
        warn(message)
    return replace(result, _call=call)


@single_thread()
def fit_preset(
    spec: ModelSpec, responses: Responses, sampling: SamplingDesign, statistics: ItemStatistics
) -> IRTResult:
    """Fit a specification with a preset, without warnings."""
    assert spec.preset is not None
    _check_informative(spec.preset)
    layout = ParameterLayout.of(spec.preset)
    check_size("parameters", layout.size, MOST_PARAMETERS)
    data = bind_preset(spec, layout, responses, sampling)
    fit = estimate(replace(data, start=starting_point(layout, statistics)), None)
    if steadier := _centred_without_extremes(layout, fit.estimates.values):
        spec, layout = replace(spec, preset=steadier), ParameterLayout.of(steadier)
        fit = estimate(replace(data, spec=spec, held=layout.held, start=fit.estimates.values), None)
    result = IRTResult.of(fit)
    _check_identified(result.item_estimates)
    return result


def _centred_without_extremes(layout: ParameterLayout, point: Floats) -> ItemResponseModel | None:
    """Leave the items with an extreme b out of the groups' equal means, if there are any."""
    model = layout.model
    steady = (np.abs(layout.item_values(point)[:, LOCATIONS]) < _FARTHEST_B).all(axis=1)
    if not layout.is_centred or steady.all() or not (steady & model.used).all(axis=0).any():
        return None
    return replace(model, centred=np.asarray(steady))


def _check_informative(model: ItemResponseModel) -> None:
    if (empty := ~model.used.any(axis=1)).any():
        where = f" in group {listing(model.groups[empty])}" if model.group_by else ""
        varied = "different scores" if model.is_recoded else "both right and wrong answers"
        raise DataError(f"No item has {varied}{where}, so nothing can be fitted.")


def _check_identified(estimates: ItemEstimates) -> None:
    """Raise unless the data determine the groups' abilities and at least some items."""
    abilities = estimates.layout.ability_index[estimates.layout.ability_index >= 0]
    vague = estimates.undetermined | (estimates.covariance.diagonal() > _VAGUE_ERROR**2)
    if vague[abilities].any():
        raise NotIdentifiedError(
            "The data do not determine the mean or SD of ability. Persons must answer several "
            "items each, and every group must share anchor items with another."
        )
    if estimates.undetermined.all():
        raise NotIdentifiedError(
            "The data determine no item's parameters. Without priors, the 2PL needs three items "
            "and the 3PL four that the same persons answered; try a simpler model."
        )
