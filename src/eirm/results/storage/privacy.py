"""Take out of a model, before it is saved, all from which something of one person could be read.

A level of a factor that only one person has is a name for that person, and its coefficient or
effect is that person's. Random effects of such levels can be left out. Coefficients cannot, so a
model with one is refused.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from eirm.arrays import Ints, sum_by
from eirm.errors import DataError, PersonalMessage, listing, warn
from eirm.formula import Grouping
from eirm.formula.calculations.values import State
from eirm.formula.factors import Factor, as_factor, positions
from eirm.model.data import ModelData, repeats
from eirm.model.observed import Long
from eirm.results.fitted import FittedModel, LevelEffects
from eirm.results.margins.grid import ReferenceGrid, predictor_variables
from eirm.results.scoring.item_grid import ItemGrid
from eirm.results.storage.sample import SampleSummary

#: A factor whose levels hold fewer on average may be persons who were measured several times.
_FEWEST_IN_A_SCHOOL = 10
#: A table of counts has one row in each cell too, but fewer levels than this.
_FEWEST_PERSONS = 20


def without_persons(
    model: FittedModel, sample: SampleSummary, data: ModelData
) -> tuple[FittedModel, SampleSummary]:
    """Return what may be saved of a model that was fitted to `data`."""
    if model.spec.preset is not None:
        assert sample.group_sizes is not None
        _refuse_lone_levels("the groups", model.spec.preset.groups[sample.group_sizes == 1])
    else:
        _check_predictors(model, data)
        _check_groupings(model, data)
    shared, notes = {}, [_anonymous(note) for note in sample.notes]
    for grouping in data.design.groupings:
        if grouping.name not in model.shared_effects:
            continue
        _check_is_not_persons(model, data, grouping)
        effects = model.shared_effects[grouping.name]
        lone = positions(effects.levels, _lone_levels(model, data, grouping)) >= 0
        if lone.all():
            continue
        kept = effects.levels[~lone], effects.values[~lone], effects.covariances[~lone]
        shared[grouping.name] = LevelEffects(*kept)
        if lone.any():
            notes.append(
                f"{lone.sum():,} levels of {grouping.name!r} have one person each, so their "
                "effects are not saved, and the saved model takes them for new levels."
            )
            warn(notes[-1])
    model = replace(model, shared_effects=shared)
    n_persons = sample.statistics.n_persons or sample.statistics.nobs
    return model, replace(
        sample,
        spaces=sample.spaces and sample.spaces.shortened(n_persons // 4),
        reference_grid=sample.reference_grid and _with_round_ranges(sample.reference_grid),
        item_grid=sample.item_grid and _impersonal_grid(sample.item_grid, data),
        notes=tuple(notes),
        warnings=tuple(map(_anonymous, sample.warnings)),
    )


def _anonymous(message: str) -> str:
    return message.anonymous if isinstance(message, PersonalMessage) else message


def _with_round_ranges(grid: ReferenceGrid) -> ReferenceGrid:
    """Round the range over which a covariate is plotted, since a quantile is someone's value."""
    covariates = grid.covariates.copy()
    for name in covariates:
        mean, low, high = covariates.loc[["mean", "low", "high"], name]
        ends = [mean, mean]
        if high > low:
            unit = 10 ** (np.floor(np.log10(high - low)) - 1)
            ends = [np.ceil(low / unit) * unit, np.floor(high / unit) * unit]
        covariates.loc[["low", "high"], name] = ends
    return replace(grid, covariates=covariates)


def _impersonal_grid(grid: ItemGrid, data: ModelData) -> ItemGrid | None:
    """Return the items' grid, unless it has a row for each person's value of some column."""
    cells = grid.grid.blocks[0]
    for name in (*grid.groups, *grid.conditions):
        factor = as_factor(data.frame[name])
        counts = _persons_in_levels(data, factor)
        is_banded = cells[name].nunique() < data.frame[name].nunique()
        if not is_banded and counts is not None and _tell_apart(counts):
            return None
    return replace(grid, grid=_with_round_ranges(grid.grid))


def _tell_apart(counts: Ints) -> bool:
    """Tell whether most levels have one person."""
    return bool((counts == 1).sum() > (counts > 1).sum())


def _persons_in_levels(data: ModelData, factor: Factor) -> Ints | None:
    """Count the persons who have each level, if the rows tell who they are."""
    if data.has_persons:
        person, sizes = data.design.person, np.bincount(data.observed.pattern)
    elif data.person is not None and len(data.person.codes):
        person, sizes = data.person.codes, np.ones(len(data.person.levels), dtype=int)
    else:
        return None
    pairs = pd.unique(factor.codes.astype(np.int64) * len(sizes) + person)
    level, person = np.divmod(pairs, len(sizes))
    return sum_by(level, sizes[person], len(factor.levels)).astype(int)


