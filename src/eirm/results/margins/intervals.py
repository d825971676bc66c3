"""Predictions with their standard errors and intervals."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from eirm.arrays import Floats
from eirm.errors import OptionError
from eirm.formula import Design
from eirm.inference.estimates import normal_quantile
from eirm.model.sample import person_rows
from eirm.numerics.codes import Codes, Distinct, distinct_rows
from eirm.numerics.structured import variances
from eirm.results import prediction
from eirm.results.fitted import FittedModel, LevelEffects
from eirm.results.margins.delta import Linearization, interval, is_undetermined
from eirm.results.margins.mode_errors import ModeErrors
from eirm.results.new_rows import NewRows
from eirm.results.row_predictors import ModelRows

#: Rows are taken so many at a time that their gradients hold about this many numbers.
_CHUNK = 2_000_000
_ROWS_IN_CACHE = 65_536


def _standard_errors(
    rows: ModelRows,
    effects: Mapping[str, LevelEffects],
    scale: str,
    marginal: bool,
    modes: ModeErrors | None,
) -> Floats:
    """Return the errors (outputs, rows) of predictions. With `effects`, `modes` is needed."""
    model, linear = rows.model, Linearization.of(rows, effects, marginal)
    slopes = linear.slopes(scale)
    gradients = [linear.gradient(output) for output in slopes]
    in_shift = slopes[:, : model.steps].sum(axis=1)
    loadings = None if modes is None else modes.loadings(rows, effects)
    variance = np.zeros(in_shift.shape)
    size = max(1, _CHUNK // max(len(model.covariance), 64))
    for start in range(0, variance.shape[1], size):
        chunk = slice(start, start + size)
        for k, gradient in enumerate(gradients):
            variance[k, chunk] = variances(model.covariance, gradient[chunk])
        if modes is None or loadings is None:
            continue
        # The modes move with the parameters, and vary around that.
        own = loadings[chunk]
        with_parameters = own @ modes.covariance_with_parameters
        of_shift = modes.variance(own) + np.einsum(
            "rp,rp->r", with_parameters, own @ modes.gradient
        )
        for k, (gradient, slope) in enumerate(zip(gradients, in_shift[:, chunk], strict=True)):
            between = (gradient[chunk] * with_parameters).sum(axis=1)
            variance[k, chunk] += slope * (2 * between + slope * of_shift)
    unknown = ~np.isfinite(linear.values.eta).all(axis=0) & (variance == 0)
    unknown |= [is_undetermined(model, gradient) for gradient in gradients]
    return np.where(unknown, np.nan, np.sqrt(np.maximum(variance, 0)))


def predicted_table(
    model: FittedModel,
    rows: NewRows,
    effects: Mapping[str, LevelEffects],
    scale: str,
    marginal: bool,
    level: float | None,
    modes: ModeErrors | None,
) -> pd.Series | pd.DataFrame:
    """Predict, with intervals if there is a `level`, and label the rows as they were given."""
    if level is not None and (not isinstance(level, float) or not 0 < level < 1):
        raise OptionError(f"interval= is a coverage such as 0.95, not {level!r}.")
    coded = ModelRows(model, rows.data)
    alike = None if effects else _equal_predictors(coded.design)
    if alike is not None:
        coded = coded.some(alike.example)
    names = ["estimate"] if level is None else ["estimate", "se", "ci_low", "ci_high"]
    outputs = prediction.output_labels(model, scale)
    shape = len(names), 1 if outputs is None else len(outputs)
    values = np.empty((*shape, len(coded.design.person)))
    for run in _runs(coded.design):
        some = coded.some(run)
        estimate = values[0, :, run] = prediction.on_scale(
            some.predictors(effects, marginal), scale
        )
        if level is not None:
            se = _standard_errors(some, effects, scale, marginal, modes)
            se[~np.isfinite(estimate)] = np.nan
            ends = interval(model, scale, estimate, se, normal_quantile(1 - level))
            values[1:, :, run] = se, *ends
    if alike is not None:
        values = values.take(alike.number, axis=2)
    if not isinstance(rows.kept, slice):
        complete, values = values, np.full((*shape, len(rows.index)), np.nan)
        values[..., rows.kept] = complete
    frames = {
        name: pd.Series(own[0], rows.index, name="prediction", copy=False)
        if outputs is None
        else pd.DataFrame(own.T, rows.index, outputs, copy=False)
        for name, own in zip(names, values, strict=True)
    }
    return frames["estimate"] if level is None else pd.concat(frames, axis=1)


def _equal_predictors(design: Design) -> Distinct | None:
    """Number the rows that differ in more than their levels, if that spares most of them."""
    sizes = len(design.types.offset), len(design.persons.offset)
    if 2 * sizes[0] * sizes[1] > len(design.person):
        return None
    digits = [Codes(design.types.index, sizes[0]), Codes(person_rows(design), sizes[1])]
    return distinct_rows(digits, len(design.person))


def _runs(design: Design) -> list[slice]:
    """Cut the rows into runs that stay in cache. Each costs a pass over all types and persons."""
    size = max(_ROWS_IN_CACHE, 2 * len(design.types.offset), 2 * len(design.persons.index))
    return [slice(start, start + size) for start in range(0, len(design.person), size)]
