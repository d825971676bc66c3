"""A fit's parameters as tables, alone or beside other models."""
