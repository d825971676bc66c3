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


class LaplaceLikelihood:
    """The approximation, with the second derivatives that a search can afford.

    BFGS alone needs twice the evaluations, as the curvature changes much with the variances. So
    the search is given an approximate information anew for as long as they move far.
    """

    integration = Integration("laplace")
    search = SearchSettings()

    def __init__(self, compressed: CompressedData) -> None:
        sample, self._covariances = compressed.sample, compressed.covariances
        self._laplace = Laplace(
            sample.design, sample.y, sample.trials, compressed.data.family, self._covariances
        )
        self._n_fixed = sample.design.types.matrix.shape[1]
        self._best = -np.inf
        self._theta_at_last_matrix: Floats | None = None

    def evaluate(self, x: Floats, curvature: Curvature = Curvature.NONE) -> Evaluation:
        """Return the log-likelihood and its derivatives."""
        evaluation, theta = self._laplace(x), x[self._n_fixed :]
        if curvature is Curvature.OBSERVED:
            return evaluation._replace(information=self._laplace.information(x))
        if curvature is Curvature.SEARCH and evaluation.value > self._best:
            self._best = evaluation.value
            if self._has_moved_far(theta):
                self._theta_at_last_matrix = theta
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

    def _has_moved_far(self, theta: Floats) -> bool:
        if self._theta_at_last_matrix is None:
            return True
        before = split(self._theta_at_last_matrix, self._covariances)
        # Near zero a variance hardly changes the curvature any more, hence the floor.
        return any(
            np.linalg.norm(new - old) > _STALE * (np.linalg.norm(new) + 0.1)
            for new, old in zip(split(theta, self._covariances), before, strict=True)
        )
