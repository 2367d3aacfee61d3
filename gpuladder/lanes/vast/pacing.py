"""Keeps all threads and processes of this computer inside Vast.ai's limits on calls."""

import fcntl
import hashlib
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

from pydantic import BaseModel, ValidationError

from gpuladder.core.caller import Caller, poll
from gpuladder.core.errors import CouldNotAskError
from gpuladder.local.caller import WallClock
from gpuladder.local.files import state_path, write_private

M = TypeVar("M", bound=BaseModel)


class Limit(NamedTuple):
    calls: int
    seconds: float


# Vast.ai states no limit for `key` and `user`.
LIMITS = {
    "search": Limit(10, 60),
    "create": Limit(1, 4.5),
    "list": Limit(1, 1),
    "get": Limit(1, 2),
    "change": Limit(1, 1),
    "delete": Limit(1, 3),
    "key": Limit(1, 1),
    "user": Limit(1, 1),
    "variables": Limit(1, 5),
    "charges": Limit(1, 1),
}
# A call that hangs, or whose process has died, holds the others up for no longer than this.
_IN_FLIGHT_SECONDS = 5
_LONGEST_WAIT_SECONDS = 900
_LOOK_EVERY = 0.02


class _Answer(BaseModel, Generic[M]):
    asked_at: float
    answer: M


class _AnsweredError(Exception):
    """Another caller's call has answered the question meanwhile."""


def in_real_time(caller: Caller) -> Caller:
    """For a wait on other processes, which share no clock but the computer's."""
    return Caller(WallClock(), caller.reporter, caller.cancellation)


class Pacer:
    """The pause counts from a call's reply, so that no delay on the way can bring two calls too close together.

    Where its files cannot be written, as on a full disk, calls go unpaced, so that billing can still be ended."""

    def __init__(self, url: str, scale: float, caller: Caller) -> None:
        self._url, self._scale, self._caller = url, scale, in_real_time(caller)

    @contextmanager
    def turn(self, endpoint: str, give_up: Callable[[], object] = bool) -> Iterator[None]:
        """Around one request. `give_up` is called while it waits, and may raise."""
        calls, seconds = LIMITS[endpoint].calls, LIMITS[endpoint].seconds * self._scale
        for _ in poll(self._caller, f"a turn to call Vast.ai ({endpoint})", _LONGEST_WAIT_SECONDS, every=_LOOK_EVERY):
            give_up()
            with self._free_times(endpoint) as free_at:
                now, longest = time.time(), seconds + _IN_FLIGHT_SECONDS
                # A time further off was written before the clock was set back.
                slot = next((n for n in range(calls) if not now < free_at[n] <= now + longest), None)
                if slot is not None:
                    free_at[slot] = now + longest
                    break
        else:
            raise CouldNotAskError(f"Other commands on this computer kept using up Vast.ai's limit on `{endpoint}`")
        try:
            yield
        finally:
            with self._free_times(endpoint) as free_at:
                free_at[slot] = time.time() + seconds

    def shared(self, question: str, model: type[M], ask: Callable[[Callable[[], None]], M]) -> M:
        """One answer serves all who were waiting when it was asked for, so it is never older than their question.

        `ask` passes its argument to `turn`."""
        path, since, found = self._path(question), time.time(), []
        asked_at = since
        stored = _Answer[model]  # type: ignore[valid-type]

        def look() -> None:
            nonlocal asked_at
            asked_at = time.time()
            with suppress(OSError, ValidationError):
                if path.stat().st_mtime >= since - 2:
                    other = stored.model_validate_json(path.read_bytes())
                    if since <= other.asked_at <= time.time():
                        found.append(other.answer)
                        raise _AnsweredError

        try:
            answer = ask(look)
        except _AnsweredError:
            return found[0]
        with suppress(OSError):
            write_private(path, stored(asked_at=asked_at, answer=answer).model_dump_json())
        return answer

    @contextmanager
    def _free_times(self, endpoint: str) -> Iterator[list[float]]:
        """When each of the endpoint's calls may next be made. Changes to the list are saved."""
        free_at = [0.0] * LIMITS[endpoint].calls
        with ExitStack() as stack:
            file = None
            with suppress(OSError, ValueError):
                file = stack.enter_context(self._path(endpoint).open("a+b", buffering=0))
                fcntl.flock(file, fcntl.LOCK_EX)
                file.seek(0)
                free_at = [*map(float, file.read().split()), *free_at][: len(free_at)]
            before = [*free_at]
            yield free_at
            if file and free_at != before:
                with suppress(OSError):
                    file.truncate(0)
                    file.write(" ".join(map(repr, free_at)).encode())

    def _path(self, name: str) -> Path:
        return state_path("vast", "calls", hashlib.sha256(f"{self._url} {name}".encode()).hexdigest()[:24])
