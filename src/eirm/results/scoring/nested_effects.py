"""The joint errors of nested item effects, as in ``(1|bundle/item)``.

The responses tell the sum of an item's effect and its bundle's far better than either, so the two
errors largely cancel. A fit keeps each factor's own covariances alone.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import permutations
from typing import Self

import numpy as np
import pandas as pd

from eirm.arrays import Floats, Ints
from eirm.formula import Grouping
from eirm.formula.factors import Factor, positions
from eirm.likelihood.multilevel.hierarchy import lies_within
from eirm.model.data import ModelData
from eirm.numerics.codes import Codes, distinct_rows
from eirm.results.fitted import FittedModel, LevelEffects
from eirm.results.margins.mode_errors import ModeErrors
from eirm.results.row_predictors import ModelRows

#: The information on the effects that persons share is inverted whole.
MOST_JOINT_EFFECTS = 4_000


@dataclass(frozen=True, eq=False)
class JointItemEffects:
    """The conditional covariance of all item effects that meet in one response.

    Attributes
    ----------
    levels
        For each grouping factor with item effects, its level in each combination that occurs.
    covariances : (combinations, effects, effects)
        The factors' effects stand side by side, in the order of `levels`.
    """

    levels: Mapping[str, Factor]
    covariances: Floats

    @classmethod
    def of(cls, model: FittedModel, data: ModelData, modes: Mapping[str, LevelEffects]) -> Self:
        """Work it out from the information at the `modes` of all grouping factors."""
        groupings = _item_factors(model, data)
        digits = [
            Codes(own, len(grouping.levels))
            for grouping, own in zip(groupings, _step_levels(groupings, model.steps), strict=True)
        ]
        example = distinct_rows(digits, len(digits[0].values)).example
        places = {g.name: own.values[example] for g, own in zip(groupings, digits, strict=True)}
        covariances = ModeErrors(ModelRows(model, data), modes).covariances(places)
        return cls({g.name: Factor(places[g.name], g.levels) for g in groupings}, covariances)

    def variances(self, groupings: Sequence[Grouping], z: Sequence[Floats]) -> Floats:
        """Return the variance (steps, rows) of the sum of z b, or NaN for a new combination.

        Each of the `groupings` has its covariates `z` (steps, rows, effects).
        """
        given = [
            positions(grouping.levels, self.levels[grouping.name].levels)[own]
            for grouping, own in zip(groupings, _step_levels(groupings, len(z[0])), strict=True)
        ]
        known = pd.MultiIndex.from_arrays([self.levels[g.name].codes for g in groupings])
        place = known.get_indexer(pd.MultiIndex.from_arrays(given)).reshape(z[0].shape[:2])
        joined = np.concatenate(z, axis=2)
        variances = np.einsum("sri,srij,srj->sr", joined, self.covariances[place], joined)
        return np.where(place < 0, np.nan, variances)


def needs_joint_effects(model: FittedModel, data: ModelData) -> bool:
    """Tell whether some item factors are nested, and the shared effects are not too many."""
    n_effects = sum(own.values.size for own in model.shared_effects.values())
    return n_effects <= MOST_JOINT_EFFECTS and are_nested(_item_factors(model, data))


def are_nested(groupings: Iterable[Grouping]) -> bool:
    """Tell whether one of some grouping factors lies within another."""
    return any(lies_within(*pair) for pair in permutations(groupings, 2))


def _item_factors(model: FittedModel, data: ModelData) -> list[Grouping]:
    shared = (g for g in data.design.groupings if g.name in model.shared_effects)
    return [grouping for grouping in shared if "item" in model.roles.effects[grouping.name]]


def _step_levels(groupings: Iterable[Grouping], steps: int) -> list[Ints]:
    """Return each factor's level for every row at every step, step after step."""
    return [np.broadcast_to(g.step_levels, (steps, len(g.index))).ravel() for g in groupings]
