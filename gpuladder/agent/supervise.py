"""One run, from its command's start to its manifest.

The scheduler starts this, and starts it again if it dies, so each step goes on from what the run's folder says."""

import signal
import subprocess
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from gpuladder.agent.assignment import Assignment, private_folder
from gpuladder.agent.carried import CarriedStore
from gpuladder.agent.earlier_attempts import OutputsSoFar, put_back
from gpuladder.agent.ending import ENDED_FOR, end_before_the_command, notify
from gpuladder.agent.folder import UNWRITTEN_MOUNTS, RunFolder
from gpuladder.agent.input_order import InputError
from gpuladder.agent.inputs.cache import InputCache
from gpuladder.agent.log import LogWriter
from gpuladder.agent.metrics.watching import MetricsWatcher, note_the_start
from gpuladder.agent.mounts import Mount
from gpuladder.agent.outputs import Collector, Outputs, remember_secrets
from gpuladder.agent.preparing import NotPreparedError, Preparer
from gpuladder.agent.processes import ProcessTree, use_only
from gpuladder.agent.queue import Queue, wake_watchdog
from gpuladder.agent.run_outputs import RunOutputs
from gpuladder.agent.saving import Saver, persist
from gpuladder.agent.stall import watch_for_stall
from gpuladder.agent.stopping import Stopping
from gpuladder.agent.traffic import TrafficMeter
from gpuladder.agent.upstream import with_upstream_outputs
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
_RESTARTED = ENDED_FOR[EndReason.MACHINE_LOST][1]


def supervise(queue: Queue, folder: RunFolder, booted: float, got_term: Callable[[], bool]) -> None:
    """`got_term` tells whether this process has been sent TERM."""
    record = folder.known_record()
    if not record.final and (job := Assignment.read(record.run_id)):
        checkout, restarted = Path(job.checkout), booted > (record.accepted_at or 0)
        job = replace(job, checkout=str(checkout.with_name(record.folder or checkout.name)))
        with (cache := InputCache(folder.workspace, job.inputs, job.run_id)).giving_way():
            prepared = job if folder.read("prepared") else _prepare(folder, job, checkout, restarted)
            cache.release()
            if prepared:
                use_only(prepared, folder.gpu_positions())
                Supervisor(prepared, folder, restarted, got_term).run()
    elif not record.final:
        _end_without_assignment(folder, record)
    folder.drop_what_is_spent()
    with queue.locked():
        if folder.known_record().reason == EndReason.DECLINED:
            queue.remove(folder.run_id)
        queue.tell_watchdog(folder.run_id)
    queue.wake_agent()
    wake_watchdog()


def _prepare(folder: RunFolder, job: Assignment, checkout: Path, restarted: bool) -> Assignment | None:
    """Returns the job with all its inputs, or None where the attempt has ended."""
    try:
        if (record := folder.known_record()).ended:
            raise NotPreparedError(record.end_reason or EndReason.SETUP_FAILED, record.detail)
        reason = folder.requested() or (EndReason.MACHINE_LOST if restarted else None)
        # A later attempt ends through the supervisor, which brings the earlier attempts' outputs back.
        if reason in (EndReason.EXPIRY, EndReason.NOTICE) and job.has_own_folder and not job.is_bootstrapped:
            raise NotPreparedError(EndReason.DECLINED, "it ended before the run's turn had come")
        if reason and not job.is_bootstrapped:
            raise NotPreparedError(reason, "")
        folder.reserve_room()
        job = with_upstream_outputs(folder, job)
        Preparer(folder, job, checkout).prepare()
        remember_secrets(folder, [*job.secrets.values(), *job.masks])
        folder.write("prepared", b"yes")
    except NotPreparedError as error:
        end_before_the_command(folder, job, error)
    except InputError as error:
        end_before_the_command(folder, job, NotPreparedError(EndReason.INPUT_FAILED, str(error)))
    except (OSError, subprocess.SubprocessError) as error:
        failure = NotPreparedError(EndReason.SETUP_FAILED, f"its working folder could not be made ready: {error}")
        end_before_the_command(folder, job, failure)
    return None if folder.known_record().ended else job


def _end_without_assignment(folder: RunFolder, record: AttemptRecord) -> None:
    """The store's key has gone with the home, so the results wait to be pulled."""
    if not record.ended:
        state, detail = ENDED_FOR[
            EndReason.CANCEL if folder.requested() == EndReason.CANCEL else EndReason.MACHINE_LOST
        ]
        folder.update(state=state, detail=detail, saving=True, ended_at=time.time())
    folder.fail_if_mounts_are_unwritten()
    if (outputs := RunOutputs.find(folder)) and record.output_files is None:
        folder.update(**outputs.at_end(folder.known_record())[1])
    folder.update(saving=False, store_error="the machine restarted before it had saved them" if record.ended else "")


