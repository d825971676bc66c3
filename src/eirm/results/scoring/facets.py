"""The measures of a facet's levels: how much harder each makes the items than the average does."""

import numpy as np
import pandas as pd
from scipy import sparse

from eirm.arrays import sum_by
from eirm.errors import OptionError, unknown
from eirm.formula.factors import positions
from eirm.model.sample import dense
from eirm.numerics.codes import distinct_rows
from eirm.numerics.structured import variances
from eirm.results.fitted import FittedModel
from eirm.results.scoring.item_grid import ItemGrid
from eirm.results.scoring.items import item_cells, random_facets


def facet_measures(model: FittedModel, grid: ItemGrid, facet: str | None) -> pd.DataFrame:
    """Return the measures of one facet's levels, or of all facets'."""
    if not (known := facet_names(model, grid)):
        raise OptionError("The model has no facet with levels. Name its column in fit(facets=).")
    if facet is not None and facet not in known:
        raise OptionError(unknown("facet", facet, known))
    tables = {name: _measures(model, grid, name) for name in (known if facet is None else [facet])}
    return pd.concat(tables, names=["facet", "level"])


def _measures(model: FittedModel, grid: ItemGrid, facet: str) -> pd.DataFrame:
    random = random_facets(model)
    levels = model.shared_effects[facet].levels if facet in random else _fixed_levels(grid, facet)
    cells = item_cells(model, grid, {facet: levels})
    own = cells.labels[facet]
    level = positions(own.levels, levels)[own.codes]
    # Only the steps and items that every level with an estimate has one for are compared.
    finite = np.isfinite(cells.easiness)
    has_estimate = sum_by(level, finite.sum(axis=0), len(levels)) > 0
    others = [f.digit for name, f in cells.labels.items() if name != facet]
    item = distinct_rows(others, len(level)).number
    used = finite & np.array([sum_by(item, step)[item] == has_estimate.sum() for step in finite])
    step, cell = np.nonzero(used)
    shares = np.full(len(cell), has_estimate.sum() / max(len(cell), 1))
    mean = sparse.csr_array(
        (shares, (level[cell], step * len(level) + cell)), (len(levels), used.size)
    )
    severity = -(mean @ np.where(used, cells.easiness, 0).ravel())
    x, has_estimate = dense(mean @ cells.of_easiness), has_estimate & used.any()
    if facet in random:
        # Random effects are measured from their population's mean, which is zero.
        at_zero = item_cells(model, grid)
        severity += mean @ np.where(used, at_zero.easiness[:, item], 0).ravel()
        variance = mean @ (cells.own_variance - at_zero.own_variance[:, item]).ravel()
    elif has_estimate.any():
        x -= x[has_estimate].mean(axis=0)
        severity -= severity[has_estimate].mean()
        variance = variances(model.estimates.covariance, x)
    else:
        variance = np.zeros(len(levels))
    signs = np.where(cells.present & np.isinf(cells.easiness), -np.sign(cells.easiness), 0)
    limit = np.sign(sum_by(level, signs.sum(axis=0), len(levels)))
    severity = np.where(has_estimate, severity, np.where(limit == 0, np.nan, limit) * np.inf)
    se = np.where(has_estimate, np.sqrt(np.maximum(variance, 0)), np.nan)
    unit = abs(np.median(cells.slope)) or np.nan
    return pd.DataFrame({"measure": severity / unit, "se": se / unit}, levels.rename(facet))


def facet_names(model: FittedModel, grid: ItemGrid) -> list[str]:
    """List the facets that have levels: factors, and the grouping factors that persons share."""
    in_terms = [
        name
        for term, labels in model.recipe.terms.items()
        if model.roles.terms[term] == "facet"
        for label in labels
        for name in model.recipe.variables[label].columns
    ]
    fixed = [
        name
        for name in grid.facets
        if name in in_terms
        and model.roles.levels[name] != "person"
        and grid.grid.levels(name) is not None
    ]
    return list(dict.fromkeys([*fixed, *random_facets(model)]))


def _fixed_levels(grid: ItemGrid, facet: str) -> pd.Index:
    levels = grid.grid.levels(facet)
    assert levels is not None
    return levels
