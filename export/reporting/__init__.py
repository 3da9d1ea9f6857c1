"""One self-contained HTML page about one run or several."""

from export.reporting.page import report

__all__ = ["report"]
