"""A fitted model seen item by item: difficulties, and the curves that item fit and plots use."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
from scipy import linalg, sparse

from eirm.arrays import Floats, Ints
from eirm.errors import OptionError
from eirm.estimation.fit import Fit
from eirm.families import ABSENT, Family
from eirm.families.ordinal import category_counts
from eirm.formula.factors import Factor, as_factor, crossed
from eirm.inference.measurement import Measurement
from eirm.model.data import ModelData, repeats
from eirm.model.observed import Long, Wide
from eirm.model.sample import Matrix, dense, step_rows
from eirm.numerics.codes import Distinct, constant_within, example_rows
from eirm.numerics.rank import independent_columns
from eirm.results.abilities import check_person_effect, of_persons, other_shifts
from eirm.results.new_rows import limits
from eirm.results.prediction import means
from eirm.results.random_effects import Effects

_MOST_GROUPS = 200


@dataclass(frozen=True, eq=False)
class _Items:
    """The easiness of each item in each group of persons who share their item curves.

    Attributes
    ----------
    group : (design rows,)
    example : (groups, items)
        A design row of each, or -1.
    easiness : (steps, groups, items)
    location : (design persons,)
        What is left of the predictor: each person's expected ability.
    """

    items: pd.Index
    group: Factor
    example: Ints
    easiness: Floats
    location: Floats


def difficulties(fit: Fit, modes: list[Effects]) -> pd.DataFrame:
    """Return `difficulty` and `se` by item, and by group and step where those matter."""
    found, design = _items(fit, modes), fit.data.design
    steps, groups, _ = found.easiness.shape
    given = (found.example >= 0) & ((found.easiness > ABSENT / 2) | ~np.isfinite(found.easiness))
    item, group, step = np.nonzero(given.T)
    rows, value = found.example[group, item], -found.easiness[step, group, item]
    x = design.types.matrix[step_rows(design, steps)[step, rows]]
    variance = _variances(fit, modes, x, rows)
    levels = {"item": found.items[item], "group": found.group.levels[group], "step": step + 1}
    shown = {"item": True, "group": groups > 1, "step": fit.data.family.ordinal}
    table = pd.DataFrame({name: level for name, level in levels.items() if shown[name]})
    table = table.assign(
        difficulty=value, se=np.where(np.isfinite(value), np.sqrt(variance), np.nan)
    )
    table = table.set_index([name for name in levels if shown[name]])
    table.attrs["note"] = "Difficulty is minus easiness: the signs are opposite to those of params."
    return table


def _variances(fit: Fit, modes: list[Effects], x: Matrix, rows: Ints) -> Floats:
    """Return the variance of the easiness of some design rows, whose fixed part is `x`.

    A random item effect adds its conditional variance. It also takes up an error in the fixed
    effects, all but the share k that its variance is of the prior's.
    """
    design, own, prior = fit.data.design, np.zeros(len(rows)), np.zeros(len(rows))
    for k, shift in enumerate(other_shifts(fit, design, modes) if modes else (), start=1):
        if of_persons(design, shift) is None:
            grouping = design.groupings[k]
            z = grouping.matrix[design.types.index[rows]]
            own += np.einsum("ri,rij,rj->r", z, modes[k].covariances[grouping.index[rows]], z)
            prior += ((z @ fit.factors()[k]) ** 2).sum(axis=1)
    if prior.any():
        kept = np.divide(own, prior, out=np.ones_like(own), where=prior > 0)[:, None]
        typical = design.persons.matrix[design.persons.index].mean(axis=0)
        x = kept * dense(x) - (1 - kept) * typical
    return own + (x * (x @ fit.estimates.covariance)).sum(axis=1)


def measurement(fit: Fit, modes: list[Effects]) -> Measurement:
    """Return the curves of a model with one ability a person and one score an item."""
    check_person_effect(fit)
    data, design, found = fit.data, fit.data.design, _items(fit, modes)
    persons = Distinct.of(design.person, len(design.persons.index))
    z = design.groupings[0].matrix[design.types.index]
    if data.family.name == "poisson" or not constant_within(z, persons):
        raise OptionError("Item curves need scored items and one ability a person, as with (1|id).")
    template, present = data.observed.template, found.easiness > ABSENT / 2
    own = np.where(present, found.easiness, 0).sum(axis=0)
    return Measurement(
        persons=data.persons,
        items=found.items,
        scores=_scores(data),
        max_scores=np.maximum(present.sum(axis=0).max(axis=0), 1),
        groups=found.group.levels,
        group=found.group.codes[persons.example][template],
        prior_mean=found.location[template],
        prior_sd=np.linalg.norm(z[persons.example] @ fit.factors()[0], axis=1)[template],
        weights=data.weights,
        difficulties=np.where(
            present.any(axis=0), -own / present.sum(axis=0).clip(1), -found.easiness[0]
        ),
        n_item_params=_own_parameters(fit, found),
        probabilities=partial(_probabilities, data.family, found.easiness),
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


def _items(fit: Fit, modes: list[Effects]) -> _Items:
    data, design, estimates = fit.data, fit.data.design, fit.estimates
    item, steps = data.item, data.observed.steps
    if data.recipe.person is not None and not data.has_persons:
        raise OptionError("Difficulties need the persons in the model. Add them, as in (1|id).")
    if item is None:
        raise OptionError(
            "The model does not tell which rows are one item. Call that column 'item'."
        )
    by_type = design.types.matrix @ estimates.values + design.types.offset
    easiness = by_type[step_rows(design, steps)]
    location = (design.persons.matrix @ estimates.values + design.persons.offset)[
        design.persons.index
    ]
    for shift in other_shifts(fit, design, modes) if modes else ():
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
    return _Items(
        item.levels, group, example.reshape(shape), table.reshape(steps, *shape), location
    )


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


def _own_parameters(fit: Fit, found: _Items) -> Ints:
    """Count each item's share of the coefficients: its rows' leverage among all items' rows."""
    design, steps = fit.data.design, fit.data.observed.steps
    step, group, item = np.nonzero(np.isfinite(found.easiness) & (found.easiness > ABSENT / 2))
    rows = replace(design.types, index=design.types.index[found.example[group, item]])
    at = step_rows(replace(design, types=rows), steps)[step, np.arange(len(step))]
    own = design.persons.matrix[design.persons.index[design.person[found.example[group, item]]]]
    x = sparse.csr_array(design.types.matrix[at] + own * (len(found.group.levels) > 1))
    x = x[:, independent_columns(dense(x.T @ x))[0]]
    leverage = (x * (x @ linalg.inv(dense(x.T @ x)))).sum(axis=1)
    return np.floor(np.bincount(item, leverage, len(found.items)) + 1e-6).astype(int)
