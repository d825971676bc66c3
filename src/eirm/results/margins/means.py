"""Estimated marginal means over the reference grid, as in emmeans (Searle et al., 1980)."""

from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd
from scipy import sparse

from eirm.arrays import Floats, Ints, sum_by
from eirm.errors import OptionError, check_choice, listing
from eirm.inference.estimates import normal_quantile
from eirm.results import prediction
from eirm.results.fitted import FittedModel
from eirm.results.margins.delta import Differentiated, Linearization, interval, quantity
from eirm.results.margins.grid import ReferenceGrid, cells
from eirm.results.margins.tables import MarginalMeans
from eirm.results.row_predictors import ModelRows


def marginal_means(
    model: FittedModel,
    grid: ReferenceGrid,
    terms: str | Iterable[str] | None,
    by: str | Iterable[str] | None,
    at: Mapping[str, object] | None,
    scale: str,
    effects: str,
    average: str | None,
    weights: str,
    alpha: float,
) -> MarginalMeans:
    """Average the predictions over the grid within each combination of `by` and `terms`."""
    marginal = averages_effects(model, scale, effects)
    check_choice("weights", weights, ("equal", "proportional"))
    check_choice("scale to average on", average, (None, "link", "response"))
    if not isinstance(at, Mapping | None):
        raise OptionError("at= maps predictors to values, as in at={'age': [20, 40]}.")
    z, at = normal_quantile(alpha), at or {}
    by = column_names(by, grid.columns)
    terms = [name for name in column_names(terms, grid.columns) if name not in by]
    frame, row_weights = grid.rows(at, proportional=weights == "proportional")
    index, cell = cells(frame, [*by, *terms])
    averaging = averaging_matrix(cell, row_weights)
    rows = prediction.rows_to_predict(model, frame, [], marginal).data
    linear = Linearization.of(ModelRows(model, rows), {}, marginal)
    on_link = scale != "link" and _averages_on_link(linear, average, marginal)
    if on_link:
        outputs = linear.averaged(averaging).predictions(scale)
    else:
        outputs = [part.combined(averaging) for part in linear.predictions(scale)]
    means = Differentiated.stacked(outputs)
    covariance = means.covariance(model)
    se = np.sqrt(np.maximum(np.diag(covariance), 0))
    se[se == 0] = np.nan  # a certain prediction rests on an infinite coefficient
    low, high = interval(model, scale, means.values, se, z)
    columns = {"estimate": means.values, "se": se, "ci_low": low, "ci_high": high}
    index, outer = with_outputs(model, scale, index)
    notes = _notes(grid, frame, [*by, *terms], weights)
    if scale != "link":
        notes.append("Averaged on the link's scale." if on_link else "Averaged on this scale.")
    notes += effects_notes(model, marginal, means.values)
    name = quantity(model.family, scale)
    table = pd.DataFrame(columns, index)
    return MarginalMeans(table, covariance, tuple(terms), (*outer, *by), alpha, name, tuple(notes))


def averages_effects(model: FittedModel, scale: str, effects: str) -> bool:
    """Check `scale` and `effects`, and tell whether the random effects are averaged over."""
    prediction.check_scale(model, scale)
    check_choice("effects", effects, ("zero", "marginal"))
    return effects == "marginal"


def column_names(given: str | Iterable[str] | None, known: list[str]) -> list[str]:
    """Read one predictor, several, or an interaction such as "a:b"."""
    if given is None:
        return []
    if isinstance(given, str) and given not in known:
        given = [name.strip() for name in given.replace("*", ":").split(":")]
    several = isinstance(given, Iterable) and not isinstance(given, str)
    names = list(given) if several else [str(given)]
    for name in names:
        check_choice("predictor", name, known)
    return list(dict.fromkeys(names))


def averaging_matrix(cell: Ints, weights: Floats) -> sparse.csr_array:
    """Return the matrix (cells, rows) that takes weighted means within cells."""
    shares = weights / sum_by(cell, weights)[cell]
    return sparse.csr_array((shares, (cell, np.arange(len(cell)))))


def with_outputs(model: FittedModel, scale: str, index: pd.Index) -> tuple[pd.Index, list[str]]:
    """Repeat an index for each step or score, if the scale has several, and name that level."""
    outputs = prediction.output_labels(model, scale)
    if outputs is None:
        return index, []
    repeated = pd.concat({k: pd.Series(0, index) for k in outputs}, names=[outputs.name])
    return repeated.index, [str(outputs.name)]


def effects_notes(model: FittedModel, marginal: bool, estimates: Floats) -> list[str]:
    """Say what became of the random effects, and why an estimate may not be finite."""
    notes = []
    if model.variances:
        notes.append(f"The random effects are {'averaged over' if marginal else 'zero'}.")
    if not np.isfinite(estimates).all():
        notes.append(
            "An estimate is infinite or missing where it takes in an infinite coefficient, a step "
            "that an item lacks, or a combination of levels on which the data have no say."
        )
    return notes


def _averages_on_link(linear: Linearization, average: str | None, marginal: bool) -> bool:
    """emmeans averages predictors and then transforms, which needs one curve for all rows."""
    values = linear.values
    one_curve = values.guessing is None and len(values.families) == 1 and not values.absent.any()
    if average == "link" and not one_curve:
        raise OptionError(
            "With guessing, or items of different lengths, an average predictor belongs to no "
            "curve. Use average='response'."
        )
    if average is None:
        return one_curve and not marginal and not np.isinf(values.eta).any()
    return average == "link"


def _notes(grid: ReferenceGrid, frame: pd.DataFrame, shown: list[str], weights: str) -> list[str]:
    others = [name for name in grid.columns if name not in shown]
    averaged = [name for name in others if frame[name].nunique() > 1]
    held = [
        f"{name} = {format(frame[name].iloc[0], '.4g' if grid.levels(name) is None else '')}"
        for name in others
        if name not in averaged
    ]
    notes = []
    if averaged:
        notes.append(f"Averaged over {listing(averaged)}, with {weights} weights.")
    if held:
        notes.append(f"Held at {', '.join(held)}.")
    return notes
