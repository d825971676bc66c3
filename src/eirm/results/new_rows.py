"""Code new rows as the fitted ones were, and put the fitted coefficients into them."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from eirm.arrays import Bools, Floats, Ints
from eirm.formula import Design, Recipe, complete_rows, read_response
from eirm.formula.factors import as_factor, crossed, positions
from eirm.formula.predictors import clean_predictors
from eirm.inference.estimates import Estimates
from eirm.model.data import ModelData
from eirm.model.extended.recipes import extend
from eirm.model.long_input import response_kind
from eirm.model.observed import Long
from eirm.model.presets import binding as presets
from eirm.model.sample import absent_steps, person_rows, step_rows, times
from eirm.model.wide_input import melt
from eirm.numerics.codes import example_rows
from eirm.numerics.hashing import generic_values
from eirm.responses import ResponseCoding, Responses, as_pandas
from eirm.responses.sampling import SamplingDesign
from eirm.results.fitted import FittedModel


@dataclass(frozen=True, eq=False)
class NewRows:
    """Rows that were not fitted: the complete ones as `data`, and all the labels given."""

    data: ModelData
    kept: Bools | Ints | slice
    index: pd.Index


def new_rows(
    model: FittedModel, given: object, with_response: bool, recipe: Recipe | None = None
) -> NewRows:
    """Code a frame or a `Responses` as the fitted rows were, or by a part of their `recipe`."""
    recipe, scale, coding = recipe or model.recipe, model.scale, model.coding
    if model.spec.preset is not None:
        return _for_preset(model, given, with_response, recipe)
    if isinstance(given, Responses):
        left = recipe.formula.left.columns(given.columns)
        if with_response and "response" in map(given.role, left):
            given, coding = given.with_coding(coding), ResponseCoding()
    frame = long_frame(model, given, recipe)
    extra = [model.item_column] if scale and model.item_column in frame.columns else []
    named = model.extension.columns
    if with_response:
        person = [recipe.person] if recipe.person not in recipe.formula.grouping_names else []
        rows, dropped = complete_rows(recipe.formula, frame, [*extra, *person, *named])
    else:
        rows, dropped = recipe.complete_rows(frame, [*extra, *named])
    design, item = recipe.design(rows, split_by=extra), np.zeros(len(rows), dtype=int)
    if scale:
        # An item that the fit did not see gets the longest scale.
        item += scale.steps.argmax()
        if extra:
            given_item = as_factor(rows[extra[0]])
            known = positions(given_item.levels, scale.items)[given_item.codes]
            item = np.where(known < 0, item, known)
        design = scale.restrict(design, item)
    observed = Long(design, np.zeros(len(rows), int), None, model.steps, bool(scale))
    if with_response:
        response = read_response(recipe.formula, rows, response_kind(model.family), coding)
        values = scale.modelled(response.values, item) if scale else response.values
        observed = replace(observed, response=values, trials=response.trials)
    sampling = SamplingDesign.simple(observed.n_persons)
    new = ModelData(model.spec, recipe, observed, sampling, rows, None, scale, roles=model.roles)
    new = extend(new, model.extension)
    return NewRows(new, slice(None) if dropped.kept is None else dropped.kept, frame.index)


def for_every_person(
    table: pd.DataFrame, model: FittedModel, given: object, rows: NewRows
) -> pd.DataFrame:
    """Give the persons who have no complete row an empty row in a `table` of the others."""
    if model.spec.preset is not None:  # a person needs no response there
        return table
    if isinstance(given, Responses) and given.role(table.index.name) == "person":
        return with_empty_rows(table, given.persons, positions(table.index, given.persons))
    if isinstance(rows.kept, slice):
        return table
    frame = long_frame(model, given, model.recipe)
    return with_empty_rows(table, *_given_persons(model.recipe, frame, rows))


def with_empty_rows(table: pd.DataFrame, persons: pd.Index, place: Ints) -> pd.DataFrame:
    """Return a row for each of `persons`, given the `place` of the table's own among them."""
    if len(persons) <= len(table) or (place < 0).any():
        return table
    whole = table.set_axis(place).reindex(range(len(persons)))
    whole.index = persons.rename(table.index.name)
    n_lacking = len(persons) - len(table) + table.attrs.get("not_scored", 0)
    whole.attrs = {**table.attrs, "not_scored": n_lacking}
    return whole


