"""Each person's own responses, long or wide, and their compression into cells.

With a canonical link, a person's integral depends only on the predictors they met and on Z'y, the
raw score for a random intercept; with any other, on their whole pattern. The log-likelihood is
linear in y, so the persons who have equal sufficient statistics become one *cell*: a person with
their mean responses and their total weight.

They are found by a 64-bit hash. Among a million persons, the chance that any two with unequal
statistics share it is below one in ten million.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse

from eirm.arrays import Floats, Ints, Numbers, sum_by
from eirm.formula.design import Design
from eirm.model.sample import Sample
from eirm.numerics.cells import Cells, SparseCells, row_chunks
from eirm.numerics.codes import Codes, runs_of, value_codes
from eirm.numerics.hashing import hash_rows, mix
from eirm.numerics.long_rows import by_rows, copy_rows, map_rows, take_rows


@dataclass(frozen=True, eq=False)
class Long:
    """A response (rows,), out of `trials` (rows,) or one, for each row of a design."""

    design: Design
    response: Ints
    trials: Ints | None
    steps: int
    ordinal: bool

    @property
    def n_persons(self) -> int:
        """The number of persons."""
        return len(self.design.persons.index)

    @property
    def pattern(self) -> Ints:
        """(persons,): each person's covariate pattern, which in long data is their own."""
        return np.arange(self.n_persons)

    @property
    def covariate_class(self) -> Ints:
        """(persons,): a number that is shared by persons whose responses can be summed."""
        return self.design.persons.index

    def sample(self) -> Sample:
        """Return the rows as they are."""
        y = _by_step(self, self.response)
        trials = _ones(len(self.response)) if self.trials is None else self.trials.astype(float)
        return Sample(self.design, copy_rows(y, np.float64), trials, np.ones(self.n_persons))

    def pieces(self) -> Iterator[tuple[slice, "Long"]]:
        """Yield runs of persons with their rows: here all at once."""
        yield slice(0, self.n_persons), self

    def long(self) -> "Long":
        """Return all rows."""
        return self

    def totals(self) -> tuple[Ints, Floats]:
        """Return all responses, and each person's sum."""
        return self.response, sum_by(self.design.person, self.response)

    def cells(self, canonical: bool) -> Ints:
        """Return each person's cell (persons,): by sums if `canonical`, else by whole patterns."""
        design, types = self.design, self.design.types.index
        # Persons merge only if they share their properties and all their row types.
        n_types = len(design.types.offset) // self.steps
        if len(design.persons.offset) > 0.9 * self.n_persons or n_types == len(types):
            return self.pattern
        met = mix(np.arange(n_types), salt=1)
        scored = _score_hashes(design, canonical, self.steps)
        if self.trials is None and self.response.max() < 16:
            values = np.arange(self.response.max() + 1, dtype=np.uint64)
            values = values if canonical else mix(values)
            table = (met + values[:, None] * scored).ravel()
            rows = table[self.response.astype(np.intp) * len(met) + types]
        else:
            values = self.response.astype(np.uint64)
            rows = scored[types] * (values if canonical else mix(values))
            rows += met[types] * (1 if self.trials is None else self.trials.astype(np.uint64))
        key = mix(design.persons.index, salt=2)
        np.add.at(key, design.person, rows)
        return pd.factorize(key)[0]

    def collapse(self, cell: Ints, weights: Floats | None) -> Sample:
        """Return a person for each `cell` (persons,), with rows of one type summed."""
        design = self.design
        total = sum_by(cell, weights)
        y: Numbers = _by_step(self, self.response)
        trials: Numbers | None = self.trials
        if weights is not None:
            share = weights[design.person]
            y, trials = y * share, share if trials is None else share * trials
        owner = np.empty(len(total), dtype=np.intp)
        owner[cell] = self.pattern
        are_alone = np.array_equal(cell, self.pattern)
        row_cell = design.person if are_alone else take_rows(cell, design.person)
        return merged(design, owner, row_cell, design.types.index, y, trials, total)


