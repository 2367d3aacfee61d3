"""`providers.ledger` of the first release."""

from gpuladder.local.ledger import FileLedger, Tally

__all__ = ["FileLedger", "Tally"]
