"""Fit a model again: changed, without a term, or to resampled responses."""
