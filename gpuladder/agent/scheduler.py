"""The agent's loop. It gives each queued run, in turn, its GPUs and a working folder, and starts a supervisor for it.

A supervisor is a process of its own, which outlives this one. The watchdog starts this again if it dies."""

import importlib
import os
import select
import shutil
import socket
import sys
import time
import traceback
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from gpuladder.agent.assignment import private_folder, private_folders
from gpuladder.agent.folder import RunFolder, try_lock
from gpuladder.agent.queue import Entry, Queue, wake_watchdog
from gpuladder.agent.working_folder import free_folder
from gpuladder.core.run_record import AttemptRecord, RunState

_TURN_SECONDS = 1
# A supervisor that has died this often will not finish.
_MOST_STARTS = 20
# Runs that end without starting, as after a restart, get at most this many supervisors at once.
_MOST_ENDING = 4
# On a machine that is kept, the agent stays so long after a run, since to start it again takes a moment.
_STAYS_SECONDS = 600


class Scheduler:
    def __init__(self, queue: Queue, booted: float, supervise: Callable[[RunFolder], None]) -> None:
        self._queue, self._booted, self._supervise = queue, booted, supervise
        self._children: dict[int, str] = {}
        self._starts = Counter[str]()
        # The records of runs that wait. Only this process changes those.
        self._waiting: dict[str, AttemptRecord] = {}
        self._inbox = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)

    def serve(self) -> None:
        """Returns once there is nothing to do and none is expected, or at once if another agent is at work."""
        try:
            self._inbox.bind(self._queue.agent_address())
        except OSError:
            return
        busy_at = time.time()
        while True:
            self._reap()
            with self._queue.locked():
                before, last_run = self._queue.phase()
                taken = self._take_what_fits()
                phase = self._queue.tell_watchdog(last_run) if before == "live" else before
            for folder in taken:
                self._start(folder)
            if phase != before:
                wake_watchdog()
            busy_at = time.time() if phase == "live" else busy_at
            stays_until = busy_at + _STAYS_SECONDS if self._queue.machine_is_kept() else self._queue.lingers_until()
            if self._is_superseded() or (phase != "live" and time.time() >= stays_until):
                return
            self._pause()

    def _pause(self) -> None:
        seconds = _TURN_SECONDS
        while select.select([self._inbox], [], [], seconds)[0]:
            self._inbox.recv(1)
            seconds = 0

    def _take_what_fits(self) -> list[RunFolder]:
        """The runs that need a supervisor now."""
        due, in_use, held = list[RunFolder](), dict[int, Entry](), set[str]()
        waiting = list[tuple[Entry, RunFolder, AttemptRecord]]()
        for entry in self._queue.entries():
            folder = self._queue.folder(entry)
            if (record := self._waiting.get(entry.run_id) or folder.record()) is None:
                # Whoever was adding it has died.
                self._queue.remove(entry.run_id)
            elif record.taken_at is None and not record.ended:
                waiting.append((entry, folder, record))
            else:
                held |= {record.folder} if folder.holds_its_working_folder(record) else set()
                in_use |= {} if record.final else dict.fromkeys(folder.gpu_positions(), entry)
                due += [] if record.final or self._has_supervisor(folder) else [folder]
        self._waiting, is_blocked = {}, False
        for entry, folder, record in waiting:
            free = [position for position in range(entry.capacity) if position not in in_use][: entry.share]
            if not entry.is_bootstrapped and (folder.requested() or self._booted > (record.accepted_at or 0)):
                if len(self._children) + len(due) < len(in_use) + _MOST_ENDING:
                    folder.update(taken_at=time.time())
                    due.append(folder)
            elif (
                is_blocked
                or len(free) < entry.share
                or any(it.credentials != entry.credentials for it in in_use.values())
            ):
                is_blocked, self._waiting[entry.run_id] = True, record
            else:
                shares = entry.has_own_folder and not entry.is_bootstrapped
                name = free_folder(self._queue.workspace, entry.checkout, held) if shares else entry.checkout
                self._forget_finished_runs({it.run_id for it, *_ in waiting})
                folder.take(name, free)
                held.add(name)
                in_use |= dict.fromkeys(free, entry)
                due.append(folder)
        return due

    def _has_supervisor(self, folder: RunFolder) -> bool:
        if folder.run_id in self._children.values() or (lock := try_lock(folder.path)) is None:
            return True
        lock.close()
        return False

    def _start(self, folder: RunFolder) -> None:
        self._starts[folder.run_id] += 1
        if self._starts[folder.run_id] > _MOST_STARTS:
            folder.fail_if_work_is_left()
            record, detail = folder.known_record(), "its supervisor kept failing; see .gpuladder/supervisor.log there"
            folder.update(state=record.state if record.ended else RunState.FAILED, saving=False, detail=detail)
        elif pid := os.fork():
            self._children[pid] = folder.run_id
        else:
            try:
                self._inbox.close()
                # The storage library may have been installed since this process last looked for it.
                importlib.invalidate_caches()
                self._supervise(folder)
            except BaseException:  # noqa: BLE001 (the fork must never return into the loop)
                traceback.print_exc()
                sys.stderr.flush()
                os._exit(1)
            # A thread may hang in a transfer that was given up.
            os._exit(0)

    def _reap(self) -> None:
        for pid, run_id in list(self._children.items()):
            if (ended := os.waitpid(pid, os.WNOHANG))[0]:
                del self._children[pid]
                if ended[1] == 0:
                    del self._starts[run_id]

    def _forget_finished_runs(self, waiting: set[str]) -> None:
        """Their secrets must not reach the next run. Until then, the verb `guard-passed` needs their store's key."""
        with suppress(FileNotFoundError):
            for run_id in {path.name for path in private_folders().iterdir()} - waiting:
                if (record := RunFolder(self._queue.workspace, run_id).record()) is None or record.final:
                    shutil.rmtree(private_folder(run_id), ignore_errors=True)

    def _is_superseded(self) -> bool:
        """By a newer version, which a client has installed since. The watchdog starts that one."""
        return (self._queue.workspace / ".gpuladder" / "supervisor").resolve() != Path(sys.argv[0], "launch").resolve()
