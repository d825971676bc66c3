"""Plausible values: draws from the posterior of each person's ability."""