def _given_persons(recipe: Recipe, frame: pd.DataFrame, rows: NewRows) -> tuple[pd.Index, Ints]:
    """Return all the persons with an id, and the position of each one who has complete rows."""
    formula, person = recipe.formula, str(recipe.person)
    names = [person]
    if person in formula.groupings:
        expressions = [formula.expressions[label] for label in formula.groupings[person]]
        names = [name for own in expressions for name in own.columns(frame.columns)]
    has_id = frame[names].notna().all(axis=1).to_numpy()
    ids = [as_factor(frame[name][has_id]) for name in names]
    persons = crossed(ids, ":")
    # As in the fit, the ids alone label the persons of school/id, unless they repeat.
    own = ids[0].levels[ids[0].codes[example_rows(persons.codes, len(persons.levels))]]
    place = persons.codes[np.asarray(rows.kept)[has_id]][rows.data.design.distinct_persons.example]
    return own if own.is_unique else persons.levels, place


def long_frame(model: FittedModel, given: object, recipe: Recipe) -> pd.DataFrame:
    """Return a frame or a `Responses` as long rows, with the predictors cleaned as in the fit."""
    if isinstance(given, Responses):
        return melt(given, given.columns)
    frame = as_pandas(given)
    for formula in (recipe.formula, *model.spec.named_formulas.values()):
        frame, _ = clean_predictors(formula, frame, new=True)
    return frame


def _for_preset(model: FittedModel, given: object, with_response: bool, recipe: Recipe) -> NewRows:
    assert model.spec.preset is not None
    if with_response:
        data = presets.new_persons(model.spec, model.coding, given)
        return NewRows(data, slice(None), data.persons)
    group_by = list(model.spec.preset.group_by)
    frame = melt(given, group_by) if isinstance(given, Responses) else as_pandas(given)
    return NewRows(*presets.rows_to_predict(model.spec, recipe, frame), frame.index)


def limits(estimates: Estimates, design: Design, steps: int) -> Floats:
    """Return (steps, rows) what to add to each predictor: 0, an infinity, or NaN if unknown."""
    added = np.zeros((steps, len(design.person)))
    if estimates.directions.size:
        at = np.nonzero(_moved(design, estimates.directions, steps))
        types, persons = step_rows(design, steps)[at], person_rows(design)[at[1]]
        # Most rows repeat another's move, which one generic direction shows.
        directions = estimates.directions
        generic = directions @ np.random.default_rng(0).uniform(1, 2, directions.shape[1])
        along = (design.types.matrix @ generic)[types] + (design.persons.matrix @ generic)[persons]
        _, first, alike = np.unique(along, return_index=True, return_inverse=True)
        rows = design.types.matrix[types[first]] + design.persons.matrix[persons[first]]
        added[at] = estimates.limits(rows @ directions)[alike]
    if estimates.null.size:
        added[_moved(design, estimates.null, steps)] = np.nan
    added[absent_steps(design)[step_rows(design, steps)]] = 0
    return added


def _moved(design: Design, directions: Floats, steps: int) -> Bools:
    """Tell which predictors some direction moves, by trying one generic mixture of them all."""
    unit = directions / np.abs(directions).max(axis=0)
    mixture = unit @ generic_values(unit.shape[1])
    types, persons = (
        replace(own, matrix=abs(own.matrix)) for own in (design.types, design.persons)
    )
    bound = times(replace(design, types=types, persons=persons), np.abs(mixture), steps)
    return np.abs(times(design, mixture, steps)) > 1e-9 * bound
