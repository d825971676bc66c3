"""Give coded rows, fitted or new, the named predictors and the columns that a model adds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from pandas.api.types import is_float_dtype
from scipy import sparse

from eirm.arrays import Bools, Floats, Ints
from eirm.errors import DataError
from eirm.formula import Design, Formula, Part, build_design
from eirm.formula.factors import as_factor
from eirm.model.data import ModelData
from eirm.model.extended.state import Extension
from eirm.model.observed import Wide
from eirm.model.predictors import Link, Predictor, Predictors
from eirm.model.roles import Roles
from eirm.model.sample import person_rows
from eirm.numerics.codes import Codes, Distinct, constant_within, distinct_rows, value_codes
from eirm.numerics.hashing import mix
from eirm.numerics.long_rows import sum_rows_by, take_rows

#: Fewer rows are quicker to code as they are than to tell apart first.
_MANY_ROWS = 10_000


def code_extension(data: ModelData, means: Mapping[str, int | None]) -> Extension:
    """Code the named predictors from the fitted rows."""
    observed, frequency = data.observed, None
    if isinstance(observed, Wide):
        frequency = np.bincount(observed.pattern)[data.design.person]
    recipes = {}
    for name, formula in data.spec.named_formulas.items():
        rows, index = _distinct_frame(data.frame, formula)
        counts = frequency
        if index is not None:
            counts = sum_rows_by(index, frequency, len(rows)).astype(np.intp)
        recipes[name] = build_design(formula, rows, frequency=counts)[1]
    return Extension(recipes, means)


def _distinct_frame(frame: pd.DataFrame, formula: Formula) -> tuple[pd.DataFrame, Ints | None]:
    """Return the distinct rows of a formula's columns, and which each row is.

    Rows with a continuous column are returned as they are, with None.
    """
    names = list(formula.variables(frame.columns).predictors)
    rows = frame[names] if names else frame
    if len(frame) < _MANY_ROWS or any(is_float_dtype(frame[name]) for name in names):
        return rows, None
    distinct = distinct_rows([as_factor(frame[name]).digit for name in names], len(frame))
    return rows.iloc[distinct.example], distinct.number


def extend(data: ModelData, extension: Extension) -> ModelData:
    """Add the further columns to the design, and the predictors unless the model is a GLMM.

    The row types are split until each has one item, discrimination and guessing, and the
    rows of the person part until each has one spread.
    """
    if data.spec.is_glmm and not extension.means:
        return data
    design, roles = _with_means(data, extension.means)
    predictors = None
    if not data.spec.is_glmm:
        design, predictors = _with_predictors(data, extension, design, roles)
    observed = replace(data.observed, design=design)
    return replace(data, observed=observed, roles=roles, extension=extension, predictors=predictors)


def with_predictors(data: ModelData) -> ModelData:
    """Give a GLMM named predictors too, which part its ability terms from the others."""
    if data.predictors is not None:
        return data
    design, predictors = _with_predictors(data, data.extension, data.design, data.roles)
    return replace(data, observed=replace(data.observed, design=design), predictors=predictors)


def _with_predictors(
    data: ModelData, extension: Extension, design: Design, roles: Roles
) -> tuple[Design, Predictors]:
    steps, inside = data.observed.steps, roles.mask("ability")
    columns, terms, parts = list(design.columns), dict(design.terms), {}
    for name, recipe in extension.recipes.items():
        rows, index = _distinct_frame(data.frame, recipe.formula)
        own = recipe.design(rows)
        skipped = 1 if name == "spread" else 0  # its intercept is the reference SD
        for term, places in list(own.terms.items())[skipped:]:
            terms[f"{name}:{term}"] = len(columns) + places - skipped
        part = _by_row(own, 1)
        if index is not None:
            part = replace(part, index=take_rows(part.index, index))
        parts[name] = replace(part, matrix=part.matrix[:, skipped:]), len(columns)
        columns += [f"{name}:{label}" for label in own.columns[skipped:]]
    size = len(columns)
    outer, inner = (_offsets(data, of_ability) for of_ability in (False, True))
    persons = design.distinct_persons
    of_persons = inner is not None and inner.is_constant_within(persons)
    # A facet, or in new rows an item, can be constant within persons, yet is no ability.
    moved = _only(design.persons.matrix, ~inside)
    by_type = [part.index for name, (part, _) in parts.items() if name != "spread"]
    by_type += [own.index for own in (outer, None if of_persons else inner) if own]
    by_type += [data.item.codes] if data.item and data.item_name == roles.item else []
    by_type += [_row_codes(moved)[person_rows(design)]] if moved.nnz else []
    types = _split([design.types.index, *by_type])
    by_person = [inner.index] if inner and of_persons else []
    if "spread" in parts:
        by_person.append(_of_persons(parts["spread"][0].index, persons))
    person_classes = _split(
        [design.persons.index, *(codes[persons.example] for codes in by_person)]
    )
    type_row, person_row = types.example, persons.example[person_classes.example]

    old = _at_steps(design.types.index[type_row], len(design.types.offset), steps)
    owners = design.persons.index[design.person[type_row]]
    x = design.types.matrix[old] + moved[np.tile(owners, steps)]
    w = _only(design.persons.matrix, inside)[design.persons.index[person_classes.example]]
    easiness, shift, mean = _only(x, ~inside), _only(x, inside), w
    if roles.origin is not None:
        easiness = easiness + _unit_column(roles.origin, easiness.shape)
        if (shift.indices == roles.origin).any():
            shift = shift - _unit_column(roles.origin, shift.shape)
        else:
            mean = mean - _unit_column(roles.origin, mean.shape)

    def offset(own: "_Offsets | None", rows: Ints, n_steps: int) -> Floats:
        return np.zeros(n_steps * len(rows)) if own is None else own.at(rows, n_steps)

    def named(name: str, rows: Ints, default: float) -> Predictor:
        if name not in parts:
            return Predictor.constant(default, len(rows), size)
        part, start = parts[name]
        at = part.index[rows]
        return Predictor(_placed(part.matrix[at], start, size), part.offset[at], _LINKS[name])

    known = data.spec.guessing if isinstance(data.spec.guessing, float) else 0.0
    predictors = Predictors(
        easiness=Predictor(_placed(easiness, 0, size), offset(outer, type_row, steps)),
        shift=Predictor(
            _placed(shift, 0, size),
            offset(None if of_persons else inner, type_row, steps),
        ),
        discrimination=named("discrimination", type_row, 1.0),
        guessing=named("guessing", type_row, known) if data.spec.guessing else None,
        mean=Predictor(
            _placed(mean, 0, size), offset(inner if of_persons else None, person_row, 1)
        ),
        spread=named("spread", person_row, 1.0),
    )
    absent = None if design.types.absent is None else design.types.absent[old]
    type_offset = predictors.easiness.offset + predictors.shift.offset
    split = replace(
        design,
        columns=tuple(columns),
        terms=terms,
        types=Part(types.number, _placed(x, 0, size), type_offset, absent),
        persons=Part(person_classes.number, _placed(w, 0, size), predictors.mean.offset),
        groupings=tuple(g.for_types(design.types.index[type_row]) for g in design.groupings),
    )
    return split, predictors


_LINKS: dict[str, Link] = {"discrimination": "identity", "guessing": "logit", "spread": "log"}


@dataclass(frozen=True, eq=False)
class _Offsets:
    """The sum of some offsets: `values` (steps, distinct), and each row's `index` among them."""

    index: Ints
    values: Floats

    def is_constant_within(self, persons: Distinct) -> bool:
        return bool((self.values == self.values[0]).all()) and constant_within(self.index, persons)

    def at(self, rows: Ints, steps: int) -> Floats:
        return self.values[:steps, self.index[rows]].ravel()


