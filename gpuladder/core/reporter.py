"""Where progress and warnings go."""

from collections.abc import Callable

from gpuladder.core.events import Event, Progress, Warned


class Reporter:
    """Hands each event to a function. Without one it is silent."""

    def __init__(self, on_event: Callable[[Event], object] | None = None) -> None:
        self._on_event = on_event

    def emit(self, event: Event) -> None:
        if self._on_event:
            self._on_event(event)

    def say(self, line: str) -> None:
        self.emit(Progress(text=line))

    def detail(self, line: str) -> None:
        self.emit(Progress(text=line, is_detail=True))

    def warn(self, line: str) -> None:
        self.emit(Warned(text=line))

    def about(self, stack: str) -> "Reporter":
        """One that labels its events as being about that stack."""
        return Reporter(lambda event: self.emit(event.model_copy(update={"stack": event.stack or stack})))
