"""A fitted model seen item by item: difficulties and item curves.

All are worked out on an `ItemGrid`, so none needs the fitted persons.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
from scipy import sparse

from eirm.arrays import Bools, Floats, Ints, Numbers, sum_by
from eirm.errors import OptionError, listing, unknown
from eirm.families import Family
from eirm.formula.factors import Factor, as_factor, crossed, positions
from eirm.inference.measurement import ItemCurves
from eirm.model.data import ModelData
from eirm.model.extended.recipes import with_predictors
from eirm.model.sample import absent_steps, dense, step_rows
from eirm.numerics.codes import distinct_rows
from eirm.numerics.structured import variances
from eirm.results.fitted import FittedModel
from eirm.results.margins.grid import as_index
from eirm.results.new_rows import new_rows
from eirm.results.row_predictors import level_places
from eirm.results.scoring.curves import category_probabilities, curve_families, finite
from eirm.results.scoring.item_grid import CELL, ItemGrid
from eirm.results.scoring.nested_effects import MOST_JOINT_EFFECTS, are_nested


@dataclass(frozen=True, eq=False)
class ItemCells:
    """The curve of each item in each group and condition, averaged over the fixed facets.

    Attributes
    ----------
    labels
        The item, the group and any conditions of each cell.
    easiness, present : (steps, cells)
        `present` marks the steps that an item has. The easiness may be infinite or missing.
    slope, guessing, kind : (cells,)
        `kind` is a position in `families`.
    of_easiness : (steps * cells, coefficients)
    of_slope, of_guessing : (cells, coefficients)
        Derivatives in the coefficients.
    own_variance, prior_variance : (steps, cells)
        Of the random effects in the easiness, given the responses and without them.
    """

    labels: dict[str, Factor]
    easiness: Floats
    present: Bools
    slope: Floats
    guessing: Floats
    families: tuple[Family, ...]
    kind: Ints
    of_easiness: sparse.csr_array
    of_slope: sparse.csr_array
    of_guessing: sparse.csr_array
    own_variance: Floats
    prior_variance: Floats

    @property
    def difficulty(self) -> Floats:
        """(steps, cells): the ability at which each step's predictor is zero."""
        slope = np.where(np.isinf(self.easiness), 1.0, self.slope)
        return -self.easiness / np.where(slope == 0, np.nan, slope)

    def by_group(self, values: Numbers, missing: float = np.nan) -> Floats:
        """Lay values (..., cells) out as (..., groups, items). Conditions count as groups."""
        item, group = self.labels["item"], self.curve_sets
        table = np.full((*values.shape[:-1], len(group.levels), len(item.levels)), missing)
        table[..., group.codes, item.codes] = values
        return table

    @property
    def curve_sets(self) -> Factor:
        """Each cell's group, crossed with its conditions."""
        others = [own for name, own in self.labels.items() if name not in ("item", "group")]
        group = self.labels["group"]
        return crossed(others if others and len(group.levels) == 1 else [group, *others], ":")

    def curves(self, ability: tuple[float, float]) -> ItemCurves:
        """Return the cells as functions of ability."""
        arrays = (self.by_group(own) for own in (self.easiness, self.slope, self.guessing))
        kind = self.by_group(self.kind, 0).astype(int)
        probabilities = partial(category_probabilities, self.families, kind, *arrays)
        return ItemCurves(
            self.labels["item"].levels, self.curve_sets.levels, probabilities, *ability
        )


