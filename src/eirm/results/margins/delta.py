"""The one delta method: predictions with their gradients in all the parameters.

A prediction depends on the parameters only through its row's few `RowPredictors`. It is
differentiated in those by central differences of the code that predicts, and the chain rule leads
on to the coefficients and variances, whose full covariance gives the errors.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse, special

from eirm.arrays import Bools, Floats
from eirm.families import Family
from eirm.families.links import LINKS
from eirm.numerics.structured import transformed
from eirm.results import prediction
from eirm.results.fitted import FittedModel, LevelEffects
from eirm.results.row_predictors import ModelRows, RowPredictors

#: The step of the central differences, which leaves about ten digits.
_STEP = 1e-5
#: A smaller change of a prediction, for a unit change in the parameters, counts as none.
_NEGLIGIBLE = 1e-4


class Differentiated(NamedTuple):
    """Values (n,) and their gradients (n, parameters)."""

    values: Floats
    gradient: sparse.csr_array

    def combined(self, weights: sparse.csr_array) -> "Differentiated":
        """Return the weighted sums (m, n) of the values."""
        return Differentiated(weights @ self.values, sparse.csr_array(weights @ self.gradient))

    @classmethod
    def stacked(cls, parts: "list[Differentiated]") -> Self:
        """Join several end to end."""
        gradient = sparse.vstack([part.gradient for part in parts], format="csr")
        return cls(np.concatenate([part.values for part in parts]), gradient)

    def covariance(self, model: FittedModel) -> Floats:
        """Return the covariance of the values, NaN for those that the data leave open."""
        covariance = np.asarray(transformed(model.covariance, self.gradient))
        unknown = ~np.isfinite(self.values) | is_undetermined(model, self.gradient)
        covariance[unknown] = covariance[:, unknown] = np.nan
        return covariance


@dataclass(frozen=True, eq=False)
class Linearization:
    """Some rows' predictors, and a Jacobian (rows, parameters) for each of ``values.stacked()``."""

    values: RowPredictors
    jacobians: list[sparse.csr_array]

    @classmethod
    def of(cls, rows: ModelRows, effects: Mapping[str, LevelEffects], marginal: bool) -> Self:
        """Linearize the rows' predictors, with the `effects` taken as constants."""
        values = rows.predictors(effects, marginal)
        return cls(values, rows.jacobians(effects, values))

    def averaged(self, weights: sparse.csr_array) -> Self:
        """Average the predictors themselves over rows, with `weights` (cells, rows)."""
        stacked = (weights @ self.values.stacked().T).T
        jacobians = [sparse.csr_array(weights @ jacobian) for jacobian in self.jacobians]
        return type(self)(self.values.unstacked(stacked), jacobians)

    def slopes(self, scale: str) -> Floats:
        """Return the derivatives (outputs, predictors, rows) of `prediction.on_scale`."""
        stacked = self.values.stacked()
        if scale == "link":
            identity = np.eye(len(self.values.eta), len(stacked))
            return np.broadcast_to(identity[:, :, None], (*identity.shape, stacked.shape[1]))
        slopes = []
        for step in _STEP * np.eye(len(stacked))[:, :, None]:
            above, below = (
                prediction.on_scale(self.values.unstacked(stacked + move), scale)
                for move in (step, -step)
            )
            slopes.append(np.nan_to_num((above - below) / (2 * _STEP)))
        return np.stack(slopes, axis=1)

    def gradient(self, slopes: Floats) -> sparse.csr_array:
        """Apply the chain rule to one output's `slopes` (predictors, rows)."""
        parts = (j * slope[:, None] for j, slope in zip(self.jacobians, slopes, strict=True))
        return sparse.csr_array(sum(parts, start=sparse.csr_array(self.jacobians[0].shape)))

    def predictions(self, scale: str) -> list[Differentiated]:
        """Return each output of `prediction.on_scale`: one, or one for each step or score."""
        values = prediction.on_scale(self.values, scale)
        pairs = zip(values, self.slopes(scale), strict=True)
        return [Differentiated(value, self.gradient(slopes)) for value, slopes in pairs]


def is_undetermined(model: FittedModel, gradient: sparse.csr_array) -> Bools:
    """Mark the rows of a gradient that change in a direction in which the likelihood does not."""
    directions = model.estimates.directions
    unit = directions / np.abs(directions).max(axis=0, initial=0)
    return (np.abs(gradient[:, : len(unit)] @ unit) > _NEGLIGIBLE).any(axis=1)


def interval(
    model: FittedModel, scale: str, estimate: Floats, se: Floats, z: float
) -> tuple[Floats, Floats]:
    """Return Wald intervals, made on the scale of the link so that they stay in range."""
    family = model.family
    if scale == "link":
        return estimate - z * se, estimate + z * se
    with np.errstate(all="ignore"):  # a prediction at the end of its range has no interval
        if family.counts:
            return estimate * np.exp(-z * se / estimate), estimate * np.exp(z * se / estimate)
        highest = model.steps if scale == "response" else 1
        share, spread = estimate / highest, z * se / highest
        if family.ordinal or scale == "categories":
            centre, reach = special.logit(share), spread / (share * (1 - share))
            return highest * special.expit(centre - reach), highest * special.expit(centre + reach)
        centre = LINKS[family.link].quantile(share)
        density = share * LINKS[family.link](centre).slopes()[0][0]
        low, high = (
            prediction.means(family, (centre + side * spread / density)[None])[0]
            for side in (-1, 1)
        )
        return low, high


def quantity(family: Family, scale: str) -> str:
    """Name what is predicted on a scale."""
    if scale == "link":
        return f"Easiness ({family.link})" if not family.counts else "Log of the expected count"
    if scale == "response" and (family.ordinal or family.counts):
        return "Expected score" if family.ordinal else "Expected count"
    return "Probability"
