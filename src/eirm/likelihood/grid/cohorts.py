"""Divide the persons into cohorts that share nodes and curves, and count their responses."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse import csgraph

from eirm.arrays import Floats, Ints, sum_by
from eirm.families import Binomial, Family
from eirm.model.observed import Long, Observed, Wide
from eirm.numerics.cells import row_chunks, subset
from eirm.numerics.codes import Codes, distinct_rows, example_rows
from eirm.numerics.hashing import hash_rows, mix
from eirm.numerics.long_rows import by_rows
from eirm.numerics.partition import Partition

#: Up to this many populations, a grid for each costs less than a latent regression's weights.
_FEW_POPULATIONS = 6
#: Populations that mostly meet row types of their own get a grid each, up to this many.
_MOST_POPULATIONS = 1_000
#: On most tests, so many rows show that all row types are linked.
_FIRST_ROWS = 10_000
#: With up to this many columns of counts, many persons have equal rows, which are merged.
_REPEATING_COLUMNS = 30
_FEW_PATTERNS = 1_000
#: A subsample has about this many persons, and at least so many for each row type.
_SUBSAMPLE, _SUBSAMPLE_PER_TYPE = 20_000, 4_000
#: A large subsample is so many times that.
_LARGE_SUBSAMPLES = 4


@dataclass(frozen=True, eq=False)
class TypeBlock:
    """The row types of a cohort that have one family and one number of steps.

    Attributes
    ----------
    types : (types,)
    scored : (steps, types)
        The column of the cohort's counts for each category above zero.
    answered : (types,)
        The column that counts all responses. Types that the same persons answered share one.
    """

    family: Family
    types: Ints
    scored: Ints
    answered: Ints

    @property
    def steps(self) -> int:
        """The number of categories above zero."""
        return len(self.scored)

    @cached_property
    def columns(self) -> Ints:
        """(categories, types): `answered`, and then `scored`."""
        return np.vstack([self.answered, self.scored])

    @cached_property
    def is_one_booklet(self) -> bool:
        """Whether the same persons answered all the types."""
        return bool((self.answered == self.answered[0]).all())


@dataclass(frozen=True, eq=False)
class Cohort:
    """Persons who share nodes. Those with equal responses may be merged into one pattern.

    Attributes
    ----------
    persons, pattern : (persons,)
        Each one's position in the data, and row of `counts`.
    counts : (patterns, columns)
    weights : (patterns,)
    populations
        The rows of the mean and the spread that occur.
    population : (patterns,)
        A position in `populations`.
    """

    persons: Ints
    pattern: Ints
    counts: Ints
    weights: Floats
    populations: Ints
    population: Ints
    blocks: tuple[TypeBlock, ...]

    @property
    def is_regression(self) -> bool:
        """Whether the persons differ in mean or spread."""
        return len(self.populations) > 1

    @cached_property
    def answered(self) -> Ints:
        """The column of `counts` that counts each type's responses, over all blocks."""
        return np.concatenate([block.answered for block in self.blocks])

    @cached_property
    def most_responses(self) -> float:
        """The largest number of responses of one person."""
        columns, n_types = np.unique(self.answered, return_counts=True)
        return float((self.counts.take(columns, axis=1) @ n_types.astype(np.float32)).max())

    @cached_property
    def subsample(self) -> "Cohort | None":
        """A random part of a large cohort, weighted up to the whole; None for a small one."""
        return self._random_part(1)

    @cached_property
    def large_subsample(self) -> "Cohort | None":
        """A `subsample` that is large enough for the posterior covariance in standard errors."""
        return self._random_part(_LARGE_SUBSAMPLES)

    def _random_part(self, times: int) -> "Cohort | None":
        n_patterns = len(self.counts)
        # In a regression, a part could miss all the persons who inform some coefficient.
        if self.is_regression or n_patterns < 2 * times * _SUBSAMPLE:
            return None
        rarest = np.count_nonzero(self.counts[:, np.unique(self.answered)], axis=0).min()
        share = times * max(_SUBSAMPLE / n_patterns, _SUBSAMPLE_PER_TYPE / rarest)
        # Patterns that stand for many persons are the likelier to be drawn.
        chance = np.minimum(share * self.weights / self.weights.mean(), 1)
        drawn = np.flatnonzero(np.random.default_rng(0).random(n_patterns) < chance)
        if 2 * len(drawn) > n_patterns:
            return None
        return replace(
            self,
            persons=drawn[:0],
            pattern=drawn[:0],
            counts=self.counts[drawn],
            weights=self.weights[drawn] / chance[drawn],
            population=self.population[drawn],
        )


