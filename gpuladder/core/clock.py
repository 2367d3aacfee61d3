"""Time, waiting and progress, behind one interface so that the rules can be tested without real time."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator

from gpuladder.core.errors import AbandonedError
from gpuladder.core.events import Event, Progress, Warned

PROGRESS_SECONDS = 20
SLOWEST_POLL_SECONDS = 5


class Clock(ABC):
    """Tells the time, waits, and reports progress to whoever is waiting for the result."""

    @abstractmethod
    def now(self) -> float: ...

    @abstractmethod
    def sleep(self, seconds: float) -> None:
        """Waits, and then does what `raise_if_cancelled` does."""

    @abstractmethod
    def raise_if_cancelled(self) -> None:
        """Raises AbandonedError if nobody is waiting for the result any more."""

    @abstractmethod
    def emit(self, event: Event) -> None: ...

    def about(self, stack: str, is_abandoned: Callable[[], bool] = bool) -> "Clock":
        """This clock, with its events labelled as being about one stack, and perhaps another way to cancel it."""
        return _Labelled(self, stack, is_abandoned)

    def say(self, line: str) -> None:
        self.emit(Progress(text=line))

    def warn(self, line: str) -> None:
        self.emit(Warned(text=line))


class _Labelled(Clock):
    def __init__(self, clock: Clock, stack: str, is_abandoned: Callable[[], bool]) -> None:
        self._clock, self._stack, self._is_abandoned = clock, stack, is_abandoned

    def now(self) -> float:
        return self._clock.now()

    def sleep(self, seconds: float) -> None:
        self._clock.sleep(seconds)
        self.raise_if_cancelled()

    def raise_if_cancelled(self) -> None:
        self._clock.raise_if_cancelled()
        if self._is_abandoned():
            raise AbandonedError("The command was interrupted.")

    def emit(self, event: Event) -> None:
        self._clock.emit(event.model_copy(update={"stack": event.stack or self._stack}))


def api_pause(waited: float) -> float:
    """The pause before asking a cloud again. It grows with the wait, since one call a second can be a whole quota."""
    return min(max(1.0, waited / 10), SLOWEST_POLL_SECONDS)


def poll(clock: Clock, what: str, seconds: float, every: float | None = None) -> Iterator[float]:
    """Loops until a deadline, and reports progress. It yields the seconds waited: at once, after each pause, and at the
    deadline.

    The pause is `every` seconds, or else `api_pause`."""
    start = told = clock.now()
    while True:
        turn = clock.now()
        yield turn - start
        if turn - start >= seconds:
            return
        if clock.now() - told >= PROGRESS_SECONDS:
            told = clock.now()
            clock.say(f"waiting for {what}: {told - start:.0f} s of at most {seconds:.0f} s")
        clock.sleep(max(0.0, min(turn + (every or api_pause(turn - start)), start + seconds + 0.001) - clock.now()))
