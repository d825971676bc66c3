"""The models of DIF along a covariate: moderated nonlinear factor analysis (Bauer 2017).

Each item's easiness is linear in the covariate. The ability's mean and log SD follow natural cubic
splines, so that a curved trend in ability does not pass for DIF.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from eirm.arrays import Floats, Ints
from eirm.differential.along import Along
from eirm.differential.methods.explanatory.linking import linked_items
from eirm.differential.methods.explanatory.models import Models
from eirm.estimation.fit import Fit
from eirm.formula import Formula, RandomTerm, Term, build_formula

ENDS = np.array([-0.5, 0.5])
#: From so many persons on, the splines of the mean and of the log SD have so many knots.
_KNOTS = {0: (3, 2), 200: (5, 2), 1_000: (7, 3)}
_OUTER_KNOTS = (0.05, 0.95)


@dataclass(frozen=True, eq=False)
class TrendModels(Models):
    """The models of a study along a covariate, in which a gap or a shift is a linear trend."""

    @property
    def along(self) -> Along:
        """The covariate."""
        assert self.study.along is not None
        return self.study.along

    @cached_property
    def sets(self) -> Ints:
        """Number the sets of items that persons link, (1, items)."""
        if self.study.complete:
            return np.zeros(self.study.administered.shape, dtype=int)
        return linked_items(self.study.responses.stored_scores, np.arange(len(self.along.level)))[
            None
        ]

    def full(self) -> Fit:
        """Fit a linear trend for every item, which includes that of the mean ability."""
        return self._fit([("item", "along")], [self._ability_variances()], {}, {})

    def mean_columns(self, positions: Floats) -> dict[str, Floats]:
        """Return the curved part of the mean ability, which is zero at both ends of the span."""
        knots = self._knots(0)
        low, high = _bends(ENDS, knots).T[:, :, None]
        bends = _bends(positions, knots) - low - (high - low) * (positions - ENDS[0])
        return {f"bend{k}": column for k, column in enumerate(bends, start=1)}

    def spread_columns(self, positions: Floats) -> dict[str, Floats]:
        """Return the terms of the log SD; none if the variance is common."""
        if not self.variance.any():
            return {}

        def basis(at: Floats) -> Floats:
            return np.vstack([at, _bends(at, self._knots(1))])

        origin = basis(ENDS[:1])[:, 0]
        if self.slopes is not None:
            # The slopes' priors and errors depend on the unit, which must not follow the span.
            origin = basis(self.along.positions) @ np.bincount(self.along.level)
            origin /= len(self.along.level)
        columns = basis(positions) - origin[:, None]
        return {f"variance{k}": column for k, column in enumerate(columns, start=1)}

    def _knots(self, spline: int) -> Floats:
        positions, n_persons = self.along.positions, len(self.along.level)
        count = _KNOTS[max(size for size in _KNOTS if size <= n_persons)][spline]
        if len(positions) <= count:
            return positions
        return np.quantile(positions, np.linspace(*_OUTER_KNOTS, count))

    def _by_person(self, columns: Mapping[str, Floats]) -> dict[str, ArrayLike]:
        return {name: column[self.along.level] for name, column in columns.items()}

    def _ability_variances(self) -> RandomTerm:
        return RandomTerm(((),), ("person",))

    def _spread(self) -> tuple[Formula | None, dict[str, ArrayLike]]:
        columns = self._by_person(self.spread_columns(self.along.positions))
        terms: list[Term] = [(), *((name,) for name in columns)]
        return build_formula(None, terms) if columns else None, columns

    def _fit(
        self,
        terms: Sequence[Term],
        variances: Sequence[RandomTerm],
        persons: Mapping[str, ArrayLike],
        items: Mapping[str, ArrayLike],
    ) -> Fit:
        positions = self.along.positions
        bends = self.mean_columns(positions)
        # In the restricted models, the position stands where the focal group's indicator would.
        own = self._by_person({"along": positions, "group1": positions, **bends})
        terms = [*terms, *((name,) for name in bends)]
        return super()._fit(terms, variances, {**persons, **own}, items)


def _bends(positions: Floats, knots: Floats) -> Floats:
    """Return (knots - 2, positions): with a straight line, a basis of the natural cubic splines.

    It is the truncated power basis, which unlike the formulas' ``ns`` keeps the line apart.
    """
    cubes = np.maximum(positions - knots[:, None], 0) ** 3
    quotients = (cubes[:-1] - cubes[-1]) / (knots[-1] - knots[:-1, None])
    return (quotients[:-1] - quotients[-1]) / (knots[-1] - knots[0]) ** 2
