"""Take a model's rows from a `Responses`, melting one person of each covariate pattern."""

from dataclasses import replace

import numpy as np
import pandas as pd

from eirm.arrays import Bools
from eirm.errors import DataError, OptionError, listing
from eirm.formula import build_design
from eirm.formula.factors import as_factor
from eirm.formula.rows import check_columns
from eirm.model.data import ModelData
from eirm.model.long_input import from_long, missing_note
from eirm.model.observed import Wide, missing_patterns
from eirm.model.spec import ModelSpec
from eirm.model.steps import Scale, step_partners
from eirm.numerics.cells import Cells, count, subset
from eirm.numerics.codes import Distinct, distinct_rows, value_codes
from eirm.responses import ResponseCoding, Responses
from eirm.responses.sampling import (
    SamplingColumns,
    SamplingDesign,
    checked_weights,
    person_property,
)


def from_responses(spec: ModelSpec, responses: Responses, sampling: SamplingColumns) -> ModelData:
    """Build the design on covariate patterns where persons share them, else on every row."""
    formula, known = spec.formula, responses.columns
    check_columns(formula, known)
    for name in sampling.names:
        person_property(responses, name)
    if spec.item is not None and responses.role(spec.item) != "item":
        raise OptionError(
            f"item={spec.item!r} does not name the items of these Responses. Leave item= out: "
            "they know their items."
        )
    spec, used = replace(spec, item=None), formula.variables(known)
    predictors = tuple(dict.fromkeys([*used.predictors, *spec.named_columns(known)]))
    persons = [name for name in formula.grouping_names if name in known]
    person = next((name for name in persons if responses.role(name) == "person"), "person")
    spec = replace(spec, person=spec.person or person)
    if (
        formula.left.is_name
        and responses.role(used.response[0]) == "response"
        and spec.person == person
        and set(formula.grouping_names) <= {person}
        and all(_person_columns(responses, name) is not None for name in predictors)
    ):
        return _from_patterns(spec, responses, sampling, predictors, person)
    names = [*used.response, *predictors, *used.groupings, *sampling.names]
    names += [spec.person] if spec.person in known else []
    scored = any(responses.role(name) == "response" for name in used.response)
    data = from_long(spec, melt(responses, names), sampling, ResponseCoding() if scored else None)
    return replace(data, source=responses, coding=responses.coding if scored else data.coding)


def melt(responses: Responses, names: list[str]) -> pd.DataFrame:
    """Return these columns with a row for each response, labelled by person and item."""
    frame = responses.to_long(list(dict.fromkeys([*names, "person", "item"])))
    who, what = frame["person"].array, frame["item"].array
    levels, codes = [who.categories, what.categories], [who.codes, what.codes]
    frame.index = pd.MultiIndex(levels, codes, names=["person", "item"], verify_integrity=False)
    return frame


def _person_columns(responses: Responses, name: str) -> tuple[str, ...] | None:
    """Return the person properties that, with the item, decide a column; None if none do."""
    level = responses.level(name)
    if level == "response":
        indicator = responses.indicator(name)
        return indicator.columns if indicator else None
    return () if level == "item" else None if responses.role(name) else (name,)


