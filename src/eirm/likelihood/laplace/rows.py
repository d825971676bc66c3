"""The rows of the long table: their fixed effects and their family."""

import numpy as np
from scipy import sparse

from eirm.arrays import Floats
from eirm.families import Derivatives, Family
from eirm.formula.design import Design
from eirm.model.sample import person_rows, type_offsets
from eirm.numerics.partition import Partition

_ENTRIES_IN_CACHE = 16_384


class Rows:
    """Sums of the rows of the design matrix X, and the family's values some rows at a time.

    Attributes
    ----------
    types, persons
        The rows that share a row of ``design.types.matrix``, or of ``design.persons.matrix``.
    chunks
        Slices of rows short enough for their arithmetic to stay in cache.
    """

    def __init__(self, design: Design, y: Floats, trials: Floats, family: Family) -> None:
        self.design, self.y, self.trials, self.family = design, y, trials, family
        self.steps, count = y.shape
        self.types = Partition(design.types.index, len(design.types.offset) // self.steps)
        self.persons = Partition(person_rows(design), len(design.persons.offset))
        length = _ENTRIES_IN_CACHE // self.steps
        self.chunks = [slice(start, start + length) for start in range(0, count, length)]
        if family.ordinal:
            self._totals = np.array([self.types.sum(step) for step in y]), self.types.sum(trials)

    def sums(self, classes: Partition, weights: Floats) -> sparse.csr_array:
        """Add up the rows of X, times weights (steps, rows), within classes."""
        by_type = sparse.hstack([classes.table(self.types, step) for step in weights], "csr")
        by_person = classes.table(self.persons, over_steps(weights))
        return by_type @ self.design.types.matrix + by_person @ self.design.persons.matrix

    def possible(self, beta: Floats) -> bool:
        """Tell whether the thresholds are in order, which no random effect can change."""
        if not self.family.ordinal:
            return True
        eta = self.design.types.matrix @ beta + type_offsets(self.design)
        return bool(
            np.isfinite(self.family.loglik(eta.reshape(self.steps, -1), *self._totals)).all()
        )

    def loglik(self, eta: Floats) -> float:
        """Return the log-likelihood of all rows."""
        return float(sum(self.family.loglik(*self.part(eta, rows)).sum() for rows in self.chunks))

    def derivatives(self, eta: Floats, out: Derivatives) -> None:
        """Write every row's derivatives into `out`."""
        for rows in self.chunks:
            for whole, part in zip(
                out, self.family.derivatives(*self.part(eta, rows)), strict=True
            ):
                whole[:, rows] = part

    def part(self, eta: Floats, rows: slice) -> tuple[Floats, Floats, Floats]:
        """Return the family's arguments for some rows."""
        return eta[:, rows], self.y[:, rows], self.trials[rows]


def over_steps(values: Floats) -> Floats:
    """Sum (steps, rows) over steps, without a copy if there is one step."""
    return values[0] if len(values) == 1 else values.sum(axis=0)
