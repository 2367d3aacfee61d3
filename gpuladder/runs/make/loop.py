"""One thread changes a make's state. Whatever may block runs in others, and its outcome is handled in that one."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import TypeVar

from gpuladder.core.errors import GpuladderError, local_failure
from gpuladder.store.workers import in_background

T = TypeVar("T")


class Loop:
    def __init__(self) -> None:
        self._done = SimpleQueue[Callable[[], object]]()
        self.busy = 0

    def spawn(
        self, work: Callable[[], T], then: Callable[[T], object], failed: Callable[[GpuladderError], object]
    ) -> None:
        """`then` and `failed` are called by `hear`."""

        def finish(result: Callable[[], T]) -> None:
            self.busy -= 1
            try:
                value = result()
            except GpuladderError as error:
                failed(error)
            except OSError as error:
                failed(local_failure(error))
            else:
                then(value)

        self.busy += 1
        in_background(work).add_done_callback(lambda future: self._done.put(partial(finish, future.result)))

    def hear(self, seconds: float) -> None:
        """Waits so long for some work to end, and sees to all that has."""
        with suppress(Empty):
            self._done.get(timeout=seconds)()
            while True:
                self._done.get_nowait()()
