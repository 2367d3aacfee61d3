"""`cli.output` of the first release."""

from collections.abc import Iterator
from contextlib import contextmanager

from gpuladder.api.consent import require_consent
from gpuladder.cli import output
from gpuladder.core.events import Started
from gpuladder.core.tables import span
from providers.clock import WallClock

__all__ = ["Output", "span"]


class Output(output.Output, WallClock):
    """Text goes through `say`, which a subclass may override."""

    def write(self, line: str, style: str = "") -> None:
        self.say(line, style)

    def say(self, line: str, style: str = "") -> None:
        super().write(line, style)

    def confirm(self, question: str, yes: bool) -> None:
        require_consent(output.asking_unless(yes), question)

    @contextmanager
    def working(self, what: str) -> Iterator[None]:
        with self._spinner:
            self.on_event(Started(text=what))
            yield
