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
        posterior, "sobol" for quasi-random points placed likewise, "grid" for even nodes that
        persons share, or "laplace".
    nodes
        On each axis, or on the one that needs most, or the number of quasi-random points.
    automatic
        Whether nodes are added until they change nothing, so that the value is the integral's.
    factor
        In a model with several levels, what `method` integrates.
    grid_factor, grid_nodes
        What holds the levels of `factor` and is integrated by quadrature too, and its nodes.
    laplace_factors
        The factors that are integrated by Laplace's approximation, around all the rest.
    """

    method: Literal["none", "adaptive", "sobol", "grid", "laplace"]
    nodes: int = 1
    automatic: bool = False
    factor: str = ""
    grid_factor: str = ""
    grid_nodes: int = 0
    laplace_factors: str = ""

    @property
    def exact(self) -> bool:
        """Whether the rule aims at the integral itself, so that other such rules compare to it."""
        return self.automatic or self.method == "none"

    def __str__(self) -> str:
        if not self.factor:
            return self._rule
        parts = [f"{self.factor} by {self._rule}"]
        if self.grid_factor:
            parts.append(f"{self.grid_factor} by quadrature ({self.grid_nodes} nodes)")
        if self.laplace_factors:
            parts.append(f"{self.laplace_factors} by Laplace approximation")
        return "; ".join(parts)

    @property
    def _rule(self) -> str:
        checked = ", more change nothing" if self.automatic else ""
        if self.method == "none":
            return "exact (no random effects)"
        if self.method == "laplace":
            return "Laplace approximation (nagq = 1)"
        if self.method == "grid":
            return f"quadrature on a shared grid ({self.nodes} nodes{checked})"
        if self.method == "sobol":
            return f"adaptive quasi-Monte Carlo ({self.nodes:,} points{checked})"
        count = f"{self.nodes} nodes" if self.factor else f"nagq = {self.nodes}"
        return f"adaptive Gauss-Hermite quadrature ({count}{checked})"
