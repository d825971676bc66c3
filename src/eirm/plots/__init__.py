"""Plots of results. Each takes a result and an optional ``ax=``, and returns the Axes."""

from eirm.plots.checks import scree
from eirm.plots.comparisons import agreement
from eirm.plots.curves import item_curves
from eirm.plots.differences import dbf, dif
from eirm.plots.effects import coefficients, ranef
from eirm.plots.margins import lltm, marginal_means, residuals
from eirm.plots.moderation import dif_along
from eirm.plots.persons import abilities
from eirm.plots.rates import power
from eirm.plots.score_curves import dtf
from eirm.plots.sensitivity import anchors
from eirm.plots.targeting import information, wright_map
from eirm.plots.trend import difficulty_dif

__all__ = [
    "abilities",
    "agreement",
    "anchors",
    "coefficients",
    "dbf",
    "dif",
    "dif_along",
    "difficulty_dif",
    "dtf",
    "information",
    "item_curves",
    "lltm",
    "marginal_means",
    "power",
    "ranef",
    "residuals",
    "scree",
    "wright_map",
]
