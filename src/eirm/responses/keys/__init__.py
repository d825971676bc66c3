"""Answer keys, however they are written."""
