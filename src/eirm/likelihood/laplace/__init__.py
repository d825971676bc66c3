"""The engine for several grouping factors: the Laplace approximation with its exact gradient."""

from eirm.likelihood.laplace.objective import Laplace

__all__ = ["Laplace"]
