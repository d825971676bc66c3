"""Standard errors and intervals of predictions.

At the conditional modes a prediction has two more sources of error (Booth and Hobert, 1998): the
effects are known only up to their conditional variance, and their modes move against the
coefficients. Both come from the information on the standard effects, H = A'WA + I, where A = Z
Lambda and W holds the responses' weights.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from eirm.arrays import Floats
from eirm.errors import OptionError
from eirm.formula import Design
from eirm.inference.estimates import normal_quantile
from eirm.model.observed import Long
from eirm.results import prediction
from eirm.results.fitted import FittedModel, LevelEffects
from eirm.results.margins.delta import Linearization, interval
from eirm.results.new_rows import NewRows

#: Rows are taken so many at a time that their gradients hold about this many numbers.
_CHUNK = 2_000_000


class _Stage(NamedTuple):
    """The elimination of H's leading block, whose inverse is `inverse`.

    `on_rest` and `on_parameters` are that inverse times the block's information with the other
    effects, and with the parameters.
    """

    inverse: sparse.csr_array
    on_rest: sparse.csr_array
    on_parameters: sparse.csr_array


class ModeErrors:
    """What the conditional modes add to the error of a linear predictor."""

    def __init__(
        self, model: FittedModel, fitted: Long, effects: Mapping[str, LevelEffects]
    ) -> None:
        self._model = model
        self._effects = dict(sorted(effects.items(), key=lambda pair: -pair[1].values.size))
        linear = Linearization.of(model, fitted.design, effects, marginal=False)
        weights = prediction.step_weights(model.family, linear.values, fitted)
        loadings = self.loadings(fitted.design, effects)
        identity = sparse.eye_array(loadings.shape[1])
        information = sparse.csr_array(loadings.T @ (loadings * weights.sum(0)[:, None]) + identity)
        cross = sparse.csr_array(loadings.T @ linear.gradient(weights))
        self._stages: list[_Stage] = []
        for name, own in self._effects.items():
            width = model.variances[name].structure.shape[1]
            inverse = _leading_inverse(information, len(own.levels), width)
            size = inverse.shape[0]
            stage = _Stage(inverse, inverse @ information[:size, size:], inverse @ cross[:size])
            self._stages.append(stage)
            if size == information.shape[0]:
                break
            cross = cross[size:] - stage.on_rest.T @ cross[:size]
            information = information[size:, size:] - information[size:, :size] @ stage.on_rest

    def loadings(self, design: Design, used: Iterable[str]) -> sparse.csr_array:
        """Return A (rows, all standard effects), which is zero for the factors not `used`."""
        blocks = []
        groupings, n_rows = {g.name: g for g in design.groupings}, len(design.person)
        for name, own in self._effects.items():
            width = self._model.variances[name].structure.shape[1]
            shape = n_rows, len(own.levels) * width
            if name not in used:
                blocks.append(sparse.csr_array(shape))
                continue
            level = prediction.level_places(groupings[name], own)[groupings[name].index]
            values = prediction.row_loadings(self._model, design, groupings[name])
            columns = level[:, None] * width + np.arange(width)
            starts = np.arange(n_rows + 1) * width
            blocks.append(sparse.csr_array((values.ravel(), columns.ravel(), starts), shape))
        return sparse.hstack(blocks, format="csr")

    def of(self, loadings: sparse.csr_array) -> tuple[Floats, Floats]:
        """Return some rows' conditional variance, and their modes' gradient (rows, parameters)."""
        variance = np.zeros(loadings.shape[0])
        gradient = np.zeros((loadings.shape[0], len(self._model.covariance)))
        for inverse, on_rest, on_parameters in self._stages:
            own, rest = loadings[:, : inverse.shape[0]], loadings[:, inverse.shape[0] :]
            variance += ((own @ inverse) * own).sum(axis=1)
            gradient -= (own @ on_parameters).toarray()
            loadings = rest - own @ on_rest
        return variance, gradient


def _leading_inverse(information: sparse.csr_array, levels: int, width: int) -> sparse.csr_array:
    """Invert the first factor's block if its levels are independent, and else the whole matrix."""
    size = levels * width
    blocks = sparse.bsr_array(information[:size, :size], blocksize=(width, width))
    if len(blocks.data) > levels:
        return sparse.csr_array(np.linalg.inv(information.toarray()))
    parts = np.linalg.inv(blocks.data), blocks.indices, blocks.indptr
    return sparse.csr_array(sparse.bsr_array(parts, shape=(size, size)))


def standard_errors(
    model: FittedModel,
    design: Design,
    effects: Mapping[str, LevelEffects],
    scale: str,
    marginal: bool,
    modes: ModeErrors | None,
) -> Floats:
    """Return the errors (outputs, rows) of predictions. With `effects`, `modes` is needed."""
    linear = Linearization.of(model, design, effects, marginal)
    slopes = linear.slopes(model.family, scale)
    gradients = [linear.gradient(output) for output in slopes]
    in_shift = slopes[:, : model.steps].sum(axis=1)
    loadings = None if modes is None else modes.loadings(design, effects)
    variance = np.zeros(in_shift.shape)
    size = max(1, _CHUNK // max(len(model.covariance), 64))
    for start in range(0, variance.shape[1], size):
        chunk = slice(start, start + size)
        if modes is None or loadings is None:
            for k, gradient in enumerate(gradients):
                part = gradient[chunk]
                variance[k, chunk] = (part * (part @ model.covariance)).sum(axis=1)
            continue
        of_modes, movement = modes.of(loadings[chunk])
        for k, gradient in enumerate(gradients):
            total = gradient[chunk].toarray() + in_shift[k, chunk, None] * movement
            variance[k, chunk] = (total * (total @ model.covariance)).sum(axis=1)
            variance[k, chunk] += in_shift[k, chunk] ** 2 * of_modes
    unknown = ~np.isfinite(linear.values.eta).all(axis=0) & (variance == 0)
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
    design = rows.data.design
    values = prediction.row_predictors(model, design, effects, marginal)
    columns = {"estimate": prediction.on_scale(model.family, values, scale)}
    if level is not None:
        if not isinstance(level, float) or not 0 < level < 1:
            raise OptionError(f"interval= is a coverage such as 0.95, not {level!r}.")
        se = standard_errors(model, design, effects, scale, marginal, modes)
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
