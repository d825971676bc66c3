"""Bind an item response model to responses, fitted or new.

A formula would need a column for every item in every group, most of which ties then remove. So the
design is built directly: its row types are the items within each group, and its person rows are
the groups.
"""

from dataclasses import replace
from functools import lru_cache

import numpy as np
import pandas as pd
from scipy import sparse

from eirm.arrays import Ints
from eirm.errors import DataError, listing
from eirm.families import Binomial
from eirm.formula import Design, Grouping, Part, RandomTerm, Recipe, build_design, build_formula
from eirm.formula.factors import as_factor, positions
from eirm.formula.parser import Formula
from eirm.model.data import ModelData
from eirm.model.observed import Long, Observed, Wide, missing_patterns
from eirm.model.presets.definition import ItemResponseModel
from eirm.model.presets.layout import PERSON, ParameterLayout
from eirm.model.roles import Roles
from eirm.model.spec import ModelSpec
from eirm.model.steps import Scale
from eirm.numerics.cells import Cells, from_cells
from eirm.numerics.codes import Codes, distinct_rows
from eirm.responses import ResponseCoding, Responses, as_pandas
from eirm.responses.builders.cells import Declarations
from eirm.responses.builders.long import build_long
from eirm.responses.groups import crossed
from eirm.responses.sampling import SamplingDesign

ITEM = "item"


def specify(
    model: ItemResponseModel, person: str = PERSON, item: str = ITEM, response: str = "response"
) -> ModelSpec:
    """Return the specification of a model, whose long frames have the columns named."""
    ordered = [family for family in model.families if family.ordinal]
    return ModelSpec(
        formula=_formula(response),
        family=ordered[0] if model.is_recoded else Binomial(),
        person=person,
        item=item,
        priors=model.priors,
        preset=model,
    )


def bind_preset(
    spec: ModelSpec, layout: ParameterLayout, responses: Responses, sampling: SamplingDesign
) -> ModelData:
    """Bind a specification to the persons of `sampling`, who are in the model's groups."""
    observed = wide_rows(layout, modelled_scores(layout.model, responses), sampling.group)
    data = _model_data(spec, layout, _recipe(spec.formula), observed, observed.item, sampling)
    notes = tuple(f"Left out: {n:,} persons with {why}." for why, n in sampling.left_out.items())
    return replace(data, source=responses, coding=responses.coding, notes=notes)


@lru_cache(maxsize=8)
def _formula(response: str) -> Formula:
    return build_formula(response, [], [RandomTerm(((),), (PERSON,))])


@lru_cache(maxsize=8)
def _recipe(formula: Formula) -> Recipe:
    """Return the recipe of a preset's formula, which has no predictors and so needs no data."""
    return build_design(formula, pd.DataFrame({PERSON: pd.Categorical([0])}), person=PERSON)[1]


def new_persons(spec: ModelSpec, coding: ResponseCoding, given: object) -> ModelData:
    """Bind a fitted specification to new persons' responses, for scoring."""
    assert spec.preset is not None
    model = spec.preset
    # A few persons need not use every score, so the scale is not to be judged from them.
    highest = max(map(max, model.scores)) if model.is_recoded and not coding.labels else None
    responses = as_responses(given, spec.person, spec.item, spec.formula.response, highest)
    _known_items(model, responses.items)
    sampling = SamplingDesign.simple(responses.n_persons)
    if model.group_by:
        group = known_groups(model, responses.groups(list(model.group_by)))
        if (group < 0).any():
            raise DataError(
                f"Persons {listing(responses.persons[group < 0])} have no group. Give them one "
                f"of {listing(model.groups)}, or leave them out."
            )
        sampling = SamplingDesign(group, model.groups, model.group_by)
    return bind_preset(spec, ParameterLayout.of(model), responses.with_coding(coding), sampling)


