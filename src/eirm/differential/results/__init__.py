"""The result of `eirm.dif` and `eirm.dbf`, and the tables that it gives."""
