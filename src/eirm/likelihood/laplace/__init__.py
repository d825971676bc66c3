"""Laplace's approximation over several grouping factors, with its exact gradient."""

from eirm.likelihood.laplace.objective import Laplace

__all__ = ["Laplace"]