@dataclass(frozen=True, eq=False)
class Wide:
    """A matrix of scores whose persons share a few covariate patterns.

    Attributes
    ----------
    design
        Its persons are the covariate patterns, one for all who met the same items with the same
        properties, and its rows are sorted by pattern.
    item : (design rows,)
    pattern : (persons,)
    scores : (persons, items)
    """

    design: Design
    item: Ints
    pattern: Ints
    scores: Cells
    steps: int
    ordinal: bool
    #: Each score is one response.
    trials: None = None

    @property
    def n_persons(self) -> int:
        """The number of persons."""
        return len(self.pattern)

    @property
    def covariate_class(self) -> Ints:
        """(persons,): a number that is shared by persons whose responses can be summed."""
        return self.pattern

    @cached_property
    def lengths(self) -> Ints:
        """The number of responses of each pattern."""
        return np.bincount(self.design.person, minlength=len(self.design.persons.index))

    @property
    def piece_size(self) -> int:
        """The number of persons who have at most a million responses."""
        return max(1, 1_000_000 // int(self.lengths.max(initial=1)))

    def rows(self, patterns: Ints) -> tuple[Ints, Ints]:
        """Return the design rows of these patterns, and each row's position in `patterns`."""
        return runs_of(self.lengths, patterns)

    def long(self, persons: slice = slice(None)) -> Long:
        """Return a row for each response of some persons."""
        rows, owner = self.rows(self.pattern[persons])
        design = _reindexed(
            self.design, self.pattern[persons], owner, self.design.types.index[rows]
        )
        response = self.scores[owner + (persons.start or 0), self.item[rows]]
        return Long(design, response, None, self.steps, self.ordinal)

    def pieces(self) -> Iterator[tuple[slice, Long]]:
        """Yield runs of persons with their rows, a million responses or so at a time."""
        for start in range(0, self.n_persons, self.piece_size):
            persons = slice(start, min(start + self.piece_size, self.n_persons))
            yield persons, self.long(persons)

    def totals(self) -> tuple[Ints, Floats]:
        """Return all responses, and each person's sum."""
        return self.scores[self.scores >= 0], np.maximum(self.scores, 0).sum(axis=1)

    def cells(self, canonical: bool) -> Ints:
        """Return each person's cell (persons,): by sums if `canonical`, else by whole patterns."""
        design = self.design
        if len(design.persons.index) > 0.9 * self.n_persons:
            return np.arange(self.n_persons)
        kind = np.arange(self.scores.shape[1])
        if canonical:
            # Items are interchangeable if every pattern gives them the same covariates. A
            # difference from the pattern's first row is zero for a missing item too.
            scored = _score_hashes(design, canonical, self.steps)[design.types.index]
            first = scored[np.searchsorted(design.person, design.person)]
            kind = np.zeros(len(kind), dtype=np.uint64)
            np.add.at(kind, self.item, (scored - first) * mix(design.person, salt=3))
        return pd.factorize(hash_rows(self.scores, kind) + mix(self.pattern, salt=2))[0]

    def collapse(self, cell: Ints, weights: Floats | None) -> Sample:
        """Return a person for each `cell` (persons,), with rows of one type summed."""
        if isinstance(self.scores, SparseCells):
            return self.long().collapse(cell, weights)
        total = sum_by(cell, weights)
        owner = np.empty(len(total), dtype=np.intp)
        owner[cell] = self.pattern
        rows, row_cell = self.rows(owner)
        if len(total) == self.n_persons:
            y: Floats = _by_step(self, self.scores[row_cell, self.item[rows]]) * total[row_cell]
        else:
            y = self._cell_sums(cell, weights, len(total))[:, row_cell, self.item[rows]]
        types = self.design.types.index[rows]
        return merged(self.design, owner, row_cell, types, y, total[row_cell], total)

    def _cell_sums(self, cell: Ints, weights: Floats | None, cells: int) -> Floats:
        order = np.argsort(cell.astype(np.min_scalar_type(cells)), kind="stable")
        sums = np.zeros((self.steps, cells, self.scores.shape[1]))
        for chunk in row_chunks(self.scores):
            persons = order[chunk]
            first, last = cell[persons[0]], cell[persons[-1]] + 1
            starts = np.searchsorted(cell[persons], np.arange(first, last + 1))
            share = np.ones(len(persons)) if weights is None else weights[persons]
            members = sparse.csr_array((share, np.arange(len(persons)), starts))
            scores = np.asarray(self.scores.take(persons, axis=0))
            for step, y in enumerate(_by_step(self, scores)):  # a missing score is never read
                sums[step, first:last] += members @ y.astype(float)
        return sums


Observed = Long | Wide


def missing_patterns(scores: Cells) -> Codes:
    """Give equal codes to the persons who met the same items of `scores` (persons, items)."""
    return value_codes(hash_rows(scores < 0, np.arange(scores.shape[1])))


def _by_step(observed: Observed, responses: Ints) -> Ints:
    """Return y (steps, ...): whether a score reaches each step, or else the response itself."""
    if not observed.ordinal:
        return responses[None]
    return np.array([responses > step for step in range(observed.steps)])


def _score_hashes(design: Design, canonical: bool, steps: int) -> Ints:
    """Hash the row types, equally where a response adds the same to the sufficient statistic."""
    hashes = mix(np.arange(len(design.types.offset) // steps), salt=4)
    if canonical:
        hashes[:] = 1
        for column in design.groupings[0].matrix.T if design.groupings else ():
            hashes = mix(hashes + (column + 0.0).view(np.uint64))
    return hashes | np.uint64(1)


def merged(
    design: Design,
    owner: Ints,
    cell: Ints,
    row_type: Ints,
    y: Numbers,
    trials: Numbers | None,
    weights: Floats,
) -> Sample:
    """Sum weighted rows by cell and type, in that order, and divide by the cells' weights."""
    types = len(design.types.offset) // len(y)

    def keys(some: slice) -> Ints:
        return cell[some].astype(np.int64, copy=False) * types + row_type[some]

    def ascends(some: slice) -> bool:
        own = keys(slice(some.start, some.stop + 1))
        return bool((own[1:] > own[:-1]).all())

    if all(map_rows(ascends, len(cell))):  # there is nothing to merge or to sort
        share = np.ones(1) if (weights == 1).all() else take_rows(weights, cell)
        means = copy_rows(y, np.float64) if len(share) < len(cell) else y / share
        totals = _ones(len(cell)) if trials is None else np.rint(trials / share)
        return Sample(_reindexed(design, owner, cell, row_type), means, totals, weights)
    key = by_rows(keys, len(cell))
    if len(weights) * types <= 4 * len(key):
        counts = np.bincount(key)
        used = np.flatnonzero(counts > 0)
        totals = (counts if trials is None else sum_by(key, trials))[used]
        sums = np.array([sum_by(key, step, len(counts))[used] for step in y])
    else:
        used, key = np.unique(key, return_inverse=True)
        sums, totals = np.array([sum_by(key, step) for step in y]), sum_by(key, trials)
    cell = used // types
    share = weights[cell]
    collapsed = _reindexed(design, owner, cell, used - cell * types)
    return Sample(collapsed, sums / share, np.rint(totals / share), weights)


def _ones(n_rows: int) -> Floats:
    return copy_rows(np.broadcast_to(1.0, n_rows), np.float64)


def _reindexed(design: Design, owner: Ints, person: Ints, row_type: Ints) -> Design:
    """Return `design` on other rows, whose persons are copies of the persons `owner`."""
    labels = pd.RangeIndex(len(owner))
    return replace(
        design,
        types=replace(design.types, index=row_type),
        persons=replace(design.persons, index=design.persons.index[owner]),
        person=person,
        person_labels=labels,
        groupings=tuple(replace(g, index=person, levels=labels) for g in design.groupings),
    )
