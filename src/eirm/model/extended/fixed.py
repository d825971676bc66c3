"""Hold parameters at the values of `fixed=`, and set the origin and the unit of ability."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np
from scipy import sparse

from eirm.arrays import Bools, Floats
from eirm.errors import OptionError, listing, unknown
from eirm.formula import Design, Grouping
from eirm.model.data import ModelData
from eirm.model.extended.state import HeldValues
from eirm.model.parameters import ParameterMap
from eirm.model.sample import absent_steps, compact_gram, step_rows
from eirm.numerics.hashing import generic_values
from eirm.numerics.rank import independent_columns, spans

_LEVEL = re.compile(r"\[(T\.)?[^\]]*\]")


def anchored_means(data: ModelData) -> dict[str, int | None]:
    """Return a label and a position for each ability whose mean the anchor items determine.

    Free items absorb the mean ability, so it is taken as zero. Once some are held, a mean of zero
    would claim that these persons are as able as those who gave the values.
    """
    design, roles = data.design, data.roles
    held = np.isin(design.columns, list(data.spec.fixed))
    terms = [term for term, labels in data.recipe.terms.items() if labels]
    of_items = [design.terms[term] for term in terms if roles.terms[term] == "item"]
    if not (has_person_effect(data) and any(held[places].any() for places in of_items)):
        return {}
    if held.all() and _held_variances(data.spec.fixed, design)[0]:
        return {}  # the user has given the whole model, its persons included
    grouping, steps, size = design.groupings[0], data.observed.steps, len(held)
    z = sparse.csr_array(np.tile(grouping.matrix, (steps, 1)))
    persons = design.persons.matrix.copy()
    persons.resize(persons.shape[0], size + z.shape[1])
    wider = replace(
        design,
        types=replace(design.types, matrix=sparse.hstack([design.types.matrix, z], format="csr")),
        persons=replace(design.persons, matrix=persons),
    )
    products = compact_gram(wider, ~absent_steps(design)[step_rows(design, steps)])
    among_all = independent_columns(products)[0][size:]
    free = np.append(~held, np.ones(z.shape[1], dtype=bool))
    among_free = independent_columns(products[np.ix_(free, free)])[0][-z.shape[1] :]
    freed = np.flatnonzero(among_free & ~among_all).tolist()
    constant = (grouping.matrix == 1).all(axis=0)
    by_items = all(roles.levels[name] == "item" for name in roles.dimensions)
    if constant.any() and by_items and np.linalg.matrix_rank(grouping.matrix) < len(constant):
        # With means for testlets, the general ability's would be that of the last testlet.
        freed = [k for k in freed if constant[k]]
    return {_label("mean", grouping, k): None if constant[k] else k for k in freed}


def has_person_effect(data: ModelData) -> bool:
    """Tell whether the first grouping factor is the persons."""
    design = data.design
    if not (data.has_persons and design.groupings):
        return False
    return len(design.groupings[0].levels) == len(design.person_labels)


def with_held_values(data: ModelData) -> ModelData:
    """Read the specification's `fixed` against the labels of the model, and set the scale."""
    fixed, design = data.spec.fixed, data.design
    if not fixed and data.predictors is None:
        return data
    sds, correlations, used = _held_variances(fixed, design)
    is_held = np.array([label in fixed for label in design.columns], dtype=bool)
    used.update(design.columns)
    absent = [label for label in fixed if label not in used]
    _check_absent(absent, data)
    coefficients = ParameterMap.holding(design.columns, fixed)
    held = HeldValues(coefficients if is_held.any() else None, sds, correlations)
    if has_person_effect(data):
        held = replace(_with_unit(data, held, coefficients), origin=_origin(data, is_held))
    notes = data.notes
    if fixed:
        kept = [label for label in fixed if label in used]
        notes += (f"Held at given values: {listing(kept)}.",)
    if absent:
        notes += (f"Not on this form, so not used: {listing(absent)}.",)
    return replace(data, held=held, notes=notes)


def _label(kind: str, grouping: Grouping, *effects: int) -> str:
    if len(grouping.columns) == 1:
        return f"{kind}({grouping.name})"
    return _long_label(kind, grouping, *effects)


def _long_label(kind: str, grouping: Grouping, *effects: int) -> str:
    return variance_label(kind, grouping.name, *(grouping.columns[k] for k in effects))


def variance_label(kind: str, factor: str, *effects: str) -> str:
    """Name an "sd" or a "cor" as results show it and ``fixed=`` takes it: ``sd(Intercept|id)``."""
    return f"{kind}({', '.join(effects)}|{factor})"


