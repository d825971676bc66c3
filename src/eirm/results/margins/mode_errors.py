"""How far the random effects may be from their conditional modes, jointly over all factors.

The standard effects have the information H = A'WA + I, where A = Z Lambda and W holds the
responses' weights. A prediction at the modes has two errors beside the coefficients' (Booth and
Hobert, 1998): the effects vary with covariance H^-1, and their modes move against the coefficients.
"""

from collections.abc import Collection, Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from eirm.arrays import Floats, Ints
from eirm.results import prediction
from eirm.results.fitted import LevelEffects
from eirm.results.margins.delta import Linearization
from eirm.results.row_predictors import ModelRows, by_level, check_one_shift, level_places


class _Elimination(NamedTuple):
    """The elimination of H's leading block: its inverse, and that times its rows for the rest."""

    inverse: sparse.csr_array
    on_rest: sparse.csr_array


class ModeErrors:
    """H for the `fitted` rows, eliminated factor by factor from the largest."""

    def __init__(self, fitted: ModelRows, modes: Mapping[str, LevelEffects]) -> None:
        self._fitted, self._variances = fitted, fitted.model.variances
        self._modes = dict(sorted(modes.items(), key=lambda pair: -pair[1].values.size))
        self._values = fitted.predictors(modes, marginal=False)
        self._with_shift = prediction.shift_information(self._values, fitted.observed)
        self._weights = self._with_shift[: fitted.model.steps].sum(axis=0)
        information = self._from_responses()
        information = sparse.csr_array(information + sparse.eye_array(information.shape[0]))
        self._stages: list[_Elimination] = []
        for name, own in self._modes.items():
            width = self._variances[name].structure.shape[1]
            inverse = _leading_inverse(information, len(own.levels), width)
            size = inverse.shape[0]
            on_rest = inverse @ information[:size, size:]
            self._stages.append(_Elimination(inverse, on_rest))
            if size == information.shape[0]:
                break
            information = information[size:, size:] - information[size:, :size] @ on_rest

    def loadings(
        self, rows: ModelRows, used: Collection[str], step: int | None = None
    ) -> sparse.csr_array:
        """Return A (rows, all standard effects), which is zero for the factors not `used`.

        Without a `step`, the effects must move all of a row's steps alike.
        """
        blocks = {}
        for grouping in (g for g in rows.design.groupings if g.name in used):
            if step is None:
                check_one_shift(grouping)
            own, effects = min(step or 0, grouping.steps - 1), self._modes[grouping.name]
            level = level_places(grouping, effects)[grouping.step_levels[own]]
            blocks[grouping.name] = rows.step_loadings(grouping)[own], level
        return self._side_by_side(blocks, len(rows.design.person))

    def variance(self, loadings: sparse.csr_array) -> Floats:
        """Return the conditional variance (rows,) of some rows' Z b."""
        parts = (((own @ inverse) * own).sum(axis=1) for own, inverse in self._parts(loadings))
        return np.asarray(sum(parts))

    def covariances(self, levels: Mapping[str, Ints]) -> Floats:
        """Return the joint covariance (n, effects, effects) of some factors at their `levels`."""
        by_effect = [
            self._parts(self._side_by_side({name: (np.tile(row, (len(at), 1)), at)}, len(at)))
            for name, at in levels.items()
            for row in self._variances[name].factor
        ]
        total: Floats = np.zeros(1)
        for parts in zip(*by_effect, strict=True):
            weighted = (own @ inverse for own, inverse in parts)
            total = total + [[(one * own).sum(axis=1) for own, _ in parts] for one in weighted]
        return np.moveaxis(total, 2, 0)

    def _parts(
        self, loadings: sparse.csr_array
    ) -> Iterator[tuple[sparse.csr_array, sparse.csr_array]]:
        """Yield loadings on independent parts of the effects, each with that part's covariance."""
        for inverse, on_rest in self._stages:
            own, rest = loadings[:, : inverse.shape[0]], loadings[:, inverse.shape[0] :]
            yield own, inverse
            loadings = rest - own @ on_rest

    def _side_by_side(
        self, blocks: Mapping[str, tuple[Floats, Ints]], n_rows: int
    ) -> sparse.csr_array:
        """Join some factors' loadings and levels into (rows, all standard effects)."""
        parts = []
        for name, own in self._modes.items():
            shape = n_rows, len(own.levels) * self._variances[name].structure.shape[1]
            is_used = name in blocks
            parts.append(
                by_level(*blocks[name], len(own.levels)) if is_used else sparse.csr_array(shape)
            )
        return sparse.hstack(parts, format="csr")

    @cached_property
    def _loadings(self) -> sparse.csr_array:
        return self.loadings(self._fitted, self._modes)

    def _from_responses(self) -> sparse.csr_array:
        """Return A'WA."""
        fitted = self._fitted
        if all(grouping.steps == 1 for grouping in fitted.design.groupings):
            return self._loadings.T @ (self._loadings * self._weights[:, None])
        weights = prediction.step_information(self._values, fitted.observed)
        by_step = [self.loadings(fitted, self._modes, step) for step in range(len(weights))]
        weighted = (
            sum(own * weight[:, None] for own, weight in zip(by_step, row, strict=True))
            for row in weights
        )
        return sum(own.T @ other for own, other in zip(by_step, weighted, strict=True))

    @cached_property
    def gradient(self) -> Floats:
        """The derivatives (standard effects, parameters) of the modes in the coefficients."""
        linear = Linearization(self._values, self._fitted.jacobians(self._modes, self._values))
        return -self._solve((self._loadings.T @ linear.gradient(self._with_shift)).toarray())

    @cached_property
    def covariance_with_parameters(self) -> Floats:
        """That of the modes, by their `gradient`: (standard effects, parameters)."""
        return np.ascontiguousarray((self._fitted.model.covariance @ self.gradient.T).T)

    def drawn_shift(self, rng: np.random.Generator) -> Floats:
        """Draw the effects' distance from their modes, and return what it adds to each row."""
        n_rows, n_effects = self._loadings.shape
        noise = np.sqrt(np.maximum(self._weights, 0)) * rng.standard_normal(n_rows)
        # This has the covariance H, so its solution has H^-1.
        scores = self._loadings.T @ noise + rng.standard_normal(n_effects)
        return self._loadings @ self._solve(scores)

    def _solve(self, right: Floats, first_stage: int = 0) -> Floats:
        inverse, on_rest = self._stages[first_stage]
        own, rest = right[: inverse.shape[0]], right[inverse.shape[0] :]
        if not len(rest):
            return inverse @ own
        rest = self._solve(rest - on_rest.T @ own, first_stage + 1)
        return np.concatenate([inverse @ own - on_rest @ rest, rest])


def _leading_inverse(information: sparse.csr_array, levels: int, width: int) -> sparse.csr_array:
    """Invert the first factor's block if its levels are independent, and else the whole matrix."""
    size = levels * width
    blocks = sparse.bsr_array(information[:size, :size], blocksize=(width, width))
    if len(blocks.data) > levels:
        return sparse.csr_array(np.linalg.inv(information.toarray()))
    parts = np.linalg.inv(blocks.data), blocks.indices, blocks.indptr
    return sparse.csr_array(sparse.bsr_array(parts, shape=(size, size)))
