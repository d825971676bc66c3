"""The integrator for one grouping factor: adaptive Gauss-Hermite quadrature, Laplace included."""

from eirm.likelihood.adaptive.objective import Quadrature

__all__ = ["Quadrature"]
