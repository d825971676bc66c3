"""Take a model's rows from a long frame."""

from dataclasses import replace
from typing import Literal

import numpy as np
import pandas as pd

from eirm.arrays import Ints
from eirm.errors import DataError, OptionError, listing, unknown
from eirm.families import Family
from eirm.formula import Design, Response, build_design, complete_rows, read_response
from eirm.formula.factors import Factor, as_factor
from eirm.model.data import ModelData, scale_items
from eirm.model.observed import Long
from eirm.model.spec import ModelSpec
from eirm.model.steps import MOST_CATEGORIES, Scale, step_partners
from eirm.numerics.codes import example_rows
from eirm.responses import ResponseCoding
from eirm.responses.sampling import SamplingColumns, SamplingDesign, checked_weights

_MOST_COLUMNS_NAMED = 10


def response_kind(family: Family) -> Literal["binary", "count", "ordinal"]:
    """Name what `read_response` should accept."""
    return "ordinal" if family.ordinal else "count" if family.counts else "binary"


def from_long(
    spec: ModelSpec,
    frame: pd.DataFrame,
    sampling: SamplingColumns,
    coding: ResponseCoding | None = None,
) -> ModelData:
    """Drop incomplete rows once, read the response and build the design."""
    formula, family = spec.formula, spec.family
    rows, item_column, notes = _complete(spec, frame, sampling)
    response = read_response(formula, rows, response_kind(family), coding)
    if not family.ordinal:
        data = _designed(spec, rows, response, item_column, None)
    else:
        # Which column holds the items, if none is called so, shows only in a first design.
        item_column = item_column or _ordinal(spec, rows, response, None).item_name
        data = _ordinal(spec, rows, response, item_column)
    data = replace(
        data,
        person=_other_persons(spec, data),
        notes=(*notes, *response.notes),
        coding=response.coding,
    )
    if not sampling.names:
        return data
    if data.person is not None:
        raise OptionError(
            "person_weights, cluster and replicates need the persons as the one grouping factor, "
            f"not {data.recipe.person!r}."
        )
    values = {name: _by_person(rows[name], data.design) for name in sampling.names}
    return replace(data, sampling=data.sampling.with_columns(sampling, values))


def _ordinal(
    spec: ModelSpec, rows: pd.DataFrame, response: Response, item_column: str | None
) -> ModelData:
    item = scale_items(rows, item_column)
    own_steps = item_column in step_partners(spec.formula, list(rows.columns))
    counts = _score_counts(response.values, item)
    scale = Scale.of(counts, item.levels, response.labels, spec.family, own_steps)
    modelled = Response(scale.modelled(response.values, item.codes))
    data = _designed(spec, rows, modelled, item_column, scale)
    return replace(
        data, observed=replace(data.observed, design=scale.restrict(data.design, item.codes))
    )


def _designed(
    spec: ModelSpec,
    rows: pd.DataFrame,
    response: Response,
    item_column: str | None,
    scale: Scale | None,
) -> ModelData:
    design, recipe = build_design(
        spec.formula,
        rows,
        person=_known_persons(spec),
        steps=scale.labels if scale else None,
        split_by=[item_column] if scale and item_column else [],
    )
    steps = len(scale.labels) if scale else 1
    observed = Long(design, response.values, response.trials, steps, bool(scale))
    sampling = SamplingDesign.simple(observed.n_persons)
    return ModelData(spec, recipe, observed, sampling, rows, item_column, scale)


def _complete(
    spec: ModelSpec, frame: pd.DataFrame, sampling: SamplingColumns
) -> tuple[pd.DataFrame, str | None, list[str]]:
    """Return the complete rows with their item column, if there is one, and count the others."""
    notes, extra = [], sampling.names
    if spec.person is not None and spec.person not in spec.formula.grouping_names:
        extra.append(spec.person)
    if spec.item is not None:
        extra.append(spec.item)
    for name in extra:
        if name not in frame.columns:
            raise OptionError(unknown("column", name, frame.columns))
    if sampling.person_weights and len(frame):
        zero = checked_weights(frame[sampling.person_weights], sampling.person_weights) == 0
        if zero.any():
            frame = frame[~zero]
            notes.append(f"Left out: {zero.sum():,} rows with weight zero.")
    extra += spec.named_columns(frame.columns)
    # The result must not change when the user's frame does.
    rows, dropped = complete_rows(spec.formula, frame, extra, copy=True)
    if dropped.total:
        notes.append(missing_note(dropped.total, dropped.by_column))
    if spec.item is not None:
        return rows, spec.item, notes
    named = [name for name in frame.columns if str(name).casefold() == "item"]
    if len(named) != 1:
        return rows, None, notes
    if named[0] not in rows:
        item = as_factor(frame[named[0]] if dropped.kept is None else frame[named[0]][dropped.kept])
        if item.codes.min() < 0:
            return rows, None, notes
        rows[named[0]] = item.series().array
    return rows, named[0], notes


def missing_note(total: int, by_column: dict) -> str:
    """Count the rows that were dropped for missing values."""
    counts = [f"{name}: {count:,}" for name, count in by_column.items()]
    # A person who lacks one of a survey's replicate weights tends to lack all eighty.
    if len(counts) > _MOST_COLUMNS_NAMED:
        counts[_MOST_COLUMNS_NAMED - 1 :] = [
            f"{len(counts) - _MOST_COLUMNS_NAMED + 1} more columns"
        ]
    where = ", ".join(counts)
    return f"Left out: {total:,} rows with missing values ({where})."


def _score_counts(scores: Ints, item: Factor) -> Ints:
    width = int(scores.max()) + 1
    if width > 20 * MOST_CATEGORIES:
        raise DataError(
            f"The response goes up to {width - 1:,}. Scores are 0, 1, 2, ...; make any code for no "
            "answer missing, or use family='poisson' for counts."
        )
    key = item.codes.astype(np.intp) * width + scores
    return np.bincount(key, minlength=len(item.levels) * width).reshape(-1, width)


def _known_persons(spec: ModelSpec) -> str | None:
    """Return the design's persons, unless they are left to the formula's default."""
    groupings = spec.formula.groupings
    # Quadrature integrates over the design's persons, so a lone grouping factor must be them.
    if len(groupings) == 1:
        return next(iter(groupings))
    named = {spec.item, *(spec.facets or ())}
    others = [name for name, labels in groupings.items() if named.isdisjoint(labels)]
    return others[0] if spec.person is None and len(others) == 1 else spec.person


def _other_persons(spec: ModelSpec, data: ModelData) -> Factor | None:
    """Return the persons if the design's are something else; without codes if they are unknown."""
    name = data.recipe.person
    if spec.person is not None and spec.person != name:
        return as_factor(data.frame[spec.person])
    if spec.person is None and name is not None and name == data.item_column:
        return Factor(np.zeros(0, dtype=int), pd.Index([]))
    return None


def _by_person(column: pd.Series, design: Design) -> pd.Series:
    codes = column.to_numpy() if column.dtype.kind in "fiu" else pd.factorize(column)[0]
    example = example_rows(design.person, len(design.person_labels))
    if (varies := codes != codes[example][design.person]).any():
        raise DataError(
            f"{column.name!r} must have one value for each person, but it varies within "
            f"{listing(design.person_labels[np.unique(design.person[varies])])}. "
            "If ids repeat across schools or groups, make them unique."
        )
    return column.iloc[example]
