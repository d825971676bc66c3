"""Take a model's rows from a long frame."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pandas as pd

from eirm.arrays import Ints
from eirm.errors import DataError, OptionError, listing, unknown
from eirm.families import Family
from eirm.formula import Design, Formula, Response, build_design, complete_rows, read_response
from eirm.formula.factors import Factor, as_factor
from eirm.model.data import ModelData, checked_weights, scale_items
from eirm.model.observed import Long
from eirm.model.steps import MOST_CATEGORIES, Scale, step_partners
from eirm.numerics.codes import example_rows
from eirm.responses import ResponseCoding


@dataclass(frozen=True)
class Request:
    """What `fit` was asked for, apart from the data."""

    formula: Formula
    family: Family
    person: str | None = None
    person_weights: str | None = None
    cluster: str | None = None

    def __post_init__(self) -> None:
        for option in ("person", "person_weights", "cluster"):
            if not isinstance(value := getattr(self, option), str | None):
                raise OptionError(
                    f"{option} is the name of a column, not a {type(value).__name__}."
                )

    @property
    def sampling(self) -> list[str]:
        """The columns that describe how persons were sampled."""
        return [name for name in (self.person_weights, self.cluster) if name is not None]


def response_kind(family: Family) -> Literal["binary", "count", "ordinal"]:
    """Name what `read_response` should accept."""
    return "ordinal" if family.ordinal else "count" if family.name == "poisson" else "binary"


def from_long(
    request: Request, frame: pd.DataFrame, coding: ResponseCoding | None = None
) -> ModelData:
    """Drop incomplete rows once, read the response and build the design."""
    formula, family = request.formula, request.family
    rows, item_column, notes = _complete(request, frame)
    response = read_response(formula, rows, response_kind(family), coding)
    if not family.ordinal:
        data = _designed(request, rows, response, item_column, None)
    else:
        # Which column holds the items, if none is called so, shows only in a first design.
        item_column = item_column or _ordinal(request, rows, response, None).item_name
        data = _ordinal(request, rows, response, item_column)
    data = replace(
        data,
        person=_other_persons(request, data),
        notes=(*notes, *response.notes),
        coding=response.coding,
    )
    if not request.sampling:
        return data
    if data.person is not None:
        raise OptionError(
            "person_weights and cluster need the persons as the one grouping factor, "
            f"not {data.recipe.person!r}."
        )
    return with_sampling(
        data, request, {n: _by_person(rows[n], data.design) for n in request.sampling}
    )


def _ordinal(
    request: Request, rows: pd.DataFrame, response: Response, item_column: str | None
) -> ModelData:
    item = scale_items(rows, item_column)
    own_steps = item_column in step_partners(request.formula, list(rows.columns))
    counts = _score_counts(response.values, item)
    scale = Scale.of(counts, item.levels, response.labels, request.family, own_steps)
    modelled = Response(scale.modelled(response.values, item.codes))
    data = _designed(request, rows, modelled, item_column, scale)
    return replace(
        data, observed=replace(data.observed, design=scale.restrict(data.design, item.codes))
    )


def _designed(
    request: Request,
    rows: pd.DataFrame,
    response: Response,
    item_column: str | None,
    scale: Scale | None,
) -> ModelData:
    # Quadrature integrates over the design's persons, so a lone grouping factor must be them.
    names = request.formula.grouping_names
    design, recipe = build_design(
        request.formula,
        rows,
        person=names[0] if len(names) == 1 else request.person,
        steps=scale.labels if scale else None,
        split_by=[item_column] if scale and item_column else [],
    )
    steps = len(scale.labels) if scale else 1
    observed = Long(design, response.values, response.trials, steps, bool(scale))
    return ModelData(recipe, request.family, observed, rows, item_column, scale)


def with_sampling(data: ModelData, request: Request, columns: dict[str, pd.Series]) -> ModelData:
    """Add the weights and clusters, from `columns` with a value for each person."""
    if name := request.person_weights:
        weights = checked_weights(columns[name], name)
        data = replace(data, weights=weights / weights.mean())
    if name := request.cluster:
        cluster, labels = pd.factorize(columns[name])
        if len(labels) < 2:
            raise DataError(f"Clustered errors need several clusters, and {name!r} has one.")
        data = replace(data, cluster=cluster)
    return data


def _complete(request: Request, frame: pd.DataFrame) -> tuple[pd.DataFrame, str | None, list[str]]:
    """Return the complete rows with their item column, if there is one, and count the others."""
    notes, extra = [], request.sampling
    if request.person is not None and request.person not in request.formula.grouping_names:
        extra.append(request.person)
    for name in extra:
        if name not in frame.columns:
            raise OptionError(unknown("column", name, frame.columns))
    if request.person_weights and len(frame):
        zero = checked_weights(frame[request.person_weights], request.person_weights) == 0
        if zero.any():
            frame = frame[~zero]
            notes.append(f"Left out: {zero.sum():,} rows with weight zero.")
    rows, dropped = complete_rows(request.formula, frame, extra)
    if dropped.total:
        notes.append(missing_note(dropped.total, dropped.by_column))
    else:
        rows = rows.copy()  # the result must not change when the user's frame does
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
    where = ", ".join(f"{name}: {count:,}" for name, count in by_column.items())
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


def _other_persons(request: Request, data: ModelData) -> Factor | None:
    """Return the persons if the design's are something else; without codes if they are unknown."""
    name = data.recipe.person
    if request.person is not None and request.person != name:
        return as_factor(data.frame[request.person])
    if request.person is None and name is not None and name == data.item_column:
        return Factor(np.zeros(0, dtype=int), pd.Index([]))
    return None


def _by_person(column: pd.Series, design: Design) -> pd.Series:
    codes = pd.factorize(column)[0]
    example = example_rows(design.person, len(design.person_labels))
    if (varies := codes != codes[example][design.person]).any():
        raise DataError(
            f"{column.name!r} must have one value for each person, but it varies within "
            f"{listing(design.person_labels[np.unique(design.person[varies])])}. "
            "If ids repeat across schools or groups, make them unique."
        )
    return column.iloc[example]
