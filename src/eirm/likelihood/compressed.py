"""What an integrator is given."""

from dataclasses import dataclass

from eirm.arrays import Ints
from eirm.model.covariance import Covariance
from eirm.model.data import ModelData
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
    """

    data: ModelData
    whole: Sample
    sample: Sample
    cell: Ints
    covariances: tuple[Covariance, ...]
