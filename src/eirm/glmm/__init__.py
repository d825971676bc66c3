"""Generalized linear mixed models by marginal likelihood."""