def build_cohorts(
    observed: Observed, families: Sequence[Family], steps: Ints, population: Ints, weights: Floats
) -> tuple[Cohort, ...]:
    """Return the cohorts. A person with no weight, or with no row type that has steps, is in none.

    Parameters
    ----------
    families, steps : (row types,)
    population : (persons of the design,)
    weights : (persons,)
    """
    design = observed.design
    person, row_type = design.person, design.types.index
    kept: Ints | slice = slice(None) if steps.all() else np.flatnonzero(steps[row_type] > 0)
    cohort = _cohort_numbers(person[kept], row_type[kept], population)
    of_person = np.where(weights > 0, cohort[observed.pattern], -1)
    cohorts = []
    n_cohorts = int(cohort.max()) + 1
    of_row = cohort.astype(np.min_scalar_type(-n_cohorts - 1))[person]
    if not steps.all():
        of_row[steps[row_type] == 0] = -1
    members = zip(_members(of_person, n_cohorts), _members(of_row, n_cohorts), strict=True)
    for persons, rows in members:
        if not len(persons):
            continue
        if isinstance(observed, Wide):
            types, by_category = _count_wide(observed, persons, rows, steps)
        else:
            types, by_category = _count_long(observed, persons, rows, steps)
        counts, blocks = _arrange(by_category, types, families, steps)
        local, populations = pd.factorize(population[observed.pattern[persons]], sort=True)
        pattern = np.arange(len(persons))
        whole = Cohort(persons, pattern, counts, weights[persons], populations, local, blocks)
        cohorts.append(_in_order_of_score(_merge_equal(whole)))
    return tuple(cohorts)


def by_family_and_steps(
    types: Ints, families: Sequence[Family], steps: Ints
) -> dict[tuple[Family, int], list[int]]:
    """Return the positions in `types` of those that have each family and number of steps."""
    members: dict[tuple[Family, int], list[int]] = {}
    for position, t in enumerate(types.tolist()):
        # With one step, both ordinal families are the binomial.
        family = families[t] if steps[t] > 1 else Binomial(families[t].link)
        members.setdefault((family, int(steps[t])), []).append(position)
    return members


def _cohort_numbers(person: Ints, row_type: Ints, population: Ints) -> Ints:
    """Number the design's persons by cohort, given the person and type of each row; -1 for none.

    Populations that are linked by no row type are apart. Linked ones are apart too if they are
    few, or if most of their types are their own.
    """
    n_populations, n_types = int(population.max()) + 1, int(row_type.max(initial=0)) + 1
    first, has_rows = slice(_FIRST_ROWS), Partition(person, len(population)).sizes() > 0
    if n_populations == 1 or (
        n_populations > _MOST_POPULATIONS and _are_linked(person[first], row_type[first], n_types)
    ):
        return np.where(has_rows, 0, -1)
    digits = [Codes(population[person], n_populations), Codes(row_type, n_types)]
    shown = distinct_rows(digits, len(person)).example
    where = population[person[shown]], n_populations + row_type[shown]
    size = n_populations + n_types
    meets = sparse.csr_array((np.ones(len(shown), bool), where), (size, size))
    n_parts, part = csgraph.connected_components(meets, directed=False)
    of_population = part[:n_populations]
    populations = np.bincount(of_population, minlength=n_parts)
    types = np.bincount(part[n_populations:], minlength=n_parts)
    pairs = np.bincount(part, np.diff(meets.indptr), n_parts)
    own_types = (3 * pairs < populations * types) & (types > 4 * populations)
    apart = (populations <= _FEW_POPULATIONS) | (own_types & (populations <= _MOST_POPULATIONS))
    key = np.where(apart[of_population], n_parts + np.arange(n_populations), of_population)
    return np.where(has_rows, pd.factorize(key)[0][population], -1)


def _are_linked(person: Ints, row_type: Ints, n_types: int) -> bool:
    """Tell whether the persons of these rows link all row types."""
    size = n_types + int(person.max()) + 1
    meets = sparse.csr_array(
        (np.ones(len(person), bool), (row_type, n_types + person)), (size, size)
    )
    return not csgraph.connected_components(meets, directed=False)[1][:n_types].any()


def _members(number: Ints, size: int) -> Iterator[Ints]:
    """Yield the positions that hold 0, 1, ..., size - 1."""
    if size <= _FEW_POPULATIONS:
        yield from (np.flatnonzero(number == k) for k in range(size))
        return
    order = np.argsort(number.astype(np.min_scalar_type(-size - 1)), kind="stable")
    ends = np.searchsorted(number[order], np.arange(size + 1))
    yield from (order[ends[k] : ends[k + 1]] for k in range(size))


def _count_wide(wide: Wide, persons: Ints, rows: Ints, steps: Ints) -> tuple[Ints, list[Ints]]:
    """Return the types of some design rows, and the counts of `persons` for `_arrange`."""
    design, n_items = wide.design, wide.scores.shape[1]
    row_type, item = design.types.index[rows], wide.item[rows]
    pairs = distinct_rows([Codes(row_type, row_type.max() + 1), Codes(item, n_items)], len(rows))
    pair_type, pair_item = row_type[pairs.example], item[pairs.example]
    columns = None if np.array_equal(pair_item, np.arange(n_items)) else pair_item
    scores = np.asarray(subset(wide.scores, persons, columns))
    # An item that is of several types is in several columns, of which a person met only one.
    owner = design.person[rows]
    if np.count_nonzero(scores >= 0) > np.bincount(owner)[wide.pattern[persons]].sum():
        owner, owners = pd.factorize(owner, sort=True)
        met = np.zeros((len(owners), len(pair_type)), bool)
        met[owner, pairs.number] = True
        scores[~met[np.searchsorted(owners, wide.pattern[persons])]] = -1
    types, first = np.unique(pair_type, return_index=True)
    marks = [scores >= 0, *(scores == k for k in range(1, steps[types].max() + 1))]
    if len(types) == len(pair_type):
        return types, [mark.view(np.uint8) for mark in marks]
    kind = np.min_scalar_type(n_items)
    return types, [np.add.reduceat(mark, first, axis=1, dtype=kind) for mark in marks]


