"""A fitted model seen item by item: difficulties, and the curves that item fit and plots use."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
from scipy import linalg, sparse

from eirm.arrays import Bools, Floats, Ints, Matrix
from eirm.errors import OptionError
from eirm.families import Family
from eirm.families.ordinal import category_counts
from eirm.formula.factors import Factor, as_factor, crossed
from eirm.inference.measurement import Measurement
from eirm.model.data import ModelData, repeats
from eirm.model.observed import Long, Wide
from eirm.model.sample import absent_steps, dense, step_rows, type_offsets
from eirm.numerics.codes import Distinct, constant_within, example_rows
from eirm.numerics.rank import independent_columns
from eirm.results.abilities import check_person_effect, of_persons, other_shifts
from eirm.results.fitted import FittedModel, LevelEffects
from eirm.results.new_rows import limits
from eirm.results.prediction import means

_MOST_GROUPS = 200


@dataclass(frozen=True, eq=False)
class _Items:
    """The easiness of each item in each group of persons who share their item curves.

    Attributes
    ----------
    group : (design rows,)
    example : (groups, items)
        A design row of each, or -1.
    easiness, present : (steps, groups, items)
        `present` marks the steps that an item has, in the groups that met it.
    location : (design persons,)
        What is left of the predictor: each person's expected ability.
    """

    items: pd.Index
    group: Factor
    example: Ints
    easiness: Floats
    present: Bools
    location: Floats


def difficulties(
    model: FittedModel, data: ModelData, effects: Mapping[str, LevelEffects]
) -> pd.DataFrame:
    """Return `difficulty` and `se` by item, and by group and step where those matter."""
    cells, design = _items(model, data, effects), data.design
    steps, groups, _ = cells.easiness.shape
    item, group, step = np.nonzero(cells.present.T)
    rows, value = cells.example[group, item], -cells.easiness[step, group, item]
    x = design.types.matrix[step_rows(design, steps)[step, rows]]
    variance = _variances(model, data, effects, x, rows)
    levels = {"item": cells.items[item], "group": cells.group.levels[group], "step": step + 1}
    shown = {"item": True, "group": groups > 1, "step": data.family.ordinal}
    table = pd.DataFrame({name: level for name, level in levels.items() if shown[name]})
    table = table.assign(
        difficulty=value, se=np.where(np.isfinite(value), np.sqrt(variance), np.nan)
    )
    table = table.set_index([name for name in levels if shown[name]])
    table.attrs["note"] = "Difficulty is minus easiness: the signs are opposite to those of params."
    return table


def _variances(
    model: FittedModel, data: ModelData, effects: Mapping[str, LevelEffects], x: Matrix, rows: Ints
) -> Floats:
    """Return the variance of the easiness of some design rows, whose fixed part is `x`.

    A random item effect adds its conditional variance. It also takes up an error in the fixed
    effects, all but the share k that its variance is of the prior's.
    """
    design, own, prior = data.design, np.zeros(len(rows)), np.zeros(len(rows))
    shifts = other_shifts(design, effects)
    for grouping in design.groupings[1:]:
        if of_persons(design, shifts[grouping.name]) is None:
            z = grouping.matrix[design.types.index[rows]]
            own += np.einsum(
                "ri,rij,rj->r", z, effects[grouping.name].covariances[grouping.index[rows]], z
            )
            prior += ((z @ model.variances[grouping.name].factor) ** 2).sum(axis=1)
    if prior.any():
        kept = np.divide(own, prior, out=np.ones_like(own), where=prior > 0)[:, None]
        typical = design.persons.matrix[design.persons.index].mean(axis=0)
        x = kept * dense(x) - (1 - kept) * typical
    return own + (x * (x @ model.estimates.covariance)).sum(axis=1)


def measurement(
    model: FittedModel, data: ModelData, effects: Mapping[str, LevelEffects]
) -> Measurement:
    """Return the curves of a model with one ability a person and one score an item."""
    check_person_effect(data)
    design, cells = data.design, _items(model, data, effects)
    persons = Distinct.of(design.person, len(design.persons.index))
    z = design.groupings[0].matrix[design.types.index]
    if data.family.counts or not constant_within(z, persons):
        raise OptionError("Item curves need scored items and one ability a person, as with (1|id).")
    pattern, present = data.observed.pattern, cells.present & (cells.easiness > -np.inf)
    own = np.where(present, cells.easiness, 0).sum(axis=0)
    return Measurement(
        persons=data.persons,
        items=cells.items,
        scores=_scores(data),
        max_scores=np.maximum(present.sum(axis=0).max(axis=0), 1),
        groups=cells.group.levels,
        group=cells.group.codes[persons.example][pattern],
        prior_mean=cells.location[pattern],
        prior_sd=np.linalg.norm(
            z[persons.example] @ model.variances[design.groupings[0].name].factor, axis=1
        )[pattern],
        weights=data.sampling.weights,
        difficulties=np.where(
            present.any(axis=0), -own / present.sum(axis=0).clip(1), -cells.easiness[0]
        ),
        n_item_params=_own_parameters(data, cells),
        probabilities=partial(_probabilities, data.family, cells.easiness),
        properties=_properties(data, persons),
    )


def _properties(data: ModelData, persons: Distinct) -> pd.DataFrame:
    """Return the person properties of a `Responses`, or the model's columns that are such."""
    if isinstance(data.observed, Wide) and data.source is not None:
        return data.source.person_properties
    frame, others = data.frame, {data.persons.name, *data.recipe.formula.left.names}
    own = [
        n for n in frame if n not in others and constant_within(pd.factorize(frame[n])[0], persons)
    ]
    return frame[own].iloc[persons.example]


