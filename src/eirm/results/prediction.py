"""Predictions and simulated responses, row by row. All go through `row_predictors`."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse

from eirm.arrays import Bools, Floats, Ints
from eirm.errors import DataError, OptionError, check_choice, listing
from eirm.families import ABSENT, Family
from eirm.families.ordinal import category_counts
from eirm.formula import Design, Grouping
from eirm.formula.factors import positions
from eirm.model.observed import Long
from eirm.model.sample import absent_steps, offsets, person_rows, step_rows, times
from eirm.numerics.codes import value_codes
from eirm.numerics.hashing import row_chunks
from eirm.results.fitted import FittedModel, LevelEffects
from eirm.results.new_rows import NewRows, limits, new_rows

#: Stands in for an infinite predictor where a family is evaluated.
_HIGH = 300.0
NEW_LEVELS = (
    "For new levels use effects='marginal' or effects='zero', or list in effects= the factors "
    "whose levels are known."
)


@dataclass(frozen=True, eq=False)
class RowPredictors:
    """All that the distribution of each row's response depends on.

    Attributes
    ----------
    eta : (steps, rows)
        Infinite, or NaN, where the fit says so.
    absent : (steps, rows)
        The steps that a row's item does not have.
    sd : (rows,)
        Of the random effects that are averaged over, if they are. Their sum in a row is normal.
    guessing : (rows,)
    """

    eta: Floats
    absent: Bools
    sd: Floats | None = None
    guessing: Floats | None = None

    def stacked(self) -> Floats:
        """Return `eta`, and any `sd` and `guessing`, as one array (predictors, rows)."""
        return np.vstack([part for part in (self.eta, self.sd, self.guessing) if part is not None])

    def unstacked(self, stacked: Floats) -> Self:
        """Return the same kind of predictors with other values."""
        steps = len(self.eta)
        eta = stacked[:steps]
        absent = self.absent if eta.shape == self.eta.shape else np.zeros(eta.shape, dtype=bool)
        sd = None if self.sd is None else stacked[steps]
        return type(self)(eta, absent, sd, None if self.guessing is None else stacked[-1])


def check_scale(model: FittedModel, scale: str) -> None:
    """Refuse a scale that the family does not have."""
    check_choice("scale", scale, ("response", "link", "categories"))
    if scale == "categories" and model.family.counts:
        raise OptionError("Counts have no categories. Use scale='response'.")


def output_labels(model: FittedModel, scale: str) -> pd.Index | None:
    """Label the steps or scores if a scale has a number for each, and else return None."""
    if scale == "categories":
        return pd.RangeIndex(model.steps + 1, name="score")
    if scale == "link" and model.family.ordinal:
        return pd.RangeIndex(1, model.steps + 1, name="step")
    return None


def chosen_factors(model: FittedModel, effects: str | Sequence[str]) -> list[str]:
    """Read the `effects` of ``predict``: which grouping factors are taken at their modes."""
    if isinstance(effects, str) or not isinstance(effects, Iterable):
        check_choice("effects", effects, ("conditional", "marginal", "zero"))
        return list(model.variances) if effects == "conditional" else []
    for name in effects:
        check_choice("grouping factor", name, model.variances)
    return list(effects)


def rows_to_predict(
    model: FittedModel, given: object, factors: list[str], marginal: bool
) -> NewRows:
    """Code new rows from only the columns that a prediction uses."""
    if marginal:
        # Averaging needs the random effects' covariates, but no level of any factor.
        recipe = replace(model.recipe, grouping_columns=(), person=None)
        return new_rows(model, given, with_response=False, recipe=recipe)
    recipe = model.recipe.with_groupings(factors)
    new = new_rows(model, given, with_response=False, recipe=recipe)
    if absent := [name for name in recipe.grouping_columns if name not in new.data.frame]:
        raise DataError(f"Conditional predictions need the columns {listing(absent)}. {NEW_LEVELS}")
    return new


def row_predictors(
    model: FittedModel, design: Design, effects: Mapping[str, LevelEffects], marginal: bool
) -> RowPredictors:
    """Return the predictors of a design's rows.

    The grouping factors in `effects` are at those values. The others are averaged over if
    `marginal`, and otherwise zero.
    """
    steps, estimates = model.steps, model.estimates
    eta = times(design, estimates.values, steps) + offsets(design, steps)
    eta += limits(estimates, design, steps) + random_shift(design, effects)
    sd = None
    if marginal and design.groupings:
        loadings = np.hstack([row_loadings(model, design, g) for g in design.groupings])
        sd = np.sqrt((loadings**2).sum(axis=1))
    return RowPredictors(eta, absent_steps(design)[step_rows(design, steps)], sd)


def row_jacobians(
    model: FittedModel, design: Design, effects: Mapping[str, LevelEffects], values: RowPredictors
) -> list[sparse.csr_array]:
    """Return the Jacobian (rows, parameters) of each of ``values.stacked()``."""
    shape = len(design.person), len(model.covariance)
    by_person = design.persons.matrix[person_rows(design)]
    jacobians = [design.types.matrix[step] + by_person for step in step_rows(design, model.steps)]
    for jacobian in jacobians:
        jacobian.resize(shape)
    if values.sd is not None:
        of_sd = sparse.csr_array(shape)
        for grouping in design.groupings:
            component = model.variances[grouping.name]
            structure, z = component.structure, grouping.matrix @ component.transform
            loadings = row_loadings(model, design, grouping)
            slopes = z[design.types.index][:, structure.rows] * loadings[:, structure.columns]
            slopes /= np.where(values.sd > 0, values.sd, 1)[:, None]
            placing = sparse.eye_array(shape[1], format="csr")[component.positions]
            of_sd += sparse.csr_array(slopes) @ placing
        jacobians.append(of_sd)
    return jacobians


def row_loadings(model: FittedModel, design: Design, grouping: Grouping) -> Floats:
    """Return (rows, dimensions) what a factor's standard normal effects are multiplied by."""
    return (grouping.matrix @ model.variances[grouping.name].factor)[design.types.index]


