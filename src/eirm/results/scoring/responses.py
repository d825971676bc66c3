"""A model with facets or several abilities, laid out response by response for its checks."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd

from eirm.arrays import sum_by
from eirm.errors import OptionError
from eirm.families.ordinal import category_counts
from eirm.formula.factors import as_factor
from eirm.inference.measurement import ResponseNodes, ResponsePosteriors
from eirm.model.data import ModelData
from eirm.model.observed import Wide
from eirm.numerics.codes import Codes, distinct_rows
from eirm.results.fitted import FittedModel
from eirm.results.scoring.curves import TypeCurves
from eirm.results.scoring.facets import facet_names
from eirm.results.scoring.item_grid import ItemGrid, cell_layout
from eirm.results.scoring.items import item_cells
from eirm.results.scoring.joint import quick_rule
from eirm.results.scoring.measurement import obstacle, own_parameters
from eirm.results.scoring.persons import PersonRows
from eirm.results.scoring.posteriors import check_person_effect


def response_posteriors(
    model: FittedModel, data: ModelData, grid: ItemGrid
) -> ResponsePosteriors | None:
    """Return the fitted responses with their persons' posteriors, unless a matrix would do."""
    check_person_effect(data)
    if not obstacle(model, data, grid):
        return None
    observed, layout = data.observed, cell_layout(data)
    if model.family.counts or observed.trials is not None:
        raise OptionError("Item curves need scored items, with a row for each response.")
    rows = observed.rows(observed.pattern)[0] if isinstance(observed, Wide) else slice(None)
    items, labels = _items(model, grid)
    named = {"item": layout.item, **layout.conditions}
    item = labels.get_indexer(
        pd.MultiIndex([own.levels for own in named.values()], [own.codes for own in named.values()])
    )
    groups = [own.digit for own in layout.groups.values()]
    cell, example = distinct_rows([Codes(item, len(items)), *groups], len(item))
    facets = {name: as_factor(data.frame[name]) for name in facet_names(model, grid)}
    return ResponsePosteriors(
        persons=data.persons,
        weights=data.sampling.weights,
        items=items,
        cell=cell[rows],
        cell_item=item[example],
        n_categories=model.steps + 1,
        facets={name: (own.codes[rows], own.levels) for name, own in facets.items()},
        nodes=partial(_nodes, model, data),
    )


def _items(model: FittedModel, grid: ItemGrid) -> tuple[pd.DataFrame, pd.MultiIndex]:
    """Return each item's mean difficulty over groups and steps, and its own parameters."""
    cells = item_cells(model, grid)
    named = {name: own for name, own in cells.labels.items() if name != "group"}
    digits = [own.digit for own in named.values()]
    owner, example = distinct_rows(digits, len(cells.slope))
    labels = pd.MultiIndex.from_arrays(
        [own.levels[own.codes[example]] for own in named.values()], names=list(named)
    )
    finite = np.isfinite(cells.difficulty) & cells.present
    total = sum_by(owner, np.where(finite, cells.difficulty, 0).sum(axis=0))
    counts = sum_by(owner, finite.sum(axis=0))
    # A random effect is fitted to its item much as a coefficient would be.
    random = sum_by(owner, cells.prior_variance.sum(axis=0)) > 0
    parameters = own_parameters(model, cells, owner)
    # Guessing is held so firmly by its prior, or its bound, that it takes no degree of freedom.
    parameters -= (sum_by(owner, cells.guessing) > 0) & (parameters >= 3)
    columns = {
        "difficulty": np.where(counts > 0, total / counts.clip(1), cells.difficulty[0, example]),
        "parameters": np.maximum(parameters, random),
    }
    return pd.DataFrame(columns, labels if len(named) > 1 else labels.get_level_values(0)), labels


def _nodes(model: FittedModel, data: ModelData) -> Iterator[ResponseNodes]:
    persons = PersonRows.of(model, data)
    curves = TypeCurves.of(model, persons.data, model.shared_effects)
    rule, sample = quick_rule(persons.n_dimensions(model)), persons.sample
    for rows in persons.runs(len(rule.log_weights) // 2):
        posteriors, person = persons.posteriors(model, curves, rows), sample.design.person[rows]
        u, mass = posteriors.nodes(rule)
        types, owner = posteriors.types, posteriors.rows.person
        shift = posteriors.shift(u)
        shift += curves.slope[types] * curves.mean[curves.observed.pattern[person]]
        probabilities = np.maximum(category_counts(curves.reached(types, shift), 1.0), 0)
        score = sample.y[:, rows].sum(axis=0).astype(int)
        slope = curves.slope[types]
        ability = shift / np.where(slope == 0, 1, slope) + curves.ability_shift[types]
        yield ResponseNodes(
            rows, person, score, mass.take(owner, axis=1), shift, probabilities, ability
        )
