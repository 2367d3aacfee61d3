"""Where one run's records go: to its `results` if it has them, and always to the project's own folder."""

from contextlib import suppress

from gpuladder.core.errors import GpuladderError
from gpuladder.core.run_history import RunHistory
from gpuladder.store.added_runs import announce
from gpuladder.store.opening import store_errors_as_ours
from gpuladder.store.runs import RunStore


class RunRecords:
    def __init__(self, local: RunStore, results: RunStore | None) -> None:
        self.local, self.results = local, results
        # The store whose conditional writes decide between clients that act at the same time.
        self.deciding = results or local

    def begin(self, run: RunHistory, earlier_runs: int) -> bool:
        """Records a new run as its name's latest. Returns False if the name has had more than `earlier_runs` by now."""
        self.decide(run, after=run)
        if not self.deciding.access.folder:
            with store_errors_as_ours():
                announce(self.deciding.files_of(run), run.id)
        if not self.deciding.take_name(run, earlier_runs):
            return False
        if self.results:
            _name_it_here(self.local, run)
        return True

    def decide(self, run: RunHistory, *, after: RunHistory) -> RunHistory:
        """Raises AlreadyHandledError if another client has decided otherwise since `after` was read."""
        recorded = self.deciding.add(run, after=after)
        if self.results:
            note_here(self.local, recorded)
        return recorded


def adopt(local: RunStore, run: RunHistory) -> None:
    """For a run that was found elsewhere, so that this computer finds it again. A full disk is no error."""
    with suppress(GpuladderError):
        if local.read(run.id) is None:
            local.copy(run)
            _name_it_here(local, run)


def note_here(local: RunStore, run: RunHistory) -> None:
    """For news that the machine or `results` has too, so it raises nothing."""
    with suppress(GpuladderError):
        if run.results or run.finished:
            local.copy(run)
        else:
            local.add(run)


def _name_it_here(local: RunStore, run: RunHistory) -> None:
    with suppress(GpuladderError):
        entry = local.latest_of(run.owner, run.name)
        latest = entry and local.read(entry.run_id)
        if not latest or latest.created < run.created:
            local.take_name(run, entry.number if entry else 0)
