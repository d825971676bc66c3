"""A fitted model seen item by item: difficulties, and the curves that item fit and plots use."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

import numpy as np
import pandas as pd
from scipy import linalg, sparse

from eirm.arrays import Bools, Floats, Ints, Matrix, sum_by
from eirm.errors import OptionError
from eirm.families import Family
from eirm.formula.factors import Factor, as_factor, crossed
from eirm.inference.measurement import Measurement
from eirm.model.data import ModelData, repeats
from eirm.model.observed import Long, Wide
from eirm.model.sample import absent_steps, dense, step_rows, type_offsets
from eirm.numerics.codes import Distinct, constant_within, example_rows
from eirm.numerics.rank import independent_columns
from eirm.results.fitted import FittedModel, LevelEffects
from eirm.results.new_rows import limits
from eirm.results.scoring.abilities import check_person_effect, of_persons, other_shifts
from eirm.results.scoring.curves import TypeCurves, category_probabilities
from eirm.results.scoring.posteriors import single_prior

_MOST_GROUPS = 200
#: The number of bands into which continuous moderators are cut, all together.
_BANDS = 10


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
    slope, guessing, kind : (groups, items)
        `kind` is a position in `families`.
    types : (groups * items, row types) or None
        With named predictors, the weight of each of the design's row types in each curve.
    """

    items: pd.Index
    group: Factor
    example: Ints
    easiness: Floats
    present: Bools
    location: Floats
    slope: Floats
    guessing: Floats
    families: tuple[Family, ...]
    kind: Ints
    types: sparse.csr_array | None = None

    @property
    def difficulty(self) -> Floats:
        """(steps, groups, items): the ability at which each step's predictor is zero."""
        slope = np.where(np.isinf(self.easiness), 1.0, self.slope)
        return -self.easiness / np.where(slope == 0, np.nan, slope)


def difficulties(
    model: FittedModel, data: ModelData, effects: Mapping[str, LevelEffects]
) -> pd.DataFrame:
    """Return `difficulty` and `se` by item, and by group and step where those matter."""
    cells, design = _items(model, data, effects), data.design
    steps, groups, _ = cells.easiness.shape
    item, group, step = np.nonzero(cells.present.T)
    rows, value = cells.example[group, item], cells.difficulty[step, group, item]
    if cells.types is None:
        x = design.types.matrix[step_rows(design, steps)[step, rows]]
        variance = _variances(model, data, effects, x, rows)
    else:
        x = _difficulty_derivatives(model, data, cells, step, group * len(cells.items) + item)
        variance = (x * (x @ model.estimates.covariance)).sum(axis=1)
    levels = {"item": cells.items[item], "group": cells.group.levels[group], "step": step + 1}
    shown = {"item": True, "group": groups > 1, "step": data.family.ordinal}
    table = pd.DataFrame({name: level for name, level in levels.items() if shown[name]})
    table = table.assign(
        difficulty=value, se=np.where(np.isfinite(value), np.sqrt(variance), np.nan)
    )
    table = table.set_index([name for name in levels if shown[name]])
    table.attrs["note"] = "Difficulty is minus easiness: the signs are opposite to those of params."
    if data.spec.discrimination is not None:
        table.attrs["note"] = "Difficulty is minus easiness over discrimination."
    return table


def item_table(
    model: FittedModel, data: ModelData, effects: Mapping[str, LevelEffects]
) -> pd.DataFrame:
    """Return the items' curves with the columns of an item table of `fit_irt`."""
    measurement(model, data, effects)  # refuses a model without one ability and scored items
    cells, family = _items(model, data, effects), data.family
    if len(cells.group.levels) > 1 or family.link != "logit":
        raise OptionError(
            "To serve as a bank here, a fit needs the logit link and items that all persons share."
        )
    b = np.where(cells.present, cells.difficulty, np.nan)[:, 0]
    table = pd.DataFrame(b.T, cells.items, [f"b{step + 1}" for step in range(len(b))])
    table = table.assign(slope=cells.slope[0], c=cells.guessing[0])
    if scale := model.scale:
        rows = scale.recode[scale.items.get_indexer(cells.items).clip(0)]
        table["scores"] = [" ".join(map(str, np.flatnonzero(row >= 0))) for row in rows]
        table["model"] = "grm" if family.ordered_predictors else "gpcm"
    return table


