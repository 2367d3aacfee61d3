"""`cli.progress` of the first release."""

import re
from collections.abc import Callable

from gpuladder.core import events
from gpuladder.core.errors import REPORTED
from gpuladder.engine import messages
from gpuladder.engine.progress import EventRelay
from gpuladder.local.clock import CallbackClock

__all__ = ["Progress"]

_LINE = re.compile(f"^{messages.PREFIX}(.*)", re.DOTALL)
_ERROR = re.compile(rf"\b({'|'.join(kind.__name__ for kind in REPORTED)}): \s*(.*)", re.DOTALL)


class Progress(EventRelay):
    """For a run that the caller starts, in which providers print plain lines and not JSON."""

    def __init__(self, say: Callable[[str], None]) -> None:
        super().__init__(CallbackClock(lambda event: say(event.line)), _decode_plain)


def _decode_plain(message: str) -> events.Event | None:
    line, error = _LINE.search(message), _ERROR.search(message)
    return (line and events.Progress(text=line[1])) or (error and messages.Failure(error=error[1], text=error[2]))
