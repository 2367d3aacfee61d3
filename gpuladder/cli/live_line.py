"""One line at the foot of a terminal that says what is being done, and for how long. It leaves nothing behind."""

import time

from rich.console import Console
from rich.status import Status
from rich.text import Text

# For the spinner and the time.
_OTHER_COLUMNS = 12


class LiveLine:
    """It is shown only inside its `with`, whose end takes it away."""

    def __init__(self, console: Console) -> None:
        self._console, self._text, self._began = console, "", 0.0
        self._status: Status | None = None
        self._may_be_shown = False

    def __enter__(self) -> None:
        self._may_be_shown = self._console.is_terminal

    def __exit__(self, *_: object) -> None:
        self._may_be_shown = False
        self.close()

    @property
    def is_shown(self) -> bool:
        return self._status is not None

    def show(self, text: str) -> None:
        self._text = "".join(filter(str.isprintable, text.partition("\n")[0]))
        if self._may_be_shown and not self._status:
            self._began, self._status = time.monotonic(), self._console.status(self)
            self._status.start()

    def close(self) -> None:
        status, self._status = self._status, None
        if status:
            status.stop()

    def __rich__(self) -> Text:
        text, seconds = Text(self._text), int(time.monotonic() - self._began)
        text.truncate(max(1, self._console.width - _OTHER_COLUMNS), overflow="ellipsis")
        return text.append(f" ({seconds // 60}:{seconds % 60:02})")
