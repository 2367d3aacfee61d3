"""Several runs at once: one live table in a terminal, and a line for each change in a pipe."""

import threading

from rich.live import Live
from rich.table import Table
from rich.text import Text

from gpuladder.cli import run_views
from gpuladder.cli.output import Output
from gpuladder.core.events import Event, LogText, RunChanged, Started, Transferred, Warned
from gpuladder.core.run_status import RunStatus


class RunTable(Output):
    def __init__(self, as_json: bool) -> None:
        super().__init__(as_json, name_stacks=True)
        self._lock = threading.Lock()
        self._runs: dict[str, RunStatus] = {}
        # By stack, the last thing that it has said.
        self._latest: dict[str, str] = {}
        self._live: Live | None = None

    def on_event(self, event: Event) -> None:
        with self._lock:
            if isinstance(event, RunChanged):
                self._runs[event.stack] = event.status
                self._latest[event.stack] = event.status.detail or (event.text if event.text == "queued" else "")
            elif lines := event.text[-500:].strip().splitlines():
                self._latest[event.stack] = "".join(filter(str.isprintable, lines[-1]))
            if isinstance(event, Warned) or not (
                self._console.is_terminal or isinstance(event, LogText | Started | Transferred)
            ):
                detail = event.status.detail if isinstance(event, RunChanged) else ""
                self.write(f"{event.stack}: {event.line}{detail and f' ({detail})'}", "yellow")
            if self._console.is_terminal and self._live is None:
                self._live = Live(console=self._console, get_renderable=self._table, transient=True)
                self._spinner.enter_context(self._live)

    def _table(self) -> Table:
        table = Table(box=None, pad_edge=False, padding=(0, 1, 0, 0), expand=True)
        for title in run_views.HEADER[:-1]:
            table.add_column(title, no_wrap=True)
        table.add_column("latest", no_wrap=True, overflow="ellipsis", ratio=1)
        for stack, run in sorted(self._runs.copy().items(), key=lambda item: (len(item[0]), item[0])):
            table.add_row(*map(Text, (*run_views.cells(run)[:-1], self._latest.get(stack, ""))))
        return table
