"""Point out what is awkward in the data, and refuse what identifies nothing."""

import re
from itertools import combinations, product

import numpy as np
import pandas as pd
from scipy import sparse

from eirm.arrays import Bools, Floats, Ints
from eirm.errors import DataError, NotIdentifiedError, PersonalMessage, listing
from eirm.formula import Grouping
from eirm.formula.coding import INTERCEPT
from eirm.formula.factors import Factor
from eirm.inference.estimates import Estimates
from eirm.model.data import ModelData, repeats
from eirm.model.observed import Long
from eirm.model.sample import Sample, absent_steps
from eirm.numerics.codes import Distinct, constant_within
from eirm.numerics.partition import Partition
from eirm.numerics.rank import independent_columns

_ITEM_NAME = re.compile(r"(item|question)s?[._ ]?(id|no|nr|num|number|code)?", re.IGNORECASE)


def data_warnings(data: ModelData) -> list[str]:
    """Return a sentence for each thing that is more often a mistake than meant."""
    warnings = (
        _duplicates(data),
        _codes_as_slope(data),
        _disconnected(data),
        *data.sampling.warnings,
    )
    return [warning for warning in warnings if warning]


def check_variances(sample: Sample, data: ModelData) -> None:
    """Raise an error if the responses say nothing of a variance, or put it at infinity."""
    if not sample.trials.any():
        raise DataError("Every row has zero trials. Write cbind(successes, failures).")
    for first, second in combinations(sample.design.groupings, 2):
        _check_distinct(first, second)
    if data.family.counts:
        return
    reached, possible = sample.y[0], sample.trials
    if sample.design.types.absent is not None or len(sample.y) > 1:
        reached = (sample.y * sample.present).sum(axis=0)
        possible = sample.present.sum(axis=0) * sample.trials
    for grouping in sample.design.groupings:
        name = grouping.name
        levels = Partition(grouping.index, len(grouping.levels))
        if not (is_repeated := levels.sum(sample.trials) > 1).all():
            repeated = levels.spread(is_repeated)
            z = grouping.covariates(np.unique(sample.design.types.index[repeated]))
            used = grouping.covariates(np.unique(sample.design.types.index[sample.trials > 0]))
            lone = np.array(grouping.columns)[used.any(axis=(0, 1)) & ~z.any(axis=(0, 1))]
            if len(lone):
                raise NotIdentifiedError(
                    f"Every level of {name!r} has one response, or only certain ones, where "
                    f"{listing(lone)} applies, so that variance is not identified. Take it out, "
                    f"or check that {name!r} repeats over rows."
                )
        hits, most = levels.sum(reached), levels.sum(possible)
        z, are_extreme = grouping.matrix, ((hits < 1e-9) | (hits > most - 1e-9)).all()
        if are_extreme and ((z == z[0]).all(axis=0) & (z[0] != 0)).any():
            raise NotIdentifiedError(
                f"Every level of {name!r} has a perfect or a zero score, so the variance is "
                "infinite and the items' easiness is not identified. Check the response column."
            )


def _check_distinct(first: Grouping, second: Grouping) -> None:
    if (len(first.levels), first.steps) != (len(second.levels), second.steps):
        return
    levels = Distinct.of(first.index, len(first.levels))
    shared = any((column == second.matrix.T).all(axis=1).any() for column in first.matrix.T)
    if shared and constant_within(second.index, levels):
        raise NotIdentifiedError(
            f"{first.name!r} and {second.name!r} group the rows in the same way, so only the sum "
            "of their variances is identified. Take one of the two terms out."
        )


def aliased_warning(data: ModelData, estimates: Estimates) -> str:
    """Name the dropped columns, the term that causes it and a remedy.

    A step that an item does not have is no news, so its column is not named.
    """
    design, aliased = data.design, estimates.aliased
    if data.scale:
        absent = absent_steps(design)
        on_absent, elsewhere = (abs(design.types.matrix[r]).sum(axis=0) for r in (absent, ~absent))
        aliased = aliased & ~((on_absent > 0) & (elsewhere == 0))
    if data.predictors is not None:
        aliased = aliased & ~_switched_off(data, estimates)
    if not aliased.any():
        return ""
    null = estimates.null[:, aliased[estimates.aliased]]
    return (
        f"The columns {listing(np.array(design.columns)[aliased])} are aliased, so their effects "
        "are not identified. They were dropped, and the coefficients that they are confounded "
        f"with include their effects. {_aliasing_cause(data, aliased, null)}"
    )


def _switched_off(data: ModelData, estimates: Estimates) -> Bools:
    """Mark the columns that an indicator makes zero, as the anchors have in ``item:age:free``."""
    zero = np.zeros(len(estimates.labels), dtype=bool)
    zero[estimates.aliased] = np.count_nonzero(estimates.null, axis=0) == 1
    marks = np.zeros_like(zero)
    recipes = {"": data.recipe} | {f"{n}:": own for n, own in data.extension.recipes.items()}
    for prefix, recipe in recipes.items():
        for term, labels in recipe.terms.items():
            if len(labels) > 1 and any(recipe.variables[v].levels is None for v in labels):
                places = data.design.terms[prefix + term]
                marks[places] = zero[places] & ~zero[places].all()
    return marks


