"""Quadrature in models with several grouping factors: crossed, nested and testlet models."""
