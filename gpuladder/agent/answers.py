"""What a client asks of a machine, one request after another over one SSH session.

A request is a line of JSON, followed by as many bytes as its `size` says. Each answer is a series of such frames."""

import fcntl
import io
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from gpuladder.agent.admission import IS_ENDING, NO_LONGER_LINGERS, RefusedError, admit, decline, prospects, take_back
from gpuladder.agent.assignment import Assignment
from gpuladder.agent.carried import CarriedStore
from gpuladder.agent.code import CodePool
from gpuladder.agent.folder import RunFolder
from gpuladder.agent.outputs import Collector, Outputs, hashed
from gpuladder.agent.queue import Queue, count_as_a_session, wake_watchdog
from gpuladder.agent.run_outputs import RunOutputs
from gpuladder.core.run_record import ANSWER_BEGINS, EndReason, RunState, SavedFile, to_json
from gpuladder.store.errors import StoreError
from gpuladder.store.workers import for_each

_FRAME_BYTES = 1 << 20
_POLL_SECONDS = 0.05
_HEARTBEAT_SECONDS = 2
# These requests count as use of the machine. Asking for a run's status or log does not keep it up.
_USES = ("submit", "describe", "send")
# A client that has closed the queue gets this long to release the machine, before the watchdog does.
_CLIENT_RELEASES_SECONDS = 120


def answer(queue: Queue) -> None:
    sys.stdout.buffer.write(b"\n" + ANSWER_BEGINS)
    sys.stdout.buffer.flush()
    for line in sys.stdin.buffer:
        request: dict[str, Any] = json.loads(line)
        verb, size = request.pop("verb"), request.pop("size")
        if verb.startswith("inputs."):
            _answer_about_inputs(queue, verb.removeprefix("inputs."), request, _Data(size))
            continue
        with tempfile.SpooledTemporaryFile(8 * _FRAME_BYTES, dir=str(queue.workspace / ".gpuladder")) as data:
            try:
                shutil.copyfileobj(_Data(size), data, _FRAME_BYTES)
                data.seek(0)
                if verb in _USES:
                    count_as_a_session()
                work: Callable[..., None] = getattr(Answers(queue, request.pop("run"), data if size else None), verb)
                work(**request)
                _frame(done=True)
            except (RefusedError, StoreError, OSError, subprocess.SubprocessError) as error:
                _frame(error=str(error))


def _answer_about_inputs(queue: Queue, verb: str, request: dict[str, Any], data: "_Data") -> None:
    """Their data is used as it arrives, since there may be terabytes."""
    from gpuladder.agent.input_order import InputError
    from gpuladder.agent.inputs.answers import InputAnswers

    # With the usual 64 KB, sshd would wait for every write to the disk.
    with suppress(OSError):
        fcntl.fcntl(sys.stdin, fcntl.F_SETPIPE_SZ, _FRAME_BYTES)
    try:
        getattr(InputAnswers(queue, request.pop("run"), request.pop("order"), _frame), verb)(data, **request)
        _frame(done=True)
    except (InputError, OSError) as error:
        _frame(error=str(error) if isinstance(error, InputError) else f"the inputs could not be written: {error}")
        # The client reads that once it has sent the rest, or can send no more.
        os._exit(1)


class _Data:
    """The bytes that follow a request."""

    def __init__(self, size: int) -> None:
        self._left = size

    def read(self, size: int = _FRAME_BYTES, /) -> bytes:
        if len(data := sys.stdin.buffer.read(wanted := min(size, self._left))) < wanted:
            sys.exit("The request was cut short.")
        self._left -= wanted
        return data


def _frame(data: bytes = b"", **header: object) -> None:
    sys.stdout.buffer.write(to_json(header | {"size": len(data)}) + b"\n")
    sys.stdout.buffer.write(data)
    # Small files are sent in batches.
    if "file" not in header:
        sys.stdout.buffer.flush()


def _pause(since: float) -> None:
    """Short at first, so that a short run is not kept waiting."""
    time.sleep(min(_POLL_SECONDS, 0.005 + (time.monotonic() - since) / 50))


