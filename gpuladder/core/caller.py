"""Whoever waits for a piece of work, and how that work waits in its turn."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from gpuladder.core.cancellation import Cancellation
from gpuladder.core.clock import Clock
from gpuladder.core.reporter import Reporter

PROGRESS_SECONDS = 20
SLOWEST_POLL_SECONDS = 5


@dataclass
class Caller:
    """A command, a Python call or Pulumi's engine. Work that never waits takes just the part that it needs."""

    clock: Clock
    reporter: Reporter
    cancellation: Cancellation = field(default_factory=Cancellation)

    def sleep(self, seconds: float) -> None:
        """Waits, and then raises AbandonedError if the caller has given up."""
        self.clock.sleep(seconds)
        self.cancellation.raise_if_cancelled()

    def about(self, stack: str, is_abandoned: Callable[[], bool] = bool) -> "Caller":
        """For the part of the work that is about one stack, which may have another way to be cancelled."""
        cancellation = self.cancellation.when(is_abandoned, "The command was interrupted.")
        return Caller(self.clock, self.reporter.about(stack), cancellation)


def api_pause(waited: float) -> float:
    """The pause before asking a cloud again. It grows with the wait, since one call a second can be a whole quota."""
    return min(max(1.0, waited / 10), SLOWEST_POLL_SECONDS)


def poll(caller: Caller, what: str, seconds: float, every: float | None = None) -> Iterator[float]:
    """Loops until a deadline, and reports progress. It yields the seconds waited: at once, after each pause, and at the
    deadline.

    The pause is `every` seconds, or else `api_pause`."""
    clock = caller.clock
    start = told = clock.now()
    while True:
        turn = clock.now()
        yield turn - start
        if turn - start >= seconds:
            return
        if clock.now() - told >= PROGRESS_SECONDS:
            told = clock.now()
            caller.reporter.detail(f"waiting for {what}: {told - start:.0f} s of at most {seconds:.0f} s")
        caller.sleep(max(0.0, min(turn + (every or api_pause(turn - start)), start + seconds + 0.001) - clock.now()))
