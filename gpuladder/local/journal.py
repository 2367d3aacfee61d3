"""Where a lease's creates were sent, and which machines it handed over.

Losing it is safe: every site must then answer, and every machine counts as handed over."""

import hashlib
import socket
import uuid
from contextlib import AbstractContextManager, suppress

from pydantic import Field

from gpuladder.core.caller import Caller
from gpuladder.core.records import FORMAT, LeaseRecord, Record
from gpuladder.local.files import locked, state_path, write_private


class Entries(Record):
    format: int = FORMAT
    unconfirmed_creates: dict[str, float] = Field({}, alias="doubts")
    # The ids of all that were ever handed over. None once a run has been made that this journal did not see.
    handed_over: tuple[str, ...] | None = None


def this_computer() -> str:
    """An id for this computer's journals. If it changes by accident, more machines are kept, and none is lost."""
    return hashlib.sha256(f"{socket.gethostname()} {uuid.getnode()} {state_path()}".encode()).hexdigest()[:16]


class FileJournal:
    """Implements core.lane.Journal, which documents its main methods."""

    def __init__(self, lease: LeaseRecord) -> None:
        self._lease = lease
        self._path = state_path("journal", f"{lease.token}.json")

    def start(self) -> None:
        self._write(Entries(handed_over=()))

    def lock(self, caller: Caller) -> AbstractContextManager[None]:
        """Waits for any other run of this lease. A killed run's provider may still be in the middle of a create."""
        return locked(self._lease.token, "an earlier run of this stack to finish its last request", caller)

    def unconfirmed_creates(self) -> dict[str, float]:
        return self._read().unconfirmed_creates

    def record_create(self, site: str, asked: float | None) -> None:
        entries = self._read()
        after = {key: at for key, at in (entries.unconfirmed_creates | {site: asked}).items() if at is not None}
        if after != entries.unconfirmed_creates:
            # Should a loss of power undo this, the site is only asked once more.
            self._write(entries.model_copy(update={"unconfirmed_creates": after}), is_synced=asked is not None)

    def hand_over(self, machine_id: str, *member_ids: str) -> None:
        entries = self._read()
        if entries.handed_over is not None:
            self._write(entries.model_copy(update={"handed_over": (*entries.handed_over, machine_id, *member_ids)}))

    def never_handed_over(self, machine_id: str) -> bool:
        handed_over = self._read().handed_over
        return handed_over is not None and machine_id not in handed_over

    def record_unseen_run(self) -> None:
        """For after a run on another computer, which may have rented on any site and handed over any machine."""
        entries = self._read()
        if entries != (after := Entries(unconfirmed_creates=self._everywhere() | entries.unconfirmed_creates)):
            self._write(after)

    def discard(self) -> None:
        with suppress(OSError):
            self._path.unlink()

    def _everywhere(self) -> dict[str, float]:
        return {site.key: 0 for site in self._lease.sites}

    def _read(self) -> Entries:
        try:
            return Entries.model_validate_json(self._path.read_bytes())
        except (OSError, ValueError):
            return Entries(unconfirmed_creates=self._everywhere())

    def _write(self, entries: Entries, *, is_synced: bool = True) -> None:
        write_private(self._path, entries.model_dump_json(by_alias=True, exclude_none=True), is_synced=is_synced)
