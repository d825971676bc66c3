"""The outer effects v: their loadings A = Z Lambda on the rows, and their information.

That information, I + A' (W - G'G) A, ties together all effects that one person meets. It is the
Schur complement of the sparser matrix

    M = [[I,    G A       ],
         [A'G', I + A' W A]],

which has the pattern of Laplace's approximation with a few *auxiliary* variables for each person.
So the same block Cholesky factorisation serves, whether factors are nested, crossed or sparse.
"""

from collections.abc import Sequence
from itertools import combinations_with_replacement

import numpy as np
from scipy import sparse

from eirm.arrays import Floats, sum_by
from eirm.formula.design import Design
from eirm.likelihood.laplace.cholesky import Cholesky
from eirm.likelihood.laplace.ordering import BlockLayout, LatentFactor
from eirm.likelihood.multilevel.conditional import ConditionalLikelihood, Leverages
from eirm.model.covariance import Covariance, split
from eirm.model.sample import person_rows, step_rows
from eirm.numerics.hashing import mix
from eirm.numerics.partition import Partition

#: From this many crossed effects, traces are taken along some probes. With k of them an estimate
#: moves by at most about 1 / sqrt(k) of its error, and by far less where effects hardly correlate.
_MANY_CROSSED, _PROBES = 1_000, 128


