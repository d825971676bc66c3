"""A fitted model as a matrix of scores with a curve for each column, where it can be seen so."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import sparse

from eirm.arrays import Floats, Ints
from eirm.errors import OptionError, listing
from eirm.formula.factors import positions
from eirm.inference.measurement import Measurement, population_moments
from eirm.model.data import ModelData, repeats
from eirm.model.extended.fixed import has_person_effect
from eirm.model.observed import Long, Wide
from eirm.numerics.cells import Cells, from_cells, subset
from eirm.numerics.codes import constant_within
from eirm.numerics.rank import leverages
from eirm.results.fitted import FittedModel
from eirm.results.scoring.curves import TypeCurves
from eirm.results.scoring.item_grid import ItemGrid, cell_layout, group_factor
from eirm.results.scoring.items import ItemCells, check_one_curve, item_cells
from eirm.results.scoring.posteriors import check_person_effect, single_prior


def item_grid(model: FittedModel, data: ModelData) -> ItemGrid:
    """Return the grid of a model's items, with the mean and SD of its persons' abilities."""
    grid = ItemGrid.of(data)
    if not has_person_effect(data) or (prior := _prior(model, data)) is None:
        return grid
    return replace(grid, ability=population_moments(*prior))


def obstacle(model: FittedModel, data: ModelData, grid: ItemGrid) -> str:
    """Say why the responses are no matrix of scores on curves of one ability, if they are not."""
    if model.family.counts or model.roles.is_multidimensional:
        return "Item curves need scored items and one ability a person, as with (1|id)."
    random = [name for name, roles in model.roles.effects.items() if "facet" in roles]
    if others := list(dict.fromkeys([*grid.conditions, *grid.facets, *random])):
        return f"The items have no single curve in this model: it depends on {listing(others)}."
    observed = data.observed
    assert data.item is not None
    if isinstance(observed, Long) and (
        observed.trials is not None or repeats(data.design.person, data.item).size
    ):
        return "Item curves need one response for each person and item."
    return ""


def measurement(model: FittedModel, data: ModelData, grid: ItemGrid) -> Measurement:
    """Return the curves of a model with one ability a person and one score an item."""
    check_person_effect(data)
    check_one_curve(model)
    if reason := obstacle(model, data, grid):
        raise OptionError(reason)
    if (prior := _prior(model, data)) is None:
        raise OptionError("Item curves need one ability a person, as with (1|id).")
    design, cells = data.design, item_cells(model, grid)
    persons, curves = design.distinct_persons, cells.curves(grid.ability)
    of_persons = [
        replace(f, codes=f.codes[persons.example]) for f in cell_layout(data).groups.values()
    ]
    group = group_factor(of_persons, len(persons.example))
    present = cells.present & (cells.easiness > -np.inf)
    n_steps = present.sum(axis=0)
    mean_difficulty = np.where(present, cells.difficulty, 0).sum(axis=0) / n_steps.clip(1)
    return Measurement(
        persons=data.persons,
        items=curves.items,
        stored_scores=_scores(data),
        max_scores=np.maximum(cells.by_group(n_steps, 0).max(axis=0), 1).astype(int),
        groups=curves.groups,
        group=positions(group.levels, curves.groups)[group.codes][data.observed.pattern],
        prior_mean=prior[0],
        prior_sd=prior[1],
        weights=data.sampling.weights,
        difficulties=cells.by_group(
            np.where(present.any(axis=0), mean_difficulty, cells.difficulty[0])
        ),
        n_item_params=own_parameters(model, cells, cells.labels["item"].codes),
        probabilities=curves.probabilities,
        properties=person_properties(data),
    )


def own_parameters(model: FittedModel, cells: ItemCells, owner: Ints) -> Ints:
    """Count the coefficients that each `owner` (cells,) has: its rows' leverage among all rows."""
    estimated = np.isfinite(cells.easiness) & cells.present
    step, cell = np.nonzero(estimated)
    curve = np.flatnonzero(estimated[0])
    parts = (
        cells.of_easiness[step * len(owner) + cell],
        cells.of_slope[curve],
        cells.of_guessing[curve],
    )
    x = sparse.csr_array(sparse.vstack(parts))[:, ~model.is_held]
    leverage = leverages(x)
    shares = np.bincount(owner[np.concatenate([cell, curve, curve])], leverage, owner.max() + 1)
    return np.floor(shares + 1e-6).astype(int)


def _prior(model: FittedModel, data: ModelData) -> tuple[Floats, Floats] | None:
    """Return each person's prior mean and SD, if they have one ability."""
    if model.roles.is_multidimensional:
        return None
    roles = model.roles.effects
    effects = {name: own for name, own in model.shared_effects.items() if "ability" in roles[name]}
    curves = TypeCurves.of(model, data, effects)
    prior = single_prior(curves, model.variances[data.design.groupings[0].name])
    pattern = data.observed.pattern
    return None if prior is None else (prior[0][pattern], prior[1][pattern])


def person_properties(data: ModelData) -> pd.DataFrame:
    """Return the person properties of a `Responses`, or the model's columns that are such."""
    if isinstance(data.observed, Wide) and data.source is not None:
        return data.source.person_properties
    persons = data.design.distinct_persons
    frame, others = data.frame, {data.persons.name, *data.recipe.formula.left.names}
    own = [
        n for n in frame if n not in others and constant_within(pd.factorize(frame[n])[0], persons)
    ]
    return frame[own].iloc[persons.example]


def _scores(data: ModelData) -> Cells:
    observed, item = data.observed, data.item
    assert item is not None
    if not isinstance(observed, Long):
        every = len(item.levels) == observed.scores.shape[1]
        return subset(observed.scores, None, None if every else np.unique(observed.item))
    shape = observed.n_persons, len(item.levels)
    return from_cells(data.design.person, item.codes, observed.response.astype(np.int8), -1, shape)
