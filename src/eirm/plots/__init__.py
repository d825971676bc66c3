"""Plots of results. Each takes a result and an optional ``ax=``, and returns the Axes."""

from eirm.plots.differential.agreement import agreement
from eirm.plots.differential.along import dif_along
from eirm.plots.differential.anchors import anchors
from eirm.plots.differential.difficulty import difficulty_dif
from eirm.plots.differential.estimates import dbf, dif
from eirm.plots.differential.power import power
from eirm.plots.differential.score_curves import dtf
from eirm.plots.models.abilities import abilities
from eirm.plots.models.effects import coefficients, ranef
from eirm.plots.models.item_curves import item_curves
from eirm.plots.models.margins import lltm, marginal_means, residuals
from eirm.plots.models.scree import scree
from eirm.plots.models.targeting import information, wright_map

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
