"""The record of how a likelihood was integrated."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Integration:
    """A rule of integration.

    Attributes
    ----------
    method
        "none" without random effects, "adaptive" for Gauss-Hermite nodes placed on each person's
        posterior, "grid" for even nodes that persons share, or "laplace".
    nodes
        On each axis.
    automatic
        Whether nodes are added until they change nothing, so that the value is the integral's.
    """

    method: Literal["none", "adaptive", "grid", "laplace"]
    nodes: int = 1
    automatic: bool = False

    @property
    def exact(self) -> bool:
        """Whether the rule aims at the integral itself, so that other such rules compare to it."""
        return self.automatic or self.method == "none"

    def __str__(self) -> str:
        checked = ", more change nothing" if self.automatic else ""
        if self.method == "none":
            return "exact (no random effects)"
        if self.method == "laplace":
            return "Laplace approximation (nagq = 1)"
        if self.method == "grid":
            return f"quadrature on a shared grid ({self.nodes} nodes{checked})"
        return f"adaptive Gauss-Hermite quadrature (nagq = {self.nodes}{checked})"
