"""Plots of fitted models and of their persons and items."""
