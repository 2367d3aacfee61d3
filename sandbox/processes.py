"""Finding and ending processes by a random marker in their environment.

A marker survives the double fork of a daemon, which a process group or a parent's pid does not.
"""

import asyncio
import subprocess
import sys
import threading
import time
from contextlib import suppress

import psutil

SANDBOX_MARKER = "SANDBOX_MARKER"
MACHINE_MARKER = "SANDBOX_MACHINE_MARKER"


def end_marked(variable: str, value: str) -> None:
    deadline = time.monotonic() + 10
    # A process may start another and exit between the listing and our look at it. So finding none takes a second look.
    while (found := _marked(variable, value) or _marked(variable, value)) and time.monotonic() < deadline:
        # Frozen first, so that none lives to see another die, as in a loss of power.
        for send in (psutil.Process.suspend, psutil.Process.kill):
            for process in found:
                with suppress(psutil.Error):
                    send(process)
        while any(map(is_alive, found)) and time.monotonic() < deadline:
            time.sleep(0.002)


def suspend_marked(variable: str, value: str) -> None:
    for process in _marked(variable, value):
        with suppress(psutil.Error):
            process.suspend()


def is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def _marked(variable: str, value: str) -> list[psutil.Process]:
    found: set[psutil.Process] = set()
    for pid in psutil.pids():
        with suppress(psutil.Error, OSError):
            if _has_variable(pid, variable, value) and (process := psutil.Process(pid)) not in found:
                # A child started with `env -i` has no marker of its own.
                found.update([process, *process.children(recursive=True)])
    return [process for process in found if is_alive(process)]


def _has_variable(pid: int, variable: str, value: str) -> bool:
    if sys.platform != "linux":
        return psutil.Process(pid).environ().get(variable) == value
    # This is asked of every process on the computer, and psutil takes several times as long to parse the answer.
    return f"\0{variable}={value}\0".encode() in b"\0" + _environment_of(pid)


def _environment_of(pid: int) -> bytes:
    """In the middle of an exec a process shows none, and a busy computer can leave it there for a while."""
    program = None
    for _ in range(1000):
        if environment := read_proc(pid, "environ"):
            return environment
        fields = read_proc(pid, "stat").rpartition(b") ")[2].split()
        # The addresses of its code and stack, of which an exec sets the first one last.
        has_memory, before, program = int(fields[20]), program, [int(address) for address in fields[23:26]]
        if not has_memory or (program[0] and program == before):
            break
        time.sleep(0 if program[0] else 0.002)
    return b""


def read_proc(pid: int, name: str) -> bytes:
    with open(f"/proc/{pid}/{name}", "rb", buffering=0) as file:  # noqa: PTH123
        return file.read()


def exit_of(process: subprocess.Popen[bytes]) -> asyncio.Future[int]:
    """The exit status, at the exit: asyncio's own subprocesses also wait for their pipes to close."""
    loop = asyncio.get_running_loop()
    status: asyncio.Future[int] = loop.create_future()

    def report(code: int) -> None:
        if not status.done():
            status.set_result(code)

    def wait() -> None:
        code = process.wait()
        with suppress(RuntimeError):  # The sandbox has closed its loop.
            loop.call_soon_threadsafe(report, code)

    threading.Thread(target=wait, daemon=True).start()
    return status
