"""Laplace's approximation over several grouping factors as a `Likelihood`."""

from collections.abc import Iterator
from typing import Self

import numpy as np

from eirm.arrays import Floats, Ints
from eirm.errors import OptionError
from eirm.inference.integration import Integration
from eirm.likelihood.compressed import CompressedData
from eirm.likelihood.laplace.objective import Laplace
from eirm.likelihood.protocol import Curvature, Moments, SearchSettings
from eirm.model.covariance import split
from eirm.numerics.newton import Evaluation

#: The search gets a new matrix when a factor's Lambda has changed by this share of its size.
_STALE = 0.1


class MatrixSchedule:
    """Decides when a search is given a new approximate information matrix.

    BFGS alone needs twice the evaluations, as the curvature changes much with the variances. So
    the matrix is renewed for as long as they move far.
    """

    def __init__(self) -> None:
        self._best = -np.inf
        self._last: list[Floats] | None = None

    def is_due(self, compressed: CompressedData, x: Floats, value: float) -> bool:
        """Tell whether x is the best point so far, and far from that of the last matrix."""
        if not value > self._best:
            return False
        self._best = value
        factors = split(x[compressed.n_coefficients :], compressed.covariances)
        # Near zero a variance hardly changes the curvature any more, hence the floor.
        if self._last is not None and all(
            np.linalg.norm(new - old) <= _STALE * (np.linalg.norm(new) + 0.1)
            for new, old in zip(factors, self._last, strict=True)
        ):
            return False
        self._last = factors
        return True


class LaplaceLikelihood:
    """The approximation, with the second derivatives that a search can afford."""

    integration = Integration("laplace")
    search = SearchSettings()

    def __init__(self, compressed: CompressedData) -> None:
        sample, family = compressed.sample, compressed.data.family
        self._laplace = Laplace(
            sample.design, sample.y, sample.trials, family, compressed.covariances
        )
        self._compressed, self._schedule = compressed, MatrixSchedule()

    def evaluate(self, x: Floats, curvature: Curvature = Curvature.NONE) -> Evaluation:
        """Return the log-likelihood and its derivatives."""
        evaluation = self._laplace(x)
        if curvature is Curvature.OBSERVED:
            return evaluation._replace(information=self._laplace.information(x))
        if curvature is Curvature.SEARCH and self._schedule.is_due(
            self._compressed, x, evaluation.value
        ):
            return evaluation._replace(information=self._laplace.approximate_information(x))
        return evaluation

    def coarse(self) -> None:
        """There is no cheaper rule."""

    def adapted(self, x: Floats) -> Self:
        """Return this rule."""
        return self

    def refined(self, x: Floats) -> None:
        """There is no finer rule."""

    def unit_scores(self, x: Floats, unit: Ints | None) -> Iterator[Floats]:
        """Refuse: crossed effects leave no independent sampling units."""
        raise OptionError("Sandwich errors need the persons as the one grouping factor.")

    def posterior(self, x: Floats) -> list[Moments]:
        """Return each factor's modes, and the diagonal blocks of the inverse curvature."""
        return [Moments(*moments) for moments in self._laplace.modes(x)]
