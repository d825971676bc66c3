"""The columns of a list of terms: R's rule for contrasts, labels, and sparse row-wise products."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import prod
from typing import TypeAlias, cast

import numpy as np
import pandas as pd
from scipy import sparse

from eirm.arrays import Floats, Ints, Numbers
from eirm.errors import FormulaError, TooLargeError, unknown
from eirm.formula.contrasts import Contrasts
from eirm.formula.factors import positions
from eirm.formula.parser import Term
from eirm.formula.rows import STEP

MOST_ENTRIES = 100_000_000
MOST_COLUMNS = 50_000
#: Contrasts other than treatment contrasts are built as a square array.
_MOST_CONTRASTED_LEVELS = 5_000
INTERCEPT = "Intercept"

_Values: TypeAlias = Mapping[str, Numbers]
_Shape: TypeAlias = tuple[int, int]
_Entries: TypeAlias = tuple[Ints, Ints, Floats]


@dataclass(frozen=True, eq=False)
class Variable:
    """What a fit fixes about one variable.

    Attributes
    ----------
    columns
        The data columns that it is made from, ``step`` included.
    levels
        The levels of a factor. None for numbers.
    contrasts
        Those asked for in the formula, if any.
    width
        The columns of a matrix such as ``poly(x, 2)``. None for a vector or a factor.
    """

    columns: tuple[str, ...]
    levels: pd.Index | None = None
    contrasts: Contrasts | None = None
    width: int | None = None


@dataclass(frozen=True, eq=False)
class VariableCoding:
    """The columns of one variable in one term. `table` has a row for each level of a factor."""

    label: str
    names: list[str]
    table: sparse.csr_array | None = None


@dataclass(frozen=True, eq=False)
class CodedTerm:
    """A term whose columns start at `start`. Its first variable varies fastest, as in R."""

    variables: Term
    codings: tuple[VariableCoding, ...]
    start: int
    names: tuple[str, ...]

    @property
    def name(self) -> str:
        """The term as formulaic prints it."""
        return ":".join(self.variables) or INTERCEPT


def code_terms(terms: Sequence[Term], variables: Mapping[str, Variable]) -> tuple[CodedTerm, ...]:
    """Choose and name the columns of each term."""
    reduced = _reduced(terms, variables)
    _check_width(terms, reduced, variables)
    codings = {
        (label, by_contrasts): _coding(label, variables[label], by_contrasts)
        for label, by_contrasts in dict.fromkeys(p for flags in reduced for p in flags.items())
    }
    coded, start = [], 0
    for term, flags in zip(terms, reduced, strict=True):
        parts = tuple(codings[pair] for pair in flags.items())
        names = parts[0].names if parts else [INTERCEPT]
        for part in parts[1:]:
            names = [f"{left}:{right}" for right in part.names for left in names]
        coded.append(CodedTerm(term, parts, start, tuple(names)))
        start += len(names)
    return tuple(coded)


def _reduced(terms: Sequence[Term], variables: Mapping[str, Variable]) -> list[dict[str, bool]]:
    """Which factors of each term are coded by contrasts, and not by a column for every level.

    A factor gets contrasts if the rest of its term lies within an earlier term. Without an
    intercept, the first factor of the formula takes its place and keeps every level, unless a
    term such as ``item:step`` does.
    """
    earlier: list[set[str]] = [set()]
    lacks_intercept = () not in terms and not any(
        _steps_span_intercept(t, terms, variables) for t in terms
    )
    reduced = []
    for term in terms:
        flags = dict.fromkeys(term, False)
        for label in term:
            if variables[label].levels is not None:
                rest = set(term) - {label}
                flags[label] = not lacks_intercept and any(rest <= other for other in earlier)
                lacks_intercept = False
        earlier.append(set(term))
        reduced.append(flags)
    return reduced


def _steps_span_intercept(
    term: Term, terms: Sequence[Term], variables: Mapping[str, Variable]
) -> bool:
    """Whether a term crosses ``step`` with factors, and has a column for each combination."""
    crossing = STEP in term and len(term) > 1 and all(variables[v].levels is not None for v in term)
    others = [set(other) for other in terms[: terms.index(term)]]
    return crossing and not any(set(term) - {v} <= other for v in term for other in others)


def _check_width(
    terms: Sequence[Term], reduced: list[dict[str, bool]], variables: Mapping[str, Variable]
) -> None:
    def width(variable: Variable, contrasts: bool) -> int:
        if variable.levels is None:
            return variable.width or 1
        if contrasts and variable.contrasts and variable.contrasts.kind == "custom":
            return np.shape(np.asarray(variable.contrasts.values))[-1]
        return len(variable.levels) - 1 if contrasts else len(variable.levels)

    widths = [prod(width(variables[v], flag) for v, flag in flags.items()) for flags in reduced]
    if sum(widths) > MOST_COLUMNS:
        widest = ":".join(terms[widths.index(max(widths))])
        raise TooLargeError(
            f"The formula has {sum(widths):,} columns, {max(widths):,} of them for {widest}; the "
            f"limit is {MOST_COLUMNS:,}. Make a factor with many levels random, as in (1|item), "
            "and check that no numbers are stored as text."
        )


def _coding(label: str, variable: Variable, reduced: bool) -> VariableCoding:
    if variable.levels is None:
        numbered = [f"{label}[{k + 1}]" for k in range(variable.width or 0)]
        return VariableCoding(label, numbered or [label])
    levels = variable.levels.tolist()
    if reduced and variable.contrasts is not None and len(levels) > 1:
        return _contrast_coding(label, variable.levels, variable.contrasts)
    if reduced:
        return _treatment_coding(label, levels, reference=0)
    entries = (np.ones(len(levels)), np.arange(len(levels)), np.arange(len(levels) + 1))
    identity = sparse.csr_array(entries, shape=(len(levels), len(levels)))
    return VariableCoding(label, [f"{label}[{level}]" for level in levels], identity)


def _treatment_coding(label: str, levels: list[Hashable], reference: int) -> VariableCoding:
    """The identity matrix without the reference level's column."""
    names = [f"{label}[T.{level}]" for k, level in enumerate(levels) if k != reference]
    row_starts = np.arange(len(levels) + 1)
    row_starts[reference + 1 :] -= 1
    entries = (np.ones(len(names)), np.arange(len(names)), row_starts)
    return VariableCoding(label, names, sparse.csr_array(entries, shape=(len(levels), len(names))))


