"""The terms of an item response model: hypotheses that some of its parameters are equal."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse

from eirm.arrays import Floats, Ints
from eirm.errors import OptionError
from eirm.inference.constraints import Constraints
from eirm.inference.estimates import Estimates
from eirm.inference.terms import TermColumns, TermTests, no_effect
from eirm.model.presets import ParameterLayout
from eirm.model.presets.definition import GUESSING, LOCATIONS, SLOPE
from eirm.numerics.rank import independent_columns


@dataclass(frozen=True, eq=False)
class EqualityTests(TermTests):
    """Tests under the names that the same terms have in `fit`.

    Attributes
    ----------
    equalities
        For each term, the constraints (rows, parameters) and their constants that take it out.
    free
        The directions (parameters, free parameters) that the model's own constraints leave.
    """

    equalities: Mapping[str, tuple[sparse.csr_array, Floats]]
    free: sparse.csr_array | None

    @classmethod
    def of(cls, layout: ParameterLayout, estimates: Estimates) -> Self:
        """Find the terms that a model has."""
        model, index = layout.model, layout.item_index
        group, (means, sds) = ":".join(model.group_by), layout.ability_index.T
        by_group = {
            f"item:{group}": index[:, LOCATIONS],
            f"discrimination:item:{group}": index[:, SLOPE],
            f"guessing:item:{group}": index[:, GUESSING],
        }
        equalities = {
            group: _equal(means[:, None], layout.size, reference=0.0),
            f"spread:{group}": _equal(sds[:, None], layout.size, reference=1.0),
        }
        for name, slot in (("discrimination", SLOPE), ("guessing", GUESSING)):
            equalities[f"{name}:item"] = _equal(index[:, slot].reshape(-1, 1), layout.size)
        for name, own in by_group.items():
            equalities[name] = _equal(own.reshape(len(own), -1), layout.size)
        equalities = {name: own for name, own in equalities.items() if len(own[1])}
        terms = {name: _term(name, group) for name in equalities}
        held = layout.held.coefficients
        free = None if held is None else sparse.csr_array(held.matrix)
        return cls(estimates, terms, np.zeros(layout.size, dtype=bool), equalities, free)

    def containing(self, name: str) -> list[str]:
        """Return the interactions that hold a term.

        The groups' abilities are measured on the items that they share, whichever others differ.
        """
        return super().containing(name) if name.endswith(":item") else []

    def table(self, kind: str) -> pd.DataFrame:
        """Test each term."""
        if kind == "III":
            raise OptionError("A result of fit_irt has no coding of its terms, so leave type= out.")
        return super().table(kind)

    def constraints(self, names: Collection[str]) -> Constraints:
        """Return the constraints that take terms out of the model. There may be none."""
        self.check_removable(names)
        matrix, constants = self._stacked(names)
        return Constraints(matrix, constants, [no_effect(names)] * len(matrix))

    def _stacked(self, names: Collection[str]) -> tuple[Floats, Floats]:
        matrices, constants = zip(*(self.equalities[name] for name in names), strict=True)
        matrix = sparse.vstack(matrices, format="csr")
        moved = matrix if self.free is None else matrix @ self.free
        kept = independent_columns((moved @ moved.T).toarray())[0]
        return matrix[kept].toarray(), np.concatenate(constants)[kept]

    def _wald(self, names: list[str]) -> tuple[float, int, int]:
        if not names:
            return 0.0, 0, 0
        matrix, constants = self._stacked(names)
        values, covariance = self.estimates.combine(matrix)
        finite = np.isfinite(values) & np.isfinite(np.diag(covariance))
        if not finite.any():
            return 0.0, 0, len(values)
        statistic = self.estimates.wald_statistic(
            (values - constants)[finite], covariance[np.ix_(finite, finite)]
        )
        return statistic, int(finite.sum()), int((~finite).sum())


def _term(name: str, group: str) -> TermColumns:
    predictor, _, variables = name.partition(":")
    if name == group or predictor == "item":
        predictor, variables = "", name
    return TermColumns(np.zeros(0, dtype=int), frozenset(variables.split(":")), predictor, False)


def _equal(
    index: Ints, size: int, reference: float | None = None
) -> tuple[sparse.csr_array, Floats]:
    """Make the parameters in each column of `index` equal; -1 marks a value that is none.

    If the first is no parameter but the known value `reference`, the others take that value.
    """
    identity = sparse.eye_array(size, format="csr")
    if reference is not None and index[0, 0] < 0:
        free = index[index >= 0]
        return identity[free], np.full(len(free), reference)
    last = np.broadcast_to(index.max(axis=0), index.shape)
    pairs = np.unique(np.array([index, last])[:, (index >= 0) & (index != last)], axis=1)
    return identity[pairs[0]] - identity[pairs[1]], np.zeros(pairs.shape[1])
