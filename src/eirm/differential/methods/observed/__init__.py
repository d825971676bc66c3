"""The methods that match persons on an observed score."""
