"""What the ability terms add to each of a person's several abilities."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from eirm.arrays import Bools, Floats, Ints, sum_by
from eirm.formula import Design
from eirm.model.data import ModelData
from eirm.model.extended.recipes import with_predictors
from eirm.numerics.codes import example_rows
from eirm.numerics.rank import independent_columns
from eirm.results.fitted import FittedModel, LevelEffects
from eirm.results.new_rows import new_rows
from eirm.results.scoring.curves import TypeCurves, shared_shifts

#: The most occasions, or other values of the dimensions' columns, that are filled in for a person.
_MOST_OCCASIONS = 50


def dimension_means(
    model: FittedModel, data: ModelData, effects: Mapping[str, LevelEffects], curves: TypeCurves
) -> Floats:
    """Return the prior mean of each person's abilities (persons, dimensions).

    It is the regression of the ability terms on the covariates of the person's effects. For a
    person who missed a dimension, the terms are worked out as if they had not.
    """
    design = curves.observed.design
    values = curves.ability_shift[design.types.index]
    means: Floats = np.zeros((len(curves.mean), design.groupings[0].matrix.shape[1]))
    if _has_terms_by_dimension(model):
        means = on_dimensions(design, values)
        if (missed := np.flatnonzero(np.isnan(means).any(axis=1))).size:
            means[missed] = _on_every_dimension(model, data, effects, missed)
    return (means + np.outer(curves.mean, _common_shift(design)))[curves.observed.pattern]


def on_abilities(model: FittedModel, design: Design, columns: Floats) -> Floats:
    """Return (persons, abilities, k) what adding each of `columns` (rows, k) does to abilities."""
    own = columns[design.distinct_persons.example]
    if not model.roles.dimensions:
        return own[:, None]
    moves = own[:, None] * _common_shift(design)[:, None]
    for k in np.flatnonzero((columns != own[design.person]).any(axis=0)):
        moves[..., k] = np.nan_to_num(on_dimensions(design, columns[:, k]))
    return moves


def _common_shift(design: Design) -> Floats:
    """Return how much each of the persons' effects rises when all their predictors rise by one."""
    z = design.groupings[0].matrix
    kept, share = _spanning(z), np.zeros(z.shape[1])
    share[kept] = np.linalg.lstsq(z[:, kept], np.ones(len(z)))[0]
    # Rows that are all on one dimension, as new ones may be, say nothing of the others.
    if np.isin(z, (0, 1)).all() and (z.sum(axis=1) == 1).all():
        share[~z.any(axis=0)] = "Intercept" not in design.groupings[0].columns
    return share * np.allclose(z @ share, 1)


def on_dimensions(design: Design, values: Floats) -> Floats:
    """Regress values (rows,) on each person's covariates; NaN where their rows are too few."""
    by_type, n_persons = design.groupings[0].matrix, len(design.persons.index)
    kept = _spanning(by_type) | ~by_type.any(axis=0)
    z = by_type[:, kept][design.types.index].T
    products = np.array([[sum_by(design.person, a * b, n_persons) for a in z] for b in z]).T
    targets = np.array([sum_by(design.person, a * values, n_persons) for a in z]).T
    scale = np.einsum("pjj->pj", products).prod(axis=1)
    enough = np.linalg.det(products) > 1e-12 * scale
    means = np.zeros((n_persons, len(kept)))
    solved = np.linalg.solve(products[enough], targets[enough, :, None])
    means[np.ix_(enough, kept)] = solved[..., 0]
    means[~enough] = np.nan
    return means


def _spanning(z: Floats) -> Bools:
    """Keep columns from the left, so that a bifactor model's terms go to its general ability."""
    return independent_columns(z.T @ z)[0]


def _has_terms_by_dimension(model: FittedModel) -> bool:
    roles, formula = model.roles, model.recipe.formula
    labels = [
        v for t, own in model.recipe.terms.items() if roles.terms[t] == "ability" for v in own
    ]
    labels += [label for label in formula.offsets if roles.terms[label] == "ability"]
    for bar in formula.random:
        name = bar.name
        if name != roles.person and "ability" in roles.effects[name]:
            labels += [*bar.grouping, *(label for term in bar.terms for label in term)]
    by_dimension = any(formula.expressions[label].columns(roles.dimensions) for label in labels)
    return by_dimension or any(effect is not None for effect in model.extension.means.values())


def _on_every_dimension(
    model: FittedModel, data: ModelData, effects: Mapping[str, LevelEffects], persons: Ints
) -> Floats:
    """Return these persons' means from a copy of one of their rows for each occasion."""
    occasions, design = _occasions(model, data.frame), data.design
    example = design.distinct_persons.example[persons]
    rows = data.frame.iloc[example].drop(columns=occasions.columns).merge(occasions, how="cross")
    new = with_predictors(new_rows(model, rows, with_response=False).data)
    design, predictors, estimates = new.design, new.predictors, model.estimates
    assert predictors is not None
    values = predictors.shift.values(model.scale_values)[design.types.index]
    of_ability = {n: own for n, own in effects.items() if "ability" in model.roles.effects[n]}
    by_person = example_rows(design.person, len(persons))
    for (shift, *_), inside in shared_shifts(model, design, of_ability):
        # One that is the same on all of a person's rows is in their mean already.
        if inside and (shift != shift[by_person][design.person]).any():
            values = values + shift
    means = on_dimensions(design, values)
    # A treatment's effect on an occasion that none of the treated attended is unknown.
    never_met = estimates.null[:, np.count_nonzero(estimates.null, axis=0) == 1].any(axis=1)
    if (unknown := abs(predictors.shift.matrix) @ never_met).any():
        means[np.abs(on_dimensions(design, unknown[design.types.index])) > 1e-9] = np.nan
    return means[design.person[:: len(occasions)]]


def _occasions(model: FittedModel, frame: pd.DataFrame) -> pd.DataFrame:
    """Return values of the dimensions' columns that together meet every dimension."""
    names = list(model.roles.dimensions)
    occasions = frame[names].drop_duplicates().sort_values(names)
    for name in names:
        variables = model.recipe.variables.items()
        levels = next((v.levels for label, v in variables if label in (name, f"C({name})")), None)
        if levels is None and frame[name].nunique() == 1 and frame[name].dtype.kind in "iuf":
            levels = pd.Index([0, 1, frame[name].iloc[0]]).unique()
        if levels is not None and frame[name].nunique() < len(levels):
            others = occasions.drop(columns=name).drop_duplicates() if len(names) > 1 else None
            own = pd.DataFrame({name: levels})
            occasions = own if others is None else others.merge(own, how="cross")
    spread = np.linspace(0, len(occasions) - 1, min(len(occasions), _MOST_OCCASIONS))
    return occasions.iloc[spread.round().astype(int)]
