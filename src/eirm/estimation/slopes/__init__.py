"""Prepare and start the fit of a model with discrimination, guessing or spread."""
