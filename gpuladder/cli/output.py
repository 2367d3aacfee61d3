"""Prints events and results: with colour and a spinner in a terminal, as plain lines in a pipe, or as JSON."""

import json
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack

import typer
from rich.console import Console
from rich.text import Text

from gpuladder.cli import (  # noqa: F401 (they add to views)
    diff_views,
    history_views,
    make_views,
    run_views,
    spending_views,
    views,
)
from gpuladder.core.errors import CloudError, GpuladderError
from gpuladder.core.events import Event, LogText, RunChanged, StackReaped, Started, Transferred, Warned
from gpuladder.core.records import Record
from gpuladder.core.tables import table_within

_WATCH_SECONDS = 5


class _Status:
    """A spinner's text, with how long it has been turning."""

    def __init__(self, text: str) -> None:
        self.text, self._began = text, time.monotonic()

    def __rich__(self) -> Text:
        seconds = int(time.monotonic() - self._began)
        return Text(f"{self.text} ({seconds // 60}:{seconds % 60:02})")


class Output:
    def __init__(self, as_json: bool = False, *, name_stacks: bool = False, events_on_stderr: bool = False) -> None:
        """`name_stacks` puts the stack before each event, for a command that works on several."""
        self.as_json, self.name_stacks = as_json, name_stacks
        self._on_stderr = as_json or events_on_stderr
        self._console = Console(stderr=self._on_stderr, highlight=False, markup=False, emoji=False)
        self._spinner = ExitStack()
        self._status: _Status | None = None

    def on_event(self, event: Event) -> None:
        if isinstance(event, Started):
            self._spinner.close()
            self._spin(event.text)
        elif isinstance(event, Transferred):
            if self._console.is_terminal:
                self._spin(event.text)
            elif event.is_worth_a_line:
                self.write(event.line)
        elif isinstance(event, LogText):
            self._spinner.close()
            stream = sys.stderr if self.as_json else sys.stdout
            stream.buffer.write(event.data)
            stream.buffer.flush()
        elif isinstance(event, RunChanged):
            self._spinner.close()
        elif not (self.as_json and isinstance(event, StackReaped)):
            stack = f"{event.stack}: " if self.name_stacks and event.stack else ""
            self.write(stack + event.line, "yellow" if isinstance(event, Warned) else "")

    def _spin(self, text: str) -> None:
        if self._status:
            self._status.text = text
        elif self._console.is_terminal:
            self._status = _Status(text)
            self._spinner.enter_context(self._console.status(self._status))
            self._spinner.callback(setattr, self, "_status", None)

    def watch(self, call: Callable[[], Record]) -> None:
        """Shows a call's result again and again, until Ctrl-C. A terminal shows the latest alone."""
        while True:
            failure = None
            try:
                result: Record | None = call()
            except CloudError as error:
                result, failure = error.result, error
            if self._console.is_terminal:
                self._console.clear()
            if not self.as_json:
                self.write(time.strftime("%H:%M:%S"), "dim")
            if result:
                self.report(views.as_json(result), *views.as_text(result))
            if failure:
                self.write(f"warning: {failure}", "yellow")
            time.sleep(_WATCH_SECONDS)

    def show(self, call: Callable[[], Record]) -> None:
        """Makes a call to the API, and prints its result. With --json, `failures.run` prints that of a failure."""
        try:
            with self._spinner:
                result = call()
        except GpuladderError as error:
            if error.result and not self.as_json:
                self._print_text(views.as_text(error.result))
            raise
        if self.as_json:
            self.report(views.as_json(result))
        else:
            self._print_text(views.as_text(result))

    def report(self, data: object, *lines: views.Part) -> None:
        """Prints the data as JSON, or else the lines."""
        if self.as_json:
            print(json.dumps(data, indent=2), flush=True)
        else:
            self._print_text(lines)

    def write(self, line: str, style: str = "") -> None:
        if self._console.is_terminal:
            # A command to paste must stay on one line.
            self._console.print(Text(line, style), soft_wrap=line.startswith("ssh "))
        else:
            print(line, file=sys.stderr if self._on_stderr else sys.stdout, flush=True)

    def table(self, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
        width = self._console.width if self._console.is_terminal else sys.maxsize
        heading, *rest = table_within(width, header, list(rows))
        self.write(heading, "bold")
        if rest:
            self.write("\n".join(rest))

    def _print_text(self, parts: Iterable[views.Part]) -> None:
        for part in parts:
            match part:
                case views.Table(header, rows):
                    self.table(header, rows)
                case views.Styled(line, style):
                    self.write(line, style)
                case _:
                    self.write(part)


def asking_unless(yes: bool) -> Callable[[str], bool] | None:
    """The API's `confirm` for a command that was, or was not, given --yes."""
    return None if yes else _ask


def _ask(question: str) -> bool:
    """No answer is a no."""
    try:
        return typer.confirm(question, err=True)
    except typer.Abort:
        print(file=sys.stderr)
        return False
