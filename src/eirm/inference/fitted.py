"""What the results of `fit` and `fit_irt` have in common."""

from abc import abstractmethod

import pandas as pd
from numpy.typing import ArrayLike

from eirm.arrays import Ints
from eirm.display import Summarized
from eirm.inference.comparison import FitStatistics
from eirm.inference.information import information_curves
from eirm.inference.measurement import Measurement
from eirm.inference.nesting import ModelSpaces

_FEW_CLUSTERS = 30


class ModelSummaries(Summarized):
    """A model fitted by marginal likelihood."""

    @property
    @abstractmethod
    def likelihood(self) -> FitStatistics:
        """What `anova` compares."""

    @property
    def spaces(self) -> ModelSpaces | None:
        """What `anova` checks nesting with, if the model can say."""
        return None

    @abstractmethod
    def measurement(self) -> Measurement:
        """Return the model as item curves, for item fit, information curves and plots."""

    @property
    def aic(self) -> float:
        """-2 `llf` + 2 parameters."""
        return self.likelihood.aic

    @property
    def bic(self) -> float:
        """BIC with the number of responses, as in lme4."""
        return self.likelihood.bic

    @property
    def bic_persons(self) -> float:
        """BIC with the number of persons, as in ConQuest, BILOG and mirt."""
        return self.likelihood.bic_persons

    def information(
        self, abilities: ArrayLike | None = None, *, by_item: bool = False
    ) -> pd.DataFrame:
        """Return the test's, or each item's, information curve."""
        return information_curves(self.measurement(), abilities, by_item=by_item)


def few_clusters(cluster: Ints | None) -> str:
    """Return a warning if there are too few clusters for a sandwich, else nothing."""
    if cluster is None or cluster.max() + 1 >= _FEW_CLUSTERS:
        return ""
    return f"With only {cluster.max() + 1} clusters, clustered errors tend to be too small."