def _check_predictors(model: FittedModel, data: ModelData) -> None:
    """Refuse a predictor whose stored labels would tell persons apart."""
    recipes = model.recipe, *model.extension.recipes.values()
    states = {label: state for recipe in recipes for label, state in recipe.state.items()}
    for label, variable in predictor_variables(model.recipe, model.extension).items():
        stored = *_stored_labels(states[label]), variable.levels
        sizes = [len(own) for own in stored if own is not None]
        for name in variable.columns:
            if name not in data.frame or name == data.item_column:
                continue
            column = data.frame[name]
            is_numeric = pd.api.types.is_numeric_dtype(column)
            if is_numeric and max(sizes, default=0) < column.nunique():
                continue  # a covariate, or bands of one
            if model.roles.levels.get(name) == "item" and data.has_persons:
                continue
            factor = as_factor(column)
            counts = _persons_in_levels(data, factor)
            if counts is None:
                _check_unknown_persons(data, name, factor)
            elif _tell_apart(counts):
                raise DataError(
                    f"The levels of {name!r} tell the persons apart, and a saved model holds no "
                    f"person. Use {name!r} only as a grouping factor, as in (1|{name})."
                )
            elif sizes:
                _refuse_lone_levels(repr(name), factor.levels[counts == 1])


def _check_groupings(model: FittedModel, data: ModelData) -> None:
    """Refuse a grouping factor whose calculation keeps some of the persons' ids."""
    formula = model.recipe.formula
    for label in formula.grouping_variables:
        if not any(map(len, _stored_labels(model.recipe.state[label]))):
            continue
        for name in formula.expressions[label].columns(data.frame.columns):
            counts = _persons_in_levels(data, as_factor(data.frame[name]))
            if counts is not None and _tell_apart(counts):
                raise DataError(
                    f"{label} keeps levels of {name!r}, which tell the persons apart, and a saved "
                    f"model holds no person. Use {name!r} as it is, as in (1|{name})."
                )


def _stored_labels(state: State) -> list[pd.Index]:
    """Return the labels that the calls in one variable took from the fitted rows."""
    stored = (value for call in state.values() for value in call.values())
    return [value for value in stored if isinstance(value, pd.Index)]


def _refuse_lone_levels(where: str, levels: pd.Index) -> None:
    if len(levels):
        raise DataError(
            f"In {where}, only one person has {listing(levels)}, so the estimates would tell how "
            "that person answered, and a saved model holds no person. Merge such a level with "
            "another or leave its person out, and fit again."
        )


def _check_unknown_persons(data: ModelData, name: str, factor: Factor) -> None:
    """In a model that knows no persons, take a factor for them if it meets each item once."""
    observed = data.observed
    is_table = isinstance(observed, Long) and observed.trials is not None
    if (is_table or data.family.counts) and len(factor.levels) < _FEWEST_PERSONS:
        return
    others = (as_factor(data.frame[other]) for other in data.frame if other != name)
    # Any column with as many values as rows would do as the items, so those do not count.
    items = [own for own in others if 2 * len(own.levels) <= len(factor.codes)]
    items.append(Factor(np.zeros(len(factor.codes), dtype=int), pd.Index([0])))
    if name.casefold() in ("id", "person") or any(
        not repeats(factor.codes, item).size for item in items
    ):
        raise DataError(
            f"The levels of {name!r} may be the persons, whom a saved model must not hold. If "
            f"they are, write (1|{name}). If not, name the persons' column with person=."
        )


def _lone_levels(model: FittedModel, data: ModelData, grouping: Grouping) -> pd.Index:
    """Return the levels whose effect is part of one person's ability or responses."""
    counts = _persons_in_levels(data, Factor(grouping.index, grouping.levels))
    if counts is None or "item" in model.roles.effects[grouping.name]:
        return grouping.levels[:0]
    return grouping.levels[counts == 1]


def _check_is_not_persons(model: FittedModel, data: ModelData, grouping: Grouping) -> None:
    """Ask whether ``(1|a) + (1|a:b)`` has persons in schools, or occasions in persons."""
    groupings, person = model.recipe.formula.groupings, str(model.recipe.person)
    if model.spec.person is not None or not data.has_persons or person not in groupings:
        return
    own = set(groupings[person]) - set(groupings[grouping.name])
    if len(own) == len(groupings[person]) or {label.casefold() for label in own} & {"id", "person"}:
        return
    if data.observed.n_persons < _FEWEST_IN_A_SCHOOL * len(grouping.levels):
        raise DataError(
            f"The persons were taken to be {person!r}, but may be {grouping.name!r}, whose effects "
            f"must then not be saved. Fit again with person={grouping.name!r} or person={person!r}."
        )
