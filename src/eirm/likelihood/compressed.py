"""What an integrator is given."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from eirm.arrays import Ints
from eirm.model.covariance import Covariance
from eirm.model.data import ModelData
from eirm.model.predictors import Predictors
from eirm.model.sample import Sample


@dataclass(frozen=True, eq=False)
class CompressedData:
    """A model's data, with the persons who have equal sufficient statistics merged into cells.

    Attributes
    ----------
    whole
        Every row of every cell.
    sample
        `whole` without the perfectly predicted rows, and the columns that only they determine.
    cell : (persons,)
        Each person's cell.
    covariances
        The structure of each grouping factor's random effects.
    predictors
        In the working coefficients. None for a GLMM.
    type_steps : (row types,) or None
        With `predictors`, each type's number of steps; 0 if it is perfectly predicted.
    sd_in_spread
        Whether there is one ability, whose SD is part of the spread and not a theta of its own.
    """

    data: ModelData
    whole: Sample
    sample: Sample
    cell: Ints
    covariances: tuple[Covariance, ...]
    predictors: Predictors | None = field(default=None, kw_only=True)
    type_steps: Ints | None = field(default=None, kw_only=True)
    sd_in_spread: bool = field(default=False, kw_only=True)

    @property
    def n_coefficients(self) -> int:
        """How many entries of a likelihood's argument come before theta."""
        if self.predictors is not None:
            return self.predictors.n_coefficients
        return int(self.sample.design.types.matrix.shape[1])

    def reordered(self, factors: Sequence[int]) -> Ints:
        """Return the places in a likelihood's argument that put the factors in another order."""
        sizes = [covariance.size for covariance in self.covariances]
        if self.sd_in_spread:
            sizes[0] = 0
        first = self.n_coefficients + np.cumsum([0, *sizes])
        thetas = [np.arange(first[k], first[k + 1]) for k in factors]
        return np.concatenate([np.arange(self.n_coefficients), *thetas])