def _from_patterns(
    spec: ModelSpec,
    responses: Responses,
    sampling: SamplingColumns,
    predictors: tuple[str, ...],
    person: str,
) -> ModelData:
    owned = list(dict.fromkeys(c for n in predictors for c in _person_columns(responses, n) or ()))
    of_items = [name for name in predictors if responses.level(name) == "item"]
    responses, notes = _complete(sampling, responses, owned, of_items)
    scores, scale = responses.stored_scores, None
    item_names = {name for name in predictors if responses.role(name) == "item"}
    if spec.family.ordinal:
        counts = np.array([(scores == k).sum(axis=0) for k in range(scores.max() + 1)]).T
        own_steps = bool(item_names & step_partners(spec.formula, list(predictors)))
        scale = Scale.of(counts, responses.items, None, spec.family, own_steps)
        scores = scale.modelled_cells(scores)
    elif not spec.family.counts and scores.max() > 1:
        raise DataError(
            f"The items {listing(responses.items[scores.max(axis=0) > 1])} have scores above 1. "
            "Use family='adjacent' (partial credit) or 'cumulative', or select the other items."
        )
    patterns = _patterns(responses, owned)
    pattern, item = (scores.take(patterns.example, axis=0) >= 0).nonzero()
    who = patterns.example[pattern]
    columns = {name: responses.values(name, who, item) for name in (*predictors, "item")}
    columns[person] = pd.Categorical.from_codes(pattern, pd.RangeIndex(len(patterns.example)))
    frame = pd.DataFrame(columns, copy=False)
    design, recipe = build_design(
        spec.formula,
        frame,
        person=person,
        steps=scale.labels if scale else None,
        split_by=["item"] if scale else [],
        frequency=np.bincount(patterns.number)[pattern],
    )
    design, steps = (scale.restrict(design, item), len(scale.labels)) if scale else (design, 1)
    observed = Wide(design, item, patterns.number, scores, steps, bool(scale))
    values = {name: person_property(responses, name) for name in sampling.names}
    return ModelData(
        spec=spec,
        recipe=recipe,
        observed=observed,
        sampling=SamplingDesign.simple(responses.n_persons).with_columns(sampling, values),
        frame=frame,
        item_column="item",
        scale=scale,
        source=responses,
        notes=notes,
        coding=responses.coding,
    )


def _complete(
    sampling: SamplingColumns, responses: Responses, owned: list[str], of_items: list[str]
) -> tuple[Responses, tuple[str, ...]]:
    """Leave out persons and items with a missing property or no response, and count them."""
    scores, notes = responses.stored_scores, []
    persons, items = np.ones(len(scores), dtype=bool), np.ones(scores.shape[1], dtype=bool)
    if name := sampling.person_weights:
        persons = checked_weights(pd.Series(responses.values(name)), name) != 0
        if not persons.all():
            notes.append(f"Left out: {_count(scores, ~persons, items):,} rows with weight zero.")
    weighted, every_item, by_column = persons.copy(), items.copy(), {}
    for name in (*owned, *sampling.names, *of_items):
        values = responses.values(name)
        if values.dtype.kind == "f" and np.isinf(np.asarray(values)).any():
            raise DataError(
                f"Column {name!r} has infinite values. Correct them or make them missing."
            )
        if (gaps := np.asarray(pd.isna(values))).any():
            lost = (weighted, gaps) if name in of_items else (gaps & weighted, every_item)
            by_column[name] = _count(scores, *lost)
            (items if name in of_items else persons)[gaps] = False
    if any(by_column.values()):
        total = _count(scores, weighted & ~persons, every_item) + _count(scores, persons, ~items)
        notes.append(missing_note(total, by_column))
    if scores.min() < 0:
        silent = persons & ~((scores >= 0) & items).any(axis=1)
        persons &= ~silent
        if silent.any():
            notes.append(f"Left out: {silent.sum():,} persons with no response.")
    if not persons.any() or not items.any():
        raise DataError(f"No row is complete. {' '.join(notes)}")
    if not (persons.all() and items.all()):
        responses = responses.select(persons, items)
    return responses, tuple(notes)


def _count(scores: Cells, persons: Bools, items: Bools) -> int:
    return count(subset(scores, np.flatnonzero(persons), np.flatnonzero(items)) >= 0)


def _patterns(responses: Responses, owned: list[str]) -> Distinct:
    """Group the persons who have the same properties and met the same items."""
    digits = []
    for name in owned:
        values = responses.values(name)
        if isinstance(values, np.ndarray) and values.dtype.kind == "f":
            digits.append(value_codes(values))
        else:
            digits.append(as_factor(pd.Series(values)).digit)
    if responses.stored_scores.min() < 0:
        digits.append(missing_patterns(responses.stored_scores))
    return distinct_rows(digits, responses.n_persons)
