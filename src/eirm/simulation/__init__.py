"""Seeded exams, and the runner for repeated simulations."""

from eirm.simulation.generator import simulate
from eirm.simulation.replications import Replications, replicate
from eirm.simulation.scores import draw_scores

__all__ = ["Replications", "draw_scores", "replicate", "simulate"]
