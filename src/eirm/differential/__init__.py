"""Differential item and bundle functioning: one driver, and a module for each method."""

from eirm.differential.difficulty import difficulty_dif
from eirm.differential.driver import dbf, dif
from eirm.differential.results.result import DIFResult

__all__ = ["DIFResult", "dbf", "dif", "difficulty_dif"]
