"""Average marginal effects: what changing one predictor in every row does to the predictions."""

from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np
import pandas as pd
from scipy import sparse

from eirm.arrays import Floats, sum_by
from eirm.errors import DataError, OptionError, listing
from eirm.inference.estimates import wald_table
from eirm.results import prediction
from eirm.results.fitted import FittedModel
from eirm.results.margins.delta import Differentiated, Linearization, quantity
from eirm.results.margins.grid import ReferenceGrid, cells, predictor_variables
from eirm.results.margins.means import (
    averages_effects,
    averaging_matrix,
    column_names,
    effects_notes,
    with_outputs,
)
from eirm.results.margins.tables import EffectTable
from eirm.results.new_rows import long_frame
from eirm.results.row_predictors import ModelRows

#: A slope is taken over this share of its covariate's range, to either side.
_STEP = 1e-4


def marginal_effects(
    model: FittedModel,
    grid: ReferenceGrid,
    frame: pd.DataFrame,
    weights: Floats,
    terms: str | Iterable[str] | None,
    by: str | Iterable[str] | None,
    scale: str,
    effects: str,
    alpha: float,
) -> EffectTable:
    """Average each term's effect over the complete rows of `frame`, with their `weights`."""
    marginal = averages_effects(model, scale, effects)
    by = column_names(by, list(frame))
    if terms is None:
        terms = [name for name in grid.columns if name != model.item_column]
    terms = column_names(terms, grid.columns)
    if not terms:
        raise OptionError("The model has no predictor whose effect could be taken.")
    used = [name for name in frame if name in (*grid.columns, *by, model.item_column)]
    if frame[by].isna().any(axis=None):
        raise DataError(f"{listing(by)} is missing in some rows. Leave them out.")
    frame = frame.reset_index(drop=True)
    distinct = frame.groupby(used, observed=True, sort=False, dropna=False).ngroup().to_numpy()
    example = np.unique(distinct, return_index=True)[1]
    frame = frame[used].iloc[example].reset_index(drop=True)
    index, cell = cells(frame, by)
    averaging = averaging_matrix(cell, sum_by(distinct, weights))
    index, outer = with_outputs(model, scale, index)
    predict = partial(_predictions, model, frame, scale, marginal)
    tables = {}
    for name in terms:
        levels = grid.levels(name)
        if levels is None:
            changes = _slope(model, predict, frame[name], averaging)
        else:
            changes = _differences(predict, name, levels, averaging)
        for contrast, change in changes:
            variance = np.diag(change.covariance(model))
            tables[name, contrast] = wald_table(change.values, variance, index, alpha)
    table = pd.concat(tables, names=["term", "contrast"])
    if not by:
        table = table.droplevel(2 + len(outer))
    notes = ["Averaged over the rows.", *effects_notes(model, marginal, table["estimate"])]
    title = f"Average marginal effects: {quantity(model.family, scale).lower()}"
    return EffectTable(title, table, tuple(notes))


def _predictions(
    model: FittedModel,
    frame: pd.DataFrame,
    scale: str,
    marginal: bool,
    name: str,
    values: object,
    weights: sparse.csr_array,
) -> Differentiated:
    """Return weighted sums of the predictions, with one column set to `values`."""
    rows = prediction.rows_to_predict(model, frame.assign(**{name: values}), [], marginal).data
    outputs = Linearization.of(ModelRows(model, rows), {}, marginal).predictions(scale)
    return Differentiated.stacked([output.combined(weights) for output in outputs])


def _minus(first: Differentiated, second: Differentiated) -> Differentiated:
    with np.errstate(invalid="ignore"):  # two infinite predictors have no difference
        return Differentiated(first.values - second.values, first.gradient - second.gradient)


def _differences(
    predict: "partial[Differentiated]", name: str, levels: pd.Index, averaging: sparse.csr_array
) -> Iterator[tuple[str, Differentiated]]:
    first = predict(name, levels[0], averaging)
    for level in levels[1:]:
        yield f"{level} - {levels[0]}", _minus(predict(name, level, averaging), first)


def _slope(
    model: FittedModel,
    predict: "partial[Differentiated]",
    column: pd.Series,
    averaging: sparse.csr_array,
) -> Iterator[tuple[str, Differentiated]]:
    name, values = str(column.name), column.to_numpy(float)
    for label, variable in predictor_variables(model.recipe, model.extension).items():
        if variable.levels is not None and name in variable.columns:
            raise OptionError(
                f"{label} jumps with {name!r}, so there is no slope. Compare some of its values "
                f"with marginal_means({name!r}, at={{{name!r}: [...]}}).pairs()."
            )
    low, high = values.min(), values.max()
    if low == high:
        step = _STEP * max(abs(low), 1.0)
        above, below = values + step, values - step
    else:  # a logarithm or a spline may not reach beyond the data
        step = _STEP * (high - low)
        above, below = np.minimum(values + step, high), np.maximum(values - step, low)
    weights = sparse.csr_array(averaging / (above - below))
    yield "slope", _minus(predict(name, above, weights), predict(name, below, weights))


def given_rows(model: FittedModel, grid: ReferenceGrid, given: object) -> pd.DataFrame:
    """Return a frame or a `Responses` as long rows, with clean predictors that are all there."""
    frame = long_frame(model, given, model.recipe)
    new = prediction.rows_to_predict(model, frame, [], marginal=True)
    if len(new.data.frame) < len(frame):
        raise DataError(
            f"{len(frame) - len(new.data.frame):,} rows of data= lack one of "
            f"{listing(grid.columns)}. Leave them out, or fill them in."
        )
    return frame.reset_index(drop=True)
