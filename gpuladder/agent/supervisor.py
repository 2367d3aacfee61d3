"""One run, from its command's start to its manifest. agent/nodes/ builds on this for a run on several machines."""

import signal
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Protocol

from gpuladder.agent.assignment import Assignment, private_folder
from gpuladder.agent.carried import CarriedStore
from gpuladder.agent.earlier_attempts import OutputsSoFar, put_back
from gpuladder.agent.ending import ENDED_FOR, KEEPER_KILLED, LOG_IS_INCOMPLETE, OUT_OF_MEMORY, notify
from gpuladder.agent.folder import UNWRITTEN_MOUNTS, RunFolder
from gpuladder.agent.log import LogWriter
from gpuladder.agent.metrics.watching import MetricsWatcher, note_the_start
from gpuladder.agent.mounts import Mount
from gpuladder.agent.outputs import Collector, Outputs
from gpuladder.agent.polling import comes_true
from gpuladder.agent.processes import ProcessTree
from gpuladder.agent.run_outputs import RunOutputs
from gpuladder.agent.saving import Saver, persist
from gpuladder.agent.stall import watch_for_stall
from gpuladder.agent.stopping import Stopping
from gpuladder.agent.traffic import TrafficMeter
from gpuladder.agent.while_running import QUIET_SECONDS, PeriodicSaves
from gpuladder.core.run_record import AttemptRecord, EndReason, RunState
from gpuladder.store import layout
from gpuladder.store.checkpoints import ChangedError, Checkpoints, Snapshot, snapshot
from gpuladder.store.objects import Store, StoreError
from gpuladder.store.workers import in_background

_POLL_SECONDS = 0.05
# The longest that the watchdog may take to pass a notice on.
_NOTICE_DELAY_SECONDS = 5
# For the last look at its metrics. A run that was told to stop may have little time left to save.
_METRICS_SECONDS, _METRICS_SECONDS_WHEN_STOPPED = 60, 1
_KILLED, _TERMINATED = 128 + signal.SIGKILL, 128 + signal.SIGTERM
NONE_RESTORED = "no earlier attempt had saved a checkpoint, so none was restored."
_RESTARTED = ENDED_FOR[EndReason.MACHINE_LOST][1]


class Launch(Protocol):
    """nodes/command.py implements this. It is passed in, since agent/nodes/ imports this module."""

    def script(self, attempt: int) -> str:
        """All that the keeper runs. It holds secrets."""

    def clean_up(self) -> None:
        """Once the command's processes have ended."""


