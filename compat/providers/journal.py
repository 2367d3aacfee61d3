"""`providers.journal` of the first release."""

from gpuladder.local import journal
from gpuladder.local.journal import Entries
from ladder._forwarding import add_names, forward

__all__ = ["Entries", "FileJournal"]

add_names(Entries, doubts="unconfirmed_creates")


class FileJournal(journal.FileJournal):
    hold = forward(journal.FileJournal.lock)
    doubts = journal.FileJournal.unconfirmed_creates
    note = journal.FileJournal.record_create