class Answers:
    def __init__(self, queue: Queue, run_id: str, data: IO[bytes] | None) -> None:
        self._queue, self._workspace, self._data = queue, queue.workspace, data
        self._folder = RunFolder(queue.workspace, run_id or "none")

    def status(self) -> None:
        _frame(record=self._folder.record())

    def offer(self, assignment: dict[str, Any], paths: list[str]) -> None:
        """What would become of the attempt now, and what the machine has of the repositories at those paths."""
        if "GPULADDER_CHECKOUT" not in os.environ:
            raise RefusedError("it has restarted, and has not been bootstrapped since")
        # A reboot leaves this link with no file. The agent could make a new key, but only `pulumi up` registers one.
        if (deploy_key := Path.home() / ".gpuladder" / "deploy_key").is_symlink() and not deploy_key.exists():
            raise RefusedError("it has restarted, and has lost its deploy key")
        declined, waits_for = prospects(self._queue, Assignment.from_document(assignment))
        has_ended = declined in (IS_ENDING, NO_LONGER_LINGERS)
        _frame(
            declined=declined,
            has_ended=has_ended,
            waits_for=waits_for,
            haves={} if declined else self._pool().haves(paths),
        )

    def submit(self, assignment: dict[str, Any], keep: bool) -> None:
        """Answers once the attempt is in the queue, or is declined. The request's data is the code's bundle, if any."""
        if keep:
            self._queue.keep_machine()
        if self._data and self._folder.record() is None:
            self._folder.path.mkdir(parents=True, exist_ok=True)
            self._pool().receive(self._data, self._folder.bundle)
        admit(self._queue, self._folder, Assignment.from_document(assignment))
        self._queue.wake_agent()
        self.status()

    def await_start(self) -> None:
        """Sends the record whenever it changes, until the command has started or never will, or the run is queued."""
        sent, began, woken = None, time.monotonic(), time.monotonic()
        while record := self._folder.record():
            if record != sent:
                _frame(record=(sent := record))
            if record.state != RunState.STARTING and (record.final or record.started_at or record.is_pending):
                return
            if time.monotonic() - woken > 1:
                # The agent that was woken may have been about to exit. Writing also shows whether the client has gone.
                self._queue.wake_agent()
                sent, woken = None, time.monotonic()
            _pause(began)

    def withdraw(self, attempt: int) -> None:
        """Makes sure that an attempt which has not arrived never will."""
        with self._queue.locked():
            if self._folder.record() is None:
                decline(self._folder, attempt, "it never arrived")
        self.status()

    def take_back(self, run_ids: list[str]) -> None:
        _frame(taken=take_back(self._queue, run_ids))

    def keep(self) -> None:
        self._queue.keep_machine()

    def stop(self, reason: str) -> None:
        if (record := self._folder.record()) and not record.ended:
            self._folder.request(EndReason(reason))
            self._queue.wake_agent()
        elif record and record.state == RunState.LOST and reason == EndReason.CANCEL:
            self._folder.update(state=RunState.CANCELLED, reason=EndReason.CANCEL)
        self.status()

    def verified(self, names: list[str]) -> None:
        """The client has these outputs, which are all that the run has."""
        self._folder.note_saved_outputs(names)

    def finish(self, is_pulled: bool, may_close: bool, even_if_it_lingers: bool) -> None:
        """`is_pulled` says that the client has verified the run's results, so that the machine holds no only copy.

        Answers whether the machine has nothing more to do or to wait for. It then takes no more runs, and the client
        releases it."""
        with self._queue.locked():
            # A run can end before the attempt that this machine was rented for has reached it.
            if is_pulled and (record := self._folder.record()) and not record.saved:
                self._folder.update(saved=True, pulled=True)
                shutil.rmtree(self._folder.outputs_set_aside, ignore_errors=True)
            phase, last_run = self._queue.phase()
            # A run of a release from before the queue has no entry, so only its own end may change the phase.
            if phase and (last_run == self._folder.run_id or self._queue.entries()):
                phase = self._queue.tell_watchdog(last_run)
            lingers = time.time() < self._queue.lingers_until() and not even_if_it_lingers
            if is_done := may_close and phase in ("", "saved") and not lingers and not self._queue.machine_is_kept():
                with suppress(OSError):
                    self._queue.close()
                if phase and is_pulled:
                    self._queue.write_phase("saved", last_run, time.time() + _CLIENT_RELEASES_SECONDS)
        _frame(is_done=is_done)
        if not (is_done or lingers):
            wake_watchdog()

    def carried(self, is_last: bool = False) -> None:
        if is_last:
            CarriedStore(self._folder).note_all_copied()
        _frame(to_json(CarriedStore(self._folder).listing()))

    def send_carried(self, keys: list[str]) -> None:
        for number, key in enumerate(keys):
            with CarriedStore(self._folder).open(key) as file:
                _frame(file=number)
                while data := file.read(_FRAME_BYTES):
                    _frame(data, file=number)

    def take_carried(self, key: str) -> None:
        CarriedStore(self._folder).write(key, self._data or io.BytesIO())

    def log(self, offsets: dict[str, int], follow: bool) -> None:
        """Sends each attempt's log from its offset, and its metrics and the record whenever they change."""
        sent, told_at, positions = None, 0.0, {int(attempt): offset for attempt, offset in offsets.items()}
        began, metrics_sent = time.monotonic(), dict[int, int]()
        while record := self._folder.record():
            for attempt in range(1, record.attempt + 1):
                with suppress(FileNotFoundError), self._folder.metrics(attempt).open("rb") as file:
                    if metrics_sent.get(attempt) != (version := os.fstat(file.fileno()).st_mtime_ns):
                        _frame(file.read(), metrics=attempt)
                        metrics_sent[attempt] = version
                with suppress(FileNotFoundError), self._folder.log(attempt).open("rb") as file:
                    file.seek(offset := positions.get(attempt, 0))
                    while data := file.read(_FRAME_BYTES):
                        _frame(data, attempt=attempt, offset=offset)
                        positions[attempt] = offset = offset + len(data)
            # Writing is also how we learn that the client has gone.
            if record != sent or time.monotonic() - told_at > _HEARTBEAT_SECONDS:
                _frame(record=record)
                sent, told_at = record, time.monotonic()
            if record.final or not follow:
                return
            _pause(began)

    def describe(self, folder: str, patterns: list[str], unnamed: bool, others: bool) -> None:
        """Hashes the files as they are now. RunOutputs says which files `unnamed` and `others` add to the patterns'."""
        collector, files = self._collector(folder), list[SavedFile]()
        run = RunOutputs.find(self._folder)
        found = collector.collect(patterns, without_inputs=run.patterns if run else ())
        rest = run.others() if run and self._folder.known_record().missing_outputs else Outputs()
        for more in (*([run.unnamed()] if run and unnamed else []), *([rest] if others else [])):
            found.files |= more.files
            found.problems += more.problems

        def add(name: str) -> None:
            try:
                files.append(hashed(collector.place(name), name))
            except OSError as error:
                found.problems.append(f"{name} cannot be read ({error.strerror})")

        large = {name for name, info in found.files.items() if info.st_size > _FRAME_BYTES}
        for_each(found.files.keys() - large, add, 1)
        for_each(large, add, 4)
        files.sort(key=lambda file: file.path)
        left = len(rest.files.keys() - found.files.keys())
        about = {"missing": found.missing, "notes": found.notes, "problems": found.problems, "left": left}
        _frame(to_json(files), **about, environment=self._folder.environment())

    def send(self, folder: str, wanted: list[tuple[str, int, int]]) -> None:
        """For each path, its bytes between two offsets. One that cannot be read then fails its hash."""
        collector = self._collector(folder)
        for number, (name, start, end) in enumerate(wanted):
            try:
                file = collector.place(name).open("rb")
            except OSError:
                continue
            with file:
                file.seek(start)
                for offset in range(start, end, _FRAME_BYTES):
                    _frame(file.read(min(_FRAME_BYTES, end - offset)), file=number)

    def _collector(self, folder: str) -> Collector:
        """`folder` is the checkout's name, for a run with no working folder of its own, and where there is no run."""
        record = self._folder.record()
        return Collector(self._workspace, self._workspace / ((record and record.folder) or folder), self._folder)

    def _pool(self) -> CodePool:
        return CodePool(self._workspace, Path(os.environ["GPULADDER_CHECKOUT"]))
