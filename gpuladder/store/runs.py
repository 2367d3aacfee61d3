"""RunStore: the records of one project's runs, in a folder or a bucket. No record is ever changed.

Each record and each entry of a name takes the next number by a write that fails if that number is taken. So of two
clients that decide at once, one wins and the other reads what it decided."""

from collections.abc import Collection
from contextlib import suppress
from typing import NamedTuple

from gpuladder.core.errors import LockedError, MachineError
from gpuladder.core.names import as_label
from gpuladder.core.run_history import RunHistory
from gpuladder.store import layout
from gpuladder.store.access import StoreAccess
from gpuladder.store.in_use import InUse, declare
from gpuladder.store.objects import Store, StoreError
from gpuladder.store.opening import open_store, store_errors_as_ours

# So that finding a name's latest run takes two short listings, however many runs it has.
_ENTRIES_IN_A_FOLDER = 100


class AlreadyHandledError(LockedError):
    """Another process has recorded a decision about the run since this one last read it."""

    def __init__(self, run: RunHistory) -> None:
        super().__init__(f"Another process already handled this run. See `gpuladder status {run.id}`.")


class PrunedError(MachineError):
    def __init__(self, run_id: str) -> None:
        super().__init__(f"The run {run_id} was deleted by `gpuladder prune`.")


class NameEntry(NamedTuple):
    # It counts the name's runs from 1.
    number: int
    run_id: str


class RunStore:
    """Every method raises GpuladderError."""

    def __init__(self, access: StoreAccess, project: str) -> None:
        self.access, self._project, self._top = access, project, open_store(access)

    def files_of(self, run: RunHistory, *, in_format_1: bool = True) -> Store:
        """The run's own folder. With `in_format_1`, that is where the release that started it has put it."""
        return self._top.below((in_format_1 and run.format_1_prefix) or layout.run_folder(run.id))

    def read(self, run_id: str) -> RunHistory | None:
        return self._newest(run_id)[1]

    def add(self, run: RunHistory, *, after: RunHistory | None = None) -> RunHistory:
        """Records the run with whatever later news the store has of it, and returns that.

        Given the run as the caller last saw it, this raises AlreadyHandledError if it was placed otherwise since.
        Without `after`, the caller only brings news, and leaves the store's placement as it is."""
        while True:
            number, known = self._newest(run.id)
            if not known and after is not run:
                self.refuse_if_pruned(run.id)
            expected = (after.placement, *[run.placement] * (not run.closed)) if after else ()
            if known and after and known.placement not in expected:
                raise AlreadyHandledError(run)
            if known and not after and known.placement != run.placement:
                return known
            merged = run if run.closed or not known else run.with_newer_record(known.record)
            merged = merged.replace(keep=run.keep or bool(known and known.keep and not after))
            if (known and _gist(known) == _gist(merged)) or self._create(merged, number + 1):
                return merged

    def copy(self, run: RunHistory) -> None:
        """Keeps a copy of a run whose records another store has. It never goes back from the run's end."""
        number, known = self._newest(run.id)
        if known:
            is_needless = _gist(known) == _gist(run) or _how_far(known) > _how_far(run)
        else:
            is_needless = bool(self.pruned_among([run.id]))
        if not is_needless:
            self._create(run, number + 1)

    def rely_on(self, run_ids: Collection[str]) -> set[str]:
        """Keeps any prune from those runs for a day at least. Returns the ones for which that is too late."""
        with store_errors_as_ours():
            try:
                declare(self._top, InUse(runs=sorted(run_ids)))
            except StoreError as error:
                # A key that may only read is enough to use a run's results.
                if not error.denied:
                    raise
        return self.pruned_among(run_ids)

    def pruned_among(self, run_ids: Collection[str]) -> set[str]:
        """Some or all of such a run may still be there, where its prune was killed."""
        if len(run_ids) > 1 or ((folder := self.access.folder) and not folder.exists()):
            return set(run_ids).intersection(self._children(layout.PRUNED_RUNS))
        with store_errors_as_ours():
            return {it for it in run_ids if self._top.size_of(layout.pruned(it)) is not None}

    def refuse_if_pruned(self, run_id: str) -> None:
        if self.pruned_among([run_id]):
            raise PrunedError(run_id)

    def latest_of(self, owner: str, name: str) -> NameEntry | None:
        entries = self._entries(owner, name)
        with store_errors_as_ours():
            if not (folder := max(self._children(entries), default="")):
                return None
            if not (last := max(self._children(f"{entries}/{folder}"), default="")):
                return None
            run_id = self._top.get(f"{entries}/{folder}/{last}") or b""
            return NameEntry(int(folder) * _ENTRIES_IN_A_FOLDER + int(last), run_id.decode())

    def take_name(self, run: RunHistory, earlier_runs: int) -> bool:
        """Makes the run its name's latest. Returns False if the name has had more than `earlier_runs` by now."""
        folder, last = divmod(earlier_runs + 1, _ENTRIES_IN_A_FOLDER)
        with store_errors_as_ours():
            return self._top.create(f"{self._entries(run.owner, run.name)}/{folder:06}/{last:02}", run.id.encode())

    def ids(self) -> list[str]:
        """Of every project's runs."""
        return self._children("runs")

    def names(self) -> list[str]:
        return self._children(f"names/{self._project}")

    def owners_of(self, name: str) -> list[str]:
        return self._children(f"names/{self._project}/{name}")

    def other_projects(self) -> list["RunStore"]:
        return [RunStore(self.access, it) for it in self._children("names") if it != self._project]

    def note_guest(self, token: str, run_id: str) -> None:
        """`token` is of the lease whose machine the run is handed to. Its stack's state does not know of the run."""
        with store_errors_as_ours():
            self._top.create(f"guests/{token}/{run_id}", b"")

    def guests_of(self, token: str) -> list[str]:
        return self._children(f"guests/{token}")

    def top_folders(self) -> list[str]:
        return self._children("")

    def _entries(self, owner: str, name: str) -> str:
        return f"names/{self._project}/{name}/{as_label(owner)}"

    def _children(self, key: str) -> list[str]:
        if (folder := self.access.folder) and not folder.exists():
            return []
        with store_errors_as_ours():
            return sorted(self._top.children(key))

    def _newest(self, run_id: str) -> tuple[int, RunHistory | None]:
        names = self._children(records := f"{layout.run_folder(run_id)}/{layout.RECORDS}")
        with store_errors_as_ours():
            for name in reversed(names):
                if (written := self._top.get(f"{records}/{name}")) is None:
                    # A prune deletes the newest last.
                    break
                # A computer that lost power may have left its last record empty.
                with suppress(*[ValueError] * (name != names[0])):
                    run = RunHistory.model_validate_json(written)
                    return int(names[-1].partition(".")[0]), run
        return 0, None

    def _create(self, run: RunHistory, number: int) -> bool:
        key = f"{layout.run_folder(run.id)}/{layout.RECORDS}/{number:06}.json"
        with store_errors_as_ours():
            return self._top.create(key, run.model_dump_json(by_alias=True, exclude_none=True).encode())


def _how_far(run: RunHistory) -> tuple[bool, ...]:
    """An attempt that was lost or declined is saved too, and the run goes on after it."""
    return run.finished, run.finished and run.is_saved, run.machine_has_ended


def _gist(run: RunHistory) -> object:
    """The fields whose change is worth another record."""
    news = run.record and (run.record.progress, run.record.state, run.record.store_error)
    return (
        run.placement,
        news,
        run.keep,
        run.start_error,
        run.stopped_by_user,
        run.expires,
        run.placed_at,
        run.machine_has_ended,
    )
