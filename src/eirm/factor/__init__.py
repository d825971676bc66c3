"""Whether a test measures one thing: a one-factor model and eigenvalues, on polychorics."""

from eirm.factor.confirmatory import FactorFit, cfa
from eirm.factor.eigenvalues import Scree, scree

__all__ = ["FactorFit", "Scree", "cfa", "scree"]
