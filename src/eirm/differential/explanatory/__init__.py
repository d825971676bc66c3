"""DIF and DBF by the explanatory item response model: one fit, read through contrasts."""

from eirm.differential.explanatory.analysis import EIRM

__all__ = ["EIRM"]
