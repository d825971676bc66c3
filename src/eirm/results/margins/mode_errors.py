"""How far the random effects may be from their conditional modes, jointly over all factors.

The standard effects have the information H = A'WA + I, where A = Z Lambda and W holds the
responses' weights. A prediction at the modes has two errors beside the coefficients' (Booth and
Hobert, 1998): the effects vary with covariance H^-1, and their modes move against the coefficients.
"""

from collections.abc import Collection, Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from eirm.arrays import Floats
from eirm.results import prediction
from eirm.results.fitted import LevelEffects
from eirm.results.margins.delta import Linearization
from eirm.results.row_predictors import ModelRows, by_level, level_places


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
        self._loadings = loadings = self.loadings(fitted, modes)
        identity = sparse.eye_array(loadings.shape[1])
        information = sparse.csr_array(loadings.T @ (loadings * self._weights[:, None]) + identity)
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

    def loadings(self, rows: ModelRows, used: Collection[str]) -> sparse.csr_array:
        """Return A (rows, all standard effects), which is zero for the factors not `used`."""
        groupings, blocks = {g.name: g for g in rows.design.groupings}, []
        n_rows = len(rows.design.person)
        for name, own in self._modes.items():
            width = self._variances[name].structure.shape[1]
            shape = n_rows, len(own.levels) * width
            if name not in used:
                blocks.append(sparse.csr_array(shape))
                continue
            level = level_places(groupings[name], own)[groupings[name].index]
            blocks.append(by_level(rows.loadings(groupings[name]), level, len(own.levels)))
        return sparse.hstack(blocks, format="csr")

    def variance(self, loadings: sparse.csr_array) -> Floats:
        """Return the conditional variance (rows,) of some rows' Z b."""
        variance = np.zeros(loadings.shape[0])
        for inverse, on_rest in self._stages:
            own, rest = loadings[:, : inverse.shape[0]], loadings[:, inverse.shape[0] :]
            variance += ((own @ inverse) * own).sum(axis=1)
            loadings = rest - own @ on_rest
        return variance

    @cached_property
    def gradient(self) -> Floats:
        """The derivatives (standard effects, parameters) of the modes in the coefficients."""
        linear = Linearization(self._values, self._fitted.jacobians(self._modes, self._values))
        return -self._solve((self._loadings.T @ linear.gradient(self._with_shift)).toarray())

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
