"""`providers.clock` of the first release."""

from gpuladder.core.events import Event, Progress
from gpuladder.engine import provider_process
from gpuladder.engine.messages import PREFIX
from gpuladder.local import clock

__all__ = ["PREFIX", "EngineClock", "WallClock"]


class WallClock(clock.WallClock):
    """Progress goes through `say`, which a subclass may override."""

    def emit(self, event: Event) -> None:
        self.say(event.line)

    def say(self, line: str) -> None:
        super().emit(Progress(text=line))


class EngineClock(WallClock, provider_process.EngineClock):
    pass
