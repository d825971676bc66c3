"""Array arithmetic that knows nothing of items or persons."""
