"""What a model is, and the data that it is bound to."""
