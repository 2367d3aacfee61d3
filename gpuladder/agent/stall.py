"""Whether a run has stalled: its log, its files, its GPUs and its processes have all been quiet together."""

import re
import subprocess
import threading
import time
from collections.abc import Callable, Iterator

from gpuladder.agent.processes import ProcessTree, our_gpus

# Of one core. Waiting in a loop takes less.
_BUSY_SHARE = 0.02
_LOOKS = 10
_LONGEST_PAUSE_SECONDS = 30


def watch_for_stall(
    seconds: float, written: Callable[[], object], tree: ProcessTree, stop: threading.Event, stalled: threading.Event
) -> None:
    """Sets `stalled`, unless `stop` is set first. `written` gives a value that changes whenever the command writes."""
    if any(stall_looks(seconds, written, tree, stop)):
        stalled.set()


def stall_looks(
    seconds: float, written: Callable[[], object], tree: ProcessTree, stop: threading.Event
) -> Iterator[bool]:
    """Now and then until `stop` is set, whether all has been quiet for so long."""
    since, was_written, cpu = time.monotonic(), written(), tree.cpu_seconds()
    while not stop.wait(min(seconds / _LOOKS, _LONGEST_PAUSE_SECONDS)):
        is_written, used = written(), tree.cpu_seconds()
        if is_written != was_written or abs(used - cpu) > seconds * _BUSY_SHARE or _gpu_is_busy():
            since, was_written, cpu = time.monotonic(), is_written, used
        yield time.monotonic() - since >= seconds


def _gpu_is_busy() -> bool:
    """A GPU that has hung takes nvidia-smi with it, so no answer is no sign of work."""
    query = ["nvidia-smi", "--query-gpu=index,utilization.gpu", "--format=csv,noheader,nounits"]
    try:
        shown = subprocess.run(query, capture_output=True, timeout=20, check=True).stdout
    except (OSError, subprocess.SubprocessError):
        return False
    ours = our_gpus()
    rows = re.findall(r"(?m)^(\d+), *(\d+)", shown.decode(errors="replace"))
    return any(int(use) for index, use in rows if not ours or index in ours)
