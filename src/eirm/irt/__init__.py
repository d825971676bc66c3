"""The 1PL, 2PL, 3PL, graded and generalized partial credit models, as presets of the one model."""

from eirm.irt.fitting import fit_irt
from eirm.irt.result import IRTResult

__all__ = ["IRTResult", "fit_irt"]
