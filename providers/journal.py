"""Where a lease's creates were sent. It only ever saves looking: without it, every site must answer."""

from contextlib import AbstractContextManager

from ladder.lane import Clock
from ladder.records import FORMAT, LeaseRecord, Record
from providers.files import locked, state_path, write_private


class Entries(Record):
    format: int = FORMAT
    doubts: dict[str, float] = {}


class FileJournal:
    def __init__(self, lease: LeaseRecord) -> None:
        self._lease = lease
        self._path = state_path("journal", f"{lease.token}.json")

    def start(self) -> None:
        self._write({})

    def hold(self, clock: Clock) -> AbstractContextManager[None]:
        """A killed run's provider may still be in the middle of a create."""
        return locked(self._lease.token, "an earlier run of this stack to finish its last request", clock)

    def doubts(self) -> dict[str, float]:
        try:
            return Entries.model_validate_json(self._path.read_bytes()).doubts
        except (OSError, ValueError):
            return {site.key: 0 for site in self._lease.sites}

    def note(self, site: str, asked: float | None) -> None:
        before = self.doubts()
        after = {key: at for key, at in (before | {site: asked}).items() if at is not None}
        if after != before:
            self._write(after)

    def discard(self) -> None:
        self._path.unlink(missing_ok=True)

    def _write(self, doubts: dict[str, float]) -> None:
        write_private(self._path, Entries(doubts=doubts).model_dump_json())