def rows_to_predict(spec: ModelSpec, recipe: Recipe, frame: pd.DataFrame) -> tuple[ModelData, Ints]:
    """Bind a fitted specification to the complete rows of a long frame, and give their positions.

    The persons are read only if `recipe` has their grouping factor.
    """
    assert spec.preset is not None
    model, layout = spec.preset, ParameterLayout.of(spec.preset)
    item_column = spec.item if spec.item in frame else ITEM
    person_column = spec.person if spec.person in frame else PERSON
    needed = [item_column, *model.group_by, *([person_column] if recipe.grouping_columns else [])]
    if lacking := [name for name in needed if name not in frame]:
        raise DataError(
            f"The prediction needs the columns {listing(lacking)}. For new persons, use "
            "effects='marginal' or effects='zero'."
        )
    kept = np.flatnonzero(frame[needed].notna().all(axis=1))
    if not len(kept):
        raise DataError(f"No row has a value in each of {listing(needed)}.")
    rows = frame[needed].iloc[kept]
    items = as_factor(rows[item_column])
    item = _known_items(model, items.levels.map(str))[items.codes]
    group = np.zeros(len(rows), int)
    if model.group_by:
        group = known_groups(model, crossed([rows[name] for name in model.group_by]))
    # Each row is a person of the design, and the grouping factor says who they really are.
    design = design_of(layout, np.arange(len(rows)), item, group)
    groupings = design.groupings if recipe.formula.random else ()
    if recipe.grouping_columns:
        persons = as_factor(rows[person_column])
        groupings = (replace(groupings[0], levels=persons.levels, index=persons.codes),)
    design = replace(design, groupings=groupings)
    observed = Long(design, np.zeros(len(rows), int), None, len(model.has_step), model.is_recoded)
    return _model_data(spec, layout, recipe, observed, item, SamplingDesign.simple(len(rows))), kept


def as_responses(
    data: object, person: str | None, item: str | None, response: str, max_score: int | None = None
) -> Responses:
    """Return a `Responses` as it is, or read a long frame with these columns."""
    if isinstance(data, Responses):
        return data
    frame = as_pandas(data)
    person, item = person or PERSON, item or ITEM
    if lacking := [name for name in (person, item, response) if name not in frame]:
        raise DataError(
            f"The frame has no column {listing(lacking)}. Name the columns of a long frame with "
            "person=, item= and response=. For a row per person, use eirm.Responses.from_wide."
        )
    roles, declared = (person, item, response), Declarations(max_score=max_score)
    return Responses(
        build_long(frame, roles, None, (), None, None, declared, check_properties=False)
    )


def scale_of(model: ItemResponseModel) -> Scale | None:
    """Return how the scores become categories, unless all items are scored 0 or 1."""
    if not model.is_recoded:
        return None
    lowest = np.array([scores[0] for scores in model.scores])
    gaps = np.array([scores[-1] for scores in model.scores]) - lowest > model.steps
    notes, warnings = [], []
    if lowest.any():
        notes.append(
            "Each item's scores are modelled, and predicted, as 0, 1, ... from its lowest."
        )
    if gaps.any():
        warnings.append(
            f"On {listing(model.items[gaps])} nobody has a score between two that are used, so the "
            "scores above it were moved down and the item has a step less. If one of them is a "
            "code for no answer, make it missing."
        )
    scale = Scale.with_scores(model.items, model.scores)
    return replace(scale, steps=model.steps, notes=tuple(notes), warnings=tuple(warnings))


def modelled_scores(model: ItemResponseModel, responses: Responses) -> Cells:
    """Return the categories (persons, the model's items) of some responses; -1 for none."""
    scores = responses.stored_scores
    if not responses.items.equals(model.items):
        columns, (person, item) = _known_items(model, responses.items), (scores >= 0).nonzero()
        shape = responses.n_persons, len(model.items)
        scores = from_cells(person, columns[item], scores[person, item], -1, shape)
    if scale := scale_of(model):
        return scale.modelled_cells(scores)
    if scores.max() > 1:
        scored = model.items[scores.max(axis=0) > 1]
        raise DataError(
            f"The model takes scores of 0 and 1, but {listing(scored)} have more. "
            "Score them as the fitted responses were."
        )
    return scores


