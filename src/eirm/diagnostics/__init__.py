"""Checks on a test and on a fitted model, made before its items are judged."""

from eirm.diagnostics.classical import ItemAnalysis, item_analysis
from eirm.diagnostics.dependence import LocalDependence, q3
from eirm.diagnostics.facets import FacetFit, facet_fit
from eirm.diagnostics.items import ItemFit, item_fit
from eirm.diagnostics.persons import PersonFit, person_fit

__all__ = [
    "FacetFit",
    "ItemAnalysis",
    "ItemFit",
    "LocalDependence",
    "PersonFit",
    "facet_fit",
    "item_analysis",
    "item_fit",
    "person_fit",
    "q3",
]
