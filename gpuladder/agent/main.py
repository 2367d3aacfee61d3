"""The agent's command line: `launch WORKSPACE VERB [ARGUMENT]`. A client gives `answer`, and the watchdog the rest."""

import os
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from gpuladder.agent.assignment import Assignment
from gpuladder.agent.carried import CarriedStore
from gpuladder.agent.folder import RunFolder, try_lock
from gpuladder.agent.queue import Queue
from gpuladder.core.run_record import EndReason, to_json

_M_MMAP_THRESHOLD = -3


def main() -> None:
    workspace, verb, *arguments = sys.argv[1:]
    _VERBS[verb](Queue(Path.home() / workspace), *arguments)
    sys.stdout.flush()
    # A thread may hang in a transfer that was given up.
    os._exit(0)


def _answer(queue: Queue) -> None:
    from gpuladder.agent.answers import answer

    answer(queue)


def _serve(queue: Queue, booted: str) -> None:
    from gpuladder.agent.scheduler import Scheduler
    from gpuladder.agent.supervise import supervise

    _give_large_buffers_back()
    # Whoever signals all of a job's processes has told the watchdog too, which gives us notice.
    signalled: list[int] = []
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda received, _: signalled.append(received))

    def supervise_alone(folder: RunFolder) -> None:
        signalled.clear()
        if lock := try_lock(folder.path):
            with lock:
                supervise(queue, folder, float(booted), lambda: signal.SIGTERM in signalled)

    Scheduler(queue, float(booted), supervise_alone).serve()


def _give_large_buffers_back() -> None:
    """glibc would otherwise keep an upload's freed parts in each thread's own heap, hundreds of megabytes in all."""
    import ctypes

    with suppress(AttributeError):
        ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 1 << 20)


def _expire(queue: Queue) -> None:
    _stop_all(queue, EndReason.EXPIRY)


def _give_notice(queue: Queue) -> None:
    """Returns once the runs that had started are saved, for a caller that holds up the machine's end."""
    for folder in _stop_all(queue, EndReason.NOTICE):
        while (record := folder.known_record()).folder and not record.final:
            time.sleep(0.1)
        CarriedStore(folder).wait_for_the_client(time.time())


def _stop_all(queue: Queue, reason: EndReason) -> list[RunFolder]:
    with queue.locked():
        with suppress(OSError):
            queue.close()
        folders = list(queue.unfinished())
        for folder in folders:
            if not (folder.path / reason).exists():
                folder.request(reason)
    queue.wake_agent()
    return folders


def _report_guard(queue: Queue, guard: str) -> None:
    """Notes in the store that the guard has passed, so that a client can delete this machine without starting it."""
    from gpuladder.store import layout
    from gpuladder.store.objects import Store

    if (job := Assignment.read(queue.phase()[1])) and job.store:
        store = Store(job.store, job.store_prefix, silent_seconds=10)
        store.put(layout.GUARD_PASSED, to_json({"guardSha256": guard[:64], "at": time.time()}))


# Watchdogs that earlier releases have started use these names too.
_VERBS: dict[str, Callable[..., None]] = {
    "answer": _answer,
    "supervise": _serve,
    "expire": _expire,
    "notice": _give_notice,
    "guard-passed": _report_guard,
}
