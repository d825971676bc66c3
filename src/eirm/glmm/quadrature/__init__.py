"""The engine for one grouping factor: adaptive Gauss-Hermite quadrature, Laplace included."""

from eirm.glmm.quadrature.objective import Quadrature

__all__ = ["Quadrature"]
