"""A fitted formula as plain data, for saved models."""
