"""Make bound data ready for an integrator."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from eirm.arrays import Bools, Floats, Ints, Matrix
from eirm.estimation.basis import Basis, rescale
from eirm.estimation.checks import check_variances
from eirm.estimation.optimizer import Restrictions
from eirm.estimation.separation import (
    Separation,
    drop_perfectly_predicted,
    flat_directions,
    remaining_rows,
)
from eirm.estimation.start import starting_points
from eirm.estimation.variances import VarianceMap
from eirm.likelihood.choice import compress
from eirm.likelihood.compressed import CompressedData
from eirm.model.covariance import Covariance
from eirm.model.data import ModelData
from eirm.model.parameters import ParameterMap
from eirm.model.sample import Sample, compact_gram, dense, offsets, times

#: Beyond this linear predictor a step is as good as certain, whatever its neighbours are.
_EXTREME_PREDICTOR = 20.0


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

    gram: Matrix
    basis: Basis
    separation: Separation

    @property
    def coefficients(self) -> ParameterMap:
        """The formula's coefficients in terms of those of `sample`."""
        kept, transform = self.separation.kept, self.basis.transform
        working = ParameterMap.linear(transform if kept.all() else transform[:, kept])
        held = self.data.held.coefficients
        return working if held is None else replace(working, offset=held.offset)

    @cached_property
    def variances(self) -> VarianceMap:
        """Leads from the free variance parameters to theta."""
        groupings = self.data.design.groupings
        return VarianceMap.of(groupings, self.covariances, self.basis.effects, self.data.held)

    @cached_property
    def restrictions(self) -> Restrictions:
        """What stands between the optimizer and the likelihood."""
        return Restrictions(variances=self.variances if self.data.held.groupings else None)

    def starts(self) -> list[Floats]:
        """Return values of the free parameters to start from, the best first."""
        starts = starting_points(self.sample, self.data.family, self.gram, self.covariances)
        return [self.variances.free(x) for x in starts] if self.data.held.groupings else starts

    def reported(self, x: Floats) -> tuple[Floats, ParameterMap]:
        """Return the formula's coefficients and theta, and their derivatives in x."""
        parameters = self.coefficients.beside(ParameterMap.identity(self.n_theta))
        return parameters.full(x), parameters

    def may_vanish(self, n_free: int) -> Bools:
        """Mark the free parameters that are SDs, or entries of Lambda."""
        marks = self.variances.may_vanish
        return np.concatenate([np.zeros(n_free - len(marks), dtype=bool), marks])

    def threshold_gaps(self, x: Floats) -> Floats:
        """Return the falls in the predictor from each uncertain step to the next."""
        design, steps = self.sample.design, len(self.sample.y)
        eta = times(design, x[: self.n_coefficients], steps) + offsets(design, steps)
        uncertain = self.sample.present & (np.abs(eta) < _EXTREME_PREDICTOR)
        return -np.diff(eta, axis=0)[uncertain[1:] & uncertain[:-1]]

    def flat_directions(
        self, information: Floats, point: Floats, free: Bools, among: Ints
    ) -> tuple[Floats, Floats, Floats]:
        """Return directions that have no information, and their cone.

        The `information` and the directions are on the parameters `among`. The third result is
        information to add. Any will do along these directions, since no finite contrast has a
        part in them.
        """
        columns = among[among < self.n_coefficients]
        gram, size = dense(self.gram[np.ix_(columns, columns)]), len(columns)
        flat, cone = flat_directions(
            self.sample, columns, gram, information[:size, :size], point[columns]
        )
        moved = np.pad(gram @ flat, ((0, len(among) - size), (0, 0)))
        return np.pad(flat, ((0, len(among) - size), (0, 0))), cone, moved @ moved.T

    def limits(self, point: Floats, at_bound: Bools) -> tuple[Floats, Floats]:
        """Return the directions and the cone of the coefficients that a bound kept finite."""
        return np.zeros((self.n_coefficients, 0)), np.zeros((0, 0))

    @property
    def n_theta(self) -> int:
        """The number of variance parameters."""
        return sum(covariance.size for covariance in self.covariances)


def prepare(data: ModelData, nagq: int | None = None, thorough: bool = False) -> Problem:
    """Merge persons into cells, choose the working columns and drop perfectly predicted rows."""
    sample, cell = compress(data, nagq)
    held = data.held.coefficients
    whole, basis = rescale(
        sample if held is None else _constrained(sample, held), data.held.groupings
    )
    if held is not None:
        dropped = (abs(held.matrix) @ basis.aliased > 0) & (abs(held.matrix) @ ~basis.aliased == 0)
        transform = sparse.csr_array(held.matrix @ basis.transform)
        basis = replace(basis, transform=transform, aliased=dropped, null=held.matrix @ basis.null)
    sample, separation = drop_perfectly_predicted(whole, data.family, thorough)
    check_variances(sample, data)
    design = sample.design
    covariances = tuple(Covariance.of(*remaining_rows(sample, g)) for g in design.groupings)
    own_gram = basis.gram if sample is whole else compact_gram(design, sample.present)
    return Problem(data, whole, sample, cell, covariances, own_gram, basis, separation)


def _constrained(sample: Sample, coefficients: ParameterMap) -> Sample:
    """Return the sample with columns for the free coefficients, and the rest as offsets."""
    types, persons = (
        replace(
            part,
            matrix=sparse.csr_array(part.matrix @ coefficients.matrix),
            offset=part.offset + part.matrix @ coefficients.offset,
        )
        for part in (sample.design.types, sample.design.persons)
    )
    return replace(sample, design=replace(sample.design, types=types, persons=persons))