def item_cells(
    model: FittedModel, grid: ItemGrid, at: Mapping[str, object] | None = None
) -> ItemCells:
    """Work out the items' curves, with the facets at their average or as `at` says."""
    rows, labels = _rows_at(model, grid, at)
    order = [own.digit for own in labels.values()]
    cell, example = distinct_rows(order, len(rows))
    data = with_predictors(new_rows(model, rows, with_response=False).data)
    predictors, design, values = data.predictors, data.design, model.scale_values
    assert predictors is not None
    types, steps = design.types.index, step_rows(design, model.steps)
    absent = absent_steps(design)[steps]
    limits = model.estimates.limits(predictors.easiness.matrix @ model.estimates.directions)[steps]
    if not model.spec.is_glmm:
        limits[np.isnan(limits)] = 0  # a curve that is a step stays as it was fitted
    # A rater who gave only top marks has no finite measure, and stays out of the average.
    counts = ((limits == 0) & ~absent).any(axis=0)
    counts |= sum_by(cell, counts)[cell] == 0
    shares = (counts / sum_by(cell, counts)[cell])[counts]
    mean = sparse.csr_array(
        (shares, (cell[counts], np.flatnonzero(counts))), (len(example), len(rows))
    )

    effects, own_variance, prior_variance = _random_effects(model, grid, data, at or {})
    easiness = (mean @ (predictors.easiness.values(values)[steps] + limits + effects).T).T
    of_easiness = sparse.vstack([mean @ predictors.easiness.matrix[s] for s in steps], format="csr")
    if grid.facets or at:
        easiness[_is_undetermined(model, of_easiness).reshape(easiness.shape)] = np.nan
    known = np.ones(len(rows))
    if model.roles.has_known_slopes:
        known = next(g for g in design.groupings if g.name == model.roles.person).matrix[types, 0]
    present = ~absent[:, example]
    binary = ~np.asarray(present[1:].any(axis=0)) & (not model.family.counts)
    guessing, of_guessing = np.zeros(len(example)), sparse.csr_array((len(example), len(values)))
    if predictors.guessing is not None:
        guessing = mean @ predictors.guessing.values(values)[types] * binary
        of_guessing = mean @ predictors.guessing.matrix[types]
    families, kind = curve_families(data, binary)
    return ItemCells(
        labels={name: Factor(own.codes[example], own.levels) for name, own in labels.items()},
        easiness=np.where(present, easiness, -np.inf),
        present=present,
        slope=mean @ (predictors.discrimination.values(values)[types] * known),
        guessing=np.where(np.isfinite(easiness[0]), guessing, 0.0),
        families=families,
        kind=kind,
        of_easiness=sparse.csr_array(of_easiness @ model.to_reference),
        of_slope=mean @ sparse.csr_array(predictors.discrimination.matrix[types] * known[:, None]),
        of_guessing=of_guessing,
        own_variance=(mean @ own_variance.T).T,
        prior_variance=(mean @ prior_variance.T).T,
    )


def easiness_sensitivity(cells: ItemCells, grid: ItemGrid) -> sparse.csr_array:
    """Return how an error in the coefficients moves the estimated easiness, as `of_easiness`.

    A random item effect takes up an error in the fixed effects, all but the share that its
    conditional variance is of the prior's.
    """
    if not grid.typical.size:
        return cells.of_easiness
    own, prior = cells.own_variance, cells.prior_variance
    kept = np.divide(own, prior, out=np.ones_like(own), where=prior > 0).reshape(-1, 1)
    return sparse.csr_array(kept * dense(cells.of_easiness) - (1 - kept) * grid.typical)


def difficulties(
    model: FittedModel, grid: ItemGrid, at: Mapping[str, object] | None = None
) -> pd.DataFrame:
    """Return `difficulty` and `se` by item, and by group, condition and step where those matter."""
    cells = item_cells(model, grid, at)
    cell, step = np.nonzero(cells.present.T)
    value, slope = cells.difficulty[step, cell], cells.slope[cell]
    x = easiness_sensitivity(cells, grid)[step * len(cells.slope) + cell]
    x = x + cells.of_slope[cell] * np.where(np.isfinite(value), value, 0)[:, None]
    variance = cells.own_variance[step, cell] + variances(model.estimates.covariance, x)
    se = np.sqrt(variance) / np.where(np.isfinite(value), np.abs(slope), np.nan)

    levels = {name: own.levels[own.codes[cell]] for name, own in cells.labels.items()}
    if len(cells.labels["group"].levels) == 1:
        del levels["group"]
    if model.family.ordinal:
        levels["step"] = pd.Index(step + 1)
    table = pd.DataFrame({**levels, "difficulty": value, "se": se}).set_index(list(levels))
    table.attrs["note"] = _note(model, grid, at or {}, bool(np.isnan(value).any()))
    if np.isnan(cells.own_variance).any():
        table.attrs["note"] += (
            " An error is missing where it sums the effects of nested grouping factors, and their "
            f"covariance is unknown: for facets, new levels or over {MOST_JOINT_EFFECTS:,} effects."
        )
    return table