def _reference_position(contrasts: Contrasts, levels: pd.Index) -> int:
    reference, at = contrasts.reference, contrasts.position
    if reference is not None:
        at = positions(pd.Index([reference]), levels)[0]
        if at < 0:
            at = reference if isinstance(reference, int) else len(levels)
    if not -len(levels) <= at < len(levels):
        raise FormulaError(
            unknown("reference level", at + 1 if reference is None else reference, levels)
        )
    return at % len(levels)


def _contrast_coding(label: str, index: pd.Index, contrasts: Contrasts) -> VariableCoding:
    levels = index.tolist()
    if contrasts.kind == "treatment":
        return _treatment_coding(label, levels, _reference_position(contrasts, index))
    if len(levels) > _MOST_CONTRASTED_LEVELS:
        raise TooLargeError(
            f"{label} has {len(levels):,} levels; with {contrasts.kind} contrasts the limit is "
            f"{_MOST_CONTRASTED_LEVELS:,}. Give each level a column, as in 0 + item."
        )
    from formulaic.transforms import contrasts as library  # slow to load, and seldom needed

    scheme: library.Contrasts
    values = None if contrasts.values is None else contrasts.values.tolist()
    if contrasts.kind == "sum":
        prefix, scheme = "S.", library.SumContrasts()
    elif contrasts.kind == "helmert":
        prefix = "H."
        scheme = library.HelmertContrasts(reverse=contrasts.reverse, scale=contrasts.scaled)
    elif contrasts.kind == "difference":
        prefix, scheme = "D.", library.DiffContrasts(backward=contrasts.reverse)
    elif contrasts.kind == "polynomial":
        prefix, scheme = "", library.PolyContrasts(scores=values)
    else:
        prefix, scheme = "", library.CustomContrasts(values, names=contrasts.names)
    try:
        with np.errstate(all="ignore"):
            table = sparse.csr_array(scheme.get_coding_matrix(levels, sparse=True), dtype=float)
    except (TypeError, ValueError, IndexError) as error:
        raise FormulaError(f"The contrasts of {label} cannot be made: {error}") from error
    if table.shape[0] != len(levels) or not np.isfinite(table.data).all():
        raise FormulaError(f"The contrasts of {label} need a finite row for each of its levels.")
    names = [f"{label}[{prefix}{name}]" for name in scheme.get_coding_column_names(levels)]
    return VariableCoding(label, names, table)


