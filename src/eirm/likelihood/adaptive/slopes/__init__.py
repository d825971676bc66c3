"""Adaptive quadrature for models with discrimination, guessing or spread."""