def thresholds(cells: ItemCells) -> pd.Series:
    """Return the ability at which each score or a higher one is as likely as not, guessing aside.

    That is a step's difficulty, except under partial credit, where steps need not be in order.
    """
    values = cells.difficulty
    for k, family in enumerate(cells.families):
        own = (cells.kind == k) & ~np.isnan(cells.easiness).any(axis=0)
        if family.ordinal and not family.ordered_predictors and own.any():
            shifts = _even_odds(family, cells.easiness[:, own])
            values[:, own] = replace(cells, easiness=-shifts, slope=cells.slope[own]).difficulty
    cell, step = np.nonzero(cells.present.T)
    levels = {name: own.levels[own.codes[cell]] for name, own in cells.labels.items()}
    index = pd.MultiIndex.from_arrays([*levels.values(), step + 1], names=[*levels, "step"])
    table = pd.Series(values[step, cell], index, name="threshold")
    return table if len(cells.labels["group"].levels) > 1 else table.droplevel("group")


def _even_odds(family: Family, easiness: Floats) -> Floats:
    """Find by bisection the shift (steps, cells) at which each step is reached half of the time."""
    reach = 1 + np.abs(np.where(np.isfinite(easiness), easiness, 0)).max() + len(easiness)
    low, high = np.full(easiness.shape, -reach), np.full(easiness.shape, reach)
    for _ in range(45):
        middle = (low + high) / 2
        reached = np.einsum("ssc->sc", family.mean(finite(easiness)[:, None] + middle)) > 0.5
        low, high = np.where(reached, low, middle), np.where(reached, middle, high)
    return np.where(np.isfinite(easiness), low, -easiness)


def item_table(model: FittedModel, grid: ItemGrid) -> pd.DataFrame:
    """Return the items' curves with the columns of an item table of `fit_irt`."""
    check_one_curve(model)
    cells, family = item_cells(model, grid), model.family
    if len(cells.curve_sets.levels) > 1 or family.link != "logit":
        raise OptionError(
            "To serve as a bank here, a fit needs the logit link and items that all persons share."
        )
    items, b = cells.labels["item"].levels, np.where(cells.present, cells.difficulty, np.nan)
    table = pd.DataFrame(b.T, items, [f"b{step + 1}" for step in range(len(b))])
    table = table.assign(slope=cells.slope, c=cells.guessing)
    if scale := model.scale:
        scores, rows = scale.scores, scale.items.get_indexer(items).clip(0)
        table["scores"] = [" ".join(map(str, scores[row])) for row in rows]
        table["model"] = "grm" if family.ordered_predictors else "gpcm"
    return table


def check_one_curve(model: FittedModel) -> None:
    """Raise an error unless the items are scored, and depend on one ability."""
    if model.family.counts or model.roles.is_multidimensional:
        raise OptionError("Item curves need scored items and one ability a person, as with (1|id).")


def check_information_adds_up(model: FittedModel, at: Mapping[str, object] | None = None) -> None:
    """Raise an error if a person's responses depend on more than one ability."""
    if model.roles.is_multidimensional:
        bars = [bar for bar in model.recipe.formula.random if bar.name == model.roles.person]
        labels = {label for bar in bars for term in bar.terms for label in term}
        columns = {name for label in labels for name in model.recipe.variables[label].columns}
        chosen = {name for name, value in dict(at or {}).items() if pd.api.types.is_scalar(value)}
        of_items = {name for name in columns if model.roles.levels.get(name) == "item"}
        if mixed := sorted(of_items - chosen):
            raise OptionError(
                f"The items measure different abilities, by {listing(mixed)}, so their information "
                f"does not add up. Use by_item=True, or choose one with at={{{mixed[0]!r}: ...}}."
            )
    if within := model.factors_within_persons:
        raise OptionError(
            f"The items share the effects of {listing(within)}, so their information does not add "
            "up to the test's. Use by_item=True, or the errors of abilities('wle')."
        )


def random_facets(model: FittedModel) -> list[str]:
    """List the facets that have random effects which persons share."""
    groupings = model.recipe.formula.groupings
    return [
        name
        for name in model.shared_effects
        if len(groupings[name]) == 1 and "facet" in model.roles.effects[name]
    ]


