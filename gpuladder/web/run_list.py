"""The history, read again and again in the background, so that a request never waits for a store."""

import threading
import time
import traceback
from pathlib import Path

from gpuladder.api.project import Project
from gpuladder.core.errors import GpuladderError
from gpuladder.core.history import History, PastRun
from gpuladder.core.run_record import LIVE_STATES
from gpuladder.web.followers import Followers
from gpuladder.web.masking import masked_run
from gpuladder.web.run_table import RunTable

# The pause after a reading is so many times as long as that took, since a bucket charges for each request.
_PAUSE_FACTOR, _LEAST_PAUSE, _LONGEST_PAUSE = 15, 2, 15
_FIRST_READING_SECONDS, _SLOW_SECONDS = 2, 20
_MOST_FOLLOWED = 16


class RunList:
    """It reads at the start, and then only while some page asks."""

    def __init__(self, project: Path, followers: Followers) -> None:
        self._project, self._followers = project, followers
        self._latest: tuple[RunTable | None, str | None] = None, None
        self._reading_since: float | None = None
        self._is_read, self._is_asked, self._is_closed = threading.Event(), threading.Event(), threading.Event()
        threading.Thread(target=self._keep_reading, daemon=True).start()

    def latest(self) -> tuple[RunTable | None, str | None]:
        """The runs, which are None until they have been read, and why they may be incomplete."""
        self._is_asked.set()
        self._is_read.wait(_FIRST_READING_SECONDS)
        (table, problem), since = self._latest, self._reading_since
        if since and not problem and (seconds := time.monotonic() - since) > _SLOW_SECONDS:
            problem = f"Reading the stores has taken {seconds:.0f} s so far, so runs may be missing or out of date."
        return table, problem

    def with_news(self, runs: list[PastRun]) -> tuple[list[PastRun], list[str]]:
        """A store does not know how a live run stands, so machines are asked too. Also returns why any could not be.

        The oldest are followed first, since the newest are the likeliest to be queued."""
        live = sorted((run for run in runs if run.state in LIVE_STATES), key=lambda run: run.created_at)
        news, problems, followed = dict[str, PastRun](), list[str](), 0
        for run in live:
            if followed == _MOST_FOLLOWED:
                break
            known = self._followers.follow(run.run_id)
            news[run.run_id] = known.news or run
            followed += news[run.run_id].state in LIVE_STATES
            problems += [f"{run.name}: {known.error}"] if known.error else []
        return [news.get(run.run_id, run) for run in runs], problems

    def close(self) -> None:
        self._is_closed.set()
        self._is_asked.set()

    def _keep_reading(self) -> None:
        while not self._is_closed.is_set():
            self._reading_since = began = time.monotonic()
            self._is_asked.clear()
            try:
                self._latest = self._read()
            except Exception as error:  # noqa: BLE001 (the page would otherwise show old runs for ever, as if live)
                traceback.print_exc()
                self._latest = self._latest[0], f"The runs could not be read: {error!r}"
            self._reading_since, seconds = None, time.monotonic() - began
            self._is_read.set()
            self._is_closed.wait(min(max(_LEAST_PAUSE, seconds * _PAUSE_FACTOR), _LONGEST_PAUSE))
            self._is_asked.wait()

    def _read(self) -> tuple[RunTable | None, str | None]:
        try:
            history, problem = Project.open(self._project).history(), None
        except GpuladderError as error:
            if not isinstance(error.result, History):
                return self._latest[0], str(error)
            history, problem = error.result, str(error)
        return RunTable([masked_run(run) for run in history.runs]), problem