def on_scale(family: Family, values: RowPredictors, scale: str) -> Floats:
    """Return the predictors (steps, rows), expected responses (1, rows) or scores' chances."""
    if scale == "link":
        return np.where(values.absent, np.nan, values.eta)
    mean = expectations(family, values)
    return mean.sum(axis=0)[None] if scale == "response" else category_counts(mean, 1.0)


def expectations(family: Family, values: RowPredictors) -> Floats:
    """Return (steps, rows) the chance that one trial reaches each step, or the expected count."""
    if values.sd is None:
        mean = means(family, values.eta)
    else:
        mean = _averaged_means(family, values.eta, values.sd)
    return mean if values.guessing is None else values.guessing + (1 - values.guessing) * mean


def random_shift(design: Design, effects: Mapping[str, LevelEffects]) -> Floats:
    """Return Z b (rows,) over the factors in `effects`, whose levels must all be among theirs."""
    shift = np.zeros(len(design.person))
    for grouping in design.groupings:
        if grouping.name in effects:
            places = level_places(grouping, effects[grouping.name])
            if (places < 0).any():
                raise DataError(
                    f"The levels {listing(grouping.levels[places < 0])} of {grouping.name!r} were "
                    f"not fitted. {NEW_LEVELS}"
                )
            shift += row_effects(design, grouping, effects[grouping.name].values[places])
    return shift


def level_places(grouping: Grouping, effects: LevelEffects) -> Ints:
    """Return the position of each of a grouping's levels among the fitted ones, or -1."""
    if grouping.levels is effects.levels:
        return np.arange(len(grouping.levels))
    return positions(grouping.levels, effects.levels)


def row_effects(design: Design, grouping: Grouping, values: Floats) -> Floats:
    """Return Z b (rows,) for one grouping factor's effects (levels, effects)."""
    return np.einsum("rj,rj->r", grouping.matrix[design.types.index], values[grouping.index])


def means(family: Family, eta: Floats) -> Floats:
    """Return `Family.mean` for predictors that may be infinite or missing."""
    mean = family.mean(_finite(eta))
    return np.where(np.isnan(eta).any(axis=0), np.nan, mean)


def _averaged_means(family: Family, eta: Floats, row_sd: Floats) -> Floats:
    """Average `means` over a normal shift with the SD `row_sd` (rows,)."""
    variance = row_sd**2
    if family.counts:
        return means(family, eta + variance / 2)
    keys = np.vstack([np.nan_to_num(eta, nan=np.inf), variance]).T
    _, example, which = np.unique(value_codes(keys).values, return_index=True, return_inverse=True)
    sd = np.sqrt(variance[example])
    # The trapezoid rule gains digits geometrically once its step is short beside the link's width.
    step = min(0.4, 0.25 / max(sd.max() * len(eta), 1e-8))
    z = np.arange(-8.0, 8.0 + step, step)
    weights = np.exp(-(z**2) / 2) / np.exp(-(z**2) / 2).sum()
    parts = [
        means(family, eta[:, example[rows], None] + sd[rows, None] * z) @ weights
        for rows in row_chunks(np.broadcast_to(z, (len(sd), len(z))))
    ]
    return np.concatenate(parts, axis=1)[:, which]


def step_weights(family: Family, values: RowPredictors, rows: Long) -> Floats:
    """Return (steps, rows) the information between each step's predictor and their shift."""
    sample = rows.sample()
    return family.derivatives(_finite(values.eta), sample.y, sample.trials).weight


def draw(model: FittedModel, rows: Long, fixed: RowPredictors, rng: np.random.Generator) -> Ints:
    """Add new random effects to the `fixed` predictors, and draw responses (rows,) as modelled."""
    eta, design = fixed.eta, rows.design
    for grouping in design.groupings:
        loadings = row_loadings(model, design, grouping)
        standard = rng.standard_normal((len(grouping.levels), loadings.shape[1]))
        eta = eta + np.einsum("rj,rj->r", loadings, standard[grouping.index])
    trials = np.ones(len(rows.response)) if rows.trials is None else rows.trials.astype(float)
    return model.family.draw(_finite(eta), trials, rng).astype(np.int64)


def _finite(eta: Floats) -> Floats:
    return np.nan_to_num(eta, posinf=_HIGH, neginf=ABSENT)
