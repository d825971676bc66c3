"""The committee report, and tables as files."""

from eirm.reporting.document import Report, report
from eirm.reporting.exporting import export

__all__ = ["Report", "export", "report"]
