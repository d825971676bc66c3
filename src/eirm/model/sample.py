"""Responses beside their design, and products with a design matrix that is never built."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from eirm.arrays import Bools, Floats, Ints, Matrix, Numbers, sum_by
from eirm.families import ABSENT, CERTAIN
from eirm.formula.design import Design
from eirm.numerics.long_rows import by_rows, sum_rows, sum_rows_by
from eirm.numerics.rank import MANY_COLUMNS, as_gram
from eirm.numerics.structured.information import check_dense_size
from eirm.numerics.threads import map_blocks

_ROWS_IN_CACHE = 4_096
_ROWS_AT_ONCE = 32_768
#: Up to this many entries, a dense matrix is the quicker however few are filled.
_SMALL_MATRIX = 40_000


@dataclass(frozen=True, eq=False)
class Sample:
    """The rows that an integrator sums over.

    Attributes
    ----------
    design
        Its persons may be cells of merged persons, whose rows hold their mean responses.
    y : (steps, rows)
    trials : (rows,)
    weights : (persons,)
        How much each person, or cell, counts.
    """

    design: Design
    y: Floats
    trials: Floats
    weights: Floats

    @property
    def step_rows(self) -> Ints:
        """(steps, rows): the row of the type matrix behind each entry of `y`."""
        return step_rows(self.design, len(self.y))

    @cached_property
    def present(self) -> Bools:
        """(steps, rows): which entries of `y` are observations."""
        if self.design.types.absent is None:
            return np.greater(self.trials, 0, out=np.empty(self.y.shape, bool))
        return ~absent_steps(self.design)[self.step_rows] & (self.trials > 0)

    def totals_by_type(self) -> Floats:
        """Return (steps + 1, row types) the weighted sums of `y`, and last of `trials`."""
        design, n_types = self.design, len(self.design.types.offset) // len(self.y)
        are_weighted = (self.weights != 1).any()

        def of_rows(some: slice) -> Floats:
            amounts = [*self.y[:, some], self.trials[some]]
            if are_weighted:
                weights = self.weights.take(design.person[some])
                amounts = [own * weights for own in amounts]
            return np.array([sum_by(design.types.index[some], own, n_types) for own in amounts])

        return sum_rows(of_rows, len(self.trials), n_types)

    def with_columns_of(self, other: "Sample") -> "Sample":
        """Return these rows with the matrices of `other`, which has the same distinct rows."""
        mine, theirs = self.design, other.design
        types = replace(theirs.types, index=mine.types.index)
        persons = replace(theirs.persons, index=mine.persons.index)
        return replace(self, design=replace(mine, types=types, persons=persons))


class Columns(NamedTuple):
    """The columns of a sparse matrix that are not all zero, dense where that is quicker."""

    at: Ints
    values: Matrix

    @classmethod
    def of(cls, matrix: sparse.csr_array) -> Self:
        """Keep the columns of `matrix` that hold something."""
        used = np.zeros(matrix.shape[1], dtype=bool)
        used[matrix.indices] = True
        at = np.flatnonzero(used)
        if matrix.shape[0] * matrix.shape[1] <= _SMALL_MATRIX:
            return cls(at, matrix.toarray().take(at, axis=1))
        place = np.cumsum(used) - 1
        shape = (matrix.shape[0], len(at))
        narrow = sparse.csr_array((matrix.data, place[matrix.indices], matrix.indptr), shape)
        small = shape[0] * shape[1] <= max(8 * matrix.nnz, _SMALL_MATRIX)
        return cls(at, narrow.toarray() if small else narrow)

    def rows(self, rows: Ints) -> "Columns":
        """Keep some rows, and the columns in which they hold something."""
        values = self.values[rows]
        if not isinstance(values, np.ndarray):
            inner = Columns.of(values)
            return Columns(self.at[inner.at], inner.values)
        used = np.flatnonzero(values.any(axis=0))
        return Columns(self.at[used], values[:, used])

    def weighted_gram(self, weights: Floats) -> Floats:
        """Return X' diag(weights) X over these columns."""
        return dense(self.cross_products(self, weights))

    def cross_products(self, other: "Columns", weights: Floats) -> Matrix:
        """Return X' diag(weights) Y, with Y the `other` columns on the same rows."""
        x, y = self.values, other.values
        if not (isinstance(x, np.ndarray) and isinstance(y, np.ndarray)):
            return x.T @ (y * weights[:, None])
        total = np.zeros((len(self.at), len(other.at)))
        for start in range(0, len(weights), _ROWS_IN_CACHE):
            some = slice(start, start + _ROWS_IN_CACHE)
            total += np.dot(x[some].T, y[some] * weights[some, None])
        return total


def row_blocks(n_rows: int) -> list[slice]:
    """Cut the rows of a design matrix into blocks. Neighbouring rows meet the same few columns."""
    return [slice(start, start + _ROWS_AT_ONCE) for start in range(0, n_rows, _ROWS_AT_ONCE)]


def dense(matrix: Matrix) -> Floats:
    """Return an array, whether `matrix` is sparse or not."""
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


