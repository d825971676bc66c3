"""The profile likelihood of an item's infinite DIF, without a refit.

A group in which everybody gave the same answer has a likelihood for the item's easiness that is far
from normal, and it is computed exactly, given the persons' posteriors. All else in the contrast is
finite, and enters by its estimate and error.
"""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from eirm.arrays import Floats, Ints
from eirm.differential.methods.explanatory.cells import CellModel
from eirm.differential.methods.explanatory.contrasts import ItemContrasts
from eirm.differential.methods.explanatory.slopes.item_fits import ItemFits

#: The values of DIF, in the direction of the estimate, at which a profile is given.
SIZES = np.linspace(-12, 12, 121)
_EASINESS = np.linspace(-16, 16, 129)
_ERRORS = np.linspace(-8, 8, 81)


class OwnResponses:
    """The likelihoods of the infinite cells of a model, each made once."""

    def __init__(self, cells: CellModel) -> None:
        self.cells = cells
        self._fits = [ItemFits(cells, group) for group in range(len(cells.study.groups))]
        self._deviances: dict[tuple[int, int], Floats] = {}

    def profiles(self, focal: int, contrast: ItemContrasts, items: Ints) -> Iterator[Floats | None]:
        """Yield each infinite item's deviances at `SIZES`; None if the whole pool is infinite."""
        cells, values = self.cells, self.cells.fit.estimates.values
        own, reference = cells.rows[focal + 1][items], cells.reference_rows(focal)[items]
        own_limits = np.sign(cells.cell_limits[focal + 1, items])
        estimates = (contrast.weights @ cells.easiness_gaps[focal])[items]
        # The easiness that the infinite side would have without DIF is finite.
        side = np.where(own_limits != 0, 1.0, -1.0)
        infinite = sparse.diags_array(1.0 * (side > 0)) @ own
        infinite += sparse.diags_array(1.0 * (side < 0)) @ reference
        fair = infinite @ values - side * estimates
        errors = cells.errors(contrast.rows[items].scaled(-side).plus(infinite))
        for k, item in enumerate(items.tolist()):
            sign = np.sign(cells.limits[focal, item])
            both = side[k] > 0 and cells.reference_limits(focal)[item] != 0
            if cells.study.pooled and (both or side[k] < 0):
                yield None
                continue
            others: Floats = fair[k] + errors[k] * _ERRORS
            penalties: Floats = _ERRORS**2
            if both:
                others = _EASINESS + fair[k] - (reference[[k]] @ values)[0]
                penalties = self._deviance(0, item, sign < 0)
            deviances = self._deviance(focal + 1 if side[k] > 0 else 0, item, sign == side[k])
            easiness = others + side[k] * sign * SIZES[:, None]
            roots = np.interp(easiness, _EASINESS, np.sqrt(deviances))
            yield (roots**2 + penalties).min(axis=1)

    def _deviance(self, group: int, item: int, top: bool) -> Floats:
        if (group, item) not in self._deviances:
            deviances = self._fits[group].extreme_deviances(item, _EASINESS, top)
            self._deviances[group, item] = np.maximum(deviances, 0)
        return self._deviances[group, item]
