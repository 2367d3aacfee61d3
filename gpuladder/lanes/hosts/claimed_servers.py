"""The servers on which this computer has claimed for a lease's groups. The journal knows only the group's site."""

from collections.abc import Collection
from contextlib import suppress

from gpuladder.core.records import LeaseRecord
from gpuladder.local.files import state_path, write_private
from gpuladder.local.journal import FileJournal


class ClaimedServers:
    def __init__(self, token: str) -> None:
        self._token, self._path = token, state_path("journal", f"{token}.servers")

    def read(self) -> set[str]:
        try:
            return set(self._path.read_text("utf-8").split())
        except FileNotFoundError:
            return set()

    def add(self, hosts: Collection[str]) -> None:
        write_private(self._path, " ".join(sorted(self.read() | set(hosts))))

    def remove(self, hosts: Collection[str]) -> None:
        """Ending a machine needs no writable disk. A server that stays listed is only asked once more."""
        with suppress(OSError):
            if left := self.read() - set(hosts):
                write_private(self._path, " ".join(sorted(left)))
            else:
                self._path.unlink()

    def may_hold_a_member(self, host: str) -> bool:
        """Any may, once the lease has been used on another computer."""
        journal = FileJournal(LeaseRecord.model_construct(token=self._token))  # type: ignore[call-arg]
        has_seen_every_run = journal.never_handed_over("")
        return host in self.read() or not has_seen_every_run