class OuterEffects:
    """Products with A and M. Vectors hold all of M's variables, the auxiliary ones included.

    Loadings are (dimensions, rows): one entry of A for each latent dimension of each factor.

    Parameters
    ----------
    design
        Its first grouping factor is the persons, and the others are outer.
    covariances
        Of the outer factors.
    n_terms
        The rows of G for each person.
    """

    def __init__(self, design: Design, covariances: Sequence[Covariance], n_terms: int) -> None:
        self.design, self.covariances = design, tuple(covariances)
        sizes = [n_terms, *(covariance.shape[1] for covariance in covariances)]
        self.layout = layout = BlockLayout(
            [
                LatentFactor(grouping.name, Partition(grouping.index, len(grouping.levels)), size)
                for grouping, size in zip(design.groupings, sizes, strict=True)
            ]
        )
        by_row = [v[:, g.index] for v, g in zip(layout.variables, design.groupings, strict=True)]
        self._auxiliary, self._variables = by_row[0], np.concatenate(by_row[1:])
        self._pairs = [
            (i, j, layout.position(self._variables[i], self._variables[j]))
            for i, j in combinations_with_replacement(range(len(self._variables)), 2)
        ]
        self._links = [layout.position(self._auxiliary, v) for v in self._variables]
        self._own = layout.position(layout.variables[0][:, None], layout.variables[0])
        self.is_effect = np.ones(layout.size, dtype=bool)
        self.is_effect[layout.variables[0]] = False
        self.probes = _probes(layout.crossed) if layout.crossed >= _MANY_CROSSED else None

    def loadings(self, theta: Floats) -> Floats:
        """Return A at the outer factors' covariance parameters."""
        parts = zip(
            self.design.groupings[1:], self.covariances, split(theta, self.covariances), strict=True
        )
        by_type = np.vstack(
            [(g.matrix @ covariance.factor(part)).T for g, covariance, part in parts]
        )
        return by_type.take(self.design.types.index, axis=1)

    def sd_ratios(self, old: Floats, new: Floats) -> Floats | None:
        """Return each variable's old SD over the new, if each factor has one that moved little."""
        if any(covariance.size != 1 for covariance in self.covariances):
            return None
        if not (np.abs(new - old) < np.abs(new) / 3).all():
            return None
        ratios = np.ones(self.layout.size)
        for variables, ratio in zip(self.layout.variables[1:], old / new, strict=True):
            ratios[variables] = ratio
        return ratios

    def theta_gradient(self, by_loading: Floats) -> Floats:
        """Turn a gradient in the loadings into one in theta."""
        types, gradients, first = self.design.types.index, [], 0
        for grouping, covariance in zip(self.design.groupings[1:], self.covariances, strict=True):
            own = by_loading[first : first + covariance.shape[1]]
            by_type = np.array([sum_by(types, row, len(grouping.matrix)) for row in own])
            gradients.append((by_type @ grouping.matrix)[covariance.columns, covariance.rows])
            first += len(own)
        return np.concatenate(gradients)

    def at_rows(self, vector: Floats) -> Floats:
        """Return the effects (dimensions, rows) that each row meets."""
        return vector.take(self._variables)

    def times(self, loadings: Floats, vector: Floats) -> Floats:
        """Return A v (rows,)."""
        return np.einsum("dr,dr->r", loadings, self.at_rows(vector))

    def transposed_times(self, loadings: Floats, values: Floats) -> Floats:
        """Return A' values, for values (steps, rows)."""
        products = loadings * values.sum(axis=0)
        return sum_by(self._variables.ravel(), products.ravel(), self.layout.size)

    def factorize(self, loadings: Floats, conditional: ConditionalLikelihood) -> Cholesky:
        """Factor M. Raises `numpy.linalg.LinAlgError` if it is not positive definite."""
        weight, missing = conditional.weight.sum(axis=0), conditional.missing.sum(axis=1)
        entries = np.zeros(self.layout.entries)
        entries[self.layout.diagonal] = 1.0
        for i, j, positions in self._pairs:
            np.add.at(entries, positions, loadings[i] * loadings[j] * weight)
        for loading, positions in zip(loadings, self._links, strict=True):
            np.add.at(entries, positions.ravel(), (missing * loading).ravel())
        return Cholesky(self.layout, entries)

    def leverages(
        self, loadings: Floats, conditional: ConditionalLikelihood, inverse: Floats
    ) -> tuple[Leverages, Floats]:
        """Return what the derivatives of log det M need, from the stored entries of its inverse.

        Returns
        -------
        leverages
            Of V = A S A', where S is the outer effects' covariance.
        by_loading
            Half the derivative in the loadings.
        """
        covariance_times_loading = np.zeros_like(loadings)
        for i, j, positions in self._pairs:
            entries = inverse.take(positions)
            covariance_times_loading[i] += entries * loadings[j]
            if i != j:
                covariance_times_loading[j] += entries * loadings[i]
        links = np.array([inverse.take(positions) for positions in self._links])
        leverages = Leverages(
            rows=np.einsum("dr,dr->r", covariance_times_loading, loadings),
            between=np.einsum("dkr,dr->kr", links, loadings),
            cells=inverse.take(self._own) - np.eye(len(self._own))[:, :, None],
        )
        by_loading = covariance_times_loading * conditional.weight.sum(axis=0)
        return leverages, by_loading + np.einsum("dkr,ksr->dr", links, conditional.missing)

    def border(
        self, loadings: Floats, conditional: ConditionalLikelihood, change: Floats
    ) -> Floats:
        """Return [G; A'W] t, for a change t (steps or 1, rows) in the predictors."""
        auxiliary = (conditional.missing * change).sum(axis=1)
        total = sum_by(self._auxiliary.ravel(), auxiliary.ravel(), self.layout.size)
        return total + self.transposed_times(loadings, conditional.weight * change)

    def transposed_border(
        self, loadings: Floats, conditional: ConditionalLikelihood, vector: Floats
    ) -> Floats:
        """Return [G', W A] times a vector, (steps, rows).

        For M^-1 g, with g zero on the auxiliary variables, this is H A S g.
        """
        auxiliary = np.einsum("ksr,kr->sr", conditional.missing, vector.take(self._auxiliary))
        return auxiliary + conditional.weight * self.times(loadings, vector)

    def fixed_border(
        self, loadings: Floats, conditional: ConditionalLikelihood
    ) -> sparse.csc_array:
        """Return `border` for every column of the design matrix X, (variables, columns)."""
        design, size = self.design, self.layout.size
        values = np.concatenate([conditional.missing, loadings[:, None] * conditional.weight])
        variables = np.concatenate([self._auxiliary, self._variables])[:, None]
        parts = [(design.types, values, step_rows(design, values.shape[1]))]
        if design.persons.matrix.nnz:
            parts.append((design.persons, values.sum(axis=1, keepdims=True), person_rows(design)))
        total = sparse.csc_array((size, design.types.matrix.shape[1]))
        for part, entries, rows in parts:
            where = tuple(np.broadcast_to(a, entries.shape).ravel() for a in (variables, rows))
            table = sparse.csr_array((entries.ravel(), where), (size, len(part.offset)))
            total = total + table @ part.matrix
        return sparse.csc_array(total)


def _probes(size: int) -> Floats:
    """Deal the variables out to the probes with arbitrary signs: E E' has ones on its diagonal."""
    probes, variables = np.zeros((size, _PROBES), order="F"), np.arange(size)
    probes[variables, variables % _PROBES] = np.where(mix(variables) % 2, 1.0, -1.0)
    return probes