class Supervisor:
    def __init__(self, job: Assignment, folder: RunFolder, restarted: bool, got_term: Callable[[], bool]) -> None:
        self._job, self._folder, self._restarted, self._got_term = job, folder, restarted, got_term
        self._checkout = Path(job.checkout)
        self._collector = Collector(folder.workspace, self._checkout, folder)
        self._outputs = RunOutputs.of_job(folder, job)
        self._store = Store(job.store, job.store_prefix) if job.store else None
        if self._store:
            self._store.on_sent = TrafficMeter(folder, job.traffic_price).add
        # What a later attempt needs goes here.
        self._checkpoint_store = self._store or (Store(CarriedStore(folder).access(), "") if job.checkpoints else None)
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

    def _checkpoints_in(self, store: Store) -> Checkpoints:
        scratch = self._folder.path / "saving"
        return Checkpoints(store, self._checkout, self._job.checkpoints, scratch, self._collector.is_secret)

    def _earlier_runs(self) -> list[tuple[Store, int]]:
        """Oldest first: each one's folder in a store, and its last attempt."""
        access, place = self._job.store, layout.run_folder if self._job.store else layout.carried_from
        return [
            (Store(access or CarriedStore(self._folder).access(), place(run_id)), last)
            for run_id, last in self._job.earlier_runs.items()
            if self._job.checkpoints
        ]

    def run(self) -> None:
        if self._mounts:
            self._folder.write(UNWRITTEN_MOUNTS, b"yes")
        while not self._record.ended:
            self._attempt()
        self._write_the_mounts_back()
        error = self._put_back_earlier_outputs()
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
            self._note_the_saving()
        if record.state != RunState.LOST:
            notify(self._folder, self._job, replace(record, saving=False, saved=saved, store_error=error))
        self._folder.update(saving=False, saved=saved, store_error=error)

    def _note_the_saving(self) -> AttemptRecord:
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

    def _put_back_earlier_outputs(self) -> str:
        """Returns why the store could not be read, or nothing. A lost attempt leaves this to the one that follows."""
        store, last = self._checkpoint_store, self._outputs.start.attempt - 1
        earlier = [*self._earlier_runs(), *([(store, last)] if store and last else [])]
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
        self._checkpoint_is_whole = self._end_processes(tree, reason)
        log.finish()
        tree.dismiss_keeper()
        self._record_the_end(tree.exit_status(), reason or self._late_notice(tree.exit_status()), log.incomplete)
        metrics.finish(_METRICS_SECONDS if self._record.stop_reason is None else _METRICS_SECONDS_WHEN_STOPPED)

    def _start(self, tree: ProcessTree, pipe: Path) -> bool:
        record, failure = self._record, _RESTARTED if self._restarted else ""
        self._outputs.note_start(record.attempt)
        goes_on = record.attempt > 1 or self._job.earlier_runs
        if not failure and self._checkpoints and goes_on and not self._checkpoint_is_whole:
            error = self._persist(self._restore_checkpoint)
            failure = error and f"the checkpoint could not be restored: {error}"
        if (reason := self._limit_reached(record)) or failure:
            state, detail = ENDED_FOR[reason] if reason else (RunState.LOST, failure)
            self._folder.update(state=state, detail=detail, stop_reason=reason, saving=True, ended_at=time.time())
            return False
        # Recorded first, so that whatever happens next, no later supervisor starts this attempt again.
        now = time.time()
        self._folder.update(
            state=RunState.RUNNING, started_at=record.started_at or now, command_at=record.command_at or now
        )
        note_the_start(self._folder)
        tree.start(self._job, record.attempt, pipe)
        return True

    def _restore_checkpoint(self) -> None:
        newest_first = [self._checkpoints, *(self._checkpoints_in(it) for it, _ in reversed(self._earlier_runs()))]
        if self._job.checkpoints and not any(it and it.restore() for it in newest_first):
            with suppress(OSError), self._folder.log(self._record.attempt).open("a") as log:
                log.write("gpuladder: no earlier attempt had saved a checkpoint, so none was restored.\n")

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
        if seconds and _comes_true(lambda: self._folder.requested() == EndReason.NOTICE, seconds):
            return self._folder.update(stop_reason=EndReason.NOTICE).stop_reason
        return None

    def _limit_reached(self, record: AttemptRecord) -> EndReason | None:
        limit = self._job.max_seconds
        overdue = limit and record.started_at and time.time() >= record.started_at + limit
        has_expired = self._job.expires and time.time() >= self._job.expires
        paid, requested = self._job.paid_seconds, self._folder.requested()
        ends = self._job.paid_until, paid and (record.taken_at or 0) + paid
        if requested in (None, EndReason.EXPIRY) and any(end and time.time() >= end for end in ends):
            return EndReason.MAX_COST
        return requested or (EndReason.MAX_HOURS if overdue else EndReason.EXPIRY if has_expired else None)

    def _written(self, log: LogWriter) -> object:
        files = self._outputs.now().files
        versions = {name: (info.st_size, info.st_mtime_ns) for name, info in files.items()}
        return log.bytes_seen, versions, snapshot(self._checkout, self._job.checkpoints)

    def _end_processes(self, tree: ProcessTree, reason: EndReason | None) -> bool:
        """Ends the command, or what it has left running. Returns whether its checkpoint can be taken to be whole."""
        before = snapshot(self._checkout, self._job.checkpoints)
        at_rest = _newest(before) < time.time() - QUIET_SECONDS and not tree.files_being_written(self._checkout, before)
        was_writing = self._is_writing_checkpoint(tree)
        limit = self._job.notice_pause_seconds if reason == EndReason.NOTICE else self._job.kill_after_seconds
        stopping = Stopping(tree, limit, partial(self._is_writing_checkpoint, tree))
        # A process that was stopped could not answer, nor feed one that does.
        tree.signal(signal.SIGCONT)
        stopping.advance()
        signalled = time.time()
        left_in_time = _comes_true(stopping.advance, limit)
        trainers, is_cut_short = stopping.trainer_statuses(), stopping.cut_a_write_short
        if not left_in_time:
            is_cut_short |= self._is_writing_checkpoint(tree)
            _comes_true(lambda: not tree.signal(signal.SIGKILL), 30)
        _comes_true(lambda: tree.exit_status() is not None or not tree.keeper(), 5)
        status, after = tree.exit_status(), snapshot(self._checkout, self._job.checkpoints)
        if status is None or self._restarted:
            return False
        if after == before and at_rest:
            return True
        # A write after TERM shows that the command has handled it.
        wrote_since = _newest(after) > signalled + _POLL_SECONDS
        if reason and trainers and None not in trainers:
            # What the shells and launchers above them exit with says nothing, and nor does a helper that lingers.
            if not all(_is_on_purpose(it) or it in (_TERMINATED, -signal.SIGTERM) for it in trainers) or is_cut_short:
                return False
            if wrote_since or (after != before and not was_writing and -signal.SIGTERM not in trainers):
                return True
        return left_in_time and (_is_on_purpose(status) or (status == _TERMINATED and wrote_since))

    def _is_writing_checkpoint(self, tree: ProcessTree) -> bool:
        """A file that is only appended to is a log."""
        appending = tree.files_being_written(self._checkout, snapshot(self._checkout, self._job.checkpoints))
        return not all(appending.values())

    def _record_the_end(self, status: int | None, reason: EndReason | None, log_is_incomplete: bool) -> None:
        record = self._record
        if reason is None and status in self._job.retry_on and record.attempt < self._job.last_attempt:
            following = self._folder.update(
                attempt=record.attempt + 1, state=RunState.STARTING, detail=f"attempt {record.attempt} exited {status}"
            )
            if self._store:
                saver = Saver(self._job, self._folder, self._store, record.attempt)
                self._persist(partial(self._save_before_retry, saver, following))
            return
        state = RunState.FAILED if status else RunState.SUCCEEDED
        detail = "it was killed, as happens when memory runs out" if status == _KILLED else ""
        if reason := reason or (
            EndReason.CANCEL if status is None and self._folder.requested() == EndReason.CANCEL else None
        ):
            state, detail = ENDED_FOR[reason]
        elif status is None:
            state, detail = RunState.LOST, _RESTARTED if self._restarted else "the command's parent process was killed"
        notes = [detail, "the disk was full, so part of the log is missing" if log_is_incomplete else ""]
        self._folder.update(
            state=state, saving=True, exit_code=status, ended_at=time.time(), detail="; ".join(filter(None, notes))
        )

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
        saver.save_manifest(self._note_the_saving())

    def _save_last_checkpoint(self) -> None:
        with suppress(ChangedError):
            if self._checkpoint_is_whole and self._checkpoints and self._checkpoints.save(self._checkpoints.snapshot()):
                self._folder.update(checkpoint_at=time.time())

    def _persist(self, work: Callable[[], object]) -> str:
        assert self._checkpoint_store is not None
        patience = self._job.patience_seconds
        return persist(self._checkpoint_store, work, patience, lambda error: self._folder.update(store_error=error))


def _is_on_purpose(status: int | None) -> bool:
    """1 is what an uncaught exception gives."""
    return status is not None and status != 1 and 0 <= status < 128


def _newest(seen: Snapshot) -> float:
    return max((version.modified_ns for version in seen.values()), default=0) / 1e9


def _comes_true(condition: Callable[[], object], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() >= deadline:
            return False
        time.sleep(_POLL_SECONDS / 2)
    return True
