"""Laplace's approximation over outer effects that another likelihood takes as coefficients.

This asks only for that likelihood's gradient and observed information, so it serves around
testlets, discriminations and guessing. The symbols are those of `outer_laplace`.

With S = R R', tr(S A' H A) is the sum of minus the second derivatives of l along the columns of
A R. Its gradient is therefore a sum of second differences of the gradient of l. A few sums of
those columns with balanced signs stand in for all of them. That is exact where the effects are
independent given the responses, as those of schools are. Otherwise it errs by the derivatives of
their correlations, which moves an estimate by a few hundredths of its standard error at most.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self, TypeAlias

import numpy as np
from scipy import linalg, sparse

from eirm.arrays import Floats, Ints
from eirm.formula.design import Grouping
from eirm.inference.integration import Integration
from eirm.likelihood.compressed import CompressedData
from eirm.likelihood.multilevel.outer_laplace import OuterLaplace, OuterMode, with_outer_variance
from eirm.likelihood.protocol import (
    MULTILEVEL_ACCURACY,
    Curvature,
    Likelihood,
    Moments,
    SearchSettings,
)
from eirm.model.covariance import Covariance, split
from eirm.numerics.newton import Evaluation, ascent_step, bfgs_update, positive_definite

_PROBES = 8
#: How many posterior SDs the effects move in a second difference.
_PROBE_LENGTH = 0.3
_DIFFERENCE = 5e-4
_ROUGH_STEPS = 4
#: The coefficients are differenced in so many directions, or until this share of error is left.
_MOST_DIRECTIONS, _CURVATURE_ERROR = 4, 3e-3

#: Its factorisation is R, an upper triangle.
_Mode: TypeAlias = OuterMode[Evaluation, Likelihood, Floats]


class ColumnLaplace(OuterLaplace[Evaluation, Likelihood, Floats]):
    """The log-likelihood in x = [coefficients, inner theta, outer theta].

    The inner likelihood's argument is [coefficients, the outer effects b = A v, inner theta].
    """

    def __init__(
        self, n_coefficients: int, groupings: Sequence[Grouping], covariances: Sequence[Covariance]
    ) -> None:
        self._levels = [len(grouping.levels) for grouping in groupings]
        shape = np.array(self._levels) @ [covariance.shape for covariance in covariances]
        self._b = slice(n_coefficients, n_coefficients + int(shape[0]))
        super().__init__(covariances, int(shape[1]), n_coefficients, _DIFFERENCE)
        #: The derivative of A in each entry of the outer theta.
        self._slopes = []
        for direction in np.eye(self._n_outer):
            parts = zip(self._levels, covariances, split(direction, self._covariances), strict=True)
            blocks = [sparse.kron(sparse.eye_array(n), c.factor(part)) for n, c, part in parts]
            self._slopes.append(sparse.csr_array(sparse.block_diag(blocks)))

    def inner_point(self, x: Floats, v: Floats | None = None) -> Floats:
        """Return the inner likelihood's argument, by default with all outer effects at zero."""
        v = np.zeros(self._size) if v is None else v
        own = x[: len(x) - self._n_outer]
        return np.insert(own, self._b.start, self._loadings(x) @ v)

    def posterior(self, x: Floats, inner: Likelihood) -> list[Moments]:
        """Return the moments of the inner factors, and then the modes of the outer ones."""
        mode = self.mode(x, inner)
        point = self.inner_point(x, mode.v + mode.step)
        moments, moves = inner.posterior(point), self._probes(mode)
        for move in moves:
            # The uncertainty of the outer effects spreads the inner ones further.
            for own, moved in zip(moments, inner.posterior(point + move), strict=True):
                change = (moved.mean - own.mean) / _PROBE_LENGTH
                own.covariance[...] += change[:, :, None] * change[:, None] / len(moves)
        first = 0
        for levels, covariance in zip(self._levels, self._covariances, strict=True):
            places = first + np.arange(levels * covariance.shape[1]).reshape(levels, -1)
            root = mode.factor[places]
            moments.append(Moments((mode.v + mode.step)[places], root @ root.mT))
            first += places.size
        return moments

    def unit_scores(self, x: Floats, inner: Likelihood, unit: Ints | None) -> Floats:
        """Return the rows for a sandwich. Scores follow the mode, as in `CrossedQuadrature`."""
        mode, first = self.mode(x, inner), len(x) - self._n_outer
        movements = -mode.factor @ (mode.factor.T @ self._border(mode))
        paths = np.insert(np.eye(first), [self._b.start], self._loadings(x) @ movements, axis=0)
        parts = inner.unit_scores(self.inner_point(x, mode.v), unit)
        scores = np.pad(np.vstack([part @ paths for part in parts]), [(0, 0), (0, self._n_outer)])
        variance = self.approximate_information(x, inner)
        variance[:first, :first] = movements.T @ movements
        return with_outer_variance(scores, variance)

    def _loadings(self, x: Floats) -> sparse.csr_array:
        theta = x[len(x) - self._n_outer :]
        return sum(entry * slope for entry, slope in zip(theta, self._slopes, strict=True))

    def _root(self, loadings: sparse.csr_array, conditional: Evaluation) -> Floats:
        """Return R. With guessing, l need not be concave far from the maximum."""
        own = conditional.whole_information()[self._b, self._b]
        matrix = positive_definite(np.eye(self._size) + loadings.T @ (loadings.T @ own).T)
        return linalg.lapack.dtrtri(linalg.cholesky(matrix))[0]

    def _conditional(self, x: Floats, rule: Likelihood, v: Floats) -> Evaluation | None:
        evaluation = rule.evaluate(self.inner_point(x, v), Curvature.OBSERVED)
        return evaluation if np.isfinite(evaluation.value) else None

    def _newton_step(
        self, x: Floats, rule: Likelihood, v: Floats, conditional: Evaluation
    ) -> _Mode:
        loadings = self._loadings(x)
        root, slope = (
            self._root(loadings, conditional),
            conditional.gradient[self._b] @ loadings - v,
        )
        step = root @ (slope @ root)
        distance = float(np.abs(loadings @ step).max())
        return OuterMode(x.copy(), rule, v, conditional, root, slope, step, distance)

    def _predicted_mode(self, last: _Mode, x: Floats) -> Floats:
        change = self.inner_point(x, last.v) - self.inner_point(last.x, last.v)
        score = (
            last.conditional.gradient[self._b]
            - last.conditional.whole_information()[self._b] @ change
        )
        loadings = self._loadings(x)
        root = self._root(loadings, last.conditional)
        return last.v + root @ ((score @ loadings - last.v) @ root)

    def _probes(self, mode: _Mode) -> Floats:
        """Return moves of the inner argument, whose mean outer product is about that of A R."""
        root = mode.factor
        is_diagonal = np.abs(np.triu(root, 1)).max() < 1e-10
        patterns = linalg.hadamard(1 if is_diagonal else _PROBES)
        signs = patterns[np.arange(len(root)) % len(patterns)]
        signs *= np.random.default_rng(0).choice([-1, 1], (len(root), 1))
        moves = np.zeros((len(patterns), len(mode.conditional.gradient)))
        moves[:, self._b] = _PROBE_LENGTH * (self._loadings(mode.x) @ (root @ signs)).T
        return moves

    def _at_mode(self, mode: _Mode) -> Evaluation:
        b, root, loadings = self._b, mode.factor, self._loadings(mode.x)
        score, information = mode.conditional.gradient, mode.conditional.whole_information()
        point, moves = self.inner_point(mode.x, mode.v), self._probes(mode)
        sides = [mode.rule.evaluate(point + move).gradient for move in np.vstack([moves, -moves])]
        from_determinant = (np.mean(sides, axis=0) - score) / _PROBE_LENGTH**2
        adjoint = root @ (from_determinant[b] @ loadings @ root)
        total = score + from_determinant - information[:, b] @ (loadings @ (adjoint + mode.step))
        weighted_root = information[b, b] @ (loadings @ root)
        by_theta = [
            total[b] @ (slope @ (mode.v + mode.step))
            + score[b] @ (slope @ adjoint)
            - np.sum(weighted_root * (slope @ root))
            for slope in self._slopes
        ]
        value = mode.conditional.value - mode.v @ mode.v / 2 + np.log(root.diagonal()).sum()
        value += mode.slope @ (adjoint + mode.step / 2)
        return Evaluation(float(value), np.concatenate([np.delete(total, b), by_theta]))

    def _border(self, mode: _Mode) -> Floats:
        """Return the information between v, and the coefficients and the inner theta."""
        rows = np.delete(mode.conditional.whole_information()[self._b], self._b, axis=1)
        return self._loadings(mode.x).T @ rows

    def _profiled_information(self, mode: _Mode) -> Floats:
        own = np.delete(np.delete(mode.conditional.whole_information(), self._b, 0), self._b, 1)
        standardized = mode.factor.T @ self._border(mode)
        return positive_definite(own - standardized.T @ standardized)

    def _first_information(self, centre: _Mode, gradient: Floats) -> Floats:
        """Add the determinant's curvature, which is large where slopes scale the outer effects.

        The determinant depends on few combinations of the coefficients. Conjugate directions
        from its gradient find them, however many coefficients there are.
        """
        matrix = super()._first_information(centre, gradient)
        first = len(matrix)
        # Coefficients that only a restriction identifies must not draw the directions.
        metric = matrix + np.diag(matrix.diagonal()) / 1_000
        move = ascent_step(metric, gradient[:first] - centre.conditional.gradient[:first])
        earlier: list[tuple[Floats, Floats]] = []
        while move.any() and len(earlier) < min(first, _MOST_DIRECTIONS):
            move *= _DIFFERENCE / np.abs(move).max()
            moved = self._moved_gradient(centre, np.pad(move, (0, len(gradient) - first)))
            change = (gradient - moved)[:first]
            error, matrix = change - matrix @ move, bfgs_update(matrix, move, change)
            earlier.append((move, change))
            size, move = move @ change, ascent_step(metric, error)
            if size <= 0 or move @ error < _CURVATURE_ERROR**2 * size:
                break
            for old_move, old_change in earlier:
                move -= old_move * (move @ old_change) / (old_move @ old_change)
        return matrix

    def _average_information(self, mode: _Mode) -> Floats:
        loadings, own = (
            self._loadings(mode.x),
            mode.conditional.whole_information()[self._b, self._b],
        )
        v, score = (
            mode.v + mode.step,
            mode.conditional.gradient[self._b] - own @ (loadings @ mode.step),
        )
        changes = np.array([slope @ v + loadings @ (score @ slope) for slope in self._slopes])
        weighted = changes @ own
        standardized = weighted @ loadings @ mode.factor
        return (weighted @ changes.T - standardized @ standardized.T) / 2


