"""`cli.listing` of the first release."""

from gpuladder.api.listing import list_machines, orphan_note, row_of

__all__ = ["list_machines", "orphan_note", "row_of"]
