"""The choice of the items that are taken to be fair."""
