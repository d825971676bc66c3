"""Two classic data sets, for examples and teaching."""

from eirm.datasets.loaders import lsat, verbal_aggression

__all__ = ["lsat", "verbal_aggression"]
