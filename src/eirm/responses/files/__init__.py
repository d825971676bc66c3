"""Tables from files, with no knowledge of what they hold."""

from eirm.responses.files.formats import load_table, read_table
from eirm.responses.files.table import FileOptions, FileTable

__all__ = ["FileOptions", "FileTable", "load_table", "read_table"]
