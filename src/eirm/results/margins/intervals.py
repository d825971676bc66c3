"""Predictions with their standard errors and intervals."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from eirm.arrays import Floats
from eirm.errors import OptionError
from eirm.inference.estimates import normal_quantile
from eirm.numerics.structured import variances
from eirm.results import prediction
from eirm.results.fitted import FittedModel, LevelEffects
from eirm.results.margins.delta import Linearization, interval, is_undetermined
from eirm.results.margins.mode_errors import ModeErrors
from eirm.results.new_rows import NewRows
from eirm.results.row_predictors import ModelRows

#: Rows are taken so many at a time that their gradients hold about this many numbers.
_CHUNK = 2_000_000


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
        if modes is None or loadings is None:
            for k, gradient in enumerate(gradients):
                variance[k, chunk] = variances(model.covariance, gradient[chunk])
            continue
        of_modes, movement = modes.variance(loadings[chunk]), loadings[chunk] @ modes.gradient
        for k, gradient in enumerate(gradients):
            total = gradient[chunk].toarray() + in_shift[k, chunk, None] * movement
            variance[k, chunk] = variances(model.covariance, total)
            variance[k, chunk] += in_shift[k, chunk] ** 2 * of_modes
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
    coded = ModelRows(model, rows.data)
    values = coded.predictors(effects, marginal)
    columns = {"estimate": prediction.on_scale(values, scale)}
    if level is not None:
        if not isinstance(level, float) or not 0 < level < 1:
            raise OptionError(f"interval= is a coverage such as 0.95, not {level!r}.")
        se = _standard_errors(coded, effects, scale, marginal, modes)
        se[~np.isfinite(columns["estimate"])] = np.nan
        ends = interval(model, scale, columns["estimate"], se, normal_quantile(1 - level))
        columns |= {"se": se, "ci_low": ends[0], "ci_high": ends[1]}
    outputs, frames = prediction.output_labels(model, scale), {}
    for name, column in columns.items():
        table = np.full((len(rows.index), len(column)), np.nan)
        table[rows.kept] = column.T
        if outputs is None:
            frames[name] = pd.Series(table[:, 0], rows.index, name="prediction")
        else:
            frames[name] = pd.DataFrame(table, rows.index, outputs)
    return frames["estimate"] if level is None else pd.concat(frames, axis=1)
