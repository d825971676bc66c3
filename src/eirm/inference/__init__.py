"""What every estimator shares once it has an optimum: tests, comparisons and abilities."""

from eirm.inference.comparison import anova, likelihood_ratio_test
from eirm.inference.information import information_curves
from eirm.inference.pooling import pool

__all__ = ["anova", "information_curves", "likelihood_ratio_test", "pool"]
