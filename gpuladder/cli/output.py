"""How the command speaks: colour and a spinner in a terminal, plain lines in a pipe, or JSON alone."""

import json
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import typer
from rich.console import Console
from rich.text import Text

from gpuladder.core.errors import GpuladderError
from gpuladder.core.tables import table
from gpuladder.local.clock import WallClock


class Output(WallClock):
    """Also the clock of the lanes that the command opens, whose progress it shows."""

    def __init__(self, as_json: bool = False) -> None:
        self.as_json = as_json
        self._console = Console(stderr=as_json, highlight=False, markup=False, emoji=False)

    def say(self, line: str, style: str = "") -> None:
        if self._console.is_terminal:
            style = style or ("yellow" if line.startswith("warning") else "")
            self._console.print(Text(line, style), soft_wrap=line.startswith("ssh "))
        else:
            print(line, file=sys.stderr if self.as_json else sys.stdout, flush=True)

    def table(self, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
        lines = list(rows)
        heading, *rest = table(header, lines).splitlines()
        if not self._console.is_terminal or max(map(len, [heading, *rest])) <= self._console.width:
            self.say(heading, "bold")
            for line in rest:
                self.say(line)
            return
        from rich.table import Table

        grid = Table(box=None, pad_edge=False, padding=(0, 1, 0, 0))
        widest = max(range(len(header)), key=lambda column: max(len(line[column]) for line in lines))
        for column, title in enumerate(header):
            grid.add_column(title, no_wrap=column != widest, overflow="fold")
        for cells in lines:
            grid.add_row(*map(Text, cells))
        self._console.print(grid)

    def report(self, data: Mapping[str, Any], *lines: str, failure: GpuladderError | None = None) -> None:
        """A failure is raised with the data, so that stdout has one JSON document."""
        for line in () if self.as_json else lines:
            self.say(line)
        if failure:
            failure.report = data
            raise failure
        if self.as_json:
            print(json.dumps(data, indent=2))

    def confirm(self, question: str, yes: bool) -> None:
        """No answer is a no."""
        try:
            if yes or typer.confirm(question, err=True):
                return
        except typer.Abort:
            print(file=sys.stderr)
        raise GpuladderError("Nothing was deleted. To go ahead without being asked, pass --yes.")

    @contextmanager
    def working(self, what: str) -> Iterator[None]:
        if self._console.is_terminal:
            with self._console.status(Text(what)):
                yield
        else:
            yield


def span(seconds: float) -> str:
    minutes = int(abs(seconds)) // 60
    days, hours = minutes // 1440, minutes // 60 % 24
    return f"{days}d{hours}h" if days else f"{hours}h{minutes % 60:02}m" if hours else f"{minutes}m"
