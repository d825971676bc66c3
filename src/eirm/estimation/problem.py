"""Make bound data ready for an integrator."""

from dataclasses import dataclass

from eirm.arrays import Floats
from eirm.estimation.basis import Basis, rescale
from eirm.estimation.checks import check_variances
from eirm.estimation.separation import Separation, drop_perfectly_predicted, remaining_rows
from eirm.likelihood.choice import compress
from eirm.likelihood.compressed import CompressedData
from eirm.model.covariance import Covariance
from eirm.model.data import ModelData
from eirm.model.parameters import ParameterMap
from eirm.model.sample import gram


@dataclass(frozen=True, eq=False)
class Problem(CompressedData):
    """Compressed data in well-scaled, independent working columns.

    Attributes
    ----------
    gram
        X'X over the rows of `sample`.
    basis
        Leads from the columns of `whole` to the formula's.
    separation
        Tells which of them `sample` keeps.
    """

    gram: Floats
    basis: Basis
    separation: Separation

    @property
    def coefficients(self) -> ParameterMap:
        """The formula's coefficients in terms of those of `sample`."""
        kept, transform = self.separation.kept, self.basis.transform
        return ParameterMap.linear(transform if kept.all() else transform[:, kept])

    @property
    def n_theta(self) -> int:
        """The number of variance parameters."""
        return sum(covariance.size for covariance in self.covariances)


def prepare(data: ModelData, nagq: int | None = None, thorough: bool = False) -> Problem:
    """Merge persons into cells, choose the working columns and drop perfectly predicted rows."""
    sample, cell = compress(data, nagq)
    whole, basis = rescale(sample)
    sample, separation = drop_perfectly_predicted(whole, data.family, thorough)
    check_variances(sample, data)
    design = sample.design
    covariances = tuple(Covariance.of(*remaining_rows(sample, g)) for g in design.groupings)
    own_gram = basis.gram if sample is whole else gram(design, sample.present)
    return Problem(data, whole, sample, cell, covariances, own_gram, basis, separation)