def step_rows(design: Design, steps: int) -> Ints:
    """Return (steps, rows): each row's place in the type matrix at each step."""
    types = design.types
    if steps == 1:
        return types.index[None]
    return types.index + np.arange(steps)[:, None] * (len(types.offset) // steps)


def absent_steps(design: Design) -> Bools:
    """Mark the rows of the type matrix whose step no response can reach."""
    types = design.types
    return np.zeros(len(types.offset), dtype=bool) if types.absent is None else types.absent


def type_offsets(design: Design) -> Floats:
    """Return the type matrix's offsets for a family, absent and certain steps included."""
    types, offset = design.types, design.types.offset
    if types.certain is not None:
        offset = np.where(types.certain, CERTAIN, offset)
    return offset if types.absent is None else np.where(types.absent, ABSENT, offset)


def person_rows(design: Design) -> Ints:
    """Return (rows,): each row's place in the person matrix."""
    return design.persons.index[design.person]


def times(design: Design, coefficients: Floats, steps: int, with_offsets: bool = False) -> Floats:
    """Return X b, (steps, rows) or, for a matrix b, (steps, rows, its columns)."""
    by_type, by_person = design.types.matrix @ coefficients, design.persons.matrix @ coefficients
    if with_offsets:
        by_type, by_person = by_type + type_offsets(design), by_person + design.persons.offset
    shape = *coefficients.shape[1:], steps, len(by_type) // steps
    by_type, by_person = by_type.T.reshape(shape), by_person[design.persons.index].T[..., None, :]

    def of_rows(some: slice) -> Floats:
        own = by_type.take(design.types.index[some], axis=-1)
        own += by_person.take(design.person[some], axis=-1)
        return own

    product = by_rows(of_rows, len(design.person))
    return product if coefficients.ndim == 1 else np.moveaxis(product, 0, -1)


def transposed_times(design: Design, values: Floats) -> Floats:
    """Return X' values for values (steps, rows)."""
    types, persons = design.types, design.persons
    if not persons.matrix.nnz:
        return types.matrix.T @ by_row_type(design, values).ravel()
    by_row = _by_person_row(design, values)
    return types.matrix.T @ by_row_type(design, values).ravel() + persons.matrix.T @ by_row


def by_row_type(design: Design, values: Numbers) -> Floats:
    """Sum values (steps, rows) by the rows of the type matrix, (steps, row types)."""
    n_types = len(design.types.offset) // len(values)
    return np.array([sum_rows_by(design.types.index, step, n_types) for step in values])


def _by_person_row(design: Design, values: Numbers) -> Floats:
    by_person = sum(design.rows_by_person.sum(step) for step in values)
    return sum_by(design.persons.index, np.asarray(by_person), len(design.persons.offset))


def offsets(design: Design, steps: int) -> Floats:
    """Return each row's offset (steps, rows)."""
    by_type, by_person = type_offsets(design), design.persons.offset
    if not (by_type.any() or by_person.any()):
        return np.zeros((steps, len(design.person)))
    return by_type[step_rows(design, steps)] + by_person[person_rows(design)]


def gram(design: Design, weights: Numbers) -> Floats:
    """Return X' diag(weights) X for weights (steps, rows)."""
    types, persons = design.types.matrix, Columns.of(design.persons.matrix)
    total, by_type = np.zeros((types.shape[1],) * 2), by_row_type(design, weights).ravel()
    rows, shape = step_rows(design, len(weights)), (len(by_type), len(design.persons.offset))

    def within_types(some: slice) -> tuple[Ints, Floats]:
        columns = Columns.of(types[some] if shape[0] > _ROWS_AT_ONCE else types)
        return columns.at, columns.weighted_gram(by_type[some])

    def with_persons(some: slice) -> Floats:
        owners = np.tile(design.persons.index.take(design.person[some]), len(weights))
        entries = weights[:, some].astype(float).ravel(), (rows[:, some].ravel(), owners)
        return dense(types.T @ (sparse.coo_array(entries, shape) @ persons.values))

    for at, products in map_blocks(within_types, row_blocks(shape[0])):
        total[np.ix_(at, at)] += products
    if len(persons.at):
        cross = sum_rows(with_persons, len(design.person), shape[0])
        own = persons.weighted_gram(_by_person_row(design, weights))
        total[np.ix_(persons.at, persons.at)] += own
        total[:, persons.at] += cross
        total[persons.at] += cross.T
    return total


def compact_gram(design: Design, weights: Numbers) -> Matrix:
    """Return `gram`, as a sparse matrix if there are many columns and few in each row."""
    types, persons = design.types.matrix, design.persons.matrix
    if types.shape[1] <= MANY_COLUMNS or any(m.nnz > 50 * m.shape[0] for m in (types, persons)):
        check_dense_size(types.shape[1])
        return gram(design, weights)
    rows, flat = step_rows(design, len(weights)).ravel(), weights.ravel().astype(float, copy=False)
    total = types.T @ (types * sum_by(rows, flat, types.shape[0])[:, None])
    if persons.nnz:
        owners = np.tile(person_rows(design), len(weights))
        meetings = sparse.csr_array((flat, (rows, owners)), (types.shape[0], persons.shape[0]))
        cross = types.T @ (meetings @ persons)
        total += cross + cross.T + persons.T @ (persons * meetings.sum(axis=0)[:, None])
    return as_gram(total)


def by_person(design: Design, values: Floats) -> sparse.csr_array:
    """Return X' values summed within each person, (persons, columns), for values (steps, rows)."""
    persons = len(design.persons.index)
    where = np.tile(design.person, len(values)), step_rows(design, len(values)).ravel()
    spread = sparse.csr_array((values.ravel(), where), (persons, len(design.types.offset)))
    own = design.persons.matrix[design.persons.index] * spread.sum(axis=1)[:, None]
    return sparse.csr_array(spread @ design.types.matrix + own)
