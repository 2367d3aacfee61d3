"""What the store has for a key: a result to reuse, a run that is under way, or runs to go on from."""

import os
import socket
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

from gpuladder.core.errors import GpuladderError
from gpuladder.core.job_keys import KeyEntry, digest
from gpuladder.core.names import as_label
from gpuladder.core.pinned_inputs import ListedFile
from gpuladder.core.run_history import RunHistory
from gpuladder.core.run_record import Manifest, RunState, SavedFile
from gpuladder.local.files import state_path
from gpuladder.local.make_journal import Journal
from gpuladder.local.relied_on import ReliedOn
from gpuladder.machines.context import Context
from gpuladder.runs.inputs.listings import Listings
from gpuladder.store import layout
from gpuladder.store.access import StoreAccess
from gpuladder.store.key_index import KeyIndex
from gpuladder.store.opening import open_store, store_errors_as_ours, try_store
from gpuladder.store.workers import for_each

# For another computer: from its claim to its run's first record, from there to a machine's answer, and from a pulled
# run's end to its manifest.
_RECORDING_SECONDS, _RENTING_SECONDS, _KEEPING_SECONDS = 600, 3 * 3600, 60
_MOST_ENTRIES = 50
_AT_ONCE = 16


@dataclass
class Finding:
    # How many entries the key has.
    count: int = 0
    manifest: Manifest | None = None
    # A run of the key that somebody is seeing to.
    live: KeyEntry | None = None
    # The runs since the last result that were cut short, oldest first: by id, each one's last attempt.
    unfinished: dict[str, int] = field(default_factory=dict)
    # The newest run, where that has ended with no result.
    failed: RunHistory | None = None
    # Why the newest run that succeeded cannot be reused.
    damage: str = ""


def damage_to(run_id: str) -> str:
    return f"the outputs of {run_id} are gone or damaged"


