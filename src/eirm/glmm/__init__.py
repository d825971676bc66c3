"""Generalized linear mixed models by marginal likelihood."""

from eirm.glmm.bootstrap import Bootstrap
from eirm.glmm.fitting import fit
from eirm.glmm.random_effects import RandomEffects
from eirm.glmm.result import GLMMResult

__all__ = ["Bootstrap", "GLMMResult", "RandomEffects", "fit"]