@dataclass(frozen=True, eq=False)
class ColumnLikelihood:
    """`ColumnLaplace` around an `inner` likelihood, whose rule it refines.

    Attributes
    ----------
    outer
        The places of the outer factors among the grouping factors.
    order
        The entries of x in the order of `laplace`, which has the outer theta last.
    rough
        Marks the few first steps, after which the inner rule is adapted.
    """

    compressed: CompressedData
    laplace: ColumnLaplace
    inner: Likelihood
    outer: list[int]
    order: Ints
    rough: bool = False

    @classmethod
    def of(cls, compressed: CompressedData, outer: list[int], inner: Likelihood) -> Self:
        """Wrap a likelihood that has the effects of the `outer` factors after its coefficients."""
        groupings, covariances = compressed.sample.design.groupings, compressed.covariances
        laplace = ColumnLaplace(
            compressed.n_coefficients,
            [groupings[k] for k in outer],
            [covariances[k] for k in outer],
        )
        factors = [k for k in range(len(groupings)) if k not in outer] + outer
        return cls(compressed, laplace, inner, outer, compressed.reordered(factors))

    @property
    def integration(self) -> Integration:
        """The inner rule, and what lies outside it."""
        names = [grouping.name for grouping in self.compressed.sample.design.groupings]
        inner, outer = self.inner.integration, ", ".join(names[k] for k in self.outer)
        return replace(inner, factor=inner.factor or names[0], laplace_factors=outer)

    @property
    def search(self) -> SearchSettings:
        """BFGS. The gradient is off the value's by the rule's own error, hence the slack."""
        return SearchSettings(
            tolerance=1e-8,
            short_step=1e-3,
            longest_step=self.inner.search.longest_step,
            most_steps=_ROUGH_STEPS if self.rough else 100,
            slack=0.1,
            accuracy=max(MULTILEVEL_ACCURACY, self.inner.search.accuracy),
        )

    def evaluate(self, x: Floats, curvature: Curvature = Curvature.NONE) -> Evaluation:
        """Return the log-likelihood and its derivatives."""
        own, back = x[self.order], np.argsort(self.order)
        value, gradient, _ = self.laplace.evaluate(own, self.inner, curvature is Curvature.SEARCH)
        if curvature is Curvature.OBSERVED:
            information = self.laplace.information(own, self.inner)
        elif curvature is Curvature.SEARCH and np.isfinite(value):
            information = self.laplace.approximate_information(own, self.inner)
        else:
            return Evaluation(value, gradient[back])
        return Evaluation(value, gradient[back], information[np.ix_(back, back)])

    def coarse(self) -> Self:
        """Return the first rule, for a few steps that find how narrow the posteriors are.

        A whole search would go astray on too wide a grid, whose error the determinant magnifies.
        """
        return replace(self, rough=True)

    def adapted(self, x: Floats) -> Self:
        """Adapt the inner rule."""
        return replace(self, inner=self.inner.adapted(self.laplace.inner_point(x[self.order])))

    def refined(self, x: Floats) -> Self | None:
        """Refine the inner rule."""
        if self.rough:
            return None
        own = x[self.order]
        v = self.laplace.mode(own, self.inner, searching=True).v
        inner = self.inner.refined(self.laplace.inner_point(own, v))
        return None if inner is None else replace(self, inner=inner)

    def unit_scores(self, x: Floats, unit: Ints | None) -> Iterator[Floats]:
        """Yield the weighted gradient of each cluster or person, and the outer effects' part."""
        yield self.laplace.unit_scores(x[self.order], self.inner, unit)[:, np.argsort(self.order)]

    def posterior(self, x: Floats) -> list[Moments]:
        """Return the moments of each factor's effects."""
        moments = self.laplace.posterior(x[self.order], self.inner)
        factors = [k for k in range(len(moments)) if k not in self.outer] + self.outer
        return [moments[factors.index(k)] for k in range(len(moments))]