class EarlierResults:
    """Threads may share one. Every method raises GpuladderError."""

    def __init__(self, context: Context, access: StoreAccess | None, owner: str, make_id: str) -> None:
        self._context, self.access, self._owner, self._make_id = context, access, owner, make_id
        self.runs = context.stores.results(access) if access else context.stores.local
        self.store, self._folder = open_store(self.runs.access), self.runs.access.folder
        self._index = KeyIndex(self.store)
        self.listings = Listings(context.stores.folder, self.store if access else None)
        self._computer = digest([socket.gethostname(), str(state_path("makes"))])[:16]
        self._sent, self._pruned = set[str](), set[str]()
        self._relied_on = ReliedOn(self.runs.access.url)

    def known_keys(self) -> Collection[str]:
        if self._is_empty:
            return ()
        with store_errors_as_ours():
            return self._index.keys()

    @cached_property
    def names(self) -> Collection[str]:
        return set(self.runs.names())

    def find(self, key: str, why_unusable: Callable[[Manifest], str], *, since: float = 0) -> Finding:
        """Entries from before `since` are passed over."""
        if self._is_empty:
            return Finding()
        with store_errors_as_ours():
            found, is_going_on, is_void = Finding(self._index.count(key)), True, False
            for age, entry in zip(range(_MOST_ENTRIES), self._index.newest_first(key, found.count), strict=False):
                # An entry with no run takes back the claim that came before it.
                was_void, is_void = is_void, not entry.run_id
                if is_void or was_void or entry.at < since:
                    continue
                manifest = self.manifest_of(entry.run_id)
                if manifest and manifest.has_succeeded:
                    if not (reason := why_unusable(manifest)):
                        return Finding(found.count, manifest)
                    found.damage, is_going_on = found.damage or reason, False
                    continue
                run = self._read(entry.run_id, manifest)
                if entry.run_id in self._pruned or (run is None and self.runs.pruned_among([entry.run_id])):
                    is_going_on = False
                    continue
                if age == 0 and self._is_live(entry, run):
                    found.live = entry
                elif run and run.record and run.any_attempt_started:
                    if run.record.state == RunState.SUCCEEDED:
                        found.damage = found.damage or damage_to(run.id)
                    if is_going_on := is_going_on and (run.record.may_be_continued or not run.finished):
                        found.unfinished = {run.id: run.record.attempt} | found.unfinished
                found.failed = run if age == 0 and run and run.finished and not run.is_replaced else found.failed
        return found

    def manifest_of(self, run_id: str) -> Manifest | None:
        """None also for one that is damaged."""
        if self._is_empty or run_id in self._pruned:
            return None
        with store_errors_as_ours(), suppress(ValueError, LookupError, TypeError):
            return layout.latest_manifest(self.store.below(layout.run_folder(run_id)))
        return None

    def rely_on(self, run_ids: Collection[str], *, is_dry_run: bool = False) -> set[str]:
        """Keeps a prune from them. Returns those that one has taken already, which are not found again."""
        if is_dry_run or not self._relied_on.lacks_any(run_ids):
            pruned = self.runs.pruned_among(run_ids)
        else:
            pruned = self.runs.rely_on(run_ids)
            self._relied_on.add(set(run_ids) - pruned)
        self._pruned |= pruned
        return pruned

    def versions_of(self, files: Iterable[SavedFile]) -> dict[str, str] | None:
        """By SHA-256, a text that changes when the store's copy is written. None if any is gone or has another size."""
        sizes, found = {file.sha256: file.size for file in files}, dict[str, str]()

        def look(sha256: str) -> None:
            if (version := self._version_of(layout.content(sha256))) and version[0] == sizes[sha256]:
                found[sha256] = version[1]

        with store_errors_as_ours():
            if self._folder or len(sizes) < 2:
                list(map(look, sizes))
            else:
                for_each(sizes, look, _AT_ONCE)
        return found if len(found) == len(sizes) else None

    def entry_for(self, run_id: str, accepted: str = "") -> KeyEntry:
        return KeyEntry(run_id, self._context.clock.now(), self._owner, self._computer, self._make_id, accepted)

    def claim(self, key: str, count: int, run_id: str, accepted: str = "") -> bool:
        """Returns False if somebody else has been quicker."""
        if self._folder:
            self._folder.mkdir(parents=True, exist_ok=True)
        with store_errors_as_ours():
            return self._index.add(key, count, self.entry_for(run_id, accepted))

    def take_back_unless_recorded(self, key: str, count: int, run_id: str) -> None:
        """Otherwise others would wait a while for the claim's run."""
        with suppress(GpuladderError):
            if self.runs.read(run_id) is None:
                self.claim(key, count + 1, "")

    def try_the_store(self) -> None:
        """Before anything is claimed there. One that has no conditional writes is only asked before each claim."""
        if self.access:
            self._index = KeyIndex(open_store(try_store(self.access, needs_deleting=False).access))

    def damage_of(self, manifest: Manifest) -> str:
        """From the sizes alone. It is empty if nothing is amiss."""
        return "" if self.versions_of(manifest.files) is not None else damage_to(manifest.record.run_id)

    def share_listing(self, sha256: str) -> None:
        """So that a teammate is told which file has changed."""
        if self.access and sha256 not in self._sent and self.listings.has(sha256):
            with store_errors_as_ours():
                self.store.put(layout.content(sha256), (self.listings.content / sha256).read_bytes())
            self._sent.add(sha256)

    def listing_of(self, sha256: str) -> list[ListedFile] | None:
        with suppress(GpuladderError):
            return self.listings.files_by_hash(sha256)
        return None

    def latest_run_named(self, name: str) -> RunHistory | None:
        if name not in self.names:
            return None
        entries = (self.runs.latest_of(owner, name) for owner in (self._owner, *self.runs.owners_of(name)))
        return next((self.runs.read(entry.run_id) for entry in entries if entry), None)

    def give_it_its_name(self, run_id: str, name: str) -> None:
        """After a revert, `logs NAME` and run://NAME mean the run that is reused."""
        if not ((run := self.runs.read(run_id)) and run.name == name and self.is_own(run)):
            return
        for runs in {self.runs, self._context.stores.local}:
            if (entry := runs.latest_of(run.owner, name)) and entry.run_id != run_id and runs.read(run_id):
                latest = self.runs.read(entry.run_id)
                if latest and latest.finished and latest.make and not self.rely_on([run_id]):
                    runs.take_name(run, entry.number)

    def is_own(self, run: RunHistory) -> bool:
        return run.project == self._context.stores.project_id and as_label(run.owner) == as_label(self._owner)

    def _read(self, run_id: str, manifest: Manifest | None) -> RunHistory | None:
        if (run := self.runs.read(run_id)) is None or run.closed:
            return run
        return run.with_newer_record(manifest.record if manifest else layout.latest_record(self.runs.files_of(run)))

    def _is_live(self, entry: KeyEntry, run: RunHistory | None) -> bool:
        now, is_from_here = self._context.clock.now(), entry.computer == self._computer
        is_ours = entry.make == self._make_id
        is_driven = is_from_here and not is_ours and Journal(self._context.stores.project_id, entry.make).is_driven
        if run is None:
            return is_driven or (not is_from_here and now < entry.at + _RECORDING_SECONDS)
        record = run.current
        if run.finished and record:
            if record.state != RunState.SUCCEEDED or run.closed:
                return False
            if not record.saved:
                return self.is_own(run) or now < (run.expires or 0)
            return is_driven or (not is_from_here and record.pulled and now < (record.ended_at or 0) + _KEEPING_SECONDS)
        if self.is_own(run):
            return not run.start_error
        is_lost = run.start_error or (record and record.final)
        return not is_lost and now < (run.expires or run.created + _RENTING_SECONDS)

    @property
    def _is_empty(self) -> bool:
        return bool(self._folder and not (self._folder / layout.KEYS.strip("/")).exists())

    def _version_of(self, key: str) -> tuple[int, str] | None:
        if not self._folder:
            return self.store.version_of(key)
        with suppress(FileNotFoundError):
            info = os.stat(f"{self._folder}{key}")  # noqa: PTH116 (there may be many)
            return info.st_size, f"{info.st_ino} {info.st_mtime_ns} {info.st_ctime_ns}"
        return None