def _difficulty_derivatives(
    model: FittedModel, data: ModelData, cells: _Items, step: Ints, cell: Ints
) -> sparse.csr_array:
    """Differentiate easiness / discrimination + shift, which is minus the difficulty."""
    predictors, values = data.predictors, model.estimates.values
    assert predictors is not None
    assert cells.types is not None
    steps, n_cells = len(cells.easiness), cells.types.shape[0]
    weights = sparse.csr_array(sparse.block_diag([cells.types] * steps))[step * n_cells + cell]
    slope = cells.slope.ravel()[cell]
    inverse = np.divide(1, slope, out=np.zeros_like(slope), where=slope != 0)[:, None]
    easiness = (weights @ predictors.easiness.values(values))[:, None]
    in_slope = cells.types[cell] @ predictors.discrimination.matrix
    x = (weights @ predictors.easiness.matrix) * inverse - in_slope * (easiness * inverse**2)
    return sparse.csr_array(x if model.shift_is_ability else x + weights @ predictors.shift.matrix)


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
    own = np.where(present, cells.difficulty, 0).sum(axis=0)
    component = model.variances[design.groupings[0].name]
    mean, sd = cells.location, np.linalg.norm(z[persons.example] @ component.factor, axis=1)
    if data.predictors is not None:
        prior = single_prior(TypeCurves.of(model, data, other_shifts(design, effects)), component)
        if prior is None:
            raise OptionError("Item curves need one ability a person, as with (1|id).")
        mean, sd = prior
    return Measurement(
        persons=data.persons,
        items=cells.items,
        scores=_scores(data),
        max_scores=np.maximum(present.sum(axis=0).max(axis=0), 1),
        groups=cells.group.levels,
        group=cells.group.codes[persons.example][pattern],
        prior_mean=mean[pattern],
        prior_sd=sd[pattern],
        weights=data.sampling.weights,
        difficulties=np.where(
            present.any(axis=0), own / present.sum(axis=0).clip(1), cells.difficulty[0]
        ),
        n_item_params=_own_parameters(model, data, cells),
        probabilities=partial(
            category_probabilities,
            cells.families,
            cells.kind,
            cells.easiness,
            cells.slope,
            cells.guessing,
        ),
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


def _items(model: FittedModel, data: ModelData, effects: Mapping[str, LevelEffects]) -> _Items:
    design, estimates = data.design, model.estimates
    item, steps = data.item, data.observed.steps
    if data.recipe.person is not None and not data.has_persons:
        raise OptionError("Difficulties need the persons in the model. Add them, as in (1|id).")
    if item is None:
        raise OptionError(
            "The model does not tell which rows are one item. Name that column with item=."
        )
    if data.predictors is not None:
        return _items_with_predictors(model, data, effects, item)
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
    curves = np.ones(shape), np.zeros(shape), (data.family,), np.zeros(shape, dtype=int)
    return _Items(item.levels, group, example.reshape(shape), table, present, location, *curves)


def _items_with_predictors(
    model: FittedModel, data: ModelData, effects: Mapping[str, LevelEffects], item: Factor
) -> _Items:
    """Along a continuous moderator, a group is a band of it, with the curves at its mean."""
    curves = TypeCurves.of(model, data, other_shifts(data.design, effects))
    row_type, steps = curves.observed.design.types.index, len(curves.intercept)
    easiness = curves.intercept - curves.slope * curves.ability_shift
    values = np.vstack([easiness, curves.slope, curves.guessing])
    group = _groups(data, values[:, row_type], item, _moderators(data))
    shape = len(group.levels), len(item.levels)
    key = group.codes.astype(np.intp) * len(item.levels) + item.codes
    counts = np.bincount(data.observed.pattern)[data.design.person]
    shares = counts / sum_by(key, counts)[key]
    weights, sources = (
        sparse.csr_array((shares, (key, types)), (shape[0] * shape[1], size))
        for types, size in (
            (row_type, len(curves.slope)),
            (curves.source[row_type], curves.source.max() + 1),
        )
    )
    example = example_rows(key, shape[0] * shape[1])
    table = np.where(example >= 0, (weights @ values.T).T, np.nan).reshape(-1, *shape)
    absent = absent_steps(data.design)[step_rows(data.design, steps)[:, example]]
    return _Items(
        items=item.levels,
        group=group,
        example=example.reshape(shape),
        easiness=table[:steps],
        present=((example >= 0) & ~absent).reshape(steps, *shape),
        location=curves.mean,
        slope=table[-2],
        guessing=table[-1],
        families=curves.families,
        kind=curves.kind[row_type[example]].reshape(shape),
        types=sources,
    )


def _moderators(data: ModelData) -> list[str]:
    """Return the numeric person properties that stand in an item term or a discrimination."""
    recipes = [own for name, own in data.extension.recipes.items() if name != "spread"]
    names = [name for recipe in recipes for name in recipe.predictor_columns]
    for term, labels in data.recipe.terms.items():
        if data.roles.terms[term] == "item":
            names += [name for label in labels for name in data.recipe.variables[label].columns]
    numeric = (
        n for n in dict.fromkeys(names) if n in data.frame and data.frame[n].dtype.kind in "iuf"
    )
    persons = Distinct.of(data.design.person, len(data.design.persons.index))
    return [name for name in numeric if constant_within(data.frame[name].to_numpy(), persons)]


def _bands(data: ModelData, name: str, count: int) -> Factor:
    """Cut a person property into bands of about equally many persons."""
    design = data.design
    own = data.frame[name].to_numpy()[example_rows(design.person, len(design.persons.index))]
    edges = np.unique(np.quantile(own[data.observed.pattern], np.linspace(0, 1, count + 1)))
    labels = [f"{name} {low:.4g} to {high:.4g}" for low, high in pairwise(edges)]
    return Factor(np.searchsorted(edges[1:-1], own)[design.person], pd.Index(labels))


def _groups(
    data: ModelData, easiness: Floats, item: Factor, moderators: Sequence[str] = ()
) -> Factor:
    """Return the fewest person properties, crossed, that with the item decide the easiness."""
    design = data.design
    persons = Distinct.of(design.person, len(design.persons.index))

    def decides(factors: list[Factor]) -> bool:
        cells = crossed([item, *factors], ":")
        example = example_rows(cells.codes, len(cells.levels))[cells.codes]
        return np.allclose(easiness[:, example], easiness, rtol=0, atol=1e-9, equal_nan=True)

    if decides([]):
        return Factor(np.zeros(len(item.codes), dtype=int), pd.Index(["all"]))
    named = {name: as_factor(data.frame[name]) for name in data.frame if name != data.recipe.person}
    continuous = [name for name in moderators if len(named[name].levels) > _BANDS]
    factors = [
        f
        for name, f in named.items()
        if name in continuous
        or (len(f.levels) <= _MOST_GROUPS and constant_within(f.codes, persons))
    ]
    if not factors or not decides(factors):
        raise OptionError(
            "The items have no single difficulty in this model: their easiness depends on more "
            "than the item and the person's group. Read it from params, or from predict()."
        )
    for factor in list(factors):
        others = [f for f in factors if f is not factor]
        factors = others if decides(others) else factors
    if continuous:
        count = max(2, round(_BANDS ** (1 / len(continuous))))
        factors = [f for f in factors if not any(f is named[name] for name in continuous)]
        factors += [_bands(data, name, count) for name in continuous]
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


def _own_parameters(model: FittedModel, data: ModelData, cells: _Items) -> Ints:
    """Count each item's share of the coefficients: its rows' leverage among all items' rows."""
    design, steps = data.design, data.observed.steps
    step, group, item = np.nonzero(np.isfinite(cells.easiness) & cells.present)
    rows = replace(design.types, index=design.types.index[cells.example[group, item]])
    at = step_rows(replace(design, types=rows), steps)[step, np.arange(len(step))]
    own = design.persons.matrix[design.persons.index[design.person[cells.example[group, item]]]]
    x = sparse.csr_array(design.types.matrix[at] + own * (len(cells.group.levels) > 1))
    if (predictors := data.predictors) is not None:
        first = step == 0
        for predictor in filter(None, (predictors.discrimination, predictors.guessing)):
            x = sparse.csr_array(sparse.vstack([x, predictor.matrix[rows.index[first]]]))
            item = np.concatenate([item, item[: len(first)][first]])
    x = x[:, ~model.is_held]
    x = x[:, independent_columns(dense(x.T @ x))[0]]
    if not x.shape[1]:
        return np.zeros(len(cells.items), dtype=int)
    leverage = (x * (x @ linalg.inv(dense(x.T @ x)))).sum(axis=1)
    return np.floor(np.bincount(item, leverage, len(cells.items)) + 1e-6).astype(int)
