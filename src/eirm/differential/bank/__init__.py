"""Item drift: DIF between a bank's saved values and new responses."""