class Supervisor:
    def __init__(
        self, job: Assignment, folder: RunFolder, launch: Launch, restarted: bool, got_term: Callable[[], bool]
    ) -> None:
        self._job, self._folder, self._restarted, self._got_term = job, folder, restarted, got_term
        self._launch, self._checkout = launch, Path(job.checkout)
        self._collector = Collector(folder.workspace, self._checkout, folder)
        self._outputs = RunOutputs.of_job(folder, job)
        self._store = Store(job.store, job.store_prefix) if job.store else None
        self._meter = TrafficMeter(folder, job.traffic_price)
        if self._store:
            self._store.on_sent = self._meter.add
        # What a later attempt needs goes here.
        self._checkpoint_store = self._store or (self._carried_store("") if job.checkpoints else None)
        self._checkpoints = self._checkpoint_store and self._checkpoints_in(self._checkpoint_store)
        self._mounts = [Mount(folder.workspace, job, path) for path in job.mounts]
        self._so_far: OutputsSoFar | None = None
        # Whether the checkpoint on the disk is known to be whole, now that the command has ended.
        self._checkpoint_is_whole = False
        self._reporting: Future[None] | None = None
        self._began = time.time()

    @property
    def _record(self) -> AttemptRecord:
        return self._folder.known_record()

    def _carried_store(self, prefix: str) -> Store:
        """For a run with no `results`: a store on this machine, which an attached client copies."""
        return Store(CarriedStore(self._folder).access(), prefix)

    def _checkpoints_in(self, store: Store) -> Checkpoints:
        scratch = self._folder.path / "saving"
        return Checkpoints(store, self._checkout, self._job.checkpoints, scratch, self._collector.is_secret)

    def _earlier_runs(self) -> list[tuple[Store, int]]:
        """Oldest first: each one's folder in a store, and its last attempt."""
        runs = self._job.earlier_runs if self._job.checkpoints else {}
        return [(self._store_of_earlier_run(run_id), last) for run_id, last in runs.items()]

    def _store_of_earlier_run(self, run_id: str) -> Store:
        access, own = self._job.store, self._checkpoint_store
        assert own is not None
        store = Store(access, layout.run_folder(run_id)) if access else self._carried_store(layout.carried_from(run_id))
        # `_persist` watches this run's store alone, and would take a long download from another for a hang.
        store.on_progress = lambda place: own.on_progress(f"{run_id} {place}")
        return store

    def _earlier_attempts(self) -> list[tuple[Store, int]]:
        """As `_earlier_runs`, for this run's attempts on other disks."""
        store, last = self._checkpoint_store, self._outputs.start.attempt - 1
        return [(store, last)] if store and last else []

    def run(self) -> None:
        self._run_the_attempts()
        error = self._complete_the_outputs()
        outputs, changes = self._outputs.at_end(self._record)
        record = self._folder.update(**changes)
        if self._store and not error:
            saver = Saver(self._job, self._folder, self._store, record.attempt)
            error = self._persist(lambda: self._save(saver, record, outputs))
        elif self._checkpoints and not self._store and record.may_be_continued:
            self._persist(self._save_for_the_client)
        if saved := bool(self._store) and not error and not record.missing_outputs:
            self._folder.note_saved_outputs(outputs.files)
        elif self._job.has_own_folder and record.state != RunState.LOST:
            self._outputs.set_aside(outputs)
        if not record.may_be_continued:
            CarriedStore(self._folder).drop()
        if error or not self._store:
            self._record_saving_time()
        self._finish(replace(record, saving=False, saved=saved, store_error=error))

    def _run_the_attempts(self) -> None:
        if self._mounts:
            self._folder.write(UNWRITTEN_MOUNTS, b"yes")
        while not self._record.ended:
            self._attempt()

    def _complete_the_outputs(self) -> str:
        """Returns why they must not be taken for saved, or nothing."""
        self._write_the_mounts_back()
        return self._put_back([*self._earlier_runs(), *self._earlier_attempts()])

    def _finish(self, final: AttemptRecord) -> None:
        if final.state != RunState.LOST:
            notify(self._folder, self._job, final)
        self._folder.update(saving=False, saved=final.saved, store_error=final.store_error)

    def _record_saving_time(self) -> AttemptRecord:
        """The machine may have been stopped between the command's end and this supervisor's start."""
        return self._folder.update(saving_seconds=max(0, time.time() - max(self._record.ended_at or 0, self._began)))

    def _write_the_mounts_back(self) -> None:
        """Where that fails the run has failed, and what it wrote there is among its outputs."""
        patience = self._job.patience_seconds
        for path, mount in zip(self._job.mounts, self._mounts, strict=True):
            if error := persist(mount.store, partial(mount.write_back, lambda *_: ()), patience, lambda _: None):
                state = RunState.FAILED if self._record.state == RunState.SUCCEEDED else self._record.state
                self._folder.update(state=state, detail=f"{mount.store.url} could not be written: {error}")
            else:
                self._outputs.leave_out(path)
        (self._folder.path / UNWRITTEN_MOUNTS).unlink(missing_ok=True)

    def _keep_writing_back(self, tree: ProcessTree, stop: threading.Event) -> None:
        while not stop.wait(self._job.checkpoint_seconds):
            for mount in self._mounts:
                with suppress(StoreError, OSError):
                    mount.write_back(tree.files_being_written)

    def _save_for_the_client(self) -> None:
        self._save_last_checkpoint()
        if self._so_far:
            self._so_far.save(threading.Event())

    def _put_back(self, earlier: list[tuple[Store, int]]) -> str:
        """Returns why the store could not be read, or nothing. A lost attempt leaves this to the one that follows."""
        if not earlier or self._record.state == RunState.LOST:
            return ""
        written_here = self._outputs.written_here()

        def work() -> None:
            notes = [note for it in earlier for note in put_back(self._job, self._folder.workspace, *it, written_here)]
            self._folder.update(detail="; ".join(filter(None, [self._record.detail, *notes[:5]])))

        return self._persist(work)

    def _attempt(self) -> None:
        record = self._record
        tree, pipe = ProcessTree(self._folder, record.attempt), private_folder(record.run_id) / "output"
        log = LogWriter(pipe, self._folder.log(record.attempt), self._job.masks)
        if record.state == RunState.STARTING and not self._start(tree, pipe):
            log.finish()
            return
        metrics = MetricsWatcher(self._folder, self._job, self._collector, record.attempt)
        reason = self._record.stop_reason or self._watch(tree, log)
        self._checkpoint_is_whole = self._end_processes(tree, reason, self._seconds_until_kill(reason))
        log.finish()
        tree.dismiss_keeper()
        self._launch.clean_up()
        self._record_the_end(tree.exit_status(), reason or self._late_notice(tree.exit_status()), log.incomplete)
        self._finish_metrics(metrics)

    def _finish_metrics(self, metrics: MetricsWatcher) -> None:
        metrics.finish(_METRICS_SECONDS if self._record.stop_reason is None else _METRICS_SECONDS_WHEN_STOPPED)

    def _start(self, tree: ProcessTree, pipe: Path) -> bool:
        record = self._record
        self._outputs.note_start(record.attempt)
        failure = _RESTARTED if self._restarted else self._before_the_start(record)
        if (reason := self._limit_reached(record)) or failure:
            state, detail = ENDED_FOR[reason] if reason else (RunState.LOST, failure)
            self._folder.update(state=state, detail=detail, stop_reason=reason, saving=True, ended_at=time.time())
            return False
        self._start_the_command(tree, pipe, record)
        return True

    def _before_the_start(self, record: AttemptRecord) -> str:
        """Returns why the attempt is lost, or nothing."""
        if self._checkpoints and self._continues_earlier_work(record) and not self._checkpoint_is_whole:
            error = self._persist(self._restore_checkpoint)
            return error and f"the checkpoint could not be restored: {error}"
        return ""

    def _continues_earlier_work(self, record: AttemptRecord) -> bool:
        return record.attempt > 1 or bool(self._job.earlier_runs)

    def _start_the_command(self, tree: ProcessTree, pipe: Path, record: AttemptRecord) -> None:
        # Recorded first, so that whatever happens next, no later supervisor starts this attempt again.
        now = time.time()
        self._folder.update(
            state=RunState.RUNNING, started_at=record.started_at or now, command_at=record.command_at or now
        )
        note_the_start(self._folder)
        tree.start(self._job, self._launch.script(record.attempt), pipe)

    def _restore_checkpoint(self) -> None:
        newest_first = [self._checkpoints, *(self._checkpoints_in(it) for it, _ in reversed(self._earlier_runs()))]
        if self._job.checkpoints and not any(it and it.restore() for it in newest_first):
            with suppress(OSError), self._folder.log(self._record.attempt).open("a") as log:
                log.write(f"gpuladder: {NONE_RESTORED}\n")

    def _watch(self, tree: ProcessTree, log: LogWriter) -> EndReason | None:
        """Waits until the command has ended, or there is a reason to end it."""
        job, record, stop = self._job, self._record, threading.Event()
        stalled, began = threading.Event(), time.monotonic()
        if self._checkpoint_store and self._checkpoints:
            saves = PeriodicSaves(job, record.attempt, self._folder, self._checkpoint_store, tree, stop)
            self._reporting = in_background(saves.report) if self._store else None
            if job.checkpoints:
                in_background(partial(saves.save_checkpoints, self._checkpoints))
                self._so_far = OutputsSoFar(job, record.attempt, self._checkpoint_store, tree, self._outputs.now)
                in_background(partial(self._so_far.follow_checkpoints, self._folder, stop))
        if self._mounts:
            in_background(partial(self._keep_writing_back, tree, stop))
        if job.stall_seconds:
            in_background(partial(watch_for_stall, job.stall_seconds, partial(self._written, log), tree, stop, stalled))
        try:
            while tree.exit_status() is None and tree.keeper():
                if reason := self._limit_reached(record) or (EndReason.STALL if stalled.is_set() else None):
                    self._folder.update(stop_reason=reason)
                    return reason
                time.sleep(min(_POLL_SECONDS, (time.monotonic() - began) / 4 + 0.005))
        finally:
            stop.set()
        return None

    def _late_notice(self, status: int | None) -> EndReason | None:
        """A scheduler that ends a job signals the command, us and the watchdog at once, and the watchdog then tells us.

        A command that saves on TERM may exit 0 before that, and has not finished."""
        seconds = _NOTICE_DELAY_SECONDS if self._got_term() else 1 if status in (_KILLED, _TERMINATED) else 0
        if seconds and comes_true(lambda: self._folder.requested() == EndReason.NOTICE, seconds):
            return self._folder.update(stop_reason=EndReason.NOTICE).stop_reason
        return None

    def _limit_reached(self, record: AttemptRecord) -> EndReason | None:
        job, now, requested = self._job, time.time(), self._folder.requested()
        money_ends = job.paid_until, job.paid_seconds and (record.taken_at or 0) + job.paid_seconds
        if requested in (None, EndReason.EXPIRY) and any(end and now >= end for end in money_ends):
            return EndReason.MAX_COST
        if requested:
            return requested
        if job.max_seconds and record.started_at and now >= record.started_at + job.max_seconds:
            return EndReason.MAX_HOURS
        return EndReason.EXPIRY if job.expires and now >= job.expires else None

    def _written(self, log: LogWriter) -> object:
        files = self._outputs.now().files
        versions = {name: (info.st_size, info.st_mtime_ns) for name, info in files.items()}
        return log.bytes_seen, versions, snapshot(self._checkout, self._job.checkpoints)

    def _seconds_until_kill(self, reason: EndReason | None) -> float:
        return self._job.notice_pause_seconds if reason == EndReason.NOTICE else self._job.kill_after_seconds

    def _end_processes(self, tree: ProcessTree, reason: EndReason | None, limit: float) -> bool:
        """Ends the command, or what it has left running. Returns whether its checkpoint can be taken to be whole."""
        before = snapshot(self._checkout, self._job.checkpoints)
        at_rest = _newest(before) < time.time() - QUIET_SECONDS and not tree.files_being_written(self._checkout, before)
        was_writing = self._is_writing_checkpoint(tree)
        stopping = Stopping(tree, limit, partial(self._is_writing_checkpoint, tree))
        # A process that was stopped could not answer, nor feed one that does.
        tree.signal(signal.SIGCONT)
        stopping.advance()
        signalled = time.time()
        left_in_time = comes_true(stopping.advance, limit)
        trainers, is_cut_short = stopping.trainer_statuses(), stopping.cut_a_write_short
        if not left_in_time:
            is_cut_short |= self._is_writing_checkpoint(tree)
            comes_true(lambda: not tree.signal(signal.SIGKILL), 30)
        comes_true(lambda: tree.exit_status() is not None or not tree.keeper(), 5)
        status, after = tree.exit_status(), snapshot(self._checkout, self._job.checkpoints)
        if status is None or self._restarted:
            return False
        if after == before and at_rest:
            return True
        # A write after TERM shows that the command has handled it.
        wrote_since = _newest(after) > signalled + _POLL_SECONDS
        if reason and trainers and None not in trainers:
            # What the shells and launchers above them exit with says nothing, and nor does a helper that lingers.
            if not all(is_on_purpose(it) or it in (_TERMINATED, -signal.SIGTERM) for it in trainers) or is_cut_short:
                return False
            if wrote_since or (after != before and not was_writing and -signal.SIGTERM not in trainers):
                return True
        return left_in_time and (is_on_purpose(status) or (status == _TERMINATED and wrote_since))

    def _is_writing_checkpoint(self, tree: ProcessTree) -> bool:
        """A file that is only appended to is a log."""
        appending = tree.files_being_written(self._checkout, snapshot(self._checkout, self._job.checkpoints))
        return not all(appending.values())

    def _record_the_end(self, status: int | None, reason: EndReason | None, log_is_incomplete: bool) -> None:
        if reason is None and self._is_retried(status):
            self._retry(f"attempt {self._record.attempt} exited {status}")
            return
        state = RunState.FAILED if status else RunState.SUCCEEDED
        detail = OUT_OF_MEMORY if status == _KILLED else ""
        if not reason and status is None and self._folder.requested() == EndReason.CANCEL:
            reason = EndReason.CANCEL
        if reason:
            state, detail = ENDED_FOR[reason]
        elif status is None:
            state, detail = RunState.LOST, _RESTARTED if self._restarted else KEEPER_KILLED
        notes = [detail, LOG_IS_INCOMPLETE if log_is_incomplete else ""]
        self._folder.update(
            state=state, saving=True, exit_code=status, ended_at=time.time(), detail="; ".join(filter(None, notes))
        )

    def _is_retried(self, status: int | None) -> bool:
        return status in self._job.retry_on and self._record.attempt < self._job.last_attempt

    def _retry(self, detail: str) -> None:
        attempt = self._record.attempt
        following = self._folder.update(attempt=attempt + 1, state=RunState.STARTING, detail=detail)
        if self._store:
            saver = Saver(self._job, self._folder, self._store, attempt)
            self._persist(partial(self._save_before_retry, saver, following))

    def _save_before_retry(self, saver: Saver, following: AttemptRecord) -> None:
        saver.report(following)
        saver.save_log()
        self._save_last_checkpoint()

    def _save(self, saver: Saver, record: AttemptRecord, outputs: Outputs) -> None:
        if record.stop_reason == EndReason.NOTICE:
            self._save_last_checkpoint()
        # A report that is still on its way would otherwise overwrite this one.
        wait([self._reporting] if self._reporting else [], timeout=5)
        saver.report(record)
        saver.save_log()
        saver.save_metrics()
        saver.save_outputs(outputs, self._collector.place)
        self._save_last_checkpoint()
        saver.save_manifest(self._record_saving_time())

    def _save_last_checkpoint(self) -> None:
        with suppress(ChangedError):
            if self._checkpoint_is_whole and self._checkpoints and self._checkpoints.save(self._checkpoints.snapshot()):
                self._folder.update(checkpoint_at=time.time())

    def _persist(self, work: Callable[[], object]) -> str:
        assert self._checkpoint_store is not None
        patience = self._job.patience_seconds
        return persist(self._checkpoint_store, work, patience, lambda error: self._folder.update(store_error=error))


def is_on_purpose(status: int | None) -> bool:
    """Whether a process chose this exit status. An uncaught exception gives 1, and a signal 128 or more."""
    return status is not None and status != 1 and 0 <= status < 128


def _newest(seen: Snapshot) -> float:
    return max((version.modified_ns for version in seen.values()), default=0) / 1e9