def _offsets(data: ModelData, of_ability: bool) -> _Offsets | None:
    """Evaluate the offsets that are part of ability, or the others. A design has only their sum."""
    recipe, roles = data.recipe, data.roles.terms
    labels = tuple(o for o in recipe.formula.offsets if (roles[o] == "ability") == of_ability)
    if not labels:
        return None
    formula = replace(recipe.formula, terms=(), random=(), offsets=labels)
    alone = replace(recipe, formula=formula, person=None, grouping_columns=(), fixed=(), random=())
    part = _by_row(alone.design(data.frame), data.observed.steps)
    return _Offsets(part.index, part.offset.reshape(data.observed.steps, -1))


def _with_means(data: ModelData, means: Mapping[str, int | None]) -> tuple[Design, Roles]:
    """Append a fixed column for each of these random effects of the persons."""
    design, roles, steps = data.design, data.roles, data.observed.steps
    for label, effect in means.items():
        of_persons, z = effect is None, np.zeros(len(design.types.offset))
        if effect is not None:
            persons_term = next(g for g in design.groupings if g.name == roles.person)
            z = np.tile(persons_term.matrix[:, effect], steps)
        types = _appended(design.types, z)
        persons = _appended(design.persons, np.full(len(design.persons.offset), float(of_persons)))
        terms = {**design.terms, label: np.array([len(design.columns)])}
        columns = (*design.columns, label)
        design = replace(design, columns=columns, terms=terms, types=types, persons=persons)
        if label not in roles.terms:
            terms_roles = {**roles.terms, label: "ability"}
            roles = replace(roles, terms=terms_roles, columns=(*roles.columns, "ability"))
    return design, roles


