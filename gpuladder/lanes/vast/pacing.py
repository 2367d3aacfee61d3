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
# A call that hangs, or whose process has died, holds the others up for no longer than these.
_IN_FLIGHT_SECONDS = 5
_SHARED_WAIT_SECONDS = 15
_LONGEST_WAIT_SECONDS = 900
_LOOK_EVERY = 0.02


class _Answer(BaseModel, Generic[M]):
    asked_at: float
    answer: M


def _answer_since(since: float, path: Path, stored: type[_Answer[M]]) -> M | None:
    with suppress(OSError, ValidationError):
        found = stored.model_validate_json(path.read_bytes())
        return found.answer if since <= found.asked_at <= time.time() else None
    return None


def in_real_time(caller: Caller) -> Caller:
    """For a wait on other processes, which share no clock but the computer's."""
    return Caller(WallClock(), caller.reporter, caller.cancellation)


class Pacer:
    """The pause counts from a call's reply, so that no delay on the way can bring two calls too close together.

    Where its files cannot be written, as on a full disk, calls go unpaced, so that billing can still be ended."""

    def __init__(self, url: str, scale: float, caller: Caller) -> None:
        self._url, self._scale, self._caller = url, scale, in_real_time(caller)

    @contextmanager
    def turn(self, endpoint: str) -> Iterator[None]:
        """Around one request."""
        calls, seconds = LIMITS[endpoint].calls, LIMITS[endpoint].seconds * self._scale
        for _ in poll(self._caller, f"a turn to call Vast.ai ({endpoint})", _LONGEST_WAIT_SECONDS, every=_LOOK_EVERY):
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

    def shared(self, question: str, model: type[M], ask: Callable[[], M]) -> M:
        """One answer serves all who were waiting when it was asked for, so it is never older than their question."""
        path, since = self._path(question), time.time()
        stored = _Answer[model]  # type: ignore[valid-type]
        with ExitStack() as stack:
            with suppress(OSError):
                asking = stack.enter_context(path.with_suffix(".lock").open("ab"))
                for _ in poll(self._caller, "another command's call", _SHARED_WAIT_SECONDS, every=_LOOK_EVERY):
                    with suppress(BlockingIOError):
                        fcntl.flock(asking, fcntl.LOCK_EX | fcntl.LOCK_NB)
                        break
                    if answer := _answer_since(since, path, stored):
                        return answer
            if answer := _answer_since(since, path, stored):
                return answer
            asked_at, answer = time.time(), ask()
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
