"""The record of a fit: how its likelihood was integrated, and why the optimizer stopped."""

from dataclasses import dataclass

from eirm.errors import listing
from eirm.inference.integration import Integration
from eirm.numerics.newton import StopReason


@dataclass(frozen=True)
class FitRecord:
    """How the maximum was found.

    Attributes
    ----------
    integration
        The last rule of integration.
    stop_reason
        Why the last search ended.
    evaluations
        Of the likelihood, under all rules.
    tolerance
        The squared distance to the maximum, in standard errors, at which the search may stop.
    enough_nodes
        False if the log-likelihood still changed under the finest rule.
    positive_definite
        Whether the information is that of a maximum.
    linearized_replicates
        The replicates, from 1, that have no finite maximum and count with one Newton step.
    """

    integration: Integration
    stop_reason: StopReason
    evaluations: int
    tolerance: float
    enough_nodes: bool = True
    positive_definite: bool = True
    linearized_replicates: tuple[int, ...] = ()

    @property
    def converged(self) -> bool:
        """Whether the estimates are at a maximum of an accurate likelihood."""
        return self.stop_reason.converged and self.enough_nodes and self.positive_definite

    @property
    def approximation(self) -> Integration | None:
        """The rule, unless it gives the integral itself. Only equal approximations compare."""
        return None if self.integration.exact and self.enough_nodes else self.integration

    @property
    def nagq(self) -> int | None:
        """The ``nagq=`` that integrates other responses in the same way."""
        return None if self.integration.automatic else self.integration.nodes

    @property
    def replicate_warning(self) -> str:
        """Name the replicates that have no finite maximum, if there are any."""
        if not self.linearized_replicates:
            return ""
        return (
            f"There is no finite maximum in replicate {listing(self.linearized_replicates)}, as "
            "when a replicate drops the only right or wrong answers to an item. One Newton step "
            "from the whole sample stands in, so errors that rest on so few persons are rough."
        )

    def __str__(self) -> str:
        reason = self.stop_reason.value
        if not self.enough_nodes:
            reason = f"logLik still changes at {self.integration.nodes} nodes"
        elif self.stop_reason.converged and not self.positive_definite:
            reason = "the information matrix is not positive definite"
        outcome = "converged" if self.converged else "did not converge"
        return f"{outcome} after {self.evaluations} evaluations ({reason})"
