"""The outer effects v: their loadings A = Z Lambda on the rows, and their information.

That information, I + A' (W - G'G) A, ties together all effects that one person meets. It is the
Schur complement of the sparser matrix

    M = [[I,    G A       ],
         [A'G', I + A' W A]],

which has the pattern of Laplace's approximation with a few *auxiliary* variables for each person.
So the same block Cholesky factorisation serves, whether factors are nested, crossed or sparse.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import combinations_with_replacement

import numpy as np
from scipy import sparse

from eirm.arrays import Floats, Ints, Matrix
from eirm.formula.design import Design, Part
from eirm.likelihood.laplace.cholesky import Cholesky
from eirm.likelihood.laplace.ordering import BlockLayout, LatentFactor
from eirm.likelihood.multilevel.conditional import ConditionalLikelihood, Leverages
from eirm.model.covariance import Covariance, split
from eirm.model.sample import Columns, person_rows, step_rows
from eirm.numerics.hashing import mix
from eirm.numerics.partition import Partition

#: From this many crossed effects, traces are taken along some probes. With k of them an estimate
#: moves by at most about 1 / sqrt(k) of its error, and by far less where effects hardly correlate.
_MANY_CROSSED, _PROBES = 1_000, 128
#: Rows are taken so many at a time, so that what is worked out for them stays in cache.
_ROWS_AT_ONCE = 32_768
_MANY_ROWS = 500_000
#: A dense table is the quicker with up to so many entries for each value that is added to it.
_DENSE_ENTRIES = 3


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
        by_row = [
            v.take(g.index, axis=1) for v, g in zip(layout.variables, design.groupings, strict=True)
        ]
        auxiliary, variables = by_row[0], [row for own in by_row[1:] for row in own]
        # Where memory counts, the places of each row are kept in half the bytes.
        is_large = len(design.person) > _MANY_ROWS and layout.entries < 2**31
        kept = partial(np.asarray, dtype=np.int32 if is_large else np.intp)
        self._auxiliary, self._variables = kept(auxiliary), kept(variables)
        self._pairs = [
            (i, j, kept(layout.position(variables[i], variables[j])))
            for i, j in combinations_with_replacement(range(len(variables)), 2)
        ]
        self._links = [kept(layout.position(auxiliary, v)) for v in variables]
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
        if (by_type == by_type[:, :1]).all():  # random intercepts alone
            return np.broadcast_to(by_type[:, :1], self._variables.shape)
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

    def theta_gradient(self, direct: Floats, *products: tuple[Floats, Floats]) -> Floats:
        """Turn a gradient in the loadings into one in theta.

        That gradient is the sum of r v' over `products` of r (steps, rows) and v, less `direct`.
        """
        types, gradients, first = self.design.types.index, [], 0
        by_type = np.zeros((len(direct), len(self.design.groupings[1].matrix)))
        for rows in self._stretches():
            own, variables = -direct[:, rows], self._variables[:, rows]
            for by_row, vector in products:
                own += _over_steps(by_row, rows) * vector.take(variables)
            for total, values in zip(by_type, own, strict=True):
                np.add.at(total, types[rows], values)
        for grouping, covariance in zip(self.design.groupings[1:], self.covariances, strict=True):
            own = by_type[first : first + covariance.shape[1]]
            gradients.append((own @ grouping.matrix)[covariance.columns, covariance.rows])
            first += len(own)
        return np.concatenate(gradients)

    def times(self, loadings: Floats, vector: Floats) -> Floats:
        """Return A v (rows,)."""
        product = np.empty(loadings.shape[1])
        for rows in self._stretches():
            effects = vector.take(self._variables[:, rows])
            np.einsum("dr,dr->r", loadings[:, rows], effects, out=product[rows])
        return product

    def transposed_times(self, loadings: Floats, values: Floats) -> Floats:
        """Return A' values, for values (steps, rows)."""
        total = np.zeros(self.layout.size)
        for rows in self._stretches():
            _add_at(total, self._variables[:, rows], loadings[:, rows] * _over_steps(values, rows))
        return total

    def factorize(self, loadings: Floats, conditional: ConditionalLikelihood) -> Cholesky:
        """Factor M. Raises `numpy.linalg.LinAlgError` if it is not positive definite."""
        entries = np.zeros(self.layout.entries)
        entries[self.layout.diagonal] = 1.0
        for rows in self._stretches():
            own, missing = loadings[:, rows], _over_steps(conditional.missing, rows)
            weighted = own * _over_steps(conditional.weight, rows)
            for i, j, positions in self._pairs:
                np.add.at(entries, positions[rows], own[i] * weighted[j])
            for loading, positions in zip(own, self._links, strict=True):
                _add_at(entries, positions[:, rows], missing * loading)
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
        diagonal, between = np.empty(loadings.shape[1]), np.empty(self._auxiliary.shape)
        by_loading = np.empty(loadings.shape)
        for rows in self._stretches():
            own = loadings[:, rows]
            times_covariance = np.zeros(own.shape)
            for i, j, positions in self._pairs:
                entries = inverse.take(positions[rows])
                times_covariance[i] += entries * own[j]
                if i != j:
                    times_covariance[j] += entries * own[i]
            links = np.array([inverse.take(positions[:, rows]) for positions in self._links])
            diagonal[rows] = np.einsum("dr,dr->r", times_covariance, own)
            between[:, rows] = np.einsum("dkr,dr->kr", links, own)
            by_loading[:, rows] = times_covariance * _over_steps(conditional.weight, rows)
            by_loading[:, rows] += np.einsum("dkr,ksr->dr", links, conditional.missing[..., rows])
        cells = inverse.take(self._own) - np.eye(len(self._own))[:, :, None]
        return Leverages(diagonal, between, cells), by_loading

    def border(
        self, loadings: Floats, conditional: ConditionalLikelihood, change: Floats
    ) -> Floats:
        """Return [G; A'W] t, for a change t (steps or 1, rows) in the predictors."""
        total = self.transposed_times(loadings, conditional.weight * change)
        for rows in self._stretches():
            own = conditional.missing[..., rows] * change[..., rows]
            _add_at(total, self._auxiliary[:, rows], _over_steps(own))
        return total

    def transposed_border(
        self, loadings: Floats, conditional: ConditionalLikelihood, vector: Floats
    ) -> Floats:
        """Return [G', W A] times a vector, (steps, rows).

        For M^-1 g, with g zero on the auxiliary variables, this is H A S g.
        """
        product = conditional.weight * self.times(loadings, vector)
        for rows in self._stretches():
            auxiliary = vector.take(self._auxiliary[:, rows])
            product[:, rows] += np.einsum("ksr,kr->sr", conditional.missing[..., rows], auxiliary)
        return product

    def fixed_border(self, loadings: Floats, conditional: ConditionalLikelihood) -> Matrix:
        """Return `border` for every column of the design matrix X, (variables, columns).

        It is dense where the persons meet most of the row types.
        """
        design, size = self.design, self.layout.size
        values = np.concatenate([conditional.missing, loadings[:, None] * conditional.weight])
        variables = np.concatenate([self._auxiliary, self._variables])[:, None]
        is_dense = size * max(design.types.matrix.shape) <= _DENSE_ENTRIES * values.size

        def table(entries: Floats, rows: Ints, part: Part) -> sparse.coo_array:
            where = tuple(np.broadcast_to(a, entries.shape).ravel() for a in (variables, rows))
            return sparse.coo_array((entries.ravel(), where), (size, len(part.offset)))

        by_type, x = (
            table(values, step_rows(design, values.shape[1]), design.types),
            design.types.matrix,
        )
        total = by_type.toarray() @ x.toarray() if is_dense else by_type.tocsr() @ x
        if not design.persons.matrix.nnz:
            return total
        at, w = Columns.of(design.persons.matrix)
        by_person = table(_over_steps(values)[:, None], person_rows(design), design.persons)
        return (
            total + sparse.csr_array(by_person @ w) @ sparse.eye_array(x.shape[1], format="csr")[at]
        )

    def _stretches(self) -> Iterator[slice]:
        starts = range(0, self._variables.shape[1], _ROWS_AT_ONCE)
        return (slice(start, start + _ROWS_AT_ONCE) for start in starts)


def _over_steps(values: Floats, rows: slice = slice(None)) -> Floats:
    """Sum some rows of (..., steps, rows) over the steps."""
    return values[..., 0, rows] if values.shape[-2] == 1 else values[..., rows].sum(axis=-2)


def _add_at(total: Floats, places: Ints, values: Floats) -> None:
    """Add values (n, rows) at their places, which NumPy does quickly along one axis alone."""
    for own_places, own in zip(places, values, strict=True):
        np.add.at(total, own_places, own)


def _probes(size: int) -> Floats:
    """Deal the variables out to the probes with arbitrary signs: E E' has ones on its diagonal."""
    probes, variables = np.zeros((size, _PROBES), order="F"), np.arange(size)
    probes[variables, variables % _PROBES] = np.where(mix(variables) % 2, 1.0, -1.0)
    return probes
