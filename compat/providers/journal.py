"""`providers.journal` of the first release."""

from gpuladder.local.journal import Entries, FileJournal

__all__ = ["Entries", "FileJournal"]
