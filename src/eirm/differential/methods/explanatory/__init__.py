"""DIF and DBF by the explanatory item response model: one fit, read through contrasts."""

from eirm.differential.methods.explanatory.analysis import EIRM

__all__ = ["EIRM"]
