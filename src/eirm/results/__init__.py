"""The result of every fit, and what is worked out from it."""