def term_matrix(terms: Sequence[CodedTerm], values: _Values, shape: _Shape) -> sparse.csr_array:
    """The columns of `terms`, given each factor's codes and each other variable's numbers."""
    blocks = list(_entries(terms, values, shape[0]))
    if not blocks:
        return sparse.csr_array(shape)
    rows, columns, data = map(np.concatenate, zip(*blocks, strict=True))
    matrix = sparse.csr_array((data, (rows, columns)), shape=shape)
    matrix.eliminate_zeros()
    return matrix


def dense_matrix(terms: Sequence[CodedTerm], values: _Values, shape: _Shape) -> Floats:
    """As `term_matrix`, for the few columns of a random term."""
    matrix = np.zeros(shape)
    for rows, columns, data in _entries(terms, values, shape[0]):
        matrix[rows, columns] = data
    return matrix


def _entries(terms: Sequence[CodedTerm], values: _Values, count: int) -> Iterator[_Entries]:
    """The row, column and value of each term's entries."""
    if count * sum(len(term.names) for term in terms) > MOST_ENTRIES:
        check_entries(sum(_count_entries(term, values, count) for term in terms))
    rows, ones = np.arange(count, dtype=np.int32), np.ones(count)
    for term in terms:
        entries: _Entries = (rows, np.full_like(rows, term.start), ones)
        stride = 1
        for coding in term.codings:
            by_entry = values[coding.label]
            if entries[0] is not rows:
                by_entry = by_entry.take(entries[0], axis=0)
            if coding.table is None:
                entries = _times_numbers(entries, cast(Floats, by_entry), stride)
            else:
                entries = _times_factor(entries, cast(Ints, by_entry), coding.table, stride)
            stride *= len(coding.names)
        yield entries


def _count_entries(term: CodedTerm, values: _Values, count: int) -> int:
    """Count a term's entries without making them."""
    each = np.ones(count, np.int64)
    for coding in term.codings:
        if coding.table is None:
            each *= len(coding.names)
        else:
            each *= np.diff(coding.table.indptr).take(values[coding.label].astype(np.intp))
    return int(each.sum())


def _times_numbers(entries: _Entries, values: Floats, stride: int) -> _Entries:
    """Multiply each entry by the number, or the row of numbers, beside it."""
    rows, columns, data = entries
    if values.ndim == 1:
        return rows, columns, data * values
    width = values.shape[1]
    spread = columns[:, None] + stride * np.arange(width, dtype=np.int32)
    return rows.repeat(width), spread.ravel(), (data[:, None] * values).ravel()


def _times_factor(entries: _Entries, codes: Ints, table: sparse.csr_array, stride: int) -> _Entries:
    """Multiply each entry by every entry in its level's row of `table`."""
    # `source` is the old entry that each new one comes from, and `at` its factor in `table.data`.
    at, counts = table.indptr.take(codes), np.diff(table.indptr).take(codes)
    if counts.max(initial=0) <= 1:
        source = np.flatnonzero(counts != 0)
        at = at.take(source)
    else:
        source = np.arange(len(codes)).repeat(counts)
        first_copy = np.cumsum(counts) - counts
        at = (at - first_copy).take(source) + np.arange(len(source))
    rows, columns, data = entries
    rows, columns, data = rows.take(source), columns.take(source), data.take(source)
    columns += (stride * table.indices).astype(np.int32).take(at)
    data *= table.data.take(at)
    return rows, columns, data


def check_entries(count: int) -> None:
    """Refuse a matrix that would not fit in a few gigabytes."""
    if count > MOST_ENTRIES:
        raise TooLargeError(
            f"The distinct rows of the design hold over {MOST_ENTRIES:,} numbers. Use treatment "
            "contrasts for large factors, or cross fewer of them with continuous variables."
        )
