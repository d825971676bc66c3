"""The shares of the latent response's variance: R-squared and the intraclass correlation."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse

from eirm.errors import NotIdentifiedError, OptionError
from eirm.estimation.fit import estimate
from eirm.model.data import ModelData
from eirm.model.extended.state import HeldValues
from eirm.model.observed import Long
from eirm.model.sample import offsets
from eirm.results.extraction import variance_components
from eirm.results.fitted import FittedModel
from eirm.results.margins.grid import row_weights
from eirm.results.row_predictors import ModelRows

#: The variance of the distribution behind each link.
_LINK_VARIANCE = {"logit": np.pi**2 / 3, "probit": 1.0, "cloglog": np.pi**2 / 6}


@dataclass(frozen=True)
class VarianceShares:
    """The variances of Nakagawa, Johnson and Schielzeth (2017), on the scale of the link.

    Attributes
    ----------
    fixed
        Of the fixed predictor over the rows.
    random
        Of each grouping factor's effects, averaged over the rows.
    residual
        Of the response given all effects. A factor with a level for each row belongs here.
    """

    fixed: float
    random: Mapping[str, float]
    residual: float

    @classmethod
    def of(cls, model: FittedModel, data: ModelData) -> Self:
        """Work the variances out over the fitted rows, with their sampling weights."""
        design, weights, long = data.design, row_weights(data), data.observed
        if not isinstance(long, Long):  # persons with the same rows count once, with their number
            long = Long(design, np.zeros(len(weights), int), None, long.steps, long.ordinal)
        rows = ModelRows(model, replace(data, observed=long))
        values = rows.predictors({}, marginal=False)
        with np.errstate(invalid="ignore"):  # an infinite predictor has no variance
            eta = values.eta - offsets(design, model.steps)
            eta = np.mean(eta, axis=0, where=~values.absent)
            fixed = np.average((eta - np.average(eta, weights=weights)) ** 2, weights=weights)
        if model.family.counts:
            residual = np.log1p(1 / _mean_count(model, data))
        else:
            trials = 1 if long.trials is None else long.trials.mean()
            residual = _LINK_VARIANCE[model.family.link] / trials
        random = {}
        for grouping in design.groupings:
            squares = (rows.step_loadings(grouping) ** 2).sum(axis=2).mean(axis=0)
            variance = float(np.average(squares, weights=weights))
            if model.variances[grouping.name].n_levels == data.nobs:
                residual += variance
            else:
                random[grouping.name] = variance
        return cls(float(fixed * data.nobs / max(data.nobs - 1, 1)), random, float(residual))

    def r_squared(self) -> pd.Series:
        """Return the shares of the fixed effects, and of the fixed and random effects."""
        explained = self._fixed() + sum(self.random.values())
        total = explained + self.residual
        shares = {"marginal": self.fixed / total, "conditional": explained / total}
        return pd.Series(shares, name="r_squared")

    def icc(self, by_factor: bool) -> pd.Series:
        """Return the share of the random effects, without and with the fixed effects' variance."""
        if not self.random:
            raise OptionError("The model has no grouping factor, so no intraclass correlation.")
        random = sum(self.random.values())
        if by_factor:
            return pd.Series(self.random, name="icc") / (random + self.residual)
        shares = {
            "adjusted": random / (random + self.residual),
            "unadjusted": random / (self.fixed + random + self.residual),
        }
        return pd.Series(shares, name="icc")

    def _fixed(self) -> float:
        if not np.isfinite(self.fixed):
            raise NotIdentifiedError(
                "Some coefficients are infinite, and so is the variance that they explain. Fit "
                "the model without the items or groups that are all right or all wrong."
            )
        return self.fixed


def _mean_count(model: FittedModel, data: ModelData) -> float:
    """Return the expected count, at no offset, under the model with a constant for its terms."""
    design = data.design
    constant = sparse.csr_array(np.ones((len(design.types.offset), 1)))
    design = replace(
        design,
        columns=("Intercept",),
        terms={"Intercept": np.array([0])},
        types=replace(design.types, matrix=constant),
        persons=replace(design.persons, matrix=sparse.csr_array((len(design.persons.offset), 1))),
    )
    spec = replace(data.spec, discrimination=None, spread=None, fixed={})
    observed = replace(data.observed, design=design)
    data = replace(data, spec=spec, observed=observed, predictors=None, held=HeldValues())
    null = estimate(data, model.record.nagq)
    rows = ModelRows(replace(model, variances=variance_components(null)), data)
    variance = sum(
        (rows.loadings(grouping) ** 2).sum(axis=1).mean()
        for grouping in rows.design.groupings
        if len(grouping.levels) < data.nobs
    )
    return float(np.exp(null.estimates.values[0] + variance / 2))
