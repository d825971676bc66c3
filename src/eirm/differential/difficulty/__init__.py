"""The relation of DIF to item difficulty."""

from eirm.differential.difficulty.analysis import ALL_ITEMS, DifficultyDIF, difficulty_dif

__all__ = ["ALL_ITEMS", "DifficultyDIF", "difficulty_dif"]
