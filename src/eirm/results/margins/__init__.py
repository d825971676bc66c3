"""Marginal means and effects, and intervals for predictions, all by one delta method."""