def _aliasing_cause(data: ModelData, aliased: Bools, null: Floats) -> str:
    """Explain the combinations `null` (columns, m) of the columns that are zero on every row."""
    terms = data.design.terms
    with_dropped = [term for term, columns in terms.items() if aliased[columns].any()]
    for term in with_dropped:
        if empty := _empty_cells(data, term):
            return (
                f"The cause is the term {term!r}: no row has {listing(empty, most=4)}. Merge "
                "levels or take the term out, or keep it and compare only the cells that occur."
            )
    involved = [term for term in terms if term != INTERCEPT and null[terms[term]].any()]
    # The columns dropped are the last ones, but the cause is a term that the others span whole.
    redundant = [
        term
        for term in involved
        if len(terms[term]) <= null.shape[1]
        and independent_columns(null[terms[term]] @ null[terms[term]].T)[0].all()
    ]
    others = [term for term in involved if term not in redundant]
    if not redundant and len(involved) == 1:
        return (
            f"The cause is the term {involved[0]!r}, which has more columns than the rows can "
            "tell apart. Merge levels, or write it with fewer columns."
        )
    if not redundant:
        return (
            f"The cause is that the terms {listing(involved)} overlap. Take one of them out, or "
            "merge the levels that only occur together."
        )
    if not others and len(redundant) > 1:
        return f"The cause is that the terms {listing(redundant)} repeat each other. Take one out."
    if not others:
        return f"The cause is the term {redundant[0]!r}, which does not vary. Take it out."
    remedy = f"Take {listing(redundant)} out"
    if others[0] in data.frame and data.recipe.variables[others[0]].levels is not None:
        remedy += f", or write (1|{others[0]}) in place of {others[0]}"
    return f"The cause is that {listing(others)} already determines {listing(redundant)}. {remedy}."


def _empty_cells(data: ModelData, term: str) -> list[str]:
    labels = data.recipe.terms.get(term, ())
    levels = [data.recipe.variables[label].levels for label in labels]
    if len(labels) != 2 or not all(label in data.frame for label in labels):
        return []
    if levels[0] is None or levels[1] is None:
        return []
    seen = set(data.frame[list(labels)].drop_duplicates().itertuples(index=False, name=None))
    cells = (cell for cell in product(levels[0], levels[1]) if cell not in seen)
    return [f"{labels[0]}={first} with {labels[1]}={second}" for first, second in cells]


def _duplicates(data: ModelData) -> str:
    if data.source is not None or not (data.item_column and data.has_persons):
        return ""
    assert isinstance(data.observed, Long)
    item, design = data.item, data.design
    assert item is not None
    if not repeats(design.person, item).size:
        return ""
    # Rows that differ in a predictor or a grouping factor, such as a wave or a rater, are meant.
    apart = [design.person, item.codes, design.types.index, *(g.index for g in design.groupings)]
    rows = np.flatnonzero(pd.DataFrame(dict(enumerate(apart))).duplicated())
    if not rows.size:
        return ""
    pairs = zip(
        data.persons[data.design.person[rows[:3]]], item.levels[item.codes[rows[:3]]], strict=True
    )
    return PersonalMessage.of(
        f"{len(rows):,} rows are duplicates of an earlier row's person and item{{}}, and nothing "
        "in the formula tells them apart. All were used. Unless persons met items repeatedly, "
        "drop the duplicates or make the ids unique.",
        f", such as {listing(f'{person} on {item}' for person, item in pairs)}",
    )


def _codes_as_slope(data: ModelData) -> str:
    for label, variable in data.recipe.variables.items():
        if variable.levels is None and label in data.frame and _ITEM_NAME.fullmatch(label):
            return (
                f"{label!r} is numeric, so it is fitted as one slope over the item codes. "
                f"For an easiness for each item, write factor({label})."
            )
    return ""


def _disconnected(data: ModelData) -> str:
    variables = data.recipe.variables.values()
    fixed = any(v.levels is not None and data.item_column in v.columns for v in variables)
    if not (fixed and data.has_persons and data.design.groupings):
        return ""
    item, person = data.item, data.design.person
    assert item is not None
    if len(person) >= len(item.levels) * len(data.design.person_labels):
        return ""
    if _linked(person[:5000], item).max() == 0 or (sets := _linked(person, item)).max() == 0:
        return ""
    examples = item.levels[np.unique(sets, return_index=True)[1]]
    return (
        f"The items fall into {len(examples)} disconnected sets that no person links, those with "
        f"{listing(examples)}. Differences in easiness between the sets are not identified by the "
        "responses: they rest on the assumption that the persons who took each are equally able."
    )


def _linked(person: Ints, item: Factor) -> Ints:
    """Number the sets of items that the first ``len(person)`` rows connect."""
    from scipy.sparse.csgraph import connected_components

    codes, size = item.codes[: len(person)], len(item.levels)
    hub = np.zeros(int(person.max()) + 1, dtype=codes.dtype)
    hub[person] = codes
    links = sparse.coo_array((np.ones(len(codes), dtype=bool), (codes, hub[person])), (size, size))
    return pd.factorize(connected_components(links, directed=False)[1])[0]
