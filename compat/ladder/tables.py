"""`ladder.tables` of the first release."""

from gpuladder.core.tables import attempt_line, attempts_table, dollars, table

__all__ = ["attempt_line", "attempts_table", "dollars", "table"]
