"""Keeps an attempt's metrics in its run's folder while the command runs. Nothing here can fail the run."""

import threading
import time
from concurrent.futures import wait
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from gpuladder.agent.assignment import Assignment
from gpuladder.agent.folder import RunFolder, replace_file
from gpuladder.agent.gpus import query_our_gpus
from gpuladder.agent.log import masked
from gpuladder.agent.metrics.files import MetricsFile, kind_of
from gpuladder.agent.metrics.gathering import MOST_FILES, gathered, newest_checkpoints_alone, usual_files
from gpuladder.agent.metrics.series import Series
from gpuladder.agent.outputs import Collector
from gpuladder.core.curves import Metrics, thinned
from gpuladder.core.run_record import to_json
from gpuladder.store.workers import in_background

_LOOK_SECONDS, _SAMPLE_SECONDS = 1, 15
# It pauses for so many times as long as a look has taken, and so leaves the CPU to the command.
_PAUSE_FACTOR = 20
_MOST_SAMPLES = 500
_BEGAN = "metrics-began"


def note_the_start(folder: RunFolder) -> None:
    """By the disk's own clock. A file that is older came with the code or an input."""
    with suppress(OSError):
        (folder.path / _BEGAN).touch(exist_ok=False)


class MetricsWatcher:
    def __init__(self, folder: RunFolder, job: Assignment, collector: Collector, attempt: int) -> None:
        self._folder, self._job, self._collector, self._attempt = folder, job, collector, attempt
        self._files, self._unread, self._machine = dict[str, MetricsFile](), dict[str, str](), Series()
        self._written, self._stop = Metrics(), threading.Event()
        self._watching = in_background(self._watch)

    def finish(self, seconds: float) -> None:
        """Takes a last look, and waits for that at most so long."""
        self._stop.set()
        wait([self._watching], timeout=seconds)

    def _watch(self) -> None:
        with suppress(OSError, ValueError):
            # From before the supervisor was restarted.
            self._machine.curves = Metrics.from_json(self._folder.metrics(self._attempt).read_bytes()).machine
        pause, sampled, search_at, is_last = float(_LOOK_SECONDS), time.monotonic(), 0.0, False
        while not is_last:
            is_last, began = self._stop.wait(pause), time.monotonic()
            # The thread's own time, so that waiting for nvidia-smi does not count.
            worked = time.thread_time()
            try:
                # A search of a large checkout is slow, and must not hold up the files that are known.
                if is_last or began >= search_at:
                    self._search(is_last)
                    search_at, worked = began + (time.monotonic() - began) * _PAUSE_FACTOR, time.thread_time()
                has_news = any([file.read(is_last=is_last) for file in self._files.values()])  # noqa: C419 (all read)
                if not is_last and began > sampled + _SAMPLE_SECONDS:
                    sampled, has_news = began, True
                    self._sample_the_machine()
                if has_news or is_last:
                    self._write()
            except Exception as error:  # noqa: BLE001 (a fault in a reader must not end the watching)
                self._unread["."] = repr(error)[:200]
            pause = max(_LOOK_SECONDS, (time.thread_time() - worked) * _PAUSE_FACTOR)

    def _search(self, is_last: bool) -> None:
        if self._job.metrics:
            found = self._collector.collect(self._job.metrics)
            names = [name for name in found.files if kind_of(name)]
            others = found.files.keys() & set(self._job.metrics) - set(names)
            self._unread |= dict.fromkeys(others, "its name does not say JSON, JSON lines, CSV or TensorBoard")
            self._unread |= dict.fromkeys(found.missing * is_last, "there is no such file")
        else:
            names = list(usual_files(Path(self._job.checkout), (self._folder.path / _BEGAN).stat().st_mtime_ns))
        names = newest_checkpoints_alone(names)
        superseded = self._files.keys() - newest_checkpoints_alone([*self._files, *names])
        self._files = {name: file for name, file in self._files.items() if name not in superseded}
        new = sorted(set(names) - self._files.keys(), key=lambda name: (len(name), name))
        if len(self._files) + len(new) > MOST_FILES:
            self._unread["."] = f"there are more than {MOST_FILES} files of metrics. Name some in `metrics`"
        self._files |= {name: MetricsFile(self._collector.place(name)) for name in new[: MOST_FILES - len(self._files)]}

    def _sample_the_machine(self) -> None:
        job, record, now = self._job, self._folder.known_record(), time.time()
        seconds = round(now - (record.started_at or now))
        self._machine.add("cost, $", seconds, job.cost_at(now, record))
        if cards := query_our_gpus("utilization.gpu", "memory.used", seconds=5) if job.machine_gpus else []:
            self._machine.add("GPU use, %", seconds, sum(use for use, _ in cards) / len(cards))
            self._machine.add("GPU memory, GB", seconds, round(max(mib for _, mib in cards) / 1024, 2))

    def _write(self) -> None:
        (curves, last), masks = gathered(self._files), self._job.masks
        unread = self._unread | {name: file.problem for name, file in self._files.items() if file.problem}
        metrics = Metrics(
            {masked(name, masks): points for name, points in curves.items()},
            {masked(name, masks): value for name, value in last.items()},
            {name: thinned(points, _MOST_SAMPLES) for name, points in self._machine.curves.items()},
            {masked(name, masks): why for name, why in unread.items()},
        )
        if metrics != self._written:
            replace_file(self._folder.metrics(self._attempt), to_json(replace(metrics, at=time.time())))
            self._written = metrics
