"""What the plots share: the Axes, intervals, an axis of names, and the persons' groups."""
