"""Explanatory item response models and test fairness.

Each name is imported on first use, so that ``import eirm`` and ``eirm --help`` cost nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from eirm.errors import (
    DataError,
    EirmError,
    EirmWarning,
    FormulaError,
    NotIdentifiedError,
    OptionError,
    TooLargeError,
)
from eirm.version import __version__ as __version__

if TYPE_CHECKING:
    from eirm import datasets, methods, plots
    from eirm.diagnostics import facet_fit, item_analysis, item_fit, person_fit, q3
    from eirm.differential import dbf, dif, difficulty_dif
    from eirm.differential.bank.drifting import drift
    from eirm.factor import cfa, scree
    from eirm.glmm import fit
    from eirm.inference import anova, pool
    from eirm.irt import fit_irt
    from eirm.irt.loading import load
    from eirm.numerics.threads import threads
    from eirm.planning import power
    from eirm.reporting import report
    from eirm.responses import Replicates, Responses, irtree, read_responses
    from eirm.results.tables.interop import model_table
    from eirm.simulation import simulate


__all__ = [
    "DataError",
    "EirmError",
    "EirmWarning",
    "FormulaError",
    "NotIdentifiedError",
    "OptionError",
    "Replicates",
    "Responses",
    "TooLargeError",
    "anova",
    "cfa",
    "datasets",
    "dbf",
    "dif",
    "difficulty_dif",
    "drift",
    "facet_fit",
    "fit",
    "fit_irt",
    "irtree",
    "item_analysis",
    "item_fit",
    "load",
    "methods",
    "model_table",
    "person_fit",
    "plots",
    "pool",
    "power",
    "q3",
    "read_responses",
    "report",
    "scree",
    "simulate",
    "threads",
]

_MODULES = ("datasets", "methods", "plots", "responses")
_NAMES = {
    "diagnostics": ("facet_fit", "item_analysis", "item_fit", "person_fit", "q3"),
    "differential": ("dbf", "dif", "difficulty_dif"),
    "differential.bank.drifting": ("drift",),
    "factor": ("cfa", "scree"),
    "glmm": ("fit",),
    "inference": ("anova", "pool"),
    "irt": ("fit_irt",),
    "irt.loading": ("load",),
    "numerics.threads": ("threads",),
    "planning": ("power",),
    "reporting": ("report",),
    "responses": ("Replicates", "Responses", "irtree", "read_responses"),
    "results.tables.interop": ("model_table",),
    "simulation": ("simulate",),
}

if not TYPE_CHECKING:  # hidden from type checkers, which would accept any misspelt name

    def __getattr__(name: str) -> Any:
        if name in _MODULES:
            return import_module(f"eirm.{name}")
        for module, names in _NAMES.items():
            if name in names:
                globals()[name] = getattr(import_module(f"eirm.{module}"), name)
                return globals()[name]
        raise AttributeError(f"module 'eirm' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