def _probabilities(family: Family, easiness: Floats, abilities: Floats) -> Floats:
    reached = means(family, easiness[..., None] + abilities)
    return np.moveaxis(np.maximum(category_counts(reached, 1.0), 0), 0, 2)


def _items(model: FittedModel, data: ModelData, effects: Mapping[str, LevelEffects]) -> _Items:
    design, estimates = data.design, model.estimates
    item, steps = data.item, data.observed.steps
    if data.recipe.person is not None and not data.has_persons:
        raise OptionError("Difficulties need the persons in the model. Add them, as in (1|id).")
    if item is None:
        raise OptionError(
            "The model does not tell which rows are one item. Call that column 'item'."
        )
    by_type = design.types.matrix @ estimates.values + type_offsets(design)
    easiness = by_type[step_rows(design, steps)]
    location = (design.persons.matrix @ estimates.values + design.persons.offset)[
        design.persons.index
    ]
    for shift in other_shifts(design, effects).values():
        own = of_persons(design, shift)
        easiness, location = (
            (easiness + shift, location) if own is None else (easiness, location + own)
        )
    easiness = easiness + limits(estimates, design, steps)
    group = _groups(data, easiness, item)
    key = group.codes.astype(np.intp) * len(item.levels) + item.codes
    example = example_rows(key, len(group.levels) * len(item.levels))
    table = np.where(example >= 0, easiness[:, example], np.nan)
    shape = len(group.levels), len(item.levels)
    present = (example >= 0) & ~absent_steps(design)[step_rows(design, steps)[:, example]]
    table, present = table.reshape(steps, *shape), present.reshape(steps, *shape)
    return _Items(item.levels, group, example.reshape(shape), table, present, location)


def _groups(data: ModelData, easiness: Floats, item: Factor) -> Factor:
    """Return the fewest person properties, crossed, that with the item decide the easiness."""
    design = data.design
    persons = Distinct.of(design.person, len(design.persons.index))

    def decides(factors: list[Factor]) -> bool:
        cells = crossed([item, *factors], ":")
        example = example_rows(cells.codes, len(cells.levels))[cells.codes]
        return np.allclose(easiness[:, example], easiness, rtol=0, atol=1e-9, equal_nan=True)

    if decides([]):
        return Factor(np.zeros(len(item.codes), dtype=int), pd.Index(["all"]))
    factors = [as_factor(data.frame[name]) for name in data.frame if name != data.recipe.person]
    factors = [
        f for f in factors if len(f.levels) <= _MOST_GROUPS and constant_within(f.codes, persons)
    ]
    if not factors or not decides(factors):
        raise OptionError(
            "The items have no single difficulty in this model: their easiness depends on more "
            "than the item and the person's group. Read it from params, or from predict()."
        )
    for factor in list(factors):
        others = [f for f in factors if f is not factor]
        factors = others if decides(others) else factors
    return crossed(factors, ":")


def _scores(data: ModelData) -> Ints:
    observed, item = data.observed, data.item
    assert item is not None
    if not isinstance(observed, Long):
        every = len(item.levels) == observed.scores.shape[1]
        return observed.scores if every else observed.scores[:, np.unique(observed.item)]
    if observed.trials is not None or repeats(data.design.person, item).size:
        raise OptionError("Item curves need one response for each person and item.")
    scores = np.full((observed.n_persons, len(item.levels)), -1, dtype=np.int8)
    scores[data.design.person, item.codes] = observed.response
    return scores


def _own_parameters(data: ModelData, cells: _Items) -> Ints:
    """Count each item's share of the coefficients: its rows' leverage among all items' rows."""
    design, steps = data.design, data.observed.steps
    step, group, item = np.nonzero(np.isfinite(cells.easiness) & cells.present)
    rows = replace(design.types, index=design.types.index[cells.example[group, item]])
    at = step_rows(replace(design, types=rows), steps)[step, np.arange(len(step))]
    own = design.persons.matrix[design.persons.index[design.person[cells.example[group, item]]]]
    x = sparse.csr_array(design.types.matrix[at] + own * (len(cells.group.levels) > 1))
    x = x[:, independent_columns(dense(x.T @ x))[0]]
    leverage = (x * (x @ linalg.inv(dense(x.T @ x)))).sum(axis=1)
    return np.floor(np.bincount(item, leverage, len(cells.items)) + 1e-6).astype(int)