def _appended(part: Part, column: Floats) -> Part:
    matrix = sparse.hstack([part.matrix, sparse.csr_array(column[:, None])], format="csr")
    return replace(part, matrix=sparse.csr_array(matrix))


def _by_row(design: Design, steps: int) -> Part:
    """Join the two parts of a design into one, which the rows own."""
    by_person = [person_rows(design)] if len(design.persons.offset) > 1 else []
    rows = _split([design.types.index, *by_person])
    types = _at_steps(design.types.index[rows.example], len(design.types.offset), steps)
    persons = np.tile(design.persons.index[design.person[rows.example]], steps)
    matrix = design.types.matrix[types] + design.persons.matrix[persons]
    return Part(rows.number, matrix, design.types.offset[types] + design.persons.offset[persons])


def _of_persons(index: Ints, persons: Distinct) -> Ints:
    if not constant_within(index, persons):
        raise DataError(
            "The terms of spread must be person properties, but they vary within persons. For a "
            "slope that varies over a person's responses, use discrimination=."
        )
    return index


def _split(codes: Sequence[Ints]) -> Distinct:
    first, *others = (Codes(own, int(own.max()) + 1) for own in codes)
    rows = distinct_rows([first], len(first.values))
    splitting = [own for own in others if not constant_within(own.values, rows)]
    return distinct_rows([first, *splitting], len(first.values)) if splitting else rows


def _at_steps(types: Ints, n_rows: int, steps: int) -> Ints:
    return (types + np.arange(steps)[:, None] * (n_rows // steps)).ravel()


def _row_codes(matrix: sparse.csr_array) -> Ints:
    return value_codes(matrix @ (mix(np.arange(matrix.shape[1])) >> 24).astype(float)).values


def _only(matrix: sparse.csr_array, columns: Bools) -> sparse.csr_array:
    """Return the matrix with zeros outside these columns."""
    kept = matrix.copy()
    kept.data *= columns[kept.indices]
    kept.eliminate_zeros()
    return kept


def _placed(matrix: sparse.csr_array, start: int, size: int) -> sparse.csr_array:
    """Return the matrix as the columns from `start` on of a wider one."""
    entries = matrix.data, matrix.indices + start, matrix.indptr
    return sparse.csr_array(entries, (matrix.shape[0], size))


def _unit_column(column: int, shape: tuple[int, int]) -> sparse.csr_array:
    rows = shape[0]
    return sparse.csr_array((np.ones(rows), np.full(rows, column), np.arange(rows + 1)), shape)
