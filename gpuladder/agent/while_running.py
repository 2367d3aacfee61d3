"""What is saved while the command runs, so that a machine which vanishes takes little with it."""

import threading
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from gpuladder.agent.assignment import Assignment
from gpuladder.agent.folder import RunFolder, read_if_there
from gpuladder.agent.processes import ProcessTree
from gpuladder.core.run_record import to_json
from gpuladder.store import layout
from gpuladder.store.checkpoints import ChangedError, Checkpoints, Snapshot, without
from gpuladder.store.objects import Store

# A checkpoint that has not changed for this long is taken to be complete.
QUIET_SECONDS = 5
LEAST_QUIET_SECONDS = 0.05
_LOG_SECONDS = 30
# Of a log that grows faster, the machine's disk has the rest until the command ends.
_LOG_PART_BYTES = 16 << 20
# A file that stays open for this long, and for a whole interval, is a log and no half-written checkpoint.
_LOG_OPEN_SECONDS = 60
# After this many saves that the command's own writes cut short, the next waits for the traffic budget as well.
_TRIES_BEFORE_BUDGET = 3


class OpenFiles:
    def __init__(self, job: Assignment, tree: ProcessTree) -> None:
        self._job, self._tree, self._open_since = job, tree, dict[str, float]()

    def among(self, seen: Snapshot) -> tuple[set[str], set[str]]:
        """Those that are being written, and those that are logs."""
        appending, now = self._tree.files_being_written(Path(self._job.checkout), seen), time.monotonic()
        self._open_since = {name: self._open_since.get(name, now) for name in appending}
        limit = max(_LOG_OPEN_SECONDS, self._job.checkpoint_seconds)
        logs = {name for name, since in self._open_since.items() if appending[name] or now - since > limit}
        return appending.keys() - logs, logs


class PeriodicSaves:
    def __init__(
        self, job: Assignment, attempt: int, folder: RunFolder, store: Store, tree: ProcessTree, stop: threading.Event
    ) -> None:
        self._job, self._attempt, self._folder, self._store, self._tree = job, attempt, folder, store, tree
        self._stop, self._open_files = stop, OpenFiles(job, tree)
        self._began, self._spent_before = time.monotonic(), self._spent()

    def report(self) -> None:
        """Sends the record, the metrics, and what is new in the log."""
        sent, offset, sent_metrics = None, 0, b""

        def once() -> None:
            nonlocal sent, offset, sent_metrics
            if (record := self._folder.record()) != sent and not self._stop.is_set():
                self._store.put(layout.new_status(self._attempt), to_json(record))
                sent = record
            with self._folder.log(self._attempt).open("rb") as file:
                file.seek(offset)
                if data := file.read(_LOG_PART_BYTES):
                    self._store.put(f"{layout.log_parts(self._attempt)}/{offset:016}", data)
                    offset += len(data)
            metrics = read_if_there(self._folder.metrics(self._attempt))
            if metrics != sent_metrics and not self._stop.is_set():
                self._store.put(layout.metrics(self._attempt), metrics)
                sent_metrics = metrics

        self._repeat(once, min(_LOG_SECONDS, self._job.checkpoint_seconds), first=0)

    def save_checkpoints(self, checkpoints: Checkpoints) -> None:
        self.repeat_saves(partial(self._save_when_quiet, checkpoints))

    def repeat_saves(self, save: Callable[[Callable[[], None]], None]) -> None:
        """`save` is given what to call whenever the command's writes have made it begin again."""
        interval = self._job.checkpoint_seconds
        has_saved, cut_short, spent = False, 0, 0.0

        def on_cut_short() -> None:
            nonlocal cut_short, spent
            cut_short += self._spent() > spent
            if cut_short >= _TRIES_BEFORE_BUDGET:
                self._wait_for_budget()
            spent = self._spent()

        def once() -> None:
            nonlocal has_saved, cut_short, spent
            # A save that the store broke off goes on at once. What it has sent is not sent again.
            if has_saved:
                self._wait_for_budget()
            has_saved, cut_short, spent = False, 0, self._spent()
            save(on_cut_short)
            has_saved = True

        self._repeat(once, interval, first=interval)

    def _spent(self) -> float:
        return self._folder.known_record().traffic_dollars

    def _wait_for_budget(self) -> None:
        """Waits until the budget has covered what was sent so far. So an attempt's first save is never held back."""
        if not (budget := self._job.traffic_budget):
            return
        seconds = self._began + (self._spent() - self._spent_before) / budget * 3600 - time.monotonic()
        if seconds > 0 and not self._stop.is_set():
            minutes = max(1, round((seconds + self._job.checkpoint_seconds) / 60))
            self._folder.update(
                detail=f"checkpoints are saved about every {minutes} min, to keep traffic to ${budget:.2f} an hour"
            )
            self._stop.wait(seconds)

    def _repeat(self, work: Callable[[], None], interval: float, first: float) -> None:
        pause, failed = first, False
        while not self._stop.wait(pause):
            pause = interval
            try:
                work()
                if failed and not self._stop.is_set():
                    self._folder.update(store_error="")
                    failed = False
            except Exception as error:  # noqa: BLE001 (nobody else would hear that saves have ended)
                pause, failed = min(interval, _LOG_SECONDS), True
                if not self._stop.is_set():
                    self._folder.update(store_error=str(error))

    def _save_when_quiet(self, checkpoints: Checkpoints, on_cut_short: Callable[[], None]) -> None:
        """Nothing tells when a command has finished writing a checkpoint, so this waits for a pause in its writes.

        For a command that never pauses that long, ever shorter pauses will do, so the longest are found first."""
        quiet = min(QUIET_SECONDS, self._job.checkpoint_seconds)
        while not self._stop.is_set():
            before = checkpoints.snapshot()
            was_open = self._open_files.among(before)[0]
            self._stop.wait(quiet)
            seen = checkpoints.snapshot()
            half_written, growing = self._open_files.among(seen)
            # A writer that is killed closes its file too, a moment before anything tells that it has died.
            if self._stop.is_set() or half_written or was_open or self._tree.exit_status() is not None:
                continue
            try:
                if without(before, growing) != without(seen, growing):
                    raise ChangedError
                if checkpoints.save(seen, growing):
                    self._folder.update(checkpoint_at=time.time())
                return
            except ChangedError:
                quiet = max(LEAST_QUIET_SECONDS, quiet * 0.8)
                on_cut_short()