def _count_long(long: Long, persons: Ints, rows: Ints, steps: Ints) -> tuple[Ints, list[Ints]]:
    """Return the types of some rows, and the counts of `persons` as `_arrange` takes them."""
    design = long.design
    place = np.full(long.n_persons, -1)
    place[persons] = np.arange(len(persons))
    if len(persons) < long.n_persons:
        rows = rows[place[design.person[rows]] >= 0]
    some: Ints | slice = slice(None) if len(rows) == len(design.person) else rows
    row_type = design.types.index[some]
    column, example = distinct_rows([Codes(row_type, len(steps))], len(rows))
    types = row_type[example].astype(np.intp)
    person, first_cell = design.person[some], place * len(types)
    cell = by_rows(lambda rows: first_cell.take(person[rows]) + column[rows], len(column))
    response = long.response[some]
    amounts = [None if long.trials is None else long.trials[some]]
    if long.ordinal:
        amounts += [response == k for k in range(1, steps[types].max() + 1)]
    else:
        amounts += [response]
    counts: list[Ints] = []
    for amount in amounts:
        total = np.zeros((len(persons), len(types)), np.uint8)
        total.ravel()[cell] = 1 if amount is None else amount
        # That is the sum, unless a person met a type twice or a count is large.
        if total.sum() != (len(cell) if amount is None else amount.sum()):
            sums = np.bincount(cell, amount, total.size).reshape(total.shape)
            total = sums.astype(np.min_scalar_type(int(sums.max())))
        counts.append(total)
    return types, counts


def _arrange(
    by_category: list[Ints], types: Ints, families: Sequence[Family], steps: Ints
) -> tuple[Ints, tuple[TypeBlock, ...]]:
    """Put the counts side by side in blocks, with one column for types that are answered together.

    `by_category` holds (persons, types) counts: of all responses, then of category 1, 2, ...
    """
    answered = by_category[0]
    if answered.min() == answered.max():
        booklet = np.zeros(len(types), int)
    else:
        by_type = np.ascontiguousarray(answered.T)
        booklet = pd.factorize(np.array([column.tobytes() for column in by_type], object))[0]
    n_scored, start = int(steps[types].sum()), 0
    columns, blocks = [], []
    for (family, n_steps), own in by_family_and_steps(types, families, steps).items():
        for counts in by_category[1 : n_steps + 1]:
            columns.append(counts if len(own) == len(types) else counts[:, own])
        scored = start + np.arange(n_steps * len(own)).reshape(n_steps, -1)
        blocks.append(TypeBlock(family, types[own], scored, n_scored + booklet[own]))
        start += scored.size
    columns.append(answered[:, example_rows(booklet, booklet.max() + 1)])
    return np.ascontiguousarray(np.hstack(columns)), tuple(blocks)


def _merge_equal(cohort: Cohort) -> Cohort:
    """Merge the persons of a short test who have the same population and the same counts."""
    n_columns = cohort.counts.shape[1]
    if n_columns > _REPEATING_COLUMNS or cohort.counts.dtype != np.uint8:
        return cohort
    key = hash_rows(cohort.counts, np.arange(n_columns)) + mix(cohort.population, salt=2)
    pattern, distinct = pd.factorize(key)
    example = example_rows(pattern, len(distinct))
    return replace(
        cohort,
        pattern=pattern,
        counts=cohort.counts[example],
        weights=sum_by(pattern, cohort.weights),
        population=cohort.population[example],
    )


def _in_order_of_score(cohort: Cohort) -> Cohort:
    """Sort the patterns by mean score, so that neighbours have their mass on the same few nodes."""
    if len(cohort.counts) < _FEW_PATTERNS:
        return cohort
    points = np.zeros((cohort.counts.shape[1], 2), np.float32)
    for block in cohort.blocks:
        points[block.scored, 0] = np.arange(1, block.steps + 1)[:, None]
        np.add.at(points[:, 1], block.answered, block.steps)
    runs = [cohort.counts[rows].astype(np.float32) @ points for rows in row_chunks(cohort.counts)]
    earned, possible = np.vstack(runs).T
    order = np.argsort((255 * earned / np.maximum(possible, 1)).astype(np.uint8), kind="stable")
    place = np.empty_like(order)
    place[order] = np.arange(len(order))
    return replace(
        cohort,
        pattern=place[cohort.pattern],
        counts=cohort.counts.take(order, axis=0),
        weights=cohort.weights[order],
        population=cohort.population[order],
    )
