"""Tables from files, with no knowledge of what they hold."""

from eirm.responses.files.formats import load_table, read_table
from eirm.responses.files.table import Request, Table

__all__ = ["Request", "Table", "load_table", "read_table"]
