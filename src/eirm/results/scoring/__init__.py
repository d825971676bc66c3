"""Abilities, difficulties and item curves of a fitted model."""
