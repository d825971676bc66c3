"""Plots of DIF analyses and of their power."""
