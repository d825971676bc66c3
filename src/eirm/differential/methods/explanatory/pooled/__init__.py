"""Each of many groups against all the others, read from one fit with a real reference."""