def wide_rows(layout: ParameterLayout, scores: Cells, group: Ints) -> Wide:
    """Return `modelled_scores` with their design, given each person's group."""
    model = layout.model
    digits = [Codes(group, len(model.groups))]
    if scores.min() < 0:
        digits.append(missing_patterns(scores))
    patterns = distinct_rows(digits, len(scores))
    pattern, item = (scores.take(patterns.example, axis=0) >= 0).nonzero()
    design = design_of(layout, pattern, item, group[patterns.example].astype(np.intp))
    return Wide(design, item, patterns.number, scores, len(model.has_step), model.is_recoded)


def design_of(layout: ParameterLayout, person: Ints, item: Ints, group: Ints) -> Design:
    """Return the design of rows with a `person` and an `item`, given each person's `group`."""
    model, predictors = layout.model, layout.predictors
    n_groups, n_items = model.used.shape
    row_type = item if n_groups == 1 else (group * n_items)[person] + item
    locations = sparse.csr_array(predictors.easiness.matrix + predictors.shift.matrix)
    absent = None if model.has_step.all() else ~np.tile(model.has_step, n_groups).ravel()
    persons, ones = pd.RangeIndex(len(group)), np.ones((n_groups * n_items, 1))
    names = np.array([label.partition("[")[0].rstrip("0123456789") for label in layout.labels])
    return Design(
        columns=tuple(layout.labels),
        terms={name: np.flatnonzero(names == name) for name in dict.fromkeys(names.tolist())},
        types=Part(row_type, locations, np.zeros(locations.shape[0]), absent),
        persons=Part(group, predictors.mean.matrix, predictors.mean.offset),
        person=person,
        person_labels=persons,
        groupings=(Grouping(PERSON, persons, person, ones, ("Intercept",), (1,)),),
    )


def _model_data(
    spec: ModelSpec,
    layout: ParameterLayout,
    recipe: Recipe,
    observed: Observed,
    item: Ints,
    sampling: SamplingDesign,
) -> ModelData:
    model, design = layout.model, observed.design
    n_groups, n_items = model.used.shape
    of_ability = np.isin(np.arange(layout.size), layout.ability_index)
    roles = Roles(
        person=PERSON,
        item=ITEM,
        columns=tuple("ability" if own else "item" for own in of_ability),
        effects={PERSON: ("ability",)},
    )
    items = pd.Categorical.from_codes(item, model.items, validate=False)
    return ModelData(
        spec=spec,
        recipe=recipe,
        observed=observed,
        sampling=sampling,
        frame=pd.DataFrame({ITEM: items, PERSON: design.person}, copy=False),
        item_column=ITEM,
        scale=scale_of(model),
        roles=roles,
        held=layout.held,
        predictors=layout.predictors,
        type_families=model.families * n_groups,
        type_steps=layout.type_steps,
        type_item=np.tile(np.arange(n_items), n_groups),
        bounds=layout.bounds,
    )


def _known_items(model: ItemResponseModel, items: pd.Index) -> Ints:
    places = model.items.get_indexer(items)
    if (places < 0).any():
        raise DataError(
            f"The model has no item {listing(items[places < 0])}. Leave out such items, as with "
            "select(items=...)."
        )
    return np.asarray(places)


def known_groups(model: ItemResponseModel, membership: pd.Categorical) -> Ints:
    """Return positions among the model's groups, and -1 for no group."""
    membership = membership.remove_unused_categories()
    places = positions(membership.categories, model.groups)
    if (places < 0).any():
        raise DataError(
            f"The groups {listing(membership.categories[places < 0])} are none of the fitted "
            f"ones, {listing(model.groups)}. Leave their persons out."
        )
    return np.append(places, -1)[membership.codes]