def check_at(at: object) -> dict[str, object]:
    """Return the argument ``at=`` as a dict."""
    if at is not None and not isinstance(at, Mapping):
        raise OptionError(f'at= maps columns to values, as in at={{"group": "F"}}, not {at!r}.')
    return dict(at or {})


def _rows_at(
    model: FittedModel, grid: ItemGrid, at: Mapping[str, object] | None
) -> tuple[pd.DataFrame, dict[str, Factor]]:
    """Return the rows to average, and the factors that tell which are averaged together."""
    at = check_at(at)
    random = [name for name in random_facets(model) if name in at and name not in grid.columns]
    rows = grid.rows({name: value for name, value in at.items() if name not in random})
    for name in random:
        wanted = as_index(at[name])
        levels = model.shared_effects[name].levels
        if ((places := positions(wanted, levels)) < 0).any():
            raise OptionError(unknown(f"level of {name}", wanted[places < 0][0], levels))
        rows = rows.merge(pd.DataFrame({name: levels[places]}), how="cross")
    first = (
        rows.groupby(grid.item, observed=True)[CELL].min().sort_values() if CELL in rows else None
    )
    items = as_factor(rows[grid.item])
    order = items.levels if first is None else pd.Index(first.index.tolist())
    labels = {"item": Factor(items.recoded(order, "item"), order), "group": grid.group(rows)}
    listed = [
        n for n in at if pd.api.types.is_list_like(at[n]) and n not in (*grid.groups, grid.item)
    ]
    return rows, labels | {name: as_factor(rows[name]) for name in (*grid.conditions, *listed)}


def _random_effects(
    model: FittedModel, grid: ItemGrid, data: ModelData, at: Mapping[str, object]
) -> Floats:
    """Return (3, steps, rows) the random item effects, their conditional and prior variance.

    The effects of the facets that `at` names count too.
    """
    design, totals = data.design, np.zeros((3, model.steps, len(data.design.person)))
    counted, joined, joined_z = [], [], []
    joint = grid.joint_effects
    for grouping in design.groupings:
        if grouping.name not in model.shared_effects:
            continue
        effects, roles = model.shared_effects[grouping.name], model.roles.effects[grouping.name]
        z = grouping.covariates(design.types.index)
        of_items = z * (np.array(roles) == "item")
        z = z * (np.array(roles) != "ability") if grouping.name in at else of_items
        is_joint = joint is not None and grouping.name in joint.levels
        if not (z.any() or is_joint):
            continue
        level = level_places(grouping, effects)[grouping.step_levels]
        z = z * (level >= 0)[..., None]
        totals[0] += np.einsum("srj,srj->sr", z, effects.values[level])
        totals[2] += ((z @ model.variances[grouping.name].factor) ** 2).sum(axis=2)
        if is_joint:
            joined.append(grouping)
            joined_z.append(np.broadcast_to(z, (model.steps, *z.shape[1:])))
        else:
            counted.append(grouping)
            totals[1] += np.einsum("sri,srij,srj->sr", z, effects.covariances[level], z)
    if joint is not None:
        totals[1] += (
            joint.variances(joined, joined_z) if len(joined) == len(joint.levels) else np.nan
        )
    if are_nested(counted):
        totals[1] = np.nan  # their errors largely cancel, by a covariance that is not known
    return totals


def _is_undetermined(model: FittedModel, x: sparse.csr_array) -> Bools:
    """Mark the averages that depend on a coefficient which the design leaves open.

    Where an ability term shares in that, leaving its column out only chose the origin.
    """
    null, of_ability = model.estimates.null, np.flatnonzero(model.roles.mask("ability"))
    return ~replace(model.estimates, null=null[:, ~null[of_ability].any(axis=0)]).determined(x)


def _note(model: FittedModel, grid: ItemGrid, at: Collection[str], any_missing: bool) -> str:
    note = "Difficulty is minus easiness: the signs are opposite to those of params."
    if model.spec.discrimination is not None or model.roles.has_known_slopes:
        note = "Difficulty is minus easiness over discrimination."
    if averaged := [name for name in grid.facets if name not in at]:
        note += f" It is at the average of {listing(averaged)}."
        if any_missing:
            note += " Where the design does not link an item to all of those, choose one with at=."
    return note
