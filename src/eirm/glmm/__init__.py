"""Generalized linear mixed models by marginal likelihood."""

from eirm.glmm.fitting import fit
from eirm.results.random_effects import RandomEffects
from eirm.results.refitting.bootstrap import Bootstrap
from eirm.results.result import GLMMResult

__all__ = ["Bootstrap", "GLMMResult", "RandomEffects", "fit"]