def _held_variances(
    fixed: Mapping[str, float], design: Design
) -> tuple[dict[tuple[str, int], float], dict[tuple[str, int, int], float], set[str]]:
    sds, correlations, used = {}, {}, set()
    for grouping in design.groupings if fixed else ():
        for i in range(len(grouping.columns)):
            for label in {_label("sd", grouping, i), _long_label("sd", grouping, i)} & set(fixed):
                if fixed[label] < 0:
                    raise OptionError(f"{label} cannot be negative, but is {fixed[label]:g}.")
                sds[grouping.name, i] = fixed[label]
                used.add(label)
            for j in range(i):
                both = {_long_label("cor", grouping, i, j), _long_label("cor", grouping, j, i)}
                for label in both & set(fixed):
                    if abs(fixed[label]) > 1:
                        raise OptionError(f"{label} must lie from -1 to 1, not {fixed[label]:g}.")
                    correlations[grouping.name, i, j] = fixed[label]
                    used.add(label)
    return sds, correlations, used


def _check_absent(absent: list[str], data: ModelData) -> None:
    """Let a bank hold items that are not on the form, and refuse every other unknown label."""
    design, item = data.design, data.roles.item
    of_items = [label for label in design.columns if item and item in _LEVEL.sub("", label)]
    forms = {_without_levels(label) for label in of_items}
    strays = [label for label in absent if _without_levels(label) not in forms]
    if absent and len(absent) == len(data.spec.fixed):
        strays = absent
    if strays:
        known = [*design.columns, *_variance_labels(design.groupings)]
        raise OptionError(f"In fixed=: {unknown('parameter', strays[0], known)}")


def _without_levels(label: str) -> str:
    return _LEVEL.sub(r"[\1]", label)


def _variance_labels(groupings: Iterable[Grouping]) -> list[str]:
    labels = []
    for grouping in groupings:
        for i in range(len(grouping.columns)):
            labels += [_label("sd", grouping, i)]
            labels += [_long_label("cor", grouping, j, i) for j in range(i)]
    return labels


def _origin(data: ModelData, is_held: Bools) -> str:
    roles = data.roles
    if any(m not in data.spec.fixed for m in data.extension.means):
        return f"the held items set it, so {listing(data.extension.means)} is estimated"
    of_items = roles.mask("item")
    if roles.terms.get("Intercept") == "ability":
        return "the items' offsets set it"
    if of_items.any() and is_held[: len(of_items)][of_items].all():
        return "the held items set it"
    if roles.mask("ability").any():
        return "the mean ability is 0 at the reference levels and where covariates are 0"
    return "the mean ability is 0"


def _with_unit(data: ModelData, held: HeldValues, coefficients: ParameterMap) -> HeldValues:
    """Hold an SD at 1 wherever the free discriminations could make up for any other value."""
    if data.predictors is None or data.spec.discrimination is None:
        return replace(held, unit="every discrimination is 1")
    grouping, free = data.design.groupings[0], data.predictors.constrained(coefficients)
    slope = free.discrimination
    generic = slope.values(generic_values(free.n_coefficients))
    # A known ability term has the unit of ability, so it sets the unit as a known slope does.
    known = free.mean.offset.any() or free.shift.offset.any()

    def can_be_rescaled(effects: Bools) -> bool:
        if known or any((grouping.name, int(k)) in held.sds for k in np.flatnonzero(effects)):
            return False
        rows = grouping.matrix[:, effects].any(axis=1)
        return bool(slope.matrix.nnz) and spans(slope.matrix, generic * rows)

    units, rest = [], np.zeros(len(grouping.columns), dtype=bool)
    for effects in _effects_that_meet(grouping.matrix):
        if can_be_rescaled(effects):
            units.append(int(effects.argmax()))
        else:
            rest |= effects
    if rest.any() and can_be_rescaled(rest):
        units.append(int(rest.argmax()))
    if not units:
        return replace(held, unit="the values that are held or given as offsets set it")
    where = " at the reference levels and zeros of spread" if data.spec.spread else ""
    unit = f"{', '.join(_label('sd', grouping, k) for k in sorted(units))} = 1{where}"
    return replace(held, sds={**held.sds, **{(grouping.name, k): 1.0 for k in units}}, unit=unit)


def _effects_that_meet(z: Floats) -> list[Bools]:
    """Divide the effects into the sets that share no row, such as the dimensions of a test."""
    used = (z != 0).astype(float)
    linked = (used.T @ used > 0) | np.eye(z.shape[1], dtype=bool)
    for _ in range(z.shape[1].bit_length()):
        linked = linked @ linked
    return list(np.unique(linked, axis=0)[::-1])
