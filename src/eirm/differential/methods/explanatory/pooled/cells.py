"""The easiness of each item among all the groups but one.

It is the mean of their easiness, weighted by their responses. An easiness includes its group's mean
ability, so where the weights differ from item to item, the groups are first put on one scale.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse

from eirm.arrays import Floats, Ints, sum_by
from eirm.differential.methods.explanatory.cells import CellModel
from eirm.differential.methods.explanatory.curves import Abilities, GroupCurves
from eirm.differential.study import Study
from eirm.glmm import GLMMResult


@dataclass(frozen=True, eq=False, kw_only=True)
class PooledCells(CellModel):
    """A fit of `members`, in the order of a pooled study.

    If group 0 is empty, a copy of group 1 keeps its place, and has no weight.
    """

    members: CellModel

    @classmethod
    def around(cls, members: CellModel, study: Study) -> Self:
        """Read a fit of the ``study.unpooled()``."""
        rasch = members.rasch and cls.around(members.rasch, study)
        steps = members.steps[:, _positions(study)]
        return cls(replace(members.models, study=study), members.fit, steps, rasch, members=members)

    @cached_property
    def positions(self) -> Ints:
        """Each group's position among those of `members`."""
        return _positions(self.study)

    @cached_property
    def model(self) -> GLMMResult:
        """The fit as `eirm.fit` returns it."""
        return self.members.model

    @cached_property
    def sds(self) -> Floats:
        """Each group's ability SD. Group 0 has the geometric mean over everybody."""
        sds = self.members.sds[self.positions]
        return np.append(np.prod(sds**self._shares), sds[1:])

    @cached_property
    def log_sd_rows(self) -> Floats:
        """The coefficients' weights in the logs of `sds`."""
        rows = self.members.log_sd_rows[self.positions]
        return np.vstack([self._shares @ rows, rows[1:]])

    def reference_rows(self, focal: int) -> sparse.csr_array:
        """Return the weights of the coefficients in the other groups' mean easiness."""
        weights = self._weights(focal)
        group, item = np.nonzero(weights)
        mean = sparse.csr_array(
            (weights[group, item], (item, group * weights.shape[1] + item)),
            (weights.shape[1], weights.size),
        )
        return mean @ self._all_rows

    def reference_curves(self, focal: int) -> GroupCurves:
        """Return the curves at the other groups' mean easiness."""
        easiness = np.einsum("gi,gsi->si", self._weights(focal), self._step_easiness)
        return replace(self.curves[focal + 1], easiness=easiness - self.offsets[focal])

    def reference_abilities(self, focal: int) -> Abilities:
        """Return the abilities within a typical one of the other groups."""
        shares, sds = np.delete(self._shares, focal + 1), self.members.sds[self.positions]
        sd = np.prod(np.delete(sds, focal + 1) ** (shares / shares.sum()))
        return replace(self.abilities[focal + 1], sd=sd)

    def reference_limits(self, focal: int) -> Floats:
        """Return the `cell_limits` of the other groups' mean."""
        with np.errstate(invalid="ignore"):
            return np.sum(self.cell_limits, axis=0, where=self._weights(focal) > 0)

    @cached_property
    def offsets(self) -> Floats:
        """What gives each item's reference the mean ability of all the other groups."""
        means, offsets = self._group_means, []
        for focal in range(self.study.n_focal):
            others = np.delete(np.arange(len(means)), focal + 1)
            usual = np.average(means[others], weights=self._shares[others])
            offsets.append(self.slopes * ((means - usual) @ self._weights(focal)))
        return np.array(offsets)

    def _weights(self, focal: int) -> Floats:
        """Return (groups, items). An infinite easiness counts only where no other is finite."""
        counts = self._counts.copy()
        counts[focal + 1] = 0
        finite = counts * (self.cell_limits == 0)
        counts = np.where(finite.any(axis=0), finite, counts)
        return counts / np.maximum(counts.sum(axis=0), 1e-300)

    @cached_property
    def _shares(self) -> Floats:
        totals = sum_by(self.study.group, self.study.weights, len(self.study.groups))
        return totals / totals.sum()

    @cached_property
    def _counts(self) -> Floats:
        """The responses to each item, at their group's mean weight, (groups, items)."""
        return self.study.answered * (self._shares / np.maximum(self.study.sizes, 1))[:, None]

    @cached_property
    def _all_rows(self) -> sparse.csr_array:
        return sparse.vstack(self.rows, format="csr")

    @cached_property
    def _step_easiness(self) -> Floats:
        return np.array([curves.easiness for curves in self.curves])

    @cached_property
    def _group_means(self) -> Floats:
        """Fit easiness = the item's + its slope times the group's mean, by least squares."""
        counts = self._counts * (self.cell_limits == 0)
        easiness = (self._all_rows @ self.fit.estimates.values).reshape(counts.shape)
        within = counts / np.maximum(counts.sum(axis=0), 1e-300)
        centred = easiness - (within * easiness).sum(axis=0)
        information = np.diag(counts @ self.slopes**2) - (counts * self.slopes**2) @ within.T
        return np.linalg.lstsq(information, (counts * centred) @ self.slopes, rcond=1e-10)[0]

    @cached_property
    def _pattern_groups(self) -> Ints:
        return self.members._pattern_groups + int(not self.study.sizes[0])

    @cached_property
    def abilities(self) -> list[Abilities]:
        """Each group's abilities, apart from the mean that its easiness includes."""
        return [self.members.abilities[position] for position in self.positions]


def _positions(study: Study) -> Ints:
    return np.maximum(np.arange(len(study.groups)) - int(not study.sizes[0]), 0)
