"""Whether a run has stalled: its log, its files, its GPUs and its processes have all been quiet together."""

import threading
import time
from collections.abc import Callable, Iterator

from gpuladder.agent.gpus import query_our_gpus
from gpuladder.agent.processes import ProcessTree

# Of one core. Waiting in a loop takes less.
_BUSY_SHARE = 0.02
_CHECKS = 10
_LONGEST_PAUSE_SECONDS = 30


def watch_for_stall(
    seconds: float, written: Callable[[], object], tree: ProcessTree, stop: threading.Event, stalled: threading.Event
) -> None:
    """Sets `stalled`, unless `stop` is set first. `written` gives a value that changes whenever the command writes."""
    if any(stall_checks(seconds, written, tree, stop)):
        stalled.set()


def stall_checks(
    seconds: float, written: Callable[[], object], tree: ProcessTree, stop: threading.Event
) -> Iterator[bool]:
    """Yields now and then, until `stop` is set, whether everything has been quiet for `seconds`."""
    since, was_written, cpu = time.monotonic(), written(), tree.cpu_seconds()
    while not stop.wait(min(seconds / _CHECKS, _LONGEST_PAUSE_SECONDS)):
        is_written, used = written(), tree.cpu_seconds()
        if is_written != was_written or abs(used - cpu) > seconds * _BUSY_SHARE or _gpu_is_busy():
            since, was_written, cpu = time.monotonic(), is_written, used
        yield time.monotonic() - since >= seconds


def _gpu_is_busy() -> bool:
    """A GPU that has hung takes nvidia-smi with it, so no answer is no sign of work."""
    return any(use for (use,) in query_our_gpus("utilization.gpu", seconds=20))
