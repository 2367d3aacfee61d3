"""A run's folder on the workspace disk. It outlives a restart, and holds no secret."""

import hashlib
import json
import os
import shutil
import socket
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from gpuladder.core.run_record import AttemptRecord, EndReason, Environment, RunState, from_document, to_json

REQUESTS = (EndReason.CANCEL, EndReason.EXPIRY, EndReason.NOTICE)
# Given up when the command has filled the disk, so that its end can still be recorded.
_RESERVE_BYTES = 1 << 20
_LOCK_POLL_SECONDS = 0.005

# A file that is in a run's folder until what its command has written is in its mounted buckets.
UNWRITTEN_MOUNTS = "unwritten-mounts"
# In the head's run folder until it has the other nodes' outputs.
UNGATHERED = "ungathered"
# In a node's run folder once a later attempt has been submitted to it.
SUPERSEDED = "superseded"
# A folder inside the run's, for what a node knows of the attempt that it was last given.
OF_THE_NODES = "of-the-nodes"


class RunFolder:
    def __init__(self, workspace: Path, run_id: str) -> None:
        self.workspace, self.run_id = workspace, run_id
        self.path = workspace / ".gpuladder" / "runs" / run_id
        # Copies of files in the home, which does not outlive a stop on every machine.
        self.kept_home = self.path / "home"
        # What the client has sent of the code, and links to the outputs, by which they outlive their working folder.
        self.bundle, self.outputs_set_aside = self.path / "bundle", self.path / "outputs"
        self._updating = threading.Lock()

    def prepare_for_attempt(self) -> None:
        """Forgets what was asked of an earlier attempt, or given to it."""
        self.path.mkdir(parents=True, exist_ok=True)
        for name in (EndReason.EXPIRY, EndReason.NOTICE, "gpus", "prepared", SUPERSEDED):
            (self.path / name).unlink(missing_ok=True)
        shutil.rmtree(self.path / OF_THE_NODES, ignore_errors=True)

    def take(self, working_folder: str, gpu_positions: list[int]) -> None:
        self.write("gpus", json.dumps(gpu_positions).encode())
        self.update(state=RunState.STARTING, folder=working_folder, taken_at=time.time())

    def gpu_positions(self) -> list[int]:
        """Among the machine's GPUs, from 0."""
        return list(json.loads(self.read("gpus") or "[]"))

    def holds_its_working_folder(self, record: AttemptRecord) -> bool:
        """A lost run's folder may have a newer checkpoint than its store."""
        is_safe = record.saved or self.outputs_set_aside.exists() or record.started_at is None
        return not (record.final and is_safe and record.state != RunState.LOST)

    def reserve_room(self) -> None:
        # Random, since a disk may compress.
        with suppress(OSError):
            (self.path / "reserve").write_bytes(os.urandom(_RESERVE_BYTES))

    def drop_what_is_spent(self) -> None:
        """Once the attempt is final."""
        (self.path / "reserve").unlink(missing_ok=True)
        shutil.rmtree(self.bundle, ignore_errors=True)

    def log(self, attempt: int) -> Path:
        return self.path / f"attempt-{attempt}.log"

    def metrics(self, attempt: int) -> Path:
        return self.path / f"attempt-{attempt}.metrics"

    def record(self) -> AttemptRecord | None:
        written = self.read("record.json")
        return from_document(AttemptRecord, json.loads(written)) if written else None

    def fail_if_work_is_left(self) -> None:
        """For a run that no supervisor will finish."""
        if self.read(UNGATHERED) and self.known_record().state == RunState.SUCCEEDED:
            self.update(state=RunState.LOST, detail="the other nodes' outputs were not gathered")
        if self.read(UNWRITTEN_MOUNTS) and self.known_record().state == RunState.SUCCEEDED:
            self.update(state=RunState.FAILED, detail="its mounted buckets were not written back")

    def known_record(self) -> AttemptRecord:
        record = self.record()
        assert record is not None
        return record

    def update(self, **changes: Any) -> AttemptRecord:
        with self._updating:
            record = replace(self.known_record(), **changes)
            self.write("record.json", to_json(record))
            return record

    def note_environment(self, environment: Environment) -> None:
        self.write("environment.json", to_json(environment))

    def environment(self) -> Environment | None:
        written = self.read("environment.json")
        return from_document(Environment, json.loads(written)) if written else None

    def note_saved_outputs(self, names: Iterable[str]) -> None:
        """By this list and its time, the check before a deletion tells a person's edits from outputs that are safe."""
        with suppress(OSError):
            self.write("saved-outputs", b"".join(os.fsencode(name) + b"\0" for name in names))

    def request(self, reason: EndReason) -> None:
        self.write(reason, b"")

    def requested(self) -> EndReason | None:
        return next((reason for reason in REQUESTS if (self.path / reason).exists()), None)

    def read(self, name: str) -> bytes:
        return read_if_there(self.path / name)

    def write(self, name: str, content: bytes) -> None:
        try:
            replace_file(self.path / name, content)
        except OSError:
            (self.path / "reserve").unlink(missing_ok=True)
            replace_file(self.path / name, content)


def replace_file(path: Path, content: bytes) -> None:
    draft = path.with_name(f"{path.name}.{os.getpid()}")
    try:
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
    except OSError:
        # On a full disk it would take the room that the record needs.
        draft.unlink(missing_ok=True)
        raise
    draft.replace(path)


def read_if_there(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return b""


def modified_at(path: Path) -> float:
    """0 if there is no such file."""
    return path.stat().st_mtime if path.exists() else 0


def socket_address(path: Path) -> bytes:
    return b"\0gpuladder-" + hashlib.sha256(bytes(path)).hexdigest().encode()


def try_lock(path: Path) -> socket.socket | None:
    """Close it to unlock. The kernel does so when we die, and it works where a network disk has no locks."""
    lock = socket.socket(socket.AF_UNIX)
    try:
        lock.bind(socket_address(path))
    except OSError:
        lock.close()
        return None
    return lock


@contextmanager
def waiting_for_lock(path: Path) -> Iterator[None]:
    while not (lock := try_lock(path)):
        time.sleep(_LOCK_POLL_SECONDS)
    with lock:
        yield
