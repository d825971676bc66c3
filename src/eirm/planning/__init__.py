"""How often DIF methods raise false flags and find real DIF, by simulation."""

from eirm.planning.rates import PowerResult
from eirm.planning.trials import power

__all__ = ["PowerResult", "power"]
