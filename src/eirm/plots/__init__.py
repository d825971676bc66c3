"""Plots of results. Each takes a result and an optional ``ax=``, and returns the Axes."""

from eirm.plots.checks import scree
from eirm.plots.curves import item_curves
from eirm.plots.differences import dbf, dif
from eirm.plots.persons import abilities

__all__ = ["abilities", "dbf", "dif", "item_curves", "scree"]
