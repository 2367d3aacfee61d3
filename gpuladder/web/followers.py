"""Keeps a login to the machine of each live run that the page is showing, so that its metrics and log come at once."""

import threading
import time
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from gpuladder.api.project import Project
from gpuladder.core.errors import GpuladderError
from gpuladder.core.run_files import RunCurves
from gpuladder.core.run_record import RunState
from gpuladder.web.masking import masked_run

MOST_LOGINS = 40
# A login is given up, and what it has told is forgotten, once no page has asked for so long.
_UNWANTED_SECONDS, _FORGOTTEN_SECONDS = 10, 120
# Before a run is looked for again. Each look is a call to its cloud.
_PAUSES = {RunState.RUNNING: 2, RunState.STARTING: 2, RunState.SAVING: 5, RunState.QUEUED: 10}
_PAUSE_AFTER_AN_ERROR, _LONG_PAUSE = 10, 30


@dataclass
class _Login:
    thread: threading.Thread | None = None
    asked_at: float = 0
    not_before: float = 0
    # Whether the machine is sending, so that `results` can have nothing newer.
    is_streaming: bool = False


@dataclass
class Followed:
    news: RunCurves | None = None
    # Why it could not be asked, the last time.
    error: str | None = None
    asked_at: float = 0
    # By whether it copies the log too.
    logins: dict[bool, _Login] = field(default_factory=lambda: {False: _Login(), True: _Login()})

    @property
    def is_streaming_its_log(self) -> bool:
        return self.logins[True].is_streaming


class Followers:
    def __init__(self, project: Path) -> None:
        self._project, self._lock, self._is_closed = project, threading.Lock(), False
        self._runs = defaultdict[str, Followed](Followed)

    def known(self, run_id: str) -> Followed:
        """It is remembered for as long as this is asked."""
        now = time.monotonic()
        with self._lock:
            for old in [key for key, it in self._runs.items() if now - it.asked_at > _FORGOTTEN_SECONDS]:
                del self._runs[old]
            (followed := self._runs[run_id]).asked_at = now
            return followed

    def follow(self, run_id: str, *, with_log: bool = False) -> Followed:
        """Returns at once. Call it every few seconds, for as long as the run is shown."""
        followed, now = self.known(run_id), time.monotonic()
        with self._lock:
            (login := followed.logins[with_log]).asked_at = now
            is_due = not login.thread and now >= login.not_before and not (followed.news and followed.news.is_settled)
            if is_due and len(self._threads()) < MOST_LOGINS:
                login.thread = threading.Thread(target=self._follow, args=(run_id, followed, with_log), daemon=True)
                login.thread.start()
        return followed

    def close(self) -> None:
        """Each login ends with its machine's next heartbeat."""
        self._is_closed, deadline = True, time.monotonic() + 3
        with self._lock:
            threads = self._threads()
        for thread in threads:
            thread.join(max(0, deadline - time.monotonic()))

    def _threads(self) -> list[threading.Thread]:
        return [thread for run in self._runs.values() for login in run.logins.values() if (thread := login.thread)]

    def _follow(self, run_id: str, followed: Followed, with_log: bool) -> None:
        login, pause = followed.logins[with_log], _PAUSE_AFTER_AN_ERROR

        def on_news(news: RunCurves) -> None:
            followed.news = masked_run(news)

        def is_wanted() -> bool:
            # It is asked only once the machine has answered.
            login.is_streaming, followed.error = True, None
            return not self._is_closed and time.monotonic() - login.asked_at < _UNWANTED_SECONDS

        try:
            files = Project.open(self._project).find_run(run_id).files
            files.follow(on_news, for_as_long_as=is_wanted, with_log=with_log)
            followed.error = None
            pause = _PAUSES.get(followed.news.state, _LONG_PAUSE) if followed.news else _LONG_PAUSE
        except GpuladderError as error:
            followed.error = f"This is the last that is known of the run, since it could not be asked: {error}"
        finally:
            login.is_streaming, login.not_before, login.thread = False, time.monotonic() + pause, None
