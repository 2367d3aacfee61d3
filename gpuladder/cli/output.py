"""Prints events on stderr and results on stdout: with colour and a live line in a terminal, plainly in a pipe."""

import json
import re
import sys
import threading
import time
from collections.abc import Callable, Iterable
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
from gpuladder.cli.failures import RunsFailed
from gpuladder.cli.live_line import LiveLine
from gpuladder.cli.quiet import Details, is_detail
from gpuladder.core.errors import CloudError, GpuladderError, NoComputeAvailableError
from gpuladder.core.events import Event, LogText, RunChanged, StackReaped, Started, Transferred, Warned
from gpuladder.core.records import Record
from gpuladder.core.tables import table_within

_WATCH_SECONDS = 5
# What the agent has put in a run's log, beside the command's output.
_OUR_LINE = re.compile(rb"(?m)(^(?:\[node \d+\] )?gpuladder: .*\n)")


class Output:
    def __init__(
        self, as_json: bool = False, verbose: bool = False, *, name_stacks: bool = False, follows_a_log: bool = False
    ) -> None:
        """`name_stacks` puts the stack before each event, for a command that works on several.

        With `follows_a_log`, stdout has the output of the user's command, and nothing else."""
        self.as_json, self.verbose, self.name_stacks, self._follows_a_log = as_json, verbose, name_stacks, follows_a_log
        self._console = Console(stderr=True, highlight=False, markup=False, emoji=False)
        self._results = self._console if follows_a_log else Console(highlight=False, markup=False, emoji=False)
        self._lock, self._details, self._live_line = threading.RLock(), Details(), LiveLine(self._console)
        # Whatever is redrawn in place while the call lasts.
        self._live = ExitStack()
        self._has_log = self._is_in_mid_line = False

    def on_event(self, event: Event) -> None:
        with self._lock:
            self._on_event(event)

    def _on_event(self, event: Event) -> None:
        if isinstance(event, Started):
            self._details.begin()
            self._live_line.close()
            self._show_live(event.text)
        elif isinstance(event, LogText | RunChanged):
            self._live_line.close()
            if isinstance(event, LogText):
                self._write_log(event.data)
        elif isinstance(event, StackReaped):
            if not self.as_json:
                self._print_text([self._line_of(event)])
        else:
            # While the command runs, nothing would take the live line away again.
            if is_detail(event) and (self._live_line.is_shown or isinstance(event, Transferred) or not self._has_log):
                self._show_live(event.text)
            self._tell_of(event)

    def _tell_of(self, event: Event) -> None:
        if isinstance(event, Transferred):
            if event.is_worth_a_line and not self._console.is_terminal:
                self.tell(self._line_of(event))
        elif is_detail(event) and not self.verbose:
            for line in self._details.keep(event, self._line_of(event)):
                self.tell(line)
        elif isinstance(event, Warned):
            self.tell(self._line_of(event), "yellow")
        else:
            self._details.forget()
            self.tell(self._line_of(event))

    def _line_of(self, event: Event) -> str:
        return (f"{event.stack}: " if self.name_stacks and event.stack else "") + event.line

    def _show_live(self, text: str) -> None:
        self._end_the_logs_line()
        self._live_line.show(text)

    def _write_log(self, data: bytes) -> None:
        self._has_log = True
        self._details.forget()
        for number, piece in enumerate(_OUR_LINE.split(data) if self._follows_a_log else [data]):
            if piece:
                stream = sys.stderr if self.as_json or number % 2 else sys.stdout
                stream.buffer.write(piece)
                stream.buffer.flush()
                self._is_in_mid_line = not piece.endswith(b"\n") and stream.isatty()

    def _end_the_logs_line(self) -> None:
        """Or the live line would be drawn over it."""
        if self._is_in_mid_line and self._console.is_terminal:
            self._is_in_mid_line = False
            print(file=sys.stderr, flush=True)

    def watch(self, call: Callable[[], Record]) -> None:
        """Shows a call's result again and again, until Ctrl-C. A terminal shows the latest alone."""
        while True:
            failure = None
            try:
                result: Record | None = call()
            except CloudError as error:
                result, failure = error.result, error
            if self._results.is_terminal and not self.as_json:
                self._results.clear()
            if not self.as_json:
                self._print_text([views.Styled(time.strftime("%H:%M:%S"), "dim")])
            if result:
                self._print(result)
            if failure:
                self.tell(f"warning: {failure}", "yellow")
            time.sleep(_WATCH_SECONDS)

    def show(self, call: Callable[[], Record]) -> None:
        """Makes a call to the API, and prints its result. With --json, `failures.run` prints that of a failure."""
        try:
            with self._live_line, self._live:
                result = call()
        except GpuladderError as error:
            # These two have told it all: in the run's log, or in a table of every rung.
            if not isinstance(error, RunsFailed | NoComputeAvailableError):
                for line in self._details.before_a_failure():
                    self.tell(line, "dim")
            if error.result and not self.as_json:
                self._print(error.result)
            raise
        self._print(result)

    def tell(self, line: str, style: str = "") -> None:
        """On stderr."""
        self._end_the_logs_line()
        _write(self._console, line, style)

    def _print(self, result: Record) -> None:
        if self.as_json:
            print(json.dumps(views.as_json(result), indent=2), flush=True)
        else:
            self._print_text(views.as_text(result))

    def _print_text(self, parts: Iterable[views.Part]) -> None:
        self._live_line.close()
        self._end_the_logs_line()
        for part in parts:
            match part:
                case views.Folded(brief, whole):
                    self._print_text(whole if self.verbose else brief)
                case views.Table(header, rows):
                    width = self._results.width if self._results.is_terminal else sys.maxsize
                    heading, *rest = table_within(width, header, rows)
                    _write(self._results, heading, "bold")
                    if rest:
                        _write(self._results, "\n".join(rest))
                case views.Styled(line, style):
                    _write(self._results, line, style)
                case _:
                    _write(self._results, part)


def _write(console: Console, line: str, style: str = "") -> None:
    if console.is_terminal:
        # The terminal wraps it, so that a path or a command can be copied whole.
        console.print(Text(line, "" if console.no_color else style), soft_wrap=True)
    else:
        print(line, file=console.file, flush=True)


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
