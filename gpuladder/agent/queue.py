"""The machine's queue: an entry for each run that it has accepted, until that run's results are saved.

The watchdog ends the machine by the one line that `tell_watchdog` writes from it."""

import json
import os
import socket
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, cast

from gpuladder.agent.folder import RunFolder, read_if_there, replace_file, socket_address, waiting_for_lock
from gpuladder.core.run_record import RunState, from_document, to_json

# The watchdog releases a machine that is `saved`, and stops one that is `unsaved` or `lost`.
Phase = Literal["live", "unsaved", "lost", "saved"]
_PHASE_BYTES = 128
# For how long the file `closing` keeps new runs out. Whoever is about to end the machine writes it.
_CLOSING_SECONDS = 600


@dataclass(frozen=True)
class Entry:
    run_id: str
    # Its share of the machine's GPUs. A machine with none counts as having one.
    share: int
    capacity: int
    # Runs that need other credentials, another .env or another `setup` on the machine do not run at once.
    credentials: str
    has_own_folder: bool
    is_bootstrapped: bool
    linger_seconds: float
    # The name of the machine's checkout in the workspace.
    checkout: str


class Queue:
    def __init__(self, workspace: Path) -> None:
        self.workspace, self._ours = workspace, workspace / ".gpuladder"
        self._path, self._phase = self._ours / "queue", self._ours / "run-phase"
        self._known: dict[str, Entry] = {}

    def locked(self) -> AbstractContextManager[None]:
        """Every change to the queue, and every `tell_watchdog`, is made under this."""
        return waiting_for_lock(self._path)

    def entries(self) -> list[Entry]:
        """In the order in which they came."""
        names = sorted(name for name in self._names() if name.endswith(".json"))
        for name in set(names) - self._known.keys():
            with suppress(FileNotFoundError):
                self._known[name] = from_document(Entry, json.loads((self._path / name).read_bytes()))
        self._known = {name: self._known[name] for name in names if name in self._known}
        return list(self._known.values())

    def folder(self, entry: Entry) -> RunFolder:
        return RunFolder(self.workspace, entry.run_id)

    def unfinished(self) -> Iterator[RunFolder]:
        folders = map(self.folder, self.entries())
        return (folder for folder in folders if (record := folder.record()) and not record.final)

    def add(self, entry: Entry) -> None:
        if not self._phase.exists():
            # The workspace has outlived a machine, whose runs are not this one's.
            for name in (*(f"queue/{name}" for name in self._names()), "linger-until", "closing"):
                (self._ours / name).unlink(missing_ok=True)
        self.remove(entry.run_id)
        self._path.mkdir(exist_ok=True)
        replace_file(self._path / f"{time.time_ns():020}.{entry.run_id}.json", to_json(entry))

    def remove(self, run_id: str) -> None:
        for name in self._names():
            if name.endswith(f".{run_id}.json"):
                (self._path / name).unlink(missing_ok=True)

    def phase(self) -> tuple[str, str]:
        """What the watchdog was last told, and of which run. Both are empty before the machine's first run."""
        phase, run_id, *_ = read_if_there(self._phase).decode().split() or ["", ""]
        return phase, run_id

    def tell_watchdog(self, run_id: str, *, not_before: float = 0) -> Phase:
        """Drops the entries of runs that are saved. `run_id` is the run that something has just happened to."""
        phase: Phase = "saved"
        for entry in self.entries():
            if (record := self.folder(entry).record()) is None or not record.final:
                phase = "live"
                break
            self._linger_until((record.ended_at or 0) + entry.linger_seconds if entry.linger_seconds else 0)
            if not record.saved:
                phase = "unsaved"
            elif record.state == RunState.LOST:
                phase = "lost" if phase == "saved" else phase
            else:
                self.remove(entry.run_id)
        self.write_phase(phase, run_id, not_before)
        return phase

    def write_phase(self, phase: Phase, run_id: str, not_before: float = 0) -> None:
        """The line is written in place and has one length, so a full disk cannot refuse it."""
        line = f"{phase} {run_id} end {max(self.lingers_until(), not_before):.0f}".ljust(_PHASE_BYTES).encode()
        if line != read_if_there(self._phase):
            with os.fdopen(os.open(self._phase, os.O_WRONLY | os.O_CREAT, 0o644), "wb", buffering=0) as file:
                file.write(line)
                os.fsync(file.fileno())

    def lingers_until(self) -> float:
        return float(read_if_there(self._ours / "linger-until") or 0)

    def linger_at_least(self, seconds: float) -> None:
        """For a machine that lingers now, while a run that is about to come is being brought its inputs."""
        with self.locked():
            (phase, last_run), now = self.phase(), time.time()
            if phase and now < self.lingers_until() < now + seconds:
                self._linger_until(now + seconds)
                self.write_phase(cast("Phase", phase), last_run)

    def keep_machine(self) -> None:
        (self._ours / "run-keep").touch()

    def machine_is_kept(self) -> bool:
        return (self._ours / "run-keep").exists()

    def close(self) -> None:
        (self._ours / "closing").touch()

    def reopen(self) -> None:
        (self._ours / "closing").unlink(missing_ok=True)

    def is_closing(self) -> bool:
        """Ask this after adding an entry. Whoever closes the queue then looks for entries, so one sees the other."""
        try:
            return time.time() < (self._ours / "closing").stat().st_mtime + _CLOSING_SECONDS
        except FileNotFoundError:
            return False

    def agent_address(self) -> bytes:
        """Of a socket that the running agent holds. A datagram to it makes the agent look at the queue at once."""
        return socket_address(self._ours / "agent")

    def wake_agent(self) -> None:
        """With no agent, the watchdog is woken, and starts one."""
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as line:
            line.setblocking(False)
            try:
                line.sendto(b"\n", self.agent_address())
            except BlockingIOError:
                return
            except OSError:
                wake_watchdog()

    def _linger_until(self, moment: float) -> None:
        # On a full disk the machine ends sooner.
        with suppress(OSError):
            if moment > self.lingers_until():
                replace_file(self._ours / "linger-until", str(moment).encode())

    def _names(self) -> list[str]:
        try:
            return os.listdir(self._path)  # noqa: PTH208 (there may be thousands, and this runs often)
        except FileNotFoundError:
            return []


def count_as_a_session() -> None:
    """The watchdog takes the machine to be in use for as long as this process lives."""
    with suppress(OSError):
        (Path.home() / ".gpuladder" / "sessions" / str(os.getpid())).touch()


def wake_pipe() -> Path:
    """The watchdog pauses by reading this. The first release's watchdog makes none."""
    return Path.home() / ".gpuladder" / "wake"


def wake_watchdog() -> None:
    """The pipe opens only while the watchdog pauses. One that is busy for over a second is left to its next turn."""
    for _ in range(50 if wake_pipe().is_fifo() else 0):
        with suppress(OSError), os.fdopen(os.open(wake_pipe(), os.O_WRONLY | os.O_NONBLOCK), "wb", buffering=0) as pipe:
            pipe.write(b"\n")
            return
        time.sleep(0.02)
