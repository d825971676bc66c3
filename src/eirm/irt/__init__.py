"""The 1PL, 2PL and 3PL models by marginal likelihood."""

from eirm.irt.fitting import fit_irt
from eirm.irt.result import IRTResult

__all__ = ["IRTResult", "fit_irt"]
